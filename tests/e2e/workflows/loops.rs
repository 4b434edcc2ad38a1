//! Steps that are done again until something is true.

use super::*;

#[test]
fn a_step_is_repeated_until_its_condition_holds_or_its_rounds_are_used_up() {
    let world = without_model(
        "steps:
  poll: { shell: 'echo >> polls; wc -l < polls', until: output | int == 3, backoff: 1ms }
  each: { for_each: ['1', '2'], shell: echo $N, env: { N: '{{ round }}' }, until: output == item, backoff: 1ms }
  never: { shell: 'echo $LAST.', env: { LAST: '{{ last.output }}' }, until: output == 'ready', max: 3, backoff: 1ms }
  breaks: { shell: 'false', until: output == 'ready' }
  flaky: { shell: 'test $N = 2', env: { N: '{{ round }}' }, until: exit_status == 0, backoff: 1ms }",
    );
    let run = world.kiroku(&RUN).exits(1).json();
    assert_eq!(
        statuses(&run),
        "poll=completed each=completed never=failed breaks=failed flaky=completed"
    );
    assert_eq!(
        ["poll", "never", "breaks", "flaky"].map(|it| step(&run, it)["attempts"].as_u64().unwrap()),
        [3, 3, 1, 2]
    );
    assert_eq!(step(&run, "each")["output"], serde_json::json!(["1", "2"]));
    assert_eq!(step(&run, "never")["output"], "...");
    assert_has(step(&run, "never")["error"].as_str().unwrap(), &["still false after 3 rounds"]);
}

#[test]
fn an_agent_keeps_its_conversation_also_within_a_workflow_that_is_repeated() {
    let world = World::new(Provider::new(|request| {
        say(&format!("I have heard {}", request.texts("user").len()))
    }));
    world.write(
        "flow.yaml",
        "steps:
  alone: { agent: Count., until: \"'3' in output\", backoff: 1ms }
  within: { needs: alone, workflow: try.yaml, inputs: { why: '{{ last.error }}' }, until: status == 'completed', backoff: 1ms }",
    );
    world.write(
        "try.yaml",
        "inputs: { why: }
steps:
  fix: { agent: 'Fix it. {{ inputs.why }}' }
  test: { needs: fix, shell: 'echo >> tests; [[ $SAID = *2 ]]', env: { SAID: '{{ steps.fix.output }}' } }",
    );
    let run = world.kiroku(&RUN).exits(0).json();
    assert_eq!((&step(&run, "alone")["attempts"], lines(&world, "tests").len()), (&3.into(), 2));
    let asked = world.provider.last().texts("user");
    assert_has(&asked[1], &["Fix it. step test failed"]);
    world.kiroku(&["replay", step(&run, "alone")["run"].as_str().unwrap()]).exits(0);
    world.audit();
}

#[test]
fn a_gate_is_asked_again_until_its_answer_will_do() {
    let world = without_model(
        "steps: { which: { approve: 'Which colour?', until: output == 'red', backoff: 1ms } }",
    );
    world.kiroku(&RUN).exits(3);
    for (colour, status) in [("mauve", 3), ("red", 0)] {
        world.json(&["approve", "last", "--text", colour]);
        world.kiroku(&["resume", "last"]).exits(status);
    }
}
