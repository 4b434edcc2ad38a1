use std::path::PathBuf;

use kiroku_schemas::import::{ImportItem, ImportKind, ImportResult};
use kiroku_schemas::text::word;

use super::Outcome;
use crate::cli::exit::Status;
use crate::cli::output::{self, BOLD, DIM, Format, NOTICE, escape_for_terminal, paint};

/// Move in from another agent
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku import hermes ~/.hermes --dry-run")]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    source: Source,
}

#[derive(clap::Subcommand)]
enum Source {
    /// Settings, keys, skills, memories, schedules and conversations from a home of Hermes Agent's
    #[command(
        after_help = "Examples:\n  kiroku import hermes ~/.hermes --dry-run\n  kiroku import hermes ~/.hermes"
    )]
    Hermes {
        /// It is only read
        dir: PathBuf,
        /// Only say what would be done
        #[arg(long)]
        dry_run: bool,
    },
}

impl Args {
    pub(super) async fn run(self, format: Format) -> Outcome {
        let Source::Hermes { dir, dry_run } = self.source;
        let items = kiroku_service::import_hermes(&dir, dry_run).await?;
        format.print(&items, |items| report(items, dry_run))?;
        if dry_run {
            output::note("this was a dry run, and nothing has been imported");
        } else if items
            .iter()
            .any(|it| (it.kind, it.result) == (ImportKind::Schedule, ImportResult::Added))
        {
            output::note(
                "once Hermes no longer fires a schedule, `kiroku cron resume NAME` starts it here",
            );
        }
        Ok(Status::Done)
    }
}

fn report(items: &[ImportItem], is_dry: bool) -> String {
    let mut lines = vec![];
    for group in items.chunk_by(|one, other| one.kind == other.kind) {
        let results = [
            (ImportResult::Added, if is_dry { "to add" } else { "added" }),
            (ImportResult::Present, "here already"),
            (ImportResult::Left, "not carried over"),
        ];
        let counts = results.into_iter().filter_map(|(result, words)| {
            Some(group.iter().filter(|it| it.result == result).count())
                .filter(|count| *count > 0)
                .map(|count| format!("{count} {words}"))
        });
        let kind = group.first().map(|it| word(it.kind)).unwrap_or_default();
        lines.push(format!(
            "{}{}",
            paint(BOLD, format!("{kind:14}")),
            counts.collect::<Vec<_>>().join(", ")
        ));
        for ImportItem { kind, name, result, note } in group {
            let mark = match result {
                ImportResult::Left => paint(NOTICE, "-"),
                ImportResult::Added if *kind != ImportKind::Conversation => "+".to_owned(),
                _ if note.is_some() => "=".to_owned(),
                _ => continue,
            };
            let note = note.as_ref().map(|it| paint(DIM, format!(": {it}"))).unwrap_or_default();
            lines.push(format!("  {mark} {}{note}", escape_for_terminal(name)));
        }
    }
    lines.join("\n")
}
