//! MCP's stdio transport, for either side. What is not a message does not end the connection.

use std::io;
use std::marker::PhantomData;
use std::sync::{Arc, LazyLock};

use regex::{Captures, Regex};
use rmcp::service::{RxJsonRpcMessage, ServiceRole, TxJsonRpcMessage};
use rmcp::transport::Transport;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt as _, AsyncRead, AsyncWrite, AsyncWriteExt as _, BufReader};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

const MAX_LINE_BYTES: usize = 32 << 20;

/// The lenient parser has no limit on depth of its own.
const MAX_SALVAGED_BRACKETS: usize = 200;

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const INTERNAL_ERROR: i32 = -32603;

pub struct Lines<Role> {
    reader: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    /// It is kept here because a wait for the rest may be given up at any time.
    line: Vec<u8>,
    writer: Arc<Mutex<Option<Box<dyn AsyncWrite + Send + Unpin>>>>,
    /// It frees the writer of a peer that has stopped reading.
    closing: CancellationToken,
    role: PhantomData<Role>,
}

impl<Role: ServiceRole> Lines<Role> {
    pub fn new(
        reader: impl AsyncRead + Send + Unpin + 'static,
        writer: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        Self {
            reader: BufReader::new(Box::new(reader)),
            line: vec![],
            writer: Arc::new(Mutex::new(Some(Box::new(writer)))),
            closing: CancellationToken::new(),
            role: PhantomData,
        }
    }

    /// Of a line that is too long, only a little more than the limit.
    async fn next_line(&mut self) -> Option<Vec<u8>> {
        loop {
            let buffer = self.reader.fill_buf().await.ok().filter(|buffer| !buffer.is_empty())?;
            let part = buffer.split_inclusive(|byte| *byte == b'\n').next()?;
            let (length, is_whole) = (part.len(), part.ends_with(b"\n"));
            if self.line.len() <= MAX_LINE_BYTES {
                self.line.extend_from_slice(part);
            }
            self.reader.consume(length);
            // A server that sends such a line has lost a reply, which its caller must hear of.
            if is_whole || (Role::IS_CLIENT && self.line.len() > MAX_LINE_BYTES) {
                return Some(std::mem::take(&mut self.line));
            }
        }
    }

    fn write<T: Serialize>(
        &self,
        message: &T,
    ) -> impl Future<Output = io::Result<()>> + Send + use<T, Role> {
        let (writer, closing, line) =
            (self.writer.clone(), self.closing.clone(), serde_json::to_vec(message));
        let write = async move {
            let (mut line, mut writer) = (line?, writer.lock().await);
            let writer = writer.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
            line.push(b'\n');
            writer.write_all(&line).await.and(writer.flush().await)
        };
        async move {
            closing
                .run_until_cancelled(write)
                .await
                .unwrap_or(Err(io::ErrorKind::BrokenPipe.into()))
        }
    }
}

/// What Python writes without complaint: bytes that are not UTF-8, half a surrogate pair, NaN.
fn parse_leniently(line: &[u8]) -> Option<Value> {
    static ESCAPE: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(?i)\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f]..))").ok());
    let text = String::from_utf8_lossy(line);
    let text = ESCAPE.as_ref()?.replace_all(&text, |escape: &Captures<'_>| match escape.get(1) {
        Some(_) => char::REPLACEMENT_CHARACTER.to_string(),
        None => escape.get_match().as_str().to_owned(),
    });
    // JSON5 has NaN and Infinity, which become null.
    let is_shallow = text.matches(['[', '{']).count() <= MAX_SALVAGED_BRACKETS;
    serde_json::from_str(&text).ok().or_else(|| is_shallow.then(|| json5::from_str(&text).ok())?)
}

fn refusal(id: Option<&Value>, code: i32, message: &str) -> Value {
    let id = id.filter(|id| id.is_string() || id.is_number());
    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } })
}

impl<Role: ServiceRole> Transport<Role> for Lines<Role> {
    type Error = io::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<Role>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.write(&message)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<Role>> {
        loop {
            let line = self.next_line().await?;
            if Role::IS_CLIENT && line.len() > MAX_LINE_BYTES {
                tracing::warn!("an MCP server sent a line of over {} MiB", MAX_LINE_BYTES >> 20);
                return None;
            }
            // A byte order mark, or the end of a banner, may come before it.
            let start = line.iter().position(|byte| *byte == b'{').unwrap_or(0);
            let rest = line.get(start..).unwrap_or_default();
            let json = serde_json::from_slice::<Value>(rest).ok();
            let json = json.or_else(|| Role::IS_CLIENT.then(|| parse_leniently(rest)).flatten());
            let json = json.filter(|_| line.len() <= MAX_LINE_BYTES);
            if let Some(message) = json.clone().and_then(|json| serde_json::from_value(json).ok()) {
                return Some(message);
            }
            let id = json.as_ref().and_then(|json| json.get("id"));
            let is_reply = json
                .as_ref()
                .is_some_and(|it| it.get("jsonrpc").is_some() && it.get("method").is_none());
            if line.trim_ascii().is_empty() {
                continue;
            } else if !Role::IS_CLIENT {
                let (code, why) = match json {
                    Some(_) => (INVALID_REQUEST, "this is not a JSON-RPC message"),
                    None => (PARSE_ERROR, "this line is not JSON, or is over 32 MiB"),
                };
                tokio::spawn(self.write(&refusal(id, code, why)));
            } else if is_reply && id.is_some() {
                // Otherwise its call would wait for ever.
                return serde_json::from_value(refusal(
                    id,
                    INTERNAL_ERROR,
                    "the reply is malformed",
                ))
                .ok();
            } else if json.is_none() && line.starts_with(br#"{"jsonrpc""#) {
                // There is no telling whose reply it was, so all of the calls under way must hear.
                tracing::warn!("an MCP server sent a message that cannot be read");
                return None;
            } else {
                tracing::debug!(
                    bytes = line.len(),
                    "an MCP server wrote a line that is no message"
                );
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        if Role::IS_CLIENT {
            self.closing.cancel();
        }
        self.writer.lock().await.take();
        Ok(())
    }
}

impl<Role> Drop for Lines<Role> {
    fn drop(&mut self) {
        self.closing.cancel();
    }
}
