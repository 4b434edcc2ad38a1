//! Workflows.

mod agents;
mod changes;
mod cleanup;
mod crashes;
mod examples;
mod files;
mod gates;
mod keys;
mod loops;
mod rules;
mod serving;
mod settings;
mod signals;
mod steps;
mod stored;

use serde_json::Value;

use crate::support::*;

const RUN: [&str; 4] = ["workflow", "run", "flow.yaml", "--json"];

/// Text that a shell, a template or JSON would each make something of.
pub(crate) const HOSTILE: &str =
    "it's \"$(touch owned)\" `touch owned` {{ 7 * 7 }} {% raw %} \\n $HOME 語\n; touch owned #";

/// A world with this workflow, and no model at all.
fn without_model(yaml: &str) -> World {
    let world = World::scripted(vec![]);
    world.write(world.home.join("config.toml"), "");
    world.write("flow.yaml", yaml);
    world
}

/// The model says the prompt back.
fn with_echo(yaml: &str) -> World {
    let world = World::new(Provider::new(|request| say(&request.texts("user")[0])));
    world.write("flow.yaml", yaml);
    world
}

#[track_caller]
fn step<'a>(run: &'a Value, name: &str) -> &'a Value {
    run["workflow"]["steps"].as_array().unwrap().iter().find(|step| step["name"] == name).unwrap()
}

/// As `name=status`, in the file's order.
fn statuses(run: &Value) -> String {
    let steps = run["workflow"]["steps"].as_array().unwrap().iter();
    steps
        .map(|it| format!("{}={}", it["name"].as_str().unwrap(), it["status"].as_str().unwrap()))
        .collect::<Vec<_>>()
        .join(" ")
}

#[track_caller]
fn wait_for_status(world: &World, name: &str, status: &str) {
    wait_until(&format!("step {name} is {status}"), || {
        step(&world.json(&["show", "last"]), name)["status"] == status
    });
}

fn lines(world: &World, path: &str) -> Vec<String> {
    world.read(path).lines().map(str::to_owned).collect()
}
