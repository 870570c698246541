mod server;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::{TcpListener, lookup_host};
use tokio::task::JoinSet;
use wadi_api::{Code, Error};
use wadi_bridge::Bridge;
use wadi_core::{FORMAT_LEVEL, Log, Options};
use wadi_http::{Access, Config};
use wadi_kinesis::Kinesis;
use wadi_maintain::{Maintainer, Settings};

use crate::connection::Connection;
use crate::stores::StoreOptions;
use crate::{exit, parse, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// Where to listen. Port 0 picks a free one; any address but loopback needs --admin-key
    #[arg(long, default_value = "127.0.0.1:7420", value_name = "ADDRESS")]
    listen: String,
    /// Turn key checks on, with this as a key that may do anything
    #[arg(long, env = "WADI_ADMIN_KEY", hide_env_values = true, value_name = "SECRET", value_parser = secret)]
    admin_key: Option<String>,
    /// Let web pages from this origin call, such as http://localhost:3000
    #[arg(long, value_delimiter = ',', value_name = "ORIGIN", value_parser = origin)]
    cors_origin: Vec<String>,
    /// How often to merge, apply retention and collect garbage
    #[arg(long, default_value = "1m", value_parser = parse::duration, value_name = "DURATION")]
    maintain_every: Duration,
    /// How long deleted data lingers. A --table keeps its own, since other processes may rely on it
    #[arg(long, default_value = "10m", value_parser = parse::duration, value_name = "DURATION")]
    grace: Duration,
    /// Run the bridge into this existing Kinesis stream
    #[arg(long)]
    stream: Option<String>,
    #[command(flatten)]
    stores: StoreOptions,
}

fn secret(text: &str) -> Result<String, &'static str> {
    let sendable = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
    sendable.then(|| text.into()).ok_or("a key is one or more printable ASCII characters, with no spaces")
}

fn origin(text: &str) -> Result<String, &'static str> {
    let host = text.trim_end_matches('/').split_once("://").map(|(_, host)| host);
    let can_match = text == "*" || host.is_some_and(|host| !host.is_empty() && !host.contains(['/', '*']));
    can_match.then(|| text.into()).ok_or("an origin is a scheme and a host, such as http://localhost:3000, or *")
}

pub async fn run(args: Args, connection: &Connection) -> Result<()> {
    if connection.names_stack() {
        return Err(Error::invalid("`wadi dev` is a deployment of its own, so it takes no --stack").into());
    }
    if args.maintain_every.is_zero() || args.grace.is_zero() {
        return Err(Error::invalid("--maintain-every and --grace must be more than zero").into());
    }
    let listener = listen(&args).await?;
    let options = Options {
        grace_ms: args.grace.as_millis() as i64,
        cache_bytes: 256 << 20,
        cache_uploads: true,
        create_topics: true,
        ..Options::default()
    };
    // This also makes a mistyped name stop the command, where it would fail each request.
    let log = args.stores.host(connection).await?.start(options).await?;
    let format_level = log.deployment().await?.format_level;
    let mut config = Config::new(args.admin_key.clone().map_or(Access::Local, Access::KeysAndAdmin));
    (config.streaming, config.cors_origins) = (true, args.cors_origin.clone());

    let mut jobs = start_jobs(&args, &log, connection).await?;
    let interrupt = exit::interrupt();
    greet(&args, listener.local_addr()?);
    if ![log.options().grace_ms, Options::default().grace_ms].contains(&options.grace_ms) {
        let kept = terminal::span(log.options().grace_ms);
        note!("note: --grace is not used, since other processes may rely on this table's grace period of {kept}");
    }
    if format_level < FORMAT_LEVEL {
        note!("note: the data is at format level {format_level} of {FORMAT_LEVEL}; see `wadi upgrade`");
    }
    jobs.spawn(async move { match server::serve(listener, wadi_http::all(log, config), server::SILENCE).await {} });
    // All that was acknowledged is on disk already, so there is nothing to wait for.
    tokio::select! {
        _ = interrupt => Ok(()),
        Some(ended) = jobs.join_next() => ended?,
    }
}

/// What runs beside the server. A job that ends stops the command.
async fn start_jobs(args: &Args, log: &Log, connection: &Connection) -> Result<JoinSet<Result<()>>> {
    let mut jobs = JoinSet::new();
    jobs.spawn(maintain(log.clone(), args.maintain_every));

    if let Some(stream) = &args.stream {
        let stream = Kinesis::new(connection.aws().await, stream);
        stream.check().await?;
        // No table stream wakes it here, so it looks often and lingers.
        let options = wadi_bridge::Options { idle_ms: 60_000, look_ms: 250 };
        let bridge = Bridge::new(log.clone(), Arc::new(stream), options);
        jobs.spawn(async move { match bridge.serve().await {} });
    }
    Ok(jobs)
}

/// A pass has the time that it would have on Lambda, however often passes start.
async fn maintain(log: Log, every: Duration) -> Result<()> {
    const PASS_MS: i64 = 5 * 60_000;
    let maintainer = Maintainer::new(log.clone(), Settings::default());
    loop {
        let started = tokio::time::Instant::now();
        let pass = async {
            log.deployment().await?;
            maintainer.run(log.env().now_ms() + PASS_MS).await
        };
        match pass.await {
            Ok(report) => tracing::debug!(?report, "maintenance made a pass"),
            // The format level has been raised past this release, so it must not serve either.
            Err(error) if error.code == Code::Conflict => return Err(error.into()),
            Err(error) => tracing::warn!(%error, "maintenance failed"),
        }
        tokio::time::sleep(every.saturating_sub(started.elapsed())).await;
    }
}

async fn listen(args: &Args) -> Result<TcpListener> {
    let found = lookup_host(&args.listen).await.into_iter().flatten().min_by_key(SocketAddr::is_ipv6);
    let address =
        found.ok_or_else(|| Error::invalid(format!("{:?} is not an address such as 127.0.0.1:7420", args.listen)))?;
    if !address.ip().is_loopback() && args.admin_key.is_none() {
        let detail = format!("other machines can reach {address}, so listening there needs --admin-key");
        return Err(Error::invalid(detail).into());
    }
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} (--listen picks another)"))
}

fn greet(args: &Args, address: SocketAddr) {
    let mut reachable = address;
    if address.ip().is_unspecified() {
        reachable.set_ip(IpAddr::V4(Ipv4Addr::LOCALHOST));
    }
    let (first, curl) = match args.admin_key {
        Some(_) => ("Set WADI_KEY to the admin key, and try", r#"curl -H "Authorization: Bearer $WADI_KEY""#),
        None => ("Try", "curl"),
    };
    let place = |aws: &Option<String>, kind: &str| {
        terminal::safe(aws.as_ref().map_or(args.stores.data.display().to_string(), |name| format!("{kind} {name}")))
    };
    let mut places = vec![place(&args.stores.bucket, "bucket"), place(&args.stores.table, "table")];
    places.dedup();
    note!(
        "Wadi is listening on http://{address} with its data in {}. {first}:\n\n  \
         {curl} http://{reachable}/v1/topics/hello/records -d '{{\"records\": [{{\"value\": \"hi\"}}]}}'\n  \
         {curl} http://{reachable}/v1/topics/hello/partitions/0/records\n",
        places.join(" and ")
    );
}
