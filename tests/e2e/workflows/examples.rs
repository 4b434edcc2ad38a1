//! The workflows in `examples/`.

use serde_json::json;

use super::*;

fn example(name: &str) -> String {
    format!("{}/examples/workflows/{name}.yaml", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn each_fits_the_published_schema_which_refuses_a_wrong_key() {
    let schema =
        jsonschema::validator_for(&World::scripted(vec![]).json(&["workflow", "schema"])).unwrap();
    for name in ["backup", "dependency-update", "incident-triage", "nightly-report", "triage"] {
        schema
            .validate(
                &serde_saphyr::from_str(&std::fs::read_to_string(example(name)).unwrap()).unwrap(),
            )
            .unwrap();
    }
    assert!(!schema.is_valid(&json!({ "steps": { "a": { "shell": "ls", "retrys": 2 } } })));
}

#[test]
fn the_nightly_report_is_published_once_it_is_approved() {
    let world = with_echo("");
    let git = "git init -q && git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m 'Add a kettle'";
    assert!(world.command("sh").args(["-c", git]).status().unwrap().success());
    world
        .kiroku(&[
            "workflow",
            "run",
            &example("nightly-report"),
            "--input",
            "test=echo 1 failed; false",
        ])
        .exits(3);
    assert!(!world.has("report.md"));
    world.json(&["approve", "last"]);
    let answer = world.kiroku(&["resume", "last"]).exits(0).stdout;
    assert_has(&answer, &["Add a kettle", "The tests failed", "1 failed"]);
    assert_eq!(world.read("report.md").trim(), answer.trim());
}

#[test]
fn the_backup_keeps_the_newest_archives() {
    let world = without_model("");
    ["notes/a", "my photos/b"].iter().for_each(|path| world.write(path, "kept"));
    let back_up = || {
        world.json(&[
            "workflow",
            "run",
            &example("backup"),
            "--input",
            "folders=notes,my photos",
            "--input",
            "keep=2",
        ])
    };
    let runs = [(); 3].map(|()| back_up()["id"].as_str().unwrap().to_owned());
    assert_eq!(files_in(&world.workspace.join("backups")).len(), 4);
    assert_eq!(
        runs.map(|run| world.has(&format!("backups/my photos/{run}.tar.gz"))),
        [false, true, true]
    );
}

#[test]
fn the_triage_files_each_message_and_asks_no_model_when_there_is_none() {
    let world = World::new(Provider::new(|request| {
        let is_bug = request.texts("user")[0].contains("crashes");
        say(&json!({ "topic": if is_bug { "bug" } else { "billing" }, "urgent": is_bug, "summary": "It crashes." }).to_string())
    }));
    world.write("inbox/one", "It crashes!");
    world.write("inbox/$(two)", "Where is my invoice?");
    let triage = || world.json(&["workflow", "run", &example("triage")])["answer"].clone();
    assert_eq!(triage(), "- bug: It crashes.\n");
    assert!(world.has("bug/one") && world.has("billing/$(two)"));
    assert_eq!((triage(), world.provider.count()), (json!(null), 2));
    assert_eq!(world.provider.last().tools(), Vec::<&str>::new());
}

#[test]
fn the_dependency_update_tries_twice_and_pushes_nothing_after_a_failed_clone() {
    let world = World::new(Provider::new(|request| {
        match (request.texts("user").len(), request.text().contains("touch mended")) {
            (2, false) => call("terminal", json!({ "command": "touch mended" })),
            _ => say("Done."),
        }
    }));
    let git = "git init -q upstream && cd upstream && git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m Begin";
    assert!(world.command("sh").args(["-c", git]).status().unwrap().success());
    let update = |repository: &str| {
        let update =
            "update=echo 2 > lock; git config user.name A; git config user.email a@example.com";
        let inputs =
            ["--input", repository, "--input", update, "--input", "test=test -e mended", "--json"];
        world.kiroku(&[&["workflow", "run", &example("dependency-update")], &inputs[..]].concat())
    };
    let run = update("repository=gone").exits(1).json();
    assert_eq!(
        statuses(&run),
        "clone=failed update=blocked mend=blocked agree=blocked push=blocked tidy=completed"
    );
    assert_eq!(step(&update("repository=upstream").exits(3).json(), "mend")["attempts"], 2);
    world.json(&["approve", "last"]);
    let run = world.json(&["resume", "last"]);
    assert!(world.has("upstream/.git/refs/heads/update-dependencies"));
    assert!(!world.has(&format!("clone-{}", run["id"].as_str().unwrap())));
}

#[test]
fn six_incidents_from_alertmanager_hold_no_worker_and_end_when_they_are_resolved() {
    let mut world = World::new(Provider::new(|_| say("The disk is full.")));
    world.set("ALERTS", "the-token-of-alertmanager");
    let service = "'{{ payload.commonLabels.service }}'";
    world.configure(&format!(
        "server.concurrency = 2
[gateway.webhooks.firing]
secret_env = 'ALERTS'
filter = 'payload.status == \"firing\"'
workflow = 'incident-triage'
inputs.service = {service}
workspace = '{}'
[gateway.webhooks.resolved]
secret_env = 'ALERTS'
filter = 'payload.status == \"resolved\"'
signal = 'resolved'
key = {service}",
        world.workspace.display()
    ));
    world.json(&["workflow", "add", &example("incident-triage")]);
    let server = world.serve();
    let post = |hook: &str, token: &str, body: &Value| {
        send(
            server
                .request(reqwest::Method::POST, &format!("/webhooks/{hook}"))
                .bearer_auth(token)
                .body(body.to_string()),
        )
    };
    // One receiver has both, so each request goes to each.
    let alert = |status: &str, service: usize| {
        let body = json!({ "version": "4", "status": status, "commonLabels": { "service": format!("s{service}") } });
        ["firing", "resolved"].map(|hook| post(hook, "the-token-of-alertmanager", &body))
    };
    post("firing", "wrong", &json!({})).is(401);
    assert_eq!(post("firing", "the-token-of-alertmanager", &json!({})).is(200)["filtered"], true);
    let runs: Vec<_> = (0..6)
        .map(|it| alert("firing", it)[0].is(201)["id"].as_str().unwrap().to_owned())
        .collect();
    for run in &runs {
        assert_has(
            &statuses(&server.wait(&format!("/v1/runs/{run}"))),
            &["look=completed resolved=waiting"],
        );
    }
    world.json(&["cancel", &runs[0]]);
    (1..6).for_each(|it| assert_eq!(alert("resolved", it)[1].is(200)["runs"], json!([runs[it]])));
    wait_until("all have a note", || {
        world.has("incidents.md") && lines(&world, "incidents.md").len() == 6
    });
    assert_has(&world.read("incidents.md"), &["s0: not over. The disk is full.", "s5: over."]);
}
