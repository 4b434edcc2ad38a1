//! An event as it is stored, and the hashes that tie it to its stream.
//!
//! Only stored bytes are hashed, so neither a JSON library nor a compressor can change a hash.

use kiroku_schemas::envelope::{Content, EventRef, NewEvent, Payload, StoredEvent};
use kiroku_schemas::{Digest, StreamId, Timestamp, Version};
use serde::{Deserialize, Serialize};

use crate::codec::{self, PLAIN};
use crate::sql::{Row, Value, lossy};
use crate::{Head, StoreError, archive};

pub(crate) const COLUMNS: &str = "stream, version, kind, schema, time, actor, cause_stream, \
    cause_version, facts, codec, content, salt, commitment, hash";
pub(crate) const COLUMN_COUNT: usize = 14;

const SALT_BYTES: usize = 16;

/// One row of `events`, unchecked. As JSON it is a line of a bundle.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    pub stream: StreamId,
    pub version: i64,
    pub(crate) kind: String,
    schema: i64,
    time: i64,
    actor: String,
    cause_stream: Option<String>,
    cause_version: Option<i64>,
    #[serde(with = "archive::text")]
    facts: Vec<u8>,
    codec: i64,
    #[serde(with = "archive::optional_bytes")]
    content: Option<Vec<u8>>,
    #[serde(with = "archive::optional_bytes")]
    salt: Option<Vec<u8>>,
    #[serde(with = "archive::optional_bytes")]
    commitment: Option<Vec<u8>>,
    #[serde(with = "archive::digest")]
    hash: Vec<u8>,
}

impl Record {
    pub(crate) fn gaps(&self) -> Vec<kiroku_schemas::events::Gap> {
        crate::deletion::gaps_in(&self.kind, &self.facts)
    }

    /// Makes the row that follows `head`, and moves `head` on to it.
    pub(crate) fn seal(
        stream: &StreamId,
        head: &mut Head,
        event: NewEvent,
    ) -> Result<Self, StoreError> {
        let NewEvent { time, actor, cause, payload } = event;
        let (codec, content, salt) = match payload.content {
            Content::Present(plain) => {
                let salt = rand::random::<[u8; SALT_BYTES]>().to_vec();
                let (codec, stored) = codec::pack(plain)?;
                (codec, Some(stored), Some(salt))
            }
            Content::Absent | Content::Erased => (PLAIN, None, None),
        };
        let mut record = Self {
            stream: stream.clone(),
            version: head.version.next().0.into(),
            kind: payload.kind,
            schema: payload.schema.into(),
            time: time.0,
            actor: actor.to_string(),
            cause_version: cause.as_ref().map(|cause| cause.version.0.into()),
            cause_stream: cause.filter(|cause| cause.stream != *stream).map(|cause| cause.stream.0),
            facts: payload.facts,
            codec,
            content,
            salt,
            commitment: None,
            hash: vec![],
        };
        *head = Head { version: head.version.next(), hash: record.hash_after(head.hash) };
        record.hash = head.hash.0.to_vec();
        Ok(record)
    }

    pub(crate) fn from_row(mut row: Row) -> Self {
        Self {
            stream: StreamId(row.text()),
            version: row.integer(),
            kind: row.text(),
            schema: row.integer(),
            time: row.integer(),
            actor: row.text(),
            cause_stream: row.optional_text(),
            cause_version: row.optional_integer(),
            facts: row.bytes(),
            codec: row.integer(),
            content: row.optional_bytes(),
            salt: row.optional_bytes(),
            commitment: row.optional_bytes(),
            hash: row.bytes(),
        }
    }

    pub(crate) fn into_values(self) -> [Value; COLUMN_COUNT] {
        [
            self.stream.0.into(),
            self.version.into(),
            self.kind.into(),
            self.schema.into(),
            self.time.into(),
            self.actor.into(),
            self.cause_stream.into(),
            self.cause_version.into(),
            lossy(self.facts).into(),
            self.codec.into(),
            self.content.into(),
            self.salt.into(),
            self.commitment.into(),
            self.hash.into(),
        ]
    }

    /// What its content takes once it is read.
    pub fn content_bytes(&self) -> usize {
        self.content
            .as_ref()
            .map_or(0, |it| codec::inflated_size(self.codec, it).unwrap_or(it.len()))
    }

    /// Whether this row is, to the byte, what was appended after the event with hash `previous`.
    pub(crate) fn follows(&self, previous: Digest) -> bool {
        let whole = matches!(
            (&self.content, &self.salt, &self.commitment),
            (Some(_), Some(_), None) | (None, None, _)
        );
        whole && self.hash == self.hash_after(previous).0
    }

    /// What the hash covers in place of the content. The salt keeps it from confirming a guess.
    pub(crate) fn commitment(&self) -> Option<Vec<u8>> {
        let Some(content) = &self.content else { return self.commitment.clone() };
        let fields = [Some(&b"kiroku content 1"[..]), self.salt.as_deref(), Some(content)];
        Some(hash_fields(&fields).0.to_vec())
    }

    fn hash_after(&self, previous: Digest) -> Digest {
        hash_fields(&[
            Some(b"kiroku event 1"),
            Some(&previous.0),
            Some(self.stream.0.as_bytes()),
            Some(&self.version.to_le_bytes()),
            Some(self.kind.as_bytes()),
            Some(&self.schema.to_le_bytes()),
            Some(&self.time.to_le_bytes()),
            Some(self.actor.as_bytes()),
            self.cause_stream.as_deref().map(str::as_bytes),
            self.cause_version.map(i64::to_le_bytes).as_ref().map(|bytes| bytes.as_slice()),
            Some(&self.facts),
            Some(&self.codec.to_le_bytes()),
            self.commitment().as_deref(),
        ])
    }

    pub(crate) fn into_event(self) -> StoredEvent {
        let version = |number| Version(u32::try_from(number).unwrap_or(0));
        let content = match (self.content, self.commitment) {
            (Some(stored), _) => Content::Present(codec::unpack(self.codec, stored)),
            (None, Some(_)) => Content::Erased,
            (None, None) => Content::Absent,
        };
        StoredEvent {
            version: version(self.version),
            time: Timestamp(self.time),
            actor: self.actor,
            cause: self.cause_version.map(|cause| EventRef {
                stream: self.cause_stream.map_or(self.stream, StreamId),
                version: version(cause),
            }),
            payload: Payload {
                kind: self.kind,
                schema: u32::try_from(self.schema).unwrap_or(u32::MAX),
                facts: self.facts,
                content,
            },
            hash: Digest(self.hash.try_into().unwrap_or_default()),
        }
    }
}

/// Each field goes in behind its length, so that no two lists of fields give the same bytes.
fn hash_fields(fields: &[Option<&[u8]>]) -> Digest {
    // Most fields are a few bytes, and a call of the hasher for each would cost more than the hashing.
    let mut bytes = Vec::with_capacity(fields.iter().map(|it| 8 + it.map_or(0, <[u8]>::len)).sum());
    for field in fields {
        bytes.extend_from_slice(&field.map_or(u64::MAX, |it| it.len() as u64).to_le_bytes());
        bytes.extend_from_slice(field.unwrap_or_default());
    }
    blake3::hash(&bytes).into()
}
