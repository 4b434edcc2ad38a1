//! Chains of models, and waits for rate limits.

use super::*;

#[test]
fn a_turn_goes_on_down_the_chain_across_providers_and_the_next_starts_at_its_head() {
    let behaviour = |request: &Request| match (request.model(), request.step()) {
        ("lead", 0) | ("second", 1) => sh("echo once >> count"),
        ("lead", 1) => error(529, "Overloaded"),
        ("second", _) => error(402, "Your credit balance is too low"),
        _ => say(request.model()),
    };
    let world = World::new(Provider::new(behaviour));
    let others =
        world.provider.model("second", Api::Responses) + &world.provider.model("third", Api::Chat);
    configure(
        &world,
        Api::Anthropic,
        &format!(
            "{others}models.lead.fallback = ['second']\nmodels.second.fallback = ['lead', 'third']"
        ),
    );
    let output = world.kiroku(&["run", "go"]).exits(0);
    assert_has(
        &output.stderr,
        &["Overloaded", "second takes over", "credit balance", "third takes over"],
    );
    assert_eq!((&*output.stdout, &*world.read("count")), ("third\n", "once\nonce\n"));
    assert_eq!(
        world.provider.models(),
        ["lead", "lead", "lead", "lead", "second", "second", "third"]
    );
    assert_eq!(world.json(&["run", "--continue", "last", "more"])["answer"], "lead");
    world.provider.assert_all_valid();
    world.audit();
}

#[test]
fn the_place_in_the_chain_survives_a_crash_and_its_end_is_reported() {
    let behaviour = |request: &Request| match (request.model(), request.step()) {
        ("fake", 0) => sh(&gated("gate")),
        _ => error(401, "no entry"),
    };
    let world = speaking(Api::Chat, Provider::new(behaviour), "models.lead.fallback = ['main']");
    let run = world.spawn(&["run", "go"]);
    world.wait_for("gate.reached");
    run.kill();
    world.write("gate", "");
    assert_has(
        &world.kiroku(&["resume"]).exits(1).stderr,
        &["every model of the chain", "no entry"],
    );
    assert_eq!(world.provider.models(), ["lead", "fake", "fake"]);
}

#[test]
fn what_a_chain_lacks_is_said_before_the_first_call() {
    let cases = [
        ("models.lead.fallback = ['mian']", "did you mean `main`"),
        (
            "models.lead.fallback = ['main']\nmodels.main.api_key_env = 'ABSENT'",
            "ABSENT is not set",
        ),
        ("models.mix = { aggregator = 'lead' }", "1 to 8 `advisers`"),
        ("side_models.summary = 'none'", "no model named `none`"),
        ("compression.percent = 5", "from 30 to 100"),
    ];
    for (settings, words) in cases {
        let world = speaking(Api::Chat, Provider::scripted(vec![]), settings);
        assert_has(&world.kiroku(&["run", "go"]).exits(2).stderr, &[words]);
        assert_eq!(world.provider.count(), 0);
    }
}

#[test]
fn one_runs_rate_limit_holds_back_all_runs_on_its_key_and_no_others() {
    let behaviour = |request: &Request| {
        if request.number == 0 { throttle(8 * 3600) } else { say(request.model()) }
    };
    let mut world = World::new(Provider::new(behaviour));
    world.set("OTHER_KEY", "another-key-altogether");
    let others =
        world.provider.model("other", Api::Chat) + &world.provider.model("chained", Api::Chat);
    configure(
        &world,
        Api::Chat,
        &format!(
            "{others}models.other.api_key_env = 'OTHER_KEY'\nmodels.chained.fallback = ['other']\nserver.concurrency = 1"
        ),
    );
    let server = world.serve();
    let retries_at = |run: &str| {
        let activity = || server.get(run).is(200)["activity"].take();
        wait_until("the run waits with no worker", || {
            activity()["at"].is_string() && activity()["pid"].is_null()
        });
        activity()["at"].take()
    };
    let first = retries_at(&server.submit(json!({ "prompt": "go" })));
    assert_eq!(retries_at(&server.submit(json!({ "prompt": "go" }))), first);

    // Another process knows of it too.
    let held = world.spawn(&["run", "go", "--model", "main"]);
    held.wait_to_say("rate-limited until");
    assert_eq!(world.json(&["run", "go", "--model", "chained"])["answer"], "other");
    assert_eq!(world.provider.models(), ["lead", "other"]);
}
