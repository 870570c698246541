//! Accepting HTTP connections, bounding them, closing the silent ones, and finishing their requests at the end.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use wadi_gateway::Tls;

/// How long a connection may take to send a request's head, from its opening or its last reply.
const SILENCE: Duration = Duration::from_secs(30);
const HANDSHAKE: Duration = Duration::from_secs(10);
/// Descriptors that connections cannot take, so that the stores can still open files when there are no others.
const RESERVED_FILES: usize = 32;
const PAUSE: Duration = Duration::from_millis(500);
/// How many connections past the capacity are answered at once. Any more wait to be accepted.
const OVERFLOW_CONNECTIONS: usize = 64;
const OVERFLOW_TIME: Duration = Duration::from_secs(5);
/// What a connection buffers where their number is bounded, and so the largest head of a request.
const BUFFER_BYTES: usize = 64 << 10;

pub struct Listener {
    socket: TcpListener,
    silence: Duration,
    pub tls: Option<Tls>,
    pub capacity: Option<Capacity>,
}

pub struct Capacity {
    /// A permit for each connection.
    pub places: Arc<Semaphore>,
    /// Answers one request on a connection that found no place.
    pub overflow: Router,
}

impl Listener {
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        let socket = TcpListener::bind(address).await;
        let socket = socket.with_context(|| format!("cannot listen on {address} (--listen picks another)"))?;
        Ok(Self { socket, silence: SILENCE, tls: None, capacity: None })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Serves until `stopping` is cancelled, and then until every request that has begun is answered.
    pub async fn serve(self, router: Router, stopping: CancellationToken) {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.silence);
        let mut most = usize::MAX;
        if let Some(capacity) = &self.capacity {
            http.max_buf_size(BUFFER_BYTES);
            most = capacity.places.available_permits() + OVERFLOW_CONNECTIONS;
        }
        let (mut connections, mut reserve, mut warned) = (JoinSet::new(), reserve_files(), false);
        loop {
            let accepted = tokio::select! {
                biased;
                () = stopping.cancelled() => break,
                Some(_) = connections.join_next() => continue,
                accepted = self.socket.accept(), if connections.len() < most => accepted,
            };
            match accepted {
                Ok((stream, _)) => {
                    warned = false;
                    let (mut http, tls, stopping) = (http.clone(), self.tls.clone(), stopping.clone());
                    let place =
                        self.capacity.as_ref().map(|of| of.places.clone().try_acquire_owned().or(Err(&of.overflow)));
                    match place.transpose() {
                        Ok(place) => {
                            let serving = open(stream, tls, http, router.clone(), stopping);
                            connections.spawn(async move { drop((serving.await, place)) })
                        }
                        Err(overflow) => {
                            http.keep_alive(false);
                            let serving = timeout(OVERFLOW_TIME, open(stream, tls, http, overflow.clone(), stopping));
                            connections.spawn(async move { drop(serving.await) })
                        }
                    };
                }
                Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) => {}
                Err(error) => {
                    if !std::mem::replace(&mut warned, true) {
                        tracing::warn!(%error, "cannot accept connections until some close");
                    }
                    drop(reserve);
                    sleep(PAUSE).await;
                    reserve = reserve_files();
                }
            }
        }
        drop(self);
        while connections.join_next().await.is_some() {}
    }
}

async fn open(
    stream: TcpStream,
    tls: Option<Tls>,
    http: http1::Builder,
    router: Router,
    stopping: CancellationToken,
) -> Result<()> {
    let _optional = tune(&stream);
    let Some(tls) = tls else { return answer(stream, http, router, stopping).await };
    let Some(accepted) = stopping.run_until_cancelled(timeout(HANDSHAKE, tls.accept(stream))).await else {
        return Ok(());
    };
    answer(accepted??, http, router, stopping).await
}

async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    http: http1::Builder,
    router: Router,
    stopping: CancellationToken,
) -> Result<()> {
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)));
    tokio::select! {
        // A request that has arrived is read before the connection is taken for idle.
        biased;
        ended = connection.as_mut() => return Ok(ended?),
        () = stopping.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    Ok(connection.await?)
}

fn reserve_files() -> Vec<File> {
    (0..RESERVED_FILES).map_while(|_| File::open(if cfg!(windows) { "NUL" } else { "/dev/null" }).ok()).collect()
}

fn tune(stream: &TcpStream) -> io::Result<()> {
    // The kernel then drops a peer that has stopped reading its reply, or has vanished.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(stream).set_tcp_user_timeout(Some(2 * SILENCE))?;
    // Without this, a reply that takes two writes waits for the caller's delayed acknowledgement.
    stream.set_nodelay(true)
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn silent_connections_are_closed_and_slow_replies_are_not() {
        let silence = Duration::from_millis(300);
        let listener = Listener { silence, ..Listener::bind(([127, 0, 0, 1], 0).into()).await.unwrap() };
        let address = listener.address().unwrap();
        let slowly = async move || {
            sleep(2 * silence).await;
            let late = futures::stream::once(async move {
                sleep(2 * silence).await;
                Ok::<_, Infallible>("late")
            });
            axum::body::Body::from_stream(late)
        };
        tokio::spawn(listener.serve(Router::new().fallback(slowly), CancellationToken::new()));
        for (sent, answered) in [("", false), ("GET /v1/he", false), ("GET / HTTP/1.1\r\nhost: a\r\n\r\n", true)] {
            let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
            stream.write_all(sent.as_bytes()).await.unwrap();
            timeout(SILENCE, stream.read_to_string(&mut reply)).await.expect("it stays open").unwrap();
            assert_eq!(reply.contains("late"), answered, "{sent:?}");
        }
    }
}
