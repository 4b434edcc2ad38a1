//! Work that is bound to a machine which is gone is reported, and `move` takes it over.

use serde_json::json;

use crate::cluster::on_postgres;
use crate::support::*;

#[test]
fn a_renamed_machine_gets_its_schedule_its_notices_and_a_command_under_way_back() {
    let (world, _postgres) = on_postgres();
    world.configure("node = { machine = 'old', lease_seconds = 1 }");
    let old = world.serve();
    let working =
        old.submit_in(&world, &format!("echo once >> lines; {}; echo whole", gated("gate")));
    world.wait_for("gate.reached");
    old.process.kill();
    let add = [
        "cron",
        "add",
        "every 1s",
        "--name",
        "job",
        "--prompt",
        "echo fired",
        "--deliver",
        "out.md",
    ];
    world.json(&add);

    world.configure("node.machine = 'new'");
    let server = world.serve();
    let troubles = || world.kiroku(&["status"]).stdout;
    wait_until("both are reported", || {
        ["kiroku move old", "has skipped"].iter().all(|it| troubles().contains(it))
    });
    assert_has(&world.kiroku(&["doctor"]).stdout, &["no server is on the machine old"]);
    assert_has(&world.kiroku(&["move", "olf"]).stderr, &["nothing is bound"]);
    assert_has(&world.kiroku(&["move", "new"]).stderr, &["is this machine"]);
    assert_has(
        &world.kiroku(&["move", "old", "--dry-run"]).stdout,
        &["would move 2 runs and 1 schedule to new"],
    );
    assert!(!world.has("out.md"));

    assert_eq!(world.json(&["move", "old"])["schedules"], json!(["job"]));
    world.write("gate", "");
    assert_eq!(server.wait(&working)["answer"], "whole\n[exit status 0]");
    assert_eq!(world.read("lines"), "once\n");
    wait_until("it fires and delivers again", || world.read("out.md").matches("fired").count() > 2);
    assert!(!troubles().contains("machine old"));
}

#[test]
fn a_new_machine_repeats_no_command_and_says_which_folder_it_lacks() {
    let (world, _postgres) = on_postgres();
    let old = Server::once_listening(crate::cluster::node(
        &world,
        "old",
        "node = { machine = 'old', lease_seconds = 1 }",
    ));
    let working = old.submit_in(&world, &format!("echo once >> lines; {}", gated("gate")));
    world.wait_for("gate.reached");
    let other = world.user.join("other");
    std::fs::create_dir(&other).unwrap();
    let asking = old.submit(json!({ "prompt": "rm -r data", "workspace": other }));
    old.wait(&asking);
    world.configure("node.machine = 'new'");
    assert_has(&world.kiroku(&["move", "old"]).stderr, &["is running on old"]);

    old.process.kill();
    for lost in [&other, &world.root.path().join("old/runs")] {
        std::fs::remove_dir_all(lost).unwrap();
    }
    wait_until("its lease has ended", || {
        world.kiroku(&["move", "old", "--dry-run"]).code == Some(0)
    });
    assert_has(&world.kiroku(&["move", "old"]).exits(1).stderr, &["other is not here"]);
    let server = world.serve();
    assert_has(server.wait(&working)["answer"].as_str().unwrap(), &["Outcome unknown"]);
    assert_eq!(world.read("lines"), "once\n");

    std::fs::create_dir(&other).unwrap();
    world.json(&["move", "old"]);
    assert_eq!(server.get(&asking).is(200)["machine"], "new");
}
