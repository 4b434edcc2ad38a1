//! The terms by which `audit`, `recall` and `forget` find the few streams that can matter to them.
//!
//! Terms only narrow a search down. What it finds is always decided by the events. Those that begin with
//! `said:` come of content, and go with an erasure.

use kiroku_schemas::LessonId;
use std::collections::BTreeSet;

use kiroku_schemas::envelope::StoredEvent;
use kiroku_schemas::events::{LessonEvent, LessonUse, Order, RunEvent, StepWait};
use kiroku_schemas::text::{matches_wildcard, word};
use kiroku_schemas::{StreamId, Timestamp};
use kiroku_store::TermPattern;

use crate::{Error, Log};

/// With more streams than this, reading the log in its order is as quick.
const MAX_STREAMS: u32 = 1000;
/// Of one event. Beyond it, its stream may have any.
const MAX_SITES: usize = 50;
const MAX_TERM_BYTES: usize = 300;
const ANY_SITE: &str = "said:site:*";

/// Nearly every run has these, so they would narrow nothing down.
#[rustfmt::skip]
const EVERYWHERE: &[&str] = &[
    "actor:engine", "actor:model", "executor:local", "kind:context.set", "kind:message.queued", "kind:model.replied",
    "kind:model.requested", "kind:model.selected", "kind:run.created", "kind:run.placed", "kind:tools.offered", "kind:turn.ended",
    "kind:turn.started", "outcome:answered",
];

/// The facts that kinds of all families have in common, those of later releases too.
#[derive(Default, serde::Deserialize)]
pub struct CommonFacts {
    pub call: Option<kiroku_schemas::CallId>,
    #[serde(alias = "reason", alias = "class", alias = "mark")]
    pub outcome: Option<String>,
    pub tool: Option<String>,
}

fn minute(time: Timestamp) -> String {
    format!("minute:{:012}", time.0.max(0) / 60_000)
}

/// Whether no later event can have this term too.
pub(super) fn is_of_one_moment(term: &str) -> bool {
    term.starts_with("minute:")
        || term
            .strip_prefix("refers:")
            .is_some_and(|it| it.parse::<kiroku_schemas::RunId>().is_ok())
}

/// Of a host's name, its last two parts.
fn folders(name: &str) -> Option<String> {
    let (rest, last) = name.trim_end_matches('.').rsplit_once('.')?;
    Some(format!("said:site:{}.{last}", rest.rsplit('.').next()?).to_lowercase())
        .filter(|it| it.len() <= MAX_TERM_BYTES)
}

fn sites_in<'a>(texts: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let words = texts
        .into_iter()
        .flat_map(|text| text.split(|it: char| !it.is_alphanumeric() && !"-_.".contains(it)));
    let sites: BTreeSet<_> = words.flat_map(|it| it.split("..")).filter_map(folders).collect();
    if sites.len() > MAX_SITES { vec![ANY_SITE.to_owned()] } else { sites.into_iter().collect() }
}

fn refers_to(stream: impl std::fmt::Display) -> String {
    format!("refers:{stream}")
}

pub(super) fn terms_of(stream: &StreamId, event: &StoredEvent) -> impl Iterator<Item = String> {
    let CommonFacts { outcome, tool, .. } =
        serde_json::from_slice(&event.payload.facts).unwrap_or_default();
    let mut terms = vec![
        format!("kind:{}", event.payload.kind),
        format!("actor:{}", event.actor),
        minute(event.time),
    ];
    terms.extend(
        outcome
            .map(|it| format!("outcome:{it}"))
            .into_iter()
            .chain(tool.map(|it| format!("tool:{it}"))),
    );
    terms.extend(
        event.cause.iter().filter(|it| it.stream != *stream).map(|it| refers_to(&it.stream)),
    );
    match (RunEvent::decode(&event.payload), LessonEvent::decode(&event.payload)) {
        (Ok(event), _) => terms.extend(terms_of_run(event)),
        (_, Ok(event)) => {
            let source = match event {
                LessonEvent::Revised { facts, .. } => facts.source,
                LessonEvent::Marked { facts, .. } => facts.source,
                LessonEvent::Proposed { facts, .. } => facts.revision.source,
                _ => None,
            };
            terms.extend(
                source.iter().flat_map(|it| [Some(it.run), it.review]).flatten().map(refers_to),
            );
        }
        _ => {}
    }
    let fold_runnable = |term: String| {
        kiroku_schemas::text::head(&term.replace('\0', ""), MAX_TERM_BYTES).to_owned()
    };
    terms.into_iter().filter(|it| !EVERYWHERE.contains(&it.as_str())).map(fold_runnable)
}

/// It must have a term for each way by which `exposure` follows something from one stream to another.
fn terms_of_run(event: RunEvent) -> Vec<String> {
    let shown = |lessons: Vec<LessonUse>| lessons.into_iter().map(|it| refers_to(it.lesson));
    match event {
        RunEvent::RunCreated { facts } => {
            let runs =
                facts.source().into_iter().chain(facts.fork_of.map(|it| it.run)).map(refers_to);
            let others = [
                facts.quotes.as_ref().map(|it| refers_to(&it.stream)),
                facts
                    .schedule
                    .as_ref()
                    .map(|it| refers_to(format!("{}{it}", super::schedules::PREFIX))),
                facts.user.as_ref().map(|it| format!("user:{it}")),
            ];
            runs.chain(others.into_iter().flatten()).collect()
        }
        RunEvent::ContextSet { facts, .. } => shown(facts.lessons).collect(),
        RunEvent::ContextExtended { facts, .. } => shown(facts.lessons).collect(),
        RunEvent::TurnStarted { facts } => vec![format!("executor:{}", facts.executor)],
        RunEvent::MessageQueued { content: Some(prompt), .. } => {
            let of_order = |Order { tool, arguments, env, .. }: Order| {
                let sites = sites_in(env.values().chain([&arguments]).map(String::as_str));
                let searches = (tool == "web_search").then(|| ANY_SITE.to_owned());
                sites.into_iter().chain(searches).chain([format!("said:tool:{tool}")]).collect()
            };
            prompt.call.map(of_order).unwrap_or_default()
        }
        RunEvent::VerifyStarted { content: Some(call), .. }
        | RunEvent::ScriptCalled { content: Some(call), .. } => terms_of_calls(&[call]),
        RunEvent::ModelReplied { content: Some(reply), .. } => terms_of_calls(&reply.calls),
        RunEvent::ToolFinished { facts, .. } => {
            let quoted = facts.quotes.iter().map(|it| refers_to(&it.stream)).collect::<Vec<_>>();
            shown(facts.lessons)
                .chain(quoted)
                .chain([format!("outcome:{}", word(facts.outcome))])
                .collect()
        }
        RunEvent::ConnectionAllowed { content: Some(peer), .. } => sites_in(peer.host.as_deref()),
        RunEvent::ChildrenStarted { facts } => facts.children.into_iter().map(refers_to).collect(),
        RunEvent::StepStarted { facts } if let StepWait::Run { run, .. } = facts.wait => {
            vec![refers_to(run)]
        }
        _ => vec![],
    }
}

fn terms_of_calls(calls: &[kiroku_schemas::transcript::ToolCall]) -> Vec<String> {
    // What a search has found is in its result, which may have any address.
    let searches = calls.iter().any(|it| it.name == "web_search").then(|| ANY_SITE.to_owned());
    let tools = calls.iter().map(|it| format!("said:tool:{}", it.name));
    sites_in(calls.iter().map(|it| &*it.arguments))
        .into_iter()
        .chain(searches)
        .chain(tools)
        .collect()
}

/// The terms that a value with `*` in it can fit. `None` if nearly every run has one of those.
pub fn fitting(field: &str, pattern: &str) -> Option<TermPattern> {
    let term = format!("{field}:{pattern}");
    match term.split_once('*') {
        _ if term.len() > MAX_TERM_BYTES
            || term.contains('\0')
            || EVERYWHERE.iter().any(|it| matches_wildcard(&term, it)) =>
        {
            None
        }
        Some((start, _)) => Some(TermPattern::beginning(start)),
        None => Some(TermPattern::exactly(&term)),
    }
}

pub fn between(since: Option<Timestamp>, until: Option<Timestamp>) -> Option<TermPattern> {
    let end =
        until.map_or("minute;".to_owned(), |it| minute(Timestamp(it.0.saturating_add(60_000))));
    since.or(until).map(|_| TermPattern { first: minute(since.unwrap_or_default()), end })
}

/// Those of the streams whose calls may have named this URL.
pub(super) fn naming(url: &str) -> Option<Vec<TermPattern>> {
    let host = url.split_once("://")?.1.split(['/', ':', '#', '?']).next()?;
    let is_plain = host.chars().all(|it| it.is_alphanumeric() || "-_.".contains(it));
    Some(
        [&folders(host).filter(|_| is_plain)?, ANY_SITE, "kind:content.erased"]
            .map(TermPattern::exactly)
            .into(),
    )
}

impl Log {
    /// Whether a skill or a memory has come of this stream. The index must be up to date.
    pub(crate) async fn has_taught(&self, stream: &StreamId) -> Result<bool, Error> {
        let reference = [TermPattern::exactly(&refers_to(stream))];
        let referrers = self.store.streams_with(&reference, MAX_STREAMS * 100).await?;
        Ok(referrers.is_none_or(|all| all.iter().any(|it| LessonId::of(it).is_some())))
    }

    /// The streams that have, for each condition, one of its terms; and perhaps some more. `None` if that may be many.
    pub async fn narrow_down(
        &self,
        conditions: &[Vec<TermPattern>],
    ) -> Result<Option<BTreeSet<StreamId>>, Error> {
        if conditions.is_empty() || !self.update_index().await? {
            return Ok(None);
        }
        let mut streams = None::<BTreeSet<_>>;
        for any in conditions {
            if let Some(found) = self.store.streams_with(any, MAX_STREAMS).await? {
                streams = Some(streams.map_or_else(|| found.clone(), |it| &it & &found));
            }
        }
        Ok(streams)
    }

    /// These streams, all that refer to one of them, and so on. `None` if that may be many.
    pub(crate) async fn with_referrers(
        &self,
        mut streams: BTreeSet<StreamId>,
    ) -> Result<Option<BTreeSet<StreamId>>, Error> {
        let mut newest = streams.clone();
        if !self.update_index().await? {
            return Ok(None);
        }
        while !newest.is_empty() && streams.len() <= MAX_STREAMS as usize {
            let references: Vec<_> =
                newest.iter().map(|it| TermPattern::exactly(&refers_to(it))).collect();
            let Some(found) = self.store.streams_with(&references, MAX_STREAMS * 10).await? else {
                return Ok(None);
            };
            newest = found.into_iter().filter(|it| streams.insert(it.clone())).collect();
        }
        Ok(Some(streams).filter(|_| newest.is_empty()))
    }
}
