//! What a run tells its recipients. No model words any of it.

use kiroku_schemas::api::RunStatus;
use kiroku_schemas::delivery::{Destination, NoticeKind, Topic};
use kiroku_schemas::events::{FailureClass, Request, RequestKind, RunEvent, StopReason, UseKind};
use kiroku_schemas::schedule::is_silent;
use kiroku_schemas::text::{fenced, tail};
use kiroku_schemas::transcript::Entry;
use kiroku_schemas::{CallId, RunId};
use std::collections::BTreeSet;

use crate::state::Run;

const MAX_OUTPUT_BYTES: usize = 1500;
const AT_DAILY_CAP: &str = "The daily cap on cost is reached. This goes on at midnight UTC, or once the server is \
    restarted with a higher `budget.daily_cost`.";

/// An event that the recipients may have to hear of, by what it says.
pub enum NoticeEvent {
    TurnEnded(StopReason),
    Dropped(StopReason, Option<String>),
    Asks(CallId, RequestKind, Request),
    Parked(String),
    AtDailyCap,
    ModelUnavailable(FailureClass),
}

impl NoticeEvent {
    /// To be asked before the event is applied.
    pub fn of(run: &Run, event: &RunEvent) -> Option<Self> {
        let in_chat = match event {
            RunEvent::MessagesDropped { facts, .. } => {
                run.queue.iter().take(facts.count).any(|it| it.facts.in_chat)
            }
            _ => run.turn.as_ref().is_some_and(|turn| turn.in_chat),
        };
        Some(match event {
            // A chat does not hear of a turn that its owner has given the run from elsewhere.
            _ if run.origin.chat.is_some() && !in_chat => return None,
            RunEvent::TurnEnded { facts, .. } => Self::TurnEnded(facts.reason),
            RunEvent::MessagesDropped { facts, content } if run.open_turn().is_none() => {
                Self::Dropped(facts.reason, content.as_ref().and_then(|it| it.error.clone()))
            }
            RunEvent::ApprovalRequested { facts, content: Some(request) } => {
                Self::Asks(facts.call, facts.kind, request.clone())
            }
            RunEvent::Parked { content: Some(why), .. } => Self::Parked(why.text.clone()),
            RunEvent::ModelDeferred { facts }
                if facts.daily_cap.is_some() && run.wait_at_daily_cap().is_none() =>
            {
                Self::AtDailyCap
            }
            // Others get their result, only later.
            RunEvent::ModelUnavailable { facts } if in_chat && !run.has_waited_for_model() => {
                Self::ModelUnavailable(facts.class)
            }
            _ => return None,
        })
    }
}

impl Run {
    /// To be asked once the event has been applied.
    pub fn notice(
        &self,
        id: RunId,
        news: &NoticeEvent,
        to: &Destination,
    ) -> Option<(Topic, String)> {
        let (origin, short) = (&self.origin, id.short());
        let run = Some(origin.lineage.map_or(id, |it| it.root));
        let mut topic = Topic {
            kind: NoticeKind::Waiting,
            schedule: origin.schedule.clone(),
            due_at: origin.due_at,
            run,
            ..Topic::default()
        };
        // A child's end is its parent's business, and a later turn of a conversation is a person's.
        let is_own_end = origin.lineage.is_none()
            && (self.turns.saturating_sub(self.retried_turns) <= 1 || self.flow.is_some());
        let text = match (news, self.status()) {
            (NoticeEvent::TurnEnded(_), _) if self.is_review() => {
                topic.kind = NoticeKind::Reply;
                self.about_lessons()?
            }
            _ if self.is_review() => return None,
            (NoticeEvent::Asks(call, kind, request), _) => {
                topic.approval = (*kind == RequestKind::Approval).then_some((id, *call));
                match to {
                    Destination::Chat(_) => ask_in_chat(
                        &format!("{short}.{call}"),
                        *kind,
                        request,
                        origin.chat.is_some(),
                    ),
                    _ => ask_at_a_shell(&format!("{short}.{call}"), *kind, request),
                }
            }
            (NoticeEvent::Parked(why), _) => {
                format!("It is parked: {why}\n\n`kiroku resume {short} --unpark` carries on.")
            }
            (NoticeEvent::AtDailyCap, _) => AT_DAILY_CAP.to_owned(),
            (NoticeEvent::ModelUnavailable(class), _) => {
                format!(
                    "The model does not answer: {}. This goes on by itself once it does.",
                    class.as_outage()
                )
            }
            _ if origin.chat.is_some() => {
                return self.reply(news, Topic { kind: NoticeKind::Reply, ..topic });
            }
            (_, RunStatus::Completed) if is_own_end => {
                topic.kind = NoticeKind::Completed;
                // They have heard of its failure, so silence would mislead.
                let recovery =
                    (self.turns > 1).then_some("It has been tried again, and has completed.");
                self.with_refusals(self.result().or(recovery)?)
            }
            (_, RunStatus::Failed) if is_own_end => {
                topic.kind = NoticeKind::Failed;
                self.with_refusals(&self.about_failure())
            }
            (_, RunStatus::Cancelled)
                if is_own_end
                    && self.stop_reason() == Some(StopReason::Cancelled)
                    && self.flow.is_some()
                    && let Some(error) = self.error() =>
            {
                topic.kind = NoticeKind::Failed;
                format!("It was cancelled, and {error}")
            }
            // Whoever watches a card would wait for ever.
            (_, RunStatus::Cancelled)
                if is_own_end
                    && origin.schedule.is_none()
                    && self.stop_reason() == Some(StopReason::Cancelled)
                    && matches!(to, Destination::Chat(_)) =>
            {
                topic.kind = NoticeKind::Failed;
                "It was cancelled.".to_owned()
            }
            _ => return None,
        };
        Some((topic, text))
    }

    /// Its error, with the end of what its failed step or its last call has printed.
    fn about_failure(&self) -> String {
        let error = self.error().unwrap_or_default();
        let output = match (&self.flow, self.stop_reason()) {
            (Some(flow), _) => flow.output_of_failure(),
            // Its error has the command's.
            (None, Some(StopReason::VerifyFailed)) => None,
            (None, _) => self.transcript.iter().rev().find_map(|entry| match entry {
                Entry::Step(step) => Some(step.results.iter().flatten().next_back()?.text.as_str()),
                Entry::User(_) => None,
            }),
        };
        match output
            .map(|it| tail(it.trim_end(), MAX_OUTPUT_BYTES))
            .filter(|it| !error.contains(it))
        {
            Some(end) => format!("{error}\n\nThe end of its output:\n{}", fenced(end)),
            None => error.to_owned(),
        }
    }

    fn with_refusals(&self, text: &str) -> String {
        self.about_refusals().map_or(text.to_owned(), |line| format!("{text}\n\n{line}"))
    }

    /// Each message of a chat gets one, though later ones wait.
    fn reply(&self, news: &NoticeEvent, mut topic: Topic) -> Option<(Topic, String)> {
        let (reason, answer, error) = match news {
            NoticeEvent::TurnEnded(reason) => {
                let turn = self.turn.as_ref()?;
                topic.replaces =
                    Some((self.turns, self.steps.saturating_add(turn.answer.is_none().into())));
                (reason, turn.answer.as_deref(), turn.error.as_deref())
            }
            NoticeEvent::Dropped(reason, error) => (reason, None, error.as_deref()),
            NoticeEvent::Asks(..)
            | NoticeEvent::Parked(_)
            | NoticeEvent::AtDailyCap
            | NoticeEvent::ModelUnavailable(_) => {
                return None;
            }
        };
        let text = match (answer.filter(|it| !it.trim().is_empty()), error) {
            _ if *reason == StopReason::Cancelled => "Stopped.".to_owned(),
            (Some(answer), None) => answer.to_owned(),
            (Some(answer), Some(error)) => format!("{answer}\n\nThat is not finished: {error}"),
            (None, Some(error)) => format!("That has failed: {error}"),
            (None, None) => "Done, with nothing to say.".to_owned(),
        };
        let learned = self.about_lessons().filter(|_| matches!(news, NoticeEvent::TurnEnded(_)));
        Some((topic, learned.map_or(text.clone(), |line| format!("{text}\n\n{line}"))))
    }

    /// What its newest turn has learned. A chat may be a group's, so no memory is quoted.
    fn about_lessons(&self) -> Option<String> {
        let began = self.turn.as_ref()?.began.time;
        let uses = self.experience.lesson_uses.iter().filter(|(_, time)| *time >= began);
        let lines = uses.filter_map(|(it, _)| {
            let what = if it.lesson.is_skill() {
                format!("the skill `{}`", it.lesson.name())
            } else {
                "my notes".to_owned()
            };
            match it.how {
                UseKind::Changed => Some(format!("I have changed {what}.")),
                UseKind::Proposed => {
                    Some(format!("A change to {what} waits in `kiroku proposals`."))
                }
                UseKind::Seen | UseKind::Used => None,
            }
        });
        let all = lines
            .collect::<BTreeSet<_>>()
            .into_iter()
            .reduce(|all, more| format!("{all} {more}"))?;
        Some(format!("{all} `/rate good` or `/rate bad` tells me how I did."))
    }

    /// Where its conversation is held, if that is in a chat.
    pub fn own_chat(&self) -> Option<&Destination> {
        self.origin.chat.as_ref().and(self.recipients.first())
    }

    /// Its answer, if it has completed with something to say.
    pub fn result(&self) -> Option<&str> {
        self.answer().filter(|answer| self.status() == RunStatus::Completed && !is_silent(answer))
    }
}

fn ask_at_a_shell(id: &str, kind: RequestKind, request: &Request) -> String {
    let yes = match kind {
        RequestKind::Approval => format!("approve {id}"),
        RequestKind::Question => format!("answer {id} TEXT"),
    };
    format!("It waits for you: `kiroku {yes}`, or `kiroku deny {id}`.\n\n{}", request.text)
}

/// A command is fenced, so that no markup can hide a part of it.
fn ask_in_chat(
    id: &str,
    kind: RequestKind,
    Request { text, choices, .. }: &Request,
    is_own_chat: bool,
) -> String {
    let choices: String = choices.iter().map(|it| format!("\n- {it}")).collect();
    match kind {
        RequestKind::Approval => {
            format!("This needs approval:\n{}\n`/approve {id}`, or `/deny {id}`", fenced(text))
        }
        RequestKind::Question if is_own_chat => format!("{text}\n{choices}"),
        RequestKind::Question => {
            format!("{text}\n{choices}\n\n`/approve {id} YOUR ANSWER`, or `/deny {id}`")
        }
    }
}
