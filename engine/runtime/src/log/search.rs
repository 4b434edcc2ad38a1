//! Searching past conversations and memories.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use kiroku_schemas::envelope::{ERASURE_KIND, StoredEvent};
use kiroku_schemas::events::{RunCreated, RunEvent};
use kiroku_schemas::learning::{HitKind, HitObject};
use kiroku_schemas::text::head;
use kiroku_schemas::{RunId, StreamId, UserId, Version};
use kiroku_skills::search::{Query, fold, grams};
use kiroku_store::{IndexChange, Passage, PassageFilter};
use tokio::time::Instant;

use super::terms::terms_of;
use crate::{Error, Log, clock};
use kiroku_schemas::access::Scope;

/// Those that passages come of.
const KINDS: [&str; 4] = ["run.created", "message.queued", "model.replied", ERASURE_KIND];
/// Few enough that the appends which share the writer hardly notice.
const BATCH: u32 = 500;
const MAX_PASSAGE_BYTES: usize = 256 << 10;
const MAX_HITS: u32 = 1000;
const MAX_KNOWN_ORIGINS: usize = 1000;
/// For what PostgreSQL's feed holds back behind an open transaction.
const HELD_BACK: Duration = Duration::from_secs(2);

fn passage_of(event: &StoredEvent) -> Option<(HitKind, String)> {
    match RunEvent::decode(&event.payload).ok()? {
        RunEvent::MessageQueued { content, .. } => Some((HitKind::Prompt, content?.text)),
        RunEvent::ModelReplied { facts, content } if facts.purpose.is_step() => {
            Some((HitKind::Answer, content?.text))
        }
        _ => None,
    }
    .filter(|(_, text)| !text.trim().is_empty())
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
        // A review's prompt only repeats its parent's conversation.
        let origin = origins.get(&stream).filter(|it| it.review_of.is_none());
        Ok(origin.zip(passage_of(&event)).map(|(origin, (_, text))| {
            let folded = fold(head(&text, MAX_PASSAGE_BYTES));
            IndexChange::Add(Passage {
                reader: reader(&origin.user).to_owned(),
                version: event.version,
                grams: grams(&folded),
                folded,
                stream,
            })
        }))
    }

    /// Memories first, and then conversations; of each the newest first.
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
        memories.retain(|summary| query.matches(&summary.text));
        memories.sort_by_key(|summary| std::cmp::Reverse(summary.updated_at()));
        let hits = memories.iter().map(|summary| {
            let newest = summary.revisions().next_back();
            HitObject {
                kind: HitKind::Memory,
                run: newest.and_then(|it| it.run),
                event: newest.and_then(|it| it.event),
                memory: Some(summary.id.name().to_owned()),
                excerpt: query.excerpt(&summary.text),
                time: summary.updated_at(),
            }
        });
        let mut hits: Vec<_> = hits.collect();

        self.update_index().await?;
        let (grams, except) = (query.grams(), except.map(StreamId::from));
        let filter = PassageFilter {
            words: &query.words,
            grams: &grams,
            scope,
            except: except.as_ref(),
            limit,
        };
        for (stream, version) in self.store.passages(filter).await? {
            let event = self
                .store
                .read_after(&stream, Version(version.0.saturating_sub(1)), 1)
                .await?
                .pop();
            hits.extend(event.and_then(|event| {
                let (kind, text) = passage_of(&event)?;
                Some(HitObject {
                    kind,
                    run: stream.0.parse().ok(),
                    event: Some(version),
                    memory: None,
                    excerpt: query.excerpt(&text),
                    time: event.time,
                })
            }));
        }
        hits.truncate(limit as usize);
        Ok(hits)
    }
}
