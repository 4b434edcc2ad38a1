//! The command line.

mod asking;
mod commands;
mod connection;
mod exit;
mod foreground;
mod help;
mod output;
mod stdin;
mod transfer;
mod view;

use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory as _, FromArgMatches as _, Parser};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

pub(crate) use self::asking::understand;
use self::commands::Command;
use self::connection::Target;
use self::output::Format;
pub(crate) use self::view::one_line;

/// As much as the main thread has, so that what works in a command works in the server too.
const STACK_BYTES: usize = 8 << 20;
/// Spare threads take jobs in turn, so with the usual ten seconds an idle server's few jobs would keep them all, and their heaps.
const THREAD_IDLE: Duration = Duration::from_secs(1);

const EXAMPLES: &str = "\
Examples:
  kiroku demo                         see it work, with no key and no network
  kiroku docs tutorial                learn it in ten minutes
  kiroku init                         choose a model, and try it
  kiroku chat                         talk to it in this terminal
  kiroku run \"Fix the failing test\"   run a task in this folder
  kiroku show last                    read what it did
  kiroku serve                        the queue, the HTTP API and the web console

Exit status: 0 done, 1 failed, 2 wrong usage or settings, 3 waiting for a person,
4 out of budget, 130 cancelled.";

/// Runs AI agents unattended, on a durable log: no work lost or doubled in a crash, and exact replay.
#[derive(Parser)]
#[command(name = "kiroku", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Work against this server, with the token in KIROKU_TOKEN [default: KIROKU_URL]
    #[arg(long, global = true, value_name = "URL")]
    server: Option<String>,
}

pub(crate) fn command() -> clap::Command {
    help::grouped(Cli::command())
}

pub(crate) fn main() -> ExitCode {
    let matches = command().get_matches();
    let Cli { command, json, server } =
        Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let mut builder = Builder::new_multi_thread();
    builder.enable_all().thread_stack_size(STACK_BYTES).thread_keep_alive(THREAD_IDLE);
    let runtime = match builder.build() {
        Ok(runtime) => runtime,
        Err(error) => return exit::Failure::from(error).report().into(),
    };
    let outcome = runtime.block_on(async {
        // A write past the limit on file size is then an error to report, not the process's end.
        let _caught = signal(SignalKind::from_raw(SIGXFSZ));
        command.run(&Target(server), if json { Format::Json } else { Format::Text }).await
    });
    // Do not wait for a file tool that hangs on a dead mount.
    runtime.shutdown_background();
    outcome.unwrap_or_else(exit::Failure::report).into()
}

const SIGXFSZ: i32 = 25;
