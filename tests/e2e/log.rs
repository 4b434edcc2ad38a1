//! Replay, verification, growth, and logs that this release did not write.

use serde_json::json;

use crate::support::*;

fn finished_run() -> World {
    let world = World::scripted(vec![
        sh("seq 1000; printf '語\\t\"\\\\'"),
        call("read_file", json!({ "path": "AGENTS.md" })),
    ]);
    world.write("AGENTS.md", "Use tabs.");
    world.kiroku(&["run", "go \u{1f980}"]).exits(0);
    world
}

#[test]
fn replay_prints_the_bytes_that_the_server_had_with_all_else_gone() {
    let mut world = finished_run();
    world.configure("models.main.params = { temperature = 0.1, stop = ['a'] }");
    world.kiroku(&["run", "--continue", "last", "again"]).exits(0);
    assert_eq!(world.provider.last().json["temperature"], 0.1);
    world.provider.close();
    std::fs::remove_file(world.home.join("config.toml")).unwrap();
    std::fs::remove_dir_all(std::mem::replace(&mut world.workspace, world.user.clone())).unwrap();

    for request in world.provider.requests() {
        let replayed = world
            .kiroku(&["replay", "last", "--request", &(request.number + 1).to_string()])
            .exits(0);
        assert_eq!(replayed.stdout.as_bytes(), request.bytes);
    }
    assert_has(&world.kiroku(&["replay", "last"]).exits(0).stdout, &["4 of 4 requests"]);
    assert_has(
        &world.kiroku(&["replay", "last", "--request", "5"]).exits(2).stderr,
        &["4 requests"],
    );
}

#[test]
fn verify_names_a_changed_byte_and_a_missing_row() {
    let world = finished_run();
    let (id, last) = (
        world.json(&["show", "last"])["id"].as_str().unwrap().to_owned(),
        world.events("last").len(),
    );
    let sound = std::fs::read(world.home.join("kiroku.db")).unwrap();
    let cases = [
        ("UPDATE events SET content = replace(content, 'go', 'no') WHERE version = 3".to_owned(), 3),
        ("UPDATE events SET content = CAST(substr(content, 1, 40) || 'x' || substr(content, 42) AS BLOB) WHERE version = 13".to_owned(), 13),
        ("UPDATE events SET facts = replace(facts, '100', '101') WHERE version = 9".to_owned(), 9),
        ("DELETE FROM events WHERE version = 8".to_owned(), 8),
        (format!("DELETE FROM events WHERE version = {last}"), last),
        ("DELETE FROM events".to_owned(), 1),
        ("UPDATE shared SET body = replace(body, 'You are', 'You art')".to_owned(), 4),
    ];
    for (change, version) in cases {
        std::fs::write(world.home.join("kiroku.db"), &sound).unwrap();
        world.sql(&change);
        // A node stores its own template again as it starts, which mends that one.
        let is_mended = change.contains("shared");
        if !is_mended {
            world.kiroku(&["rebuild"]).exits(0);
        }
        for arguments in [&["verify"][..], &["verify", &id]] {
            assert_has(
                &world.kiroku(arguments).exits(1).stdout,
                &[&format!("stream {id}, version {version}:")],
            );
        }
        world.kiroku(&["replay", &id]).exits(1);
        world.kiroku(&["show", &id]).exits(0);
        world.kiroku(&["run", "--continue", &id, "more"]).exits(i32::from(!is_mended));
    }
    world.sql("DELETE FROM events; DELETE FROM streams");
    assert_has(&world.kiroku(&["verify"]).exits(1).stdout, &[&id, "the log has nothing of it"]);
}

#[test]
fn each_request_extends_the_last_across_turns_and_restarts() {
    let world = finished_run();
    world.write("AGENTS.md", "Use spaces.");
    std::fs::write(world.home.join("SOUL.md"), "Be terse.").unwrap();
    world.kiroku(&["run", "--continue", "last", "again"]).exits(0);
    for pair in world.provider.requests().windows(2) {
        assert!(pair[1].bytes.starts_with(pair[0].bytes.strip_suffix(b"]}").unwrap()));
    }
}

/// The results are 5 KB of noise, so that compression hides nothing, on an 800 KB prompt or none.
fn disk_after(steps: usize, prompt_bytes: usize) -> u64 {
    let mut random = fastrand::Rng::with_seed(57);
    let mut noise =
        |bytes| std::iter::repeat_with(|| random.alphanumeric()).take(bytes).collect::<String>();
    let world = World::scripted(
        (0..steps)
            .map(|step| match step % 10 {
                0 => sh(&format!("cat {step}")),
                _ => call("read_file", json!({ "path": step.to_string() })),
            })
            .collect(),
    );
    (0..steps).for_each(|step| world.write(step.to_string(), noise(5000)));
    world.write("prompt", noise(prompt_bytes));
    world.configure("budget = { steps = 1000, tokens = 1000000000 }");
    let prompt = std::fs::File::open(world.workspace.join("prompt")).unwrap();
    Process::start(world.command(BINARY).args(["run", "-", "--quiet"]).stdin(prompt))
        .wait()
        .exits(0);
    assert_eq!(world.provider.count(), steps + 1);
    world.home_without_snapshots().iter().map(|file| file.metadata().unwrap().len()).sum()
}

#[test]
fn the_log_grows_with_what_is_new() {
    let (short, long) = (disk_after(20, 10), disk_after(200, 10));
    assert!(long <= short * 12, "{short} bytes for 20 steps, {long} for 200");
    let on_a_long_conversation = disk_after(200, 800_000);
    assert!(on_a_long_conversation <= long + 800_000, "{on_a_long_conversation} bytes");
}

#[test]
fn an_unknown_event_stops_its_own_run_and_no_other() {
    let world = World::scripted(vec![sh(&gated("gate"))]);
    let ids = [(); 2].map(|()| {
        let run = world.spawn(&["run", "go"]);
        run.wait_to_say("→ terminal");
        run.kill();
        world.json(&["show", "last"])["id"].as_str().unwrap().to_owned()
    });
    world.write("gate", "");
    world.append_from_the_future(&ids[0], "run.teleported");

    let resumed = world.kiroku(&["resume", "--json"]).exits(1);
    assert_has(&resumed.stderr, &["`run.teleported`, is unknown", "upgrade"]);
    assert_eq!(
        (&resumed.json()[0]["id"], &resumed.json()[0]["status"]),
        (&json!(ids[1]), &json!("completed"))
    );
    world.kiroku(&["verify"]).exits(0);
    world.kiroku(&["rebuild"]).exits(0);
    assert_has(world.json(&["list"])[1]["problem"].as_str().unwrap(), &["run.teleported"]);
    assert_has(&world.kiroku(&["show", &ids[0]]).exits(0).stdout, &["terminal", "cannot be read"]);
    assert_eq!(world.events(&ids[0]).last().unwrap()["kind"], "run.teleported");

    world.sql(&format!(
        "UPDATE events SET kind = 'run.teleported' WHERE version = 8 AND stream = '{}'",
        ids[1]
    ));
    assert_has(&world.kiroku(&["show", &ids[1]]).exits(0).stdout, &["cannot be read", "done"]);
    assert_eq!(world.json(&["list"]).as_array().unwrap().len(), 2);
}

#[test]
fn a_log_from_a_newer_release_is_refused_and_left_as_it_is() {
    let world = finished_run();
    world.sql("PRAGMA user_version = 999");
    let before = std::fs::read(world.home.join("kiroku.db")).unwrap();
    for arguments in [&["run", "go"][..], &["list"], &["rebuild"]] {
        assert_has(&world.kiroku(arguments).exits(1).stderr, &["newer release", "upgrade"]);
    }
    assert!(std::fs::read(world.home.join("kiroku.db")).unwrap() == before);
}

#[test]
fn a_file_that_is_no_database_is_named_and_left_as_it_is() {
    let world = World::scripted(vec![]);
    world.write(world.home.join("kiroku.db"), "a letter to a friend ".repeat(100));
    assert_has(&world.kiroku(&["run", "go"]).exits(1).stderr, &["not a database", "backup"]);
    assert_eq!(world.read(world.home.join("kiroku.db")), "a letter to a friend ".repeat(100));
}

/// `tests/fixtures/interrupted.sql` was written under another prompt template and other tools.
#[test]
fn a_log_written_by_other_code_verifies_replays_and_resumes() {
    let world = World::scripted(vec![]);
    world.sql(include_str!("../fixtures/interrupted.sql"));
    world.audit();
    let before = world.kiroku(&["replay", "last", "--request", "2"]).exits(0).stdout;
    assert_has(&before, &["An earlier template."]);
    assert_eq!(world.json(&["resume", &crate::learning::last_run(&world)])["answer"], "done");
    assert_eq!(
        world.provider.last().texts("system")[0].lines().next(),
        Some("An earlier template.")
    );
    assert_eq!(world.kiroku(&["replay", "last", "--request", "2"]).exits(0).stdout, before);
    world.audit();
}

#[test]
fn processes_share_the_log_while_a_tool_reaches_for_it_and_a_backup_is_taken() {
    let steps = |path: &str| {
        (0..30)
            .map(|step| call("read_file", json!({ "path": path, "limit": step + 1 })))
            .collect::<Vec<_>>()
    };
    let world = World::scripted(
        [steps("log-by-hard-link"), steps("../home/kiroku.db-shm"), vec![sh(&gated("gate"))]]
            .concat(),
    );
    world.configure("executors.local.sandbox = 'none'");
    world.kiroku(&["list"]).exits(0);
    std::fs::hard_link(world.home.join("kiroku.db"), world.workspace.join("log-by-hard-link"))
        .unwrap();

    let runs: Vec<_> = (0..4).map(|_| world.spawn(&["run", "go"])).collect();
    wait_until("the runs are writing", || world.provider.count() > 20);
    world.sql(&format!("VACUUM INTO '{}'", world.user.join("kiroku.db").display()));
    world.kiroku(&["rebuild"]).exits(0);
    world.kiroku(&["verify"]).exits(0);
    for run in &runs {
        run.wait_to_say("→ terminal");
        assert!(
            run.locks(&world.home.join("kiroku.db")),
            "a tool call made the process drop SQLite's lock"
        );
    }
    world.write("gate", "");
    runs.into_iter().for_each(|run| drop(run.wait().exits(0)));

    assert!(
        world.provider.results()[..60].iter().all(|result| result.contains("belongs to Kiroku"))
    );
    assert_eq!(world.json(&["verify"])["streams"], 4);
    Process::start(world.command(BINARY).env("KIROKU_HOME", &world.user).arg("verify"))
        .wait()
        .exits(0);
}

#[test]
fn rebuild_restores_the_index() {
    let world = finished_run();
    let listed = world.json(&["list"]);
    world.sql("DELETE FROM runs; INSERT INTO runs (id, short, status) VALUES ('01900000-0000-7000-8000-000000000000', '00000000', 'running')");
    assert_eq!(world.json(&["rebuild"])["runs"], 1);
    assert_eq!(
        (world.json(&["list"]), world.json(&["list", "--status", "completed"])),
        (listed.clone(), listed)
    );
}

#[test]
fn what_is_printed_fits_the_published_schemas() {
    let world = finished_run();
    let validator =
        |text: &str| jsonschema::validator_for(&serde_json::from_str(text).unwrap()).unwrap();
    validator(include_str!("../../schemas/json/run.json"))
        .validate(&world.json(&["show", "last"]))
        .unwrap();
    let events = validator(include_str!("../../schemas/json/event.json"));
    for mut event in world.events("last") {
        events.validate(&event).unwrap();
        event["facts"] = json!(7);
        assert!(!events.is_valid(&event));
    }
}
