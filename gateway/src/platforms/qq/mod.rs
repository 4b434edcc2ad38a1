//! QQ's official bots, in private chats and in groups. A group's id here begins with `group-`, since its routes differ.

mod listen;

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use kiroku_api::Error;
use kiroku_schemas::chat::{Address, Attachment};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{PLAIN_MARKDOWN, Setup};
use crate::adapter::{Adapter, File, Outgoing, Traits};
use crate::api::{Api, Fault, FaultKind, TRANSFER_TIMEOUT};
use crate::connection::{Port, lock};
use crate::markup::{Piece, unstyled, utf16_length};

const GROUP: &str = "group-";
/// Within this time of a message, a few answers to it are free of the quota on what a bot sends unasked.
const REPLY_WINDOW: Duration = Duration::from_secs(3600);

pub(super) struct QQ {
    api: Api,
    login: Api,
    credentials: Value,
    /// With the time at which it is renewed.
    token: tokio::sync::Mutex<Option<(String, Instant)>>,
    /// The newest message of each chat, when it came, and the number of answers to it.
    newest: Mutex<HashMap<String, (String, Instant, u32)>>,
}

fn text_at<'a>(value: &'a Value, pointer: &str) -> &'a str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

impl QQ {
    pub(super) fn new(setup: &Setup<'_>) -> Result<Self, Error> {
        let secret = setup.secret(&setup.settings.secret_env, "QQ_CLIENT_SECRET")?;
        Ok(Self {
            api: Api::new(setup.url("https://api.sgroup.qq.com"), None, |_| None)?,
            login: Api::new(setup.url("https://bots.qq.com"), None, |_| None)?,
            credentials: json!({ "appId": setup.account()?, "clientSecret": secret }),
            token: Default::default(),
            newest: Mutex::default(),
        })
    }

    /// As the header `Authorization` has it.
    async fn token(&self) -> Result<String, Fault> {
        let mut known = self.token.lock().await;
        if let Some((token, _)) = known.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(token.clone());
        }
        let request = self.login.post(&["app", "getAppAccessToken"]).json(&self.credentials);
        // Whatever has become of this, no message has been sent.
        let answer: Value = self.login.json(request).await.map_err(|it| Fault::passing(it.why))?;
        let token = match text_at(&answer, "/access_token") {
            "" => {
                return Err(Fault::new(
                    FaultKind::Setup,
                    format!("QQ gives no token: {}", text_at(&answer, "/message")),
                ));
            }
            token => format!("QQBot {token}"),
        };
        // It comes as text, or as a number.
        let seconds = answer
            .get("expires_in")
            .and_then(|it| it.to_string().trim_matches('"').parse::<u32>().ok());
        let lifetime = Duration::from_secs(seconds.unwrap_or(7200).saturating_sub(55).into());
        *known = Some((token.clone(), Instant::now() + lifetime));
        Ok(token)
    }

    async fn call(&self, request: RequestBuilder) -> Result<Value, Fault> {
        match self.api.bytes(request.header("authorization", self.token().await?)).await {
            Err(Fault { kind: FaultKind::Setup, why }) => {
                self.token.lock().await.take();
                Err(Fault::passing(why))
            }
            body => Ok(serde_json::from_slice(&body?).unwrap_or_default()),
        }
    }

    fn post(&self, to: &Address, what: &str) -> RequestBuilder {
        let (kind, id) =
            to.chat.strip_prefix(GROUP).map_or(("users", &*to.chat), |id| ("groups", id));
        self.api.request(Method::POST, &["v2", kind, id, what])
    }

    fn remember(&self, chat: &str, message: &str) {
        let mut newest = lock(&self.newest);
        newest.retain(|_, (_, time, _)| time.elapsed() < REPLY_WINDOW);
        if newest.get(chat).is_none_or(|(known, ..)| known != message) {
            newest.insert(chat.to_owned(), (message.to_owned(), Instant::now(), 0));
        }
    }

    /// As an answer to the chat's newest message if QQ still takes one, and else unasked.
    async fn deliver(&self, to: &Address, message: Value) -> Result<String, Fault> {
        let asked = lock(&self.newest).get_mut(&to.chat).map(|(id, _, answers)| {
            *answers += 1;
            [("msg_id".to_owned(), json!(id)), ("msg_seq".to_owned(), json!(answers))]
        });
        let send = async |message: &Value| {
            let sent = self.call(self.post(to, "messages").json(message)).await?;
            Ok::<_, Fault>(text_at(&sent, "/id").to_owned())
        };
        if let Some((asked, mut answer)) = asked.zip(message.as_object().cloned()) {
            answer.extend(asked);
            match send(&answer.into()).await {
                Err(Fault { kind: FaultKind::Refused, .. }) => {}
                sent => return sent,
            }
        }
        send(&message).await
    }
}

fn keyboard(buttons: &[(&str, String)]) -> Value {
    let button = |(label, command): &(&str, String)| {
        // Anyone may press it, and it comes back as an interaction.
        let action = json!({ "type": 1, "data": command, "permission": { "type": 2 } });
        json!({ "id": label, "render_data": { "label": label, "visited_label": label, "style": 1 }, "action": action })
    };
    json!({ "content": { "rows": [{ "buttons": buttons.iter().map(button).collect::<Vec<_>>() }] } })
}

#[async_trait]
impl Adapter for QQ {
    fn traits(&self) -> Traits {
        Traits { limit: 4000, takes_key: false, edits: false }
    }

    fn size(&self, text: &[Piece]) -> usize {
        utf16_length(&PLAIN_MARKDOWN.render(text))
    }

    async fn listen(&self, port: &Port) -> Result<(), Fault> {
        self.follow_gateway(port).await
    }

    async fn send(
        &self,
        Outgoing { to, text, buttons, .. }: Outgoing<'_>,
    ) -> Result<String, Fault> {
        let content = PLAIN_MARKDOWN.render(text);
        let is_simple = unstyled(text) == text && buttons.is_empty();
        if !is_simple || content.contains('`') {
            let keyboard = buttons.first().map(|_| ("keyboard", keyboard(buttons)));
            let fields = [("msg_type", json!(2)), ("markdown", json!({ "content": content }))];
            match self.deliver(to, fields.into_iter().chain(keyboard).collect()).await {
                // Not every bot may send Markdown.
                Err(Fault { kind: FaultKind::Refused, .. }) if is_simple => {}
                sent => return sent,
            }
        }
        self.deliver(to, json!({ "msg_type": 0, "content": content })).await
    }

    async fn upload(&self, to: &Address, file: &File, _: &str) -> Result<(), Fault> {
        let stored = json!({
            "file_type": if file.is_photo { 1 } else { 4 },
            "file_name": file.name,
            "file_data": BASE64_STANDARD.encode(&file.bytes),
            "srv_send_msg": false,
        });
        let stored =
            self.call(self.post(to, "files").json(&stored).timeout(TRANSFER_TIMEOUT)).await?;
        let media = json!({ "file_info": text_at(&stored, "/file_info") });
        self.deliver(to, json!({ "msg_type": 7, "media": media })).await.map(drop)
    }

    async fn download(&self, file: &Attachment) -> Result<Vec<u8>, Fault> {
        let url = file
            .handle
            .strip_prefix("//")
            .map_or(file.handle.clone(), |it| format!("https://{it}"));
        let url = self.api.own_url(&url, &["qq.com", "qq.com.cn", "qpic.cn"])?;
        self.api.bytes(self.api.client.get(url).timeout(TRANSFER_TIMEOUT)).await
    }
}
