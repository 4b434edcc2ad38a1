use std::path::Path;

use kiroku_config::{Config, NewServers};
use kiroku_runtime::Error;
use kiroku_schemas::text::decode_exactly;

use super::{Outcome, report};
use crate::cli::connection::Target;
use crate::cli::output::{self, Format, escape_for_terminal};
use crate::cli::stdin;

const MAX_FILE_BYTES: usize = 16 << 20;

/// Add a server to the settings, and try it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kiroku mcp add git                                 from the catalogue
  kiroku mcp add notes -- python3 /opt/notes.py      a program
  kiroku mcp add tracker https://tracker.example/mcp a URL
  kiroku mcp add '{\"mcpServers\": {…}}'               another client's JSON; or its file, or -")]
pub(super) struct Args {
    /// Its name; or another client's JSON, as text, as a file, or `-` for standard input
    name: String,
    /// A URL, or a program with its arguments. Put `--` before one that has options
    target: Vec<String>,
    /// A variable for the program. NAME alone passes Kiroku's own on
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A header for the URL, such as 'Authorization: Bearer ${MY_TOKEN}'
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,
}

impl Args {
    pub(super) async fn run(self, target: &Target, format: Format) -> Outcome {
        let config = Config::load()?;
        let is_file = self.target.is_empty() && self.name.contains(['/', '.']);
        let new = match self.name.trim_start_matches('\u{feff}').trim() {
            "-" => NewServers::pasted(&stdin::read_all()?, None, None)?,
            json if json.starts_with(['{', '"']) => NewServers::pasted(json, None, None)?,
            name if let [json] = self.target.as_slice()
                && json.trim_start().starts_with('{') =>
            {
                NewServers::pasted(json, Some(name), None)?
            }
            path if is_file => {
                let bytes = kiroku_config::read_past(path.as_ref(), MAX_FILE_BYTES)
                    .map_err(Error::at(Path::new(path)))?;
                if bytes.len() > MAX_FILE_BYTES {
                    return Err(Error::Invalid(format!(
                        "{path} is over {} MiB",
                        MAX_FILE_BYTES >> 20
                    ))
                    .into());
                }
                let text = decode_exactly(&bytes)
                    .map_err(|why| Error::Invalid(format!("{path}: {why}")))?;
                NewServers::pasted(&text, None, Some(path.as_ref()))?
            }
            name => {
                let variable = |it: &String| {
                    it.split_once('=').map_or((it.clone(), format!("${{{it}}}")), owned)
                };
                let header = |it: &String| {
                    it.split_once(':')
                        .map(owned)
                        .ok_or_else(|| Error::Invalid("write a header as 'NAME: VALUE'".to_owned()))
                };
                let headers = self.header.iter().map(header).collect::<Result<_, _>>()?;
                NewServers::one(
                    &config,
                    name,
                    self.target,
                    self.env.iter().map(variable).collect(),
                    headers,
                )?
            }
        };
        let passed_over = new.passed_over().join(", ");
        if !passed_over.is_empty() {
            output::note(escape_for_terminal(&format!("passed over: {passed_over}")));
        }
        new.left_out
            .iter()
            .for_each(|why| output::note(escape_for_terminal(&format!("left out: {why}"))));
        let names = config.add_mcp_servers(new)?;
        output::note(escape_for_terminal(&format!(
            "added to {}; trying it",
            config.home.config().display()
        )));
        target.with(async |api| report(api, names, format).await).await
    }
}

fn owned((name, value): (&str, &str)) -> (String, String) {
    (name.trim().to_owned(), value.trim().to_owned())
}
