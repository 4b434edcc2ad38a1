use std::io::{self, IsTerminal as _};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use kiroku_config::Config;
use kiroku_gateway::Gateway;
use kiroku_runtime::{Error, replace_server};
use kiroku_service::Host;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt as _;
use tracing_subscriber::util::SubscriberInitExt as _;

use super::Outcome;
use crate::cli::exit::{Failure, Status};
use crate::cli::output::Format;
use crate::http::Tls;

const BIND_POLL: Duration = Duration::from_millis(5);

/// Work the queue, fire schedules, talk in chats, and answer the HTTP API
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  kiroku serve\n  kiroku serve --listen 127.0.0.1:9000 --replace"
)]
pub(in crate::cli) struct Args {
    /// A host and port [default: server.listen, or 127.0.0.1:8742]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Speak TLS, with the certificate and its chain in this PEM file [default: server.tls_certificate]
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The PEM file with its private key [default: server.tls_key]
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// First end the server that this home has at that port, or its only one
    #[arg(long)]
    replace: bool,
    /// First pause the log, so that no work is taken up until `kiroku unpause`
    #[arg(long)]
    paused: bool,
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Outcome {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let config = Config::load_for_server()?;
        start_logging(format, &config)?;
        let listen = self.listen.unwrap_or_else(|| config.settings.server.listen.clone());
        let addresses: Vec<SocketAddr> = tokio::net::lookup_host(&listen)
            .await
            .map_err(|error| {
                Error::Invalid(format!(
                    "cannot listen on `{listen}` ({error}); write it like 127.0.0.1:8742"
                ))
            })?
            .collect();

        let server = config.settings.server.clone();
        let tls = match (self.tls_cert.or(server.tls_certificate), self.tls_key.or(server.tls_key))
        {
            (Some(certificate), Some(key)) => Some(Tls::load(certificate, key)?),
            (None, None) => None,
            _ => {
                return Err(Error::Invalid(
                    "TLS takes both a certificate and its key: --tls-cert and --tls-key".to_owned(),
                )
                .into());
            }
        };
        // The log is opened first, so that a server that cannot work does not end one that can.
        let host = Host::start(config).await?;
        let node = host.node().await?;
        node.check_defaults().await?;
        let gateway = Gateway::new(&host.gateway().await?)?;
        let mut bound = TcpListener::bind(addresses.as_slice()).await;
        if self.replace {
            bound = take_over(node.config(), &addresses, bound).await?;
        }
        let listener = bound.map_err(|error| {
            Failure::other(format!("cannot listen on {listen}: {error}; choose another with --listen, or end Kiroku's own server there with --replace"))
        })?;
        let address = listener.local_addr()?;
        if self.paused {
            host.log().pause(kiroku_runtime::Pause::ByHand).await?;
        }
        node.announce_server().await?;
        announce(host.config(), address, tls.is_some());

        let signals = async {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {}, () = node.closing().cancelled() => {} }
            node.closing().cancel();
        };
        let work = async {
            let _stops_the_rest = node.closing().drop_guard_ref();
            node.serve(address).await
        };
        // A restored log would ask the platforms for messages that have been answered.
        let chats = async {
            if node.until_unpaused().await.is_some() {
                gateway.serve().await;
            }
        };
        let (served, (), (), ()) =
            tokio::join!(work, crate::http::serve(listener, tls, host.clone()), chats, signals);
        host.close().await;
        info!("stopped");
        Ok(served.map(|()| Status::Done)?)
    }
}

/// Takes the port as soon as the old server lets go of it, so that clients wait and are not refused.
async fn take_over(
    config: &Config,
    addresses: &[SocketAddr],
    mut bound: io::Result<TcpListener>,
) -> Result<io::Result<TcpListener>, Error> {
    // A server at another port is ended only by one that has a port of its own.
    let mut replacing = pin!(replace_server(config, addresses, bound.is_ok()));
    let mut is_done = false;
    while !is_done {
        if let Ok(replaced) = tokio::time::timeout(BIND_POLL, &mut replacing).await {
            replaced?.inspect(|pid| info!(pid, "replaced a server"));
            is_done = true;
        }
        if bound.is_err() {
            bound = TcpListener::bind(addresses).await;
        }
    }
    Ok(bound)
}

/// JSON lines, unless a person is watching.
pub(super) fn start_logging(format: Format, config: &Config) -> Result<(), Error> {
    let level = config.variable("KIROKU_LOG").unwrap_or("info").parse::<LevelFilter>();
    let level = level.map_err(|_| {
        Error::Invalid("KIROKU_LOG must be off, error, warn, info or debug".to_owned())
    })?;
    // Other crates' details could hold a request's headers.
    let filter =
        Targets::new().with_target("kiroku", level).with_default(level.min(LevelFilter::WARN));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    let logs = tracing_subscriber::registry().with(filter);
    let _ = match format {
        Format::Text if io::stderr().is_terminal() => logs.with(lines).try_init(),
        _ => logs.with(lines.json().flatten_event(true)).try_init(),
    };
    Ok(())
}

fn announce(config: &Config, address: SocketAddr, has_tls: bool) {
    let file = config.home.token();
    let token = if std::env::var_os("KIROKU_TOKEN").is_none() && file.exists() {
        file.display().to_string()
    } else {
        "KIROKU_TOKEN".to_owned()
    };
    let scheme = if has_tls { "https" } else { "http" };
    info!(url = format!("{scheme}://{address}"), admin_token_in = token, "listening");
    if !address.ip().is_loopback() && !has_tls {
        warn!(
            "other machines can connect, and tokens travel in clear unless --tls-cert or a proxy adds TLS"
        );
    }
    if let Err(error) = config.default_model() {
        warn!("{}", kiroku_api::Error::from(error).detail());
    }
}
