//! What a model is told of the place where its commands run.

use std::path::PathBuf;
use std::time::Duration;

use kiroku_schemas::CallId;

use kiroku_schemas::text::{clip, count, escape_for_terminal};

use crate::{Command, Credential, Executor, Setup, Watch};

const SCRIPT: &str = include_str!("survey.sh");
/// No call of a run has this number.
const CALL: CallId = CallId(0);
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_VALUE_BYTES: usize = 100;
const MAX_GRANTS_BYTES: usize = 300;

/// Lines of `NAME=value`, as `survey.sh` prints them. Any of them may be missing.
#[derive(Clone, Debug, Default)]
pub struct Survey(pub(crate) String);

impl Survey {
    /// Runs these functions of the script as a command, and so in the sandbox.
    pub(crate) async fn run(executor: &dyn Executor, functions: &str) -> Self {
        let command = Command {
            call: CALL,
            text: format!("{SCRIPT}\n{{ {functions}; }} 2>/dev/null"),
            shell: Default::default(),
            workdir: None,
            timeout: TIMEOUT,
            background: false,
            inherited: false,
        };
        // A run can do without it, and its own first command will say what is wrong.
        let Ok(finished) = executor.run(command, Watch::default()).await else {
            return Self::default();
        };
        executor.discard(CALL, vec![]).await;
        Self(String::from_utf8_lossy(finished.output.parts().0).into_owned())
    }

    fn get(&self, name: &str) -> Option<String> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='))?;
        Some(escape_for_terminal(&clip(value.trim_matches('"'), MAX_VALUE_BYTES)))
            .filter(|it| !it.is_empty())
    }

    /// Such as `Debian GNU/Linux 12 (bookworm), Linux x86_64`.
    pub fn system(&self) -> Option<String> {
        let names = ["PRETTY_NAME", "KERNEL"].into_iter().filter_map(|name| self.get(name));
        names.reduce(|name, kernel| format!("{name}, {kernel}"))
    }

    pub fn shell(&self) -> Option<String> {
        self.get("SHELL")
    }

    /// Such as `on main, 2 files changed, 1 file untracked`. It has no file's name, since anyone may have chosen that.
    pub fn git(&self) -> Option<String> {
        let number = |name| self.get(name)?.parse::<u64>().ok();
        let files = number("CHANGED").zip(number("UNTRACKED")).map(|counts| match counts {
            (0, 0) => "clean".to_owned(),
            (changed, untracked) => {
                format!("{} changed, {untracked} untracked", count(changed, "file"))
            }
        });
        let unfinished = self.get("UNFINISHED").map(|work| format!("in the middle of a {work}"));
        let parts =
            [format!("on `{}`", self.get("BRANCH")?)].into_iter().chain(files).chain(unfinished);
        Some(parts.collect::<Vec<_>>().join(", "))
    }
}

pub(crate) const UNCONFINED: &str =
    "none. Commands can do all that the account can, with its own `~` and `/tmp`.";

/// `temp` is how commands find their private temp folder.
pub(crate) fn confined(setup: &Setup, temp: &str) -> String {
    let settings = &setup.settings;
    let grant = |verb: &str, paths: &[PathBuf]| {
        let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        let listed = escape_for_terminal(&clip(&paths.join(", "), MAX_GRANTS_BYTES));
        if paths.is_empty() { listed } else { format!(" You can also {verb} {listed}.") }
    };
    let hosts: Vec<_> = settings.network.hosts().iter().map(ToString::to_string).collect();
    let mut network = match hosts.join(", ") {
        _ if settings.network.is_open() => "have the network".to_owned(),
        none if none.is_empty() => "have no network".to_owned(),
        some => format!("reach only these hosts: {}", clip(&some, MAX_GRANTS_BYTES)),
    };
    for Credential { variable, hosts, .. } in &setup.credentials {
        let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
        network += &format!(
            ". ${variable} is a placeholder that works as the key in request headers, and with git, for {}",
            hosts.join(", ")
        );
    }
    format!(
        "you can read and write the workspace, and run the system's programs.{}{} `~` and `{temp}` are private to the \
         sandbox: they are not the user's own, and the user will not see what you put there. Commands {network}.",
        grant("write", &settings.write),
        grant("read", &settings.read),
    )
}
