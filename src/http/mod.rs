//! The HTTP API. A handler only parses, calls the engine and shows the result.

mod actions;
mod approvals;
mod audit;
mod call;
mod events;
mod gateway;
mod learning;
mod openai;
mod openapi;
mod operations;
mod problem;
mod reply;
mod routes;
mod runs;
mod schedules;
mod tokens;
mod usage;
mod workflows;

use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use kiroku_runtime::Node;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

const MAX_CONNECTIONS: usize = 10_000;

/// For a request's headers to arrive, and so also for an idle connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) use self::call::{Caller, MAX_BODY_BYTES};
pub(crate) use self::problem::Problem;

/// For the answers under way when the server closes.
const GRACE: Duration = Duration::from_secs(2);

/// Answers requests until the node closes.
pub(crate) async fn serve(listener: TcpListener, node: Arc<Node>) {
    let router = routes::router(&node);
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
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEADER_TIMEOUT)
                .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
            let connection = connections.watch(connection);
            tokio::spawn(async move { (connection.await, place) });
        }
    };
    node.closing().run_until_cancelled(accept).await;
    drop(listener);
    let _ = tokio::time::timeout(GRACE, connections.shutdown()).await;
}
