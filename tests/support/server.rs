//! `kiroku serve` on a free port.

use std::process::Command;

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use super::{BINARY, PATIENCE, Process, World, wait_until};

pub(crate) const TOKEN: &str = "the-admin-token-of-this-test";

pub(crate) struct Server {
    pub(crate) process: Process,
    pub(crate) url: String,
    client: Client,
}

pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
}

impl World {
    pub(crate) fn serve_command(&self, address: &str) -> Command {
        let mut command = self.command(BINARY);
        command.args(["serve", "--listen", address]).env("KIROKU_TOKEN", TOKEN);
        command
    }

    pub(crate) fn serve(&self) -> Server {
        Server::once_listening(Process::start(&mut self.serve_command("127.0.0.1:0")))
    }

    /// One of `tests/clients/clients.py`.
    pub(crate) fn client(&self, arguments: &[&str]) -> Process {
        let mut python = self.command(&super::python());
        Process::start(
            python
                .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/clients.py"))
                .args(arguments),
        )
    }
}

impl Server {
    #[track_caller]
    pub(crate) fn once_listening(process: Process) -> Self {
        let url = || {
            process.stderr().lines().find_map(|line| {
                Some(serde_json::from_str::<Value>(line).ok()?["url"].as_str()?.to_owned())
            })
        };
        wait_until("the server listens", || url().is_some() || process.stderr().contains("error:"));
        let url = url().unwrap_or_else(|| panic!("{}", process.stderr()));
        Self {
            url,
            process,
            client: Client::builder()
                .no_proxy()
                .tls_certs_only([])
                .timeout(PATIENCE)
                .build()
                .unwrap(),
        }
    }

    /// With no token.
    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub(crate) fn admin(&self, method: Method, path: &str) -> RequestBuilder {
        self.request(method, path).bearer_auth(TOKEN)
    }

    pub(crate) fn get(&self, path: &str) -> Answer {
        send(self.admin(Method::GET, path))
    }

    pub(crate) fn post(&self, path: &str, body: Value) -> Answer {
        send(self.admin(Method::POST, path).body(body.to_string()))
    }

    /// Queues a run, and returns its path.
    #[track_caller]
    pub(crate) fn submit(&self, body: Value) -> String {
        format!("/v1/runs/{}", self.post("/v1/runs", body).is(201)["id"].as_str().unwrap())
    }

    #[track_caller]
    pub(crate) fn submit_in(&self, world: &World, prompt: &str) -> String {
        self.submit(json!({ "prompt": prompt, "workspace": world.workspace }))
    }

    #[track_caller]
    pub(crate) fn wait(&self, run: &str) -> Value {
        self.get(&format!("{run}?wait=true")).is(200)
    }

    pub(crate) fn count(&self, status: &str) -> usize {
        self.get(&format!("/v1/runs?status={status}&limit=1000")).is(200).as_array().unwrap().len()
    }
}

pub(crate) fn send(request: RequestBuilder) -> Answer {
    let response = request.send().unwrap();
    Answer {
        status: response.status().as_u16(),
        headers: response.headers().clone(),
        text: response.text().unwrap(),
    }
}

impl Answer {
    #[track_caller]
    pub(crate) fn is(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        let body: Value = serde_json::from_str(&self.text).unwrap();
        if status >= 400 {
            assert_eq!(
                (self.headers["content-type"].to_str().unwrap(), &body["status"]),
                ("application/problem+json", &json!(status))
            );
        }
        body
    }

    pub(crate) fn next_page(&self) -> Option<String> {
        Some(self.headers.get("link")?.to_str().unwrap().split(['<', '>']).nth(1)?.to_owned())
    }
}
