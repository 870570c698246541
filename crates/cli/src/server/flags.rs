//! Flags that several servers take.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use wadi_gateway::Tls;

#[derive(clap::Args)]
pub struct TlsOptions {
    /// A PEM file with the server's certificate, then the rest of its chain
    #[arg(long, requires = "tls_key", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// A PEM file with the certificate's private key
    #[arg(long, requires = "tls_cert", value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

impl TlsOptions {
    pub fn load(&self) -> Result<Option<Tls>> {
        let Some((cert, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) else { return Ok(None) };
        let read = |path: &Path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let tls = Tls::from_pem(&read(cert)?, &read(key)?);
        tls.map(Some).with_context(|| format!("cannot use {} and {}", cert.display(), key.display()))
    }
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let found = text.to_socket_addrs().into_iter().flatten().min_by_key(SocketAddr::is_ipv6);
    found.ok_or("this is not an address such as 127.0.0.1:7420")
}

pub fn secret(text: &str) -> Result<String, &'static str> {
    let sendable = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
    sendable.then(|| text.into()).ok_or("a key is one or more printable ASCII characters, with no spaces")
}

pub fn origin(text: &str) -> Result<String, &'static str> {
    let host = text.trim_end_matches('/').split_once("://").map(|(_, host)| host);
    let can_match = text == "*" || host.is_some_and(|host| !host.is_empty() && !host.contains(['/', '*']));
    can_match.then(|| text.into()).ok_or("an origin is a scheme and a host, such as http://localhost:3000, or *")
}
