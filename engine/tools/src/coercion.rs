//! Arguments of the wrong JSON type, such as `"2"` for 2, where the schema leaves them one meaning.

use jsonschema::Validator;
use jsonschema::error::ValidationErrorKind;
use serde_json::Value;

/// A list that came as text may hold more such values.
const ROUNDS: usize = 3;
const MAX_PLACES: usize = 100;

pub(crate) fn coerce(arguments: &mut Value, validator: &Validator) {
    for _ in 0..ROUNDS {
        let misfit = |error: jsonschema::ValidationError<'_>| {
            let is_of_type = matches!(
                error.kind(),
                ValidationErrorKind::Type { .. } | ValidationErrorKind::AnyOf { .. }
            );
            is_of_type.then(|| error.instance_path().as_str().to_owned())
        };
        let places: Vec<_> = validator.iter_errors(arguments).filter_map(misfit).collect();
        for place in places.into_iter().take(MAX_PLACES) {
            let Some(slot) = arguments.pointer_mut(&place) else { continue };
            let Some(other) = other_meaning(slot) else { continue };
            let written = std::mem::replace(slot, other);
            let is_no_better =
                validator.iter_errors(arguments).any(|it| it.instance_path().as_str() == place);
            if let Some(slot) = arguments.pointer_mut(&place).filter(|_| is_no_better) {
                *slot = written;
            }
        }
    }
}

/// To a schema `2.0` is an integer, and to the program that takes it, it is not.
pub(crate) fn make_whole(arguments: &mut Value, schema: &Value) {
    for (name, value) in arguments.as_object_mut().into_iter().flatten() {
        let kind = schema.get("properties").and_then(|it| it.get(name)?.get("type")?.as_str());
        let number = value.as_f64().filter(|_| value.is_f64() && kind == Some("integer"));
        if let Some(whole) = number.and_then(|it| it.to_string().parse::<i64>().ok()) {
            *value = whole.into();
        }
    }
}

fn other_meaning(value: &Value) -> Option<Value> {
    match value {
        Value::String(text) if text == "True" || text == "False" => Some((text == "True").into()),
        Value::String(text) => serde_json::from_str(text).ok(),
        // 1.10 would come out as 1.1.
        Value::Number(number) if !number.is_f64() => Some(number.to_string().into()),
        _ => None,
    }
}
