//! A short script for the far side, and its reply.
//!
//! The reply is a row of records, each begun by a random word that is new every time. So whatever a
//! login prints before it does no harm, no file's content can pass for a record, and a reply that
//! lacks its last record is known to have been cut.

use std::ffi::OsStr;
use std::time::Duration;

use backon::{BackoffBuilder as _, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;

use super::transport::{Plan, ScriptOutput, Transport};
use crate::ExecutorError;

const COMMON: &str = include_str!("shell/common.sh");
const JANITOR: &str = include_str!("shell/janitor.sh");

/// Long enough for the largest file on a slow line.
pub(super) const TIMEOUT: Duration = Duration::from_secs(300);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Shell text, in which whatever comes from outside is quoted.
#[derive(Clone, Default)]
pub(super) struct Script(Vec<u8>);

impl Script {
    /// Without the comments, since a shell reads its first line a byte at a time.
    pub(super) fn of(libraries: &[&str]) -> Self {
        let lines = libraries.iter().flat_map(|library| library.lines()).map(str::trim_start);
        let code = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
        Self(code.flat_map(|line| [line, "\n"]).collect::<String>().into())
    }

    /// Ends once the sandbox whose state is in this folder has been idle for so long.
    pub(super) fn janitor(state: impl AsRef<OsStr>, idle_seconds: u32) -> Self {
        let mut script = Self::of(&[JANITOR]);
        script.call("janitor", [state.as_ref(), idle_seconds.to_string().as_ref()]);
        script
    }

    pub(super) fn set(&mut self, name: &'static str, value: impl AsRef<OsStr>) -> &mut Self {
        self.push(name).push("=").quote(value.as_ref()).push("\n")
    }

    pub(super) fn call(
        &mut self,
        function: &'static str,
        arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> &mut Self {
        self.push(function);
        arguments.into_iter().for_each(|argument| _ = self.push(" ").quote(argument.as_ref()));
        self.push("\n")
    }

    pub(super) fn push(&mut self, code: &'static str) -> &mut Self {
        self.0.extend_from_slice(code.as_bytes());
        self
    }

    fn quote(&mut self, text: &OsStr) -> &mut Self {
        self.0.push(b'\'');
        for byte in text.as_encoded_bytes() {
            match byte {
                b'\'' => self.0.extend_from_slice(br"'\''"),
                // No shell can hold one. This makes sure that it names no other file instead.
                0 => self.0.extend_from_slice("␀".as_bytes()),
                _ => self.0.push(*byte),
            }
        }
        self.push("'")
    }

    pub(super) fn text(&self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }
}

pub(super) struct RemoteScript {
    script: Script,
    /// The rest of its input.
    pub(super) payload: Vec<u8>,
}

impl std::ops::Deref for RemoteScript {
    type Target = Script;

    fn deref(&self) -> &Script {
        &self.script
    }
}

impl std::ops::DerefMut for RemoteScript {
    fn deref_mut(&mut self) -> &mut Script {
        &mut self.script
    }
}

impl RemoteScript {
    pub(super) fn new(libraries: &[&str]) -> Self {
        Self { script: Script::of(&[&[COMMON], libraries].concat()), payload: vec![] }
    }

    /// One attempt.
    pub(super) async fn send(
        &self,
        transport: &dyn Transport,
        plan: &Plan,
        handle: &str,
    ) -> Result<Reply, ExecutorError> {
        let nonce = uuid::Uuid::now_v7().simple().to_string();
        let unreachable = |why: String| {
            ExecutorError::Unreachable(format!("the sandbox of `{}` {why}", plan.setup.name))
        };
        let input = self.input(&nonce);
        let heard = tokio::time::timeout(TIMEOUT, transport.exchange(plan, handle, &input))
            .await
            .map_err(|_| unreachable(format!("has not answered in {} s", TIMEOUT.as_secs())))??;
        match Reply::parse(&heard, &nonce) {
            Some(reply) if reply.first("gone").is_some() => Err(ExecutorError::Gone),
            Some(reply) => Ok(reply),
            None if heard.output.len() > 1000 || heard.complaint().is_empty() => {
                Err(unreachable("broke off its answer".to_owned()))
            }
            None => Err(unreachable(format!("broke off its answer: {}", heard.complaint()))),
        }
    }

    /// The script as one line of ASCII that `printf %b` restores, and then the payload.
    fn input(&self, nonce: &str) -> Vec<u8> {
        let mut input = format!("nonce={nonce}; ").into_bytes();
        for byte in self.script.0.iter().chain(b"say end") {
            match byte {
                b'\\' => input.extend_from_slice(br"\\"),
                b'\n' => input.extend_from_slice(br"\n"),
                b' '..=b'~' => input.push(*byte),
                _ => input.extend_from_slice(format!(r"\0{byte:03o}").as_bytes()),
            }
        }
        [&input[..], b"\n", &self.payload].concat()
    }
}

pub(super) struct Record {
    pub(super) tag: String,
    pub(super) argument: String,
    pub(super) body: Vec<u8>,
}

impl Record {
    pub(super) fn line(&self) -> String {
        String::from_utf8_lossy(self.body.strip_suffix(b"\n").unwrap_or(&self.body)).into_owned()
    }
}

pub(super) struct Reply(pub(super) Vec<Record>);

impl Reply {
    fn parse(heard: &ScriptOutput, nonce: &str) -> Option<Self> {
        let mut starts = memchr::memmem::find_iter(&heard.output, nonce).peekable();
        let mut records = vec![];
        while let Some(start) = starts.next() {
            let end = starts.peek().copied().unwrap_or(heard.output.len());
            let mut parts =
                heard.output.get(start + nonce.len()..end)?.splitn(2, |it| *it == b'\n');
            let heading = String::from_utf8_lossy(parts.next()?);
            let (tag, argument) = heading.split_once(' ').unwrap_or((&heading, ""));
            if tag == "end" {
                return Some(Self(records));
            }
            let body = parts.next()?.to_vec();
            records.push(Record { tag: tag.to_owned(), argument: argument.to_owned(), body });
        }
        None
    }

    pub(super) fn all(&self, tag: &'static str) -> impl Iterator<Item = &Record> {
        self.0.iter().filter(move |record| record.tag == tag)
    }

    pub(super) fn first(&self, tag: &'static str) -> Option<&Record> {
        self.all(tag).next()
    }

    pub(super) fn complaint(&self) -> String {
        let said = self.first("failed").map(Record::line).filter(|said| !said.is_empty());
        said.unwrap_or_else(|| "check the permissions, and that the disk has room".to_owned())
    }
}

/// Tries at something that may be out of reach for a while.
pub(super) struct Attempts {
    patience: Duration,
    first_failure: Option<Instant>,
    pauses: ExponentialBackoff,
}

impl Attempts {
    pub(super) fn new(patience: Duration) -> Self {
        Self {
            patience,
            first_failure: None,
            pauses: ExponentialBuilder::new()
                .with_min_delay(FIRST_PAUSE / 2)
                .with_max_delay(LONGEST_PAUSE / 2)
                .with_jitter()
                .without_max_times()
                .build(),
        }
    }

    /// Waits for the next try, or gives the error back if there is to be none.
    pub(super) async fn pause(&mut self, error: ExecutorError) -> Result<(), ExecutorError> {
        let failing_for = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        if !matches!(error, ExecutorError::Unreachable(_)) || failing_for >= self.patience {
            return Err(error);
        }
        tokio::time::sleep(self.pauses.next().unwrap_or(LONGEST_PAUSE)).await;
        Ok(())
    }
}
