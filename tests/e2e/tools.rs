//! The registry: toolsets, long results, and tools on demand.

use serde_json::json;

use crate::mcp::with_mock;
use crate::support::*;

#[test]
fn a_run_has_only_its_toolsets_in_every_turn() {
    let (world, mock) = with_mock(vec![sh("touch made")], &[], "");
    world.kiroku(&["run", "go", "--toolsets", "file"]).exits(0);
    world.kiroku(&["run", "more", "--continue", "last"]).exits(0);
    assert_eq!(world.provider.last().tools(), ["patch", "read_file", "search_files", "write_file"]);
    assert!(!world.has("made") && mock.heard("initialize").is_empty());
    assert_has(&world.kiroku(&["run", "go", "--toolsets", "files"]).exits(2).stderr, &["`file`"]);

    world.configure("tools.toolsets = ['clarify']");
    world.kiroku(&["run", "go"]).exits(0);
    assert_eq!(world.provider.last().tools(), ["clarify"]);
    assert_has(&world.kiroku(&["tools"]).stdout, &["`tools.toolsets` has only clarify"]);
    world.audit();
}

#[test]
fn a_long_result_is_kept_whole_and_read_in_pages() {
    let whole = format!("{}the end", "日本語 ".repeat(12_000));
    let sent = json!({ "content": [{ "type": "text", "text": whole }] });
    let world = World::new(Provider::new(move |request| {
        let Some(last) = request.texts("tool").pop() else {
            return call("mcp__mock__raw", sent.clone());
        };
        match last.rsplit_once("offset ") {
            Some((_, offset)) => {
                let offset: u32 = offset.trim_end_matches(".]").parse().unwrap();
                call("read_result", json!({ "call": 1, "offset": offset }))
            }
            None => say("done"),
        }
    }));
    world.configure(&Mock::new(&world, "mock").stdio(&[]));
    let pages = world.results();
    assert!(pages.len() > 1);
    assert!(
        pages.iter().map(|page| page.split("\n[This is").next().unwrap()).collect::<String>()
            == whole
    );
    assert_eq!(world.provider.requests()[0].tools(), world.provider.last().tools());
    world.audit();
}

#[test]
fn tools_that_would_crowd_the_context_are_found_and_loaded_on_demand() {
    let (world, mock) = with_mock(
        vec![
            call("tool_search", json!({ "query": "water the ferns", "limit": 1 })),
            call("mcp__mock__t_217", json!({})),
        ],
        &[],
        "",
    );
    let tool = |number| {
        let about =
            if number == 217 { "Give a fern water." } else { "Do one of the many dull things. " };
        json!({ "name": format!("t_{number}"), "description": about.repeat(8), "inputSchema": { "type": "object" } })
    };
    mock.offer((0..400).map(tool).collect());
    assert_eq!(world.results()[1], "t_217 got {}");
    let requests = world.provider.requests();
    let foreign = |step: usize| {
        requests[step].tools().into_iter().filter(|it| it.starts_with("mcp__")).collect::<Vec<_>>()
    };
    assert_eq!((foreign(0), foreign(2)), (vec![], vec!["mcp__mock__t_217"]));
    world.audit();
}

#[test]
fn too_many_tools_are_loaded_on_demand_however_small_they_are() {
    for (count, is_offered) in [(100, true), (129, false)] {
        let (world, mock) = with_mock(vec![], &[], "models.main.context_window = 1_000_000");
        mock.offer((0..count).map(|number| json!({ "name": format!("t_{number}") })).collect());
        world.kiroku(&["run", "go"]).exits(0);
        let request = world.provider.last();
        assert!(request.tools().len() <= 128);
        assert_eq!(request.tools().contains(&"mcp__mock__t_7"), is_offered);
    }
}

#[test]
fn a_rare_tool_is_offered_once_it_is_searched_for_or_its_toolset_is_named() {
    let world = World::scripted(vec![call(
        "tool_search",
        json!({ "query": "schedule a prompt", "limit": 1 }),
    )]);
    world.kiroku(&["run", "go"]).exits(0);
    let requests = world.provider.requests();
    assert_has(requests[0].text(), &["It has browser, cronjob, execute_code, kanban."]);
    assert_eq!([0, 1].map(|step| requests[step].tools().contains(&"cronjob")), [false, true]);
    world.audit();

    world.kiroku(&["run", "go", "--toolsets", "cronjob"]).exits(0);
    assert_eq!(world.provider.last().tools(), ["cronjob"]);
}

#[test]
fn the_rules_hold_for_a_servers_tools_too() {
    let calls = Reply::Call(vec![("mcp__mock__die", json!({})), ("mcp__mock__echo", json!({}))]);
    let (world, mock) =
        with_mock(vec![calls], &[], "approvals.ask = ['mcp__*']\napprovals.deny = ['*die']");
    world.kiroku(&["run", "go"]).exits(3);
    assert_eq!(mock.calls(), [""; 0]);
    world.kiroku(&["approve", "last"]).exits(0);
    world.kiroku(&["resume"]).exits(0);
    assert_eq!(mock.calls(), ["echo"]);
}

#[test]
fn the_todo_list_is_merged_by_id_and_outlasts_the_process() {
    let todo = |arguments| ("todo", arguments);
    let world = World::scripted(vec![
        Reply::Call(vec![
            todo(
                json!({ "todos": [{ "id": "a", "content": "plan", "status": "in_progress" }, { "content": "do", "status": null }] }),
            ),
            todo(json!({ "todos": [{ "id": "a", "status": "completed" }], "merge": true })),
            todo(json!({ "todos": [{ "id": "new" }], "merge": true })),
        ]),
        say("later"),
        call("todo", json!({})),
    ]);
    assert_has(&world.results()[2], &["needs its `content`"]);
    world.kiroku(&["run", "--continue", "last", "more"]).exits(0);
    assert_eq!(world.provider.results()[3], "a [completed] plan\n1 [pending] do");
}

#[test]
fn a_script_reaches_python_as_it_is_and_obeys_the_rules_for_commands() {
    let code = "import sys\nprint('''$(touch no) `x` \\\\ 語\nEOF\n''')\nsys.exit(3)";
    let world = World::scripted(vec![call("execute_code", json!({ "code": code }))]);
    assert_has(&world.results()[0], &["$(touch no) `x` \\ 語\nEOF\n", "3]"]);
    assert!(!world.has("no"));
    world.configure("approvals.deny = ['terminal']");
    assert_has(&world.results()[0], &["forbids it"]);
}

#[test]
fn a_patch_cannot_take_a_file_past_the_size_that_can_be_read_back() {
    let patch = json!({ "path": "full", "old_string": "x", "new_string": "xy" });
    let (world, full) =
        (World::scripted(vec![call("patch", patch)]), "x".to_owned() + &"-".repeat((16 << 20) - 1));
    world.write("full", &full);
    assert_has(&world.results()[0], &["it would be larger than 16 MiB"]);
    assert!(world.read("full") == full);
}

#[test]
fn a_search_gives_context_or_names_or_counts() {
    let searches = [
        json!({ "pattern": "x", "context": 1 }),
        json!({ "pattern": "x", "context": 1, "limit": 2 }),
        json!({ "pattern": "x", "output_mode": "files_only", "context": 0 }),
        json!({ "pattern": "x", "output_mode": "count" }),
        json!({ "pattern": "y", "context": 1_000_000 }),
    ];
    let world = World::scripted(vec![Reply::Call(searches.map(|it| ("search_files", it)).into())]);
    world.write("a", "1\nx\nx x\n4\n5\n6\nx\n");
    world.write("b", "x\r\n2");
    world.write("c", format!("{}\n", "-".repeat(500)).repeat(200) + "y");
    let results = world.results();
    assert_eq!(
        results[..4],
        [
            "a-1-1\na:2:x\na:3:x x\na-4-4\n--\na-6-6\na:7:x\n--\nb:1:x\nb-2-2",
            "a-1-1\na:2:x\na:3:x x\na-4-4\n[Stopped at 2 results. Narrow the search.]",
            "a\nb",
            "a:3\nb:1",
        ]
    );
    assert!(results[4].ends_with("\nc:201:y") && results[4].len() <= 30_000);
}

#[test]
fn a_patch_shows_its_change_within_a_limit_and_with_no_secret() {
    let patch = |old| {
        call(
            "patch",
            json!({ "path": "a", "old_string": old, "new_string": "new", "replace_all": true }),
        )
    };
    let mut world = World::scripted(vec![patch("old"), patch("line")]);
    world.set("TAVILY_API_KEY", "the-key-for-search");
    let lines = "line\n".repeat(5000);
    world.write("a", format!("{lines}{}the-key-for-search\nold\n", "-".repeat(390)));
    let results = world.results();
    assert_has(&results[0], &["@@ -4999,4 +4999,4 @@\n line\n line\n", "\n-old\n+new"]);
    assert!(!results[0].contains("the-key"), "{}", results[0]);
    assert!(results[1].ends_with("but not shown.]") && results[1].len() < 4500);
    assert!(!world.read("a").contains("line"));
}

#[test]
fn an_argument_with_a_name_that_providers_refuse_is_renamed_and_named_back() {
    let shown =
        json!({ "filter": "a", "rows": [{ "ids": [1] }], "free": { "filter": 1, "ids": 2 } });
    let real =
        json!({ "$filter": "a", "rows": [{ "ids[]": [1] }], "free": { "filter": 1, "ids": 2 } });
    let twice = json!({ "filter": "a", "$filter": "b" });
    let calls = [shown, real.clone(), twice].map(|it| ("mcp__mock__find", it));
    let (world, mock) = with_mock(vec![Reply::Call(calls.into())], &[], "");
    let row = json!({ "properties": { "ids[]": { "type": "array" } }, "required": ["ids[]"] });
    let schema = json!({
        "type": "object",
        "properties": {
            "$filter": { "type": "string" },
            "rows": { "items": { "anyOf": [{ "$ref": "#/$defs/row" }, { "type": "string" }] } },
            "free": { "type": "object" },
        },
        "required": ["$filter"],
        "$defs": { "row": row },
    });
    mock.offer(json!([{ "name": "find", "inputSchema": schema }]));
    assert_has(&world.results()[2], &["given twice"]);
    let heard: Vec<_> =
        mock.heard("tools/call").iter().map(|it| it["params"]["arguments"].clone()).collect();
    assert_eq!(heard, [real.clone(), real]);
    let tools = world.provider.last().json["tools"].to_string();
    assert!(!tools.contains("\"$filter\"") && !tools.contains("\"ids[]\""), "{tools}");
    assert_has(&tools, &["stands for `$filter`", r#""required":["ids"]"#]);
    world.audit();
}
