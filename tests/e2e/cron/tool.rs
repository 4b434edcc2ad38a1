//! The agent's `cronjob` tool.

use serde_json::json;

use super::*;

fn cronjob(action: &str, mut more: Value) -> Reply {
    more["action"] = action.into();
    call("cronjob", more)
}

#[test]
fn the_agent_makes_changes_runs_and_removes_a_job() {
    let job = json!({ "job_id": "job" });
    let world = World::scripted(vec![
        cronjob(
            "create",
            json!({ "name": "job", "schedule": "0 9 29 2 *", "tz": "Asia/Tokyo", "prompt": "Old" }),
        ),
        cronjob(
            "update",
            json!({ "job_id": "job", "no_agent": true, "script": "echo hi > said", "repeat": 2 }),
        ),
        cronjob("pause", job.clone()),
        cronjob("run", job.clone()),
        cronjob(
            "create",
            json!({ "name": "Passing thought", "schedule": "30m", "prompt": "Soon" }),
        ),
        cronjob("remove", json!({ "job_id": "Passing-thought" })),
        cronjob("list", json!({})),
        cronjob("create", json!({ "schedule": "every 5s", "prompt": "Often" })),
        cronjob("create", json!({ "schedule": "@daily", "prompt": "Away", "workdir": ".." })),
    ]);
    let results = world.results();
    assert_has(&results[0], &["job [active] at 09:00", "Asia/Tokyo", "No server is running"]);
    assert!(
        results[6].starts_with("job [paused]") && results[6].lines().count() == 1,
        "{}",
        results[6]
    );
    assert_has(&results[7], &["only the user can have a job run more often"]);
    assert_has(&results[8], &["within your workspace"]);
    let _server = world.serve();
    world.wait_for("said");
    assert_eq!(world.json(&["cron", "show", "job"])["command"], "echo hi > said");
}

#[test]
fn a_job_cannot_multiply_itself_not_through_a_subagent_or_a_step_either() {
    let world = World::new(Provider::new(|request| {
        match (request.texts("user")[0].as_str(), request.step()) {
            (_, 0) => cronjob("create", json!({ "schedule": "every 1m", "prompt": "Multiply" })),
            ("Multiply", 1) => call("delegate_task", json!({ "goal": "Do it for me" })),
            _ => say("done"),
        }
    }));
    add(&world, FAR_OFF, &["--prompt", "Multiply"]);
    world.json(&["cron", "run", "job"]);
    assert!(world.provider.requests().iter().all(|it| !it.tools().contains(&"cronjob")));
    assert_has(&world.provider.results()[0], &["a scheduled run cannot set schedules"]);

    world.write("job.yaml", "steps: { more: { tool: cronjob, args: { action: create, schedule: every 1m, prompt: More } } }");
    add(&world, FAR_OFF, &["--workflow", "job.yaml", "--replace"]);
    assert_has(
        &world.kiroku(&["cron", "run", "job"]).exits(1).stderr,
        &["a scheduled run cannot set schedules"],
    );
    assert_eq!(world.json(&["cron", "list"]).as_array().unwrap().len(), 1);
}

#[test]
fn a_job_that_reaches_out_or_comes_of_untrusted_text_waits_for_a_person() {
    let page = Receiver::new(|_| Some(200));
    let create = |name: &str, deliver: &str| {
        cronjob(
            "create",
            json!({ "name": name, "schedule": "@yearly", "prompt": "Hello", "deliver": deliver }),
        )
    };
    let world = World::scripted(vec![
        create("delivers", "out.md"),
        cronjob("resume", json!({ "job_id": "delivers" })),
        cronjob("update", json!({ "job_id": "job", "prompt": "Mine now" })),
        call("web_extract", json!({ "urls": [page.url] })),
        create("tainted", "local"),
        cronjob("remove", json!({ "job_id": "delivers" })),
        cronjob("remove", json!({ "job_id": "other" })),
    ]);
    world.configure("web.allow_private = ['127.0.0.1']\nweb.allow_hosts = ['127.0.0.1:*']");
    add(&world, FAR_OFF, &["--prompt", "The user's"]);
    world.json(&["cron", "add", FAR_OFF, "--prompt", "The user's too", "--name", "other"]);
    let results = world.results();
    assert_has(&results[1], &["it waits for the user"]);
    assert_has(&results[6], &["only the user can change that job"]);
    let listed = world.json(&["cron", "list"]);
    let listed: Vec<_> =
        listed.as_array().unwrap().iter().map(|it| json!([it["name"], it["status"]])).collect();
    assert_eq!(
        json!(listed),
        json!([["job", "proposed"], ["other", "active"], ["tainted", "proposed"]])
    );
    assert_eq!(world.json(&["cron", "resume", "tainted"])["status"], "active");
}

#[test]
fn a_tokens_agent_sees_and_changes_only_its_own_jobs() {
    let world = World::scripted(vec![
        cronjob("create", json!({ "name": "guest", "schedule": "@yearly", "prompt": "Hello" })),
        cronjob("remove", json!({ "job_id": "job" })),
        cronjob("list", json!({})),
    ]);
    add(&world, FAR_OFF, &["--prompt", "The owner's"]);
    let (server, token) = (
        world.serve(),
        world.json(&["tokens", "create", "guest", "--role", "submit"])["token"].clone(),
    );
    send(
        server
            .request(reqwest::Method::POST, "/v1/runs?wait=true")
            .bearer_auth(token.as_str().unwrap())
            .body(r#"{"prompt": "go"}"#),
    )
    .is(200);
    let results = world.provider.results();
    assert_has(&results[1], &["there is no job `job`"]);
    assert!(results[2].starts_with("guest [proposed]") && !results[2].contains("owner"));
}
