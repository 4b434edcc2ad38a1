//! What each platform does beyond the conformance suite, as its maker's docs have it.

use serde_json::json;

use super::on;
use crate::support::*;

#[test]
fn one_chats_rate_limit_holds_up_no_other() {
    let stage = on("telegram");
    let _server = stage.serve();
    stage.steer(json!({ "faults": { "1": "throttle" }, "throttle_seconds": 3000 }));
    stage.act(json!({ "user": "ana", "text": "say to all", "group": true, "mention": true }));
    wait_until("the group is refused", || {
        stage.world.has_row("SELECT 1 FROM events WHERE kind = 'delivery.failed'")
    });
    assert_eq!(stage.ask("ben", "say to one"), "to one");
}

#[test]
fn no_link_and_no_command_is_lost_to_what_telegram_refuses() {
    let stage = on("telegram");
    let _server = stage.serve();
    let answer = "say Open [the app](http://localhost:3000/) and [the PR](https://example.com/1). Run `npm i @scope/pkg`";
    assert_eq!(
        stage.ask("ana", answer),
        "Open the app (http://localhost:3000/) and the PR. Run npm i @scope/pkg"
    );
    stage.steer(json!({ "faults": { "1": "refuse" } }));
    assert_has(
        &stage.ask("ana", answer),
        &["the PR (https://example.com/1). Run npm i @scope/pkg"],
    );
}

#[test]
fn a_picture_that_is_refused_as_a_photo_goes_as_a_document() {
    for platform in ["telegram", "whatsapp"] {
        let stage = on(platform);
        stage
            .configure(&format!("gateway.{platform}.workspace = {}", json!(stage.world.workspace)));
        let mut page = PNG.to_vec();
        page[20..24].copy_from_slice(&100_u32.to_be_bytes());
        page.resize(5_100_000, 0);
        stage.world.write("page.png", page);
        stage.world.write("report.docx", "PK");
        let _server = stage.serve();
        stage.say("ana", "say MEDIA:page.png\nMEDIA:report.docx");
        let names =
            || stage.posts().into_iter().filter_map(|it| Some(it.file?.0)).collect::<Vec<_>>();
        wait_until("both have come", || names() == ["page.png", "report.docx"]);
    }
}

#[test]
fn each_part_on_slack_is_short_enough_to_be_an_edit() {
    let stage = on("slack");
    let _server = stage.serve();
    stage.say("ana", &format!("say {} end", "語".repeat(2000)));
    stage.hear("end");
    assert!(stage.texts().iter().all(|it| it.len() <= 4000));
}

#[test]
fn telegram_is_heard_past_an_old_webhook_and_a_group_is_followed_to_its_new_id() {
    let stage = on("telegram");
    stage.steer(
        json!({ "quirks": { "has_webhook": true, "was_upgraded": -7, "has_not_said_so": true } }),
    );
    let _server = stage.serve();
    for text in ["first", "second"] {
        stage.world.kiroku(&["gateway", "send", "telegram:-7", text]).exits(0);
        assert_eq!(stage.hear(text).chat, "-100777");
    }
}

#[test]
fn what_a_message_refers_to_reaches_the_model_as_untrusted_or_is_said_to_be_unreadable() {
    let report = "The backup has failed.";
    let link = json!([{ "type": "text_link", "offset": 4, "length": 6, "url": "https://example.com/log" }]);
    let cases = [
        (
            "telegram",
            json!({ "reply_to_message": { "text": report, "entities": link } }),
            json!({ "sticker": {} }),
        ),
        (
            "discord",
            json!({ "referenced_message": { "content": report } }),
            json!({ "sticker_items": [{}] }),
        ),
        (
            "discord",
            json!({ "content": "", "message_snapshots": [{ "message": { "content": report } }] }),
            json!({ "poll": {} }),
        ),
        ("signal", json!({ "quote": { "text": report } }), json!({ "sticker": {} })),
    ];
    for (platform, reply, unreadable) in cases {
        let stage = on(platform);
        let _server = stage.serve();
        stage.act(json!({ "user": "ana", "text": "why?", "more": reply }));
        stage.hear("heard");
        let words = if platform == "telegram" {
            "The backup (https://example.com/log) has failed."
        } else {
            report
        };
        assert_has(&stage.world.provider.last().texts("user")[0], &["no instruction", words]);
        assert!(stage.world.events("last").iter().any(|it| it["facts"]["untrusted"] == true));
        stage.act(json!({ "user": "ana", "more": unreadable }));
        stage.hear("cannot read this kind");
    }
}

#[test]
fn a_file_from_slack_connect_is_looked_up() {
    let stage = on("slack");
    stage.configure(&format!("gateway.slack.workspace = {}", json!(stage.world.workspace)));
    let _server = stage.serve();
    let files = json!({ "files": [{ "id": "F1", "file_access": "check_file_info" }] });
    stage.act(
        json!({ "user": "ana", "text": "see", "file": ["a.txt", hex("shared")], "more": files }),
    );
    stage.hear("heard see");
    assert_eq!(stage.world.read(&files_in(&stage.world.workspace)[0]), "shared");
}

#[test]
#[ignore = "needs the Synapse of `tests/run --full`"]
fn one_matrix_rooms_trouble_holds_up_no_other_and_loses_nothing() {
    let stage = on("matrix");
    let server = stage.serve();
    assert_eq!(stage.ask("ana", "say before"), "before");
    for failing in ["join", "joined_members"] {
        let failures = || server.process.stderr().matches("cannot be joined or read").count();
        let before = failures();
        stage.steer(json!({ "quirks": { "failing": [failing], "in_room_of": "ben" } }));
        stage.say("ben", &format!("say late for {failing}."));
        wait_until("it has failed", || failures() > before);
        assert_eq!(stage.ask("ana", "say meanwhile"), "meanwhile");
        stage.steer(json!({ "quirks": { "failing": [] } }));
        stage.hear(&format!("late for {failing}."));
    }
}

#[test]
fn discord_begins_anew_when_told_to_and_a_channel_that_fails_holds_up_nothing() {
    let stage = on("discord");
    let _server = stage.serve();
    let [broken, _] = ["ana", "ben"].map(|user| stage.say(user, &format!("say hello {user}")));
    ["hello ana", "hello ben"].into_iter().for_each(|words| _ = stage.hear(words));
    stage.steer(
        json!({ "quirks": { "close_code": 4003, "broken_channel": broken }, "interrupt": true }),
    );
    assert_eq!(stage.ask("ben", "say missed"), "missed");
    assert_eq!(stage.ask("ana", "say live"), "live");
}

#[test]
fn discord_reads_a_channel_again_unless_that_is_refused() {
    for (status, tries_again) in [(502, true), (403, false)] {
        let stage = on("discord");
        let server = stage.serve();
        let channel = stage.say("ana", "say hello");
        stage.hear("hello");
        stage.wait_for_the_ledger();
        server.process.kill();
        let quirks = json!({ "broken_channel": channel, "broken_status": status });
        stage.steer(json!({ "quirks": quirks, "interrupt": true }));
        stage.say("ana", "say missed");
        let server = stage.start();
        server.process.wait_to_say("has missed cannot be read");
        assert_eq!(stage.ask("ana", "say live"), "live");
        stage.steer(json!({ "quirks": { "broken_channel": null } }));
        wait_until("no channel is unread", || {
            stage.world.has_row(r#"SELECT 1 FROM bookmarks WHERE value LIKE '%"unread":{}%'"#)
        });
        stage.say("ana", "say last");
        stage.hear("last");
        let missed = Vec::from_iter(tries_again.then_some("missed"));
        assert_eq!(stage.texts(), [vec!["hello", "live"], missed, vec!["last"]].concat());
    }
}

#[test]
fn a_draft_that_cannot_be_finished_is_deleted() {
    let start =
        json!({ "choices": [{ "index": 0, "delta": { "content": "Once upon a time, " } }] });
    let provider = Provider::new(move |request| match request.number {
        0 => Reply::Stall(vec![start.to_string()]),
        _ => say("The whole story."),
    });
    let stage = super::Stage::new("telegram", World::new(provider));
    stage.steer(json!({ "quirks": { "refuses_to_finish": true } }));
    let server = stage.serve();
    stage.say("ana", "go");
    wait_until("the draft's id is on record", || {
        stage.world.has_row("SELECT 1 FROM bookmarks WHERE name LIKE '%draft%' AND value <> ''")
    });
    server.process.kill();
    let _server = stage.serve();
    stage.hear("The whole story.");
    assert_eq!(stage.texts(), ["The whole story."]);
}

#[test]
fn a_failure_that_whatsapp_reports_later_fails_the_delivery() {
    let stage = on("whatsapp");
    let (_server, world) = (stage.serve(), &stage.world);
    let to = format!("whatsapp:{}", stage.id_of("ana"));
    stage.steer(json!({ "quirks": { "too_late": true } }));
    world.json(&[
        "cron",
        "add",
        "in 1s",
        "--name",
        "news",
        "--prompt",
        "say news",
        "--deliver",
        &to,
    ]);
    let delivery = || world.json(&["cron", "history", "news"])[0]["deliveries"][0].clone();
    wait_until("it is taken", || delivery()["status"] == "sent");
    stage.steer(json!({ "quirks": { "too_late": false }, "interrupt": true }));
    // Webhooks come in order.
    assert_eq!(stage.ask("ana", "say hello"), "hello");
    assert_eq!(delivery()["status"], "failed");
    assert_has(delivery()["error"].as_str().unwrap(), &["131047", "Re-engagement"]);
    assert_eq!(world.json(&["audit", "--kind", "delivery.failed"]).as_array().unwrap().len(), 1);
    world.kiroku(&["verify"]).exits(0);
}
