use std::path::PathBuf;

use anstyle::Style;
use kiroku_api::{SignedHeads, ToVerify};
use kiroku_config::Config;
use kiroku_runtime::{PublicKey, read_seal};
use kiroku_schemas::api::{Damage, Verification};
use kiroku_schemas::text::{count, decode};
use kiroku_service::Bundle;

use super::Outcome;
use crate::cli::connection::Target;
use crate::cli::exit::Status;
use crate::cli::output::{BAD, DIM, Format, GOOD, paint};

/// Check the hash chains of the log or of a bundle, and name the first bad event of each
#[derive(clap::Args)]
#[command(
    group(clap::ArgGroup::new("signed").args(["bundle", "heads"])),
    after_help = "Examples:\n  kiroku verify\n  kiroku verify --heads monday.heads\n  kiroku verify --bundle run.kiroku --key ed25519:…"
)]
pub(in crate::cli) struct Args {
    /// An id, a short id or `last` [default: the whole log]
    run: Option<String>,
    /// Check a bundle that `export` has written
    #[arg(long, value_name = "FILE", conflicts_with = "run")]
    bundle: Option<PathBuf>,
    /// Also hold the log against what `heads` or `export` has signed earlier
    #[arg(long, value_name = "FILE")]
    heads: Option<PathBuf>,
    /// Demand this signer: what `kiroku key` prints there, or a file that has it
    #[arg(long, requires = "signed", value_parser = parse_key)]
    key: Option<PublicKey>,
}

fn parse_key(text: &str) -> Result<PublicKey, String> {
    let in_file = || {
        std::fs::metadata(text).ok().filter(|it| it.is_file() && it.len() < 1000)?;
        decode(&std::fs::read(text).ok()?).text.parse().ok()
    };
    text.parse().or_else(|why| in_file().ok_or(why))
}

impl Args {
    pub(super) async fn run(self, target: &Target, format: Format) -> Outcome {
        let show = |report: Verification| {
            format.print(&report, |report| words(report, paint))?;
            Ok(Status::passed(report.ok))
        };
        if let Some(path) = &self.bundle {
            let bundle = Bundle::open(Config::load()?, path, self.key).await?;
            bundle.host().close().await;
            return show(bundle.verification().clone());
        }
        let key = self.key.map(|it| it.to_string());
        let signed = |path: PathBuf| {
            read_seal(&path).map(|(seal, _)| SignedHeads {
                file: path.display().to_string(),
                seal,
                key,
            })
        };
        let what = ToVerify { run: self.run, heads: self.heads.map(signed).transpose()? };
        target.with(async |api| show(api.verify(what).await?)).await
    }
}

pub(super) fn words(report: &Verification, paint: fn(Style, String) -> String) -> String {
    let erased = if report.erased > 0 {
        format!(", {} of them with erased content", report.erased)
    } else {
        String::new()
    };
    let scope =
        format!("{} in {}{erased}", count(report.events, "event"), count(report.streams, "stream"));
    let place = |Damage { stream, version, reason }: &Damage| {
        paint(BAD, format!("stream {stream}, version {version}: {reason}"))
    };
    let summary = match report.damage.len() {
        0 => paint(GOOD, format!("intact: {scope}")),
        damaged => paint(BAD, format!("damage in {}; checked {scope}", count(damaged, "stream"))),
    };
    let signed = report.signer.as_ref().zip(report.signed_at);
    let signed = signed.map(|(signer, time)| paint(DIM, format!("signed by {signer} at {time}")));
    report.damage.iter().map(place).chain([summary]).chain(signed).collect::<Vec<_>>().join("\n")
}
