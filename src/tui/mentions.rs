//! `@file` in a message: its completion, and the files that go with the message.

use std::path::{Path, PathBuf};

use kiroku_api::Error;
use kiroku_schemas::Image;
use kiroku_schemas::requests::NewMessage;
use kiroku_schemas::text::fenced;
use kiroku_schemas::text_file::TextFile;

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_TEXT_BYTES: usize = 256 << 10;
/// Of a folder's entries, for a completion.
const MAX_LOOKED_AT: usize = 10_000;

/// The word that is being typed, if it begins with `@`, without that.
pub(super) fn begun(typed: &str) -> Option<&str> {
    let (before, word) = typed.rsplit_once('@')?;
    let is_open =
        word.strip_prefix('"').map_or(!word.contains(char::is_whitespace), |it| !it.contains('"'));
    (is_open && before.chars().last().is_none_or(char::is_whitespace)).then_some(word)
}

/// The words that it could become. That for a file is complete, with a space after it.
pub(super) fn completions(folder: &Path, word: &str) -> Vec<String> {
    let path = word.trim_start_matches('"');
    let (above, start) = path.split_at(path.rfind('/').map_or(0, |it| it + 1));
    let entries = folder.join(above).read_dir().into_iter().flatten().flatten().take(MAX_LOOKED_AT);
    let spelled = |entry: std::fs::DirEntry| {
        let name = entry.file_name().into_string().ok().filter(|it| it.starts_with(start))?;
        let path = Some(format!("{above}{name}"))
            .filter(|_| !name.starts_with('.') || start.starts_with('.'))?;
        let quote =
            if word.starts_with('"') || path.contains(char::is_whitespace) { "\"" } else { "" };
        Some(if entry.path().is_dir() {
            format!("{quote}{path}/")
        } else {
            format!("{quote}{path}{quote} ")
        })
    };
    let mut all: Vec<_> = entries.filter_map(spelled).collect();
    all.sort();
    all
}

/// A word that names no file is only a word.
fn named(folder: &Path, prompt: &str) -> Vec<(String, PathBuf)> {
    let mut all = vec![];
    for (at, _) in prompt.match_indices('@') {
        let (before, rest) = prompt.split_at(at);
        let rest = rest.trim_start_matches('@');
        let word = rest
            .strip_prefix('"')
            .map_or(rest.split(char::is_whitespace).next(), |it| it.split('"').next());
        let spellings = word
            .into_iter()
            .flat_map(|it| [it, it.trim_end_matches(|it| ".,:;!?)。、".contains(it))]);
        let mut files =
            spellings.map(|it| (it.to_owned(), folder.join(it))).filter(|(_, path)| path.is_file());
        all.extend(files.next().filter(|it| {
            before.chars().last().is_none_or(char::is_whitespace) && !all.contains(it)
        }));
    }
    all
}

/// Puts each named file's text after the prompt, and each image beside it.
pub(super) async fn attach(folder: &Path, message: &mut NewMessage) -> Result<(), Error> {
    for (name, path) in named(folder, &message.prompt) {
        let cannot = |why: String| {
            Error::invalid(format!(
                "@{name} cannot be attached: {why}. To only name it, leave out the @"
            ))
        };
        if path.metadata().is_ok_and(|it| it.len() > MAX_FILE_BYTES) {
            return Err(cannot(format!("it is over {} MiB", MAX_FILE_BYTES >> 20)));
        }
        let bytes = tokio::fs::read(&path).await.map_err(|why| cannot(why.to_string()))?;
        let text = match Image::of(&bytes) {
            Ok(image) => {
                message.images.push(image);
                continue;
            }
            Err(_) if kiroku_runtime::is_document(&bytes) => {
                kiroku_runtime::document_text(&bytes, None).await
            }
            Err(_) => TextFile::decode(&bytes)
                .map(|it| it.text().to_owned())
                .map_err(|why| why.to_string()),
        };
        match text.map_err(cannot)? {
            text if text.len() > MAX_TEXT_BYTES => {
                return Err(cannot(format!("its text is over {} KiB", MAX_TEXT_BYTES >> 10)));
            }
            text => message.prompt += &format!("{FILE_FOLLOWS}{name}]\n{}", fenced(&text)),
        }
    }
    Ok(())
}

const FILE_FOLLOWS: &str = "\n\n[The file ";

/// What was typed of such a prompt.
pub(super) fn without_files(prompt: &str) -> &str {
    let typed = prompt.split(FILE_FOLLOWS).next().unwrap_or(prompt);
    if typed.contains('@') { typed } else { prompt }
}
