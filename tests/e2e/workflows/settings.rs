//! What a workflow has for all of its steps, and inputs that have a type.

use serde_json::json;

use super::*;

#[test]
fn variables_folders_and_executors_reach_commands_agents_and_nested_workflows() {
    let world = without_model(
        "inputs: { where: }
env: { A: 'all of {{ inputs.where }}', B: all }
executor: '{{ inputs.where }}'
steps:
  own: { shell: 'echo $A $B ${PWD##*/}', env: { B: own }, workdir: app }
  agent: { agent: '$ echo $A > made', workdir: app, model: scripted, verify: 'test \"$(cat made)\" = \"$A\"' }
  inner: { workflow: inner.yaml, workdir: app }
  lost: { shell: 'true', workdir: gone, may_fail: true }
  out: { shell: 'true', workdir: '../{{ inputs.where }}', may_fail: true }",
    );
    world.write(
        world.home.join("config.toml"),
        "executor = 'local'\n[executors.second]\nkind = 'local'",
    );
    world.write("inner.yaml", "steps: { a: { shell: cat file, workdir: deep } }");
    world.write("app/deep/file", "found");
    let run = world.json(&["workflow", "run", "flow.yaml", "--input", "where=second"]);
    assert_eq!(
        statuses(&run),
        "own=completed agent=completed inner=completed lost=failed out=failed"
    );
    assert_eq!(step(&run, "own")["output"], "all of second own app");
    assert_eq!(
        (world.read("app/made").as_str(), &step(&run, "inner")["output"]),
        ("all of second\n", &json!("found"))
    );
    assert_eq!(
        world.json(&["show", step(&run, "own")["run"].as_str().unwrap()])["executor"],
        "second"
    );
    assert_has(step(&run, "lost")["error"].as_str().unwrap(), &["/gone, cannot be entered"]);
    assert_has(step(&run, "out")["error"].as_str().unwrap(), &["within the workspace"]);
}

#[test]
fn inputs_have_their_types_and_a_bare_default_stays_as_it_is_written() {
    let yaml = "inputs:
  python: 3.10
  count: { type: integer, default: 10 }
  dry: { type: boolean, default: 'no' }
  stage: { options: [test, live], default: test }
  hosts: { type: json, default: '[\"a\"]' }
steps: { a: { if: inputs.count > 9, shell: 'true' } }
output: '{{ inputs.python }} {{ inputs.count + 1 }} {{ inputs.dry }} {{ inputs.hosts[0] }}'";
    let world = without_model(yaml);
    assert_eq!(world.kiroku(&RUN).exits(0).json()["answer"], "3.10 11 false a");
    for (given, why) in [
        ("count=ten", "a whole number"),
        ("dry=", "true or false"),
        ("stage=x", "one of test, live"),
        ("hosts=[", "JSON"),
    ] {
        assert_has(
            &world.kiroku(&["workflow", "run", "flow.yaml", "--input", given]).exits(2).stderr,
            &[why],
        );
    }
    let body = json!({ "workflow": yaml, "inputs": { "count": 20, "dry": true, "hosts": ["b"] } });
    assert_eq!(
        world.serve().post("/v1/workflows?wait=true", body).is(200)["answer"],
        "3.10 21 true b"
    );
}
