//! What is particular to SSH, against a real sshd.

use std::fs;

use serde_json::json;

use crate::queue::obedient;
use crate::support::*;

#[test]
fn a_command_runs_once_and_is_collected_when_the_connection_is_cut() {
    let command = format!(
        "echo x >> lines; echo before; {}; echo during; {}; echo after",
        gated("a"),
        gated("b")
    );
    let world = On::Ssh.scripted(vec![sh(&command)]);
    let run = world.spawn(&["run", "go"]);
    world.wait_for("a.reached");
    world.sshd().go_down();
    world.write("a", "");
    world.wait_for("b.reached");
    world.sshd().come_up();
    run.wait_to_say("│ during");
    world.write("b", "");
    run.wait().exits(0);
    assert_eq!(world.provider.results(), ["before\nduring\nafter\n[exit status 0]"]);
    assert_eq!(
        (&*world.read("lines"), world.sshd().connections(), world.count_events("run.recovered")),
        ("x\n", 2, 0)
    );
    wait_until("no ssh outlives Kiroku", || world.running("BatchMode").is_empty());
}

#[test]
fn a_cancel_that_cannot_reach_the_host_says_that_the_outcome_is_unknown() {
    let world = On::Ssh.scripted(vec![sh(&gated("gate"))]);
    let run = world.spawn(&["run", "go"]);
    world.wait_for("gate.reached");
    run.kill();
    wait_until("no ssh outlives Kiroku", || world.running("BatchMode").is_empty());
    world.sshd().go_down();
    assert_eq!(world.json(&["cancel", "last"])["status"], "cancelled");
    let finished = world.events("last").into_iter().find(|it| it["kind"] == "tool.finished");
    assert_eq!(finished.unwrap()["facts"]["outcome"], "unknown");
}

#[test]
fn a_host_or_user_that_cannot_be_trusted_is_refused_before_the_model_is_asked() {
    let world = On::Ssh.scripted(vec![]);
    let file = |name| world.sshd().folder.join(name);
    let known = fs::read_to_string(file("known_hosts")).unwrap();
    let wrong = format!(
        "{} {}",
        known.split(' ').next().unwrap(),
        fs::read_to_string(file("key.pub")).unwrap()
    );
    for hosts in ["", &wrong] {
        fs::write(file("known_hosts"), hosts).unwrap();
        assert_has(
            &world.kiroku(&["run", "go"]).exits(1).stderr,
            &["Host key verification failed", "connect once"],
        );
        assert_eq!(fs::read_to_string(file("known_hosts")).unwrap(), hosts);
    }
    fs::write(file("known_hosts"), known).unwrap();
    fs::write(file("key.pub"), "").unwrap();
    assert_has(&world.kiroku(&["doctor"]).exits(1).stdout, &["Permission denied", "use a key"]);
    assert_eq!((world.provider.count(), world.sshd().connections()), (0, 3));
}

#[test]
fn too_many_refused_keys_are_not_offered_again() {
    let world = On::Ssh.scripted(vec![]);
    let file = |name| world.sshd().folder.join(name);
    world.write(file("sshd_config"), world.read(file("sshd_config")) + "MaxAuthTries 1\n");
    world.write(file("key.pub"), "");
    assert_has(&world.kiroku(&["run", "go"]).exits(1).stderr, &["Too many", "IdentitiesOnly"]);
    assert_eq!(world.sshd().connections(), 1);
}

#[test]
fn connections_are_shared_within_a_servers_own_limit() {
    let world = On::Ssh.host(obedient());
    let settings = world.sshd().folder.join("sshd_config");
    fs::write(&settings, fs::read_to_string(&settings).unwrap() + "MaxSessions 2\n").unwrap();
    let server = world.serve();
    let runs: Vec<_> = (0..20)
        .map(|it| {
            server.submit_in(&world, &format!("echo >> {it}; until [ -e gate ]; do sleep 1; done"))
        })
        .collect();
    (0..20).for_each(|number| world.wait_for(&number.to_string()));
    world.write("gate", "");
    assert!(runs.iter().all(|run| server.wait(run)["answer"] == "[exit status 0]"));
    assert!(
        (2..=8).contains(&world.sshd().connections())
            && (0..20).all(|it| world.read(it.to_string()) == "\n")
    );
}

#[test]
fn a_run_gets_a_workspace_there_whatever_the_login_prints_and_belongs_to_no_machine() {
    let mut world = On::Ssh.scripted(vec![
        sh("pwd; echo ~ ${SSH_AUTH_SOCK-no agent}"),
        call("read_file", json!({ "path": "~/note" })),
    ]);
    world.reconfigure("workdir", "");
    let (home, settings) = (world.sshd().home.clone(), world.sshd().folder.join("sshd_config"));
    let noise =
        "ForceCommand echo Welcome; echo warning >&2; eval \"$SSH_ORIGINAL_COMMAND\"; echo Bye\n";
    fs::write(&settings, fs::read_to_string(&settings).unwrap() + noise).unwrap();
    world.write(home.join("note"), "far");
    let server = world.serve();
    let run = server.wait(&server.submit(json!({ "prompt": "go" })));
    let workspace = format!("{}/kiroku-workspaces/{}", home.display(), run["id"].as_str().unwrap());
    assert_eq!(
        json!([run["workspace"], run["machine"], run["executor"]]),
        json!([workspace, null, "box"])
    );
    assert_eq!(
        world.provider.results(),
        [
            format!("{workspace}\n{} no agent\n[exit status 0]", home.display()),
            "1|far\n".to_owned()
        ]
    );
}

#[test]
fn the_instructions_come_from_the_far_workspace_and_a_move_is_told() {
    let mut world = On::Ssh.scripted(vec![
        sh("cd /; export X=1"),
        call("terminal", json!({ "command": "sleep 600", "background": true })),
        say("done"),
        sh("echo ${PWD##*/} ${X-unset}"),
    ]);
    world.reconfigure("workdir", "'~/project'");
    world.write(world.sshd().home.join("project/AGENTS.md"), "The far rules.");
    world.write("AGENTS.md", "The near rules.");
    world.results();
    assert_has(
        &world.provider.last().texts("system")[0],
        &["The far rules.", "far home/project", "Shell: bash", "over SSH"],
    );
    world.kiroku(&["run", "--continue", "last", "--executor", "local", "again"]).exits(0);
    assert_has(&world.provider.results()[2], &["another executor", "work unset"]);
    assert_eq!(world.running("sleep 600"), [""; 0]);
    world.audit();
}
