//! What holds on each of the three APIs.

use super::*;

const SIGNED: [(Api, &str); 2] =
    [(Api::Anthropic, r#""signature":""#), (Api::Responses, r#""encrypted_content":""#)];

#[test]
fn reasoning_goes_back_signed_across_a_crash_and_each_request_extends_the_last() {
    for (api, seal) in SIGNED {
        let reads =
            Reply::Call(vec![("read_file", json!({ "path": "none" })), ("no such", json!({}))]);
        let world = speaking(
            api,
            Provider::scripted(vec![sh(&gated("gate")), reads, say("all 語 done")]),
            "",
        );
        let run = world.spawn(&["run", "go"]);
        world.wait_for("gate.reached");
        run.kill();
        world.write("gate", "");
        assert_eq!(world.kiroku(&["resume"]).exits(0).stdout, "all 語 done\n");
        let run = world.json(&["run", "--continue", "last", "more"]);
        assert_eq!(
            run["usage"],
            json!({ "input_tokens": 400, "cached_tokens": 160, "cache_write_tokens": 80, "output_tokens": 40 })
        );

        let requests = world.provider.requests();
        assert_eq!(requests[3].text().matches(seal).count(), 3);
        assert!(requests.windows(2).all(|pair| prefix(&pair[1]).starts_with(&prefix(&pair[0]))));
        let markers = requests[2].text().matches("cache_control").count();
        assert_eq!(markers, if api == Api::Anthropic { 3 } else { 0 });
        world.provider.assert_all_valid();
        world.audit();
    }
}

#[test]
fn a_conversation_moves_from_any_api_to_any_other_and_back() {
    let world = World::new(Provider::new(|request| {
        if request.step() % 2 == 0 { sh("echo hello") } else { say("done") }
    }));
    let names = ["chat", "responses", "anthropic"];
    world.configure(
        &names
            .into_iter()
            .zip(Api::ALL)
            .map(|(name, api)| world.provider.model(name, api))
            .collect::<String>(),
    );
    world.kiroku(&["run", "go", "--model", "chat"]).exits(0);
    for place in [1, 2, 0, 2, 1, 0, 2] {
        assert_eq!(
            world.json(&["run", "--continue", "last", "again", "--model", names[place]])["model"],
            names[place]
        );
        assert_eq!(world.provider.last().api, Api::ALL[place]);
    }
    assert_eq!(world.provider.last().text().matches(r#""signature""#).count(), 5);
    assert_eq!(world.provider.results().len(), 8);
    world.provider.assert_all_valid();
    world.audit();
}

#[test]
fn a_refused_signature_is_met_once_with_a_request_that_has_none() {
    for (api, seal) in SIGNED {
        let behaviour = move |request: &Request| match request.step() {
            0 => sh("true"),
            1 if request.text().contains(seal) => {
                error(400, "Invalid `signature` in `thinking` block")
            }
            1 => sh("echo on"),
            _ => error(400, "Invalid `signature` in `thinking` block"),
        };
        let world = speaking(api, Provider::new(behaviour), "");
        assert_has(
            &world.kiroku(&["run", "go"]).exits(1).stderr,
            &["without the model's earlier reasoning", "Invalid `signature`"],
        );
        let seals: Vec<_> =
            world.provider.requests().iter().map(|it| it.text().matches(seal).count()).collect();
        assert_eq!(seals, [0, 1, 0, 1, 0]);
        world.provider.assert_all_valid();
        world.audit();
    }
}

#[test]
fn the_last_call_of_a_turn_and_a_cancel_before_the_first_token_leave_a_valid_history() {
    for api in Api::ALL {
        let behaviour = |request: &Request| match request.number {
            0 => Reply::Stall(vec![]),
            _ if request.tools().is_empty() => say("so far"),
            _ => sh("true"),
        };
        let world = speaking(api, Provider::new(behaviour), "");
        let run = world.spawn(&["run", "go"]);
        wait_until("the model is asked", || world.provider.count() == 1);
        world.kiroku(&["cancel", "last"]).exits(0);
        run.wait().exits(130);
        assert_eq!(
            world
                .kiroku(&["run", "--continue", "last", "again", "--max-steps", "2"])
                .exits(4)
                .stdout,
            "so far\n"
        );
        world.provider.assert_all_valid();
        world.audit();
    }
}

#[test]
fn a_stream_that_breaks_off_fails_or_only_pings_is_tried_again() {
    let half = [
        json!({ "type": "content_block_start", "index": 0, "content_block": { "type": "text", "text": "Half a" } }),
        json!({ "type": "response.output_text.delta", "delta": "Half a" }),
    ];
    for ((api, _), half) in SIGNED.into_iter().zip(half.map(|it| it.to_string())) {
        let overloaded = json!({ "type": "error", "error": { "type": "overloaded_error", "message": "Overloaded" } }).to_string();
        let replies = [
            Reply::Events(vec![half.clone(), "[DONE]".into()]),
            Reply::Events(vec![half.clone(), overloaded]),
            Reply::Stall(vec![half]),
            say("whole"),
        ];
        let world = speaking(
            api,
            Provider::new(move |request| replies[request.number].clone()),
            "models.lead.timeouts.idle = 1",
        );
        let output = world.kiroku(&["run", "go"]).exits(0);
        assert_has(&output.stderr, &["broke off", "Overloaded", "timeouts.idle"]);
        assert!(output.stdout == "whole\n" && !world.provider.last().text().contains("Half"));
    }
}

#[test]
fn the_anthropic_shorthand_needs_no_settings_and_a_table_adds_to_it() {
    let mut world = World::scripted(vec![]);
    assert_has(
        &world.kiroku(&["run", "go", "--model", "anthropic/claude"]).exits(2).stderr,
        &["ANTHROPIC_API_KEY"],
    );
    world.set("ANTHROPIC_BASE_URL", world.provider.url().trim_end_matches("/v1"));
    world.set("ANTHROPIC_API_KEY", "the-key-for-anthropic");
    world.kiroku(&["run", "go", "--model", "anthropic/claude"]).exits(0);
    let request = world.provider.last();
    assert_eq!(
        (request.api, request.model(), &*request.headers["x-api-key"]),
        (Api::Anthropic, "claude", "the-key-for-anthropic")
    );

    // The run stays with its server in a shell that lacks the variable.
    world.variables.remove(0);
    world.configure("models.'anthropic/claude'.params.max_output_tokens = 77");
    world.kiroku(&["run", "--continue", "last", "more"]).exits(0);
    assert_eq!(world.provider.last().json["max_tokens"], 77);
}

#[test]
fn with_every_default_tool_the_first_request_is_under_12_500_bytes() {
    for api in Api::ALL {
        let world = speaking(
            api,
            Provider::scripted(vec![]),
            "models.lead.vision = true\nweb.search_url = 'http://127.0.0.1:9'",
        );
        world.kiroku(&["run", "go"]).exits(0);
        let request = world.provider.last();
        assert_eq!(request.tools().len(), 19);
        assert!(request.bytes.len() < 12_500, "{api:?}: {}", request.bytes.len());
    }
}

#[test]
fn the_fakes_and_our_requests_fit_the_providers_own_sdks() {
    for (api, _) in SIGNED {
        let replies = vec![call("vision_analyze", json!({ "image_url": "dot.png" })), say("a dot")];
        let world = speaking(api, Provider::scripted(replies), "models.lead.vision = true");
        world.write("dot.png", PNG);
        world.kiroku(&["run", "go", "--image", "dot.png"]).exits(0);
        world.kiroku(&["run", "--continue", "last", "more"]).exits(0);
        world.write("request.json", world.provider.last().bytes);
        let mut check = world.command(Sdk::New.python().to_str().unwrap());
        check.args([
            &format!("{FAKES}/check_providers.py"),
            api.name(),
            &world.provider.url(),
            "request.json",
        ]);
        assert_eq!(Process::start(&mut check).wait().exits(0).stdout, "a dot\n");
    }
}
