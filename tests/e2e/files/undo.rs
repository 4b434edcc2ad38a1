//! What is undone and rewound, and whose a change is.

use serde_json::json;

use super::changes;
use crate::queue::obedient;
use crate::support::*;

#[test]
fn uncommitted_work_that_git_has_thrown_away_comes_back_and_the_patch_applies() {
    let world = obedient();
    let shell = |script: &str| {
        Process::start(world.command("sh").args(["-ec", script])).wait().exits(0).stdout
    };
    shell(
        "git init -q; printf 'old\\r\\n' > 'a file'; git add -A; git -c user.name=a -c user.email=a@b commit -qm first; printf 'work\\r\\nmore' > 'a file'; echo notes > notes.txt",
    );
    world.kiroku(&["run", "git checkout -- 'a file'; rm -f *.txt; echo new > new"]).exits(0);
    let shown = world.kiroku(&["show", "last"]).stdout;
    let version = world
        .events("last")
        .into_iter()
        .find(|it| it["kind"] == "tool.finished")
        .unwrap()["version"]
        .to_string();
    assert_has(&shown, &[&format!("version {version}"), "modified a file", "deleted  notes.txt"]);
    assert_eq!(world.json(&["undo", "last", "--to", &version]), json!([]));
    world.write(
        world.user.join("patch"),
        world.kiroku(&["changes", "last", "--patch"]).exits(0).stdout,
    );
    world.kiroku(&["undo", "last"]).exits(0);
    assert_eq!([world.read("a file"), world.read("notes.txt")], ["work\r\nmore", "notes\n"]);
    assert_eq!(shell("git apply ~/patch; git status --porcelain"), "?? new\n");
    assert_eq!(world.json(&["blame", "notes.txt"])[0]["call"], json!(null));
}

#[test]
fn what_git_tracks_is_captured_though_a_rule_ignores_it() {
    let world = obedient();
    let paths = ["kept.log", "build/kept", "build/made", "build.log"];
    world.write(".gitignore", "*.log\nbuild\n");
    paths.iter().for_each(|path| world.write(path, "work"));
    let track = "git init -q; git add -f kept.log build/kept";
    Process::start(world.command("sh").args(["-ec", track])).wait().exits(0);
    world.kiroku(&["run", "for f in *.log build/*; do echo lost > $f; done"]).exits(0);
    world.kiroku(&["undo", "last"]).exits(0);
    assert_eq!(paths.map(|it| world.read(it)), ["work", "work", "lost\n", "lost\n"]);
}

#[test]
fn a_fork_is_rewound_or_else_its_model_is_told() {
    let world = obedient();
    [(".gitignore", "deps"), ("deps/lib", "ignored\n"), (".git/HEAD", "head\n")]
        .iter()
        .for_each(|(path, text)| world.write(path, text));
    let run = world.json(&["run", "echo one > f"]);
    let (id, at) = (run["id"].as_str().unwrap(), run["version"].to_string());
    world.kiroku(&["run", "--continue", id, "echo two > f; echo two > later"]).exits(0);
    let is_told =
        || world.provider.last().texts("system").concat().contains("the files are not rewound");

    let fork = world.json(&[
        "fork",
        id,
        "--at",
        &at,
        "--rewind",
        "cat f deps/lib .git/HEAD later; echo fork > f",
    ]);
    assert_has(
        world.provider.results().last().unwrap(),
        &["one\nignored\nhead\n", "later: No such file"],
    );
    assert_eq!(
        [world.read(format!("{}/f", fork["workspace"].as_str().unwrap())), world.read("f")],
        ["fork\n", "two\n"]
    );
    assert!(!is_told());
    assert_eq!(changes(&world.json(&["changes", "last"])), ["modified f"]);
    world.json(&["fork", id, "--at", &at, "true"]);
    assert!(is_told());
    world.json(&["fork", id, "true"]);
    assert!(!is_told());
    world.audit();
}

#[test]
fn where_runs_overlap_it_is_uncertain_and_undo_takes_no_others_work() {
    let world = obedient();
    world.write(".gitignore", "gate*");
    let slow = world.spawn(&["run", "--json", &format!("{}; echo slow > slow", gated("gate"))]);
    world.wait_for("gate.reached");
    assert_has(&world.kiroku(&["run", "echo quick > quick"]).exits(0).stderr, &["uncertain"]);
    world.write("gate", "");
    let slow = slow.wait().exits(0).json()["id"].as_str().unwrap().to_owned();
    assert_has(
        &world.kiroku(&["changes", &slow]).stdout,
        &["quick  (uncertain: another run", "slow  (uncertain"],
    );
    assert_has(&world.kiroku(&["blame", "quick"]).stdout, &["(uncertain)"]);
    assert_has(&world.kiroku(&["undo", &slow]).exits(1).stderr, &["left quick: it is uncertain"]);
    assert!(world.has("quick") && !world.has("slow"));
    assert!(!world.kiroku(&["run", "echo alone > alone"]).exits(0).stderr.contains("uncertain"));
}

#[test]
fn a_run_that_only_reads_takes_no_snapshot_and_one_that_changes_nothing_only_one() {
    let world = World::scripted(vec![
        call("search_files", json!({ "pattern": "x" })),
        say("read"),
        sh("true"),
        sh("true"),
    ]);
    world.write("f", "x");
    world.kiroku(&["run", "read"]).exits(0);
    assert_eq!(world.json(&["changes", "last"]), json!([]));
    assert!(!world.home.join("kiroku.db-files").exists());
    assert_has(&world.kiroku(&["files", "last"]).exits(2).stderr, &["no call that could write"]);
    world.kiroku(&["run", "--continue", "last", "run"]).exits(0);
    assert_eq!([world.count_events("snapshot.taken"), world.count_events("files.changed")], [1, 0]);
}

#[test]
fn the_chat_shows_the_diff_and_undoes_turn_by_turn() {
    let world = obedient();
    let server = world.serve();
    let run = server.wait(&server.submit_in(&world, "echo one > f"))["id"].clone();
    server
        .post(
            &format!("/v1/runs/{}/messages?wait=true", run.as_str().unwrap()),
            json!({ "prompt": "echo two > f" }),
        )
        .is(200);
    let type_in = |text: &str| {
        server.post("/v1/commands", json!({ "text": text, "run": run })).is(200)["text"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert_has(&type_in("/diff"), &["1 added", "+two"]);
    assert_has(&type_in("/undo it"), &["Nothing is undone"]);
    for (said, left) in [("modified f", "one\n"), ("added f", ""), ("no change to undo", "")] {
        assert_has(&type_in("/undo"), &[said]);
        assert_eq!(world.read("f"), left);
    }
}
