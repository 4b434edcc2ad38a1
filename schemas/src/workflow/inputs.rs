//! What a workflow is given.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::texts::Scalar;
use crate::events::is_default;
use crate::text::clip;

/// Texts that say no, and those that say yes.
pub const FALSE_WORDS: [&str; 5] = ["", "0", "false", "no", "off"];
pub const TRUE_WORDS: [&str; 4] = ["1", "on", "true", "yes"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Input {
    #[serde(rename = "type")]
    pub kind: InputType,
    /// Without one, it must be given.
    #[schemars(with = "Option<Scalar>")]
    pub default: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub description: Option<String>,
    /// The only values that it takes.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<Scalar>")]
    pub options: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum InputType {
    #[default]
    String,
    Integer,
    Number,
    Boolean,
    Json,
}

impl Input {
    /// A value as templates see it, or else what is wrong with it.
    pub fn value_of(&self, text: &str) -> Result<Value, String> {
        let word = text.trim().to_lowercase();
        let (value, wanted) = match self.kind {
            _ if !self.options.is_empty() && !self.options.iter().any(|it| it == text) => {
                (None, format!("one of {}", self.options.join(", ")))
            }
            InputType::String => return Ok(text.into()),
            InputType::Integer => {
                (word.parse::<i64>().ok().map(Value::from), "a whole number".to_owned())
            }
            InputType::Number => {
                let fraction =
                    || Some(Value::from(word.parse::<f64>().ok().filter(|it| it.is_finite())?));
                (word.parse::<i64>().ok().map(Value::from).or_else(fraction), "a number".to_owned())
            }
            InputType::Boolean => {
                let is_true = TRUE_WORDS.contains(&&*word);
                let is_clear = is_true || (FALSE_WORDS.contains(&&*word) && !word.is_empty());
                (is_clear.then_some(is_true.into()), "true or false".to_owned())
            }
            InputType::Json => (serde_json::from_str(text).ok(), "JSON".to_owned()),
        };
        value.ok_or_else(|| format!("`{}` is not {}", clip(text, 80), clip(&wanted, 300)))
    }
}

/// An input as a file has it: in full, or just by its default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declared(pub Input);

impl From<Option<String>> for Declared {
    fn from(default: Option<String>) -> Self {
        Self(Input { default, ..Input::default() })
    }
}

impl Serialize for Declared {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self == self.0.default.clone().into() {
            true => self.0.default.serialize(serializer),
            false => self.0.serialize(serializer),
        }
    }
}

macro_rules! defaults {
    ($($visit:ident($Value:ty)),+) => {$(
        fn $visit<E>(self, value: $Value) -> Result<Declared, E> {
            Ok(Some(value.to_string()).into())
        }
    )+};
}

impl<'de> Deserialize<'de> for Declared {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = Declared;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a default, or the keys `type`, `default`, `description` and `options`")
            }

            defaults!(
                visit_str(&str),
                visit_bool(bool),
                visit_i64(i64),
                visit_u64(u64),
                visit_i128(i128),
                visit_u128(u128),
                visit_f64(f64)
            );

            fn visit_unit<E>(self) -> Result<Declared, E> {
                Ok(None.into())
            }

            fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<Declared, A::Error> {
                Input::deserialize(MapAccessDeserializer::new(keys)).map(Declared)
            }
        }

        deserializer.deserialize_any(Either)
    }
}

impl JsonSchema for Declared {
    fn schema_name() -> Cow<'static, str> {
        "DeclaredInput".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<Option<Scalar>>(), generator.subschema_for::<Input>()] })
    }
}

/// In a request, a value that is no text stands for its JSON.
pub fn given_inputs<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let as_text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let given = BTreeMap::<String, Value>::deserialize(deserializer)?.into_iter();
    Ok(given.filter(|(_, it)| !it.is_null()).map(|(name, it)| (name, as_text(it))).collect())
}
