//! The process that reads one file.

use std::io::{self, Cursor, Read as _, Write as _};
use std::os::fd::AsFd as _;
use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, setrlimit};
use zip::ZipArchive;

use crate::{
    COMPOUND, Document, LOCKED, MAX_TEXT_BYTES, Part, TIME_LIMIT, ZIP, damaged, pdf, sheets, word,
};

pub(crate) const READ: &str = "__read-document";
const MAX_MEMORY_BYTES: u64 = 2 << 30;
/// The name and the content of the first file in an `.ods`, which follow the archive's first header.
const OPEN_SPREADSHEET: &[u8] = b"mimetypeapplication/vnd.oasis.opendocument.spreadsheet";

/// If this process was started as a reader, plays that part to its end.
pub fn run_helper() -> Option<ExitCode> {
    let is_reader = std::env::args_os().nth(1)? == READ;
    is_reader.then(|| answer().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn answer() -> io::Result<()> {
    // The limit on time also ends it if Kiroku has died.
    let limits = [
        (Resource::Data, MAX_MEMORY_BYTES),
        (Resource::Cpu, TIME_LIMIT.as_secs() + 5),
        (Resource::Core, 0),
    ];
    for (resource, most) in limits {
        // It fails if the limit is lower already.
        let _ = setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
    }
    // Parsers print their complaints.
    let mut output = std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdout(io::stderr())?;
    let mut bytes = vec![];
    io::stdin().read_to_end(&mut bytes)?;
    let document =
        parts(&bytes).and_then(|parts| match parts.iter().map(|it| it.text.len()).sum::<usize>() {
            ..=MAX_TEXT_BYTES => Ok(Document { parts }),
            _ => Err(format!(
                "it has over {} MiB of text; take out what you need with a script",
                MAX_TEXT_BYTES >> 20
            )),
        });
    output.write_all(&serde_json::to_vec(&document)?)
}

fn parts(bytes: &[u8]) -> Result<Vec<Part>, String> {
    if bytes.starts_with(ZIP) {
        let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
        let has = |name| archive.index_for_name(name).is_some();
        let is_workbook = ["xl/workbook.xml", "xl/workbook.bin"].into_iter().any(has)
            || bytes.get(30..).is_some_and(|it| it.starts_with(OPEN_SPREADSHEET));
        return match has(word::BODY) {
            true => word::pages(&mut archive),
            false if is_workbook => sheets::all(bytes),
            false => {
                Err("it is a ZIP archive, or in a format such as .odt or .pptx that is not read; \
                 unpack it or convert it to PDF in the terminal"
                    .to_owned())
            }
        };
    } else if !bytes.starts_with(COMPOUND) {
        return pdf::pages(bytes);
    }
    let has_stream = |name: &str| {
        let name: Vec<u8> = name.encode_utf16().flat_map(u16::to_le_bytes).collect();
        // Each entry of the directory begins with its name.
        bytes.chunks(128).any(|entry| entry.starts_with(&name))
    };
    if has_stream("EncryptedPackage") {
        Err(LOCKED.to_owned())
    } else if has_stream("WordDocument") {
        Err("it is in Word's old format; save it as .docx".to_owned())
    } else {
        sheets::all(bytes)
    }
}
