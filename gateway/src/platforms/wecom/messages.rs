//! What WeCom's users send.

use aws_lc_rs::cipher::{AES_256, DecryptingKey, DecryptionContext, UnboundCipherKey};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine as _};
use kiroku_schemas::Timestamp;
use kiroku_schemas::chat::{Address, Attachment, Audience, Inbound, Names, Platform};
use serde_json::Value;

use crate::platforms::after_mention;

fn text_at<'a>(value: &'a Value, pointer: &str) -> Option<&'a str> {
    value.pointer(pointer)?.as_str()
}

/// Those of a mixed message, or else the message itself.
fn items(message: &Value) -> &[Value] {
    message
        .pointer("/mixed/msg_item")
        .and_then(Value::as_array)
        .map_or(std::slice::from_ref(message), |it| it)
}

/// Speech comes as text.
fn words(message: &Value) -> String {
    let texts = items(message)
        .iter()
        .filter_map(|it| text_at(it, "/text/content").or(text_at(it, "/voice/content")));
    texts.collect::<Vec<_>>().join("\n")
}

/// A message does not have its file's name.
fn file(item: &Value) -> Option<Attachment> {
    let kind = text_at(item, "/msgtype")?;
    let stored = item.get(kind)?;
    let handle =
        format!("{} {}", text_at(stored, "/aeskey").unwrap_or_default(), text_at(stored, "/url")?);
    Some(Attachment { name: kind.to_owned(), handle })
}

pub(super) fn inbound(message: &Value) -> Option<Inbound> {
    let (sender, is_group) =
        (text_at(message, "/from/userid")?, text_at(message, "/chattype") == Some("group"));
    let chat = if is_group { text_at(message, "/chatid")? } else { sender };
    let (text, files) =
        (words(message), items(message).iter().filter_map(file).collect::<Vec<_>>());
    Some(Inbound {
        id: text_at(message, "/msgid")?.to_owned(),
        address: Address { platform: Platform::WeCom, chat: chat.to_owned(), thread: None },
        sender: sender.to_owned(),
        names: Names::default(),
        audience: Audience::of(!is_group, true),
        is_from_bot: false,
        sent_at: message
            .get("create_time")
            .and_then(Value::as_i64)
            .map(|it| Timestamp(it.saturating_mul(1000))),
        unreadable: text_at(message, "/msgtype")
            .filter(|_| text.is_empty() && files.is_empty())
            .map(str::to_owned),
        text: if is_group { after_mention(&text).to_owned() } else { text },
        files,
        quote: message.get("quote").map(words).filter(|it| !it.is_empty()),
    })
}

/// AES-256-CBC, with the key's first half as its IV, and padded to 32 bytes.
pub(super) fn decrypt(mut bytes: Vec<u8>, key: &str) -> Option<Vec<u8>> {
    if key.is_empty() {
        return Some(bytes);
    }
    let key = BASE64_STANDARD_NO_PAD.decode(key.trim_end_matches('=')).ok()?;
    let start = DecryptionContext::Iv128(key.first_chunk::<16>()?.into());
    DecryptingKey::cbc(UnboundCipherKey::new(&AES_256, &key).ok()?)
        .ok()?
        .decrypt(&mut bytes, start)
        .ok()?;
    let padding = *bytes.last().filter(|it| (1..=32).contains(*it))?;
    let tail = bytes.split_off(bytes.len().checked_sub(padding.into())?);
    tail.iter().all(|it| *it == padding).then_some(bytes)
}
