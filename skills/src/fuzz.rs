//! The fuzzer's target for skill files.

#![allow(clippy::panic, clippy::unwrap_used, reason = "how a finding is reported")]

use kiroku_schemas::text::decode;

use crate::FrontMatter;

/// How a file was saved makes no difference, and what is mended can be read, and needs no more mending.
pub fn skill(input: &[u8]) {
    let Ok(front) = FrontMatter::parse(input) else { return };
    let text = decode(input).text;
    let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(FrontMatter::parse(from_windows.as_bytes()).unwrap().description, front.description);

    let Ok(mended) = FrontMatter::conform(&text, "a-name") else { return };
    let again = FrontMatter::parse(mended.as_bytes()).unwrap();
    assert_eq!((again.name.as_deref(), again.description), (Some("a-name"), front.description));
    assert_eq!(FrontMatter::conform(&mended, "a-name").unwrap(), mended);
}

pub fn skills() -> Vec<Vec<u8>> {
    [
        "---\nname: a-name\ndescription: Cuts a release.\nlicense: MIT\nmetadata:\n  related_skills: b, c\n---\nTag it.\n",
        "\n---\nname: 010\ndescription: Use when: the \"build\" fails # 語\ntags: [a, {b: 1.5}]\nversion: no\n---\n# Steps\n",
        "---\ndescription: >-\n  Two\n  lines.\nx: &x [1, 2]\nmetadata: {hermes: {tags: *x, related_skills: [z]}}\n---\nGo.",
    ]
    .map(Vec::from)
    .into()
}

#[test]
fn the_examples_pass() {
    skills().iter().for_each(|it| skill(it));
}
