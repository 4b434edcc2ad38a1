//! Chats on the platforms of the gateway, and slash commands.

use kiroku_schemas::api::RunObject;
use kiroku_schemas::chat::{ChatEntry, ChatObject, ConnectionObject, PairingObject};
use kiroku_schemas::commands::CommandReply;
use kiroku_schemas::delivery::DeliveryStatus;
use kiroku_schemas::{ChatId, RunId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::operation::operations;

operations! {
    trait Chats;

    /// Carry out a slash command, or say what the caller is to do about it
    POST "/v1/commands", Read:
    fn run_command(command: NewCommand as Body) -> CommandReply as Json;

    /// How each chat platform's connection is doing
    GET "/v1/gateway", ReadServer:
    fn list_connections() -> Vec<ConnectionObject> as Json;

    /// List the chats that the agent has been talked to in, the last active first
    GET "/v1/gateway/chats", Administer:
    fn list_chats() -> Vec<ChatObject> as Json;

    /// Read what has been said in a chat's present conversation
    GET "/v1/gateway/chats/{id}", Administer:
    fn chat_messages(chat: String as Path) -> Vec<ChatEntry> as Json;

    /// Read what has been said in chats since a cursor
    GET "/v1/gateway/events", Administer:
    fn chat_events(query: ChatEventQuery as Query) -> ChatEvents as Json;

    /// Send words of your own to a chat
    POST "/v1/gateway/messages", Administer:
    fn send_to_chat(new: NewChatMessage as Body) -> SentMessage as Json;

    /// List who is paired, or waits to be
    GET "/v1/gateway/users", Administer:
    fn list_pairings() -> Vec<PairingObject> as Json;

    /// Let in whoever was given this code
    POST "/v1/gateway/users", Administer:
    fn pair(code: PairingCode as Body) -> PairingObject as Json;

    /// Take a pairing back
    DELETE "/v1/gateway/users/{id}", Administer:
    fn unpair(user: String as Path) -> PairingObject as Json;

    /// Have a chat hear when a run is blocked, done or failed
    POST "/v1/runs/{id}/watchers", Administer:
    fn watch_run(run: String as Path, watcher: NewWatcher as Body) -> RunObject as Json;
}

/// What someone has typed in a conversation.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCommand {
    pub text: String,
    /// The conversation's, once it has one.
    pub run: Option<RunId>,
    /// The one that they have chosen for its next turn.
    pub model: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChatEventQuery {
    #[serde(default)]
    pub after: i64,
    pub chat: Option<ChatId>,
    /// 100 by default, and 1,000 at most.
    pub limit: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChatEvents {
    /// Each with its cursor.
    pub events: Vec<(i64, ChatEntry)>,
    /// The log has been read up to here.
    pub next: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewChatMessage {
    /// Such as `telegram:12345`.
    pub chat: String,
    pub text: String,
}

/// As it stands after a short wait.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SentMessage {
    pub id: String,
    pub status: DeliveryStatus,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PairingCode {
    pub code: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewWatcher {
    /// Such as `telegram:12345`.
    pub chat: String,
}
