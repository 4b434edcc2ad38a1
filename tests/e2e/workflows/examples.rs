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
    for name in ["backup", "nightly-report", "triage"] {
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
