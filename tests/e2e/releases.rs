//! What a release has stored opens, whole, in every later one. `tests/fixtures/gather.py` makes the
//! fixtures, which never change once they are released.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use kiroku_schemas::events::{
    ChatEvent, DeliveryEvent, LessonEvent, PairingEvent, RunEvent, ScheduleEvent, ServiceEvent,
    WorkflowEvent,
};
use kiroku_store::{Cursor, Location, Store};
use serde_json::Value;

use crate::support::*;

const RELEASES: [&str; 2] = ["release-1", "release-2"];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn home_of(release: &str) -> World {
    let world = World::scripted(vec![]);
    std::fs::copy(fixture(&format!("{release}.db")), world.home.join("kiroku.db")).unwrap();
    world
}

fn runs(world: &World) -> Vec<Value> {
    world.json(&["list", "--all", "--limit", "1000"]).as_array().unwrap().clone()
}

fn run_that_was(world: &World, left: &str) -> String {
    let is_it = |run: &Value| run["prompt"].as_str().is_some_and(|it| it.starts_with(left));
    runs(world).into_iter().find(is_it).unwrap()["id"].as_str().unwrap().to_owned()
}

fn verify_and_replay(world: &World) {
    world.kiroku(&["verify"]).exits(0);
    for run in runs(world) {
        world.kiroku(&["replay", run["id"].as_str().unwrap()]).exits(0);
    }
}

#[test]
fn the_fixtures_have_every_kind_of_event_and_each_is_understood() {
    let mut kinds = BTreeSet::new();
    for world in RELEASES.map(home_of) {
        let feed = block_on(async {
            let store = Store::open(&Location::Sqlite(world.home.join("kiroku.db"))).await.unwrap();
            store.feed(Cursor::default(), u32::MAX).await.unwrap()
        });
        for (_, _, event) in feed {
            let it = &event.payload;
            let readings = [
                RunEvent::decode(it).is_ok(),
                ServiceEvent::decode(it).is_ok(),
                LessonEvent::decode(it).is_ok(),
                ScheduleEvent::decode(it).is_ok(),
                WorkflowEvent::decode(it).is_ok(),
                DeliveryEvent::decode(it).is_ok(),
                ChatEvent::decode(it).is_ok(),
                PairingEvent::decode(it).is_ok(),
            ];
            assert!(readings.contains(&true), "{event:?}");
            kinds.insert(event.payload.kind);
        }
    }
    let schema: Value =
        serde_json::from_str(include_str!("../../schemas/json/event.json")).unwrap();
    let published = schema["oneOf"].as_array().unwrap().iter();
    let published: BTreeSet<_> = published
        .map(|it| it["properties"]["kind"]["const"].as_str().unwrap().to_owned())
        .collect();
    assert_eq!(kinds, published, "a release with a new kind of event needs a fixture of its own");
}

#[test]
fn each_fixture_verifies_replays_and_resumes() {
    for release in RELEASES {
        let world = home_of(release);
        let listed = runs(&world);
        let line = |run: &Value| {
            ["id", "status", "stop_reason", "version", "steps", "usage", "problem"]
                .map(|it| run[it].to_string())
                .join(" ")
        };
        insta::assert_snapshot!(release, listed.iter().map(line).collect::<Vec<_>>().join("\n"));
        verify_and_replay(&world);
        world.kiroku(&["rebuild"]).exits(0);
        assert_eq!(runs(&world), listed);
        for command in
            ["cron list", "skills list", "memory list", "tokens list", "graph", "usage", "audit"]
        {
            world.kiroku(&Vec::from_iter(command.split(' '))).exits(0);
        }

        world.kiroku(&["approve", &run_that_was(&world, "Left asking")]).exits(0);
        for (left, answer) in [
            ("Left asking", "[exit status 0]"),
            ("Left calling", "done"),
            ("Left sleeping", "awake"),
        ] {
            let run = run_that_was(&world, left);
            assert_has(world.json(&["resume", &run])["answer"].as_str().unwrap(), &[answer]);
            world.kiroku(&["replay", &run]).exits(0);
        }
        world.kiroku(&["verify"]).exits(0);
    }
}

#[test]
fn the_second_releases_snapshots_are_read() {
    let world = home_of("release-2");
    let run = run_that_was(&world, "Left with files");
    assert_has(
        &world.kiroku(&["changes", &run, "--patch"]).exits(0).stdout,
        &["-first\n+second\n"],
    );
    world.kiroku(&["download", &run, "-o", "."]).exits(0);
    assert_eq!((world.read("folder/file"), world.read("link").len()), ("second\n".into(), 3 << 20));
}

#[test]
fn an_open_turn_keeps_its_renderer_and_the_next_turn_gets_the_newest() {
    let world = home_of("release-1");
    let run = run_that_was(&world, "Left calling");
    let renderer = || {
        let selected = world.events(&run).into_iter().rfind(|it| it["kind"] == "model.selected");
        selected.unwrap()["facts"]["renderer"].as_u64().unwrap()
    };
    world.kiroku(&["resume", &run]).exits(0);
    assert_eq!(renderer(), 1);
    world.kiroku(&["run", "--continue", &run, "more"]).exits(0);
    assert!(renderer() > 1);
    world.kiroku(&["replay", &run]).exits(0);
}

/// The tables are as that release has made them, and the rows are those of its SQLite log.
#[test]
fn each_fixture_opens_on_postgres_too() {
    for release in RELEASES {
        let (mut world, postgres) = (home_of(release), Postgres::start());
        let on_sqlite = runs(&world).len();
        let tables = std::fs::read_to_string(fixture(&format!("{release}.postgres.sql"))).unwrap();
        let columns = "stream, version, kind, schema, time, actor, cause_stream, cause_version, facts, codec, content, salt, commitment, hash";
        let copied = [
            ("events", columns),
            ("streams", "stream, version, hash, epoch"),
            ("shared", "digest, body"),
        ];
        let rows = copied
            .map(|(table, columns)| inserts(&fixture(&format!("{release}.db")), table, columns));
        world.write("load.sql", format!("{tables}SET search_path = public;\n{}", rows.concat()));
        Process::start(world.command("psql").args([
            "-q",
            "-1",
            "-v",
            "ON_ERROR_STOP=1",
            "-f",
            "load.sql",
            &postgres.url,
        ]))
        .wait()
        .exits(0);

        world.set("KIROKU_DATABASE_URL", &postgres.url);
        assert_eq!(world.json(&["rebuild"])["runs"], on_sqlite);
        verify_and_replay(&world);
        let queued = run_that_was(&world, "Left in the queue");
        assert_eq!(world.serve().wait(&format!("/v1/runs/{queued}"))["answer"], "done");
    }
}

fn inserts(log: &Path, table: &str, columns: &str) -> String {
    let literal =
        |it| format!("iif(typeof({it}) = 'blob', '''\\x' || hex({it}) || '''', quote({it}))");
    let values = columns.split(", ").map(literal).collect::<Vec<_>>().join(" || ', ' || ");
    let database =
        rusqlite::Connection::open_with_flags(log, rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY)
            .unwrap();
    let mut select = database.prepare(&format!("SELECT {values} FROM {table}")).unwrap();
    let rows = select.query_map([], |row| row.get::<_, String>(0)).unwrap();
    rows.map(|values| format!("INSERT INTO {table} ({columns}) VALUES ({});\n", values.unwrap()))
        .collect()
}

#[test]
fn the_first_releases_tokens_schedules_and_chat_users_keep_their_names() {
    let world = home_of("release-1");
    let token = world.json(&["tokens", "list"])[0].clone();
    assert_eq!(
        (&token["name"], &token["role"], &token["team"]),
        (&"ci".into(), &"submit".into(), &Value::Null)
    );
    assert!(token["revoked_at"].is_string() && token["expires_at"].is_null());
    assert_eq!(world.json(&["cron", "show", "語"])["status"], "active");
    assert_eq!(world.json(&["list", "--user", "telegram:101"])[0]["user"], "telegram:101");
    assert_eq!(world.json(&["gateway", "chats"])[0]["id"], "telegram:101::101");
}

#[test]
fn postgres_is_not_upgraded_under_a_node_of_an_older_release() {
    let (mut world, postgres) = (World::scripted(vec![]), Postgres::start());
    world.set("KIROKU_DATABASE_URL", &postgres.url);
    let psql = |arguments: &[&str]| {
        let mut command = world.command("psql");
        Process::start(
            command.args(["-qAt", "-v", "ON_ERROR_STOP=1", &postgres.url]).args(arguments),
        )
        .wait()
        .exits(0)
        .stdout
    };
    psql(&["-f", fixture("release-1.postgres.sql").to_str().unwrap()]);
    psql(&[
        "-c",
        "INSERT INTO nodes (id, pid, machine, home, expires_at) VALUES ('old', 77, 'far', '/', 9999999999999)",
    ]);
    assert_has(
        &world.kiroku(&["list"]).stderr,
        &["older release", "process 77 on far", "stop every server"],
    );
    assert_eq!(psql(&["-c", "SELECT max(version) FROM _sqlx_migrations"]).trim(), "5");
    psql(&["-c", "UPDATE nodes SET expires_at = 1"]);
    world.kiroku(&["list"]).exits(0);
}

#[test]
fn sqlite_is_not_upgraded_under_a_node_of_an_older_release() {
    let world = home_of("release-1");
    let file = rusqlite::Connection::open(world.home.join("kiroku.db")).unwrap();
    let insert = "INSERT INTO nodes (id, pid, machine, home, expires_at) VALUES ('old', 77, 'here', '/', 9999999999999)";
    file.execute(insert, []).unwrap();
    assert_has(&world.kiroku(&["list"]).stderr, &["older release", "process 77 on here"]);
    assert_eq!(file.pragma_query_value(None, "user_version", |row| row.get(0)), Ok(5));
    file.execute("DELETE FROM nodes", []).unwrap();
    world.kiroku(&["list"]).exits(0);
}

#[test]
fn backup_and_restore_leave_an_older_releases_log_as_it_is() {
    let (world, original) = (home_of("release-1"), std::fs::read(fixture("release-1.db")).unwrap());
    world.kiroku(&["backup", "copy.db"]).exits(0);
    assert!(std::fs::read(world.home.join("kiroku.db")).unwrap() == original);
    let copy = rusqlite::Connection::open(world.workspace.join("copy.db")).unwrap();
    assert_eq!(copy.pragma_query_value(None, "user_version", |row| row.get(0)), Ok(5));

    world.kiroku(&["restore", "copy.db"]).exits(0);
    let is_set_aside =
        |it: &PathBuf| it.ends_with("kiroku.db") && it.to_string_lossy().contains("/replaced-");
    let aside = files_in(&world.home).into_iter().find(is_set_aside).unwrap();
    assert!(std::fs::read(aside).unwrap() == original);
    world.kiroku(&["verify"]).exits(0);
}
