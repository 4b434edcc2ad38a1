//! Commands that fail once things are no longer as they were in all the recorded runs.

use super::dates::has_date;
use super::trace::Trace;
use std::collections::BTreeSet;

const SEPARATORS: [char; 4] = [',', '\t', ';', '|'];
const MAX_GUARDS: usize = 20;

/// As one word of a command.
pub(super) fn quoted(text: &str) -> String {
    let is_plain = !text.is_empty()
        && text.chars().all(|it| {
            it.is_ascii_alphanumeric() || "_-./".contains(it) || has_date(&it.to_string())
        });
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// The one value that all have, if they have but one.
pub(super) fn agreed<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    let first = values.next()?;
    values.all(|it| it == first).then_some(first)
}

/// The files that the job reads and does not write: a table's heading or its number of columns, and JSON's first bracket.
pub(super) fn of_inputs(traces: &[Trace]) -> Vec<String> {
    let guard = |path: &String| {
        let lines: Vec<_> = traces.iter().map(|it| it.inputs.get(path)).collect::<Option<_>>()?;
        let (file, lines) = (quoted(path), lines.into_iter());
        let bracket =
            agreed(lines.clone().map(|it| it.chars().next().filter(|it| "{[".contains(*it))))
                .flatten();
        let is_heading = |line: &&String| {
            line.contains(SEPARATORS)
                && line
                    .split(SEPARATORS)
                    .all(|it| it.trim_matches(['"', ' ']).starts_with(char::is_alphabetic))
        };
        let columns = SEPARATORS.into_iter().find_map(|mark| {
            Some((
                mark,
                agreed(lines.clone().map(|it| it.matches(mark).count())).filter(|it| *it > 0)?,
            ))
        });
        Some(match (bracket, agreed(lines).filter(is_heading), columns) {
            (Some(bracket), ..) => format!("head -n 1 < {file} | grep -qF '{bracket}'"),
            // A byte order mark, or a carriage return, may be around it.
            (_, Some(heading), _) => format!(
                "head -n 1 < {file} | tr -d '\\r' | grep -qxF -e {0} -e \"$(printf '\\357\\273\\277')\"{0}",
                quoted(heading)
            ),
            (.., Some((mark, count))) => {
                format!("test \"$(head -n 1 < {file} | tr -cd '{mark}' | wc -c)\" -eq {count}")
            }
            _ => format!("test -e {file}"),
        })
    };
    let named = traces.iter().take(1).flat_map(|it| it.inputs.keys());
    named
        .filter(|path| traces.iter().all(|it| !it.changed().contains(path)))
        .filter_map(guard)
        .take(MAX_GUARDS)
        .collect()
}

/// The files that this call is the last to change, and that no run has left empty.
pub(super) fn of_files(traces: &[Trace], place: usize) -> Vec<String> {
    let changed_from = |place: usize| {
        traces.iter().flat_map(move |it| it.calls.iter().skip(place)).flat_map(|it| &it.changed)
    };
    let own: BTreeSet<_> =
        traces.iter().filter_map(|it| it.calls.get(place)).flat_map(|it| &it.changed).collect();
    let is_made = |path: &&String| {
        !changed_from(place + 1).any(|it| it == *path)
            && traces.iter().all(|it| it.sizes.get(*path) > Some(&0))
    };
    own.into_iter()
        .filter(is_made)
        .take(MAX_GUARDS)
        .map(|it| format!("test -s {}", quoted(it)))
        .collect()
}

pub(super) fn words(text: &str) -> BTreeSet<String> {
    let is_telling =
        |word: &&str| word.len() >= 3 || word.starts_with(|it: char| it.is_ascii_digit());
    text.split(|it: char| !it.is_alphanumeric()).filter(is_telling).map(str::to_owned).collect()
}

/// What the model wrote after some call, and the workflow repeats word for word. It may have come of what the model had seen.
#[derive(Default)]
pub(super) struct Fixed {
    /// Those that it had not been given, and had not written before.
    pub(super) words: BTreeSet<String>,
    pub(super) has_answer: bool,
    /// A file or the answer has a number from nowhere, so it may have been worked out.
    pub(super) has_loose_number: bool,
}

/// That the files which the model read just before this call are as they always were, if a number may rest on them.
pub(super) fn of_read_files(traces: &[Trace], place: usize, fixed: &Fixed) -> Vec<String> {
    let read = traces
        .iter()
        .take(1)
        .flat_map(|it| &it.read)
        .filter(|(at, ..)| *at == place && fixed.has_loose_number);
    let constant = read.filter(|(_, path, digest)| {
        traces.iter().all(|it| it.read.iter().any(|own| (&own.1, &own.2) == (path, digest)))
    });
    constant
        .map(|(_, path, digest)| format!("sha256sum < {} | grep -q {digest}", quoted(path)))
        .take(MAX_GUARDS)
        .collect()
}

/// That a command, whose output is in `OUTPUT`, still prints what all that is fixed may rest on.
pub(super) fn of_output(traces: &[Trace], place: usize, fixed: &Fixed) -> Vec<String> {
    let outputs = traces.iter().filter_map(|it| it.calls.get(place)).map(|it| it.text.as_str());
    let is_copied = |word: &&String| outputs.clone().all(|it| words(it).contains(*word));
    let copied: Vec<_> = fixed.words.iter().filter(is_copied).take(MAX_GUARDS).collect();
    let form = |output: &str| {
        let letters: Vec<char> = output.trim().chars().collect();
        let pieces = letters
            .chunk_by(|one, other| one.is_ascii_digit() && other.is_ascii_digit())
            .map(|piece| match String::from_iter(piece) {
                number
                    if piece.iter().all(char::is_ascii_digit)
                        && number != "0"
                        && !copied.contains(&&number) =>
                {
                    "[0-9]+".to_owned()
                }
                mark if r"\.[]{}()*+?^$|".contains(&mark) => format!("\\{mark}"),
                plain => plain,
            });
        Some(pieces.collect::<String>()).filter(|_| !output.contains('\n') && output.len() <= 200)
    };
    match (agreed(outputs.clone()), agreed(outputs.clone().map(form)).flatten()) {
        (Some(""), _) => vec!["test -z \"$OUTPUT\"".to_owned()],
        (Some(output), _) if fixed.has_loose_number => {
            vec![format!("test \"$OUTPUT\" = {}", quoted(output))]
        }
        (_, Some(form)) if fixed.has_answer || !copied.is_empty() => {
            vec![format!(
                "printf %s \"$OUTPUT\" | tr '\\n' ' ' | grep -Eqx -e {}",
                quoted(&format!(" *{form} *"))
            )]
        }
        _ => copied
            .iter()
            .map(|it| format!("printf %s \"$OUTPUT\" | grep -qF -e {}", quoted(it)))
            .collect(),
    }
}
