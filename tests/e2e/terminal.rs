//! How commands behave, in each sandbox.

use serde_json::json;

use crate::sandbox::in_each_sandbox;
use crate::support::*;

#[test]
fn a_background_child_or_a_wait_for_input_holds_nothing_up() {
    in_each_sandbox(
        vec![
            sh("sleep 600 & (setsid sleep 600 &); echo ok"),
            sh("cat"),
            sh("echo out; echo err >&2; kill -9 $$"),
        ],
        |world| {
            let results = world.results();
            assert_eq!(results[..2], ["ok\n[exit status 0]", "[exit status 0]"]);
            assert!(
                results[2].starts_with("out\nerr\n[exit status 137]\n[The shell could not report"),
                "{}",
                results[2]
            );
            assert_eq!(world.processes(), []);
        },
    );
}

#[test]
fn at_the_deadline_every_process_dies_after_a_chance_to_clean_up() {
    let command = "(trap '' TERM; setsid sleep 600) & trap 'touch cleaned; exit' TERM; echo so far; sleep 600; touch late";
    in_each_sandbox(vec![call("terminal", json!({ "command": command, "timeout": 2 }))], |world| {
        assert_has(&world.results()[0], &["so far\n", "Timed out after 2 s"]);
        assert!(world.processes().is_empty() && world.has("cleaned") && !world.has("late"));
    });
}

#[test]
fn the_deadline_holds_while_kiroku_is_dead() {
    let world =
        World::scripted(vec![call("terminal", json!({ "command": gated("gate"), "timeout": 3 }))]);
    let run = world.spawn(&["run", "go"]);
    world.wait_for("gate.reached");
    run.kill();
    wait_until("the command is gone", || world.processes().is_empty());
    world.kiroku(&["resume"]).exits(0);
    assert_has(&world.provider.results()[0], &["Timed out"]);
}

#[test]
fn the_folder_and_variables_carry_over_a_restart_and_to_no_other_run() {
    let show = r#"echo "${PWD##*/} ${X-unset} ${TZ-unset}""#;
    let world = World::new(Provider::new(move |request| {
        match (request.texts("user")[0].as_str(), request.step()) {
            ("first", 0) => sh("mkdir 'a b' c; cd 'a b'; export X='1 $(id)'; unset TZ"),
            ("first", 1) => call("terminal", json!({ "command": show, "workdir": "../c" })),
            ("first", 3) | ("other", 0) => sh(show),
            _ => say("done"),
        }
    }));
    world.kiroku(&["run", "first"]).exits(0);
    world.kiroku(&["run", "--continue", "last", "again"]).exits(0);
    assert_eq!(
        world.provider.results()[1..],
        ["c 1 $(id) unset\n[exit status 0]", "a b 1 $(id) unset\n[exit status 0]"]
    );
    world.kiroku(&["run", "other"]).exits(0);
    assert_eq!(world.provider.results(), ["work unset UTC\n[exit status 0]"]);
}

#[test]
fn a_working_folder_that_is_gone_is_reset_before_anything_runs_elsewhere() {
    let replies = vec![
        sh("mkdir d; cd d; rmdir ../d"),
        sh("pwd; mkdir e; cd e"),
        say("done"),
        sh("touch misplaced"),
        sh("pwd"),
    ];
    in_each_sandbox(replies, |world| {
        let workspace = format!("{}\n[exit status 0]", world.workspace.display());
        let results = world.results();
        assert_has(&results[0], &["no longer exists"]);
        assert_eq!(results[1], workspace);

        std::fs::remove_dir(world.workspace.join("e")).unwrap();
        world.kiroku(&["run", "--continue", "last", "more"]).exits(0);
        assert_has(&world.provider.results()[2], &["Not run", "no longer exists"]);
        assert!(world.provider.results()[3] == workspace && !world.has("misplaced"));
    });
}

#[test]
fn huge_and_binary_output_is_bounded_and_can_be_read_on() {
    let world = World::scripted(vec![
        sh("echo first; head -c 200000000 /dev/zero; echo last"),
        sh(r"printf 'a\377\376b'"),
        sh("seq 100000"),
        call(
            "read_file",
            json!({ "path": "/tmp/scratch/output-3.txt", "offset": 50_000, "limit": 1 }),
        ),
    ]);
    world.configure("executors.local.sandbox = 'bubblewrap'");
    if !crate::sandbox::works(&world) {
        return;
    }
    let results = world.results();
    assert!(results[0].len() < 31_000 && results[0].starts_with("first\n"));
    assert_has(&results[0], &["of 200,000,011 bytes omitted", "last\n[exit status 0]"]);
    assert_eq!(results[1], "a\u{fffd}\u{fffd}b\n[exit status 0]");
    assert_has(&results[3], &["50000|50000"]);
    assert!(
        files_in(&world.home).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>()
            < 16 << 20
    );
}

#[test]
fn a_command_is_passed_on_to_the_letter() {
    let text = format!("it's \"$HOME\" `id` \\n\n{}", "語".repeat(50_000));
    let world = World::scripted(vec![
        sh(&format!("cat > note <<'END'\n{text}\nEND")),
        sh("echo 'unclosed"),
        sh("echo a\0b"),
        sh("echo alive"),
    ]);
    let results = world.results();
    assert!(world.read("note") == text + "\n");
    assert_has(&results[1], &["[exit status 2]"]);
    assert_has(&results[2], &["NUL"]);
    assert_eq!(results[3], "alive\n[exit status 0]");
}

#[test]
fn the_model_is_told_when_a_commands_state_is_not_kept() {
    let world = World::scripted(vec![
        sh("mkdir d; cd d; exec true"),
        sh("export UID; exec 9>&- 3>&-; cd d"),
        sh("basename \"$PWD\""),
    ]);
    let results = world.results();
    assert_has(&results[0], &["is not kept", world.workspace.to_str().unwrap()]);
    assert_eq!(results[1..], ["[exit status 0]", "d\n[exit status 0]"]);
}
