//! How much a local command may take of the machine.

use super::*;

fn python_doing(code: &str) -> Reply {
    sh(&format!("/usr/bin/python3 -c 'import mmap, os, time\n{code}'"))
}

#[test]
fn a_command_over_its_memory_or_its_processes_is_killed_and_told_which() {
    for on in [On::Bubblewrap, On::Landlock].into_iter().filter(|it| it.is_available()) {
        let mut world = on.scripted(vec![
            python_doing("os.fork(); os.fork(); held = b\"x\" * (40 << 20); time.sleep(600)"),
            sh("for _ in $(seq 60); do sleep 600 & done; wait"),
            // Address space is no memory, and a page that is shared counts once.
            python_doing("big = mmap.mmap(-1, 1 << 30); held = b\"x\" * (40 << 20); os.fork(); os.fork(); time.sleep(1)"),
        ]);
        world.reconfigure("memory_mib", "100");
        world.reconfigure("processes", "40");
        let results = world.results();
        assert_has(
            &results[0],
            &["Killed: it took over 100 MiB of memory", "executors.box.memory_mib"],
        );
        assert_has(&results[1], &["over 40 processes", "executors.box.processes"]);
        assert_eq!(results[2], "[exit status 0]");
        assert_eq!(world.running("sleep"), [""; 0]);
    }
}

#[test]
fn a_command_that_fills_the_logs_disk_is_stopped_and_the_server_goes_on() {
    let world = World::new(Provider::new(crate::gateway::obey));
    let mount = r#"cp "$KIROKU_HOME/config.toml" . && mount -t tmpfs -o size=400m none "$KIROKU_HOME" && cp config.toml "$KIROKU_HOME""#;
    let unshare = |script: &str| {
        let mut command = world.command("unshare");
        command.env("KIROKU_TOKEN", TOKEN).args([
            "-Urm",
            "sh",
            "-c",
            &format!("{mount} && {script}"),
            BINARY,
        ]);
        Process::start(&mut command)
    };
    if unshare("true").wait().code != Some(0) {
        return skip("a full disk, for lack of user namespaces");
    }
    let server = Server::once_listening(unshare(r#"exec "$0" serve --listen 127.0.0.1:0"#));
    let submit =
        |command: &str| server.submit(serde_json::json!({ "prompt": format!("$ {command}") }));
    let answer = |run: &str| server.wait(run)["answer"].as_str().unwrap().to_owned();

    let reserver =
        submit("fallocate -l 9M /tmp/a && rm /tmp/a && echo some; fallocate -l 390M /tmp/a");
    assert_has(&answer(&reserver), &["some", "No space left on device", "min_free_disk_mib"]);
    // Snapshots would keep a copy of what is in the workspace. The pauses leave a busy machine time to look.
    let filler = submit("while head -c 1000000 /dev/zero >> /tmp/filler; do sleep 0.01; done");
    assert_has(
        &answer(&filler),
        &["Killed: it went on writing with less than 20 MiB free", "min_free_disk_mib"],
    );
    let small = submit("echo small > file; sleep 0.5; cat file");
    assert_eq!(answer(&small), "result: small\n[exit status 0]");
}
