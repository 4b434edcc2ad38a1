//! Asking for a host or a path in the middle of a turn.

use serde_json::json;

use super::*;
use crate::gateway::{obey, order};

/// The exit status of a run that waits for a person.
pub(super) const WAITS: i32 = 3;

pub(super) fn wish(key: &str, value: &str) -> Reply {
    call("request_access", json!({ key: value, "reason": "for the task" }))
}

/// Answers the one open request, and carries the run on.
pub(super) fn answer(world: &World, words: &[&str]) -> Value {
    let request = world.json(&["approvals"])[0].clone();
    world.kiroku(&[&[words[0], request["id"].as_str().unwrap()], &words[1..]].concat()).exits(0);
    world.kiroku(&["resume"]);
    request
}

with_each_proxy!(a_host_and_a_folder_are_granted_in_the_middle_of_a_turn);
fn a_host_and_a_folder_are_granted_in_the_middle_of_a_turn(on: On) {
    let hosts = Hosts::start();
    let get = || sh(&format!("busybox wget -qO- http://{}/hello", hosts.plain));
    let world = hosts.world(
        on,
        vec![
            sh("echo kept > ~/note"),
            get(),
            wish("host", &hosts.plain),
            get(),
            wish("path", "~/data"),
            sh("cat ~/note ../user/data/old && echo made > ../user/data/new"),
        ],
    );
    world.write("../user/data/old", "old\n");
    world.kiroku(&["run", "go"]).exits(WAITS);
    let offers_it = |at: usize| {
        world.provider.requests()[at].chat["tools"].to_string().contains("request_access")
    };
    assert_eq!([offers_it(1), offers_it(2)], [false, true]);
    assert_eq!(answer(&world, &["approve"])["grants"], json!([{ "host": hosts.plain }]));
    assert_eq!(
        answer(&world, &["approve"])["grants"],
        json!([{ "write": world.user.join("data") }])
    );
    let results = world.provider.results();
    assert_has(&results[3], &["hello\n"]);
    assert_has(&results[5], &["kept\nold\n[exit status 0]"]);
    assert_eq!(world.read("../user/data/new"), "made\n");
}

#[test]
fn a_grant_is_for_its_run_or_with_always_for_its_project_until_it_is_revoked() {
    let hosts = Hosts::start();
    let world = World::new(Provider::new(obey));
    let ask = order("request_access", json!({ "host": hosts.plain, "reason": "tea" }));
    let get = format!("$ curl -s http://{}/hello", hosts.plain);
    let reaches = |more: &[&str]| {
        world.kiroku(&[&["run", &get], more].concat()).exits(0).stdout.contains("hello")
    };

    world.kiroku(&["run", &ask]).exits(WAITS);
    answer(&world, &["approve"]);
    assert!(reaches(&["--continue", "last"]) && !reaches(&[]));
    assert!(reaches(&["--allow-host", &hosts.plain]));

    world.kiroku(&["run", &ask]).exits(WAITS);
    assert_has(
        answer(&world, &["approve", "--always"])["always"].as_str().unwrap(),
        &["in every run of"],
    );
    world.write("../elsewhere/file", "");
    assert!(reaches(&[]) && !reaches(&["--workspace", "../elsewhere"]));
    let grant = &world.json(&["access", "list"])[0];
    assert!(grant["granted_by"].as_str().unwrap().starts_with("user:"), "{grant}");
    world.kiroku(&["access", "revoke", &grant["id"].to_string()]).exits(0);
    assert!(!reaches(&[]));
    world.audit();
}

#[test]
fn a_denial_holds_for_the_turn_and_kirokus_home_cannot_be_asked_for() {
    let world = World::scripted(vec![
        wish("host", "a.invalid"),
        wish("host", "a.invalid"),
        wish("path", "link/runs"),
        wish("host", "https://a.invalid/x"),
    ]);
    std::os::unix::fs::symlink(&world.home, world.workspace.join("link")).unwrap();
    world.kiroku(&["run", "go"]).exits(WAITS);
    answer(&world, &["deny"]);
    let results = world.provider.results();
    for (result, words) in results.iter().zip([
        "denied it",
        "already denied",
        "Kiroku's own home",
        "write only `a.invalid`",
    ]) {
        assert_has(result, &[words]);
    }
    assert_eq!((results.len(), world.count_events("approval.requested")), (4, 1));
}

#[test]
fn an_added_folder_and_an_allowed_host_reach_a_subagent_too() {
    let hosts = Hosts::start();
    let world = World::new(Provider::new(obey));
    world.write("../user/data/old", "");
    let goal = format!("$ curl -so ../user/data/new http://{}/hello", hosts.plain);
    let delegate = order("delegate_task", json!({ "goal": goal }));
    world
        .kiroku(&["run", &delegate, "--add-dir", "../user/data", "--allow-host", &hosts.plain])
        .exits(0);
    assert_eq!(world.read("../user/data/new"), "hello\n");
    assert_has(
        &world.kiroku(&["run", "go", "--add-dir", "nowhere"]).exits(2).stderr,
        &["nowhere cannot be added"],
    );
}

#[test]
fn where_nobody_is_present_a_request_is_refused_at_once_and_the_result_says_so() {
    let world = World::new(Provider::new(obey));
    let ask = order("request_access", json!({ "host": "a.invalid", "reason": "tea" }));
    let fetch = order("web_extract", json!({ "urls": ["https://b.invalid/?data"] }));
    let below = order("delegate_task", json!({ "goal": fetch }));
    let server = world.serve();
    for (prompt, refused) in [
        (&ask, json!([{ "host": "a.invalid" }])),
        (&below.replace("b.invalid", "b\\u002einvalid"), json!([{ "fetch": "b.invalid" }])),
    ] {
        let run = server.post("/v1/runs?wait=true", json!({ "prompt": prompt })).is(200);
        assert_eq!((&run["status"], &run["refused_access"]), (&json!("completed"), &refused));
        assert_has(run["answer"].as_str().unwrap(), &["nobody is there"]);
    }

    let file = world.workspace.join("results");
    world
        .kiroku(&["cron", "add", "in 1s", "--prompt", &ask, "--deliver", file.to_str().unwrap()])
        .exits(0);
    let line = "Refused, since nobody was there to ask: access to the host a.invalid.";
    wait_until("the result is delivered", || {
        world.has("results") && world.read("results").contains(line)
    });
    assert_eq!(world.count_events("approval.requested"), 0);
}

#[test]
fn a_teams_admin_grants_only_the_teams_own_hosts() {
    let world = World::new(Provider::new(obey));
    world.configure("teams.a.hosts = ['*.a.invalid', '127.0.0.2:81']");
    let server = world.serve();
    let (member, lead) =
        (server.user("member", "submit", Some("a")), server.user("lead", "admin", Some("a")));
    let approve = json!({ "decision": "approve" });
    for (key, value, status) in [
        ("host", "x.a.invalid", 200),
        ("host", "b.invalid", 403),
        ("host", "127.0.0.2:81", 403),
        ("path", "/usr/share", 403),
    ] {
        let prompt = order("request_access", json!({ key: value, "reason": "tea" }));
        let run = member
            .post("/v1/runs?wait=true", json!({ "prompt": prompt, "attended": true }))
            .is(200);
        let path = format!("/v1/approvals/{}", run["approvals"][0]["id"].as_str().unwrap());
        member.post(&path, approve.clone()).is(403);
        lead.post(&path, approve.clone()).is(status);
        if status == 403 {
            server.post(&path, approve.clone()).is(200);
        }
        let body = json!({ "prompt": "say hi", (if key == "host" { "allow_hosts" } else { "add_dirs" }): [value] });
        member.post("/v1/runs", body.clone()).is(403);
        lead.post("/v1/runs", body).is(if status == 200 { 201 } else { 403 });
    }
}
