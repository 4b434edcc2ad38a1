//! Word's `.docx`. It has no pages of its own: they are where its author, or Word at the last save, has broken them.

mod numbering;

use std::collections::HashMap;
use std::io::{BufReader, Cursor};

use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

use self::numbering::Numbering;
use crate::{MAX_TEXT_BYTES, Part, damaged, table_row};

pub(crate) const BODY: &str = "word/document.xml";
/// Those that define lists and links come first.
const FILES: [&str; 5] = [
    "word/numbering.xml",
    "word/_rels/document.xml.rels",
    BODY,
    "word/footnotes.xml",
    "word/endnotes.xml",
];
/// What these hold is deleted, or stands a second time.
const PASSED_OVER: [&str; 6] = ["del", "moveFrom", "Fallback", "rt", "pPrChange", "rPrChange"];
const MAX_SPAN: usize = 64;

type Archive<'a> = ZipArchive<Cursor<&'a [u8]>>;

#[derive(Default)]
struct Row {
    cells: Vec<String>,
    /// The further columns that its last cell covers.
    spanned: usize,
}

#[derive(Default)]
struct Writer {
    pages: Vec<String>,
    page: String,
    /// The open row of each table that is open.
    rows: Vec<Row>,
    /// What a paragraph begins with, if it has any text.
    lead: String,
    numbering: Numbering,
    list_depth: usize,
    /// By their ids.
    addresses: HashMap<String, String>,
    link: Option<String>,
    is_raised: bool,
    /// In the order of their references, by which they are numbered.
    notes: Vec<String>,
    bytes: usize,
}

pub(crate) fn pages(archive: &mut Archive<'_>) -> Result<Vec<Part>, String> {
    let mut writer = Writer::default();
    for name in FILES {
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

/// Empty if the tag lacks it.
fn attribute(tag: &BytesStart<'_>, name: &str) -> String {
    let found = tag.attributes().flatten().find(|it| it.key.local_name().as_ref() == name);
    found
        .and_then(|it| Some(quick_xml::escape::unescape(&it.value).ok()?.into_owned()))
        .unwrap_or_default()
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
                Event::Start(tag) if name == FILES[0] => self.numbering.define(&tag),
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
        // The notes' links have ids of their own.
        if name == BODY {
            self.addresses.clear();
        }
        Ok(())
    }

    fn open(&mut self, tag: &BytesStart<'_>) {
        let value = |name| attribute(tag, name);
        let number = || value("val").parse::<usize>().unwrap_or(0).min(MAX_SPAN);
        match tag.local_name().as_ref() {
            "Relationship" => _ = self.addresses.insert(value("Id"), value("Target")),
            "hyperlink" => self.link = self.addresses.get(&value("id")).cloned(),
            "br" if value("type") == "page" => self.break_page(),
            "pageBreakBefore" if !["0", "false"].contains(&&*value("val")) => self.break_page(),
            "lastRenderedPageBreak" => self.break_page(),
            "br" | "cr" => self.write("\n"),
            // One with a position only defines a tab stop.
            "tab" if value("pos").is_empty() => self.write("\t"),
            "noBreakHyphen" => self.write("-"),
            "r" => self.is_raised = false,
            "vertAlign" => self.is_raised = value("val") == "superscript",
            // Or else a million would read as 106.
            "t" if std::mem::take(&mut self.is_raised) => self.write("^"),
            "pStyle"
                if let Some(Ok(level @ 1..=9)) =
                    value("val").strip_prefix("Heading").map(str::parse) =>
            {
                self.lead = "#".repeat(level) + " "
            }
            "numPr" => self.list_depth = 0,
            "ilvl" => self.list_depth = number(),
            "numId" => self.lead.extend(self.numbering.next(&value("val"), self.list_depth)),
            kind @ ("footnoteReference" | "endnoteReference") => {
                self.notes.push(kind.replace("Reference", &value("id")));
                self.write(&format!("[^{}]", self.notes.len()));
            }
            kind @ ("footnote" | "endnote") => {
                let place =
                    self.notes.iter().position(|it| *it == format!("{kind}{}", value("id")));
                self.lead = place.map(|it| format!("[^{}]: ", it + 1)).unwrap_or_default();
            }
            "tr" => self.rows.push(Row::default()),
            "tc" if let Some(row) = self.rows.last_mut() => row.cells.push(String::new()),
            "gridBefore" if let Some(row) = self.rows.last_mut() => {
                row.cells.resize(number(), String::new())
            }
            "gridSpan" if let Some(row) = self.rows.last_mut() => {
                row.spanned = number().saturating_sub(1)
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
            "hyperlink" if let Some(address) = self.link.take() => {
                self.write(&format!(" ({address})"))
            }
            // Empty cells keep the later ones under their headings.
            "tc" if let Some(Row { cells, spanned }) = self.rows.last_mut() => {
                cells.resize(cells.len() + std::mem::take(spanned), String::new())
            }
            "tr" if let Some(row) = self.rows.pop() => self.write(&table_row(&row.cells)),
            _ => {}
        }
    }

    fn write(&mut self, text: &str) {
        self.bytes += text.len();
        let cell = self.rows.last_mut().and_then(|row| row.cells.last_mut());
        cell.unwrap_or(&mut self.page).extend([&std::mem::take(&mut self.lead), text]);
    }

    fn break_page(&mut self) {
        let page = std::mem::take(&mut self.page);
        self.pages.extend(Some(page.trim().to_owned()).filter(|it| !it.is_empty()));
    }
}
