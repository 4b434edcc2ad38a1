//! Word's `.docx`. It has no pages of its own: they are where its author, or Word at the last save, has broken them.

use std::io::{BufReader, Cursor};

use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

use crate::{MAX_TEXT_BYTES, Part, damaged, table_row};

pub(crate) const BODY: &str = "word/document.xml";
const NOTES: [&str; 2] = ["word/footnotes.xml", "word/endnotes.xml"];
/// What these hold is deleted, or stands a second time.
const PASSED_OVER: [&str; 4] = ["del", "moveFrom", "Fallback", "rt"];

type Archive<'a> = ZipArchive<Cursor<&'a [u8]>>;

#[derive(Default)]
struct Writer {
    pages: Vec<String>,
    page: String,
    /// The cells so far, of each table's open row.
    rows: Vec<Vec<String>>,
    /// What a paragraph begins with, if it has any text.
    lead: String,
    bytes: usize,
}

pub(crate) fn pages(archive: &mut Archive<'_>) -> Result<Vec<Part>, String> {
    let mut writer = Writer::default();
    for name in [BODY].into_iter().chain(NOTES) {
        if archive.index_for_name(name).is_some() {
            writer.read(archive, name).map_err(damaged)?;
        }
    }
    writer.break_page();
    if writer.pages.is_empty() {
        return Err("it has no text; it may have only pictures".to_owned());
    }
    Ok(writer.pages.into_iter().map(|text| Part { name: None, text }).collect())
}

fn attribute(tag: &BytesStart<'_>, name: &str) -> Option<String> {
    let found = tag.attributes().flatten().find(|it| it.key.local_name().as_ref() == name)?;
    Some(found.value.into_owned())
}

impl Writer {
    fn read(
        &mut self,
        archive: &mut Archive<'_>,
        name: &str,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let mut reader = quick_xml::Reader::from_reader(BufReader::new(archive.by_name(name)?));
        reader.config_mut().expand_empty_elements = true;
        let (mut buffer, mut is_text) = (vec![], false);
        while self.bytes <= MAX_TEXT_BYTES {
            buffer.clear();
            match reader.read_event_into(&mut buffer)? {
                Event::Start(tag) if PASSED_OVER.contains(&tag.local_name().as_ref()) => {
                    reader.read_to_end_into(tag.name(), &mut vec![])?;
                }
                Event::Start(tag) => {
                    is_text = tag.local_name().as_ref() == "t";
                    self.open(&tag);
                }
                Event::End(tag) => {
                    is_text = false;
                    self.close(tag.local_name().as_ref());
                }
                Event::Text(text) if is_text => self.write(&text),
                Event::GeneralRef(name) if is_text => {
                    self.write(&quick_xml::escape::unescape(&format!("&{};", &*name))?)
                }
                Event::Eof => break,
                _ => {}
            }
        }
        Ok(())
    }

    fn open(&mut self, tag: &BytesStart<'_>) {
        let value = |name| attribute(tag, name).unwrap_or_default();
        match tag.local_name().as_ref() {
            "br" if value("type") == "page" => self.break_page(),
            "pageBreakBefore" if !["0", "false"].contains(&&*value("val")) => self.break_page(),
            "lastRenderedPageBreak" => self.break_page(),
            "br" | "cr" => self.write("\n"),
            // One with a position only defines a tab stop.
            "tab" if value("pos").is_empty() => self.write("\t"),
            "noBreakHyphen" => self.write("-"),
            "pStyle"
                if let Some(Ok(level @ 1..=9)) =
                    value("val").strip_prefix("Heading").map(str::parse) =>
            {
                self.lead = "#".repeat(level) + " "
            }
            "numId" if value("val") != "0" && self.lead.is_empty() => self.lead = "- ".to_owned(),
            "footnoteReference" | "endnoteReference" => self.write(&format!("[^{}]", value("id"))),
            "footnote" | "endnote" if value("type").is_empty() => {
                self.lead = format!("[^{}]: ", value("id"))
            }
            "tr" => self.rows.push(vec![]),
            "tc" => self.rows.last_mut().into_iter().for_each(|row| row.push(String::new())),
            // Empty cells before it keep the later ones under their headings.
            "gridSpan"
                if let (Some(row), Ok(span @ 2..=64)) =
                    (self.rows.last_mut(), value("val").parse::<usize>()) =>
            {
                row.resize(row.len() + span - 1, String::new())
            }
            _ => {}
        }
    }

    fn close(&mut self, name: &str) {
        match name {
            "p" => {
                self.lead.clear();
                self.write("\n");
            }
            "tr" if let Some(row) = self.rows.pop() => self.write(&table_row(&row)),
            _ => {}
        }
    }

    fn write(&mut self, text: &str) {
        self.bytes += text.len();
        let cell = self.rows.last_mut().and_then(|row| row.last_mut());
        cell.unwrap_or(&mut self.page).extend([&std::mem::take(&mut self.lead), text]);
    }

    fn break_page(&mut self) {
        let page = std::mem::take(&mut self.page);
        self.pages.extend(Some(page.trim().to_owned()).filter(|it| !it.is_empty()));
    }
}
