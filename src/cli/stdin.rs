//! Text that is piped into a command.

use std::io::{self, IsTerminal as _, Read as _, Seek as _};
use std::os::fd::AsFd as _;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use kiroku_runtime::Error;
use kiroku_schemas::requests::MAX_PROMPT_BYTES;
use kiroku_schemas::text;

use super::exit::Failure;
use super::output::{self, NOTICE, paint};

/// Many callers leave standard input open, and never write to it.
const FIRST_BYTE: Duration = Duration::from_secs(5);
const MAX_SILENCE: Duration = Duration::from_secs(3600);
/// Enough to be over the limit in any encoding, so that nothing is cut unnoticed.
const ENOUGH_BYTES: u64 = MAX_PROMPT_BYTES as u64 * 4 + 8;

/// All of it, however late it begins.
pub(super) fn read_all() -> Result<String, Failure> {
    Ok(read(MAX_SILENCE)?.ok_or_else(gone_silent)?)
}

/// What comes with a prompt, if anything does.
pub(super) fn read_if_piped() -> Result<String, Failure> {
    if io::stdin().is_terminal() || is_shared_file() {
        return Ok(String::new());
    }
    Ok(read(FIRST_BYTE)?.unwrap_or_else(|| {
        let warning = format!(
            "warning: nothing came on standard input in {} s, so it is left out; \
             add --stdin to wait for it, or </dev/null not to wait at all",
            FIRST_BYTE.as_secs()
        );
        output::note(paint(NOTICE, warning));
        String::new()
    }))
}

/// Whether another program is part of the way through it, as in `while read line; do …; done <list`.
fn is_shared_file() -> bool {
    let file = io::stdin().as_fd().try_clone_to_owned().map(std::fs::File::from);
    file.and_then(|mut it| it.stream_position()).is_ok_and(|position| position > 0)
}

fn gone_silent() -> Error {
    Error::Invalid("standard input has been silent for an hour, and has not ended".to_owned())
}

/// `None` if nothing has come within `patience`.
fn read(mut patience: Duration) -> Result<Option<String>, Failure> {
    let (sender, pieces) = mpsc::channel();
    // A read cannot be given up, so it has a thread that may be left behind.
    std::thread::spawn(move || {
        let (mut input, mut buffer) = (io::stdin().take(ENOUGH_BYTES), vec![0; 64 << 10]);
        loop {
            let piece = input
                .read(&mut buffer)
                .map(|size| buffer.iter().take(size).copied().collect::<Vec<_>>());
            let is_last = !piece.as_ref().is_ok_and(|it| !it.is_empty());
            if sender.send(piece).is_err() || is_last {
                break;
            }
        }
    });
    let mut bytes = vec![];
    loop {
        match pieces.recv_timeout(std::mem::replace(&mut patience, MAX_SILENCE)) {
            Ok(piece) => bytes.extend(piece?),
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) if bytes.is_empty() => return Ok(None),
            Err(RecvTimeoutError::Timeout) => return Err(gone_silent().into()),
        }
    }
    let decoded = text::decode(&bytes);
    if decoded.text.contains('\0') {
        return Err(Error::Invalid("standard input is not text".to_owned()).into());
    } else if let Some(line) = decoded.first_damaged_line {
        let warning =
            format!("warning: line {line} of standard input is not UTF-8; such bytes become �");
        output::note(paint(NOTICE, warning));
    }
    Ok(Some(decoded.text.trim_end_matches('\n').to_owned()))
}
