//! Starting and following a command on the far side. `shell/commands.sh` is the other half.

use std::collections::BTreeMap;
use std::time::Duration;

use kiroku_schemas::model::VariableName;
use kiroku_schemas::{CallId, Digest};
use tokio::time::Instant;

use super::executor::{PATIENCE, RemoteExecutor};
use super::remote_script::{RemoteScript, Reply, Script};
use crate::proxy::sidecar::Access;
use crate::{Capture, Command, Executor as _, ExecutorError, Exit, Finished, Watch, script};

const PROCESSES: &str = include_str!("shell/processes.sh");
const COMMANDS: &str = include_str!("shell/commands.sh");
const KEEPER: &str = include_str!("shell/keeper.sh");

/// How long one script waits for the command's end, which it hears of at once, before it brings
/// the output so far: while output flows, and while none does.
const BRIEF_WAIT: Duration = Duration::from_millis(300);
const LONG_WAIT: Duration = Duration::from_secs(2);

/// Whoever cancels, or tidies up, is not kept waiting long for a sandbox that is out of reach.
const SHORT_PATIENCE: Duration = Duration::from_secs(10);

const WITHHELD: &str = "[The output is withheld. The command was granted secrets that have since been \
    changed or unset, so they could not be masked.]";

impl RemoteExecutor {
    /// With `command`, starts it if nobody has.
    pub(super) async fn run_to_end(
        &self,
        call: CallId,
        mut command: Option<&Command>,
        proxy: Option<Access>,
        watch: Watch<'_>,
    ) -> Result<Finished, ExecutorError> {
        let (began, is_own_call) = (Instant::now(), command.is_some());
        let mut may_have_run = command.is_none_or(|command| command.inherited);
        let (mut output, mut wait) = (Capture::default(), BRIEF_WAIT);
        let (mut give_up_at, mut overdue_at) = (None, None);
        loop {
            let left = watch.patience.map(|limit| limit.saturating_sub(began.elapsed()));
            wait = left.map_or(wait, |left| left.clamp(BRIEF_WAIT / 3, wait.max(BRIEF_WAIT)));
            let mut remote_script = self.remote_script(&[PROCESSES, COMMANDS]);
            remote_script.call("choose", [call.to_string()]);
            if watch.is_stopped() {
                give_up_at.get_or_insert(Instant::now() + SHORT_PATIENCE);
                remote_script.push("stop stopped\n");
            } else if overdue_at.is_some_and(|at| at < Instant::now()) {
                remote_script.push("stop timeout\n");
            } else if let Some(command) = command {
                self.add_start(&mut remote_script, command, proxy.as_ref());
            }
            remote_script.call("follow", [seconds(wait), output.total_bytes().to_string()]);

            let asked = Instant::now();
            let reply = tokio::select! {
                biased;
                () = tokio::time::sleep_until(give_up_at.unwrap_or(asked)), if give_up_at.is_some() => {
                    return Ok(Finished { output, ..Exit::Lost.into() });
                }
                reply = self.send(&remote_script, PATIENCE, &mut may_have_run) => reply,
                () = watch.stopped(), if give_up_at.is_none() => {
                    may_have_run = true;
                    continue;
                }
            };
            let reply = match reply {
                Ok(reply) if reply.first("unmade").is_some() => {
                    return Ok(Exit::LaunchFailed(reply.complaint()).into());
                }
                Ok(reply) => reply,
                Err(ExecutorError::Gone) if !may_have_run && give_up_at.is_some() => {
                    return Ok(Exit::NeverStarted.into());
                }
                Err(error) => {
                    let is_lost =
                        matches!(error, ExecutorError::Gone) && may_have_run && is_own_call;
                    let lost = Finished { output, ..Exit::Lost.into() };
                    return if is_lost || give_up_at.is_some() { Ok(lost) } else { Err(error) };
                }
            };
            if let Some(started) = command.take() {
                if reply.first("unclaimed").is_some() {
                    return Ok(Exit::LaunchFailed(reply.complaint()).into());
                }
                // The keeper keeps the deadline. This is in case the command has killed its timers.
                overdue_at = Some(Instant::now() + started.timeout + LONG_WAIT);
            }
            may_have_run = true;

            let had = output.total_bytes();
            let can_mask = reply.first("secrets").is_none_or(|granted| {
                granted.argument.is_empty() || granted.argument == self.fingerprint()
            });
            for part in reply.all("output").filter(|_| can_mask) {
                output.push_at(part.argument.parse().unwrap_or(had), &part.body);
            }
            let exit = exit_of(&reply);
            let is_impatient = watch.patience.is_some_and(|limit| began.elapsed() >= limit);
            if exit != Exit::Running || (is_impatient && give_up_at.is_none()) {
                return Ok(if can_mask {
                    self.conclude(exit, output, &reply)
                } else {
                    output.push(WITHHELD.as_bytes());
                    Finished { output, ..exit.into() }
                });
            }
            watch.observer.inspect(|observe| observe(&output));
            // Where `sleep` takes no fractions, the script has not waited.
            tokio::time::sleep_until(asked + BRIEF_WAIT / 3).await;
            wait = if output.total_bytes() > had { BRIEF_WAIT } else { (wait * 2).min(LONG_WAIT) };
        }
    }

    fn add_start(
        &self,
        remote_script: &mut RemoteScript,
        command: &Command,
        proxy: Option<&Access>,
    ) {
        let setup = self.setup();
        let variables =
            [("HOME", &*self.address.home)].into_iter().chain(setup.command_variables());
        let of_proxy = proxy.iter().flat_map(|it| &it.variables);
        let variables = variables.chain(of_proxy.map(|(name, value)| (&**name, &**value)));
        let open_port = proxy.map_or(vec![":".to_owned()], |it| it.command.clone());
        let mut keeper = Script::of(&[PROCESSES, KEEPER]);
        keeper
            .set("spool", format!("{}/spool/{}", self.address.state, command.call))
            .set("brand", format!("{}-{}-", self.marker, command.call))
            .push("grant() {\n")
            .call("export", variables.map(|(name, value)| format!("{name}={value}")))
            .push("}\nopen_port() {\n")
            .call("command", open_port)
            .push("}\nhide() {\n")
            .call("unset _", setup.secrets.iter().map(VariableName::as_str))
            .push("}\n")
            .call(
                "keep",
                [
                    &command.timeout.as_secs().to_string(),
                    script::BOOTSTRAP,
                    &script::compose(command, &self.places().workspace, &setup.secrets),
                ],
            );
        remote_script.call("start", [keeper.text(), self.fingerprint()]);
        if !command.background {
            remote_script.push("hold\n");
        }
    }

    /// Tells whether the node that collects a command knows the secrets that it was started with.
    fn fingerprint(&self) -> String {
        let setup = self.setup();
        let values: Vec<_> =
            setup.secrets.iter().filter_map(|it| setup.variable(it.as_str())).collect();
        if values.is_empty() {
            return String::new();
        }
        format!("{:.8}", Digest::of(format!("{}\0{}", self.marker, values.join("\0")).as_bytes()))
    }

    fn conclude(&self, mut exit: Exit, output: Capture, reply: &Reply) -> Finished {
        let body = |tag| reply.first(tag).map_or(&[][..], |record| &record.body);
        let base: BTreeMap<String, String> = (body("base").split(|byte| *byte == 0))
            .filter_map(|pair| str::from_utf8(pair).ok()?.split_once('='))
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect();
        let (said, report) = script::split_report(body("report"));
        if report == script::NO_FOLDER.as_bytes() {
            exit = Exit::NoFolder;
        }
        let mut diagnostics = Capture::default();
        diagnostics.push(said);
        let shell = script::parse_report(report, &self.places().workspace, &base);
        Finished { exit, output, diagnostics, shell, undone: None }
    }

    /// Any that stay are removed the next time.
    pub(super) async fn discard_spools(&self, through: CallId, keep: &[CallId]) {
        let keep: String = keep.iter().map(|call| format!(",{call},")).collect();
        let mut remote_script = self.remote_script(&[COMMANDS]);
        remote_script.call("discard", [through.to_string(), keep]);
        let _ = tokio::time::timeout(
            SHORT_PATIENCE,
            self.send(&remote_script, Duration::ZERO, &mut false),
        )
        .await;
    }
}

fn exit_of(reply: &Reply) -> Exit {
    match reply.first("standing").map(|standing| standing.argument.as_str()) {
        Some("running") => Exit::Running,
        Some("timeout") => Exit::TimedOut,
        Some("stopped") => Exit::Stopped,
        Some("never") => Exit::NeverStarted,
        other => other.and_then(|status| status.parse().ok()).map_or(Exit::Lost, Exit::Status),
    }
}

fn seconds(wait: Duration) -> String {
    match wait.as_secs() {
        0 => format!("0.{:03}", wait.subsec_millis()),
        whole => whole.to_string(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn without_setsid_a_program_still_gets_its_input() {
        let script = format!(
            "PATH=\n{}\necho a | apart /bin/cat; echo b | detach /bin/cat",
            super::PROCESSES
        );
        for shell in ["/bin/sh", "/bin/bash"] {
            let output = std::process::Command::new(shell)
                .args(["-c", &script])
                .current_dir("/")
                .output()
                .unwrap();
            assert_eq!(output.stdout, b"a\nb\n", "{shell}");
        }
    }
}
