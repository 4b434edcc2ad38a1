//! Discord's REST API, and its messages.

mod listen;

use async_trait::async_trait;
use kiroku_api::Error;
use kiroku_schemas::Timestamp;
use kiroku_schemas::chat::{Address, Attachment, Audience, Inbound, Names, Platform};
use reqwest::Method;
use reqwest::multipart::Form;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Setup;
use crate::adapter::{Adapter, File, Outgoing, Traits};
use crate::api::{Api, Fault, FaultKind, TRANSFER_TIMEOUT, seconds};
use crate::connection::Port;
use crate::markup::{Marks, Piece, utf16_length};

const SUPPRESS_EMBEDS: u32 = 1 << 2;

pub(crate) const MARKS: Marks = Marks {
    bold: "**",
    italic: "*",
    struck: "~~",
    names_language: true,
    escape_prose: |text| {
        let escape = |word: &str| {
            let start = ["http://", "https://"].into_iter().filter_map(|it| word.find(it)).min();
            let (words, url) = word.split_at(start.unwrap_or(word.len()));
            let marked =
                |it: char| "\\*_~`|<>#[]".contains(it).then_some('\\').into_iter().chain([it]);
            words.chars().flat_map(marked).collect::<String>() + &url.replace('`', "%60")
        };
        text.split_inclusive(char::is_whitespace).map(escape).collect()
    },
    escape_code: str::to_owned,
    link: |text, url| if text == url { url.to_owned() } else { format!("[{text}]({url})") },
};

pub(super) struct Discord {
    api: Api,
    token: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    id: String,
    r#type: u8,
    channel_id: String,
    guild_id: Option<String>,
    author: User,
    content: String,
    timestamp: Option<Timestamp>,
    mentions: Vec<User>,
    attachments: Vec<Stored>,
    referenced_message: Option<Box<Message>>,
    message_snapshots: Vec<Forwarded>,
    sticker_items: Vec<Value>,
    poll: Option<Value>,
}

#[derive(Deserialize)]
struct Forwarded {
    message: Message,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    id: String,
    username: String,
    bot: bool,
}

#[derive(Deserialize)]
struct Stored {
    filename: String,
    url: String,
}

impl Message {
    /// Types other than these two are Discord's own notes, such as of a pin.
    fn inbound(mut self, me: &str, is_private: bool) -> Option<Inbound> {
        let mut forwarded = self.message_snapshots.pop().map(|it| it.message);
        self.attachments.extend(forwarded.iter_mut().flat_map(|it| it.attachments.drain(..)));
        let quoted = forwarded.or(self.referenced_message.map(|it| *it));
        let unreadable =
            self.sticker_items.first().map(|_| "sticker").or(self.poll.map(|_| "poll"));
        [0, 19].contains(&self.r#type).then(|| Inbound {
            id: self.id,
            // A thread is a channel of its own.
            address: Address { platform: Platform::Discord, chat: self.channel_id, thread: None },
            sender: self.author.id,
            names: Names { user: self.author.username, chat: String::new() },
            audience: Audience::of(is_private, self.mentions.iter().any(|it| it.id == me)),
            is_from_bot: self.author.bot,
            sent_at: self.timestamp,
            text: self.content.replace(&format!("<@{me}>"), "").replace(&format!("<@!{me}>"), ""),
            files: self
                .attachments
                .into_iter()
                .map(|it| Attachment { name: it.filename, handle: it.url })
                .collect(),
            quote: quoted.map(|it| it.content),
            unreadable: unreadable.map(str::to_owned),
        })
    }
}

fn body(Outgoing { text, buttons, .. }: Outgoing<'_>, key: Option<&str>) -> Value {
    let button = |(label, command): &(_, _)| json!({ "type": 2, "style": 2, "label": label, "custom_id": command });
    let row = buttons.first().map(
        |_| json!({ "type": 1, "components": buttons.iter().map(button).collect::<Vec<_>>() }),
    );
    let mut body = json!({ "content": MARKS.render(text), "allowed_mentions": { "parse": [] }, "flags": SUPPRESS_EMBEDS, "components": Vec::from_iter(row) });
    if let Some((object, key)) = body.as_object_mut().zip(key) {
        object
            .extend([("nonce".to_owned(), key.into()), ("enforce_nonce".to_owned(), true.into())]);
    }
    body
}

impl Discord {
    pub(super) fn new(setup: &Setup<'_>) -> Result<Self, Error> {
        let token = setup.token("DISCORD_BOT_TOKEN")?;
        let mut api = Api::new(
            setup.url("https://discord.com/api/v10"),
            Some(format!("Bot {token}")),
            |body| {
                let wait = seconds(body.get("retry_after")?.as_f64()?);
                let is_global = body.get("global") == Some(&Value::Bool(true));
                Some(if is_global {
                    FaultKind::ThrottledEverywhere(wait)
                } else {
                    FaultKind::Throttled(wait)
                })
            },
        )?;
        api.user_agent = Some(concat!("DiscordBot (kiroku, ", env!("CARGO_PKG_VERSION"), ")"));
        Ok(Self { api, token })
    }
}

#[async_trait]
impl Adapter for Discord {
    fn traits(&self) -> Traits {
        Traits { limit: 2000, takes_key: true, edits: true }
    }

    fn size(&self, text: &[Piece]) -> usize {
        utf16_length(&MARKS.render(text))
    }

    async fn listen(&self, port: &Port) -> Result<(), Fault> {
        self.keep_listening(port).await
    }

    async fn send(&self, message: Outgoing<'_>) -> Result<String, Fault> {
        let request = self
            .api
            .post(&["channels", &message.to.chat, "messages"])
            .json(&body(message, Some(message.key)));
        Ok(self.api.json::<Message>(request).await?.id)
    }

    async fn edit(&self, id: &str, message: Outgoing<'_>) -> Result<(), Fault> {
        self.api
            .done(
                self.api
                    .request(Method::PATCH, &["channels", &message.to.chat, "messages", id])
                    .json(&body(message, None)),
            )
            .await
    }

    async fn delete(&self, id: &str, from: &Address) -> Result<(), Fault> {
        self.api
            .done(self.api.request(Method::DELETE, &["channels", &from.chat, "messages", id]))
            .await
    }

    async fn upload(&self, to: &Address, file: &File, key: &str) -> Result<(), Fault> {
        let payload = body(Outgoing { to, text: &[], buttons: &[], key }, Some(key));
        let form =
            Form::new().text("payload_json", payload.to_string()).part("files[0]", file.part()?);
        self.api
            .done(
                self.api
                    .post(&["channels", &to.chat, "messages"])
                    .multipart(form)
                    .timeout(TRANSFER_TIMEOUT),
            )
            .await
    }

    async fn download(&self, file: &Attachment) -> Result<Vec<u8>, Fault> {
        let url = self.api.own_url(&file.handle, &["discordapp.com", "discordapp.net"])?;
        self.api.bytes(self.api.client.get(url).timeout(TRANSFER_TIMEOUT)).await
    }

    async fn show_typing(&self, to: &Address) -> Result<(), Fault> {
        self.api.done(self.api.post(&["channels", &to.chat, "typing"]).json(&json!({}))).await
    }
}
