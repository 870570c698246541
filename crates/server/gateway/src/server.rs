//! The listener.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use wadi_api::Error;

use crate::accumulator::Batching;
use crate::config::{Access, Config};
use crate::context::{Authentication, GatewayContext};
use crate::upstream::{Keyring, Upstream};
use crate::{connection, limits};

pub struct Gateway {
    listener: TcpListener,
    address: SocketAddr,
    max_connections: usize,
    buffer_bytes: usize,
    drain: Duration,
    gateway: Arc<GatewayContext>,
}

impl Gateway {
    /// Checks that the address is safe to listen on and that the deployment answers, then listens.
    pub async fn bind(address: SocketAddr, config: Config) -> Result<Self> {
        let guarded = config.tls.is_some() && matches!(config.access, Access::Sasl(_));
        if !(guarded || config.allow_insecure || address.ip().to_canonical().is_loopback()) {
            bail!(Error::invalid(format!(
                "{address} is not a loopback address, so it needs --tls-cert, --tls-key and --sasl; \
                 on a network that you trust, --allow-insecure does without"
            )));
        }
        let batching = Batching { linger: config.linger, per_connection: config.caller_per_connection };
        let auth = match config.access {
            Access::Shared(client) => {
                client.endpoints().await?;
                Authentication::None(Upstream::new(&client, batching))
            }
            Access::Sasl(client_for_key) => {
                let keyring = Keyring::new(client_for_key, batching);
                keyring.check_enforced().await?;
                Authentication::Sasl(keyring)
            }
        };
        let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
        // With less, the largest request would wait for ever.
        let buffer_bytes = config.buffer_bytes.clamp(limits::FRAME_BYTES, u32::MAX as usize);
        let gateway = GatewayContext {
            auth,
            batching,
            tls: config.tls,
            advertise: config.advertise,
            buffer: Arc::new(Semaphore::new(buffer_bytes)),
            fetched: Arc::new(Semaphore::new(buffer_bytes / 2)),
            stopping: CancellationToken::new(),
        };
        let address = listener.local_addr()?;
        let Config { max_connections, drain, .. } = config;
        Ok(Self { listener, address, max_connections, buffer_bytes, drain, gateway: Arc::new(gateway) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` resolves, and then finishes the writes that it has read.
    pub async fn serve(self, stop: impl Future) {
        let Self { listener, max_connections, buffer_bytes, drain, gateway, .. } = self;
        // A task each, so that a panic ends one connection only.
        let mut connections = JoinSet::new();
        let mut stop = std::pin::pin!(stop);
        let mut was_full = false;
        loop {
            let accepted = tokio::select! {
                biased;
                _ = &mut stop => break,
                Some(_) = connections.join_next() => continue,
                accepted = listener.accept() => accepted,
            };
            match accepted {
                Ok(_) if connections.len() >= max_connections => {
                    if !std::mem::replace(&mut was_full, true) {
                        tracing::warn!("refusing connections, because {max_connections} are open");
                    }
                }
                Ok((socket, peer)) => {
                    was_full = false;
                    connections.spawn(connection::serve(gateway.clone(), socket, peer));
                }
                Err(error) => {
                    // Out of file descriptors, as a rule, which trying again at once cannot fix.
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(250)).await;
                }
            }
        }
        drop(listener);
        gateway.stopping.cancel();
        let drained = async {
            while connections.join_next().await.is_some() {}
            // A batch holds its share of the buffer until it is written, even if nobody waits for the answer.
            drop(gateway.buffer.acquire_many(buffer_bytes as u32).await);
        };
        if timeout(drain, drained).await.is_err() {
            tracing::warn!("stopping with requests unfinished");
        }
    }
}
