//! Audit and time travel.

mod backtest;
mod bundles;
mod erasure;
mod forks;
mod indexes;
mod recall;
mod search;

use serde_json::{Value, json};

fn run_in_shell(command: &str) -> Value {
    json!(["terminal", { "command": command }])
}

fn id_of(run: &Value) -> String {
    run["id"].as_str().unwrap().to_owned()
}
