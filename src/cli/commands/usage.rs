use std::num::NonZeroU32;

use kiroku_runtime::Log;
use kiroku_schemas::Money;
use kiroku_schemas::api::{Grouping, Tally, UsageObject};
use kiroku_schemas::text::{count, grouped};

use super::Outcome;
use crate::cli::exit::Status;
use crate::cli::output::{self, BOLD, DIM, Format, inert, paint};

/// Sum up tokens and cost
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kiroku usage\n  kiroku usage --by model --days 30")]
pub(in crate::cli) struct Args {
    /// day, model or schedule; or several, with commas
    #[arg(long, value_name = "KEYS", value_delimiter = ',', default_value = "day,model")]
    by: Vec<Grouping>,
    /// Only today and the days before it, in UTC [default: all]
    #[arg(long, value_name = "N")]
    days: Option<NonZeroU32>,
}

impl Args {
    pub(super) async fn run(self, log: &Log, format: Format) -> Outcome {
        let lines = log.usage(&self.by, self.days).await?;
        // One for each currency.
        let totals: Vec<_> = log.usage(&[], self.days).await?.iter().map(|it| it.tally).collect();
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
        let keys = |values: [Option<&str>; 3]| {
            let all = [Grouping::Day, Grouping::Model, Grouping::Schedule].into_iter().zip(values);
            all.filter(|(key, _)| self.by.contains(key))
                .map(|(_, it)| it.unwrap_or("-"))
                .collect::<Vec<_>>()
                .join("  ")
        };
        let header = keys([Some("DAY       "), Some("MODEL"), Some("SCHEDULE")]);
        let named: Vec<_> = lines
            .iter()
            .map(|it| (keys([&it.day, &it.model, &it.schedule].map(Option::as_deref)), it.tally))
            .collect();
        let width = named
            .iter()
            .map(|(name, _)| name)
            .chain([&header])
            .map(|it| it.chars().count())
            .max()
            .unwrap_or(0);
        let row = |name: &str, [calls, input, cached, output, cost]: [String; 5]| {
            format!(
                "{name:width$}  {calls:>7}  {input:>13}  {cached:>13}  {output:>11}  {cost:>12}"
            )
        };
        let figures = |Tally { calls, usage, .. }| {
            let cost = usage.shown_cost().unwrap_or("-".to_owned());
            [
                grouped(calls),
                grouped(usage.input_tokens),
                grouped(usage.cached_tokens),
                grouped(usage.output_tokens),
                cost,
            ]
        };
        let mut rows = vec![paint(
            DIM,
            row(&header, ["CALLS", "INPUT", "OF IT CACHED", "OUTPUT", "COST"].map(str::to_owned)),
        )];
        rows.extend(named.iter().map(|(name, tally)| inert(&row(name, figures(*tally)))));
        let totals = totals.iter().filter(|_| lines.len() > 1);
        rows.extend(totals.map(|total| paint(BOLD, row("total", figures(*total)))));
        rows.join("\n")
    }
}
