//! What 10,000 idle schedules cost a server, and how late a due one starts among them.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::gauges::{cpu_ms, median, milliseconds_since, scratch};
use crate::kiroku::Home;
use crate::model::{Behaviour, Model};

const IDLE: usize = 10_000;
const FIRINGS: u64 = 30;
const WATCH: Duration = Duration::from_secs(40);

fn milliseconds(time: &Value) -> f64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond() as f64
}

pub(crate) async fn measure(model: &Model) {
    let (state, prompt) = (scratch(), model.tasks(1, Behaviour::Read(0)).remove(0).prompt);
    let server = Home::new(state.path(), model, "").serve().await;
    for number in 0..IDLE {
        let schedule = format!("{} 9 29 2 *", number % 60);
        server
            .post(
                "schedules",
                json!({ "name": format!("idle-{number}"), "schedule": schedule, "prompt": prompt }),
            )
            .await;
    }
    let (before, began) = (cpu_ms(server.pid()), Instant::now());
    tokio::time::sleep(WATCH).await;
    let share = (cpu_ms(server.pid()) - before) / milliseconds_since(began);
    println!("{IDLE} idle schedules: {:.2}% of a core", share * 100.0);

    // An odd interval meets the server's polls at every phase.
    server.post("schedules", json!({ "name": "due", "schedule": "every 1013ms", "prompt": prompt, "times": FIRINGS })).await;
    tokio::time::sleep(Duration::from_millis(1013 * (FIRINGS + 2))).await;
    let mut late = vec![];
    for firing in server.get("schedules/due/history").await.as_array().unwrap() {
        let events = server.get(&format!("runs/{}/events", firing["run"].as_str().unwrap())).await;
        let asked =
            events.as_array().unwrap().iter().find(|it| it["kind"] == "model.requested").unwrap();
        late.push(milliseconds(&asked["time"]) - milliseconds(&firing["due_at"]));
    }
    let (count, latest) = (late.len(), late.iter().copied().fold(0.0, f64::max));
    println!(
        "from due to the first request, of {count} firings: {} ms median, {latest} ms at most",
        median(late)
    );
}
