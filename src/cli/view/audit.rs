//! What `audit`, `diff`, `backtest`, `recall` and `forget` have found, in words.

use std::fmt::Display;

use anstyle::Style;
use kiroku_schemas::RunId;
use kiroku_schemas::audit::{
    AuditEntry, Backtest, DiffSide, Erasure, ExposedRun, Finding, Recall, RecalledLesson, Remedy,
    RunDiff, TranscriptPart, Treatment,
};
use kiroku_schemas::events::Decision;
use kiroku_schemas::text::{count, grouped, word};

use super::{date_and_time, excerpt, one_line, tokens};
use crate::cli::output::{ACTION, BAD, BOLD, DIM, GOOD, NOTICE, escape_for_terminal, paint};

const CSV_HEADER: [&str; 16] = [
    "time",
    "stream",
    "version",
    "kind",
    "actor",
    "call",
    "tool",
    "executor",
    "host",
    "outcome",
    "exit_status",
    "decision",
    "decided_by",
    "text",
    "erased",
    "hash",
];

fn cell(text: impl AsRef<str>) -> (Style, String) {
    (Style::new(), one_line(&escape_for_terminal(text.as_ref()), 120))
}

fn or_empty(value: &Option<impl Display>) -> String {
    value.as_ref().map(ToString::to_string).unwrap_or_default()
}

pub(in crate::cli) fn entries(entries: &[AuditEntry]) -> String {
    let row = |it: &AuditEntry| {
        let stream = it.stream.parse().map_or(it.stream.clone(), |run: RunId| run.short());
        let place = match (it.executor.as_deref(), &it.host) {
            (Some(executor), Some(host)) if executor != "local" && it.connections.is_none() => {
                format!("{executor} on {host}")
            }
            _ => or_empty(&it.executor),
        };
        let verb = match it.decision {
            Some(Decision::Deny) => "denied by ",
            Some(Decision::Always) => "always, by ",
            _ => "",
        };
        [
            (DIM, date_and_time(it.time)),
            cell(format!("{stream}@{}", it.version)),
            cell(&it.kind),
            cell(&it.actor),
            cell(or_empty(&it.tool)),
            cell(place),
            cell(or_empty(&it.outcome)),
            cell(verb.to_owned() + &or_empty(&it.decided_by)),
            match &it.connections {
                _ if it.erased => (DIM, "[erased]".to_owned()),
                Some(all) => cell(format!(
                    "{}, {}, {} out and {} in: {}",
                    it.host.as_deref().unwrap_or("host not known"),
                    count(all.count, "connection"),
                    count(all.bytes_sent, "byte"),
                    grouped(all.bytes_received),
                    or_empty(&it.text)
                )),
                None => cell(or_empty(&it.text)),
            },
        ]
    };
    let header =
        ["TIME", "EVENT", "KIND", "ACTOR", "TOOL", "EXECUTOR", "OUTCOME", "APPROVED BY", "TEXT"];
    super::table(header, entries.iter().map(row), &[])
}

/// A spreadsheet takes a cell that begins with `=`, `+`, `-` or `@` for a formula, and one that
/// begins with an apostrophe for text. Where `;` or a tab parts the cells, one begins after each too.
fn escape_formula(text: &str) -> String {
    let (mut safe, mut start) = (String::new(), Some(0));
    for letter in escape_for_terminal(text).chars() {
        if let Some(at) = start.filter(|_| "=+-@＝＋－＠".contains(letter)) {
            safe.insert(at, '\'');
        }
        safe.push(letter);
        start = match letter {
            ';' | '\t' | '\n' => Some(safe.len()),
            _ => start.filter(|_| letter.is_whitespace() || letter == '"'),
        };
    }
    if safe.starts_with('\t') { format!("'{safe}") } else { safe }
}

pub(in crate::cli) fn csv(entries: &[AuditEntry], with_header: bool) -> std::io::Result<String> {
    let mut writer = csv::Writer::from_writer(vec![]);
    if with_header {
        writer.write_record(CSV_HEADER)?;
    }
    for entry in entries {
        let entry = serde_json::to_value(entry)?;
        writer.write_record(CSV_HEADER.map(|key| match entry.get(key) {
            Some(serde_json::Value::String(text)) => escape_formula(text),
            Some(serde_json::Value::Null) | None => String::new(),
            Some(other) => other.to_string(),
        }))?;
    }
    Ok(String::from_utf8_lossy(&writer.into_inner().map_err(|it| it.into_error())?).into_owned())
}

pub(in crate::cli) fn diff(diff: &RunDiff) -> String {
    let mut lines = vec![match diff.sides.iter().all(|side| side.remarks.is_empty()) {
        true => format!("they are the same, with {}", count(diff.shared, "message")),
        false => {
            format!("they are the same for {}, and then differ", count(diff.shared, "message"))
        }
    }];
    let setting = [(diff.same_system_prompt, "system prompts"), (diff.same_tools, "tools")];
    lines.extend(
        setting
            .iter()
            .filter(|(same, _)| !same)
            .map(|(_, what)| paint(NOTICE, format!("their {what} differ"))),
    );
    for (side, (sign, style)) in diff.sides.iter().zip([('-', BAD), ('+', GOOD)]) {
        let DiffSide { run, status, model, steps, usage, remarks } = side;
        let from =
            remarks.first().and_then(|it| it.version).map(|it| format!(", from version {it}"));
        let totals = format!(
            "{status} · {} · {} · {}",
            or_empty(model),
            count(*steps, "step"),
            tokens(*usage)
        );
        lines.push(format!(
            "\n{} {}",
            paint(BOLD, format!("{sign} run {}{}", run.short(), or_empty(&from))),
            paint(DIM, totals)
        ));
        for TranscriptPart { kind, tool, text, .. } in remarks {
            lines.push(paint(
                style,
                format!("{sign} {} {}", word(kind), one_line(&or_empty(tool), 64)).trim_end(),
            ));
            lines.extend(
                excerpt(text, 8)
                    .iter()
                    .map(|line| format!("{}   {}", paint(style, sign), escape_for_terminal(line))),
            );
        }
    }
    lines.join("\n")
}

pub(in crate::cli) fn backtest(report: &Backtest) -> String {
    let name = |treatment: Treatment| word(treatment).replace('_', " ");
    let row = |it: &Finding| {
        [
            (DIM, date_and_time(it.time)),
            cell(format!("{}@{}", it.run.short(), it.version)),
            (if it.would_be == it.was { DIM } else { NOTICE }, name(it.would_be)),
            cell(name(it.was)),
            cell(it.because.join(", ")),
            cell(format!("{} {}", or_empty(&it.tool), or_empty(&it.text))),
        ]
    };
    let table = super::table(
        ["TIME", "EVENT", "WOULD BE", "WAS", "BECAUSE", "CALL"],
        report.findings.iter().map(row),
        &[],
    );
    let total = |treatment| report.findings.iter().filter(|it| it.would_be == treatment).count();
    let summary = format!(
        "of {} in {}: {} asked, {} refused, {} newly allowed; {} cut short",
        count(report.calls, "call"),
        count(report.runs, "run"),
        total(Treatment::Asked),
        total(Treatment::Refused),
        total(Treatment::Allowed),
        count(total(Treatment::CutShort), "turn"),
    );
    let gaps = [
        (report.unreadable, "run", "left out, being erased or damaged"),
        (report.unpriced_calls, "model call", "had no price, and count against no cap on cost"),
    ];
    let gaps = gaps
        .into_iter()
        .filter(|it| it.0 > 0)
        .map(|(number, noun, why)| paint(DIM, format!("{} {why}", count(number, noun))));
    let limit =
        report.is_limited.then(|| paint(NOTICE, "older runs were left out; `--limit` takes more"));
    [table, summary, limit.unwrap_or_default()]
        .into_iter()
        .chain(gaps)
        .filter(|it| !it.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

fn recalled(
    RecalledLesson { lesson, revisions, run, remedy, undo }: &RecalledLesson,
    applied: bool,
) -> String {
    let revisions: Vec<_> = revisions.iter().map(|it| format!("@{it}")).collect();
    let remedy = match remedy {
        None => "nothing bad of it is in use".to_owned(),
        Some(remedy) => {
            let what = match remedy {
                Remedy::Quarantine => "quarantined".to_owned(),
                Remedy::Revert { to } => format!("reverted to revision {to}"),
                Remedy::Restore => "restored".to_owned(),
            };
            if applied {
                format!("{what}; `{}` undoes that", or_empty(undo))
            } else {
                format!("would be {what}")
            }
        }
    };
    let from = run.map(|run| format!(", from run {}", run.short()));
    format!(
        "{}{}: {}",
        paint(BOLD, format!("{lesson}{}", revisions.join(","))),
        or_empty(&from),
        escape_for_terminal(&remedy)
    )
}

fn exposed(ExposedRun { run, version, through, calls, more_calls }: &ExposedRun) -> String {
    let deeds = calls.iter().map(|it| {
        let outcome = paint(DIM, it.outcome.map_or("under way".to_owned(), word));
        format!(
            "\n  {} {} {outcome}",
            paint(ACTION, format!("→ {}", it.tool)),
            cell(or_empty(&it.text)).1
        )
    });
    let more = (*more_calls > 0).then(|| format!("\n  and {more_calls} more"));
    format!(
        "{}, from version {version}: {}{}",
        paint(BOLD, format!("run {}", run.short())),
        escape_for_terminal(through),
        deeds.chain(more).collect::<String>()
    )
}

pub(in crate::cli) fn recall(recall: &Recall) -> String {
    let fate = |what: &str, undo: String| {
        if recall.applied {
            format!("{what}; `{undo}` undoes that")
        } else {
            format!("would be {what}")
        }
    };
    let mut lines: Vec<_> = recall.runs.iter().map(exposed).collect();
    lines.extend(recall.lessons.iter().map(|it| recalled(it, recall.applied)));
    lines.extend(recall.proposals.iter().map(|id| {
        escape_for_terminal(&format!(
            "proposal {id}: {}",
            fate("rejected", format!("kiroku proposals reopen {id}"))
        ))
    }));
    lines.extend(recall.schedules.iter().map(|name| {
        escape_for_terminal(&format!(
            "schedule {name}: {}",
            fate("paused", format!("kiroku cron resume {name}"))
        ))
    }));
    if lines.is_empty() {
        lines.push("nothing on record has come of it".to_owned());
    }
    let has_remedy = recall.lessons.iter().any(|it| it.remedy.is_some())
        || !recall.proposals.is_empty()
        || !recall.schedules.is_empty();
    let notes = [
        (
            recall.glimpses > 0,
            format!(
                "{} had only a description; `--descriptions` follows those too",
                count(recall.glimpses, "other run")
            ),
        ),
        (
            recall.erased > 0,
            format!("{} cannot be searched for it", count(recall.erased, "erased run")),
        ),
        (has_remedy && !recall.applied, "nothing was changed; `--apply` does that".to_owned()),
    ];
    lines.extend(notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| paint(DIM, note)));
    lines.join("\n")
}

pub(in crate::cli) fn erasure(erasure: &Erasure) -> String {
    fn list(lead: &str, items: impl Iterator<Item = impl Display>) -> Option<String> {
        let items: Vec<_> = items.map(|it| it.to_string()).collect();
        items.first().map(|_| escape_for_terminal(&format!("{lead}: {}", items.join(", "))))
    }
    let verb = if erasure.erased { "erased" } else { "would erase" };
    let lines = [
        list(
            &format!("{verb} {}", count(erasure.runs.len(), "run")),
            erasure.runs.iter().map(RunId::short),
        ),
        list(verb, erasure.streams.iter()),
        list("derived from it, and kept; `kiroku forget NAME` erases each", erasure.derived.iter()),
        list(
            "other runs that may hold some of its words",
            erasure.witnesses.iter().map(RunId::short),
        ),
        list("folders that it worked in, which are not touched", erasure.workspaces.iter()),
        list(
            "logs that `restore` has replaced, which may have it too until you delete them",
            erasure.replaced_logs.iter(),
        ),
        Some(paint(
            DIM,
            "backups, exports, and what was sent to models or delivered are out of reach",
        )),
    ];
    lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
}
