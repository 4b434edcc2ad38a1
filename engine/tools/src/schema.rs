//! A tool's schema: made plain enough for every provider, and held against each call.

use std::sync::OnceLock;

use jsonschema::Validator;
use kiroku_schemas::text::clip;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value};

use crate::aliases::Aliases;
use crate::{coercion, portable};

const MAX_COMPLAINTS: usize = 5;
const MAX_SCHEMA_BYTES: usize = 256 << 10;
const MAX_DESCRIPTION_BYTES: usize = 4 << 10;

pub(crate) struct Schema {
    pub(crate) description: String,
    /// What the model is shown.
    pub(crate) offered: Value,
    aliases: Aliases,
    /// What calls are held against, where that is ours.
    strict: Value,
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
        schema.as_object_mut().into_iter().for_each(|root| each_part(root, simplify));
        let mut strict = schema.to_value();
        strict.sort_all_objects();
        let mut offered = strict.clone();
        offered.as_object_mut().into_iter().for_each(|root| each_part(root, drop_the_obvious));
        Self {
            description,
            offered,
            aliases: Aliases::default(),
            strict,
            validator: OnceLock::new(),
        }
    }

    /// Someone else's. Calls are held against it as it is, and the model is shown a plain form of it.
    pub(crate) fn foreign(description: &str, original: &Value) -> Result<Self, String> {
        if original.to_string().len() > MAX_SCHEMA_BYTES {
            return Err(format!("its schema is over {} KiB", MAX_SCHEMA_BYTES >> 10));
        }
        let mut offered = portable::translate(original)?;
        let aliases = Aliases::put_into(&mut offered, original);
        let validator = jsonschema::validator_for(original).map_err(|error| {
            format!("its schema is not valid: {}", clip(&error.to_string(), 200))
        })?;
        let description = clip(description.trim(), MAX_DESCRIPTION_BYTES).into_owned();
        Ok(Self {
            description,
            offered,
            aliases,
            strict: Value::Null,
            validator: Ok(validator).into(),
        })
    }

    pub(crate) fn holds_for(&self, value: &Value) -> bool {
        self.validator.get().and_then(|it| it.as_ref().ok()).is_none_or(|it| it.is_valid(value))
    }

    /// In bytes of a request.
    pub(crate) fn size(&self) -> usize {
        self.description.len() + self.offered.to_string().len()
    }

    /// Arguments as a model wrote them, under the names that the tool knows.
    pub(crate) fn parse(&self, arguments: &str) -> Result<Value, String> {
        let text = if arguments.trim().is_empty() { "{}" } else { arguments };
        let mut value: Value = serde_json::from_str(text).map_err(|error| {
            let fault = if error.is_eof() {
                "were cut off, and so are not valid JSON"
            } else {
                "are not valid JSON"
            };
            format!("its arguments {fault} ({error}). Send the whole call again")
        })?;
        self.aliases.restore(&mut value, &self.offered)?;
        Ok(value)
    }

    /// Parses and validates arguments. An error says how to put them right.
    pub(crate) fn admit(&self, arguments: &str) -> Result<Value, String> {
        let mut value = self.parse(arguments)?;
        let compile = || jsonschema::validator_for(&self.strict).map_err(|error| error.to_string());
        let validator = self.validator.get_or_init(compile).as_ref().map_err(String::clone)?;
        if !validator.is_valid(&value) {
            // Models write null for an argument that they mean to leave out.
            drop_nulls(&mut value);
            coercion::coerce(&mut value, validator);
        }
        coercion::make_whole(&mut value, &self.offered);
        let complaints: Vec<String> = validator
            .iter_errors(&value)
            .take(MAX_COMPLAINTS)
            .map(|error| match error.instance_path().as_str().strip_prefix('/') {
                Some(field) => format!("`{field}`: {}", error.masked_with("the value")),
                None => clip(&error.masked_with("the whole").to_string(), 200).into_owned(),
            })
            .collect();
        if complaints.is_empty() && !value.is_object() {
            Err(format!("its arguments are not a JSON object. {}", self.signature()))
        } else if complaints.is_empty() {
            Ok(value)
        } else {
            Err(format!("{}. {}", complaints.join("; "), self.signature()))
        }
    }

    fn signature(&self) -> String {
        let required = self.offered.get("required").and_then(Value::as_array);
        let properties = self.offered.get("properties").and_then(Value::as_object);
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

/// Every request pays for these, and no model needs telling. A call that breaks one is told.
fn drop_the_obvious(property: &mut Map<String, Value>) {
    property.retain(|keyword, _| {
        !["additionalProperties", "minLength", "minimum"].contains(&keyword.as_str())
    });
}

fn each_part(property: &mut Map<String, Value>, change: fn(&mut Map<String, Value>)) {
    change(property);
    for (keyword, inner) in property {
        match (keyword.as_str(), inner.as_object_mut()) {
            ("items", Some(item)) => each_part(item, change),
            ("properties", Some(all)) => all
                .values_mut()
                .filter_map(Value::as_object_mut)
                .for_each(|it| each_part(it, change)),
            _ => {}
        }
    }
}

/// Also in the objects of a list.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().filter(|field| field.is_array()).for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn one_line(doc_comment: &Value) -> String {
    doc_comment.as_str().unwrap_or_default().replace('\n', " ")
}
