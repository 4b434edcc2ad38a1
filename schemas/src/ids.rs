//! Typed identifiers.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

macro_rules! id {
    ($(#[$meta:meta])* $name:ident($inner:ty)) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = <$inner as FromStr>::Err;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }
    };
}

id! {
    /// A run: a time-ordered UUID, which also names its stream.
    #[derive(Copy)]
    RunId(Uuid)
}

id! {
    /// One process that works on the log.
    #[derive(Copy)]
    NodeId(Uuid)
}

id! {
    /// A computer, by the name that its nodes go by.
    Machine(String)
}

id! {
    /// A run's container, instance or folder on the far side. Kiroku mints it before that is made.
    SandboxName(String)
}

id! {
    /// A random word left in a sandbox when it is made. Another one means another sandbox.
    Marker(String)
}

id! {
    /// An ordered sequence of events.
    StreamId(String)
}

id! {
    /// An event's place in its stream, from 1 and without gaps. An empty stream is at 0.
    #[derive(Copy, Default)]
    Version(u32)
}

id! {
    /// A tool call within its run, from 1. Kiroku mints these: a provider's ids can repeat.
    #[derive(Copy, Default)]
    CallId(u32)
}

id! {
    /// Whom a run works for, and whose memory it has. Whoever owns the home has none.
    UserId(String)
}

id! {
    /// Users who share their runs and schedules, and the limits under `[teams]`.
    TeamId(String)
}

id! {
    /// One user's side of a chat or of a thread in it: `PLATFORM:CHAT:THREAD:USER`.
    ChatId(String)
}

id! {
    /// A skill or a memory: `skill:NAME` or `memory:ID`, which also names its stream.
    LessonId(String)
}

impl LessonId {
    pub fn skill(name: &str) -> Self {
        Self(format!("skill:{name}"))
    }

    pub fn memory(id: &str) -> Self {
        Self(format!("memory:{id}"))
    }

    pub fn of(stream: &StreamId) -> Option<Self> {
        ["skill:", "memory:"]
            .iter()
            .any(|it| stream.0.starts_with(it))
            .then(|| Self(stream.0.clone()))
    }

    pub fn is_skill(&self) -> bool {
        self.0.starts_with("skill:")
    }

    /// A skill's name, or a memory's id.
    pub fn name(&self) -> &str {
        self.0.split_once(':').map_or(&self.0, |(_, name)| name)
    }

    pub fn stream(&self) -> StreamId {
        StreamId(self.0.clone())
    }
}

impl RunId {
    /// The length of [`RunId::short`].
    pub const SHORT_LEN: usize = 8;

    /// The end of the id. Its start is a time, and so is alike in neighbouring runs.
    pub fn short(&self) -> String {
        format!("{:08x}", self.0.as_u128() & 0xffff_ffff)
    }
}

impl From<RunId> for StreamId {
    fn from(run: RunId) -> Self {
        Self(run.to_string())
    }
}

impl Version {
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl CallId {
    pub fn plus(self, count: u32) -> Self {
        Self(self.0.saturating_add(count))
    }
}

/// Whether `name` may stand in the log's facts, which hold ids and never free text.
pub fn is_plain_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.chars().all(|it| it.is_alphanumeric() || "-_.".contains(it))
}

/// A BLAKE3 hash, written as 64 hexadecimal digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let hex = String::deserialize(deserializer)?;
        blake3::Hash::from_hex(hex).map(Self::from).map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for Digest {
    fn schema_name() -> Cow<'static, str> {
        "Digest".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "description": "A BLAKE3 hash.", "type": "string", "pattern": "^[0-9a-f]{64}$" })
    }
}
