use serde_json::{Value, json};

use super::{id_of, run_in_shell};
use crate::learning::{act, by_hand, column, last_run, puppet, text_of, view};
use crate::support::*;

fn version_of(world: &World, run: &str, kind: &str) -> String {
    world.events(run).iter().find(|it| it["kind"] == kind).unwrap()["version"].to_string()
}

#[test]
fn a_fork_from_every_version_is_valid_and_runs_nothing_again() {
    let world = puppet();
    act(&world, &[run_in_shell("echo ran | tee -a count")]);
    let (parent, events) = (last_run(&world), world.events("last"));
    for event in &events {
        let output = world
            .kiroku(&[
                "fork",
                &parent,
                "--at",
                &event["version"].to_string(),
                "what now?",
                "--json",
            ])
            .exits(0);
        let fork = output.json();
        assert_eq!(
            (&fork["parent"], &fork["answer"], &fork["steps"]),
            (&json!(parent), &json!("done"), &json!(1))
        );
        assert_has(&output.stderr, &["files are not rewound"]);
        let is_inside = ["snapshot.taken", "tool.dispatched", "files.changed"]
            .iter()
            .any(|kind| event["kind"] == *kind)
            || event["facts"]["calls"] == 1;
        assert_eq!(
            (output.stderr.contains("inside a tool call"), fork["forked_at"] != event["version"]),
            (is_inside, is_inside)
        );
        world.kiroku(&["replay", "last"]).exits(0);
    }
    assert_eq!((world.read("count").as_str(), world.provider.results().len()), ("ran\n", 1));
    assert!(!json!(world.events("last")).to_string().contains("tee -a"));
    assert_eq!(world.events(&parent), events);
    world.provider.assert_all_valid();
    world.kiroku(&["verify"]).exits(0);
    assert_has(
        &world.kiroku(&["show", "last"]).stdout,
        &["tee -a", "forked from run", "what now?"],
    );
    assert_has(&world.kiroku(&["fork", &parent, "--at", "99"]).exits(2).stderr, &["and no 99"]);
}

#[test]
fn without_a_prompt_the_model_is_asked_what_it_was_asked_then() {
    let world = World::new(Provider::new(|request| match (request.step(), request.model()) {
        (0, _) => sh("echo once >> count"),
        (_, model) => say(&format!("{model} is done")),
    }));
    world.configure(&format!("model = 'main'\n{}", world.provider.model("other", Api::Anthropic)));
    let parent = id_of(&world.json(&["run", "go"]));
    let (asked_then, at) =
        (world.provider.last().bytes, version_of(&world, &parent, "tool.finished"));
    let same = world.json(&["fork", &parent, "--at", &at]);
    assert_eq!((world.provider.last().bytes, &same["prompt"]), (asked_then, &json!("go")));

    let other = id_of(&world.json(&["fork", &parent, "--at", &at, "--model", "other"]));
    let diff = world.json(&["diff", &parent, &other]);
    let side = |index: usize| {
        (column(&diff["sides"][index]["remarks"], "text"), &diff["sides"][index]["steps"])
    };
    assert_eq!(
        (&diff["shared"], side(0), side(1)),
        (
            &json!(3),
            (vec![json!("fake is done")], &json!(2)),
            (vec![json!("other is done")], &json!(1))
        )
    );
    assert_has(
        &world.kiroku(&["diff", &parent, &other]).exits(0).stdout,
        &["the same for 3 messages", "other is done", "200 tokens in"],
    );

    // A fork of a fork, at an answer, has that answer and goes on like any run.
    let asked = world.provider.count();
    assert_eq!(
        (&world.json(&["fork", &other])["answer"], world.provider.count()),
        (&json!("other is done"), asked)
    );
    world.kiroku(&["run", "--continue", "last", "more"]).exits(0);
    assert_eq!(
        (world.provider.last().texts("user").len(), world.read("count").as_str()),
        (2, "once\n")
    );
    world.provider.assert_all_valid();
    world.audit();

    world.sql(&format!("DELETE FROM events WHERE stream = '{parent}'; DELETE FROM streams WHERE stream = '{parent}'; DELETE FROM runs WHERE id = '{parent}'"));
    assert_has(&world.kiroku(&["verify"]).exits(1).stdout, &[&other, "gone or changed"]);
    world.kiroku(&["run", "--continue", "last", "more"]).exits(1);
}

#[test]
fn a_fork_of_a_run_that_waits_leaves_its_call_behind() {
    let world = World::new(Provider::new(|request| match request.texts("user").len() {
        1 => sh("touch made"),
        _ => say("never mind"),
    }));
    world.configure("approvals.ask = ['touch*']");
    world.kiroku(&["run", "go"]).exits(3);
    assert_eq!(world.json(&["fork", "last", "stop"])["answer"], "never mind");
    assert_eq!(
        (world.has("made"), world.json(&["approvals"]).as_array().unwrap().len()),
        (false, 1)
    );
}

#[test]
fn a_fork_can_follow_another_revision_in_another_folder() {
    let world = puppet();
    for body in ["Use the blue door.", "Use the red door."] {
        by_hand(&world, "deploy/SKILL.md", text_of("deploy", body));
        act(&world, &[view("deploy"), run_in_shell("mkdir -p sub; cd sub")]);
    }
    world.write("copy/marker", "");
    let prompt = json!([view("deploy"), run_in_shell("ls")]).to_string();
    let fork = world.json(&["fork", "last", &prompt, "--skill", "deploy@1", "--workspace", "copy"]);
    let results = world.provider.results();
    assert_has(&world.provider.last().texts("system")[0], &["blue door", "/copy"]);
    assert!(
        results[0].contains("red door")
            && results[2].contains("blue door")
            && results[3].contains("marker"),
        "{results:?}"
    );
    assert!(column(&fork["lessons"], "revision").contains(&Value::from(1)));
    world.audit();
    assert_has(
        &world.kiroku(&["fork", "last", "--skill", "deploy@7"]).exits(2).stderr,
        &["revisions 1 to 2"],
    );
}

#[test]
fn a_fork_from_before_the_first_turn_is_set_up_as_its_parent_was() {
    let world = puppet();
    world.configure(&format!(
        "model = 'main'\nexecutors.spare.kind = 'local'\n{}",
        world.provider.model("other", Api::Chat)
    ));
    let parent = id_of(&world.json(&[
        "run",
        "go",
        "--toolsets",
        "file,memory",
        "--executor",
        "spare",
        "--model",
        "other",
    ]));
    let first = world.provider.last();
    world.kiroku(&["memory", "add", "Added later."]).exits(0);
    let fork = world.json(&["fork", &parent, "--at", "2", "another"]);
    let second = world.provider.last();
    assert_eq!(
        (second.model(), second.tools(), second.texts("system")),
        (first.model(), first.tools(), first.texts("system"))
    );
    assert_eq!(
        (&fork["executor"], second.texts("user")),
        (&json!("spare"), vec!["another".to_owned()])
    );
    world.audit();
}
