//! PDF, Word and Excel files as text, by page or sheet.
//!
//! A parser can be made to loop, to panic or to eat memory. So each file is read by a process of its
//! own, under limits and with no variables.

mod helper;
mod pdf;
mod sheets;
mod word;

use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt as _;
use tokio::sync::Semaphore;

pub use self::helper::run_helper;

const TIME_LIMIT: Duration = Duration::from_secs(60);
const MAX_TEXT_BYTES: usize = 32 << 20;
const ZIP: &[u8] = b"PK\x03\x04";
/// Office's format from before 2007, which also wraps newer files that have a password.
const COMPOUND: &[u8] = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1";
const LOCKED: &str = "it is locked with a password; ask for a copy without one";

static READERS: Semaphore = Semaphore::const_new(2);

#[derive(Debug, Serialize, Deserialize)]
pub struct Document {
    parts: Vec<Part>,
}

/// A page, or a sheet with its name.
#[derive(Debug, Serialize, Deserialize)]
struct Part {
    name: Option<String>,
    text: String,
}

/// Whether it begins as one of these formats does.
pub fn is_document(bytes: &[u8]) -> bool {
    [b"%PDF-", ZIP, COMPOUND].iter().any(|start| bytes.starts_with(start))
}

/// `program` is this binary. An error completes "cannot read it: ".
pub async fn read(program: &Path, bytes: &[u8]) -> Result<Document, String> {
    let failed = |why: std::io::Error| format!("its reader cannot be run ({why})");
    let _place = READERS.acquire().await;
    let mut command = Command::new(program);
    command.arg0("document-reader").arg(helper::READ).env_clear().current_dir("/");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut reader =
        tokio::process::Command::from(command).kill_on_drop(true).spawn().map_err(failed)?;
    let work = async {
        if let Some(mut input) = reader.stdin.take() {
            // If it has died, it gives no answer either.
            let _ = input.write_all(bytes).await;
        }
        reader.wait_with_output().await
    };
    let late = |_| {
        format!("reading it takes over {} s; it may be damaged, or too large", TIME_LIMIT.as_secs())
    };
    let output = tokio::time::timeout(TIME_LIMIT, work).await.map_err(late)?.map_err(failed)?;
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| {
        Err("it is damaged, or takes more memory to read than a document may".to_owned())
    })
}

impl Document {
    /// Each part under a heading. `only` is the number of a page or a sheet, or a sheet's name.
    pub fn text(&self, only: Option<&str>) -> Result<String, String> {
        let total = self.parts.len();
        let named =
            only.and_then(|only| self.parts.iter().position(|it| it.name.as_deref() == Some(only)));
        let wanted = named.or_else(|| only?.trim().parse::<usize>().ok()?.checked_sub(1));
        if only.is_some() && wanted.is_none_or(|it| it >= total) {
            let names: Vec<_> =
                self.parts.iter().filter_map(|it| it.name.as_deref()).take(100).collect();
            return Err(match names.join(", ") {
                none if none.is_empty() => format!("its pages are 1 to {total}"),
                names => format!("its sheets are {names}"),
            });
        }
        let section = |(number, Part { name, text }): (usize, &Part)| match name {
            Some(name) => format!("[Sheet {number} of {total}: {name}]\n{text}\n"),
            None => format!("[Page {number} of {total}]\n{text}\n"),
        };
        let parts =
            (1..).zip(&self.parts).filter(|(number, _)| wanted.is_none_or(|it| it + 1 == *number));
        Ok(parts.map(section).collect())
    }
}

fn damaged(why: impl std::fmt::Display) -> String {
    format!("it is damaged ({:.200})", why.to_string())
}

/// As in Markdown.
fn table_row(cells: &[String]) -> String {
    let cells = cells
        .iter()
        .map(|it| it.trim().replace('|', "\\|").replace('\r', "").replace('\n', "<br>"));
    format!("| {} |\n", cells.collect::<Vec<_>>().join(" | "))
}
