//! The command line against a server.

mod same_output;
mod tls;

use rustix::process::Signal;
use serde_json::json;

use crate::entrances::Tmux;
use crate::support::*;
use crate::teams::world;

/// Another machine, with no settings of its own.
fn laptop(url: &str, token: &str) -> World {
    let mut laptop = World::scripted(vec![]);
    std::fs::remove_dir_all(&laptop.home).unwrap();
    laptop.set("KIROKU_URL", url);
    laptop.set("KIROKU_TOKEN", token);
    laptop
}

#[test]
fn what_concerns_this_machine_is_refused_and_nothing_is_queued_here() {
    let world = world();
    let server = world.serve();
    let laptop = laptop(&server.url, TOKEN);
    for command in [
        "init",
        "serve",
        "acp",
        "doctor",
        "demo",
        "backup b",
        "import hermes .",
        "mcp add git",
        "mcp login git",
        "mcp serve",
    ] {
        let refusal = laptop.kiroku(&Vec::from_iter(command.split(' '))).exits(2).stderr;
        assert_has(&refusal, &["this machine", "cannot work against a server", "unset KIROKU_URL"]);
    }
    for command in [
        "run go --workspace .",
        "submit go --workspace .",
        "skills install .",
        "cron add @daily --prompt go --deliver out.md",
    ] {
        assert_has(
            &laptop.kiroku(&Vec::from_iter(command.split(' '))).exits(2).stderr,
            &["the server cannot reach that"],
        );
    }
    laptop.write("mine", "");
    let run = laptop.kiroku(&["run", "$ ls; echo listed"]).exits(0);
    assert_has(&run.stderr, &["a fresh workspace on", &server.url]);
    assert_eq!(run.stdout.lines().next(), Some("result: listed"));
    assert_eq!(world.json(&["list"]).as_array().unwrap().len(), 1);

    assert_has(
        &self::laptop(&server.url, "wrong").kiroku(&["list"]).exits(2).stderr,
        &["the token is unknown"],
    );
    // The home's own token is sent nowhere.
    std::fs::write(world.home.join("token"), TOKEN).unwrap();
    assert_has(
        &world.kiroku(&["list", "--server", &server.url]).exits(2).stderr,
        &["KIROKU_TOKEN is not set"],
    );
    server.process.kill();
    assert_has(
        &laptop.kiroku(&["submit", "go"]).exits(1).stderr,
        &["cannot be reached", "kiroku serve"],
    );
    assert!(!laptop.home.exists());
}

#[test]
fn a_run_streams_outlasts_a_restart_of_the_server_and_is_cancelled_by_ctrl_c() {
    let world = world();
    let server = world.serve();
    let (laptop, address) = (laptop(&server.url, TOKEN), server.url.replace("http://", ""));
    let first = server.wait(&server.submit_in(&world, "first"));
    let turn = |gate| {
        laptop.spawn(&[
            "run",
            "--continue",
            first["id"].as_str().unwrap(),
            &format!("$ echo live-$((1+1)); {}; echo over", gated(gate)),
        ])
    };

    let following = turn("a");
    following.wait_to_say("│ live-2");
    server.process.kill();
    let _server = Server::once_listening(Process::start(&mut world.serve_command(&address)));
    world.write("a", "");
    assert_has(&following.wait().exits(0).stdout, &["live-2\nover"]);

    let following = turn("b");
    following.wait_to_say("│ live-2");
    following.signal(Signal::INT);
    following.wait().exits(130);
    assert_eq!(world.json(&["show", "last"])["status"], json!("cancelled"));
}

#[test]
fn run_and_chat_ask_for_approval_in_a_terminal() {
    let world = world();
    world.configure("approvals.ask = ['date*']");
    let server = world.serve();
    let laptop = laptop(&server.url, &server.user("lead", "admin", Some("a")).token);
    let tmux = Tmux::start(&laptop, &["run", "$ date +approved-%Y"]);
    tmux.see("Run it?");
    tmux.enter("y");
    assert_has(&tmux.see("exit 0"), &["result: approved-2"]);

    tmux.run(&["respawn-pane", "-k", BINARY, "chat"]);
    tmux.see("a new conversation");
    tmux.enter("hello");
    tmux.see("heard hello");
    tmux.enter("$ date +again-%Y");
    tmux.see("terminal needs your approval");
    tmux.enter("y");
    tmux.see("result: again-2");
    tmux.enter("/status");
    tmux.see("after 2 turns");
    tmux.enter("/retry");
    tmux.see("Forked from run");
    assert_eq!(world.json(&["list", "--team", "a"]).as_array().unwrap().len(), 3);
}

#[test]
fn who_may_not_approve_is_not_asked_to() {
    let world = world();
    world.configure("approvals.ask = ['date*']");
    let server = world.serve();
    let laptop = laptop(&server.url, &server.user("member", "submit", Some("a")).token);
    let tmux = Tmux::start(&laptop, &["run", "$ date"]);
    let screen = tmux.see("exit 3");
    assert!(screen.contains("an admin must") && !screen.contains("Run it?"), "{screen}");

    tmux.run(&["respawn-pane", "-k", BINARY, "chat"]);
    tmux.see("a new conversation");
    tmux.enter("$ date +late-%Y");
    tmux.see("needs an admin's approval");
    world.kiroku(&["approve", "last"]).exits(0);
    tmux.see("result: late-2");
}

#[test]
fn a_cancel_that_has_not_reached_the_server_says_so() {
    let world = world();
    let server = world.serve();
    let laptop = laptop(&server.url, TOKEN);
    let first = server.wait(&server.submit_in(&world, "first"));
    let following = laptop.spawn(&[
        "run",
        "--continue",
        first["id"].as_str().unwrap(),
        &format!("$ echo live-$((1+1)); {}", gated("gate")),
    ]);
    following.wait_to_say("│ live-2");
    server.process.kill();
    following.signal(Signal::INT);
    assert_has(&following.wait().exits(1).stderr, &["is not cancelled", "kiroku cancel"]);
    world.write("gate", "");
}
