//! Slack in Socket Mode. An envelope that is not acknowledged comes again.

use std::time::Duration;

use async_trait::async_trait;
use kiroku_api::Error;
use kiroku_schemas::Timestamp;
use kiroku_schemas::chat::{Address, Attachment, Audience, Inbound, Names, Platform};
use reqwest::RequestBuilder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Setup;
use crate::adapter::{Adapter, File, Outgoing, Traits};
use crate::api::{Api, Fault, FaultKind, TRANSFER_TIMEOUT, understood};
use crate::connection::Port;
use crate::markup::{Marks, Piece, escaped, utf16_length};
use crate::socket::{Frame, Socket};

const QUIET: Duration = Duration::from_secs(20);

/// Every mention begins with `<`, so escaping that is enough.
const MARKS: Marks = Marks {
    bold: "*",
    italic: "_",
    struck: "~",
    names_language: false,
    escape_prose: escaped,
    escape_code: escaped,
    link: |text, url| format!("<{}|{text}>", escaped(url)),
};

pub(super) struct Slack {
    api: Api,
    /// With the app-level token, which only opens sockets.
    app: Api,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    r#type: String,
    envelope_id: Option<String>,
    payload: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    r#type: String,
    subtype: Option<String>,
    ts: String,
    thread_ts: Option<String>,
    parent_user_id: String,
    channel: String,
    channel_type: String,
    user: String,
    bot_id: Option<String>,
    text: String,
    files: Vec<Stored>,
    /// Among them, messages that are forwarded.
    attachments: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    id: String,
    name: Option<String>,
    /// A file from another organisation comes without.
    url_private: Option<String>,
}

/// The fields that are wanted of any method's answer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    ts: String,
    url: String,
    user_id: String,
    upload_url: String,
    file_id: String,
    file: Stored,
}

impl Message {
    fn inbound(self, me: &str) -> Option<Inbound> {
        let is_said = matches!(self.r#type.as_str(), "message" | "app_mention")
            && matches!(self.subtype.as_deref(), None | Some("file_share" | "thread_broadcast"));
        let (mention, is_private) =
            (format!("<@{me}>"), self.channel_type == "im" || self.channel.starts_with('D'));
        let seconds = self.ts.split('.').next().and_then(|it| it.parse::<i64>().ok());
        is_said.then(|| Inbound {
            // In a channel, the answer begins a thread.
            address: Address {
                platform: Platform::Slack,
                chat: self.channel,
                thread: self.thread_ts.or((!is_private).then(|| self.ts.clone())),
            },
            id: self.ts,
            is_from_bot: self.bot_id.is_some() || self.user == me,
            sender: self.user,
            names: Names::default(),
            audience: Audience::of(
                is_private,
                self.text.contains(&mention) || self.parent_user_id == me,
            ),
            sent_at: seconds.map(|it| Timestamp(it.saturating_mul(1000))),
            text: self
                .text
                .replace(&mention, "")
                .replace("&lt;", "<")
                .replace("&gt;", ">")
                .replace("&amp;", "&"),
            files: self
                .files
                .into_iter()
                .map(|it| Attachment {
                    name: it.name.unwrap_or(it.id.clone()),
                    handle: it.url_private.unwrap_or(it.id),
                })
                .collect(),
            quote: self
                .attachments
                .iter()
                .find_map(|it| Some(it.get("text")?.as_str()?.to_owned())),
            unreadable: None,
        })
    }

    fn pressed(payload: &Value, me: &str) -> Option<Self> {
        let text = |pointer| Some(payload.pointer(pointer)?.as_str()?.to_owned());
        Some(Self {
            r#type: "message".to_owned(),
            ts: text("/actions/0/action_ts")?,
            thread_ts: text("/message/thread_ts").or(text("/message/ts")
                .filter(|_| text("/channel/id").is_some_and(|it| !it.starts_with('D')))),
            parent_user_id: me.to_owned(),
            channel: text("/channel/id")?,
            user: text("/user/id")?,
            text: text("/actions/0/value")?,
            ..Self::default()
        })
    }
}

/// Most failures come with the status 200.
async fn call<T: DeserializeOwned>(api: &Api, request: RequestBuilder) -> Result<T, Fault> {
    let answer: Value = api.json(request).await?;
    let Some(error) = answer.get("error").and_then(Value::as_str) else {
        return Ok(serde_json::from_value(answer)?);
    };
    let kind = match error {
        "invalid_auth" | "not_authed" | "token_revoked" | "token_expired" | "account_inactive" => {
            FaultKind::Setup
        }
        "ratelimited" | "rate_limited" => FaultKind::Throttled(Duration::from_secs(5)),
        "internal_error" | "fatal_error" => FaultKind::Unknown,
        "service_unavailable" | "request_timeout" => FaultKind::Passing,
        _ => FaultKind::Refused,
    };
    Err(Fault::new(kind, format!("Slack answers {error}")))
}

impl Slack {
    pub(super) fn new(setup: &Setup<'_>) -> Result<Self, Error> {
        let with = |token: String| {
            Api::new(setup.url("https://slack.com/api"), Some(format!("Bearer {token}")), |_| None)
        };
        Ok(Self {
            api: with(setup.token("SLACK_BOT_TOKEN")?)?,
            app: with(setup.secret(&setup.settings.app_token_env, "SLACK_APP_TOKEN")?)?,
        })
    }

    /// Fields that are `None` are left out.
    async fn call(&self, method: &str, fields: &[(&str, Option<&str>)]) -> Result<Answer, Fault> {
        call(&self.api, self.api.post(&[method]).form(fields)).await
    }
}

#[async_trait]
impl Adapter for Slack {
    fn traits(&self) -> Traits {
        // That of a block's text, which a message with buttons needs.
        Traits { limit: 3000, takes_key: false, edits: true }
    }

    /// An edit takes only 4,000 bytes.
    fn size(&self, text: &[Piece]) -> usize {
        let text = MARKS.render(text);
        utf16_length(&text).max((text.len() * 3).div_ceil(4))
    }

    async fn listen(&self, port: &Port) -> Result<(), Fault> {
        let me = self.call("auth.test", &[]).await?.user_id;
        let url = call::<Answer>(
            &self.app,
            self.app.post(&["apps.connections.open"]).form(&[("", None::<&str>)]),
        )
        .await?
        .url;
        let (mut socket, mut was_pinged) = (Socket::open(&self.api, &url).await?, false);
        loop {
            let Ok(frame) = tokio::time::timeout(QUIET, socket.next()).await else {
                if std::mem::replace(&mut was_pinged, true) {
                    return Err(Fault::passing("Slack has stopped answering pings"));
                }
                socket.ping().await?;
                continue;
            };
            let Envelope { r#type, envelope_id, mut payload } = match frame? {
                Frame::Json(json) => understood(json).unwrap_or_default(),
                Frame::Other => Envelope::default(),
                Frame::Closed(_) => return Ok(()),
            };
            was_pinged = false;
            let message = match r#type.as_str() {
                "disconnect" => return Ok(()),
                "events_api" => payload.get_mut("event").and_then(|it| understood(it.take())),
                "interactive" => Message::pressed(&payload, &me),
                _ => None,
            };
            port.receive(message.and_then(|it: Message| it.inbound(&me))).await?;
            if let Some(id) = envelope_id {
                socket.send(json!({ "envelope_id": id })).await?;
            }
            port.heard().await?;
        }
    }

    async fn send(
        &self,
        Outgoing { to, text, buttons, .. }: Outgoing<'_>,
    ) -> Result<String, Fault> {
        let text = MARKS.render(text);
        let button = |(label, command): &(_, _)| json!({ "type": "button", "action_id": label, "text": { "type": "plain_text", "text": label }, "value": command });
        let blocks = buttons.first().map(|_| {
            let words = json!({ "type": "section", "text": { "type": "mrkdwn", "text": text, "verbatim": true } });
            json!([words, { "type": "actions", "elements": buttons.iter().map(button).collect::<Vec<_>>() }]).to_string()
        });
        let fields = [
            ("channel", Some(&*to.chat)),
            ("thread_ts", to.thread.as_deref()),
            ("text", Some(&text)),
            ("blocks", blocks.as_deref()),
            ("unfurl_links", Some("false")),
            ("unfurl_media", Some("false")),
        ];
        Ok(self.call("chat.postMessage", &fields).await?.ts)
    }

    async fn edit(&self, id: &str, Outgoing { to, text, .. }: Outgoing<'_>) -> Result<(), Fault> {
        // Unlike a new message, an edit is parsed for names unless it is told not to be.
        let fields = [
            ("channel", Some(&*to.chat)),
            ("ts", Some(id)),
            ("text", Some(&MARKS.render(text))),
            ("parse", Some("none")),
        ];
        self.call("chat.update", &fields).await.map(drop)
    }

    async fn delete(&self, id: &str, from: &Address) -> Result<(), Fault> {
        self.call("chat.delete", &[("channel", Some(&from.chat)), ("ts", Some(id))]).await.map(drop)
    }

    async fn upload(&self, to: &Address, file: &File, _: &str) -> Result<(), Fault> {
        let place = self
            .call(
                "files.getUploadURLExternal",
                &[("filename", Some(&file.name)), ("length", Some(&file.bytes.len().to_string()))],
            )
            .await?;
        let url = self.api.own_url(&place.upload_url, &["slack.com"])?;
        self.api
            .done(self.api.client.post(url).body(file.bytes.clone()).timeout(TRANSFER_TIMEOUT))
            .await?;
        let files = json!([{ "id": place.file_id }]).to_string();
        self.call(
            "files.completeUploadExternal",
            &[
                ("files", Some(&files)),
                ("channel_id", Some(&to.chat)),
                ("thread_ts", to.thread.as_deref()),
            ],
        )
        .await
        .map(drop)
    }

    async fn download(&self, file: &Attachment) -> Result<Vec<u8>, Fault> {
        let url = match file.handle.contains('/') {
            true => Some(file.handle.clone()),
            false => {
                self.call("files.info", &[("file", Some(&file.handle))]).await?.file.url_private
            }
        };
        let request =
            self.api.client.get(self.api.own_url(&url.unwrap_or_default(), &["slack.com"])?);
        self.api.bytes(self.api.authorized(request).timeout(TRANSFER_TIMEOUT)).await
    }
}
