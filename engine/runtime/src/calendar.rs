//! When a schedule fires: from what people write to instants.

mod lines;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::{Offset, TimeZone};
use kiroku_schemas::schedule::Timing;
use kiroku_schemas::text::clip;
use kiroku_schemas::{Period, Timestamp};

use crate::Error;

const SHORTEST_INTERVAL: Period = Period::seconds(1);
const MAX_BYTES: usize = 500;
/// In the year 4969. A search ends with 4999, and all dates meet all weekdays in 28 years.
const LAST_YEARS: Timestamp = Timestamp(94_650_000_000_000);
const FORMS: &str = "write a crontab line of five fields such as \"0 9 * * mon-fri\", or \"@daily\", \"weekdays at 9am\", \"every 30m\", \"in 2h\" or \"2027-01-31 09:00\"";

/// A timing in its zone.
#[derive(Clone, Debug)]
pub struct Calendar {
    pub(crate) timing: Timing,
    /// Its IANA name.
    pub(crate) zone_name: String,
    zone: TimeZone,
    cron: Option<Cron>,
    /// Its line names no day that there is, and a search for one would go through millennia.
    is_hopeless: bool,
}

impl Calendar {
    /// `every` and `in` count from `now`. Without a zone, it takes this machine's.
    pub fn parse(text: &str, zone: Option<&str>, now: Timestamp) -> Result<Self, Error> {
        let zone_name = zone.map_or_else(own_zone, |name| Ok(name.trim().to_owned()))?;
        let timing = read(text, &zone_named(&zone_name)?, now).map_err(|why| refuse(text, &why))?;
        Self::of(&timing, &zone_name)
    }

    pub(crate) fn of(timing: &Timing, zone_name: &str) -> Result<Self, Error> {
        let zone = zone_named(zone_name)?;
        // As in crontab, a line with `*` or a step in its time goes by elapsed time when the clocks change.
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            .fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = match timing {
            Timing::Cron { line, both_days } => Some(
                parser
                    .dom_and_dow(*both_days)
                    .build()
                    .parse(line)
                    .map_err(|why| refuse(line, &why.to_string()))?,
            ),
            Timing::Every { .. } | Timing::Once { .. } => None,
        };
        let last_years = jiff::Timestamp::from(LAST_YEARS).to_zoned_datetime(TimeZone::UTC);
        Ok(Self {
            timing: timing.clone(),
            zone_name: zone.iana_name().unwrap_or(zone_name).to_owned(),
            zone,
            is_hopeless: cron
                .as_ref()
                .is_some_and(|it| it.find_next_occurrence(&last_years, true).is_err()),
            cron,
        })
    }

    pub fn firings_after(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        use kiroku_core::schedules::Calendar as _;
        std::iter::successors(self.after(time), |time| self.after(*time))
    }

    /// By the clocks of its zone.
    pub fn local(&self, time: Timestamp) -> jiff::ZonedDateTime {
        jiff::Timestamp::from(time).to_zoned_datetime(self.zone.clone())
    }

    pub fn in_words(&self) -> String {
        match (&self.timing, &self.cron) {
            (Timing::Every { period, .. }, _) => format!("every {period}"),
            (Timing::Once { at }, _) => format!(
                "once, on {}, {}",
                self.local(*at).strftime("%A %Y-%m-%d at %H:%M:%S"),
                self.zone_name
            ),
            (Timing::Cron { .. }, cron) => {
                let words = cron.iter().map(Cron::describe).collect::<String>();
                let mut inbox = words.trim_end_matches('.').chars();
                format!(
                    "{}{}, {}",
                    inbox.next().unwrap_or(' ').to_lowercase(),
                    inbox.as_str(),
                    self.zone_name
                )
            }
        }
    }
}

impl kiroku_core::schedules::Calendar for Calendar {
    fn after(&self, time: Timestamp) -> Option<Timestamp> {
        let next = match &self.timing {
            Timing::Once { at } => *at,
            Timing::Every { period, from } => {
                let step = i64::try_from(period.0.as_millis()).ok().filter(|step| *step > 0)?;
                let count = time.0.saturating_sub(from.0).div_euclid(step) + 1;
                Timestamp(from.0.checked_add(count.checked_mul(step)?)?)
            }
            Timing::Cron { .. } if self.is_hopeless => return None,
            Timing::Cron { .. } => {
                let whole_second = self.local(Timestamp(time.0 - time.0.rem_euclid(1000)));
                self.cron
                    .as_ref()?
                    .find_next_occurrence(&whole_second, false)
                    .ok()?
                    .timestamp()
                    .into()
            }
        };
        Some(next).filter(|next| *next > time)
    }
}

fn refuse(text: &str, why: &str) -> Error {
    Error::Invalid(format!(
        "`{}` is not a schedule ({}); {FORMS}",
        clip(text, 80),
        clip(why.trim_end_matches('.'), 200)
    ))
}

fn read(text: &str, zone: &TimeZone, now: Timestamp) -> Result<Timing, String> {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let lower = text.to_lowercase();
    // As in `every hour`.
    let length = |words: &str| {
        if words.starts_with(char::is_alphabetic) {
            format!("1 {words}").parse::<Period>()
        } else {
            words.parse()
        }
    };
    let has_unit = lower.ends_with(char::is_alphabetic);
    if text.len() > MAX_BYTES {
        Err(format!("it is over {MAX_BYTES} bytes"))
    } else if let Some(line) = lines::from_words(&lower) {
        lines::timing(line)
    } else if let Some(words) = lower.strip_prefix("every ") {
        let period = length(words).ok().filter(|it| has_unit && *it >= SHORTEST_INTERVAL);
        Ok(Timing::Every {
            period: period
                .ok_or("`every` takes a length of time with its unit, from 1s to 3650d")?,
            from: now,
        })
    } else if let Some(wait) =
        lower.strip_prefix("in ").unwrap_or(&lower).parse::<Period>().ok().filter(|_| has_unit)
    {
        Ok(Timing::Once { at: now.plus(wait.0.max(std::time::Duration::from_millis(1))) })
    } else if let Ok(at) = parse_time(text.strip_prefix("at ").unwrap_or(&text), zone) {
        Ok(Timing::Once { at })
    } else if lower.starts_with('@') || text.split(' ').count() == 5 {
        lines::timing(text)
    } else {
        Err("it has none of the forms that there are".to_owned())
    }
}

/// A time with an offset, or else by the clocks of this zone.
pub fn parse_time(text: &str, zone: &TimeZone) -> Result<Timestamp, String> {
    let local = || {
        Some(
            text.parse::<jiff::civil::DateTime>()
                .ok()?
                .to_zoned_datetime(zone.clone())
                .ok()?
                .timestamp(),
        )
    };
    let time = text.parse::<jiff::Timestamp>().ok().or_else(local);
    time.map(Timestamp::from).ok_or_else(|| {
        "expected a time such as 2027-01-31T09:00:00Z or \"2027-01-31 09:00\"".to_owned()
    })
}

/// The time zone that `TZ` names, which may stand in `.env`.
pub fn default_zone(config: &kiroku_config::Config) -> Option<&str> {
    config.variable("TZ").filter(|name| zone_named(name).is_ok())
}

pub fn zone_named(name: &str) -> Result<TimeZone, Error> {
    TimeZone::get(name).map_err(|_| {
        let known: Vec<_> = jiff::tz::db().available().map(|it| it.as_str().to_owned()).collect();
        let (wrong, city) = (name.to_lowercase(), |it: &str| {
            it.rsplit('/').next().unwrap_or_default().to_lowercase()
        });
        let likeness = |it: &&String| strsim::jaro_winkler(&city(&wrong), &city(it));
        let nearest = known
            .iter()
            .max_by(|one, other| likeness(one).total_cmp(&likeness(other)))
            .filter(|it| likeness(it) > 0.85);
        Error::Invalid(format!(
            "`{}` is not a time zone; name one such as {}",
            clip(name, 80),
            nearest.map_or("Europe/Paris", |it| it)
        ))
    })
}

fn own_zone() -> Result<String, Error> {
    let zone = TimeZone::system();
    let in_both_halves_of_a_year =
        [1_800_000_000_000, 1_815_000_000_000].map(|it| zone.to_offset(Timestamp(it).into()));
    let utc = (in_both_halves_of_a_year == [Offset::UTC; 2]).then_some("UTC");
    let name = zone.iana_name().filter(|name| TimeZone::get(name).is_ok()).or(utc);
    name.map(str::to_owned).ok_or_else(|| {
        Error::Invalid(
            "this machine's time zone has no IANA name; name one, such as Europe/Paris, with --tz"
                .to_owned(),
        )
    })
}

#[cfg(test)]
mod tests;
