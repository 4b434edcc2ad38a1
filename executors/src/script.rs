//! The POSIX shell text around a command, which brings in the folder and variables that the last
//! command left, and reports those that this one leaves.
//!
//! The shell reads it from standard input. So it is on no command line, and the model's variables
//! (`LD_PRELOAD`, say) take effect only inside the sandbox.

use std::collections::BTreeMap;
use std::path::Path;

use kiroku_schemas::events::ShellState;
use kiroku_schemas::model::VariableName;

use crate::{Command, ShellReport};

/// What the shell is given with `-c`.
pub(crate) const BOOTSTRAP: &str = r#"eval "$(command -p cat)""#;

/// A report larger than this is ignored.
const MAX_REPORT_BYTES: usize = 96 << 10;

/// On the shell's standard error, this ends what the sandbox itself had to say. The report follows.
const REPORT_MARK: &str = "\u{1}report\u{1}";

/// The whole report of a shell that could not enter its folder.
pub(crate) const NO_FOLDER: &str = "no folder";

/// The shell's own bookkeeping, some of which it does not let anyone set.
#[rustfmt::skip]
const NOT_CARRIED: &[&str] = &[
    "_", "BASHOPTS", "BASH_VERSINFO", "EUID", "PPID", "PWD", "SHELLOPTS", "SHLVL", "UID",
    "__kiroku_status",
];

/// The report leaves by a descriptor, so it needs no room on a disk and puts no secret there.
/// That is the highest that the shell can use, which commands are least likely to. The `unreported`
/// variables are left out of it.
pub(crate) fn compose(command: &Command, workspace: &Path, unreported: &[VariableName]) -> String {
    let hide: String = unreported.iter().map(|name| format!("unset {name}; ")).collect();
    let ending = if command.background {
        "__kiroku_status=$?; wait; exit $__kiroku_status"
    } else {
        "{ __kiroku_report; } 2>/dev/null"
    };
    let folder = command.workdir.as_deref().or(command.shell.folder.as_deref().map(Path::new));
    let folder = quote(&folder.unwrap_or(workspace).to_string_lossy());
    let variables = command.shell.variables.iter().filter(|(name, _)| VariableName::is_valid(name));
    let variables: String = variables
        .map(|(name, value)| match value {
            Some(value) => format!("export {name}={}; ", quote(value)),
            None => format!("unset {name}; "),
        })
        .collect();
    // All on one line, so that the shell's messages count the command's lines from 1. The report is
    // made on `exit` by the trap, and otherwise by the call, in case the command has set its own. It is made once.
    format!(
        "__kiroku_fd=${{BASH_VERSION:+253}}; eval \"exec </dev/null ${{__kiroku_fd:=9}}>&2 2>&1\"; \
         __kiroku_report() {{ __kiroku_status=$?; set +eux; \
           [ -z \"$__kiroku_fd\" ] || ( printf '{REPORT_MARK}'; [ -d \"$PWD\" ] && printf %s \"$PWD\"; printf '\\0'; {hide}command -p env -0 ) >&$__kiroku_fd; \
           __kiroku_fd=; return $__kiroku_status; }} 2>/dev/null; \
         cd -- {folder} 2>/dev/null || {{ printf '{REPORT_MARK}{NO_FOLDER}' >&$__kiroku_fd; exit 1; }}; \
         unset OLDPWD; export OLDPWD; {variables}trap '{{ __kiroku_report; }} 2>/dev/null' EXIT; \
         eval {}; {ending}",
        quote(&command.text),
    )
}

/// Parts the shell's standard error into the sandbox's own words and the last report.
pub(crate) fn split_report(stderr: &[u8]) -> (&[u8], &[u8]) {
    let mut marks = (0..stderr.len()).filter(|at| {
        stderr.get(*at..).is_some_and(|rest| rest.starts_with(REPORT_MARK.as_bytes()))
    });
    let Some(first) = marks.next() else { return (stderr, &[]) };
    let report = stderr
        .get(marks.next_back().unwrap_or(first) + REPORT_MARK.len()..)
        .filter(|report| report.len() <= MAX_REPORT_BYTES);
    (stderr.get(..first).unwrap_or_default(), report.unwrap_or_default())
}

/// Reads a report: the folder, then `NAME=value` for each variable, each ended by a NUL.
pub(crate) fn parse_report(
    report: &[u8],
    workspace: &Path,
    base: &BTreeMap<String, String>,
) -> Option<ShellReport> {
    let mut records = report.strip_suffix(b"\0")?.split(|byte| *byte == 0);
    let folder = str::from_utf8(records.next()?).ok()?;
    let exported: BTreeMap<&str, &str> =
        records.filter_map(|record| str::from_utf8(record).ok()?.split_once('=')).collect();
    if exported.is_empty() {
        return None;
    }
    let changed = exported
        .iter()
        .filter(|(name, value)| base.get(**name).is_none_or(|original| original != *value))
        .map(|(name, value)| (*name, Some(*value)));
    let unset = base
        .keys()
        .filter(|name| !exported.contains_key(name.as_str()))
        .map(|name| (name.as_str(), None));
    let variables = changed
        .chain(unset)
        .filter(|(name, _)| VariableName::is_valid(name) && !NOT_CARRIED.contains(name))
        .map(|(name, value)| (name.to_owned(), value.map(str::to_owned)))
        .collect();
    let elsewhere = !folder.is_empty() && Path::new(folder) != workspace;
    let state =
        ShellState { folder: elsewhere.then(|| folder.to_owned()), variables, background: vec![] };
    Some(ShellReport { state, folder_gone: folder.is_empty() })
}

/// One word for the shell, whatever the text.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use std::io::Write as _;
    use std::process::Stdio;
    use std::time::Duration;

    use kiroku_schemas::CallId;

    use super::*;

    fn run(
        shell: &str,
        workspace: &Path,
        state: ShellState,
        text: &str,
    ) -> (String, i32, ShellState) {
        let command = Command {
            call: CallId(1),
            text: text.into(),
            shell: state,
            workdir: None,
            timeout: Duration::ZERO,
            background: false,
            inherited: false,
        };
        let base = BTreeMap::from([
            ("PATH".to_owned(), "/usr/bin:/bin".to_owned()),
            ("OLD".to_owned(), "1".to_owned()),
        ]);
        let mut child = std::process::Command::new(shell);
        child
            .args(["-c", BOOTSTRAP])
            .env_clear()
            .envs(&base)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = child.spawn().unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(compose(&command, workspace, &[]).as_bytes())
            .unwrap();
        let output = child.wait_with_output().unwrap();
        let state = parse_report(split_report(&output.stderr).1, workspace, &base).unwrap().state;
        (String::from_utf8(output.stdout).unwrap(), output.status.code().unwrap(), state)
    }

    #[test]
    fn state_and_status_survive_however_a_command_ends_and_text_stays_text() {
        let odd = "a'b \"$(echo c)\" \n語";
        for shell in ["bash", "sh"] {
            for ending in
                ["(exit 7)", "exit 7", "set -e; (exit 7); echo no", "trap : EXIT; PATH=/; (exit 7)"]
            {
                let workspace = tempfile::tempdir().unwrap();
                let first = format!(
                    "mkdir {0}; cd {0}; export X={0}; unset OLD; set -a; export UID\n{ending} # comment",
                    quote(odd)
                );
                let (output, status, state) =
                    run(shell, workspace.path(), ShellState::default(), &first);
                assert_eq!((output.as_str(), status), ("", 7), "{shell}: {ending}");

                let back = run(shell, workspace.path(), state.clone(), "cd - >/dev/null");
                assert_eq!((back.1, back.2.folder), (0, None), "{shell}: {ending}");

                let show = r#"printf '%s|%s|%s' "${PWD##*/}" "$X" "${OLD-unset}""#;
                let (output, _, again) = run(shell, workspace.path(), state.clone(), show);
                assert_eq!(
                    (output, again),
                    (format!("{odd}|{odd}|unset"), state),
                    "{shell}: {ending}"
                );
            }
        }
    }
}
