//! The listener's certificate.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[derive(Clone)]
pub struct Tls(pub(crate) TlsAcceptor);

impl Tls {
    /// `chain` starts with the gateway's own certificate.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(without_bom(chain))
            .collect::<Result<_, _>>()
            .context("the certificate is not valid PEM")?;
        ensure!(!chain.is_empty(), "there is no PEM certificate");
        // The parser's own message can quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(without_bom(key)).ok();
        let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key.context("there is no unencrypted PEM private key")?)
            .context("the private key does not go with the certificate")?;
        Ok(Self(Arc::new(config).into()))
    }

    /// For another listener of the same host.
    pub async fn accept(self, socket: TcpStream) -> std::io::Result<impl AsyncRead + AsyncWrite + Unpin> {
        self.0.accept(socket).await
    }
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}
