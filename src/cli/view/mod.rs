//! Runs and events in words.

pub(super) mod audit;
pub(super) mod chats;
pub(super) mod files;
pub(super) mod graph;
pub(super) mod graph_formats;
pub(super) mod lessons;
mod live;
pub(super) mod schedules;
pub(super) mod steps;
mod transcript;
mod tree;
pub(super) mod trials;

use kiroku_schemas::grants::about_refusals;
use std::time::Duration;

use anstyle::Style;
use comfy_table::{CellAlignment, Table, presets};
use kiroku_schemas::Timestamp;
use kiroku_schemas::api::{Activity, ApprovalObject, RunObject, RunOutcome, RunStatus};
use kiroku_schemas::events::{
    HookRuling, HooksRan, Loss, Purpose, Reasons, RequestKind, RunEvent, StopReason, ToolOutcome,
    Usage, UseKind,
};
use kiroku_schemas::text::{clip, count, grouped};
use kiroku_schemas::transcript::ToolCall;
use kiroku_schemas::workflow::{StepOutcome, StepStatus};
pub(super) use live::{Live, TextOutput};
pub(super) use transcript::transcript;

use super::output::{ACTION, BAD, BOLD, DIM, GOOD, NOTICE, escape_for_terminal, paint};

/// A line for each hook that has failed. The others' verdicts show in what becomes of the call.
fn failed_hooks(facts: &HooksRan, content: Option<&Reasons>) -> Vec<String> {
    let judgements = facts.verdicts.iter().zip(content.into_iter().flat_map(|it| &it.reasons));
    let failed = judgements.filter(|(verdict, _)| verdict.ruling == HookRuling::Failed);
    failed
        .map(|(it, why)| paint(NOTICE, format!("a hook of the plugin {} failed: {why}", it.plugin)))
        .collect()
}

/// Who is asked.
fn speaker(purpose: Purpose) -> String {
    match purpose {
        Purpose::Work | Purpose::WrapUp => "model".to_owned(),
        Purpose::Compression => "summariser".to_owned(),
        Purpose::Vision => "vision model".to_owned(),
        Purpose::Advice(place) => format!("adviser {}", u16::from(place) + 1),
    }
}

/// For the events that read the same as they happen and afterwards.
fn notice(event: &RunEvent) -> Option<String> {
    let words = match event {
        RunEvent::ModelDeferred { facts } if let Some(cap) = facts.daily_cap => {
            format!("the daily cap of {cap} is reached until {}", date_and_time(facts.until))
        }
        RunEvent::ModelDeferred { facts } => {
            format!("the key is rate-limited until {}", date_and_time(facts.until))
        }
        RunEvent::ModelUnavailable { facts } => {
            format!("{}, so it waits for the model", facts.class.as_outage())
        }
        RunEvent::ModelFellBack { facts } => {
            format!("{} takes over as the {}", facts.model, speaker(facts.purpose))
        }
        RunEvent::SignaturesDropped { .. } => {
            "trying again without the model's earlier reasoning".to_owned()
        }
        RunEvent::ImagesDropped { .. } => "trying again without the images so far".to_owned(),
        RunEvent::CompressionStarted { facts } => format!(
            "compressing the conversation, which has about {}",
            count(facts.tokens, "token")
        ),
        RunEvent::CompressionAbandoned { .. } => {
            "no summary could be had, so the conversation stays whole".to_owned()
        }
        RunEvent::ReviewStarted { facts } => {
            return Some(paint(
                DIM,
                format!("run {} reviews this, to learn from it", facts.review.short()),
            ));
        }
        RunEvent::ChildrenStarted { facts } => {
            let names: Vec<_> = facts.children.iter().map(|child| child.short()).collect();
            format!("started {}: {}", count(names.len(), "subagent"), names.join(", "))
        }
        RunEvent::SandboxOpened { facts, .. } if facts.lost == Some(Loss::UncapturedFiles) => {
            "the sandbox was gone, and has been made again with the workspace's files".to_owned()
        }
        RunEvent::SandboxOpened { facts, .. } if facts.lost.is_some() => {
            "the sandbox was gone, and has been made again".to_owned()
        }
        RunEvent::VerifyFailed { .. } => {
            "the verify command has failed, and the model goes on".to_owned()
        }
        RunEvent::AnswerRefused { content: Some(note), .. } => note.text.clone(),
        _ => return steps::line(event),
    };
    Some(paint(NOTICE, words))
}

/// In the user's time zone.
pub(super) fn local_time(time: Timestamp, format: &str) -> String {
    jiff::Timestamp::from(time)
        .to_zoned_datetime(jiff::tz::TimeZone::system())
        .strftime(format)
        .to_string()
}

pub(super) fn date_and_time(time: Timestamp) -> String {
    local_time(time, "%Y-%m-%d %H:%M:%S")
}

fn duration(span: Duration) -> String {
    match span.as_secs() {
        0 => format!("{} ms", span.as_millis()),
        1..60 => format!("{:.1} s", span.as_secs_f64()),
        seconds @ 60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
    }
}

pub(crate) fn one_line(text: &str, bytes: usize) -> String {
    clip(&text.split_whitespace().take(bytes).collect::<Vec<_>>().join(" "), bytes).into_owned()
}

/// Those that have a value, with their names in a column.
fn fields<const N: usize>(fields: [(&str, Option<String>); N]) -> Vec<String> {
    let line = |(name, value): (&str, Option<String>)| {
        Some(paint(DIM, format!("{name:10}")) + &value?.replace('\n', &format!("\n{:10}", "")))
    };
    fields.into_iter().filter_map(line).collect()
}

/// Each column is as wide as it needs, and those of `figures` keep to the right. With no rows it is nothing at all.
pub(super) fn table<Row: IntoIterator<Item = (Style, String)>>(
    header: impl IntoIterator<Item = impl ToString>,
    rows: impl IntoIterator<Item = Row>,
    figures: &[&str],
) -> String {
    let (header, mut table) =
        (header.into_iter().map(|it| it.to_string()).collect::<Vec<_>>(), Table::new());
    let cell =
        |(style, text): (Style, String)| if text.is_empty() { text } else { paint(style, text) };
    table.load_preset(presets::NOTHING).set_header(header.iter().map(|title| paint(DIM, title)));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(cell).collect::<Vec<_>>()));
    for (column, title) in
        table.column_iter_mut().zip(header.iter().chain(std::iter::repeat(&String::new())))
    {
        column.set_padding((0, 2));
        column.set_cell_alignment(if figures.contains(&title.as_str()) {
            CellAlignment::Right
        } else {
            CellAlignment::Left
        });
    }
    if table.is_empty() { String::new() } else { table.trim_fmt() }
}

pub(super) fn tokens(usage: Usage) -> String {
    let about = if usage.estimated { "about " } else { "" };
    let cached = if usage.cached_tokens > 0 {
        format!(" ({} cached)", grouped(usage.cached_tokens))
    } else {
        String::new()
    };
    let cost = usage.shown_cost().map(|cost| format!(", cost {cost}")).unwrap_or_default();
    format!(
        "{about}{} in{cached}, {} out{cost}",
        count(usage.input_tokens, "token"),
        grouped(usage.output_tokens)
    )
}

/// The run's own, and those of the runs below it.
fn all_tokens(run: &RunObject) -> String {
    let below = (!run.children.is_empty())
        .then(|| format!("; by subagents, {}", tokens(run.children_usage)));
    tokens(run.usage) + &below.unwrap_or_default()
}

/// Its steps, and the tokens that have been used for it.
fn totals(run: &RunObject) -> Vec<String> {
    let Some(workflow) = &run.workflow else {
        return vec![count(run.steps, "step"), all_tokens(run)];
    };
    let done = workflow
        .steps
        .iter()
        .filter(|it| it.state.status == StepStatus::Ended(StepOutcome::Completed))
        .count();
    let used = (run.children_usage.total() > 0).then(|| tokens(run.children_usage));
    [format!("{done} of {} completed", count(workflow.steps.len(), "step"))]
        .into_iter()
        .chain(used)
        .collect()
}

/// The status in a word, which for a run that nobody works is not "running".
pub(super) fn status(run: &RunObject) -> (Style, &'static str) {
    match (run.status, run.activity) {
        _ if run.problem.is_some() && !run.status.is_finished() => (BAD, "stopped"),
        (_, Some(Activity::Interrupted)) => (NOTICE, "interrupted"),
        (_, Some(Activity::Parked)) => (NOTICE, "parked"),
        (RunStatus::Running, Some(Activity::Ready)) => (NOTICE, "ready"),
        _ if run.stop_reason == Some(kiroku_schemas::events::StopReason::Skipped) => {
            (DIM, "skipped")
        }
        (RunStatus::Completed, _) => (GOOD, run.status.as_str()),
        (RunStatus::Failed, _) => (BAD, run.status.as_str()),
        (RunStatus::Running, _) => (ACTION, run.status.as_str()),
        (status, _) => (NOTICE, status.as_str()),
    }
}

/// Whether the job was done. That of a run that has not completed is named only if it was checked.
pub(super) fn checked(run: &RunObject) -> Option<(Style, &'static str)> {
    match (run.outcome, run.status) {
        (RunOutcome::Succeeded, _) => Some((GOOD, "succeeded")),
        (RunOutcome::Failed, _) => Some((BAD, "failed")),
        (RunOutcome::Unchecked, status) => {
            (status == RunStatus::Completed).then_some((DIM, "unchecked"))
        }
    }
}

fn status_and_outcome(run: &RunObject) -> String {
    let words = [status(run)]
        .into_iter()
        .chain(checked(run).filter(|it| *it != status(run)))
        .map(|(style, it)| paint(style, it));
    words.collect::<Vec<_>>().join(", ")
}

/// What the run waits for, or how to go on with it.
pub(super) fn next_step(run: &RunObject) -> Option<String> {
    let id = run.id.short();
    Some(match (run.activity, run.stop_reason) {
        _ if run.problem.is_some() => return None,
        (Some(Activity::Working { pid }), _) => format!("process {pid} holds its lease"),
        (Some(Activity::Retrying { at, pid: Some(pid) }), _) => {
            format!("process {pid} tries the model again at {}", date_and_time(at))
        }
        (Some(Activity::Retrying { at, pid: None }), _) => {
            format!(
                "a server, or `kiroku resume {id}`, tries the model again from {}",
                date_and_time(at)
            )
        }
        (Some(Activity::AtDailyCap { until }), _) => format!(
            "the daily cap is reached; a server carries on at {}, or once it is restarted with a higher {}",
            date_and_time(until),
            run.daily_caps()
        ),
        (Some(Activity::ModelUnavailable { reason, until }), _) => format!(
            "{}; a server carries on once the model answers, and gives up at {}",
            reason.as_outage(),
            date_and_time(until)
        ),
        (Some(Activity::Interrupted), _) => {
            format!("its process is gone; a server, or `kiroku resume {id}`, carries on")
        }
        (Some(Activity::Parked), _) => {
            format!("`kiroku resume {id} --unpark` carries on, and `kiroku cancel {id}` ends it")
        }
        (Some(Activity::Ready | Activity::Delegating | Activity::Sleeping { .. }), _)
            if let Some(until) = run.workflow.as_ref().and_then(|it| it.cleanup_until) =>
        {
            format!(
                "it cleans up, until {} at the latest; `kiroku cancel {id}` stops that",
                date_and_time(until)
            )
        }
        (Some(Activity::Ready), _) => format!("a server, or `kiroku resume {id}`, carries on"),
        (Some(Activity::Delegating), _) => format!(
            "it waits for its {}; if no process works them, `kiroku resume {id}` does",
            if run.workflow.is_some() { "steps" } else { "subagents" }
        ),
        (Some(Activity::Sleeping { until }), _) => {
            format!(
                "it sleeps until {}; a server, or `kiroku resume {id}`, carries on if its process is gone",
                date_and_time(until)
            )
        }
        (Some(Activity::AwaitingSignal { until }), _) => format!(
            "it waits for a signal until {}{}\n`kiroku signal` sends one; then `kiroku resume {id}` carries on, unless a server does",
            date_and_time(until),
            run.workflow.iter().flat_map(steps::signals_awaited).collect::<String>()
        ),
        (Some(Activity::Asking), _) => {
            let requests: Vec<_> = run.approvals.iter().map(request_with_commands).collect();
            format!(
                "it waits for an answer\n{}\nthen `kiroku resume {id}` carries on, unless a server does",
                requests.join("\n")
            )
        }
        (Some(Activity::Queued), _)
            if let Some(flow) = run.workflow.as_ref().filter(|it| it.waits_for_key) =>
        {
            let key = flow.concurrency_key.as_deref().unwrap_or_default();
            format!(
                "it waits until others are done with its concurrency key, {}",
                escape_for_terminal(&one_line(key, 100))
            )
        }
        (Some(Activity::Queued), _) => {
            let start = run
                .start_at
                .filter(|_| run.turns == 0)
                .map(|at| format!(", from {}", date_and_time(at)));
            let after = run
                .after
                .iter()
                .filter(|_| run.turns == 0)
                .map(|other| format!(", after run {}", other.short()));
            format!(
                "it is in the queue that `kiroku serve` works{}",
                start.into_iter().chain(after).collect::<String>()
            )
        }
        (None, None | Some(StopReason::Answered | StopReason::Skipped)) => return None,
        (None, Some(_)) if run.workflow.is_some() && run.parent.is_none() => {
            format!("`kiroku workflow retry {id}` goes on from there")
        }
        (None, Some(StopReason::CallFailed | StopReason::StepFailed | StopReason::Denied)) => {
            return None;
        }
        (None, Some(StopReason::DependencyFailed)) => {
            format!("retry the run that it follows, and then this one with `kiroku retry {id}`")
        }
        (None, Some(StopReason::ModelFailed | StopReason::SetupFailed))
            if run.parent.is_none() || run.forked_at.is_some() =>
        {
            format!("`kiroku retry {id}` goes on from there")
        }
        (None, Some(_)) => {
            let verify = run.verify.as_ref().map_or("", |_| " --verify COMMAND");
            format!("`kiroku run --continue {id} \"go on\"{verify}` gives it another turn")
        }
    })
}

/// A request in full: nobody should approve what they have not seen.
pub(super) fn request(approval: &ApprovalObject) -> String {
    let why = match approval.kind {
        RequestKind::Approval if let Some(name) = &approval.workflow => {
            let by = approval
                .approvers
                .first()
                .map(|_| format!(" by {}", approval.approvers.join(" or ")));
            escape_for_terminal(&format!(
                "workflow {name} needs approval{} ({}), for {}",
                by.unwrap_or_default(),
                approval.rules.join(", "),
                approval.requester
            ))
        }
        RequestKind::Approval if approval.rules.is_empty() => {
            format!("{} needs approval", approval.tool)
        }
        RequestKind::Approval => {
            format!("{} needs approval ({})", approval.tool, approval.rules.join(", "))
        }
        RequestKind::Question if approval.tool == "clarify" => "the agent asks".to_owned(),
        RequestKind::Question => format!("{} asks", approval.tool),
    };
    let choices =
        (1..).zip(&approval.choices).map(|(number, choice)| format!("{number}. {choice}"));
    let text = approval.whole_text();
    let body = text
        .lines()
        .map(str::to_owned)
        .chain(choices)
        .map(|line| format!("\n  │ {}", escape_for_terminal(&line)));
    let always = (approval.kind == RequestKind::Approval).then(|| {
        format!(
            "\n  {}",
            paint(DIM, escape_for_terminal(&approval.about_always().replace('\n', " ")))
        )
    });
    format!(
        "{} {}{}",
        paint(BOLD, approval.short_id()),
        paint(NOTICE, why),
        body.chain(always).collect::<String>()
    )
}

pub(super) fn request_with_commands(approval: &ApprovalObject) -> String {
    let id = approval.short_id();
    let yes = match approval.kind {
        RequestKind::Approval => format!("kiroku approve {id}"),
        RequestKind::Question => format!("kiroku answer {id} TEXT"),
    };
    format!("{}\n  `{yes}`, or `kiroku deny {id}`", request(approval))
}

/// The last lines of `run`, `resume` and `cancel`.
pub(super) fn outcome(run: &RunObject) -> String {
    let folder =
        run.workspace.as_ref().filter(|_| !run.fresh_workspace).map(|it| format!("in {it}"));
    let totals = format!(
        "run {} · {}",
        run.id.short(),
        totals(run).into_iter().chain(folder).collect::<Vec<_>>().join(" · ")
    );
    let next = next_step(run)
        .filter(|_| run.error.is_none())
        .map(|next| format!("\n{next}"))
        .unwrap_or_default();
    let wants_rating = run.status == RunStatus::Completed
        && run.outcome == RunOutcome::Unchecked
        && run.parent.is_none()
        && !run.lessons.is_empty();
    let learned = run
        .lessons
        .iter()
        .filter(|it| it.how != UseKind::Used)
        .map(|it| format!("\n{}", lessons::dealing(it)))
        .chain(run.opinion.iter().map(|it| {
            format!("\nits review's opinion, which is no check: {}", escape_for_terminal(&it.text))
        }))
        .chain(wants_rating.then(|| format!("\n{}", paint(DIM, lessons::how_to_rate(run.id)))))
        .chain(
            about_refusals(&run.refused_access).map(|it| format!("\n{}", escape_for_terminal(&it))),
        );
    format!(
        "{} {}{}{next}",
        status_and_outcome(run),
        paint(DIM, totals),
        learned.collect::<String>()
    )
}

/// A call by what matters most in it: `terminal ls -l`.
fn call_line(call: &ToolCall) -> String {
    format!(
        "{} {}",
        paint(ACTION, format!("→ {}", one_line(&call.name, 64))),
        escape_for_terminal(&one_line(&call.subject(), 160))
    )
}

fn outcome_style(outcome: ToolOutcome) -> Style {
    match outcome {
        ToolOutcome::Ok => DIM,
        ToolOutcome::Cancelled
        | ToolOutcome::Denied
        | ToolOutcome::Expired
        | ToolOutcome::Unknown => NOTICE,
        ToolOutcome::Error | ToolOutcome::Rejected | ToolOutcome::TimedOut => BAD,
    }
}

/// Both ends of a text, in at most `most` lines and one that counts the rest.
fn excerpt(text: &str, most: usize) -> Vec<String> {
    let mut lines: Vec<String> = text.lines().map(|line| clip(line, 240).into_owned()).collect();
    if let Some(hidden @ 2..) = lines.len().checked_sub(most) {
        lines.splice(most / 2..most / 2 + hidden, [format!("… {} more", count(hidden, "line"))]);
    }
    lines
}
