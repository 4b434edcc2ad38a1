//! Follows something bad through the log. What a run was shown is recorded, and an effect is
//! committed after its cause, so one pass in the log's order finds all that has come of it.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use kiroku_schemas::envelope::{Content, EventRef, StoredEvent};
use kiroku_schemas::events::{
    LessonEvent, LessonMark, LessonUse, Order, Peer, Root, RunCreated, RunEvent, Source, StepWait,
    ToolFinished, ToolOutcome, ToolOutput, UseKind,
};
use kiroku_schemas::network::{Endpoint, parse_url};
use kiroku_schemas::transcript::ToolCall;
use kiroku_schemas::{CallId, Digest, LessonId, RunId, StreamId, Version};
use kiroku_store::{Cursor, EventFilter};

use super::{schedules, terms};
use crate::{Error, Log};

const BATCH: u32 = 500;
const KINDS: [&str; 18] = [
    "connection.allowed",
    "run.created",
    "message.queued",
    "context.set",
    "context.extended",
    "tools.offered",
    "call.ordered",
    "model.replied",
    "tool.dispatched",
    "tool.finished",
    "children.started",
    "step.started",
    "step.finished",
    "review.started",
    "lesson.revised",
    "lesson.marked",
    "lesson.proposed",
    "schedule.set",
];

fn is_on(url: &str, host: &str) -> bool {
    let own = parse_url(url).ok().as_ref().and_then(Endpoint::of);
    own.zip(host.parse().ok()).is_some_and(|(own, host)| own.pattern().allows(&host))
}

#[derive(Clone, Debug)]
pub enum Origin {
    Runs(Vec<RunId>),
    /// With all below it.
    Url(String),
    McpServer(String),
    Lesson(LessonId, BTreeSet<u32>),
}

#[derive(Default)]
pub struct Exposure {
    /// Each with its first event that can have come of it, and the way that it came.
    pub runs: HashMap<RunId, (Version, String)>,
    /// The same, in the order of their exposure.
    pub order: Vec<RunId>,
    pub revisions: BTreeMap<LessonId, BTreeSet<u32>>,
    /// Those that an exposed run was the last to archive or change.
    pub removed: BTreeSet<LessonId>,
    /// The events that have made proposals, which may be closed by now.
    pub proposals: BTreeSet<(LessonId, Version)>,
    pub schedules: BTreeSet<String>,
    pub glimpses: BTreeSet<RunId>,
    pub erased: BTreeSet<RunId>,
}

struct Trace<'a> {
    log: &'a Log,
    origin: &'a Origin,
    follows_descriptions: bool,
    found: Exposure,
    newest_revisions: HashMap<LessonId, u32>,
    /// The calls whose results are bad: always, or (`false`) if they have the URL.
    suspects: HashMap<(RunId, CallId), bool>,
    children: HashMap<(RunId, CallId), Vec<RunId>>,
    /// The calls of runs that have no model, until they are made.
    orders: HashMap<RunId, Order>,
    offers: HashMap<Digest, bool>,
}

impl Log {
    /// The only streams that can have been exposed. `None` if the whole log must be read.
    async fn reach_of(&self, origin: &Origin) -> Result<Option<BTreeSet<StreamId>>, Error> {
        let first = match origin {
            Origin::Runs(runs) => Some(runs.iter().copied().map(StreamId::from).collect()),
            Origin::Lesson(id, _) => Some([id.stream()].into()),
            Origin::Url(url) => self.narrow_down(&Vec::from_iter(terms::naming(url))).await?,
            // Every run is offered its tools.
            Origin::McpServer(_) => None,
        };
        match first {
            Some(streams) => self.with_referrers(streams).await,
            None => Ok(None),
        }
    }

    pub async fn exposure(
        &self,
        origin: &Origin,
        follows_descriptions: bool,
    ) -> Result<Exposure, Error> {
        let (found, newest_revisions, suspects, children, orders, offers) = Default::default();
        let mut trace = Trace {
            log: self,
            origin,
            follows_descriptions,
            found,
            newest_revisions,
            suspects,
            children,
            orders,
            offers,
        };
        match origin {
            Origin::Runs(runs) => runs
                .iter()
                .for_each(|run| trace.expose(*run, Version(1), "it is the source".to_owned())),
            Origin::Lesson(id, revisions) => {
                _ = trace.found.revisions.insert(id.clone(), revisions.clone())
            }
            Origin::Url(_) | Origin::McpServer(_) => {}
        }
        let kinds = KINDS.map(str::to_owned).into();
        let (mut filter, mut after) =
            (EventFilter { kinds, ..EventFilter::default() }, Cursor::default());
        match self.reach_of(origin).await? {
            Some(streams) if streams.is_empty() => return Ok(trace.found),
            streams => filter.streams.extend(streams.into_iter().flatten()),
        }
        loop {
            let batch = self.store.select(&filter, after, BATCH).await?;
            let Some((last, ..)) = batch.last() else {
                if filter.streams.is_empty() && self.awaits_feed(&KINDS, after).await? {
                    continue;
                }
                trace.found.glimpses.retain(|run| !trace.found.runs.contains_key(run));
                return Ok(trace.found);
            };
            after = *last;
            for (_, stream, event) in batch {
                trace.take(stream, event).await?;
            }
        }
    }
}

impl Trace<'_> {
    fn expose(&mut self, run: RunId, version: Version, through: String) {
        if let Entry::Vacant(clean) = self.found.runs.entry(run) {
            clean.insert((version, through));
            self.found.order.push(run);
        }
    }

    fn glimpse(&mut self, run: RunId, version: Version, through: String) {
        if self.follows_descriptions {
            self.expose(run, version, through)
        } else {
            _ = self.found.glimpses.insert(run)
        }
    }

    fn is_bad(&self, run: RunId, version: Version) -> bool {
        self.found.runs.get(&run).is_some_and(|(since, _)| version >= *since)
    }

    fn bad_run(&self, EventRef { stream, version }: &EventRef) -> Option<RunId> {
        stream.0.parse().ok().filter(|run| self.is_bad(*run, *version))
    }

    fn is_bad_source(&self, source: Option<Source>) -> bool {
        source.is_some_and(|it| {
            self.is_bad(it.run, it.event)
                || it.review.is_some_and(|it| self.found.runs.contains_key(&it))
        })
    }

    async fn take(&mut self, stream: StreamId, stored: StoredEvent) -> Result<(), Error> {
        if let Some(name) = stream.0.strip_prefix(schedules::PREFIX) {
            // An agent changes only a part of one, and a person replaces it whole.
            match &stored.cause {
                Some(cause) => {
                    self.found.schedules.extend(self.bad_run(cause).map(|_| name.to_owned()))
                }
                None => _ = self.found.schedules.remove(name),
            }
        } else if let Some((id, event)) =
            LessonId::of(&stream).zip(LessonEvent::decode(&stored.payload).ok())
        {
            self.take_of_lesson(id, stored.version, event).await?;
        } else if let Some((run, event)) =
            stream.0.parse().ok().zip(RunEvent::decode(&stored.payload).ok())
        {
            if stored.payload.content == Content::Erased && matches!(self.origin, Origin::Url(_)) {
                self.found.erased.insert(run);
            }
            self.take_of_run(run, stored.version, event).await?;
        }
        Ok(())
    }

    async fn take_of_lesson(
        &mut self,
        id: LessonId,
        version: Version,
        event: LessonEvent,
    ) -> Result<(), Error> {
        match event {
            LessonEvent::Revised { facts, .. } => {
                let newest = self.newest_revisions.entry(id.clone()).or_default();
                *newest += 1;
                let revision = *newest;
                let is_carrier = match self.found.revisions.get(&id) {
                    Some(bad) => self.log.lesson(&id).await?.lesson.carries(revision, bad),
                    None => false,
                };
                self.found.removed.remove(&id);
                if is_carrier || self.is_bad_source(facts.source) {
                    self.found.revisions.entry(id).or_default().insert(revision);
                }
            }
            LessonEvent::Marked { facts, .. }
                if facts.mark == LessonMark::Archived && self.is_bad_source(facts.source) =>
            {
                self.found.removed.insert(id);
            }
            LessonEvent::Marked { .. } => _ = self.found.removed.remove(&id),
            LessonEvent::Proposed { facts, .. } if self.is_bad_source(facts.revision.source) => {
                self.found.proposals.insert((id, version));
            }
            _ => {}
        }
        Ok(())
    }

    async fn take_of_run(
        &mut self,
        run: RunId,
        version: Version,
        event: RunEvent,
    ) -> Result<(), Error> {
        let mut started = vec![];
        match event {
            RunEvent::RunCreated { facts } => self.created(run, facts),
            RunEvent::ContextSet { facts, .. } => self.meet(run, version, facts.lessons),
            RunEvent::ContextExtended { facts, .. } => self.meet(run, version, facts.lessons),
            RunEvent::ToolsOffered { facts } if let Origin::McpServer(name) = self.origin => {
                if !self.offers.contains_key(&facts.tools) {
                    let has_it =
                        self.log.shared(facts.tools).await?.contains(&format!("\"mcp__{name}__"));
                    self.offers.insert(facts.tools, has_it);
                }
                if self.offers.get(&facts.tools) == Some(&true) {
                    self.glimpse(run, version, format!("it was offered the tools of {name}"));
                }
            }
            RunEvent::ToolDispatched { facts }
                if let Origin::McpServer(name) = self.origin
                    && facts.tool.starts_with(&format!("mcp__{name}__")) =>
            {
                self.expose(run, version.next(), format!("it called {}", facts.tool));
            }
            RunEvent::MessageQueued { content, .. } => {
                self.orders.extend(content.and_then(|it| Some((run, it.call?))))
            }
            RunEvent::CallOrdered { facts } if let Some(mut order) = self.orders.remove(&run) => {
                // A step's values reach its command through its variables.
                order.arguments.extend(order.env.values().flat_map(|value| [" ", value]));
                self.suspect(run, facts.call, &order.call())
            }
            RunEvent::VerifyStarted { facts, content: Some(call) } => {
                self.suspect(run, facts.call, &call)
            }
            RunEvent::CommandTyped { facts, content: Some(call) } => {
                self.suspect(run, facts.call, &call)
            }
            RunEvent::ScriptCalled { facts, content: Some(call) } => {
                self.suspect(run, facts.call, &call)
            }
            RunEvent::ModelReplied { facts, content: Some(reply) } => {
                (0..).zip(&reply.calls).for_each(|(offset, call)| {
                    self.suspect(run, facts.first_call.plus(offset), call)
                });
            }
            // Which of the host's pages it got cannot be seen.
            RunEvent::ConnectionAllowed { facts, content: Some(Peer { host: Some(host), .. }) }
                if let Origin::Url(url) = self.origin
                    && facts.bytes_received > 0
                    && is_on(url, &host) =>
            {
                self.expose(run, version, format!("a command downloaded from {host}"))
            }
            RunEvent::ToolFinished { facts, content } => {
                self.finished(run, version, facts, content)
            }
            RunEvent::ChildrenStarted { facts } => {
                started.clone_from(&facts.children);
                self.children.insert((run, facts.call), facts.children);
            }
            RunEvent::StepStarted { facts }
                if let StepWait::Run { run: child, .. } = facts.wait =>
            {
                started.push(child)
            }
            RunEvent::ReviewStarted { facts } => started.push(facts.review),
            RunEvent::StepFinished { facts, .. } => {
                self.hear(run, version, facts.child.map(|it| it.run))
            }
            _ => {}
        }
        for child in started.into_iter().filter(|_| self.is_bad(run, version)).collect::<Vec<_>>() {
            self.expose(child, Version(1), format!("run {} started it", run.short()));
        }
        Ok(())
    }

    fn created(&mut self, run: RunId, origin: RunCreated) {
        let fork = origin.fork_of.filter(|it| self.is_bad(it.run, it.version));
        let through = (fork.map(|it| format!("it is a fork of run {}", it.run.short())))
            .or_else(|| {
                Some(format!(
                    "it was told the words of run {}",
                    self.bad_run(origin.quotes.as_ref()?)?.short()
                ))
            })
            .or_else(|| {
                Some(format!(
                    "the schedule {} started it",
                    self.found.schedules.get(origin.schedule.as_ref()?)?
                ))
            });
        through.into_iter().for_each(|through| self.expose(run, Version(1), through));
    }

    fn meet(&mut self, run: RunId, version: Version, lesson_uses: Vec<LessonUse>) {
        for LessonUse { lesson, revision, root, how } in lesson_uses {
            if root != Root::Profile
                || !self.found.revisions.get(&lesson).is_some_and(|bad| bad.contains(&revision))
            {
                continue;
            }
            match (lesson.is_skill(), how) {
                (true, UseKind::Seen) => self.glimpse(
                    run,
                    version,
                    format!("it had the description of {lesson}@{revision}"),
                ),
                (_, UseKind::Seen) => {
                    self.expose(run, version, format!("it was shown {lesson}@{revision}"))
                }
                (_, UseKind::Used) => {
                    self.expose(run, version, format!("it used {lesson}@{revision}"))
                }
                (_, UseKind::Changed) => {
                    self.expose(run, version, format!("it wrote {lesson}@{revision}"))
                }
                (_, UseKind::Proposed) => {}
            }
        }
    }

    fn suspect(&mut self, run: RunId, id: CallId, call: &ToolCall) {
        let Origin::Url(url) = self.origin else { return };
        let names_it = mentions(&call.arguments.replace("\\/", "/"), url);
        if names_it || call.name == "web_search" {
            self.suspects.insert((run, id), names_it);
        }
    }

    fn finished(
        &mut self,
        run: RunId,
        version: Version,
        facts: ToolFinished,
        output: Option<ToolOutput>,
    ) {
        use ToolOutcome::{Denied, Expired, Rejected};
        if let Some(names_it) = self.suspects.remove(&(run, facts.call))
            && let Origin::Url(url) = self.origin
            && !matches!(facts.outcome, Denied | Expired | Rejected)
            && (names_it
                || output.is_some_and(|it| mentions(it.whole.as_ref().unwrap_or(&it.text), url)))
        {
            self.expose(run, version, format!("it read {url}"));
        }
        self.meet(run, version, facts.lessons);
        if let Some(quoted) = facts.quotes.iter().find_map(|it| self.bad_run(it)) {
            self.expose(
                run,
                version,
                format!("a search showed it a part of run {}", quoted.short()),
            );
        }
        let children = self.children.remove(&(run, facts.call)).unwrap_or_default();
        self.hear(run, version, children);
    }

    fn hear(&mut self, run: RunId, version: Version, children: impl IntoIterator<Item = RunId>) {
        if let Some(child) = children.into_iter().find(|it| self.found.runs.contains_key(it)) {
            self.expose(run, version, format!("it had the answer of run {}", child.short()));
        }
    }
}

/// Whether the text has this address or one below it, with any scheme and in any case.
fn mentions(text: &str, url: &str) -> bool {
    let bare = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (text, bare) = (
        text.to_lowercase(),
        bare.split('#').next().unwrap_or_default().trim_end_matches('/').to_lowercase(),
    );
    let joins = |item: char| item.is_alphanumeric() || "-_".contains(item);
    text.match_indices(&bare).any(|(at, _)| {
        let (before, after) =
            (text.get(..at).unwrap_or_default(), text.get(at + bare.len()..).unwrap_or_default());
        !before.ends_with(joins) && !after.strip_prefix('.').unwrap_or(after).starts_with(joins)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_address_is_told_from_its_neighbours() {
        for (text, expected) in [
            (r#"{"urls":["http://Bad.example/tips"]}"#, true),
            ("curl bad.example/tips/2?x=1", true),
            ("See https://www.bad.example/tips.", true),
            ("https://bad.example/tips-and-tricks", false),
            ("https://bad.example/tips.html", false),
            ("https://notbad.example/tips", false),
        ] {
            assert_eq!(super::mentions(text, "https://bad.example/tips/#top"), expected, "{text}");
        }
    }
}
