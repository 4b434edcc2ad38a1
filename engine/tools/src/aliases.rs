//! Other names for arguments such as `$filter` and `ids[]`, since Anthropic refuses a whole request
//! over one of them.

use std::collections::{BTreeMap, BTreeSet};

use kiroku_schemas::Digest;
use kiroku_schemas::text::{clip, head};
use serde_json::{Map, Value};

const MAX_NAME_BYTES: usize = 64;

/// Each alias, with the name that it stands for.
#[derive(Default)]
pub(crate) struct Aliases(BTreeMap<String, String>);

impl Aliases {
    /// Renames the properties of `offered`, the plain form of `original`. An alias is no key
    /// anywhere in the original, so it cannot be taken for an argument that is not shown either.
    pub(crate) fn put_into(offered: &mut Value, original: &Value) -> Self {
        let mut taken = BTreeSet::new();
        add_keys(original, &mut taken);
        let mut aliases = Self::default();
        aliases.rename(offered, &taken);
        offered.sort_all_objects();
        aliases
    }

    fn rename(&mut self, schema: &mut Value, taken: &BTreeSet<&str>) {
        let Some(schema) = schema.as_object_mut() else { return };
        for (keyword, inner) in schema {
            match (keyword.as_str(), inner) {
                ("items", item) => self.rename(item, taken),
                ("anyOf", Value::Array(options)) => {
                    options.iter_mut().for_each(|option| self.rename(option, taken))
                }
                ("required", Value::Array(names)) => {
                    for name in names {
                        *name = self.shown(name.as_str().unwrap_or_default(), taken).into();
                    }
                }
                ("properties", Value::Object(properties)) => {
                    for (name, mut property) in std::mem::take(properties) {
                        self.rename(&mut property, taken);
                        let shown = self.shown(&name, taken);
                        if shown != name {
                            say_real_name(&mut property, &name);
                        }
                        properties.insert(shown, property);
                    }
                }
                _ => {}
            }
        }
    }

    fn shown(&mut self, name: &str, taken: &BTreeSet<&str>) -> String {
        let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "_.-".contains(letter);
        if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(is_allowed) {
            return name.to_owned();
        }
        let words = name.split(|letter| !is_allowed(letter)).filter(|word| !word.is_empty());
        let cleaned = words.collect::<Vec<_>>().join("_");
        let (mut alias, mut digest) =
            (head(&cleaned, MAX_NAME_BYTES).to_owned(), Digest::of(name.as_bytes()));
        while alias.is_empty()
            || taken.contains(alias.as_str())
            || self.0.get(&alias).is_some_and(|other| other != name)
        {
            alias = format!("{}_{digest:.8}", head(&cleaned, MAX_NAME_BYTES - 9));
            digest = Digest::of(&digest.0);
        }
        self.0.insert(alias.clone(), name.to_owned());
        alias
    }

    /// Gives arguments their real names. Only keys that `offered` has at that place are touched,
    /// so free-form data stays as it is.
    pub(crate) fn restore(&self, arguments: &mut Value, offered: &Value) -> Result<(), String> {
        if self.0.is_empty() { Ok(()) } else { self.restore_within(arguments, &[offered]) }
    }

    fn restore_within(&self, value: &mut Value, schemas: &[&Value]) -> Result<(), String> {
        let options = schemas.iter().filter_map(|it| it.get("anyOf")?.as_array()).flatten();
        let schemas: Vec<&Value> = schemas.iter().copied().chain(options).collect();
        match value {
            Value::Array(items) => {
                let inner: Vec<_> = schemas.iter().filter_map(|it| it.get("items")).collect();
                items.iter_mut().try_for_each(|item| self.restore_within(item, &inner))
            }
            Value::Object(fields) if !schemas.is_empty() => {
                let mut restored = Map::new();
                for (key, mut field) in std::mem::take(fields) {
                    // A model may well use the real name.
                    let alias = self.0.iter().find(|(_, name)| **name == key).map(|it| it.0);
                    let shown = alias.unwrap_or(&key);
                    let inner: Vec<_> =
                        schemas.iter().filter_map(|it| it.get("properties")?.get(shown)).collect();
                    self.restore_within(&mut field, &inner)?;
                    let name = self.0.get(&key).filter(|_| !inner.is_empty()).unwrap_or(&key);
                    if restored.insert(name.clone(), field).is_some() {
                        return Err(format!("`{}` is given twice, by two names", clip(name, 100)));
                    }
                }
                *fields = restored;
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

/// The tool's description and its errors speak of that.
fn say_real_name(property: &mut Value, name: &str) {
    let Some(property) = property.as_object_mut() else { return };
    let rest = property.get("description").and_then(Value::as_str).unwrap_or_default();
    let text = format!("(stands for `{}`) {rest}", clip(name, 200));
    property.insert("description".to_owned(), text.trim_end().into());
}

fn add_keys<'a>(value: &'a Value, keys: &mut BTreeSet<&'a str>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| add_keys(item, keys)),
        Value::Object(fields) => {
            keys.extend(fields.keys().map(String::as_str));
            fields.values().for_each(|field| add_keys(field, keys));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn names_that_clean_to_the_same_stay_apart_and_come_back() {
        let long = "x".repeat(70);
        let names = ["a", "$a", "@a", "a[]", "", "名", "前", &long, &format!("{long}y"), "a\n"];
        let properties: Map<_, _> = names.iter().map(|it| (it.to_string(), json!({}))).collect();
        let original = json!({ "properties": properties, "required": names });
        let mut offered = original.clone();
        let aliases = Aliases::put_into(&mut offered, &original);

        let shown = offered["required"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
        let allowed = regex::Regex::new("^[a-zA-Z0-9_.-]{1,64}$").unwrap();
        assert!(
            shown.clone().all(|it| allowed.is_match(it) && offered["properties"][it].is_object())
        );
        let mut arguments: Value = shown.zip(names).collect();
        aliases.restore(&mut arguments, &offered).unwrap();
        assert_eq!(arguments, names.into_iter().zip(names).collect::<Value>());
    }
}
