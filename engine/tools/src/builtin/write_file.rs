use async_trait::async_trait;
use kiroku_schemas::events::EffectClass;
use kiroku_schemas::text::count;
use kiroku_schemas::text_file::TextFile;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tool::{Failure, Tool};
use crate::{Invocation, Report};

pub(crate) struct WriteFile;

/// Create a file, with its folders, or replace all of it. An existing file keeps its encoding and
/// line ends. To change a part, use patch.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    /// Absolute, or from the working folder.
    path: String,
    content: String,
}

#[async_trait]
impl Tool for WriteFile {
    type Arguments = Arguments;
    const NAME: &'static str = "write_file";
    const TOOLSET: &'static str = "file";
    const EFFECT: EffectClass = EffectClass::Idempotent;

    async fn call(
        &self,
        arguments: Arguments,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        let path = invocation.locate(&arguments.path);
        if matches!(arguments.path.rsplit('/').next(), Some("" | "." | "..")) {
            let why = "that path is a folder's; add the file's name, or make a folder with `mkdir`";
            return Err(Failure::cannot("write", &path)(why));
        }
        // If the path is at fault, the write says so.
        let before = super::read_if_there(invocation, &path).await?;
        // `read_file` has shown it as text, which it is not.
        if before.as_deref().is_some_and(crate::is_document)
            && !crate::is_document(arguments.content.as_bytes())
        {
            let why = "it is a document or an archive, which text would destroy; change it with a script, or write to another name";
            return Err(Failure::cannot("write", &path)(why));
        }
        let (bytes, note) = match before.as_deref().map(TextFile::decode) {
            Some(Ok(old)) => (
                old.rewritten(&arguments.content).map_err(Failure::cannot("write", &path))?,
                super::note_on_encoding(&old, &arguments.content),
            ),
            _ => (arguments.content.into_bytes(), ""),
        };
        // After a crash the file may hold this very write.
        if let Some(before) = before.filter(|it| *it != bytes)
            && invocation.has_unseen_change(&path, &before).await
        {
            let why = "it has changed since you last read or wrote it, perhaps by the user's hand, and that \
                       change would be lost. Read it again to its end, and keep what is new";
            return Err(Failure::cannot("write", &path)(why));
        }
        let known = invocation.knowing(&path, &bytes);
        let size = count(bytes.len(), "byte");
        invocation.executor.write(&path, bytes).await.map_err(Failure::at_file("write", &path))?;
        Ok(Report::ok(format!("Wrote {size} to {}.{note}", path.display())).with_known_files(known))
    }
}
