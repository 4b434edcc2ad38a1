//! How commands behave.

use rustix::process::Signal;
use serde_json::json;

use crate::queue::obedient;
use crate::support::*;

on_each_executor!(the_status_and_both_streams_come_back_in_order);
fn the_status_and_both_streams_come_back_in_order(on: On) {
    let world = on.scripted(vec![
        sh("echo out; echo err >&2; echo out; exit 3"),
        sh("no-such-program"),
        sh("exit 255"),
        sh("sh -c 'kill -INT $$; echo ignored'; echo $?"),
        sh("echo out; kill -9 $$"),
        sh("kill 0"),
        sh("echo alive"),
    ]);
    let results = world.results();
    assert_eq!(results[0], "out\nerr\nout\n[exit status 3]");
    assert_has(&results[1], &["not found", "[exit status 127]"]);
    assert_eq!(results[2..4], ["[exit status 255]", "130\n[exit status 0]"]);
    assert!(
        results[4].starts_with("out\n[exit status 137]\n[The shell could not report"),
        "{}",
        results[4]
    );
    assert_has(&results[5], &["[exit status 143]"]);
    assert_eq!(results[6], "alive\n[exit status 0]");
    world.audit();
}

on_each_executor!(a_background_child_or_a_wait_for_input_holds_nothing_up);
fn a_background_child_or_a_wait_for_input_holds_nothing_up(on: On) {
    let world = on.scripted(vec![
        sh("sleep 600 & (setsid sleep 600 &); echo ok"),
        sh("cat"),
        sh(&gated("gate")),
    ]);
    let run = world.spawn(&["run", "go"]);
    world.wait_for("gate.reached");
    assert_eq!(world.provider.results(), ["ok\n[exit status 0]", "[exit status 0]"]);
    assert_eq!(world.running("sleep 600"), [""; 0]);
    world.write("gate", "");
    run.wait().exits(0);
    if on.is_local() {
        assert_eq!(world.processes(), []);
    }
    // Nor do a keeper's own timers stay.
    wait_until("nothing is left", || {
        world.running("sleep 18").is_empty() && world.running("keeper").is_empty()
    });
}

on_each_executor!(at_the_deadline_every_process_dies_after_a_chance_to_clean_up);
fn at_the_deadline_every_process_dies_after_a_chance_to_clean_up(on: On) {
    let timed = |command| call("terminal", json!({ "command": command, "timeout": 2 }));
    let world = on.scripted(vec![
        timed("(trap '' TERM; setsid sleep 600) & setsid sh -c \"trap 'touch apart' TERM; sleep 600 & wait\" & trap 'sleep 0.3; touch cleaned; exit' TERM; echo so far; sleep 600; touch late"),
        timed("trap '' TERM; sleep 600; touch late"),
        sh(&gated("gate")),
    ]);
    let run = world.spawn(&["run", "go"]);
    world.wait_for("gate.reached");
    assert_has(&world.provider.results()[0], &["so far\n", "Timed out after 2 s"]);
    assert_has(&world.provider.results()[1], &["Timed out after 2 s"]);
    assert_eq!(world.running("sleep 600"), [""; 0]);
    world.write("gate", "");
    run.wait().exits(0);
    assert!(world.has("cleaned") && world.has("apart") && !world.has("late"));
}

on_each_executor!(ctrl_c_kills_the_command_and_the_run_can_be_continued);
fn ctrl_c_kills_the_command_and_the_run_can_be_continued(on: On) {
    let world = on.scripted(vec![
        sh("echo so far; setsid sleep 600 & touch begun; sleep 600; touch late"),
        sh("echo next"),
    ]);
    let run = world.spawn(&["run", "go"]);
    world.wait_for("begun");
    assert!(!world.running("sleep 600").is_empty());
    run.signal(Signal::INT);
    run.wait().exits(130);
    assert_eq!(world.running("sleep 600"), [""; 0]);
    world.kiroku(&["run", "--continue", "last", "go on"]).exits(0);
    assert_has(&world.provider.results()[0], &["so far\n", "Cancelled: the command was killed"]);
    assert!(world.provider.results()[1] == "next\n[exit status 0]" && !world.has("late"));
}

on_each_executor!(the_folder_and_variables_carry_over_a_restart_and_to_no_other_run);
fn the_folder_and_variables_carry_over_a_restart_and_to_no_other_run(on: On) {
    let show = r#"echo "${PWD##*/} ${X-unset} ${PAGER-unset}""#;
    let world = on.host(World::new(Provider::new(move |request| {
        match (request.texts("user")[0].as_str(), request.step()) {
            ("first", 0) => sh("mkdir 'a b' c; cd 'a b'; export X='1 $(id)'; unset PAGER"),
            ("first", 1) => call("terminal", json!({ "command": show, "workdir": "../c" })),
            ("first", 3) | ("other", 0) => sh(show),
            _ => say("done"),
        }
    })));
    world.kiroku(&["run", "first"]).exits(0);
    world.kiroku(&["run", "--continue", "last", "again"]).exits(0);
    assert_eq!(
        world.provider.results(),
        [
            "[exit status 0]",
            "c 1 $(id) unset\n[exit status 0]",
            "a b 1 $(id) unset\n[exit status 0]"
        ]
    );
    let finished = world.events("last").into_iter().find(|it| it["kind"] == "tool.finished");
    let variables = &finished.unwrap()["content"]["shell"]["variables"];
    let left = variables["OLDPWD"].as_str().filter(|it| it.ends_with("/work")).unwrap();
    assert_eq!(variables, &json!({ "OLDPWD": left, "PAGER": null, "X": "1 $(id)" }));
    world.kiroku(&["run", "other"]).exits(0);
    assert_eq!(world.provider.results(), ["work unset cat\n[exit status 0]"]);
}

on_each_executor!(a_working_folder_that_is_gone_is_reset_before_anything_runs_elsewhere);
fn a_working_folder_that_is_gone_is_reset_before_anything_runs_elsewhere(on: On) {
    let world = on.scripted(vec![
        sh("mkdir d; cd d; rmdir ../d"),
        sh("pwd; mkdir e; cd e"),
        say("done"),
        sh("touch misplaced"),
        sh("pwd"),
    ]);
    let workspace = format!("{}\n[exit status 0]", world.workspace.display());
    let results = world.results();
    assert_has(&results[0], &["no longer exists"]);
    assert_eq!(results[1], workspace);

    std::fs::remove_dir(world.workspace.join("e")).unwrap();
    world.kiroku(&["run", "--continue", "last", "more"]).exits(0);
    assert_has(&world.provider.results()[2], &["Not run", "no longer exists"]);
    assert!(world.provider.results()[3] == workspace && !world.has("misplaced"));
}

on_each_executor!(huge_and_binary_output_is_bounded_and_can_be_read_on);
fn huge_and_binary_output_is_bounded_and_can_be_read_on(on: On) {
    let world = on.host(World::new(Provider::new(|request| match request.step() {
        0 => {
            sh(&format!("echo first; head -c 200000000 /dev/zero; {}; echo last", gated("written")))
        }
        1 => sh(r"printf 'a\377\376b'"),
        2 => sh("seq 100000"),
        3 => {
            let result = request.texts("tool").pop().unwrap();
            let path =
                result.split_once("More of it is in ").unwrap().1.split_once(".]").unwrap().0;
            call("read_file", json!({ "path": path, "offset": 50_000, "limit": 1 }))
        }
        4 => sh(&gated("gate")),
        _ => say("done"),
    })));
    let run = world.spawn(&["run", "go"]);
    world.wait_for("written.reached");
    let sizes = files_in(world.root.path()).into_iter().flat_map(|file| file.metadata());
    assert!(sizes.map(|file| file.len()).sum::<u64>() < 32 << 20);
    world.write("written", "");
    world.wait_for("gate.reached");
    assert!(run.peak_memory_mib() < 80, "{} MiB", run.peak_memory_mib());
    world.write("gate", "");
    run.wait().exits(0);

    let results = world.provider.results();
    assert!(results[0].len() < 31_000 && results[0].starts_with("first\n"));
    assert_has(&results[0], &["of 200,000,011 bytes omitted", "last\n[exit status 0]"]);
    assert_eq!(results[1], "a\u{fffd}\u{fffd}b\n[exit status 0]");
    assert_has(&results[3], &["50000|50000"]);
}

on_each_executor!(a_command_is_passed_on_to_the_letter);
fn a_command_is_passed_on_to_the_letter(on: On) {
    let text = format!("it's \"$HOME\" `id` \\n \\0101 \\c %s \u{1}\r\n{}", "語".repeat(50_000));
    let world = on.scripted(vec![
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

on_each_executor!(the_model_is_told_when_a_commands_state_is_not_kept);
fn the_model_is_told_when_a_commands_state_is_not_kept(on: On) {
    let world = on.scripted(vec![
        sh("mkdir d; cd d; exec true"),
        sh("export UID; exec 8>&- 3>&-; [ -z \"$BASH_VERSION\" ] || exec 9>&-; cd d"),
        sh("basename \"$PWD\""),
    ]);
    let results = world.results();
    assert_has(&results[0], &["is not kept", world.workspace.to_str().unwrap()]);
    assert_eq!(results[1..], ["[exit status 0]", "d\n[exit status 0]"]);
}

on_each_executor!(heavy thirty_commands_run_at_once);
fn thirty_commands_run_at_once(on: On) {
    let world = on.host(obedient());
    let server = world.serve();
    let command = |number| {
        format!("touch {number}.begun; until [ -e gate ]; do sleep 1; done; echo {number}")
    };
    let runs: Vec<_> = (0..30).map(|number| server.submit_in(&world, &command(number))).collect();
    (0..30).for_each(|number| world.wait_for(&format!("{number}.begun")));
    world.write("gate", "");
    for (number, run) in runs.iter().enumerate() {
        assert_eq!(server.wait(run)["answer"], format!("{number}\n[exit status 0]"));
    }
    wait_until("their containers are removed", || world.containers().is_empty());
}

on_each_executor!(output_is_shown_while_the_command_runs);
fn output_is_shown_while_the_command_runs(on: On) {
    let world = on.host(obedient());
    let command = format!(r"printf 'one %s\033[2J\n' 語; {}; echo two; {}", gated("a"), gated("b"));
    let run = world.spawn(&["run", &command]);
    run.wait_to_say("│ one 語");
    world.write("a", "");
    run.wait_to_say("│ two");
    world.write("b", "");
    assert!(!run.wait().exits(0).stderr.contains('\u{1b}'));
}

on_each_executor!(doctor_tries_it_and_leaves_nothing);
fn doctor_tries_it_and_leaves_nothing(on: On) {
    let world = on.scripted(vec![]);
    assert_has(
        &world.kiroku(&["doctor"]).exits(0).stdout,
        &["executor box", "ran a command", "GRANTED is not set"],
    );
    assert_eq!(files_in(&world.workspace), [""; 0].map(std::path::PathBuf::from));
}

on_each_executor!(a_command_cannot_write_to_a_descriptor_that_kiroku_was_given);
fn a_command_cannot_write_to_a_descriptor_that_kiroku_was_given(on: On) {
    let world = on.scripted(vec![sh("sh -c 'echo x >&7'")]);
    let line = ["-c", "exec \"$0\" run go 7>../user/outside", BINARY];
    Process::start(world.command("sh").args(line)).wait().exits(0);
    assert!(
        !world.provider.results()[0].contains("[exit status 0]")
            && world.read("../user/outside").is_empty()
    );
}
