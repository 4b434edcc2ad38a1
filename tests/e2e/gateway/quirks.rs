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
