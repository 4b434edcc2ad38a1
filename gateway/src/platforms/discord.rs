//! Discord's gateway and REST API. It takes no acknowledgement, so the cursor has the session to
//! resume, and each channel's newest message in case that session is gone.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use kiroku_runtime::Error;
use kiroku_schemas::Timestamp;
use kiroku_schemas::chat::{Address, Attachment, Audience, Inbound, Names, Platform};
use reqwest::Method;
use reqwest::multipart::Form;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Setup;
use crate::adapter::{Adapter, File, Outgoing, Traits};
use crate::api::{Api, Fault, FaultKind, TRANSFER_TIMEOUT, seconds, understood};
use crate::connection::Port;
use crate::markup::{Marks, Piece, utf16_length};
use crate::socket::{Frame, Socket};

/// Messages in servers and in private. Those that address the bot have their text with no privileged intent.
const INTENTS: u32 = 1 << 9 | 1 << 12;
const SUPPRESS_EMBEDS: u32 = 1 << 2;
const MAX_CHANNELS: usize = 200;
const PAGE: usize = 100;
const MAX_PAGES: usize = 10;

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

#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    me: String,
    session: Option<Session>,
    sequence: Option<u64>,
    /// The id of each one's newest message to the bot, and whether it is private.
    channels: BTreeMap<String, (u64, bool)>,
}

#[derive(Serialize, Deserialize)]
struct Session {
    session_id: String,
    resume_gateway_url: String,
}

#[derive(Deserialize)]
struct Payload {
    op: u8,
    #[serde(default)]
    d: Value,
    s: Option<u64>,
    t: Option<String>,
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

#[derive(Deserialize)]
struct Press {
    id: String,
    token: String,
    channel_id: String,
    user: Option<User>,
    member: Option<Member>,
    data: Button,
}

#[derive(Deserialize)]
struct Member {
    user: User,
}

#[derive(Deserialize)]
struct Button {
    custom_id: String,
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

    /// Returns whether the cursor is worth saving.
    async fn take(
        &self,
        message: Message,
        is_private: bool,
        cursor: &mut Cursor,
        port: &Port,
    ) -> Result<bool, Fault> {
        let Some(inbound) = message
            .inbound(&cursor.me, is_private)
            .filter(|it| it.audience != Audience::Others && !it.is_from_bot)
        else {
            return Ok(false);
        };
        let (channel, newest) = (inbound.address.chat.clone(), inbound.id.parse().unwrap_or(0));
        let is_known = port.admits(&inbound.sender, false).await?;
        port.receive(Some(inbound)).await?;
        if is_known {
            let known = cursor.channels.entry(channel).or_insert((0, is_private));
            known.0 = known.0.max(newest);
        }
        let oldest = cursor
            .channels
            .values()
            .map(|it| it.0)
            .min()
            .filter(|_| cursor.channels.len() > MAX_CHANNELS);
        cursor.channels.retain(|_, it| Some(it.0) != oldest);
        Ok(is_known)
    }

    /// What has come while there was no session.
    async fn catch_up(&self, cursor: &mut Cursor, port: &Port) -> Result<(), Fault> {
        for (channel, (mut after, is_private)) in cursor.channels.clone() {
            let (mut pages, mut waits) = (0, 0..MAX_PAGES);
            while pages < MAX_PAGES {
                let page = self
                    .api
                    .get(&["channels", &channel, "messages"])
                    .query(&[("after", after), ("limit", PAGE as u64)]);
                let mut messages: Vec<Message> = match self.api.json::<Vec<Value>>(page).await {
                    Err(Fault { kind: FaultKind::Refused, .. }) => break,
                    Err(Fault { kind: FaultKind::Throttled(wait), .. })
                        if waits.next().is_some() =>
                    {
                        tokio::time::sleep(wait).await;
                        continue;
                    }
                    page => page?.into_iter().filter_map(understood).collect(),
                };
                messages.sort_by_key(|it| it.id.parse::<u64>().ok());
                pages = if messages.len() < PAGE { MAX_PAGES } else { pages + 1 };
                for message in messages {
                    after = message.id.parse().unwrap_or(after);
                    self.take(message, is_private, cursor, port).await?;
                }
            }
        }
        Ok(())
    }

    async fn dispatch(
        &self,
        name: &str,
        data: Value,
        cursor: &mut Cursor,
        port: &Port,
    ) -> Result<bool, Fault> {
        match name {
            "READY" => {
                cursor.me =
                    data.pointer("/user/id").and_then(Value::as_str).unwrap_or_default().to_owned();
                self.catch_up(cursor, port).await?;
                cursor.session = understood(data);
                Ok(true)
            }
            "MESSAGE_CREATE" if let Some(message) = understood::<Message>(data.clone()) => {
                let is_private = message.guild_id.is_none();
                self.take(message, is_private, cursor, port).await
            }
            "INTERACTION_CREATE"
                if let Some(Press { id, token, channel_id, user, member, data }) =
                    understood(data) =>
            {
                let (is_private, mentions) =
                    (member.is_none(), vec![User { id: cursor.me.clone(), ..User::default() }]);
                let author = member.map(|it| it.user).or(user).unwrap_or_default();
                let message = Message {
                    id: id.clone(),
                    channel_id,
                    author,
                    content: data.custom_id,
                    mentions,
                    ..Message::default()
                };
                port.receive(message.inbound(&cursor.me, is_private)).await?;
                // It only stops a spinner, and is refused after three seconds.
                let _ = self
                    .api
                    .done(
                        self.api
                            .post(&["interactions", &id, &token, "callback"])
                            .json(&json!({ "type": 6 })),
                    )
                    .await;
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    async fn converse(&self, cursor: &mut Cursor, port: &Port) -> Result<(), Fault> {
        let url = match &cursor.session {
            Some(session) => session.resume_gateway_url.clone(),
            None => self
                .api
                .json::<Value>(self.api.get(&["gateway", "bot"]))
                .await?
                .get("url")
                .and_then(Value::as_str)
                .unwrap_or_default()
                .to_owned(),
        };
        let opened =
            Socket::open(&self.api, &format!("{}/?v=10&encoding=json", url.trim_end_matches('/')))
                .await;
        let mut socket = opened.inspect_err(|_| cursor.session = None)?;
        let mut pace = Duration::from_secs(20);
        let (mut next_beat, mut is_acknowledged) = (tokio::time::Instant::now() + pace, false);
        loop {
            let frame = tokio::select! {
                biased;
                () = tokio::time::sleep_until(next_beat) => {
                    if !std::mem::take(&mut is_acknowledged) {
                        return Err(Fault::passing("Discord has stopped answering heartbeats"));
                    }
                    next_beat = tokio::time::Instant::now() + pace;
                    socket.send(json!({ "op": 1, "d": cursor.sequence })).await?;
                    continue;
                }
                frame = socket.next() => frame?,
            };
            let Payload { op, d, s, t } = match frame {
                Frame::Json(json) => serde_json::from_value(json)?,
                Frame::Other => continue,
                Frame::Closed(code @ (4004 | 4010..=4014)) => {
                    return Err(Fault::new(
                        FaultKind::Setup,
                        format!("Discord refuses the token or the intents ({code})"),
                    ));
                }
                Frame::Closed(code) => {
                    cursor.session.take_if(|_| matches!(code, 4007 | 4009));
                    return Err(Fault::passing(format!("Discord has closed the socket ({code})")));
                }
            };
            match op {
                0 => {
                    let is_worth_saving =
                        self.dispatch(&t.unwrap_or_default(), d, cursor, port).await?;
                    cursor.sequence = s.or(cursor.sequence);
                    if is_worth_saving {
                        port.set_cursor(&serde_json::to_string(cursor)?).await?;
                    }
                    is_acknowledged = true;
                    port.heard().await?;
                }
                1 => socket.send(json!({ "op": 1, "d": cursor.sequence })).await?,
                7 => return Ok(()),
                9 => {
                    cursor.session.take_if(|_| d != true);
                    return Ok(());
                }
                10 => {
                    pace = Duration::from_millis(
                        d.get("heartbeat_interval")
                            .and_then(Value::as_u64)
                            .unwrap_or(40_000)
                            .clamp(100, 120_000),
                    );
                    (next_beat, is_acknowledged) = (tokio::time::Instant::now() + pace, true);
                    let properties = json!({ "os": std::env::consts::OS, "browser": "kiroku", "device": "kiroku" });
                    let greeting = match &cursor.session {
                        Some(session) => {
                            json!({ "op": 6, "d": { "token": self.token, "session_id": session.session_id, "seq": cursor.sequence } })
                        }
                        None => {
                            json!({ "op": 2, "d": { "token": self.token, "intents": INTENTS, "properties": properties } })
                        }
                    };
                    socket.send(greeting).await?;
                }
                11 => {
                    is_acknowledged = true;
                    port.heard().await?;
                }
                _ => {}
            }
        }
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
        let mut cursor =
            serde_json::from_str(&port.cursor().await?.unwrap_or_default()).unwrap_or_default();
        let ended = self.converse(&mut cursor, port).await;
        port.set_cursor(&serde_json::to_string(&cursor)?).await.and(ended)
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
