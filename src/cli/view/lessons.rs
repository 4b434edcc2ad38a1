//! Skills, memories, their histories and their outcomes in words.

use anstyle::Style;
use kiroku_schemas::events::{Author, LessonMark, LessonUse, MemoryTarget, Root, UseKind};
use kiroku_schemas::learning::{
    Learned, LessonState, MemoryObject, News, OutcomeObject, ProposalObject, RevisionObject,
    SkillObject,
};
use kiroku_schemas::text::{count, grouped};
use kiroku_schemas::{LessonId, RunId};

use super::{date_and_time, one_line};
use crate::cli::output::{ACTION, BAD, BOLD, DIM, GOOD, NOTICE, escape_for_terminal, paint};

pub(in crate::cli) fn name(lesson: &LessonId) -> String {
    escape_for_terminal(&format!("the {}", lesson.0.replacen(':', " ", 1)))
}

pub(super) fn author(author: Author) -> &'static str {
    match author {
        Author::Person => "by hand",
        Author::Installed => "installed",
        Author::Agent => "by the agent",
        Author::Review => "by a review",
        Author::Engine => "by Kiroku",
    }
}

pub(super) fn dealing(LessonUse { lesson, revision, how, .. }: &LessonUse) -> String {
    let numbered = if *revision > 0 { format!(", revision {revision}") } else { String::new() };
    match how {
        UseKind::Seen | UseKind::Used => format!("used {}{numbered}", name(lesson)),
        UseKind::Changed => format!("changed {}{numbered}", name(lesson)),
        UseKind::Proposed => {
            format!("proposed a change to {}, which waits in `kiroku proposals`", name(lesson))
        }
    }
}

pub(in crate::cli) fn skills(skills: &[SkillObject]) -> String {
    let mut in_use = "";
    let rows = skills.iter().map(|skill| {
        let root = match skill.root {
            Root::Workspace => "workspace",
            Root::Profile => "profile",
            Root::Plugin => "plugin",
            Root::Base => "base",
        };
        let (style, state) = match skill.state {
            LessonState::Broken => (BAD, "broken"),
            LessonState::Archived => (DIM, "archived"),
            _ if std::mem::replace(&mut in_use, &skill.name) == skill.name => (DIM, "shadowed"),
            _ if skill.pinned => (GOOD, "pinned"),
            LessonState::Active => (Style::new(), "active"),
            LessonState::Candidate => (ACTION, "candidate"),
            LessonState::Stale => (NOTICE, "stale"),
        };
        let revision = if skill.revision > 0 { skill.revision.to_string() } else { "-".to_owned() };
        let about = match &skill.error {
            Some(why) => (BAD, why.clone()),
            None => (Style::new(), one_line(&skill.description, 80)),
        };
        let plain = |text: String| (Style::new(), text);
        [
            (BOLD, skill.name.clone()),
            plain(root.to_owned()),
            (style, state.to_owned()),
            plain(revision),
            plain(skill.uses.to_string()),
            about,
        ]
    });
    super::table(["SKILL", "ROOT", "STATE", "REV", "USES", "DESCRIPTION"], rows, &["REV", "USES"])
}

pub(in crate::cli) fn memory(entry: &MemoryObject) -> String {
    let notes = [
        entry.user.as_ref().map(|user| format!("{user}'s")),
        (entry.target == MemoryTarget::User).then(|| "about the user".to_owned()),
        entry.project.as_ref().map(|project| format!("in {project}")),
        entry.pinned.then(|| "pinned".to_owned()),
        entry.archived.then(|| "removed".to_owned()),
        entry
            .expires_at
            .filter(|_| !entry.pinned)
            .map(|end| format!("until {}", date_and_time(end))),
    ];
    let notes: String = notes.into_iter().flatten().map(|note| format!(" [{note}]")).collect();
    format!(
        "{}  {}{}",
        paint(BOLD, &entry.id),
        escape_for_terminal(&entry.text).replace('\n', "\n          "),
        paint(DIM, notes)
    )
}

pub(in crate::cli) fn revision(entry: &RevisionObject) -> String {
    let what = match entry.mark {
        None => format!("revision {}", entry.revision),
        Some(LessonMark::Pinned) => "pinned".to_owned(),
        Some(LessonMark::Unpinned) => "unpinned".to_owned(),
        Some(LessonMark::Archived) => "archived".to_owned(),
        Some(LessonMark::Restored) => "restored".to_owned(),
    };
    let is_accepted =
        matches!(entry.author, Author::Agent | Author::Review) && entry.actor != "model";
    let details = [
        Some(date_and_time(entry.time)),
        Some(author(entry.author).to_owned()),
        entry
            .run
            .zip(entry.event)
            .map(|(run, event)| format!("from run {}, event {event}", run.short())),
        entry.review.map(|review| format!("review {}", review.short())),
        (entry.actor.contains(':'))
            .then(|| format!("{}{}", if is_accepted { "accepted by " } else { "" }, entry.actor)),
    ];
    let reason = Some(one_line(&entry.reason, 500))
        .filter(|it| !it.is_empty())
        .map(|it| format!("\n  {}", escape_for_terminal(&it)));
    format!(
        "{}  {}{}",
        paint(BOLD, what),
        paint(DIM, details.into_iter().flatten().collect::<Vec<_>>().join(" · ")),
        reason.unwrap_or_default()
    )
}

pub(in crate::cli) fn history(entries: &[RevisionObject]) -> String {
    entries.iter().map(revision).collect::<Vec<_>>().join("\n")
}

pub(in crate::cli) fn diff(diff: &str) -> String {
    let style = |line: &str| match line.chars().next() {
        Some('+') => GOOD,
        Some('-') => BAD,
        Some('@') => ACTION,
        _ => Style::new(),
    };
    diff.lines().map(|line| paint(style(line), line) + "\n").collect()
}

/// In full: nobody should accept what they have not seen.
pub(in crate::cli) fn proposal(proposal: &ProposalObject) -> String {
    let source = proposal.run.map(|run| format!(", from run {}", run.short())).unwrap_or_default();
    let whose = proposal.user.as_ref().map(|user| format!(" of {user}")).unwrap_or_default();
    format!(
        "{}  {}{}, {}{source}\n  {}\n  {}\n{}",
        paint(BOLD, &proposal.id),
        name(&proposal.lesson),
        escape_for_terminal(&whose),
        author(proposal.author),
        paint(NOTICE, format!("it waits because {}", proposal.hold.explain())),
        escape_for_terminal(&format!("reason: {}", one_line(&proposal.reason, 500))),
        diff(&proposal.diff),
    )
}

pub(in crate::cli) fn outcomes(outcomes: &[OutcomeObject]) -> String {
    let mut lines = vec![];
    for revisions in outcomes.chunk_by(|one, other| one.name == other.name) {
        lines.extend(revisions.first().map(|it| paint(BOLD, &it.name)));
        lines.push(paint(
            DIM,
            "  REV  SUCCEEDED     LIKELY  UNCHECKED  FAILED  GOOD  BAD  STEPS     TOKENS",
        ));
        for it in revisions {
            lines.push(outcome(it));
            lines.extend(
                it.trial
                    .iter()
                    .map(|trial| format!("       in a trial, {}", super::trials::verdict(trial))),
            );
        }
    }
    lines.extend(outcomes.first().map(|_| {
        paint(
            DIM,
            "SUCCEEDED counts the runs that --verify or a rating has checked, and LIKELY is where that rate lies, at 95%.\nSTEPS and TOKENS are medians.",
        )
    }));
    lines.join("\n")
}

fn outcome(outcome: &OutcomeObject) -> String {
    let OutcomeObject {
        revision, runs, succeeded, unchecked, failed, rated_good, rated_bad, ..
    } = outcome;
    if runs.is_empty() {
        return paint(DIM, format!("  {revision:>3}  no finished run has used it"));
    }
    let checked = runs.len() - unchecked;
    let [share, likely] =
        outcome.likely_success.map_or(["-", "-"].map(str::to_owned), |[low, high]| {
            [
                format!("{succeeded} of {checked}"),
                format!("{:.0}-{:.0}%", low * 100.0, high * 100.0),
            ]
        });
    let [steps, tokens] =
        [outcome.median_steps, outcome.median_tokens].map(|median| grouped(median.unwrap_or(0)));
    let flag = match (outcome.worse, outcome.few_runs) {
        (true, true) => paint(NOTICE, "  worse than the one before, on few runs"),
        (true, false) => paint(BAD, "  worse than the one before"),
        (false, true) if checked == 0 => paint(DIM, "  no run is checked"),
        (false, true) => paint(DIM, format!("  only {} checked", count(checked, "run"))),
        (false, false) => String::new(),
    };
    format!(
        "  {revision:>3}  {share:>9}  {likely:>9}  {unchecked:>9}  {failed:>6}  {rated_good:>4}  {rated_bad:>3}  {steps:>5}  {tokens:>9}{flag}"
    )
}

/// `None` if there is none.
pub(in crate::cli) fn news(News { learned, proposals }: &News) -> Option<String> {
    let line = |Learned { lesson, text, revision }: &Learned| {
        if revision.author == Author::Engine {
            return format!("withdrew {}: {}", name(lesson), escape_for_terminal(&revision.reason));
        }
        let source = revision.run.map(|it| format!(" from run {}", it.short())).unwrap_or_default();
        format!("learned {}{source}: {}", name(lesson), escape_for_terminal(&one_line(text, 80)))
    };
    let rate =
        learned.iter().rev().find_map(|it| it.revision.run).map(|it| paint(DIM, how_to_rate(it)));
    let waiting = (*proposals > 0).then(|| {
        paint(NOTICE, format!("`kiroku proposals` has {} for you", count(*proposals, "change")))
    });
    learned.iter().map(line).chain(rate).chain(waiting).reduce(|all, more| format!("{all}\n{more}"))
}

pub(super) fn how_to_rate(run: RunId) -> String {
    format!("`kiroku rate {} good` or `bad` says how that run did", run.short())
}
