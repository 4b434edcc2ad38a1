//! A backup that is put back, and a log that is paused.

use reqwest::Method;
use serde_json::json;

use crate::gateway::{obey, order};
use crate::support::*;

fn status_with(server: &Server, token: &str) -> u16 {
    send(server.request(Method::GET, "/v1/runs").bearer_auth(token)).status
}

#[test]
fn a_restored_log_repeats_nothing_and_revives_no_token_unasked() {
    let world = World::new(Provider::new(obey));
    let token = |name| {
        world.json(&["tokens", "create", name, "--role", "admin"])["token"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let (stolen, honest) = (token("stolen"), token("honest"));
    let payment = world.json(&["submit", "$ echo paid >> ledger", "--workspace", "."])["id"]
        .as_str()
        .unwrap()
        .to_owned();
    world.json(&["cron", "add", "in 1s", "--name", "job", "--prompt", "$ echo fired >> firings"]);
    world.kiroku(&["backup", "copy.db", "--keys"]).exits(0);
    world.json(&["tokens", "revoke", "stolen"]);
    let server = world.serve();
    ["ledger", "firings"].iter().for_each(|it| world.wait_for(it));
    assert_has(&world.kiroku(&["restore", "copy.db"]).stderr, &["stop it first"]);
    server.process.kill();
    assert_has(
        &world.kiroku(&["restore", "ledger"]).stderr,
        &["ledger is damaged, or is no backup"],
    );

    std::fs::remove_file(world.home.join("config.toml")).unwrap();
    let said = world.kiroku(&["restore", "copy.db"]).exits(0).stdout;
    assert_has(&said, &["echo paid", "job, due since", "honest"]);
    assert!(!said.contains("stolen") && world.home.join("config.toml").exists());
    let server = world.serve();
    assert_eq!(status_with(&server, &honest), 503);
    let fresh = server.submit(json!({ "prompt": "hello" }));
    assert_has(&world.kiroku(&["status"]).exits(1).stdout, &["2 queued", "from a backup"]);

    world.kiroku(&["cancel", &payment]).exits(0);
    world.kiroku(&["unpause"]).exits(0);
    assert_eq!(server.wait(&fresh)["status"], "completed");
    assert_eq!([&honest, &stolen].map(|it| status_with(&server, it)), [200, 401]);
    assert_eq!(world.json(&["cron", "history", "job"]), json!([]));
    assert_eq!([world.read("ledger"), world.read("firings")], ["paid\n", "fired\n"]);
}

#[test]
fn a_pause_lets_a_command_end_and_holds_the_next_step_through_a_restart() {
    let world = World::new(Provider::new(obey));
    let server = world.serve();
    let run = server.submit_in(&world, &format!("$ {}", gated("gate")));
    world.wait_for("gate.reached");
    server.post("/v1/pause", json!({})).is(200);
    world.write("gate", "");
    wait_until("it is let go of", || server.get(&run).is(200)["activity"]["kind"] == "ready");
    server.process.kill();

    let server = world.serve();
    server.process.wait_to_say("all work is paused");
    assert_eq!(world.provider.count(), 1);
    world.kiroku(&["unpause"]).exits(0);
    assert_eq!(server.wait(&run)["status"], "completed");
}

#[test]
fn a_database_that_is_marked_as_restored_can_catch_up() {
    let (postgres, mut world) = (Postgres::start(), World::new(Provider::new(obey)));
    world.set("KIROKU_DATABASE_URL", &postgres.url);
    world.json(&["cron", "add", "in 1s", "--name", "job", "--prompt", "$ touch fired"]);
    assert_eq!(world.json(&["pause", "--restored"])["is_restored"], true);
    let _server = world.serve();
    wait_until("it is due", || {
        world.json(&["unpause", "--dry-run"])["firings"][0]["schedule"] == "job"
    });
    assert_eq!(world.json(&["cron", "history", "job"]), json!([]));
    world.kiroku(&["unpause", "--catch-up"]).exits(0);
    world.wait_for("fired");
}

#[test]
fn what_was_taken_away_since_a_backup_stays_so_and_what_was_erased_is_named() {
    let stage = Stage::new("telegram", World::new(Provider::new(obey)));
    let (server, world) = (stage.serve(), &stage.world);
    let [ana, eve] = ["ana", "eve"].map(|name| format!("telegram:{}", stage.id_of(name)));
    let code = stage.ask("eve", "hello").rsplit(' ').next().unwrap().to_owned();
    world.json(&["gateway", "pair", &code]);
    stage.hear("paired");
    stage.ask("ana", "hello");
    stage.wait_for_the_ledger();
    server.process.signal(rustix::process::Signal::TERM);
    server.process.wait();
    for host in ["gone.invalid", "kept.invalid"] {
        let ask = order("request_access", json!({ "host": host, "reason": "tea" }));
        world.kiroku(&["run", &ask]).exits(3);
        world.json(&["approve", "last", "--always"]);
        world.json(&["resume", "last"]);
    }
    for name in ["on", "paused", "removed"] {
        world.json(&["cron", "add", "every 1d", "--name", name, "--prompt", "hello"]);
    }
    let run = world.json(&["run", "private"])["id"].as_str().unwrap().to_owned();
    world.kiroku(&["backup", "copy.db"]).exits(0);

    world.json(&["gateway", "revoke", &eve]);
    world.json(&["access", "revoke", &world.json(&["access", "list"])[0]["id"].to_string()]);
    world.json(&["cron", "pause", "paused"]);
    world.json(&["cron", "rm", "removed"]);
    world.json(&["forget", &run, "--yes"]);
    world.json(&["forget", "--user", &ana, "--yes"]);
    let said = world.kiroku(&["restore", "copy.db"]).exits(0);
    assert_has(
        &said.stderr,
        &[&eve, "gone.invalid", "paused stays paused", "removed stays removed"],
    );
    assert_has(&said.stdout, &["were erased since", &run, &format!("--user {ana}")]);

    assert_eq!(world.json(&["gateway", "users"]), json!([]));
    let grants = world.json(&["access", "list"]).to_string();
    assert!(grants.contains("kept.invalid") && !grants.contains("gone.invalid"), "{grants}");
    let status = |name| world.json(&["cron", "show", name])["status"].take();
    assert_eq!(["on", "paused", "removed"].map(status), ["active", "paused", "removed"]);
    world.json(&["forget", "--user", &ana, "--yes"]);
    assert_eq!(world.json(&["unpause", "--dry-run"])["erased"], json!([run]));
    world.kiroku(&["verify"]).exits(0);

    std::fs::write(world.home.join("kiroku.db"), "damaged".repeat(1000)).unwrap();
    assert_has(&world.kiroku(&["restore", "copy.db"]).exits(0).stderr, &["cannot be read"]);
}

#[test]
fn restore_names_what_is_newer_than_the_backup_and_forget_names_the_replaced_log() {
    let world = World::new(Provider::new(obey));
    let run = world.json(&["run", "hello"])["id"].as_str().unwrap().to_owned();
    let make = |name| {
        world.json(&["tokens", "create", name, "--role", "read"]);
        world.json(&["cron", "add", "every 1d", "--name", name, "--prompt", "hello"]);
    };
    make("older");
    world.kiroku(&["backup", "copy.db"]).exits(0);
    make("newer");
    assert_eq!(world.json(&["forget", &run, "--dry-run"])["replaced_logs"], json!([]));

    let said = world.kiroku(&["restore", "copy.db"]).exits(0).stderr;
    assert_has(&said, &["token newer was made since", "schedule newer was set since"]);
    assert!(!said.contains("older"), "{said}");

    let said = world.kiroku(&["forget", &run, "--yes"]).exits(0).stdout;
    assert_has(&said, &["`restore` has replaced", "/replaced-"]);

    let elsewhere = World::new(Provider::new(obey));
    elsewhere.json(&["list"]);
    let copy = world.workspace.join("copy.db");
    let said = elsewhere.kiroku(&["restore", copy.to_str().unwrap()]).exits(0).stderr;
    assert_eq!(said.lines().count(), 1, "{said}");

    let empty = World::new(Provider::new(obey));
    let said = empty.kiroku(&["restore", copy.to_str().unwrap()]).exits(0).stderr;
    assert_has(&said, &["no log here", "erased since the backup is back"]);
}

#[test]
fn a_run_repeats_what_it_did_since_a_backup_only_when_asked_to() {
    let world = World::new(Provider::new(obey));
    let idle = world.kiroku(&["run", "$ rm -rf older", "--json"]).exits(3).json()["id"].take();
    let [ended, halfway] = ["$ echo paid >> ledger", "$ rm -rf old"].map(|prompt| {
        world.json(&["submit", prompt, "--workspace", "."])["id"].as_str().unwrap().to_owned()
    });
    world.kiroku(&["backup", "copy.db"]).exits(0);
    let server = world.serve();
    [&ended, &halfway].iter().for_each(|run| drop(server.wait(&format!("/v1/runs/{run}"))));
    server.process.kill();
    let short = |id: &str| id.parse::<kiroku_schemas::RunId>().unwrap().short();
    let is_refused_for = |run: &str| {
        let said = world.kiroku(&["unpause"]).exits(1).stderr;
        assert_has(&said, &[&format!("kiroku cancel {}", short(run)), "--repeat-runs"]);
    };

    // The second replaces a log that knows no more than the backup does.
    for _ in 0..2 {
        let said = world.kiroku(&["restore", "copy.db"]).exits(0).stdout;
        assert_has(&said, &[&format!("{} completed", short(&ended))]);
        assert_eq!(
            world.json(&["unpause", "--dry-run"])["repeats"],
            json!([{ "run": halfway, "status": "waiting" }, { "run": ended, "status": "completed" }])
        );
    }
    is_refused_for(&halfway);
    world.json(&["cancel", &halfway]);
    is_refused_for(&ended);
    world.json(&["cancel", &ended]);
    assert_eq!(world.json(&["unpause"])["runs"][0]["id"], idle);

    world.kiroku(&["restore", "copy.db"]).exits(0);
    is_refused_for(&halfway);
    assert_eq!(world.json(&["unpause", "--repeat-runs"])["runs"].as_array().unwrap().len(), 3);
    assert_eq!(world.json(&["unpause", "--dry-run"])["repeats"], json!([]));
    // This machine still knows that it has started the command.
    world.serve().wait(&format!("/v1/runs/{ended}"));
    assert_has(world.provider.results().last().unwrap(), &["Outcome unknown"]);
    assert_eq!(world.read("ledger"), "paid\n");
}

#[test]
fn a_run_that_would_repeat_is_found_behind_a_long_queue() {
    let world = World::new(Provider::new(obey));
    world.json(&["pause"]);
    let oldest = world.json(&["submit", "hello"])["id"].as_str().unwrap().to_owned();
    let server = world.serve();
    (0..1000).for_each(|_| drop(server.submit(json!({ "prompt": "hello" }))));
    server.process.kill();
    world.kiroku(&["backup", "copy.db"]).exits(0);
    world.json(&["cancel", &oldest]);
    let held = world.json(&["restore", "copy.db"]);
    assert_eq!(held["repeats"], json!([{ "run": oldest, "status": "cancelled" }]));
}

#[test]
fn a_workflow_whose_step_has_worked_since_a_backup_is_held_until_it_is_cancelled() {
    let world = World::new(Provider::new(obey));
    world.write("gates.yaml", "steps: { a: { approve: A }, b: { needs: a, approve: B } }");
    world.write(
        "flow.yaml",
        "steps: { ask: { workflow: gates.yaml }, tidy: { when: always, shell: touch tidied } }",
    );
    let run = world.kiroku(&["workflow", "run", "flow.yaml", "--json"]).exits(3).json();
    let id = run["id"].as_str().unwrap();
    world.kiroku(&["backup", "copy.db"]).exits(0);
    world.json(&["approve", id]);
    assert_eq!(world.json(&["show", id])["version"], run["version"]);

    assert_eq!(world.json(&["restore", "copy.db"])["repeats"][0]["run"], id);
    world.kiroku(&["unpause"]).exits(1);
    world.json(&["cancel", id]);
    assert_eq!(world.json(&["unpause"])["runs"][0]["id"], id);
    let _server = world.serve();
    world.wait_for("tidied");
}

#[test]
fn a_cleanup_after_a_timeout_is_not_taken_for_a_cancel() {
    let world = World::new(Provider::new(obey));
    world.write(
        "flow.yaml",
        "timeout: 1s\nsteps: { work: { shell: sleep 600 }, tidy: { when: always, approve: Tidy } }",
    );
    let run = world.kiroku(&["workflow", "run", "flow.yaml", "--json"]).exits(3).json();
    assert!(!run["workflow"]["cleanup_until"].is_null(), "{run}");
    let id = run["id"].as_str().unwrap();
    world.kiroku(&["backup", "copy.db"]).exits(0);
    world.json(&["approve", id]);

    assert_eq!(world.json(&["restore", "copy.db"])["repeats"][0]["run"], id);
    world.json(&["cancel", id]);
    world.kiroku(&["unpause"]).exits(0);
}

#[test]
fn what_was_erased_since_a_backup_comes_back_only_when_asked_for() {
    let world = World::new(Provider::new(obey));
    let [wanted, private] = ["wanted", "private"]
        .map(|prompt| world.json(&["run", prompt])["id"].as_str().unwrap().to_owned());
    world.kiroku(&["backup", "copy.db"]).exits(0);
    [&wanted, &private].iter().for_each(|run| drop(world.json(&["forget", run, "--yes"])));
    let is_refused_for = |run: &str| {
        let said = world.kiroku(&["unpause"]).exits(1).stderr;
        assert_has(&said, &[&format!("kiroku forget {run}"), "--bring-back-erased"]);
        assert_eq!(world.json(&["unpause", "--dry-run"])["is_restored"], true);
    };

    world.kiroku(&["restore", "copy.db"]).exits(0);
    world.json(&["forget", &wanted, "--yes"]);
    is_refused_for(&private);
    world.json(&["forget", &private, "--yes"]);
    world.kiroku(&["unpause"]).exits(0);

    world.kiroku(&["restore", "copy.db"]).exits(0);
    world.json(&["forget", &private, "--yes"]);
    is_refused_for(&wanted);
    world.kiroku(&["unpause", "--bring-back-erased"]).exits(0);
    assert_eq!(world.json(&["unpause", "--dry-run"])["is_restored"], false);
    assert_has(&world.kiroku(&["show", &wanted]).exits(0).stdout, &["wanted"]);
}

#[test]
fn a_backup_in_a_repository_is_warned_of() {
    let world = World::new(Provider::new(obey));
    world.json(&["run", "hello"]);
    world.write("project/.git/HEAD", "");
    assert_has(&world.kiroku(&["backup", "project/copy.db"]).exits(0).stderr, &["agents can read"]);
    assert_eq!(world.kiroku(&["backup", "copy.db"]).exits(0).stderr, "");
}
