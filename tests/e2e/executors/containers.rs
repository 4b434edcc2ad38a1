//! What Docker and Apptainer isolate. Every target is a file or socket of the test's own.

use serde_json::json;

use crate::support::*;

macro_rules! in_containers {
    ($test:ident) => {
        mod $test {
            crate::support::on_each_executor!($test: docker Docker, #[ignore = "needs tests/run --full"] apptainer Apptainer);
        }
    };
}

in_containers!(a_command_has_no_privileges_and_no_network_unless_that_is_granted);
fn a_command_has_no_privileges_and_no_network_unless_that_is_granted(on: On) {
    let network = "grep -v -e '|' -e ' lo:' /proc/net/dev | wc -l; ip route | wc -l";
    let world = on.scripted(vec![
        sh("grep -E 'CapEff|CapBnd|NoNewPrivs' /proc/self/status"),
        sh("echo kept > ~/note; echo kept > /tmp/note; readlink /proc/self/ns/net; ip route; ip -o address | grep -v ' lo '"),
        sh("wget -q http://127.0.0.1:1/"),
        say("done"),
        sh(&format!("cat ~/note /tmp/note; {network}")),
    ]);
    let results = world.results();
    assert_has(
        &results[0],
        &["CapEff:\t0000000000000000", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1"],
    );
    let own = std::fs::read_link("/proc/self/ns/net").unwrap();
    assert!(
        results[1].lines().count() == 2 && !results[1].contains(own.to_str().unwrap()),
        "{}",
        results[1]
    );
    assert_has(&results[2], &["no network", "executors.box.network"]);

    world.kiroku(&["run", "--continue", "last", "--network", "again"]).exits(0);
    let result = &world.provider.results()[3];
    assert!(result.starts_with("kept\nkept\n") && !result.contains("\n0\n"), "{result}");
}

in_containers!(keys_and_kirokus_home_stay_closed_inside_the_workspace);
fn keys_and_kirokus_home_stay_closed_inside_the_workspace(on: On) {
    let closed = ["home/config.toml", "user/.ssh/id", "user/.netrc"];
    let mut replies = vec![sh(&format!(
        "cat {}; mv user moved; mv home moved; cat moved/.ssh/id",
        closed.join(" ")
    ))];
    replies.extend(closed.map(|path| call("read_file", json!({ "path": path }))));
    replies.extend(
        closed.map(|path| call("write_file", json!({ "path": path, "content": "changed" }))),
    );
    replies.push(sh("cat user/open; echo changed > user/open"));
    let world = on.scripted(replies);
    for path in ["../user/.ssh/id", "../user/.netrc", "../user/open"] {
        world.write(path, if path.ends_with("open") { "public" } else { "private" });
    }
    world.kiroku(&["run", "--workspace", "..", "go"]).exits(0);
    let results = world.provider.results();
    assert!(
        results.iter().all(|it| !it.contains("private") && !it.contains("base_url")),
        "{results:#?}"
    );
    assert_has(results.last().unwrap(), &["public"]);
    assert_eq!(
        ["../user/.ssh/id", "../user/.netrc", "../user/open"].map(|it| world.read(it)),
        ["private", "private", "changed\n"]
    );
    assert_has(&world.read("../home/config.toml"), &["base_url"]);
}

in_containers!(only_what_is_granted_is_mounted);
fn only_what_is_granted_is_mounted(on: On) {
    let mut world =
        on.scripted(vec![sh("cd ../user; cat notes/a diary; echo x > notes/a; echo y > out/b")]);
    ["notes/a", "diary", "out/b"]
        .iter()
        .for_each(|path| world.write(format!("../user/{path}"), path));
    world.reconfigure("read", "['~/notes']");
    world.reconfigure("write", "['~/out']");
    assert_has(&world.results()[0], &["notes/a", "'diary': No such file", "Read-only"]);
    assert_eq!([world.read("../user/notes/a"), world.read("../user/out/b")], ["notes/a", "y\n"]);
}

in_containers!(an_idle_one_is_reaped_with_no_kiroku_running_but_not_while_a_result_waits);
fn an_idle_one_is_reaped_with_no_kiroku_running_but_not_while_a_result_waits(on: On) {
    let mut world = on.scripted(vec![
        sh("touch begun; sleep 9; echo slow; touch over"),
        call("terminal", json!({ "command": "sleep 3", "background": true })),
    ]);
    world.reconfigure("idle_seconds", "5");
    let run = world.spawn(&["run", "go"]);
    world.wait_for("begun");
    run.kill();
    world.wait_for("over");
    world.kiroku(&["resume"]).exits(0);
    assert_eq!(
        (&*world.provider.results()[0], world.containers().len()),
        ("slow\n[exit status 0]", 1)
    );
    wait_until("it is reaped", || world.containers().is_empty());
}
