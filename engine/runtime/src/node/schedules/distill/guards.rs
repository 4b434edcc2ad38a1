//! Commands that fail once things are no longer as they were in all the recorded runs.

use super::dates::has_date;
use super::trace::Trace;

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
            (_, Some(heading), Some((mark, count))) => format!(
                "head -n 1 < {file} | grep -qF -e {}\n{}",
                quoted(heading),
                has_marks(&file, mark, count)
            ),
            (.., Some((mark, count))) => has_marks(&file, mark, count),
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

fn has_marks(file: &str, mark: char, count: usize) -> String {
    format!("test \"$(head -n 1 < {file} | tr -cd '{mark}' | wc -c)\" -eq {count}")
}

/// The files that this call is the last to change, and that no run has left empty.
pub(super) fn of_files(traces: &[Trace], place: usize) -> Vec<String> {
    let changed_from = |place: usize| {
        traces.iter().flat_map(move |it| it.calls.iter().skip(place)).flat_map(|it| &it.changed)
    };
    let own: std::collections::BTreeSet<_> =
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

/// A fixed answer holds only while a command prints what it always has: nothing, or one line of one form. Its numbers
/// may differ, but for a zero and for one that the answer has. The command's output is in `OUTPUT`.
pub(super) fn of_output(traces: &[Trace], place: usize, answer: &str) -> Option<String> {
    let outputs = traces.iter().filter_map(|it| it.calls.get(place)).map(|it| it.text.trim());
    let pattern = |output: &str| {
        let letters: Vec<char> = output.chars().collect();
        let pieces = letters
            .chunk_by(|one, other| one.is_ascii_digit() && other.is_ascii_digit())
            .map(|piece| match String::from_iter(piece) {
                number
                    if piece.iter().all(char::is_ascii_digit)
                        && number != "0"
                        && !answer.contains(&number) =>
                {
                    "[0-9]+".to_owned()
                }
                mark if r"\.[]{}()*+?^$|".contains(&mark) => format!("\\{mark}"),
                plain => plain,
            });
        Some(pieces.collect::<String>()).filter(|_| !output.contains('\n') && output.len() <= 200)
    };
    Some(match agreed(outputs.map(pattern)).flatten()?.as_str() {
        "" => "test -z \"$OUTPUT\"".to_owned(),
        pattern => format!(
            "printf %s \"$OUTPUT\" | tr '\\n' ' ' | grep -Eqx -e {}",
            quoted(&format!(" *{pattern} *"))
        ),
    })
}
