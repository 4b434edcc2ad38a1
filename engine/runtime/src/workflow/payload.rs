//! A webhook's filter and templates, over the request that has come.

use std::collections::BTreeMap;

use kiroku_schemas::settings::WebhookSettings;
use kiroku_schemas::text::clip;
use serde_json::json;

use super::Scope;
use super::answer::parse_data;
use super::names::{Form, names_in};

const NAMES: [&str; 3] = ["payload", "headers", "event"];

pub struct Payload(Scope);

impl Payload {
    /// A body that is JSON is data, and any other is text.
    pub fn new(body: &str, headers: &BTreeMap<String, String>, event: Option<&str>) -> Self {
        let payload =
            parse_data(body.trim_start_matches('\u{feff}')).unwrap_or_else(|_| body.into());
        Self(Scope::of_names(
            json!({ "payload": payload, "headers": headers, "event": event.unwrap_or_default() }),
        ))
    }

    /// Senders leave out what does not apply, so here a field that is not there is just false.
    pub fn passes(&self, filter: &str) -> Result<bool, String> {
        self.0
            .holds_leniently(filter)
            .map_err(|why| format!("the webhook's `filter` cannot be worked out: {why}"))
    }

    pub fn fill(&self, key: &str, template: &str) -> Result<String, String> {
        self.0
            .render(template)
            .map_err(|why| format!("the webhook's `{key}` cannot be filled in: {why}"))
    }

    /// Finds what would be wrong with any request.
    pub fn check(settings: &WebhookSettings) -> Result<(), String> {
        let templates = settings
            .key
            .iter()
            .map(|it| ("key", it))
            .chain(settings.inputs.values().map(|it| ("inputs", it)));
        let all = templates
            .map(|(key, it)| (key, it, Form::Template))
            .chain(settings.filter.iter().map(|it| ("filter", it, Form::Expression)));
        for (key, text, form) in all {
            let names = names_in(text, form).map_err(|why| format!("in `{key}`, {why}"))?;
            let is_listed =
                |name: &&str| settings.headers.iter().any(|it| it.to_lowercase() == *name);
            if let Some(name) =
                names.iter().filter_map(|it| it.strip_prefix("headers.")).find(|it| !is_listed(it))
            {
                return Err(format!(
                    "in `{key}`, there is no header `{}`; list it in `headers`, and name it in lower case",
                    clip(name, 80)
                ));
            }
            if let Some(root) =
                names.iter().filter_map(|it| it.split('.').next()).find(|it| !NAMES.contains(it))
            {
                return Err(format!(
                    "in `{key}`, there is no `{}`; {}",
                    clip(root, 80),
                    kiroku_config::suggest(root, NAMES)
                ));
            }
        }
        Ok(())
    }
}
