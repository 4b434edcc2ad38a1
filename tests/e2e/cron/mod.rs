//! Schedules, and the delivery of their results.

mod backfill;
mod clocks;
mod commands;
mod deliveries;
mod distill;
mod firing;
mod tool;

use serde_json::Value;

use crate::support::*;

/// One that no test lives to see fire.
const FAR_OFF: &str = "every 3000d";

#[track_caller]
fn add(world: &World, schedule: &str, more: &[&str]) -> Value {
    world.json(&[&["cron", "add", schedule, "--name", "job"], more].concat())
}

/// With a workflow of one command in place of a prompt.
#[track_caller]
fn add_command(world: &World, schedule: &str, command: &str, more: &[&str]) -> Value {
    world.write(
        "job.yaml",
        serde_json::json!({ "steps": { "only": { "shell": command } } }).to_string(),
    );
    add(world, schedule, &[&["--workflow", "job.yaml"], more].concat())
}

/// Oldest first.
fn history(world: &World) -> Vec<Value> {
    world
        .json(&["cron", "history", "job", "--limit", "1000"])
        .as_array()
        .unwrap()
        .iter()
        .rev()
        .cloned()
        .collect()
}

fn count(world: &World, field: &str, value: &str) -> usize {
    history(world).iter().filter(|firing| firing[field] == value).count()
}

fn milliseconds(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

/// Until so long after the schedule was made.
fn outwait(schedule: &Value, length: i64) {
    wait_until("its time has passed", || {
        jiff::Timestamp::now().as_millisecond() > milliseconds(&schedule["created_at"]) + length
    });
}

/// Of a schedule that fires each second: the history has each of its times once, with no gap.
#[track_caller]
fn assert_each_second_once(schedule: &Value, history: &[Value]) {
    let mut next = milliseconds(&schedule["created_at"]) + 1000;
    for firing in history {
        assert_eq!(milliseconds(&firing["due_at"]), next, "{history:#?}");
        next += firing["count"].as_i64().unwrap() * 1000;
    }
}
