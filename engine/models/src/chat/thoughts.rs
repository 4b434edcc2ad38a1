//! A model's reasoning, which goes back in the form that it came in.

use kiroku_schemas::transcript::Opaque;
use serde_json::{Value, json};

use super::reasoning::ReasoningDetails;
use super::wire::{self, Content};
use crate::Delta;
use crate::assemble::Sink;

/// Among a reply's opaque fields, the one that goes back as the first part of `content`.
pub(super) const THINKING_PART: &str = "thinking_part";

#[derive(Default)]
pub(super) struct Thoughts {
    /// DeepSeek wants this back whenever it sent the field, even empty.
    reasoning_content: Option<String>,
    /// Of Ollama, vLLM and Groq.
    reasoning: String,
    details: ReasoningDetails,
    /// Mistral's, with its signature.
    thinking: String,
    signature: String,
}

impl Thoughts {
    pub(super) fn take(&mut self, delta: &mut wire::Delta, sink: &mut Sink<'_>) {
        let thoughts = [delta.reasoning_content.as_deref(), delta.reasoning.as_deref()];
        if let Some(thought) = thoughts.into_iter().flatten().find(|thought| !thought.is_empty()) {
            sink.take(Delta::Reasoning(thought));
        }
        if let Some(more) = &delta.reasoning_content {
            self.reasoning_content.get_or_insert_default().push_str(more);
        }
        self.reasoning.extend(delta.reasoning.take());
        for fragment in delta.reasoning_details.take().into_iter().flatten() {
            sink.progress += fragment.get().len();
            self.details.push(fragment);
        }
        let Some(Content::Parts(parts)) = &mut delta.content else { return };
        for part in parts {
            let thought = part.thinking.take().map(Content::into_text).unwrap_or_default();
            sink.take(Delta::Reasoning(&thought));
            self.thinking.push_str(&thought);
            sink.progress += part.signature.as_ref().map_or(0, String::len);
            self.signature.extend(part.signature.take());
        }
    }

    pub(super) fn finish(self) -> Vec<Opaque> {
        let field = |name: &str, json: Value, signed| Opaque {
            field: name.to_owned(),
            json: json.to_string(),
            signed,
        };
        // Beside either of the others, `reasoning` only repeats it.
        let is_told = self.details.have_come()
            || self.reasoning_content.as_ref().is_some_and(|it| !it.is_empty());
        let reasoning = Some(self.reasoning).filter(|it| !it.is_empty() && !is_told);
        let part = (!self.thinking.is_empty() || !self.signature.is_empty()).then(|| {
            let thinking = json!([{ "type": "text", "text": self.thinking }]);
            let is_signed = !self.signature.is_empty();
            let part = match is_signed {
                true => {
                    json!({ "type": "thinking", "thinking": thinking, "signature": self.signature })
                }
                false => json!({ "type": "thinking", "thinking": thinking }),
            };
            field(THINKING_PART, part, is_signed)
        });
        let fields = [
            self.reasoning_content.map(|it| field("reasoning_content", it.into(), false)),
            reasoning.map(|it| field("reasoning", it.into(), false)),
            self.details.finish(),
            part,
        ];
        fields.into_iter().flatten().collect()
    }
}
