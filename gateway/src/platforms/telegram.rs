//! Telegram's Bot API, by long polling. Asking for a later offset is what acknowledges an update.

use std::time::Duration;

use async_trait::async_trait;
use kiroku_api::Error;
use kiroku_schemas::Timestamp;
use kiroku_schemas::chat::{Address, Attachment, Audience, Inbound, Names, Platform};
use kiroku_schemas::text::with_insertions;
use reqwest::multipart::Form;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Setup;
use crate::adapter::{Adapter, File, Outgoing, Traits};
use crate::api::{Api, Fault, FaultKind, LONG_POLL, TRANSFER_TIMEOUT, seconds, understood};
use crate::connection::Port;
use crate::markup::{Emphasis, Piece, Style, spelled_out, utf16_length};

const LIMIT: usize = 4096;
/// Further ones are dropped without a word.
const MAX_ENTITIES: usize = 100;
const UNREADABLE: [&str; 9] =
    ["checklist", "contact", "dice", "game", "location", "poll", "sticker", "story", "video_note"];

pub(super) struct Telegram {
    api: Api,
    /// The part of each path that has the token.
    bot: String,
}

#[derive(Deserialize)]
struct Answer<T> {
    result: T,
}

#[derive(Deserialize)]
struct Update {
    message: Option<Message>,
    callback_query: Option<Press>,
}

#[derive(Deserialize)]
struct Press {
    id: String,
    from: User,
    message: Message,
    data: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    message_id: i64,
    message_thread_id: Option<i64>,
    is_topic_message: bool,
    date: i64,
    chat: Chat,
    from: Option<User>,
    #[serde(alias = "caption")]
    text: String,
    #[serde(alias = "caption_entities")]
    entities: Vec<Entity>,
    reply_to_message: Option<Box<Message>>,
    /// The part of that which its sender has picked.
    quote: Option<Box<Message>>,
    /// One picture in several sizes, the largest last.
    photo: Vec<Stored>,
    document: Option<Stored>,
    #[serde(alias = "audio", alias = "video")]
    voice: Option<Stored>,
    #[serde(flatten)]
    other_fields: serde_json::Map<String, Value>,
}

/// It counts in UTF-16.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entity {
    offset: usize,
    length: usize,
    url: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chat {
    id: i64,
    r#type: String,
    title: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct User {
    id: i64,
    is_bot: bool,
    first_name: String,
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    file_id: String,
    file_name: Option<String>,
    file_path: String,
}

impl Message {
    /// With the address of each link after its words.
    fn spelled_out(&self) -> String {
        let units: Vec<_> = self.text.encode_utf16().collect();
        let link = |Entity { offset, length, url }: &Entity| {
            let url = url.as_ref()?;
            Some((
                String::from_utf16(units.get(..offset.checked_add(*length)?)?).ok()?.len(),
                format!(" ({url})"),
            ))
        };
        let links: Vec<_> = self.entities.iter().filter_map(link).collect();
        with_insertions(&self.text, links.iter().map(|(at, url)| (*at, url.as_str())).collect())
    }

    fn inbound(mut self, me: &User) -> Option<Inbound> {
        self.text = self.spelled_out();
        let quote =
            self.quote.as_ref().or(self.reply_to_message.as_ref()).map(|it| it.spelled_out());
        let unreadable = UNREADABLE.into_iter().find(|kind| self.other_fields.contains_key(*kind));
        let (from, handle) = (self.from?, format!("@{}", me.username.to_ascii_lowercase()));
        let ends_there = |at: &usize| {
            !self
                .text
                .get(at + handle.len()..)
                .unwrap_or_default()
                .starts_with(|it: char| it.is_ascii_alphanumeric() || it == '_')
        };
        let mention = self
            .text
            .to_ascii_lowercase()
            .match_indices(&handle)
            .map(|(at, _)| at)
            .find(ends_there);
        let is_own_command =
            self.text.starts_with('/') && !self.text.split_whitespace().next()?.contains('@');
        let answers_me =
            self.reply_to_message.and_then(|it| it.from).is_some_and(|it| it.id == me.id);
        if let Some(at) = mention {
            self.text.replace_range(at..at + handle.len(), "");
        }
        let files =
            [(self.photo.pop(), "photo.jpg"), (self.document, "file"), (self.voice, "recording")];
        let attachment = |(file, usual): (Option<Stored>, &str)| {
            file.map(|it| Attachment {
                name: it.file_name.unwrap_or(usual.to_owned()),
                handle: it.file_id,
            })
        };
        Some(Inbound {
            // Another bot's numbers for the same chat start anew.
            id: format!("{}-{}", me.id, self.message_id),
            address: Address {
                platform: Platform::Telegram,
                chat: self.chat.id.to_string(),
                thread: self
                    .message_thread_id
                    .filter(|_| self.is_topic_message)
                    .map(|it| it.to_string()),
            },
            sender: from.id.to_string(),
            names: Names { user: from.first_name, chat: self.chat.title },
            audience: Audience::of(
                self.chat.r#type == "private",
                mention.is_some() || is_own_command || answers_me,
            ),
            is_from_bot: from.is_bot,
            sent_at: (self.date > 0).then(|| Timestamp(self.date.saturating_mul(1000))),
            text: self.text,
            files: files.into_iter().filter_map(attachment).collect(),
            quote,
            unreadable: unreadable.map(|kind| kind.replace('_', " ")),
        })
    }
}

/// The text and its entities. Those need no escaping, so no text can be malformed.
fn render(pieces: &[Piece]) -> (String, Vec<Value>) {
    let (mut whole, mut entities, mut offset) = (String::new(), vec![], 0);
    for piece @ Piece { text, style } in pieces {
        let (text, kinds) = match style {
            Style::Code => (text.clone(), vec![json!({ "type": "code" })]),
            Style::Block(language) => {
                (text.clone(), vec![json!({ "type": "pre", "language": language })])
            }
            Style::Prose(Emphasis { bold, italic, struck, link }) => {
                let on = [(bold, "bold"), (italic, "italic"), (struck, "strikethrough")]
                    .into_iter()
                    .filter(|it| *it.0);
                // Telegram refuses a link to a host such as `localhost`.
                let has_domain = |url: &&String| {
                    reqwest::Url::parse(url)
                        .is_ok_and(|it| it.host_str().is_some_and(|host| host.contains('.')))
                };
                let link = link.as_ref().filter(has_domain);
                let text = if link.is_some() { text.clone() } else { spelled_out(piece) };
                let link = link.map(|url| json!({ "type": "text_link", "url": url }));
                (
                    without_mentions(&text),
                    on.map(|(_, kind)| json!({ "type": kind })).chain(link).collect(),
                )
            }
        };
        let length = utf16_length(&text);
        entities.extend(
            kinds.into_iter().map(|kind| with(kind, json!({ "offset": offset, "length": length }))),
        );
        offset += length;
        whole += &text;
    }
    (whole, entities)
}

/// Telegram has no switch for them. An invisible joiner keeps `@name` from being one.
fn without_mentions(text: &str) -> String {
    let (mut safe, mut before) = (String::new(), ' ');
    for letter in text.chars() {
        safe.push(letter);
        safe.extend(
            (letter == '@' && !before.is_ascii_alphanumeric() && before != '/')
                .then_some('\u{2060}'),
        );
        before = letter;
    }
    safe
}

/// Telegram takes no `null`.
fn with(mut object: Value, more: Value) -> Value {
    if let (Some(object), Value::Object(more)) = (object.as_object_mut(), more) {
        object.extend(more);
        object.retain(|_, value| !value.is_null());
    }
    object
}

fn place(to: &Address) -> Value {
    let chat = to.chat.parse::<i64>().map_or(json!(to.chat), Value::from);
    with(
        json!({ "chat_id": chat }),
        json!({ "message_thread_id": to.thread.as_ref().and_then(|it| it.parse::<i64>().ok()) }),
    )
}

fn body(Outgoing { to, text, buttons, .. }: Outgoing<'_>) -> Value {
    let (text, entities) = render(text);
    let buttons: Vec<_> = buttons
        .iter()
        .map(|(label, command)| json!({ "text": label, "callback_data": command }))
        .collect();
    let keyboard = buttons.first().map(|_| json!({ "inline_keyboard": [buttons] }));
    // A preview would have Telegram fetch whatever URL a model has been talked into writing.
    let more = json!({ "text": text, "entities": entities.first().map(|_| &entities), "reply_markup": keyboard, "link_preview_options": { "is_disabled": true } });
    with(place(to), more)
}

impl Telegram {
    pub(super) fn new(setup: &Setup<'_>) -> Result<Self, Error> {
        let api = Api::new(setup.url("https://api.telegram.org"), None, |body| {
            if let Some(id) = body.pointer("/parameters/migrate_to_chat_id") {
                return id.as_i64().map(FaultKind::Moved);
            }
            Some(FaultKind::Throttled(seconds(body.pointer("/parameters/retry_after")?.as_f64()?)))
        })?;
        Ok(Self { api, bot: format!("bot{}", setup.token("TELEGRAM_BOT_TOKEN")?) })
    }

    async fn call<T: DeserializeOwned>(&self, method: &str, body: Value) -> Result<T, Fault> {
        Ok(self
            .api
            .json::<Answer<T>>(self.api.post(&[&self.bot, method]).json(&body))
            .await?
            .result)
    }

    async fn take(&self, update: Update, me: &User, port: &Port) -> Result<(), Fault> {
        port.receive(update.message.and_then(|it| it.inbound(me))).await?;
        let Some(Press { id, from, message, data }) = update.callback_query else { return Ok(()) };
        let pressed =
            Message { from: Some(from), text: data, date: 0, entities: vec![], ..message }
                .inbound(me);
        port.receive(pressed.map(|it| Inbound { id: format!("press-{id}"), ..it })).await?;
        // It only stops a spinner, and is refused once the press is old.
        let _ = self.call::<Value>("answerCallbackQuery", json!({ "callback_query_id": id })).await;
        Ok(())
    }
}

#[async_trait]
impl Adapter for Telegram {
    fn traits(&self) -> Traits {
        Traits { limit: LIMIT, takes_key: false, edits: true }
    }

    fn size(&self, text: &[Piece]) -> usize {
        let (text, entities) = render(text);
        utf16_length(&text).max(entities.len() * LIMIT / MAX_ENTITIES)
    }

    async fn listen(&self, port: &Port) -> Result<(), Fault> {
        // The token is part of the path, so one that is malformed is answered with 404.
        let blame_the_token = |fault: Fault| match fault.kind {
            FaultKind::Refused | FaultKind::Setup => {
                Fault::new(FaultKind::Setup, format!("the bot's token is refused; {}", fault.why))
            }
            _ => fault,
        };
        let me: User = self.call("getMe", json!({})).await.map_err(blame_the_token)?;
        let mut offset: Option<i64> = None;
        // The first poll does not wait, so that health is known at once.
        for wait in [0].into_iter().chain(std::iter::repeat(LONG_POLL.as_secs())) {
            let query = with(
                json!({ "timeout": wait, "allowed_updates": ["message", "callback_query"] }),
                json!({ "offset": offset }),
            );
            let poll =
                self.api.post(&[&self.bot, "getUpdates"]).json(&query).timeout(LONG_POLL * 2);
            let began = tokio::time::Instant::now();
            let updates = match self.api.json::<Answer<Vec<Value>>>(poll).await {
                // Another program has left it, and no poll works beside one.
                Err(fault) if fault.why.contains("webhook is active") => {
                    tracing::warn!("the bot had a webhook, which is removed");
                    return self.call::<Value>("deleteWebhook", json!({})).await.map(drop);
                }
                answer => answer?.result,
            };
            port.heard().await?;
            if updates.is_empty() && wait > 0 {
                // A proxy may not hold a poll.
                tokio::time::sleep_until(began + Duration::from_millis(100)).await;
            }
            for update in updates {
                let next =
                    update.get("update_id").and_then(Value::as_i64).map(|id| id.saturating_add(1));
                if let Some(update) = understood(update) {
                    self.take(update, &me, port).await?;
                }
                offset = next.or(offset);
            }
        }
        Ok(())
    }

    async fn send(&self, message: Outgoing<'_>) -> Result<String, Fault> {
        Ok(self.call::<Message>("sendMessage", body(message)).await?.message_id.to_string())
    }

    async fn edit(&self, id: &str, message: Outgoing<'_>) -> Result<(), Fault> {
        let more = json!({ "message_id": id.parse::<i64>().ok(), "message_thread_id": null });
        match self.call::<Value>("editMessageText", with(body(message), more)).await {
            Err(fault) if fault.why.contains("message is not modified") => Ok(()),
            edited => edited.map(drop),
        }
    }

    async fn delete(&self, id: &str, from: &Address) -> Result<(), Fault> {
        let message = json!({ "message_id": id.parse::<i64>().ok(), "message_thread_id": null });
        self.call::<Value>("deleteMessage", with(place(from), message)).await.map(drop)
    }

    /// A group takes 20 messages a minute, and edits count.
    fn time_between_edits(&self, to: &Address) -> Duration {
        Duration::from_secs(if to.chat.starts_with('-') { 4 } else { 1 })
    }

    async fn upload(&self, to: &Address, file: &File, _: &str) -> Result<(), Fault> {
        let (method, field) =
            if file.is_photo { ("sendPhoto", "photo") } else { ("sendDocument", "document") };
        let form = Form::new().text("chat_id", to.chat.clone()).part(field, file.part()?);
        let form = to
            .thread
            .iter()
            .fold(form, |form, thread| form.text("message_thread_id", thread.clone()));
        self.api
            .done(self.api.post(&[&self.bot, method]).multipart(form).timeout(TRANSFER_TIMEOUT))
            .await
    }

    async fn download(&self, file: &Attachment) -> Result<Vec<u8>, Fault> {
        let stored: Stored = self.call("getFile", json!({ "file_id": file.handle })).await?;
        let path: Vec<_> =
            ["file", &self.bot].into_iter().chain(stored.file_path.split('/')).collect();
        self.api.bytes(self.api.get(&path).timeout(TRANSFER_TIMEOUT)).await
    }

    async fn show_typing(&self, to: &Address) -> Result<(), Fault> {
        self.call::<Value>("sendChatAction", with(place(to), json!({ "action": "typing" })))
            .await
            .map(drop)
    }
}
