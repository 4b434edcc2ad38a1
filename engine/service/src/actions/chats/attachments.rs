//! Files that come with a message. They go into the workspace, and the prompt says where.

use kiroku_executors::Executor as _;
use kiroku_runtime::{Error, RunFolders};
use kiroku_schemas::chat::ATTACHED;
use kiroku_schemas::requests::NewMessage;
use kiroku_schemas::text::{count, tail};
use kiroku_schemas::text::{fenced, head};
use kiroku_schemas::{Digest, Image};

use super::routing::Handling;

const MAX_FILES: usize = 10;
const MAX_QUOTED_BYTES: usize = 16 << 10;

/// A document's text comes with the message, since the run's tools may not reach the file.
async fn start_of_document(bytes: &[u8]) -> Option<String> {
    let text =
        kiroku_tools::is_document(bytes).then(|| kiroku_tools::document_text(bytes, None))?.await;
    Some(match text {
        Ok(text) if text.len() <= MAX_QUOTED_BYTES => format!("\n{}", fenced(&text)),
        Ok(text) => {
            format!("\n{}\n[`read_file` has the rest.]", fenced(head(&text, MAX_QUOTED_BYTES)))
        }
        Err(why) => format!("\n[It cannot be read as text: {why}.]"),
    })
}

impl Handling<'_> {
    /// What cannot be had is said in its place, so that the rest of the message still counts.
    /// Returns whether it has quoted a document.
    pub(super) async fn attach(
        &mut self,
        new: &mut NewMessage,
        folders: Result<RunFolders, Error>,
    ) -> bool {
        let mut has_quoted = false;
        let (engine, files) = (&self.node.engine, &self.message.files);
        let model = new.model.as_deref().or(engine.config.default_model().ok());
        let model_set =
            model.filter(|_| !files.is_empty()).and_then(|it| engine.config.model_set(it).ok());
        let can_see = match model_set {
            Some(model_set) => {
                engine.informed(model_set, &engine.closing).await.is_ok_and(|it| it.can_see())
            }
            None => false,
        };
        for (number, file) in files.iter().enumerate().take(MAX_FILES) {
            let plain =
                file.name.replace(|it: char| !it.is_alphanumeric() && !"-_.".contains(it), "_");
            let unique = Digest::of(
                format!("{} {} {number}", self.message.address, self.message.id).as_bytes(),
            );
            let path = format!("inbox/{unique:.8}-{}", tail(&plain, 100));
            let save = async {
                let bytes = self.files.fetch(file).await?;
                let start = start_of_document(&bytes).await;
                has_quoted |= start.is_some();
                new.images.extend(
                    Image::of(&bytes)
                        .ok()
                        .filter(|_| can_see && new.images.len() < Image::MAX_TOGETHER),
                );
                let folders = folders.as_ref().map_err(ToString::to_string)?;
                let executor = engine.files_at(folders).map_err(|why| why.to_string())?;
                executor
                    .write(&folders.workspace.join(&path), bytes)
                    .await
                    .map_err(|why| why.to_string())?;
                Ok::<_, String>(start.unwrap_or_default())
            };
            let note = match save.await {
                Ok(start) => format!("{ATTACHED}{path}]{start}"),
                Err(why) => format!(
                    "[The attached file {} could not be saved: {}]",
                    tail(&plain, 100),
                    engine.brief_error(&why)
                ),
            };
            new.prompt = format!("{}\n{note}", new.prompt).trim_start().to_owned();
        }
        if let Some(more @ 1..) = files.len().checked_sub(MAX_FILES) {
            new.prompt +=
                &format!("\n[{} beyond the first {MAX_FILES} were left out.]", count(more, "file"));
        }
        has_quoted
    }
}
