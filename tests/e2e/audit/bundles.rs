use std::fs;

use serde_json::{Value, json};

use super::{id_of, run_in_shell};
use crate::learning::{act, column, last_run, puppet};
use crate::support::*;

/// A fork with a subagent, whose parent has gone on since. Returns the fork.
fn exported(world: &World) -> String {
    act(world, &[run_in_shell("seq 400")]);
    let parent = last_run(world);
    let task = json!([["delegate_task", { "goal": "a child's errand" }]]).to_string();
    let fork = id_of(&world.json(&["fork", &parent, &task]));
    world.kiroku(&["run", "--continue", &parent, "later and private"]).exits(0);
    world.kiroku(&["export", &fork, "-o", "run.kiroku"]).exits(0);
    fork
}

#[test]
fn a_bundle_verifies_and_replays_on_another_machine() {
    let (world, elsewhere) = (puppet(), puppet());
    let fork = exported(&world);
    let key = world.kiroku(&["key"]).exits(0).stdout.trim().to_owned();
    elsewhere
        .write("run.kiroku", format!("\u{feff}{}", world.read("run.kiroku").replace('\n', "\r\n")));

    let report = elsewhere.json(&["verify", "--bundle", "run.kiroku", "--key", &key]);
    assert_eq!((&report["streams"], &report["signer"]), (&json!(3), &json!(key)));
    assert_has(
        &elsewhere.kiroku(&["verify", "--bundle", "run.kiroku"]).exits(0).stdout,
        &["intact", &key],
    );
    assert_eq!(
        column(&elsewhere.json(&["replay", "--bundle", "run.kiroku"])["requests"], "result"),
        ["exact", "exact"]
    );
    let request =
        elsewhere.kiroku(&["replay", "--bundle", "run.kiroku", "--request", "2"]).exits(0).stdout;
    assert!(world.provider.requests().iter().any(|it| it.text() == request));
    let run = world.json(&["show", &fork]);
    elsewhere
        .kiroku(&["replay", run["children"][0].as_str().unwrap(), "--bundle", "run.kiroku"])
        .exits(0);
    let parent = elsewhere
        .kiroku(&["show", run["parent"].as_str().unwrap(), "--bundle", "run.kiroku"])
        .exits(0)
        .stdout;
    assert!(
        parent.contains("seq 400")
            && !parent.contains("private")
            && !elsewhere.home.join("kiroku.db").exists()
    );

    let other_key = elsewhere.kiroku(&["key"]).stdout;
    assert_has(
        &elsewhere
            .kiroku(&["verify", "--bundle", "run.kiroku", "--key", &other_key])
            .exits(1)
            .stderr,
        &["signed by", &key],
    );
    let database = world.home.join("kiroku.db");
    world.kiroku(&["export", "last", "-o", database.to_str().unwrap()]).exits(2);
    let seed = fs::read_to_string(world.home.join("signing.key")).unwrap();
    let results =
        act(&world, &[run_in_shell(&format!("cat '{}/signing.key'", world.home.display()))]);
    assert!(!results[0].contains(seed.trim()));
}

#[test]
fn every_change_to_a_bundle_is_caught() {
    let world = puppet();
    exported(&world);
    let lines: Vec<String> = world.read("run.kiroku").lines().map(str::to_owned).collect();
    let last_event = lines.iter().rposition(|it| it.starts_with("{\"event\"")).unwrap();
    for seed in 0..120 {
        let (mut random, mut changed) = (fastrand::Rng::with_seed(seed), lines.clone());
        let (any, event) = (random.usize(..lines.len()), random.usize(1..=last_event));
        let mut row: Value = serde_json::from_str(&lines[event]).unwrap();
        match seed % 6 {
            0 => {
                let mut letters: Vec<char> = lines[any].chars().collect();
                let at = random.usize(..letters.len());
                letters[at] = std::iter::repeat_with(|| random.alphanumeric())
                    .find(|it| *it != letters[at])
                    .unwrap();
                changed[any] = letters.into_iter().collect();
            }
            1 => _ = changed.remove(any),
            2 => changed.swap(event, (event + random.usize(1..lines.len())) % lines.len()),
            3 => changed.truncate(any),
            4 => {
                row["event"]["version"] = json!(random.u32(1..30));
                changed.insert(random.usize(event..=lines.len()), row.to_string());
            }
            _ => {
                let forged = [
                    ("time", json!(1)),
                    ("actor", json!("user:eve")),
                    ("kind", json!("run.rated")),
                    ("facts", json!("{ }")),
                    ("content", json!("e30=")),
                ];
                let (field, value) = random.choice(forged).unwrap();
                row["event"][field] = value;
                changed[event] = row.to_string();
            }
        }
        world.write("changed", changed.join("\n"));
        let output = world.kiroku(&["verify", "--bundle", "changed"]);
        assert_eq!(output.code, Some(1), "seed {seed}: {}{}", output.stdout, output.stderr);
        if seed % 6 == 5 {
            assert_has(
                &output.stdout,
                &[&format!(
                    "{}, version {}:",
                    row["event"]["stream"].as_str().unwrap(),
                    row["event"]["version"]
                )],
            );
        }
    }
    world.kiroku(&["replay", "--bundle", "changed"]).exits(1);
    world.write("changed", lines.join("\n"));
    world.kiroku(&["verify", "--bundle", "changed"]).exits(0);
}

#[test]
fn signed_heads_catch_what_a_chain_alone_cannot() {
    let world = puppet();
    let [rewritten, cut, removed, grown] = [(); 4].map(|()| id_of(&world.json(&["run", "go"])));
    let rewind = |run: &str| {
        world.sql(&format!(
            "DELETE FROM events WHERE stream = '{run}' AND kind = 'run.rated';
             UPDATE streams SET (version, hash) = (SELECT version, hash FROM events WHERE stream = '{run}' ORDER BY version DESC) WHERE stream = '{run}'"
        ))
    };
    for run in [&rewritten, &cut] {
        world.kiroku(&["rate", run, "bad"]).exits(0);
    }
    world.kiroku(&["heads", "-o", "heads"]).exits(0);
    world.kiroku(&["run", "--continue", &grown, "more"]).exits(0);
    world.kiroku(&["verify", "--heads", "heads"]).exits(0);

    [&rewritten, &cut].into_iter().for_each(|run| rewind(run));
    world.kiroku(&["rate", &rewritten, "good"]).exits(0);
    world.sql(&format!("DELETE FROM events WHERE stream = '{removed}'; DELETE FROM streams WHERE stream = '{removed}'; DELETE FROM runs WHERE id = '{removed}'"));
    world.kiroku(&["verify"]).exits(0);
    let damage =
        world.kiroku(&["verify", "--heads", "heads", "--json"]).exits(1).json()["damage"].clone();
    assert_eq!(column(&damage, "stream"), [rewritten, cut, removed]);
    assert_has(
        &damage.to_string(),
        &[
            "not the one that was signed",
            "the event was signed, and is gone",
            "the stream was signed",
        ],
    );

    world.sql("UPDATE events SET actor = 'user:eve' WHERE version = 1");
    assert_has(&world.kiroku(&["heads"]).exits(1).stderr, &["nothing was signed"]);
    world.kiroku(&["export", &grown]).exits(1);
}

#[test]
fn markdown_keeps_text_in_its_fence_and_chat_lines_pair_their_calls() {
    let world = World::scripted(vec![sh("printf '```\\n<script>\\033[2J'"), say("done")]);
    world.kiroku(&["run", "go"]).exits(0);
    world.kiroku(&["export", "last", "-o", "run.md"]).exits(0);
    let page = world.read("run.md");
    assert_has(&page, &["# Run ", "````text\n```\n<script>", "## Reply"]);
    assert!(!page.contains('\u{1b}'));

    let line = world.kiroku(&["export", "last", "--format", "chat"]).exits(0).json();
    let (messages, sent) = (&line["messages"], world.provider.last().json);
    assert_eq!(column(messages, "role"), ["system", "user", "assistant", "tool", "assistant"]);
    assert_eq!(
        (&messages[0], &line["tools"], &messages[2]["tool_calls"][0]["id"]),
        (&sent["messages"][0], &sent["tools"], &messages[3]["tool_call_id"])
    );
}
