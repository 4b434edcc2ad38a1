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

fn other_meaning(value: &Value) -> Option<Value> {
    match value {
        Value::String(text) if text == "True" || text == "False" => Some((text == "True").into()),
        Value::String(text) => serde_json::from_str(text).ok(),
        // 1.10 would come out as 1.1.
        Value::Number(number) if !number.is_f64() => Some(number.to_string().into()),
        _ => None,
    }
}
