//! The fuzzer's target for command splitting.

#![allow(clippy::panic, reason = "how a finding is reported")]

use kiroku_schemas::settings::Approvals;

use crate::approvals::{Ruling, Subject, judge};

/// Nothing that follows a command hides it from the rules.
pub fn command(input: &[u8]) {
    let rules = Approvals { deny: vec!["reboot".to_owned()], ..Approvals::default() };
    let text = format!("reboot\n{}", String::from_utf8_lossy(input));
    let subject = Subject {
        tool: "terminal",
        command: Some(&text),
        folder: "/".to_owned(),
        is_vouched: false,
    };
    assert_ne!(judge(&rules, &subject), Ruling::Allow);
    judge(&Approvals::default(), &subject);
}

pub fn commands() -> Vec<Vec<u8>> {
    [
        r#"cd "a b" && sudo -u me env X=1 rm -rf -- 'é'/* 2>&1 | tee $(date +%F).log"#,
        "cat <<-EOF >out\n\t`git push --force` $((1 << 2))\n\tEOF\nfind . -exec sh -c 'dd of=/dev/sda' \\;",
        r"if [ -e x ]; then xargs -n1 chmod -R 777 <(ls); fi; eval $'git\x20reset --hard' # no",
    ]
    .map(Vec::from)
    .into()
}

#[test]
fn the_examples_pass() {
    commands().iter().for_each(|it| command(it));
}
