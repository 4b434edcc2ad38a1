//! The server's queue: what is acknowledged gets done, once, in the order asked for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use reqwest::Method;
use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// A model that runs its newest prompt as a command, and then answers with the result.
pub(crate) fn obedient() -> World {
    World::new(Provider::new(|request| {
        let last = request.json["messages"].as_array().unwrap().last().unwrap();
        let text = last["content"].as_str().unwrap();
        if last["role"] == "user" { sh(text) } else { say(text) }
    }))
}

pub(crate) fn assert_each_ran_once(world: &World, tasks: usize) {
    let mut lines: Vec<usize> =
        world.read("lines").lines().map(|line| line.parse().unwrap()).collect();
    lines.sort_unstable();
    assert_eq!(lines, (0..tasks).collect::<Vec<_>>());
    let runs = world.json(&["list"]);
    assert_eq!(runs.as_array().unwrap().len(), tasks);
    assert!(
        runs.as_array()
            .unwrap()
            .iter()
            .all(|run| run["status"] == "completed" && run["answer"] == "[exit status 0]"),
        "{runs}"
    );
    world.kiroku(&["verify"]).exits(0);
}

#[test]
fn three_hundred_tasks_survive_ten_kills_of_the_server() {
    let world = obedient();
    // No lease runs out in this test, so only the lock files can be what frees the runs.
    world.configure("node.lease_seconds = 3600\nserver.concurrency = 16");
    let mut random = fastrand::Rng::with_seed(300);
    for round in 0..10 {
        let server = world.serve();
        (round * 30..round * 30 + 30).for_each(|task| {
            drop(server.submit_in(&world, &format!("echo {task} >> lines; sleep 0.1")))
        });
        let enough = round * 25 + random.usize(..20);
        wait_until("more has been done", || world.read("lines").lines().count() >= enough);
        server.process.kill();
    }
    let server = world.serve();
    wait_until("all are done", || server.count("completed") == 300);
    assert_each_ran_once(&world, 300);
    let feed = std::iter::successors(Some(server.get("/v1/events")), |page| {
        (page.text != "[]").then(|| server.get(&page.next_page().unwrap()))
    });
    assert!(
        feed.map(|page| page.text.matches("\"run.recovered\"").count()).sum::<usize>() >= 10,
        "the kills hit no work"
    );
}

#[test]
fn submit_warns_only_if_no_server_will_take_the_run() {
    let world = obedient();
    let said = || world.kiroku(&["submit", "true"]).exits(0).stderr;
    assert_has(&said(), &["is in the queue", "no server is running"]);
    let _server = world.serve();
    assert!(!said().contains("no server"));
}

#[test]
fn priorities_start_times_and_dependencies_set_the_order() {
    let world = obedient();
    world.configure("server.concurrency = 1");
    let submit = |name: &str, flags: &[&str]| {
        let prompt = format!("echo {name} >> lines");
        world
            .kiroku(&[&["submit", &prompt, "--workspace", "."], flags].concat())
            .exits(0)
            .stdout
            .trim()
            .to_owned()
    };
    let low = submit("low", &["--priority", "-1"]);
    let last = submit("after", &["--after", &low, "--priority", "100"]);
    let never = submit("never", &["--at", "2999-01-01 09:00", "--priority", "127"]);
    let orphan = submit("orphan", &["--after", &never]);
    for (name, priority) in [("first", "0"), ("second", "0"), ("high", "9")] {
        submit(name, &["--priority", priority]);
    }
    assert_has(&world.kiroku(&["resume", &low]).exits(3).stderr, &["queued", "kiroku serve"]);

    let server = world.serve();
    assert_eq!(server.wait(&format!("/v1/runs/{last}"))["status"], "completed");
    assert_eq!(world.read("lines"), "high\nfirst\nsecond\nlow\nafter\n");
    assert_eq!(world.json(&["cancel", &never])["status"], "cancelled");
    assert_eq!(server.wait(&format!("/v1/runs/{orphan}"))["stop_reason"], "dependency_failed");

    let start_at = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(1);
    let timed =
        server.wait(&server.submit(json!({ "prompt": "date +%s%3N", "start_at": start_at })));
    assert!(
        timed["answer"].as_str().unwrap().lines().next().unwrap().parse::<i64>().unwrap()
            >= start_at.as_millisecond()
    );
}

#[test]
fn one_key_is_one_run_however_it_is_sent() {
    let world = obedient();
    let server = world.serve();
    let post = |prompt: &str| {
        send(
            server
                .admin(Method::POST, "/v1/runs")
                .header("Idempotency-Key", "k")
                .body(json!({ "prompt": prompt }).to_string()),
        )
    };
    let answers: Vec<_> = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(|| post("true"))).map(|it| it.join().unwrap()).into()
    });
    assert_eq!(answers.iter().filter(|answer| answer.status == 201).count(), 1);
    let id = world.json(&["submit", "true", "--key", "k"])["id"].clone();
    assert!(answers.iter().all(|answer| answer.text.contains(id.as_str().unwrap())));

    assert_has(&post("false").is(409).to_string(), &["different request"]);
    assert_has(
        &world.kiroku(&["submit", "false", "--key", "k"]).exits(1).stderr,
        &["different request"],
    );
    assert_eq!(world.json(&["list"]).as_array().unwrap().len(), 1);
}

#[test]
fn the_limit_on_concurrency_holds_and_a_back_off_takes_no_worker() {
    let mut world = World::new(Provider::new(|request| match request.texts("user")[0].as_str() {
        "throttled" => Reply::Http {
            status: 429,
            headers: vec![("Retry-After", "3600".to_owned())],
            body: String::new(),
        },
        gate if request.step() == 0 => sh(&gated(gate)),
        _ => say("done"),
    }));
    // It has a key of its own, or the others would share its wait.
    world.set("K", "another key");
    world.configure(
        &(world.provider.model("apart", Api::Chat)
            + "models.apart.api_key_env = 'K'\nmodel = 'main'\nserver.concurrency = 2"),
    );
    let server = world.serve();
    let throttled = server.submit(json!({ "prompt": "throttled", "model": "apart" }));
    let runs = ["a", "b", "c"].map(|prompt| server.submit_in(&world, prompt));
    ["a.reached", "b.reached"].iter().for_each(|gate| world.wait_for(gate));
    assert_eq!(["waiting", "running", "queued"].map(|status| server.count(status)), [1, 2, 1]);
    assert_eq!(server.get(&throttled).is(200)["activity"]["pid"], json!(null));
    ["a", "c"].iter().for_each(|gate| world.write(gate, ""));
    assert_eq!(server.wait(&runs[2])["status"], "completed");
}

#[test]
fn a_message_to_a_busy_run_waits_steers_or_interrupts() {
    let world = obedient();
    let server = world.serve();
    for (mode, turns, first_result) in [
        ("queue", 2, "exit status 0"),
        ("steer", 1, "exit status 0"),
        ("interrupt", 2, "Cancelled"),
    ] {
        let run = server.submit_in(&world, &gated(mode));
        world.wait_for(&format!("{mode}.reached"));
        let message = json!({ "prompt": "echo next", "mode": mode }).to_string();
        for (body, status) in
            [(&message, 200), (&message, 200), (&message.replace("next", "x"), 409)]
        {
            send(
                server
                    .admin(Method::POST, &format!("{run}/messages"))
                    .header("Idempotency-Key", "once")
                    .body(body.clone()),
            )
            .is(status);
        }
        if mode != "interrupt" {
            world.write(mode, "");
        }
        let done = server.wait(&run);
        assert_eq!(
            (&done["answer"], &done["turns"]),
            (&json!("next\n[exit status 0]"), &json!(turns)),
            "{mode}"
        );
        assert_has(&world.provider.results()[0], &[first_result]);
        world.audit();
    }
}

#[test]
fn an_interrupt_ends_a_model_call_under_way() {
    let world = World::new(Provider::new(|request| {
        if request.number == 0 { Reply::Stall(vec![]) } else { say("done") }
    }));
    let run = world.spawn(&["run", "first"]);
    wait_until("the first request", || world.provider.count() == 1);
    world.kiroku(&["submit", "--continue", "last", "--interrupt", "second"]).exits(0);
    assert_eq!(run.wait().exits(0).stdout, "done\n");
    assert_eq!(world.provider.last().texts("user"), ["first", "second"]);
}

#[test]
fn each_run_without_a_workspace_gets_its_own_and_keeps_it() {
    let world = obedient();
    let server = world.serve();
    let first = server.submit(json!({ "prompt": "echo mine > file" }));
    let workspace = server.wait(&first)["workspace"].as_str().unwrap().to_owned();
    let other = server.wait(
        &server
            .submit(json!({ "prompt": format!("ls -A; cat '{workspace}/file' ../../kiroku.db") })),
    );
    assert!(other["answer"].as_str().unwrap().starts_with("cat: "), "{other}");
    assert_eq!(
        server
            .post(&format!("{first}/messages?wait=true"), json!({ "prompt": "cat file" }))
            .is(200)["answer"],
        "mine\n[exit status 0]"
    );
}

#[test]
fn a_foreground_run_stays_with_its_process_while_that_lives() {
    let world = obedient();
    let server = world.serve();
    let run = world.spawn(&["run", &format!("echo x >> lines; {}", gated("gate"))]);
    world.wait_for("gate.reached");
    let path = format!("/v1/runs/{}", world.json(&["show", "last"])["id"].as_str().unwrap());
    server.wait(&server.submit(json!({ "prompt": "true" })));
    assert_eq!(server.get(&path).is(200)["activity"]["pid"], run.pid().as_raw_nonzero().get());
    run.kill();
    world.write("gate", "");
    assert_eq!(
        (&server.wait(&path)["status"], world.read("lines").as_str()),
        (&json!("completed"), "x\n")
    );
}

#[test]
fn sigterm_and_replace_hand_runs_over_and_leave_their_commands_alive() {
    let released = Arc::new(AtomicBool::new(false));
    let release = released.clone();
    let world = World::new(Provider::new(move |request| {
        match (request.texts("user")[0].as_str(), request.step()) {
            ("slow", _) => {
                wait_until("the server is closing", || released.load(Ordering::SeqCst));
                say("paid for once")
            }
            (_, 0) => sh(&format!("echo x >> lines; {}; echo survived", gated("gate"))),
            _ => say("done"),
        }
    }));
    world.configure("server.drain_seconds = 60");
    let first = world.serve();
    let (run, slow) = (first.submit_in(&world, "go"), first.submit_in(&world, "slow"));
    wait_until("both are under way", || world.has("gate.reached") && world.provider.count() == 2);
    first.process.signal(Signal::TERM);
    first.process.wait_to_say("handing over");
    release.store(true, Ordering::SeqCst);
    let logs = first.process.wait().exits(0).stderr;
    assert!(
        logs.lines().all(|line| serde_json::from_str::<serde_json::Value>(line)
            .is_ok_and(|it| it["level"].is_string())),
        "{logs}"
    );

    let second = world.serve();
    wait_until("it has taken the run up", || {
        second.get(&run).is(200)["activity"]["kind"] == "working"
    });
    let address = second.url.trim_start_matches("http://");
    assert_has(
        &Process::start(&mut world.serve_command(address)).wait().exits(1).stderr,
        &["cannot listen", "--replace"],
    );
    let taken = format!("127.0.0.1:{}", world.provider.port());
    Process::start(world.serve_command(&taken).arg("--replace")).wait().exits(1);
    second.get("/readyz").is(200);
    let third =
        Server::once_listening(Process::start(world.serve_command(address).arg("--replace")));
    second.process.wait().exits(0);

    world.write("gate", "");
    assert_eq!(
        (&third.wait(&run)["answer"], &third.wait(&slow)["answer"]),
        (&json!("done"), &json!("paid for once"))
    );
    assert_eq!((world.read("lines").as_str(), world.provider.count()), ("x\n", 3));
    assert_eq!(world.provider.results(), ["survived\n[exit status 0]"]);
    assert!(!third.get(&format!("{run}/events")).text.contains("\"crashed\":true"));
}

#[test]
fn a_run_that_cannot_be_worked_says_why_and_holds_up_no_other() {
    let mut world = obedient();
    world.configure("server.concurrency = 1\nmodels.keyed = { api = 'scripted', api_key_env = 'K' }\nmodel = 'main'");
    world.set("K", "1");
    let id = |run: serde_json::Value| run["id"].as_str().unwrap().to_owned();
    let future = id(world.json(&["submit", "true"]));
    world.append_from_the_future(&future, "run.teleported");
    let keyless = id(world.json(&["submit", "true", "--model", "keyed"]));
    let mixed = id(world.json(&["submit", "true", "--model", "keyed"]));
    world.json(&["submit", "echo good", "--continue", &mixed]);
    let run = world.spawn(&["run", "--model", "keyed", &format!("$ {}", gated("gate"))]);
    world.wait_for("gate.reached");
    run.kill();
    let open = id(world.json(&["show", "last"]));

    world.variables.clear();
    let unfit = Process::start(world.serve_command("127.0.0.1:0").env("KIROKU_MODEL", "keyed"));
    assert_has(&unfit.wait().exits(2).stderr, &["K is not set"]);
    let server = world.serve();
    assert_eq!(server.wait(&format!("/v1/runs/{mixed}"))["answer"], "good\n[exit status 0]");
    assert_eq!(server.wait(&server.submit(json!({ "prompt": "true" })))["status"], "completed");
    let [keyless, open] = [keyless, open].map(|id| server.wait(&format!("/v1/runs/{id}")));
    assert_eq!(
        (&keyless["stop_reason"], &open["activity"]["kind"]),
        (&json!("setup_failed"), &json!("parked"))
    );
    [keyless, open]
        .iter()
        .for_each(|run| assert_has(run["error"].as_str().unwrap(), &["K is not set"]));
    assert_eq!(server.process.stderr().matches("set aside").count(), 1);
}

#[test]
fn a_backup_of_a_busy_log_verifies_and_overwrites_nothing() {
    let world = obedient();
    let server = world.serve();
    (0..40).for_each(|_| drop(server.submit(json!({ "prompt": "true" }))));
    world.kiroku(&["backup", "../user/kiroku.db"]).exits(0);
    assert_has(&world.kiroku(&["backup", "../user/kiroku.db"]).exits(2).stderr, &["exists"]);
    let copy = Process::start(
        world.command(BINARY).env("KIROKU_HOME", &world.user).args(["verify", "--json"]),
    )
    .wait()
    .exits(0);
    assert_eq!(copy.json()["streams"], 40);
    let restored = rusqlite::Connection::open(world.user.join("kiroku.db")).unwrap();
    assert_eq!(
        restored.pragma_query_value(None, "journal_mode", |row| row.get::<_, String>(0)).unwrap(),
        "wal"
    );
}

#[test]
fn a_rebuilt_queue_is_the_same_queue() {
    let world = obedient();
    let first = world.json(&["submit", "echo 0 >> lines", "--workspace", ".", "--priority", "-1"]);
    world.json(&[
        "submit",
        "echo 1 >> lines",
        "--workspace",
        ".",
        "--after",
        first["id"].as_str().unwrap(),
    ]);
    world.sql("DELETE FROM runs; DELETE FROM dependencies");
    world.kiroku(&["rebuild"]).exits(0);
    world.configure("server.concurrency = 1");
    world.serve().wait("/v1/runs/last");
    assert_eq!(world.read("lines"), "0\n1\n");
}
