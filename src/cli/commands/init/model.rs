//! Choosing a server, its key and one of its models.

use std::io::{self, IsTerminal as _};

use kiroku_config::{Config, PROVIDERS, Provider, SettingsDraft};
use kiroku_runtime::Error;
use kiroku_schemas::model::ModelChoices;
use serde_json::json;

use super::questions::{ask, ask_in_secret, numbered};
use crate::cli::exit::Failure;
use crate::cli::output::{self, BOLD, DIM, escape_for_terminal, paint};
use crate::cli::view;

const ANOTHER_SERVER: &str = "Another server with OpenAI's API";

/// The others can still be typed.
const MAX_SHOWN: usize = 15;

enum Server {
    Known(&'static Provider),
    /// It gets a table of this name.
    Other {
        table: String,
        url: String,
    },
}

/// Puts the choice in the draft, and returns the model's name.
pub(super) async fn choose(
    config: &Config,
    draft: &mut SettingsDraft<'_>,
) -> Result<String, Failure> {
    let server = Server::ask(config)?;
    let mut has_key = server.key_variable().is_some_and(|it| config.variable(&it).is_some());
    let mut choices = server.choices(draft, has_key).await?;
    // A pipe cannot see the questions, so for it they always come in the same order.
    let is_key_first = matches!(choices, ModelChoices::NeedsKey) && io::stdin().is_terminal();
    if is_key_first {
        has_key |= server.ask_key(draft, has_key)?;
        choices = server.choices(draft, has_key).await?;
    }
    let id = ask_id(choices, server.usual_id())?;
    if !is_key_first {
        has_key |= server.ask_key(draft, has_key)?;
    }
    let name = server.describe(draft, &id, has_key)?;
    draft.set(&["model"], &json!(name))?;
    Ok(name)
}

fn ask_id(choices: ModelChoices, usual: &str) -> Result<String, Failure> {
    let listed = match choices {
        ModelChoices::Listed(listed) if !listed.is_empty() => listed,
        ModelChoices::Unknown(why) => {
            output::note(format!(
                "Its models cannot be listed: {}",
                escape_for_terminal(&view::one_line(&why, 300))
            ));
            return ask("The model's id", usual);
        }
        _ => return ask("The model's id", usual),
    };
    let shown = listed.get(..MAX_SHOWN).unwrap_or(&listed);
    output::note(paint(BOLD, "It has these models:"));
    for (number, (id, words)) in (1..).zip(shown) {
        output::note(format!(
            "{number:>3}. {}  {}",
            escape_for_terminal(&view::one_line(id, 100)),
            paint(DIM, words)
        ));
    }
    if listed.len() > shown.len() {
        output::note(format!("     and {} more", listed.len() - shown.len()));
    }
    let answer = ask("The model's id, or its number", shown.first().map_or(usual, |(id, _)| id))?;
    Ok(numbered(shown, &answer).map_or(answer, |(id, _)| id.clone()))
}

impl Server {
    fn ask(config: &Config) -> Result<Self, Failure> {
        output::note(paint(BOLD, "Where does your model run?"));
        let choices: Vec<_> = PROVIDERS.iter().map(Some).chain([None]).collect();
        for (number, choice) in (1..).zip(&choices) {
            output::note(format!("  {number}. {}", choice.map_or(ANOTHER_SERVER, |it| it.title)));
        }
        let provider = loop {
            if let Some(choice) = numbered(&choices, &ask("Its number", "")?) {
                break *choice;
            }
        };
        if let Some(provider) = provider {
            return Ok(Self::Known(provider));
        }
        let mut names = ["main".to_owned()].into_iter().chain((2..).map(|it| format!("main-{it}")));
        let table = names.find(|it| !config.settings.models.contains_key(it)).unwrap_or_default();
        Ok(Self::Other { table, url: ask("Its address", "http://127.0.0.1:8080/v1")? })
    }

    fn usual_id(&self) -> &'static str {
        if let Self::Known(provider) = self { provider.usual_id } else { "" }
    }

    fn key_variable(&self) -> Option<String> {
        match self {
            Self::Known(provider) => provider.api_key_env.map(str::to_owned),
            // One server must never get another's key.
            Self::Other { table, .. } => {
                Some(format!("{}_API_KEY", table.to_uppercase().replace('-', "_")))
            }
        }
    }

    /// Returns whether one was given.
    fn ask_key(&self, draft: &mut SettingsDraft<'_>, is_set: bool) -> Result<bool, Failure> {
        let Some(variable) = self.key_variable() else { return Ok(false) };
        let if_empty =
            if is_set { format!("Enter keeps {variable}") } else { "Enter for none".to_owned() };
        match ask_in_secret(&format!("Its API key ({if_empty})"))?.trim() {
            "" => Ok(false),
            _ if std::env::var_os(&variable).is_some_and(|it| !it.is_empty()) => {
                let why = format!(
                    "{variable} is set in this shell, and would win over a saved key; unset it first"
                );
                Err(Error::Invalid(why).into())
            }
            key => Ok(draft.set_variable(&variable, key).map(|()| true)?),
        }
    }

    /// Puts this model of the server's in the draft, and returns its name.
    fn describe(
        &self,
        draft: &mut SettingsDraft<'_>,
        id: &str,
        has_key: bool,
    ) -> Result<String, Error> {
        match self {
            Self::Known(provider) => Ok(format!("{}/{id}", provider.prefix)),
            Self::Other { table, url } => {
                let key = self.key_variable().filter(|_| has_key);
                let keys =
                    json!({ "api": "openai-chat", "base_url": url, "id": id, "api_key_env": key });
                Ok(draft.set(&["models", table], &keys).map(|()| table.clone())?)
            }
        }
    }

    async fn choices(
        &self,
        draft: &mut SettingsDraft<'_>,
        has_key: bool,
    ) -> Result<ModelChoices, Error> {
        let name = self.describe(draft, self.usual_id(), has_key)?;
        kiroku_service::model_choices(&draft.preview()?, &name).await
    }
}
