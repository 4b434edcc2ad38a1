//! What workflows that wait cost a server, and a signal to one of them.

use std::ops::Range;
use std::time::{Duration, Instant};

use futures::StreamExt as _;
use serde_json::json;

use crate::gauges::{cpu_ms, median, memory_mib, milliseconds_since, scratch};
use crate::kiroku::{Home, Server};
use crate::model::Model;
use crate::steps::AT_ONCE;

const FEW: usize = 100;
const MANY: usize = 10_000;
const SIGNALS: usize = 1000;
/// For idle threads to end.
const SETTLING: Duration = Duration::from_secs(12);

/// Returns the run, once it waits.
async fn start(server: &Server, key: usize) -> String {
    let run = server
        .post("workflows?wait=true", json!({ "workflow": "waits", "inputs": { "key": key } }))
        .await;
    assert_eq!(run["activity"]["kind"], "awaiting_signal");
    run["id"].as_str().unwrap().to_owned()
}

async fn start_all(server: &Server, keys: Range<usize>) -> Vec<String> {
    futures::stream::iter(keys).map(|key| start(server, key)).buffered(AT_ONCE).collect().await
}

/// Returns the time from the signal to the run's end.
async fn end(server: &Server, key: usize, run: &str) -> f64 {
    let began = Instant::now();
    server.post("signals", json!({ "name": "go", "key": key.to_string() })).await;
    assert_eq!(server.get(&format!("runs/{run}?wait=true")).await["status"], "completed");
    milliseconds_since(began)
}

async fn report(server: &Server, waiting: usize) {
    let (mut times, mut cpu) = (vec![], 0.0);
    // In small rounds, so that about as many wait throughout.
    for _ in 0..SIGNALS / 20 {
        let runs = start_all(server, MANY..MANY + 20).await;
        let before = cpu_ms(server.pid());
        for (key, run) in (MANY..).zip(runs) {
            times.push(end(server, key, &run).await);
        }
        cpu += cpu_ms(server.pid()) - before;
    }
    let before = cpu_ms(server.pid());
    tokio::time::sleep(SETTLING).await;
    let idle = (cpu_ms(server.pid()) - before) / SETTLING.as_millis() as f64;
    let status = server.get("status").await;
    assert_eq!((&status["waiting"], &status["running"]), (&json!(waiting), &json!(0)));
    println!(
        "{waiting} wait: {:.1} MiB, {:.2}% of a core; a signal to one takes {:.2} ms to its run's end, and {:.2} CPU ms",
        memory_mib(server.pid()),
        idle * 100.0,
        median(times),
        cpu / SIGNALS as f64
    );
}

pub(crate) async fn measure(model: &Model) {
    let state = scratch();
    let server = Home::new(state.path(), model, "").serve().await;
    let yaml = "inputs: { key: }\nsteps: { a: { wait: go, key: '{{ inputs.key }}' } }";
    server.post("stored-workflows", json!({ "name": "waits", "workflow": yaml })).await;
    // The caches fill with any work, so as many come and go first.
    let warm_up = async |key| _ = end(&server, key, &start(&server, key).await).await;
    futures::stream::iter(0..MANY).for_each_concurrent(AT_ONCE, warm_up).await;
    start_all(&server, 0..FEW).await;
    report(&server, FEW).await;
    start_all(&server, FEW..MANY).await;
    report(&server, MANY).await;
}
