//! A secret reaches a command only when it is granted, and never by a command line.

use serde_json::json;

use crate::secrets::{KEY, assert_no_trace};
use crate::support::*;

on_each_executor!(only_a_granted_secret_reaches_the_command_and_neither_reaches_the_log);
fn only_a_granted_secret_reaches_the_command_and_neither_reaches_the_log(on: On) {
    // Other tests' commands may hold the usual key.
    let granted = format!("zz7_q3Ba-'$x\"-{:x}", fastrand::u64(..));
    let mut world = on.scripted(vec![
        sh(&format!(
            "env > environment; echo \"$GRANTED\" | tee got; export COPY=\"$GRANTED\"; {}",
            gated("gate")
        )),
        sh("cat leaked; echo ${COPY-unset}"),
        call("read_file", json!({ "path": "got" })),
    ]);
    world.set("QUUX", KEY);
    world.set("HTTPS_PROXY", &format!("http://me:hunter2@127.0.0.1:{}", world.provider.port()));
    world.set("GRANTED", &granted);
    world.configure("models.main.api_key_env = 'QUUX'");
    world.write("leaked", KEY);
    let run = world.spawn(&["run", "go"]);
    run.wait_to_say("│ [masked-secret:GRANTED]");
    world.wait_for("gate.reached");
    assert!(!command_lines().contains(granted.rsplit('-').next().unwrap()));
    let holders = world.processes().into_iter().filter(|pid| {
        let environment = std::fs::read(format!("/proc/{}/environ", pid.as_raw_nonzero()));
        String::from_utf8_lossy(&environment.unwrap_or_default()).contains(KEY)
    });
    assert_eq!(holders.collect::<Vec<_>>(), [run.pid()]);
    world.write("gate", "");
    let output = run.wait().exits(0);

    assert_eq!(world.read("got"), format!("{granted}\n"));
    let environment = world.read("environment");
    assert!(
        environment.contains("PATH=")
            && [KEY, DAYTONA_KEY, MODAL_SECRET, "hunter2"]
                .iter()
                .all(|key| !environment.contains(key))
    );
    let results = world.provider.results();
    assert_has(&results[0], &["[masked-secret:GRANTED]", "COPY holds a secret"]);
    assert!(!results[0].contains("GRANTED holds"));
    assert_eq!(results[1], "[masked-secret:QUUX]unset\n[exit status 0]");
    [KEY, &granted].iter().for_each(|secret| assert_no_trace(&world, &output, secret));
    let files = files_in(world.root.path())
        .into_iter()
        .filter(|it| !it.starts_with(&world.workspace) && !has_snapshots(it));
    assert!(
        files
            .flat_map(std::fs::read)
            .all(|bytes| !String::from_utf8_lossy(&bytes).contains(&granted))
    );
}

on_each_executor!(
    a_granted_secret_stays_out_of_the_log_when_a_process_that_lacks_it_collects_the_result
);
fn a_granted_secret_stays_out_of_the_log_when_a_process_that_lacks_it_collects_the_result(on: On) {
    let mut world =
        on.scripted(vec![sh(&format!("echo $GRANTED; export COPY=$GRANTED; {}", gated("gate")))]);
    world.set("GRANTED", KEY);
    let run = world.spawn(&["run", "go"]);
    world.wait_for("gate.reached");
    run.kill();
    world.write("gate", "");
    world.variables.pop();
    let output = world.kiroku(&["resume"]).exits(0);
    let told: &[&str] = if on.is_local() {
        &["[masked-secret:GRANTED]", "COPY holds a secret"]
    } else {
        &["withheld"]
    };
    assert_has(&world.provider.results()[0], &[told, &["[exit status 0]"]].concat());
    assert_no_trace(&world, &output, KEY);
}

on_each_executor!(a_command_that_is_caught_in_the_middle_of_a_secret_shows_none_of_it);
fn a_command_that_is_caught_in_the_middle_of_a_secret_shows_none_of_it(on: On) {
    let mut world = on.scripted(vec![
        call("terminal", json!({ "command": "printf 'so far %.14s' \"$GRANTED\"; sleep 600", "background": true })),
        call("process", json!({ "action": "wait", "timeout": 2 })),
        call("process", json!({ "action": "kill" })),
    ]);
    world.set("GRANTED", KEY);
    let output = world.kiroku(&["run", "--quiet", "go"]).exits(0);
    assert_eq!(world.provider.results()[1..], ["so far \n[still running]", "so far \n[killed]"]);
    let part = KEY.get(..8).unwrap();
    assert!(
        !output.stderr.contains(part)
            && !world.kiroku(&["events", "last", "--json"]).stdout.contains(part)
    );
}
