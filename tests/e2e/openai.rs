//! The agent as a model, driven by OpenAI's own SDK.

use std::collections::BTreeSet;

use serde_json::json;

use crate::support::*;

const DONE: &str = "The work is done: 完了";

fn world() -> World {
    World::new(Provider::new(|request| {
        let texts = request.texts("user");
        match request.step() {
            _ if texts[0].ends_with("fail") => error(400, "no good"),
            0 => sh("true"),
            1 if texts[0].starts_with("count") => say("Three."),
            _ if texts[0].starts_with("count") => say("```json\n{\"count\": 3}\n```"),
            _ => say(DONE),
        }
    }))
}

fn client(world: &World, scenario: &str, server: &Server) -> Process {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/openai_client.py");
    Process::start(world.command(&python()).args([script, scenario, &server.url, TOKEN]))
}

#[test]
fn both_apis_answer_in_the_form_that_is_asked_for() {
    let world = world();
    let server = world.serve();
    let twice = |text: &str, end: &str| json!([[text, end], [text, end]]);
    let expected = json!({
        "model": "main",
        "responses": twice(DONE, "completed"),
        "tokens": 220,
        "parsed": [3, 3, 3],
        "json": twice("{\"count\": 3}", "stop"),
        "stop": twice("The work", "stop"),
        "short": twice("The work", "length"),
        "incomplete": ["The work", "incomplete"],
        "ignored": "temperature",
    });
    assert_eq!(client(&world, "replies", &server).wait().exits(0).json(), expected);
    assert_has(&world.provider.requests()[0].texts("user")[0], &["[system]\nBe brief."]);
    world.audit();
}

#[test]
fn what_cannot_be_done_is_an_error_with_a_type_and_a_code() {
    let world = world();
    let server = world.serve();
    let unsupported =
        ["n", "logprobs", "tool_choice", "modalities", "guided_regex", "previous_response_id"]
            .map(|name| json!([422, "invalid_request_error", "unsupported_parameter", name]));
    let failed = |status: Option<u16>| json!([status, "server_error", "run_failed", null]);
    let expected = json!({
        "key": [401, "authentication_error", "invalid_api_key", null],
        "model": [404, "invalid_request_error", "model_not_found", "model"],
        "unsupported": unsupported,
        "schema": [422, "invalid_request_error", "invalid_request", null],
        "misfit": [failed(Some(502)), failed(None)],
        "failed": [failed(Some(502)), "failed"],
    });
    assert_eq!(client(&world, "errors", &server).wait().exits(0).json(), expected);
    assert_eq!(server.get("/v1/runs").is(200).as_array().unwrap().len(), 4);
}

#[test]
fn a_retry_after_a_lost_reply_gets_the_first_run_and_a_new_call_a_new_one() {
    let world = world();
    let server = world.serve();
    let seen = client(&world, "lost", &server).wait().exits(0).json();
    let calls = seen["calls"].as_array().unwrap();
    assert!(calls.iter().all(|call| call[0] == DONE), "{seen}");
    let runs: BTreeSet<_> =
        calls.iter().map(|call| call[2].as_str().unwrap().replace("chatcmpl-", "resp_")).collect();
    assert_eq!((runs.len(), world.provider.count()), (4, 8));
}

#[test]
fn retries_after_timeouts_and_a_crash_join_the_first_run() {
    let world = World::scripted(vec![sh(&gated("gate")), say(DONE)]);
    let server = world.serve();
    let asking = client(&world, "impatient", &server);
    world.wait_for("attempt-2");
    let runs = || server.get("/v1/runs").is(200);
    wait_until("the run has a workspace", || runs()[0]["workspace"].is_string());
    let folder = std::path::PathBuf::from(runs()[0]["workspace"].as_str().unwrap());
    wait_until("the command runs", || folder.join("gate.reached").exists());

    let address = server.url.replace("http://", "");
    server.process.kill();
    let server = Server::once_listening(Process::start(&mut world.serve_command(&address)));
    world.write(folder.join("gate"), "");
    assert_eq!(asking.wait().exits(0).json()["call"][0], DONE);
    assert_eq!(server.get("/v1/runs").is(200).as_array().unwrap().len(), 1);
    assert_eq!(world.provider.count(), 2);
}
