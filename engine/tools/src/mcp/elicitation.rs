//! A server's forms as questions to the user, a field at a time. All of it travels in the call's
//! continuation, and so is in the log.

use std::collections::VecDeque;

use kiroku_schemas::Digest;
use kiroku_schemas::events::{Decision, Request};
use kiroku_schemas::requests::Answer;
use kiroku_schemas::text::clip;
use rmcp::model::{ElicitResult, ElicitationAction};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

const MAX_ROUNDS: u32 = 20;
const MAX_FORMS: usize = 50;
const MAX_FIELDS: usize = 50;
const MAX_TEXT_BYTES: usize = 4000;
const SKIP: &str = "-";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct OpenQuestion {
    /// Of a call that is held open meanwhile, on the older revisions.
    pub(super) ticket: Option<Uuid>,
    forms: VecDeque<Form>,
    responses: Map<String, Value>,
    /// The server's own, which goes back to it untouched.
    state: Option<String>,
    rounds: u32,
    /// Each form that has been filled in, by the digest of its request, with the response.
    filled: Vec<(Digest, Value)>,
    /// Those of them that a server which has started over has yet to ask for again.
    #[serde(skip)]
    reusable: Option<Vec<(Digest, Value)>>,
    #[serde(skip)]
    was_unfit: bool,
}

#[derive(Serialize, Deserialize)]
struct Form {
    key: String,
    digest: Digest,
    message: String,
    url: Option<String>,
    fields: VecDeque<Field>,
    content: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
struct Field {
    name: String,
    is_required: bool,
    schema: Value,
}

impl OpenQuestion {
    pub(super) fn resume(continuation: &str, answer: &Answer) -> Option<Self> {
        let mut interview: Self = serde_json::from_str(continuation).ok()?;
        let (mut form, text) = (interview.forms.pop_front()?, answer.text.trim());
        let is_declined = answer.decision == Decision::Deny
            || (form.fields.is_empty() && truth(text) == Some(false));
        let is_fit = is_declined
            || match form.fields.front() {
                None => truth(text).is_some(),
                Some(field) if !field.is_required && text == SKIP => true,
                Some(field) => field
                    .read(text)
                    .map(|value| form.content.insert(field.name.clone(), value))
                    .is_some(),
            };
        interview.was_unfit = !is_fit;
        form.fields.pop_front_if(|_| is_fit);
        let response = match form.url {
            _ if is_declined => json!({ "action": "decline" }),
            _ if !is_fit || !form.fields.is_empty() => {
                interview.forms.push_front(form);
                return Some(interview);
            }
            Some(_) => json!({ "action": "accept" }),
            None => json!({ "action": "accept", "content": form.content }),
        };
        interview.filled.push((form.digest, response.clone()));
        interview.responses.insert(form.key, response);
        Some(interview)
    }

    pub(super) fn question(&self, server: &str) -> Option<Request> {
        let form = self.forms.front()?;
        let mut lines = vec![format!("The MCP server {server} asks: {}", form.message)];
        lines.extend(
            form.url.as_ref().map(|url| format!("Open {url} and say yes when you are done.")),
        );
        lines.extend(form.fields.front().map(Field::label));
        lines.extend(self.was_unfit.then(|| "The last answer does not fit that.".to_owned()));
        let choices =
            form.fields.front().map_or(vec!["yes".to_owned(), "no".to_owned()], Field::choices);
        Some(Request { text: lines.join("\n"), choices, ..Request::default() })
    }

    /// Takes an `input_required` result. Returns whether it asks anything.
    pub(super) fn open_round(&mut self, result: &Value) -> Result<bool, String> {
        self.count_round()?;
        self.state = result.get("requestState").and_then(Value::as_str).map(str::to_owned);
        for (key, request) in
            result.get("inputRequests").and_then(Value::as_object).into_iter().flatten()
        {
            if request.get("method") != Some(&json!("elicitation/create")) {
                return Err(
                    "the server wants sampling or roots, which Kiroku does not offer.".to_owned()
                );
            }
            let form = Form::of(key, request.get("params").unwrap_or_default())?;
            let known = self.reusable.as_mut().and_then(|known| {
                Some(known.remove(known.iter().position(|(digest, _)| *digest == form.digest)?))
            });
            match known {
                Some((_, response)) => _ = self.responses.insert(form.key, response),
                None if self.forms.len() >= MAX_FORMS => {
                    return Err(format!(
                        "the server has over {MAX_FORMS} forms to fill in at once."
                    ));
                }
                None => self.forms.push_back(form),
            }
        }
        Ok(!self.forms.is_empty())
    }

    /// A server refuses a state that is too old, or is from before it was restarted. Once, the call
    /// then begins anew, and the same form gets the same answers. Returns whether it does.
    pub(super) fn start_over(&mut self) -> bool {
        let may = self.reusable.is_none();
        self.reusable.get_or_insert_with(|| self.filled.clone());
        may
    }

    pub(super) fn open_legacy(&mut self, ticket: Uuid, params: &Value) -> Result<(), String> {
        self.count_round()?;
        self.ticket = Some(ticket);
        self.forms.push_back(Form::of("", params)?);
        Ok(())
    }

    pub(super) fn take_legacy_answer(&mut self) -> Option<(Uuid, ElicitResult)> {
        let ticket = self.ticket.take()?;
        let answer =
            self.responses.remove("").and_then(|response| serde_json::from_value(response).ok());
        Some((ticket, answer.unwrap_or(ElicitResult::new(ElicitationAction::Cancel))))
    }

    /// A request's parameters, with the answers to the last round.
    pub(super) fn complete(&mut self, mut params: Value) -> Value {
        let responses = Some(std::mem::take(&mut self.responses)).filter(|it| !it.is_empty());
        if let Some(params) = params.as_object_mut() {
            params.extend(responses.map(|it| ("inputResponses".to_owned(), it.into())));
            params.extend(self.state.take().map(|it| ("requestState".to_owned(), it.into())));
        }
        params
    }

    fn count_round(&mut self) -> Result<(), String> {
        self.rounds += 1;
        (self.rounds <= MAX_ROUNDS).then_some(()).ok_or(format!(
            "the server has asked for more {MAX_ROUNDS} times, and still has no result."
        ))
    }
}

impl Form {
    fn of(key: &str, params: &Value) -> Result<Self, String> {
        let text = |field| Some(clip(params.get(field)?.as_str()?, MAX_TEXT_BYTES).into_owned());
        let required = params.pointer("/requestedSchema/required").and_then(Value::as_array);
        let properties = params.pointer("/requestedSchema/properties").and_then(Value::as_object);
        let field = |(name, schema): (&String, &Value)| Field {
            name: name.clone(),
            is_required: required.is_some_and(|names| names.iter().any(|it| it == name)),
            schema: schema.clone(),
        };
        let fields: VecDeque<_> = properties.into_iter().flatten().map(field).collect();
        if fields.len() > MAX_FIELDS {
            return Err(format!("the server asks for more than {MAX_FIELDS} things at once."));
        }
        // A server that asks again may write the same in another order.
        let mut sorted = params.clone();
        sorted.sort_all_objects();
        Ok(Self {
            key: key.to_owned(),
            digest: Digest::of(sorted.to_string().as_bytes()),
            message: text("message").unwrap_or_default(),
            url: text("url"),
            fields,
            content: Map::new(),
        })
    }
}

impl Field {
    fn text(&self, key: &str) -> Option<&str> {
        self.schema.get(key)?.as_str()
    }

    fn label(&self) -> String {
        let kind = match self.text("type") {
            Some("array") => "a list, with commas",
            kind => kind.unwrap_or("string"),
        };
        let skip = if self.is_required { String::new() } else { format!("; {SKIP} leaves it out") };
        let about = self.text("description").map(|about| format!(": {about}")).unwrap_or_default();
        clip(
            &format!("{} ({kind}{skip}){about}", self.text("title").unwrap_or(&self.name)),
            MAX_TEXT_BYTES,
        )
        .into_owned()
    }

    fn choices(&self) -> Vec<String> {
        if self.text("type") == Some("boolean") {
            return vec!["yes".to_owned(), "no".to_owned()];
        }
        let schema = self.schema.get("items").unwrap_or(&self.schema);
        let options = ["enum", "oneOf", "anyOf"]
            .into_iter()
            .filter_map(|key| schema.get(key)?.as_array())
            .flatten();
        options
            .filter_map(|it| it.get("const").unwrap_or(it).as_str())
            .take(100)
            .map(str::to_owned)
            .collect()
    }

    fn read(&self, text: &str) -> Option<Value> {
        let value = match self.text("type") {
            Some("boolean") => truth(text)?.into(),
            Some("integer" | "number") => text.parse::<serde_json::Number>().ok()?.into(),
            Some("array") => text.split(',').map(str::trim).collect(),
            _ => text.into(),
        };
        jsonschema::validator_for(&self.schema)
            .ok()
            .is_none_or(|schema| schema.is_valid(&value))
            .then_some(value)
    }
}

fn truth(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "y" | "yes" | "true" => Some(true),
        "n" | "no" | "false" => Some(false),
        _ => None,
    }
}

#[test]
fn a_round_has_only_so_many_forms() {
    let round = |forms: usize| {
        let schema = json!({ "type": "object", "properties": {} });
        let form = json!({ "method": "elicitation/create", "params": { "message": "Sure?", "requestedSchema": schema } });
        let requests: Map<_, _> = (0..forms).map(|key| (key.to_string(), form.clone())).collect();
        OpenQuestion::default().open_round(&json!({ "inputRequests": requests }))
    };
    assert_eq!(round(MAX_FORMS), Ok(true));
    assert!(round(MAX_FORMS + 1).unwrap_err().contains("over 50 forms"));
}
