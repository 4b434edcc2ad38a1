//! A conversation as a list of remarks, and where two such lists part.

use kiroku_core::Run;
use kiroku_runtime::Error;
use kiroku_runtime::log::Folded;
use kiroku_schemas::audit::{DiffSide, RunDiff, TranscriptPart, TranscriptPartKind};
use kiroku_schemas::transcript::Entry;
use kiroku_schemas::{RunId, Version};

use super::Queries;

fn remarks_of(entry: &Entry, version: Option<Version>) -> Vec<TranscriptPart> {
    let remark = |kind, tool: Option<&String>, text: &str| TranscriptPart {
        kind,
        tool: tool.cloned(),
        text: text.to_owned(),
        version,
    };
    match entry {
        Entry::User(said) => {
            let images = said.images.iter().map(|it| format!("\n[{}]", it.image.media_type));
            vec![remark(
                TranscriptPartKind::Prompt,
                None,
                &(said.words().into_owned() + &images.collect::<String>()),
            )]
        }
        Entry::Step(step) => {
            let text = Some(&step.reply.text).filter(|it| !it.is_empty());
            let calls = step.reply.calls.iter().zip(&step.results).flat_map(|(call, result)| {
                let result = result
                    .as_ref()
                    .map(|it| remark(TranscriptPartKind::Result, Some(&call.name), &it.text));
                [remark(TranscriptPartKind::Call, Some(&call.name), &call.arguments)]
                    .into_iter()
                    .chain(result)
            });
            text.map(|it| remark(TranscriptPartKind::Reply, None, it))
                .into_iter()
                .chain(calls)
                .collect()
        }
    }
}

impl Queries {
    /// All that was said, whatever a compression has since left out of requests.
    pub(super) async fn remarks(&self, id: RunId) -> Result<(Folded, Vec<TranscriptPart>), Error> {
        let (mut folded, events) = self.unfolded(id).await?;
        let mut versions = vec![None; folded.run.transcript.len()];
        for event in events {
            folded.take(event);
            versions.resize(folded.run.transcript.len(), Some(folded.run.version));
        }
        let entries = folded.run.transcript.iter().zip(versions).filter(|_| !folded.run.erased);
        let remarks = entries.flat_map(|(entry, version)| remarks_of(entry, version)).collect();
        Ok((folded, remarks))
    }

    pub(crate) async fn diff(&self, one: RunId, other: RunId) -> Result<RunDiff, Error> {
        let (one, other) = (self.remarks(one).await?, self.remarks(other).await?);
        if let Some((erased, _)) = [&one, &other].into_iter().find(|(it, _)| it.run.erased) {
            return Err(Error::Conflict(format!(
                "run {} has been erased, and cannot be compared",
                erased.id.short()
            )));
        }
        let are_alike = |(a, b): &(&TranscriptPart, &TranscriptPart)| {
            (a.kind, &a.tool, &a.text) == (b.kind, &b.tool, &b.text)
        };
        let shared = one.1.iter().zip(&other.1).take_while(are_alike).count();
        let (a, b): (&Run, &Run) = (&one.0.run, &other.0.run);
        let (same_system_prompt, same_tools) =
            ((a.template, &a.context) == (b.template, &b.context), a.tools == b.tools);
        let sides = [one, other].map(|(folded, mut remarks)| {
            let mut run = folded.describe(None);
            run.usage += run.children_usage;
            DiffSide {
                run: run.id,
                status: run.status,
                model: run.model,
                steps: run.steps,
                usage: run.usage,
                remarks: remarks.split_off(shared),
            }
        });
        Ok(RunDiff { shared, same_system_prompt, same_tools, sides })
    }
}
