//! A server on loopback for all three APIs. It refuses what the strictest real ones refuse, and can
//! misbehave in each way that they have been seen to.

mod anthropic;
mod chat;
mod responses;

use std::collections::BTreeMap;
use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

pub(crate) use self::chat::{delta, finish, usage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Api {
    Chat,
    Responses,
    Anthropic,
}

impl Api {
    pub(crate) const ALL: [Self; 3] = [Self::Chat, Self::Responses, Self::Anthropic];

    /// As the settings have it.
    pub(crate) fn name(self) -> &'static str {
        ["openai-chat", "openai-responses", "anthropic"][self as usize]
    }

    fn route(self) -> &'static str {
        ["chat/completions", "responses", "messages"][self as usize]
    }
}

#[derive(Clone)]
pub(crate) struct Request {
    /// From 0, counting every request that the server has had.
    pub(crate) number: usize,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) bytes: Vec<u8>,
    pub(crate) json: Value,
    pub(crate) api: Api,
    /// What it would be in Chat Completions.
    pub(crate) chat: Value,
    /// Why it was not valid.
    pub(crate) refusal: Option<&'static str>,
}

impl Request {
    pub(crate) fn messages(&self, role: &str) -> Vec<&Value> {
        self.chat["messages"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|message| message["role"] == role)
            .collect()
    }

    /// Without the tags around an untrusted result.
    pub(crate) fn texts(&self, role: &str) -> Vec<String> {
        let text = |message: &Value| {
            let text = message["content"]
                .as_str()
                .or(message["content"][0]["text"].as_str())
                .unwrap_or_default();
            text.trim_start_matches("<untrusted_tool_result>\n")
                .trim_end_matches("\n</untrusted_tool_result>")
                .to_owned()
        };
        self.messages(role).into_iter().map(text).collect()
    }

    pub(crate) fn model(&self) -> &str {
        self.json["model"].as_str().unwrap()
    }

    pub(crate) fn text(&self) -> &str {
        std::str::from_utf8(&self.bytes).unwrap()
    }

    /// The names of the tools that it offers.
    pub(crate) fn tools(&self) -> Vec<&str> {
        let tools = self.chat["tools"].as_array().into_iter().flatten();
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
    /// That reply, with only keep-alives for 1.5 s after its first event that has this text.
    Paused(Box<Reply>, &'static str),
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

/// Of Azure, Vertex AI and Bedrock.
const CLOUD_ROUTES: [(&str, Api); 3] = [
    ("POST /openai/deployments/DEPLOYMENT/chat/completions?api-version=2024-10-21", Api::Chat),
    ("POST /v1/projects/PROJECT/locations/global/endpoints/openapi/chat/completions", Api::Chat),
    ("POST /openai/v1/responses", Api::Responses),
];

type Behaviour = dyn Fn(&Request) -> Reply + Send + Sync;

pub(crate) struct Provider {
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    behaviour: Box<Behaviour>,
    requests: Mutex<Vec<Request>>,
    listings: Mutex<Vec<BTreeMap<String, String>>>,
    closed: AtomicBool,
}

impl Provider {
    pub(crate) fn new(behaviour: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shared = Arc::new(Shared {
            behaviour: Box::new(behaviour),
            requests: Mutex::default(),
            listings: Mutex::default(),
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

    /// The headers of each request that was not for a reply.
    pub(crate) fn listings(&self) -> Vec<BTreeMap<String, String>> {
        self.shared.listings.lock().unwrap().clone()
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

    /// The settings of a model here, whose id is its name.
    pub(crate) fn model(&self, name: &str, api: Api) -> String {
        format!(
            "models.{name}.api = '{}'\nmodels.{name}.base_url = '{}'\nmodels.{name}.id = '{name}'\n",
            api.name(),
            self.url()
        )
    }

    /// The model of each request.
    pub(crate) fn models(&self) -> Vec<String> {
        self.requests().iter().map(|request| request.model().to_owned()).collect()
    }

    #[track_caller]
    pub(crate) fn assert_all_valid(&self) {
        let requests = self.shared.requests.lock().unwrap();
        assert_eq!(requests.iter().find_map(|it| Some((it.number, it.refusal?))), None);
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

fn serve(connection: TcpStream, shared: &Shared) -> std::io::Result<()> {
    let mut reader = BufReader::new(connection.try_clone()?);
    let head: Vec<String> =
        (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let fields = head.iter().filter_map(|line| line.split_once(": "));
    let headers: BTreeMap<_, _> =
        fields.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut bytes =
        vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut bytes)?;

    let route = head.first().and_then(|line| line.strip_suffix(" HTTP/1.1")).unwrap_or_default();
    let Some(api) = Api::ALL
        .into_iter()
        .find(|api| route.strip_prefix("POST /v1/") == Some(api.route()))
        .or(CLOUD_ROUTES.iter().find(|(it, _)| *it == route).map(|(_, api)| *api))
    else {
        shared.listings.lock().unwrap().push(headers);
        let listed =
            Reply::Http { status: 200, headers: vec![], body: r#"{"data":[]}"#.to_owned() };
        return send(
            connection,
            Api::Chat,
            if route == "GET /v1/models" { listed } else { error(404, "no such route") },
            shared,
        );
    };
    let (json, signer) =
        (serde_json::from_slice(&bytes).unwrap(), connection.local_addr()?.to_string());
    let translated = match api {
        Api::Chat => Ok(Value::clone(&json)),
        Api::Responses => responses::translate(&json, &signer),
        Api::Anthropic => anthropic::translate(&json, &headers, &signer),
    };
    let mut requests = shared.requests.lock().unwrap();
    let chat = translated.clone().unwrap_or(json!({ "messages": [] }));
    let mut request =
        Request { number: requests.len(), api, headers, bytes, json, chat, refusal: None };
    request.refusal = translated.and_then(|_| chat::check(&request)).err();
    requests.push(request.clone());
    drop(requests);

    let reply = request.refusal.map_or_else(|| (shared.behaviour)(&request), |why| error(400, why));
    let stream = |text: &str, calls: &[(&str, Value)]| match api {
        Api::Chat => chat::stream(&request, text, calls),
        Api::Responses => responses::stream(&request, text, calls, &signer),
        Api::Anthropic => anthropic::stream(&request, text, calls, &signer),
    };
    let spelled = |reply| match reply {
        Reply::Say(text) => Reply::Events(stream(&text, &[])),
        Reply::Call(calls) => Reply::Events(stream("", &calls)),
        other => other,
    };
    let reply = match reply {
        Reply::Paused(reply, after) => Reply::Paused(spelled(*reply).into(), after),
        other => spelled(other),
    };
    send(connection, api, reply, shared)
}

fn send(mut connection: TcpStream, api: Api, reply: Reply, shared: &Shared) -> std::io::Result<()> {
    let (events, keep_alives, rest) = match reply {
        Reply::Http { status, headers, body } => {
            let mut fields = BTreeMap::from([("Content-Type", "application/json".to_owned())]);
            fields.extend(headers);
            let fields: String =
                fields.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
            return write!(
                connection,
                "HTTP/1.1 {status} X\r\nConnection: close\r\n{fields}\r\n{body}"
            );
        }
        Reply::Events(events) => (events, 0, vec![]),
        Reply::Stall(events) => (events, usize::MAX, vec![]),
        Reply::Paused(reply, after) => {
            let Reply::Events(mut events) = *reply else { panic!("only a stream can pause") };
            let rest =
                events.split_off(events.iter().position(|it| it.contains(after)).unwrap() + 1);
            (events, 15, rest)
        }
        Reply::Say(_) | Reply::Call(_) => panic!("it has not been put in an API's words"),
    };
    let frame =
        |data: &String| match serde_json::from_str::<Value>(data).unwrap_or_default()["type"]
            .as_str()
        {
            Some(name) => format!("event: {name}\ndata: {data}\n\n"),
            None => format!("data: {data}\n\n"),
        };
    let events: String = events.iter().map(frame).collect();
    connection.write_all(format!("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n{events}").as_bytes())?;
    let keep_alive = if api == Api::Chat {
        delta(json!({ "content": "" }))
    } else {
        json!({ "type": "ping" }).to_string()
    };
    for _ in (0..keep_alives).take_while(|_| !shared.closed.load(Ordering::SeqCst)) {
        write!(connection, ": still here\n\n{}", frame(&keep_alive))?;
        std::thread::sleep(Duration::from_millis(100));
    }
    connection.write_all(rest.iter().map(frame).collect::<String>().as_bytes())
}

fn require(holds: bool, why: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(why) }
}

/// `keys` are those that it must have, and then, after a `|`, those that it may.
fn has_keys(object: &Value, keys: &str) -> Result<(), &'static str> {
    let needed = keys.split('|').next().unwrap();
    require(needed.split_whitespace().all(|key| !object[key].is_null()), "a field is missing")?;
    let is_known = |key: &String| keys.split_whitespace().any(|known| known == key);
    require(
        object.as_object().is_some_and(|it| it.keys().all(is_known)),
        "extra inputs are not permitted",
    )
}

fn each(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

fn seal(what: Value) -> String {
    kiroku_schemas::Digest::of(what.to_string().as_bytes()).to_string()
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
