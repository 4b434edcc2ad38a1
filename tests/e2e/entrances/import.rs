//! `import hermes`, on a small home made here.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::world;
use crate::learning::column;
use crate::support::*;

const KEY: &str = "sk-from-the-old-home";

/// It leaves its rows in the write-ahead log, as a Hermes that was killed does.
const DATABASE: &str = r#"
import json, os, sqlite3, sys
db = sqlite3.connect("old/state.db")
db.executescript("""PRAGMA journal_mode=WAL;
CREATE TABLE sessions (id TEXT, source TEXT, user_id TEXT, model TEXT, started_at REAL);
CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id TEXT, role TEXT, content TEXT, tool_calls TEXT,
    tool_call_id TEXT, timestamp REAL, active INTEGER, compacted INTEGER);
INSERT INTO sessions VALUES ('one', 'cli', NULL, 'old-1', 1700000000.5), ('two', 'telegram', '42', NULL, 1700000100), ('void', 'cli', NULL, NULL, 0);""")
calls = json.dumps([{"id": it, "function": {"name": "terminal", "arguments": '{"command": "ls"}'}} for it in "ab"])
parts = "\0json:" + json.dumps([{"type": "text", "text": "写真のキリン " + sys.argv[1]}, {"type": "image_url"}])
db.executemany("INSERT INTO messages VALUES (NULL, ?, ?, ?, ?, ?, 1700000200, ?, ?)", [
    ("one", "user", parts, None, None, 0, 1), ("one", "assistant", "", calls, None, 1, 0), ("one", "tool", "listed", None, "b", 1, 0),
    ("one", "assistant", "A giraffe.", None, None, 1, 0), ("one", "user", "undone", None, None, 0, 0),
    ("two", "assistant", "Unasked.", None, None, 1, 0), ("two", "user", "Unanswered", None, None, 1, 0)])
db.commit()
os._exit(0)
"#;

fn old_home(world: &World) {
    let skill = |name: &str, related: &str| {
        format!(
            "---\nname: {name}\ndescription: About {name}.\nmetadata:\n  hermes:\n    related_skills: [{related}]\n---\nDo it.\n"
        )
    };
    let job = |name: &str, schedule: Value| json!({ "id": "0123", "name": name, "prompt": "Go", "schedule": schedule, "deliver": "local" });
    let jobs = json!({ "jobs": [
        job("Morning digest", json!({ "kind": "cron", "expr": "0 9 * * 1-5" })),
        job("past", json!({ "kind": "once", "run_at": "2001-01-01T00:00:00+09:00" })),
        job("odd", json!({ "kind": "lunar" })),
        { "id": "4567", "name": "disk", "script": "disk.sh", "no_agent": true, "deliver": "origin", "origin": { "platform": "telegram", "chat_id": 42 },
          "schedule": { "kind": "interval", "minutes": 15 }, "repeat": { "times": 10, "completed": 1 } },
    ] });
    let url = world.provider.url();
    let files = [
        ("config.yaml", format!("\u{feff}model:\r\n  default: fake\r\n  base_url: {url}\r\n  api_key: {KEY}\r\nagent: {{ max_turns: '40', persona: x }}\r\ntimezone: Asia/Tokyo\r\nmcp_servers:\r\n  my notes: {{ command: notes, args: [--port, 80], enabled: false, sampling: {{ enabled: true }} }}\r\n  old: {{ url: 'http://127.0.0.1:9', transport: sse }}\r\n")),
        (".env", "export NOTES_TOKEN='a b'\nnonsense\n".to_owned()),
        ("SOUL.md", "Be terse.\n".to_owned()),
        ("skills/ops/release/SKILL.md", skill("release", "")),
        ("skills/ops/tags/SKILL.md", skill("tags", "release")),
        ("skills/stock/SKILL.md", skill("stock", "")),
        ("skills/.archive/dusty/SKILL.md", skill("dusty", "")),
        ("skills/.bundled_manifest", "stock:0\n".to_owned()),
        ("skills/.usage.json", json!({ "release": { "use_count": 3, "created_by": null }, "tags": { "created_by": "agent", "pinned": true } }).to_string()),
        ("memories/MEMORY.md", "Release on Tuesdays.\r\n§\r\n金曜日は休み。\r\n二行目。".to_owned()),
        ("memories/USER.md", "Likes brevity.".to_owned()),
        ("cron/jobs.json", jobs.to_string()),
        ("scripts/disk.sh", "echo 'disk' \"ok\"\n".to_owned()),
        ("plugins/mine/plugin.yaml", String::new()),
    ];
    files.iter().for_each(|(path, text)| world.write(format!("old/{path}"), text));
    Process::start(world.command("/usr/bin/python3").args(["-c", DATABASE, KEY])).wait().exits(0);
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    files_in(folder).into_iter().map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

fn names(items: &Value, result: &str) -> Vec<String> {
    let found = items.as_array().unwrap().iter().filter(|it| it["result"] == result);
    found.map(|it| it["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_home_is_carried_over_once_and_is_only_read() {
    let world = world();
    old_home(&world);
    std::fs::remove_file(world.home.join("config.toml")).unwrap();
    let source = contents(&world.workspace.join("old"));
    let events = || world.json(&["verify"])["events"].take();
    let planned = world.json(&["import", "hermes", "old", "--dry-run"]);
    assert!(
        events() == 0
            && ["config.toml", ".env", "SOUL.md"].iter().all(|it| !world.home.join(it).exists())
    );
    let done = world.json(&["import", "hermes", "old"]);
    assert_eq!(planned, done);
    assert!(world.read(world.home.join("config.toml")).ends_with('\n'));
    assert_eq!(
        names(&done, "left"),
        ["mcp.old", "agent.persona", "line 2", "stock", "past", "odd", "void", "plugins"]
    );
    assert_has(&done.to_string(), &["without its sampling", "does not deliver to telegram:42"]);

    let graph = world.json(&["graph"]);
    assert_eq!(column(&graph["nodes"], "label")[..2], ["release", "tags"]);
    assert_eq!(
        (column(&graph["nodes"], "id").len(), column(&graph["edges"], "kind")),
        (5, vec![json!("related"), json!("mentions")])
    );
    let skill = |name| world.json(&["skills", "show", name]);
    assert_eq!(
        json!([skill("release")["uses"], skill("tags")["pinned"], skill("dusty")["state"]]),
        json!([3, true, "archived"])
    );
    let jobs = world.json(&["cron", "list"]);
    assert_eq!(
        json!([column(&jobs, "status"), jobs[0]["times"], jobs[1]["zone"]]),
        json!([["paused", "paused"], 9, "Asia/Tokyo"])
    );

    let runs = world.json(&["list"]);
    assert_eq!(
        json!([column(&runs, "imported"), runs[0]["user"], runs[1]["answer"]]),
        json!([["Hermes", "Hermes"], "telegram:42", "A giraffe."])
    );
    let (hits, run) = (world.json(&["search", "キリン"]), runs[1]["id"].as_str().unwrap());
    assert!(
        hits[0]["run"] == run && hits[0]["time"].as_str().unwrap().starts_with("2023-11-14"),
        "{hits}"
    );
    assert_has(
        &world.kiroku(&["show", run]).stdout,
        &["from Hermes", "[masked-secret:HERMES_API_KEY]", "listed", "No result was recorded"],
    );
    assert_eq!((world.json(&["search", "undone"]), world.json(&["usage"])), (json!([]), json!([])));

    // What has been removed here stays so.
    world.kiroku(&["cron", "rm", "morning-digest"]).exits(0);
    world
        .kiroku(&["memory", "rm", world.json(&["memory", "list"])[0]["id"].as_str().unwrap()])
        .exits(0);
    world.kiroku(&["rebuild"]).exits(0);
    let before =
        (events(), world.read(world.home.join("config.toml")), world.read(world.home.join(".env")));
    assert_eq!(names(&world.json(&["import", "hermes", "old"]), "added"), [""; 0]);
    assert_eq!(
        (events(), world.read(world.home.join("config.toml")), world.read(world.home.join(".env"))),
        before
    );
    assert_eq!(contents(&world.workspace.join("old")), source);

    assert_eq!(world.json(&["cron", "run", "disk"])["answer"], "disk ok");
    assert_eq!(world.json(&["run", "--continue", run, "more"])["answer"], "heard more.");
    assert_has(world.provider.last().text(), &["Be terse.", "A giraffe.", "Likes brevity."]);
    world.provider.assert_all_valid();
    world.audit();
}

#[test]
fn nothing_of_the_users_is_replaced_and_a_broken_file_spoils_no_other() {
    let world = world();
    old_home(&world);
    world.configure("budget.steps = 7 # mine");
    world.write(world.home.join("SOUL.md"), "Be kind.");
    world.write(world.home.join(".env"), "OPENAI_API_KEY=the-users-own-key");
    world.write("old/.env", "OPENAI_API_KEY=the-key-of-a-proxy");
    world.write("old/config.yaml", world.read("old/config.yaml").replace(KEY, "${OPENAI_API_KEY}"));
    world.write("old/memories/USER.md", "Uses the-key-of-a-proxy");
    world.write(
        world.home.join("skills/tags/SKILL.md"),
        "---\nname: tags\ndescription: Mine.\n---\nMine.\n",
    );
    world.write("old/cron/jobs.json", "{");
    world.write("old/state.db", "no database");
    std::fs::remove_file(world.workspace.join("old/state.db-wal")).unwrap();
    let left = names(&world.json(&["import", "hermes", "old"]), "left").join(" ");
    assert_has(&left, &["model budget.steps", "SOUL.md", "tags", "cron/jobs.json state.db"]);
    assert_has(
        &world.json(&["memory", "list"]).to_string(),
        &["Uses [masked-secret:HERMES_OPENAI_API_KEY]"],
    );
    assert_has(
        &world.read(world.home.join("config.toml")),
        &["budget.steps = 7 # mine", "api_key_env = \"HERMES_OPENAI_API_KEY\""],
    );
    assert_eq!(
        (
            &world.json(&["run", "go"])["model"],
            &world.json(&["skills", "show", "tags"])["description"]
        ),
        (&json!("main"), &json!("Mine."))
    );
    assert_has(&world.kiroku(&["import", "hermes", "."]).exits(2).stderr, &["no home of Hermes's"]);
}
