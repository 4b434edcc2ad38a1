//! `--verify`, and a run's `outcome`.

use serde_json::{Value, json};

use crate::support::*;

fn standing(run: &Value) -> Value {
    json!([run["status"], run["stop_reason"], run["outcome"]])
}

#[test]
fn an_answer_alone_is_unchecked_and_a_rating_has_the_last_word() {
    let world = World::scripted(vec![]);
    let run = world.json(&["run", "go"]);
    assert_eq!(standing(&run), json!(["completed", "answered", "unchecked"]));
    assert_eq!(world.json(&["rate", "last", "good"])["outcome"], "succeeded");

    let checked = world.kiroku(&["run", "go", "--verify", "true"]).exits(0);
    assert_has(&checked.stderr, &["verifying", "→ terminal true", "completed, succeeded"]);
    let again = world.json(&["run", "--continue", "last", "more"]);
    assert_eq!((&again["outcome"], &again["verify"]), (&json!("unchecked"), &Value::Null));
    assert_eq!(
        world.json(&["run", "--continue", "last", "more", "--verify", "true"])["outcome"],
        "succeeded"
    );
    assert_eq!(world.json(&["rate", "last", "bad"])["outcome"], "failed");
    world.audit();
}

#[test]
fn the_model_hears_of_a_failure_and_goes_on_with_each_api() {
    for api in Api::ALL {
        let world = World::scripted(vec![say("Done."), sh("echo 42 > total"), say("Now it is.")]);
        world.configure(&world.provider.model("chosen", api));
        let check = "grep -qx 42 total || { echo no total; exit 3; }";
        let run = world.json(&["run", "go", "--model", "chosen", "--verify", check]);
        assert_eq!(standing(&run), json!(["completed", "answered", "succeeded"]));
        assert_eq!((&run["answer"], &run["steps"]), (&json!("Now it is."), &json!(3)));
        assert_has(&world.provider.last().texts("user")[1], &[check, "no total\n[exit status 3]"]);
        assert_has(
            &world.kiroku(&["show", "last"]).stdout,
            &["verify    grep", "the model goes on"],
        );
        world.audit();
    }
}

#[test]
fn after_three_more_tries_or_with_no_steps_left_the_run_has_failed() {
    let world = World::scripted(vec![]);
    let check = "echo . >> checks; echo broken; false";
    let failed = world.kiroku(&["run", "go", "--verify", check, "--json"]).exits(1);
    assert_eq!(standing(&failed.json()), json!(["failed", "verify_failed", "failed"]));
    assert_has(&world.kiroku(&["list"]).stdout, &["failed  failed "]);
    assert_has(&failed.stderr, &["the verify command has failed 4 times", "broken"]);
    assert_eq!((world.read("checks").lines().count(), world.provider.count()), (4, 4));
    world.audit();

    let cut =
        world.kiroku(&["run", "go", "--verify", "false", "--max-steps", "2", "--json"]).exits(1);
    assert_eq!(standing(&cut.json()), json!(["failed", "verify_failed", "failed"]));
    assert_has(&cut.stderr, &["no steps left"]);
}

#[test]
fn it_runs_in_the_sandbox_apart_from_the_models_shell_and_toolsets() {
    let world = World::scripted(vec![
        sh("mkdir sub; cd sub; touch done; export OK=1"),
        say("Done."),
        sh("echo $OK $SET ${PWD##*/}; touch ../done"),
    ]);
    std::fs::write(world.user.join("private"), "").unwrap();
    let check = format!(
        "export SET=1; [ -z \"$OK\" ] && [ ! -r '{}/private' ] && [ -e done ] || {{ cd /; false; }}",
        world.user.display()
    );
    assert_eq!(world.json(&["run", "go", "--verify", &check])["outcome"], "succeeded");
    assert_eq!(world.count_events("verify.failed"), 1);
    assert_eq!(world.provider.results()[1], "1 sub\n[exit status 0]");

    let world = World::scripted(vec![sh("touch never")]);
    let run = world.json(&["run", "go", "--toolsets", "file", "--verify", "[ ! -e never ]"]);
    assert_eq!(run["outcome"], "succeeded");
}

#[test]
fn a_crash_in_it_neither_repeats_it_nor_loses_its_verdict() {
    let world = World::scripted(vec![]);
    let check = format!("echo . >> checks; {}", gated("gate"));
    let process = world.spawn(&["run", "go", "--verify", &check]);
    world.wait_for("gate.reached");
    process.kill();
    assert_eq!(world.json(&["show", "last"])["outcome"], "unchecked");
    world.write("gate", "");
    assert_eq!(world.json(&["resume", "last"])["outcome"], "succeeded");
    assert_eq!((world.read("checks").as_str(), world.provider.count()), (".\n", 1));
    world.audit();

    assert_eq!(world.json(&["fork", "last"])["outcome"], "succeeded");
    assert_eq!(world.read("checks"), ".\n.\n", "a fork with no new prompt has the same job");
}

#[test]
fn rules_and_a_cancel_hold_for_it() {
    let world = World::scripted(vec![]);
    world.configure("approvals.ask = ['make*']\napprovals.deny = ['touch*']");
    let denied = world.kiroku(&["run", "go", "--verify", "touch never", "--json"]).exits(1);
    assert_eq!(standing(&denied.json()), json!(["failed", "verify_failed", "unchecked"]));
    assert_has(&denied.stderr, &["could not be run", "`touch*`"]);
    assert_eq!((world.has("never"), world.provider.count()), (false, 1));

    world.kiroku(&["run", "go", "--verify", "make --version"]).exits(3);
    let id = world.json(&["approvals"])[0]["id"].as_str().unwrap().to_owned();
    world.kiroku(&["approve", &id]).exits(0);
    assert_eq!(world.json(&["resume", "last"])["outcome"], "succeeded");
    assert_has(&world.kiroku(&["audit", "--kind", "tool.*"]).stdout, &["make --version"]);

    let process = world.spawn(&["run", "go", "--verify", ": > begun; sleep 600"]);
    world.wait_for("begun");
    world.kiroku(&["cancel", "last"]).exits(0);
    process.wait();
    assert_eq!(
        standing(&world.json(&["show", "last"])),
        json!(["cancelled", "cancelled", "unchecked"])
    );
    assert_eq!(world.running("sleep 600"), [""; 0]);
}

#[test]
fn a_command_that_cannot_be_recorded_is_refused() {
    let mut world = World::scripted(vec![]);
    world.set("OPENAI_API_KEY", "sk-0123456789abcdefghij");
    for (command, why) in [(" ", "is empty"), ("echo sk-0123456789abcdefghij", "holds a secret")] {
        assert_has(&world.kiroku(&["run", "go", "--verify", command]).exits(2).stderr, &[why]);
    }
    assert_eq!(world.json(&["list"]), json!([]));
}

#[test]
fn schedules_and_agent_steps_take_it_too() {
    let world = World::scripted(vec![]);
    for (name, more) in [("plain", &[][..]), ("behind", &["--check", "true"])] {
        let add =
            ["cron", "add", "@daily", "--name", name, "--prompt", "go", "--verify", "[ -e ok ]"];
        assert_eq!(world.json(&[&add, more].concat())["verify"], "[ -e ok ]");
    }
    let outcomes = |status| {
        ["plain", "behind"].map(|name| {
            world.kiroku(&["cron", "run", name, "--json"]).exits(status).json()["outcome"].take()
        })
    };
    assert_eq!(outcomes(1), ["failed", "failed"]);

    world.write(
        "flow.yaml",
        "steps:\n  work: {agent: go, verify: '[ -e ok ]'}\n  ship: {needs: work, shell: touch shipped}\n",
    );
    let failed = world.kiroku(&["workflow", "run", "flow.yaml", "--json"]).exits(1);
    assert_eq!(standing(&failed.json()), json!(["failed", "step_failed", "failed"]));
    assert!(!world.has("shipped"));

    world.write("ok", "");
    assert_eq!(world.json(&["workflow", "retry", "last"])["outcome"], "succeeded");
    assert_eq!(outcomes(0), ["succeeded", "succeeded"]);

    world.write("flow.yaml", "steps:\n  one: {agent: go, verify: true}\n  two: {agent: go}\n");
    assert_eq!(world.json(&["workflow", "run", "flow.yaml"])["outcome"], "unchecked");
    world.write("flow.yaml", "steps:\n  one: {shell: ls, verify: ls}\n");
    let refused = world.kiroku(&["workflow", "check", "flow.yaml"]).exits(2);
    assert_has(&(refused.stdout + &refused.stderr), &["`verify` is only for steps of `agent`"]);
}

#[test]
fn a_server_runs_it_and_it_gives_no_token_a_shell_that_the_settings_withhold() {
    for (settings, status) in [("", 201), ("tools.toolsets = ['file']", 403)] {
        let world = World::scripted(vec![]);
        world.configure(settings);
        let token = world.json(&["tokens", "create", "guest", "--role", "submit"])["token"].take();
        let (server, body) = (world.serve(), json!({ "prompt": "go", "verify": "true" }));
        let request = server.request(reqwest::Method::POST, "/v1/runs");
        send(request.bearer_auth(token.as_str().unwrap()).body(body.to_string())).is(status);
        assert_eq!(server.wait(&server.submit(body))["outcome"], "succeeded");
    }
}

#[test]
fn a_failure_in_a_pipeline_or_before_the_last_command_fails_the_check() {
    let world = World::scripted(vec![]);
    for (command, outcome) in [
        ("false | tail -1", "failed"),
        ("false; echo done", "failed"),
        ("yes | head -1; ! false", "succeeded"),
    ] {
        assert_eq!(
            world.kiroku(&["run", "go", "--verify", command, "--json"]).json()["outcome"],
            outcome,
            "{command}"
        );
    }
}
