//! What a host tells the gateway.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;
use std::time::Duration;

use wadi_api::Result;
use wadi_client::Client;

use crate::limits;
use crate::tls::Tls;

pub(crate) type KeyedClient = Box<dyn Fn(&str) -> Result<Client> + Send + Sync>;

/// As whom the gateway calls the deployment.
pub enum Access {
    Shared(Client),
    Sasl(KeyedClient),
}

impl Access {
    /// Whoever connects acts as this client.
    pub fn shared(client: Client) -> Self {
        Self::Shared(client)
    }

    /// Each connection gives a Wadi key as its SASL/PLAIN password, and acts as the client made for that key.
    pub fn sasl(client_for_key: impl Fn(&str) -> Result<Client> + Send + Sync + 'static) -> Self {
        Self::Sasl(Box::new(client_for_key))
    }
}

#[non_exhaustive]
pub struct Config {
    pub access: Access,
    pub tls: Option<Tls>,
    /// Allows an address other than loopback without both TLS and SASL.
    pub allow_insecure: bool,
    /// Where clients are told to connect. By default, the address that each one used.
    pub advertise: Option<Address>,
    pub max_connections: usize,
    /// How long a batch waits for others to share its request.
    pub linger: Duration,
    /// Each connection is a caller of its own. It suits a deployment in this process, which gathers writes itself.
    pub caller_per_connection: bool,
    /// What requests that are read but not finished may take, on all connections together. Fetched records that
    /// are not yet sent may take half as much again.
    pub buffer_bytes: usize,
    /// How long a stopping gateway works on the requests that it has read.
    pub drain: Duration,
}

impl Config {
    pub fn new(access: Access) -> Self {
        Self {
            access,
            tls: None,
            allow_insecure: false,
            advertise: None,
            max_connections: 512,
            linger: Duration::from_millis(5),
            caller_per_connection: false,
            buffer_bytes: limits::GATEWAY_BUFFER_BYTES,
            drain: limits::DRAIN,
        }
    }
}

/// A host and a port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Address {
    /// A function of the address alone, so that gateways behind one address are one broker, and others are not.
    pub(crate) fn broker_id(&self) -> i32 {
        // Java's consumer needs room above it for the coordinator's id.
        (wadi_api::batch::crc32c(self.to_string().as_bytes()) % 1_000_000_000) as i32
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = |host: &str| {
            (1..=253).contains(&host.len()) && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        };
        let parse = || {
            let (host, port) = text.rsplit_once(':')?;
            let host = match host.strip_prefix('[') {
                Some(rest) => rest.strip_suffix(']').filter(|host| host.parse::<Ipv6Addr>().is_ok())?,
                None => is_name(host).then_some(host)?,
            };
            Some(Self { host: host.into(), port: port.parse().ok().filter(|port| *port != 0)? })
        };
        parse().ok_or("an address looks like kafka.example.com:9092, 10.0.0.7:9092 or [::1]:9092")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(out, "[{host}]:{port}") } else { write!(out, "{host}:{port}") }
    }
}
