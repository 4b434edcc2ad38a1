//! Answers and outputs that are data.

use kiroku_schemas::text::clip;
use serde_json::Value;

/// It is stored within an event, which must stay within what its reader takes.
const MAX_DEPTH: usize = 32;
const MAX_SCHEMA_BYTES: usize = 256 << 10;
const MAX_COMPLAINTS: usize = 5;

pub(super) fn parse_data(text: &str) -> Result<Value, String> {
    fn depth(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    let value = serde_json::from_str(text).map_err(|error| format!("it is not JSON ({error})"))?;
    if depth(&value) > MAX_DEPTH {
        Err(format!("it is nested more than {MAX_DEPTH} deep"))
    } else {
        Ok(value)
    }
}

/// Models put JSON in a code fence, whatever they are told.
pub fn json_in_answer(answer: &str) -> &str {
    let fenced = || {
        let inside = answer.split_once("```")?.1.rsplit_once("```")?.0;
        Some(inside.trim_start_matches(char::is_alphabetic))
    };
    fenced().filter(|_| parse_data(answer).is_err()).unwrap_or(answer).trim()
}

pub(crate) fn parse_answer(answer: &str) -> Result<Value, String> {
    parse_data(json_in_answer(answer))
}

/// What follows a prompt whose answer must fit `schema`.
pub(crate) fn ask_for(schema: &Value) -> String {
    format!("\n\nAnswer with JSON alone, which fits this schema:\n{schema}")
}

/// A schema from a request.
pub(crate) fn parse_schema(text: &str) -> Result<Value, String> {
    if text.len() > MAX_SCHEMA_BYTES {
        return Err(format!("it is over {} KiB", MAX_SCHEMA_BYTES >> 10));
    }
    let schema = parse_data(text)?;
    jsonschema::validator_for(&schema)
        .map_err(|error| clip(&error.to_string(), 300).into_owned())?;
    Ok(schema)
}

pub(crate) fn validate_answer(schema: &Value, answer: &str) -> Result<(), String> {
    let (validator, value) = (
        jsonschema::validator_for(schema).map_err(|error| error.to_string())?,
        parse_answer(answer)?,
    );
    let complaints = validator.iter_errors(&value).take(MAX_COMPLAINTS).map(|error| {
        let place = Some(error.instance_path().as_str())
            .filter(|it| !it.is_empty())
            .map(|it| format!("at {it}, "));
        clip(&format!("{}{}", place.unwrap_or_default(), error.masked_with("the value")), 300)
            .into_owned()
    });
    complaints.reduce(|all, more| format!("{all}; {more}")).map_or(Ok(()), Err)
}
