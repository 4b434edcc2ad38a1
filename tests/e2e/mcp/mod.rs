//! MCP in both directions.

mod adding;
mod failures;
mod peers;
mod questions;
mod quirks;
mod serving;

use serde_json::{Value, json};

use crate::support::*;

/// A world with the mock over stdio, as the server `mock`.
pub(crate) fn with_mock(replies: Vec<Reply>, quirks: &[&str], more: &str) -> (World, Mock) {
    let world = World::scripted(replies);
    let mock = Mock::new(&world, "mock");
    world.configure(&(mock.stdio(quirks) + more));
    (world, mock)
}

fn bare(tool: &'static str) -> Reply {
    call(tool, json!({}))
}

/// The kinds of a server's events.
fn history(world: &World, server: &str) -> Vec<String> {
    let log = world.kiroku(&["mcp", "log", server, "--json"]).exits(0).stdout;
    let kind =
        |line| serde_json::from_str::<Value>(line).unwrap()["kind"].as_str().unwrap().to_owned();
    log.lines().map(kind).collect()
}

#[test]
fn a_script_calls_a_servers_tool_and_is_then_untrusted() {
    let code = "from hermes_tools import mcp__mock__echo\nprint(mcp__mock__echo()['success'])";
    let (world, mock) = with_mock(vec![call("execute_code", json!({ "code": code }))], &[], "");
    assert_has(&world.results()[0], &["True"]);
    assert_has(world.provider.last().text(), &["<untrusted_tool_result>\\nTrue"]);
    assert_eq!(mock.calls(), ["echo"]);
}
