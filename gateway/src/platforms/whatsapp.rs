//! WhatsApp's Cloud API. Messages come as webhooks, to any node; the status 200 acknowledges them.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use kiroku_api::{Error, GatewayHost};
use kiroku_schemas::chat::{Address, Attachment, Audience, Inbound, Names, Platform};
use kiroku_schemas::{Digest, Timestamp};
use reqwest::header::HeaderMap;
use reqwest::multipart::Form;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Setup;
use crate::adapter::{Adapter, File, Outgoing, Traits};
use crate::api::{Api, Fault, FaultKind, TRANSFER_TIMEOUT, seconds, understood};
use crate::connection::Port;
use crate::markup::{Marks, Piece, utf16_length};
use crate::webhooks::has_hub_signature;

const PROBE_PAUSE: Duration = Duration::from_secs(60);
/// Of the text of a message with buttons.
const BUTTONS_LIMIT: usize = 1024;
const ACCOUNT_RATE_LIMITS: [i64; 3] = [4, 80_007, 130_429];
const CHAT_RATE_LIMIT: i64 = 131_056;

const OFFICE_TYPES: [(&str, &str); 6] = [
    (".doc", "application/msword"),
    (".docx", "application/vnd.openxmlformats-officedocument.wordprocessingml.document"),
    (".ppt", "application/vnd.ms-powerpoint"),
    (".pptx", "application/vnd.openxmlformats-officedocument.presentationml.presentation"),
    (".xls", "application/vnd.ms-excel"),
    (".xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
];

const MARKS: Marks = Marks {
    bold: "*",
    italic: "_",
    struck: "~",
    names_language: false,
    escape_prose: str::to_owned,
    escape_code: str::to_owned,
    link: |text, url| if text == url { url.to_owned() } else { format!("{text} ({url})") },
};

pub(super) struct WhatsApp {
    api: Api,
    phone: String,
}

#[derive(Deserialize)]
struct Message {
    id: String,
    from: Option<String>,
    /// All that there is of someone who hides their number.
    from_user_id: Option<String>,
    timestamp: String,
    #[serde(default)]
    r#type: String,
    text: Option<Words>,
    interactive: Option<Interaction>,
    #[serde(alias = "image", alias = "audio", alias = "video")]
    document: Option<Stored>,
}

#[derive(Deserialize)]
struct Words {
    #[serde(alias = "id")]
    body: String,
}

#[derive(Deserialize)]
struct Interaction {
    button_reply: Words,
}

#[derive(Deserialize)]
struct Stored {
    id: String,
    caption: Option<String>,
    filename: Option<String>,
}

impl Message {
    fn inbound(self, name: &str) -> Option<Inbound> {
        let (sender, words) = (
            self.from.or(self.from_user_id)?,
            self.text.or(self.interactive.map(|it| it.button_reply)),
        );
        Some(Inbound {
            id: self.id,
            address: Address { platform: Platform::WhatsApp, chat: sender.clone(), thread: None },
            sender,
            names: Names { user: name.to_owned(), chat: String::new() },
            audience: Audience::Private,
            is_from_bot: false,
            sent_at: self
                .timestamp
                .parse::<i64>()
                .ok()
                .map(|it| Timestamp(it.saturating_mul(1000))),
            text: words
                .map(|it| it.body)
                .or_else(|| self.document.as_ref()?.caption.clone())
                .unwrap_or_default(),
            files: self
                .document
                .map(|it| Attachment {
                    name: it.filename.unwrap_or("file".to_owned()),
                    handle: it.id,
                })
                .into_iter()
                .collect(),
            // It gives only the id of what is replied to.
            quote: None,
            unreadable: Some(self.r#type).filter(|it| {
                ["contacts", "location", "order", "sticker", "unsupported"].contains(&it.as_str())
            }),
        })
    }
}

fn setup(host: &dyn GatewayHost) -> Option<Setup<'_>> {
    let platform = Platform::WhatsApp;
    Some(Setup { platform, settings: host.settings().platform(platform)?, host })
}

fn app_secret(setup: &Setup<'_>) -> Result<String, Error> {
    setup.secret(&setup.settings.secret_env, "WHATSAPP_APP_SECRET")
}

fn verify_token(setup: &Setup<'_>) -> Result<String, Error> {
    setup.secret(&setup.settings.verify_token_env, "WHATSAPP_VERIFY_TOKEN")
}

pub(crate) fn challenge(
    host: &dyn GatewayHost,
    query: &BTreeMap<String, String>,
) -> Option<String> {
    // Comparing digests takes no longer for a better guess.
    let is_ours = Digest::of(query.get("hub.verify_token")?.as_bytes())
        == Digest::of(verify_token(&setup(host)?).ok()?.as_bytes());
    query.get("hub.challenge").filter(|_| is_ours).cloned()
}

/// `false` unless Meta has signed it.
pub(crate) async fn accept(
    host: &dyn GatewayHost,
    headers: &HeaderMap,
    body: &[u8],
) -> Result<bool, Error> {
    let Some(setup) = setup(host) else { return Ok(false) };
    if !has_hub_signature(app_secret(&setup)?.as_bytes(), headers, body) {
        return Ok(false);
    }
    let items = |value: &Value, pointer: &str| {
        value.pointer(pointer).and_then(Value::as_array).cloned().unwrap_or_default()
    };
    let (body, phone) = (serde_json::from_slice(body).unwrap_or_default(), setup.account()?);
    let changes = items(&body, "/entry").into_iter().flat_map(|entry| items(&entry, "/changes"));
    // An app may have other numbers.
    for change in changes
        .filter(|it| it.pointer("/value/metadata/phone_number_id").is_some_and(|id| *id == *phone))
    {
        let name = change
            .pointer("/value/contacts/0/profile/name")
            .and_then(Value::as_str)
            .unwrap_or_default();
        for status in items(&change, "/value/statuses") {
            let text = |pointer| status.pointer(pointer).and_then(Value::as_str);
            if let (Some("failed"), Some(delivery)) =
                (text("/status"), text("/biz_opaque_callback_data"))
            {
                let errors = Value::from(items(&status, "/errors"));
                let why = format!("WhatsApp has taken it, and then not delivered it: {errors}");
                host.fail_post(Platform::WhatsApp, delivery, why).await?;
            }
        }
        for message in items(&change, "/value/messages")
            .into_iter()
            .filter_map(|it| understood::<Message>(it)?.inbound(name))
        {
            host.receive(message).await?;
        }
    }
    Ok(true)
}

impl WhatsApp {
    pub(super) fn new(setup: &Setup<'_>) -> Result<Self, Error> {
        app_secret(setup).and(verify_token(setup))?;
        let authorization = format!("Bearer {}", setup.token("WHATSAPP_ACCESS_TOKEN")?);
        let throttle = |body: &Value| match body.pointer("/error/code")?.as_i64()? {
            CHAT_RATE_LIMIT => Some(FaultKind::Throttled(seconds(6.0))),
            code => ACCOUNT_RATE_LIMITS
                .contains(&code)
                .then_some(FaultKind::ThrottledEverywhere(seconds(6.0))),
        };
        Ok(Self {
            api: Api::new(
                setup.url("https://graph.facebook.com/v23.0"),
                Some(authorization),
                throttle,
            )?,
            phone: setup.account()?,
        })
    }

    async fn post(
        &self,
        (to, key): (&Address, &str),
        kind: &str,
        content: Value,
    ) -> Result<String, Fault> {
        let field = if to.chat.trim_start_matches('+').chars().all(|it| it.is_ascii_digit()) {
            "to"
        } else {
            "recipient"
        };
        let body = json!({
            "messaging_product": "whatsapp",
            field: to.chat,
            "type": kind,
            kind: content,
            "biz_opaque_callback_data": key,
        });
        self.text_of(self.api.post(&[&self.phone, "messages"]).json(&body), "/messages/0/id").await
    }

    async fn text_of(
        &self,
        request: reqwest::RequestBuilder,
        pointer: &str,
    ) -> Result<String, Fault> {
        let answer: Value = self.api.json(request).await?;
        let text = answer.pointer(pointer).and_then(Value::as_str).map(str::to_owned);
        text.ok_or_else(|| {
            Fault::new(FaultKind::Unknown, format!("WhatsApp's answer has no {pointer}"))
        })
    }
}

#[async_trait]
impl Adapter for WhatsApp {
    fn traits(&self) -> Traits {
        Traits { limit: 4096, takes_key: false, edits: false }
    }

    fn size(&self, text: &[Piece]) -> usize {
        utf16_length(&MARKS.render(text))
    }

    /// The delivery's own id, which comes back in the report of a late failure.
    fn key(&self, whole: &str, _: usize) -> String {
        whole.to_owned()
    }

    /// There is nothing to listen to, so this only sees that the token still works.
    async fn listen(&self, port: &Port) -> Result<(), Fault> {
        loop {
            self.api.done(self.api.get(&[&self.phone])).await?;
            port.heard().await?;
            tokio::time::sleep(PROBE_PAUSE).await;
        }
    }

    async fn send(
        &self,
        Outgoing { to, text, buttons, key }: Outgoing<'_>,
    ) -> Result<String, Fault> {
        let text = MARKS.render(text);
        if buttons.is_empty() || utf16_length(&text) > BUTTONS_LIMIT {
            return self
                .post((to, key), "text", json!({ "body": text, "preview_url": false }))
                .await;
        }
        let buttons: Vec<_> = buttons.iter().map(|(label, command)| json!({ "type": "reply", "reply": { "id": command, "title": label } })).collect();
        self.post(
            (to, key),
            "interactive",
            json!({ "type": "button", "body": { "text": text }, "action": { "buttons": buttons } }),
        )
        .await
    }

    async fn upload(&self, to: &Address, file: &File, key: &str) -> Result<(), Fault> {
        // It takes only the types that it knows, and plain text passes for any document.
        let office =
            OFFICE_TYPES.iter().find(|(ending, _)| file.name.to_lowercase().ends_with(ending));
        let media_type = match office {
            _ if file.is_photo => &file.media_type,
            _ if file.bytes.starts_with(b"%PDF") => "application/pdf",
            Some((_, media_type)) => media_type,
            None => "text/plain",
        };
        let form = Form::new()
            .text("messaging_product", "whatsapp")
            .text("type", media_type.to_owned())
            .part("file", file.part()?.mime_str(media_type)?);
        let id = self
            .text_of(
                self.api.post(&[&self.phone, "media"]).multipart(form).timeout(TRANSFER_TIMEOUT),
                "/id",
            )
            .await?;
        let (kind, content) = if file.is_photo {
            ("image", json!({ "id": id }))
        } else {
            ("document", json!({ "id": id, "filename": file.name }))
        };
        self.post((to, key), kind, content).await.map(drop)
    }

    async fn download(&self, file: &Attachment) -> Result<Vec<u8>, Fault> {
        let url = self
            .api
            .own_url(&self.text_of(self.api.get(&[&file.handle]), "/url").await?, &["fbsbx.com"])?;
        self.api
            .bytes(self.api.authorized(self.api.client.get(url)).timeout(TRANSFER_TIMEOUT))
            .await
    }
}
