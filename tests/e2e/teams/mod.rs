//! Several users and teams on one server.

mod isolation;
mod operations;
mod queue;
mod tokens;

use reqwest::Method;
use serde_json::{Value, json};

use crate::gateway::{obey, order};
use crate::support::*;

pub(crate) fn world() -> World {
    World::new(Provider::new(obey))
}

pub(crate) struct User<'a> {
    server: &'a Server,
    pub(crate) token: String,
}

impl Server {
    pub(crate) fn user(&self, name: &str, role: &str, team: Option<&str>) -> User<'_> {
        let made =
            self.post("/v1/tokens", json!({ "name": name, "role": role, "team": team })).is(201);
        User { server: self, token: made["token"].as_str().unwrap().to_owned() }
    }
}

impl User<'_> {
    fn request(&self, method: Method, path: &str) -> reqwest::blocking::RequestBuilder {
        self.server.request(method, path).bearer_auth(&self.token)
    }

    fn get(&self, path: &str) -> Answer {
        send(self.request(Method::GET, path))
    }

    pub(crate) fn post(&self, path: &str, body: Value) -> Answer {
        send(self.request(Method::POST, path).body(body.to_string()))
    }

    /// The run, once it has stopped.
    #[track_caller]
    fn run(&self, prompt: &str) -> Value {
        self.post("/v1/runs?wait=true", json!({ "prompt": prompt })).is(200)
    }

    #[track_caller]
    fn submit(&self, body: Value) -> String {
        path_of(&self.post("/v1/runs", body).is(201))
    }

    /// The result of a tool of the MCP server's.
    fn mcp(&self, client: &str, tool: &str, arguments: Value) -> String {
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientInfo": { "name": client, "version": "1" },
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let params = json!({ "name": tool, "arguments": arguments, "_meta": meta });
        let request = (self
            .request(Method::POST, "/mcp")
            .json(&json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params })))
        .header("accept", "application/json, text/event-stream")
        .header("mcp-protocol-version", "2026-07-28")
        .header("mcp-method", "tools/call")
        .header("mcp-name", tool);
        let answer = send(request);
        assert_eq!(answer.status, 200, "{}", answer.text);
        answer.text
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn path_of(run: &Value) -> String {
    format!("/v1/runs/{}", text(&run["id"]))
}
