//! One script as a process of a sandbox's toolbox.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD as BASE64;
use reqwest::Method;
use serde::de::IgnoredAny;

use super::super::transport::{BOOTSTRAP, ScriptOutput};
use super::http::{Endpoint, Failure, send};
use super::wire::{Input, Logs, NewProcess, Process};
use crate::ExecutorError;

const CHUNK_BYTES: usize = 512 << 10;
const ERRAND_MILLISECONDS: u64 = 300_000;

impl Endpoint {
    /// The process does nothing until it has its input.
    pub(super) async fn begin(&self) -> Result<Process, Failure> {
        let new = NewProcess {
            argv: ["sh", "-c", BOOTSTRAP],
            stdin: "open",
            timeout_ms: ERRAND_MILLISECONDS,
            keep_logs: "on_exit_ttl",
        };
        send(self.with_body(Method::POST, &["processes"], &new)).await
    }

    pub(super) async fn converse(
        &self,
        process: &Process,
        input: &[u8],
    ) -> Result<ScriptOutput, ExecutorError> {
        let mut chunks = input.chunks(CHUNK_BYTES).peekable();
        while let Some(chunk) = chunks.next() {
            let piece = Input {
                data: BASE64.encode(chunk),
                encoding: "base64",
                eof: chunks.peek().is_none(),
            };
            let write = self.with_body(Method::POST, &["processes", &process.id, "stdin"], &piece);
            match send::<IgnoredAny>(write).await {
                Ok(_) => {}
                // It has ended without reading everything, and its output says why.
                Err(failure) if failure.status == Some(reqwest::StatusCode::CONFLICT) => break,
                Err(failure) => return Err(failure.for_now()),
            }
        }

        let (mut heard, mut cursor, mut is_behind) =
            (ScriptOutput::default(), String::new(), false);
        while !heard.is_too_long() {
            if !is_behind {
                let wait = self.request(
                    Method::GET,
                    &["processes", &process.id, "wait"],
                    &[("timeoutMs", "30000")],
                );
                send::<IgnoredAny>(wait).await.map_err(Failure::for_now)?;
            }
            let query = [("encoding", "base64"), ("cursor", &cursor)];
            let read = self.request(Method::GET, &["processes", &process.id, "logs"], &query);
            let page: Logs = send(read).await.map_err(Failure::for_now)?;
            if page.truncated_head {
                return Err(ExecutorError::Setup(
                    "Daytona dropped the start of an answer that was too long for it".to_owned(),
                ));
            }
            for frame in &page.frames {
                let stream =
                    if frame.channel == "stdout" { &mut heard.output } else { &mut heard.errors };
                BASE64.decode_vec(&frame.data, stream).map_err(|error| {
                    ExecutorError::Unreachable(format!("Daytona's answer makes no sense: {error}"))
                })?;
            }
            if page.eof {
                break;
            }
            (cursor, is_behind) = (page.next_cursor, !page.frames.is_empty());
        }
        Ok(heard)
    }
}
