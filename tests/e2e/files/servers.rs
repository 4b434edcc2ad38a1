//! Files on their way to a server and back, and from one machine to another.

use reqwest::Method;
use serde_json::json;

use super::{changes, noise, picture};
use crate::cluster::{node, on_postgres};
use crate::queue::obedient;
use crate::support::*;

fn against(world: &World, server: &Server, token: &str, arguments: &[&str]) -> Output {
    let mut command = world.command(BINARY);
    command
        .env("KIROKU_HOME", world.root.path().join("laptop"))
        .env("KIROKU_URL", &server.url)
        .env("KIROKU_TOKEN", token);
    Process::start(command.args(arguments)).wait()
}

fn token(server: &Server, name: &str, role: &str) -> String {
    server.post("/v1/tokens", json!({ "name": name, "role": role })).is(201)["token"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
fn a_folder_goes_to_a_server_and_its_changes_come_back() {
    let world = obedient();
    let server = world.serve();
    let (alice, bob, reader) = (
        token(&server, "alice", "submit"),
        token(&server, "bob", "submit"),
        token(&server, "reader", "read"),
    );
    let kiroku = |token: &str, arguments: &[&str]| against(&world, &server, token, arguments);
    [
        ("src/code", "first\n"),
        ("both", "first\n"),
        ("prod.env", "TOKEN=tracked-secret\n"),
        (".gitignore", "key"),
        ("key", "opaque"),
    ]
    .iter()
    .for_each(|(path, text)| world.write(path, text));
    world.write("large", noise(1, 20 << 20));
    world.write(world.user.join("task.md"), "the task\n");
    let task = world.user.join("task.md").display().to_string();
    let queued = kiroku(
        &alice,
        &["submit", "cat task.md >> src/code; echo run > both", "--attach", ".", "--attach", &task],
    )
    .exits(0);
    let id = queued.stdout.trim();
    let run = server.wait(&format!("/v1/runs/{id}"));
    assert_eq!(
        changes(&kiroku(&reader, &["changes", id, "--json"]).exits(0).json()),
        ["modified both", "modified src/code"]
    );
    assert_has(&kiroku(&alice, &["blame", "src/code"]).exits(0).stdout, &["token:alice"]);

    let copy = world.user.join("copy");
    kiroku(&alice, &["download", "last", "-o", copy.to_str().unwrap()]).exits(0);
    assert!(picture(&copy) == picture(run["workspace"].as_str().unwrap().as_ref()));
    world.write("both", "mine\n");
    assert_has(
        &kiroku(&alice, &["download", id, "-o", "."]).exits(1).stderr,
        &["left both: it has been changed here too"],
    );
    assert_eq!([world.read("src/code"), world.read("both")], ["first\nthe task\n", "mine\n"]);

    assert_eq!(
        kiroku(&alice, &["files", id, "prod.env"]).exits(0).stdout,
        "TOKEN=tracked-secret\n"
    );
    assert!(kiroku(&reader, &["files", id, "prod.env"]).exits(0).stdout.starts_with("TOKEN=["));
    for refused in [
        &["files", id, "key"][..],
        &["files", id, "key", "--at", "1"],
        &["files", id, "large"],
        &["download", id, "-o", "x"],
        &["undo", id],
    ] {
        kiroku(&reader, refused).exits(2);
    }
    assert_eq!(kiroku(&bob, &["blame", "src/code", "--json"]).exits(0).json(), json!([]));
    let root =
        world.events(id).into_iter().find(|it| it["kind"] == "files.received").unwrap()["content"]
            ["root"]
            .clone();
    send(
        server
            .request(Method::POST, "/v1/runs")
            .bearer_auth(&bob)
            .body(json!({ "prompt": "ls", "attach": root }).to_string()),
    )
    .is(422);
}

#[test]
fn an_upload_that_is_too_large_or_no_archive_is_refused_with_why() {
    let world = obedient();
    world.configure("snapshots.max_workspace_mib = 1");
    let server = world.serve();
    world.write("large", noise(1, 30 << 20));
    assert_has(
        &against(&world, &server, TOKEN, &["submit", "ls", "--attach", "large"]).exits(2).stderr,
        &["snapshots.max_workspace_mib"],
    );
    assert_has(
        &against(&world, &server, TOKEN, &["submit", "ls", "--attach", "none"]).exits(2).stderr,
        &["none cannot be attached"],
    );
    for body in [vec![], noise(2, 5000)] {
        assert_has(
            &send(server.admin(Method::POST, "/v1/uploads").body(body)).is(422).to_string(),
            &["tar archive"],
        );
    }
    assert_eq!(world.json(&["list"]), json!([]));
    world.write("in/f", "by tar");
    let archive = world
        .command("tar")
        .args(["-C", "in", "--format=pax", "-cf", "-", "."])
        .output()
        .unwrap()
        .stdout;
    let upload = send(server.admin(Method::POST, "/v1/uploads").body(archive)).is(201);
    server.wait(&server.submit(json!({ "prompt": "cat f", "attach": upload["id"] })));
    assert_has(&world.provider.results().concat(), &["by tar"]);
}

#[test]
fn on_postgres_a_run_goes_on_at_another_machine_and_its_command_is_not_repeated() {
    let (mut world, _postgres) = on_postgres();
    world.provider = Provider::scripted(vec![
        sh(
            "mkdir .git; echo head > .git/HEAD; echo '*.log' > .gitignore; echo built > x.log; echo one > f",
        ),
        sh(&format!(
            "echo ran >> '{}/count'; echo half > f; {}",
            world.workspace.display(),
            gated("gate")
        )),
        sh("cat f .git/HEAD x.log; echo two > f"),
    ]);
    world.configure(&format!(
        "node.lease_seconds = 1\nexecutors.local.write = ['{}']",
        world.workspace.display()
    ));
    let first = Server::once_listening(node(&world, "a", "node.machine = 'a'"));
    let path = first.submit(json!({ "prompt": "go" }));
    let bound = first.submit_in(&world, "stays");
    wait_until("both are in their second command", || world.read("count").lines().count() == 2);
    first.process.kill();
    std::fs::rename(world.root.path().join("a"), world.root.path().join("gone")).unwrap();

    let second = Server::once_listening(node(&world, "b", "node.machine = 'b'"));
    let run = second.wait(&path);
    assert_eq!(
        [&run["status"], &run["machine"], &second.get(&bound).is(200)["machine"]],
        ["completed", "b", "a"]
    );
    let results = world.provider.results();
    assert_has(&results[1], &["Outcome unknown"]);
    assert_has(&results[2], &["moved to another machine", "one\nhead\nbuilt"]);
    assert_eq!(world.read("count").lines().count(), 2);
    assert_eq!(second.get(&format!("{path}/file?path=f")).text, "two\n");
    second.post(&format!("{path}/undo"), json!({})).is(200);
    assert_eq!(second.get(&format!("{path}/changes")).is(200), json!([]));
}
