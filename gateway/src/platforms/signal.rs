//! Signal, through the HTTP daemon of signal-cli. That takes no acknowledgement: what it has sent
//! is gone from it, so a crash before the commit loses that message.

use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures::StreamExt as _;
use kiroku_api::Error;
use kiroku_schemas::Timestamp;
use kiroku_schemas::chat::{Address, Attachment, Audience, Inbound, Names, Platform};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Setup;
use crate::adapter::{Adapter, File, Outgoing, Traits};
use crate::api::{Api, Fault, FaultKind, TRANSFER_TIMEOUT, seconds, understood};
use crate::connection::Port;
use crate::markup::{Emphasis, Piece, Style, spelled_out, utf16_length};

/// The daemon sends a comment every 15 s.
const QUIET: Duration = Duration::from_secs(60);
const RATE_LIMIT_PAUSE: Duration = Duration::from_secs(10);
const GROUP: &str = "group.";
/// It stands in the text for a mention.
const PLACEHOLDER: char = '\u{fffc}';

pub(super) struct Signal {
    api: Api,
    account: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    source_number: Option<String>,
    source_uuid: Option<String>,
    source_name: Option<String>,
    timestamp: i64,
    data_message: Message,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Message {
    message: Option<String>,
    group_info: Option<Group>,
    mentions: Vec<Person>,
    quote: Option<Person>,
    attachments: Vec<Stored>,
    sticker: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Group {
    group_id: String,
    group_name: Option<String>,
}

#[derive(Deserialize)]
struct Person {
    #[serde(alias = "authorNumber")]
    number: Option<String>,
    /// What they are quoted with.
    text: Option<String>,
}

#[derive(Deserialize)]
struct Stored {
    id: String,
    filename: Option<String>,
}

impl Envelope {
    fn inbound(self, me: &str) -> Option<Inbound> {
        let (Message { message, group_info, mentions, quote, attachments, sticker }, sender) =
            (self.data_message, self.source_number.or(self.source_uuid)?);
        let chat =
            group_info.as_ref().map_or(sender.clone(), |it| format!("{GROUP}{}", it.group_id));
        let attachment = |it: Stored| Attachment {
            handle: format!("{chat} {}", it.id),
            name: it.filename.unwrap_or(it.id),
        };
        Some(Inbound {
            id: format!("{sender}-{}", self.timestamp),
            files: attachments.into_iter().map(attachment).collect(),
            address: Address { platform: Platform::Signal, chat, thread: None },
            is_from_bot: sender == me,
            sender,
            audience: Audience::of(
                group_info.is_none(),
                mentions.iter().chain(&quote).any(|it| it.number.as_deref() == Some(me)),
            ),
            names: Names {
                user: self.source_name.unwrap_or_default(),
                chat: group_info.and_then(|it| it.group_name).unwrap_or_default(),
            },
            sent_at: Some(Timestamp(self.timestamp)),
            text: message.unwrap_or_default().replace(PLACEHOLDER, ""),
            quote: quote.and_then(|it| it.text),
            unreadable: sticker.map(|_| "sticker".to_owned()),
        })
    }
}

/// The text, and its styles as ranges.
fn render(pieces: &[Piece]) -> (String, Vec<String>) {
    let (mut whole, mut ranges, mut offset) = (String::new(), vec![], 0);
    for piece in pieces {
        let text = spelled_out(piece);
        let styles = match piece.style {
            Style::Code | Style::Block(_) => vec![(true, "MONOSPACE")],
            Style::Prose(Emphasis { bold, italic, struck, .. }) => {
                vec![(bold, "BOLD"), (italic, "ITALIC"), (struck, "STRIKETHROUGH")]
            }
        };
        let length = utf16_length(&text);
        ranges.extend(
            styles
                .into_iter()
                .filter(|it| it.0)
                .map(|(_, style)| format!("{offset}:{length}:{style}")),
        );
        offset += length;
        whole += &text;
    }
    (whole, ranges)
}

impl Signal {
    pub(super) fn new(setup: &Setup<'_>) -> Result<Self, Error> {
        let url = setup.settings.api_url.as_ref().ok_or_else(|| setup.missing("api_url"))?;
        Ok(Self { api: Api::new(url, None, |_| None)?, account: setup.account()? })
    }

    async fn call(&self, method: &str, chat: &str, mut params: Value) -> Result<Value, Fault> {
        let (field, id) =
            chat.strip_prefix(GROUP).map_or(("recipient", chat), |group| ("groupId", group));
        if let Some(params) = params.as_object_mut() {
            params.extend([
                (field.to_owned(), id.into()),
                ("account".to_owned(), self.account.clone().into()),
            ]);
        }
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        let mut answer: Value = self
            .api
            .json(self.api.post(&["api", "v1", "rpc"]).json(&request).timeout(TRANSFER_TIMEOUT))
            .await?;
        let Some(error) = answer.get("error") else {
            return Ok(answer.get_mut("result").map(Value::take).unwrap_or_default());
        };
        let kind = match error.get("code").and_then(Value::as_i64) {
            code if code == Some(-5) || error.to_string().contains("RATE_LIMIT_FAILURE") => {
                let asked = error
                    .pointer("/data/response/results/0/retryAfterSeconds")
                    .and_then(Value::as_f64);
                FaultKind::Throttled(asked.map_or(RATE_LIMIT_PAUSE, seconds))
            }
            _ if error.to_string().contains("NETWORK_FAILURE") => FaultKind::Passing,
            Some(-3 | -32603) => FaultKind::Unknown,
            _ => FaultKind::Refused,
        };
        Err(Fault::new(
            kind,
            format!("signal-cli answers {}", error.get("message").unwrap_or(error)),
        ))
    }
}

#[async_trait]
impl Adapter for Signal {
    fn traits(&self) -> Traits {
        // A message can be edited only ten times.
        Traits { limit: 2000, takes_key: false, edits: false }
    }

    fn size(&self, text: &[Piece]) -> usize {
        render(text).0.len()
    }

    async fn listen(&self, port: &Port) -> Result<(), Fault> {
        let quiet = |_| Fault::passing("signal-cli has gone quiet");
        let request = self
            .api
            .client
            .get(self.api.url(&["api", "v1", "events"]))
            .query(&[("account", &self.account)]);
        let response = tokio::time::timeout(QUIET, request.send())
            .await
            .map_err(quiet)??
            .error_for_status()?;
        port.heard().await?;
        // Comments are no events, but they are signs of life.
        let chunks = futures::stream::try_unfold(response, async |mut response| {
            let chunk = tokio::time::timeout(QUIET, response.chunk())
                .await
                .map_err(std::io::Error::other)?
                .map_err(std::io::Error::other)?;
            port.heard().await.map_err(|fault| std::io::Error::other(fault.why))?;
            Ok::<_, std::io::Error>(chunk.map(|chunk| (chunk, response)))
        });
        let mut events = std::pin::pin!(sse_stream::SseStream::from_bytes_stream(chunks));
        while let Some(event) = events.next().await {
            let data = event
                .map_err(|why| Fault::passing(format!("the stream of events has failed: {why}")))?
                .data;
            let envelope = serde_json::from_str::<Value>(&data.unwrap_or_default())
                .ok()
                .and_then(|mut it| understood(it.get_mut("envelope")?.take()));
            port.receive(envelope.and_then(|it: Envelope| it.inbound(&self.account))).await?;
        }
        Ok(())
    }

    async fn send(&self, Outgoing { to, text, .. }: Outgoing<'_>) -> Result<String, Fault> {
        let (text, styles) = render(text);
        let sent =
            self.call("send", &to.chat, json!({ "message": text, "textStyle": styles })).await?;
        Ok(sent.get("timestamp").map(Value::to_string).unwrap_or_default())
    }

    async fn upload(
        &self,
        to: &Address,
        File { name, media_type, bytes, .. }: &File,
        _: &str,
    ) -> Result<(), Fault> {
        let data =
            format!("data:{media_type};filename={name};base64,{}", BASE64_STANDARD.encode(bytes));
        self.call("send", &to.chat, json!({ "message": "", "attachments": [data] })).await.map(drop)
    }

    async fn download(&self, file: &Attachment) -> Result<Vec<u8>, Fault> {
        let (chat, id) = file.handle.split_once(' ').unwrap_or_default();
        let answer = self.call("getAttachment", chat, json!({ "id": id })).await?;
        let data = answer
            .get("data")
            .and_then(Value::as_str)
            .and_then(|it| BASE64_STANDARD.decode(it).ok());
        data.ok_or_else(|| Fault::refused("signal-cli has no data for it"))
    }
}
