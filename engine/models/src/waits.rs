//! How long a provider asks to be left alone. Each says so in its own place.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::error::find;

/// Fields of an error's body that say how many seconds to wait, or until which Unix time.
const WAIT_FIELDS: [&str; 5] =
    ["retry_after", "retry_after_seconds", "resets_in_seconds", "retryDelay", "Retry-After"];
const RESET_FIELDS: [&str; 3] = ["resets_at", "reset_at", "X-RateLimit-Reset"];

/// Words of an error's message after which a wait is spelled out.
const WAIT_PHRASES: [&str; 5] =
    ["try again in ", "retry in ", "retry after ", "resets in ", "reset in "];

pub(crate) fn requested_wait(
    headers: &HeaderMap,
    body: &Value,
    message: &str,
    now: Timestamp,
) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    header("retry-after-ms")
        .and_then(|milliseconds| seconds(milliseconds.parse::<f64>().ok()? / 1000.0))
        .or_else(|| wait_in_header(header("retry-after")?, now))
        .or_else(|| wait_in_body(body, message, now))
}

fn seconds(number: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(number).ok()
}

fn until(instant: Timestamp, now: Timestamp) -> Duration {
    instant.duration_since(now).try_into().unwrap_or_default()
}

fn wait_in_header(value: &str, now: Timestamp) -> Option<Duration> {
    let date = || jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok();
    value.parse().ok().and_then(seconds).or_else(|| Some(until(date()?, now)))
}

fn wait_in_body(json: &Value, message: &str, now: Timestamp) -> Option<Duration> {
    let number = |value: &Value| {
        value.as_f64().or_else(|| value.as_str()?.trim_end_matches('s').parse().ok())
    };
    let reset = |value: &Value| match number(value) {
        // Unix time, in seconds or in milliseconds.
        Some(time) => {
            Timestamp::from_millisecond(if time > 1e11 { time } else { time * 1e3 } as i64).ok()
        }
        None => value.as_str()?.parse().ok(),
    };
    find(json, &WAIT_FIELDS)
        .and_then(|wait| seconds(number(wait)?))
        .or_else(|| Some(until(reset(find(json, &RESET_FIELDS)?)?, now)))
        .or_else(|| wait_in_words(&message.to_lowercase()))
}

/// Reads `try again in 8h0m12.5s.` and `resets in 2 hours 5 minutes, or upgrade`.
fn wait_in_words(message: &str) -> Option<Duration> {
    let (_, rest) = WAIT_PHRASES.iter().find_map(|phrase| message.split_once(phrase))?;
    let words: Vec<&str> = rest.split_whitespace().take(6).collect();
    (1..=words.len()).rev().find_map(|length| {
        let spelled = words.get(..length)?.join(" ");
        spelled
            .trim_end_matches(['.', ',', ';', ')'])
            .parse::<SignedDuration>()
            .ok()?
            .try_into()
            .ok()
    })
}
