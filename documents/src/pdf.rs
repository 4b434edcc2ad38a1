//! PDF.

use pdf_extract::{Document, PlainTextOutput, output_doc_page};

use crate::{LOCKED, Part, damaged};

const NO_TEXT: &str = "[It has no text, and may be a scan.]";

pub(crate) fn pages(bytes: &[u8]) -> Result<Vec<Part>, String> {
    // One that only restricts printing or copying has an empty password, and is opened with that.
    let document = Document::load_mem(bytes).map_err(damaged)?;
    if document.is_encrypted() {
        return Err(LOCKED.to_owned());
    }
    let texts: Vec<_> =
        document.get_pages().into_keys().map(|number| page(&document, number)).collect();
    if texts.iter().all(Option::is_none) {
        return Err(damaged("no page can be read"));
    } else if texts.iter().flatten().all(String::is_empty) {
        return Err("it has no text, and is probably a scan; that takes OCR, or a look at its pages as images".to_owned());
    }
    let part = |text: Option<String>| {
        let text = text.unwrap_or("[This page cannot be read.]".to_owned());
        Part { name: None, text: if text.is_empty() { NO_TEXT.to_owned() } else { text } }
    };
    Ok(texts.into_iter().map(part).collect())
}

/// The library panics at what it does not know, and that should cost only this page.
fn page(document: &Document, number: u32) -> Option<String> {
    let mut text = String::new();
    let extract = || output_doc_page(document, &mut PlainTextOutput::new(&mut text), number);
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(extract)).ok()?.ok()?;
    let lines = text.lines().map(str::trim).filter(|it| !it.is_empty());
    Some(lines.collect::<Vec<_>>().join("\n").replace('\0', ""))
}
