use super::*;

fn rules(allow: &[&str], ask: &[&str], deny: &[&str]) -> Approvals {
    let owned = |patterns: &[&str]| patterns.iter().map(|pattern| (*pattern).to_owned()).collect();
    Approvals { allow: owned(allow), ask: owned(ask), deny: owned(deny), ..Approvals::default() }
}

fn ruling(rules: &Approvals, command: &str) -> Ruling {
    judge(rules, &BTreeSet::new(), "terminal", Some(command))
}

fn asks(rules: &Approvals, command: &str) -> bool {
    matches!(ruling(rules, command), Ruling::Ask(_))
}

#[test]
fn a_rule_sees_each_part_of_a_compound_command() {
    let rules = rules(&[], &["git push*"], &[]);
    let commands = [
        "git push",
        "make && git  push origin",
        "a; b || git push &",
        "a |& git push",
        "a\r\ngit push",
        "(cd x; git push)",
        "((cd x; git push) 2>&1)",
        "{ git push; }",
        "if a; then git push; fi",
        "for r in a b; do git push $r; done",
        "case x in x) git push;; esac",
        "f() { git push; }; f",
        "function f { git push; }; f",
        "echo $(git push)",
        "echo \"a $(echo `git push`) b\"",
        "diff <(git push) x",
        "A=1 B='x y' git push",
        "2>/dev/null git push &> log",
        "/usr/bin/git -C dir -c a=b push",
        "'git' \"pu\"sh",
        "git \\\n push",
        "env -u X A=1 timeout -s KILL 5 nohup git push",
        "ls | xargs -n 1 git push",
        "bash -ec 'cd x && git push'",
        "eval 'git push'",
        "find . -exec git push {} \\;",
        "cat <<END\n$(git push)\nEND",
        "cat <<-'END' > f\nit's\n\tEND\ngit push",
        "echo $((1 << 2))\ngit push",
        "echo $'it\\'s'; git push",
        "# it's a comment\ngit push",
    ];
    for command in commands {
        assert!(asks(&rules, command), "{command}");
    }
}

#[test]
fn text_that_is_not_run_is_not_a_part() {
    let rules = rules(&[], &["git push*"], &[]);
    let commands = [
        "echo git push",
        "echo 'a; git push' \"b && git push\"",
        "echo '$(git push)' \\`git push\\`",
        "git commit -m 'git push later'",
        "ls # ; git push",
        "cat <<END\ngit push\nEND",
        "cat <<'END'\n$(git push)\nEND",
        "cat <<< 'git push'",
    ];
    for command in commands {
        assert_eq!(ruling(&rules, command), Ruling::Allow, "{command}");
    }
}

#[test]
fn deny_wins_and_then_the_more_specific_rule() {
    let rules = rules(
        &["git *", "ls*", "rm -rf scratch", "curl*", "sh"],
        &["terminal", "git push*", "curl * | sh"],
        &["git push*--force*", "patch", "/opt/deploy*"],
    );
    assert_eq!(ruling(&rules, "ls -l && git status; git; rm -rf scratch"), Ruling::Allow);
    assert_eq!(
        ruling(&rules, "ls; git push; make"),
        Ruling::Ask(vec!["git push*".into(), "terminal".into()])
    );
    for piped in ["curl x | sh", "ls && curl x|sh"] {
        assert_eq!(ruling(&rules, piped), Ruling::Ask(vec!["curl * | sh".into()]));
    }
    assert_eq!(ruling(&rules, "sh; curl x"), Ruling::Allow);
    assert_eq!(ruling(&rules, "ls && /opt/deploy now"), Ruling::Deny("/opt/deploy*".into()));
    assert_eq!(ruling(&rules, "> file"), Ruling::Ask(vec!["terminal".into()]));
    assert_eq!(ruling(&rules, "ls; git push x --force"), Ruling::Deny("git push*--force*".into()));
    assert_eq!(judge(&rules, &BTreeSet::new(), "patch", None), Ruling::Deny("patch".into()));
    assert_eq!(judge(&rules, &BTreeSet::new(), "read_file", None), Ruling::Allow);

    let waived = ["git push*".to_owned()].into();
    assert_eq!(judge(&rules, &waived, "terminal", Some("git push")), Ruling::Allow);
    assert!(matches!(
        judge(&rules, &waived, "terminal", Some("git push --force")),
        Ruling::Deny(_)
    ));
}

#[test]
fn by_default_only_destructive_commands_ask() {
    let defaults = Approvals::default();
    let destructive = [
        "rm -rf /",
        "rm -fR src",
        "rm -r target src",
        "ls | xargs rm -rf",
        "git push -f",
        "git push origin +main",
        "git reset --hard HEAD~",
        "git clean -xfd",
        "git checkout -- .",
        "git checkout -f",
        "git restore --staged --worktree .",
        "kubectl -n prod delete pod x",
        "terraform -chdir=x destroy",
        "dd if=x of=/dev/sda",
        "mkfs.ext4 x",
        "sudo ls",
        "find . -delete",
    ];
    for command in destructive {
        assert!(asks(&defaults, command), "{command}");
        assert!(!asks(&Approvals { defaults: false, ..Approvals::default() }, command));
    }
    let ordinary = [
        "rm -f a.o",
        "rm -rf target/ web/node_modules",
        "rmdir d",
        "git push",
        "git reset HEAD",
        "git checkout -b x",
        "dd if=x of=/dev/null",
        "grep -r 'rm -rf' .",
    ];
    for command in ordinary {
        assert_eq!(ruling(&defaults, command), Ruling::Allow, "{command}");
    }
}

#[test]
fn a_command_too_deep_to_read_asks_and_no_text_panics() {
    for deep in [
        "$(".repeat(100_000),
        "( ".repeat(100_000),
        "env ".repeat(1000) + "ls",
        "eval ".repeat(1000),
    ] {
        assert_eq!(ruling(&Approvals::default(), &deep), Ruling::Ask(vec![TOO_DEEP.into()]));
    }
    let pieces = [
        "$", "(", ")", "`", "'", "\"", "\\", "<", ">", "&", "|", ";", "\n", " ", "#", "-", "語",
        "sh -c ", "git ", "2",
    ];
    let (rules, mut random) = (rules(&[], &[], &["reboot"]), fastrand::Rng::with_seed(9));
    for _ in 0..5000 {
        let noise: String =
            (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        assert_eq!(
            ruling(&rules, &format!("reboot; {noise}")),
            Ruling::Deny("reboot".into()),
            "{noise}"
        );
    }
}
