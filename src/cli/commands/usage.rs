use anstyle::Style;
use kiroku_api::UsageQuery;
use std::num::NonZeroU32;

use kiroku_schemas::Money;
use kiroku_schemas::api::{Grouping, Tally, UsageObject};
use kiroku_schemas::text::{count, grouped, word};

use super::Outcome;
use crate::cli::connection::Connection;
use crate::cli::exit::Status;
use crate::cli::output::{self, BOLD, Format};
use crate::cli::view;

const FIGURES: [&str; 5] = ["CALLS", "INPUT", "OF IT CACHED", "OUTPUT", "COST"];

/// Add up tokens and cost
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kiroku usage\n  kiroku usage --by model --days 30")]
pub(in crate::cli) struct Args {
    /// day, model, schedule, team, user, project or run; or several, with commas
    #[arg(long, value_name = "KEYS", value_delimiter = ',', default_value = "day,model")]
    by: Vec<Grouping>,
    /// Only today and the days before it, in UTC [default: all]
    #[arg(long, value_name = "N")]
    days: Option<NonZeroU32>,
}

impl Args {
    pub(super) async fn run(self, api: &Connection, format: Format) -> Outcome {
        let sum = |by: String| api.usage(UsageQuery { by: Some(by), days: self.days });
        let lines = sum(self.by.iter().map(word).collect::<Vec<_>>().join(",")).await?;
        // One for each currency.
        let totals: Vec<_> = sum("total".to_owned()).await?.iter().map(|it| it.tally).collect();
        let unpriced: u64 = totals.iter().map(|it| it.unpriced_calls).sum();
        let forfeited: Vec<_> = (totals.iter().filter(|it| it.forfeited > Money(0)))
            .map(|it| it.forfeited.in_currency(it.usage.currency))
            .collect();
        format.print(&lines, |lines| {
            if lines.is_empty() { String::new() } else { self.table(lines, &totals) }
        })?;
        let notes = [
            (lines.is_empty(), "no model has been called".to_owned()),
            (
                lines.iter().any(|it| it.review.is_some()),
                "REVIEW is yes for what was spent after a run, on learning from it; `kiroku docs learning` says more".to_owned(),
            ),
            (
                unpriced > 0,
                format!(
                    "the cost leaves out {} to models with no `price`",
                    count(unpriced, "call")
                ),
            ),
            (
                !forfeited.is_empty(),
                format!(
                    "calls that broke off may have cost up to {} more",
                    forfeited.join(" and ")
                ),
            ),
            (
                totals.iter().any(|it| it.usage.estimated),
                "some tokens are estimates, where a provider counted none".to_owned(),
            ),
        ];
        notes
            .into_iter()
            .filter(|(holds, _)| *holds && format == Format::Text)
            .for_each(|(_, note)| output::note(note));
        Ok(Status::Done)
    }

    fn table(&self, lines: &[UsageObject], totals: &[Tally]) -> String {
        let by = Grouping::complete(&self.by);
        let key = |line: &UsageObject, key: &Grouping| match key {
            Grouping::Day => line.day.clone(),
            Grouping::Model => line.model.clone(),
            Grouping::Schedule => line.schedule.clone(),
            Grouping::Team => line.team.as_ref().map(ToString::to_string),
            Grouping::User => {
                Some(line.user.as_ref().map_or("owner".to_owned(), ToString::to_string))
            }
            Grouping::Project => line.project.clone(),
            Grouping::Run => line.run.map(|it| it.short()),
            Grouping::Review => {
                Some(if line.review == Some(true) { "yes" } else { "no" }.to_owned())
            }
        };
        let row = |style, keys: Vec<String>, Tally { calls, usage, .. }| {
            let figures =
                [calls, usage.input_tokens, usage.cached_tokens, usage.output_tokens].map(grouped);
            let cells = keys
                .into_iter()
                .chain(figures)
                .chain([usage.shown_cost().unwrap_or("-".to_owned())]);
            cells.map(|text| (style, text)).collect::<Vec<_>>()
        };
        let own = |line| by.iter().map(|it| key(line, it).unwrap_or("-".to_owned())).collect();
        let total = || {
            (0..by.len()).map(|column| if column == 0 { "total" } else { "" }.to_owned()).collect()
        };
        let totals = totals.iter().filter(|_| lines.len() > 1).map(|it| row(BOLD, total(), *it));
        let header = by.iter().map(|it| word(it).to_uppercase()).chain(FIGURES.map(str::to_owned));
        view::table(
            header,
            lines.iter().map(|it| row(Style::new(), own(it), it.tally)).chain(totals),
            &FIGURES,
        )
    }
}
