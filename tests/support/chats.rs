//! A chat platform from `tests/fakes/chats`, and the people on it.

use std::cell::Cell;

use reqwest::blocking::Client;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{FAKES, PATIENCE, Process, Server, World, listening, python, send, tools, wait_until};

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Post {
    pub(crate) chat: String,
    pub(crate) text: String,
    pub(crate) bold: String,
    pub(crate) code: String,
    pub(crate) buttons: Vec<String>,
    pub(crate) file: Option<(String, String)>,
    pub(crate) edits: u32,
}

/// Ana, Ben, Cho, Dan and the robot are allowed, and Eve is a stranger.
pub(crate) struct Stage {
    pub(crate) world: World,
    pub(crate) platform: &'static str,
    pub(crate) url: String,
    client: Client,
    messages: Cell<u32>,
    _process: Process,
}

pub(crate) fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Stage {
    pub(crate) fn new(platform: &'static str, world: World) -> Self {
        let mut command = world.command(&python());
        command
            .args(["-B", &format!("{FAKES}/chats"), platform])
            .env("SYNAPSE_PYTHON", tools().join("synapse/bin/python"));
        let (process, url) = listening(Process::start(&mut command));
        let client =
            Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap();
        let mut stage = Self {
            world,
            platform,
            url: format!("{url}/stage"),
            client,
            messages: Cell::new(0),
            _process: process,
        };
        for (name, value) in stage.state()["variables"].as_object().unwrap() {
            stage.world.set(name, value.as_str().unwrap());
        }
        stage.configure("");
        stage
    }

    pub(crate) fn configure(&self, more: &str) {
        let mut settings = self.state()["settings"].clone();
        settings["allow"] =
            json!(["ana", "ben", "cho", "dan", "robot"].map(|name| self.id_of(name)));
        let lines = settings
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, value)| format!("gateway.{}.{key} = {value}\n", self.platform));
        self.world.configure(&(lines.collect::<String>() + more));
    }

    fn state(&self) -> Value {
        let state = send(self.client.get(&self.url)).is(200);
        assert_eq!(state["violations"], json!([]));
        state
    }

    pub(crate) fn id_of(&self, name: &str) -> String {
        self.state()["users"][name].as_str().unwrap().to_owned()
    }

    pub(crate) fn steer(&self, order: Value) -> Value {
        send(self.client.post(&self.url).body(order.to_string())).is(200)
    }

    /// Without waiting for it to connect.
    pub(crate) fn start(&self) -> Server {
        let server = self.world.serve();
        self.steer(json!({ "server": server.url }));
        server
    }

    pub(crate) fn serve(&self) -> Server {
        let server = self.start();
        server.process.wait_to_say("\"connected\"");
        server
    }

    /// Takes the fields of `Said`, and returns the chat's id.
    pub(crate) fn act(&self, mut said: Value) -> String {
        self.messages.set(self.messages.get() + 1);
        said.as_object_mut().unwrap().entry("number").or_insert(self.messages.get().into());
        self.steer(json!({ "say": [said] }))["chat"].as_str().unwrap().to_owned()
    }

    pub(crate) fn say(&self, user: &str, text: &str) -> String {
        self.act(json!({ "user": user, "text": text }))
    }

    pub(crate) fn posts(&self) -> Vec<Post> {
        serde_json::from_value(self.state()["posts"].take()).unwrap()
    }

    pub(crate) fn texts(&self) -> Vec<String> {
        self.posts().into_iter().map(|it| it.text).collect()
    }

    /// The first post, from this one on, that has these words.
    #[track_caller]
    pub(crate) fn hear_from(&self, first: usize, words: &str) -> Post {
        let find = || self.posts().into_iter().skip(first).find(|it| it.text.contains(words));
        wait_until(&format!("a post has {words:?}"), || find().is_some());
        find().unwrap()
    }

    #[track_caller]
    pub(crate) fn hear(&self, words: &str) -> Post {
        self.hear_from(0, words)
    }

    /// Says something, and returns the next post's text.
    #[track_caller]
    pub(crate) fn ask(&self, user: &str, text: &str) -> String {
        let before = self.posts().len();
        self.say(user, text);
        self.hear_from(before, "").text
    }

    /// Until the ledger has nothing on its way.
    #[track_caller]
    pub(crate) fn wait_for_the_ledger(&self) {
        wait_until("every delivery has ended", || {
            let events = self.world.json(&["audit", "--kind", "delivery.queued,delivery.sent"]);
            events
                .as_array()
                .unwrap()
                .iter()
                .map(|it| if it["kind"] == "delivery.sent" { -1 } else { 1 })
                .sum::<i32>()
                == 0
        });
    }
}
