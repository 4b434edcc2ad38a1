//! The manual's pages of commands, settings and routes are made from the code. `UPDATE_SCHEMAS=1 tests/run` writes them again.

#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "it is all tests")]

use std::collections::BTreeMap;

use serde_json::Value;

fn keep_current(page: &str, title: &str, body: &str) {
    let path = format!("{}/docs/reference-{page}.md", env!("CARGO_MANIFEST_DIR"));
    let text = format!("# {title}\n\nThis page is generated from the code. {}\n", body.trim_end());
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    assert!(
        std::fs::read_to_string(&path).unwrap() == text,
        "{path} is out of date; run `UPDATE_SCHEMAS=1 tests/run`"
    );
}

fn cell(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|")
}

fn commands(parent: &mut clap::Command, above: &str) -> String {
    let mut text = String::new();
    for command in
        parent.get_subcommands_mut().filter(|it| it.get_name() != "help" && !it.is_hide_set())
    {
        let name = format!("{above} {}", command.get_name());
        let hide_shared = |it: clap::Arg| match it.is_global_set() || it.get_id() == "help" {
            true => it.hide(true),
            false => it,
        };
        let help = command.clone().mut_args(hide_shared).render_help().to_string();
        let lines: Vec<_> = help.trim_end().lines().map(str::trim_end).collect();
        text += &format!(
            "\n## {name}\n\n```text\n{}\n```\n{}",
            lines.join("\n"),
            commands(command, &name)
        );
    }
    text
}

#[test]
fn the_commands_are_current() {
    let mut kiroku = crate::cli::command();
    kiroku.build();
    let intro = "Every command also takes `--json` and `--server URL`. [Using the command line](commands.md) has exit statuses and JSON.\n";
    keep_current(
        "commands",
        "All commands and flags",
        &(intro.to_owned() + &commands(&mut kiroku, "kiroku")),
    );
}

struct Settings<'a> {
    schema: &'a Value,
    /// Each kind of table is spelled out once, under its first name.
    seen: BTreeMap<String, String>,
    rows: String,
}

impl<'a> Settings<'a> {
    /// The schema that this one stands for, with its name if it has one.
    fn resolved(&self, schema: &'a Value) -> (&'a Value, Option<&'a str>) {
        let optional =
            schema["anyOf"].as_array().filter(|it| it.len() == 2 && it[1]["type"] == "null");
        let schema = optional.map_or(schema, |it| &it[0]);
        let name = schema["$ref"].as_str().and_then(|it| it.rsplit('/').next());
        (name.map_or(schema, |it| &self.schema["$defs"][it]), name)
    }

    fn kind(&self, schema: &'a Value) -> String {
        let schema = self.resolved(schema).0;
        let choices = ["enum", "oneOf", "anyOf"].into_iter().find_map(|it| schema[it].as_array());
        match (schema["type"].as_str().or(schema["type"][0].as_str()), choices) {
            _ if let Some(word) = schema.as_str().or(schema["const"].as_str()) => {
                format!("`{word}`")
            }
            (_, Some(all)) => all
                .iter()
                .filter(|it| !it.is_null())
                .map(|it| self.kind(it))
                .collect::<Vec<_>>()
                .join(", "),
            (Some("array"), _) => "list".to_owned(),
            (Some("object"), _) => "table".to_owned(),
            (Some("string"), _) => "text".to_owned(),
            (kind, _) => kind.unwrap_or("any").to_owned(),
        }
    }

    fn add(&mut self, key: &str, own: &'a Value) {
        let (schema, name) = self.resolved(own);
        let about = cell(
            own["description"].as_str().or(schema["description"].as_str()).unwrap_or_default(),
        );
        if let Some(first) = name.and_then(|it| self.seen.get(it)) {
            self.rows += &format!("| `{key}` | as `{first}` | | {about} |\n");
        } else if let Some(keys) = schema["properties"].as_object() {
            self.seen.extend(name.map(|it| (it.to_owned(), key.to_owned())));
            keys.iter().for_each(|(inner, it)| {
                self.add(format!("{key}.{inner}").trim_start_matches('.'), it)
            });
        } else if self.resolved(&schema["additionalProperties"]).0["properties"].is_object() {
            self.add(&format!("{key}.NAME"), &schema["additionalProperties"]);
        } else {
            let default =
                Some(&own["default"]).filter(|it| !it.is_null()).map(|it| format!("`{it}`"));
            self.rows += &format!(
                "| `{key}` | {} | {} | {about} |\n",
                self.kind(own),
                default.unwrap_or_default()
            );
        }
    }
}

#[test]
fn the_settings_are_current() {
    let schema = kiroku_schemas::json_schema::all()
        .into_iter()
        .find(|it| it.0 == "settings.json")
        .unwrap()
        .1;
    let rows = "[Settings](settings.md) has an example file, and the variables.\n\n| key | takes | default | |\n|---|---|---|---|\n";
    let mut settings =
        Settings { schema: schema.as_value(), seen: BTreeMap::new(), rows: rows.to_owned() };
    settings.add("", schema.as_value());
    keep_current("settings", "All settings", &settings.rows);
}

#[test]
fn the_routes_are_current() {
    let mut text = "`GET /openapi.json` has each parameter and body, and [the server](server.md#routes) the errors and streams. \
        A role is the least that a [token](teams.md#roles) needs.\n\n| route | role | |\n|---|---|---|\n".to_owned();
    let document = crate::http::openapi::document();
    for (path, methods) in document["paths"].as_object().unwrap().iter().collect::<BTreeMap<_, _>>()
    {
        for (method, operation) in methods.as_object().unwrap() {
            let role = operation["security"][0]["token"][0].as_str().unwrap_or("none");
            text += &format!(
                "| `{} {path}` | {role} | {} |\n",
                method.to_uppercase(),
                cell(operation["summary"].as_str().unwrap())
            );
        }
    }
    keep_current("routes", "All HTTP routes", &text);
}
