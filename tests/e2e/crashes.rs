//! Nothing is lost or doubled, however the process ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

fn five_commands() -> World {
    let command = |n| match n {
        3 => sh(&format!(
            "echo 3 >> lines; echo before; {}; echo after; touch ended; exit 7",
            gated("gate")
        )),
        _ => sh(&format!("echo {n} >> lines; sleep 0.05")),
    };
    World::scripted((1..=5).map(command).collect())
}

fn assert_each_ran_once(world: &World, resumed: Output) {
    assert_eq!(resumed.exits(0).stdout, "done\n");
    assert_eq!(world.read("lines"), "1\n2\n3\n4\n5\n");
    assert_eq!(world.provider.count(), 6);
    assert_eq!(world.provider.results()[2], "before\nafter\n[exit status 7]");
    world.audit();
}

#[test]
fn a_command_under_way_at_kill_9_is_reattached() {
    for sandbox in ["auto", "landlock", "none"] {
        let world = five_commands();
        world.configure(&format!("executors.local.sandbox = '{sandbox}'"));
        if !crate::sandbox::works(&world) {
            continue;
        }
        let run = world.spawn(&["run", "go"]);
        world.wait_for("gate.reached");
        run.kill();
        assert_eq!(world.json(&["show", "last"])["activity"]["kind"], "interrupted");

        let resume = world.spawn(&["resume"]);
        resume.wait_to_say("taking over");
        world.write("gate", "");
        assert_each_ran_once(&world, resume.wait());
    }
}

#[test]
fn a_command_that_ended_while_kiroku_was_dead_is_collected() {
    use std::os::unix::process::CommandExt as _;
    let world = five_commands();
    let run = Process::start(world.command(BINARY).args(["run", "go"]).process_group(0));
    world.wait_for("gate.reached");
    // As a supervisor or a closing terminal does it.
    rustix::process::kill_process_group(run.pid(), Signal::KILL).unwrap();
    run.wait();
    world.write("gate", "");
    wait_until("the command is gone", || world.processes().is_empty());
    assert_each_ran_once(&world, world.kiroku(&["resume", "last"]));

    assert_eq!(world.json(&["resume", "last"])["status"], "completed");
    assert_eq!(world.json(&["resume"]), json!([]));
    assert_eq!(world.provider.count(), 6);
}

#[test]
fn a_model_call_under_way_is_asked_again_and_a_stored_result_is_not() {
    let world = World::new(Provider::new(|request| match (request.step(), request.number) {
        (0, _) => sh("echo a >> lines"),
        (1, 1) => Reply::Stall(vec![]),
        (1, _) => sh("echo b >> lines"),
        _ => say("done"),
    }));
    let run = world.spawn(&["run", "go"]);
    wait_until("the second request", || world.provider.count() == 2);
    run.kill();
    let resumed = world.json(&["resume"]);
    assert_eq!((&resumed[0]["answer"], &resumed[0]["steps"]), (&json!("done"), &json!(3)));
    assert_eq!(world.read("lines"), "a\nb\n");
    assert_eq!(world.provider.requests()[1].bytes, world.provider.requests()[2].bytes);
}

#[test]
fn a_run_that_keeps_losing_its_process_is_parked_and_its_command_still_runs_once() {
    let world = World::scripted(vec![sh(&format!("echo x >> lines; {}", gated("gate")))]);
    let run = world.spawn(&["run", "go"]);
    world.wait_for("gate.reached");
    run.kill();
    for _ in 0..5 {
        let resume = world.spawn(&["resume"]);
        resume.wait_to_say("taking over");
        resume.kill();
    }
    for _ in 0..2 {
        assert_has(&world.kiroku(&["resume", "last"]).exits(3).stderr, &["parked", "--unpark"]);
    }
    assert_eq!(world.json(&["list", "--status", "waiting"])[0]["activity"]["kind"], "parked");

    world.write("gate", "");
    assert_eq!(world.json(&["resume", "last", "--unpark"])["answer"], "done");
    assert_eq!(world.read("lines"), "x\n");
}

#[test]
fn a_stalled_worker_is_fenced_off_before_its_next_effect() {
    let released = Arc::new(AtomicBool::new(false));
    let release = released.clone();
    let world = World::new(Provider::new(move |request| match (request.number, request.step()) {
        (0, _) => {
            wait_until("the first worker is woken", || released.load(Ordering::SeqCst));
            sh("echo stale >> lines")
        }
        (_, 0) => sh("echo fresh >> lines"),
        _ => say("done"),
    }));
    world.configure("node.lease_seconds = 2");
    let first = world.spawn(&["run", "go"]);
    wait_until("the first request", || world.provider.count() == 1);
    world.stall(&first);
    assert_eq!(world.json(&["resume", "last"])["answer"], "done");
    let events = world.events("last");

    release.store(true, Ordering::SeqCst);
    first.signal(Signal::CONT);
    assert_has(&first.wait().exits(1).stderr, &["belongs to another process"]);
    assert_eq!((world.read("lines").as_str(), world.events("last")), ("fresh\n", events));
}

#[test]
fn a_run_with_a_live_worker_is_not_taken_over() {
    let world = World::scripted(vec![sh(&gated("gate"))]);
    let run = world.spawn(&["run", "go"]);
    world.wait_for("gate.reached");
    let pid = run.pid().as_raw_nonzero().to_string();
    assert_has(&world.kiroku(&["resume", "last"]).exits(1).stderr, &["is being worked on", &pid]);
    assert_has(
        &world.kiroku(&["run", "--continue", "last", "more"]).exits(1).stderr,
        &["is being worked on"],
    );
    assert_eq!(world.json(&["resume"]), json!([]));
    world.write("gate", "");
    run.wait().exits(0);
}

#[test]
fn of_many_that_resume_at_once_one_does_the_work() {
    let world = five_commands();
    let run = world.spawn(&["run", "go"]);
    world.wait_for("gate.reached");
    run.kill();
    world.write("gate", "");
    let racers: Vec<_> = (0..4).map(|_| world.spawn(&["resume"])).collect();
    racers.into_iter().for_each(|racer| drop(racer.wait().exits(0)));
    assert_eq!(world.count_events("run.recovered"), 1);
    assert_each_ran_once(&world, world.kiroku(&["resume", "last"]));
}

#[test]
fn a_command_whose_keeper_died_has_an_unknown_outcome_and_is_not_repeated() {
    crate::sandbox::in_each_sandbox(
        vec![sh(&format!("echo x >> lines; {}", gated("gate")))],
        |world| {
            let run = world.spawn(&["run", "go"]);
            world.wait_for("gate.reached");
            let keeper = run.children()[0];
            run.kill();
            rustix::process::kill_process(keeper, Signal::KILL).unwrap();
            world.kiroku(&["resume"]).exits(0);
            assert_has(&world.provider.results()[0], &["Outcome unknown"]);
            assert_eq!(world.read("lines"), "x\n");
            wait_until("the shell has gone with its keeper", || world.processes().is_empty());
        },
    );
}

/// The home is cut back to each prefix of one run, as if the rest had never happened.
#[test]
fn every_prefix_of_a_real_log_resumes_to_the_same_last_request() {
    let failed = AtomicBool::new(false);
    let replies = [
        Reply::Call(vec![
            ("read_file", json!({ "path": "a" })),
            ("nonsense", json!({})),
            ("search_files", json!({ "pattern": "al", "path": "a" })),
        ]),
        sh("mkdir -p d; cd d; export X=1; exit 3"),
        Reply::Call(vec![
            ("write_file", json!({ "path": "b", "content": "beta" })),
            ("terminal", json!({ "command": "cat b; echo $X" })),
        ]),
    ];
    let world = World::new(Provider::new(move |request| match replies.get(request.step()) {
        Some(_) if request.step() == 1 && !failed.swap(true, Ordering::SeqCst) => {
            error(503, "later")
        }
        reply => reply.cloned().unwrap_or_else(|| say("summary")),
    }));
    world.write("a", "alpha");
    let whole = world.kiroku(&["run", "go", "--max-steps", "3", "--json"]).exits(4).json();
    let (last_request, events) = (world.provider.last().bytes, world.events("last"));
    assert_eq!(world.provider.results()[5], "beta1\n[exit status 0]");
    let reference = std::fs::read(world.home.join("kiroku.db")).unwrap();

    // A run's opening, up to its prompt, is one commit.
    let opening = events.iter().position(|event| event["kind"] == "turn.started").unwrap() + 1;
    for length in opening..=events.len() {
        std::fs::remove_dir_all(world.home.join("runs")).ok();
        std::fs::write(world.home.join("kiroku.db"), &reference).unwrap();
        world.sql(&format!(
            "DELETE FROM events WHERE version > {length}; DELETE FROM runs;
             UPDATE streams SET version = {length}, hash = (SELECT hash FROM events WHERE version = {length})"
        ));
        world.kiroku(&["rebuild"]).exits(0);
        let asked = world.provider.count();
        let resumed = world.kiroku(&["resume", "last", "--json"]).exits(4).json();
        for field in ["status", "stop_reason", "answer", "steps", "usage"] {
            assert_eq!(resumed[field], whole[field], "{field} after {length} events");
        }
        let replies_to_come =
            events[length..].iter().filter(|event| event["kind"] == "model.replied").count();
        assert_eq!(world.provider.count() - asked, replies_to_come, "after {length} events");
        assert!(world.provider.last().bytes == last_request, "after {length} events");
        world.audit();
    }
}

/// In a mount namespace of its own, the home is a small disk that the first command fills up.
#[test]
fn a_full_disk_is_named_and_loses_nothing() {
    let world = World::scripted(vec![
        sh(&format!("echo x >> lines; {}; export X=kept; echo $X", gated("gate"))),
        sh("echo $X"),
    ]);
    let unshare = |script: &str| {
        let mount = r#"cp "$KIROKU_HOME/config.toml" . && mount -t tmpfs -o size=4m none "$KIROKU_HOME" || exit 99"#;
        Process::start(world.command("unshare").args([
            "-Urm",
            "sh",
            "-c",
            &format!("{mount}\n{script}"),
            BINARY,
        ]))
        .wait()
    };
    if unshare("true").code != Some(0) {
        return skip("a full disk, for lack of user namespaces");
    }
    let output = unshare(
        r#"cp config.toml "$KIROKU_HOME"
        "$0" run go & until [ -e gate.reached ]; do sleep 0.02; done
        cat /dev/zero > "$KIROKU_HOME/filler"; touch gate; wait $!; echo "full: $?"
        "$0" run other; echo "still full: $?"
        rm "$KIROKU_HOME/filler"; "$0" resume && "$0" verify"#,
    );
    let output = output.exits(0);
    assert_has(&output.stdout, &["full: 1\nstill full: 1\ndone\nintact"]);
    assert_eq!(output.stderr.matches("free some space").count(), 2, "{}", output.stderr);
    assert_eq!(
        (world.read("lines").as_str(), &*world.provider.results()[0]),
        ("x\n", "kept\n[exit status 0]")
    );
    assert_eq!(world.provider.results()[1], "kept\n[exit status 0]");
}
