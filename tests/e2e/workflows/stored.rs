//! Workflows that are kept under a name.

use serde_json::json;

use super::*;

fn add(world: &World, word: &str) -> Value {
    world.write("flow.yaml", "name: greet\ninputs: { who: you }\nsteps: { gate: { wait: go }, say: { needs: gate, workflow: parts/say.yaml } }\noutput: '{{ steps.say.output }} {{ inputs.who }}'");
    world.write("parts/say.yaml", format!("steps: {{ a: {{ shell: echo {word} }} }}"));
    world.json(&["workflow", "add", "flow.yaml"])["revision"].clone()
}

fn finish(world: &World, run: &Value) -> Value {
    world.json(&["signal", "go"]);
    world.json(&["resume", run["id"].as_str().unwrap()])["answer"].clone()
}

#[test]
fn a_run_keeps_its_revision_and_a_schedule_takes_the_newest() {
    let world = without_model("");
    assert_eq!([add(&world, "hello"), add(&world, "hello")], [1, 1]);
    world.json(&[
        "cron",
        "add",
        "@yearly",
        "--name",
        "job",
        "--workflow",
        "greet",
        "--input",
        "who=all",
    ]);
    let early = world.kiroku(&["workflow", "run", "greet", "--json"]).exits(3).json();
    assert_eq!(add(&world, "hi"), 2);
    std::fs::remove_dir_all(world.workspace.join("parts")).unwrap();
    assert_eq!(
        (finish(&world, &early), &early["workflow"]["revision"]),
        (json!("hello you"), &json!(1))
    );
    let start = |arguments: &[&str]| {
        finish(&world, &world.kiroku(&[arguments, &["--json"]].concat()).exits(3).json())
    };
    assert_eq!(
        [start(&["cron", "run", "job"]), start(&["workflow", "run", "greet@1"])],
        ["hi all", "hello you"]
    );

    assert_eq!(world.json(&["workflow", "add", "greet@1"])["revision"], 3);
    assert_has(
        &world.kiroku(&["workflow", "cat", "greet"]).exits(0).stdout,
        &["parts/say.yaml", "echo hello"],
    );
    assert_eq!(world.json(&["workflow", "history", "greet"]).as_array().unwrap().len(), 3);
    assert_has(
        &world.kiroku(&["workflow", "run", "gret"]).stderr,
        &["no stored workflow", "greet"],
    );

    world.json(&["workflow", "rm", "greet"]);
    assert_eq!(world.json(&["workflow", "list"]), json!([]));
    assert_has(
        &world.kiroku(&["cron", "run", "job"]).exits(1).stderr,
        &["no stored workflow `greet`"],
    );
    world.kiroku(&["forget", "workflow:greet", "--yes"]).exits(0);
    assert_has(&world.kiroku(&["workflow", "cat", "greet@1"]).stderr, &["no stored workflow"]);
    world.audit();
}

#[test]
fn a_teams_workflow_runs_as_the_teams_whoever_starts_it() {
    let world = without_model("");
    let token = world.json(&["tokens", "create", "lead", "--role", "admin", "--team", "a"]);
    let server = world.serve();
    let request = server
        .request(reqwest::Method::POST, "/v1/stored-workflows")
        .bearer_auth(token["token"].as_str().unwrap());
    let new = json!({ "name": "hello", "workflow": "steps: { a: { shell: echo hello } }" });
    assert_eq!(send(request.body(new.to_string())).is(201)["id"], "a/hello");
    server.post("/v1/workflows", json!({ "workflow": "hello" })).is(404);
    let run = server.post("/v1/workflows?wait=true", json!({ "workflow": "a/hello" })).is(200);
    assert_eq!((&run["team"], &run["answer"]), (&json!("a"), &json!("hello")));
}

#[test]
fn one_starts_when_another_ends_and_a_circle_is_broken() {
    let world = without_model("");
    let sign = "steps: { a: { shell: echo $WORD >> log, env: { WORD: '{{ inputs.word }}' } } }";
    for (name, yaml) in [
        ("build", "inputs: { code: '0' }\nsteps: { a: { shell: echo v1; exit $CODE, env: { CODE: '{{ inputs.code }}' } } }".to_owned()),
        ("deploy", format!("after: {{ workflow: build, inputs: {{ word: '{{{{ after.output }}}}' }} }}\ninputs: {{ word: }}\n{sign}")),
        ("page", format!("after: {{ workflow: build, when: failure, inputs: {{ word: '{{{{ after.inputs.code }}}}' }} }}\ninputs: {{ word: }}\n{sign}")),
        ("again", "after: { workflow: again }\nsteps: { a: { sleep: 0s } }".to_owned()),
    ] {
        world.write(format!("{name}.yaml"), yaml);
        world.json(&["workflow", "add", &format!("{name}.yaml")]);
    }
    world.json(&["workflow", "run", "build"]);
    world.kiroku(&["workflow", "run", "build", "--input", "code=7"]).exits(1);
    world.json(&["workflow", "run", "again"]);
    let _server = world.serve();
    let runs = |filter: &[&str]| {
        world.json(&[&["list", "--limit", "100"], filter].concat()).as_array().unwrap().clone()
    };
    wait_until("all has ended", || {
        runs(&["--status", "completed"]).len() == 24 && runs(&["--status", "failed"]).len() == 2
    });
    let mut signed = lines(&world, "log");
    signed.sort();
    assert_eq!(signed, ["7", "v1"]);
    assert_has(
        runs(&["--workflow", "again"])[0]["error"].as_str().unwrap(),
        &["20 workflows have started each other"],
    );
}
