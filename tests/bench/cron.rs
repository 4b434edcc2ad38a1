//! What 10,000 idle schedules cost a server, and how late a due one starts among them:
//! `cargo bench --bench cron`. It reads `/proc`, and so needs Linux.

#![allow(
    clippy::indexing_slicing,
    clippy::print_stdout,
    clippy::unwrap_used,
    reason = "how a benchmark reports and fails"
)]

use std::io::{BufRead as _, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

const IDLE: usize = 10_000;
const FIRINGS: u64 = 60;
const WATCH: Duration = Duration::from_secs(60);
const TOKEN: &str = "the-token-of-this-benchmark";

fn send(request: RequestBuilder) -> Value {
    serde_json::from_str(
        &request.bearer_auth(TOKEN).send().unwrap().error_for_status().unwrap().text().unwrap(),
    )
    .unwrap()
}

/// The percentage of one core that the process uses.
fn load(pid: u32) -> f64 {
    let ticks = || {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        stat.rsplit(')')
            .next()
            .unwrap()
            .split_whitespace()
            .skip(11)
            .take(2)
            .map(|it| it.parse::<f64>().unwrap())
            .sum::<f64>()
    };
    let (before, began) = (ticks(), Instant::now());
    std::thread::sleep(WATCH);
    // A tick is a hundredth of a second.
    (ticks() - before) / began.elapsed().as_secs_f64()
}

fn milliseconds(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

fn main() {
    let home = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_kiroku"));
    command
        .args(["serve", "--listen", "127.0.0.1:0"])
        .env("KIROKU_HOME", home.path())
        .env("KIROKU_TOKEN", TOKEN)
        .env("KIROKU_MODEL", "scripted");
    let mut server = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(server.stderr.take().unwrap()).lines().map_while(Result::ok);
    let url = log
        .find_map(|line| {
            Some(serde_json::from_str::<Value>(&line).ok()?["url"].as_str()?.to_owned())
        })
        .unwrap();
    std::thread::spawn(move || log.count());
    let client = Client::builder().no_proxy().pool_idle_timeout(WATCH / 2).build().unwrap();
    let add = |body: Value| send(client.post(format!("{url}/v1/schedules")).body(body.to_string()));
    let get = |path: String| send(client.get(format!("{url}/v1/{path}")));

    println!("no schedule: {:.2}% of a core", load(server.id()));
    for number in 0..IDLE {
        add(
            json!({ "name": format!("idle-{number}"), "schedule": format!("{} 9 29 2 *", number % 60), "prompt": "Hello" }),
        );
    }
    println!("{IDLE} idle schedules: {:.2}% of a core", load(server.id()));

    // An odd interval meets the server's polls at every phase.
    add(json!({ "name": "due", "schedule": "every 1013ms", "prompt": "Hello", "times": FIRINGS }));
    std::thread::sleep(Duration::from_millis(1013 * (FIRINGS + 2)));
    let lateness = |firing: &Value| {
        let events = get(format!("runs/{}/events", firing["run"].as_str().unwrap()));
        let asked = events
            .as_array()
            .unwrap()
            .iter()
            .find(|event| event["kind"] == "model.requested")
            .unwrap();
        milliseconds(&asked["time"]) - milliseconds(&firing["due_at"])
    };
    let mut late: Vec<_> =
        get("schedules/due/history".to_owned()).as_array().unwrap().iter().map(lateness).collect();
    late.sort_unstable();
    println!(
        "from due to the first request, of {} firings: {} ms median, {} ms at most",
        late.len(),
        late[late.len() / 2],
        late[late.len() - 1]
    );
    server.kill().unwrap();
    server.wait().unwrap();
}
