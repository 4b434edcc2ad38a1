//! What is particular to Docker, against a real engine.

use std::io::{BufRead as _, BufReader, Write as _};
use std::os::unix::fs::MetadataExt as _;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::*;

fn world(replies: Vec<Reply>) -> Option<World> {
    On::Docker.is_available().then(|| On::Docker.scripted(replies))
}

fn inspect(name: &str) -> Value {
    docker(&["inspect", name]).exits(0).json()[0].clone()
}

/// Puts a relay in front of the engine. It drops every request to start a container while the flag
/// that it returns is up.
fn relay(world: &mut World) -> Arc<AtomicBool> {
    let engine =
        docker(&["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]).exits(0).stdout;
    let engine = engine.trim().strip_prefix("unix://").unwrap().to_owned();
    let path = world.root.path().join("relay.sock");
    let (listener, is_holding) =
        (UnixListener::bind(&path).unwrap(), Arc::new(AtomicBool::new(true)));
    world.set("DOCKER_HOST", &format!("unix://{}", path.display()));
    let flag = is_holding.clone();
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let (far, is_holding) = (UnixStream::connect(&engine).unwrap(), flag.clone());
            let (mut from_far, mut to_near) = (far.try_clone().unwrap(), near.try_clone().unwrap());
            std::thread::spawn(move || {
                (
                    std::io::copy(&mut from_far, &mut to_near),
                    to_near.shutdown(std::net::Shutdown::Both),
                )
            });
            std::thread::spawn(move || {
                let mut near = BufReader::new(near);
                while let Some(bytes) = near.fill_buf().ok().filter(|bytes| !bytes.is_empty()) {
                    let (text, count) = (String::from_utf8_lossy(bytes), bytes.len());
                    let is_start = text.contains("/containers/") && text.contains("/start");
                    if !(is_start && is_holding.load(Ordering::SeqCst)) {
                        let _ = (&far).write_all(bytes);
                    }
                    near.consume(count);
                }
                far.shutdown(std::net::Shutdown::Write)
            });
        }
    });
    is_holding
}

#[test]
fn a_container_is_labelled_and_limited_and_its_files_are_the_users() {
    let Some(mut world) = world(vec![
        call("write_file", json!({ "path": "written", "content": "" })),
        sh(&gated("gate")),
        sh("for i in $(seq 200); do sleep 600 & done"),
        sh("head -c 300000000 /dev/zero | tail -c 290000000 | wc -c"),
        sh("echo alive"),
    ]) else {
        return;
    };
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(&world.workspace, Some(1234), Some(1234)).unwrap();
    }
    [("memory_mib", "64"), ("cpus", "0.5"), ("processes", "64")]
        .iter()
        .for_each(|(key, value)| world.reconfigure(key, value));
    let run = world.spawn(&["run", "go"]);
    world.wait_for("gate.reached");
    let (container, turn) = (
        inspect(&world.containers()[0]),
        world.events("last").into_iter().find(|it| it["kind"] == "turn.started").unwrap(),
    );
    assert_eq!(container["Name"], format!("/{}", turn["facts"]["sandbox"].as_str().unwrap()));
    assert_eq!(container["Config"]["Labels"]["kiroku.run"], turn["stream"]);
    let limits =
        ["Memory", "NanoCpus", "PidsLimit", "NetworkMode"].map(|key| &container["HostConfig"][key]);
    assert_eq!(json!(limits), json!([64 << 20, 500_000_000, 64, "none"]));
    world.write("gate", "");
    run.wait().exits(0);

    let owner =
        |path| world.workspace.join(path).metadata().map(|it| (it.uid(), it.gid())).unwrap();
    assert_eq!([owner("written"), owner("gate.reached")], [owner("."); 2]);
    let results = world.provider.results();
    assert_has(&results[2], &["can't fork"]);
    assert!(!results[3].contains("290000000"), "{}", results[3]);
    assert_eq!(results[4], "alive\n[exit status 0]");
}

#[test]
fn a_kill_between_making_and_starting_a_container_leaves_none_behind() {
    let Some(mut world) = world(vec![sh("echo ran")]) else { return };
    let is_holding = relay(&mut world);
    for made in 1..=2 {
        let run = world.spawn(&["run", "go"]);
        wait_until("the container is made", || world.containers().len() == made);
        run.kill();
    }
    assert!(world.containers().iter().all(|name| inspect(name)["State"]["Status"] == "created"));
    is_holding.store(false, Ordering::SeqCst);
    world.kiroku(&["cancel", "last"]).exits(0);
    assert_eq!(world.containers().len(), 1);
    world.kiroku(&["resume"]).exits(0);
    assert_eq!(world.provider.results(), ["ran\n[exit status 0]"]);
}

#[test]
fn a_changed_container_is_kept_for_the_next_turn_and_strays_are_swept() {
    let Some(mut world) = world(vec![
        sh("echo kept > /etc/note"),
        say("done"),
        sh("cat /etc/note"),
        say("done"),
        sh("cat /etc/note"),
    ]) else {
        return;
    };
    world.results();
    world.kiroku(&["run", "--continue", "last", "again"]).exits(0);
    assert_eq!(world.provider.results()[1], "kept\n[exit status 0]");

    let kept = world.containers();
    let ours =
        inspect(&kept[0])["Config"]["Labels"]["kiroku.installation"].as_str().unwrap().to_owned();
    let [stray, foreign] = [&*ours, "another"].map(|installation| {
        let labels = [
            format!("--label=kiroku.installation={installation}"),
            "--label=kiroku.run=0193a000-0000-7000-8000-000000000000".to_owned(),
        ];
        docker(&["create", &labels[0], &labels[1], IMAGE, "true"]).exits(0).stdout.trim().to_owned()
    });
    let server = world.serve();
    wait_until("the stray is gone", || docker(&["inspect", &stray]).code != Some(0));
    server.process.kill();
    docker(&["rm", &foreign]).exits(0);
    assert_eq!(world.containers(), kept);

    // Other settings mean another container, and `idle_seconds = 0` that none stays.
    world.reconfigure("memory_mib", "512");
    world.reconfigure("idle_seconds", "0");
    world.kiroku(&["run", "--continue", "last", "again"]).exits(0);
    assert_has(&world.provider.results()[2], &["files outside the workspace", "No such file"]);
}

#[test]
fn with_a_workdir_nothing_is_mounted_and_the_network_cannot_change_under_it() {
    let Some(mut world) =
        world(vec![sh("pwd; touch made"), say("done"), say("elsewhere"), sh("ls")])
    else {
        return;
    };
    world.reconfigure("workdir", "'/srv/my work'");
    world.far.may_stay = true;
    assert_eq!(world.results(), ["/srv/my work\n[exit status 0]"]);
    assert_eq!(inspect(&world.containers()[0])["Mounts"], json!([]));
    assert_eq!(world.json(&["show", "last"])["workspace"], "/srv/my work");
    assert_has(
        &world.kiroku(&["run", "--continue", "last", "--network", "more"]).exits(2).stderr,
        &["start a new run"],
    );

    world.configure(&format!("executors.other = {{ kind = 'docker', image = '{IMAGE}' }}"));
    for executor in ["other", "box"] {
        world.kiroku(&["run", "--continue", "last", "--executor", executor, "more"]).exits(0);
    }
    assert_has(&world.provider.results()[1], &["another executor", "made\n"]);
}

#[test]
fn an_image_is_pulled_with_progress_and_one_that_is_not_there_is_named() {
    let Some(mut world) = world(vec![sh("cat /unique"); 2]) else { return };
    let registry = world.registry();
    let image = format!("{}/box", registry.stdout().trim());

    world.reconfigure("image", &format!("'{image}:missing'"));
    assert_has(
        &world.kiroku(&["run", "go"]).exits(1).stderr,
        &["cannot pull", "box:missing", "check the name"],
    );
    assert_eq!(
        (&world.json(&["show", "last"])["stop_reason"], world.provider.count()),
        (&json!("setup_failed"), 0)
    );
    world.reconfigure("image", &format!("'{image}'"));
    let said = world.kiroku(&["run", "--continue", "last", "go"]).stderr;
    docker(&["rmi", &image]).exits(0);
    assert_has(&said, &[&format!("pulling {image}: "), " MB", "pulled", "made for this test"]);
    world.audit();
}

#[test]
fn an_engine_that_is_not_there_is_named_by_run_and_by_doctor() {
    let mut world = On::Docker.scripted(vec![]);
    let socket = format!("unix://{}/none.sock", world.root.path().display());
    world.set("DOCKER_HOST", &socket);
    world.far.forget();
    assert_has(&world.kiroku(&["run", "go"]).exits(1).stderr, &[&socket, "DOCKER_HOST"]);
    assert_has(&world.kiroku(&["doctor"]).exits(1).stdout, &[&socket, "cannot be reached"]);
}

#[test]
fn an_engine_is_reached_over_ssh() {
    let Some(mut world) = world(vec![sh("echo tunnelled")]) else { return };
    let far = On::Ssh.scripted(vec![]);
    let engine =
        docker(&["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]).exits(0).stdout;
    // OpenSSH finds its settings by the account, not by HOME.
    let wrapper = format!(
        "#!/bin/sh\nexec /usr/bin/ssh -F '{}/config' \"$@\"\n",
        far.sshd().folder.display()
    );
    world.write("../user/bin/ssh", wrapper);
    std::fs::set_permissions(
        world.user.join("bin/ssh"),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    world.set("PATH", &format!("{}/bin:/usr/bin:/bin", world.user.display()));
    world.set(
        "DOCKER_HOST",
        &format!(
            "ssh://127.0.0.1:{}{}",
            far.sshd().port,
            engine.trim().strip_prefix("unix://").unwrap()
        ),
    );
    assert_eq!(
        (world.results(), far.sshd().connections()),
        (vec!["tunnelled\n[exit status 0]".to_owned()], 1)
    );
}
