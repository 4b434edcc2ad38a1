//! Workflows on a server, and over HTTP.

use reqwest::Method;
use serde_json::json;

use super::*;

#[test]
fn a_workflow_that_waits_holds_no_worker_and_each_step_starts_as_soon_as_it_can() {
    let world = without_model("");
    world.write(world.home.join("config.toml"), "server.concurrency = 2");
    let server = world.serve();
    let main = json!({ "steps": {
        "slow": { "shell": gated("gate") },
        "nap": { "sleep": "1200ms" },
        "quick": { "workflow": "parts/quick.yaml" },
        "opener": { "needs": ["quick", "nap"], "shell": "touch gate" },
    } });
    let files = json!({ "main.yaml": main.to_string(), "parts/quick.yaml": "steps: { a: { shell: 'true' } }" });
    let body = json!({ "workflow": { "main": "main.yaml", "files": files } });
    let submit = || {
        send(
            server
                .admin(Method::POST, "/v1/workflows")
                .header("idempotency-key", "k")
                .body(body.to_string()),
        )
    };
    let id = submit().is(201)["id"].clone();
    assert_eq!(submit().is(200)["id"], id);
    let run = server.wait(&format!("/v1/runs/{}", id.as_str().unwrap()));
    assert_eq!((&run["status"], &run["fresh_workspace"]), (&json!("completed"), &json!(true)));
}

#[test]
fn a_wait_ends_only_once_nothing_can_go_on_without_a_person() {
    let world = without_model("");
    world.write(world.home.join("config.toml"), "approvals.ask = ['touch asked']");
    let server = world.serve();
    let yaml = "steps: { asks: { shell: touch asked }, nap: { sleep: 1s }, free: { needs: nap, shell: 'test -e mended' } }";
    let run = server
        .post("/v1/workflows?wait=true", json!({ "workflow": yaml, "workspace": world.workspace }))
        .is(200);
    assert_eq!(
        (statuses(&run).as_str(), &run["status"]),
        ("asks=running nap=completed free=failed", &json!("waiting"))
    );
    server
        .post(
            &format!("/v1/approvals/{}", run["approvals"][0]["id"].as_str().unwrap()),
            json!({ "decision": "approve" }),
        )
        .is(200);
    let path = format!("/v1/runs/{}", run["id"].as_str().unwrap());
    assert_eq!(server.wait(&path)["status"], "failed");
    world.write("mended", "");
    assert_eq!(
        server.post(&format!("{path}/retry?wait=true"), json!({})).is(200)["status"],
        "completed"
    );
    server.post(&format!("{path}/retry"), json!({})).is(409);
}

#[test]
fn a_client_is_told_of_mistakes_and_reads_no_file_of_the_servers() {
    let world = without_model("steps: { a: { shell: ls } }");
    let server = world.serve();
    let yaml = format!(
        "steps: {{ a: {{ workflow: '{}' }} }}",
        world.workspace.join("flow.yaml").display()
    );
    let found = server.post("/v1/workflows/check", json!({ "workflow": yaml })).is(200);
    assert_has(found["mistakes"][0]["message"].as_str().unwrap(), &["not among the `files`"]);
    assert_has(
        server.post("/v1/workflows", json!({ "workflow": yaml })).is(422)["detail"]
            .as_str()
            .unwrap(),
        &["line 1"],
    );
    server.post("/v1/workflows", json!({ "workflow": "flow.yaml" })).is(422);
}
