//! Servers that are odd, and still of use.

use super::*;

fn named(names: &[&str]) -> Value {
    names.iter().map(|name| json!({ "name": name, "inputSchema": { "type": "object" } })).collect()
}

fn offered(world: &World) -> Vec<String> {
    let request = world.provider.last();
    request
        .tools()
        .iter()
        .filter_map(|it| it.strip_prefix("mcp__mock__"))
        .map(str::to_owned)
        .collect()
}

#[test]
fn schemas_that_providers_refuse_are_translated_and_only_a_broken_one_is_set_aside() {
    let (world, mock) = with_mock(
        vec![Reply::Call(vec![
            ("mcp__mock__patterns", json!({ "x1": "text" })),
            ("mcp__mock__patterns", json!({ "x1": 1 })),
            ("mcp__mock__either", json!({})),
            ("mcp__mock__either", json!({ "list": [1], "id": 7 })),
        ])],
        &[],
        "",
    );
    let tool = |name: &str, schema: Value| json!({ "name": name, "inputSchema": schema });
    mock.offer(json!([
        tool(
            "patterns",
            json!({ "type": "object", "patternProperties": { "^x": { "type": "integer" } } })
        ),
        tool(
            "either",
            json!({ "anyOf": [
            { "properties": { "id": { "type": ["string", "number"] } }, "required": ["id"] },
            { "properties": { "list": { "type": "array" } }, "required": ["list"] },
        ] })
        ),
        tool(
            "tree",
            json!({ "properties": { "children": { "type": "array", "items": { "$ref": "#" } } } })
        ),
        tool("endless", json!({ "$ref": "#" })),
        tool("remote", json!({ "properties": { "a": { "$ref": "file:///nothing.json" } } })),
        tool("malformed", json!("object")),
    ]));
    let results = world.results();
    assert_eq!(offered(&world), ["either", "patterns", "tree"]);
    assert_eq!(mock.calls(), ["patterns", "either"], "calls are checked against the original");
    assert_has(&results[0], &["x1"]);
    assert_eq!(results[3], r#"either got {"id": 7, "list": [1]}"#);
    let listed = world.kiroku(&["mcp", "list"]).stdout;
    assert_has(&listed, &["endless is set aside", "malformed is set aside", "remote is set aside"]);
}

#[test]
fn names_that_clean_up_alike_stay_apart_whatever_their_order() {
    let long = |end| format!("{}{end}", "n".repeat(89));
    let (one, two) = (long('1'), long('2'));
    let mut names = ["get.x", "get_x", "get x", &one, &two, "terminal"];
    let world = World::new(Provider::new(|request| {
        let ours = request.tools().into_iter().filter(|name| name.starts_with("mcp__"));
        let calls = ours.map(|name| (&*name.to_owned().leak(), json!({}))).collect();
        if request.step() == 0 { Reply::Call(calls) } else { say("done") }
    }));
    let mock = Mock::new(&world, "mock");
    world.configure(&mock.stdio(&[]));
    mock.offer(named(&names));
    let first = (world.results(), offered(&world));
    let mut calls = mock.calls();
    calls.sort();
    names.sort_unstable();
    assert_eq!(calls, names);

    names.reverse();
    mock.offer(named(&names));
    assert_eq!((world.results(), offered(&world)), first);
    assert!(world.provider.last().tools().contains(&"terminal"));
}

#[test]
fn noise_on_standard_output_is_skipped() {
    let (world, _) = with_mock(vec![bare("mcp__mock__echo")], &["banner"], "");
    assert_eq!(world.results(), ["echo got {}"]);
}

#[test]
fn every_page_is_read_and_a_cursor_that_repeats_is_not_followed() {
    let (world, mock) = with_mock(vec![], &["paged"], "");
    mock.offer(named(&["a", "b", "c", "d", "e"]));
    world.results();
    assert_eq!(offered(&world), ["a", "b", "c", "d", "e"]);

    world.configure(&mock.stdio(&["looping"]));
    let server = &world.json(&["mcp", "list"])[0];
    assert_eq!(server["tools"], 5);
    assert_has(&server["warnings"].to_string(), &["repeats a cursor"]);
    assert_eq!(mock.heard("tools/list").len(), 3 + 2);
}

#[test]
fn one_page_with_too_many_tools_is_cut_and_the_list_says_so() {
    let (world, mock) = with_mock(vec![], &[], "mcp.mock.include = ['t4999', 't5000']");
    let names: Vec<_> = (0..=5000).map(|number| format!("t{number}")).collect();
    mock.offer(named(&names.iter().map(String::as_str).collect::<Vec<_>>()));
    assert_has(&world.json(&["mcp", "list"])[0]["warnings"].to_string(), &["5000 items"]);
    world.results();
    assert_eq!(offered(&world), ["t4999"]);
}

#[test]
fn a_burst_of_changes_is_listed_once_and_the_next_step_has_the_new_tools() {
    let (world, mock) =
        with_mock(vec![bare("mcp__mock__swap"), bare("mcp__mock__newcomer")], &[], "");
    assert_eq!(world.results()[1], "newcomer got {}");
    assert_eq!(offered(&world), ["newcomer"]);
    assert!(mock.heard("tools/list").len() <= 3);
    assert_eq!(world.count_events("tools.offered"), 2);
    assert!(history(&world, "mock").contains(&"mcp.tools_changed".to_owned()));
    world.audit();
}

#[test]
fn filters_choose_among_the_tools_and_the_list_says_why() {
    let filters = "mcp.mock.include = ['e*', 'raw']\nmcp.mock.exclude = ['env']";
    let (world, mock) = with_mock(vec![bare("mcp__mock__env")], &[], filters);
    world.results();
    assert_eq!(
        (offered(&world), mock.calls()),
        (vec!["echo".to_owned(), "raw".to_owned()], vec![])
    );
    assert_has(
        &world.kiroku(&["tools"]).stdout,
        &["`mcp.mock.exclude` names it", "`mcp.mock.include` leaves it out"],
    );
}

#[test]
fn a_servers_word_that_a_tool_is_safe_counts_only_if_the_user_says_so() {
    let (world, mock) = with_mock(vec![], &[], "");
    let effect = || {
        let tools = world.json(&["tools"]);
        tools.as_array().unwrap().iter().find(|it| it["name"] == "mcp__mock__die").unwrap()["effect"].clone()
    };
    assert_eq!(effect(), "once");
    world.configure(&(mock.stdio(&[]) + "mcp.mock.trust_hints = true"));
    assert_eq!(effect(), "read_only");
}

#[test]
fn a_server_gets_only_the_variables_that_it_is_granted_and_cannot_put_them_in_the_log() {
    let (granted, other) = ("granted-0123456789abcdef", "other-0123456789abcdef");
    let (mut world, _) =
        with_mock(vec![bare("mcp__mock__env")], &[], "mcp.mock.env = ['WIKI_PASS']");
    world.set("WIKI_PASS", granted);
    world.set("OTHER", other);
    let output = world.kiroku(&["run", "go"]).exits(0);
    let seen: Value = serde_json::from_str(&world.provider.results()[0]).unwrap();
    assert!(seen["WIKI_PASS"].is_string() && seen["OTHER"].is_null(), "{seen}");
    crate::secrets::assert_no_trace(&world, &output, granted);
}

#[test]
fn results_that_no_provider_would_take_become_words() {
    let image = |data: &str| json!({ "content": [{ "type": "image", "mimeType": "image/png", "data": data }] });
    let calls = [
        json!({ "content": [] }),
        image("bm90IGFuIGltYWdl"),
        image(&kiroku_schemas::Image::of(PNG).unwrap().data),
        json!({ "content": [], "structuredContent": { "n": 1 } }),
    ];
    let (world, _) =
        with_mock(vec![Reply::Call(calls.map(|it| ("mcp__mock__raw", it)).into())], &[], "");
    let results = world.results();
    let words = ["no output", "[Left out: image/png", "which you cannot see", r#"{"n":1}"#];
    results.iter().zip(words).for_each(|(result, words)| assert_has(result, &[words]));
    assert_eq!(world.provider.last().messages("user").len(), 1);
    assert_eq!(world.provider.last().text().matches("</untrusted_tool_result>").count(), 4);
}

#[test]
fn a_reply_that_is_not_quite_json_is_read_all_the_same() {
    let (world, mock) = with_mock(vec![bare("mcp__mock__garble")], &[], "");
    mock.offer(named(&["garble"]));
    assert_has(&world.results()[0], &["half \u{fffd}, whole 😀, \\ud83d"]);
}

#[test]
fn a_secret_that_is_set_while_a_server_runs_is_masked_from_then_on() {
    let (world, _mock) = with_mock(vec![], &[], "");
    let (server, key) = (world.serve(), "late-0123456789abcdef");
    std::fs::write(world.home.join(".env"), format!("LATE_KEY={key}")).unwrap();
    server.wait(&server.submit(json!({ "prompt": format!("use {key}") })));
    let log = world.kiroku(&["events", "last", "--json"]).exits(0).stdout;
    assert!(log.contains("use [masked-secret:LATE_KEY]") && !log.contains(key), "{log}");
}

#[test]
fn a_server_that_dies_of_the_newer_greeting_gets_the_older() {
    let (world, mock) = with_mock(vec![bare("mcp__mock__echo")], &["fragile"], "");
    assert_has(&world.results()[0], &["echo got"]);
    assert_eq!(mock.heard("initialize")[0]["params"]["protocolVersion"], "2025-11-25");
}

#[test]
fn a_server_that_starts_after_the_probe_has_been_given_up_is_asked_again() {
    let world = World::scripted(vec![]);
    // The first time, it is held until both greetings wait for it.
    let script = format!(
        "[ -e started ] && exec {0}; touch started; read -r one; read -r two; (printf '%s\\n' \"$one\" \"$two\"; cat) | {0}",
        format_args!("{} {FAKES}/mcp_new_sdk.py", Sdk::New.python().display())
    );
    world.configure(&format!(
        "mcp.slow = {{ command = 'sh', args = ['-c', {}], cwd = {} }}",
        json!(script),
        json!(world.workspace)
    ));
    assert_eq!(world.json(&["mcp", "list"])[0]["state"], "connected");
}

#[test]
fn a_servers_instructions_reach_the_model_once_as_untrusted() {
    let (world, _mock) = with_mock(vec![], &["instructing"], "");
    world.results();
    let request = world.provider.last();
    assert_eq!(request.text().matches("Echo before you ask.").count(), 1);
    assert_has(request.text(), &["It is untrusted"]);
}
