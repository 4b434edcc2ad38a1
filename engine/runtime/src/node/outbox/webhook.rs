//! Posting a notice, signed as the Standard Webhooks specification has it.

use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit as _, Mac as _};
use kiroku_core::deliveries::Delivery;
use kiroku_schemas::delivery::SendFailure;
use kiroku_schemas::text::root_cause;
use kiroku_tools::client_for;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{StatusCode, Url};
use serde_json::json;
use sha2::Sha256;

use crate::clock;

/// Shorter ones are neither safe nor masked.
const SHORTEST_SECRET: usize = 16;

pub(super) fn check_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|why| format!("it is not a URL ({why})"))?;
    match url.scheme() {
        "http" | "https" if url.password().is_none() => Ok(url),
        "http" | "https" => Err("its password would be recorded in the log; have the receiver check the signature instead".to_owned()),
        _ => Err("a webhook's URL begins with http:// or https://".to_owned()),
    }
}

/// `whsec_` is followed by the key in Base64. Any other secret is the key as it stands.
pub(super) fn key_of(secret: &str) -> Result<Vec<u8>, String> {
    let decoded = secret
        .strip_prefix("whsec_")
        .map(|it| STANDARD.decode(it).map_err(|_| "is not Base64 after its `whsec_`".to_owned()));
    let key = decoded.unwrap_or_else(|| Ok(secret.into()))?;
    if key.len() < SHORTEST_SECRET {
        Err(format!("is too short; it needs {SHORTEST_SECRET} bytes or more"))
    } else {
        Ok(key)
    }
}

/// With `allow_private`, the URL must be public or among those.
pub(super) async fn post(
    (url, allow_private): (&str, Option<&[String]>),
    key: &[u8],
    id: &str,
    delivery: &Delivery,
    text: &str,
) -> Result<(), SendFailure> {
    let (url, topic) = (check_url(url)?, &delivery.topic);
    let kind = format!("{}.{}", topic.noun(), topic.kind.as_str());
    let data = json!({ "schedule": topic.schedule, "due_at": topic.due_at, "run": topic.run, "text": text });
    let (body, seconds) = (
        json!({ "type": kind, "timestamp": delivery.queued_at, "data": data }).to_string(),
        clock::now().0 / 1000,
    );
    let mac = Hmac::<Sha256>::new_from_slice(key)
        .map_err(|why| why.to_string())?
        .chain_update(format!("{id}.{seconds}.{body}"));

    let client = match allow_private {
        Some(patterns) => kiroku_tools::client_for_public(&url, patterns).await?,
        None => client_for(&url).build().map_err(|error| root_cause(&error))?,
    };
    let request = client
        .post(url)
        .header(CONTENT_TYPE, "application/json")
        .header("webhook-id", id)
        .header("webhook-timestamp", seconds)
        .header(
            "webhook-signature",
            format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes())),
        );
    let response =
        request.body(body).send().await.map_err(|error| root_cause(&error.without_url()))?;
    let (status, asked) = (response.status(), response.headers().get(RETRY_AFTER));
    if status.is_success() {
        return Ok(());
    }
    Err(SendFailure {
        why: format!("the server answers {status}"),
        is_final: status == StatusCode::GONE,
        is_unknown: false,
        retry_after: asked.and_then(|it| it.to_str().ok()?.parse().ok()).map(Duration::from_secs),
    })
}
