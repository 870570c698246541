//! A small HTTP client. It follows no redirect, uses no proxy, and can be kept to public addresses.

use std::error::Error;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io, iter, vec};

use bytes::Bytes;
use http::{HeaderMap, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::{HttpConnector, capture_connection};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::crypto::aws_lc_rs;
use rustls::{ClientConfig, RootCertStore};
use wadi_groups::trigger::is_public;

use crate::reply::BODY_BYTES;

/// Short, since a connection can die unnoticed while Lambda has the process frozen.
const IDLE_TIME: Duration = Duration::from_secs(20);

type Pool = Client<HttpsConnector<HttpConnector<Resolver>>, Full<Bytes>>;

#[derive(Debug)]
pub struct HttpReply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// At most 1 MiB.
    pub body: Vec<u8>,
    /// Otherwise the body was longer, or broke off.
    pub is_whole: bool,
}

/// Neither kind holds the URL's path or query.
#[derive(Debug, PartialEq, Eq)]
pub enum HttpError {
    NotConnected(String),
    /// The server may have had the request.
    NoAnswer(String),
}

impl fmt::Display for HttpError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotConnected(cause) => write!(out, "cannot connect: {cause}"),
            Self::NoAnswer(cause) => write!(out, "no answer came: {cause}"),
        }
    }
}

impl Error for HttpError {}

#[derive(Clone)]
pub struct HttpClient {
    private_addresses: bool,
    kept_alive: Pool,
    fresh: Pool,
}

impl HttpClient {
    /// It trusts the system's certificates, or those that `SSL_CERT_FILE` names.
    pub fn new(private_addresses: bool) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Self::trusting(roots, private_addresses)
    }

    pub fn trusting(roots: RootCertStore, private_addresses: bool) -> Self {
        let tls = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let tls = tls.with_safe_default_protocol_versions().expect("the default provider has the default versions");
        let tls = tls.with_root_certificates(roots).with_no_client_auth();
        let mut tcp = HttpConnector::new_with_resolver(Resolver { private_addresses });
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector =
            HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp);
        let mut pool = Client::builder(TokioExecutor::new());
        let kept_alive = pool.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIME).build(connector.clone());
        Self { private_addresses, kept_alive, fresh: pool.pool_max_idle_per_host(0).build(connector) }
    }

    /// `connect_time` covers the name, the connection and TLS. The caller limits the rest.
    ///
    /// A request whose connection breaks before any answer is sent once more, on a new one: a server may close a
    /// kept-alive connection at any moment.
    pub async fn send(&self, request: Request<Bytes>, connect_time: Duration) -> Result<HttpReply, HttpError> {
        // A host that is an address never reaches the resolver.
        if let Some(address) = request.uri().host().and_then(|host| host.trim_matches(['[', ']']).parse().ok()) {
            let judged = judge([SocketAddr::new(address, 0)], self.private_addresses);
            judged.map_err(|error| HttpError::NotConnected(error.to_string()))?;
        }
        match exchange(&self.kept_alive, request.clone(), connect_time).await {
            Err(HttpError::NoAnswer(_)) => exchange(&self.fresh, request, connect_time).await,
            outcome => outcome,
        }
    }
}

async fn exchange(pool: &Pool, request: Request<Bytes>, connect_time: Duration) -> Result<HttpReply, HttpError> {
    let mut request = request.map(Full::new);
    let connection = capture_connection(&mut request);
    let mut response = pin!(pool.request(request));
    let response = match tokio::time::timeout(connect_time, &mut response).await {
        Ok(response) => response,
        Err(_) if connection.connection_metadata().is_some() => response.await,
        Err(_) => return Err(HttpError::NotConnected(format!("it took over {} ms", connect_time.as_millis()))),
    };
    let response = response.map_err(|error| {
        let kind = if error.is_connect() { HttpError::NotConnected } else { HttpError::NoAnswer };
        kind(causes(error.source().unwrap_or(&error)))
    })?;
    let ((head, mut rest), mut body) = (response.into_parts(), Vec::new());
    let is_whole = loop {
        match rest.frame().await {
            None => break true,
            Some(Err(_)) => break false,
            Some(Ok(frame)) => body.extend_from_slice(&frame.into_data().unwrap_or_default()),
        }
        if body.len() > BODY_BYTES {
            body.truncate(BODY_BYTES);
            break false;
        }
    };
    Ok(HttpReply { status: head.status, headers: head.headers, body, is_whole })
}

pub fn causes(error: &dyn Error) -> String {
    iter::successors(Some(error), |&error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// The addresses that may be tried.
fn judge(found: impl IntoIterator<Item = SocketAddr>, private_addresses: bool) -> io::Result<Vec<SocketAddr>> {
    let allowed: Vec<_> = found.into_iter().filter(|address| private_addresses || is_public(address.ip())).collect();
    if allowed.is_empty() {
        return Err(io::Error::other("the host has no public address, and private ones are not allowed"));
    }
    Ok(allowed)
}

/// The connection goes to the very addresses that were judged, so a name cannot change its answer in between.
#[derive(Clone)]
struct Resolver {
    private_addresses: bool,
}

impl tower::Service<Name> for Resolver {
    type Response = vec::IntoIter<SocketAddr>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let private_addresses = self.private_addresses;
        Box::pin(async move {
            judge(tokio::net::lookup_host((name.as_str(), 0)).await?, private_addresses).map(Vec::into_iter)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(list: &str) -> Vec<SocketAddr> {
        list.split(' ').map(|address| SocketAddr::new(address.parse().unwrap(), 0)).collect()
    }

    #[test]
    fn only_the_public_addresses_of_a_name_are_kept() {
        let private =
            addresses("127.0.0.1 10.1.2.3 169.254.7.7 192.168.0.9 0.0.0.0 ::1 fe80::1 fd00::1 ::ffff:10.0.0.1");
        let public = addresses("93.184.215.14 2606:2800::1");
        let mixed = [&private[..4], &public, &private[4..]].concat();
        assert_eq!(judge(mixed.clone(), false).unwrap(), public);
        assert_eq!(judge(mixed.clone(), true).unwrap(), mixed);
        assert!(judge(private, false).unwrap_err().to_string().contains("no public address"));
    }
}
