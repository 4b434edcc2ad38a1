use serde_json::{Value, json};

use super::run_in_shell;
use crate::learning::{act, column, puppet, remember};
use crate::support::*;

#[test]
fn one_command_says_what_ran_where_and_who_approved_it() {
    let mut world = puppet();
    world.configure("approvals.ask = ['touch *']\napprovals.deny = ['reboot']\nnode.machine = 'alpha'\nexecutors.other.kind = 'local'");
    world.set("USER", "ana");
    let commands = ["true", "touch a", "touch b", "reboot", "exit 3"].map(run_in_shell);
    world.kiroku(&["run", &json!(commands).to_string()]).exits(3);
    let request = world.json(&["approvals"])[0]["id"].as_str().unwrap().to_owned();
    world.kiroku(&["approve", &request, "--always"]).exits(0);
    world.kiroku(&["resume"]).exits(0);
    world
        .kiroku(&["run", "--executor", "other", &json!([run_in_shell("pwd")]).to_string()])
        .exits(0);

    let audit =
        |flags: &[&str], field: &str| column(&world.json(&[&["audit"], flags].concat()), field);
    let ran =
        ["--kind", "tool.dispatched", "--host", "alpha", "--executor", "local", "--since", "7d"];
    assert_eq!(audit(&ran, "text"), ["true", "touch a", "touch b", "exit 3"]);
    assert_eq!(
        audit(&ran, "decided_by"),
        [Value::Null, json!("user:ana"), json!("user:ana"), Value::Null]
    );
    assert_eq!(audit(&["--kind", "*.finished", "--outcome", "denied"], "text"), ["reboot"]);
    assert_eq!(
        audit(&["--tool", "term*", "--executor", "other"], "kind"),
        ["tool.dispatched", "tool.finished"]
    );
    assert_eq!(audit(&["--actor", "user:*", "--kind", "approval.*"], "text"), ["touch a"]);
    assert_eq!(audit(&["--run", "last", "--limit", "2"], "version"), [1, 2]);
    for nothing in
        [["--host", "beta"], ["--until", "1h"], ["--since", "2999-01-01"], ["--kind", "tool_%*"]]
    {
        assert_eq!(audit(&nothing, "kind").len(), 0, "{nothing:?}");
    }
    assert_has(
        &world.kiroku(&[&["audit"], &ran[..]].concat()).exits(0).stdout,
        &["APPROVED BY", "always, by user:ana"],
    );
    assert_has(&world.kiroku(&["audit", "--since", "soon"]).exits(2).stderr, &["such as 7d"]);
}

#[test]
fn recorded_text_is_neither_a_formula_nor_a_control_sequence() {
    let world = World::new(Provider::new(|_| say("\u{1b}]0;owned\u{7}\u{9b}2J")));
    let prompts =
        ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "a;=1", "a\n=1", "\"=1\""];
    for prompt in prompts {
        world.kiroku(&["run", "--", prompt]).exits(0);
    }
    for form in ["text", "json", "jsonl", "csv"] {
        let printed = world.kiroku(&["audit", "--format", form]).exits(0).stdout;
        assert!(
            printed.contains("owned")
                && !printed.contains(|it: char| it.is_control() && !"\n\t".contains(it)),
            "{form}"
        );
    }
    let table =
        world.kiroku(&["audit", "--format", "csv", "--kind", "message.queued"]).exits(0).stdout;
    let rows: Vec<_> =
        csv::Reader::from_reader(table.as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!((rows.len(), &rows[0][13]), (prompts.len(), "'=1+1"));
    for cell in rows.iter().flatten().flat_map(|cell| cell.split([';', '\t', '\n'])) {
        assert!(!cell.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']), "{cell:?}");
    }
}

#[test]
fn the_routes_page_and_keep_to_their_roles() {
    let mut world = puppet();
    let database = Postgres::start();
    world.set("KIROKU_DATABASE_URL", &database.url);
    act(&world, &[run_in_shell("true"), remember("The owner likes tea.")]);
    let (server, last) = (world.serve(), "/v1/runs/last");
    let token = server.post("/v1/tokens", json!({ "name": "guest", "role": "submit" })).is(201);
    let guest = |method, path: &str| {
        send(server.request(method, path).bearer_auth(token["token"].as_str().unwrap()))
    };

    let first = server.get("/v1/audit?kind=tool.*&since=2020-01-01T00:00:00Z&limit=3");
    assert_eq!(column(&first.is(200), "tool"), ["terminal", "terminal", "memory"]);
    assert_eq!(column(&server.get(&first.next_page().unwrap()).is(200), "kind"), ["tool.finished"]);
    assert_eq!(column(&server.get("/v1/audit?kind=lesson.*").is(200), "actor"), ["model"]);
    assert_eq!(guest(reqwest::Method::GET, "/v1/audit?kind=lesson.*").is(200), json!([]));
    guest(reqwest::Method::POST, &format!("{last}/fork")).is(404);
    guest(reqwest::Method::DELETE, last).is(403);

    let fork = server.post(&format!("{last}/fork?wait=true"), json!({ "prompt": "again" })).is(200);
    assert_has(&format!("{} {}", fork["status"], fork["notes"]), &["completed", "not rewound"]);
    let parent = format!("/v1/runs/{}", fork["parent"].as_str().unwrap());
    assert_eq!(
        server.get(&format!("{parent}/diff?with=last")).is(200)["sides"][1]["remarks"][0]["text"],
        "again"
    );
    assert_eq!(
        server.post("/v1/backtest", json!({ "approvals": { "deny": ["true"] } })).is(200)["findings"]
            [0]["would_be"],
        "refused"
    );
    assert_eq!(
        server.post("/v1/recall", json!({ "source": fork["parent"] })).is(200)["lessons"][0]["remedy"]
            ["kind"],
        "quarantine"
    );
    world.write("bundle", server.get(&format!("{last}/export")).text);
    world.write("heads", server.get("/v1/heads").text);
    world.kiroku(&["replay", "--bundle", "bundle"]).exits(0);
    assert_eq!(
        send(server.admin(reqwest::Method::DELETE, &parent)).is(200)["runs"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    world.kiroku(&["verify", "--heads", "heads"]).exits(0);
}
