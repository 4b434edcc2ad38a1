//! Skills, memory, reviews, search and the graph.

mod graph;
mod memory;
mod review;
mod search;
mod skills;
mod trials;

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

/// A model that makes the calls that its newest prompt lists, as `[[TOOL, ARGUMENTS], …]`, one to a step.
pub(crate) fn puppet() -> World {
    World::new(Provider::new(|request| {
        let calls: Vec<(String, Value)> =
            serde_json::from_str(request.texts("user").last().unwrap()).unwrap_or_default();
        let taken = request.chat["messages"]
            .as_array()
            .unwrap()
            .iter()
            .rev()
            .take_while(|it| it["role"] != "user")
            .count()
            / 2;
        calls
            .into_iter()
            .nth(taken)
            .map_or(say("done"), |(tool, arguments)| call(tool.leak(), arguments))
    }))
}

/// Has a run make these calls, and returns their results.
#[track_caller]
pub(crate) fn act(world: &World, calls: &[Value]) -> Vec<String> {
    world.kiroku(&["run", &json!(calls).to_string()]).exits(0);
    world.provider.results()
}

pub(crate) fn text_of(name: &str, body: &str) -> String {
    format!("---\nname: {name}\ndescription: About {name}.\n---\n\n{body}\n")
}

pub(crate) fn create(name: &str, body: &str) -> Value {
    json!(["skill_manage", { "action": "create", "name": name, "content": text_of(name, body), "reason": "it worked" }])
}

pub(crate) fn patch(name: &str, old: &str, new: &str) -> Value {
    json!(["skill_manage", { "action": "patch", "name": name, "old_string": old, "new_string": new }])
}

pub(crate) fn view(name: &str) -> Value {
    json!(["skill_view", { "name": name }])
}

pub(crate) fn remember(text: &str) -> Value {
    json!(["memory", { "action": "add", "target": "memory", "content": text }])
}

/// Below the profile folder.
pub(crate) fn by_hand(world: &World, path: &str, bytes: impl AsRef<[u8]>) {
    world.write(world.home.join("skills").join(path), bytes);
}

pub(crate) fn on_disk(world: &World, path: &str) -> String {
    world.read(world.home.join("skills").join(path))
}

pub(crate) fn column(rows: &Value, field: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

pub(crate) fn listed(world: &World, name: &str) -> Value {
    world
        .json(&["skills", "list", "--all"])
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == name)
        .cloned()
        .unwrap_or_default()
}

pub(crate) fn system_prompt(world: &World) -> String {
    act(world, &[]);
    world.provider.last().texts("system").remove(0)
}

pub(crate) fn last_run(world: &World) -> String {
    world.json(&["show", "last"])["id"].as_str().unwrap().to_owned()
}
