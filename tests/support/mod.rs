//! What the end-to-end tests stand on: the real binary in a scratch home, and a fake provider.

mod chats;
mod database;
mod executors;
mod front;
mod mcp;
mod process;
mod provider;
mod receiver;
mod server;
mod sshd;
mod world;

use std::time::{Duration, Instant};

pub(crate) use chats::*;
pub(crate) use database::Postgres;
pub(crate) use executors::*;
pub(crate) use front::*;
pub(crate) use mcp::*;
pub(crate) use process::{Output, Process, command_lines};
pub(crate) use provider::*;
pub(crate) use receiver::*;
pub(crate) use server::*;
pub(crate) use world::*;

/// Far longer than anything should take: it ends a hang, and measures nothing.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// Says that a test could not run on this machine. `tests/run` prints these at its end.
pub(crate) fn skip(what: &str) {
    use std::io::Write as _;
    if let Some(path) = std::env::var_os("KIROKU_TEST_SKIPS") {
        writeln!(std::fs::File::options().create(true).append(true).open(path).unwrap(), "{what}")
            .unwrap();
    } else {
        panic!("this machine cannot run: {what}");
    }
}

/// One red pixel.
pub(crate) const PNG: &[u8] =
    b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x02\0\0\0\x90wS\xde\
    \0\0\0\x0cIDATx\x9cc\xf8\xcf\xc0\0\0\x03\x01\x01\0\xc9\xfe\x92\xef\0\0\0\0IEND\xaeB`\x82";
