//! A Chat Completions server on loopback. It refuses what the strictest real ones refuse, and can
//! misbehave in each way that they have been seen to.

use std::collections::{BTreeMap, HashSet};
use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

#[derive(Clone)]
pub(crate) struct Request {
    /// From 0, counting every request that the server has had.
    pub(crate) number: usize,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) bytes: Vec<u8>,
    pub(crate) json: Value,
}

impl Request {
    pub(crate) fn messages(&self, role: &str) -> Vec<&Value> {
        self.json["messages"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|message| message["role"] == role)
            .collect()
    }

    pub(crate) fn texts(&self, role: &str) -> Vec<String> {
        self.messages(role)
            .iter()
            .map(|message| message["content"].as_str().unwrap_or_default().to_owned())
            .collect()
    }

    /// The names of the tools that it offers.
    pub(crate) fn tools(&self) -> Vec<&str> {
        let tools = self.json["tools"].as_array().into_iter().flatten();
        tools.map(|tool| tool["function"]["name"].as_str().unwrap()).collect()
    }

    /// How many replies the conversation holds.
    pub(crate) fn step(&self) -> usize {
        self.messages("assistant").len()
    }
}

#[derive(Clone)]
pub(crate) enum Reply {
    Say(String),
    Call(Vec<(&'static str, Value)>),
    /// These events' data, and then the connection is closed.
    Events(Vec<String>),
    /// These events' data, and then keep-alives until the client hangs up.
    Stall(Vec<String>),
    Http {
        status: u16,
        headers: Vec<(&'static str, String)>,
        body: String,
    },
}

pub(crate) fn say(text: &str) -> Reply {
    Reply::Say(text.to_owned())
}

pub(crate) fn call(tool: &'static str, arguments: Value) -> Reply {
    Reply::Call(vec![(tool, arguments)])
}

pub(crate) fn sh(command: &str) -> Reply {
    call("terminal", json!({ "command": command }))
}

pub(crate) fn error(status: u16, message: &str) -> Reply {
    Reply::Http {
        status,
        headers: vec![],
        body: json!({ "error": { "message": message } }).to_string(),
    }
}

pub(crate) fn delta(delta: Value) -> String {
    json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": null }] }).to_string()
}

pub(crate) fn finish(reason: &str) -> String {
    json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": reason }] }).to_string()
}

pub(crate) fn usage() -> String {
    let usage = json!({ "prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": { "cached_tokens": 40 } });
    json!({ "choices": [], "usage": usage }).to_string()
}

type Behaviour = dyn Fn(&Request) -> Reply + Send + Sync;

pub(crate) struct Provider {
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    behaviour: Box<Behaviour>,
    requests: Mutex<Vec<Request>>,
    closed: AtomicBool,
}

impl Provider {
    pub(crate) fn new(behaviour: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shared = Arc::new(Shared {
            behaviour: Box::new(behaviour),
            requests: Mutex::default(),
            closed: false.into(),
        });
        let provider = Self { address: listener.local_addr().unwrap(), shared: shared.clone() };
        std::thread::spawn(move || {
            for connection in
                listener.incoming().flatten().take_while(|_| !shared.closed.load(Ordering::SeqCst))
            {
                let shared = shared.clone();
                std::thread::spawn(move || serve(connection, &shared));
            }
        });
        provider
    }

    /// Like a real model it keeps no state: the conversation so far picks the reply.
    pub(crate) fn scripted(replies: Vec<Reply>) -> Self {
        Self::new(move |request| {
            replies.get(request.step()).cloned().unwrap_or_else(|| say("done"))
        })
    }

    pub(crate) fn port(&self) -> u16 {
        self.address.port()
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().unwrap().clone()
    }

    pub(crate) fn count(&self) -> usize {
        self.shared.requests.lock().unwrap().len()
    }

    pub(crate) fn last(&self) -> Request {
        self.shared.requests.lock().unwrap().last().unwrap().clone()
    }

    /// The tool results in the newest request.
    pub(crate) fn results(&self) -> Vec<String> {
        self.last().texts("tool")
    }

    /// Stops listening.
    pub(crate) fn close(&self) {
        if !self.shared.closed.swap(true, Ordering::SeqCst) {
            drop(TcpStream::connect(self.address));
        }
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.close();
    }
}

fn serve(mut connection: TcpStream, shared: &Shared) -> std::io::Result<()> {
    let mut reader = BufReader::new(connection.try_clone()?);
    let head: Vec<String> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let fields = head.iter().filter_map(|line| line.split_once(": "));
    let headers: BTreeMap<_, _> =
        fields.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut bytes =
        vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut bytes)?;

    let (mut step, mut counts_usage) = (0, false);
    let reply = match head.first().map(String::as_str) {
        Some("GET /v1/models HTTP/1.1") => {
            Reply::Http { status: 200, headers: vec![], body: r#"{"data":[]}"#.to_owned() }
        }
        Some("POST /v1/chat/completions HTTP/1.1") => {
            let mut requests = shared.requests.lock().unwrap();
            let request = Request {
                number: requests.len(),
                headers,
                json: serde_json::from_slice(&bytes).unwrap(),
                bytes,
            };
            requests.push(request.clone());
            drop(requests);
            (step, counts_usage) =
                (request.step(), request.json["stream_options"]["include_usage"] == true);
            check(&request).map_or_else(|why| error(400, why), |()| (shared.behaviour)(&request))
        }
        _ => error(404, "no such route"),
    };
    let ending = |reason| {
        [finish(reason)].into_iter().chain(counts_usage.then(usage)).chain(["[DONE]".to_owned()])
    };
    let (events, stalls) = match reply {
        Reply::Http { status, headers, body } => {
            let headers: String =
                headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
            return write!(
                connection,
                "HTTP/1.1 {status} X\r\nContent-Type: application/json\r\nConnection: close\r\n{headers}\r\n{body}"
            );
        }
        Reply::Say(text) => (
            pieces(&text)
                .map(|piece| delta(json!({ "content": piece })))
                .chain(ending("stop"))
                .collect(),
            false,
        ),
        Reply::Call(calls) => {
            (call_deltas(step, &calls).into_iter().chain(ending("tool_calls")).collect(), false)
        }
        Reply::Events(events) => (events, false),
        Reply::Stall(events) => (events, true),
    };
    let events: String = events.iter().map(|data| format!("data: {data}\n\n")).collect();
    connection.write_all(format!("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n{events}").as_bytes())?;
    while stalls && !shared.closed.load(Ordering::SeqCst) {
        write!(connection, ": still here\n\ndata: {}\n\n", delta(json!({ "content": "" })))?;
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

/// Text arrives in small pieces, which split any secret in it.
fn pieces(text: &str) -> impl Iterator<Item = String> {
    text.chars()
        .collect::<Vec<_>>()
        .chunks(7)
        .map(String::from_iter)
        .collect::<Vec<_>>()
        .into_iter()
}

fn call_deltas(step: usize, calls: &[(&str, Value)]) -> Vec<String> {
    let mut deltas = vec![];
    for (index, (name, arguments)) in calls.iter().enumerate() {
        let fragment = |fields: Value| delta(json!({ "tool_calls": [fields] }));
        let id = format!("call_{step}_{index}");
        deltas.push(fragment(json!({ "index": index, "id": id, "type": "function", "function": { "name": name, "arguments": "" } })));
        deltas.extend(
            pieces(&arguments.to_string()).map(|piece| {
                fragment(json!({ "index": index, "function": { "arguments": piece } }))
            }),
        );
    }
    deltas
}

/// Whether it keeps clear of the keywords that one provider or another refuses.
fn is_plain(schema: &Value) -> bool {
    let properties = schema["properties"].as_object().into_iter().flat_map(|it| it.values());
    let mut parts = properties
        .chain(schema.get("items"))
        .chain(schema["anyOf"].as_array().into_iter().flatten());
    ["$ref", "allOf", "const", "oneOf", "patternProperties"].iter().all(|it| schema[it].is_null())
        && (schema["type"].is_string() || schema["anyOf"].is_array())
        && (schema["type"] != "array" || schema["items"].is_object())
        && parts.all(is_plain)
}

fn check(request: &Request) -> Result<(), &'static str> {
    let require = |holds: bool, why| if holds { Ok(()) } else { Err(why) };
    let is_name = |name: &Value| {
        name.as_str().is_some_and(|it| {
            (1..=64).contains(&it.len())
                && it.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        })
    };
    require(
        request.headers["content-type"] == "application/json",
        "the body must be declared as JSON",
    )?;
    require(
        request.json["model"].is_string() && request.json["stream"] == true,
        "model and stream are required",
    )?;
    if let Some(tools) = request.json.get("tools") {
        let is_tool = |tool: &Value| {
            let schema = &tool["function"]["parameters"];
            is_name(&tool["function"]["name"])
                && schema["type"] == "object"
                && schema["anyOf"].is_null()
                && is_plain(schema)
        };
        require(
            tools.as_array().is_some_and(|tools| !tools.is_empty() && tools.iter().all(is_tool)),
            "a tool is malformed",
        )?;
        let names = request.tools();
        require(
            names.iter().collect::<HashSet<_>>().len() == names.len(),
            "a tool's name is reused",
        )?;
    }
    let (mut open, mut used, mut previous) = (vec![], HashSet::new(), "");
    for message in request.json["messages"].as_array().unwrap() {
        let role = message["role"].as_str().unwrap();
        let calls = message["tool_calls"].as_array();
        let has_text = message["content"].as_str().is_some_and(|text| !text.trim().is_empty())
            || (role == "user" && message["content"][0]["text"].is_string());
        require(has_text || calls.is_some_and(|calls| !calls.is_empty()), "a message is empty")?;
        require(role != "system" || previous.is_empty(), "the system message must come first")?;
        if role == "tool" {
            require(
                open.pop() == Some(&message["tool_call_id"]),
                "a result does not follow its call",
            )?;
        } else {
            require(open.is_empty(), "a call has no result")?;
            require(role != previous, "roles must alternate")?;
        }
        for call in calls.into_iter().flatten().rev() {
            require(
                call["id"].as_str().is_some_and(|id| !id.is_empty() && used.insert(id)),
                "a call's id is empty or reused",
            )?;
            require(is_name(&call["function"]["name"]), "a call's name is not valid")?;
            let arguments =
                serde_json::from_str::<Value>(call["function"]["arguments"].as_str().unwrap());
            require(
                arguments.is_ok_and(|it| it.is_object()),
                "a call's arguments are not a JSON object",
            )?;
            open.push(&call["id"]);
        }
        previous = role;
    }
    require(
        open.is_empty() && matches!(previous, "user" | "tool"),
        "the last message must be the user's or a result",
    )
}
