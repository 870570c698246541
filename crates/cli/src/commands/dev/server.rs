//! Accepting HTTP connections, and closing the silent ones.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};

/// How long a connection may take to send a request's head, from its opening or its last reply.
pub const SILENCE: Duration = Duration::from_secs(30);
/// Descriptors that connections cannot take, so that the stores can still open files when there are no others.
const RESERVED_FILES: usize = 32;
const PAUSE: Duration = Duration::from_millis(500);

pub async fn serve(listener: TcpListener, router: Router, silence: Duration) -> Infallible {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(silence);
    let (mut reserve, mut warned) = (reserve_files(), false);
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                warned = false;
                let _optional = tune(&stream);
                tokio::spawn(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone())));
            }
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) => {}
            Err(error) => {
                if !std::mem::replace(&mut warned, true) {
                    tracing::warn!(%error, "cannot accept connections until some close");
                }
                drop(reserve);
                tokio::time::sleep(PAUSE).await;
                reserve = reserve_files();
            }
        }
    }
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
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test]
    async fn silent_connections_are_closed_and_slow_replies_are_not() {
        let silence = Duration::from_millis(300);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let slowly = async move || {
            sleep(2 * silence).await;
            let late = futures::stream::once(async move {
                sleep(2 * silence).await;
                Ok::<_, Infallible>("late")
            });
            axum::body::Body::from_stream(late)
        };
        tokio::spawn(serve(listener, Router::new().fallback(slowly), silence));
        for (sent, answered) in [("", false), ("GET /v1/he", false), ("GET / HTTP/1.1\r\nhost: a\r\n\r\n", true)] {
            let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
            stream.write_all(sent.as_bytes()).await.unwrap();
            timeout(SILENCE, stream.read_to_string(&mut reply)).await.expect("it stays open").unwrap();
            assert_eq!(reply.contains("late"), answered, "{sent:?}");
        }
    }
}
