//! The Python process that runs `bridge.py`. It ends when its input does, and so with Kiroku.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::process::Child;
use tokio::sync::{mpsc, oneshot};

use super::super::transport::{Plan, ScriptOutput, listen};
use crate::ExecutorError;
use crate::setup::NETWORK_VARIABLES;

const SOURCE: &str = include_str!("bridge.py");

/// Modal may have an image to build first.
const TIMEOUT: Duration = Duration::from_secs(1800);

pub(super) struct Bridge {
    questions: mpsc::UnboundedSender<Question>,
    next_id: AtomicU64,
}

struct Question {
    id: u64,
    line: Vec<u8>,
    reply_to: oneshot::Sender<Answer>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Answer {
    id: u64,
    fault: Option<Fault>,
    message: String,
    pub(super) sandbox: String,
    pub(super) output: String,
    pub(super) errors: String,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Fault {
    Gone,
    Setup,
    Unreachable,
}

impl Bridge {
    pub(super) fn start(plan: &Plan) -> Result<Self, ExecutorError> {
        let python = match &plan.setup.settings.python {
            Some(python) => python.clone(),
            None => plan.program(&["python3"])?,
        };
        let way_out = format!(
            "run `{} -m pip install modal`, or name another Python with `{}`",
            python.display(),
            plan.setup.setting("python")
        );
        let mut command = plan.helper(&python, |name| {
            name.starts_with("MODAL_") || name == "PYTHONPATH" || NETWORK_VARIABLES.contains(&name)
        });
        let child = command.args(["-B", "-c", SOURCE]).spawn().map_err(|error| {
            ExecutorError::Setup(format!(
                "{} cannot be started: {error}; check `{}`",
                python.display(),
                plan.setup.setting("python")
            ))
        })?;
        let (questions, asked) = mpsc::unbounded_channel();
        tokio::spawn(relay(child, asked, way_out));
        Ok(Self { questions, next_id: AtomicU64::default() })
    }

    pub(super) fn is_alive(&self) -> bool {
        !self.questions.is_closed()
    }

    pub(super) async fn ask(&self, request: &impl Serialize) -> Result<Answer, ExecutorError> {
        #[derive(Serialize)]
        struct Numbered<T> {
            id: u64,
            #[serde(flatten)]
            request: T,
        }
        let (id, (reply_to, reply)) =
            (self.next_id.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        let mut line = serde_json::to_vec(&Numbered { id, request })
            .map_err(|error| ExecutorError::Setup(error.to_string()))?;
        line.push(b'\n');
        let _ = self.questions.send(Question { id, line, reply_to });
        let Ok(Ok(answer)) = tokio::time::timeout(TIMEOUT, reply).await else {
            return Err(ExecutorError::Unreachable(
                "the bridge to Modal gave no answer".to_owned(),
            ));
        };
        match answer.fault {
            None => Ok(answer),
            Some(Fault::Gone) => Err(ExecutorError::Gone),
            Some(Fault::Setup) => {
                Err(ExecutorError::Setup(format!("Modal cannot be used: {}", answer.message)))
            }
            Some(Fault::Unreachable) => Err(ExecutorError::Unreachable(format!(
                "Modal cannot be reached: {}",
                answer.message
            ))),
        }
    }
}

/// A task of its own, so that a caller who gives up never leaves half a line behind.
async fn relay(mut child: Child, mut asked: mpsc::UnboundedReceiver<Question>, way_out: String) {
    let (Some(mut stdin), Some(stdout)) = (child.stdin.take(), child.stdout.take()) else { return };
    let errors = tokio::spawn(listen(child.stderr.take()));
    let (mut lines, mut waiting) = (BufReader::new(stdout).lines(), HashMap::new());
    loop {
        tokio::select! {
            question = asked.recv() => {
                let Some(Question { id, line, reply_to }) = question else { return };
                waiting.insert(id, reply_to);
                // If the process has ended, its output says so next.
                let _ = stdin.write_all(&line).await;
            }
            line = lines.next_line() => {
                let Ok(Some(line)) = line else { break };
                if let Ok(answer) = serde_json::from_str::<Answer>(&line) {
                    waiting.remove(&answer.id).map(|reply_to| reply_to.send(answer));
                }
            }
        }
    }
    asked.close();
    while let Some(question) = asked.recv().await {
        waiting.insert(question.id, question.reply_to);
    }
    let said =
        ScriptOutput { errors: errors.await.unwrap_or_default(), output: vec![] }.complaint();
    // Python that exits by itself will do so again. One that was killed may not be.
    let (fault, message) = match child.wait().await.ok().and_then(|status| status.code()) {
        Some(_) => (Fault::Setup, format!("{said}; {way_out}")),
        None => (Fault::Unreachable, "the bridge was killed".to_owned()),
    };
    for (_, reply_to) in waiting {
        let _ = reply_to.send(Answer {
            fault: Some(fault),
            message: message.clone(),
            ..Answer::default()
        });
    }
}
