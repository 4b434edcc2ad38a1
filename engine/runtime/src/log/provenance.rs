//! Whether a run has had to do with files that are not its user's own words, though it has fetched nothing itself.

use std::path::Path;

use kiroku_core::Run;
use kiroku_schemas::RunId;
use kiroku_schemas::chat::ATTACHED;
use kiroku_schemas::events::RunEvent;
use kiroku_schemas::transcript::Entry;
use kiroku_store::RunFilter;

use crate::{Error, Log};

/// Of the runs that have written to a folder, the newest.
const MAX_WRITERS: u32 = 50;

/// Also true for what is in a folder that the text names, as `cat inbox/*` does.
fn names(text: &str, path: &str) -> bool {
    let folders =
        Path::new(path).ancestors().skip(1).filter_map(Path::to_str).filter(|it| !it.is_empty());
    text.contains(path) || folders.into_iter().any(|it| text.contains(&format!("{it}/*")))
}

impl Log {
    /// Those are attachments, and what a run that had read untrusted content has written in its folder.
    pub(crate) async fn has_met_foreign_files(&self, id: RunId, run: &Run) -> Result<bool, Error> {
        let (mut calls, mut has_attachment) = (vec![], false);
        for entry in run.transcript.iter() {
            match entry {
                Entry::User(said) => has_attachment |= said.text.contains(ATTACHED),
                Entry::Step(step) => {
                    let results = step.results.iter().flatten().map(|it| it.text.as_str());
                    calls.extend(
                        step.reply.calls.iter().map(|it| it.arguments.as_str()).chain(results),
                    );
                }
            }
        }
        if has_attachment || (run.has_received_files && self.has_upload(id).await?) {
            return Ok(true);
        }
        let Some(folder) = run.workspace() else { return Ok(false) };
        let filter = RunFilter { folders: vec![folder.to_owned()], ..RunFilter::default() };
        for writer in self.store.runs(&filter, MAX_WRITERS).await? {
            if writer == id || !self.fold(writer).await?.run.has_read_untrusted {
                continue;
            }
            for recorded in self.unfolded(writer).await?.1 {
                if let Ok(RunEvent::FilesChanged { content: Some(changes), .. }) = recorded.event
                    && changes
                        .changes
                        .iter()
                        .any(|it| calls.iter().any(|text| names(text, &it.path)))
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    async fn has_upload(&self, id: RunId) -> Result<bool, Error> {
        let is_upload = |event: &RunEvent| matches!(event, RunEvent::FilesReceived { content: Some(it), .. } if it.place.is_none());
        Ok(self.unfolded(id).await?.1.iter().flat_map(|it| &it.event).any(is_upload))
    }
}
