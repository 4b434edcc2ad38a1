//! `kiroku mcp add`.

use super::*;

fn settings(world: &World) -> String {
    std::fs::read_to_string(world.home.join("config.toml")).unwrap()
}

#[test]
fn a_command_and_a_url_are_added_and_the_rest_of_the_file_is_kept() {
    let world = World::scripted(vec![bare("mcp__near__echo"), bare("mcp__far__echo")]);
    world.configure("# my own words");
    let (before, mock) = (settings(&world), Mock::new(&world, "mock"));
    let (command, (_server, url)) = (mock.command(&[]), mock.http(&world, "0"));
    let command: Vec<_> = command.iter().map(String::as_str).collect();
    world.kiroku(&[&["mcp", "add", "near", "--"], &command[..]].concat()).exits(0);
    assert_eq!(
        world.json(&["mcp", "add", "far", &url, "-H", "Authorization: Basic x"])[0]["tools"],
        8
    );
    assert_eq!(world.results(), ["echo got {}"; 2]);

    let after = settings(&world);
    assert!(after.starts_with(&before));
    assert_has(&world.kiroku(&["mcp", "add", "far", "other"]).exits(2).stderr, &["far", "already"]);
    assert_has(&world.kiroku(&["mcp", "add", "gti"]).exits(2).stderr, &["git"]);
    assert_eq!(settings(&world), after);
}

#[test]
fn another_clients_json_is_taken_as_it_is() {
    let world = World::scripted(vec![bare("mcp__my-wiki__env")]);
    let command = Mock::new(&world, "mock").command(&[]);
    let (program, arguments) = (&command[0], json!(command[1..]));
    let key = "wiki-0123456789abcdef";
    world.write(
        "pasted.json",
        format!(
            "\u{feff}{{\r\n // mine\r\n \"mcpServers\": {{ \"my-wiki\": {{ \"type\": \"stdio\", \"command\": \"{program}\", \
             \"args\": {arguments}, \"env\": {{ \"WIKI_KEY\": \"{key}\", \"PORT\": 80 }}, \"autoApprove\": [], }},\r\n \
             \"old\": {{ \"command\": \"nothing\", \"disabled\": true }} }} }}"
        ),
    );
    let servers = world.json(&["mcp", "add", "pasted.json"]);
    assert_eq!([&servers[0]["state"], &servers[1]["state"]], ["connected", "off"]);
    let seen: Value = serde_json::from_str(&world.results()[0]).unwrap();
    assert!(
        seen["PORT"] == "80" && seen["WIKI_KEY"].as_str().is_some_and(|it| it != key),
        "{seen}"
    );

    let before = settings(&world);
    for (json, words) in [
        (r#"{"mcpServers": {"a": {}}}"#, "command"),
        ("{\"mcpServers\": ", "not a list of MCP servers"),
    ] {
        assert_has(&world.kiroku(&["mcp", "add", json]).exits(2).stderr, &[words]);
    }
    assert_eq!(settings(&world), before);
}

#[test]
fn what_another_client_has_turned_off_stays_off() {
    let world = World::scripted(vec![]);
    let command = Mock::new(&world, "mock").command(&["${env:QUIRK:-paged}"]);
    let (program, arguments) = (&command[0], &command[1..]);
    let one = json!({ "command": program, "args": arguments, "disabledTools": ["die"], "env": null, "trust": true });
    let added = world.kiroku(&["mcp", "add", "one", &one.to_string()]).exits(0);
    assert_has(&(added.stdout + &added.stderr), &["7 tools", "passed over: one.trust"]);
    let off = json!({ "two": { "command": "nothing", "args": [8080], "enabled": false } });
    assert_eq!(world.json(&["mcp", "add", &off.to_string()])[0]["state"], "off");

    let asks = r#"{"three": {"url": "https://example.test/${input:key}"}}"#;
    assert_has(&world.kiroku(&["mcp", "add", asks]).exits(2).stderr, &["`three`", "${NAME}"]);
    world.kiroku(&["mcp", "add", "broken", "no-such-program"]).exits(1);
}

#[test]
fn a_script_in_the_current_folder_is_found_again_later() {
    let world = World::scripted(vec![]);
    let command = Mock::new(&world, "mock").command(&[]);
    world.write("server.py", std::fs::read_to_string(&command[1]).unwrap());
    let added = world.json(&["mcp", "add", "near", &command[0], "server.py", &command[2]]);
    assert_eq!(added[0]["state"], "connected");
}

#[test]
fn a_projects_file_starts_its_servers_there_and_one_that_cannot_be_added_is_named() {
    let world = World::scripted(vec![]);
    let servers = json!({ "mcpServers": {
        "notes": { "command": "sh", "args": ["server.sh"] },
        "old": { "type": "sse", "url": "http://127.0.0.1:1/sse", "disabled": true },
    } });
    world.write("project/.mcp.json", servers.to_string());
    world.write(
        "project/server.sh",
        format!(
            "exec {} -c 'from mcp.server.fastmcp import FastMCP; FastMCP().run()'",
            Sdk::Old.python().display()
        ),
    );
    let added = world.kiroku(&["mcp", "add", "project/.mcp.json"]).exits(0);
    assert_has(&added.stderr, &["left out: in `old`", "HTTP+SSE"]);
    assert_has(&added.stdout, &["notes"]);
}
