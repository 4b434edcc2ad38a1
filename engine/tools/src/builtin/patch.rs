use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use kiroku_executors::MAX_FILE_BYTES;
use kiroku_schemas::events::EffectClass;
use kiroku_schemas::text::{clip, count, head};
use kiroku_schemas::text_file::TextFile;
use schemars::JsonSchema;
use serde::Deserialize;
use similar::{ChangeTag, TextDiff};

use super::lookalikes::{folded, odd_characters};
use crate::tool::{Failure, Tool};
use crate::{Invocation, Report};

/// How far into a file a near miss is looked for.
const MAX_LINES_COMPARED: usize = 20_000;

const CONTEXT_LINES: usize = 3;
const MAX_DIFF_BYTES: usize = 4000;
const MAX_LINE_BYTES: usize = 400;
/// After this, the diff is still right, but may be longer than it need be.
const DIFF_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Patch;

/// Replace a piece of text in a file. The rest of the file, its encoding and its line ends stay
/// as they are.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Arguments {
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
        let before = super::read(invocation, &path).await?;
        let file = TextFile::decode(&before).map_err(Failure::cannot("patch", &path))?;
        let (text, old) = (file.text(), arguments.old_string.replace("\r\n", "\n"));
        let new = arguments.new_string.replace("\r\n", "\n");
        let replaces_all = arguments.replace_all == Some(true);
        let mut places: Vec<Range<usize>> =
            text.match_indices(&old).map(|(at, _)| at..at + old.len()).collect();
        let line_of = |place: &Range<usize>| head(text, place.start).matches('\n').count() + 1;

        let Some(first) = places.first().cloned() else {
            let advice = nearest_line(&invocation.masker.mask(text), &old);
            return refuse(format!(
                "`old_string` is not in it; it must match exactly, spaces too{advice}"
            ));
        };
        if places.len() == 1 && !replaces_all {
            // A second place may overlap the first.
            let next = text.ceil_char_boundary(first.start + 1);
            let second = text.get(next..).and_then(|rest| rest.find(&old));
            places.extend(second.map(|at| next + at..next + at + old.len()));
        }
        if places.len() > 1 && !replaces_all {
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
        let converts_line_ends = old == new && arguments.old_string != arguments.new_string;
        let bytes = match converts_line_ends {
            true => file.replaced_literally(&places, &arguments.new_string),
            false => file.replaced(&places, &new),
        };
        let bytes = bytes.map_err(Failure::cannot("patch", &path))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return refuse(format!("it would be larger than {} MiB", MAX_FILE_BYTES >> 20));
        } else if bytes == before {
            return refuse("that would change nothing".to_owned());
        }
        // A patch shows nothing of a change elsewhere in the file.
        let is_known = !invocation.has_unseen_change(&path, &before).await;
        let known = if is_known { invocation.knowing(&path, &bytes) } else { Default::default() };
        invocation.executor.write(&path, bytes).await.map_err(Failure::at_file("patch", &path))?;
        let patched = text.replace(&old, &new);
        let [before, after] = [text, &patched].map(|it| invocation.masker.mask(it));
        Ok(Report::ok(format!(
            "Patched {} in {}, from line {}.{}{}",
            count(places.len(), "place"),
            path.display(),
            line_of(&first),
            super::note_on_encoding(&file, &new),
            diff(&before, &after, invocation.max_bytes.min(MAX_DIFF_BYTES)),
        ))
        .with_known_files(known))
    }
}

/// The hunks of a unified diff, each line after a line end.
fn diff(before: &str, after: &str, mut room: usize) -> String {
    let [before, after] =
        [before, after].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_slices(&before, &after);
    let mut shown = String::new();
    for hunk in diff.unified_diff().context_radius(CONTEXT_LINES).iter_hunks() {
        let changes = hunk.iter_changes().map(|change| {
            let sign = match change.tag() {
                ChangeTag::Equal => ' ',
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
            };
            format!("{sign}{}", clip(change.value().trim_end_matches('\n'), MAX_LINE_BYTES))
        });
        for line in [hunk.header().to_string()].into_iter().chain(changes) {
            let Some(left) = room.checked_sub(line.len() + 1) else {
                return shown + "\n[The rest of the change is made, but not shown.]";
            };
            room = left;
            shown.extend(["\n", &line]);
        }
    }
    shown
}

/// Points at the line most like the first of `wanted`.
fn nearest_line(text: &str, wanted: &str) -> String {
    let wanted = head(wanted.trim().lines().next().unwrap_or_default(), 200);
    let plain = folded(wanted);
    let likeness = |line: &str| strsim::sorensen_dice(&folded(head(line.trim(), 200)), &plain);
    let lines = (1..)
        .zip(text.lines().take(MAX_LINES_COMPARED))
        .map(|(number, line)| (likeness(line), number, line));
    match lines.reduce(|best, next| if next.0 > best.0 { next } else { best }) {
        Some((0.6.., number, line)) => {
            let has_odd = |text: &str| odd_characters(text).map(|it| format!("has {it}"));
            let odd = [("It", has_odd(line)), ("`old_string`", has_odd(wanted))];
            let odd: String = odd
                .into_iter()
                .filter_map(|(who, what)| Some(format!(". {who} {}", what?)))
                .collect();
            format!(". The nearest is line {number}: `{}`{odd}", clip(line, 300))
        }
        _ => String::new(),
    }
}
