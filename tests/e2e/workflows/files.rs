//! Workflow files as people save them, and as they get them wrong.

use serde_json::json;

use super::*;

#[test]
fn check_reports_every_mistake_with_its_line_and_nothing_runs() {
    let world = without_model(
        r#"nmae: typos
inputs: { since: yesterday }
steps:
  first:
    shell: touch ran
    retrys: 2
  sign-off:
    approve: "{{ inputs.sinse }} {{ steps.first.output }}"
    env: { A: b }
  loop:
    needs: [pool, frist]
    agent: "{{ steps.sign-off.output }} {{ steps['nope'].output }} {{ item }}"
  pool:
    needs: loop
    if: steps.loop.output | lenght
    sleep: 1s
    tool: read_fiel
  nested:
    workflow: flow.yaml
    for_each: "{{ oops"
  elsewhere:
    needs: first
    executor: box
    shell: echo {{ steps.first.output }}
    env: { 1X: "{{ steps.first.outptu }}" }
"#,
    );
    insta::assert_snapshot!(world.kiroku(&["workflow", "check", "flow.yaml"]).exits(2).stderr);
    assert_eq!(
        world.kiroku(&["workflow", "check", "flow.yaml", "--json"]).json()["mistakes"][0]["line"],
        1
    );
    assert_has(
        &world.kiroku(&RUN).exits(2).stderr,
        &["error: flow.yaml, line 23: step elsewhere: there is no executor named `box`"],
    );
    assert!(!world.has("ran") && world.json(&["list"]) == json!([]));
}

#[test]
fn values_stay_as_they_are_written_however_the_file_is_saved() {
    let yaml = "x-shared: &shared
  shell: |
    echo \"$A $B $C\"
    echo 語
inputs: { answer: no, mode: 010, version: 3.10 }
steps:
  no:
    <<: *shared
    env: { A: '{{ inputs.answer }}', B: 010, C: '{{ inputs.version }}' }
  010:
    needs: [no]
    for_each: [3.10, off, 1_000, 0x1F]
    shell: echo $X
    env: { X: '{{ item }}' }
  file:
    needs: 010
    tool: write_file
    args: { path: no, content: 010 }
output: \"{{ steps.no.output }} {{ steps['010'].output | join(' ') }} {{ inputs.mode }}\"
";
    let crlf = yaml.replace('\n', "\r\n");
    let utf16: Vec<u8> =
        format!("\u{feff}{crlf}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let world = without_model("");
    for saved in [
        yaml.into(),
        format!("\u{feff}{crlf}").into_bytes(),
        utf16,
        format!("---\n{yaml}...\n").into_bytes(),
    ] {
        world.write("flow.yaml", saved);
        assert_eq!(
            world.kiroku(&RUN).exits(0).json()["answer"],
            "no 010 3.10\n語 3.10 off 1_000 0x1F 010"
        );
        assert_eq!(world.read("no"), "010");
    }
}

#[test]
fn text_is_not_compared_with_a_number() {
    let flow = |condition: &str| {
        format!(
            "inputs: {{ n: 10 }}\nsteps:\n  a: {{ shell: echo 5 }}\n  b: {{ needs: a, shell: touch ran, if: '{condition}' }}"
        )
    };
    let world = without_model("");
    for (condition, name) in [
        ("steps.a.output > 100", "steps.a.output"),
        ("inputs.n==10", "inputs.n"),
        ("true and (9 <= inputs.n)", "inputs.n"),
    ] {
        world.write("flow.yaml", flow(condition));
        assert_has(&world.kiroku(&RUN).exits(2).stderr, &["line 4", &format!("`{name} | int`")]);
    }
    world.write(
        "flow.yaml",
        flow("9 < inputs.n | int and steps.a.output | int < 100 and steps.a.exit_status == 0"),
    );
    world.kiroku(&RUN).exits(0);
    assert!(world.has("ran"));
}

#[test]
fn what_cannot_be_read_names_its_cause() {
    let aliases: String = (1..12)
        .map(|n| format!("x-{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)))
        .collect();
    let cases = [
        (String::new(), "1 to 200 steps"),
        ("steps:\n\ta: { shell: ls }".to_owned(), "line 2"),
        (
            "steps:\n  a:\n    agent: {{ inputs.x }} please".to_owned(),
            "put quotes around a template",
        ),
        ("steps:\n  a:\n    shell: echo a: b".to_owned(), "goes in quotes"),
        ("steps:\n  a: { shell: ls }\n  a: { shell: pwd }".to_owned(), "line 3"),
        ("steps:\n  - shell: ls".to_owned(), "line 2"),
        ("steps:\n  a:\n    sleep: soon".to_owned(), "`soon` is not a length of time"),
        ("steps:\n  a:\n    shell: ls\n    retries: no".to_owned(), "line 4"),
        ("steps: { a: { workflow: gone.yaml } }".to_owned(), "`gone.yaml` cannot be used"),
        ("steps: { a: { agent: Hi, schema: { type: thing } } }".to_owned(), "not a JSON Schema"),
        ("steps: { a: { shell: echo a-secret-of-this-test } }".to_owned(), "it holds a secret"),
        (format!("# {}", "x".repeat(300_000)), "larger than 256 KiB"),
        (format!("x-deep: {}{}", "[".repeat(5000), "]".repeat(5000)), "32 deep"),
        (format!("x-0: &a0 [a]\n{aliases}"), "aliases are expanded"),
        (
            format!("x-0: &a {}\nx-1: [{}]", "x".repeat(100_000), "*a, ".repeat(1000)),
            "aliases are expanded",
        ),
    ];
    let mut world = without_model("");
    world.set("SOME_TOKEN", "a-secret-of-this-test");
    for (yaml, cause) in cases {
        world.write("flow.yaml", yaml);
        assert_has(
            &world.kiroku(&["workflow", "check", "flow.yaml"]).exits(2).stderr,
            &["flow.yaml", cause],
        );
    }
    (0..6).for_each(|n| {
        world.write(format!("{n}.yaml"), format!("steps: {{ a: {{ workflow: {}.yaml }} }}", n + 1))
    });
    assert_has(
        &world.kiroku(&["workflow", "check", "0.yaml"]).exits(2).stderr,
        &["4.yaml, line 1", "nest at most 5 deep"],
    );
    world.write("flow.yaml", "inputs: { since: }\nsteps: { a: { shell: ls } }");
    assert_has(&world.kiroku(&RUN).exits(2).stderr, &["needs a value for its input `since`"]);
    assert_has(
        &world.kiroku(&["workflow", "run", "flow.yaml", "--input", "sinse=1"]).exits(2).stderr,
        &["did you mean `since`?"],
    );
}

#[test]
fn show_draws_the_graph() {
    let world = without_model(
        "name: release
steps:
  publish: { needs: [notes, linux, macos], approve: Publish }
  fetch: { shell: git fetch }
  linux: { needs: fetch, shell: make, executor: elsewhere }
  macos: { needs: fetch, shell: make }
  notes: { agent: Write the notes. }
  tidy: { when: always, needs: [fetch, publish], shell: make clean }",
    );
    let drawn = ["text", "dot", "mermaid"].map(|format| {
        world.kiroku(&["workflow", "show", "flow.yaml", "--format", format]).exits(0).stdout
    });
    insta::assert_snapshot!(drawn.join("\n"));
}

#[test]
fn what_yaml_would_drop_is_named_at_its_line() {
    let world = World::scripted(vec![]);
    world.write("flow.yaml", "steps:\n  guard:\n    check: ! test -e lock\n");
    let refusal = world.kiroku(&["workflow", "run", "flow.yaml"]).exits(2).stderr;
    assert_has(&refusal, &["flow.yaml, line 3", "`!`", "quotes"]);

    world.write("flow.yaml", "steps:\n  a:\n    shell: true # a comment\n  b:\n    agent: Sum up ticket #12 and change nothing\n");
    for command in ["check", "run"] {
        let output = world.kiroku(&["workflow", command, "flow.yaml"]).exits(0);
        let said = output.stdout + &output.stderr;
        assert_has(&said, &["flow.yaml, line 5", "`#12 and change nothing`"]);
        assert!(!said.contains("flow.yaml, line 3"), "{said}");
    }
}

#[test]
fn each_mistake_in_the_keys_for_loops_signals_and_concurrency_has_its_line() {
    // A line that ends in a comment has a mistake, with those words.
    let yaml = "concurrency:
  key: '{{ steps.a.output }}' # can name only `inputs`
  limits: 2 # unknown key `limits`
timeout: 0s # at least 1s
cleanup_timeout: 0s # at least 1s
executor: '{{ inputs.nowhere }}' # no input named `nowhere`
env:
  1A: x # cannot name a variable
after:
  workflow: build.yaml # name of a stored workflow
  inputs: { n: '{{ after.outptu }}' } # `after` has no `outptu`
inputs:
  n:
    type: integer
    default: many # not a whole number
    hint: x # unknown key `hint`
steps:
  a:
    wait: 'over {{ inputs.n }}' # goes in `key`
    key: '{{ round }}' # only in a step with `until`
    workdir: x # only for steps of
  b:
    shell: ls
    key: k # only for steps of `wait`
    until: output > 3 # is text
    max: 0 # from 1 to 1000
    workdir: ../up # within the workspace
  c:
    agent: '{{ output }}' # only in `until`
    max: 3 # goes with `until`
  d:
    approve: Well
    approvers: [alice] # like token:NAME
    until: outptu # did you mean `output`";
    let found =
        without_model(yaml).kiroku(&["workflow", "check", "flow.yaml", "--json"]).exits(2).json();
    let wanted: Vec<_> = (1..)
        .zip(yaml.lines())
        .filter_map(|(line, text)| Some((line, text.split_once(" # ")?.1)))
        .collect();
    let mistakes = found["mistakes"].as_array().unwrap();
    assert_eq!(mistakes.len(), wanted.len(), "{found:#}");
    for (mistake, (line, words)) in mistakes.iter().zip(wanted) {
        assert_eq!(mistake["line"], line, "{mistake}");
        assert_has(mistake["message"].as_str().unwrap(), &[words]);
    }
    // A value of the wrong type stops the check.
    for wrong in [
        "concurrency: { limit: 0 }",
        "concurrency: { overlap: wait }",
        "concurrency: deploy",
        "concurrency: { debounce: soon }",
        "inputs: { n: { type: int } }",
        "after: build",
        "after: { workflow: a, when: done }",
    ] {
        let world = without_model(&format!("name: x\n{wrong}\nsteps: {{ a: {{ sleep: 1s }} }}"));
        assert_has(&world.kiroku(&["workflow", "check", "flow.yaml"]).exits(2).stderr, &["line 2"]);
    }
}

#[test]
fn habits_from_elsewhere_are_named_with_the_way_out() {
    let after_a = |step: &str| format!("steps:\n  a: {{ wait: go }}\n  b: {{ needs: a, {step} }}");
    for (yaml, words) in [
        (after_a("shell: ls, if: steps.a.status == 'success'"), "no status is called `success`"),
        (
            after_a("shell: ls, until: \"status not in ['failed', 'ok']\""),
            "no status is called `ok`",
        ),
        (after_a("shell: ls, until: steps.b.output"), "write `output` alone"),
        (after_a("shell: ls, if: steps.a.output.ok"), "(steps.a.output | fromjson).ok"),
        (after_a("shell: ls, if: 1 && 2"), "write `and`"),
        (after_a("shell: ls, env: { A: '${{ run }}' }"), "the `$` before"),
        (after_a("run: ls"), "did you mean `shell`"),
        (after_a("wait: 10m"), "write `sleep`"),
        (after_a("approve: Well, approvers: []"), "it is empty"),
        (after_a("shell: ls, when: steps.a.output"), "goes in `if`"),
        ("steps:\n  - shell: ls".to_owned(), "this is no list"),
        ("concurrency: deploy".to_owned(), "{ key: NAME }"),
        ("concurrency: { limit: 0 }".to_owned(), "at least 1"),
    ] {
        assert_has(
            &without_model(&yaml).kiroku(&["workflow", "check", "flow.yaml"]).stderr,
            &[words, "line "],
        );
    }
}
