//! A model server that costs next to nothing, since it only scans a request for a few marks. A
//! prompt tells it what to do, and it checks each step's result, so an answer proves the work.

use std::io::Write as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::serve::ListenerExt as _;
use memchr::memmem;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::watch;

pub(crate) const MAX_STEPS: usize = 2000;
pub(crate) const LEDGER: &str = "ledger";
pub(crate) const SKILL: &str = "tidy-up";
const FILE_BYTES: usize = 1024;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Behaviour {
    /// Read so many files, one in each step, and then answer.
    Read(usize),
    /// Run so many commands that write a file, and then answer.
    Write(usize),
    /// Look at a skill, and then answer.
    UseSkill,
    /// Say nothing until the model is released.
    Stall,
    /// Call for a command that needs approval.
    Destroy,
    /// Run a command that adds the answer to the ledger.
    Sign,
}

pub(crate) struct Task {
    pub(crate) prompt: String,
    pub(crate) answer: String,
}

pub(crate) struct Model {
    pub(crate) url: String,
    mind: Arc<Mind>,
    tasks: AtomicUsize,
}

struct Mind {
    files: TempDir,
    calls: AtomicUsize,
    is_released: watch::Sender<bool>,
}

impl Model {
    pub(crate) async fn start() -> Self {
        let files = tempfile::tempdir().unwrap();
        for number in 0..MAX_STEPS {
            let mut text = format!("mark-{number}.\n").into_bytes();
            for line in 0..20 {
                writeln!(
                    text,
                    "row {line} of sheet {number}: pack my box with five dozen liquor jugs"
                )
                .unwrap();
            }
            std::fs::write(files.path().join(format!("{number}.txt")), &text[..FILE_BYTES])
                .unwrap();
        }
        let mind =
            Arc::new(Mind { files, calls: 0.into(), is_released: watch::Sender::new(false) });
        let router = axum::Router::new()
            .route("/v1/chat/completions", axum::routing::post(complete))
            .layer(DefaultBodyLimit::disable())
            .with_state(mind.clone());
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}/v1", socket.local_addr().unwrap());
        let listener = socket.listen(8192).unwrap().tap_io(|it| it.set_nodelay(true).unwrap());
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { url, mind, tasks: 0.into() }
    }

    pub(crate) fn workspace(&self) -> &std::path::Path {
        self.mind.files.path()
    }

    pub(crate) fn tasks(&self, count: usize, behaviour: Behaviour) -> Vec<Task> {
        let orders = serde_json::to_string(&behaviour).unwrap().replace('"', "'");
        let task = |_| {
            let number = self.tasks.fetch_add(1, Ordering::Relaxed);
            Task {
                prompt: format!("<<t{number}e {orders}>>"),
                answer: format!("finished t{number}e"),
            }
        };
        (0..count).map(task).collect()
    }

    pub(crate) fn calls(&self) -> usize {
        self.mind.calls.load(Ordering::Relaxed)
    }

    pub(crate) fn release(&self) {
        self.mind.is_released.send_replace(true);
    }
}

async fn complete(State(mind): State<Arc<Mind>>, request: Bytes) -> impl IntoResponse {
    mind.calls.fetch_add(1, Ordering::Relaxed);
    let (_, conversation) = request.split_at(memmem::rfind(&request, b"<<").unwrap() + 2);
    let prompt =
        str::from_utf8(&conversation[..memmem::find(conversation, b">>").unwrap()]).unwrap();
    let (name, behaviour) = prompt.split_once(' ').unwrap();
    let done = memmem::find_iter(conversation, br#""role":"tool""#).count();
    let has_read = |step| memmem::rfind(conversation, format!("mark-{step}.").as_bytes()).is_some();
    let say = |text: String| json!({ "role": "assistant", "content": text });
    let call = |tool: &str, arguments: Value| {
        let function = json!({ "name": tool, "arguments": arguments.to_string() });
        let call = json!({ "index": 0, "id": format!("call_{done}"), "type": "function", "function": function });
        json!({ "role": "assistant", "content": null, "tool_calls": [call] })
    };
    let message = match serde_json::from_str(&behaviour.replace('\'', "\"")).unwrap() {
        Behaviour::Read(_) if done > 0 && !has_read(done - 1) => {
            say(format!("step {done} has gone wrong"))
        }
        Behaviour::Read(steps) if done < steps => {
            call("read_file", json!({ "path": mind.files.path().join(format!("{done}.txt")) }))
        }
        Behaviour::UseSkill if done == 0 => call("skill_view", json!({ "name": SKILL })),
        Behaviour::Write(_)
            if memmem::find_iter(conversation, b"[exit status 0]").count() < done =>
        {
            say(format!("step {done} has gone wrong"))
        }
        Behaviour::Write(steps) if done < steps => {
            call("terminal", json!({ "command": crate::commands::command(done) }))
        }
        Behaviour::Read(_) | Behaviour::Write(_) | Behaviour::UseSkill => {
            say(format!("finished {name}"))
        }
        Behaviour::Stall => {
            mind.is_released.subscribe().wait_for(|it| *it).await.unwrap();
            say(format!("finished {name}"))
        }
        Behaviour::Destroy => call("terminal", json!({ "command": "rm -r drafts" })),
        Behaviour::Sign if done == 0 => call(
            "terminal",
            json!({ "command": format!("echo finished {name} >> {LEDGER}; sleep 0.05") }),
        ),
        Behaviour::Sign if memmem::find(conversation, b"[exit status 0]").is_some() => {
            say(format!("finished {name}"))
        }
        Behaviour::Sign => say(String::from_utf8_lossy(conversation).into_owned()),
    };
    let finish = if message["content"].is_null() { "tool_calls" } else { "stop" };
    let usage = json!({ "prompt_tokens": request.len() / 4, "completion_tokens": 20 });
    if memmem::find(&request[..request.len().min(64)], br#""stream":true"#).is_none() {
        let whole =
            json!({ "choices": [{ "message": message, "finish_reason": finish }], "usage": usage });
        return ([(CONTENT_TYPE, "application/json")], whole.to_string());
    }
    let chunks = [
        json!({ "choices": [{ "index": 0, "delta": message, "finish_reason": null }] }),
        json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": finish }] }),
        json!({ "choices": [], "usage": usage }),
    ];
    let events: String = chunks.iter().map(|chunk| format!("data: {chunk}\n\n")).collect();
    ([(CONTENT_TYPE, "text/event-stream")], events + "data: [DONE]\n\n")
}
