//! Searching past conversations and memories.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use kiroku_schemas::envelope::{ERASURE_KIND, StoredEvent};
use kiroku_schemas::events::{RunCreated, RunEvent};
use kiroku_schemas::learning::{HitKind, HitObject};
use kiroku_schemas::text::{head, tail};
use kiroku_schemas::transcript::ToolCall;
use kiroku_schemas::{RunId, StreamId, UserId, Version};
use kiroku_skills::LessonSummary;
use kiroku_skills::search::{Query, Ranking, Text, fold, tokens};
use kiroku_store::{IndexChange, Passage, PassageFilter};
use tokio::time::Instant;

use super::terms::terms_of;
use crate::{Error, Log, clock};
use kiroku_schemas::access::Scope;

/// Those that passages come of.
const KINDS: [&str; 6] = [
    "run.created",
    "message.queued",
    "model.replied",
    "tool.finished",
    "files.changed",
    ERASURE_KIND,
];
/// Few enough that the appends which share the writer hardly notice.
const BATCH: u32 = 500;
const MAX_PASSAGE_BYTES: usize = 256 << 10;
const MAX_HITS: u32 = 1000;
/// Of a call's arguments; and of its output, from each end.
const MAX_TOOL_BYTES: usize = 2 << 10;
/// The newest passages with one of a query's words that are looked at.
const MAX_PER_CLUE: u32 = 2000;
const MAX_KNOWN_ORIGINS: usize = 1000;
/// For what PostgreSQL's feed holds back behind an open transaction.
const HELD_BACK: Duration = Duration::from_secs(2);

/// A memory goes before a conversation that scores alike.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Holder {
    Run(String),
    Memory(usize),
}

/// The parts of the event's passage.
fn parts_of(event: &StoredEvent) -> Vec<(HitKind, String)> {
    let parts = match RunEvent::decode(&event.payload) {
        Ok(RunEvent::MessageQueued { content: Some(prompt), .. }) => {
            vec![(HitKind::Prompt, prompt.text)]
        }
        Ok(RunEvent::ModelReplied { facts, content: Some(reply) }) if facts.purpose.is_step() => {
            let calls = reply
                .calls
                .iter()
                .filter(|it| it.name != "session_search")
                .map(|it| (HitKind::Call, words_of(it)));
            calls.chain([(HitKind::Answer, reply.text.clone())]).collect()
        }
        // What it has shown of other runs, skills and memories is found there, for as long as it should be.
        Ok(RunEvent::ToolFinished { facts, content: Some(output) })
            if facts.quotes.is_empty() && facts.lessons.is_empty() =>
        {
            let start = head(&output.text, MAX_TOOL_BYTES);
            let end = tail(output.text.get(start.len()..).unwrap_or_default(), MAX_TOOL_BYTES);
            vec![(
                HitKind::Output,
                [start, end].join(if start.len() + end.len() < output.text.len() {
                    " … "
                } else {
                    ""
                }),
            )]
        }
        Ok(RunEvent::FilesChanged { content: Some(changes), .. }) => {
            vec![(
                HitKind::Files,
                changes.changes.into_iter().map(|it| it.path).collect::<Vec<_>>().join(" "),
            )]
        }
        _ => vec![],
    };
    parts.into_iter().filter(|(_, text)| !text.trim().is_empty()).collect()
}

/// Its arguments' texts, without JSON's escapes, which would join a word to the `n` of a line's end.
fn words_of(call: &ToolCall) -> String {
    let arguments: serde_json::Map<_, _> =
        serde_json::from_str(&call.arguments).unwrap_or_default();
    let subject = call.subject();
    let others = arguments.values().filter_map(|it| it.as_str()).filter(|it| *it != subject);
    let all: Vec<_> = [call.name.as_str(), &subject].into_iter().chain(others).collect();
    head(&all.join(" "), MAX_TOOL_BYTES).to_owned()
}

fn reader(user: &Option<UserId>) -> &str {
    user.as_ref().map_or("", |it| &it.0)
}

impl Log {
    /// Takes in all that had been committed when it was called. `false` if PostgreSQL still holds some of that back.
    pub(crate) async fn update_index(&self) -> Result<bool, Error> {
        let (began, patience, mut origins) =
            (clock::now(), Instant::now() + HELD_BACK, HashMap::new());
        loop {
            let indexed = self.store.indexed().await?;
            let batch = self.store.feed(indexed.reached, BATCH).await?;
            let Some((reached, time)) =
                batch.last().map(|(cursor, _, event)| (*cursor, event.time))
            else {
                let is_whole = !self.store.has_events_after(&[], indexed.reached).await?;
                if is_whole || Instant::now() > patience {
                    return Ok(is_whole);
                }
                tokio::time::sleep(HELD_BACK / 100).await;
                continue;
            };
            if origins.len() > MAX_KNOWN_ORIGINS {
                origins.clear();
            }
            let (mut changes, mut terms) = (vec![], HashSet::new());
            for (_, stream, event) in batch {
                let new = terms_of(&stream, &event)
                    .filter(|term| terms.insert((stream.clone(), term.clone())));
                changes.extend(new.map(|term| IndexChange::Term(stream.clone(), term)));
                if KINDS.contains(&event.payload.kind.as_str()) {
                    changes.extend(self.index_change(stream, event, &mut origins).await?);
                }
            }
            // If another process has got in first, it may not have got as far.
            if self.store.index(indexed, reached, changes).await? && time > began {
                return Ok(true);
            }
        }
    }

    async fn index_change(
        &self,
        stream: StreamId,
        event: StoredEvent,
        origins: &mut HashMap<StreamId, RunCreated>,
    ) -> Result<Option<IndexChange>, Error> {
        if event.payload.kind == ERASURE_KIND {
            return Ok(Some(IndexChange::Forget(stream)));
        } else if !origins.contains_key(&stream) {
            let first = if event.version == Version(1) {
                Some(event.clone())
            } else {
                self.store.read_after(&stream, Version(0), 1).await?.pop()
            };
            let Some(Ok(RunEvent::RunCreated { facts })) =
                first.map(|it| RunEvent::decode(&it.payload))
            else {
                return Ok(None);
            };
            origins.insert(stream.clone(), facts);
        }
        // A review and a trial only repeat another run.
        let origin = origins.get(&stream).filter(|it| it.review_of.is_none() && it.trial.is_none());
        let text = parts_of(&event)
            .into_iter()
            .map(|(_, text)| text)
            .reduce(|all, more| format!("{all}\n{more}"));
        Ok(origin.zip(text).map(|(origin, text)| {
            let text = head(&text, MAX_PASSAGE_BYTES);
            IndexChange::Add(Passage {
                reader: reader(&origin.user).to_owned(),
                version: event.version,
                grams: tokens(text),
                folded: fold(text),
                stream,
            })
        }))
    }

    /// The best first.
    pub async fn search(
        &self,
        text: &str,
        (memories_of, scope): (Option<&Scope>, &Scope),
        except: Option<RunId>,
        limit: u32,
    ) -> Result<Vec<HitObject>, Error> {
        let (query, limit) = (Query::new(text).map_err(Error::Invalid)?, limit.min(MAX_HITS));
        let mut memories = match memories_of {
            Some(scope) => self.memories_in_use(scope).await?,
            None => vec![],
        };
        memories.sort_by_key(LessonSummary::updated_at);
        let texts: Vec<_> = memories.iter().map(|it| Text::new(&it.text)).collect();

        self.update_index().await?;
        let mut ranking = Ranking::among(self.store.indexed().await?.passages() + memories.len());
        let (except, mut has_found) = (except.map(StreamId::from), false);
        for clue in &query.clues {
            let grams = clue.tokens();
            // Without the index all text is read, which is a last resort.
            if grams.is_empty() && has_found {
                continue;
            }
            let filter = PassageFilter {
                words: &clue.pieces,
                grams: &grams,
                scope,
                except: except.as_ref(),
                limit: MAX_PER_CLUE,
            };
            let passages = self
                .store
                .passages(filter)
                .await?
                .into_iter()
                .map(|(stream, version, bytes)| (Holder::Run(stream.0), version, bytes));
            let found: Vec<_> = passages
                .chain(
                    clue.among(&texts)
                        .map(|(place, bytes)| (Holder::Memory(place), Version(0), bytes)),
                )
                .collect();
            has_found |= !found.is_empty();
            ranking.add(clue.weight, found);
        }
        let mut hits = vec![];
        for (holder, version) in ranking.best_first().into_iter().take(limit as usize) {
            hits.extend(match holder {
                Holder::Memory(place) => memories.get(place).map(|it| hit_of_memory(&query, it)),
                Holder::Run(stream) => self.hit_in_run(&query, StreamId(stream), version).await?,
            });
        }
        Ok(hits)
    }

    async fn hit_in_run(
        &self,
        query: &Query,
        stream: StreamId,
        version: Version,
    ) -> Result<Option<HitObject>, Error> {
        let event =
            self.store.read_after(&stream, Version(version.0.saturating_sub(1)), 1).await?.pop();
        Ok(event.and_then(|event| {
            let parts = parts_of(&event);
            let best = if parts.len() > 1 {
                query.rank(parts.iter().map(|(_, text)| text)).first().copied()
            } else {
                None
            };
            let (kind, text) = parts.get(best.unwrap_or(0))?;
            let excerpt = query.excerpt(head(text, MAX_PASSAGE_BYTES));
            Some(HitObject {
                kind: *kind,
                run: stream.0.parse().ok(),
                event: Some(version),
                memory: None,
                excerpt,
                time: event.time,
            })
        }))
    }
}

fn hit_of_memory(query: &Query, summary: &LessonSummary) -> HitObject {
    let newest = summary.revisions().next_back();
    HitObject {
        kind: HitKind::Memory,
        run: newest.and_then(|it| it.run),
        event: newest.and_then(|it| it.event),
        memory: Some(summary.id.name().to_owned()),
        excerpt: query.excerpt(&summary.text),
        time: summary.updated_at(),
    }
}
