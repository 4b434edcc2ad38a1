//! A PostgreSQL of a test's or a benchmark's own.

use std::path::Path;
use std::process::Command;

pub(crate) struct Postgres {
    folder: String,
    pub(crate) url: String,
}

impl Postgres {
    pub(crate) fn start() -> Self {
        Self::start_below(Path::new("/tmp"))
    }

    pub(crate) fn start_below(parent: &Path) -> Self {
        let printed = control(&["start", parent.to_str().unwrap()]);
        let (folder, url) = printed.trim().split_once(' ').unwrap();
        Self { folder: folder.to_owned(), url: format!("{url}/postgres") }
    }

    /// One of the verbs of `tests/support/postgres`.
    pub(crate) fn tell(&self, verb: &str) {
        control(&[verb, &self.folder]);
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.tell("remove");
    }
}

fn control(arguments: &[&str]) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/postgres");
    let output = Command::new(script).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
