//! The commands and routes.

use reqwest::Method;
use serde_json::json;

use super::*;

#[test]
fn add_says_when_it_fires_and_whether_anything_is_there_to_fire_it() {
    let world = World::scripted(vec![]);
    let arguments =
        ["cron", "add", "0 9 * * mon-fri", "--prompt", "Hello\u{1b}[2J", "--tz", "Europe/Paris"];
    let added = world.kiroku(&arguments).exits(0);
    assert_has(&added.stdout, &["at 09:00", "Monday", "Europe/Paris", "Hello\\u{1b}"]);
    assert_eq!(added.stdout.matches(" 09:00:00 CE").count(), 5);
    assert_has(&added.stderr, &["no server is running"]);
    assert_has(&world.kiroku(&["doctor"]).stdout, &["no server runs, for 1 active schedule"]);

    let server = world.serve();
    assert_eq!(world.kiroku(&arguments).exits(0).stderr, "");
    server.process.kill();
    assert_has(&world.kiroku(&["cron", "list"]).exits(0).stderr, &["no server is running"]);
}

#[test]
fn next_previews_times_with_their_offsets_and_needs_no_home() {
    let world = World::scripted(vec![]);
    let times = world.json(&[
        "cron",
        "next",
        "30 2 * * *",
        "--tz",
        "America/New_York",
        "--from",
        "2027-03-13T00:00:00Z",
        "--count",
        "3",
    ]);
    assert_eq!(
        times,
        json!([
            "2027-03-13T02:30:00-05:00",
            "2027-03-14T03:00:00-04:00",
            "2027-03-15T02:30:00-04:00"
        ])
    );
    assert!(!world.home.join("kiroku.db").exists());
}

#[test]
fn the_zone_is_kept_and_a_run_by_hand_leaves_the_times_alone() {
    let mut world = World::scripted(vec![]);
    world.set("TZ", "Asia/Tokyo");
    let added = add(&world, "0 8 * * *", &["--prompt", "Good morning"]);
    assert_has(added["next"][0].as_str().unwrap(), &["T23:00:00"]);
    world.set("TZ", "UTC");
    assert_eq!(world.kiroku(&["cron", "run", "job"]).exits(0).stdout, "done\n");
    world.sql("DELETE FROM cards; DELETE FROM timers");
    world.json(&["rebuild"]);
    let listed = &world.json(&["cron", "list"])[0];
    assert_eq!(
        (&listed["zone"], &listed["next"], &listed["last"]["manual"]),
        (&json!("Asia/Tokyo"), &added["next"], &json!(true))
    );
    assert_eq!(world.json(&["usage", "--by", "schedule"])[0]["schedule"], "job");
    world.audit();
}

#[test]
fn what_could_not_work_at_its_time_is_refused_now() {
    let world = World::scripted(vec![]);
    add(&world, FAR_OFF, &["--prompt", "Hello"]);
    let home = world.home.join("kiroku.db");
    let cases: [(&[&str], &str); 10] = [
        (&["at nine"], "is not a schedule"),
        (&["2020-01-01 09:00"], "would never fire"),
        (&["0 0 31 2 *"], "would never fire"),
        (&["@daily", "--tz", "Tokio"], "Asia/Tokyo"),
        (&["@daily", "--model", "mian"], "`main`"),
        (&["@daily", "--max-cost", "1"], "has no price"),
        (&["@daily", "--name", "a b"], "a schedule's name"),
        (&["@daily", "--deliver", "no/such/folder"], "its folder cannot be used"),
        (&["@daily", "--deliver", home.to_str().unwrap()], "Kiroku's own home"),
        (
            &["@daily", "--deliver", &Receiver::new(|_| Some(200)).url],
            "KIROKU_WEBHOOK_SECRET is not set",
        ),
    ];
    for (arguments, cause) in cases {
        assert_has(
            &world
                .kiroku(&[&["cron", "add", "--prompt", "Hello"], arguments].concat())
                .exits(2)
                .stderr,
            &[cause],
        );
    }
    assert_has(
        &world
            .kiroku(&["cron", "add", "@daily", "--prompt", "Again", "--name", "job"])
            .exits(1)
            .stderr,
        &["there is a schedule named"],
    );
    assert_has(
        &world.kiroku(&["cron", "pause", "jbo"]).exits(2).stderr,
        &["no schedule named `jbo`", "`job`"],
    );
    assert_eq!(add(&world, "@daily", &["--prompt", "Again", "--replace"])["prompt"], "Again");
    assert_eq!(world.json(&["cron", "list"]).as_array().unwrap().len(), 1);
}

#[test]
fn schedules_are_made_run_switched_and_removed_over_http() {
    let world = World::scripted(vec![]);
    let server = world.serve();
    let yaml =
        "inputs: { who: }\nsteps: { a: { shell: echo $WHO, env: { WHO: '{{ inputs.who }}' } } }";
    for name in ["a", "語", "語語"] {
        server.post("/v1/schedules", json!({ "schedule": FAR_OFF, "name": name, "workflow": yaml, "inputs": { "who": name } })).is(201);
    }
    server
        .post("/v1/schedules", json!({ "schedule": FAR_OFF, "name": "a", "prompt": "Hello" }))
        .is(409);
    server.post("/v1/schedules", json!({ "schedule": FAR_OFF })).is(422);
    let first = server.get("/v1/schedules?limit=2");
    assert_eq!(server.get(&first.next_page().unwrap()).is(200)[0]["name"], "語語");

    assert_eq!(server.post("/v1/schedules/a/pause", json!({})).is(200)["status"], "paused");
    assert_eq!(server.post("/v1/schedules/a/run?wait=true", json!({})).is(200)["answer"], "a");
    assert_eq!(server.post("/v1/schedules/a/resume", json!({})).is(200)["status"], "active");
    assert_eq!(send(server.admin(Method::DELETE, "/v1/schedules/a")).is(200)["status"], "removed");
    server.post("/v1/schedules/a/run", json!({})).is(404);
    assert_eq!(server.get("/v1/schedules/a/history").is(200)[0]["status"], "completed");
}

#[test]
fn replacing_a_paused_schedule_does_not_resume_it() {
    let world = World::scripted(vec![]);
    world.kiroku(&["cron", "add", "@daily", "--prompt", "old", "--name", "job"]).exits(0);
    world.kiroku(&["cron", "pause", "job"]).exits(0);
    let replaced =
        world.kiroku(&["cron", "add", "@daily", "--prompt", "new", "--name", "job", "--replace"]);
    assert_has(&replaced.exits(0).stderr, &["stays paused", "cron resume job"]);
    assert_eq!(world.json(&["cron", "list"])[0]["status"], "paused");
}

#[test]
fn tz_in_dotenv_is_the_zone_of_a_new_schedule() {
    let world = World::scripted(vec![]);
    world.write("../home/.env", "TZ=America/New_York");
    let mut add = world.command(BINARY);
    add.env_remove("TZ").args(["cron", "add", "0 9 * * *", "--prompt", "go", "--json"]);
    assert_has(&Process::start(&mut add).wait().exits(0).stdout, &["America/New_York"]);
}
