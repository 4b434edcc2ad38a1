//! Slash commands, schedules, and the MCP server's tools.

use serde_json::json;

use super::{obey, on, order};
use crate::learning::column;
use crate::support::*;

#[test]
fn every_command_does_what_help_says() {
    let provider =
        Provider::new(
            |request| if request.tools().is_empty() { say("A summary.") } else { obey(request) },
        );
    let stage = Stage::new("telegram", World::new(provider));
    let (world, ask) = (&stage.world, |text: &str| stage.ask("ana", text));
    stage.configure(&format!(
        "model = 'main'\ngateway.telegram.workspace = {}\n{}",
        json!(world.workspace),
        world.provider.model("other", Api::Anthropic)
    ));
    let _server = stage.serve();
    let names = [
        "new", "stop", "status", "retry", "model", "compress", "approve", "deny", "skills",
        "memory", "usage", "board", "help",
    ];
    let help = ask("/help");
    names.iter().for_each(|name| assert_has(&help, &[&format!("/{name}")]));
    for (command, answer) in [
        ("/status", "no conversation"),
        ("/deny", "No such request"),
        ("/nope", "/help"),
        ("/skills", "/code-review"),
        ("/model gpt", "no such model"),
    ] {
        assert_has(&ask(command), &[answer]);
    }
    assert_eq!(
        (world.provider.count(), ask("/etc/hosts is a path").as_str()),
        (0, "heard /etc/hosts is a path.")
    );
    assert_has(&ask("/code_review the diff"), &["code-review", "the diff"]);

    assert_has(&ask("/model other"), &["is other"]);
    let asked = world.provider.last().texts("user");
    assert_has(&ask("/retry"), &["the diff"]);
    let again = world.provider.last();
    assert_eq!((again.model(), again.texts("user"), again.step()), ("other", asked, 1));
    assert_has(&ask("/usage"), &["100 tokens in", "1 turn"]);
    assert_has(
        &ask(&order("memory", json!({ "action": "add", "content": "Likes tea" }))),
        &["I have changed my notes", "/rate good"],
    );
    assert_has(&ask("/rate Good"), &["rated good"]);
    assert_eq!(world.json(&["list"])[0]["outcome"], "succeeded");

    ask(&"word ".repeat(500));
    assert_eq!(
        (ask("/compress").as_str(), ask("after it").as_str()),
        ("The conversation is compressed.", "heard after it.")
    );
    assert!(
        world.provider.last().text().contains("A summary.")
            && !world.provider.last().text().contains("/etc/hosts")
    );

    stage.say("ana", &format!("$ {}", gated("gate")));
    world.wait_for("gate.reached");
    stage.say("ana", "queued behind");
    assert_has(&ask("/status"), &["running", "Waiting: 1 message"]);
    assert_eq!((ask("/stop").as_str(), world.running("gate").len()), ("Stopped.", 0));

    // The owner's own turn in it is not the chat's business.
    let posts = stage.posts().len();
    world.kiroku(&["run", "--continue", "last", "in private"]).exits(0);
    ask("/new");
    assert_eq!(
        (ask("afresh").as_str(), world.provider.last().step(), stage.posts().len()),
        ("heard afresh.", 0, posts + 2)
    );
    world.provider.assert_all_valid();
    for run in column(&world.json(&["list"]), "id") {
        world.kiroku(&["replay", run.as_str().unwrap()]).exits(0);
    }
}

#[test]
fn a_turn_that_fails_says_so_in_the_chat() {
    let stage = Stage::new("telegram", World::scripted(vec![error(400, "no such thing")]));
    let _server = stage.serve();
    assert_has(&stage.ask("ana", "go"), &["That has failed", "no such thing"]);
}

#[test]
fn schedules_deliver_to_chats() {
    let stage = on("telegram");
    let (_server, world, ben) = (stage.serve(), &stage.world, stage.id_of("ben"));
    world
        .kiroku(&[
            "cron",
            "add",
            "in 1s",
            "--name",
            "news",
            "--prompt",
            "say All is well.",
            "--deliver",
            &format!("telegram:{ben}"),
        ])
        .exits(0);
    let post = stage.hear("All is well.");
    assert_eq!((post.chat, post.text.as_str()), (ben, "Schedule news:\n\nAll is well."));
    wait_until("the history has it", || {
        world.json(&["cron", "history", "news"])[0]["deliveries"][0]["status"] == "sent"
    });

    let chat = stage.say(
        "ana",
        &order(
            "cronjob",
            json!({ "action": "create", "schedule": "in 2s", "prompt": "say Time for tea." }),
        ),
    );
    assert_eq!(stage.hear(":\n\nTime for tea.").chat, chat);
    assert_has(
        &world
            .kiroku(&["cron", "add", "@daily", "--prompt", "x", "--deliver", "slack:C1"])
            .exits(2)
            .stderr,
        &["no [gateway.slack]"],
    );
}

#[test]
fn the_mcp_server_has_the_messaging_tools() {
    let bare = World::scripted(vec![]);
    let mut client = Dialogue::mcp_client(&bare, Sdk::Old, &["stdio", BINARY]);
    assert_has(
        &client.hear()["tools"].to_string(),
        &["conversation_get", "attachments_fetch", "events_wait", "permissions_respond"],
    );
    assert_eq!(
        client.call("conversations_list", json!({})),
        json!({ "count": 0, "conversations": [] })
    );

    let stage = on("telegram");
    stage.configure("approvals.ask = ['date']");
    let _server = stage.serve();
    stage.act(json!({ "user": "ana", "text": "look", "file": ["a.txt", hex("a")] }));
    stage.hear("heard look");
    let mut client = Dialogue::mcp_client(&stage.world, Sdk::New, &["stdio", BINARY]);
    client.hear();
    let key = client.call("conversations_list", json!({ "platform": "telegram", "search": "AN" }))
        ["conversations"][0]["session_key"]
        .clone();
    assert_eq!(client.call("conversation_get", json!({ "session_key": key }))["total_tokens"], 110);
    let messages = client.call("messages_read", json!({ "session_key": key }))["messages"].clone();
    assert_eq!(column(&messages, "role"), ["user", "assistant"]);
    assert_eq!(
        client.call(
            "attachments_fetch",
            json!({ "session_key": key, "message_id": messages[0]["id"] })
        )["count"],
        1
    );

    let target = client.call("channels_list", json!({}))["channels"][0]["target"].clone();
    assert_eq!(
        client.call("messages_send", json!({ "target": target, "message": "From outside." }))["success"],
        true
    );
    stage.hear("From outside.");
    let cursor = client.call("events_poll", json!({}))["next_cursor"].clone();
    assert_eq!(
        client.call("events_wait", json!({ "after_cursor": cursor, "timeout_ms": 1 }))["reason"],
        "timeout"
    );
    stage.ask("ana", "$ date");
    assert_eq!(
        client.call("events_wait", json!({ "after_cursor": cursor }))["event"]["content"],
        "$ date"
    );
    let id = client.call("permissions_list_open", json!({}))["approvals"][0]["id"].clone();
    assert_eq!(
        client.call("permissions_respond", json!({ "id": id, "decision": "allow-once" }))["resolved"],
        true
    );
    stage.hear("exit status 0");
}

#[test]
fn only_a_file_of_the_workspace_is_sent_and_not_one_that_code_names() {
    let stage = on("telegram");
    let _server = stage.serve();
    assert_has(&stage.ask("ana", "say ```\nMEDIA:example\n```"), &["MEDIA:example"]);
    stage.say("ana", "say Here.\nMEDIA:/etc/passwd");
    stage.hear("the workspace has no such file");
    assert!(stage.posts().iter().all(|it| it.file.is_none()));
}

#[test]
fn a_chat_hears_that_its_turn_waits_at_the_daily_cap() {
    let stage = on("telegram");
    // Each reply costs 0.01, and none is asked for with less than 1.024 left.
    stage.configure("models.main.price = { input = 0, output = 1000 }\nbudget.daily_cost = 1.03");
    let _server = stage.serve();
    assert_eq!(stage.ask("ana", "say first"), "first");
    assert_has(&stage.ask("ana", "say second"), &["daily cap", "budget.daily_cost"]);
}

#[test]
fn typed_words_can_deny_a_call_and_never_approve_one() {
    let stage = on("telegram");
    let _server = stage.serve();
    assert_has(&stage.ask("ana", "$ rm -r data"), &["needs approval"]);
    assert_has(&stage.ask("ana", "yes"), &["Nothing is approved", "/approve"]);
    stage.say("ana", "No, don’t: it is all I have");
    assert_has(&stage.hear("result:").text, &["denied", "all I have"]);
    assert_eq!(stage.ask("ana", "no"), "heard no.");
}
