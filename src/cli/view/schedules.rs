//! Schedules, their firings and their deliveries in words.

use anstyle::Style;
use kiroku_schemas::api::RunStatus;
use kiroku_schemas::delivery::{DeliveryObject, DeliveryStatus};
use kiroku_schemas::schedule::{Fate, FiringObject, ScheduleObject, ScheduleStatus};
use kiroku_schemas::text::count;

use super::{date_and_time, fields, one_line};
use crate::cli::output::{ACTION, BAD, BOLD, DIM, GOOD, NOTICE, escape_for_terminal, paint};

pub(in crate::cli) fn by_the_clock(time: &jiff::ZonedDateTime) -> String {
    time.strftime("%a %Y-%m-%d %H:%M:%S %Z").to_string()
}

fn status(schedule: &ScheduleObject) -> (Style, String) {
    let style = match schedule.status {
        ScheduleStatus::Active => GOOD,
        ScheduleStatus::Paused | ScheduleStatus::Proposed => NOTICE,
        ScheduleStatus::Done | ScheduleStatus::Removed => DIM,
    };
    (style, schedule.status.to_string())
}

/// All of it, since this is what a person reads before they turn on an agent's proposal.
pub(in crate::cli) fn details(schedule: &ScheduleObject) -> String {
    let ScheduleObject { name, plan, budget, .. } = schedule;
    let zone = jiff::tz::TimeZone::get(&plan.zone).unwrap_or(jiff::tz::TimeZone::UTC);
    let next = schedule
        .next
        .iter()
        .map(|it| by_the_clock(&jiff::Timestamp::from(*it).to_zoned_datetime(zone.clone())));
    let lines = |lines: Vec<String>| Some(lines.join("\n")).filter(|it| !it.is_empty());
    let text = |text: &Option<String>| text.as_deref().map(escape_for_terminal);
    let (style, word) = status(schedule);
    let advice = (schedule.status == ScheduleStatus::Proposed)
        .then(|| format!(": `kiroku cron resume {name}` turns it on"));
    let limits = [
        budget.steps.map(|it| count(it.get(), "step")),
        budget.tokens.map(|it| count(it.get(), "token")),
        budget.cost.map(|it| format!("cost {it}")),
    ];
    let times =
        plan.times.map(|it| format!("; {} in all", count(it.get(), "run"))).unwrap_or_default();
    fields([
        ("schedule", Some(paint(BOLD, name))),
        ("status", Some(paint(style, word) + &advice.unwrap_or_default())),
        ("fires", Some(escape_for_terminal(&schedule.schedule) + &times)),
        ("next", lines(next.filter(|_| schedule.status != ScheduleStatus::Paused).collect())),
        ("check", text(&schedule.check)),
        ("prompt", text(&schedule.prompt)),
        ("verify", text(&schedule.verify)),
        ("workflow", text(&schedule.workflow)),
        ("command", text(&schedule.command)),
        ("workspace", text(&schedule.workspace)),
        ("model", text(&schedule.model)),
        ("executor", text(&schedule.executor)),
        ("network", schedule.network.then(|| "granted".to_owned())),
        ("hosts", lines(schedule.allow_hosts.iter().map(ToString::to_string).collect())),
        ("budget", limits.into_iter().flatten().reduce(|all, more| format!("{all}, {more}"))),
        (
            "delivers",
            lines(schedule.deliver.iter().map(|it| escape_for_terminal(&it.to_string())).collect()),
        ),
        (
            "policies",
            Some(format!(
                "missed: {}, at most {} late; overlap: {}",
                plan.missed, plan.max_late, plan.overlap
            )),
        ),
        ("jitter", plan.jitter.map(|it| it.to_string())),
        (
            "pauses",
            plan.pause_after.map(|it| {
                format!(
                    "after {} in a row; there are {} now",
                    count(it.get(), "failure"),
                    schedule.failures
                )
            }),
        ),
        ("set by", plan.set_by.map(|run| format!("the agent of run {}", run.short()))),
        (
            "last",
            schedule.last.as_ref().map(|it| {
                let ((style, word), (_, sent)) = (outcome(it), deliveries(it));
                format!(
                    "{} {} {}",
                    date_and_time(it.last_due_at),
                    paint(style, word),
                    paint(DIM, sent)
                )
            }),
        ),
    ])
    .join("\n")
}

pub(in crate::cli) fn table(schedules: &[ScheduleObject]) -> String {
    let row = |it: &ScheduleObject| {
        let next = it.next.first().filter(|_| it.status == ScheduleStatus::Active);
        let work = it.prompt.as_ref().or(it.workflow.as_ref()).map_or("", |it| it);
        [
            (Style::new(), it.id.clone()),
            status(it),
            (Style::new(), next.copied().map(date_and_time).unwrap_or_default()),
            it.last.as_ref().map(outcome).unwrap_or_default(),
            it.last.as_ref().map(deliveries).unwrap_or_default(),
            (Style::new(), format!("{}: {}", it.schedule, one_line(work, 40))),
        ]
    };
    super::table(
        ["NAME", "STATUS", "NEXT", "LAST", "DELIVERY", "JOB"],
        schedules.iter().map(row),
        &[],
    )
}

pub(in crate::cli) fn history(firings: &[FiringObject]) -> String {
    let row = |it: &FiringObject| {
        let row = (it.count > 1)
            .then(|| format!("{} in a row, until {}", it.count, date_and_time(it.last_due_at)));
        let undelivered = it
            .deliveries
            .iter()
            .find_map(|it| it.error.as_ref())
            .map(|why| format!("delivery: {why}"));
        let notes = [
            it.manual.then(|| "by hand".to_owned()),
            row,
            it.error.clone().or(it.reason.clone()),
            undelivered,
        ];
        [
            (Style::new(), date_and_time(it.due_at)),
            (Style::new(), it.schedule.clone()),
            (Style::new(), it.run.map(|run| run.short()).unwrap_or_default()),
            outcome(it),
            deliveries(it),
            (
                DIM,
                notes
                    .into_iter()
                    .flatten()
                    .map(|it| one_line(&it, 100))
                    .collect::<Vec<_>>()
                    .join("; "),
            ),
        ]
    };
    super::table(["DUE", "SCHEDULE", "RUN", "STATUS", "DELIVERY", ""], firings.iter().map(row), &[])
}

fn outcome(firing: &FiringObject) -> (Style, String) {
    let style = match (firing.status, firing.fate) {
        (Some(RunStatus::Completed), _) => GOOD,
        (Some(RunStatus::Failed), _) | (_, Fate::Missed) => BAD,
        (Some(RunStatus::Running), _) => ACTION,
        _ => NOTICE,
    };
    (style, firing.status.map_or(firing.fate.to_string(), |it| it.to_string()))
}

fn delivery_style(status: DeliveryStatus) -> Style {
    match status {
        DeliveryStatus::Sent => GOOD,
        DeliveryStatus::Failed => BAD,
        DeliveryStatus::Pending | DeliveryStatus::Sending | DeliveryStatus::Retrying => NOTICE,
    }
}

/// By the one that stands worst.
fn deliveries(firing: &FiringObject) -> (Style, String) {
    let worst = firing
        .deliveries
        .iter()
        .map(|it| it.status)
        .max_by_key(|it| (*it == DeliveryStatus::Failed, *it != DeliveryStatus::Sent));
    match worst {
        Some(status) => (delivery_style(status), status.to_string()),
        None => (DIM, if firing.silent { "silent" } else { "" }.to_owned()),
    }
}

pub(in crate::cli) fn delivery(delivery: &DeliveryObject) -> String {
    let to = delivery.to.as_ref().map(ToString::to_string).unwrap_or_default();
    let why = delivery.error.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
    let rest = if delivery.retry_at.is_some() { "; a server tries again" } else { "" };
    format!(
        "{} {}",
        paint(delivery_style(delivery.status), delivery.status),
        paint(DIM, format!("to {to}{why}{rest}"))
    )
}

/// Those whose user has just been shut out.
pub(in crate::cli) fn paused(ids: &[String]) -> Option<String> {
    let (all, ids) = (kiroku_schemas::text::count(ids.len(), "schedule"), ids.join(", "));
    (!ids.is_empty()).then(|| {
        escape_for_terminal(&format!(
            "paused {all}, which `kiroku cron resume` turns on again: {ids}"
        ))
    })
}
