//! `config.yaml` and `.env`. Each key that is carried over is taken out, and what stays is listed.

use kiroku_config::{PROVIDERS, SettingsDraft, dotenv_entries, tidy_name};
use kiroku_runtime::read_yaml;
use kiroku_schemas::import::{ImportKind, ImportResult};
use serde_json::{Map, Value, json};

use super::{ADDED, Import, PRESENT, Verdict};

const NAME: &str = "hermes";

/// Their keys, with ours.
const ALIKE: [(&str, &[&str]); 4] = [
    ("/agent/max_turns", &["budget", "steps"]),
    ("/agent/api_max_retries", &["retry", "attempts"]),
    ("/delegation/max_concurrent_children", &["subagents", "width"]),
    ("/delegation/max_spawn_depth", &["subagents", "depth"]),
];

const SERVER_KEYS: [(&str, &str); 12] = [
    ("/command", "command"),
    ("/args", "args"),
    ("/env", "env"),
    ("/cwd", "cwd"),
    ("/url", "url"),
    ("/headers", "headers"),
    ("/enabled", "enabled"),
    ("/timeout", "timeout"),
    ("/connect_timeout", "connect_timeout"),
    ("/idle_timeout_seconds", "idle_seconds"),
    ("/tools/include", "include"),
    ("/tools/exclude", "exclude"),
];

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_blank),
        _ => false,
    }
}

fn take(from: &mut Value, pointer: &str) -> Option<Value> {
    let value = from.pointer_mut(pointer).map(Value::take).filter(|it| !is_blank(it))?;
    // Hermes takes a number in quotes for the number.
    let number =
        value.as_str().and_then(|it| it.parse::<u64>().ok().filter(|n| n.to_string() == it));
    Some(number.map_or(value, Value::from))
}

fn take_text(from: &mut Value, pointer: &str) -> Option<String> {
    take(from, pointer).map(text_of)
}

fn text_of(value: Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn keys_left(value: &Value) -> Vec<&str> {
    let fields = value.as_object().into_iter().flatten();
    fields.filter(|(_, it)| !is_blank(it)).map(|(key, _)| key.as_str()).collect()
}

fn offer(draft: &mut SettingsDraft<'_>, keys: &[&str], value: &Value) -> Verdict {
    match draft.has(keys, value) {
        Some(true) => PRESENT,
        Some(false) => Err("config.toml has another value for it".to_owned()),
        None => draft.set(keys, value).map_err(|error| error.to_string()).and(ADDED),
    }
}

fn offer_variable(draft: &mut SettingsDraft<'_>, name: &str, value: &str) -> Verdict {
    match draft.variable(name) {
        _ if name.starts_with("KIROKU_") => Err("it would change Kiroku's own setup".to_owned()),
        Some(own) if own == value => PRESENT,
        Some(_) => Err(".env has another value for it".to_owned()),
        None => draft.set_variable(name, value).map_err(|error| error.to_string()).and(ADDED),
    }
}

/// With a note on the keys of `rest` that have no counterpart.
fn but_for(verdict: Verdict, rest: &Value) -> Verdict {
    let left = keys_left(rest);
    verdict.map(|(result, _)| {
        (result, left.first().map(|_| format!("without its {}", left.join(", "))))
    })
}

impl Import {
    /// Returns the time zone of its schedules.
    pub(super) fn settings(&mut self, draft: &mut SettingsDraft<'_>) -> Option<String> {
        self.variables(draft);
        let mut yaml: Value = self.read("config.yaml", |text| {
            read_yaml(&text).map_err(|(line, why)| {
                line.map_or(why.clone(), |line| format!("line {line}: {why}"))
            })
        })?;
        self.models(draft, &mut yaml);
        self.executor(draft, &mut yaml);
        for (theirs, ours) in ALIKE {
            if let Some(value) = take(&mut yaml, theirs) {
                self.report(ImportKind::Setting, ours.join("."), offer(draft, ours, &value));
            }
        }
        if let Some(servers) = yaml.get_mut("mcp_servers").and_then(Value::as_object_mut) {
            std::mem::take(servers)
                .into_iter()
                .for_each(|(name, server)| self.server(draft, &name, server));
        }
        let (zone, _) = (take_text(&mut yaml, "/timezone"), take(&mut yaml, "/_config_version"));
        for (section, rest) in
            yaml.as_object().into_iter().flatten().filter(|(_, it)| !is_blank(it))
        {
            let name = match &keys_left(rest)[..] {
                [] => section.clone(),
                [only] => format!("{section}.{only}"),
                several => format!("{section}.{{{}}}", several.join(", ")),
            };
            let why = match section.as_str() {
                "approvals" | "command_allowlist" => {
                    "see `kiroku docs approvals` for the rules here"
                }
                "telegram" | "discord" | "slack" | "matrix" | "signal" | "whatsapp" | "qqbot"
                | "wecom" | "platforms" => {
                    "stop Hermes's gateway first, so that no message is answered twice; then see `kiroku docs gateway`"
                }
                _ => "it has no direct counterpart; see `kiroku docs settings`",
            };
            self.report(ImportKind::Setting, name, Err(why.to_owned()));
        }
        zone
    }

    fn variables(&mut self, draft: &mut SettingsDraft<'_>) {
        let text = self.read(".env", Ok).unwrap_or_default();
        let mut variables = std::collections::BTreeMap::new();
        for entry in dotenv_entries(&text) {
            match entry.variable {
                Some((name, value)) => _ = variables.insert(name, value),
                None => self.report(
                    ImportKind::Variable,
                    format!("line {}", entry.line),
                    Err("it is not `NAME=value`".to_owned()),
                ),
            }
        }
        for (name, value) in variables.into_iter().filter(|(_, value)| !value.is_empty()) {
            let mut verdict = offer_variable(draft, &name, &value);
            // The user's own key must not go to Hermes's servers, and Hermes's must be masked.
            let other = format!("HERMES_{name}");
            if verdict.is_err()
                && let Ok((result, _)) = offer_variable(draft, &other, &value)
            {
                verdict = Ok((result, Some(format!("as {other}, since the name is taken"))));
                self.renamed.insert(name.clone(), other);
            }
            self.report(ImportKind::Variable, name, verdict);
        }
    }

    fn models(&mut self, draft: &mut SettingsDraft<'_>, yaml: &mut Value) {
        let Some(main) = take(yaml, "/model") else { return };
        let others = take(yaml, "/fallback_providers").and_then(|it| it.as_array().cloned());
        let mut fallback = vec![];
        for (number, other) in (2..).zip(others.unwrap_or_default()) {
            let name = format!("{NAME}-{number}");
            fallback.extend(self.model(draft, &name, other, &[]).then_some(name));
        }
        if self.model(draft, NAME, main, &fallback) {
            self.report(ImportKind::Setting, "model", offer(draft, &["model"], &json!(NAME)));
        }
    }

    /// Returns whether there now is such a model.
    fn model(
        &mut self,
        draft: &mut SettingsDraft<'_>,
        name: &str,
        theirs: Value,
        fallback: &[String],
    ) -> bool {
        let mut theirs = if theirs.is_string() { json!({ "default": theirs }) } else { theirs };
        let verdict = model_table(draft, name, &mut theirs, fallback).and_then(|mut table| {
            if let Some(Value::String(key)) = table.get_mut("api_key_env") {
                *key = self.renamed.get(key).unwrap_or(key).clone();
            }
            offer(draft, &["models", name], &table)
        });
        let verdict = but_for(verdict, &theirs);
        let is_there = verdict.is_ok();
        self.report(ImportKind::Setting, format!("models.{name}"), verdict);
        is_there
    }

    fn executor(&mut self, draft: &mut SettingsDraft<'_>, yaml: &mut Value) {
        let Some(backend) = take_text(yaml, "/terminal/backend") else { return };
        let mut key = |name: &str| take_text(yaml, &format!("/terminal/{name}"));
        let table = match backend.as_str() {
            "local" => {
                let note =
                    "commands are confined here, and have no network; see `kiroku docs sandbox`";
                return self.report(
                    ImportKind::Setting,
                    "executors.local",
                    Ok((ImportResult::Present, Some(note.to_owned()))),
                );
            }
            "ssh" => {
                let mut either = |name: &str| {
                    key(name)
                        .or_else(|| draft.variable(&format!("TERMINAL_{}", name.to_uppercase())))
                };
                let user = either("ssh_user").map(|it| it + "@").unwrap_or_default();
                let host = match (either("ssh_host"), either("ssh_port").filter(|it| it != "22")) {
                    (Some(host), Some(port)) => Some(format!("ssh://{user}{host}:{port}")),
                    (host, _) => host.map(|host| user + &host),
                };
                json!({ "kind": "ssh", "host": host })
            }
            kind => {
                json!({ "kind": kind.replace("singularity", "apptainer"), "image": key(&format!("{kind}_image")) })
            }
        };
        let verdict = offer(draft, &["executors", NAME], &table);
        let is_there = verdict.is_ok();
        self.report(ImportKind::Setting, format!("executors.{NAME}"), verdict);
        if is_there {
            self.report(ImportKind::Setting, "executor", offer(draft, &["executor"], &json!(NAME)));
        }
    }

    fn server(&mut self, draft: &mut SettingsDraft<'_>, name: &str, mut theirs: Value) {
        let text = |value| {
            let rename = |text: String, (old, new)| {
                text.replace(&format!("${{{old}}}"), &format!("${{{new}}}"))
            };
            self.renamed.iter().fold(text_of(value), rename)
        };
        let texts = |value| match value {
            Value::String(_) => text(value).into(),
            Value::Array(items) => items.into_iter().map(text).collect(),
            Value::Object(fields) => fields.into_iter().map(|(key, it)| (key, text(it))).collect(),
            other => other,
        };
        let table = SERVER_KEYS
            .iter()
            .filter_map(|(from, to)| Some(((*to).to_owned(), texts(take(&mut theirs, from)?))));
        let (table, name) = (Value::Object(table.collect::<Map<_, _>>()), tidy_name(name));
        let verdict = match take_text(&mut theirs, "/transport").as_deref() {
            Some("sse") => Err("it uses the old HTTP+SSE transport; add its streamable HTTP address with `kiroku mcp add`".to_owned()),
            _ => but_for(offer(draft, &["mcp", &name], &table), &theirs),
        };
        self.report(ImportKind::Setting, format!("mcp.{name}"), verdict);
    }
}

fn model_table(
    draft: &mut SettingsDraft<'_>,
    name: &str,
    theirs: &mut Value,
    fallback: &[String],
) -> Result<Value, String> {
    let id =
        take_text(theirs, "/default").or(take_text(theirs, "/model")).ok_or("it names no model")?;
    let (provider, own_url) =
        (take_text(theirs, "/provider").filter(|it| it != "auto"), take_text(theirs, "/base_url"));
    // That is where Hermes goes when it is told nothing.
    let provider =
        provider.unwrap_or(if own_url.is_some() { "custom" } else { "openrouter" }.to_owned());
    let is_at =
        |url: &str| own_url.as_ref().is_some_and(|own| url.starts_with(own.trim_end_matches('/')));
    // Hermes's name for a server that needs no key says nothing of where that is.
    let mut hosted = PROVIDERS.iter().filter(|it| it.api_key_env.is_some());
    let known = hosted.find(|it| it.prefix == provider || is_at(it.base_url));
    let url = known
        .map(|it| it.base_url)
        .filter(|url| own_url.is_none() || is_at(url))
        .or(own_url.as_deref());
    let url = url.ok_or_else(|| {
        format!(
            "the provider `{provider}` is not known here; describe it as `kiroku docs models` shows"
        )
    })?;
    let key = match take_text(theirs, "/api_key") {
        Some(ref key)
            if let Some(variable) = key.strip_prefix("${").and_then(|it| it.strip_suffix('}')) =>
        {
            Some(variable.to_owned())
        }
        Some(key) => {
            let variable = format!("{}_API_KEY", name.to_uppercase().replace('-', "_"));
            offer_variable(draft, &variable, &key)?;
            Some(variable)
        }
        None => known.and_then(|it| it.api_key_env).map(str::to_owned),
    };
    Ok(json!({
        "api": known.map(|it| it.api).unwrap_or_default(),
        "base_url": url,
        "id": id,
        "api_key_env": key,
        "context_window": take(theirs, "/context_length"),
        "fallback": fallback.first().map(|_| fallback),
    }))
}
