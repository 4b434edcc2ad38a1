//! Every operation, with every kind of principal.

use std::cell::Cell;

use serde_json::{Value, json};

use super::*;

// One letter for each principal: Yes, Forbidden (403) or Hidden (404). With no team: metrics, read, submit,
// admin, and an agent with an admin's token. Of team a: Alice, whose things these are, read, submit and admin.
// Of team b: read, submit and admin.
const READERS: &str = "FYYYY YYYY YYY";
const SEES_IT: &str = "FYHYY YYYY HHH";
const SUBMITTERS: &str = "FFYYY YFYY FYY";
const DIRECTS_IT: &str = "FFHYY YFYY FHH";
const OWNS_IT: &str = "FFHYY YFFY FHH";
const MANAGERS: &str = "FFFYY FFFY FFY";
const MANAGES_IT: &str = "FFFYY FFFY FFH";
const ADMINS: &str = "FFFYY FFFF FFF";
/// It is about something that does not exist.
const ADMINS_ASK: &str = "FFFHH FFFF FFF";
const READS_MEMORY: &str = "FHHYY YHHY HHH";
const CHANGES_MEMORY: &str = "FFHYY YFHY FHH";

/// It is in all that team a has written.
const SECRET: &str = "zebrafish";
const WORKFLOW: &str = "name: zebrafish\nsteps:\n  one:\n    shell: 'false'";

/// Who may, what stands for `{id}`, and the query or the body. `RUN` and its like are Alice's.
#[rustfmt::skip]
fn row(operation: &str) -> (&'static str, &'static str, Value) {
    let nothing = Value::Null;
    match operation {
        "submit_run" => (SUBMITTERS, "", json!({ "prompt": "mine" })),
        "list_runs" | "all_events" | "list_approvals" | "board" | "list_schedules" | "list_skills" | "all_outcomes" | "learning_news" | "list_proposals"
        | "graph" | "graph_stats" | "audit" | "signing_key" | "caller" => (READERS, "", nothing),
        "get_run" | "run_events" | "follow_run" | "run_timeline" | "run_history" | "run_request" | "replay_run" => (SEES_IT, "RUN", nothing),
        "send_message" => (DIRECTS_IT, "RUN", json!({ "prompt": "more" })),
        "run_changes" | "list_files" => (SEES_IT, "RUN", nothing),
        "read_file" => (SEES_IT, "RUN", json!("path=zebrafish")),
        "download_files" | "archive_manifest" => (DIRECTS_IT, "RUN", nothing),
        "undo_run" => (DIRECTS_IT, "RUN", json!({ "to": 9999 })),
        "blame" => (READERS, "", json!("path=zebrafish")),
        "upload_files" => (SUBMITTERS, "", nothing),
        "cancel_run" => (DIRECTS_IT, "RUN", nothing),
        "cancel_runs" | "retry_runs" => (SUBMITTERS, "", json!({ "label": ["no=such"] })),
        "unpark_run" | "send_deliveries" | "export_run" => (MANAGES_IT, "RUN", nothing),
        "fork_run" => (OWNS_IT, "RUN", json!({ "prompt": "again" })),
        "rate_run" => (OWNS_IT, "RUN", json!({ "rating": "good" })),
        "review_run" => (OWNS_IT, "RUN", nothing),
        "answer" => ("FFHYF FFFY FHH", "APPROVAL", json!({ "decision": "approve" })),
        "usage" => (READERS, "", json!("by=user,team,run")),
        "submit_workflow" | "check_workflow" => (MANAGERS, "", json!({ "workflow": "steps:\n  one:\n    shell: 'true'" })),
        "send_signal" => (MANAGERS, "", json!({ "name": "go" })),
        "list_workflows" => (READERS, "", nothing),
        "add_workflow" => (MANAGERS, "", json!({ "workflow": "steps:\n  one:\n    shell: 'true'", "name": "mine" })),
        "get_workflow" | "workflow_history" => (SEES_IT, "STORED", nothing),
        "remove_workflow" => (MANAGES_IT, "STORED", nothing),
        "retry_run" => (DIRECTS_IT, "RUN", nothing),
        "add_schedule" => (MANAGERS, "", json!({ "schedule": "in 9d", "prompt": "later" })),
        "get_schedule" | "schedule_history" => (SEES_IT, "SCHEDULE", nothing),
        "distill_schedule" | "undo_distillation" | "remove_schedule" | "pause_schedule" | "resume_schedule" | "run_schedule" => (MANAGES_IT, "SCHEDULE", nothing),
        "backfill_schedule" => (MANAGES_IT, "SCHEDULE", json!({ "from": "2000-01-01T00:00:00Z", "to": "2100-01-01T00:00:00Z" })),
        "install_skills" => (ADMINS, "", json!({ "source": "/nowhere" })),
        "get_skill" | "skill_history" | "skill_diff" | "skill_outcomes" => (READERS, "shared", nothing),
        "try_skill" => (ADMINS, "shared", json!({})),
        "improve_skill" => ("FFFYF FFFF FFF", "shared", json!({})),
        "change_skill" => (ADMINS, "shared", json!({ "mark": "pinned" })),
        "curate_skills" | "signed_heads" | "list_chats" | "chat_events" | "list_pairings" | "list_mcp_servers" | "mcp_events" | "rebuild" | "collect_garbage" | "unpause" => (ADMINS, "", nothing),
        "list_memories" => (READERS, "", json!("all=true")),
        "add_memory" => (SUBMITTERS, "", json!({ "text": "mine" })),
        "edit_memory" => (CHANGES_MEMORY, "MEMORY", json!({ "text": "zebrafish swim" })),
        "change_memory" => (CHANGES_MEMORY, "MEMORY", json!({ "mark": "restored" })),
        "remove_memory" => (CHANGES_MEMORY, "MEMORY", nothing),
        "memory_history" | "memory_diff" => (READS_MEMORY, "MEMORY", nothing),
        "get_proposal" => (SEES_IT, "PROPOSAL", nothing),
        "decide_proposal" => ("FFFYF FFFF FFH", "PROPOSAL", json!({ "accept": true })),
        "reopen_proposal" => (ADMINS_ASK, "none.1", nothing),
        "unlearn_run" => (ADMINS, "RUN", nothing),
        "search" => (READERS, "", json!("q=zebra")),
        "graph_evidence" => (SEES_IT, "RUN", nothing),
        "diff_runs" => (SEES_IT, "RUN", json!("with=last")),
        "verify" => (SEES_IT, "", json!({ "run": "RUN" })),
        "backtest" => (MANAGERS, "", json!({ "approvals": { "ask": ["*"] } })),
        "recall" => (ADMINS, "", json!({ "source": "RUN" })),
        "forget_run" => (MANAGES_IT, "RUN", json!("dry_run=true")),
        "forget_user" => (MANAGES_IT, "token:alice", json!("dry_run=true")),
        "forget_stream" => (ADMINS, "skill:shared", json!("dry_run=true")),
        "run_command" => (SEES_IT, "", json!({ "text": "/status", "run": "RUN" })),
        "list_connections" => ("FYFYY FFFF FFF", "", nothing),
        "chat_messages" | "unpair" => (ADMINS_ASK, "none", nothing),
        "send_to_chat" => (ADMINS, "", json!({ "chat": "telegram:1", "text": "hello" })),
        "pair" => (ADMINS_ASK, "", json!({ "code": "NONE" })),
        "watch_run" => (ADMINS, "RUN", json!({ "chat": "telegram:1" })),
        "move_work" => (ADMINS, "none", nothing),
        "list_grants" => (ADMINS, "", nothing),
        "revoke_grant" => (ADMINS_ASK, "1", nothing),
        "list_tokens" => (MANAGERS, "", nothing),
        "create_token" => ("FFFYF FFFY FFY", "", json!({ "name": "another", "role": "admin" })),
        "revoke_token" => (MANAGES_IT, "spare", nothing),
        "pause" => (ADMINS, "", nothing),
"status" => ("FYFYY FFFF FFF", "", nothing),
"metrics" => ("YYFYY FFFF FFF", "", nothing),
        "list_tools" => (SUBMITTERS, "", nothing),
        "call_tool" => (ADMINS, "read_file", json!({ "arguments": { "path": "none" } })),
        _ => panic!("say here who may use the operation `{operation}`"),
    }
}

#[test]
fn every_operation_holds_every_principal_to_its_own() {
    let world = world();
    world.configure("mcp_server.expose = ['read_file']");
    std::fs::create_dir_all(world.home.join("skills/shared")).unwrap();
    std::fs::write(
        world.home.join("skills/shared/SKILL.md"),
        "---\nname: shared\ndescription: For all.\n---\nDo it.",
    )
    .unwrap();
    let server = world.serve();
    let (a, b) = (Some("a"), Some("b"));
    #[rustfmt::skip]
    let names = [
        ("metrics", "metrics", None), ("read", "read", None), ("submit", "submit", None), ("root", "admin", None), ("agent", "admin", None),
        ("alice", "submit", a), ("a-read", "read", a), ("a-submit", "submit", a), ("a-admin", "admin", a),
        ("b-read", "read", b), ("b-submit", "submit", b), ("b-admin", "admin", b),
    ];
    let users = names.map(|(name, role, team)| server.user(name, role, team));
    let (alice, lead, skills) = (&users[5], &users[8], Cell::new(0));
    server.user("spare", "read", a);

    let run = text(&alice.run(&order("skill_view", json!({"name": "shared"})))["id"]);
    alice
        .post(
            &format!("/v1/runs/{run}/messages?wait=true"),
            json!({ "prompt": "$ echo zebrafish | tee zebrafish" }),
        )
        .is(200);
    alice.run("$ rm -r zebrafish");
    let memory = text(&alice.post("/v1/memory", json!({ "text": "zebrafish" })).is(201)["id"]);
    // What an operation uses up is made anew for each principal.
    let thing = |name: &str| match name {
        "RUN" => text(&server.wait(&format!("/v1/runs/{run}"))["id"]),
        "MEMORY" => memory.clone(),
        "APPROVAL" => text(&alice.run("$ rm -r zebrafish")["approvals"][0]["id"]),
        "STORED" => {
            let answer = lead.post("/v1/stored-workflows", json!({ "workflow": WORKFLOW }));
            text(&serde_json::from_str::<Value>(&answer.text).unwrap()["id"]).replace('/', "%2F")
        }
        "SCHEDULE" => {
            let new = json!({ "name": "nightly", "replace": true, "schedule": "in 9d", "prompt": SECRET });
            text(&lead.post("/v1/schedules", new).is(201)["id"]).replace('/', "%2F")
        }
        "PROPOSAL" => {
            let name = format!("s{}", skills.replace(skills.get() + 1));
            let content = format!("---\nname: {name}\ndescription: New.\n---\nDo it.");
            alice.run(&order(
                "skill_manage",
                json!({ "action": "create", "name": name, "content": content }),
            ));
            name
        }
        other => other.to_owned(),
    };
    for kind in ["WORKFLOW", "SCHEDULE", "PROPOSAL"] {
        thing(kind);
    }

    let mut wrong = vec![];
    for operation in kiroku_api::operations() {
        let (expected, id, given) = row(operation.name);
        let mut found = String::new();
        for ((name, role, team), user) in names.iter().zip(&users) {
            let path = operation.path.replace("{id}", &thing(id));
            let method = operation.method.parse().unwrap();
            let request = match &given {
                Value::Null => user.request(method, &path),
                Value::String(query) => user.request(method, &format!("{path}?{query}")),
                body => user.request(method, &path).body(body.to_string().replace("RUN", &run)),
            };
            let answer =
                send(if *name == "agent" { request.header("Kiroku-Agent", "1") } else { request });
            found.push(match answer.status {
                403 => 'F',
                404 => 'H',
                200 | 201 | 409 | 422 => 'Y',
                status => panic!("{} gives {name} {status}: {}", operation.name, answer.text),
            });
            let is_outsider = *team == b || (team.is_none() && *role == "submit");
            for word in
                [SECRET, "alice", &run].iter().filter(|_| is_outsider && answer.status < 400)
            {
                assert!(
                    !answer.text.contains(word),
                    "{} shows {name} `{word}`: {}",
                    operation.name,
                    answer.text
                );
            }
        }
        if found != expected.replace(' ', "") {
            wrong.push(format!("{}: expected {expected}, found {found}", operation.name));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
