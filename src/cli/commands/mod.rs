//! One file for each command.

mod access;
mod approvals;
mod audit;
mod backtest;
mod backup;
mod board;
mod cancel;
mod changes;
mod chat;
mod completions;
mod cron;
mod deliver;
mod demo;
mod diff;
mod docs;
mod doctor;
mod events;
mod export;
mod files;
mod filter;
mod forget;
mod fork;
mod gateway;
mod gc;
mod graph;
mod import;
mod init;
mod learn;
mod list;
mod machines;
mod mcp;
mod memory;
mod migrate;
mod pause;
mod proposals;
mod rebuild;
mod recall;
mod replay;
mod resume;
mod retry;
mod run;
mod search;
mod serve;
mod show;
mod signal;
mod skills;
mod status;
mod submit;
mod tokens;
mod tools;
mod turn;
mod usage;
mod verify;
mod workflow;

use std::path::Path;

use clap::Subcommand;
use kiroku_config::Config;
use kiroku_service::Bundle;

use super::connection::{Connection, Target};
use super::exit::{Failure, Status};
use super::output::Format;

type Outcome = Result<Status, Failure>;

#[derive(Subcommand)]
pub(super) enum Command {
    Init(init::Args),
    Chat(chat::Chat),
    Run(run::Args),
    Resume(resume::Args),
    Submit(submit::Args),
    Signal(signal::Args),
    Serve(serve::Args),
    Workflow(workflow::Args),
    Cron(cron::Args),
    Board(board::Args),
    Gateway(gateway::Args),
    Approvals(approvals::List),
    Approve(approvals::Approve),
    Deny(approvals::Deny),
    Answer(approvals::Reply),
    Retry(retry::Args),
    Cancel(cancel::Args),
    List(list::Args),
    Show(show::Args),
    Events(events::Args),
    Usage(usage::Args),
    Changes(changes::Changes),
    Undo(changes::Undo),
    Blame(changes::Blame),
    Files(files::Files),
    Download(files::Download),
    Skills(skills::Args),
    Memory(memory::Args),
    Proposals(proposals::Args),
    Learn(learn::Learn),
    Unlearn(learn::Unlearn),
    Rate(learn::Rate),
    Search(search::Args),
    Graph(graph::Args),
    Replay(replay::Args),
    Verify(verify::Args),
    Audit(audit::Args),
    Fork(fork::Args),
    Diff(diff::Args),
    Backtest(backtest::Args),
    Recall(recall::Args),
    Export(export::Export),
    Heads(export::Heads),
    Key(export::Key),
    Forget(forget::Args),
    Status(status::Args),
    Gc(gc::Args),
    Move(machines::Move),
    Pause(pause::Pause),
    Unpause(pause::Unpause),
    Restore(pause::Restore),
    Rebuild(rebuild::Args),
    Backup(backup::Args),
    Migrate(migrate::Args),
    Access(access::Args),
    Tokens(tokens::Args),
    Tools(tools::Args),
    Mcp(mcp::Args),
    Acp(chat::Acp),
    Import(import::Args),
    Completions(completions::Args),
    Doctor(doctor::Args),
    Docs(docs::Args),
    Demo(demo::Args),
}

impl Command {
    pub(super) async fn run(self, target: &Target, format: Format) -> Outcome {
        let only_here = match self {
            Self::Init(_) => Some(("init", "writes this machine's settings")),
            Self::Serve(_) => Some(("serve", "starts a server on this machine")),
            Self::Acp(_) => {
                Some(("acp", "works on the files that an editor has open on this machine"))
            }
            Self::Import(_) => Some(("import", "reads a folder of this machine into its own home")),
            Self::Doctor(_) => Some(("doctor", "tries this machine's settings, log and sandbox")),
            Self::Demo(_) => Some(("demo", "runs in a scratch home on this machine")),
            Self::Migrate(_) => Some(("migrate", "moves the log while no server runs")),
            Self::Restore(_) => Some(("restore", "replaces the log's file on this machine")),
            Self::Backup(_) => Some(("backup", "copies the log's file on this machine")),
            _ => None,
        };
        only_here.map_or(Ok(()), |(command, does)| target.require_local(command, does))?;
        match self {
            Self::Resume(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Signal(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Submit(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Board(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Gateway(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Approvals(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Approve(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Deny(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Answer(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Access(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Tokens(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Retry(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Cancel(args) => target.with(async |api| args.run(api, format).await).await,
            Self::List(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Events(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Usage(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Skills(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Memory(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Proposals(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Learn(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Unlearn(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Rate(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Graph(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Search(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Audit(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Fork(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Diff(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Backtest(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Recall(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Export(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Heads(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Key(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Forget(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Status(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Move(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Gc(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Pause(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Unpause(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Restore(args) => args.run(format).await,
            Self::Rebuild(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Tools(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Undo(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Blame(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Download(args) => target.with(async |api| args.run(api, format).await).await,
            Self::Changes(args) => args.run(target, format).await,
            Self::Files(args) => args.run(target, format).await,
            Self::Run(args) => args.run(target, format).await,
            Self::Workflow(args) => args.run(target, format).await,
            Self::Cron(args) => args.run(target, format).await,
            Self::Show(args) => args.run(target, format).await,
            Self::Replay(args) => args.run(target, format).await,
            Self::Verify(args) => args.run(target, format).await,
            Self::Mcp(args) => args.run(target, format).await,
            Self::Serve(args) => args.run(format).await,
            Self::Init(args) => args.run(format).await,
            Self::Acp(args) => args.run(format).await,
            Self::Import(args) => args.run(format).await,
            Self::Doctor(args) => args.run(format).await,
            Self::Demo(args) => args.run(format).await,
            Self::Migrate(args) => args.run(format).await,
            Self::Backup(args) => args.run(format).await,
            Self::Chat(args) => args.run(target).await,
            Self::Completions(args) => args.run(),
            Self::Docs(args) => args.run(format),
        }
    }
}

/// For a command that reads one run, from the log or else from a bundle.
async fn with_run(
    target: &Target,
    bundle: Option<&Path>,
    run: Option<String>,
    work: impl AsyncFnOnce(&Connection, String) -> Outcome,
) -> Outcome {
    match bundle {
        Some(path) => {
            with_bundle(path, async |api, bundle| {
                work(api, bundle.find(run.as_deref()).await?).await
            })
            .await
        }
        None => target.with(async |api| work(api, run.unwrap_or_default()).await).await,
    }
}

/// For a command that reads a run from a bundle, which must be intact.
async fn with_bundle(
    path: &Path,
    work: impl AsyncFnOnce(&Connection, &Bundle) -> Outcome,
) -> Outcome {
    let bundle = Bundle::open(Config::load()?, path, None).await?;
    let work = async |api: &Connection| match bundle.verification() {
        report if report.ok => work(api, &bundle).await,
        report => Err(Failure::other(verify::words(report, |_, text| text))),
    };
    Connection::to(bundle.host().clone()).closing_after(work).await
}
