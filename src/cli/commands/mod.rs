//! One file for each command.

mod approvals;
mod audit;
mod backtest;
mod backup;
mod board;
mod cancel;
mod chat;
mod completions;
mod cron;
mod demo;
mod diff;
mod doctor;
mod events;
mod export;
mod forget;
mod fork;
mod gateway;
mod graph;
mod import;
mod init;
mod learn;
mod list;
mod mcp;
mod memory;
mod proposals;
mod rebuild;
mod recall;
mod replay;
mod resume;
mod run;
mod search;
mod serve;
mod show;
mod skills;
mod submit;
mod tokens;
mod tools;
mod turn;
mod usage;
mod verify;
mod workflow;

use std::path::Path;

use clap::Subcommand;
use kiroku_runtime::{Bundle, Config, Library, Log, Node, Scope};
use kiroku_schemas::RunId;

use super::exit::{Failure, Status};
use super::output::{self, Format};

type Outcome = Result<Status, Failure>;

#[derive(Subcommand)]
pub(super) enum Command {
    Init(init::Args),
    Chat(chat::Chat),
    Run(run::Args),
    Resume(resume::Args),
    Submit(submit::Args),
    Serve(serve::Args),
    Workflow(workflow::Args),
    Cron(cron::Args),
    Board(board::Args),
    Gateway(gateway::Args),
    Approvals(approvals::List),
    Approve(approvals::Approve),
    Deny(approvals::Deny),
    Answer(approvals::Reply),
    Cancel(cancel::Args),
    List(list::Args),
    Show(show::Args),
    Events(events::Args),
    Usage(usage::Args),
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
    Rebuild(rebuild::Args),
    Backup(backup::Args),
    Tokens(tokens::Args),
    Tools(tools::Args),
    Mcp(mcp::Args),
    Acp(chat::Acp),
    Import(import::Args),
    Completions(completions::Args),
    Doctor(doctor::Args),
    Demo(demo::Args),
}

impl Command {
    pub(super) async fn run(self, format: Format) -> Outcome {
        match self {
            Self::Run(args) => args.run(format).await,
            Self::Resume(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Submit(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Serve(args) => args.run(format).await,
            Self::Workflow(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Cron(args) => args.run(format).await,
            Self::Board(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Gateway(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Approvals(args) => with_log(async |log| args.run(log, format).await).await,
            Self::Approve(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Deny(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Answer(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Backup(args) => with_log(async |log| args.run(log, format).await).await,
            Self::Tokens(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Cancel(args) => with_node(async |node| args.run(node, format).await).await,
            Self::List(args) => with_log(async |log| args.run(log, format).await).await,
            Self::Show(args) => args.run(format).await,
            Self::Events(args) => with_log(async |log| args.run(log, format).await).await,
            Self::Usage(args) => with_log(async |log| args.run(log, format).await).await,
            Self::Skills(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Memory(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Proposals(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Learn(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Unlearn(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Rate(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Graph(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Search(args) => with_log(async |log| args.run(log, format).await).await,
            Self::Replay(args) => args.run(format).await,
            Self::Verify(args) => args.run(format).await,
            Self::Audit(args) => with_log(async |log| args.run(log, format).await).await,
            Self::Fork(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Diff(args) => with_log(async |log| args.run(log, format).await).await,
            Self::Backtest(args) => with_log(async |log| args.run(log, format).await).await,
            Self::Recall(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Export(args) => with_log(async |log| args.run(log, format).await).await,
            Self::Heads(args) => with_log(async |log| args.run(log, format).await).await,
            Self::Key(args) => args.run(format),
            Self::Forget(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Rebuild(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Tools(args) => with_node(async |node| args.run(node, format).await).await,
            Self::Mcp(args) => args.run(format).await,
            Self::Init(args) => args.run(format).await,
            Self::Chat(args) => args.run().await,
            Self::Acp(args) => args.run(format).await,
            Self::Import(args) => args.run(format).await,
            Self::Completions(args) => args.run(),
            Self::Doctor(args) => args.run(format).await,
            Self::Demo(args) => args.run(format).await,
        }
    }
}

/// This shell's choice of model holds on a server that was started in another.
fn chosen_model(node: &Node, flag: Option<String>) -> Option<String> {
    flag.or_else(|| node.config().variable("KIROKU_MODEL").map(str::to_owned))
}

/// The person at the command line sees everyone's.
async fn library(node: &Node) -> Result<Library, Failure> {
    Ok(node.library(Scope::Everyone, node.config().user()).await?)
}

async fn with_log(work: impl AsyncFnOnce(&Log) -> Outcome) -> Outcome {
    let log = Log::open(&Config::load()?).await?;
    let outcome = work(&log).await;
    log.close().await;
    outcome
}

/// For a command that reads one run: of the log, or of a bundle that is intact.
async fn with_run(
    name: Option<&str>,
    bundle: Option<&Path>,
    work: impl AsyncFnOnce(&Log, RunId) -> Outcome,
) -> Outcome {
    let Some(path) = bundle else {
        return with_log(async |log| work(log, log.find(name.unwrap_or_default()).await?).await)
            .await;
    };
    let bundle = Bundle::open(&Config::load()?, path, None).await?;
    let outcome = match (bundle.verification.ok, bundle.find(name).await) {
        (true, Ok(run)) => work(&bundle.log, run).await,
        (true, Err(error)) => Err(error.into()),
        (false, _) => Err(Failure::Other(verify::words(&bundle.verification, |_, text| text))),
    };
    bundle.log.close().await;
    outcome
}

async fn with_node(work: impl AsyncFnOnce(&Node) -> Outcome) -> Outcome {
    let node = Node::start(Config::load()?).await?;
    node.warnings().iter().for_each(|it| output::note(format!("warning: {it}")));
    let outcome = work(&node).await;
    node.stop().await;
    outcome
}
