//! The refusals that a changed request can get round. Each provider words them in its own way.

use kiroku_schemas::events::FailureClass;
use kiroku_schemas::model::ModelSpec;

use crate::ModelError;

/// A model's `overflow_phrases` add to these.
const OVERFLOW_PHRASES: [&str; 19] = [
    "context_length_exceeded",
    "context length",
    "context limit",
    "context size",
    "context window",
    "context_window_exceeded",
    "exceed_context_size",
    "exceeded model token limit",
    "exceeds the maximum number of tokens",
    "input is too long",
    "input too long",
    "max_model_len",
    "maximum model length",
    "maximum prompt length",
    "prompt is too long",
    "prompt too long",
    "reduce the length",
    "request too large",
    "too many input tokens",
];

/// A server that lacks memory often mentions its context too, and no shorter request would help.
const MEMORY_PHRASES: [&str; 7] = [
    "allocate",
    "allocation",
    "cuda error",
    "insufficient memory",
    "more system memory",
    "not enough memory",
    "out of memory",
];

const SIGNATURE_PHRASES: [&str; 6] = [
    "encrypted content",
    "encrypted_content",
    "of type 'reasoning'",
    "signature",
    "thinking block",
    "thinking` block",
];

/// Where the window is not known, a server's own fault is not put down to a request smaller than this.
const SMALL_REQUEST_TOKENS: u64 = 8000;

/// Looks again at an error, knowing the size of the request.
pub(crate) fn diagnose(error: ModelError, model: &ModelSpec, tokens: u64) -> ModelError {
    let Some((status, body)) = &error.evidence else { return error };
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| body.contains(phrase));
    let is_large = tokens >= model.context_window.map_or(SMALL_REQUEST_TOKENS, |window| window / 2);
    let is_believable = match error.class {
        FailureClass::Rejected => true,
        FailureClass::Server => is_large,
        // A request that is larger than a whole minute's allowance.
        FailureClass::Throttled => is_large && error.retry_after.is_none(),
        _ => false,
    };
    let class = if model.overflow_phrases.iter().any(|phrase| body.contains(&phrase.to_lowercase()))
        || (is_believable && (*status == 413 || says(&OVERFLOW_PHRASES)) && !says(&MEMORY_PHRASES))
    {
        FailureClass::Overflow
    } else if error.class == FailureClass::Rejected && says(&SIGNATURE_PHRASES) {
        FailureClass::Signature
    } else {
        return error;
    };
    let ModelError { had_begun, usage, message, .. } = error;
    ModelError { had_begun, usage, ..ModelError::new(class, message) }
}

#[cfg(test)]
mod tests {
    use FailureClass::*;

    use super::*;

    fn class(status: u16, body: &str, tokens: u64) -> FailureClass {
        let model = ModelSpec { overflow_phrases: vec!["Zu Lang".into()], ..ModelSpec::default() };
        let error = ModelError::from_response(
            status,
            &Default::default(),
            body,
            jiff::Timestamp::UNIX_EPOCH,
        );
        diagnose(error, &model, tokens).class
    }

    #[test]
    fn each_providers_words_for_an_overflow_are_understood() {
        let cases = [
            (
                400,
                r#"{"error":{"message":"Your input is large","code":"context_length_exceeded"}}"#,
            ),
            (400, "This model's maximum context length is 128000 tokens."),
            (400, "prompt is too long: 213462 tokens > 200000 maximum"),
            (400, "input length and `max_tokens` exceed context limit: 190000 + 20000 > 200000"),
            (
                400,
                r#"[{"error":{"message":"The input token count (1200293) exceeds the maximum number of tokens allowed"}}]"#,
            ),
            (400, "request (40000 tokens) exceeds the available context size (32768 tokens)"),
            (
                400,
                "The decoder prompt (length 40000) is longer than the maximum model length of 32768",
            ),
            (400, "Input is too long for requested model."),
            (400, "This model's maximum prompt length is 131072"),
            (413, "<html>Payload Too Large</html>"),
            (429, "Request too large for this model on tokens per min (TPM): Limit 30000"),
            (500, "the input exceeds the context window"),
            (422, "Die Anfrage ist zu lang"),
        ];
        for (status, body) in cases {
            assert_eq!(class(status, body, 40_000), Overflow, "{body}");
        }
    }

    #[test]
    fn a_lack_of_memory_or_a_throttle_is_no_overflow() {
        assert_eq!(
            class(500, "failed to allocate the KV cache for context size 65536", 40_000),
            Server
        );
        assert_eq!(class(400, "out of memory; try a lower context length", 5000), Rejected);
        assert_eq!(class(500, "context size has been exceeded", 5000), Server);
        assert_eq!(class(429, "Too many input tokens; try again in 2s", 40_000), Throttled);
    }

    #[test]
    fn a_refused_signature_is_told_from_other_refusals() {
        assert_eq!(
            class(400, "messages.1.content.0: Invalid `signature` in `thinking` block", 10),
            Signature
        );
        assert_eq!(
            class(400, "The encrypted content for item rs_1 could not be verified.", 10),
            Signature
        );
        assert_eq!(class(403, "The request signature we calculated does not match", 10), Auth);
        assert_eq!(class(400, "unknown parameter", 10), Rejected);
    }
}
