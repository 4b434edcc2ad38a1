//! The least that the workload costs on Kiroku's crates. It makes the same calls and reads, and
//! keeps four hashed events in two durable commits for each step. It has no rules, no API, no
//! queue and no sandbox, and could not resume.

use std::path::Path;

use futures::StreamExt as _;
use kiroku_schemas::Digest;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::peers::Job;

pub(crate) const ROLE: &str = "--floor";

/// About what Kiroku's system prompt and tools come to.
const PREAMBLE_BYTES: usize = 12_000;

struct Commit {
    stream: String,
    events: [(i64, Digest, Vec<u8>); 2],
    done: oneshot::Sender<()>,
}

#[derive(Clone)]
struct Floor {
    client: reqwest::Client,
    url: String,
    log: mpsc::Sender<Commit>,
}

pub(crate) async fn serve(state: &Path, url: &str) {
    let (log, commits) = mpsc::channel(256);
    let database = rusqlite::Connection::open(state.join("floor.db")).unwrap();
    let writer = std::thread::spawn(|| write(database, commits));
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let floor = Floor { client, url: format!("{url}/chat/completions"), log };
    for line in std::io::stdin().lines() {
        let Job { prompts, at_once } = serde_json::from_str(&line.unwrap()).unwrap();
        let work = |(place, prompt)| {
            let task = tokio::spawn(floor.clone().converse(prompt));
            async move { (place, task.await.unwrap()) }
        };
        let tasks = futures::stream::iter(prompts.into_iter().enumerate()).map(work);
        let mut answers: Vec<(usize, String)> = tasks.buffer_unordered(at_once).collect().await;
        answers.sort();
        println!("{}", Value::from_iter(answers.into_iter().map(|(_, answer)| answer)));
    }
    drop(floor);
    writer.join().unwrap();
}

fn write(mut database: rusqlite::Connection, mut commits: mpsc::Receiver<Commit>) {
    let setup = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
        CREATE TABLE IF NOT EXISTS events (stream TEXT, version INTEGER, hash BLOB, content BLOB, UNIQUE (stream, version))";
    database.execute_batch(setup).unwrap();
    let mut group = vec![];
    while commits.blocking_recv_many(&mut group, 256) > 0 {
        let transaction = database.transaction().unwrap();
        let mut insert =
            transaction.prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?)").unwrap();
        for Commit { stream, events, .. } in &group {
            for (version, hash, content) in events {
                insert.execute((stream, version, hash.0, content)).unwrap();
            }
        }
        drop(insert);
        transaction.commit().unwrap();
        group.drain(..).for_each(|commit| commit.done.send(()).unwrap());
    }
}

impl Floor {
    async fn converse(self, prompt: String) -> String {
        let (mut version, mut head) = (0, Digest::default());
        let mut commit = async |contents: [Vec<u8>; 2]| {
            let events = contents.map(|content| {
                (version, head) = (version + 1, Digest::of(&[&head.0, &content[..]].concat()));
                (version, head, content)
            });
            let (done, is_durable) = oneshot::channel();
            self.log.send(Commit { stream: prompt.clone(), events, done }).await.unwrap();
            is_durable.await.unwrap();
        };
        let preamble = "p".repeat(PREAMBLE_BYTES);
        let mut so_far =
            format!(r#"{{"stream":true,"messages":[{{"role":"system","content":"{preamble}"}}"#);
        let mut news = json!({ "role": "user", "content": prompt }).to_string();
        loop {
            so_far.extend([",", &news]);
            let request = format!("{so_far}]}}");
            commit([news.into_bytes(), Digest::of(request.as_bytes()).0.to_vec()]).await;

            let response = self.client.post(&self.url).body(request).send().await.unwrap();
            let events = response.text().await.unwrap();
            let data = events.lines().filter_map(|line| line.strip_prefix("data: "));
            let chunks: Vec<Value> = data.flat_map(serde_json::from_str).collect();
            let reply = &chunks[0]["choices"][0]["delta"];
            let text = reply.to_string();
            so_far.extend([",", &text]);
            commit([text.into_bytes(), b"dispatched".to_vec()]).await;

            let call = &reply["tool_calls"][0];
            let Some(arguments) = call["function"]["arguments"].as_str() else {
                return reply["content"].as_str().unwrap().to_owned();
            };
            let arguments: Value = serde_json::from_str(arguments).unwrap();
            let file =
                tokio::fs::read_to_string(arguments["path"].as_str().unwrap()).await.unwrap();
            news =
                json!({ "role": "tool", "tool_call_id": call["id"], "content": file }).to_string();
        }
    }
}
