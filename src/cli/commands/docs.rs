use clap::builder::PossibleValuesParser;
use serde_json::json;

use super::Outcome;
use crate::cli::exit::Status;
use crate::cli::output::Format;

macro_rules! pages {
    ($($name:literal),+) => {
        &[$(($name, include_str!(concat!("../../../docs/", $name, ".md")))),+]
    };
}

#[rustfmt::skip]
const PAGES: &[(&str, &str)] = pages![
    "index", "tutorial", "guide-coding", "guide-nightly-job", "guide-two-teams", "guide-credentials",
    "guide-local-model", "guide-audit", "guide-upgrade-and-restore", "guide-troubleshooting", "concepts",
    "reference-commands", "reference-routes", "reference-settings",
    "approvals", "architecture", "audit", "browser", "commands", "costs", "entrances", "evaluation",
    "executors", "faults", "files", "gateway", "hermes", "learning", "limits",
    "log", "mcp", "models", "network", "operations", "performance", "plugins", "projects",
    "sandbox", "schedules", "server", "settings", "subagents", "teams", "tools", "verify",
    "workflows"
];

const SCHEMAS: [&str; 7] = [
    "event.json",
    "plugin.json",
    "run.json",
    "schedule.json",
    "script.json",
    "settings.json",
    "workflow.json",
];

/// Print a page of the manual or a JSON Schema, or list them
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kiroku docs\n  kiroku docs settings | less")]
pub(in crate::cli) struct Args {
    #[arg(value_parser = PossibleValuesParser::new(PAGES.iter().map(|(name, _)| *name).chain(SCHEMAS)), hide_possible_values = true)]
    page: Option<String>,
}

impl Args {
    pub(super) fn run(self, format: Format) -> Outcome {
        if let Some(name) = self.page.as_deref().filter(|it| SCHEMAS.contains(it)) {
            let schema = kiroku_schemas::json_schema::all().into_iter().find(|it| it.0 == name);
            Format::Json.print(&schema.map(|it| it.1), |_| String::new())?;
            return Ok(Status::Done);
        } else if let Some((name, text)) =
            PAGES.iter().find(|(name, _)| Some(*name) == self.page.as_deref())
        {
            format.print(&json!({ "name": name, "text": text }), |_| (*text).to_owned())?;
            return Ok(Status::Done);
        }
        let titles = PAGES.iter().map(|(name, text)| {
            (name, text.lines().next().unwrap_or_default().trim_start_matches("# "))
        });
        let titles = titles.chain(SCHEMAS.iter().map(|name| (name, "a JSON Schema")));
        let list: Vec<_> =
            titles.clone().map(|(name, title)| json!({ "name": name, "title": title })).collect();
        format.print(&list, |_| {
            titles.map(|(name, title)| format!("{name:27}{title}\n")).collect()
        })?;
        Ok(Status::Done)
    }
}

#[test]
fn every_page_is_in_the_binary_and_links_to_no_file_outside_it() {
    assert_eq!(SCHEMAS, kiroku_schemas::json_schema::all().map(|it| it.0));
    assert!(PAGES.iter().all(|(_, text)| !text.contains("](../")));
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap();
    for name in files.map(|it| it.unwrap().file_name().into_string().unwrap()) {
        assert!(
            name.strip_suffix(".md").is_none_or(|page| PAGES.iter().any(|it| it.0 == page)),
            "{name}"
        );
    }
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches('#')
            .trim()
            .chars()
            .filter(|it| it.is_alphanumeric() || " -_".contains(*it));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let mut broken = vec![];
    for (name, text) in PAGES {
        let links = text
            .split("](")
            .skip(1)
            .filter_map(|it| it.split(')').next())
            .filter(|it| !it.contains(':'));
        for link in links {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let page = PAGES.iter().find(|it| it.0 == file.strip_suffix(".md").unwrap_or(name));
            let mut headings =
                page.into_iter().flat_map(|it| it.1.lines()).filter(|it| it.starts_with('#'));
            if !headings.any(|it| heading.is_empty() || anchor(it) == heading) {
                broken.push(format!("{name}: {link}"));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
