//! A run as a page to read, with times and tokens.

use std::collections::BTreeMap;

use anstyle::Style;
use kiroku_api::{RunHistory, RunTree};
use kiroku_schemas::api::{EventObject, RunObject};
use kiroku_schemas::events::{
    Changes, Decision, MessageMode, Order, Rating, RunEvent, Text, ToolOutcome,
};
use kiroku_schemas::text::count;
use kiroku_schemas::transcript::ToolCall;
use kiroku_schemas::{CallId, Timestamp};

use super::tree::tree;
use super::{
    call_line, date_and_time, duration, excerpt, fields, files, local_time, next_step, notice,
    outcome_style, speaker, status_and_outcome, steps, tokens, totals,
};
use crate::cli::output::{BAD, BOLD, DIM, NOTICE, paint};

const RESULT_LINES: usize = 12;
const ERASED: &str = "[erased]";

/// With `full`, nothing is left out: reasoning, all arguments, and every line of each result.
pub(in crate::cli) fn transcript(history: &RunHistory, full: bool) -> String {
    let mut page = Page { full, lines: header(&history.run, &history.children), ..Page::default() };
    history.events.iter().for_each(|event| page.add(event));
    for (id, call) in std::mem::take(&mut page.calls) {
        let state = if page.dispatched.contains_key(&id) { "under way" } else { "not started" };
        page.lines.push(format!("{:8}  {} {}", "", call_line(&call), paint(NOTICE, state)));
    }
    page.lines.join("\n")
}

fn header(run: &RunObject, children: &[RunTree]) -> Vec<String> {
    let totals = format!("{}, {}", count(run.turns, "turn"), totals(run).join(", "));
    fields([
        ("run", Some(paint(BOLD, run.id))),
        (
            "status",
            Some(
                status_and_outcome(run)
                    + &next_step(run).map(|next| format!(": {next}")).unwrap_or_default(),
            ),
        ),
        ("verify", run.verify.as_ref().map(|command| paint(Style::new(), command))),
        ("user", run.user.as_ref().map(|user| paint(Style::new(), user))),
        ("team", run.team.as_ref().map(|team| paint(Style::new(), team))),
        (
            "labels",
            run.labels.first_key_value().map(|_| {
                run.labels
                    .iter()
                    .map(|(name, value)| paint(Style::new(), format!("{name}={value}")))
                    .collect::<Vec<_>>()
                    .join(", ")
            }),
        ),
        ("parent", run.parent.map(|parent| parent.to_string())),
        ("forked", run.forked_at.map(|version| format!("at its version {version}"))),
        (
            "imported",
            run.imported.as_ref().map(|agent| paint(Style::new(), format!("from {agent}"))),
        ),
        ("schedule", run.schedule.as_ref().map(|name| paint(Style::new(), name))),
        ("problem", run.problem.as_ref().map(|problem| paint(BAD, problem))),
        ("model", run.model.as_ref().map(|model| paint(Style::new(), model))),
        (
            "executor",
            run.executor
                .as_ref()
                .filter(|name| *name != "local")
                .map(|name| paint(Style::new(), name)),
        ),
        ("workspace", run.workspace.as_ref().map(|workspace| paint(Style::new(), workspace))),
        (
            "project",
            run.project
                .as_ref()
                .filter(|it| run.workspace.as_ref() != Some(it))
                .map(|it| paint(Style::new(), it)),
        ),
        (
            "machine",
            run.machine
                .as_ref()
                .map(|machine| paint(Style::new(), machine) + ", to which the run is bound"),
        ),
        ("started", Some(date_and_time(run.created_at))),
        ("used", Some(totals)),
        (
            "lessons",
            run.lessons.first().map(|_| {
                run.lessons.iter().map(super::lessons::dealing).collect::<Vec<_>>().join("\n")
            }),
        ),
        ("rated", run.rating.map(|it| if it == Rating::Good { "good" } else { "bad" }.to_owned())),
        (
            "opinion",
            run.opinion.as_ref().map(|it| {
                crate::cli::output::escape_for_terminal(&format!(
                    "{} (its review's, and no check)",
                    it.text
                ))
            }),
        ),
        ("steps", run.workflow.as_ref().map(steps::progress)),
        (
            "children",
            children.first().filter(|_| run.workflow.is_none()).map(|_| tree(children).join("\n")),
        ),
    ])
}

#[derive(Default)]
struct Page {
    full: bool,
    lines: Vec<String>,
    now: Timestamp,
    asked_at: Timestamp,
    calls: BTreeMap<CallId, ToolCall>,
    dispatched: BTreeMap<CallId, Timestamp>,
    /// The call that the newest message has in place of a prompt.
    ordered: Option<ToolCall>,
    /// The lines on files that are to follow the next result.
    about_files: Vec<String>,
}

impl Page {
    fn add(&mut self, stored @ EventObject { version, time, actor, .. }: &EventObject) {
        self.now = *time;
        let text_of = |content: &Option<Text>| {
            content.as_ref().map_or(ERASED.to_owned(), |it| it.text.clone())
        };
        let event = &match RunEvent::decode(&stored.payload()) {
            Ok(event) => event,
            Err(why) => {
                return self.heading(paint(BAD, format!("event {version} cannot be read: {why}")));
            }
        };
        match event {
            RunEvent::ModelSelected { content: Some(model_set), .. }
                if self.asked_at != Timestamp::default() =>
            {
                self.heading(paint(DIM, format!("the model is now {}", model_set.name())));
            }
            RunEvent::RunCreated { facts } if let Some(point) = facts.fork_of => {
                self.lines.push(String::new());
                self.heading(paint(
                    NOTICE,
                    format!("forked from run {} at version {}", point.run.short(), point.version),
                ));
            }
            RunEvent::MessageQueued { facts, .. } if facts.resumes || facts.compresses => {}
            RunEvent::MessageQueued { facts, content } => {
                let mode = match facts.mode {
                    MessageMode::Queue => "",
                    MessageMode::Steer => ", to steer",
                    MessageMode::Interrupt => ", to interrupt",
                };
                self.ordered =
                    content.as_ref().and_then(|prompt| prompt.call.as_ref()).map(Order::call);
                self.lines.push(String::new());
                self.heading(paint(BOLD, actor) + mode);
                self.body(
                    Style::new(),
                    content.as_ref().map_or(ERASED, |prompt| &prompt.text).lines(),
                );
                self.body(
                    DIM,
                    content
                        .iter()
                        .flat_map(|prompt| &prompt.images)
                        .map(|image| format!("[{}]", image.media_type)),
                );
            }
            RunEvent::ApprovalRequested { facts, content } => {
                self.heading(paint(
                    NOTICE,
                    format!("call {} of {} waits for a person", facts.call, facts.tool),
                ));
                self.body(DIM, content.as_ref().map_or(ERASED, |request| &request.text).lines());
            }
            RunEvent::ApprovalAnswered { facts, content } => {
                let verb = match facts.decision {
                    Decision::Approve => "approved",
                    Decision::Always => "approved, also for later calls,",
                    Decision::Deny => "denied",
                };
                self.heading(paint(NOTICE, format!("{actor} {verb} call {}", facts.call)));
                self.body(Style::new(), text_of(content).lines());
            }
            RunEvent::HandedOver { .. } => {
                self.heading(paint(DIM, "handed over by a server that was shutting down"))
            }
            RunEvent::ModelRequested { .. } => self.asked_at = *time,
            RunEvent::ModelReplied { facts, content } => {
                let cost =
                    format!("{} · {}", duration(time.since(self.asked_at)), tokens(facts.usage));
                self.heading(format!(
                    "{} {}",
                    paint(BOLD, speaker(facts.purpose)),
                    paint(DIM, cost)
                ));
                let Some(reply) = content else { return self.body(DIM, [ERASED]) };
                if self.full {
                    self.body(DIM, reply.reasoning.lines());
                }
                match facts.purpose.is_step() || self.full {
                    true => self.body(Style::new(), reply.text.lines()),
                    false => self.body(DIM, excerpt(&reply.text, RESULT_LINES)),
                }
                self.calls.extend(
                    (0..)
                        .map(|offset| facts.first_call.plus(offset))
                        .zip(reply.calls.iter().cloned()),
                );
            }
            RunEvent::ModelFailed { facts, content } => {
                let retry = facts
                    .retry_at
                    .map(|at| format!("; to be tried again in {}", duration(at.since(*time))));
                self.heading(paint(
                    NOTICE,
                    format!(
                        "the {} call failed{}",
                        speaker(facts.purpose),
                        retry.unwrap_or_default()
                    ),
                ));
                self.body(DIM, text_of(content).lines());
            }
            RunEvent::VerifyStarted { facts, content } => {
                self.heading(paint(BOLD, "verify"));
                self.calls.extend(content.clone().map(|call| (facts.call, call)))
            }
            RunEvent::CommandTyped { facts, content } => {
                self.calls.extend(content.clone().map(|call| (facts.call, call)))
            }
            RunEvent::ScriptCalled { facts, content } => {
                self.calls.extend(content.clone().map(|call| (facts.call, call)))
            }
            RunEvent::CallOrdered { facts } => {
                self.calls.extend(self.ordered.take().map(|call| (facts.call, call)))
            }
            RunEvent::StepFinished { content: Some(result), .. }
                if let Some(line) = notice(event) =>
            {
                self.heading(line);
                let output = if result.output.is_null() {
                    String::new()
                } else {
                    result.output.as_str().map_or_else(|| result.output.to_string(), str::to_owned)
                };
                self.body(
                    DIM,
                    if self.full {
                        output.lines().map(str::to_owned).collect()
                    } else {
                        excerpt(&output, RESULT_LINES)
                    },
                );
            }
            RunEvent::ToolDispatched { facts } => drop(self.dispatched.insert(facts.call, *time)),
            RunEvent::ToolFinished { facts, content } => {
                let took =
                    self.dispatched.remove(&facts.call).map(|at| duration(time.since(at)) + " · ");
                let took = paint(DIM, format!(" {}version {version}", took.unwrap_or_default()));
                let call = self.calls.remove(&facts.call).unwrap_or_else(|| ToolCall {
                    name: format!("call {}", facts.call),
                    ..ToolCall::default()
                });
                self.heading(call_line(&call) + &took);
                let text = content.as_ref().map_or(ERASED, |output| &output.text);
                if self.full {
                    self.body(Style::new(), call.arguments.lines());
                    self.body(outcome_style(facts.outcome), text.lines());
                } else {
                    self.body(outcome_style(facts.outcome), excerpt(text, RESULT_LINES));
                }
                // That of a call that has failed is in the turn's error.
                let complaint = content
                    .as_ref()
                    .and_then(|it| it.complaint.as_deref())
                    .filter(|_| facts.outcome == ToolOutcome::Ok);
                self.body(NOTICE, complaint.unwrap_or_default().lines());
                self.tell_of_files();
            }
            RunEvent::FilesChanged { facts, content: Some(changes) } => {
                self.about_files
                    .extend(self.changes(changes).into_iter().chain(files::warnings(event)));
                if !self.dispatched.contains_key(&facts.call) {
                    self.tell_of_files();
                }
            }
            RunEvent::UndoFinished { content: Some(changes), .. } => {
                self.heading(
                    paint(NOTICE, format!("{actor} undid changes"))
                        + &paint(DIM, format!(" version {version}")),
                );
                self.about_files = self.changes(changes);
                self.tell_of_files();
            }
            RunEvent::SnapshotTaken { .. } | RunEvent::RunMoved { .. } => {
                files::warnings(event).into_iter().for_each(|line| self.heading(line))
            }
            RunEvent::WrappingUp { content, .. } => self.heading(paint(NOTICE, text_of(content))),
            RunEvent::TurnEnded { content: Some(ending), .. }
            | RunEvent::MessagesDropped { content: Some(ending), .. } => {
                ending.error.iter().for_each(|error| self.heading(paint(BAD, error)));
            }
            RunEvent::Cancelling { .. } | RunEvent::WorkflowCancelled { .. } => {
                self.heading(paint(NOTICE, format!("cancelled by {actor}")))
            }
            RunEvent::Recovered { facts } if facts.crashed => {
                self.heading(paint(NOTICE, "taken over from a process that was gone"))
            }
            _ if let Some(line) = notice(event) => self.heading(line),
            RunEvent::HooksRan { facts, content } => super::failed_hooks(facts, content.as_ref())
                .into_iter()
                .for_each(|line| self.heading(line)),
            RunEvent::Parked { content, .. } => {
                self.heading(paint(NOTICE, format!("parked: {}", text_of(content))))
            }
            RunEvent::Unparked { .. } => self.heading(paint(NOTICE, "unparked")),
            RunEvent::ContentErased { .. } => {
                self.heading(paint(NOTICE, "all content so far was erased"))
            }
            _ => {}
        }
    }

    fn changes(&self, Changes { changes, more, .. }: &Changes) -> Vec<String> {
        files::first_changes(changes, if self.full { usize::MAX } else { RESULT_LINES }, *more)
    }

    fn tell_of_files(&mut self) {
        self.lines.extend(self.about_files.drain(..).map(|line| format!("{:12}{line}", "")));
    }

    fn heading(&mut self, text: String) {
        self.lines.push(format!("{}  {text}", paint(DIM, local_time(self.now, "%H:%M:%S"))));
    }

    fn body(&mut self, style: Style, lines: impl IntoIterator<Item: std::fmt::Display>) {
        self.lines.extend(lines.into_iter().map(|line| format!("{:12}{}", "", paint(style, line))));
    }
}
