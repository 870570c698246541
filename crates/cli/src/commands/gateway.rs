use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;
use wadi_client::Client;
use wadi_gateway::{Access, Address, Config, Gateway};

use crate::connection::Connection;
use crate::server::flags::{self, TlsOptions};
use crate::{exit, parse};

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on. Any but loopback needs TLS and --sasl, or --allow-insecure
    #[arg(long, default_value = "127.0.0.1:9092", value_parser = flags::address, value_name = "ADDRESS")]
    listen: SocketAddr,
    /// Where clients are told to connect [default: the address that each one used]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<Address>,
    #[command(flatten)]
    tls: TlsOptions,
    /// Require SASL/PLAIN with a Wadi key as the password. Each client then has its key's rights
    #[arg(long)]
    sasl: bool,
    /// Listen on any address without TLS or without SASL
    #[arg(long)]
    allow_insecure: bool,
    /// How long a batch waits for others to share its request. Longer is cheaper
    #[arg(long, default_value = "5ms", value_parser = linger, value_name = "DURATION")]
    linger: Duration,
    /// Refuse connections beyond this many
    #[arg(long, default_value_t = 512, value_parser = value_parser!(u32).range(1..), value_name = "N")]
    max_connections: u32,
}

fn linger(text: &str) -> Result<Duration, String> {
    match parse::duration(text)? {
        linger if linger <= Duration::from_millis(500) => Ok(linger),
        _ => Err("the most is 500ms, which leaves a producer's request time to finish".into()),
    }
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    let access = if args.sasl {
        let url = connection.client().await?.url().to_owned();
        Access::sasl(move |key| Client::builder(&url).key(key).build())
    } else {
        Access::shared(connection.client().await?)
    };
    let mut config = Config::new(access);
    config.tls = args.tls.load()?;
    let protocol = match (args.sasl, config.tls.is_some()) {
        (false, false) => "PLAINTEXT",
        (false, true) => "SSL",
        (true, false) => "SASL_PLAINTEXT",
        (true, true) => "SASL_SSL",
    };
    config.allow_insecure = args.allow_insecure;
    config.advertise = args.advertise;
    config.max_connections = args.max_connections as usize;
    config.linger = args.linger;
    let gateway = Gateway::bind(args.listen, config).await?;
    let stop = exit::interrupt();
    note!("Kafka clients can connect to {} with security.protocol={protocol}", gateway.address());
    gateway.serve(stop).await;
    Ok(())
}
