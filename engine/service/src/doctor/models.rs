//! Asks the models' servers afresh, for `doctor` and `init`.

use std::time::Duration;

use futures::future::join_all;
use kiroku_config::{Config, ending, known_of, suggest};
use kiroku_models::{Client, Listed, ModelError, ServerQuery};
use kiroku_runtime::{Error, ModelServers, ask_server};
use kiroku_schemas::api::Health;
use kiroku_schemas::events::FailureClass;
use kiroku_schemas::model::{Currency, ModelChoices, ModelSet, ModelSpec, ServerKind};
use kiroku_schemas::text::grouped;

use super::Finding;

/// Longer than a run's: here a person waits to hear the answer.
const PATIENCE: Duration = Duration::from_secs(15);

/// The models that go with this name, with what their servers say.
async fn examine(
    config: &Config,
    (client, servers): (&Client, &ModelServers),
    name: &str,
) -> Result<ModelSet, Error> {
    let mut model_set = config.model_set(name)?;
    let lead = model_set.lead.name.clone();
    let asked = model_set.all_mut().map(async |model| {
        let Ok(credentials) = &servers.credentials(config, model, None).await else { return };
        let query = ServerQuery { client, model, credentials, patience: PATIENCE };
        model.reported = ask_server(query, model.name == lead).await.unwrap_or_default();
    });
    join_all(asked).await;
    Ok(config.refreshed(&model_set)?)
}

/// One finding for the default model, and one for each that goes with it.
pub(super) async fn check(config: &Config) -> Result<Vec<Finding>, Error> {
    let (client, servers) = Default::default();
    let model_set = examine(config, (&client, &servers), config.default_model()?).await?;
    config.check_ready(&model_set)?;
    Ok(join_all(
        model_set.members().into_iter().map(|it| check_model(config, (&client, &servers), it)),
    )
    .await)
}

async fn check_model(
    config: &Config,
    (client, servers): (&Client, &ModelServers),
    model: &ModelSpec,
) -> Finding {
    let Some(url) = &model.base_url else {
        return Ok((Health::Ok, format!("{}, a script, answers", model.name)));
    };
    let credentials = &match servers.credentials(config, model, None).await {
        Ok(credentials) => credentials,
        Err(error) => return Ok((Health::Failed, kiroku_runtime::explain(&error, model, config))),
    };
    let query = ServerQuery { client, model, credentials, patience: PATIENCE };
    let (server, id) = (known_of(model).server, &model.id);
    let (health, outcome) = match list_with_key(query, server).await {
        Ok(list) if Listed::find(&list, id).is_some() => {
            (Health::Ok, "answers (no call was tried)".to_owned())
        }
        Ok(_) if server == Some(ServerKind::Ollama) => {
            (Health::Failed, format!("is not on that server; `ollama pull {id}` gets it"))
        }
        Ok(list) if list.is_empty() => (Health::Ok, "answers (no call was tried)".to_owned()),
        // Some servers take any id for the one model that they have.
        Ok(list) => {
            let hint = suggest(id, nearest(&list, id));
            (Health::Warning, format!("is not among the models that its server lists; {hint}"))
        }
        // Not every server lists its models.
        Err(error) if error.class == FailureClass::Rejected => {
            (Health::Warning, "can be reached, but does not list its models".to_owned())
        }
        Err(error) => {
            (Health::Failed, format!("fails: {}", kiroku_runtime::explain(&error, model, config)))
        }
    };
    let warnings = config.warnings_about(model);
    let health =
        if health == Health::Ok && !warnings.is_empty() { Health::Warning } else { health };
    let headline = format!("{}, `{id}` at {url}, {outcome}", model.name);
    let facts = Some(facts(model, model.currency).join(", ")).filter(|it| !it.is_empty());
    let lines: Vec<_> = [headline].into_iter().chain(facts).chain(warnings).collect();
    Ok((health, config.masked(&lines.join("\n"))))
}

async fn list_with_key(
    query: ServerQuery<'_>,
    server: Option<ServerKind>,
) -> Result<Vec<Listed>, ModelError> {
    if server == Some(ServerKind::OpenRouter) {
        query.check_openrouter_key().await?;
    }
    query.list().await
}

/// A list may have hundreds.
fn nearest<'a>(list: &'a [Listed], id: &str) -> Vec<&'a str> {
    let mut ids: Vec<_> = list.iter().map(|it| it.id.as_str()).collect();
    ids.sort_by_cached_key(|it| strsim::levenshtein(it, id));
    ids.into_iter().take(10).collect()
}

fn facts(model: &ModelSpec, currency: Option<Currency>) -> Vec<String> {
    let window =
        model.context_window.map(|tokens| format!("a window of {} tokens", grouped(tokens)));
    let price =
        model.price.as_ref().filter(|it| !it.is_free()).map(|it| {
            format!("{} in and {} out a million", it.input, it.output.in_currency(currency))
        });
    window.into_iter().chain(price).collect()
}

/// The model with this name, as a run would have it.
pub async fn examine_model(config: &Config, name: &str) -> Result<ModelSpec, Error> {
    Ok(ModelSpec::clone(
        &examine(config, (&Client::default(), &ModelServers::default()), name).await?.lead,
    ))
}

/// Those of the server of the model with this name.
pub async fn model_choices(config: &Config, name: &str) -> Result<ModelChoices, Error> {
    let (client, model) = (Client::default(), config.model_set(name)?.lead);
    let Ok(credentials) = &ModelServers::default().credentials(config, &model, None).await else {
        return Ok(ModelChoices::NeedsKey);
    };
    let list =
        match (ServerQuery { client: &client, model: &model, credentials, patience: PATIENCE })
            .list()
            .await
        {
            Ok(list) => list,
            Err(error) if error.class == FailureClass::Auth => {
                return Ok(ModelChoices::NeedsKey);
            }
            Err(error) => {
                return Ok(ModelChoices::Unknown(kiroku_runtime::explain(&error, &model, config)));
            }
        };
    let rank = |Listed { id, info }| {
        let offered = ModelSpec { id, reported: info, ..ModelSpec::clone(&model) };
        let (known, end) = (known_of(&offered), ending(&offered));
        // Lists also have models for speech, images and embeddings, of which no window is known.
        let rank = (end.is_some(), offered.id != model.id, known.context_window.is_none());
        let offered =
            ModelSpec { context_window: known.context_window, price: known.price, ..offered };
        let words: Vec<_> = end.into_iter().chain(facts(&offered, Some(Currency::USD))).collect();
        (rank, (offered.id, words.join(", ")))
    };
    let mut ranked: Vec<_> = list.into_iter().map(rank).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    Ok(ModelChoices::Listed(ranked.into_iter().map(|(_, choice)| choice).collect()))
}
