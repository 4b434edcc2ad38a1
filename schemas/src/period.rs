//! Lengths of time as people write them.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::text::clip;

const LONGEST: Duration = Duration::from_secs(3650 * 86_400);
const UNITS: [(&str, u128); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

/// Elapsed time, in whole milliseconds: `90s`, `1h 30m`, `2 days`. A day has 24 hours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub Duration);

impl Period {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Period {
    type Err = String;

    /// A bare number counts seconds.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let unit = if text.ends_with(|last: char| last.is_ascii_digit()) { "s" } else { "" };
        let span = format!("{}{unit}", text.to_lowercase()).parse::<jiff::Span>().ok();
        let length =
            span.and_then(|it| it.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
        let whole =
            length.and_then(|it| u64::try_from(it.as_millis()).ok()).map(Duration::from_millis);
        whole.filter(|it| *it <= LONGEST).map(Self).ok_or_else(|| {
            format!(
                "`{}` is not a length of time; write it like 30s, 5m, 1h30m or 2d, up to 3650d",
                clip(text, 60)
            )
        })
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut left, mut words) = (self.0.as_millis(), String::new());
        for (unit, size) in UNITS {
            if left >= size {
                words += &format!("{}{unit}", left / size);
                left %= size;
            }
        }
        f.pad(if words.is_empty() { "0s" } else { &words })
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        period.to_string()
    }
}

impl JsonSchema for Period {
    fn schema_name() -> Cow<'static, str> {
        "Period".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "description": "Such as 30s, 5m, 1h30m or 2d. In YAML, a number counts seconds.", "type": ["string", "number"] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_are_read_as_people_write_them_and_survive_being_written() {
        let cases = [
            ("30", "30s"),
            ("0", "0s"),
            ("90 Minutes", "1h30m"),
            ("1.5h", "1h30m"),
            ("1 week", "7d"),
            ("2d 1ms", "2d1ms"),
            ("1.0005s", "1s"),
            ("3650d", "3650d"),
        ];
        for (written, plain) in cases {
            let period: Period = written.parse().unwrap();
            assert_eq!((period.to_string().as_str(), plain.parse()), (plain, Ok(period)));
        }
        for wrong in ["", "soon", "-5s", "5s ago", "1 month", "3651d", "語"] {
            assert!(wrong.parse::<Period>().is_err(), "{wrong}");
        }
    }
}
