//! The input of a command in the background: a named pipe in the sandbox. Writing to it is a command
//! too, and so happens at most once.

use std::time::Duration;

use kiroku_executors::{Command, Exit, Watch, quote};
use kiroku_schemas::CallId;

use super::command_output;
use super::mailbox::Mailbox;
use crate::tool::{Failure, Invocation};

const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

/// The command, with the pipe as its input. A process that the shell does not wait for holds that open until it is told to close it.
pub(super) fn piped(command: &str, invocation: &Invocation<'_>) -> String {
    let mailbox = Mailbox::of(invocation.executor, invocation.call);
    let [folder, input, close] = ["", "input", "close"].map(|it| mailbox.quoted(it));
    format!(
        "{{ mkdir -p {folder} && mkfifo {input} {close}; }} 2>/dev/null && \
         {{ ( exec >/dev/null 2>&1; {{ read -r _ <&3; }} 3<>{close} >{input} & ); exec <{input}; }}; eval {}",
        quote(command)
    )
}

/// The command, on a terminal that util-linux's `script` makes.
pub(super) fn on_a_terminal(command: &str) -> String {
    let sized = format!("stty rows 50 cols 200; {command}");
    format!(
        "if script --version >/dev/null 2>&1; then \
         SHELL=$(command -v bash || command -v sh) TERM=xterm PAGER=cat script -qefc {} /dev/null; \
         else echo '`pty` needs the program `script` of util-linux, which this sandbox lacks.'; (exit 127); fi",
        quote(&sized)
    )
}

/// Without `data`, ends the input.
pub(super) async fn send(
    to: CallId,
    data: Option<&str>,
    invocation: &Invocation<'_>,
) -> Result<(), Failure> {
    if data.is_some_and(|it| it.contains('\0')) {
        return Err(Failure::Call("`data` cannot hold a NUL character.".to_owned()));
    }
    let [input, close] =
        ["input", "close"].map(|it| Mailbox::of(invocation.executor, to).quoted(it));
    let deed = match data {
        Some(data) => format!("printf %s {} >{input}", quote(data)),
        None => format!("echo 1<>{close}; rm {input}"),
    };
    let command = Command {
        call: invocation.call,
        text: format!("[ -p {input} ] && {{ {deed}; }}"),
        shell: Default::default(),
        workdir: None,
        timeout: WRITE_TIMEOUT,
        background: false,
        inherited: invocation.inherited,
    };
    let watch = Watch { stop: Some(invocation.stop), ..Watch::default() };
    let why = match invocation.executor.run(command, watch).await?.exit {
        Exit::Status(0) => return Ok(()),
        Exit::Status(_) => "its input is closed.".to_owned(),
        Exit::TimedOut => "it does not read its input. It may have been given a part.".to_owned(),
        other => command_output::ending(&other).1,
    };
    Err(Failure::Call(why))
}
