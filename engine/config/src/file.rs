//! Reads `config.toml`, and finds the line of whatever is wrong with it.

use kiroku_schemas::events::HookPoint;
use kiroku_schemas::is_plain_name;
use kiroku_schemas::plugin::Manifest;
use kiroku_schemas::settings::Retention;
use kiroku_schemas::settings::{Settings, SideModels, TeamSettings};
use kiroku_schemas::text::head;
use toml::de::{DeTable, DeValue};

use crate::{Home, SettingsError, executors, mcp, models, suggest};

const PLAIN_NAME: &str = "use up to 64 letters, digits, `-`, `_` and `.`";

/// Paths in the result are absolute.
pub(crate) fn parse(text: &str, home: &Home) -> Result<Settings, SettingsError> {
    let (table, mut settings) = read(text)?;
    check(&mut settings, &table, home).map_err(|(keys, error)| {
        error.on_line(offset_of(&table, &keys).map(|at| line_at(text, at)))
    })?;
    Ok(settings)
}

pub fn parse_manifest(text: &str) -> Result<Manifest, String> {
    read(text).map(|(_, manifest)| manifest).map_err(|error| {
        let line = error.line.map(|line| format!("line {line}: ")).unwrap_or_default();
        format!("{line}{error}; {}", error.hint.replace("settings.md", "plugins.md"))
    })
}

/// The points at which a manifest that cannot be parsed seems to have a required hook. Any word may be misspelt.
pub fn guarded_points(text: &str) -> Vec<HookPoint> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let text = lines.collect::<Vec<_>>().join(" ").to_lowercase().replace('=', " = ");
    // A bracket stays, since a tool's schema has `required = [`.
    let is_gap = |it: char| !it.is_alphanumeric() && !"_-=[".contains(it);
    let words: Vec<_> = text.split(is_gap).filter(|it| !it.is_empty()).collect();
    let is_like = |word: &str, meant| strsim::damerau_levenshtein(word, meant) <= 2;
    let is_required = |words: &[&str]| match words {
        [key, "=", value, ..] => {
            is_like(key, "required") && !value.starts_with('[') && !is_like(value, "false")
        }
        [key, "true", ..] => is_like(key, "required"),
        _ => false,
    };
    if !words.windows(3).chain(words.windows(2)).any(is_required) {
        return vec![];
    }
    let points =
        [(HookPoint::BeforeTool, "before_tool"), (HookPoint::GatewayMessage, "gateway_message")];
    let is_named = |name| words.iter().any(|word| is_like(word, name));
    let names_none = !points.iter().any(|it| is_named(it.1));
    points.into_iter().filter(|it| names_none || is_named(it.1)).map(|it| it.0).collect()
}

fn line_at(text: &str, offset: usize) -> usize {
    head(text, offset).matches('\n').count() + 1
}

fn read<T: serde::de::DeserializeOwned>(text: &str) -> Result<(DeTable<'_>, T), SettingsError> {
    let placed = |error: SettingsError, cause: &toml::de::Error| {
        error.on_line(cause.span().map(|span| line_at(text, span.start)))
    };
    let table = DeTable::parse(text).map_err(|error| {
        let hint = "a line is `key = value` or `[table]`, each once, and text goes in straight quotes: model = \"main\"";
        placed(SettingsError::new(error.message(), hint), &error)
    })?;
    let value = toml::from_str(text).map_err(|error| placed(explain(error.message()), &error))?;
    Ok((table.into_inner(), value))
}

/// Serde says "unknown field `x`, expected one of `a`, `b`", which is all that a suggestion needs.
fn explain(message: &str) -> SettingsError {
    let mut quoted = message.split('`').skip(1).step_by(2);
    match (message.split(" `").next(), quoted.next()) {
        (Some("unknown field"), Some(key)) => {
            SettingsError::new(format!("unknown key `{key}`"), suggest(key, quoted))
        }
        (Some("unknown variant"), Some(value)) => {
            SettingsError::new(format!("unknown value `{value}`"), suggest(value, quoted))
        }
        _ => {
            let plain = [
                ("a nonzero u32", "a whole number above 0"),
                ("a nonzero u64", "a whole number above 0"),
                ("u8", "a whole number"),
                ("u32", "a whole number"),
                ("u64", "a whole number"),
                ("f64", "a number"),
                ("a sequence", "a list in [brackets]"),
                ("a boolean", "true or false"),
            ];
            let reworded = plain.iter().find_map(|(jargon, words)| {
                Some(format!("{}{words}", message.strip_suffix(jargon)?))
            });
            let hint = match message.starts_with("invalid type") || message.contains("texts") {
                true => {
                    "text goes in quotes; numbers, true and false do not. `kiroku docs settings` describes every key"
                }
                false => "`kiroku docs settings` describes every key",
            };
            SettingsError::new(reworded.unwrap_or_else(|| message.to_owned()), hint)
        }
    }
}

/// Where the deepest of `keys` that the file has is written.
fn offset_of(table: &DeTable<'_>, keys: &[String]) -> Option<usize> {
    let (first, rest) = keys.split_first()?;
    let (key, value) = table.iter().find(|(key, _)| key.get_ref() == first)?;
    let deeper =
        if let DeValue::Table(inner) = value.get_ref() { offset_of(inner, rest) } else { None };
    deeper.or(Some(key.span().start))
}

fn find<'a, 'i>(table: &'a DeTable<'i>, keys: &[&str]) -> Option<&'a DeValue<'i>> {
    let (first, rest) = keys.split_first()?;
    match table.iter().find(|(key, _)| key.get_ref() == first)?.1.get_ref() {
        DeValue::Table(inner) if !rest.is_empty() => find(inner, rest),
        value => rest.is_empty().then_some(value),
    }
}

/// An error comes with the key that it is about.
fn check_team(
    settings: &Settings,
    name: &str,
    team: &TeamSettings,
) -> Result<(), (&'static str, SettingsError)> {
    if !is_plain_name(name) {
        return Err(("", SettingsError::new("this is not a name for a team", PLAIN_NAME)));
    }
    for (key, names) in [("executors", &team.executors), ("models", &team.models)] {
        if names.as_ref().is_some_and(Vec::is_empty) {
            let hint = "name at least one, or remove the line for the server's default";
            return Err((key, SettingsError::new(format!("`{key}` is empty"), hint)));
        }
    }
    for executor in team.executors.iter().flatten() {
        crate::executor(settings, executor).map_err(|error| ("executors", error))?;
    }
    let mut models = team.models.iter().flatten();
    models.try_for_each(|it| models::check_name(settings, it)).map_err(|error| ("models", error))
}

/// What types cannot say. An error comes with the keys that lead to it.
fn check(
    settings: &mut Settings,
    table: &DeTable<'_>,
    home: &Home,
) -> Result<(), (Vec<String>, SettingsError)> {
    let at =
        |keys: &[&str], error| Err((keys.iter().map(|key| (*key).to_owned()).collect(), error));
    for (name, model) in &settings.models {
        if let Err((key, error)) = models::check_table(settings, name, model) {
            return at(&["models", name, key], error);
        }
    }
    let SideModels { summary, vision, subagent, review } = &settings.side_models;
    for (key, name) in
        [("summary", summary), ("vision", vision), ("subagent", subagent), ("review", review)]
    {
        let check = if matches!(key, "subagent" | "review") {
            models::check_name
        } else {
            models::check_member
        };
        if let Some(Err(error)) = name.as_deref().map(|name| check(settings, name)) {
            return at(&["side_models", key], error);
        }
    }
    let bounded = [
        (["compression", "percent"], settings.compression.percent, 30..=100),
        (["subagents", "depth"], settings.subagents.depth, 0..=5),
        (["subagents", "width"], settings.subagents.width, 1..=32),
    ];
    if let Some((keys, _, range)) = bounded.iter().find(|(_, value, range)| !range.contains(value))
    {
        let hint = format!("choose a number from {} to {}", range.start(), range.end());
        return at(keys, SettingsError::new(format!("`{}` is out of range", keys.join(".")), hint));
    }
    for model in settings.models.values_mut() {
        model.script = model
            .script
            .as_deref()
            .and_then(|path| home.expand(path))
            .map(|path| home.root().join(path));
    }
    for (name, executor) in &mut settings.executors {
        if !is_plain_name(name) {
            return at(
                &["executors", name],
                SettingsError::new("this is not a name for an executor", PLAIN_NAME),
            );
        }
        let is_written = |key: &str| find(table, &["executors", name, key]).is_some();
        if let Err((key, error)) = executors::check(name, executor, is_written, home) {
            return at(&["executors", name, key], error);
        }
    }
    for (name, server) in &mut settings.mcp {
        if let Err((key, error)) = mcp::check(name, server, home) {
            return at(&["mcp", name, key], error);
        }
    }
    crate::gateway::check(settings, home)?;
    crate::network::check(settings, home)?;
    for (name, team) in &settings.teams {
        if let Err((key, error)) = check_team(settings, name, team) {
            return at(&["teams", name, key], error);
        }
    }
    let server = &mut settings.server;
    for (key, path) in
        [("tls_certificate", &mut server.tls_certificate), ("tls_key", &mut server.tls_key)]
    {
        if let Some(Err(error)) = path.as_mut().map(|it| home.settle(it)) {
            return at(&["server", key], error);
        }
    }
    if let Some(Err(error)) = settings.mcp_server.workspace.as_mut().map(|it| home.settle(it)) {
        return at(&["mcp_server", "workspace"], error);
    }
    if let Some(Err(error)) =
        settings.model.as_deref().map(|name| models::check_name(settings, name))
    {
        return at(&["model"], error);
    }
    if let Some(Err(error)) =
        settings.executor.as_deref().map(|name| crate::executor(settings, name))
    {
        return at(&["executor"], error);
    }
    if settings.node.machine.as_deref().is_some_and(|name| !is_plain_name(name)) {
        return at(
            &["node", "machine"],
            SettingsError::new("this is not a name for a machine", PLAIN_NAME),
        );
    }
    let days = [
        ("learning", "stale_days", settings.learning.stale_days),
        ("learning", "archive_days", settings.learning.archive_days),
        ("retention", "days", settings.retention.days.unwrap_or(f64::INFINITY)),
    ];
    if let Some((table, key, _)) = days.iter().find(|(.., days)| days.is_nan() || *days <= 0.0) {
        return at(
            &[table, key],
            SettingsError::new(format!("`{table}.{key}` must be above 0"), "for never, write inf"),
        );
    }
    let Retention { days, facts_days } = settings.retention;
    if facts_days.is_some_and(|facts_days| !days.is_some_and(|days| days <= facts_days)) {
        let problem = "facts cannot go before the content does";
        let way_out = "set `retention.days` too, to `retention.facts_days` or less";
        return at(&["retention", "facts_days"], SettingsError::new(problem, way_out));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;

    fn parse(text: &str) -> Result<Settings, SettingsError> {
        super::parse(
            text,
            &Home::locate(&[("HOME".to_owned(), "/home/zoë b".to_owned())].into()).unwrap(),
        )
    }

    #[test]
    fn every_mistake_gets_its_line_and_a_way_out() {
        let cases = [
            ("\nmodle = 'x'", 2, "unknown key `modle`", "did you mean `model`?"),
            ("[budget]\nstep = 3", 2, "unknown key `step`", "did you mean `steps`?"),
            ("[budget]\n\nzzz = 3", 3, "unknown key `zzz`", "`steps`, `tokens`"),
            ("[budget]\nsteps = 0", 2, "a whole number above 0", "`kiroku docs settings`"),
            ("[budget]\nsteps = \"9\"", 2, "a whole number above 0", "numbers"),
            ("# é語\nmodel = “main”", 2, "", "straight quotes"),
            (
                "[models.m]\napi = 'openai'",
                2,
                "unknown value `openai`",
                "did you mean `openai-chat`?",
            ),
            (
                "[models.m]\napi_key = 'sk-1'",
                2,
                "unknown key `api_key`",
                "did you mean `api_key_env`?",
            ),
            ("[models.m]\napi_key_env = 'sk-1'", 2, "not its value", ""),
            ("[models.m]\nbase_url = 'localhost:80'", 2, "expected a URL", ""),
            ("\n[models.m]\nid = 'x'", 2, "has no `base_url`", "add base_url"),
            ("[models.m]\napi = 'scripted'\nparams.stream = false", 3, "Kiroku's to set", "remove"),
            (
                "\nmodel = 'mian'\n[models.main]\napi = 'scripted'",
                2,
                "no model named `mian`",
                "`main`",
            ),
            ("executor = 'box'", 1, "no executor named `box`", "`local`"),
            ("[executors.local]\nread = ['notes']", 2, "not absolute", "~/"),
            (
                "[executors.box]\nimage = 'x'",
                2,
                "of kind local takes no `image`",
                "kind = \"docker\"",
            ),
            ("[executors.box]\nkind = 'ssh'\nhost = 'h'\ncpus = 1", 4, "takes no `cpus`", "docker"),
            ("\n[executors.box]\nkind = 'docker'", 2, "has no `image`", "add image ="),
            (
                "[executors.box]\nkind = 'ssh'\nhost = '-oProxyCommand=x'",
                3,
                "not a host",
                "user@host",
            ),
            ("[executors.box]\nkind = 'modal'\ncpus = nan", 3, "above 0", "0.5"),
            ("[executors.box]\nkind = 'dokcer'", 2, "unknown value", "`docker`"),
            ("\n[mcp.time]\nargs = []", 2, "needs a `command` or a `url`", "command ="),
            ("[mcp.a__b]\ncommand = 'x'", 1, "not a name for an MCP server", "`__`"),
            ("[mcp.a]\ncommand = 'x'\nheaders.A = 'b'", 3, "takes no `headers`", "remove"),
            ("[mcp.a]\ncommand = 'x'\nenv.PORT = 80", 3, "a table of names and texts", "quotes"),
            ("[executors.local]\nread = '/notes'", 2, "a list in [brackets]", ""),
        ];
        for (text, line, message, hint) in cases {
            let error = parse(text).unwrap_err();
            assert!(
                error.line == Some(line)
                    && error.message.contains(message)
                    && error.hint.contains(hint),
                "{text}: {error:?}"
            );
            assert!(!error.message.contains("sk-1"));
        }
    }

    #[test]
    fn paths_are_made_absolute() {
        let settings = parse(
            "executors.local.read = ['~/café']\nmodels.m = { api = 'scripted', script = 's.json' }",
        )
        .unwrap();
        assert_eq!(settings.executors["local"].read, [PathBuf::from("/home/zoë b/café")]);
        assert_eq!(settings.models["m"].script, Some("/home/zoë b/.kiroku/s.json".into()));
    }
}
