use std::fs;

use serde_json::{Value, json};
use sqlx::Connection as _;

use super::{id_of, run_in_shell};
use crate::learning::*;
use crate::support::*;

const MARKER: &str = "quokka7marker";

/// The files under the home, and the events once they are unpacked, that have the marker.
fn traces(world: &World) -> Vec<String> {
    let has_it = |bytes: Vec<u8>| bytes.windows(MARKER.len()).any(|it| it == MARKER.as_bytes());
    let files = files_in(&world.home).into_iter().filter(|path| fs::read(path).is_ok_and(has_it));
    let streams: std::collections::BTreeSet<_> = column(&world.json(&["audit"]), "stream")
        .iter()
        .map(|it| it.as_str().unwrap().to_owned())
        .collect();
    let location = match world.variables.iter().find(|(name, _)| name == "KIROKU_DATABASE_URL") {
        Some((_, url)) => kiroku_store::Location::Postgres(url.clone()),
        None => kiroku_store::Location::Sqlite(world.home.join("kiroku.db")),
    };
    let mut found: Vec<_> = files.map(|path| path.display().to_string()).collect();
    block_on(async {
        let store = kiroku_store::Store::open(&location).await.unwrap();
        for stream in streams.into_iter().map(kiroku_schemas::StreamId) {
            for event in store.read(&stream).await.unwrap().events {
                let event =
                    json!(kiroku_schemas::api::EventObject::new(stream.clone(), event)).to_string();
                found.extend(event.contains(MARKER).then(|| stream.0.clone()));
            }
        }
        store.close().await;
        let kiroku_store::Location::Postgres(url) = &location else { return };
        let mut database = sqlx::PgConnection::connect(url).await.unwrap();
        let tables = sqlx::query_scalar::<_, String>(
            "SELECT tablename::text FROM pg_tables WHERE schemaname = 'public'",
        );
        let hex: String = MARKER.bytes().map(|byte| format!("{byte:02x}")).collect();
        for table in tables.fetch_all(&mut database).await.unwrap() {
            let select = format!("SELECT 1 FROM {table} AS it WHERE it::text ~ '{MARKER}|{hex}'");
            let rows =
                sqlx::query(sqlx::AssertSqlSafe(select)).fetch_all(&mut database).await.unwrap();
            found.extend(rows.first().map(|_| table));
        }
    });
    found
}

/// Row 60.
fn nothing_is_left(world: &World) {
    let kept = id_of(&world.json(&["run", "a bystander"]));
    let server = world.serve();
    let calls = json!([
        run_in_shell(&format!("echo {MARKER} | tee note ~/note $TMPDIR/note; yes {MARKER} | head -n 20000; mkdir ro; cp note ro; chmod 500 ro")),
        ["terminal", { "command": format!("echo {MARKER}; sleep 600"), "background": true }],
        ["delegate_task", { "goal": format!("ponder {MARKER}") }],
        remember("Tea is at four."),
    ]);
    let body = json!({ "prompt": calls.to_string() }).to_string();
    let run = id_of(
        &send(
            server
                .admin(reqwest::Method::POST, "/v1/runs?wait=true")
                .header("Idempotency-Key", "k")
                .body(body),
        )
        .is(200),
    );
    let fork = id_of(&world.json(&["fork", &run, &format!("again {MARKER}")]));
    assert_eq!(column(&world.json(&["search", MARKER]), "run").len(), 8);
    assert!(traces(world).len() > 5);

    assert_has(&world.kiroku(&["forget", &run]).exits(2).stderr, &["would erase 3 runs", "--yes"]);
    let erasure = world.json(&["forget", &run, "--yes"]);
    let memory = format!("memory:{}", world.json(&["memory", "list"])[0]["id"].as_str().unwrap());
    assert_eq!((&erasure["runs"][2], &erasure["derived"]), (&json!(fork), &json!([memory])));
    for _ in ["before a rebuild", "after it"] {
        assert_eq!((traces(world), world.json(&["search", MARKER])), (vec![], json!([])));
        assert_has(&world.kiroku(&["verify"]).exits(0).stdout, &["of them with erased content"]);
        world.kiroku(&["rebuild"]).exits(0);
    }
    wait_until("its command has ended", || world.running("sleep 600").is_empty());
    assert_eq!(column(&world.json(&["replay", &fork])["requests"], "result"), ["erased"]);
    assert_has(&world.kiroku(&["run", "--continue", &run, "more"]).exits(1).stderr, &["erased"]);
    assert_eq!(
        (&world.json(&["show", &run])["status"], &world.json(&["show", &kept])["prompt"]),
        (&json!("completed"), &json!("a bystander"))
    );
    world.kiroku(&["export", &fork, "-o", "erased.kiroku"]).exits(0);
    world.kiroku(&["verify", "--bundle", "erased.kiroku"]).exits(0);
    let events = world.json(&["verify"])["events"].clone();
    world.kiroku(&["forget", &run, "--yes"]).exits(0);
    assert_eq!(world.json(&["verify"])["events"], events);
}

#[test]
fn nothing_is_left_on_sqlite() {
    nothing_is_left(&puppet());
}

#[test]
fn nothing_is_left_on_postgres() {
    let (database, mut world) = (Postgres::start(), puppet());
    world.set("KIROKU_DATABASE_URL", &database.url);
    nothing_is_left(&world);
}

#[test]
fn what_was_learned_or_delivered_goes_when_it_is_asked_for() {
    let world = puppet();
    by_hand(&world, "mine/SKILL.md", text_of("mine", "By hand."));
    act(
        &world,
        &[
            create("secret", MARKER),
            remember(&format!("The word is {MARKER}.")),
            patch("mine", "By hand.", "By two."),
        ],
    );
    world.kiroku(&["proposals", "accept", "mine"]).exits(0);
    let erasure = world.json(&["forget", "last", "--lessons", "--yes"]);
    assert_eq!(
        (&erasure["streams"][1], &erasure["derived"]),
        (&json!("skill:secret"), &json!(["skill:mine"]))
    );
    world.kiroku(&["rebuild"]).exits(0);
    world.kiroku(&["skills", "restore", "secret"]);
    assert_eq!(
        (traces(&world), world.json(&["memory", "list"]), on_disk(&world, "secret/SKILL.md")),
        (vec![], json!([]), String::new())
    );
    act(&world, &[create("secret", "Anew.")]);
    assert_has(
        &world.kiroku(&["skills", "revert", "secret"]).exits(2).stderr,
        &["has been erased"],
    );

    let world = World::new(Provider::new(|_| say(MARKER)));
    world
        .kiroku(&[
            "cron",
            "add",
            "@daily",
            "--name",
            "job",
            "--prompt",
            MARKER,
            "--deliver",
            "out.md",
        ])
        .exits(0);
    world.kiroku(&["cron", "run", "job"]).exits(0);
    for name in ["last", "schedule:job"] {
        world.kiroku(&["forget", name, "--yes"]).exits(0);
    }
    world.kiroku(&["rebuild"]).exits(0);
    assert_eq!((traces(&world), world.json(&["cron", "list"])), (vec![], json!([])));
    world.kiroku(&["verify"]).exits(0);
}

#[test]
fn a_user_is_forgotten_with_their_memories_and_nobody_else_is() {
    let world = puppet();
    let server = world.serve();
    for (name, word) in [("ana", MARKER), ("ben", "harmless")] {
        let token = server.post("/v1/tokens", json!({ "name": name, "role": "submit" })).is(201);
        for (path, body) in [
            ("/v1/memory", json!({ "text": word })),
            ("/v1/runs?wait=true", json!({ "prompt": word })),
        ] {
            let request = server
                .request(reqwest::Method::POST, path)
                .bearer_auth(token["token"].as_str().unwrap());
            assert!(send(request.body(body.to_string())).status < 300);
        }
    }
    world.kiroku(&["forget", "--user", "token:ana", "--yes"]).exits(0);
    assert_eq!(
        (traces(&world), column(&world.json(&["search", "harmless"]), "kind")),
        (vec![], vec![json!("memory"), json!("prompt")])
    );
    assert_has(
        &world.kiroku(&["forget", "--user", "ana", "--yes"]).exits(2).stderr,
        &["nothing of the user"],
    );
    world.kiroku(&["verify"]).exits(0);
}

#[test]
fn it_fails_openly_when_it_cannot_finish() {
    let (database, mut world) = (Postgres::start(), puppet());
    world.set("KIROKU_DATABASE_URL", &database.url);
    world.configure("node.machine = 'alpha'\napprovals.ask = ['date']");
    act(&world, &[run_in_shell(&format!("echo {MARKER} > $TMPDIR/note"))]);
    let parent = last_run(&world);
    world.kiroku(&["fork", &parent, &json!([run_in_shell("date")]).to_string()]).exits(3);
    assert_has(
        &world.kiroku(&["forget", &parent, "--yes"]).exits(1).stderr,
        &["nothing was erased", "kiroku cancel"],
    );
    world.kiroku(&["cancel", "last"]).exits(0);

    world.configure("node.machine = 'beta'");
    assert_has(
        &world.kiroku(&["forget", &parent, "--yes"]).exits(1).stderr,
        &["on the machine alpha"],
    );
    world.configure("node.machine = 'alpha'");
    world.kiroku(&["forget", &parent, "--yes"]).exits(0);
    assert_eq!(traces(&world), [""; 0]);
}

#[test]
fn retention_erases_what_is_old_and_spares_what_is_needed() {
    let world = puppet();
    world.configure("approvals.ask = ['date']\nretention.days = 0.00001");
    let needed = id_of(&world.json(&["run", "a parent"]));
    world.kiroku(&["fork", &needed, &json!([run_in_shell("date")]).to_string()]).exits(3);
    let fork = last_run(&world);
    let old = id_of(&world.json(&["run", MARKER]));
    let (server, problem) =
        (world.serve(), |run: &str| world.json(&["show", run])["problem"].clone());
    server.process.wait_to_say("erased runs");
    assert_eq!(
        (problem(&old).is_string(), problem(&needed), problem(&fork)),
        (true, Value::Null, Value::Null)
    );
    assert_eq!(traces(&world), [""; 0]);

    world.kiroku(&["cancel", &fork]).exits(0);
    wait_until("the parent is erased too", || problem(&needed).is_string());
    world.kiroku(&["verify"]).exits(0);
}

#[test]
fn retention_makes_the_file_smaller() {
    // Each result is too short for pages of its own, and does not compress.
    let world = World::new(Provider::new(|request| match request.step() {
        0..40 => sh("head -c 2400 /dev/urandom | base64"),
        _ => say("done"),
    }));
    let size = || world.home.join("kiroku.db").metadata().unwrap().len();
    world.kiroku(&["list"]).exits(0);
    let empty = size();
    (0..3).for_each(|_| drop(world.kiroku(&["run", "go"]).exits(0)));
    let full = size();

    world.configure("retention.days = 0.00001");
    let _server = world.serve();
    wait_until("half of the space is given back", || size() < empty + (full - empty) / 2);
    world.kiroku(&["verify"]).exits(0);
}

#[test]
fn old_facts_are_deleted_and_the_log_still_verifies() {
    let (database, mut on_postgres) = (Postgres::start(), puppet());
    on_postgres.set("KIROKU_DATABASE_URL", &database.url);
    for world in [puppet(), on_postgres] {
        let count = |of: &[&str]| world.json(of).as_array().unwrap().len();
        world.kiroku(&["cron", "add", "0 3 * * *", "--name", "job", "--prompt", "go"]).exits(0);
        (0..3).for_each(|_| drop(world.kiroku(&["cron", "run", "job"]).exits(0)));
        let old = id_of(&world.json(&["run", "go"]));
        let (usage, heads) = (world.json(&["usage"]), world.home.join("old.heads"));
        let heads = heads.to_str().unwrap();
        world.kiroku(&["heads", "-o", heads]).exits(0);

        world.configure("retention = { days = 0.00001, facts_days = 0.00005 }");
        let server = world.serve();
        // Its newest, which it has yet to find finished, and the one whose result it would pass on.
        wait_until("only two of the schedule's runs are left", || count(&["list", "--all"]) == 2);
        drop(server);
        assert_has(&world.kiroku(&["show", &old]).exits(2).stderr, &["no run"]);
        assert_eq!(
            (count(&["cron", "history", "job"]), world.json(&["usage"])),
            (1, usage.clone())
        );
        world.kiroku(&["verify", "--heads", heads]).exits(0);
        world.kiroku(&["rebuild"]).exits(0);
        assert_eq!(world.json(&["usage"]), usage);
        assert_eq!(world.json(&["cron", "show", "job"])["status"], "active");

        if world.home.join("kiroku.db").exists() {
            world.sql("DELETE FROM events WHERE kind = 'schedule.set'");
            assert_has(&world.kiroku(&["verify"]).exits(1).stdout, &["schedule:job", "missing"]);
        }
    }
}

#[test]
fn content_that_goes_without_a_record_fails_verify() {
    let world = puppet();
    world.kiroku(&["run", "go"]).exits(0);
    world.kiroku(&["forget", "last", "--yes"]).exits(0);
    world.sql("DELETE FROM events WHERE kind = 'content.erased'; UPDATE streams SET (version, hash) = (SELECT version, hash FROM events ORDER BY version DESC)");
    assert_has(&world.kiroku(&["verify"]).exits(1).stdout, &["no erasure is recorded"]);
}

#[test]
fn what_it_cannot_take_is_named() {
    let world = puppet();
    by_hand(&world, "mine/SKILL.md", text_of("mine", MARKER));
    let server = world.serve();
    let parent = id_of(&server.post("/v1/runs?wait=true", json!({ "prompt": "go" })).is(200));
    world.kiroku(&["fork", &parent, "again"]).exits(0);
    assert_has(&world.json(&["forget", "last", "--yes"])["workspaces"].to_string(), &[&parent]);

    let token = server.post("/v1/tokens", json!({ "name": "ana", "role": "admin" })).is(201);
    let request =
        server.request(reqwest::Method::POST, &format!("/v1/runs/{parent}/messages?wait=true"));
    send(
        request
            .bearer_auth(token["token"].as_str().unwrap())
            .body(json!({ "prompt": MARKER }).to_string()),
    )
    .is(200);
    assert_eq!(
        world.json(&["forget", "--user", "token:ana", "--yes"])["witnesses"],
        json!([parent])
    );

    by_hand(&world, "mine/.SKILL.md.swp", MARKER);
    let output = world.kiroku(&["forget", "skill:mine", "--yes", "--json"]).exits(1);
    assert_has(&output.stderr, &["skills/mine", "by hand"]);
    assert!(output.json()["witnesses"].as_array().unwrap().contains(&json!(parent)));
}
