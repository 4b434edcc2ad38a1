//! `kiroku acp`, driven by the Python SDK.

use serde_json::{Value, json};

use super::{client, world};
use crate::gateway::order;
use crate::support::*;

fn start(world: &World) -> impl FnMut(Value) -> Value + use<> {
    let mut editor = client(world, "editor.py", BINARY);
    move |line| {
        editor.say(line);
        editor.hear()
    }
}

fn of_kind<'a>(answer: &'a Value, kind: &str) -> Vec<&'a Value> {
    answer["updates"].as_array().unwrap().iter().filter(|it| it["sessionUpdate"] == kind).collect()
}

fn text(answer: &Value, kind: &str) -> String {
    of_kind(answer, kind).iter().map(|it| it["content"]["text"].as_str().unwrap()).collect()
}

#[track_caller]
fn said(answer: &Value) -> String {
    assert_eq!(answer["result"]["stopReason"], "end_turn", "{answer}");
    text(answer, "agent_message_chunk")
}

#[test]
fn an_editor_prompts_permits_cancels_and_loads() {
    let world = world();
    world.configure("approvals.ask = ['echo*']");
    world.write("a.txt", "one\n");
    let mut ask = start(&world);
    assert_eq!(ask(json!(["initialize", 2]))["result"]["protocolVersion"], 1);
    assert_has(&ask(json!(["new", "here", []]))["error"].to_string(), &["absolute"]);
    let id = ask(json!(["new", world.workspace, []]))["result"]["sessionId"].take();
    assert_eq!(
        said(&ask(json!(["prompt", id, "say こんにちは, in pieces"]))),
        "こんにちは, in pieces"
    );

    let patch =
        order("patch", json!({ "path": "a.txt", "old_string": "one", "new_string": "two" }));
    let patched = ask(json!(["prompt", id, patch]));
    let diff = json!([{ "type": "diff", "path": world.workspace.join("a.txt"), "oldText": "one", "newText": "two" }]);
    assert_eq!(
        (&of_kind(&patched, "tool_call")[0]["content"], world.read("a.txt")),
        (&diff, "two\n".to_owned())
    );
    assert_eq!(of_kind(&patched, "tool_call_update").last().unwrap()["status"], "completed");

    let allowed = ask(json!(["prompt", id, "$ echo yes | tee ran", "allow_once"]));
    assert_has(&said(&allowed), &["result: yes"]);
    assert_eq!(
        of_kind(&allowed, "permission")[0]["toolCallId"],
        of_kind(&allowed, "tool_call")[0]["toolCallId"]
    );
    let denied = ask(json!(["prompt", id, "$ echo no > ran", "reject_once"]));
    assert_eq!(of_kind(&denied, "tool_call_update").last().unwrap()["status"], "failed");
    assert_eq!(ask(json!(["prompt", id, "$ echo no > ran"]))["result"]["stopReason"], "cancelled");
    assert_eq!(world.read("ran"), "yes\n");

    let cancelled =
        ask(json!(["prompt", id, format!("$ {}", gated("gate")), null, "gate.reached"]));
    assert_eq!(
        (&cancelled["result"]["stopReason"], world.running("gate").len()),
        (&json!("cancelled"), 0)
    );
    assert_has(
        &said(&ask(json!(["prompt", id, order("clarify", json!({ "question": "Which?" }))]))),
        &["Which?"],
    );
    assert_eq!(said(&ask(json!(["prompt", id, "that"]))), "result: that");
    assert_has(&said(&ask(json!(["prompt", id, "/status"]))), &["completed, after 7 turns"]);
    drop(ask);

    let mut ask = start(&world);
    ask(json!(["initialize", 1]));
    assert!(ask(json!(["load", world.workspace, "last"]))["error"].is_string());
    let loaded = ask(json!(["load", world.workspace, id]));
    assert!(text(&loaded, "user_message_chunk").starts_with("say こんにちは"));
    assert!(text(&loaded, "agent_message_chunk").ends_with("result: that"));
    assert_eq!(said(&ask(json!(["prompt", id, "again"]))), "heard again.");
    // A question that was asked elsewhere does not take a prompt for its answer.
    let question = order("clarify", json!({ "question": "Sure?" }));
    world.kiroku(&["run", "--continue", "last", &question]).exits(3);
    assert_has(&said(&ask(json!(["prompt", id, "unrelated"]))), &["not sent", "Sure?"]);
    assert_eq!(said(&ask(json!(["prompt", id, "yes"]))), "result: yes");
    world.audit();
}

#[test]
fn a_session_outlasts_an_unfit_server_having_no_prompt_and_a_blob() {
    let world = world();
    let server = json!({ "name": "odd", "command": "true", "args": [], "env": [{ "name": "my-var", "value": "1" }] });
    let mut ask = start(&world);
    ask(json!(["initialize", 1]));
    let id = ask(json!(["new", world.workspace, [server]]))["result"]["sessionId"].take();
    drop(ask);

    let mut ask = start(&world);
    ask(json!(["initialize", 1]));
    assert_eq!(ask(json!(["load", world.workspace, id]))["error"], Value::Null);
    assert_has(
        &said(&ask(json!(["attach", id, "file:///a.zip"]))),
        &["look", "a.zip was attached"],
    );
}

#[test]
fn the_editors_mcp_servers_are_used_beside_a_server_and_their_keys_are_not_recorded() {
    let world = world();
    world.configure("approvals.ask = ['mcp__*']");
    let (_server, mock) = (world.serve(), Mock::new(&world, "mock"));
    mock.offer(json!([{ "name": "echo", "inputSchema": { "type": "object" } }]));
    let (command, key) = (mock.command(&[]), "the-editors-own-secret");
    let server = json!({ "name": "my notes", "command": command[0], "args": command[1..], "env": [{ "name": "NOTES_KEY", "value": key }] });
    let mut ask = start(&world);
    ask(json!(["initialize", 1]));
    let id = ask(json!(["new", world.workspace, [server]]))["result"]["sessionId"].take();
    said(&ask(json!(["prompt", id, order("mcp__my_notes__echo", json!({})), "allow_always"])));
    assert_eq!(mock.calls(), ["echo"]);
    assert_eq!(
        said(&ask(json!(["prompt", id, format!("say {key}")]))),
        "[masked-secret:NOTES_KEY]"
    );
}
