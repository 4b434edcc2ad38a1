//! Requests that prove themselves by a signature or by the webhook's own secret, in place of a token of the API's.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use hmac::{Hmac, KeyInit as _, Mac as _};

use kiroku_api::{Error, GatewayHost, Triggered, WebhookRequest};
use kiroku_schemas::Digest;
use kiroku_schemas::chat::Platform;
use reqwest::header::HeaderMap;
use sha2::Sha256;

use crate::platforms::whatsapp;

/// How far a signed time may be from ours, either way.
const TOLERANCE_SECONDS: u64 = 300;
/// A sender tries again for days, and never uses an id for anything else.
const SAME_ID_WINDOW: Duration = Duration::from_secs(7 * 24 * 3600);
/// The same body may well be meant again.
const SAME_BODY_WINDOW: Duration = Duration::from_secs(300);

pub enum Accepted {
    Triggered(Triggered),
    /// The answer to a platform's test of the URL.
    Challenge(String),
    /// It has started no run of its own.
    Messages,
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn is_signed(key: &[u8], parts: &[&[u8]], signature: &[u8]) -> bool {
    let mac = Hmac::<Sha256>::new_from_slice(key)
        .map(|mac| parts.iter().fold(mac, |mac, part| mac.chain_update(part)));
    mac.is_ok_and(|mac| mac.verify_slice(signature).is_ok())
}

/// As GitHub and Meta sign.
pub(crate) fn has_hub_signature(key: &[u8], headers: &HeaderMap, body: &[u8]) -> bool {
    let hex = header(headers, "x-hub-signature-256").and_then(|it| it.strip_prefix("sha256="));
    let signature = hex.and_then(|hex| serde_json::from_value::<Digest>(hex.into()).ok());
    signature.is_some_and(|it| is_signed(key, &[body], &it.0))
}

/// As Alertmanager sends it. Digests are compared, so that the time taken tells nothing of the secret.
fn has_bearer_token(secret: Option<&str>, headers: &HeaderMap) -> bool {
    let given = header(headers, "authorization").and_then(|it| it.split_once(' '));
    let token = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, it)| it);
    let digest = |text: &str| Digest::of(text.trim().as_bytes());
    secret.zip(token).is_some_and(|(secret, token)| digest(secret) == digest(token))
}

/// The request's id, if it is signed as the Standard Webhooks specification has it.
fn standard_id<'a>(key: &[u8], headers: &'a HeaderMap, body: &[u8]) -> Option<&'a str> {
    let (id, time) = (header(headers, "webhook-id")?, header(headers, "webhook-timestamp")?);
    let is_fresh =
        jiff::Timestamp::now().as_second().abs_diff(time.parse().ok()?) <= TOLERANCE_SECONDS;
    let signatures = header(headers, "webhook-signature")?.split(' ').take(10);
    let mut signatures =
        signatures.filter_map(|it| BASE64_STANDARD.decode(it.strip_prefix("v1,")?).ok());
    (is_fresh
        && signatures.any(|it| is_signed(key, &[format!("{id}.{time}.").as_bytes(), body], &it)))
    .then_some(id)
}

/// `None` if there is no such webhook, or the signature is not its own. Once this has returned, the request is durable.
pub async fn accept(
    host: &dyn GatewayHost,
    name: &str,
    headers: &HeaderMap,
    body: &[u8],
) -> Result<Option<Accepted>, Error> {
    if Platform::named(name) == Some(Platform::WhatsApp) {
        return Ok(whatsapp::accept(host, headers, body).await?.then_some(Accepted::Messages));
    }
    let Some(settings) = host.settings().webhooks.get(name) else { return Ok(None) };
    let key = host.webhook_key(&settings.secret_env)?;
    // GitHub's id of a delivery is not signed, so only the body can tell a copy.
    let (id, window, event) = match standard_id(&key, headers, body) {
        Some(id) => (Some(id), SAME_ID_WINDOW, None),
        None if has_hub_signature(&key, headers, body)
            || has_bearer_token(host.variable(settings.secret_env.as_str()), headers) =>
        {
            let event =
                header(headers, "x-github-event").filter(|it| kiroku_schemas::is_plain_name(it));
            (None, SAME_BODY_WINDOW, event)
        }
        None => return Ok(None),
    };
    if event == Some("ping") {
        return Ok(Some(Accepted::Messages));
    }
    let digest = Digest::of(body);
    let is_form =
        header(headers, "content-type").is_some_and(|it| it.contains("x-www-form-urlencoded"));
    let in_form =
        url::form_urlencoded::parse(body).next().filter(|(name, _)| is_form && name == "payload");
    let body = in_form.map_or_else(|| String::from_utf8_lossy(body), |(_, payload)| payload);
    let window = settings.ignore_copies_for.map_or(window, |it| it.0);
    let chosen = settings
        .headers
        .iter()
        .filter_map(|name| Some((name.to_lowercase(), header(headers, name)?.to_owned())));
    let request =
        WebhookRequest { id, digest, window, event, headers: chosen.collect(), body: &body };
    Ok(Some(Accepted::Triggered(host.trigger(name, settings, request).await?)))
}

/// Answers a `GET`, which only WhatsApp sends.
pub fn challenge(
    host: &dyn GatewayHost,
    name: &str,
    query: &BTreeMap<String, String>,
) -> Option<Accepted> {
    (Platform::named(name) == Some(Platform::WhatsApp))
        .then(|| whatsapp::challenge(host, query))?
        .map(Accepted::Challenge)
}
