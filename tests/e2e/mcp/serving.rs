//! Kiroku as a server, driven by the Python SDK's clients.

use reqwest::Method;

use super::*;

fn guarded(more: &str) -> World {
    let world =
        World::new(Provider::new(|request| match (request.step(), &*request.texts("user")[0]) {
            (0, "hang") => sh(&gated("gate")),
            (0, _) => sh("touch made"),
            _ => say("it is made"),
        }));
    world.configure(&format!("approvals.ask = ['touch made']\n{more}"));
    world
}

fn drive(world: &World, sdk: Sdk, arguments: &[&str]) {
    let mut client = Dialogue::mcp_client(world, sdk, arguments);
    let greeting = client.hear();
    assert_eq!(greeting["revision"], if sdk == Sdk::New { "2026-07-28" } else { "2025-11-25" });
    assert!(!greeting["tools"].to_string().contains("terminal"));
    let hints = ["read_run", "list_approvals", "submit_run", "answer_approval"]
        .map(|it| &greeting["read_only"][it]);
    assert_eq!(json!(hints), json!([true, true, false, false]));

    let task =
        json!({ "prompt": "make a File", "workspace": world.workspace, "idempotency_key": "k" });
    let run = json!({ "run": client.call("submit_run", task.clone())["id"] });
    assert_eq!(client.call("submit_run", task)["id"], run["run"]);
    assert_eq!(client.call("wait_run", run.clone())["status"], "waiting");
    let approval = &client.call("list_approvals", json!({}))["approvals"][0];
    assert!(approval["text"] == "touch made" && !world.has("made"));
    client.call("answer_approval", json!({ "id": approval["id"], "decision": "approve" }));
    assert_eq!(client.call("wait_run", run.clone())["answer"], "it is made");
    assert!(world.has("made"));
    client.call("send_message", json!({ "run": run["run"], "prompt": "again" }));
    assert_eq!(client.call("wait_run", run.clone())["turns"], 2);

    let first = client.call("poll_events", json!({ "run": run["run"], "limit": 2 }));
    let rest = client.call("poll_events", json!({ "run": run["run"], "after": first["next"] }));
    let events = [first, rest].map(|page| page["events"].as_array().unwrap().clone()).concat();
    assert_eq!(events, world.events("last"));

    let hung = json!({ "run": client.call("submit_run", json!({ "prompt": "hang", "workspace": world.workspace }))["id"] });
    world.wait_for("gate.reached");
    assert_eq!(client.call("read_run", hung.clone())["status"], "running");
    client.call("cancel_run", hung.clone());
    assert_eq!(client.call("wait_run", hung)["status"], "cancelled");
    let found = client.call("search_runs", json!({ "query": "file MADE" }));
    assert_eq!((&found["runs"][0]["id"], &found["runs"][1]), (&run["run"], &Value::Null));

    assert!(client.attempt("read_run", json!({ "run": "nonesuch" })).0);
    assert_has(&client.attempt("submit_run", json!({ "promt": "go" })).1, &["promt"]);
    client.leave().exits(0);
    let served = world.kiroku(&["mcp", "log", "--json"]).stdout;
    assert_eq!(served.lines().count(), 17, "{served}");
    world.audit();
}

#[test]
fn both_clients_drive_it_over_stdio() {
    for sdk in [Sdk::New, Sdk::Old] {
        drive(&guarded(""), sdk, &["stdio", BINARY]);
    }
}

#[test]
fn both_clients_drive_it_over_http() {
    for sdk in [Sdk::New, Sdk::Old] {
        let world = guarded("");
        let server = world.serve();
        drive(&world, sdk, &["http", &format!("{}/mcp", server.url), TOKEN]);
    }
}

#[test]
fn exposed_tools_keep_to_the_sandbox_and_the_rules() {
    let world =
        guarded("approvals.deny = ['reboot']\nmcp_server.expose = ['terminal', 'read_file']");
    std::fs::write(world.user.join("diary"), "dear me").unwrap();
    let mut client = Dialogue::mcp_client(&world, Sdk::New, &["stdio", BINARY]);
    assert!(!client.hear()["tools"].to_string().contains("write_file"));
    let mut sh = |command: &str| client.attempt("terminal", json!({ "command": command }));
    assert!(!sh("echo here > note").0 && world.read("note") == "here\n");
    assert!(!sh(&format!("cat '{}/diary'", world.user.display())).1.contains("dear me"));
    assert_has(&sh("reboot").1, &["forbids"]);
    assert_has(&sh("touch made").1, &["kiroku approve"]);

    let approval = &client.call("list_approvals", json!({}))["approvals"][0];
    for (tool, decision) in [("answer_approval", "approve"), ("permissions_respond", "allow-once")]
    {
        let (failed, why) =
            client.attempt(tool, json!({ "id": approval["id"], "decision": decision }));
        assert!(failed && why.contains("cannot approve") && !world.has("made"), "{why}");
    }
    world.kiroku(&["approve", "last"]).exits(0);
    assert_eq!(client.call("wait_run", json!({ "run": "last" }))["status"], "completed");
    assert!(world.has("made"));
    assert_eq!(world.provider.count(), 0);
    world.audit();
}

#[test]
fn over_http_a_token_has_no_more_than_its_role_and_an_unknown_session_is_404() {
    let world = guarded("mcp_server.expose = ['terminal']");
    let server = world.serve();
    let token = world.kiroku(&["tokens", "create", "ci", "--role", "submit"]).exits(0).stdout;
    let mut client = Dialogue::mcp_client(
        &world,
        Sdk::Old,
        &["http", &format!("{}/mcp", server.url), token.trim()],
    );
    client.hear();
    client.call("submit_run", json!({ "prompt": "go" }));
    let approval = &client.call("wait_run", json!({ "run": "last" }))["approvals"][0]["id"];
    for (tool, arguments) in [
        ("answer_approval", json!({ "id": approval, "decision": "approve" })),
        ("submit_run", json!({ "prompt": "go", "workspace": world.workspace })),
        ("terminal", json!({ "command": "true" })),
    ] {
        assert_has(&client.attempt(tool, arguments).1, &["admin"]);
    }
    assert_eq!(world.events("last")[0]["actor"], "token:ci");

    let ping = server
        .admin(Method::POST, "/mcp")
        .header("accept", "application/json, text/event-stream")
        .header("mcp-session-id", "forgotten")
        .header("content-type", "application/json")
        .body(r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#);
    assert_eq!(send(ping).status, 404);
}

#[test]
fn a_line_of_junk_gets_a_parse_error_and_the_server_carries_on() {
    let world = guarded("");
    let mut server = Dialogue::start(world.command(BINARY).args(["mcp", "serve"]));
    let hello = json!({ "protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": { "name": "t", "version": "1" } });
    server.say(format!(
        "\u{feff}{}\r",
        json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello })
    ));
    assert_eq!(server.hear()["result"]["protocolVersion"], "2024-11-05");
    server.say(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
    server.say("{ not JSON");
    assert_eq!(server.hear()["error"]["code"], -32700);
    server.say(json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/list" }));
    assert_eq!(server.hear()["result"]["tools"][0]["name"], "submit_run");
    assert_eq!(server.leave().exits(0).stdout.lines().count(), 3);
}
