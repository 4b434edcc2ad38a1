//! What a failed call means: its class, whether another try could help, and when.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kiroku_schemas::events::FailureClass;
use reqwest::header::HeaderMap;
use serde_json::Value;

/// How providers say that money, not pace, is the problem.
const QUOTA_WORDS: [&str; 8] = [
    "insufficient_quota",
    "billing",
    "credit balance",
    "insufficient credits",
    "insufficient balance",
    "payment required",
    "monthly",
    "spending limit",
];

/// What an error inside a stream is called, where it has no status.
const STATUS_NAMES: [(&str, u16); 10] = [
    ("authentication_error", 401),
    ("billing_error", 402),
    ("context_length_exceeded", 400),
    ("insufficient_quota", 429),
    ("invalid_prompt", 400),
    ("permission_error", 403),
    ("rate_limit_error", 429),
    ("rate_limit_exceeded", 429),
    ("request_too_large", 413),
    ("invalid_request_error", 400),
];

/// Fields of an error's body that say how many seconds to wait, or until which Unix time.
const WAIT_FIELDS: [&str; 4] =
    ["retry_after", "retry_after_seconds", "resets_in_seconds", "retryDelay"];
const RESET_FIELDS: [&str; 3] = ["resets_at", "reset_at", "X-RateLimit-Reset"];

/// Words of an error's message after which a wait is spelled out.
const WAIT_PHRASES: [&str; 5] =
    ["try again in ", "retry in ", "retry after ", "resets in ", "reset in "];

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ModelError {
    pub class: FailureClass,
    /// Whole, because it may quote a secret that must be masked before it is cut.
    pub message: String,
    pub retryable: bool,
    /// The model had read the request, or had written something.
    pub had_begun: bool,
    pub retry_after: Option<Duration>,
    /// The status and the body, in lower case, if the provider has refused the call.
    pub(crate) evidence: Option<(u16, String)>,
}

impl ModelError {
    pub fn new(class: FailureClass, message: impl Into<String>) -> Self {
        use FailureClass::{Auth, Overflow, Quota, Rejected, Signature};
        let retryable = !matches!(class, Auth | Overflow | Quota | Rejected | Signature);
        Self {
            class,
            message: message.into(),
            retryable,
            had_begun: false,
            retry_after: None,
            evidence: None,
        }
    }

    pub(crate) fn ran_out_of_window() -> Self {
        Self {
            had_begun: true,
            ..Self::new(
                FailureClass::Overflow,
                "the model's window was full before its reply was done",
            )
        }
    }

    pub(crate) fn broken(message: impl Into<String>) -> Self {
        Self::new(FailureClass::Broken, message)
    }

    pub(crate) fn oversized(limit: String) -> Self {
        Self { retryable: false, ..Self::broken(format!("the reply passed its limit of {limit}")) }
    }

    /// An error that came as a chunk of a stream that had begun well.
    pub(crate) fn in_stream(error: &Value) -> Self {
        let code = find(error, &["code", "status"]).and_then(Value::as_u64);
        let status =
            code.and_then(|code| u16::try_from(code).ok()).filter(|code| (400..600).contains(code));
        let body = error.to_string();
        let named = STATUS_NAMES.iter().find(|(name, _)| body.contains(&format!("\"{name}\"")));
        Self::from_response(
            status.or(named.map(|(_, status)| *status)).unwrap_or(500),
            &HeaderMap::new(),
            &body,
            Timestamp::now(),
        )
    }

    pub(crate) fn from_response(
        status: u16,
        headers: &HeaderMap,
        body: &str,
        now: Timestamp,
    ) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let said = find(&json, &["message"]).or_else(|| find(&json, &["error", "detail"]));
        let said = said.unwrap_or(&json).as_str().unwrap_or(body).trim();
        let header = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
        let retry_after = header("retry-after-ms")
            .and_then(|milliseconds| seconds(milliseconds.parse::<f64>().ok()? / 1000.0))
            .or_else(|| wait_in_header(header("retry-after")?, now))
            .or_else(|| wait_in_body(&json, said, now));

        let lowercase = body.to_lowercase();
        let about_money = QUOTA_WORDS.iter().any(|words| lowercase.contains(words));
        let (class, meaning) = match status {
            // A limit that says when it lifts is worth waiting for, whatever it is called.
            429 if retry_after.is_some() || !about_money => {
                (FailureClass::Throttled, "is limiting the rate of requests")
            }
            400..=403 | 429
                if status == 402
                    || (about_money && (status != 400 || lowercase.contains("balance"))) =>
            {
                (FailureClass::Quota, "says that the account's quota or credit is spent")
            }
            401 | 403 => (FailureClass::Auth, "refused the key"),
            400 if lowercase.contains("api key") => (FailureClass::Auth, "refused the key"),
            408 | 409 | 500.. => (FailureClass::Server, "had a fault"),
            300..=399 => (
                FailureClass::Rejected,
                "redirected the request; `base_url` must be the final address",
            ),
            404 => (
                FailureClass::Rejected,
                "has no such model or route; check the model's `id` and `base_url`",
            ),
            _ => (FailureClass::Rejected, "refused the request"),
        };
        let error = Self::new(class, format!("the provider {meaning} (HTTP {status}): {said}"));
        let retryable = header("x-should-retry").and_then(|advice| advice.parse().ok());
        Self {
            retry_after,
            retryable: retryable.unwrap_or(error.retryable),
            evidence: Some((status, lowercase)),
            ..error
        }
    }
}

/// The first value under one of `names`, at any depth: providers nest errors in objects and arrays.
fn find<'a>(json: &'a Value, names: &[&str]) -> Option<&'a Value> {
    match json {
        Value::Object(fields) => names
            .iter()
            .find_map(|name| fields.get(*name).filter(|value| !value.is_null()))
            .or_else(|| fields.values().find_map(|value| find(value, names))),
        Value::Array(items) => items.iter().find_map(|item| find(item, names)),
        _ => None,
    }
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

#[cfg(test)]
mod tests {
    use FailureClass::*;

    use super::*;

    fn classify(
        status: u16,
        header: (&'static str, &str),
        body: &str,
    ) -> (FailureClass, bool, Option<u64>) {
        let headers =
            HeaderMap::from_iter([(header.0.parse().unwrap(), header.1.parse().unwrap())]);
        let error = ModelError::from_response(
            status,
            &headers,
            body,
            "2027-01-01T00:00:00Z".parse().unwrap(),
        );
        (error.class, error.retryable, error.retry_after.map(|wait| wait.as_secs()))
    }

    const NO_HEADER: (&str, &str) = ("server", "test");

    #[test]
    fn a_throttle_waits_as_long_as_it_is_told_to() {
        let waits = |header, body: &str, seconds| {
            assert_eq!(
                classify(429, header, body),
                (Throttled, true, seconds),
                "{header:?} {body}"
            );
        };
        waits(NO_HEADER, "slow down", None);
        waits(("retry-after", "7"), "", Some(7));
        waits(("retry-after", "-1"), "", None);
        waits(("retry-after-ms", "2500"), "", Some(2));
        waits(("retry-after", "Fri, 01 Jan 2027 00:01:30 GMT"), "", Some(90));
        waits(NO_HEADER, r#"{"error":{"resets_in_seconds":28800}}"#, Some(28800));
        waits(NO_HEADER, r#"{"error":{"resets_at":1798790400}}"#, Some(28800));
        waits(NO_HEADER, r#"{"error":{"reset_at":"2027-01-01T08:00:00Z"}}"#, Some(28800));
        waits(
            NO_HEADER,
            r#"{"error":{"message":"Please try again in 8h0m1.5s. Visit us"}}"#,
            Some(28801),
        );
        waits(NO_HEADER, "Your limit resets in 8 hours, or upgrade", Some(28800));
        waits(
            NO_HEADER,
            r#"[{"error":{"message":"check your billing","details":[{"retryDelay":"37s"}]}}]"#,
            Some(37),
        );
    }

    #[test]
    fn spent_quota_is_neither_retried_nor_blamed_on_the_key() {
        let spent =
            r#"{"error":{"message":"You exceeded your quota","code":"insufficient_quota"}}"#;
        for (status, body) in [(429, spent), (402, ""), (403, "Monthly limit reached")] {
            assert_eq!(classify(status, NO_HEADER, body), (Quota, false, None));
        }
    }

    #[test]
    fn statuses_decide_unless_the_provider_says_otherwise() {
        assert_eq!(classify(401, NO_HEADER, ""), (Auth, false, None));
        assert_eq!(classify(400, NO_HEADER, "API key not valid"), (Auth, false, None));
        assert_eq!(
            classify(400, NO_HEADER, "no tool named monthly_billing"),
            (Rejected, false, None)
        );
        assert_eq!(classify(529, NO_HEADER, ""), (Server, true, None));
        assert_eq!(classify(500, ("x-should-retry", "false"), ""), (Server, false, None));
        assert_eq!(classify(400, ("x-should-retry", "true"), ""), (Rejected, true, None));
    }
}
