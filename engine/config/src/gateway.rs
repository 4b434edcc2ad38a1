//! What types cannot say of `[gateway]`.

use kiroku_schemas::workflow::as_stored_name;
use std::path::PathBuf;

use kiroku_schemas::chat::Platform;
use kiroku_schemas::is_plain_name;
use kiroku_schemas::settings::{PlatformSettings, Settings, WebhookSettings};

use crate::{Home, SettingsError, models};

/// With the keys that lead to it.
type Mistake = (Vec<String>, SettingsError);

fn at(keys: &[&str], error: SettingsError) -> Mistake {
    (["gateway"].iter().chain(keys).map(|key| (*key).to_owned()).collect(), error)
}

fn settle(path: &mut Option<PathBuf>, home: &Home) -> Result<(), SettingsError> {
    path.iter_mut().try_for_each(|it| home.settle(it))
}

pub(crate) fn check(settings: &mut Settings, home: &Home) -> Result<(), Mistake> {
    let mut gateway = std::mem::take(&mut settings.gateway);
    let check_model =
        |name: &Option<String>| name.iter().try_for_each(|name| models::check_name(settings, name));
    for (platform, own) in gateway.platforms_mut() {
        let name = platform.to_string();
        let under = |key| {
            let name = name.as_str();
            move |error| at(&[name, key], error)
        };
        settle(&mut own.workspace, home).map_err(under("workspace"))?;
        check_model(&own.model).map_err(under("model"))?;
        own.executor
            .iter()
            .try_for_each(|it| crate::executor(settings, it).map(drop))
            .map_err(under("executor"))?;
        check_platform(platform, own).map_err(|(key, error)| under(key)(error))?;
    }
    for (name, webhook) in &mut gateway.webhooks {
        let under = |key| move |error| at(&["webhooks", name, key], error);
        if !is_plain_name(name) || Platform::named(name).is_some() {
            return Err(under("")(SettingsError::new(
                "this is not a name for a webhook",
                "use letters, digits, `-` and `_`, and no platform's name",
            )));
        }
        check_webhook(webhook).map_err(|(key, error)| under(key)(error))?;
        settle(&mut webhook.workspace, home).map_err(under("workspace"))?;
        if webhook.workflow.as_ref().and_then(|it| as_stored_name(it.to_str()?)).is_none() {
            settle(&mut webhook.workflow, home).map_err(under("workflow"))?;
        }
        check_model(&webhook.model).map_err(under("model"))?;
    }
    settings.gateway = gateway;
    Ok(())
}

fn check_webhook(own: &WebhookSettings) -> Result<(), (&'static str, SettingsError)> {
    let kinds = [own.prompt.is_some(), own.workflow.is_some(), own.signal.is_some()];
    let is_credential = |name: &String| {
        ["authorization", "proxy-authorization", "cookie"].contains(&&*name.to_lowercase())
    };
    let faults = [
        (
            "",
            kinds.iter().filter(|it| **it).count() != 1,
            "a webhook has either a `prompt`, a `workflow` or a `signal`",
            "give it one of them",
        ),
        (
            "inputs",
            !own.inputs.is_empty() && own.workflow.is_none(),
            "`inputs` goes with `workflow`",
            "remove it",
        ),
        ("key", own.key.is_some() && own.signal.is_none(), "`key` goes with `signal`", "remove it"),
        (
            "signal",
            !own.signal.as_deref().is_none_or(is_plain_name),
            "this is not a signal's name",
            "use letters, digits, `-` and `_`",
        ),
        (
            "headers",
            own.headers.iter().any(is_credential),
            "a header with credentials would be recorded",
            "remove it from the list",
        ),
    ];
    let fault = faults.into_iter().find(|(_, applies, ..)| *applies);
    fault.map_or(Ok(()), |(key, _, what, hint)| Err((key, SettingsError::new(what, hint))))
}

fn check_platform(
    platform: Platform,
    own: &PlatformSettings,
) -> Result<(), (&'static str, SettingsError)> {
    let is_web = |url: &String| {
        url::Url::parse(url).is_ok_and(|it| ["http", "https"].contains(&it.scheme()))
    };
    let mut ids = own.allow.iter().chain(own.approvers.iter().flatten()).map(ToString::to_string);
    let is_no_id = |id: &String| match platform {
        Platform::Telegram | Platform::Discord => id.parse::<u64>().is_err(),
        Platform::Signal => id.parse::<u64>().is_ok() && !id.starts_with('+'),
        _ => id == "*",
    };
    if !own.api_url.iter().all(is_web) {
        Err((
            "api_url",
            SettingsError::new("this is not a URL", "begin it with https:// or http://"),
        ))
    } else if let Some(id) = ids.find(is_no_id) {
        let hint = "name each user by their id, in quotes; whoever writes to the bot is told theirs, with a pairing code";
        Err((
            "allow",
            SettingsError::new(format!("`{id}` is not the id of a user of {platform}"), hint),
        ))
    } else {
        Ok(())
    }
}
