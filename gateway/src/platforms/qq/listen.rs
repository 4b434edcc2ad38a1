//! QQ's socket. A session that is resumed brings again all that came after the number which is kept.

use std::time::Duration;

use kiroku_schemas::chat::{Address, Attachment, Audience, Inbound, Names, Platform};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{GROUP, QQ, text_at};
use crate::api::{Fault, FaultKind, understood};
use crate::connection::Port;
use crate::platforms::after_mention;
use crate::socket::{Frame, Socket};

/// Private and group messages, and presses of buttons.
const INTENTS: u32 = 1 << 25 | 1 << 26;
const HELLO_TIMEOUT: Duration = Duration::from_secs(20);
const QUOTING: u64 = 103;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Payload {
    op: u8,
    s: Option<u64>,
    t: Option<String>,
    d: Value,
}

fn inbound(kind: &str, data: &Value) -> Option<Inbound> {
    let at = |pointer| text_at(data, pointer);
    let group = Some(at("/group_openid")).filter(|it| !it.is_empty());
    let (sender, text) = match (kind, group) {
        ("C2C_MESSAGE_CREATE", _) => (at("/author/user_openid"), at("/content").trim()),
        ("GROUP_AT_MESSAGE_CREATE", _) => {
            (at("/author/member_openid"), after_mention(at("/content")))
        }
        ("INTERACTION_CREATE", None) => (at("/user_openid"), at("/data/resolved/button_data")),
        ("INTERACTION_CREATE", _) => (at("/group_member_openid"), at("/data/resolved/button_data")),
        _ => return None,
    };
    let all = data.get("attachments").and_then(Value::as_array).into_iter().flatten();
    let (spoken, files): (Vec<_>, Vec<_>) =
        all.partition(|it| !text_at(it, "/asr_refer_text").is_empty());
    let words = [text].into_iter().chain(spoken.iter().map(|it| text_at(it, "/asr_refer_text")));
    let file = |it: &Value| Attachment {
        name: text_at(it, "/filename").to_owned(),
        handle: text_at(it, "/url").trim().to_owned(),
    };
    let is_quoting = data.get("message_type").and_then(Value::as_u64) == Some(QUOTING);
    Some(Inbound {
        id: at("/id").to_owned(),
        address: Address {
            platform: Platform::QQ,
            chat: group.map_or(sender.to_owned(), |id| format!("{GROUP}{id}")),
            thread: None,
        },
        sender: sender.to_owned(),
        names: Names { user: at("/author/username").to_owned(), chat: String::new() },
        audience: Audience::of(group.is_none(), true),
        is_from_bot: data.pointer("/author/bot") == Some(&Value::Bool(true)),
        sent_at: data.get("timestamp").cloned().and_then(understood),
        text: words.collect::<Vec<_>>().join("\n").trim().to_owned(),
        files: files.into_iter().map(file).collect(),
        quote: Some(at("/msg_elements/0/content").to_owned())
            .filter(|it| is_quoting && !it.is_empty()),
        unreadable: None,
    })
    .filter(|it| !it.sender.is_empty())
}

impl QQ {
    pub(super) async fn follow_gateway(&self, port: &Port) -> Result<(), Fault> {
        let gateway = self.call(self.api.get(&["gateway"])).await?;
        let mut socket = Socket::open(&self.api, text_at(&gateway, "/url")).await?;
        let cursor = port.cursor().await?.unwrap_or_default();
        let mut session = cursor
            .split_once(' ')
            .and_then(|(id, seq)| Some((id.to_owned(), seq.parse::<u64>().ok()?)));
        let every = |period| tokio::time::interval_at(tokio::time::Instant::now() + period, period);
        let (mut beat, mut is_awaited) = (every(HELLO_TIMEOUT), true);
        loop {
            let frame = tokio::select! {
                biased;
                frame = socket.next() => frame?,
                _ = beat.tick() => {
                    if std::mem::replace(&mut is_awaited, true) {
                        return Err(Fault::passing("QQ has stopped answering"));
                    }
                    socket.send(json!({ "op": 1, "d": session.as_ref().map(|(_, seq)| seq) })).await?;
                    continue;
                }
            };
            let Payload { op, s, t, d } = match frame {
                Frame::Json(json) => understood(json).unwrap_or_default(),
                Frame::Other => continue,
                Frame::Closed(code) => return self.closed(code, port).await,
            };
            is_awaited = false;
            match (op, t.as_deref()) {
                (10, _) => {
                    let period =
                        d.get("heartbeat_interval").and_then(Value::as_u64).unwrap_or(30_000);
                    beat = every(Duration::from_millis(period.clamp(1000, 600_000) * 4 / 5));
                    let token = self.token().await?;
                    let greeting = match &session {
                        Some((id, seq)) => {
                            json!({ "op": 6, "d": { "token": token, "session_id": id, "seq": seq } })
                        }
                        None => {
                            json!({ "op": 2, "d": { "token": token, "intents": INTENTS, "shard": [0, 1] } })
                        }
                    };
                    socket.send(greeting).await?;
                }
                (9, _) if d != true => return port.set_cursor("").await,
                (7 | 9, _) => return Ok(()),
                (0, Some(kind)) => {
                    self.take(kind, &d, port).await?;
                    let id = if kind == "READY" {
                        Some(text_at(&d, "/session_id").to_owned())
                    } else {
                        session.clone().map(|it| it.0)
                    };
                    if let Some((id, seq)) = id.zip(s) {
                        port.set_cursor(&format!("{id} {seq}")).await?;
                        session = Some((id, seq));
                    }
                    port.heard().await?;
                }
                _ => port.heard().await?,
            }
        }
    }

    async fn take(&self, kind: &str, data: &Value, port: &Port) -> Result<(), Fault> {
        let Some(message) = inbound(kind, data) else { return Ok(()) };
        if kind != "INTERACTION_CREATE" {
            self.remember(&message.address.chat, &message.id);
            return port.receive(Some(message)).await;
        }
        let answer = self
            .api
            .request(Method::PUT, &["interactions", &message.id])
            .json(&json!({ "code": 0 }));
        port.receive(Some(message)).await?;
        // It only stops the button's spinner.
        let _ = self.call(answer).await;
        Ok(())
    }

    async fn closed(&self, code: u16, port: &Port) -> Result<(), Fault> {
        let why = format!("QQ has closed the connection with the code {code}");
        match code {
            4001 | 4002 | 4010..=4014 | 4914 | 4915 => {
                Err(Fault::new(FaultKind::Setup, why + "; see the bot's status at q.qq.com"))
            }
            4004 => {
                self.token.lock().await.take();
                Err(Fault::passing(why))
            }
            4008 => Err(Fault::new(FaultKind::ThrottledEverywhere(Duration::from_secs(60)), why)),
            4006 | 4007 | 4900..=4913 => port.set_cursor("").await,
            _ => Ok(()),
        }
    }
}
