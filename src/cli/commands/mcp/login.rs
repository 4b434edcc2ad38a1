use std::io::{self, IsTerminal as _};
use std::process::{Command, Stdio};
use std::time::Duration;

use axum::Router;
use axum::http::Uri;
use axum::routing::get;
use kiroku_runtime::Node;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::{Outcome, report};
use crate::cli::connection::Connection;
use crate::cli::exit::Failure;
use crate::cli::output::{self, Format, escape_for_terminal};

const PATIENCE: Duration = Duration::from_secs(600);

/// What a browser needs of the environment, which has the user's keys too.
#[rustfmt::skip]
const FOR_THE_BROWSER: &[&str] = &[
    "DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "HOME", "LANG", "PATH", "WAYLAND_DISPLAY", "XAUTHORITY",
    "XDG_CURRENT_DESKTOP", "XDG_RUNTIME_DIR",
];

/// Log in to a server with OAuth, in a browser
#[derive(clap::Args)]
pub(super) struct Args {
    name: String,
}

impl Args {
    pub(super) async fn run(self, api: &Connection, node: &Node, format: Format) -> Outcome {
        let listener =
            TcpListener::bind(("127.0.0.1", node.mcp_settings(&self.name)?.oauth.port)).await?;
        let origin = format!("http://{}", listener.local_addr()?);
        let login = node.mcp_login(&self.name, &format!("{origin}/callback")).await?;
        output::note(format!(
            "Open this in a browser:\n\n{}\n\nIf that is on another machine, paste the address that it ends up at here.",
            escape_for_terminal(login.url())
        ));
        open_browser(node, login.url());

        let (arrived, mut addresses) = mpsc::channel::<String>(8);
        let pasted = arrived.clone();
        std::thread::spawn(move || {
            io::stdin()
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| pasted.blocking_send(line))
        });
        let callback = move |uri: Uri| async move {
            let _ = arrived.send(format!("{origin}{uri}")).await;
            "You can close this page. The terminal says how the login went."
        };
        tokio::spawn(
            axum::serve(listener, Router::new().route("/callback", get(callback))).into_future(),
        );
        let address = async {
            while let Some(address) = addresses.recv().await {
                if address.contains('?') {
                    return address;
                }
            }
            String::new()
        };
        let late = |_| {
            Failure::other(format!("nobody logged in within {} minutes", PATIENCE.as_secs() / 60))
        };
        let address = tokio::time::timeout(PATIENCE, address).await.map_err(late)?;
        login
            .finish(address.trim())
            .await
            .map_err(|why| Failure::other(format!("the login failed: {why}")))?;
        report(api, vec![self.name], format).await
    }
}

/// The one that `BROWSER` names, or the desktop's if a person is watching.
fn open_browser(node: &Node, url: &str) {
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let program = node.config().variable("BROWSER").or(io::stderr().is_terminal().then_some(usual));
    // The address is the server's word, and another scheme could start any program.
    if let Some(program) =
        program.filter(|_| url.starts_with("https://") || url.starts_with("http://"))
    {
        let variables =
            FOR_THE_BROWSER.iter().filter_map(|name| Some((name, node.config().variable(name)?)));
        let mut browser = Command::new(program);
        browser.arg(url).env_clear().envs(variables);
        let _ = browser.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    }
}
