//! A server on loopback that takes webhooks.

use std::collections::BTreeMap;
use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::wait_until;

pub(crate) const WEBHOOK_SECRET: &str = "whsec_dGhlLWtleS10aGF0LXNpZ25zLXRoaXMtdGVzdA==";

#[derive(Clone, Debug)]
pub(crate) struct Hook {
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) body: String,
}

impl Hook {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

pub(crate) struct Receiver {
    pub(crate) url: String,
    hooks: Arc<Mutex<Vec<Hook>>>,
}

impl Receiver {
    /// `status` answers each by its number, from 0. With `None` it is taken, and never answered.
    /// A 429 asks for an hour's pause.
    pub(crate) fn new(status: impl Fn(usize) -> Option<u16> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self {
            url: format!("http://{}/hook", listener.local_addr().unwrap()),
            hooks: Arc::default(),
        };
        let hooks = receiver.hooks.clone();
        std::thread::spawn(move || {
            let mut unanswered = vec![];
            for mut connection in listener.incoming().flatten() {
                let Some(hook) = read(&connection) else { continue };
                let mut hooks = hooks.lock().unwrap();
                match status(hooks.len()) {
                    Some(status) => drop(write!(
                        connection,
                        "HTTP/1.1 {status} -\r\n{}content-type: text/plain\r\ncontent-length: 2\r\nconnection: close\r\n\r\nok",
                        if status == 429 { "retry-after: 3600\r\n" } else { "" }
                    )),
                    None => unanswered.push(connection),
                }
                hooks.push(hook);
            }
        });
        receiver
    }

    pub(crate) fn hooks(&self) -> Vec<Hook> {
        self.hooks.lock().unwrap().clone()
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, count: usize) -> Vec<Hook> {
        wait_until(&format!("{count} webhooks have come"), || self.hooks().len() >= count);
        self.hooks()
    }
}

fn read(connection: &TcpStream) -> Option<Hook> {
    let mut reader = BufReader::new(connection);
    let lines =
        (&mut reader).lines().skip(1).map_while(Result::ok).take_while(|line| !line.is_empty());
    let headers: BTreeMap<_, _> = lines
        .filter_map(|line| {
            line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        })
        .collect();
    let mut body = vec![0; headers.get("content-length").map_or(Ok(0), |it| it.parse()).ok()?];
    reader.read_exact(&mut body).ok()?;
    Some(Hook { headers, body: String::from_utf8(body).ok()? })
}
