//! Answers and outputs that are data.

use kiroku_schemas::text::clip;
use serde_json::Value;

/// It is stored within an event, which must stay within what its reader takes.
const MAX_DEPTH: usize = 32;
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
pub(crate) fn parse_answer(answer: &str) -> Result<Value, String> {
    let fenced = || {
        Some(
            answer
                .split_once("```")?
                .1
                .rsplit_once("```")?
                .0
                .trim_start_matches(char::is_alphabetic),
        )
    };
    parse_data(answer).or_else(|why| fenced().map_or(Err(why), parse_data))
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
