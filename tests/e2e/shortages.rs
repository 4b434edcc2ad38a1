//! A server whose machine runs out of disk, inodes or descriptors for a while.

use reqwest::Method;
use rustix::process::{Resource, Rlimit};
use serde_json::json;

use crate::support::*;

/// With its home on a small file system, which the test reaches through the server's process.
fn on_a_small_disk(world: &World) -> Option<(Server, std::path::PathBuf)> {
    let mount = r#"cp "$KIROKU_HOME/config.toml" . && mount -t tmpfs -o size=128m,nr_inodes=2000 none "$KIROKU_HOME" && cp config.toml "$KIROKU_HOME""#;
    let unshare = |script: &str| {
        let mut command = world.command("unshare");
        Process::start(command.env("KIROKU_TOKEN", TOKEN).args([
            "-Urm",
            "sh",
            "-c",
            &format!("{mount} && {script}"),
            BINARY,
        ]))
    };
    if unshare("true").wait().code != Some(0) {
        skip("a full disk, for lack of user namespaces");
        return None;
    }
    let server = Server::once_listening(unshare(r#"exec "$0" serve --listen 127.0.0.1:0"#));
    let home = format!("/proc/{}/root{}", server.process.pid().as_raw_pid(), world.home.display());
    Some((server, home.into()))
}

fn readiness(server: &Server) -> (u16, String) {
    let answer = send(server.request(Method::GET, "/readyz"));
    (answer.status, answer.is(answer.status).to_string())
}

#[test]
fn a_full_disk_is_named_and_waited_out_and_runs_can_be_cancelled_and_forgotten() {
    for (is_of_inodes, words) in [(false, "the disk is full"), (true, "no inodes")] {
        let world = World::new(Provider::new(crate::gateway::obey));
        let Some((server, home)) = on_a_small_disk(&world) else { return };
        let done = server.submit(json!({ "prompt": "$ true" }));
        server.wait(&done);
        let working = server.submit_in(&world, &format!("$ {}; echo once >> count", gated("gate")));
        world.wait_for("gate.reached");
        let later =
            server.submit(json!({ "prompt": "$ true", "after": [working.rsplit('/').next()] }));
        let unwanted = server.submit(json!({ "prompt": "no", "start_at": "2100-01-01T00:00:00Z" }));

        let filler = home.join("filler");
        std::fs::create_dir(&filler).unwrap();
        let bytes = vec![1; if is_of_inodes { 0 } else { 1 << 20 }];
        assert!((0..3000).any(|it| std::fs::write(filler.join(it.to_string()), &bytes).is_err()));
        wait_until("it is not ready", || readiness(&server).0 == 503);
        assert_has(&readiness(&server).1, &[words]);
        assert_has(
            &server.post("/v1/runs", json!({ "prompt": "more" })).is(507).to_string(),
            &[words],
        );
        world.write("gate", "");

        assert_eq!(
            server.post(&format!("{unwanted}/cancel"), json!({})).is(200)["status"],
            "cancelled"
        );
        assert_eq!(send(server.admin(Method::DELETE, &done)).is(200)["erased"], true);
        assert_eq!(readiness(&server).0, 503);

        std::fs::remove_dir_all(&filler).unwrap();
        assert_eq!(
            [&working, &later].map(|run| server.wait(run)["status"].clone()),
            ["completed"; 2]
        );
        assert_eq!((world.read("count").as_str(), readiness(&server).0), ("once\n", 200));
        wait_until("the reserve is whole again", || {
            home.join("reserve").read_dir().unwrap().count() == 8
        });
    }
}

#[test]
fn runs_are_not_parked_for_a_lack_of_descriptors() {
    let world = World::new(Provider::new(crate::gateway::obey));
    let server = world.serve();
    let working = server.submit_in(&world, &format!("$ {}", gated("gate")));
    world.wait_for("gate.reached");
    let later =
        server.submit(json!({ "prompt": "$ echo ran", "after": [working.rsplit('/').next()] }));
    let open = std::fs::read_dir(format!("/proc/{}/fd", server.process.pid().as_raw_pid()))
        .unwrap()
        .count() as u64;
    let limit = |current| {
        let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
        rustix::process::prlimit(
            Some(server.process.pid()),
            Resource::Nofile,
            Rlimit { current, maximum },
        )
        .unwrap()
        .current
    };
    let usual = limit(Some(open + 4));
    wait_until("it says so", || readiness(&server).1.contains("too many files are open"));
    world.write("gate", "");
    wait_until("the command has ended", || world.running("gate").is_empty());
    assert_eq!(server.get(&later).is(200)["status"], "queued");
    limit(usual);
    assert_has(server.wait(&later)["answer"].as_str().unwrap(), &["ran\n[exit status 0]"]);
}
