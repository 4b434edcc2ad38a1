//! What one provider's server does in a way of its own.

use super::*;

#[test]
fn mistral_takes_over_another_models_calls_and_gets_no_stream_options() {
    let world = World::new(Provider::new(|request| match (request.model(), request.step()) {
        ("fake", 0) | ("mistral", 1) => sh("true"),
        ("fake", _) => error(401, "no entry"),
        _ => say("done"),
    }));
    world.configure(&format!(
        "model = 'main'\nmodels.main.fallback = ['mistral']\n{}models.mistral.params.stream_options = false",
        world.provider.model("mistral", Api::Chat)
    ));
    let run = world.json(&["run", "go"]);
    assert_eq!((&run["answer"], &run["usage"]["input_tokens"]), (&json!("done"), &json!(300)));
    let last = world.provider.last();
    let ids: Vec<_> = last.messages("tool").iter().map(|it| &it["tool_call_id"]).collect();
    assert_eq!(ids, ["k00000001", "M00010000"]);
    world.provider.assert_all_valid();
    world.audit();

    world.configure("models.main.params.stream_options = { include_usage = false }");
    assert_has(&world.kiroku(&["run", "go"]).exits(2).stderr, &["`stream_options` is Kiroku's"]);
}
