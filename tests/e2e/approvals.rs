//! Calls and questions that wait for a person.

use std::io::{Read as _, Write as _};

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use serde_json::{Value, json};

use crate::support::*;

fn gated_calls(commands: &[&str]) -> Reply {
    Reply::Call(
        commands.iter().map(|command| ("terminal", json!({ "command": command }))).collect(),
    )
}

fn asking(replies: Vec<Reply>, more: &str) -> World {
    let mut world = World::scripted(replies);
    world.configure(&format!("approvals.ask = ['touch *']\n{more}"));
    world.set("USER", "ada");
    world
}

fn ids(approvals: &Value) -> Vec<&str> {
    approvals.as_array().unwrap().iter().map(|approval| approval["id"].as_str().unwrap()).collect()
}

#[test]
fn without_a_terminal_run_prints_the_way_on_and_exits_3() {
    let world = asking(
        vec![gated_calls(&["true && touch one", "touch two", "reboot"])],
        "approvals.deny = ['reboot']",
    );
    let said = world.kiroku(&["run", "go"]).exits(3).stderr;
    assert_has(&said, &["true && touch one", "kiroku approve", "kiroku deny", "kiroku resume"]);
    world.kiroku(&["resume"]).exits(3);
    let printed = said.split("`kiroku approve ").nth(1).unwrap().split('`').next().unwrap();
    world.kiroku(&["approve", printed]).exits(0);
    assert_has(&world.kiroku(&["deny", printed]).exits(1).stderr, &["not waiting for an answer"]);
    assert!(!world.has("one"), "an answer by itself runs nothing");

    world.kiroku(&["deny", "last", "--reason", "One is enough."]).exits(0);
    world.kiroku(&["resume", "last"]).exits(0);
    assert!(world.has("one") && !world.has("two"));
    let results = world.provider.results();
    assert_has(&results[1], &["denied it. One is enough."]);
    assert_has(&results[2], &["rule `reboot` forbids"]);
    assert_has(
        &world.kiroku(&["show", "last"]).stdout,
        &["user:ada approved call 1", "user:ada denied call 2"],
    );
    world.audit();
}

#[test]
fn two_requests_outlast_restarts_hold_no_worker_and_are_answered_by_id() {
    let world = asking(vec![gated_calls(&["touch one", "touch two"])], "server.concurrency = 1");
    let server = world.serve();
    let run = server.submit_in(&world, "go");
    assert_eq!(server.wait(&run)["activity"]["kind"], "asking");
    assert_eq!(
        server.wait(&server.submit(json!({ "prompt": "hi", "model": "scripted" })))["status"],
        "completed"
    );
    server.process.kill();

    let server = world.serve();
    let approvals = server.get("/v1/approvals").is(200);
    assert_eq!(approvals, world.json(&["approvals"]));
    assert_eq!(
        (&approvals[1]["text"], &approvals[1]["rules"]),
        (&json!("touch two"), &json!(["touch *"]))
    );
    let answer = |id: &str, decision: &str| {
        server.post(&format!("/v1/approvals/{id}?wait=true"), json!({ "decision": decision }))
    };
    assert_eq!(answer(ids(&approvals)[1], "approve").is(200)["status"], "waiting");
    answer(ids(&approvals)[1], "deny").is(409);
    assert_eq!(answer(ids(&approvals)[0], "deny").is(200)["status"], "completed");
    assert!(!world.has("one") && world.has("two"));
    let events = server.get(&format!("{run}/events")).is(200);
    let answered = events
        .as_array()
        .unwrap()
        .iter()
        .find(|event| event["kind"] == "approval.answered")
        .unwrap();
    assert_eq!(
        (&answered["actor"], &answered["facts"]["call"]),
        (&json!("token:admin"), &json!(2))
    );
}

#[test]
fn an_answer_reaches_a_run_that_is_busy_with_an_earlier_call() {
    let world = asking(
        vec![gated_calls(&["echo > here; until [ -e gate ]; do sleep 0.02; done", "touch two"])],
        "",
    );
    let run = world.spawn(&["run", "go"]);
    world.wait_for("here");
    world.kiroku(&["approve", "last"]).exits(0);
    world.write("gate", "");
    run.wait().exits(0);
    assert!(world.has("two"));
}

#[test]
fn expiry_is_an_outcome_of_its_own() {
    let world = asking(vec![sh("touch one")], "approvals.expire_seconds = 1");
    let server = world.serve();
    let run = server.submit_in(&world, "go");
    wait_until("the run goes on by itself", || server.get(&run).is(200)["status"] == "completed");
    assert_has(&world.provider.results()[0], &["expired", "not a refusal"]);
    assert!(!world.has("one") && world.count_events("approval.expired") == 1);
}

#[test]
fn a_destructive_command_asks_by_default_and_a_cancel_withdraws_the_request() {
    let world = World::scripted(vec![sh("cd . && rm -rf src")]);
    world.write("src/work", "precious");
    assert_has(&world.kiroku(&["run", "go"]).exits(3).stderr, &["deleting a folder"]);
    world.kiroku(&["cancel", "last"]).exits(0);
    assert_eq!(
        (world.json(&["approvals"]), world.read("src/work").as_str()),
        (json!([]), "precious")
    );
}

#[test]
fn a_question_waits_the_same_way_and_its_answer_is_the_result() {
    let world = World::scripted(vec![call(
        "clarify",
        json!({ "question": "Which?", "choices": ["red", "blue"] }),
    )]);
    assert_has(
        &world.kiroku(&["run", "go"]).exits(3).stderr,
        &["Which?", "2. blue", "kiroku answer"],
    );
    assert_has(&world.kiroku(&["approve", "last"]).exits(2).stderr, &["kiroku answer"]);
    world.kiroku(&["answer", "last", "green"]).exits(0);
    world.kiroku(&["resume"]).exits(0);
    assert_eq!(world.provider.results(), ["green"]);
}

#[test]
fn on_a_terminal_run_asks_in_place() {
    let question = call("clarify", json!({ "question": "Which?", "choices": ["red", "blue"] }));
    let world = asking(
        vec![
            sh("touch once"),
            sh("touch denied"),
            sh("touch always"),
            sh("touch unasked"),
            question,
        ],
        "",
    );
    let pty = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&pty).and_then(|()| unlockpt(&pty)).unwrap();
    let name = ptsname(&pty, vec![]).unwrap();
    let terminal = || {
        std::fs::File::from(
            rustix::fs::open(
                &*name,
                rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NOCTTY,
                0.into(),
            )
            .unwrap(),
        )
    };
    let mut run = world
        .command(BINARY)
        .args(["run", "go"])
        .stdin(terminal())
        .stdout(terminal())
        .stderr(terminal())
        .spawn()
        .unwrap();

    let mut pty = std::fs::File::from(pty);
    pty.write_all(b"\nmaybe\no\nd\na\n2\n").unwrap();
    let mut screen = vec![];
    // It ends with an error once the other side has closed.
    let _ = pty.read_to_end(&mut screen);
    let screen = String::from_utf8_lossy(&screen);
    assert_eq!(
        (run.wait().unwrap().code(), screen.matches("[o]nce, [a]lways").count()),
        (Some(0), 5),
        "{screen}"
    );
    assert_eq!(
        ["once", "denied", "always", "unasked"].map(|path| world.has(path)),
        [true, false, true, true]
    );
    assert_eq!(world.provider.results()[4], "blue");
}

#[test]
fn always_covers_only_what_its_request_has_said() {
    let waiting = gated_calls(&["rm -rf scratch", "true; rm -rf scratch", "rm -rf .git"]);
    let world = World::scripted(vec![waiting, sh("rm -rf scratch; cd sub"), sh("rm -rf scratch")]);
    world.write("sub/scratch/kept", "");
    let scope = format!("this exact command in {}", world.workspace.display());
    assert_has(&world.kiroku(&["run", "go"]).exits(3).stderr, &[&scope]);
    let first = world.json(&["approvals"])[0].clone();
    assert_eq!(first["always"], scope);
    let left =
        world.json(&["approve", first["id"].as_str().unwrap(), "--always"])["approvals"].clone();
    assert_eq!((left.as_array().unwrap().len(), &left[0]["text"]), (1, &json!("rm -rf .git")));

    world.kiroku(&["deny", "last"]).exits(0);
    world.kiroku(&["resume", "last"]).exits(3);
    world.kiroku(&["approve", "last"]).exits(0);
    assert_has(&world.kiroku(&["resume", "last"]).exits(3).stderr, &["/sub."]);
    assert!(world.has("sub/scratch/kept"));
}

#[test]
fn an_answer_in_words_approves_no_call() {
    let world = asking(vec![sh("touch made")], "");
    world.kiroku(&["run", "go"]).exits(3);
    for words in ["no", "yes"] {
        assert_has(&world.kiroku(&["answer", "last", words]).exits(2).stderr, &["kiroku deny"]);
    }
    world.kiroku(&["resume", "last"]).exits(3);
    let (server, waiting) = (world.serve(), world.json(&["approvals"]));
    let path = format!("/v1/approvals/{}", waiting[0]["id"].as_str().unwrap());
    for body in [json!({ "text": "yes" }), json!({ "decision": "approve", "text": "No, do not" })] {
        server.post(&path, body).is(422);
    }
    assert_eq!((world.json(&["approvals"]), world.has("made")), (waiting, false));
}
