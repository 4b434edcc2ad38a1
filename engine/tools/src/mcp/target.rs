//! Where a server is, with the variables in its settings filled in.

use std::collections::HashMap;
use std::path::PathBuf;

use kiroku_executors::local::Program;
use kiroku_schemas::settings::McpSettings;
use kiroku_schemas::text::root_cause;
use kiroku_schemas::variables::fill;
use reqwest::Url;
use reqwest::header::{HeaderName, HeaderValue};

use crate::Surroundings;

#[derive(Clone, PartialEq)]
pub(super) enum Target {
    Stdio(Program),
    Http(Remote),
}

#[derive(Clone, PartialEq)]
pub(super) struct Remote {
    pub(super) url: Url,
    pub(super) headers: HashMap<HeaderName, HeaderValue>,
    /// The file that has its OAuth tokens, after a login.
    pub(super) credentials: PathBuf,
    pub(super) client_secret: Option<String>,
}

impl Target {
    /// Or else why the server is off.
    pub(super) fn of(
        name: &str,
        settings: &McpSettings,
        surroundings: &Surroundings,
    ) -> Result<Self, String> {
        let fill = |text: &str| fill(text, &surroundings.variables);
        if !settings.enabled {
            return Err(format!("`mcp.{name}.enabled` is false"));
        }
        let Some(url) = &settings.url else {
            let command = settings.command.iter().chain(&settings.args).map(|word| fill(word));
            let granted = settings.env.templates().into_iter();
            let granted = granted.map(|(name, text)| Ok((name.to_string(), fill(&text)?)));
            let table = format!("mcp.{name}");
            let usual_folder = match settings.sandbox.grants() {
                Some(_) => Some(surroundings.folder_for(&table)),
                None => {
                    surroundings.variables.get("HOME").map(PathBuf::from).filter(|it| it.is_dir())
                }
            };
            return Ok(Self::Stdio(surroundings.program(
                (table, &settings.sandbox),
                command.collect::<Result<_, _>>()?,
                granted.collect::<Result<Vec<_>, String>>()?,
                settings.cwd.clone().or(usual_folder).unwrap_or("/".into()),
            )));
        };
        let url = Url::parse(fill(url)?.trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let header = |(name, text): (&String, &String)| {
            let parsed =
                name.parse::<HeaderName>().ok().zip(fill(text)?.trim().parse::<HeaderValue>().ok());
            parsed.ok_or_else(|| format!("the header `{name}` has a character that no header may"))
        };
        Ok(Self::Http(Remote {
            url: url.ok_or("its `url` must start with http:// or https://")?,
            headers: settings.headers.iter().map(header).collect::<Result<_, _>>()?,
            credentials: surroundings.home.join("mcp").join(format!("{name}.json")),
            client_secret: settings
                .oauth
                .client_secret_env
                .as_ref()
                .map(|it| fill(&format!("${{{it}}}")))
                .transpose()?,
        }))
    }
}

impl Remote {
    pub(super) fn client(&self) -> Result<reqwest::Client, String> {
        crate::web::client_for(&self.url).build().map_err(|it| root_cause(&it))
    }
}
