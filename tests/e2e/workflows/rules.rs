//! Which approval rules hold for the commands that no model has chosen.

use serde_json::json;

use super::*;

const TIDY: &str = "mkdir -p old; rm -r old";

#[test]
fn a_persons_commands_pass_the_default_rules_and_not_their_own() {
    let world = without_model(&format!(
        "steps: {{ a: {{ shell: '{TIDY}' }}, b: {{ workflow: inner.yaml }} }}"
    ));
    world.write(
        "inner.yaml",
        format!("steps: {{ a: {{ shell: '{}' }} }}", TIDY.replace("old", "older")),
    );
    let verified = ["run", "Hello", "--model", "scripted", "--verify", TIDY];
    for (settings, status) in
        [("", 0), ("approvals.ask = ['rm *']", 3), ("approvals.deny = ['rm *']", 1)]
    {
        world.write(world.home.join("config.toml"), settings);
        world.kiroku(&RUN).exits(status);
        world.kiroku(&verified).exits(status);
    }
}

#[test]
fn what_a_model_or_a_template_has_written_is_still_asked_about() {
    for step in [
        format!("agent: '$ {TIDY}', model: scripted"),
        format!("tool: terminal, args: {{ command: '{TIDY}' }}"),
    ] {
        without_model(&format!("steps: {{ a: {{ {step} }} }}")).kiroku(&RUN).exits(3);
    }
    let mut world = without_model(&format!("steps: {{ a: {{ shell: '{TIDY}' }} }}"));
    world.set("KIROKU_AGENT", "1");
    world.kiroku(&RUN).exits(3);
}

#[test]
fn a_schedule_passes_them_unless_an_agent_has_touched_it() {
    let edit = json!({ "action": "update", "job_id": "tidy", "no_agent": true, "script": TIDY });
    let world = World::scripted(vec![call("cronjob", edit), say("Changed.")]);
    world.write("flow.yaml", format!("steps: {{ a: {{ shell: '{TIDY}' }} }}"));
    world.json(&["cron", "add", "@yearly", "--name", "tidy", "--workflow", "flow.yaml"]);
    world.json(&["cron", "run", "tidy"]);
    world.json(&["run", "Change it"]);
    world.json(&["cron", "resume", "tidy"]);
    world.kiroku(&["cron", "run", "tidy"]).exits(3);
}
