//! Names and values that people attach to a run, to find it by.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_LABELS: usize = 32;
const MAX_NAME_BYTES: usize = 64;
const MAX_VALUE_BYTES: usize = 256;

pub type Labels = BTreeMap<String, String>;

/// Written `NAME=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Label {
    pub name: String,
    pub value: String,
}

pub fn check(labels: &Labels) -> Result<(), String> {
    if labels.len() > MAX_LABELS {
        return Err(format!("a message takes at most {MAX_LABELS} labels"));
    }
    labels.iter().try_for_each(|(name, value)| check_one(name, value))
}

fn check_one(name: &str, value: &str) -> Result<(), String> {
    let is_in_name = |it: char| it.is_alphanumeric() || "-_./".contains(it);
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_in_name) {
        Err(format!(
            "a label's name is up to {MAX_NAME_BYTES} letters, digits, `-`, `_`, `.` and `/`"
        ))
    } else if value.len() > MAX_VALUE_BYTES || value.contains(char::is_control) {
        Err(format!("a label's value is one line of up to {MAX_VALUE_BYTES} bytes"))
    } else {
        Ok(())
    }
}

impl FromStr for Label {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').ok_or("write a label as NAME=VALUE")?;
        check_one(name, value).map(|()| Self { name: name.to_owned(), value: value.to_owned() })
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name, self.value)
    }
}

impl TryFrom<String> for Label {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Label> for String {
    fn from(label: Label) -> Self {
        label.to_string()
    }
}
