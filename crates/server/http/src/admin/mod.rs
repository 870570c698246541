//! The admin function.

mod deployment;
mod keys;
mod topics;

use http::Method;

use crate::listing;
use crate::routes::Routes;

pub(crate) fn routes() -> Routes {
    Routes::default()
        .read(Method::GET, "/v1/endpoints", &[], deployment::endpoints)
        .read(Method::GET, "/v1/status", &[], deployment::status)
        .read(Method::GET, "/v1/openapi.json", &[], deployment::openapi)
        .read(Method::GET, "/v1/topics", listing::QUERY, topics::list)
        .read(Method::GET, "/v1/topics/{topic}", &[], topics::describe)
        .write(Method::PUT, "/v1/topics/{topic}", &[], topics::create)
        .write(Method::PATCH, "/v1/topics/{topic}", &["force", "dry_run"], topics::alter)
        .write(Method::DELETE, "/v1/topics/{topic}", &[], topics::delete)
        .write(Method::DELETE, "/v1/topics/{topic}/partitions/{partition}/records", &["before"], topics::truncate)
        .read(Method::GET, "/v1/keys", listing::QUERY, keys::list)
        .write(Method::POST, "/v1/keys", &[], keys::create)
        .write(Method::DELETE, "/v1/keys/{name}", &[], keys::revoke)
}
