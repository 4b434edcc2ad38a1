//! The calls of one reply: which run now, which wait for a person, and which never run.

use std::collections::BTreeSet;
use std::time::Duration;

use kiroku_schemas::events::{
    ApprovalAnswered, ApprovalRequested, Decision, EffectClass, Finish, Request, RequestKind,
    RunEvent, ToolDispatched, ToolOutcome, ToolSuspended, Waiver,
};
use kiroku_schemas::grants::{Grant, in_words};
use kiroku_schemas::requests::Answer;
use kiroku_schemas::settings::Approvals;
use kiroku_schemas::text::count;
use kiroku_schemas::transcript::ToolCall;
use kiroku_schemas::{CallId, Digest};

use crate::approvals::{Concern, Ruling, judge};
use crate::children::{self, Delegation};
use crate::endings::close;
use crate::input::{Moment, Refusal, Verdict};
use crate::state::{Batch, Response, Run, Turn};
use crate::{access, hooks};

/// How many read-only calls run side by side.
const MAX_PARALLEL_CALLS: usize = 8;

const CUT_OFF: &str = "Not run: your reply reached its output limit before this call's arguments \
    were complete. Send the call again, in smaller parts if it is large.";

const BROKEN_OFF: &str = "Broken off: the call had begun, and had a question for the user. It may have \
    taken effect in part.";

/// What is to become of one call.
enum Fate {
    Run(EffectClass),
    Ask(RequestKind, Request),
    /// It has been asked about, and not answered.
    Wait,
    Close(ToolOutcome, String),
    /// It needs these, and nobody can be asked.
    Refuse(Vec<Grant>),
}

/// Starts the next calls in order: a row of reads together, or a row of delegations, and any other
/// alone. All requests to a person are made at once, so that one visit can answer them.
pub(crate) fn dispatch(
    run: &Run,
    turn: &Turn,
    batch: &Batch,
    verdicts: Vec<(CallId, Verdict)>,
    rules: &Approvals,
    moment: Moment,
) -> Result<Vec<RunEvent>, Refusal> {
    let (mut events, mut delegations, mut row) = (vec![], vec![], Row::Empty);
    let width = usize::from(turn.setup.limits.children);
    for ((call, verdict), next) in verdicts.into_iter().zip(batch.waiting()) {
        let wanted = run.call(call).filter(|_| call == next).ok_or(Refusal::Unexpected)?;
        let tool = wanted.name.clone();
        let (verdict, children) = match verdict {
            Verdict::Children(children) if children.len() > width => {
                let advice = format!(
                    "Not run: at most {} can be at work at once. Send fewer tasks.",
                    count(width, "subagent")
                );
                (Verdict::Invalid(advice), vec![])
            }
            Verdict::Children(children) => {
                (Verdict::Valid { effect: EffectClass::Delegation, command: None }, children)
            }
            other => (other, vec![]),
        };
        match fate(run, batch, (call, wanted), verdict, rules) {
            Fate::Close(outcome, text) => events.push(close(call, outcome, text)),
            Fate::Wait => row = Row::Closed,
            Fate::Refuse(grants) => {
                let closed = close(call, ToolOutcome::Denied, access::nobody_to_ask(&grants));
                events.extend(access::refusal(run, grants).into_iter().chain([closed]));
            }
            Fate::Ask(kind, request) => {
                events.push(ask((call, tool), kind, request, rules, moment));
                row = Row::Closed;
            }
            Fate::Run(effect @ EffectClass::Delegation) => {
                if row.admits(effect, children.len(), width) {
                    delegations.push(Delegation { call, tool, children });
                }
            }
            Fate::Run(effect) => {
                let places = if effect == EffectClass::ReadOnly { MAX_PARALLEL_CALLS } else { 1 };
                if row.admits(effect, 1, places) {
                    events.push(RunEvent::ToolDispatched {
                        facts: ToolDispatched { call, tool, effect },
                    });
                }
            }
        }
    }
    events.extend(children::start(run, turn, delegations));
    Ok(events)
}

/// The calls that start together.
enum Row {
    Empty,
    Of(EffectClass, usize),
    Closed,
}

impl Row {
    /// A call that finds no place keeps all later ones waiting too.
    fn admits(&mut self, effect: EffectClass, needs: usize, places: usize) -> bool {
        *self = match *self {
            Self::Empty => Self::Of(effect, needs),
            Self::Of(kind, taken) if kind == effect && taken + needs <= places => {
                Self::Of(kind, taken + needs)
            }
            _ => Self::Closed,
        };
        !matches!(self, Self::Closed)
    }
}

fn fate(
    run: &Run,
    batch: &Batch,
    (id, call): (CallId, &ToolCall),
    verdict: Verdict,
    rules: &Approvals,
) -> Fate {
    // No arguments mean `{}` only when the model had the room to write some.
    let is_last = batch.index_of(id).map(|index| index + 1) == Some(batch.calls.len());
    if is_last
        && batch.finish != Finish::Complete
        && (call.arguments.trim().is_empty() || matches!(verdict, Verdict::Invalid(_)))
    {
        return Fate::Close(ToolOutcome::Rejected, CUT_OFF.to_owned());
    } else if call.name == "execute_code" && run.open_script().is_some() {
        return Fate::Close(
            ToolOutcome::Rejected,
            "Not run: a script cannot start another.".to_owned(),
        );
    }
    // Today's rules decide, so that a new `deny` also stops a call that was approved yesterday.
    let command =
        if let Verdict::Valid { command, .. } = &verdict { command.as_deref() } else { None };
    let judgements = batch.judgements.get(&id).map_or(&[][..], Vec::as_slice);
    let hooks_ask = hooks::asking(judgements).map(Concern::of_rule);
    let ruling = judge(rules, &run.subject(call, command)).amended(hooks_ask, &run.waived);
    if let Some(refusal) = hooks::refusal(judgements) {
        return Fate::Close(ToolOutcome::Denied, refusal);
    }
    // A call that has begun hears the answer to its own question, whatever that is.
    if let Some((_, answer)) = batch.suspensions.get(&id).filter(|_| !batch.is_unanswered(id)) {
        return match (verdict, answer, ruling) {
            (Verdict::Valid { effect, .. }, Some(_), Ruling::Allow | Ruling::Ask(_)) => {
                Fate::Run(effect)
            }
            (_, None, _) => {
                Fate::Close(ToolOutcome::Expired, format!("{BROKEN_OFF} Nobody answered in time."))
            }
            _ => {
                Fate::Close(ToolOutcome::Unknown, format!("{BROKEN_OFF} It can no longer be made."))
            }
        };
    } else if batch.suspensions.contains_key(&id) {
        return Fate::Wait;
    }
    match (verdict, ruling, batch.asks.get(&id).map(|ask| &ask.response)) {
        (Verdict::Invalid(advice), ..) => Fate::Close(ToolOutcome::Rejected, advice),
        (_, Ruling::Deny(rule), _) => Fate::Close(
            ToolOutcome::Denied,
            format!("Not run: the user's rule `{rule}` forbids it. Do not try to get round that."),
        ),
        (_, _, Some(None)) => Fate::Wait,
        (_, _, Some(Some(Response::Expired))) => Fate::Close(
            ToolOutcome::Expired,
            "Not run: the request to the user expired with no answer. That is not a refusal."
                .to_owned(),
        ),
        (_, _, Some(Some(Response::Answered(Answer { decision: Decision::Deny, text })))) => {
            Fate::Close(
                ToolOutcome::Denied,
                format!("Not run: the user denied it. {text}").trim_end().to_owned(),
            )
        }
        (Verdict::Needs(request), ..)
            if request.grants.iter().any(|it| run.access.denied.contains(it)) =>
        {
            let what = in_words(&request.grants);
            Fate::Close(
                ToolOutcome::Denied,
                format!("Not run: the user has already denied {what}."),
            )
        }
        (Verdict::Needs(request), ..) if run.open_turn().is_some_and(|it| it.setup.unattended) => {
            Fate::Refuse(request.grants)
        }
        (Verdict::Needs(request), ..) => Fate::Ask(RequestKind::Approval, request),
        (Verdict::Question(_), _, Some(Some(Response::Answered(answer)))) => {
            Fate::Close(ToolOutcome::Ok, answer.text.clone())
        }
        (Verdict::Question(question), _, None) => Fate::Ask(RequestKind::Question, question),
        (Verdict::Valid { command, .. }, Ruling::Ask(concerns), None) => {
            let text = command.unwrap_or_else(|| call.arguments.clone());
            let rules = Concern::rules_of(&concerns);
            // If any concern cannot be waived, "always" is "once".
            let always: Option<BTreeSet<_>> = concerns.into_iter().map(|it| it.waiver).collect();
            let always = Some(always.into_iter().flatten().collect());
            Fate::Ask(RequestKind::Approval, Request { text, rules, always, ..Request::default() })
        }
        (Verdict::Valid { effect, .. }, ..) => Fate::Run(effect),
        (Verdict::Children(_), ..) => Fate::Run(EffectClass::Delegation),
    }
}

fn ask(
    (call, tool): (CallId, String),
    kind: RequestKind,
    request: Request,
    rules: &Approvals,
    moment: Moment,
) -> RunEvent {
    let expires_at = moment.now.plus(Duration::from_secs(rules.expire_seconds.get().into()));
    let facts = ApprovalRequested { call, tool, kind, expires_at };
    RunEvent::ApprovalRequested { facts, content: Some(request) }
}

pub(crate) fn suspend(
    run: &Run,
    call: CallId,
    (question, continuation): (Request, String),
    rules: &Approvals,
    moment: Moment,
) -> Result<Vec<RunEvent>, Refusal> {
    let tool = run.dispatched_at(call).and(run.call(call)).ok_or(Refusal::Unexpected)?.name.clone();
    Ok(vec![
        RunEvent::ToolSuspended {
            facts: ToolSuspended { call },
            content: Some(continuation.into()),
        },
        ask((call, tool), RequestKind::Question, question, rules, moment),
    ])
}

/// Closes a call that waits, and will not get its turn.
pub(crate) fn skip(batch: &Batch, call: CallId, why: &str) -> RunEvent {
    let has_begun = batch.suspensions.contains_key(&call);
    let text =
        if has_begun { format!("{BROKEN_OFF} Then {why}.") } else { format!("Not run: {why}.") };
    close(call, ToolOutcome::Cancelled, text)
}

pub(crate) fn answer(
    run: &Run,
    call: CallId,
    Answer { decision, text }: Answer,
    key: Option<Digest>,
    moment: Moment,
) -> Result<Vec<RunEvent>, Refusal> {
    let ask = run
        .asks()
        .find(|ask| ask.facts.call == call && moment.now < ask.facts.expires_at)
        .ok_or(Refusal::NotAsked)?;
    if ask.facts.kind == RequestKind::Question
        && decision != Decision::Deny
        && text.trim().is_empty()
    {
        return Err(Refusal::NoText);
    }
    let waivers = ask.request.waivers();
    let is_covered = |needed: Vec<Waiver>| {
        !needed.is_empty()
            && needed.iter().all(|it| run.waived.contains(it) || waivers.contains(it))
    };
    let settled = run.asks().filter(|other| {
        let Request { grants, .. } = &other.request;
        other.facts.call != call
            && other.facts.kind == RequestKind::Approval
            && ((decision == Decision::Always && is_covered(other.request.waivers()))
                || (!grants.is_empty() && *grants == ask.request.grants))
    });
    let answered = |call| RunEvent::ApprovalAnswered {
        facts: ApprovalAnswered { call, decision, key },
        content: Some(text.as_str().into()),
    };
    Ok([call].into_iter().chain(settled.map(|other| other.facts.call)).map(answered).collect())
}
