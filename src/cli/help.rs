//! The list of commands in `--help`, by what they are for.

#[rustfmt::skip]
const GROUPS: [(&str, &[&str]); 10] = [
    ("Get started", &["demo", "init", "doctor", "docs", "import", "completions"]),
    ("Run tasks", &["run", "chat", "submit", "resume", "retry", "cancel", "workflow", "signal", "cron"]),
    ("Answer the agent", &["approvals", "approve", "deny", "access", "answer"]),
    ("See what happened", &["list", "show", "events", "search", "board", "usage"]),
    ("Files", &["changes", "undo", "blame", "files", "download"]),
    ("Skills and memory", &["skills", "memory", "proposals", "learn", "unlearn", "rate", "graph", "recall"]),
    ("Audit and replay", &["audit", "verify", "replay", "fork", "diff", "backtest", "export", "heads", "key"]),
    ("Tools and editors", &["tools", "mcp", "acp"]),
    ("Run a server", &["serve", "status", "pause", "unpause", "move", "tokens", "gateway"]),
    ("Look after the log", &["backup", "restore", "migrate", "rebuild", "gc", "forget"]),
];

/// clap has headings for options, and none for commands.
pub(super) fn grouped(command: clap::Command) -> clap::Command {
    let (heading, name_style) =
        (*command.get_styles().get_header(), *command.get_styles().get_literal());
    let mut template = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for (title, names) in GROUPS {
        template += &format!("\n{heading}{title}:{heading:#}\n");
        for name in names {
            let about = command.find_subcommand(name).and_then(clap::Command::get_about);
            template.extend(
                about.map(|about| format!("  {name_style}{name:12}{name_style:#} {about}\n")),
            );
        }
    }
    command.help_template(format!(
        "{template}\n{heading}Options:{heading:#}\n{{options}}{{after-help}}"
    ))
}

#[test]
fn every_command_is_in_one_group() {
    let command = <super::Cli as clap::CommandFactory>::command();
    let mut all: Vec<_> = command.get_subcommands().map(clap::Command::get_name).collect();
    let mut grouped: Vec<_> = GROUPS.iter().flat_map(|(_, names)| names.iter().copied()).collect();
    all.sort_unstable();
    grouped.sort_unstable();
    assert_eq!(all, grouped);
}
