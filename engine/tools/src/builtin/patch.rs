use std::ops::Range;

use async_trait::async_trait;
use kiroku_executors::MAX_FILE_BYTES;
use kiroku_schemas::events::EffectClass;
use kiroku_schemas::text::{clip, count, head};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::tool::{Failure, Tool};
use crate::{Invocation, Report};

/// How far into a file a near miss is looked for.
const MAX_LINES_COMPARED: usize = 20_000;

pub(crate) struct Patch;

/// Replace a piece of text in a file. The rest of the file, its encoding and its line ends stay
/// as they are.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
    /// Absolute, or from the working folder.
    path: String,
    /// The exact text to replace, with enough around it to be unique.
    #[schemars(length(min = 1))]
    old_string: String,
    new_string: String,
    /// Replace every occurrence.
    replace_all: Option<bool>,
}

#[async_trait]
impl Tool for Patch {
    type Arguments = Arguments;
    const NAME: &'static str = "patch";
    const TOOLSET: &'static str = "file";
    // Where the new text contains the old, a second run would change the file again.
    const EFFECT: EffectClass = EffectClass::Once;

    async fn call(
        &self,
        arguments: Arguments,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        let path = invocation.locate(&arguments.path);
        let refuse = |why: String| Err(Failure::cannot("patch", &path)(why));
        let file = super::read_text(invocation, &path).await?;
        let (text, old) = (file.text(), arguments.old_string.replace("\r\n", "\n"));
        let places: Vec<Range<usize>> =
            text.match_indices(&old).map(|(at, _)| at..at + old.len()).collect();
        let line_of = |place: &Range<usize>| head(&text, place.start).matches('\n').count() + 1;

        let Some(first) = places.first() else {
            let advice = nearest_line(&invocation.masker.mask(&text), &old);
            return refuse(format!(
                "`old_string` is not in it; it must match exactly, spaces too{advice}"
            ));
        };
        if places.len() > 1 && arguments.replace_all != Some(true) {
            let lines: Vec<_> =
                places.iter().take(5).map(|place| line_of(place).to_string()).collect();
            return refuse(format!(
                "`old_string` is in it {} times (lines {}); add text around it, or set `replace_all`",
                places.len(),
                lines.join(", "),
            ));
        }
        if places.len().saturating_mul(arguments.new_string.len()) as u64 > MAX_FILE_BYTES {
            return refuse(format!("that would add more than {} MiB", MAX_FILE_BYTES >> 20));
        }
        let bytes = file
            .spliced(&places, &arguments.new_string)
            .map_err(Failure::cannot("patch", &path))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return refuse(format!("it would be larger than {} MiB", MAX_FILE_BYTES >> 20));
        }
        invocation.executor.write(&path, bytes).await.map_err(Failure::at_file("patch", &path))?;
        Ok(Report::ok(format!(
            "Patched {} in {}, from line {}.",
            count(places.len(), "place"),
            path.display(),
            line_of(first)
        )))
    }
}

/// Points at the line most like the first of `wanted`.
fn nearest_line(text: &str, wanted: &str) -> String {
    let wanted = head(wanted.trim().lines().next().unwrap_or_default(), 200);
    let likeness = |line: &str| strsim::sorensen_dice(head(line.trim(), 200), wanted);
    let lines = (1..)
        .zip(text.lines().take(MAX_LINES_COMPARED))
        .map(|(number, line)| (likeness(line), number, line));
    match lines.reduce(|best, next| if next.0 > best.0 { next } else { best }) {
        Some((0.6.., number, line)) => {
            format!(". The nearest is line {number}: `{}`", clip(line, 300))
        }
        _ => String::new(),
    }
}
