//! The tools through which clients reach chats. Their names, arguments and results are Hermes Agent's.

use std::time::Duration;

use kiroku_api::{ChatEventQuery, ChatEvents, Error, NewAnswer, NewChatMessage, SentMessage};
use kiroku_schemas::ChatId;
use kiroku_schemas::chat::{ChatEntry, ChatEntryKind, ChatObject};
use kiroku_schemas::delivery::DeliveryStatus;
use kiroku_schemas::events::Decision;
use kiroku_schemas::text::clip;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::Client;
use super::tools::{MAX_PAGE, Outcome, Tool, found, open_requests, tool};

const POLL: Duration = Duration::from_millis(200);

pub(super) fn tools() -> [Tool; 10] {
    [
        tool("conversations_list", conversations_list),
        tool("conversation_get", conversation_get),
        tool("messages_read", messages_read),
        tool("attachments_fetch", attachments_fetch),
        tool("events_poll", events_poll),
        tool("events_wait", events_wait),
        tool("messages_send", messages_send),
        tool("channels_list", channels_list),
        tool("permissions_list_open", permissions_list_open),
        tool("permissions_respond", permissions_respond),
    ]
}

fn page(limit: Option<i64>, usual: i64) -> usize {
    usize::try_from(limit.unwrap_or(usual).clamp(1, MAX_PAGE.into())).unwrap_or(1)
}

fn first_characters(text: &str, count: usize) -> String {
    text.chars().take(count).collect()
}

impl Client {
    async fn chats(&self, platform: Option<&str>) -> Result<Vec<ChatObject>, Error> {
        let mut chats = self.api().list_chats().await?;
        chats.retain(|it| {
            platform.is_none_or(|name| name.eq_ignore_ascii_case(&it.address.platform.to_string()))
        });
        Ok(chats)
    }

    async fn chat(&self, key: &ChatId) -> Result<ChatObject, Error> {
        let unknown = || {
            Error::not_found(format!(
                "there is no conversation `{}`; conversations_list has them",
                clip(&key.0, 100)
            ))
        };
        self.chats(None).await?.into_iter().find(|it| it.id == *key).ok_or_else(unknown)
    }

    async fn messages(&self, key: &ChatId) -> Result<Vec<ChatEntry>, Error> {
        let mut all = self.api().chat_messages(self.chat(key).await?.id.0).await?;
        all.retain(|it| role(it).is_some());
        Ok(all)
    }
}

fn role(chatter: &ChatEntry) -> Option<&'static str> {
    match chatter.kind {
        ChatEntryKind::Prompt => Some("user"),
        ChatEntryKind::Answer => Some("assistant"),
        ChatEntryKind::ApprovalRequested | ChatEntryKind::ApprovalResolved => None,
    }
}

fn chat_type(chat: &ChatObject) -> &'static str {
    if chat.is_group { "group" } else { "dm" }
}

fn display_name(chat: &ChatObject) -> &str {
    [&chat.names.chat, &chat.names.user]
        .into_iter()
        .find(|it| !it.is_empty())
        .unwrap_or(&chat.address.chat)
}

fn conversation(chat: &ChatObject) -> Value {
    json!({
        "session_key": chat.id, "session_id": chat.run, "platform": chat.address.platform, "chat_type": chat_type(chat),
        "display_name": display_name(chat), "chat_name": chat.names.chat, "user_name": chat.names.user,
        "chat_id": chat.address.chat, "thread_id": chat.address.thread, "created_at": chat.created_at, "updated_at": chat.updated_at,
    })
}

/// List the conversations in chats, the newest first.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ConversationsList {
    platform: Option<String>,
    limit: Option<i64>,
    /// A part of a name.
    search: Option<String>,
}

async fn conversations_list(
    client: Client,
    ConversationsList { platform, limit, search }: ConversationsList,
) -> Outcome {
    let (chats, search) =
        (client.chats(platform.as_deref()).await?, search.unwrap_or_default().to_lowercase());
    let fits = |it: &&ChatObject| {
        [&it.id.0, &it.names.user, &it.names.chat]
            .iter()
            .any(|name| name.to_lowercase().contains(&search))
    };
    let conversations: Vec<_> =
        chats.iter().filter(fits).take(page(limit, 50)).map(conversation).collect();
    found(json!({ "count": conversations.len(), "conversations": conversations }), None)
}

/// Get one conversation, with its tokens.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ConversationGet {
    session_key: ChatId,
}

async fn conversation_get(
    client: Client,
    ConversationGet { session_key }: ConversationGet,
) -> Outcome {
    let chat = client.chat(&session_key).await?;
    let (mut object, usage) = match chat.run {
        Some(run) => (conversation(&chat), client.run(run).await?.usage),
        None => (conversation(&chat), Default::default()),
    };
    let tokens = [
        ("input_tokens", usage.input_tokens),
        ("output_tokens", usage.output_tokens),
        ("total_tokens", usage.total()),
    ];
    if let Some(fields) = object.as_object_mut() {
        fields.extend(tokens.map(|(name, number)| (name.to_owned(), number.into())));
    }
    found(object, chat.run)
}

/// Read a conversation's newest messages.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct MessagesRead {
    session_key: ChatId,
    limit: Option<i64>,
}

async fn messages_read(
    client: Client,
    MessagesRead { session_key, limit }: MessagesRead,
) -> Outcome {
    let all = client.messages(&session_key).await?;
    let message = |it: &ChatEntry| json!({ "id": it.id, "role": role(it), "content": first_characters(&it.text, 2000), "timestamp": it.time });
    let messages: Vec<_> =
        all.iter().skip(all.len().saturating_sub(page(limit, 50))).map(message).collect();
    found(
        json!({ "session_key": session_key, "count": messages.len(), "total_in_session": all.len(), "messages": messages }),
        None,
    )
}

/// List the images and files of one message.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AttachmentsFetch {
    session_key: ChatId,
    message_id: String,
}

async fn attachments_fetch(
    client: Client,
    AttachmentsFetch { session_key, message_id }: AttachmentsFetch,
) -> Outcome {
    let unknown = || {
        Error::not_found(
            "that conversation has no such message; messages_read has their ids".to_owned(),
        )
    };
    let message = client
        .messages(&session_key)
        .await?
        .into_iter()
        .find(|it| it.id == message_id)
        .ok_or_else(unknown)?;
    let files = message.paths().map(|path| json!({ "type": "media", "path": path }));
    let attachments: Vec<_> = files
        .chain(message.images.iter().map(|it| json!({ "type": "image", "media_type": it })))
        .collect();
    found(
        json!({ "message_id": message_id, "count": attachments.len(), "attachments": attachments }),
        None,
    )
}

fn event((cursor, it): &(i64, ChatEntry)) -> Value {
    let kind = match it.kind {
        ChatEntryKind::Prompt | ChatEntryKind::Answer => "message",
        ChatEntryKind::ApprovalRequested => "approval_requested",
        ChatEntryKind::ApprovalResolved => "approval_resolved",
    };
    json!({
        "cursor": cursor, "type": kind, "session_key": it.chat, "role": role(it),
        "content": first_characters(&it.text, 500), "timestamp": it.time, "message_id": it.id,
    })
}

/// Get what has happened in chats since a cursor.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EventsPoll {
    #[serde(default)]
    after_cursor: i64,
    session_key: Option<ChatId>,
    limit: Option<i64>,
}

async fn events_poll(
    client: Client,
    EventsPoll { after_cursor, session_key, limit }: EventsPoll,
) -> Outcome {
    let query = ChatEventQuery {
        after: after_cursor,
        chat: session_key,
        limit: page(limit, 20).try_into().ok(),
    };
    let ChatEvents { events, next } = client.api().chat_events(query).await?;
    found(
        json!({ "events": events.iter().map(event).collect::<Vec<_>>(), "next_cursor": next }),
        None,
    )
}

/// Wait for the next thing to happen in chats after a cursor.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EventsWait {
    #[serde(default)]
    after_cursor: i64,
    session_key: Option<ChatId>,
    /// 30,000 by default, and 300,000 at most.
    timeout_ms: Option<u64>,
}

async fn events_wait(
    client: Client,
    EventsWait { mut after_cursor, session_key, timeout_ms }: EventsWait,
) -> Outcome {
    let deadline = tokio::time::Instant::now()
        + Duration::from_millis(timeout_ms.unwrap_or(30_000).min(300_000));
    loop {
        let query =
            ChatEventQuery { after: after_cursor, chat: session_key.clone(), limit: Some(1) };
        let ChatEvents { events, next } = client.api().chat_events(query).await?;
        if let Some(first) = events.first() {
            return found(json!({ "event": event(first) }), None);
        } else if tokio::time::Instant::now() >= deadline
            || client.given_up.is_cancelled()
            || client.host.closing().is_cancelled()
        {
            return found(json!({ "event": null, "reason": "timeout" }), None);
        }
        after_cursor = next;
        tokio::time::sleep(POLL).await;
    }
}

/// Send a message to a chat.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct MessagesSend {
    /// `platform:chat_id`, as channels_list has it.
    target: String,
    message: String,
}

async fn messages_send(client: Client, MessagesSend { target, message }: MessagesSend) -> Outcome {
    let SentMessage { id, status, error } =
        client.api().send_to_chat(NewChatMessage { chat: target, text: message }).await?;
    found(
        json!({ "success": status != DeliveryStatus::Failed, "id": id, "status": status, "error": error }),
        None,
    )
}

/// List the chats that messages can be sent to.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ChannelsList {
    platform: Option<String>,
}

async fn channels_list(client: Client, ChannelsList { platform }: ChannelsList) -> Outcome {
    let (mut chats, mut seen) =
        (client.chats(platform.as_deref()).await?, std::collections::BTreeSet::new());
    chats.retain(|it| seen.insert(it.address.to_string()));
    let channel = |it: &ChatObject| json!({ "target": it.address.to_string(), "platform": it.address.platform, "name": display_name(it), "chat_type": chat_type(it) });
    found(
        json!({ "count": chats.len(), "channels": chats.iter().map(channel).collect::<Vec<_>>() }),
        None,
    )
}

/// List the calls that wait for approval.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PermissionsListOpen {}

async fn permissions_list_open(client: Client, _: PermissionsListOpen) -> Outcome {
    let approvals = open_requests(&client).await?;
    found(json!({ "count": approvals.len(), "approvals": approvals }), None)
}

/// Pass on the user's decision about one of them.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PermissionsRespond {
    id: String,
    decision: Permission,
}

#[derive(Clone, Copy, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Permission {
    AllowOnce,
    AllowAlways,
    Deny,
}

async fn permissions_respond(
    client: Client,
    PermissionsRespond { id, decision: permission }: PermissionsRespond,
) -> Outcome {
    let decision = match permission {
        Permission::AllowOnce => Decision::Approve,
        Permission::AllowAlways => Decision::Always,
        Permission::Deny => Decision::Deny,
    };
    let run = client
        .answer(id.clone(), NewAnswer { decision: Some(decision), text: String::new() })
        .await?
        .id;
    found(json!({ "resolved": true, "approval_id": id, "decision": permission }), Some(run))
}
