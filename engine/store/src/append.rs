//! Adding to the log.

use crate::deletion;
use kiroku_schemas::envelope::{ERASURE_KIND, NewEvent};
use kiroku_schemas::{Digest, StreamId, Version};

use crate::chain::Record;
use crate::sql::{Statement, sql};
use crate::writer::{Write, Written};
use crate::{InboxItemId, Lease, Listing, Spending, Store, StoreError, Summary, Timer};

/// A stream's newest event. The default is that of an empty stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub version: Version,
    pub hash: Digest,
}

#[derive(Clone, Debug)]
pub struct Append {
    pub stream: StreamId,
    pub expected: Head,
    /// The lease under which to write; a new stream starts out under it. Without one, the stream
    /// must have no holder.
    pub lease: Option<Lease>,
    /// Give the lease up with this append.
    pub release: bool,
    /// One of the kind [`ERASURE_KIND`] also erases the content of the events up to `expected`,
    /// and one that trims the stream deletes the events in its gaps.
    pub events: Vec<NewEvent>,
    /// The run's new entry in the index, if that changes.
    pub listing: Option<Listing>,
    /// The rows of its spending that change.
    pub spending: Vec<Spending>,
    /// Its new summary, if that changes.
    pub summary: Option<Summary>,
    /// Its new timer, if that changes.
    pub timer: Option<Timer>,
    /// Items for the inboxes of other streams.
    pub posts: Vec<(StreamId, Vec<u8>)>,
    /// The inbox items that these events answer.
    pub answered: Vec<InboxItemId>,
}

impl Append {
    pub fn new(stream: StreamId, expected: Head, events: Vec<NewEvent>) -> Self {
        Self {
            stream,
            expected,
            lease: None,
            release: false,
            events,
            listing: None,
            summary: None,
            timer: None,
            posts: vec![],
            spending: vec![],
            answered: vec![],
        }
    }

    /// Moves the head, if it and the lease are as expected.
    fn guard(&self, head: Head) -> Statement {
        let holder = self.lease.filter(|_| !self.release).map(|lease| lease.node);
        match (self.expected.version, self.lease) {
            (Version(0), lease) => sql!(
                "INSERT INTO streams (stream, version, hash, holder, epoch) VALUES ($1, $2, $3, $4, $5)
                 ON CONFLICT DO NOTHING",
                &self.stream, head.version, head.hash, holder, lease.map_or(0, |lease| lease.epoch),
            ),
            // Setting the holder to itself would write a page of its index in every commit.
            (_, Some(lease)) => sql!(
                format!(
                    "UPDATE streams SET version = $2, hash = $3{}
                     WHERE stream = $1 AND version = $4 AND hash = $5 AND holder = $6 AND epoch = $7",
                    if self.release { ", holder = NULL" } else { "" },
                ),
                &self.stream, head.version, head.hash,
                self.expected.version, self.expected.hash, lease.node, lease.epoch,
            ),
            (_, None) => sql!(
                "UPDATE streams SET version = $2, hash = $3
                 WHERE stream = $1 AND version = $4 AND hash = $5 AND holder IS NULL",
                &self.stream, head.version, head.hash, self.expected.version, self.expected.hash,
            ),
        }
    }
}

/// A guard that holds while the stream's head is where it was.
pub(crate) fn unmoved(stream: &StreamId, head: Version) -> Statement {
    sql!("UPDATE streams SET version = $2 WHERE stream = $1 AND version = $2", stream, head)
}

impl Store {
    /// Stores a text that events will refer to by its digest.
    pub async fn share(&self, texts: &[&str]) -> Result<(), StoreError> {
        let upsert = |text: &&str| {
            sql!(
                // A body that differs is damaged, and must not spoil new runs too.
                "INSERT INTO shared (digest, body) VALUES ($1, $2)
                 ON CONFLICT (digest) DO UPDATE SET body = excluded.body WHERE shared.body <> excluded.body",
                Digest::of(text.as_bytes()),
                text.as_bytes().to_vec(),
            )
        };
        self.writer.execute(texts.iter().map(upsert).collect()).await
    }

    /// Appends to any number of streams, all or none. Returns their new heads, in the same order,
    /// once they are on disk.
    pub async fn commit(&self, appends: Vec<Append>) -> Result<Vec<Head>, StoreError> {
        self.commit_with(appends, None).await
    }

    /// The same, and changes a bookmark with them. It is a conflict if that has another value than `from`.
    pub async fn commit_with_bookmark(
        &self,
        appends: Vec<Append>,
        name: &str,
        from: &str,
        to: &str,
    ) -> Result<(), StoreError> {
        let change = "INSERT INTO bookmarks (name, value) VALUES ($1, $3)
                      ON CONFLICT (name) DO UPDATE SET value = $3 WHERE bookmarks.value = $2";
        self.commit_with(appends, Some(sql!(change, name, from, to))).await.map(drop)
    }

    async fn commit_with(
        &self,
        appends: Vec<Append>,
        guard: Option<Statement>,
    ) -> Result<Vec<Head>, StoreError> {
        let only_stream = match &appends[..] {
            [only] if guard.is_none() && only.posts.is_empty() => Some(only.stream.clone()),
            _ => None,
        };
        let mut write = Write { only_stream, ..Write::default() };
        let mut heads = vec![];
        let mut guarded = vec![];
        for mut append in appends {
            if append.events.iter().any(|event| event.payload.kind == ERASURE_KIND) {
                write.statements.extend(self.erasures(&append.stream).await?);
            }
            let mut head = append.expected;
            for event in std::mem::take(&mut append.events) {
                let gaps = deletion::gaps_in(&event.payload.kind, &event.payload.facts);
                write
                    .statements
                    .extend(gaps.into_iter().map(|it| deletion::empty(&append.stream, it)));
                write.events.push(Record::seal(&append.stream, &mut head, event)?.into_values());
            }
            write.statements.extend(append.listing.iter().flat_map(Listing::statements));
            write.spending.append(&mut append.spending);
            write
                .statements
                .extend(append.summary.iter().map(|summary| summary.statement(&append.stream)));
            write
                .statements
                .extend(append.timer.iter().map(|timer| timer.statement(&append.stream)));
            write.wakes |= !append.posts.is_empty();
            write
                .statements
                .extend(append.posts.drain(..).map(|(to, body)| crate::inbox::insert(&to, body)));
            write.wakes |= append.timer.is_some();
            write.wakes |= append.listing.is_some() && append.lease.is_none() || append.release;
            write.statements.extend(append.answered.iter().map(|item| item.delete()));
            heads.push(head);
            guarded.push((append, head));
        }
        // One order for everyone, so that two commits never wait for each other's rows.
        guarded.sort_by(|(one, _), (other, _)| one.stream.cmp(&other.stream));
        write.guards =
            guarded.iter().map(|(append, head)| append.guard(*head)).chain(guard).collect();

        match self.writer.write(write).await? {
            Written::Done(_) => Ok(heads),
            Written::Refused(index) => {
                let (append, head) =
                    guarded.swap_remove(index.min(guarded.len().saturating_sub(1)));
                if head != append.expected && self.has_event(&append.stream, head).await? {
                    // The first attempt went through, and only its answer was lost.
                    return Ok(heads);
                }
                Err(self.explain_refusal(append).await?)
            }
        }
    }

    async fn has_event(&self, stream: &StreamId, head: Head) -> Result<bool, StoreError> {
        let select = sql!(
            "SELECT version FROM events WHERE stream = $1 AND version = $2 AND hash = $3",
            stream,
            head.version,
            head.hash
        );
        Ok(!self.database.fetch(&select).await?.is_empty())
    }

    async fn explain_refusal(&self, append: Append) -> Result<StoreError, StoreError> {
        let holder =
            self.stream_state(&append.stream).await?.and_then(|stream_state| stream_state.lease);
        Ok(if holder == append.lease || append.expected.version == Version(0) {
            StoreError::Conflict { stream: append.stream, expected: append.expected.version }
        } else {
            StoreError::Fenced(append.stream)
        })
    }
}
