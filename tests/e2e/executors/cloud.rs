//! What is particular to Modal and Daytona, and that their fakes agree with the makers' SDKs.

use serde_json::{Value, json};

use crate::support::*;

/// What each sandbox was asked for, as its fake has written it down.
fn orders(world: &World, fake: &str) -> Vec<Value> {
    let files =
        files_in(&world.root.path().join(fake)).into_iter().filter(|it| it.ends_with("order.json"));
    files.map(|file| serde_json::from_str(&world.read(file)).unwrap()).collect()
}

fn check_fake(world: &World, arguments: &[&str]) {
    let mut check = world.command(&python());
    check.env_remove("PYTHONPATH").arg("-B").arg(format!("{FAKES}/check.py")).args(arguments);
    Process::start(&mut check).wait().exits(0);
}

#[test]
fn the_fake_modal_has_the_sdks_signatures_and_errors() {
    check_fake(&World::scripted(vec![]), &["modal"]);
}

#[test]
fn the_sdk_works_against_the_fake_daytona_and_its_models_accept_all_that_kiroku_sends() {
    let mut world = On::Daytona.scripted(vec![sh("echo checked"), say("done"), sh("true")]);
    let url = world.start_daytona(&["--validate"]);
    check_fake(&world, &["daytona", &url]);
    world.reconfigure("api_url", &format!("'{url}'"));
    [("cpus", "1.2"), ("memory_mib", "512"), ("image", "'base'")]
        .iter()
        .for_each(|(key, value)| world.reconfigure(key, value));
    assert_eq!(world.results(), ["checked\n[exit status 0]"]);
    world.kiroku(&["run", "--continue", "last", "again"]).exits(0);
}

#[test]
fn a_daytona_sandbox_is_made_once_with_no_network_and_is_woken_with_its_files() {
    let mut world = On::Daytona.scripted(vec![
        sh("echo kept > note; pwd"),
        say("done"),
        sh(&format!("{}; cat note", gated("../../../../work/gate"))),
    ]);
    world.reconfigure("workdir", "");
    // It loses the answer to the first create, and its tokens soon expire.
    let url = world.start_daytona(&["--flaky"]);
    world.reconfigure("api_url", &format!("'{url}'"));
    assert_has(&world.results()[0], &["/workspace\n"]);
    world.tell_daytona("POST", "/pause");
    let run = world.spawn(&["run", "--continue", "last", "again"]);
    world.wait_for("gate.reached");
    world.tell_daytona("POST", "/pause");
    world.write("gate", "");
    run.wait().exits(0);
    assert_eq!(world.provider.results()[1], "kept\n[exit status 0]");

    let [order] = &orders(&world, "daytona")[..] else { panic!("not one sandbox") };
    assert_eq!(
        json!([
            order["network_policy"]["block_all"],
            order["persistent"],
            order["labels"]["kiroku.run"]
        ]),
        json!([true, true, world.json(&["show", "last"])["id"]])
    );
    world.reconfigure("idle_seconds", "0");
    world.kiroku(&["run", "--continue", "last", "once more"]).exits(0);
    assert_eq!(world.tell_daytona("GET", "")["status"], "deleted");
}

#[test]
fn a_modal_sandbox_has_no_network_outlives_its_bridge_and_ends_when_idle() {
    let mut world =
        On::Modal.scripted(vec![sh(&format!("echo x >> lines; {}; echo survived", gated("gate")))]);
    [("cpus", "2"), ("memory_mib", "512"), ("idle_seconds", "5")]
        .iter()
        .for_each(|(key, value)| world.reconfigure(key, value));
    let run = world.spawn(&["run", "go"]);
    world.wait_for("gate.reached");
    run.children().into_iter().for_each(|bridge| {
        rustix::process::kill_process(bridge, rustix::process::Signal::KILL).unwrap()
    });
    world.write("gate", "");
    run.wait().exits(0);
    assert_eq!(
        (world.provider.results(), world.read("lines")),
        (vec!["survived\n[exit status 0]".to_owned()], "x\n".to_owned())
    );

    let [order] = &orders(&world, "modal")[..] else { panic!("not one sandbox") };
    assert_eq!(
        json!([order["block_network"], order["cpu"], order["memory"], order["timeout"]]),
        json!([true, [2.0, 2.0], [512, 512], 86_400])
    );
    wait_until("it has ended", || world.processes().is_empty());
}

#[test]
fn doctor_says_what_a_cloud_executor_lacks() {
    let mut daytona = On::Daytona.scripted(vec![]);
    daytona.set("DAYTONA_API_KEY", "dtn_a_key_that_is_wrong");
    assert_has(&daytona.kiroku(&["doctor"]).exits(1).stdout, &["401", "check the API key"]);
    daytona.set("DAYTONA_API_KEY", "");
    assert_has(&daytona.kiroku(&["doctor"]).exits(1).stdout, &["DAYTONA_API_KEY is not set"]);

    let mut modal = On::Modal.scripted(vec![]);
    modal.set("MODAL_TOKEN_ID", "");
    assert_has(&modal.kiroku(&["doctor"]).exits(1).stdout, &["Token missing"]);
    // The real SDK, which with no token asks no server.
    modal.set("PYTHONPATH", "");
    modal.set("MODAL_TOKEN_SECRET", "");
    modal.set("MODAL_SERVER_URL", &modal.provider.url());
    assert_has(
        &modal.kiroku(&["doctor"]).exits(1).stdout,
        &["Modal cannot be used", "Token missing"],
    );
    modal.write("../user/modal.py", "raise ImportError('No module named modal')");
    modal.set("PYTHONPATH", &modal.user.display().to_string());
    assert_has(&modal.kiroku(&["doctor"]).exits(1).stdout, &["cannot import", "pip install modal"]);
}

#[test]
fn a_daytona_sandbox_gets_its_cpus_in_cores_and_a_lifetime_that_is_cut_is_told() {
    let mut world = On::Daytona.scripted(vec![sh("true")]);
    let url = world.start_daytona(&["--capped"]);
    world.reconfigure("api_url", &format!("'{url}'"));
    world.reconfigure("cpus", "3");
    assert_has(
        &world.kiroku(&["run", "go"]).exits(0).stderr,
        &["after 3600 s", "lifetime_seconds"],
    );
    assert_eq!(orders(&world, "daytona")[0]["cores_max"], 1.5);
    world.reconfigure("lifetime_seconds", "3600");
    assert!(!world.kiroku(&["run", "go"]).exits(0).stderr.contains("lifetime_seconds"));
}

#[test]
fn a_list_of_hosts_becomes_the_providers_own() {
    for (on, name, key, expected) in [
        (
            On::Modal,
            "modal",
            "routes",
            json!([{ "domains": ["*.a.invalid"] }, { "cidrs": ["127.0.0.2/32"] }, { "rest": "blocked" }]),
        ),
        (
            On::Daytona,
            "daytona",
            "network_policy",
            json!({ "block_all": true, "allow_domains": ["*.a.invalid"], "allow_cidrs": ["127.0.0.2/32"] }),
        ),
    ] {
        let mut world = on.scripted(vec![sh("true")]);
        world.reconfigure("network", "['*.a.invalid', '127.0.0.2:*']");
        world.results();
        assert_eq!(orders(&world, name)[0][key], expected);
    }
}
