//! Joins, and gates that are denied or that name who may open them.

use serde_json::json;

use super::*;

#[test]
fn a_join_runs_unless_something_has_failed_and_sees_each_item() {
    let world = without_model(
        "inputs: { bad: }
steps:
  off: { if: 'false', shell: 'true' }
  each: { for_each: [a, b], shell: 'test $I != $BAD', env: { I: '{{ item }}', BAD: '{{ inputs.bad }}' } }
  strict: { needs: [off, each], shell: 'true' }
  join: { needs: [off, each], when: no_failure, shell: echo joined }
  sum:
    needs: each
    when: always
    shell: echo $ALL
    env: { ALL: '{% for it in steps.each.items %}{{ it.item }}={{ it.status }} {% endfor %}' }",
    );
    let run = world.json(&["workflow", "run", "flow.yaml", "--input", "bad=c"]);
    assert_eq!(
        statuses(&run),
        "off=skipped each=completed strict=skipped join=completed sum=completed"
    );
    assert_eq!(run["answer"], "joined");
    let run = world.kiroku(&[&RUN[..], &["--input", "bad=b"]].concat()).exits(1).json();
    assert_eq!(statuses(&run), "off=skipped each=failed strict=blocked join=blocked sum=completed");
    assert_eq!(step(&run, "sum")["output"], "a=completed b=failed");
    assert_eq!(step(&run, "each")["items"][1]["item"], "b");
}

#[test]
fn a_denied_gate_is_no_failure_also_from_within_another_workflow() {
    let world = without_model(
        "steps:
  ask: { workflow: gate.yaml }
  ship: { needs: ask, shell: 'true' }
  page: { needs: ship, when: failure, shell: 'true' }
  note: { needs: ship, when: denied, shell: 'true' }
  undo: { when: [failure, denied], shell: 'true' }",
    );
    world.write("gate.yaml", "steps: { gate: { approve: 'Ship?' } }");
    world.kiroku(&RUN).exits(3);
    world.json(&["deny", "last"]);
    let run = world.kiroku(&["resume", "last", "--json"]).exits(1).json();
    assert_eq!(
        statuses(&run),
        "ask=denied ship=blocked page=skipped note=completed undo=completed"
    );
    assert_eq!(run["stop_reason"], "denied");
}

#[test]
fn only_those_whom_a_gate_names_approve_it() {
    let world = without_model(
        "name: release\nsteps: { gate: { approve: 'Ship?', approvers: ['token:lead'] } }",
    );
    let lead = world.json(&["tokens", "create", "lead", "--role", "admin"]);
    let run = world.kiroku(&RUN).exits(3).json();
    let gate = &run["approvals"][0];
    assert_eq!((&gate["workflow"], &gate["requester"]), (&json!("release"), &json!("owner")));
    assert_has(&world.kiroku(&["approve", "last"]).stderr, &["only token:lead may approve"]);
    let server = world.serve();
    let (path, yes) = (
        format!("/v1/approvals/{}?wait=true", gate["id"].as_str().unwrap()),
        json!({ "decision": "approve" }),
    );
    server.post(&path, yes.clone()).is(403);
    let request =
        server.request(reqwest::Method::POST, &path).bearer_auth(lead["token"].as_str().unwrap());
    assert_eq!(send(request.body(yes.to_string())).is(200)["status"], "completed");
}
