//! A run and those below it, in a form that leaves Kiroku.

use std::fmt::Write as _;

use kiroku_runtime::Error;
use kiroku_schemas::audit::{ExportFormat, TranscriptPart, TranscriptPartKind};
use kiroku_schemas::text::{count, fenced};
use kiroku_schemas::transcript::{Entry, Said, ToolSpec};
use kiroku_schemas::{CallId, RunId};
use serde_json::{Value, json};

use super::Queries;

impl Queries {
    pub(crate) async fn export(
        &self,
        run: RunId,
        format: ExportFormat,
        with_files: bool,
    ) -> Result<String, Error> {
        if format == ExportFormat::Bundle {
            return self.bundle(run, with_files).await;
        } else if with_files {
            return Err(Error::Invalid(
                "only a bundle can carry files; `kiroku download` fetches them".to_owned(),
            ));
        }
        let mut parts = vec![];
        for id in self.family(run).await? {
            parts.extend(match format {
                ExportFormat::Chat => self.chat_line(id).await?,
                _ => Some(self.markdown(id).await?),
            });
        }
        let nothing = || {
            Error::Conflict(format!(
                "run {} has no conversation, or it has been erased",
                run.short()
            ))
        };
        parts.first().ok_or_else(nothing)?;
        Ok(parts.join("\n") + "\n")
    }

    async fn markdown(&self, id: RunId) -> Result<String, Error> {
        let (folded, remarks) = self.remarks(id).await?;
        let run = folded.describe(None);
        let mut page = format!(
            "# Run {id}\n\n{}, begun at {}; {}, {}",
            run.status,
            run.created_at,
            count(run.steps, "step"),
            count(run.usage.total(), "token")
        );
        page.extend(run.usage.shown_cost().map(|cost| format!(", cost {cost}")));
        page.extend(run.parent.map(|parent| match run.forked_at {
            Some(version) => format!(". A fork of run {parent} at version {version}"),
            None => format!(". Started by run {parent}"),
        }));
        page += ".\n";
        let mut section =
            |title: &str, text: &str| _ = write!(page, "\n## {title}\n\n{}\n", fenced(text));
        for TranscriptPart { kind, tool, text, .. } in &remarks {
            // A model can name any tool, so the name goes inside the fence too.
            match kind {
                TranscriptPartKind::Prompt => section("Prompt", text),
                TranscriptPartKind::Reply => section("Reply", text),
                TranscriptPartKind::Call => {
                    section("Call", &format!("{} {text}", tool.as_deref().unwrap_or_default()))
                }
                TranscriptPartKind::Result => section("Result", text),
            }
        }
        run.answer.iter().filter(|_| run.workflow.is_some()).for_each(|it| section("Output", it));
        run.error.iter().chain(&run.problem).for_each(|it| section("Error", it));
        Ok(page)
    }

    /// As Chat Completions has a conversation, and as tools for fine-tuning take one.
    async fn chat_line(&self, id: RunId) -> Result<Option<String>, Error> {
        let run = self.fold(id).await?.run;
        let Some(template) = run.template.filter(|_| !run.erased && !run.is_review()) else {
            return Ok(None);
        };
        let system = run.context.system_prompt(&self.shared(template).await?);
        let (mut messages, mut last_call) =
            (vec![json!({ "role": "system", "content": system })], CallId(0));
        for entry in run.transcript.iter() {
            let step = match entry {
                Entry::User(said) => {
                    messages.push(json!({ "role": "user", "content": content_of(said) }));
                    continue;
                }
                Entry::Step(step) if step.results.contains(&None) => break,
                Entry::Step(step) => step,
            };
            let (mut calls, mut results) = (vec![], vec![]);
            for (call, result) in step.reply.calls.iter().zip(step.results.iter().flatten()) {
                last_call = last_call.plus(1);
                let id = format!("call_{last_call}");
                calls.push(json!({ "id": id, "type": "function", "function": { "name": call.name, "arguments": call.arguments } }));
                results.push(json!({ "role": "tool", "tool_call_id": id, "content": result.text }));
            }
            messages.push(match calls.is_empty() {
                true => json!({ "role": "assistant", "content": step.reply.text }),
                false => {
                    json!({ "role": "assistant", "content": step.reply.text, "tool_calls": calls })
                }
            });
            messages.append(&mut results);
        }
        let tools: Vec<ToolSpec> = match run.tools {
            Some(digest) => serde_json::from_str(&self.shared(digest).await?)?,
            None => vec![],
        };
        let tools: Vec<_> =
            tools.iter().map(|it| json!({ "type": "function", "function": it })).collect();
        Ok(Some(json!({ "messages": messages, "tools": tools }).to_string()))
    }
}

fn content_of(said: &Said) -> Value {
    let text = said.words();
    let images = said
        .images
        .iter()
        .map(|it| json!({ "type": "image_url", "image_url": { "url": it.image.url() } }));
    match images.len() {
        0 => json!(text),
        _ => [json!({ "type": "text", "text": text })].into_iter().chain(images).collect(),
    }
}
