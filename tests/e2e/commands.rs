//! What the commands print.

use serde_json::json;

use crate::support::*;

fn eventful_run() -> (World, Output) {
    let replies = [
        Reply::Call(vec![
            ("read_file", json!({ "path": "notes" })),
            ("patch", json!({ "path": "notes" })),
        ]),
        sh("seq 30; exit 3"),
        say("The notes say\nto buy milk."),
    ];
    let world = World::new(Provider::new(move |request| match request.number {
        1 => error(503, "overloaded"),
        _ => replies[request.step()].clone(),
    }));
    world.write("notes", "buy milk\n");
    let output = world.kiroku(&["run", "What is in the notes?"]).exits(0);
    (world, output)
}

#[test]
fn run_show_and_list_read_well() {
    let (world, run) = eventful_run();
    let mut settings = insta::Settings::clone_current();
    for (pattern, stand_in) in [
        (r"[0-9a-f-]{28}[0-9a-f]{8}", "[id]"),
        (r"\b[0-9a-f]{8}\b", "[short ]"),
        (r"\d{4}-\d\d-\d\d", "YYYY-MM-DD"),
        (r"\d\d:\d\d:\d\d", "hh:mm:ss"),
        (r"\d+ ms|\d+\.\d s", "[time]"),
        (r"/.*/work", "[workspace]"),
        (r"machine   [^,]+", "machine   [name]"),
        (r"uid-\d+", "[uid]"),
        // Live output, which there is only if a command happens to be slow.
        (r"(?m)^  │.*\n", ""),
    ] {
        settings.add_filter(pattern, stand_in);
    }
    let _filters = settings.bind_to_scope();
    assert_eq!(run.stdout, "The notes say\nto buy milk.\n");
    insta::assert_snapshot!("run", run.stderr);
    insta::assert_snapshot!("show", world.kiroku(&["show", "last"]).exits(0).stdout);
    insta::assert_snapshot!("list", world.kiroku(&["list"]).exits(0).stdout);
}

#[test]
fn a_run_is_found_by_each_of_its_names_and_shown_at_any_version() {
    let (world, _) = eventful_run();
    let run = world.json(&["show", "last"]);
    assert_eq!(
        run["usage"],
        json!({ "input_tokens": 300, "output_tokens": 30, "cached_tokens": 120 })
    );
    let id = run["id"].as_str().unwrap();
    let listed = world.kiroku(&["list"]).stdout;
    let short = listed.lines().nth(1).unwrap().split(' ').next().unwrap();
    for name in [id, short, &short.to_uppercase(), id.get(..13).unwrap()] {
        assert_eq!(world.json(&["show", name]), run);
    }
    assert_has(
        &world.kiroku(&["show", "zzzzzz"]).exits(2).stderr,
        &["no run matches", "kiroku list"],
    );

    let early = world.json(&["show", "last", "--at", "9"]);
    assert_eq!(
        (&early["status"], &early["steps"], &early["answer"]),
        (&json!("running"), &json!(1), &json!(null))
    );
    assert_has(&world.kiroku(&["show", "last", "--at", "999"]).exits(2).stderr, &["versions 1 to"]);

    world.kiroku(&["run", "again", "--model", "scripted"]).exits(0);
    assert_has(&world.kiroku(&["show", id.get(..4).unwrap()]).exits(2).stderr, &["more than one"]);
    let limited = world.kiroku(&["list", "--limit", "1", "--json"]).exits(0);
    assert!(
        limited.json()[0]["prompt"] == "again"
            && limited.json().get(1).is_none()
            && limited.stderr.contains("--limit")
    );
}

#[test]
fn events_follows_a_run_to_its_end_and_each_names_its_cause() {
    let world = World::scripted(vec![sh(&gated("gate"))]);
    let run = world.spawn(&["run", "go"]);
    world.wait_for("gate.reached");
    let follower = world.spawn(&["events", "last", "--follow", "--json"]);
    wait_until("the follower has caught up", || follower.stdout().contains("tool.dispatched"));
    world.write("gate", "");
    run.wait().exits(0);
    assert_eq!(follower.wait().exits(0).stdout, world.kiroku(&["events", "last", "--json"]).stdout);

    let events = world.events("last");
    let cause_of = |kind: &str| {
        let cause = &events.iter().find(|event| event["kind"] == kind).unwrap()["cause"]["version"];
        events
            .iter()
            .find(|event| event["version"] == *cause)
            .map(|event| event["kind"].as_str().unwrap())
    };
    let kinds = ["turn.started", "model.replied", "tool.dispatched", "tool.finished"];
    assert_eq!(
        kinds.map(cause_of),
        [
            Some("message.queued"),
            Some("model.requested"),
            Some("model.replied"),
            Some("tool.dispatched")
        ]
    );
}

/// Each text is longer than every preview, and starts its wide characters at each offset.
#[test]
fn wide_characters_survive_every_cut_and_control_codes_never_reach_the_terminal() {
    for padding in ["", "a", "ab"] {
        let text = format!("{padding}{}\u{1b}]0;title\u{7}\u{9b}2J\r\u{202e}", "語".repeat(2000));
        let loud = format!("\u{1b}[2J{text}");
        let replies = [
            sh(&format!("echo '{text}'; echo '{loud}'")),
            call("read_file", json!({ "path": text })),
            call("terminal", json!({ &text: 1 })),
            say(&loud),
        ];
        let error_text = text.clone();
        let world = World::new(Provider::new(move |request| {
            if request.number == 0 {
                error(500, &error_text)
            } else {
                replies[request.step()].clone()
            }
        }));
        world.configure("models.main.context_window = 4096");
        let commands: [&[&str]; 7] = [
            &["run", &loud],
            &["list"],
            &["show", "last"],
            &["show", "last", "--full"],
            &["events", "last"],
            &["events", "last", "--json"],
            &["list", "--json"],
        ];
        for arguments in commands {
            // Styles are stripped from a pipe, which would hide a code that got through.
            let output =
                Process::start(world.command(BINARY).args(arguments).env("CLICOLOR_FORCE", "1"))
                    .wait()
                    .exits(0);
            let all = output.stdout + &output.stderr;
            assert!(all.contains('語'), "{arguments:?}");
            assert!(
                !["\u{1b}]", "\u{1b}[2J", "\u{7}", "\u{9b}", "\r", "\u{202e}", "\u{fffd}"]
                    .iter()
                    .any(|code| all.contains(code)),
                "{arguments:?}"
            );
        }
        assert_eq!(world.json(&["show", "last"])["answer"], loud);
    }
}

#[test]
fn a_reader_that_has_gone_stops_neither_a_run_nor_a_command() {
    let world = World::scripted(vec![sh("echo ran > proof")]);
    for arguments in [["run", "go"], ["events", "last"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status = world
            .command(BINARY)
            .args(arguments)
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .status();
        assert_eq!(status.unwrap().code(), Some(0));
    }
    assert_eq!(world.read("proof"), "ran\n");
}

#[test]
fn doctor_tries_the_model_and_the_sandbox() {
    let world = World::scripted(vec![]);
    world.configure("executors.local.read = ['~/nowhere']");
    assert_has(
        &world.kiroku(&["doctor"]).exits(0).stdout,
        &["answers", "ran a command under", "nowhere does not exist"],
    );
    world.provider.close();
    let report = world.kiroku(&["doctor", "--json"]).exits(1).json();
    assert_eq!((&report[2]["name"], &report[2]["health"]), (&json!("model"), &json!("failed")));
}

#[test]
fn the_demo_passes_its_own_checks_and_leaves_the_home_alone() {
    let mut world = World::scripted(vec![]);
    world.set("KIROKU_MODEL", "nonsense");
    world.set("TMPDIR", world.workspace.clone().to_str().unwrap());
    world.write("../home/config.toml", "not even TOML");
    let output = world.kiroku(&["demo"]).exits(0);
    assert_has(&output.stderr, &["The model is scripted", "kill -9", "taking over"]);
    assert_has(
        &output.stdout,
        &["was started 1 time.", "Total sales: 465", "✓ The second run used"],
    );
    assert_has(&output.stderr, &["● sales-report", "learned from", "used in"]);
    assert_eq!(files_in(world.root.path()), [world.home.join("config.toml")]);
}

#[test]
fn the_demo_takes_a_model_and_reports_what_it_got_wrong() {
    let world = World::scripted(vec![sh("sh publish.sh")]);
    let output = world.kiroku(&["demo", "--model", "main"]).exits(1);
    assert_has(
        &output.stdout,
        &["✓ The interrupted command was started 1 time.", "✗ report.txt says \"Total sales: 9\""],
    );
    assert_eq!((world.provider.count(), files_in(&world.home).len()), (2, 1));
}

#[test]
fn a_run_that_waits_for_resume_is_ready_and_usage_explains_its_reviews() {
    let world = World::scripted(vec![sh("rm -r data")]);
    world.kiroku(&["run", "go"]).exits(3);
    let said = world.kiroku(&["approve", "last"]).exits(0).stdout;
    assert!(said.starts_with("ready ") && said.contains("kiroku resume"), "{said}");
    assert_has(&world.kiroku(&["usage", "--by", "user"]).stderr, &["REVIEW is yes for"]);
    assert!(!world.kiroku(&["usage"]).stderr.contains("REVIEW"));
}
