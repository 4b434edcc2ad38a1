//! The dates of a firing in what its run has done. Each stands as a mark, so that runs of different days compare as equal.

use jiff::civil::Date;

pub(super) struct DateForm {
    /// A character for private use, which no honest text has.
    mark: char,
    pub(super) variable: &'static str,
    format: &'static str,
    days: i64,
}

/// The longer ones first, since a month is the start of a date.
pub(super) const FORMS: [DateForm; 5] = [
    DateForm { mark: '\u{f8f0}', variable: "DATE", format: "%Y-%m-%d", days: 0 },
    DateForm { mark: '\u{f8f1}', variable: "YESTERDAY", format: "%Y-%m-%d", days: -1 },
    DateForm { mark: '\u{f8f2}', variable: "DATE_DIGITS", format: "%Y%m%d", days: 0 },
    DateForm { mark: '\u{f8f3}', variable: "YESTERDAY_DIGITS", format: "%Y%m%d", days: -1 },
    DateForm { mark: '\u{f8f4}', variable: "MONTH", format: "%Y-%m", days: 0 },
];

impl DateForm {
    fn on(&self, day: Date) -> String {
        day.saturating_add(jiff::Span::new().days(self.days)).strftime(self.format).to_string()
    }

    pub(super) fn is_in(&self, text: &str) -> bool {
        text.contains(self.mark)
    }

    pub(super) fn template(&self, zone: &str) -> String {
        let days = if self.days == 0 { String::new() } else { format!(", {}", self.days) };
        format!("{{{{ (inputs.date or due_at) | date('{}', '{zone}'{days}) }}}}", self.format)
    }
}

fn form_of(letter: char) -> Option<&'static DateForm> {
    FORMS.iter().find(|it| it.mark == letter)
}

pub(super) fn has_date(text: &str) -> bool {
    text.chars().any(|it| form_of(it).is_some())
}

/// A date that is only a part of a longer number or date is left alone.
pub(super) fn marked(text: &str, day: Date) -> String {
    FORMS.iter().fold(text.to_owned(), |text, form| {
        let (date, mut marked, mut done) = (form.on(day), String::new(), 0);
        for (at, _) in text.match_indices(&date) {
            let (before, after) = (
                text.get(done..at).unwrap_or_default(),
                text.get(at + date.len()..).unwrap_or_default(),
            );
            let after =
                if form.variable == "MONTH" { after.trim_start_matches('-') } else { after };
            if !before.ends_with(|it: char| it.is_ascii_digit())
                && !after.starts_with(|it: char| it.is_ascii_digit())
            {
                marked += &format!("{before}{}", form.mark);
                done = at + date.len();
            }
        }
        marked + text.get(done..).unwrap_or_default()
    })
}

pub(super) fn on_day(text: &str, day: Date) -> String {
    text.chars().map(|it| form_of(it).map_or(it.to_string(), |form| form.on(day))).collect()
}

/// A template that comes to just this text.
pub(super) fn as_template(text: &str, zone: &str) -> String {
    let mut letters = text.chars().peekable();
    let mut template = String::new();
    while let Some(letter) = letters.next() {
        let opens_a_tag = letter == '{'
            && letters.peek().is_some_and(|it| "{%#".contains(*it) || form_of(*it).is_some());
        match form_of(letter) {
            Some(form) => template += &form.template(zone),
            None if opens_a_tag
                || (letter == '$' && letters.peek().is_some_and(|it| form_of(*it).is_some())) =>
            {
                template += &format!("{{{{ '{letter}' }}}}")
            }
            None => template.push(letter),
        }
    }
    template
}

/// A command with its dates as variables, also within single quotes.
pub(super) fn as_command(command: &str) -> String {
    let (mut quote, mut is_escaped, mut written) = (None, false, String::new());
    for letter in command.chars() {
        match (form_of(letter), quote) {
            (Some(form), Some('\'')) => written += &format!("'\"${{{}}}\"'", form.variable),
            (Some(form), _) => written += &format!("${{{}}}", form.variable),
            (None, _) => written.push(letter),
        }
        quote = match (letter, quote) {
            _ if is_escaped => quote,
            ('\'' | '"', None) => Some(letter),
            _ => quote.filter(|it| *it != letter),
        };
        is_escaped = letter == '\\' && !is_escaped && quote != Some('\'');
    }
    written
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_becomes_a_variable_in_any_quotes_and_other_dates_stay() {
        let day = Date::constant(2027, 3, 1);
        let command =
            r#"cp 2027-03-01.csv 'a 2027-02-28' "it's 20270301" 2027-03/ 2027-03-15 120270301"#;
        let expected = r#"cp ${DATE}.csv 'a '"${YESTERDAY}"'' "it's ${DATE_DIGITS}" ${MONTH}/ 2027-03-15 120270301"#;
        assert_eq!(
            (as_command(&marked(command, day)), on_day(&marked(command, day), day)),
            (expected.to_owned(), command.to_owned())
        );
    }
}
