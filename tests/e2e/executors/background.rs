//! Commands in the background, and the `process` tool.

use serde_json::json;

use crate::support::*;

fn background(command: &str) -> Reply {
    call("terminal", json!({ "command": command, "background": true }))
}

fn process(action: &str, id: &str) -> Reply {
    call("process", json!({ "action": action, "session_id": id }))
}

on_each_executor!(they_are_listed_read_awaited_and_killed_across_a_restart);
fn they_are_listed_read_awaited_and_killed_across_a_restart(on: On) {
    let world = on.scripted(vec![
        background(&format!("echo x >> lines; echo begun; {}; echo done; exit 5", gated("gate"))),
        background("sleep 600 &"),
        call("process", json!({ "action": "wait", "session_id": "proc_1", "timeout": 1 })),
        sh(&gated("restart")),
        process("list", ""),
        process("log", "proc_1"),
        sh("touch gate"),
        process("wait", "proc_1"),
        process("kill", "proc_2"),
        process("list", ""),
        process("log", "proc_9"),
    ]);
    let run = world.spawn(&["run", "go"]);
    world.wait_for("restart.reached");
    run.kill();
    assert_eq!(world.running("sleep 600").len(), 1);
    world.write("restart", "");
    world.kiroku(&["resume"]).exits(0);

    let results = world.provider.results();
    assert_has(&results[0], &["Running in the background", "\"proc_1\"", "3600 s"]);
    assert_eq!([&results[2], &results[5]], ["begun\n[still running]"; 2]);
    assert_has(&results[4], &["proc_1 (running): echo x", "proc_2 (running): sleep 600 &"]);
    assert_eq!(results[7..9], ["begun\ndone\n[exit status 5]", "[killed]"]);
    assert_has(&results[9], &["proc_1 (exit status 5)", "proc_2 (killed)"]);
    assert_has(&results[10], &["no such command"]);
    assert!(world.read("lines") == "x\n" && world.running("sleep 600").is_empty());
    world.audit();
}

on_each_executor!(a_server_is_reached_by_the_runs_next_command_also_in_a_later_turn);
fn a_server_is_reached_by_the_runs_next_command_also_in_a_later_turn(on: On) {
    let listeners = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let [first, second] = listeners.map(|listener| listener.local_addr().unwrap());
    let serve = |address| background(&format!("busybox httpd -f -p {address} || sleep 600"));
    let fetch = |address| {
        sh(&format!(
            "for try in $(seq 50); do busybox wget -q -O - http://{address}/page 2>/dev/null && exit; sleep 0.1; done; false"
        ))
    };
    let has_loopback = !matches!(on, On::Landlock | On::OldLandlock);
    let mut replies = vec![serve(first)];
    if has_loopback {
        // The second must not depend on the first, whose network it has joined.
        replies.extend([
            fetch(first),
            serve(second),
            process("kill", "proc_1"),
            say("done"),
            fetch(second),
        ]);
    }
    let world = on.scripted(replies);
    world.write("page", "served\n");
    let said = world.kiroku(&["run", "go"]).exits(0).stderr;
    assert_has(&said, &["1 command will go on in the background", "kiroku cancel"]);
    if has_loopback {
        world.kiroku(&["run", "--continue", "last", "again"]).exits(0);
        let results = world.provider.results();
        assert_eq!([&results[1], &results[4]], ["served\n[exit status 0]"; 2]);
        let is_private = matches!(on, On::Bubblewrap | On::Docker | On::Apptainer);
        assert_eq!(std::net::TcpStream::connect(second).is_err(), is_private);
    } else {
        assert_has(&world.provider.results()[0], &["no loopback", "executors.box.network"]);
    }
    assert_eq!(world.json(&["cancel", "last"])["status"], "completed");
    assert_eq!([world.running("httpd"), world.running("sleep 600")].concat(), [""; 0]);
}

on_each_executor!(they_end_at_their_deadline_and_with_a_cancelled_run);
fn they_end_at_their_deadline_and_with_a_cancelled_run(on: On) {
    let world = on.scripted(vec![
        call("terminal", json!({ "command": "sleep 500", "background": true, "timeout": 3 })),
        call("process", json!({ "action": "wait" })),
        background("sleep 600"),
        call("process", json!({ "action": "wait" })),
    ]);
    let run = world.spawn(&["run", "go"]);
    wait_until("it waits for the second", || world.provider.count() == 4);
    assert_eq!(world.provider.results()[1], "[Timed out, and was killed.]");
    assert_eq!((world.running("sleep 500").len(), world.running("sleep 600").len()), (0, 1));
    world.json(&["cancel", "last"]);
    run.wait().exits(130);
    assert_eq!(world.running("sleep 600"), [""; 0]);
}

on_each_executor!(a_command_in_the_background_takes_input);

fn a_command_in_the_background_takes_input(on: On) {
    let process =
        |action: &str, data: &str| call("process", json!({ "action": action, "data": data }));
    let start =
        call("terminal", json!({ "command": "tr a-z A-Z >said; cat said", "background": true }));
    let world = on.scripted(vec![
        start,
        process("write", "it's "),
        process("submit", "$(語)"),
        process("close", ""),
        process("wait", ""),
        process("submit", "late"),
    ]);
    let results = world.results();
    assert_eq!(results[4], "IT'S $(語)\n[exit status 0]", "{results:?}");
    assert_has(&results[5], &["it has ended"]);
}

#[test]
fn a_command_can_have_a_terminal_and_its_input_obeys_the_rules() {
    let asks = "python3 -c 'import getpass; print(getpass.getpass(\"Word? \")[::-1])'; exit 4";
    let process = |action: &str, data: &str| {
        call("process", json!({ "action": action, "data": data, "timeout": 1 }))
    };
    let mut script = vec![
        process("submit", "date"),
        process("submit", "drow"),
        call("process", json!({ "action": "wait" })),
    ];
    script.reverse();
    let script = std::sync::Mutex::new(script);
    let world = World::new(Provider::new(move |request| match request.texts("tool").pop() {
        None => call("terminal", json!({ "command": asks, "background": true, "pty": true })),
        Some(_) if !request.texts("tool").concat().contains("Word?") => process("wait", ""),
        Some(_) => script.lock().unwrap().pop().unwrap_or(say("done")),
    }));
    world.configure("approvals.deny = ['date']");
    let results = world.results();
    assert_has(&results.concat(), &["forbids it"]);
    assert_eq!(results.last().unwrap(), "Word? \nword\n[exit status 4]");
}
