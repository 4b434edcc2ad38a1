use std::fmt::Write as _;

use async_trait::async_trait;
use kiroku_schemas::events::EffectClass;
use kiroku_schemas::text::{count, head};
use kiroku_schemas::text_file::TextFile;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tool::{Failure, Tool};
use crate::{Invocation, Report};

const DEFAULT_LINES: usize = 2000;

pub(crate) struct ReadFile;

/// Read a text, PDF, Word or Excel file. Each line comes as `NUMBER|text`; the prefix is not part of the file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    /// Absolute, or from the working folder.
    path: String,
    /// The first line to read, from 1.
    #[schemars(range(min = 1))]
    offset: Option<usize>,
    /// How many lines; 2000 by default.
    #[schemars(range(min = 1))]
    limit: Option<usize>,
    /// Only this page or sheet.
    page: Option<String>,
}

#[async_trait]
impl Tool for ReadFile {
    type Arguments = Arguments;
    const NAME: &'static str = "read_file";
    const TOOLSET: &'static str = "file";
    const EFFECT: EffectClass = EffectClass::ReadOnly;

    async fn call(
        &self,
        arguments: Arguments,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        let path = invocation.locate(&arguments.path);
        let bytes = super::read(invocation, &path).await?;
        let (text, is_damaged) = if crate::is_document(&bytes) {
            let text =
                crate::document_text(&bytes, arguments.page.as_deref().filter(|it| !it.is_empty()))
                    .await;
            (
                invocation.masker.mask(&text.map_err(Failure::cannot("read", &path))?).into_owned(),
                false,
            )
        } else {
            let file = TextFile::decode(&bytes).map_err(Failure::cannot("read", &path))?;
            (invocation.masker.mask(file.text()).into_owned(), file.is_damaged())
        };
        let (total, first) = (text.lines().count(), arguments.offset.unwrap_or(1));
        let known = invocation.knowing(&path, &bytes);
        if total == 0 {
            return Ok(Report::ok("[The file is empty.]").with_known_files(known));
        } else if first > total {
            return Err(Failure::Call(format!(
                "{} has only {}.",
                path.display(),
                count(total, "line")
            )));
        }

        let mut page = String::new();
        let mut next = first;
        for line in text.lines().skip(first - 1).take(arguments.limit.unwrap_or(DEFAULT_LINES)) {
            if !page.is_empty() && page.len() + line.len() > invocation.max_bytes {
                break;
            }
            let shown = head(line, invocation.max_bytes);
            let _ = writeln!(page, "{next}|{shown}");
            if shown.len() < line.len() {
                let _ = writeln!(
                    page,
                    "[The line is cut: it has {}. The terminal can show the rest.]",
                    count(line.len(), "byte")
                );
            }
            next += 1;
        }
        if next <= total {
            let _ = writeln!(
                page,
                "[Lines {first} to {} of {total}. Read on with offset {next}.]",
                next - 1
            );
        }
        if is_damaged {
            page.push_str("[Bytes that are not UTF-8 are shown as \u{fffd}. An edit keeps them, and `iconv` can convert the file.]\n");
        }
        // One that takes several pages counts as read at its last.
        let is_long = total > DEFAULT_LINES || text.len() > invocation.max_bytes / 2;
        let is_read = next > total && (first == 1 || is_long);
        let known =
            if is_read { known } else { invocation.knowing_from(&path, &bytes, &page).await };
        Ok(Report::ok(page).with_known_files(known))
    }
}
