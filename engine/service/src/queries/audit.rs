//! Searching the events of all streams. The database picks by the header, and the run says the rest.

use std::collections::HashMap;

use kiroku_runtime::Error;
use kiroku_runtime::log::terms::{CommonFacts, between, fitting};
use kiroku_schemas::access::Scope;
use kiroku_schemas::audit::{AuditEntry, AuditQuery};
use kiroku_schemas::envelope::{Content, StoredEvent};
use kiroku_schemas::events::RunEvent;
use kiroku_schemas::text::{clip, matches_wildcard, word};
use kiroku_schemas::{RunId, StreamId};
use kiroku_store::{Cursor, EventFilter, TermPattern};
use serde::Deserialize;

use super::Queries;
use super::calls::Calls;

const BATCH: u32 = 500;
const MAX_FAMILY: usize = 10_000;
const MAX_KINDS: usize = 50;
const MAX_KNOWN_RUNS: usize = 500;
/// Of what an event says. A call's text is given whole.
const MAX_TEXT_BYTES: usize = 2000;
const KINDS_OF_CALLS: [&str; 5] = ["tool.*", "approval.*", "call.*", "children.*", "hooks.ran"];

#[derive(Default, Deserialize)]
struct Words {
    text: Option<String>,
    error: Option<String>,
    reason: Option<String>,
}

impl Queries {
    /// Oldest first, with the cursor of the next page if there may be one. With `runs_of`, only
    /// those runs' events.
    pub(crate) async fn audit(
        &self,
        runs_of: Option<Scope>,
        query: &AuditQuery,
        limit: u32,
    ) -> Result<(Vec<AuditEntry>, Option<String>), Error> {
        let malformed =
            |_| Error::Invalid("`after` is not a cursor that an audit gave out".to_owned());
        let mut after: Cursor = query
            .after
            .as_deref()
            .map(str::parse)
            .transpose()
            .map_err(malformed)?
            .unwrap_or_default();
        let (mut filter, mut known, mut entries) =
            (self.filter_for(runs_of, query).await?, HashMap::new(), vec![]);
        if filter.streams.is_empty() {
            match self.narrow_down(&conditions(query, &filter.kinds)).await? {
                Some(streams) if streams.is_empty() => return Ok((vec![], None)),
                streams => filter.streams.extend(streams.into_iter().flatten()),
            }
        }
        loop {
            let batch = self.store.select(&filter, after, BATCH).await?;
            if batch.is_empty() {
                return Ok((entries, None));
            }
            for (cursor, stream, event) in batch {
                let calls = self.calls_through(&stream, &event, &mut known).await?;
                entries.extend(Some(entry(stream, event, calls)).filter(|it| fits(query, it)));
                after = cursor;
                if entries.len() >= limit as usize {
                    return Ok((entries, Some(after.to_string())));
                }
            }
        }
    }

    async fn filter_for(
        &self,
        runs_of: Option<Scope>,
        query: &AuditQuery,
    ) -> Result<EventFilter, Error> {
        let named = query.kind.iter().flat_map(|it| it.split(',')).map(str::trim);
        let mut kinds: Vec<_> = named.filter(|it| !it.is_empty()).map(str::to_owned).collect();
        if kinds.len() > MAX_KINDS
            || kinds.iter().chain(&query.actor).any(|it| it.len() > 200 || it.contains('\0'))
        {
            return Err(Error::Invalid(format!(
                "name at most {MAX_KINDS} kinds; a kind or an actor is text of up to 200 bytes"
            )));
        } else if kinds.is_empty() && query.tool.is_some() {
            kinds = KINDS_OF_CALLS.into_iter().chain(["mcp.served"]).map(str::to_owned).collect();
        }
        let mut streams = vec![];
        if let Some(name) = &query.run {
            streams.extend(
                self.family(self.find_in(&runs_of.clone().unwrap_or_default(), name).await?)
                    .await?
                    .into_iter()
                    .map(StreamId::from),
            );
        }
        if streams.len() > MAX_FAMILY {
            return Err(Error::Invalid(format!(
                "that run has over {MAX_FAMILY} runs below it; name one of those, or search by time"
            )));
        }
        Ok(EventFilter {
            since: query.since,
            until: query.until,
            kinds,
            actor: query.actor.clone(),
            streams,
            runs_of,
        })
    }

    async fn calls_through<'a>(
        &self,
        stream: &StreamId,
        event: &StoredEvent,
        known: &'a mut HashMap<RunId, Calls>,
    ) -> Result<Option<&'a Calls>, Error> {
        let Ok(run) = stream.0.parse() else { return Ok(None) };
        if known.get(&run).is_none_or(|calls| calls.read_until < event.version) {
            if known.len() >= MAX_KNOWN_RUNS {
                known.clear();
            }
            known.insert(run, self.calls(run).await?);
        }
        Ok(known.get(&run))
    }
}

fn conditions(query: &AuditQuery, kinds: &[String]) -> Vec<Vec<TermPattern>> {
    let named = |fields: &[&str], pattern: &Option<String>| {
        fields.iter().map(|field| fitting(field, pattern.as_ref()?)).collect()
    };
    let all: [Option<Vec<_>>; 6] = [
        kinds.first().and_then(|_| kinds.iter().map(|kind| fitting("kind", kind)).collect()),
        named(&["actor"], &query.actor),
        named(&["tool", "said:tool"], &query.tool),
        named(&["executor"], &query.executor),
        named(&["outcome"], &query.outcome),
        between(query.since, query.until).map(|it| vec![it]),
    ];
    all.into_iter().flatten().collect()
}

fn entry(stream: StreamId, event: StoredEvent, calls: Option<&Calls>) -> AuditEntry {
    let StoredEvent { version, time, actor, payload, hash, .. } = event;
    let facts: CommonFacts = serde_json::from_slice(&payload.facts).unwrap_or_default();
    let place =
        calls.and_then(|it| it.places.range(..=version).next_back()).map(|(_, place)| place);
    let call = facts.call.and_then(|id| calls?.by_id.get(&id)).cloned().unwrap_or_default();
    let said = || {
        let Content::Present(content) = &payload.content else { return None };
        let Words { text, error, reason } = serde_json::from_slice(content).ok()?;
        Some(clip(&text.or(error).or(reason)?, MAX_TEXT_BYTES).into_owned())
    };
    let erased = payload.content == Content::Erased
        || (facts.call.is_some() && calls.is_some() && call.text.is_none());
    let (decision, decided_by) = call.decision.unzip();
    let connected =
        match payload.kind.starts_with("connection.").then(|| RunEvent::decode(&payload)) {
            Some(Ok(
                RunEvent::ConnectionAllowed { facts, content }
                | RunEvent::ConnectionRefused { facts, content },
            )) => Some((facts, content.and_then(|it| it.host))),
            _ => None,
        };
    let (connections, peer) = connected.unzip();
    AuditEntry {
        connections,
        time,
        stream: stream.0,
        version,
        actor,
        call: facts.call,
        tool: call.tool.or(facts.tool),
        executor: place.map(|it| it.executor.clone()),
        host: peer.unwrap_or_else(|| place.and_then(|it| it.host.clone())),
        outcome: call.outcome.filter(|_| connections.is_none()).map(word).or(facts.outcome),
        exit_status: call.exit_status,
        decision,
        decided_by,
        text: call.text.or_else(said),
        erased,
        kind: payload.kind,
        hash,
    }
}

fn fits(query: &AuditQuery, entry: &AuditEntry) -> bool {
    let holds = |pattern: &Option<String>, value: Option<&str>| {
        pattern.as_ref().is_none_or(|pattern| value.is_some_and(|it| matches_wildcard(pattern, it)))
    };
    let host = entry.host.as_deref();
    // Of `ssh://user@host:22`.
    let bare_host = host.and_then(|it| it.rsplit(['@', '/']).next()?.split(':').next());
    holds(&query.tool, entry.tool.as_deref())
        && holds(&query.executor, entry.executor.as_deref())
        && holds(&query.outcome, entry.outcome.as_deref())
        && (holds(&query.host, host) || holds(&query.host, bare_host))
}
