//! A server in front of the fake provider, with the routes on which real ones describe their models.

use std::io::{self, BufRead as _, BufReader, Read as _, Write as _};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::Provider;

/// A request for anything but a reply of the model's.
pub(crate) struct Query {
    /// Such as `GET /v1/models`.
    pub(crate) route: String,
    pub(crate) key: Option<String>,
    pub(crate) body: Value,
}

pub(crate) enum Said {
    Json(u16, Value),
    /// The connection stays open.
    Nothing,
}

fn not_found() -> Said {
    Said::Json(404, json!({ "error": "not found" }))
}

pub(crate) struct Front {
    /// Without `/v1`.
    pub(crate) root: String,
    routes: Arc<Mutex<Vec<String>>>,
}

impl Front {
    pub(crate) fn new(
        provider: &Provider,
        answer: impl Fn(&Query) -> Said + Send + Sync + 'static,
    ) -> Self {
        let (listener, behind) = (TcpListener::bind("127.0.0.1:0").unwrap(), provider.port());
        let front = Self {
            root: format!("http://{}", listener.local_addr().unwrap()),
            routes: Arc::default(),
        };
        let routes = front.routes.clone();
        let answer = Arc::new(move |query: &Query| {
            routes.lock().unwrap().push(query.route.clone());
            answer(query)
        });
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                let answer = answer.clone();
                std::thread::spawn(move || serve(connection, behind, &*answer));
            }
        });
        front
    }

    /// It has these entries in its list, and shows them to whoever has the key, if it has one.
    pub(crate) fn listing(provider: &Provider, key: Option<&'static str>, models: Value) -> Self {
        Self::new(provider, move |query| match query.route.as_str() {
            "GET /v1/models" if key.is_some() && query.key.as_deref() != key => wrong_key(),
            "GET /v1/models" => Said::Json(200, json!({ "data": models })),
            _ => not_found(),
        })
    }

    /// Its list is public, and only `/key` checks the key.
    pub(crate) fn openrouter(provider: &Provider, key: &'static str, models: Value) -> Self {
        Self::new(provider, move |query| match query.route.as_str() {
            "GET /v1/models" => Said::Json(200, json!({ "data": models })),
            "GET /v1/key" if query.key.as_deref() == Some(key) => {
                Said::Json(200, json!({ "data": {} }))
            }
            "GET /v1/key" => wrong_key(),
            _ => not_found(),
        })
    }

    /// As Ollama 0.24 with the one model `small`, whose window shows only once it is loaded.
    pub(crate) fn ollama(provider: &Provider, window: u64) -> Self {
        let (name, is_loaded) = ("small:latest", AtomicBool::new(false));
        Self::new(provider, move |query| {
            let is_ours = query.body["model"] == "small" || query.body["model"] == name;
            let answer = match query.route.as_str() {
                "GET /v1/models" => json!({ "data": [{ "id": name, "owned_by": "library" }] }),
                "GET /api/ps" if is_loaded.load(Ordering::SeqCst) => {
                    json!({ "models": [{ "name": name, "model": name, "context_length": window }] })
                }
                "GET /api/ps" => json!({ "models": [] }),
                "POST /api/show" if is_ours => json!({
                    "parameters": "repeat_penalty                 1",
                    "capabilities": ["completion", "tools", "vision"],
                    "model_info": { "general.architecture": "llama", "llama.context_length": 131_072 },
                }),
                "POST /api/generate" if is_ours && query.body.get("prompt").is_none() => {
                    is_loaded.store(true, Ordering::SeqCst);
                    json!({ "response": "", "done": true, "done_reason": "load" })
                }
                _ => return not_found(),
            };
            Said::Json(200, answer)
        })
    }

    pub(crate) fn url(&self) -> String {
        format!("{}/v1", self.root)
    }

    pub(crate) fn count(&self, route: &str) -> usize {
        self.routes.lock().unwrap().iter().filter(|it| *it == route).count()
    }
}

fn wrong_key() -> Said {
    Said::Json(401, json!({ "error": { "message": "wrong key" } }))
}

fn serve(
    mut connection: TcpStream,
    behind: u16,
    answer: &dyn Fn(&Query) -> Said,
) -> io::Result<u64> {
    let mut reader = BufReader::new(connection.try_clone()?);
    let head: Vec<_> =
        (&mut reader).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
    let mut body = vec![0; header("content-length: ").map_or(0, |it| it.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let route = head.first().map_or("", |line| line.trim_end_matches(" HTTP/1.1"));
    if route.starts_with("POST /v1/") {
        let mut provider = TcpStream::connect(("127.0.0.1", behind))?;
        provider.write_all(&[head.join("\r\n").as_bytes(), b"\r\n\r\n", &body].concat())?;
        return io::copy(&mut provider, &mut connection);
    }
    let key = header("authorization: Bearer ").map(str::to_owned);
    match answer(&Query {
        route: route.to_owned(),
        key,
        body: serde_json::from_slice(&body).unwrap_or_default(),
    }) {
        Said::Json(status, json) => {
            let head = "Content-Type: application/json\r\nConnection: close";
            write!(connection, "HTTP/1.1 {status} X\r\n{head}\r\n\r\n{json}").map(|()| 0)
        }
        Said::Nothing => io::copy(&mut reader, &mut io::sink()),
    }
}
