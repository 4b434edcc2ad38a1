//! The learning graph.

use super::*;

/// Each edge as `source kind target`, by labels; a run as `run`.
fn edges(graph: &Value) -> Vec<String> {
    let name = |id: &Value| {
        let node =
            graph["nodes"].as_array().unwrap().iter().find(|node| node["id"] == *id).unwrap();
        node[if node["kind"] == "run" { "kind" } else { "label" }].as_str().unwrap()
    };
    let all = graph["edges"].as_array().unwrap().iter();
    all.map(|edge| {
        format!(
            "{} {} {}",
            name(&edge["source"]),
            edge["kind"].as_str().unwrap(),
            name(&edge["target"])
        )
    })
    .collect()
}

fn learned() -> World {
    let world = puppet();
    by_hand(&world, "ops/unused/SKILL.md", text_of("unused", "Body"));
    by_hand(
        &world,
        "ops/tags/SKILL.md",
        "---\r\ndescription: Tags\r\nrelated_skills: deploy, unused\r\n---\r\nBody",
    );
    by_hand(&world, "ops/tags/assets/dot.png", PNG);
    act(&world, &[create("deploy", "Run make.")]);
    act(&world, &[view("deploy"), view("tags"), view("debugging"), create("rollback", "Undo.")]);
    world.kiroku(&["rate", "last", "good"]).exits(0);
    world.kiroku(&["memory", "add", "明日は東京でdeploy会議\n二行目"]).exits(0);
    world
}

#[test]
fn it_has_what_was_learned_or_used_and_every_kind_of_edge() {
    let world = learned();
    let expected = [
        "deploy learned_from run",
        "rollback learned_from run",
        "deploy used_in run",
        "tags used_in run",
        "deploy used_together tags",
        "deploy related tags",
        "明日は東京でdeploy会議 mentions deploy",
    ];
    let graph = world.json(&["graph"]);
    assert_eq!(
        (edges(&graph), graph["nodes"].as_array().unwrap().len()),
        (expected.map(str::to_owned).into(), 6)
    );
    assert_eq!(world.json(&["search", "東京"])[0]["kind"], "memory");
    assert_eq!(edges(&world.json(&["graph", "--around", "rollback"])), [expected[1]]);
    assert_eq!(
        world.json(&["graph", "stats"])["nodes"],
        json!({ "skill": 3, "memory": 1, "run": 2 })
    );
    assert_eq!(world.serve().get("/v1/graph").is(200), graph);

    let then = world.json(&["skills", "log", "deploy"])[0]["time"].take();
    world.kiroku(&["skills", "archive", "deploy"]).exits(0);
    assert!(!edges(&world.json(&["graph"])).iter().any(|edge| edge.contains("deploy")));
    let past = world.json(&["graph", "--at", then.as_str().unwrap()]);
    assert_eq!(edges(&past), [expected[0]]);
    assert!(!past.to_string().contains("completed"), "the run had not ended then: {past}");
    assert_has(&world.kiroku(&["graph", "why", "nothing"]).exits(2).stderr, &["no node `nothing`"]);
}

#[test]
fn it_reads_well_in_a_terminal_and_says_why() {
    let world = learned();
    let pages = [&["graph"][..], &["graph", "why", "rollback"], &["graph", "stats"]]
        .map(|it| world.kiroku(it).exits(0).stdout);
    let filters = vec![
        (r"\b[0-9a-f]{8}\b", "[id]"),
        (r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "[time]"),
        (r"\[\[.*…", "[prompt]"),
    ];
    insta::with_settings!({ filters => filters }, { insta::assert_snapshot!(pages.join("\n")) });
}

#[test]
fn a_label_stays_text_in_every_format() {
    let world = puppet();
    world.kiroku(&["memory", "add", "a\"]; b -> c <img> \u{1b}[31m end\\"]).exits(0);
    let export = |format| world.kiroku(&["graph", "--format", format]).exits(0).stdout;
    assert_has(&export("dot"), &[r#"[label="a\"]; b -> c <img> \\u{1b}[31m end\\", shape=note];"#]);
    assert_has(&export("mermaid"), &[r#"n0[/"a#34;#93;#59; b -#62; c #60;img#62; "#]);
    assert!(
        ["text", "json", "dot", "mermaid"].iter().all(|format| !export(format).contains('\u{1b}'))
    );
}

#[test]
fn with_every_projection_and_the_folder_dropped_a_rebuild_gives_the_same() {
    let world = learned();
    act(
        &world,
        &[
            patch("tags", "Body", "Proposed"),
            remember("A note"),
            json!(["skill_manage", { "action": "delete", "name": "rollback" }]),
        ],
    );
    let all = || {
        let commands = [
            "skills list --all",
            "skills stats",
            "skills log deploy",
            "memory list --all",
            "proposals",
            "graph",
            "search deploy",
        ];
        let mut files = files_in(&world.home.join("skills"));
        files.retain(|file| !file.file_name().unwrap().to_string_lossy().starts_with('.'));
        files.sort();
        (
            commands.map(|it| world.json(&it.split(' ').collect::<Vec<_>>())),
            files.into_iter().map(|it| (fs::read(&it).unwrap(), it)).collect::<Vec<_>>(),
        )
    };
    let before = all();
    assert_eq!(before.1.len(), 4);
    let tables =
        ["cards", "passages", "passage_grams", "passage_feed", "runs", "dependencies", "spending"];
    world.sql(&tables.map(|table| format!("DELETE FROM {table};")).concat());
    fs::remove_dir_all(world.home.join("skills")).unwrap();
    world.kiroku(&["rebuild"]).exits(0);
    assert_eq!(all(), before);
    world.audit();
}
