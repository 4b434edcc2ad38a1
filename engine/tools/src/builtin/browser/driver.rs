//! The program in the sandbox that drives Chromium. It is a command in the background, so it has the
//! sandbox's walls and proxy, and outlives a crash. It answers each call's number once.

use std::time::Duration;

use kiroku_executors::{Command, Exit, Finished, Symptoms, Watch};
use kiroku_schemas::Image;
use kiroku_schemas::events::{Background, ShellState, ToolOutcome};
use kiroku_schemas::text::tail;
use kiroku_schemas::{CallId, Digest};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{NO_CHROMIUM, PROGRAMS};
use crate::Report;
use crate::builtin::command_output;
use crate::builtin::mailbox::Mailbox;
use crate::tool::{Failure, Invocation};

const FILES: [(&str, &str); 4] = [
    ("browser.py", include_str!("../../../python/browser.py")),
    ("chromium.py", include_str!("../../../python/chromium.py")),
    ("outline.py", include_str!("../../../python/outline.py")),
    ("page.py", include_str!("../../../python/page.py")),
];
const LIFETIME: Duration = Duration::from_secs(86_400);
/// Beyond all of the driver's own limits.
const PATIENCE: Duration = Duration::from_secs(400);
const GONE: &str = "no page is open: the browser has been closed since, or was never opened. Use browser_navigate.";
const IN_DOUBT: &str = "The action may or may not have taken effect; check before you repeat it. \
                        The page is gone, and browser_navigate opens one.";

#[derive(Deserialize)]
struct Answer {
    outcome: ToolOutcome,
    text: String,
}

pub(super) async fn perform(
    action: &str,
    mut order: Value,
    invocation: &Invocation<'_>,
) -> Result<Report, Failure> {
    let mut shell = invocation.shell.clone();
    let browser = match action {
        "navigate" => open(&mut shell, invocation).await?,
        _ => shell.browser().ok_or(Failure::Call(GONE.to_owned()))?.call,
    };
    let (mailbox, call) = (Mailbox::of(invocation.executor, browser), invocation.call);
    let result = format!("{call}.result");
    order
        .as_object_mut()
        .into_iter()
        .for_each(|it| it.extend([("action".into(), json!(action)), ("call".into(), json!(call))]));
    if action != "navigate" && !invocation.inherited && !is_running(browser, invocation).await? {
        return Err(Failure::Call(GONE.to_owned()));
    }
    let earlier = invocation.executor.traffic(browser).await;
    mailbox.put(&format!("{call}.call"), order.to_string()).await?;

    // A cancel ends the turn, and the browser with it.
    let watch = Watch { stop: Some(invocation.stop), patience: Some(PATIENCE), observer: None };
    let answer = tokio::select! {
        biased;
        answer = mailbox.wait_for(&result) => Ok(answer?),
        ended = invocation.executor.attach(browser, watch) => {
            let ended = ended?;
            mailbox.get(&result).await?.ok_or(ended)
        }
    };
    let mut report = match answer.map(|it| serde_json::from_slice(&it)) {
        Ok(Ok(Answer { outcome, text })) => Report::new(outcome, text),
        Ok(Err(_)) => Report::new(
            ToolOutcome::Unknown,
            "Outcome unknown: the browser's answer cannot be read.",
        ),
        Err(ended) => {
            close(&mut shell, invocation).await?;
            explain_end(&ended, browser == call, invocation)
        }
    };
    if action == "vision" && report.outcome == ToolOutcome::Ok {
        let picture = mailbox.get(&format!("{call}.png")).await?;
        report.output.images.extend(picture.and_then(|it| Image::of(&it).ok()));
    } else {
        // The browser's traffic is counted from its start.
        let mut traffic = invocation.executor.traffic(browser).await;
        traffic.retain(|it| {
            !earlier.iter().any(|old| (&old.peer, old.connections) == (&it.peer, it.connections))
        });
        let hint = invocation.executor.hint(&Symptoms::new("", "", false).with_traffic(traffic));
        // In front, since a long page is cut.
        report.output.text.insert_str(0, &hint.map(|it| format!("[{it}]\n")).unwrap_or_default());
    }
    report.output.shell = Some(shell);
    Ok(Report { untrusted: true, ..report })
}

/// A command keeps the hosts that it began with, so the browser begins anew when they have changed.
async fn open(shell: &mut ShellState, invocation: &Invocation<'_>) -> Result<CallId, Failure> {
    let &Invocation { executor, call, inherited, .. } = invocation;
    let hosts = Some(Digest::of(format!("{:?}", executor.network()).as_bytes()));
    if let Some(browser) = shell.browser().filter(|it| it.browser_hosts == hosts)
        && is_running(browser.call, invocation).await?
    {
        return Ok(browser.call);
    }
    close(shell, invocation).await?;
    let mailbox = Mailbox::of(executor, call);
    for (name, text) in FILES {
        mailbox.put(name, text).await?;
    }
    // `exec`, so that nothing waits for Chromium once its driver has ended.
    let text = format!("exec python3 -B {} {}", mailbox.quoted("browser.py"), PROGRAMS.join(" "));
    let (own_shell, timeout) = (ShellState::default(), LIFETIME);
    let command = Command {
        call,
        text,
        shell: own_shell,
        workdir: None,
        timeout,
        background: true,
        inherited,
    };
    executor.run(command, Watch { patience: Some(Duration::ZERO), ..Watch::default() }).await?;
    shell.background.push(Background {
        call,
        command: "the browser".to_owned(),
        ended: false,
        browser_hosts: hosts,
    });
    Ok(call)
}

async fn close(shell: &mut ShellState, invocation: &Invocation<'_>) -> Result<(), Failure> {
    let kill = CancellationToken::new();
    kill.cancel();
    if let Some(browser) = shell.browser() {
        invocation
            .executor
            .attach(browser.call, Watch { stop: Some(&kill), ..Watch::default() })
            .await?;
    }
    shell.background.retain(|it| it.browser_hosts.is_none());
    Ok(())
}

async fn is_running(browser: CallId, invocation: &Invocation<'_>) -> Result<bool, Failure> {
    let glance = Watch { patience: Some(Duration::ZERO), ..Watch::default() };
    Ok(invocation.executor.attach(browser, glance).await?.exit == Exit::Running)
}

fn explain_end(ended: &Finished, is_new: bool, invocation: &Invocation<'_>) -> Report {
    let (output, words) =
        (command_output::whole(ended, invocation.masker), command_output::ending(&ended.exit).1);
    match ended.exit {
        Exit::Status(127) => Report::new(ToolOutcome::Error, format!("Error: {NO_CHROMIUM}.")),
        Exit::Status(_) | Exit::LaunchFailed(_) if is_new => Report::new(
            ToolOutcome::Error,
            format!("Error: the browser has ended ({words}):\n{}", tail(&output, 1500)),
        ),
        _ if invocation.stop.is_cancelled() => {
            Report::new(ToolOutcome::Cancelled, format!("Cancelled. {IN_DOUBT}"))
        }
        _ => Report::new(
            ToolOutcome::Unknown,
            format!("Outcome unknown: the browser was lost ({words}). {IN_DOUBT}"),
        ),
    }
}
