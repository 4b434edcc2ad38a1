//! What a failed call means: its class, whether another try could help, and when.

use std::time::Duration;

use jiff::Timestamp;
use kiroku_schemas::events::{FailureClass, Usage};
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::waits::requested_wait;

/// How providers say that money, not pace, is the problem.
const QUOTA_WORDS: [&str; 9] = [
    "api usage limits",
    "insufficient_quota",
    "billing",
    "credit balance",
    "insufficient credits",
    "insufficient balance",
    "payment required",
    "monthly",
    "spending limit",
];

/// The status that an error's code or type stands for.
const STATUS_NAMES: [(&str, u16); 21] = [
    ("authentication", 401),
    ("authentication_error", 401),
    ("billing_error", 402),
    ("context_length_exceeded", 400),
    ("insufficient_quota", 429),
    ("invalid_prompt", 400),
    ("max_tokens_exceeded", 400),
    ("payload_too_large", 413),
    ("payment_required", 402),
    ("permission_denied", 403),
    ("permission_error", 403),
    ("precondition_failed", 412),
    ("rate_limit_error", 429),
    ("rate_limit_exceeded", 429),
    ("request_too_large", 413),
    ("string_too_long", 400),
    ("token_limit_exceeded", 400),
    ("unprocessable", 422),
    // These say least, so they come last.
    ("invalid_request", 400),
    ("invalid_request_error", 400),
    ("not_found", 404),
];

/// Groq checks what its model writes, and reports the model's slip as a fault of the request.
const SLIP_CODES: [&str; 3] = ["json_validate_failed", "output_parse_failed", "tool_use_failed"];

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
    /// What the provider has reported of the call, before or with the failure.
    pub usage: Option<Box<Usage>>,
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
            usage: None,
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
        let Complaint { said, code, named_status, was_flagged } = Complaint::read(&json, body);
        let retry_after = requested_wait(headers, &json, &said, now);

        let lowercase = body.to_lowercase();
        let says = |words: &[&str]| words.iter().any(|words| lowercase.contains(words));
        let about_money = says(&QUOTA_WORDS);
        let is_slip = SLIP_CODES.contains(&code);
        let is_about_content = status != 429 && (was_flagged || is_content_code(code));
        let meant = named_status.unwrap_or(status);
        let (class, meaning) = match meant {
            _ if is_slip => (FailureClass::Broken, "could not use what the model wrote"),
            _ if is_about_content => (FailureClass::Rejected, "refused what the request holds"),
            // A limit that says when it lifts is worth waiting for, whatever it is called.
            429 if retry_after.is_some() || !about_money => {
                (FailureClass::Throttled, "is limiting the rate of requests")
            }
            402 if retry_after.is_some() || says(&["in_flight_budget_exhausted"]) => {
                (FailureClass::Throttled, "is limiting what can be spent at once")
            }
            400..=403 | 429
                if meant == 402
                    || (about_money
                        && (meant != 400 || says(&["balance", "api usage limits"]))) =>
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
        let label = if code.is_empty() { String::new() } else { format!(", {code}") };
        let error =
            Self::new(class, format!("the provider {meaning} (HTTP {status}{label}): {said}"));
        let advice =
            headers.get("x-should-retry").and_then(|it| it.to_str().ok()?.trim().parse().ok());
        Self {
            retry_after,
            // The advice is about the request, and there was nothing wrong with that.
            retryable: advice.filter(|_| !is_slip).unwrap_or(error.retryable),
            had_begun: is_slip,
            // These quote the conversation, whose words prove nothing.
            evidence: (!is_slip && !is_about_content).then_some((meant, lowercase)),
            ..error
        }
    }
}

/// What an error's body says.
struct Complaint<'a> {
    said: String,
    code: &'a str,
    /// OpenRouter's own word for an error is surer than the status that it passes on.
    named_status: Option<u16>,
    /// By OpenRouter's moderation.
    was_flagged: bool,
}

impl<'a> Complaint<'a> {
    fn read(json: &'a Value, body: &str) -> Self {
        let metadata = |name: &str| find(json, &["metadata"])?.get(name).filter(|it| !it.is_null());
        let said = find(json, &["message"]).or_else(|| find(json, &["error", "detail"]));
        let mut said = said.unwrap_or(json).as_str().unwrap_or(body).trim().to_owned();
        // OpenRouter's message may be just "Provider returned error".
        for more in ["raw", "reasons"].into_iter().filter_map(metadata) {
            said += &format!(": {}", more.as_str().map_or_else(|| more.to_string(), str::to_owned));
        }
        let error_type = metadata("error_type").and_then(Value::as_str);
        let named = STATUS_NAMES.iter().find(|(name, _)| Some(*name) == error_type);
        Self {
            said,
            code: error_type.or_else(|| find(json, &["code"])?.as_str()).unwrap_or_default(),
            named_status: named.map(|(_, status)| *status),
            was_flagged: metadata("flagged_input").is_some(),
        }
    }
}

/// Whether the code is for an image or a policy, which the same request would meet again.
fn is_content_code(code: &str) -> bool {
    code.split('_').any(|word| matches!(word, "image" | "policy"))
        || matches!(code, "content_filter" | "data_residency_mismatch" | "refusal")
}

/// The first value under one of `names`, at any depth: providers nest errors in objects and arrays.
pub(crate) fn find<'a>(json: &'a Value, names: &[&str]) -> Option<&'a Value> {
    match json {
        Value::Object(fields) => names
            .iter()
            .find_map(|name| fields.get(*name).filter(|value| !value.is_null()))
            .or_else(|| fields.values().find_map(|value| find(value, names))),
        Value::Array(items) => items.iter().find_map(|item| find(item, names)),
        _ => None,
    }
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
    fn a_code_says_more_than_a_status() {
        let routed = |status, metadata: Value| {
            let body = serde_json::json!({ "error": { "code": status, "message": "", "metadata": metadata } });
            classify(status, NO_HEADER, &body.to_string())
        };
        let named =
            |status, name: &str| routed(status, serde_json::json!({ "error_type": name })).0;
        assert_eq!(named(502, "invalid_request"), Rejected);
        assert_eq!(named(403, "content_policy_violation"), Rejected);
        assert_eq!(named(502, "provider_overloaded"), Server);
        assert_eq!(named(402, "payment_required"), Quota);
        assert_eq!(
            routed(402, serde_json::json!({ "headers": { "Retry-After": "120" } })),
            (Throttled, true, Some(120))
        );
        for (code, class) in [
            ("server_error", Server),
            ("vector_store_timeout", Server),
            ("rate_limit_exceeded", Throttled),
            ("misalignment_policy_violation", Rejected),
            ("failed_to_download_image", Rejected),
            ("tool_use_failed", Broken),
        ] {
            let error = serde_json::json!({ "code": code, "message": "no", "type": null });
            assert_eq!(ModelError::in_stream(&error).class, class, "{code}");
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
