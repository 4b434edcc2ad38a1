//! A change as a unified diff, in git's form.

use std::path::Path;
use std::time::Duration;

use kiroku_schemas::masker::Masker;
use kiroku_schemas::text::{count, decode};
use similar::TextDiff;

use crate::{Blobs, Entry, Node, Result, Trees};

/// After this the diff is still right, and no longer the shortest.
const PATIENCE: Duration = Duration::from_secs(1);
const MAX_FILE_BYTES: u64 = 8 << 20;

pub type Side<'a> = &'a Option<Entry>;

/// `None` for bytes that are no text. UTF-8 keeps its line ends and its mark, or no patch would apply.
pub fn as_text(bytes: &[u8]) -> Option<String> {
    // Only UTF-16 has such a byte and is text. Decoding a large binary file to learn that is slow.
    if bytes.contains(&0) && !matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        return None;
    }
    let text = str::from_utf8(bytes).map_or_else(|_| decode(bytes).text, str::to_owned);
    Some(text).filter(|text| !text.contains('\0'))
}

/// Also returns whether `git apply` makes the very change from it.
pub fn patch<B: Blobs>(
    trees: &mut Trees<B>,
    path: &Path,
    sides: [Side<'_>; 2],
    masker: &Masker,
) -> Result<(String, bool)> {
    let [old, new] = sides.map(|side| side.as_ref().map(|it| &it.node));
    // To git, what changes its kind is deleted and added.
    let parts = match old.zip(new).is_some_and(|(old, new)| old.kind() != new.kind()) {
        true => vec![[old, None], [None, new]],
        false => vec![[old, new]],
    };
    let (mut whole, mut is_exact) =
        (String::new(), path.to_str().is_some_and(|it| !masker.finds_secret(it)));
    for sides in parts {
        whole += &match sides {
            // Git knows no folders, and passes over such a line.
            [Some(Node::Folder { .. }), _] | [_, Some(Node::Folder { .. })] => {
                let verb = sides.map(|it| it.is_some());
                let verb = if verb == [true; 2] {
                    "Changed the mode of"
                } else if verb == [false, true] {
                    "Added"
                } else {
                    "Deleted"
                };
                format!("{verb} the folder {}\n", quoted("", path, masker))
            }
            _ => patch_of_a_file(trees, path, sides, masker, &mut is_exact)?,
        };
    }
    Ok((whole, is_exact))
}

/// Each side is masked whole, so that no secret of several lines is shown in part.
fn patch_of_a_file<B: Blobs>(
    trees: &mut Trees<B>,
    path: &Path,
    [old, new]: [Option<&Node>; 2],
    masker: &Masker,
    is_exact: &mut bool,
) -> Result<String> {
    let (from, to) = (quoted("a/", path, masker), quoted("b/", path, masker));
    let mut patch = format!("diff --git {from} {to}\n");
    match [old, new].map(|side| side.map(git_mode)) {
        [None, Some(mode)] => patch += &format!("new file mode {mode:06o}\n"),
        [Some(mode), None] => patch += &format!("deleted file mode {mode:06o}\n"),
        [Some(one), Some(other)] if one != other => {
            patch += &format!("old mode {one:06o}\nnew mode {other:06o}\n")
        }
        _ => {}
    }
    if let Some(why) = old.iter().chain(&new).find_map(|it| it.not_captured()) {
        *is_exact = false;
        return Ok(format!("{patch}Not captured: {why}\n"));
    } else if old.map(Node::fingerprint) == new.map(Node::fingerprint) {
        return Ok(patch);
    }
    let mut text = |side: Option<&Node>| -> Result<Option<String>> {
        Ok(match side {
            Some(file @ Node::File { size, .. }) if *size <= MAX_FILE_BYTES => {
                let bytes = trees.read(file)?;
                *is_exact &= str::from_utf8(&bytes).is_ok();
                as_text(&bytes)
            }
            Some(Node::File { .. }) => None,
            Some(Node::Link { target }) => Some(target.to_string_lossy().into_owned()),
            _ => Some(String::new()),
        })
    };
    let Some((before, after)) = text(old)?.zip(text(new)?) else {
        *is_exact = false;
        let [one, other] = [old, new].map(|side| count(side.map_or(0, Node::size), "byte"));
        return Ok(format!("{patch}Binary files {from} and {to} differ ({one}, then {other})\n"));
    };
    let (masked_before, masked_after) = (masker.mask(&before), masker.mask(&after));
    *is_exact &= masked_before == before && masked_after == after;
    if masked_before == masked_after && old.and(new).is_some() {
        return Ok(patch
            + if before == after {
                "Only the encoding differs\n"
            } else {
                "Only a masked secret differs\n"
            });
    }
    // Git ends a name that has a space in it with a tab.
    let name = |side: Option<&Node>, name: String| match side {
        Some(_) if name.contains(' ') => name + "\t",
        Some(_) => name,
        None => "/dev/null".to_owned(),
    };
    let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(&*masked_before, &*masked_after);
    Ok(patch + &diff.unified_diff().header(&name(old, from), &name(new, to)).to_string())
}

fn git_mode(node: &Node) -> u32 {
    match node {
        Node::File { mode, .. } => 0o100_000 | mode,
        Node::Link { .. } => 0o120_000,
        Node::Folder { mode, .. } => 0o040_000 | mode,
        Node::Skipped { .. } => 0o100_644,
    }
}

/// So that no name can pass for a line of the diff.
fn quoted(prefix: &str, path: &Path, masker: &Masker) -> String {
    let name = format!("{prefix}{}", masker.mask(&path.to_string_lossy()));
    let needs_quotes = |it: char| it.is_ascii_control() || it == '"' || it == '\\';
    if !name.contains(needs_quotes) {
        return name;
    }
    let escape =
        |it: char| if needs_quotes(it) { format!("\\{:03o}", u32::from(it)) } else { it.into() };
    format!("\"{}\"", name.chars().map(escape).collect::<String>())
}
