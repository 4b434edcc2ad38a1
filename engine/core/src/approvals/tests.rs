use super::*;

fn rules(allow: &[&str], ask: &[&str], deny: &[&str]) -> Approvals {
    let owned = |patterns: &[&str]| patterns.iter().map(|pattern| (*pattern).to_owned()).collect();
    Approvals { allow: owned(allow), ask: owned(ask), deny: owned(deny), ..Approvals::default() }
}

fn ruling(rules: &Approvals, command: &str) -> Ruling {
    judge(
        rules,
        &Subject {
            tool: "terminal",
            command: Some(command),
            folder: "/w".into(),
            is_vouched: false,
        },
    )
}

fn for_tool(rules: &Approvals, tool: &str) -> Ruling {
    judge(rules, &Subject { tool, command: None, folder: "/w".into(), is_vouched: false })
}

fn concerns(rules: &Approvals, command: &str) -> BTreeSet<Concern> {
    let Ruling::Ask(concerns) = ruling(rules, command) else { panic!("{command} does not ask") };
    concerns
}

fn asking(rules: &Approvals, command: &str) -> Vec<String> {
    Concern::rules_of(&concerns(rules, command))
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
        "git >log push",
        "bash <<'EOF'\ncd x\ngit push\nEOF",
        "bash -euo pipefail <<EOF\ngit push\nEOF",
        "cat <<'EOF' | sudo sh\ngit push\nEOF",
        "sh -s x <<< 'git push'",
        "echo git push | bash",
        "printf 'cd x\\ngit push\\n' | sh",
        "bash -c \"$(cat <<'EOF'\ngit push\nEOF\n)\"",
        "source <(echo 'git push')",
        "ssh -p 22 host 'cd x && git push'",
        "ssh host <<EOF\ngit push\nEOF",
        "trap 'git push' EXIT",
        "retry() { shift; \"$@\" || \"$@\"; }; retry 3 git push",
        "flock -w 5 lock git push",
        "script -qc 'git push' /dev/null",
        "x=$(git push)",
        "echo ${x:-$(git push)}",
        "[[ $(git push) ]]",
        "cat <<EOF && git push\ntext\nEOF",
        "cat <<EOF; git push\ntext\nEOF",
        "cat <<A <<B\na\nA\nb\nB\ngit push",
        "git push\nif then ((",
        "time { git push; }",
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
        "python3 - <<'EOF'\ngit push\nEOF",
        "echo git push; bash build.sh",
        "git commit -m \"$(cat <<'EOF'\ngit push (later); it's fine\nEOF\n)\"",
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
    assert_eq!(asking(&rules, "ls; git push; make"), ["git push*", "terminal"]);
    for piped in ["curl x | sh", "ls && curl x|sh"] {
        assert_eq!(asking(&rules, piped), ["curl * | sh"]);
    }
    assert_eq!(ruling(&rules, "sh; curl x"), Ruling::Allow);
    assert_eq!(ruling(&rules, "ls && /opt/deploy now"), Ruling::Deny("/opt/deploy*".into()));
    assert_eq!(asking(&rules, "> file"), ["terminal"]);
    assert_eq!(ruling(&rules, "ls; git push x --force"), Ruling::Deny("git push*--force*".into()));
    assert_eq!(for_tool(&rules, "patch"), Ruling::Deny("patch".into()));
    assert_eq!(for_tool(&rules, "read_file"), Ruling::Allow);

    let waived = [Waiver::Rule("git push*".into())].into();
    assert_eq!(ruling(&rules, "git push").amended([], &waived), Ruling::Allow);
    assert!(matches!(ruling(&rules, "git push --force").amended([], &waived), Ruling::Deny(_)));
}

#[test]
fn always_covers_a_destructive_command_only_as_it_was_shown() {
    let cases = [
        (&[][..], "rm -r scratch", "ls && rm  -r 'scratch'", true),
        (&[], "rm -r scratch", "rm -rf .git", false),
        (&[], "rm -r scratch", "rm -r scratch .git", false),
        (&[], "rm -r 'a b'", "rm -r a b", false),
        (&[], "rm -r scratch", "cd .. && rm -r scratch", false),
        (&[], "cd a && rm -r scratch", "cd a && rm -r scratch", true),
        (&[], "git reset --hard", "git -C ../other reset --hard", false),
        (&[], "git reset --hard", "GIT_DIR=other git reset --hard", false),
        (&[], "rm -r c*", "rm -r c*", false),
        (&[], "sudo ls", "sudo reboot", false),
        (&[], "rm -r \"$OLD\"", "rm -r \"$OLD\"", false),
        (&[], "cat list | xargs rm -r", "cat list | xargs rm -r", false),
        (&["terminal"], "ls", "make", true),
        (&["terminal"], "ls", "rm -rf .git", false),
        (&["git push*"], "git push", "git push --force", false),
        (&["rm *"], "rm -r scratch", "rm -r .git", false),
    ];
    for (ask, shown, later, is_covered) in cases {
        let rules = rules(&[], ask, &[]);
        let waived = concerns(&rules, shown).into_iter().filter_map(|it| it.waiver).collect();
        let ruling = ruling(&rules, later).amended([], &waived);
        assert_eq!(ruling == Ruling::Allow, is_covered, "{shown}, then {later}");
    }
    let recorded = [Waiver::Rule("deleting a folder".into())].into();
    assert_eq!(ruling(&Approvals::default(), "rm -r a").amended([], &recorded), Ruling::Allow);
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
        assert_eq!(asking(&Approvals::default(), &deep), [TOO_DEEP]);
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
