mod formats;
mod routes;
