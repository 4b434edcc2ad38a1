//! Matrix's client API, in rooms that are not encrypted. The cursor is the token of the last sync.

mod backlog;

use std::collections::BTreeMap;

use async_trait::async_trait;
use kiroku_api::Error;
use kiroku_schemas::Timestamp;
use kiroku_schemas::chat::{Address, Attachment, Audience, Inbound, Names, Platform};
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde_json::{Value, json};

use self::backlog::{Backlog, Chore};
use super::Setup;
use crate::adapter::{Adapter, File, Outgoing, Traits};
use crate::api::{Api, Fault, FaultKind, LONG_POLL, TRANSFER_TIMEOUT, seconds, understood};
use crate::connection::Port;
use crate::markup::{Emphasis, Piece, Style, escaped, spelled_out};

/// Of a gap's events, 100 to a page.
const MAX_PAGES: usize = 20;

pub(super) struct Matrix(Api);

#[derive(Deserialize)]
struct Synced {
    next_batch: String,
    #[serde(default)]
    rooms: Rooms,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rooms {
    join: BTreeMap<String, Room>,
    invite: BTreeMap<String, Room>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Room {
    #[serde(alias = "invite_state")]
    timeline: Timeline,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Timeline {
    #[serde(alias = "chunk")]
    events: Vec<Value>,
    limited: bool,
    #[serde(alias = "end")]
    prev_batch: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    r#type: String,
    event_id: String,
    sender: String,
    state_key: String,
    origin_server_ts: Option<i64>,
    content: Content,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Content {
    msgtype: String,
    body: String,
    filename: Option<String>,
    url: Option<String>,
    is_direct: bool,
    #[serde(rename = "m.mentions")]
    mentions: Mentions,
    #[serde(rename = "m.relates_to")]
    relation: Relation,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mentions {
    user_ids: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Relation {
    rel_type: String,
    event_id: Option<String>,
    #[serde(rename = "m.in_reply_to")]
    reply_to: Option<Box<Relation>>,
    /// It is a thread's message, and a reply only for clients that have no threads.
    is_falling_back: bool,
}

impl Event {
    fn inbound(
        self,
        room: &str,
        me: &str,
        is_private: bool,
        quote: Option<String>,
    ) -> Option<Inbound> {
        let Content { msgtype, body, filename, url, mentions, relation, .. } = self.content;
        let is_addressed = mentions.user_ids.iter().any(|it| it == me) || body.contains(me);
        // A client begins a mention with a name and a colon, which must not hide a command.
        let after_name = body
            .split_once(": ")
            .map(|(_, rest)| rest)
            .filter(|it| is_addressed && it.starts_with(['/', '!']));
        let name = filename.unwrap_or(body.clone());
        let text = if url.is_some() && name == body {
            String::new()
        } else {
            after_name.unwrap_or(&body).replace(&format!("{me}:"), "").replace(me, "")
        };
        (relation.rel_type != "m.replace").then(|| Inbound {
            id: self.event_id,
            address: Address {
                platform: Platform::Matrix,
                chat: room.to_owned(),
                thread: relation.event_id.filter(|_| relation.rel_type == "m.thread"),
            },
            is_from_bot: msgtype == "m.notice" || self.sender == me,
            sender: self.sender,
            names: Names::default(),
            audience: Audience::of(is_private, is_addressed),
            sent_at: self.origin_server_ts.map(Timestamp),
            text,
            files: url.map(|handle| Attachment { name, handle }).into_iter().collect(),
            quote,
            unreadable: None,
        })
    }
}

fn html(Piece { text, style }: &Piece) -> String {
    let text = escaped(text);
    match style {
        Style::Code => format!("<code>{text}</code>"),
        Style::Block(language) => {
            format!("<pre><code class=\"language-{language}\">{text}</code></pre>")
        }
        Style::Prose(Emphasis { bold, italic, struck, link }) => {
            let tags =
                [(bold, "strong"), (italic, "em"), (struck, "del")].into_iter().filter(|it| *it.0);
            let text = tags.fold(text.replace('\n', "<br>"), |inner, (_, tag)| {
                format!("<{tag}>{inner}</{tag}>")
            });
            link.iter().fold(text, |inner, url| {
                format!("<a href=\"{}\">{inner}</a>", escaped(url).replace('"', "%22"))
            })
        }
    }
}

/// It is a notice, which other bots do not answer.
fn content(text: &[Piece]) -> Value {
    let (body, html): (String, String) =
        text.iter().map(|piece| (spelled_out(piece), html(piece))).unzip();
    json!({ "msgtype": "m.notice", "body": body, "format": "org.matrix.custom.html", "formatted_body": html, "m.mentions": {} })
}

impl Matrix {
    pub(super) fn new(setup: &Setup<'_>) -> Result<Self, Error> {
        let url = setup.settings.api_url.as_ref().ok_or_else(|| setup.missing("api_url"))?;
        let authorization = format!("Bearer {}", setup.token("MATRIX_ACCESS_TOKEN")?);
        Api::new(url, Some(authorization), |body| {
            Some(FaultKind::Throttled(seconds(body.get("retry_after_ms")?.as_f64()? / 1000.0)))
        })
        .map(Self)
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.0.request(method, &[&["_matrix", "client", "v3"], path].concat())
    }

    async fn text_of(&self, request: RequestBuilder, field: &str) -> Result<String, Fault> {
        Ok(self
            .0
            .json::<Value>(request)
            .await?
            .get(field)
            .and_then(Value::as_str)
            .unwrap_or_default()
            .to_owned())
    }

    async fn put(&self, to: &Address, key: &str, mut content: Value) -> Result<String, Fault> {
        if let Some((object, thread)) = content.as_object_mut().zip(to.thread.as_ref()) {
            object
                .entry("m.relates_to")
                .or_insert(json!({ "rel_type": "m.thread", "event_id": thread }));
        }
        self.text_of(
            self.request(Method::PUT, &["rooms", &to.chat, "send", "m.room.message", key])
                .json(&content),
            "event_id",
        )
        .await
    }

    /// With what a sync has left out since the last one.
    async fn events_of(
        &self,
        room: &str,
        timeline: Timeline,
        since: &str,
    ) -> Result<Vec<Event>, Fault> {
        let (mut events, mut from) =
            (timeline.events, timeline.prev_batch.filter(|_| timeline.limited));
        for _ in 0..MAX_PAGES {
            let Some(token) = from else { break };
            let query = [("dir", "b"), ("from", &token), ("to", since), ("limit", "100")];
            let page: Timeline = match self
                .0
                .json(self.request(Method::GET, &["rooms", room, "messages"]).query(&query))
                .await
            {
                Err(Fault { kind: FaultKind::Refused, .. }) => break,
                page => page?,
            };
            from = page.prev_batch.filter(|_| !page.events.is_empty());
            events.splice(..0, page.events.into_iter().rev());
        }
        Ok(events.into_iter().filter_map(understood).collect())
    }

    async fn quoted_by(&self, event: &Event, room: &str) -> Option<String> {
        let relation = Some(&event.content.relation).filter(|it| !it.is_falling_back)?;
        let id = relation.reply_to.as_ref()?.event_id.as_ref()?;
        let quoted: Event =
            self.0.json(self.request(Method::GET, &["rooms", room, "event", id])).await.ok()?;
        Some(quoted.content.body)
    }

    async fn is_private(&self, room: &str) -> Result<bool, Fault> {
        match self
            .0
            .json::<Value>(self.request(Method::GET, &["rooms", room, "joined_members"]))
            .await
        {
            Err(Fault { kind: FaultKind::Refused, .. }) => Ok(false),
            members => Ok(members?
                .get("joined")
                .and_then(Value::as_object)
                .is_some_and(|it| it.len() <= 2)),
        }
    }

    /// Hands in the room's messages since that token.
    async fn read_room(
        &self,
        room: &str,
        timeline: Timeline,
        since: &str,
        me: &str,
        port: &Port,
    ) -> Result<(), Fault> {
        let mut privacy = None;
        for event in
            self.events_of(room, timeline, since).await?.into_iter().filter(|it| it.sender != me)
        {
            if event.r#type == "m.room.encrypted" {
                tracing::warn!(
                    room,
                    "a message is encrypted, and cannot be read; use a room without encryption"
                );
            } else if event.r#type == "m.room.message" {
                let is_private = match privacy {
                    Some(known) => known,
                    None => *privacy.insert(self.is_private(room).await?),
                };
                let quote = self.quoted_by(&event, room).await;
                port.receive(event.inbound(room, me, is_private, quote)).await?;
            }
        }
        Ok(())
    }

    async fn sync(&self, me: &str, backlog: &Backlog<'_>, port: &Port) -> Result<(), Fault> {
        let filter = json!({ "presence": { "types": [] }, "account_data": { "types": [] }, "room": { "ephemeral": { "types": [] }, "state": { "lazy_load_members": true } } });
        let mut since = port.cursor().await?;
        for wait in [0].into_iter().chain(std::iter::repeat(LONG_POLL.as_millis())) {
            let query = [
                ("since", since.clone()),
                ("timeout", Some(wait.to_string())),
                ("filter", Some(filter.to_string())),
            ];
            let Synced { next_batch, rooms } = self
                .0
                .json(self.request(Method::GET, &["sync"]).query(&query).timeout(LONG_POLL * 2))
                .await?;
            for (room, Room { timeline }) in rooms.invite {
                let mut events = timeline.events.into_iter().filter_map(understood::<Event>);
                if let Some(invitation) =
                    events.find(|it| it.r#type == "m.room.member" && it.state_key == me)
                    && port.admits(&invitation.sender, invitation.content.is_direct).await?
                {
                    backlog.add(room, Chore::Join).await?;
                }
            }
            // The very first sync has only the past, which nobody expects an answer to.
            for ((room, Room { timeline }), since) in
                rooms.join.into_iter().zip(since.iter().cycle())
            {
                // A room's messages stay in order.
                if backlog.is_behind_in(&room).await
                    || self.read_room(&room, timeline, since, me, port).await.is_err()
                {
                    backlog
                        .add(room, Chore::Read { since: since.clone(), until: next_batch.clone() })
                        .await?;
                }
            }
            port.set_cursor(since.insert(next_batch)).await?;
            port.heard().await?;
        }
        Ok(())
    }

    async fn do_chore(
        &self,
        room: &str,
        chore: &Chore,
        me: &str,
        port: &Port,
    ) -> Result<(), Fault> {
        match chore {
            Chore::Join => {
                self.0
                    .done(self.request(Method::POST, &["rooms", room, "join"]).json(&json!({})))
                    .await
            }
            Chore::Read { since, until } => {
                let gap =
                    Timeline { events: vec![], limited: true, prev_batch: Some(until.clone()) };
                self.read_room(room, gap, since, me, port).await
            }
        }
    }
}

#[async_trait]
impl Adapter for Matrix {
    fn traits(&self) -> Traits {
        // An event has at most 65,536 bytes, and an edit has its content twice.
        Traits { limit: 30_000, takes_key: true, edits: true }
    }

    fn size(&self, text: &[Piece]) -> usize {
        content(text).to_string().len()
    }

    async fn listen(&self, port: &Port) -> Result<(), Fault> {
        let me = self.text_of(self.request(Method::GET, &["account", "whoami"]), "user_id").await?;
        let (backlog, me) = (Backlog::open(port).await?, me.as_str());
        let work = |room: String, chore: Chore| async move {
            self.do_chore(&room, &chore, me, port).await
        };
        tokio::select! {
            ended = self.sync(me, &backlog, port) => ended,
            ended = backlog.work_off(work) => ended,
        }
    }

    async fn send(&self, Outgoing { to, text, key, .. }: Outgoing<'_>) -> Result<String, Fault> {
        self.put(to, key, content(text)).await
    }

    async fn edit(
        &self,
        id: &str,
        Outgoing { to, text, key, .. }: Outgoing<'_>,
    ) -> Result<(), Fault> {
        let (new, relation) = (content(text), json!({ "rel_type": "m.replace", "event_id": id }));
        let edit = json!({ "msgtype": "m.notice", "body": new.get("body"), "m.mentions": {}, "m.new_content": new, "m.relates_to": relation });
        self.put(to, &format!("{key}-edit"), edit).await.map(drop)
    }

    async fn delete(&self, id: &str, from: &Address) -> Result<(), Fault> {
        let path = ["rooms", &from.chat, "redact", id, &crate::adapter::key_of(id)];
        self.0.done(self.request(Method::PUT, &path).json(&json!({}))).await
    }

    async fn upload(&self, to: &Address, file: &File, key: &str) -> Result<(), Fault> {
        let upload = self
            .0
            .post(&["_matrix", "media", "v3", "upload"])
            .query(&[("filename", &file.name)])
            .header("content-type", &file.media_type);
        let url = self
            .text_of(upload.body(file.bytes.clone()).timeout(TRANSFER_TIMEOUT), "content_uri")
            .await?;
        let (kind, info) = (
            if file.is_photo { "m.image" } else { "m.file" },
            json!({ "mimetype": file.media_type, "size": file.bytes.len() }),
        );
        self.put(to, key, json!({ "msgtype": kind, "body": file.name, "url": url, "info": info, "m.mentions": {} })).await.map(drop)
    }

    async fn download(&self, file: &Attachment) -> Result<Vec<u8>, Fault> {
        let parts = file.handle.strip_prefix("mxc://").and_then(|it| it.split_once('/'));
        let (server, id) =
            parts.ok_or_else(|| Fault::refused("it is not in the media repository"))?;
        self.0
            .bytes(
                self.0
                    .get(&["_matrix", "client", "v1", "media", "download", server, id])
                    .timeout(TRANSFER_TIMEOUT),
            )
            .await
    }
}
