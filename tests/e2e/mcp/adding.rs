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
