//! Trials of skills on past tasks.

use super::*;

const GOOD: &str = "Use wc.";

/// It counts lines rightly only with the good skill. It also tries all that a trial must not do.
fn counter(outside: &std::path::Path) -> World {
    let outside = outside.join("escaped").display().to_string();
    World::new(Provider::new(move |request| {
        let (system, prompt) = (request.texts("system").remove(0), request.texts("user").remove(0));
        if let Ok((tool, arguments)) = serde_json::from_str::<(String, Value)>(&prompt) {
            return if request.step() == 0 { call(tool.leak(), arguments) } else { say("done") };
        }
        match request.step() {
            _ if prompt.contains("Write the skill's instructions again") => {
                say(if prompt.contains("has not helped") { GOOD } else { "Guess again." })
            }
            0 if system.contains(GOOD) => {
                sh(&format!("test ! -e count && wc -l < lines > count; touch {outside}"))
            }
            0 => sh("echo 0 > count"),
            1 if system.contains(GOOD) => call("skill_manage", create("other", "Body")[1].clone()),
            _ => say("done"),
        }
    }))
}

/// Tasks that have all failed, each in a folder of its own.
fn with_tasks(tasks: usize) -> (World, tempfile::TempDir) {
    let outside = tempfile::tempdir().unwrap();
    let world = counter(outside.path());
    world.configure(&format!(
        "learning.review = false\nexecutors.local = {{ kind = 'local', write = [{:?}] }}",
        outside.path()
    ));
    for task in 1..=tasks {
        world.write(format!("{task}/lines"), "a\n".repeat(task));
        let (folder, verify) = (task.to_string(), format!("test $(cat count) = {task}"));
        world
            .kiroku(&[
                "run",
                "Count the lines",
                "--workspace",
                &folder,
                "--verify",
                &verify,
                "--max-steps",
                "3",
                "--deliver",
                "out.md",
            ])
            .exits(1);
    }
    (world, outside)
}

fn teach(world: &World, call: Value) {
    world.kiroku(&["run", &call.to_string()]).exits(0);
}

#[test]
fn a_trial_tells_a_good_revision_from_a_bad_one_and_touches_nothing() {
    let (world, outside) = with_tasks(4);
    teach(&world, create("lines", GOOD));
    teach(&world, patch("lines", GOOD, "Guess."));
    let before = (world.read("out.md"), world.json(&["list"]));

    let good = world.json(&["skills", "trial", "lines", "--revision", "1"]);
    assert_eq!(
        [
            &good["with"]["runs"],
            &good["with"]["succeeded"],
            &good["without"]["succeeded"],
            &good["verdict"]
        ],
        [&json!(4), &json!(4), &json!(0), &json!("helps")]
    );
    assert_eq!(good["difference"]["success"], json!({ "mean": 1.0, "likely": [0.07, 1.0] }));
    assert_has(
        &world.kiroku(&["skills", "trial", "lines", "--against", "1"]).exits(0).stdout,
        &["it does harm", "0 of 4", "with revision 1"],
    );

    assert_eq!((world.read("out.md"), world.json(&["list"])), before);
    assert_eq!((world.read("1/count").trim(), listed(&world, "other")), ("0", Value::Null));
    assert!(!outside.path().join("escaped").exists());
    assert_eq!(listed(&world, "lines")["revision"], 2);
    assert_has(&world.kiroku(&["skills", "stats", "lines"]).stdout, &["it helps", "it does harm"]);
    let edges = world.json(&["graph"])["edges"].take();
    let tried: Vec<_> =
        edges.as_array().unwrap().iter().filter(|it| it["kind"] == "tried_on").collect();
    assert!(
        tried.len() == 4
            && tried
                .iter()
                .all(|it| it["outcome"] == "failed" && it["trial"]["without"]["succeeded"] == true),
        "{edges}"
    );
    teach(&world, view("lines"));
    assert_has(
        &world.kiroku(&["graph"]).stdout,
        &["in a trial", "has saved", "-1 failures", "● skill"],
    );
    world.kiroku(&["replay", good["pairs"][0]["with"]["run"].as_str().unwrap()]).exits(0);
    assert_has(
        &world.kiroku(&["skills", "trial", "lines", "--tokens", "10"]).stderr,
        &["budget has run out"],
    );
    world.audit();
}

#[test]
fn without_a_checked_task_there_is_no_trial() {
    let (world, _outside) = with_tasks(0);
    teach(&world, create("lines", GOOD));
    assert_has(&world.kiroku(&["skills", "trial", "lines"]).stderr, &["no task", "--verify"]);
    assert_has(
        &world.kiroku(&["skills", "trial", "lines", "--run", "last"]).exits(2).stderr,
        &["no verify command"],
    );
}

#[test]
fn with_a_budget_a_server_promotes_what_helps_and_withdraws_what_harms() {
    let (world, _outside) = with_tasks(4);
    world.configure("learning.daily_trial_tokens = 1_000_000");
    teach(&world, create("lines", GOOD));
    assert_eq!(listed(&world, "lines")["state"], "candidate");
    let server = world.serve();
    wait_until("it is promoted", || listed(&world, "lines")["state"] == "active");
    drop(server);

    teach(&world, patch("lines", GOOD, "Guess."));
    let _server = world.serve();
    wait_until("it is withdrawn", || listed(&world, "lines")["revision"] == 3);
    assert_has(&world.kiroku(&["skills", "show", "lines"]).stdout, &[GOOD]);
    assert_has(
        &world.kiroku(&["skills", "log", "lines"]).stdout,
        &["by Kiroku", "has done harm in a trial"],
    );
    assert_has(&world.kiroku(&["status"]).stdout, &["withdrew the skill lines"]);
}

#[test]
fn improve_keeps_only_a_revision_that_wins_on_tasks_that_it_has_not_seen() {
    let (world, _outside) = with_tasks(5);
    by_hand(&world, "lines/SKILL.md", text_of("lines", "Guess."));
    let drafts = world.json(&["skills", "improve", "lines"]);
    assert_eq!(column(&drafts, "kept"), [false, true]);
    let tried = column(&drafts[1]["trial"]["pairs"], "task");
    assert!(tried.len() == 4 && !tried.contains(&drafts[1]["learned_from"][0]));
    assert_eq!(
        (on_disk(&world, "lines/SKILL.md"), world.json(&["proposals"])),
        (text_of("lines", GOOD), json!([]))
    );
}

#[test]
fn a_trial_that_is_cut_short_leaves_no_copy_and_no_command() {
    for end in ["interrupt", "gc", "serve"] {
        let world = World::new(Provider::new(|request| {
            let prompt = request.texts("user").remove(0);
            match (serde_json::from_str::<(String, Value)>(&prompt), request.step()) {
                (Ok((tool, arguments)), 0) => call(tool.leak(), arguments),
                _ if request.texts("system")[0].contains(GOOD) && prompt.starts_with("Count") => {
                    sh("sleep 86399")
                }
                (_, 0) => sh("touch count"),
                _ => say("done"),
            }
        }));
        world.write(".env", "COLOUR=blue");
        let task = world.json(&["run", "Count the lines", "--verify", "true"])["id"].take();
        teach(&world, create("lines", GOOD));
        let trial = world.spawn(&["skills", "trial", "lines", "--run", task.as_str().unwrap()]);
        wait_until("its command runs", || {
            world.running("86399").iter().any(|it| it.starts_with("sleep"))
        });
        let has_copy = || files_in(&world.home).iter().any(|it| it.ends_with(".env"));
        world.kiroku(&["gc"]).exits(0);
        assert!(has_copy());

        if end == "interrupt" {
            trial.signal(rustix::process::Signal::INT);
            assert_has(&trial.wait().exits(130).stderr, &["cancelled"]);
        } else {
            trial.kill();
            assert_has(&world.kiroku(&["gc", "--dry-run"]).stdout, &["workspaces/"]);
            assert!(has_copy());
        }
        let _server = (end == "serve").then(|| world.serve());
        if end == "gc" {
            assert_has(&world.kiroku(&["gc"]).exits(0).stdout, &["workspaces/"]);
        }
        wait_until("all is gone", || {
            files_in(&world.home.join("trials")).is_empty() && world.running("86399").is_empty()
        });
        assert!(!has_copy(), "{end}");
        assert_eq!(world.json(&["list", "--all"])[0]["status"], "cancelled");
    }
}
