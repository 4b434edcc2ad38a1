//! The HTTP API. Its routes are the operations of `kiroku_api`, and a few that speak others' protocols.

mod call;
mod health;
mod markdown;
mod openai;
pub(crate) mod openapi;
mod operations;
mod problem;
mod routes;
mod tls;
mod webhooks;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use kiroku_service::Host;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

pub(crate) use self::call::MAX_BODY_BYTES;
pub(crate) use self::tls::Tls;

const MAX_CONNECTIONS: usize = 10_000;
/// For a handshake, for a request's headers to arrive, and so also for an idle connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(60);
/// For the answers under way when the server closes.
const GRACE: Duration = Duration::from_secs(2);

/// Answers requests until the host closes.
pub(crate) async fn serve(listener: TcpListener, tls: Option<Tls>, host: Arc<Host>) {
    let router = routes::router(&host);
    let (connections, room) = (GracefulShutdown::new(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    let accept = async {
        while let Ok(place) = room.clone().acquire_owned().await {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    // Most likely this process is out of descriptors, which passes.
                    tracing::warn!(%error, "a connection could not be accepted");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                    continue;
                }
            };
            let _ = stream.set_nodelay(true);
            let (router, watcher, acceptor) =
                (router.clone(), connections.watcher(), tls.as_ref().map(Tls::acceptor));
            tokio::spawn(async move {
                let _place = place;
                let Some(acceptor) = acceptor else { return answer(stream, router, watcher).await };
                // Boxed, or every plain connection would hold room for it.
                match Box::pin(tokio::time::timeout(HEADER_TIMEOUT, acceptor.accept(stream))).await
                {
                    Ok(Ok(stream)) => answer(Box::new(stream), router, watcher).await,
                    Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake has failed"),
                    Err(_) => tracing::debug!("a TLS handshake took too long"),
                }
            });
        }
    };
    host.closing().run_until_cancelled(accept).await;
    drop(listener);
    let _ = tokio::time::timeout(GRACE, connections.shutdown()).await;
}

async fn answer(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    router: Router,
    watcher: Watcher,
) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    let _ = watcher.watch(connection).await;
}
