//! Text that looks like other text: special spaces and quotes, invisible characters, accents kept apart.

use std::collections::BTreeSet;
use std::path::Path;

use unicode_normalization::UnicodeNormalization as _;

use crate::Invocation;

const MAX_NAMED: usize = 5;

/// The same for texts that look the same.
pub(super) fn folded(text: &str) -> String {
    let plain = |letter| match letter {
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => None,
        '\u{2018}' | '\u{2019}' => Some('\''),
        '\u{201c}' | '\u{201d}' => Some('"'),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some('-'),
        other => Some(other),
    };
    text.nfkc().filter_map(plain).collect()
}

/// Names those that are easily taken for others, as in `U+00A0, U+200B`.
pub(super) fn odd_characters(text: &str) -> Option<String> {
    let is_odd = |letter: &char| {
        unicode_normalization::char::is_combining_mark(*letter)
            || folded(&letter.to_string()) != letter.to_string()
    };
    let odd: BTreeSet<char> = text.chars().filter(|it| !it.is_ascii()).collect();
    let names =
        odd.into_iter().filter(is_odd).take(MAX_NAMED).map(|it| format!("U+{:04X}", u32::from(it)));
    names.reduce(|all, more| format!("{all}, {more}"))
}

/// For a path that does not exist: the one that looks like it, in words for the model.
pub(super) async fn path_like(invocation: &Invocation<'_>, path: &Path) -> Option<String> {
    for missing in path.ancestors() {
        let (folder, name) = (missing.parent()?, missing.file_name()?.to_str()?);
        let Ok(entries) = invocation.executor.list_some(&[folder.to_owned()]).await.pop()? else {
            continue;
        };
        let wanted = folded(name).to_lowercase();
        let mut names = entries.iter().filter_map(|it| it.name.to_str());
        let real = names.find(|it| *it != name && folded(it).to_lowercase() == wanted)?;
        let odd =
            odd_characters(real).map(|it| format!(", whose name has {it}")).unwrap_or_default();
        return Some(format!("There is `{}`{odd}", folder.join(real).display()));
    }
    None
}
