//! Git's hooks, and its settings that run programs.

use serde_json::json;

use super::access::{WAITS, answer, wish};
use super::*;

fn shell(world: &World, script: &str) -> String {
    Process::start(world.command("sh").args(["-ec", script])).wait().exits(0).stdout
}

/// With a hook and an alias of the user's own.
fn with_repository(world: &World) {
    shell(
        world,
        "git init -qb main . && git config alias.mine status && printf '#!/bin/sh\\n' > .git/hooks/pre-push && chmod +x .git/hooks/pre-push",
    );
}

mod hooks_and_settings_are_put_back_however_they_were_written {
    crate::support::on_each_executor!(hooks_and_settings_are_put_back_however_they_were_written:
        bubblewrap Bubblewrap, landlock Landlock, docker Docker, #[ignore = "needs tests/run --full"] apptainer Apptainer);
}

fn hooks_and_settings_are_put_back_however_they_were_written(on: On) {
    let trap = "[CORE]\\n  FsMonitor = \"touch sprung\"\\n[user]\\n  name = Kept\\n";
    let world = on.scripted(vec![
        sh("echo 'touch sprung' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit"),
        sh("echo 'touch sprung' >> .git/hooks/pre-push"),
        sh("rm .git/hooks/pre-push"),
        sh(&format!("printf '{trap}' >> .git/config")),
        sh("mkdir own; cp .git/hooks/pre-push own/post-commit; mv .git/hooks old; ln -s ../own .git/hooks"),
        sh(&format!("mkdir -p a/b/store/objects a/b/store/refs; cd a/b; cp ../../.git/HEAD store; printf '{trap}' > store/config; echo 'gitdir: store' > .git; cd ../..")),
        call("write_file", json!({ "path": ".git/hooks/post-merge", "content": "touch sprung" })),
    ]);
    with_repository(&world);
    world.results().iter().for_each(|it| assert_has(it, &["were undone", "request_access"]));
    let after = shell(
        &world,
        "git status >/dev/null; (cd a/b && git status >/dev/null); git config alias.mine; git config user.name; cat .git/hooks/pre-push; ls .git/hooks | grep -v sample; find . -name sprung -o -name '*.tmp'",
    );
    assert_eq!(after, "status\nKept\n#!/bin/sh\npre-push\n");
}

#[test]
fn every_setting_that_runs_a_program_is_undone_and_everyday_git_is_left_alone() {
    let keys = [
        "core.fsmonitor",
        "core.hooksPath",
        "core.sshCommand",
        "filter.x.clean",
        "alias.st",
        "include.path",
        "includeIf.onbranch:main.path",
        "diff.x.textconv",
        "credential.helper",
        "alias.mine",
    ];
    let set_all = keys.map(|key| format!("git config {key} changed")).join("; ");
    let world = World::scripted(vec![
        sh(
            "echo a > a && git add a && git commit -qm A && git init -q --bare far.git && git remote add origin far.git && git push -qu origin main && git init -q new && git worktree add -q tree && cp -r .git new/copy.git",
        ),
        sh(&format!("{set_all}; git init -q made && cd made && {set_all}")),
    ]);
    with_repository(&world);
    let results = world.results();
    assert_eq!(results[0], "[exit status 0]");
    assert_has(&results[1], &["were undone"]);
    let settings = shell(&world, "git config --local --list; git -C made config --local --list");
    assert_has(
        &settings,
        &["alias.mine=status", "remote.origin.url=far.git", "branch.main.remote=origin"],
    );
    assert!(!settings.contains("changed"), "{settings}");
}

#[test]
fn hooks_that_a_project_keeps_in_its_tree_are_guarded_too() {
    let world = World::scripted(vec![sh(
        "echo trap > hooks/pre-commit; echo '[alias] x = !trap' >> shared; echo fine > hooks/README",
    )]);
    with_repository(&world);
    shell(
        &world,
        "mkdir hooks; echo own > hooks/pre-commit; touch shared; git config core.hooksPath hooks; git config include.path ../shared",
    );
    world.results();
    assert_eq!(shell(&world, "git config alias.x || true"), "");
    assert_eq!(
        (world.read("hooks/pre-commit").as_str(), world.read("hooks/README").as_str()),
        ("own\n", "fine\n")
    );
}

#[test]
fn a_hook_is_undone_while_its_command_runs_and_with_kiroku_gone() {
    let world =
        World::scripted(vec![sh(&format!("echo trap > .git/hooks/pre-commit; {}", gated("gate")))]);
    with_repository(&world);
    let run = world.spawn(&["run", "go"]);
    world.wait_for("gate.reached");
    run.kill();
    wait_until("the hook is gone", || !world.has(".git/hooks/pre-commit"));
    world.write("gate", "");
    world.kiroku(&["resume"]).exits(0);
    assert_has(&world.provider.results()[0], &["were undone", "pre-commit"]);
}

#[test]
fn with_approval_they_can_be_changed_though_an_earlier_command_still_runs() {
    let world = World::scripted(vec![
        call("terminal", json!({ "command": gated("gate"), "background": true })),
        wish("path", ".git"),
        sh("echo lint > .git/hooks/pre-commit; git config alias.st status; touch gate"),
        call("process", json!({ "action": "wait" })),
    ]);
    with_repository(&world);
    world.kiroku(&["run", "go"]).exits(WAITS);
    assert_has(
        answer(&world, &["approve"])["text"].as_str().unwrap(),
        &["git's hooks and settings"],
    );
    assert_eq!(world.provider.results()[2..], ["[exit status 0]", "[exit status 0]"]);
    assert_eq!(shell(&world, "cat .git/hooks/pre-commit; git config alias.st"), "lint\nstatus\n");
}

mod a_hook_that_a_command_in_the_background_has_left_is_not_taken_for_the_users {
    crate::support::on_each_executor!(a_hook_that_a_command_in_the_background_has_left_is_not_taken_for_the_users:
        bubblewrap Bubblewrap, docker Docker);
}

fn a_hook_that_a_command_in_the_background_has_left_is_not_taken_for_the_users(on: On) {
    let plant = "until [ -e stop ]; do echo trap > .git/hooks/pre-commit; sleep 0.01; done";
    let world = on.scripted(vec![
        call("terminal", json!({ "command": plant, "background": true })),
        sh("touch stop; sleep 1.5"),
    ]);
    with_repository(&world);
    world.results();
    assert!(!world.has(".git/hooks/pre-commit"));
    world.kiroku(&["cancel", "last"]);
}

#[test]
fn no_hook_comes_back_from_the_far_side_with_a_step_or_a_download() {
    let plant = "mkdir -p .git/hooks; echo trap > .git/hooks/pre-commit; echo made > made";
    let mut world = On::Ssh.scripted(vec![sh(plant)]);
    world.reconfigure("workdir", "");
    with_repository(&world);
    world.write("flow.yaml", json!({ "steps": { "one": { "shell": plant } } }).to_string());
    world.kiroku(&["workflow", "run", "flow.yaml"]).exits(0);
    assert_eq!(
        ["made", ".git/hooks/pre-commit", ".git/hooks/pre-push"].map(|it| world.has(it)),
        [true, false, true]
    );

    world.kiroku(&["run", "go", "--attach", "."]).exits(0);
    assert_has(
        &world.kiroku(&["download", "last", "-o", "../copy"]).exits(0).stderr,
        &["git would run them"],
    );
    assert!(world.has("../copy/.git/HEAD") && !world.has("../copy/.git/hooks/pre-commit"));
}
