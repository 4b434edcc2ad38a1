//! WeCom's AI bots. All goes over one socket, and nothing that comes is acknowledged or sent again.

mod messages;

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use kiroku_api::Error;
use kiroku_schemas::chat::{Address, Attachment};
use md5::{Digest as _, Md5};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::{PLAIN_MARKDOWN, Setup};
use crate::adapter::{Adapter, File, Outgoing, Traits};
use crate::api::{Api, Fault, FaultKind, TRANSFER_TIMEOUT};
use crate::connection::Port;
use crate::markup::{Piece, utf16_length};
use crate::socket::{Frame, Socket};

const HEARTBEAT: Duration = Duration::from_secs(30);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);
const CHUNK_BYTES: usize = 512 << 10;
const SUBSCRIBE: &str = "aibot_subscribe";

/// A command on its way to the socket.
struct Request {
    command: &'static str,
    body: Value,
    /// It is told once the command may have gone, and is given the way to the answer.
    sent: oneshot::Sender<oneshot::Receiver<Value>>,
}

pub(super) struct WeCom {
    api: Api,
    url: String,
    credentials: Value,
    requests: mpsc::UnboundedSender<Request>,
    /// Whichever connection is open takes them.
    waiting: tokio::sync::Mutex<mpsc::UnboundedReceiver<Request>>,
}

fn frame(command: &str, number: u64, body: Value) -> (String, Value) {
    let id = format!("{command}_{}_{number}", jiff::Timestamp::now().as_millisecond());
    let fields = [("cmd", json!(command)), ("headers", json!({ "req_id": id })), ("body", body)];
    (id, fields.into_iter().filter(|(_, value)| !value.is_null()).collect())
}

/// The body of an answer, or its error.
fn body_of(mut answer: Value) -> Result<Value, Fault> {
    let code = answer.get("errcode").and_then(Value::as_i64);
    let kind = match code {
        Some(0) => return Ok(answer.get_mut("body").map(Value::take).unwrap_or_default()),
        Some(-1) => FaultKind::Passing,
        Some(45009 | 846_607) => FaultKind::Throttled(Duration::from_secs(5)),
        Some(_) => FaultKind::Refused,
        None => FaultKind::Unknown,
    };
    let why = answer.get("errmsg").and_then(Value::as_str).unwrap_or_default();
    Err(Fault::new(kind, format!("WeCom answers {}: {why:.300}", code.unwrap_or_default())))
}

impl WeCom {
    pub(super) fn new(setup: &Setup<'_>) -> Result<Self, Error> {
        let (url, (requests, waiting)) =
            (setup.url("wss://openws.work.weixin.qq.com"), mpsc::unbounded_channel());
        let secret = setup.secret(&setup.settings.secret_env, "WECOM_SECRET")?;
        Ok(Self {
            api: Api::new(url, None, |_| None)?,
            url: url.to_owned(),
            credentials: json!({ "bot_id": setup.account()?, "secret": secret }),
            requests,
            waiting: waiting.into(),
        })
    }

    async fn call(&self, command: &'static str, body: Value) -> Result<Value, Fault> {
        let (sent, mut was_sent) = oneshot::channel();
        let _ = self.requests.send(Request { command, body, sent });
        let answer = match timeout(ANSWER_TIMEOUT, &mut was_sent).await {
            Ok(answer) => answer.ok(),
            Err(_) => {
                was_sent.close();
                was_sent.try_recv().ok()
            }
        };
        let answer = answer.ok_or_else(|| Fault::passing("there is no connection to WeCom"))?;
        let answer = timeout(ANSWER_TIMEOUT, answer).await.ok().and_then(Result::ok);
        body_of(answer.ok_or_else(|| Fault::new(FaultKind::Unknown, "WeCom has not answered"))?)
    }

    async fn post(&self, to: &Address, kind: &str, content: Value) -> Result<(), Fault> {
        self.call("aibot_send_msg", json!({ "chatid": to.chat, "msgtype": kind, kind: content }))
            .await
            .map(drop)
    }
}

#[async_trait]
impl Adapter for WeCom {
    fn traits(&self) -> Traits {
        Traits { limit: 4000, takes_key: false, edits: false }
    }

    fn size(&self, text: &[Piece]) -> usize {
        utf16_length(&PLAIN_MARKDOWN.render(text))
    }

    async fn listen(&self, port: &Port) -> Result<(), Fault> {
        let (mut socket, mut waiting) =
            (Socket::open(&self.api, &self.url).await?, self.waiting.lock().await);
        socket.send(frame(SUBSCRIBE, 0, self.credentials.clone()).1).await?;
        let mut beat = tokio::time::interval_at(tokio::time::Instant::now() + HEARTBEAT, HEARTBEAT);
        let (mut open, mut is_in, mut is_awaited) =
            (HashMap::<String, oneshot::Sender<Value>>::new(), false, true);
        for number in 1.. {
            let heard = tokio::select! {
                biased;
                heard = socket.next() => heard?,
                Some(Request { command, body, sent }) = waiting.recv(), if is_in => {
                    let ((id, request), (answer, way)) = (frame(command, number, body), oneshot::channel());
                    // One whose sender has given up is to be sent anew, and so not now.
                    if sent.send(way).is_ok() {
                        open.insert(id, answer);
                        socket.send(request).await?;
                    }
                    continue;
                }
                _ = beat.tick() => {
                    if std::mem::replace(&mut is_awaited, true) {
                        return Err(Fault::passing("WeCom has stopped answering"));
                    }
                    open.retain(|_, it| !it.is_closed());
                    socket.send(frame("ping", number, Value::Null).1).await?;
                    continue;
                }
            };
            let heard = match heard {
                Frame::Json(json) => json,
                Frame::Other => continue,
                Frame::Closed(_) => break,
            };
            is_awaited = false;
            let id = heard
                .pointer("/headers/req_id")
                .and_then(Value::as_str)
                .unwrap_or_default()
                .to_owned();
            if heard.get("cmd").is_some_and(|it| it == "aibot_msg_callback") {
                port.receive(heard.get("body").and_then(messages::inbound)).await?;
            } else if id.starts_with(SUBSCRIBE) {
                let of_setup = |it: Fault| {
                    if it.kind == FaultKind::Refused {
                        Fault::new(FaultKind::Setup, it.why)
                    } else {
                        it
                    }
                };
                is_in = body_of(heard).map_err(of_setup).map(|_| true)?;
            } else if let Some(answer) = open.remove(&id) {
                let _ = answer.send(heard);
            }
            if is_in {
                port.heard().await?;
            }
        }
        Ok(())
    }

    async fn send(&self, Outgoing { to, text, .. }: Outgoing<'_>) -> Result<String, Fault> {
        self.post(to, "markdown", json!({ "content": PLAIN_MARKDOWN.render(text) }))
            .await
            .map(|()| String::new())
    }

    async fn upload(&self, to: &Address, file: &File, _: &str) -> Result<(), Fault> {
        let (kind, chunks) =
            (if file.is_photo { "image" } else { "file" }, file.bytes.chunks(CHUNK_BYTES));
        let md5: String = Md5::digest(&file.bytes).iter().map(|it| format!("{it:02x}")).collect();
        let about = json!({ "type": kind, "filename": file.name, "total_size": file.bytes.len(), "total_chunks": chunks.len(), "md5": md5 });
        let begun = self.call("aibot_upload_media_init", about).await?;
        let id = begun.get("upload_id");
        for (index, chunk) in chunks.enumerate() {
            let part = json!({ "upload_id": id, "chunk_index": index, "base64_data": BASE64_STANDARD.encode(chunk) });
            self.call("aibot_upload_media_chunk", part).await?;
        }
        let stored = self.call("aibot_upload_media_finish", json!({ "upload_id": id })).await?;
        self.post(to, kind, json!({ "media_id": stored.get("media_id") })).await
    }

    async fn download(&self, file: &Attachment) -> Result<Vec<u8>, Fault> {
        let (key, url) = file.handle.split_once(' ').unwrap_or_default();
        let url = self.api.own_url(url, &["qq.com", "qpic.cn", "myqcloud.com"])?;
        let bytes = self.api.bytes(self.api.client.get(url).timeout(TRANSFER_TIMEOUT)).await?;
        messages::decrypt(bytes, key).ok_or_else(|| Fault::refused("it cannot be decrypted"))
    }
}
