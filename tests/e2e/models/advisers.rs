//! Presets in which several models advise, and one acts.

use std::sync::Barrier;

use super::*;

fn mixture(behaviour: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> World {
    let world = World::new(Provider::new(behaviour));
    let advisers =
        world.provider.model("one", Api::Responses) + &world.provider.model("two", Api::Chat);
    configure(
        &world,
        Api::Anthropic,
        &format!("{advisers}models.council = {{ advisers = ['one', 'two'], aggregator = 'lead' }}"),
    );
    world
}

#[test]
fn advisers_answer_side_by_side_before_each_step_and_only_the_aggregator_acts() {
    // Neither answers until both have been asked.
    let both = Barrier::new(2);
    let world = mixture(move |request| match request.model() {
        "lead" if request.step() == 0 => sh("echo the result"),
        "lead" => say("settled"),
        adviser => {
            both.wait();
            assert_eq!(request.tools(), [""; 0]);
            say(&format!(
                "{adviser} has seen {}",
                if request.text().contains("the result") { "more" } else { "little" }
            ))
        }
    });
    let run = world.json(&["run", "go", "--model", "council"]);
    assert_eq!(
        [&run["answer"], &run["model"], &run["steps"], &run["usage"]["input_tokens"]],
        [&json!("settled"), &json!("council"), &json!(2), &json!(600)]
    );
    let requests = world.provider.requests();
    assert_has(&requests[2].texts("user")[0], &["one has seen little", "two has seen little"]);
    assert_has(
        &requests[5].texts("tool")[0],
        &["the result", "one has seen more", "two has seen more"],
    );
    assert!(prefix(&requests[5]).starts_with(&prefix(&requests[2])));
    assert_has(&world.kiroku(&["show", "last"]).stdout, &["adviser 2", "two has seen more"]);
    world.provider.assert_all_valid();
    world.audit();
}

#[test]
fn a_crash_asks_again_only_who_has_not_answered_and_a_failing_adviser_is_left_out() {
    let world = mixture(|request| match request.model() {
        "two" if request.number < 2 => Reply::Stall(vec![]),
        "two" => error(401, "no entry"),
        "lead" if request.step() == 0 => sh("true"),
        _ => say("fine"),
    });
    let run = world.spawn(&["run", "go", "--model", "council"]);
    run.wait_to_say("adviser 1 has answered");
    wait_until("both have been asked", || world.provider.count() == 2);
    run.kill();
    assert_has(&world.kiroku(&["resume"]).exits(0).stderr, &["adviser 2 failed", "no entry"]);
    assert_eq!(world.provider.models()[2..], ["two", "lead", "one", "lead"]);
    world.audit();
}
