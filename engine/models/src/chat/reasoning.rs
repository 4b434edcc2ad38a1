//! OpenRouter's `reasoning_details`: blocks that arrive in fragments and must go back whole.

use kiroku_schemas::transcript::Opaque;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// The fields whose fragments are joined.
const STREAMED: [&str; 2] = ["text", "summary"];

#[derive(Default)]
pub(crate) struct ReasoningDetails(Vec<Block>);

struct Block {
    fields: Map<String, Value>,
    /// The bytes as sent, while the block is one fragment.
    as_sent: Option<Box<RawValue>>,
}

impl ReasoningDetails {
    pub(crate) fn push(&mut self, fragment: Box<RawValue>) {
        let fields: Map<String, Value> = serde_json::from_str(fragment.get()).unwrap_or_default();
        match self.0.last_mut() {
            Some(open) if open.continues_with(&fields) => open.extend(fields),
            _ => self.0.push(Block { fields, as_sent: Some(fragment) }),
        }
    }

    pub(crate) fn have_come(&self) -> bool {
        !self.0.is_empty()
    }

    pub(crate) fn finish(self) -> Option<Opaque> {
        let kept = self.0.into_iter().filter(|block| !block.lacks_its_signature());
        let (mut signed, mut blocks) = (false, vec![]);
        for block in kept {
            signed |= block.text("signature").is_some() || block.text("data").is_some();
            blocks.push(
                block.as_sent.map_or_else(
                    || Value::from(block.fields).to_string(),
                    |raw| raw.get().to_owned(),
                ),
            );
        }
        let json = format!("[{}]", blocks.join(","));
        (!blocks.is_empty()).then(|| Opaque { field: "reasoning_details".to_owned(), json, signed })
    }
}

impl Block {
    fn text(&self, field: &str) -> Option<&str> {
        self.fields.get(field)?.as_str().filter(|text| !text.is_empty())
    }

    fn continues_with(&self, fragment: &Map<String, Value>) -> bool {
        matches!(self.text("type"), Some("reasoning.text" | "reasoning.summary"))
            && self.text("signature").is_none()
            && ["type", "index"].iter().all(|field| self.fields.get(*field) == fragment.get(*field))
    }

    fn extend(&mut self, fragment: Map<String, Value>) {
        self.as_sent = None;
        for (name, value) in fragment.into_iter().filter(|(_, value)| !value.is_null()) {
            match (self.fields.get_mut(&name), value) {
                (Some(Value::String(text)), Value::String(more))
                    if STREAMED.contains(&name.as_str()) =>
                {
                    text.push_str(&more);
                }
                (_, value) => drop(self.fields.insert(name, value)),
            }
        }
    }

    /// Anthropic's models refuse a thinking block that comes back unsigned.
    fn lacks_its_signature(&self) -> bool {
        self.text("type") == Some("reasoning.text")
            && self.text("format").is_some_and(|format| format.starts_with("anthropic"))
            && self.text("signature").is_none()
    }
}
