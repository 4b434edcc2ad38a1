//! A tool's schema: made plain enough for every provider, and held against each call.

use std::sync::OnceLock;

use jsonschema::Validator;
use kiroku_schemas::text::clip;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value};

const MAX_COMPLAINTS: usize = 5;

pub(crate) struct Schema {
    pub(crate) description: String,
    pub(crate) json: Value,
    /// Compiled at the first call, to keep start-up short.
    validator: OnceLock<Result<Validator, String>>,
}

impl Schema {
    pub(crate) fn of<Arguments: JsonSchema>() -> Self {
        let settings = SchemaSettings::draft07().with(|settings| {
            settings.inline_subschemas = true;
            settings.meta_schema = None;
        });
        let mut schema = settings.into_generator().into_root_schema_for::<Arguments>();
        schema.remove("title");
        let description = schema.remove("description").as_ref().map(one_line).unwrap_or_default();
        let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
        properties
            .into_iter()
            .flat_map(Map::values_mut)
            .filter_map(Value::as_object_mut)
            .for_each(simplify);
        let mut json = schema.to_value();
        json.sort_all_objects();
        Self { description, json, validator: OnceLock::new() }
    }

    /// Parses and validates arguments as a model wrote them. An error says how to put them right.
    pub(crate) fn admit(&self, arguments: &str) -> Result<Value, String> {
        let text = if arguments.trim().is_empty() { "{}" } else { arguments };
        let mut value: Value = serde_json::from_str(text).map_err(|error| {
            let fault = if error.is_eof() {
                "were cut off, and so are not valid JSON"
            } else {
                "are not valid JSON"
            };
            format!("its arguments {fault} ({error}). Send the whole call again")
        })?;
        // Models write null for an argument that they mean to leave out.
        if let Some(fields) = value.as_object_mut() {
            fields.retain(|_, field| !field.is_null());
        }
        let compile = || jsonschema::validator_for(&self.json).map_err(|error| error.to_string());
        let validator = self.validator.get_or_init(compile).as_ref().map_err(String::clone)?;
        let complaints: Vec<String> = validator
            .iter_errors(&value)
            .take(MAX_COMPLAINTS)
            .map(|error| match error.instance_path().as_str().strip_prefix('/') {
                Some(field) => format!("`{field}`: {}", error.masked_with("the value")),
                None => clip(&error.masked_with("the whole").to_string(), 200).into_owned(),
            })
            .collect();
        if complaints.is_empty() {
            Ok(value)
        } else {
            Err(format!("{}. {}", complaints.join("; "), self.signature()))
        }
    }

    fn signature(&self) -> String {
        let required = self.json.get("required").and_then(Value::as_array);
        let properties = self.json.get("properties").and_then(Value::as_object);
        let describe = |(name, property): (&String, &Value)| {
            let kind = property.get("type").and_then(Value::as_str).unwrap_or("any");
            let needed = required.is_some_and(|names| names.iter().any(|it| it == name));
            format!("{name} ({kind}{})", if needed { ", required" } else { "" })
        };
        format!(
            "It takes {}",
            properties.into_iter().flatten().map(describe).collect::<Vec<_>>().join(", ")
        )
    }
}

/// Some providers refuse a list of types, and formats such as `uint32`.
fn simplify(property: &mut Map<String, Value>) {
    property.remove("format");
    if let Some(kind) = property.get_mut("type")
        && let Some(first) = kind.get(0).cloned()
    {
        *kind = first;
    }
    if let Some(description) = property.get_mut("description") {
        *description = one_line(description).into();
    }
}

fn one_line(doc_comment: &Value) -> String {
    doc_comment.as_str().unwrap_or_default().replace('\n', " ")
}
