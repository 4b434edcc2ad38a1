use std::collections::BTreeMap;

use kiroku_schemas::Digest;
use rustix::process::Signal;
use serde_json::json;

use super::{obey, on, order};
use crate::learning::column;
use crate::support::*;

macro_rules! on_each_platform {
    ($($(#[$heavy:meta])? $test:ident),+) => {$(
        mod $test {
            #[test]
            $(#[$heavy])?
            fn telegram() { super::$test("telegram") }
            #[test]
            fn discord() { super::$test("discord") }
            #[test]
            $(#[$heavy])?
            fn slack() { super::$test("slack") }
            #[test]
            $(#[$heavy])?
            fn signal() { super::$test("signal") }
            #[test]
            $(#[$heavy])?
            fn whatsapp() { super::$test("whatsapp") }
            #[test] $(#[$heavy])? fn qq() { super::$test("qq") }
            #[test] $(#[$heavy])? fn wecom() { super::$test("wecom") }
            #[test]
            #[ignore = "needs the Synapse of `tests/run --full`"]
            fn matrix() { super::$test("matrix") }
        }
    )+};
}

on_each_platform!(
    only_those_who_may_talk_are_answered,
    text_and_files_arrive_whole,
    approvals_are_asked_in_the_chat,
    nothing_is_lost_or_doubled_by_downtime,
    a_part_whose_fate_is_unknown_is_the_only_one_repeated,
    a_draft_becomes_the_answer,
    a_user_who_is_forgotten_leaves_no_id,
    #[ignore = "long; `tests/run --full` has it"]
    two_hundred_messages_outlast_ten_kills
);

#[test]
fn the_makers_sdks_work_with_the_fakes() {
    for platform in ["qq", "wecom"] {
        let stage = on(platform);
        let arguments =
            [&format!("{FAKES}/check_chats.py"), platform, stage.url.trim_end_matches("/stage")];
        Process::start(stage.world.command(&python()).args(arguments)).wait().exits(0);
        let bold: Vec<_> = stage.posts().into_iter().take(2).map(|it| it.bold).collect();
        assert_eq!(bold, ["hello", "all"]);
    }
}

/// Whether a message comes again unless it is known to have arrived.
fn acknowledges(platform: &str) -> bool {
    !["signal", "wecom"].contains(&platform)
}

fn takes_key(platform: &str) -> bool {
    ["discord", "matrix"].contains(&platform)
}

/// Rows 7 and 55.
fn only_those_who_may_talk_are_answered(platform: &'static str) {
    let stage = on(platform);
    stage.steer(json!({ "refuse_connections": 3 }));
    let server = stage.serve();
    assert_eq!(server.process.stderr().matches("will be tried again").count(), 3);
    assert!(server.get("/healthz").is(200)["gateway"][platform].is_string());

    let code = stage.ask("eve", "let me in").rsplit(' ').next().unwrap().to_owned();
    stage.say("eve", "$ touch intruded");
    // These do not tell who is a bot, and WhatsApp has no groups.
    if !["signal", "whatsapp", "wecom"].contains(&platform) {
        stage.say("robot", "beep");
    }
    if platform != "whatsapp" {
        for (user, mention) in [("ana", false), ("eve", true)] {
            stage.act(
                json!({ "user": user, "text": "among us", "group": true, "mention": mention }),
            );
        }
        let group = stage
            .act(json!({ "user": "ana", "text": "hello all", "group": true, "mention": true }));
        assert_eq!(stage.hear("heard hello all.").chat, group);
    }
    let chat = stage.say("ben", "hello & <welcome>");
    assert_eq!(stage.hear("heard hello & <welcome>.").chat, chat);
    let answers = 1 + usize::from(platform != "whatsapp");
    assert_eq!((stage.world.provider.count(), stage.posts().len()), (answers, answers + 1));

    stage.world.kiroku(&["gateway", "pair", &code.to_lowercase()]).exits(0);
    stage.hear("You are paired");
    assert_eq!(stage.ask("eve", "again"), "heard again.");
}

/// Row 8.
fn text_and_files_arrive_whole(platform: &'static str) {
    let emoji = "😀".repeat(5000);
    let long = format!(
        "**Look**, @everyone and <@101> and [you](tg://user?id=1):\n```rust\n{emoji}\n```\nThe end."
    );
    let stage = Stage::new(
        platform,
        World::new(Provider::new(
            move |request| if request.step() == 0 { say(&long) } else { obey(request) },
        )),
    );
    stage.configure(&format!(
        "gateway.{platform}.workspace = {}\nmodels.main.vision = true",
        json!(stage.world.workspace)
    ));
    let _server = stage.serve();
    stage.steer(json!({ "faults": { "1": "down", "3": "throttle" } }));
    stage.say("ana", "go");
    stage.hear("The end.");
    let posts = stage.posts();
    assert!(
        posts.len() > 1
            && posts.iter().map(|it| it.code.as_str()).collect::<String>() == emoji
            && posts[0].bold == "Look"
    );

    // On QQ, what is refused as an answer is sent once more unasked.
    stage
        .steer(json!({ "faults": { "1": "refuse", "2": (platform == "qq").then_some("refuse") } }));
    assert_eq!(stage.ask("ana", "say **plain** at last"), "plain at last");

    stage.act(json!({ "user": "ana", "text": "see this", "file": ["../a dot.png", hex(PNG)] }));
    stage.hear("heard see this");
    let (saved, name) = (
        files_in(&stage.world.workspace),
        if platform == "wecom" { "-image" } else { "-.._a_dot.png" },
    );
    assert!(saved[0].to_str().unwrap().ends_with(name) && std::fs::read(&saved[0]).unwrap() == PNG);
    assert!(stage.world.provider.last().text().contains("data:image/png;base64,"));

    stage.world.write("out/dot.png", PNG);
    stage.world.write("notes.txt", "語");
    stage.say(
        "ana",
        &format!(
            "say Here.\nMEDIA:out/dot.png\nMEDIA:notes.txt\nMEDIA:{}/config.toml",
            stage.world.home.display()
        ),
    );
    stage.hear("config.toml could not be sent");
    let files: Vec<_> = stage.posts().into_iter().filter_map(|it| it.file).collect();
    assert_eq!(files, [("dot.png".to_owned(), hex(PNG)), ("notes.txt".to_owned(), hex("語"))]);
}

fn approvals_are_asked_in_the_chat(platform: &'static str) {
    let stage = on(platform);
    stage.configure("approvals.ask = ['echo*']");
    let server = stage.serve();
    stage.say("ana", "$ echo **one**");
    let request = stage.hear("needs approval");
    let has_buttons = !["signal", "matrix", "wecom"].contains(&platform);
    assert_eq!(
        (request.code.contains("echo **one**"), request.buttons.len()),
        (true, if has_buttons { 2 } else { 0 })
    );
    let id = request.text.rsplit(' ').next().unwrap();
    stage.wait_for_the_ledger();
    server.process.kill();

    let _server = stage.serve();
    assert_has(&stage.ask("ben", &format!("/approve {id}")), &["not yours"]);
    let command = request.buttons.first().cloned().unwrap_or("!approve".to_owned());
    stage.act(json!({ "user": "ana", "text": command, "press": has_buttons }));
    stage.hear("result: one");
    let audit = stage.world.json(&["audit", "--kind", "tool.dispatched"]);
    assert_eq!(column(&audit, "decided_by"), [format!("{platform}:{}", stage.id_of("ana"))]);
}

/// Rows 5 and 6.
fn nothing_is_lost_or_doubled_by_downtime(platform: &'static str) {
    let stage = on(platform);
    let (server, first) = (stage.serve(), json!({ "user": "ana", "text": "first", "number": 1 }));
    stage.act(first.clone());
    stage.hear("first");
    stage.act(first.clone());
    stage.steer(json!({ "interrupt": true }));
    assert_eq!(stage.ask("ana", "second"), "heard second.");

    server.process.signal(Signal::TERM);
    // What signal-cli or WeCom sends to a client that is leaving is gone.
    let mut expected = vec!["heard first.".to_owned(), "heard second.".to_owned()];
    if acknowledges(platform) {
        stage.say("ana", "in the drain");
        expected.push("heard in the drain.".to_owned());
    }
    server.process.wait().exits(0);
    stage.steer(json!({ "interrupt": true }));
    // WeCom keeps nothing for a bot that is away.
    let early = (platform == "wecom").then(|| stage.serve());
    stage.act(first);
    // More than one sync of Matrix's has.
    for number in 0..12 {
        stage.say("ana", &format!("away {number}"));
        expected.push(format!("heard away {number}."));
    }
    let _server = early.unwrap_or_else(|| stage.serve());
    stage.hear("away 11");
    assert_eq!(stage.texts(), expected);
    if platform != "matrix" {
        stage.act(json!({ "user": "ana", "text": "stale", "age": 90_000 }));
        assert_has(&stage.hear("stale").text, &["over 1d ago"]);
    }
    assert_eq!(stage.world.provider.count(), expected.len());
}

/// Row 4.
fn a_part_whose_fate_is_unknown_is_the_only_one_repeated(platform: &'static str) {
    let limit = BTreeMap::from([
        ("telegram", 4096),
        ("whatsapp", 4096),
        ("slack", 3000),
        ("qq", 4000),
        ("wecom", 4000),
        ("matrix", 14_000),
    ])
    .get(platform)
    .copied();
    let parts = ["a", "b", "c"].map(|letter| letter.repeat(limit.unwrap_or(2000) * 3 / 4));
    let stage = Stage::new(platform, World::scripted(vec![say(&parts.join("\n\n"))]));
    let server = stage.serve();
    stage.steer(json!({ "faults": { "2": "hang" } }));
    stage.say("ana", "go");
    stage.hear("bbb");
    server.process.kill();
    for _ in 0..2 {
        let server = stage.serve();
        stage.wait_for_the_ledger();
        server.process.kill();
        stage.world.kiroku(&["rebuild"]).exits(0);
    }
    stage.world.audit();
    let _server = stage.serve();
    assert_has(&stage.ask("ana", "/status"), &["completed"]);
    let letters: String = stage.texts().iter().filter_map(|it| it.chars().next()).collect();
    assert_eq!(letters, if takes_key(platform) { "abcR" } else { "abbcR" });
}

/// Also across a crash, and where the draft's own fate is not known.
fn a_draft_becomes_the_answer(platform: &'static str) {
    let start =
        json!({ "choices": [{ "index": 0, "delta": { "content": "Once upon a time, " } }] })
            .to_string();
    let provider = Provider::new(move |request| {
        if request.number == 0 {
            Reply::Stall(vec![start.clone()])
        } else {
            say("The whole story.")
        }
    });
    let (stage, edits) = (
        Stage::new(platform, World::new(provider)),
        !["signal", "whatsapp", "qq", "wecom"].contains(&platform),
    );
    let server = stage.serve();
    if takes_key(platform) {
        stage.steer(json!({ "faults": { "1": "hang" } }));
    }
    stage.say("ana", "go");
    wait_until("the model is asked", || stage.world.provider.count() == 1);
    if edits {
        stage.hear("Once upon");
    }
    if edits && !takes_key(platform) {
        wait_until("its id is on record", || {
            stage.world.has_row("SELECT 1 FROM bookmarks WHERE name LIKE '%draft%' AND value <> ''")
        });
    }
    server.process.kill();
    let _server = stage.serve();
    assert_eq!((stage.hear("The whole story.").edits, stage.posts().len()), (u32::from(edits), 1));
}

fn two_hundred_messages_outlast_ten_kills(platform: &'static str) {
    let (stage, users, mut random) =
        (on(platform), ["ana", "ben", "cho", "dan"], fastrand::Rng::with_seed(10));
    let count = |kind: &str| stage.world.json(&["audit", "--kind", kind]).as_array().unwrap().len();
    let mut server = stage.serve();
    for round in 0..10 {
        let before = stage.posts().len();
        (round * 20..round * 20 + 20)
            .for_each(|number| _ = stage.say(users[number % 4], &format!("number {number}")));
        // With no acknowledgement, a kill before the commit would lose the message.
        wait_until("the messages are in the inbox", || {
            acknowledges(platform) || count("message.received") == round * 20 + 20
        });
        let more = random.usize(1..15);
        wait_until("some are answered", || {
            stage.posts().len() >= (before + more).min(round * 20 + 20)
        });
        server.process.kill();
        server = if platform == "wecom" { stage.serve() } else { stage.start() };
    }
    let answers = || {
        (0..200).map(|number| format!("heard number {number}.")).map({
            let texts = stage.texts();
            move |answer| texts.iter().filter(|it| **it == answer).count()
        })
    };
    wait_until("all are answered", || answers().all(|times| times > 0));
    stage.wait_for_the_ledger();
    // Each kill catches at most one send of each chat.
    assert!(answers().sum::<usize>() <= if takes_key(platform) { 200 } else { 240 });
    assert_eq!(
        (count("message.queued"), count("turn.started"), count("model.replied")),
        (200, 200, 200)
    );
    stage.world.kiroku(&["verify"]).exits(0);
}

fn a_user_who_is_forgotten_leaves_no_id(platform: &'static str) {
    let stage = on(platform);
    let server = stage.serve();
    assert_eq!(stage.ask("ana", "hello"), "heard hello.");
    stage.ask("ana", &order("memory", json!({ "action": "add", "content": "Likes tea." })));
    assert_has(&stage.ask("ana", "/memory"), &["Likes tea"]);
    stage.wait_for_the_ledger();
    server.process.kill();

    let (world, id) = (&stage.world, stage.id_of("ana"));
    let user = format!("{platform}:{id}");
    assert_eq!(world.json(&["list", "--user", &user])[0]["user"], user);
    assert!(!world.json(&["audit", "--actor", &user]).as_array().unwrap().is_empty());
    // Short ids are also among the digits of times and hashes.
    let spellings =
        [format!(":{id}"), format!("\"{id}\""), format!("{:.16}", Digest::of(id.as_bytes()))];
    let found = || {
        let log = String::from_utf8_lossy(
            &["kiroku.db", "kiroku.db-wal"]
                .map(|it| std::fs::read(world.home.join(it)).unwrap_or_default())
                .concat(),
        )
        .into_owned();
        let is_whole = |it: &String| {
            log.match_indices(it).any(|(at, _)| {
                !log.split_at(at + it.len()).1.starts_with(|next: char| next.is_ascii_digit())
                    && !log.split_at(at).0.ends_with('"')
            })
        };
        spellings.iter().filter(|it| is_whole(it)).cloned().collect::<Vec<_>>()
    };
    assert!(!found().is_empty());
    world.kiroku(&["forget", "--user", &user, "--yes"]).exits(0);
    assert_eq!(found(), [""; 0]);
    assert!(!world.kiroku(&["audit", "--json"]).stdout.contains(&user));
    world.kiroku(&["verify"]).exits(0);
}
