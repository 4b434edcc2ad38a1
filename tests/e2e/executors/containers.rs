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

in_containers!(a_command_that_kills_every_sleep_is_neither_lost_nor_freed_of_its_deadline);
fn a_command_that_kills_every_sleep_is_neither_lost_nor_freed_of_its_deadline(on: On) {
    let command = "for round in $(seq 15); do killall -q sleep; usleep 100000; done; echo alive; touch killed; usleep 600000000";
    let world = on.scripted(vec![call("terminal", json!({ "command": command, "timeout": 8 }))]);
    let run = world.spawn(&["run", "go"]);
    world.wait_for("killed");
    run.kill();
    wait_until("the command is gone", || world.running("usleep").is_empty());
    world.kiroku(&["resume"]).exits(0);
    assert_has(&world.provider.results()[0], &["alive\n", "Timed out after 8 s"]);
}

in_containers!(a_workspace_that_was_made_anew_is_mounted_anew);
fn a_workspace_that_was_made_anew_is_mounted_anew(on: On) {
    let stay = call("terminal", json!({ "command": "sleep 600", "background": true }));
    let world = on.scripted(vec![stay, say("done"), sh("touch made")]);
    world.results();
    std::fs::remove_dir(&world.workspace)
        .and_then(|()| std::fs::create_dir(&world.workspace))
        .unwrap();
    world.kiroku(&["run", "--continue", "last", "again"]).exits(0);
    assert!(world.provider.results()[1].contains("was made again") && world.has("made"));
}

#[test]
#[ignore = "needs tests/run --full"]
fn apptainer_pulls_an_image_once_and_keeps_passwords_out_of_it() {
    if !On::Apptainer.is_available() {
        return;
    }
    let mut world =
        On::Apptainer.scripted(vec![sh("cat /unique; cat /proc/*/environ 2>&1 | grep -c hunter2")]);
    let registry = world.registry();
    world.reconfigure("image", &format!("'docker://{}/box'", registry.stdout().trim()));
    world.set("APPTAINER_DOCKER_PASSWORD", "hunter2");
    world.set("APPTAINER_NOHTTPS", "true");
    world.set("APPTAINER_DOCKER_USERNAME", "me");
    assert_has(&world.results()[0], &["made for this test", "\n0\n"]);
    drop(registry);
    assert_has(&world.results()[0], &["made for this test"]);
}
