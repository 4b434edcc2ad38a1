//! A small real task in a scratch home, with a crash in the middle. Every step is this same binary,
//! run as a user would run it.

mod stage;

use std::os::unix::process::ExitStatusExt as _;
use std::time::Duration;

use kiroku_schemas::api::{Replay, RunObject, Verification};
use kiroku_schemas::learning::{EdgeKind, GraphNode, GraphObject, NodeKind};
use kiroku_schemas::text::count;
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use self::stage::{PROMPT, SECOND_PROMPT, Stage};
use super::Outcome;
use crate::cli::exit::{Failure, Status};
use crate::cli::output::{self, BAD, BOLD, Format, GOOD, note, paint};
use crate::cli::view;

/// See a run survive `kill -9` and teach the next, with no key and no network, in a scratch home
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kiroku demo\n  kiroku demo --model ollama/qwen3")]
pub(in crate::cli) struct Args {
    /// Use a real model, named as for `run`, in place of the script
    #[arg(long, value_name = "M")]
    model: Option<String>,
    /// Keep the scratch home and workspace, to look around in them
    #[arg(long)]
    keep: bool,
}

#[derive(Serialize)]
struct Findings {
    ok: bool,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    ok: bool,
    finding: String,
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Outcome {
        let mut interrupts = signal(SignalKind::interrupt())?;
        let stage = Stage::set(self.model.as_deref(), self.keep).await?;
        note(match &self.model {
            Some(name) => format!("The model is {}. The tools, the log and the crash are real.", output::escape_for_terminal(name)),
            None => "The model is scripted: its replies are fixed. The tools, the log and the crash are real.".to_owned(),
        });
        note(format!(
            "All of it happens in {}, and your own home is left alone.",
            stage.root().display()
        ));
        let checks = tokio::select! {
            checks = play(&stage) => checks?,
            _ = interrupts.recv() => return Ok(Status::Cancelled),
        };
        let findings = Findings { ok: checks.iter().all(|check| check.ok), checks };
        act("What happened, by the files, `kiroku replay`, `kiroku verify` and the graph");
        format.print(&findings, |findings| {
            let line = |check: &Check| {
                format!(
                    "{} {}",
                    if check.ok { paint(GOOD, "✓") } else { paint(BAD, "✗") },
                    check.finding
                )
            };
            findings.checks.iter().map(line).collect::<Vec<_>>().join("\n")
        })?;
        if self.keep {
            note(format!(
                "\nLook around with: KIROKU_HOME='{}' kiroku show last",
                stage.home().display()
            ));
        }
        Ok(Status::passed(findings.ok))
    }
}

fn act(title: &str) {
    note(format!("\n{}", paint(BOLD, title)));
}

async fn play(stage: &Stage) -> Result<Vec<Check>, Failure> {
    act(&format!("$ kiroku run \"{PROMPT}\""));
    let mut worker = stage.kiroku(&["run", PROMPT, "--json", "--max-steps", "20"]).spawn()?;
    while stage.times_published() == 0 && worker.try_wait()?.is_none() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let Some(pid) = worker.id() else {
        return Err(Failure::other(
            "the run ended before it started publish.sh, so there was nothing to interrupt"
                .to_owned(),
        ));
    };
    worker.start_kill()?;
    let killed = worker.wait().await?.signal() == Some(9) && stage.report().is_none();
    act(&format!("$ kill -9 {pid}    # publish.sh is half way through"));

    act("$ kiroku resume last");
    let run: RunObject = stage.ask(&["resume", "last"]).await?;
    let replay: Replay = stage.ask(&["replay", "last"]).await?;
    let verification: Verification = stage.ask(&["verify"]).await?;

    let (published, report) = (stage.times_published(), stage.report().unwrap_or_default());
    let checks = [
        (killed, "The worker was killed in the middle of a command.".to_owned()),
        (
            Status::of(&run) == Status::Done,
            format!("The run was resumed, and {} after {}.", run.status, count(run.steps, "step")),
        ),
        (
            published == 1,
            format!("The interrupted command was started {}.", count(published, "time")),
        ),
        (
            report.trim() == stage::RIGHT_REPORT,
            format!("report.txt says \"{}\".", output::escape_for_terminal(report.trim())),
        ),
        (
            replay.ok,
            format!(
                "{} were rebuilt from the log and held against their digests.",
                count(replay.requests.len(), "model request")
            ),
        ),
        (
            verification.ok,
            format!("The hash chain over {} was checked.", count(verification.events, "event")),
        ),
    ];
    let learned = if checks.iter().all(|(ok, _)| *ok) { learn(stage).await? } else { vec![] };
    Ok(checks.into_iter().chain(learned).map(|(ok, finding)| Check { ok, finding }).collect())
}

async fn learn(stage: &Stage) -> Result<Vec<(bool, String)>, Failure> {
    act("$ kiroku learn last");
    stage.ask::<RunObject>(&["learn", "last"]).await?;
    act(&format!("$ kiroku run \"{SECOND_PROMPT}\""));
    stage
        .ask::<RunObject>(&["run", SECOND_PROMPT, "--model", "second", "--max-steps", "20"])
        .await?;
    act("$ kiroku graph");
    let graph: GraphObject = stage.ask(&["graph"]).await?;
    note(view::graph::text(&graph));

    let has = |node: &GraphNode, kind| {
        graph.edges.iter().any(|edge| edge.source == node.id && edge.kind == kind)
    };
    let skill = graph
        .nodes
        .iter()
        .find(|node| node.kind == NodeKind::Skill && has(node, EdgeKind::LearnedFrom));
    let name = output::escape_for_terminal(skill.map_or("none", |it| &it.label));
    Ok(vec![
        (skill.is_some(), format!("The review drew a skill from the run: {name}.")),
        (
            skill.is_some_and(|it| has(it, EdgeKind::UsedIn)),
            "The second run used that skill.".to_owned(),
        ),
    ])
}
