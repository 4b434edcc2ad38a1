//! Crontab lines: where crontab reads one otherwise than the library, and those that are written in words.

use jiff::civil::Time;
use kiroku_schemas::schedule::Timing;

/// How many values each field has, with what to write for a longer step.
const FIELDS: [(u32, &str, Option<&str>); 5] = [
    (60, "minute", Some("m")),
    (24, "hour", Some("h")),
    (31, "day", Some("d")),
    (12, "month", None),
    (7, "weekday", Some("d")),
];

const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

pub(super) fn timing(line: String) -> Result<Timing, String> {
    let fields: Vec<_> = line.split(' ').collect();
    for (field, (size, name, unit)) in fields.iter().zip(FIELDS) {
        let mut steps = field.split(',').filter_map(|it| it.split_once('/')?.1.parse::<u32>().ok());
        if let Some(step) = steps.find(|step| *step > size) {
            let instead =
                unit.map(|unit| format!("; write `every {step}{unit}`")).unwrap_or_default();
            return Err(format!("a step in the {name} field starts again after {size}{instead}"));
        }
    }
    // In crontab, a day field that begins with `*` does not widen the other.
    let both_days = match fields[..] {
        [_, _, day, _, weekday] => {
            ![day, weekday].contains(&"*") && (day.starts_with('*') || weekday.starts_with('*'))
        }
        _ => false,
    };
    Ok(Timing::Cron { line, both_days })
}

/// Such as `weekdays at 9am` or `every mon and thu 17:30`, in lower case.
pub(super) fn from_words(text: &str) -> Option<String> {
    let text = text.replace(" am", "am").replace(" pm", "pm");
    let is_filler = |word: &&str| ["", "and", "at", "each", "every", "on"].contains(word);
    let (mut times, mut days) = (vec![], vec![]);
    for word in text.split([' ', ',']).filter(|it| !is_filler(it)) {
        match time_of(word) {
            Some(time) => times.push(time),
            None => days.push(days_of(word)?),
        }
    }
    let [time] = times[..] else { return None };
    let days = if days.contains(&"*".to_owned()) { "*".to_owned() } else { days.join(",") };
    (!days.is_empty()).then(|| format!("{} {} * * {days}", time.minute(), time.hour()))
}

fn time_of(word: &str) -> Option<Time> {
    let word = match word {
        "noon" => "12:00",
        "midnight" => "0:00",
        other => other,
    };
    ["%I%p", "%I:%M%p", "%H:%M"].into_iter().find_map(|form| Time::strptime(form, word).ok())
}

fn days_of(word: &str) -> Option<String> {
    let day = |name: &str| {
        let name = name.trim_end_matches('s');
        DAYS.into_iter().find(|day| name.len() >= 3 && day.starts_with(name))?.get(..3)
    };
    Some(match word.trim_end_matches('s') {
        "day" | "daily" => "*".to_owned(),
        "weekday" => "mon-fri".to_owned(),
        "weekend" => "sat,sun".to_owned(),
        range if let Some((first, last)) = range.split_once('-') => {
            format!("{}-{}", day(first)?, day(last)?)
        }
        name => day(name)?.to_owned(),
    })
}
