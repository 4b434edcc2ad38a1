//! Errors whose status alone would mislead.

use super::*;

fn failed_response(code: &str) -> Reply {
    let error = json!({ "code": code, "message": "This cannot be processed.", "type": null });
    let response = json!({ "status": "failed", "output": [], "error": error });
    Reply::Events(vec![json!({ "type": "response.failed", "response": response }).to_string()])
}

#[test]
fn openrouters_budget_for_calls_in_flight_is_waited_for() {
    let error = json!({ "code": 402, "message": "Too much is reserved", "metadata": { "reason": "in_flight_budget_exhausted" } });
    let with_wait = Reply::Http {
        status: 402,
        headers: vec![("Retry-After", "1".to_owned())],
        body: String::new(),
    };
    for reply in [with_wait, refusal(402, error)] {
        let world = fails_once(reply);
        assert_eq!(world.json(&["run", "go"])["answer"], "done");
        assert_eq!(failures(&world), ["throttled"]);
    }
}

#[test]
fn what_would_be_refused_again_is_sent_once_and_the_user_hears_why() {
    let routed = |status, message: &str, metadata: Value| {
        refusal(status, json!({ "code": status, "message": message, "metadata": metadata }))
    };
    let upstream = json!({ "raw": r#"{"message":"temperature is out of range"}"# });
    let flagged = json!({ "reasons": ["violence"], "flagged_input": "my monthly context window" });
    let limits = "You have reached your specified API usage limits. You will regain access on 2027-02-01 at 00:00 UTC.";
    let limits = refusal(400, json!({ "type": "invalid_request_error", "message": limits }));
    let cases = [
        (Api::Chat, routed(400, "Provider returned error", upstream), "rejected", "out of range"),
        (Api::Chat, routed(403, "Your input was flagged", flagged), "rejected", "violence"),
        (Api::Anthropic, limits, "quota", "regain access"),
        (Api::Responses, failed_response("bio_policy"), "rejected", "bio_policy"),
        (Api::Responses, failed_response("data_residency_mismatch"), "rejected", "residency"),
    ];
    for (api, reply, class, words) in cases {
        let world = fails_once(reply);
        speaks(&world, api, "");
        assert_has(&world.kiroku(&["run", "go"]).exits(1).stderr, &[words]);
        assert_eq!(failures(&world), [class], "{words}");
    }
}

#[test]
fn an_image_that_is_refused_only_by_a_code_or_from_upstream_is_left_out() {
    let routed = |metadata: Value| {
        refusal(
            400,
            json!({ "code": 400, "message": "Provider returned error", "metadata": metadata }),
        )
    };
    let cases = [
        (Api::Chat, routed(json!({ "raw": "Could not process image" }))),
        (Api::Chat, routed(json!({ "error_type": "image_too_small" }))),
        (Api::Responses, failed_response("invalid_base64_image")),
    ];
    for (api, reply) in cases {
        let world = fails_once(reply);
        speaks(&world, api, "models.main.vision = true");
        world.write("dot.png", PNG);
        world.kiroku(&["run", "look", "--image", "dot.png"]).exits(0);
        assert_eq!(failures(&world), ["rejected"]);
        assert_has(&world.provider.last().texts("user")[0], &["provider has refused"]);
    }
}

#[test]
fn a_call_that_groq_finds_malformed_is_asked_for_again() {
    let slip = json!({ "message": "Failed to call a function", "type": "invalid_request_error", "code": "tool_use_failed", "failed_generation": "<function=terminal the context window" });
    let in_stream = Reply::Events(vec![json!({ "error": slip }).to_string()]);
    for reply in [refusal(400, slip), in_stream] {
        let world = fails_once(reply);
        assert_eq!(world.json(&["run", "go"])["answer"], "done");
        assert_eq!(failures(&world), ["broken"]);
    }
}
