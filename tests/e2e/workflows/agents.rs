//! Steps that a model works.

use serde_json::json;

use super::*;

#[test]
fn an_agent_has_its_own_model_skills_tools_and_budget() {
    let world = World::new(Provider::new(|request| match request.model() {
        "busy" if request.step() < 2 => {
            call("read_file", json!({ "path": format!("{}", request.step()) }))
        }
        _ => say("done"),
    }));
    world.configure(&format!("model = 'main'\n{}", world.provider.model("busy", Api::Chat)));
    world.write(
        ".agents/skills/house-style/SKILL.md",
        "---\nname: house-style\ndescription: How we write.\n---\nNever say synergy.",
    );
    world.write(
        "flow.yaml",
        "steps:
  plain: { agent: One }
  own: { needs: plain, agent: Two, model: busy, skills: [house-style], tools: file, budget: { steps: 2 } }
  lost: { agent: Three, skills: no-such-skill }",
    );
    let run = world.kiroku(&RUN).exits(1).json();
    assert_eq!(statuses(&run), "plain=completed own=failed lost=failed");
    assert_has(step(&run, "own")["error"].as_str().unwrap(), &["out of steps", "2 steps"]);
    assert_has(step(&run, "lost")["error"].as_str().unwrap(), &["no skill named `no-such-skill`"]);
    let [plain, own, ..] = &world.provider.requests()[..] else { panic!() };
    assert!(plain.tools().contains(&"delegate_task") && !plain.text().contains("synergy"));
    assert!(
        own.text().contains("Never say synergy.")
            && own.tools().contains(&"read_file")
            && !own.tools().contains(&"terminal")
    );
    assert!(run["children_usage"]["input_tokens"].as_u64().unwrap() > 0);
    world.kiroku(&["replay", step(&run, "own")["run"].as_str().unwrap()]).exits(0);
}

#[test]
fn an_answer_that_does_not_fit_its_schema_is_mended_in_the_same_run_and_is_then_data() {
    let yaml = "steps:
  count:
    agent: Count them.
    schema: { type: object, required: [n], properties: { n: { type: integer } } }
  use: { needs: count, if: steps.count.output.n > 2, shell: echo $N, env: { N: '{{ steps.count.output.n + 1 }}' } }";
    let world = World::scripted(vec![
        say("Three."),
        say(r#"{"n": "3"}"#),
        say("Here:\n```json\n{\"n\": 3}\n```"),
    ]);
    world.write("flow.yaml", yaml);
    let run = world.kiroku(&RUN).exits(0).json();
    assert_eq!((&step(&run, "count")["output"], &run["answer"]), (&json!({ "n": 3 }), &json!("4")));
    assert_has(
        &world.provider.last().texts("user").join("\n"),
        &["\"required\":[\"n\"]", "it is not JSON", "at /n, the value is not of type"],
    );
    world.kiroku(&["replay", step(&run, "count")["run"].as_str().unwrap()]).exits(0);

    let stubborn = World::scripted(vec![]);
    stubborn.write("flow.yaml", yaml);
    assert_has(&stubborn.kiroku(&RUN).exits(1).stderr, &["does not fit its schema"]);
    assert_eq!(stubborn.provider.count(), 3);
}

#[test]
fn agents_that_work_side_by_side_share_the_cap_on_cost() {
    let world = with_echo(
        "steps: { each: { for_each: [a, b, c], agent: '{{ item }}' }, own: { agent: d, budget: { cost: 0.5 } } }",
    );
    assert_has(&world.kiroku(&RUN).exits(1).stderr, &["step own failed", "has no price"]);
    world.configure("budget.cost = 8\nmodels.main.price = { input = 1, output = 1 }");
    world.kiroku(&RUN).exits(0);
    let shares = world
        .events("last")
        .into_iter()
        .filter(|it| it["kind"] == "step.started")
        .map(|it| it["facts"]["wait"]["share"]["cost"].as_f64().unwrap());
    assert_eq!(shares.collect::<Vec<_>>(), [2.0, 2.0, 2.0, 0.5]);
}

#[test]
fn a_missing_model_is_found_before_any_step_runs() {
    let world = without_model(
        "steps: { first: { shell: touch ran }, think: { needs: first, agent: Think. } }",
    );
    assert_has(&world.kiroku(&RUN).exits(2).stderr, &["no model is set up"]);
    assert!(!world.has("ran") && world.json(&["list"]) == json!([]));
}
