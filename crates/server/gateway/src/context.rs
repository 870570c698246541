//! What handlers know of the gateway, and of the connection that a request came on.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::accumulator::Batching;
use crate::config::Address;
use crate::tls::Tls;
use crate::upstream::{Keyring, Upstream};

pub enum Authentication {
    None(Arc<Upstream>),
    Sasl(Keyring),
}

pub struct GatewayContext {
    pub auth: Authentication,
    pub batching: Batching,
    pub tls: Option<Tls>,
    pub advertise: Option<Address>,
    /// A permit for each byte of [`GATEWAY_BUFFER_BYTES`](crate::limits::GATEWAY_BUFFER_BYTES).
    pub buffer: Arc<Semaphore>,
    /// A permit for each byte of records that may wait for a client to take it.
    pub fetched: Arc<Semaphore>,
    pub stopping: CancellationToken,
}

pub struct ConnectionContext {
    pub upstream: Arc<Upstream>,
    pub peer: SocketAddr,
    /// The one broker that this client is told of.
    pub broker: Address,
}
