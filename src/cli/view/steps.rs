//! A workflow's steps: as a graph, and as they go.

use anstyle::Style;
use kiroku_schemas::Timestamp;
use kiroku_schemas::events::{RunEvent, StepWait};
use kiroku_schemas::text::count;
use kiroku_schemas::workflow::{
    Awaited, StepObject, StepOutcome, StepState, StepStatus, StoredWorkflow, WorkflowObject,
};

use super::{date_and_time, duration, one_line};
use crate::cli::output::{ACTION, BAD, BOLD, DIM, GOOD, NOTICE, escape_for_terminal, paint};

fn style(status: StepStatus) -> Style {
    match status {
        StepStatus::Ended(StepOutcome::Completed) => GOOD,
        StepStatus::Pending | StepStatus::Ended(StepOutcome::Skipped | StepOutcome::Blocked) => DIM,
        StepStatus::Running => ACTION,
        StepStatus::Sleeping
        | StepStatus::Retrying
        | StepStatus::Asking
        | StepStatus::Waiting
        | StepStatus::Ended(StepOutcome::Cancelled) => NOTICE,
        StepStatus::Ended(_) => BAD,
    }
}

/// A line for an event of a step's.
pub(super) fn line(event: &RunEvent) -> Option<String> {
    let until = |verb: &str, time: Timestamp| format!("{verb} {}", date_and_time(time));
    let (step, status, more) = match event {
        RunEvent::KeyAwaited { facts } => {
            return Some(paint(
                NOTICE,
                format!("it waits for its concurrency key, behind run {}", facts.behind?.short()),
            ));
        }
        RunEvent::WorkflowCancelled { facts } => {
            return Some(paint(
                NOTICE,
                until(
                    "cancelled; unless it is cancelled again, it may clean up until",
                    facts.until,
                ),
            ));
        }
        RunEvent::WorkflowTimedOut { facts } => {
            return Some(paint(BAD, until("timed out; it may clean up until", facts.until)));
        }
        RunEvent::StepExpanded { facts, .. } => {
            (facts.step.clone(), StepStatus::Running, count(facts.count, "item"))
        }
        RunEvent::StepStarted { facts } => {
            let attempt = if facts.attempt > 1 {
                format!("attempt {}, ", facts.attempt)
            } else {
                String::new()
            };
            let (status, more) = match facts.wait {
                StepWait::Run { run, .. } => {
                    (StepStatus::Running, format!("{attempt}run {}", run.short()))
                }
                StepWait::Sleep { until: time } => (StepStatus::Sleeping, until("until", time)),
                StepWait::Person { .. } => (StepStatus::Asking, String::new()),
            };
            (facts.at.to_string(), status, more)
        }
        RunEvent::StepWaiting { facts, content } => (
            facts.at.to_string(),
            StepStatus::Waiting,
            format!("for the signal {}", in_words(content.as_ref()?)),
        ),
        RunEvent::SignalReceived { content, .. } => {
            return Some(paint(DIM, format!("the signal {} has come", content.as_ref()?.name)));
        }
        RunEvent::StepJudged { facts, .. } if let Some(time) = facts.repeat_at => (
            facts.at.to_string(),
            StepStatus::Sleeping,
            until("its `until` is false, so it is repeated at", time),
        ),
        RunEvent::StepJudged { facts, content: Some(why) } if !why.text.is_empty() => {
            (facts.at.to_string(), StepStatus::Ended(facts.outcome), one_line(&why.text, 200))
        }
        RunEvent::StepFinished { facts, content } => {
            let error =
                content.as_ref().and_then(|it| it.error.as_deref()).map(|it| one_line(it, 200));
            let notes =
                error.into_iter().chain(facts.retry_at.map(|at| until("to be tried again at", at)));
            (
                facts.at.to_string(),
                StepStatus::Ended(facts.outcome),
                notes.collect::<Vec<_>>().join("; "),
            )
        }
        _ => return None,
    };
    let more = if more.is_empty() { more } else { paint(DIM, format!(" · {more}")) };
    Some(format!("{} {}{more}", paint(BOLD, step), paint(style(status), status)))
}

fn in_words(Awaited { name, key }: &Awaited) -> String {
    let key = key.as_ref().map(|it| format!(", with the key {it}"));
    escape_for_terminal(&one_line(&format!("{name}{}", key.unwrap_or_default()), 300))
}

/// A line for each signal that a step waits for.
pub(super) fn signals_awaited(workflow: &WorkflowObject) -> impl Iterator<Item = String> {
    let states =
        workflow.steps.iter().flat_map(|it| it.items.iter().map(|it| &it.state).chain([&it.state]));
    states.filter_map(|it| Some(format!("\n  {}", in_words(it.signal.as_ref()?))))
}

/// In the file's order, as far as each can come after all that it needs, each with its row of the graph.
fn drawn(workflow: &WorkflowObject) -> Vec<(String, &StepObject)> {
    let (mut rest, mut rows): (Vec<_>, _) = (workflow.steps.iter().collect(), vec![]);
    // Each has the step whose line runs down it to those that need it.
    let mut lanes: Vec<Option<&str>> = vec![];
    while let Some(next) =
        rest.iter().position(|step| rest.iter().all(|other| !step.needs.contains(&other.name)))
    {
        let step = rest.remove(next);
        let is_needed =
            |name: &str| rest.iter().any(|later| later.needs.iter().any(|it| it == name));
        let joins: Vec<bool> = lanes
            .iter()
            .map(|lane| lane.is_some_and(|name| step.needs.iter().any(|it| it == name)))
            .collect();
        lanes.iter_mut().for_each(|lane| *lane = lane.filter(|name| is_needed(name)));
        let own = lanes.iter().position(Option::is_none).unwrap_or(lanes.len());
        lanes.resize(lanes.len().max(own + 1), None);
        let touched =
            || (0..lanes.len()).filter(|lane| *lane == own || joins.get(*lane) == Some(&true));
        let (left, right) = (touched().min().unwrap_or(own), touched().max().unwrap_or(own));
        let cell = |(place, lane): (usize, &Option<&str>)| {
            let mark = match (joins.get(place) == Some(&true), lane.is_some()) {
                _ if place == own => '●',
                (true, true) if place == left => '├',
                (true, true) if place == right => '┤',
                (true, true) => '┼',
                (true, false) if place == right => '╯',
                (true, false) => '┴',
                (false, true) => '│',
                (false, false) if (left..right).contains(&place) => '─',
                (false, false) => ' ',
            };
            [mark, if (left..right).contains(&place) { '─' } else { ' ' }]
        };
        rows.push((
            lanes.iter().enumerate().flat_map(cell).collect::<String>().trim_end().to_owned(),
            step,
        ));
        if let Some(lane) = lanes.get_mut(own).filter(|_| is_needed(&step.name)) {
            *lane = Some(&step.name);
        }
    }
    rows
}

/// A workflow that has not run.
pub(in crate::cli) fn plan(workflow: &WorkflowObject) -> String {
    let row = |(graph, step): (String, &StepObject)| {
        [
            (DIM, graph),
            (BOLD, step.name.clone()),
            (Style::new(), step.kind.as_str().to_owned()),
            (DIM, step.needs.join(", ")),
        ]
    };
    format!(
        "{}\n{}",
        paint(BOLD, &workflow.name),
        super::table(["", "STEP", "KIND", "NEEDS"], drawn(workflow).into_iter().map(row), &[])
    )
}

/// One that a run has got so far with.
pub(super) fn progress(workflow: &WorkflowObject) -> String {
    let row = |(graph, step): (String, &StepObject)| {
        let StepState { status, attempts, run, until, started_at, ended_at, error, .. } =
            &step.state;
        let done = step
            .items
            .iter()
            .filter(|it| it.state.status == StepStatus::Ended(StepOutcome::Completed))
            .count();
        let notes = [
            run.map(|run| format!("run {}", run.short())),
            step.items.first().map(|_| format!("{done} of {}", count(step.items.len(), "item"))),
            (*attempts > 1).then(|| count(*attempts, "attempt")),
            started_at.zip(*ended_at).map(|(start, end)| duration(end.since(start))),
            until.map(|time| format!("until {}", date_and_time(time))),
            error.as_deref().map(|it| one_line(it, 80)),
        ];
        let notes = notes.into_iter().flatten().collect::<Vec<_>>().join(" · ");
        [
            (DIM, graph),
            (BOLD, step.name.clone()),
            (Style::new(), step.kind.as_str().to_owned()),
            (style(*status), status.to_string()),
            (DIM, notes),
        ]
    };
    super::table(["", "STEP", "KIND", "STATUS", ""], drawn(workflow).into_iter().map(row), &[])
}

/// By the places of the step that is needed, and of the one that needs it.
fn edges(workflow: &WorkflowObject) -> impl Iterator<Item = (usize, usize)> {
    let place = |name: &String| workflow.steps.iter().position(|it| it.name == *name);
    workflow
        .steps
        .iter()
        .enumerate()
        .flat_map(move |(to, step)| step.needs.iter().filter_map(place).map(move |from| (from, to)))
}

/// A step's name has only letters, digits, `-` and `_`, so neither of these has anything to escape.
pub(in crate::cli) fn dot(workflow: &WorkflowObject) -> String {
    let nodes =
        workflow.steps.iter().enumerate().map(|(place, it)| {
            format!("  s{place} [label=\"{}\\n{}\"];\n", it.name, it.kind.as_str())
        });
    let edges = edges(workflow).map(|(from, to)| format!("  s{from} -> s{to};\n"));
    format!(
        "digraph workflow {{\n  node [shape=box, style=rounded];\n{}}}",
        nodes.chain(edges).collect::<String>()
    )
}

pub(in crate::cli) fn mermaid(workflow: &WorkflowObject) -> String {
    let nodes = workflow
        .steps
        .iter()
        .enumerate()
        .map(|(place, it)| format!("  s{place}[\"{} ({})\"]\n", it.name, it.kind.as_str()));
    format!(
        "flowchart TD\n{}",
        nodes
            .chain(edges(workflow).map(|(from, to)| format!("  s{from} --> s{to}\n")))
            .collect::<String>()
    )
}

pub(in crate::cli) fn stored(all: &[StoredWorkflow]) -> String {
    let row = |it: &StoredWorkflow| {
        [
            (BOLD, it.id.clone()),
            (Style::new(), it.revision.to_string()),
            (DIM, format!("{} by {}", date_and_time(it.added_at), it.added_by)),
            (Style::new(), it.inputs.keys().cloned().collect::<Vec<_>>().join(", ")),
            (DIM, one_line(it.description.as_deref().unwrap_or_default(), 60)),
        ]
    };
    super::table(["NAME", "REVISION", "ADDED", "INPUTS", ""], all.iter().map(row), &[])
}

/// One file as it is, and several each under its path.
pub(in crate::cli) fn files(workflow: &StoredWorkflow) -> String {
    let files = workflow.source.as_ref().map(|it| it.files.clone()).unwrap_or_default();
    let title =
        |path: &String| if files.len() > 1 { format!("--- # {path}\n") } else { String::new() };
    let texts: Vec<_> = files
        .iter()
        .map(|(path, text)| title(path) + text.replace("\r\n", "\n").trim_end())
        .collect();
    escape_for_terminal(&texts.join("\n"))
}
