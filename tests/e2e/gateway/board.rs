use serde_json::json;

use super::{on, order};
use crate::learning::{column, puppet};
use crate::support::*;

#[test]
fn an_agent_adds_and_links_cards_which_then_run_in_order() {
    let world = World::new(Provider::new(|request| {
        let card = |index: usize| {
            request.texts("tool")[index].split([' ', '.']).nth(2).unwrap().to_owned()
        };
        match (request.texts("user")[0].as_str(), request.step()) {
            ("plan", 0) => call("kanban", json!({ "action": "add", "prompt": "second" })),
            ("plan", 1) => call("kanban", json!({ "action": "add", "prompt": "first" })),
            ("plan", 2) => {
                call("kanban", json!({ "action": "link", "card": card(0), "after": [card(1)] }))
            }
            ("plan", 3) => {
                call("kanban", json!({ "action": "link", "card": card(1), "after": [card(0)] }))
            }
            ("plan", 4) => call("kanban", json!({ "action": "list" })),
            (name, 0) => sh(&format!("echo {name} >> order")),
            _ => say("done"),
        }
    }));
    world.kiroku(&["run", "plan"]).exits(0);
    assert_has(
        &world.provider.results().join("\n"),
        &["No server is running", "wait for each other", "[todo] second (after"],
    );
    assert_eq!(column(&world.json(&["board"]), "column"), ["todo", "ready", "done"]);
    assert_has(&world.kiroku(&["board"]).stdout, &["todo (1)", "second · after"]);

    world.kiroku(&["rebuild"]).exits(0);
    let server = world.serve();
    wait_until("all are done", || {
        column(&server.get("/v1/board").is(200), "column") == ["done"; 3]
    });
    assert_eq!(world.read("order"), "first\nsecond\n");
    // Row 55: a card starts no more work.
    assert!(!world.provider.last().tools().iter().any(|it| ["kanban", "cronjob"].contains(it)));
}

/// Row 55.
#[test]
fn cards_are_limited_and_stop_with_the_run_that_has_added_them() {
    let world = puppet();
    world.configure("approvals.ask = ['date']");
    let cards = (0..21)
        .map(|number| json!(["kanban", { "action": "add", "prompt": format!("card {number}") }]));
    world
        .kiroku(&[
            "run",
            &json!(cards.chain([json!(["terminal", { "command": "date" }])]).collect::<Vec<_>>())
                .to_string(),
        ])
        .exits(3);
    assert_has(&world.provider.results()[20], &["20 unfinished cards"]);
    let (asked, server) = (world.provider.count(), world.serve());
    world.kiroku(&["cancel", world.json(&["approvals"])[0]["run"].as_str().unwrap()]).exits(0);
    wait_until("all have ended", || server.count("failed") == 20);
    assert_eq!(world.provider.count(), asked);
}

#[test]
fn a_chat_hears_when_a_card_is_blocked_done_or_failed() {
    let stage = on("telegram");
    stage.configure("approvals.ask = ['date']");
    let (world, ana) = (&stage.world, format!("telegram:{}", stage.id_of("ana")));
    let first = world.json(&["submit", "$ date"])["id"].as_str().unwrap().to_owned();
    let doomed = world.json(&["submit", "never", "--at", "2999-01-01T00:00:00Z"])["id"]
        .as_str()
        .unwrap()
        .to_owned();
    world.kiroku(&["submit", "follows", "--after", &doomed]).exits(0);
    for card in [&first, "last"] {
        world.kiroku(&["board", "watch", card, &ana]).exits(0);
    }
    let _server = stage.serve();
    let button = stage.hear("is blocked").buttons.remove(0);
    assert!(column(&world.json(&["board"]), "column").contains(&json!("blocked")));
    stage.say("ana", &button);
    stage.hear("is done");
    world.kiroku(&["cancel", &doomed]).exits(0);
    assert_has(&stage.hear("has failed").text, &["was to follow"]);

    assert_has(&stage.ask("ben", &format!("/board watch {first}")), &["no such card"]);
    let chat =
        stage.say("ben", &order("kanban", json!({ "action": "add", "prompt": "say His own." })));
    assert_eq!(stage.hear("is done:\n\nHis own.").chat, chat);
    let board = stage.ask("ben", "/board");
    assert!(board.contains("[done] say His own.") && !board.contains("date"));
}
