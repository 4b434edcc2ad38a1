//! Chats, in no platform's terms.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::word;
use crate::{ChatId, Machine, RunId, Timestamp, UserId};

const MAX_ID_BYTES: usize = 255;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Platform {
    Telegram,
    Discord,
    Slack,
    Matrix,
    Signal,
    WhatsApp,
    QQ,
    WeCom,
}

impl Platform {
    pub const ALL: [Self; 8] = [
        Self::Telegram,
        Self::Discord,
        Self::Slack,
        Self::Matrix,
        Self::Signal,
        Self::WhatsApp,
        Self::QQ,
        Self::WeCom,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.to_string() == name)
    }

    pub fn user(self, id: &str) -> UserId {
        UserId(format!("{self}:{id}"))
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&word(self))
    }
}

fn is_id(text: &str) -> bool {
    (1..=MAX_ID_BYTES).contains(&text.len())
        && !text.contains(|it: char| it.is_control() || it.is_whitespace())
}

/// Where a message goes. It is written `PLATFORM:CHAT`, or `PLATFORM:CHAT#THREAD`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Address {
    pub platform: Platform,
    pub chat: String,
    pub thread: Option<String>,
}

impl Address {
    fn is_sound(&self) -> bool {
        is_id(&self.chat) && self.thread.as_deref().is_none_or(is_id)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.platform, self.chat)?;
        self.thread.iter().try_for_each(|thread| write!(f, "#{thread}"))
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = text.split_once(':').and_then(|(platform, rest)| {
            let (chat, thread) = rest
                .split_once('#')
                .map_or((rest, None), |(chat, thread)| (chat, Some(thread.to_owned())));
            Some(Self { platform: Platform::named(platform)?, chat: chat.to_owned(), thread })
        });
        parsed
            .filter(Self::is_sound)
            .ok_or("a chat is written like telegram:12345, or slack:C123#THREAD")
    }
}

/// A message as an adapter hands it in. The press of a button is one whose text is the button's command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inbound {
    /// Unique in its chat, and the same each time that the platform delivers it.
    pub id: String,
    pub address: Address,
    pub sender: String,
    pub names: Names,
    pub audience: Audience,
    pub is_from_bot: bool,
    pub sent_at: Option<Timestamp>,
    pub text: String,
    pub files: Vec<Attachment>,
    /// The text that it replies to or forwards, which is not its sender's own.
    #[serde(default)]
    pub quote: Option<String>,
    /// What it is, such as `sticker`, if that is of a kind that cannot be read.
    #[serde(default)]
    pub unreadable: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Audience {
    /// The chat has only the sender and the agent.
    Private,
    /// It is in a group, and mentions or answers the agent.
    Addressed,
    Others,
}

impl Audience {
    pub fn of(is_private: bool, is_addressed: bool) -> Self {
        match (is_private, is_addressed) {
            (true, _) => Self::Private,
            (false, true) => Self::Addressed,
            (false, false) => Self::Others,
        }
    }
}

/// What people call themselves and their groups. Nothing is decided by these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Names {
    pub user: String,
    pub chat: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub name: String,
    /// What its adapter fetches it by.
    pub handle: String,
}

impl Inbound {
    /// Whether its ids are fit for the log's facts.
    pub fn is_sound(&self) -> bool {
        self.address.is_sound() && is_id(&self.id) && is_id(&self.sender)
    }

    pub fn has_nothing_to_read(&self) -> bool {
        self.text.trim().is_empty() && self.files.is_empty() && self.quote.is_none()
    }

    pub fn user(&self) -> UserId {
        self.address.platform.user(&self.sender)
    }

    /// Each user has a conversation of their own, in a group too, since it has their memory in it.
    pub fn chat_id(&self) -> ChatId {
        let Address { platform, chat, thread } = &self.address;
        let parts = [chat, thread.as_deref().unwrap_or_default(), &self.sender];
        // The first release has named streams so. A library would spell them otherwise.
        ChatId(format!(
            "{platform}:{}",
            parts.map(|it| it.replace('%', "%25").replace(':', "%3a")).join(":")
        ))
    }
}

/// How far someone who may talk is trusted.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Rank {
    /// They approve nothing.
    Guest,
    /// They approve what their own runs ask, and what the owner's runs ask in their chat.
    Member,
    /// They approve whatever is asked in their chat.
    Approver,
}

/// How a platform's connection is doing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConnectionObject {
    pub platform: Platform,
    /// Of the server that holds it.
    pub pid: Option<u32>,
    pub machine: Option<Machine>,
    /// When the platform last answered well.
    pub last_contact: Option<Timestamp>,
    /// What has gone wrong since.
    pub error: Option<String>,
}

impl ConnectionObject {
    pub fn is_well(&self) -> bool {
        self.pid.is_some() && self.last_contact.is_some() && self.error.is_none()
    }
}

impl fmt::Display for ConnectionObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.last_contact {
            Some(time) => write!(f, "last good contact at {time}")?,
            None => f.write_str("no contact yet")?,
        }
        match (self.pid, &self.error) {
            (None, _) => f.write_str("; no server holds it, and `kiroku serve` would"),
            (_, Some(error)) => write!(f, "; it is being tried again: {error}"),
            (Some(pid), None) => write!(f, "; process {pid} holds it"),
        }
    }
}

/// Someone who has asked to be paired, or has been.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PairingObject {
    pub user: UserId,
    pub name: String,
    pub paired: bool,
    /// Of their code, while it waits.
    pub expires_at: Option<Timestamp>,
    /// The ids of the schedules that were paused with it. Only the answer to a revocation has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paused_schedules: Vec<String>,
}

/// One user's side of a chat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChatObject {
    pub id: ChatId,
    pub address: Address,
    pub user: UserId,
    pub is_group: bool,
    pub names: Names,
    /// Its present conversation.
    pub run: Option<RunId>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

/// Something that was said in a chat's conversation, or asked of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChatEntry {
    pub kind: ChatEntryKind,
    pub chat: ChatId,
    /// The run's id, `@` and the event's version.
    pub id: String,
    pub text: String,
    /// The media types of its images.
    pub images: Vec<String>,
    pub time: Timestamp,
}

/// An answer's line that begins so names a file to send.
pub const MEDIA: &str = "MEDIA:";
/// A prompt's line that begins so names one that has come, and ends in `]`.
pub const ATTACHED: &str = "[Attached, and saved in the workspace: ";

impl ChatEntry {
    /// Of its files, from its run's workspace.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.text.lines().map(str::trim).filter_map(|it| {
            it.strip_prefix(MEDIA).or_else(|| it.strip_prefix(ATTACHED)?.strip_suffix(']'))
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChatEntryKind {
    Prompt,
    Answer,
    ApprovalRequested,
    ApprovalResolved,
}
