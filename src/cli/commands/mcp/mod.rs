mod add;
mod login;

use kiroku_api::McpQuery;
use kiroku_config::{CATALOGUE, Config};
use kiroku_schemas::api::McpObject;
use kiroku_schemas::events::{BreakerState, McpState, McpStatus};
use kiroku_schemas::text::count;
use kiroku_service::Host;

use super::{Outcome, events, serve};
use crate::cli::connection::{Connection, Target};
use crate::cli::exit::Status;
use crate::cli::output::{self, BAD, BOLD, DIM, Format, GOOD, NOTICE, escape_for_terminal, paint};
use crate::cli::view;

/// Use MCP servers, or be one
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kiroku mcp add git\n  kiroku mcp list\n  kiroku mcp serve")]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Try each server, and show how it stands here and with every other live process
    #[command(after_help = "Example:\n  kiroku mcp list")]
    List,
    Add(add::Args),
    /// List the servers that `add` knows by name
    #[command(after_help = "Example:\n  kiroku mcp catalogue")]
    Catalogue,
    #[command(after_help = "Example:\n  kiroku mcp login tracker")]
    Login(login::Args),
    /// Print a server's newest events; without a name, the calls that Kiroku has served
    #[command(after_help = "Example:\n  kiroku mcp log git")]
    Log {
        name: Option<String>,
    },
    /// Be an MCP server on standard input and output
    #[command(after_help = "Example:\n  kiroku mcp serve")]
    Serve,
}

impl Args {
    pub(super) async fn run(self, target: &Target, format: Format) -> Outcome {
        match self.action {
            Action::List => target.with(async |api| report(api, vec![], format).await).await,
            Action::Add(args) => {
                target.require_local("mcp add", "writes this machine's settings")?;
                args.run(target, format).await
            }
            Action::Login(args) => {
                target.require_local("mcp login", "keeps a login in this machine's home")?;
                let host = Host::open(Config::load()?).await?;
                Connection::to(host.clone())
                    .closing_after(async |api| args.run(api, host.node().await?, format).await)
                    .await
            }
            Action::Serve => {
                target.require_local(
                    "mcp serve",
                    "serves this machine's runs, and a server has its own at /mcp",
                )?;
                serve_stdio(format).await
            }
            Action::Catalogue => {
                format.print(&CATALOGUE, |all| {
                    let lines = all.iter().map(|it| {
                        format!(
                            "{:8} {}  {}",
                            it.name,
                            it.description,
                            paint(DIM, it.command.join(" "))
                        )
                    });
                    lines.collect::<Vec<_>>().join("\n")
                })?;
                Ok(Status::Done)
            }
            Action::Log { name } => {
                target
                    .with(async |api| {
                        api.mcp_events(McpQuery { name: Vec::from_iter(name) })
                            .await?
                            .iter()
                            .try_for_each(|it| events::print(it, format))?;
                        Ok(Status::Done)
                    })
                    .await
            }
        }
    }
}

async fn serve_stdio(format: Format) -> Outcome {
    let signalled = super::chat::until_told_to_leave()?;
    let config = Config::load()?;
    serve::start_logging(format, &config)?;
    let host = Host::start(config).await?;
    crate::mcp::serve_stdio(host.clone(), std::env::current_dir()?, signalled).await;
    host.hand_over().await;
    host.close().await;
    Ok(Status::Done)
}

/// Without names, of all.
async fn report(api: &Connection, names: Vec<String>, format: Format) -> Outcome {
    let servers = api.list_mcp_servers(McpQuery { name: names.clone() }).await?;
    if servers.is_empty() {
        output::note("no MCP server is set up; `kiroku mcp add` adds one");
    }
    format.print(&servers, |all| all.iter().map(describe).collect::<Vec<_>>().join("\n"))?;
    let has_failed =
        !names.is_empty() && servers.iter().any(|it| it.status.state == McpState::Failed);
    Ok(if has_failed { Status::Failed } else { Status::Done })
}

fn describe(server: &McpObject) -> String {
    let mut lines = vec![format!(
        "{}  {}  {}",
        paint(BOLD, &server.name),
        standing(&server.status),
        paint(DIM, &server.target)
    )];
    lines.extend(server.error.iter().chain(&server.warnings).map(|it| escape_for_terminal(it)));
    lines.extend(server.nodes.iter().map(|it| {
        format!(
            "process {} on {}: {}",
            it.pid,
            escape_for_terminal(&it.machine.0),
            standing(&it.status)
        )
    }));
    lines.join("\n  ")
}

fn standing(status: &McpStatus) -> String {
    let state = match (status.state, &status.protocol) {
        (McpState::Connected, Some(protocol)) => {
            paint(GOOD, format!("connected, {}, revision {protocol}", count(status.tools, "tool")))
        }
        (McpState::Connected | McpState::Connecting, _) => paint(NOTICE, "connecting"),
        (McpState::Asleep, _) => paint(GOOD, "asleep"),
        (McpState::Failed, _) => paint(BAD, "failed"),
        (McpState::NeedsLogin, _) => paint(NOTICE, "needs a login"),
        (McpState::Off | McpState::Closed, _) => paint(DIM, "off"),
    };
    match (status.breaker, status.retry_at) {
        (BreakerState::Closed, _) => state,
        (_, Some(at)) => format!(
            "{state}, {}",
            paint(BAD, format!("breaker open until {}", view::date_and_time(at)))
        ),
        (_, None) => format!("{state}, {}", paint(NOTICE, "breaker half open")),
    }
}
