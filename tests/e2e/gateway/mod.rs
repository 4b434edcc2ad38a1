//! Chats. `conformance` is what every adapter must pass; the others try the shared parts through Telegram.

mod board;
mod commands;
mod conformance;
mod people;
mod quirks;
mod webhooks;

use serde_json::{Value, json};

use crate::support::*;

/// It does as its newest prompt says: `say TEXT`, `$ COMMAND`, or `[TOOL, ARGUMENTS]`.
pub(crate) fn obey(request: &Request) -> Reply {
    let mut prompt = request.texts("user").pop().unwrap();
    prompt.truncate(prompt.find("\n\n[The environment").unwrap_or(prompt.len()));
    if request.chat["messages"].as_array().unwrap().last().unwrap()["role"] == "tool" {
        say(&format!("result: {}", request.texts("tool").pop().unwrap()))
    } else if let Some(command) = prompt.strip_prefix("$ ") {
        sh(command.lines().next().unwrap())
    } else if let Ok((tool, arguments)) = serde_json::from_str::<(String, Value)>(&prompt) {
        call(tool.leak(), arguments)
    } else {
        say(&prompt.strip_prefix("say ").map_or(format!("heard {prompt}."), str::to_owned))
    }
}

fn on(platform: &'static str) -> Stage {
    Stage::new(platform, World::new(Provider::new(obey)))
}

pub(crate) fn order(tool: &str, arguments: Value) -> String {
    json!([tool, arguments]).to_string()
}
