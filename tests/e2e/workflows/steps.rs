//! What each key of a step does, with no model.

use serde_json::json;

use super::*;

#[test]
fn independent_steps_run_side_by_side_and_a_shell_step_gives_its_standard_output_alone() {
    // Neither could end before the other has begun.
    let world = without_model(
        "inputs: { who: world }
steps:
  left: { shell: 'touch left; until [ -e right ]; do sleep 0.02; done; echo noise >&2; echo hello' }
  right: { shell: 'touch right; until [ -e left ]; do sleep 0.02; done; echo \"$WHO\"', env: { WHO: '{{ inputs.who }}' } }
  both: { needs: [left, right], shell: 'echo \"$A, $B\"', env: { A: '{{ steps.left.output }}', B: '{{ steps.right.output }}' } }",
    );
    let output = world.kiroku(&["workflow", "run", "flow.yaml", "--input", "who=a=b"]).exits(0);
    assert_eq!(output.stdout, "hello, a=b\n");
    assert_has(&output.stderr, &["left running", "both completed", "3 of 3 steps completed"]);
    let run = world.json(&["show", "last"]);
    assert_eq!(
        world
            .kiroku(&["show", step(&run, "left")["run"].as_str().unwrap()])
            .stdout
            .lines()
            .filter(|it| it.trim() == "noise")
            .count(),
        1
    );
    assert_eq!(world.json(&["usage"]), json!([]));
    assert_has(
        &world.kiroku(&["run", "--continue", "last", "more"]).exits(1).stderr,
        &["takes no message"],
    );
    world.audit();
}

#[test]
fn output_stays_text_in_every_kind_of_later_step() {
    let world = with_echo(
        r#"steps:
  source: { shell: cat hostile }
  shell: { needs: source, shell: 'printf %s "$TEXT" > by-shell', env: { TEXT: "{{ steps.source.output }}" } }
  tool: { needs: source, tool: write_file, args: { path: by-tool, content: "{{ steps.source.output }}" } }
  agent: { needs: source, agent: "Say: {{ steps.source.output }}" }
  each: { needs: source, for_each: "[steps.source.output]", shell: 'printf %s "$TEXT" > by-item', env: { TEXT: "{{ item }}" } }
  nested: { needs: agent, workflow: inner.yaml, inputs: { text: "{{ steps.agent.output }}" } }
  literal: { shell: "echo '{{ steps.source.output }}'" }
  ask: { needs: [shell, tool, each, nested, literal], approve: "{{ steps.nested.output }}" }"#,
    );
    world.write("inner.yaml", "inputs: { text: }\nsteps: { say: { shell: 'printf %s \"$TEXT\"', env: { TEXT: '{{ inputs.text }}' } } }");
    world.write("hostile", HOSTILE);
    let output = world.kiroku(&RUN).exits(3);
    assert_has(&output.stderr, &["line 8: step literal: a command is never a template"]);
    assert_eq!(["by-shell", "by-tool", "by-item"].map(|it| world.read(it)), [HOSTILE; 3]);
    assert_eq!(output.json()["approvals"][0]["text"], format!("Say: {HOSTILE}"));
    assert_eq!(step(&output.json(), "literal")["output"], "{{ steps.source.output }}");
    assert!(!world.has("owned"));
}

#[test]
fn a_failure_blocks_what_needs_it_and_a_retry_goes_on_from_there_by_the_recorded_file() {
    let world = without_model(
        "steps:
  first: { shell: echo first >> ran }
  flaky: { needs: first, shell: 'echo flaky >> ran; test -e mended || { echo broken >&2; exit 3; }', retries: 1, backoff: 10ms }
  later: { needs: flaky, shell: echo later >> ran; echo done }
  alarm: { when: failure, needs: later, shell: 'echo \"$WHY\" > alarm', env: { WHY: '{{ steps.flaky.error }}' } }
  tidy: { when: always, shell: echo tidy >> ran }",
    );
    let output = world.kiroku(&RUN).exits(1);
    assert_has(
        &output.stderr,
        &["step flaky failed after 2 attempts: exit status 3: broken", "kiroku workflow retry"],
    );
    assert_eq!(
        statuses(&output.json()),
        "first=completed flaky=failed later=blocked alarm=completed tidy=completed"
    );
    assert_eq!(
        (world.read("alarm").as_str(), &output.json()["stop_reason"]),
        ("exit status 3: broken\n", &json!("step_failed"))
    );

    world.write("mended", "");
    world.write("flow.yaml", "no longer a workflow");
    let run = world.json(&["workflow", "retry", "last"]);
    assert_eq!(
        (statuses(&run).as_str(), &run["answer"]),
        (
            "first=completed flaky=completed later=completed alarm=skipped tidy=completed",
            &json!("done")
        )
    );
    assert_eq!(lines(&world, "ran"), ["first", "flaky", "flaky", "tidy", "flaky", "later", "tidy"]);
    assert_has(&world.kiroku(&["workflow", "retry", "last"]).exits(1).stderr, &["is completed"]);
    world.audit();
}

#[test]
fn a_retry_repeats_neither_the_items_nor_the_inner_steps_that_have_completed() {
    let world = without_model("steps: { outer: { workflow: sub/middle.yaml } }");
    world.write("sub/middle.yaml", "steps: { middle: { workflow: inner.yaml } }");
    world.write(
        "sub/inner.yaml",
        "steps:
  once: { shell: echo once >> ran }
  each: { needs: once, for_each: [a, b, c], width: 1, env: { X: '{{ item }}' }, shell: 'echo $X >> ran; test $X != b -o -e mended && echo $X' }",
    );
    assert_has(
        &world.kiroku(&RUN).exits(1).stderr,
        &["1 of 3 items did not complete; step each[1] failed"],
    );
    world.write("mended", "");
    assert_eq!(world.json(&["workflow", "retry", "last"])["answer"], r#"["a","b","c"]"#);
    assert_eq!(lines(&world, "ran"), ["once", "a", "b", "c", "b"]);
}

#[test]
fn conditions_and_checks_skip_and_a_step_may_be_let_fail() {
    let world = without_model(
        "inputs: { deploy: no }
steps:
  deploy: { if: inputs.deploy, shell: touch wrong }
  after: { needs: deploy, shell: touch wrong }
  quiet: { check: grep -q x /dev/null }
  hermes: { check: cat verdict }
  broken: { check: 'echo oops >&2; exit 1', may_fail: true }
  none: { for_each: '[]', shell: touch wrong }
  last: { needs: [broken, none], if: '{{ steps.broken.exit_status == 1 }}', shell: echo ran }",
    );
    world.write("verdict", "Nothing new.\n{\"wakeAgent\": false}\n");
    let run = world.kiroku(&RUN).exits(0).json();
    assert_eq!(
        statuses(&run),
        "deploy=skipped after=skipped quiet=skipped hermes=skipped broken=failed none=completed last=completed"
    );
    assert!(run["answer"] == "ran" && !world.has("wrong"));
}

#[test]
fn items_are_worked_no_wider_than_the_width() {
    let each = json!({ "needs": "list", "for_each": "steps.list.output", "width": 2, "env": { "X": "{{ item }}" }, "shell": format!("echo $X >> began; {}; echo $((X * X))", gated("gate")) });
    let world = without_model(
        &json!({ "steps": { "list": { "shell": "seq 5" }, "each": each } }).to_string(),
    );
    let process = world.spawn(&RUN);
    wait_until("two have begun", || lines(&world, "began").len() >= 2);
    let run = world.json(&["show", "last"]);
    let items: Vec<_> = step(&run, "each")["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["status"].clone())
        .collect();
    assert_eq!(items, ["running", "running", "pending", "pending", "pending"]);
    assert_eq!(run["status"], "running");
    assert_has(&world.kiroku(&["show", "last"]).stdout, &["each  shell  running    0 of 5 items"]);
    world.write("gate", "");
    assert_eq!(
        step(&process.wait().exits(0).json(), "each")["output"],
        json!(["1", "4", "9", "16", "25"])
    );
}

#[test]
fn a_retry_after_a_timeout_begins_only_once_the_last_attempt_has_stopped() {
    // An attempt that found the last one's lock held would succeed.
    let world = without_model(
        "steps:
  command: { shell: flock -n lock sleep 600; true, timeout: 1s, retries: 1, backoff: 0 }
  nested: { needs: command, when: always, workflow: inner.yaml, timeout: 2s, retries: 1, backoff: 0 }",
    );
    world.write("inner.yaml", "steps: { hold: { shell: flock -n lock sleep 600; true } }");
    let run = world.kiroku(&RUN).exits(1).json();
    assert_eq!(statuses(&run), "command=timed_out nested=timed_out");
    assert_eq!([&step(&run, "command")["attempts"], &step(&run, "nested")["attempts"]], [2, 2]);
    assert_eq!(world.running("sleep 600"), Vec::<String>::new());
}

#[test]
fn a_person_approves_denies_or_lets_a_request_expire() {
    let world = without_model(
        "steps:
  yes: { approve: First }
  no: { approve: Second }
  noted: { needs: yes, shell: 'echo \"$NOTE\" > note', env: { NOTE: '{{ steps.yes.output }}' } }
  never: { needs: no, shell: touch wrong }",
    );
    let run = world.kiroku(&RUN).exits(3).json();
    assert_eq!(
        (&run["status"], statuses(&run).as_str()),
        (&json!("waiting"), "yes=asking no=asking noted=pending never=pending")
    );
    let id = |text: &str| {
        run["approvals"].as_array().unwrap().iter().find(|it| it["text"] == text).unwrap()["id"]
            .as_str()
            .unwrap()
    };
    let refusal = world.kiroku(&["answer", id("First"), "No, do not deploy"]).exits(2).stderr;
    assert_has(&refusal, &["still waits", "--text"]);
    world.json(&["approve", id("First"), "--text", "ship it"]);
    world.kiroku(&["resume", "last"]).exits(3);
    assert_eq!(world.read("note"), "ship it\n");
    world.json(&["deny", id("Second"), "--reason", "not today"]);
    assert_has(
        &world.kiroku(&["resume", "last"]).exits(1).stderr,
        &["step no was denied: not today"],
    );
    assert!(!world.has("wrong"));

    world.write("flow.yaml", "steps: { late: { approve: Anyone, timeout: 1s } }");
    world.kiroku(&RUN);
    let _server = world.serve();
    wait_for_status(&world, "late", "expired");
}

#[test]
fn the_rules_for_commands_and_the_sandbox_hold_for_steps() {
    let mut world = without_model(
        "inputs: { outside: }
steps:
  denied: { shell: git push, retries: 3 }
  asked: { shell: touch asked }
  confined: { shell: 'cat \"$FILE\"', env: { FILE: '{{ inputs.outside }}' } }
  leak: { shell: cat key; cat key >&2 }
  masked: { needs: leak, shell: 'echo \"$KEY\" > key', env: { KEY: '{{ steps.leak.output }}' } }",
    );
    let settings = world.home.join("config.toml");
    world.write(&settings, "approvals.deny = ['git push*']\napprovals.ask = ['touch asked']");
    world.set("SOME_TOKEN", "a-secret-of-this-test");
    world.write("key", "a-secret-of-this-test");
    let run = world
        .kiroku(&[&RUN[..], &["--input", &format!("outside={}", settings.display())]].concat())
        .exits(3)
        .json();
    assert_eq!(
        statuses(&run),
        "denied=denied asked=running confined=failed leak=completed masked=failed"
    );
    assert_eq!((&step(&run, "denied")["attempts"], &run["status"]), (&json!(1), &json!("waiting")));
    world.json(&["approve", "last"]);
    world.kiroku(&["resume", "last"]).exits(1);
    assert!(world.has("asked") && world.read("key") == "a-secret-of-this-test");
    for file in world.home_without_snapshots() {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(&file).unwrap())
                .contains("a-secret-of-this-test"),
            "{file:?}"
        );
    }
}

#[test]
fn a_cancel_stops_every_step_and_a_retry_takes_them_up() {
    let world = without_model(&format!(
        "steps:
  done: {{ shell: echo done >> ran }}
  busy: {{ needs: done, shell: '{}' }}
  nap: {{ sleep: 1h }}
  ask: {{ approve: Well }}
  later: {{ needs: busy, when: no_failure, shell: echo later >> ran }}",
        gated("gate")
    ));
    let process = world.spawn(&RUN);
    world.wait_for("gate.reached");
    world.json(&["cancel", "last"]);
    assert_eq!(
        statuses(&process.wait().exits(130).json()),
        "done=completed busy=cancelled nap=cancelled ask=cancelled later=cancelled"
    );

    world.write("gate", "");
    let _retry = world.spawn(&["workflow", "retry", "last"]);
    wait_for_status(&world, "later", "completed");
    assert_eq!(
        statuses(&world.json(&["show", "last"])),
        "done=completed busy=completed nap=sleeping ask=asking later=completed"
    );
    assert_eq!(lines(&world, "ran"), ["done", "later"]);
}

#[test]
fn output_that_is_too_large_for_its_use_says_so() {
    let world = without_model(
        "steps:
  big: { shell: 'head -c 3000000 /dev/zero | tr \"\\0\" x' }
  variable: { needs: big, shell: 'true', env: { X: '{{ steps.big.output }}' } }
  wide: { for_each: range(1001), shell: 'true' }
  missing: { needs: big, approve: '{{ steps.big.output.field }}' }",
    );
    let run = world.kiroku(&RUN).exits(1).json();
    let text = |name, field| step(&run, name)[field].as_str().unwrap();
    assert!(
        text("big", "output").len() <= 1 << 20
            && text("big", "output").contains("bytes are omitted here")
    );
    assert_has(text("variable", "error"), &["X is over 120 KiB"]);
    assert_has(text("wide", "error"), &["1001 items"]);
    assert_has(text("missing", "error"), &["its `approve` cannot be filled in", "undefined"]);
}

#[test]
fn a_shell_step_ends_at_its_first_failure_and_false_text_skips_a_step() {
    let world = World::scripted(vec![]);
    world.write(
        "flow.yaml",
        "inputs: { purge: false, target: a }
steps:
  lines: { shell: \"false\\ntouch reached\", may_fail: true }
  piped: { shell: cat missing | gzip > b.gz, may_fail: true }
  cut: { shell: yes | head -1 }
  look: { check: \"false; true\" }
  purge: { shell: touch reached, if: inputs.purge and inputs.target }
  among: { shell: touch reached, if: 'inputs.purge not in [false] or not inputs.purge in [false]' }
  equal: { shell: touch reached, if: 'inputs.purge is not eq(false) or inputs.purge is not false' }
",
    );
    let run = world.kiroku(&RUN).exits(0).json();
    assert_eq!(
        statuses(&run),
        "lines=failed piped=failed cut=completed look=completed purge=skipped among=skipped equal=skipped"
    );
    assert!(!world.has("reached"));
}
