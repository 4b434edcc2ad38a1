//! Turns the name of a model into all that is needed to call it, and those that go with it.

use std::path::Path;
use std::sync::Arc;

use kiroku_schemas::model::{
    Api, Currency, ModelSet, ModelSpec, Price, ScriptStep, ServerKind, Timeouts,
};
use kiroku_schemas::settings::{ModelSettings, Settings};

use crate::Error;
use crate::catalogue::known_of;
use crate::params::usual_params;
use crate::shorthands::{PROVIDERS, provider_of};
use crate::{Config, SettingsError, read_text, suggest};

const SCRIPTED: &str = "scripted";

/// Ollama sends a tool call only once it is whole, which on a small machine takes many minutes.
const OLLAMA_SILENCE_SECONDS: u32 = 900;

const MAX_ADVISERS: usize = 8;

/// Fields of a request that Kiroku itself fills in.
const RESERVED_PARAMS: [&str; 10] = [
    "input",
    "instructions",
    "messages",
    "model",
    "n",
    "previous_response_id",
    "stream",
    "stream_options",
    "system",
    "tools",
];

pub(crate) fn check_name(settings: &Settings, name: &str) -> Result<(), SettingsError> {
    if settings.models.contains_key(name) || name == SCRIPTED || provider_of(name).is_some() {
        return Ok(());
    }
    let id = name.split_once('/').map(|(_, id)| id).filter(|id| !id.is_empty()).unwrap_or("ID");
    let shorthands = PROVIDERS.map(|provider| format!("{}/{id}", provider.prefix));
    let known = settings.models.keys().chain(&shorthands).map(String::as_str).chain([SCRIPTED]);
    let hint = format!(
        "{} (any other server gets a table under `[models]`; see `kiroku docs models`)",
        suggest(name, known)
    );
    Err(SettingsError::new(format!("there is no model named `{name}`"), hint))
}

/// A preset has models of its own, and so cannot be one of another's.
pub(crate) fn check_member(settings: &Settings, name: &str) -> Result<(), SettingsError> {
    if settings.models.get(name).is_some_and(|table| table.aggregator.is_some()) {
        return Err(SettingsError::new(
            format!("`{name}` is a preset, and a single model is needed here"),
            "name its aggregator",
        ));
    }
    check_name(settings, name)
}

/// An error comes with the key that it is about.
pub(crate) fn check_table(
    settings: &Settings,
    name: &str,
    table: &ModelSettings,
) -> Result<(), (&'static str, SettingsError)> {
    let fault = |key, message: String, hint: &str| Err((key, SettingsError::new(message, hint)));
    let ModelSettings { advisers, aggregator, fallback, .. } = table;
    for (key, names) in
        [("advisers", &advisers[..]), ("aggregator", aggregator.as_slice()), ("fallback", fallback)]
    {
        names
            .iter()
            .try_for_each(|name| check_member(settings, name))
            .map_err(|error| (key, error))?;
    }
    if aggregator.is_some() || !advisers.is_empty() {
        let bare = ModelSettings {
            advisers: advisers.clone(),
            aggregator: aggregator.clone(),
            ..ModelSettings::default()
        };
        if aggregator.is_none() || !(1..=MAX_ADVISERS).contains(&advisers.len()) || *table != bare {
            let message = format!(
                "the preset `{name}` takes an `aggregator` and 1 to {MAX_ADVISERS} `advisers`, and nothing else"
            );
            return fault("advisers", message, "all other keys go in the tables of those models");
        }
        return Ok(());
    }
    crate::credentials::check(table)?;
    let is_whole = table.api == Some(Api::Scripted) || provider_of(name).is_some();
    let is_responses =
        table.api.map_or(name.starts_with("openai/"), |api| api == Api::OpenaiResponses);
    let mut reserved = RESERVED_PARAMS.into_iter().chain(is_responses.then_some("store"));
    // `stream_options = false` leaves that field out.
    let reserved = reserved.find(|param| {
        table.params.get(*param).is_some_and(|value| *param != "stream_options" || *value != false)
    });
    if !is_whole && table.base_url.is_none() {
        fault(
            "base_url",
            format!("the model `{name}` has no `base_url`"),
            "add base_url = \"http://127.0.0.1:8080/v1\"",
        )
    } else if !is_whole && table.id.is_none() {
        fault(
            "id",
            format!("the model `{name}` has no `id`"),
            "add id = \"the provider's name for the model\"",
        )
    } else if let Some(param) = reserved {
        fault("params", format!("`{param}` is Kiroku's to set"), "remove it")
    } else if table.overflow_phrases.iter().any(|phrase| phrase.trim().is_empty()) {
        fault("overflow_phrases", "an empty phrase would fit every error".to_owned(), "remove it")
    } else {
        Ok(())
    }
}

impl Config {
    /// The model that a new run gets, unless it names one.
    pub fn default_model(&self) -> Result<&str, Error> {
        let mut listed = self.settings.models.keys();
        let only = listed.next().filter(|_| listed.next().is_none());
        let name = self.variable("KIROKU_MODEL").or(self
            .settings
            .model
            .as_ref()
            .or(only)
            .map(String::as_str));
        name.ok_or_else(|| Error::NoModel { config: self.home.config() })
    }

    /// A table under `[models]`, with whatever its name stands for.
    pub fn model_settings(&self, name: &str) -> Result<ModelSettings, SettingsError> {
        self.completed(name, None)
    }

    fn completed(
        &self,
        name: &str,
        recorded: Option<&ModelSet>,
    ) -> Result<ModelSettings, SettingsError> {
        check_name(&self.settings, name)?;
        let table = self.settings.models.get(name).cloned();
        let recorded =
            recorded.and_then(|model_set| model_set.all().find(|model| model.name == name));
        match provider_of(name) {
            Some((provider, id)) => {
                provider.complete(table.unwrap_or_default(), id, recorded.map(|it| &**it), self)
            }
            None => Ok(table
                .unwrap_or(ModelSettings { api: Some(Api::Scripted), ..ModelSettings::default() })),
        }
    }

    /// The models of a run that names this one, or this preset.
    pub fn model_set(&self, name: &str) -> Result<ModelSet, SettingsError> {
        self.refresh_model_set(name, None)
    }

    /// A run's own, with any change that the user has made to them since.
    pub fn refreshed(&self, recorded: &ModelSet) -> Result<ModelSet, SettingsError> {
        match check_name(&self.settings, recorded.name()) {
            Ok(()) => self.refresh_model_set(recorded.name(), Some(recorded)),
            Err(_) => Ok(recorded.clone()),
        }
    }

    fn refresh_model_set(
        &self,
        name: &str,
        recorded: Option<&ModelSet>,
    ) -> Result<ModelSet, SettingsError> {
        let ModelSettings { advisers, aggregator, .. } = self.completed(name, recorded)?;
        let models = |names: Vec<&str>| -> Result<Vec<_>, SettingsError> {
            names.into_iter().map(|name| self.model(name, recorded).map(Arc::new)).collect()
        };
        let side =
            |name: &Option<String>| models(name.iter().flat_map(|name| self.chain(name)).collect());
        let lead = aggregator.as_deref().unwrap_or(name);
        Ok(ModelSet {
            lead: self.model(lead, recorded)?.into(),
            fallback: models(self.chain(lead).split_off(1))?,
            preset: aggregator.as_ref().map(|_| name.to_owned()),
            advisers: models(advisers.iter().map(String::as_str).collect())?,
            summarisers: side(&self.settings.side_models.summary)?,
            describers: side(&self.settings.side_models.vision)?,
        })
    }

    /// The model, its fallbacks, and then theirs, each once.
    fn chain<'a>(&'a self, name: &'a str) -> Vec<&'a str> {
        let (mut chain, mut done) = (vec![name], 0);
        while let Some(table) = chain.get(done).map(|name| self.settings.models.get(*name)) {
            for next in table.iter().flat_map(|table| &table.fallback) {
                if !chain.contains(&next.as_str()) {
                    chain.push(next);
                }
            }
            done += 1;
        }
        chain
    }

    fn model(&self, name: &str, recorded: Option<&ModelSet>) -> Result<ModelSpec, SettingsError> {
        let table = self.completed(name, recorded)?;
        let mut spec = ModelSpec {
            name: name.to_owned(),
            api: table.api.unwrap_or_default(),
            id: table.id.clone().unwrap_or_else(|| SCRIPTED.to_owned()),
            base_url: table.base_url.clone(),
            api_key_env: table.api_key_env.clone(),
            params: table.params.iter().map(|(name, it)| (name.clone(), it.to_string())).collect(),
            script: table.script.as_deref().map(|path| self.script(path)).transpose()?,
            overflow_phrases: table.overflow_phrases.clone(),
            ..ModelSpec::default()
        };
        let earlier =
            recorded.and_then(|model_set| model_set.all().find(|it| it.is_same_as(&spec)));
        spec.reported = earlier.map(|it| it.reported.clone()).unwrap_or_default();
        let spec = self.with_facts(spec, &table);
        if serde_json::to_string(&spec).is_ok_and(|recorded| self.masker().finds_secret(&recorded))
        {
            let message = format!(
                "the settings of the model `{name}` hold a secret, and would be recorded in the log"
            );
            return Err(SettingsError::new(
                message,
                "keep the key in a variable, and name only that in `api_key_env`",
            ));
        }
        Ok(spec)
    }

    /// Each fact is the table's, or else the server's, or else the catalogue's.
    fn with_facts(&self, model: ModelSpec, table: &ModelSettings) -> ModelSpec {
        let (known, currency) = (known_of(&model), self.settings.currency());
        let takes_dollars = table.price.is_none() && currency == Some(Currency::USD);
        let price = table.price.clone().or(known.price.filter(|_| takes_dollars));
        let reports_cost = takes_dollars && known.server == Some(ServerKind::OpenRouter);
        let mut timeouts = Timeouts::default();
        if known.server == Some(ServerKind::Ollama) {
            (timeouts.first_token, timeouts.idle) =
                (OLLAMA_SILENCE_SECONDS, OLLAMA_SILENCE_SECONDS);
        }
        let model = ModelSpec {
            context_window: table.context_window.map(u64::from).or(known.context_window),
            max_output: known.max_output,
            vision: table.vision.or(known.vision) == Some(true) && model.api != Api::Scripted,
            timeouts: table.timeouts.or(timeouts),
            currency: currency.filter(|_| price.as_ref().map_or(reports_cost, |it| !it.is_free())),
            reports_cost: reports_cost && !price.as_ref().is_some_and(Price::is_free),
            price,
            ..model
        };
        ModelSpec { params: usual_params(&model, self.cap().is_some()), ..model }
    }

    fn script(&self, path: &Path) -> Result<Vec<ScriptStep>, SettingsError> {
        let hint = r#"a script is a JSON list of replies: [{"call": [{"name": "terminal", "args": {"command": "ls"}}]}, {"say": "Done."}]"#;
        let fault = |message: String| SettingsError::new(message, hint).in_file(path);
        let text = read_text(path)?.ok_or_else(|| fault("there is no such file".to_owned()))?;
        serde_json::from_str(&self.masker().mask(&text)).map_err(|error| fault(error.to_string()))
    }
}
