//! Anyone's JSON Schema in the few keywords that every provider takes, since one that a provider
//! refuses would fail every request. What is dropped still holds when a call is checked.

use kiroku_schemas::text::clip;
use serde_json::{Map, Value, json};

type Object = Map<String, Value>;

/// Below this, and within a schema that refers to itself, the model is told only a value's type.
const MAX_DEPTH: usize = 8;
const MAX_NODES: usize = 2000;
const MAX_REFERENCES: usize = 32;
const MAX_NOTE_BYTES: usize = 1000;

const NUMERIC: [&str; 6] = ["maxItems", "maxLength", "maximum", "minItems", "minLength", "minimum"];
const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];

pub(crate) fn translate(schema: &Value) -> Result<Value, String> {
    let mut translator = Translator { root: schema, nodes: 0 };
    let mut top = translator.flatten(schema, 0)?;
    // At the top no provider takes alternatives, so it gets the properties of them all.
    for alternative in alternatives(&mut top) {
        let mut alternative = translator.flatten(&alternative, 0)?;
        alternative.remove("required");
        merge(&mut top, alternative);
    }
    if !types_of(&top).is_empty() && !types_of(&top).contains(&"object") {
        return Err("its schema does not describe an object".to_owned());
    }
    top.remove("description");
    let mut plain = translator.typed(&top, "object", 0)?;
    plain.entry("properties").or_insert(json!({}));
    let mut plain = Value::Object(plain);
    plain.sort_all_objects();
    Ok(plain)
}

struct Translator<'a> {
    root: &'a Value,
    nodes: usize,
}

impl Translator<'_> {
    /// One schema with what it refers to, and its `allOf`, merged in.
    fn flatten(&mut self, schema: &Value, references: usize) -> Result<Object, String> {
        self.nodes += 1;
        if references > MAX_REFERENCES || self.nodes > MAX_NODES * 10 {
            return Err("its schema refers to itself without end".to_owned());
        }
        let mut flat = schema.as_object().cloned().unwrap_or_default();
        if let Some(Value::String(target)) = flat.remove("$ref") {
            let found = target.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
            merge(&mut flat, self.flatten(found.unwrap_or(&Value::Null), references + 1)?);
        }
        if let Some(Value::Array(parts)) = flat.remove("allOf") {
            for part in &parts {
                merge(&mut flat, self.flatten(part, references + 1)?);
            }
        }
        Ok(flat)
    }

    fn value(&mut self, schema: &Value, depth: usize) -> Result<Value, String> {
        let mut flat = self.flatten(schema, 0)?;
        let mut options = vec![];
        let branches = alternatives(&mut flat);
        for branch in
            branches.iter().filter(|it| depth < MAX_DEPTH && it.get("type") != Some(&json!("null")))
        {
            match self.value(branch, depth + 1)? {
                Value::Object(mut nested) if nested.contains_key("anyOf") => {
                    options.extend(alternatives(&mut nested))
                }
                option => options.push(option),
            }
        }
        if options.is_empty() {
            let types = Some(types_of(&flat)).filter(|types| !types.is_empty());
            for kind in types.unwrap_or(vec!["string", "number", "boolean", "object"]) {
                options.push(self.typed(&flat, kind, depth)?.into());
            }
        }
        let mut plain = match <[Value; 1]>::try_from(options) {
            Ok([Value::Object(only)]) => only,
            Ok(options) => Object::from_iter([("anyOf".to_owned(), json!(options))]),
            Err(options) => Object::from_iter([("anyOf".to_owned(), json!(options))]),
        };
        plain.extend(note(&flat).map(|note| ("description".to_owned(), note.into())));
        Ok(plain.into())
    }

    fn typed(&mut self, flat: &Object, kind: &str, depth: usize) -> Result<Object, String> {
        let mut plain = Object::from_iter([("type".to_owned(), json!(kind))]);
        let bounds = NUMERIC.iter().filter_map(|key| {
            Some(((*key).to_owned(), flat.get(*key).filter(|it| it.is_number())?.clone()))
        });
        plain.extend(bounds);
        let has_room = depth < MAX_DEPTH && self.nodes < MAX_NODES;
        match kind {
            "string" => plain
                .extend(string_choices(flat).map(|choices| ("enum".to_owned(), json!(choices)))),
            "array" => {
                let items = flat.get("items").filter(|items| has_room && items.is_object());
                plain.insert(
                    "items".to_owned(),
                    self.value(items.unwrap_or(&json!({})), depth + 1)?,
                );
            }
            "object" if has_room => {
                let mut properties = Object::new();
                for (name, property) in
                    flat.get("properties").and_then(Value::as_object).into_iter().flatten()
                {
                    properties.insert(name.clone(), self.value(property, depth + 1)?);
                }
                let required = flat.get("required").and_then(Value::as_array).into_iter().flatten();
                let required: Vec<_> = properties
                    .keys()
                    .filter(|name| required.clone().any(|it| it == *name))
                    .collect();
                plain.extend(
                    (!required.is_empty()).then(|| ("required".to_owned(), json!(required))),
                );
                plain.extend(
                    (!properties.is_empty()).then(|| ("properties".to_owned(), properties.into())),
                );
            }
            _ => {}
        }
        Ok(plain)
    }
}

fn alternatives(flat: &mut Object) -> Vec<Value> {
    let lists = ["anyOf", "oneOf"].into_iter().filter_map(|key| flat.remove(key));
    lists.flat_map(|list| if let Value::Array(list) = list { list } else { vec![] }).collect()
}

/// What is there already wins.
fn merge(into: &mut Object, from: Object) {
    for (key, value) in from {
        match (into.get_mut(&key), value) {
            (Some(Value::Object(ours)), Value::Object(theirs)) if key == "properties" => {
                theirs
                    .into_iter()
                    .for_each(|(name, schema)| _ = ours.entry(name).or_insert(schema));
            }
            (Some(Value::Array(ours)), Value::Array(theirs)) if key == "required" => {
                ours.extend(theirs)
            }
            (Some(_), _) => {}
            (None, value) => _ = into.insert(key, value),
        }
    }
}

/// Those that it names, or else the one that its other keywords imply.
fn types_of(flat: &Object) -> Vec<&'static str> {
    let named = |kind: &&str| match flat.get("type") {
        Some(Value::Array(kinds)) => kinds.iter().any(|it| it == kind),
        Some(only) => only == kind,
        None => match *kind {
            "object" => flat.contains_key("properties"),
            "array" => flat.contains_key("items"),
            kind => kind == "string" && string_choices(flat).is_some(),
        },
    };
    TYPES.into_iter().filter(named).collect()
}

fn choices(flat: &Object) -> Option<&[Value]> {
    flat.get("const")
        .map(std::slice::from_ref)
        .or(flat.get("enum").and_then(Value::as_array).map(Vec::as_slice))
}

fn string_choices(flat: &Object) -> Option<Vec<&str>> {
    let all: Option<Vec<_>> =
        choices(flat)?.iter().filter(|it| !it.is_null()).map(Value::as_str).collect();
    all.filter(|all| !all.is_empty() && !all.contains(&""))
}

/// Its description, with what it says in keywords that are dropped.
fn note(flat: &Object) -> Option<String> {
    let mut sentences: Vec<String> =
        flat.get("description").and_then(Value::as_str).map(str::to_owned).into_iter().collect();
    if let Some(choices) = choices(flat).filter(|_| string_choices(flat).is_none()) {
        sentences.push(format!("(one of {})", json!(choices)));
    }
    for key in ["format", "pattern", "default"] {
        sentences.extend(
            flat.get(key).filter(|it| !it.is_null()).map(|value| format!("({key}: {value})")),
        );
    }
    (!sentences.is_empty()).then(|| clip(&sentences.join(" "), MAX_NOTE_BYTES).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_providers_refuse_is_said_in_what_they_take() {
        let schema = json!({
            "anyOf": [
                { "properties": { "id": { "type": ["string", "number", "null"] } }, "required": ["id"] },
                { "properties": { "tags": { "type": "array", "items": { "$ref": "#/$defs/tag" } } } },
            ],
            "properties": { "level": { "anyOf": [{ "type": "integer", "enum": [1, 2] }, { "type": "null" }] } },
            "patternProperties": { "^x": {} },
            "required": ["level", "unlisted"],
            "$defs": { "tag": { "const": "a", "description": "A tag." } },
        });
        let plain = json!({
            "type": "object",
            "properties": {
                "id": { "anyOf": [{ "type": "number" }, { "type": "string" }] },
                "level": { "type": "integer", "description": "(one of [1,2])" },
                "tags": { "type": "array", "items": { "type": "string", "enum": ["a"], "description": "A tag." } },
            },
            "required": ["level"],
        });
        assert_eq!(translate(&schema), Ok(plain));
    }

    #[test]
    fn a_schema_that_refers_to_itself_is_cut_or_refused() {
        let tree = json!({ "properties": { "left": { "$ref": "#" }, "right": { "items": { "$ref": "#" } }, "up": { "$ref": "#" } } });
        assert!(translate(&tree).unwrap().to_string().len() < 200_000);
        for endless in
            [json!({ "$ref": "#" }), json!({ "allOf": [{ "$ref": "#" }, { "$ref": "#" }] })]
        {
            assert!(translate(&endless).unwrap_err().contains("without end"));
        }
        assert!(translate(&json!({ "type": "string" })).is_err());
    }
}
