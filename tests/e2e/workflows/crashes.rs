//! `kill -9` in each kind of step.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use super::*;

/// Each command holds still until the test opens its gate, and so does the model's second reply.
fn every_kind() -> (World, Arc<AtomicBool>) {
    let may_answer = Arc::new(AtomicBool::new(false));
    let world = World::new(Provider::new({
        let may_answer = may_answer.clone();
        move |request| match request.step() {
            0 => sh(&format!("echo agent >> ran; {}", gated("agent"))),
            _ if may_answer.load(Ordering::SeqCst) => say("thought"),
            _ => Reply::Stall(vec![]),
        }
    }));
    let command = |name: &str| format!("echo {name} >> ran; {}; echo {name}", gated(name));
    let flow = json!({ "steps": {
        "a": { "shell": command("shell") },
        "b": { "needs": "a", "tool": "terminal", "args": { "command": command("tool") } },
        "c": { "needs": "b", "agent": "Think." },
        "d": { "needs": "c", "workflow": "inner.yaml" },
        "e": { "needs": "d", "for_each": ["item"], "shell": command("item") },
        "f": { "needs": "e", "sleep": "2s" },
        "g": { "needs": "f", "approve": "Go on?" },
    }, "output": "{{ steps.a.output }} {{ steps.b.output }} {{ steps.c.output }} {{ steps.d.output }} {{ steps.e.output[0] }}" });
    world.write("flow.yaml", flow.to_string());
    world.write(
        "inner.yaml",
        json!({ "steps": { "only": { "shell": command("nested") } } }).to_string(),
    );
    (world, may_answer)
}

/// Kills whatever works the run in each of its steps, and starts the next one.
fn kill_in_each_step(
    world: &World,
    may_answer: &AtomicBool,
    mut process: Process,
    restart: impl Fn() -> Process,
) {
    for gate in ["shell", "tool", "agent", "model", "nested", "item"] {
        if gate == "model" {
            wait_until("the model is asked", || world.provider.last().step() == 1);
            process.kill();
            may_answer.store(true, Ordering::SeqCst);
        } else {
            world.wait_for(&format!("{gate}.reached"));
            process.kill();
            world.write(gate, "");
        }
        process = restart();
    }
    // Dropping a process kills it, unless it has left by itself, as `resume` does at a request.
    wait_until("the sleep has begun", || {
        step(&world.json(&["show", "last"]), "f")["attempts"] == 1
    });
    drop(process);
    process = restart();
    wait_for_status(world, "g", "asking");
    drop(process);
    world.json(&["approve", "last"]);
    let _last = restart();
    wait_until("it has completed", || world.json(&["show", "last"])["status"] == "completed");

    assert_eq!(world.json(&["show", "last"])["answer"], "shell tool thought nested item");
    assert_eq!(lines(world, "ran"), ["shell", "tool", "agent", "nested", "item"]);
    assert_eq!(
        (world.count_events("step.started"), world.count_events("approval.requested")),
        (7, 1)
    );
    assert_eq!(world.provider.requests().iter().filter(|it| it.step() == 0).count(), 1);
    world.audit();
}

#[test]
fn resume_finishes_a_workflow_that_is_killed_in_each_kind_of_step() {
    let (world, may_answer) = every_kind();
    kill_in_each_step(&world, &may_answer, world.spawn(&RUN), || world.spawn(&["resume"]));
}

#[test]
fn a_server_does_so_on_either_database() {
    for postgres in [None, Some(Postgres::start())] {
        let (mut world, may_answer) = every_kind();
        postgres.iter().for_each(|it| world.set("KIROKU_DATABASE_URL", &it.url));
        world.json(&["workflow", "submit", "flow.yaml"]);
        kill_in_each_step(&world, &may_answer, world.serve().process, || world.serve().process);
    }
}

#[test]
fn a_call_whose_outcome_is_unknown_is_not_retried() {
    let world = without_model("steps: { call: { tool: once, retries: 3, backoff: 0 } }");
    let script = format!("cd '{}'; echo call >> ran; {}", world.workspace.display(), gated("gate"));
    let manifest =
        format!("command = ['sh', '-c', {}]\ntools.once.description = 'Waits.'", json!(script));
    world.write(world.home.join("plugins/slow/plugin.toml"), manifest);
    let process = world.spawn(&RUN);
    world.wait_for("gate.reached");
    process.kill();
    let run = world.kiroku(&["resume", "last", "--json"]).exits(1).json();
    assert_eq!((statuses(&run).as_str(), lines(&world, "ran").len()), ("call=unknown", 1));
}
