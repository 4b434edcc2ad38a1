//! Tokens' ends, their last use, and who makes them.

use std::io::Read as _;

use reqwest::Method;
use serde_json::json;

use super::*;

#[test]
fn a_token_expires_and_its_last_use_is_known_to_every_process() {
    let world = world();
    let server = world.serve();
    let make = |name, time| User {
        server: &server,
        token: text(
            &world.json(&["tokens", "create", name, "--role", "read", "--expires", time])["token"],
        ),
    };
    let (long, brief) = (make("long", "30d"), make("brief", "1s"));
    assert_eq!(world.json(&["tokens", "list"])[0]["last_used_at"], json!(null));
    long.get("/v1/runs").is(200);
    wait_until("its use is recorded", || {
        world.json(&["tokens", "list"])[0]["last_used_at"].is_string()
    });
    wait_until("the other has expired", || brief.get("/v1/runs").status == 401);
    assert_has(&brief.get("/v1/runs").text, &["has expired"]);
    long.get("/v1/runs").is(200);
}

#[test]
fn a_teams_admin_makes_tokens_only_within_their_team_and_their_own_time() {
    let world = world();
    let server = world.serve();
    let made = server
        .post(
            "/v1/tokens",
            json!({ "name": "lead", "role": "admin", "team": "a", "expires": "1d" }),
        )
        .is(201);
    let lead = User { server: &server, token: text(&made["token"]) };
    let member = lead
        .post("/v1/tokens", json!({ "name": "member", "role": "admin", "expires": "9d" }))
        .is(201);
    assert_eq!((&member["team"], &member["expires_at"]), (&json!("a"), &made["expires_at"]));
    lead.post("/v1/tokens", json!({ "name": "spy", "role": "read", "team": "b" })).is(403);
    lead.post("/v1/tokens", json!({ "name": "spy", "role": "metrics" })).is(422);

    let member = User { server: &server, token: text(&member["token"]) };
    let third = member.post("/v1/tokens", json!({ "name": "third", "role": "read" })).is(201);
    let (third, bystander) = (
        User { server: &server, token: text(&third["token"]) },
        server.user("other", "read", Some("a")),
    );
    assert_has(
        &world.kiroku(&["tokens", "revoke", "lead"]).exits(0).stdout,
        &["third", "token:member"],
    );
    for (user, status) in [(lead, 401), (member, 401), (third, 401), (bystander, 200)] {
        user.get("/v1/runs").is(status);
    }
}

#[test]
fn more_than_a_thousand_tokens_can_be_made() {
    let world = world();
    let server = world.serve();
    let last = (0..1010)
        .map(|number| server.user(&format!("t{number}"), "read", None))
        .collect::<Vec<_>>()
        .pop()
        .unwrap();
    last.get("/v1/runs").is(200);
}

#[test]
fn a_stream_ends_with_its_token() {
    let world = world();
    let server = world.serve();
    let (run, reader) =
        (server.submit(json!({ "prompt": "go" })), server.user("reader", "read", None));
    let mut stream =
        reader.request(Method::GET, &format!("{run}/stream?until=closed")).send().unwrap();
    world.kiroku(&["tokens", "revoke", "reader"]).exits(0);
    let reading = std::thread::spawn(move || {
        let mut all = String::new();
        stream.read_to_string(&mut all).map(|_| all).unwrap()
    });
    wait_until("the stream has ended", || {
        server.post(&format!("{run}/messages?wait=true"), json!({ "prompt": "more" })).is(200);
        reading.is_finished()
    });
    assert_has(&reading.join().unwrap(), &["event: error", "unauthenticated"]);
}

#[test]
fn revoking_a_token_pauses_its_schedules_and_those_of_the_tokens_that_it_has_made() {
    let world = world();
    let server = world.serve();
    let [lead, other] = ["lead", "other"].map(|name| server.user(name, "admin", Some("a")));
    let made = lead.post("/v1/tokens", json!({ "name": "member", "role": "admin" })).is(201);
    let member = User { server: &server, token: text(&made["token"]) };
    for (user, name) in [(&lead, "one"), (&member, "two"), (&other, "three")] {
        let new = json!({ "name": name, "schedule": "every 1d", "prompt": "hello" });
        user.post("/v1/schedules", new).is(201);
    }
    let said = world.kiroku(&["tokens", "revoke", "lead"]).exits(0).stderr;
    assert_has(&said, &["paused 2 schedules", "a/one, a/two"]);
    let status = |id| world.json(&["cron", "show", id])["status"].take();
    assert_eq!(["a/one", "a/two", "a/three"].map(status), ["paused", "paused", "active"]);
    assert_eq!(world.json(&["cron", "resume", "a/one"])["status"], "active");
}

#[test]
fn a_team_that_the_settings_lack_is_named_with_the_nearest() {
    let world = world();
    let said = |name, team| {
        world.kiroku(&["tokens", "create", name, "--role", "read", "--team", team]).exits(0).stderr
    };
    assert!(!said("first", "dtaa").contains("warning"));
    world.configure("teams.data.concurrency = 2");
    assert_has(&said("second", "dtaa"), &["no [teams.dtaa]", "did you mean `data`?"]);
    assert!(!said("third", "data").contains("warning"));
}
