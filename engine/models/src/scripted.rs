//! A mock model, for trying Kiroku with no key. Like a real one, it keeps no state and
//! sees only the request, so it resumes and replays like one.

use kiroku_schemas::events::FailureClass;
use kiroku_schemas::model::{ModelSpec, ScriptCall, ScriptStep};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, json};

use crate::ModelError;
use crate::assemble::Assembler;
use crate::render::unwrapped;

const INTRODUCTION: &str = "This is the scripted model, which understands nothing. It runs each line \
    of a prompt that starts with `$ ` as a command, and repeats the last result.";

#[derive(Deserialize)]
struct Body {
    messages: Vec<Message>,
    tools: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Message {
    role: Role,
    content: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    System,
    User,
    Assistant,
    Tool,
}

pub(crate) fn reply(
    model: &ModelSpec,
    body: &[u8],
    assembler: &mut Assembler<'_>,
) -> Result<(), ModelError> {
    let request: Body = serde_json::from_slice(body)
        .map_err(|error| ModelError::new(FailureClass::Rejected, error.to_string()))?;
    let newest = |role| {
        let message = request.messages.iter().rfind(|message| message.role == role);
        message.and_then(|message| message.content.as_deref()).unwrap_or_default()
    };
    let replies =
        |messages: &[Message]| messages.iter().filter(|it| it.role == Role::Assistant).count();
    let this_turn =
        request.messages.rsplit(|message| message.role == Role::User).next().unwrap_or_default();

    let step = match &model.script {
        _ if request.tools.is_none() => Some(say("The script was stopped before its end.")),
        Some(script) => script.get(replies(&request.messages)).cloned(),
        None => default_script(newest(Role::User)).into_iter().nth(replies(this_turn)),
    };
    let step = step.unwrap_or_else(|| say("The script has ended."));
    let calls = step.call.into_iter().enumerate().map(|(index, call)| {
        json!({ "index": index, "function": { "name": call.name, "arguments": call.args } })
    });
    let delta = json!({
        "content": step.say.replace("{result}", unwrapped(newest(Role::Tool))),
        "tool_calls": calls.collect::<Vec<_>>(),
    });
    assembler.push(&json!({ "choices": [{ "delta": delta }] }).to_string())?;
    assembler.mark_done();
    Ok(())
}

fn default_script(prompt: &str) -> Vec<ScriptStep> {
    let run = |command: &str| {
        let args = Map::from_iter([("command".to_owned(), command.into())]);
        ScriptStep {
            say: String::new(),
            call: vec![ScriptCall { name: "terminal".to_owned(), args }],
        }
    };
    let mut steps: Vec<_> =
        prompt.lines().filter_map(|line| line.strip_prefix("$ ")).map(run).collect();
    steps.push(say(if steps.is_empty() { INTRODUCTION } else { "{result}" }));
    steps
}

fn say(text: &str) -> ScriptStep {
    ScriptStep { say: text.to_owned(), call: vec![] }
}
