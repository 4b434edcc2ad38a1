//! Connecting to a host. It is decided on its name, resolved once, and dialled where it was checked.

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use futures::FutureExt as _;
use futures::future::select_ok;
use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use kiroku_schemas::events::Blocked;
use kiroku_schemas::network::{Endpoint, is_public};
use kiroku_schemas::text::root_cause;
use tokio::net::TcpStream;
use tower_service::Service as _;

use super::{Failure, Rules};

const TIMEOUT: Duration = Duration::from_secs(30);
/// How long one address has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

/// The proxy that this machine itself must use, if any.
static OUTER: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

pub(super) enum Route {
    Direct(Vec<SocketAddr>),
    Through(Intercept),
}

/// The way to a host, if the rules allow it. `scheme` picks the machine's own proxy.
pub(super) async fn route(rules: &Rules, to: &Endpoint, scheme: &str) -> Result<Route, Failure> {
    if !rules.allows(to) {
        return Err(Blocked::NotListed.into());
    }
    let found = tokio::net::lookup_host((to.name(), to.port)).await;
    let all: Vec<_> = found.into_iter().flatten().collect();
    let at = |address: &SocketAddr| Endpoint::at(address.ip(), to.port);
    let (usable, private): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|it| is_public(it.ip()) || rules.allows(&at(it)));
    if let (None, Some(address)) = (usable.first(), private.iter().min_by_key(|it| it.is_ipv6())) {
        return Err(Failure::Refused(Blocked::PrivateAddress, Some(at(address))));
    }
    // The outer proxy resolves the name again, so it gets none that has a private address.
    let outer = format!("{scheme}://{to}").parse().ok().and_then(|it| OUTER.intercept(&it));
    match outer.filter(|_| private.is_empty() && !usable.iter().any(|it| it.ip().is_loopback())) {
        Some(outer) => Ok(Route::Through(outer)),
        None if usable.is_empty() => Err(Failure::Unreachable("its name is not known".to_owned())),
        None => Ok(Route::Direct(usable)),
    }
}

impl Route {
    /// A connection that ends at the host.
    pub(super) async fn connect(&self, to: &Endpoint) -> Result<TcpStream, Failure> {
        let Self::Through(outer) = self else { return self.connect_to_next().await };
        let mut tunnel = Tunnel::new(outer.uri().clone(), HttpConnector::new());
        if let Some(login) = outer.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        let target: Uri = format!("https://{to}").parse().map_err(|it| unreachable(&it))?;
        in_time(async {
            Ok(tunnel.call(target).await.map_err(|it| unreachable(&it))?.into_inner())
        })
        .await
    }

    /// One to the host, or to the outer proxy.
    pub(super) async fn connect_to_next(&self) -> Result<TcpStream, Failure> {
        in_time(async {
            match self {
                Self::Through(outer) => {
                    let stream = HttpConnector::new().call(outer.uri().clone()).await;
                    Ok(stream.map_err(|it| unreachable(&it))?.into_inner())
                }
                Self::Direct(addresses) => {
                    let attempt = async |(place, address): (u32, SocketAddr)| {
                        if place > 0 {
                            tokio::time::sleep(HEAD_START * place).await;
                        }
                        TcpStream::connect(address).await
                    };
                    let attempts = (0..).zip(addresses.clone()).map(|it| attempt(it).boxed());
                    Ok(select_ok(attempts.collect::<Vec<_>>()).await?.0)
                }
            }
        })
        .await
    }
}

pub(super) fn unreachable(error: &dyn std::error::Error) -> Failure {
    Failure::Unreachable(root_cause(error))
}

async fn in_time(
    work: impl Future<Output = Result<TcpStream, Failure>>,
) -> Result<TcpStream, Failure> {
    let late = |_| Failure::Unreachable(format!("it has not answered in {} s", TIMEOUT.as_secs()));
    let stream = tokio::time::timeout(TIMEOUT, work).await.map_err(late)??;
    stream.set_nodelay(true)?;
    Ok(stream)
}
