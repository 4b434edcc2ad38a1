//! Spreadsheets. A formula shows the value that was saved with it.

use std::io::Cursor;

use calamine::{Data, Error, ExcelDateTime, Range, Reader as _, XlsError};

use crate::{LOCKED, Part, damaged, table_row};

pub(crate) fn all(bytes: &[u8]) -> Result<Vec<Part>, String> {
    if let Err(XlsError::Password) = calamine::Xls::new(Cursor::new(bytes)) {
        return Err(LOCKED.to_owned());
    }
    let mut book = calamine::open_workbook_auto_from_rs(Cursor::new(bytes)).map_err(damaged)?;
    let names = book.sheet_names();
    let sheet = |name: String| {
        let text = table(&book.worksheet_range(&name)?);
        Ok::<_, Error>(Part { name: Some(name), text })
    };

    let parts: Vec<_> =
        names.into_iter().map(sheet).collect::<Result<_, _>>().map_err(|why| {
            format!("a sheet is damaged, or too large ({:.200})", why.to_string())
        })?;
    Ok(parts)
}

/// With the columns' letters and the rows' numbers, so that a cell can be named. Empty rows are left out.
fn table(range: &Range<Data>) -> String {
    let Some((top, left)) = range.start() else { return "[It is empty.]".to_owned() };
    let letters = (left..).take(range.width()).map(column_name);
    let mut text = table_row(&["row".to_owned()].into_iter().chain(letters).collect::<Vec<_>>());
    for (number, row) in (u64::from(top) + 1..).zip(range.rows()) {
        if let Some(last) = row.iter().rposition(|it| *it != Data::Empty) {
            let cells = row.iter().take(last + 1).map(cell);
            text += &table_row(&[number.to_string()].into_iter().chain(cells).collect::<Vec<_>>());
        }
    }
    text.trim_end().to_owned()
}

fn column_name(index: u32) -> String {
    let rest = (index / 26).checked_sub(1).map(column_name).unwrap_or_default();
    rest + &char::from_u32(u32::from('A') + index % 26).map(String::from).unwrap_or_default()
}

fn cell(data: &Data) -> String {
    match data {
        Data::DateTime(time) => date_or_time(time),
        Data::DateTimeIso(time) => time.replace('T', " "),
        Data::DurationIso(time) if let Some(rest) = time.strip_prefix("PT") => {
            rest.replace(['H', 'M'], ":").replace('S', "")
        }
        // As Excel shows it, to 15 digits: 0.1 + 0.2 is 0.3.
        Data::Float(number) => format!("{number:.14e}").parse().unwrap_or(*number).to_string(),
        other => other.to_string(),
    }
}

fn date_or_time(time: &ExcelDateTime) -> String {
    if time.is_duration() || time.as_f64() < 1.0 {
        let seconds = (time.as_f64().abs() * 86_400.0).round() as u64;
        let sign = if time.as_f64() < 0.0 { "-" } else { "" };
        return format!("{sign}{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    }
    match time.to_ymd_hms_milli() {
        (year, month, day, 0, 0, 0, _) => format!("{year}-{month:02}-{day:02}"),
        (year, month, day, hour, minute, second, _) => {
            format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}")
        }
    }
}
