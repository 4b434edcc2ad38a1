//! Chat Completions. Requests of the other APIs are translated to it, and pass its checks too.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{Api, Request, each, pieces, require};

pub(crate) fn delta(delta: Value) -> String {
    json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": null }] }).to_string()
}

pub(crate) fn finish(reason: &str) -> String {
    json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": reason }] }).to_string()
}

pub(crate) fn usage() -> String {
    let usage = json!({ "prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": { "cached_tokens": 40 } });
    json!({ "choices": [], "usage": usage }).to_string()
}

/// A model with such an id is served as Mistral serves it.
fn is_mistral(request: &Request) -> bool {
    request.api == Api::Chat && request.model().starts_with("mistral")
}

pub(super) fn stream(request: &Request, text: &str, calls: &[(&str, Value)]) -> Vec<String> {
    let mut events: Vec<_> = pieces(text).map(|piece| delta(json!({ "content": piece }))).collect();
    events.extend(call_deltas(request, calls));
    events.push(finish(if calls.is_empty() { "stop" } else { "tool_calls" }));
    let is_asked = request.json["stream_options"]["include_usage"] == true;
    events.extend((is_asked || is_mistral(request)).then(usage));
    events.push("[DONE]".to_owned());
    events
}

pub(super) fn tool(name: &Value, parameters: &Value) -> Value {
    json!({ "function": { "name": name, "parameters": parameters } })
}

pub(super) fn call(id: &Value, name: &Value, arguments: &str) -> Value {
    json!({ "id": id, "function": { "name": name, "arguments": arguments } })
}

fn call_deltas(request: &Request, calls: &[(&str, Value)]) -> Vec<String> {
    let (step, mut deltas) = (request.step(), vec![]);
    for (index, (name, arguments)) in calls.iter().enumerate() {
        let fragment = |fields: Value| delta(json!({ "tool_calls": [fields] }));
        let id = match is_mistral(request) {
            true => format!("M{step:04}{index:04}"),
            false => format!("call_{step}_{index}"),
        };
        deltas.push(fragment(json!({ "index": index, "id": id, "type": "function", "function": { "name": name, "arguments": "" } })));
        deltas.extend(
            pieces(&arguments.to_string()).map(|piece| {
                fragment(json!({ "index": index, "function": { "arguments": piece } }))
            }),
        );
    }
    deltas
}

/// Whether it keeps clear of the keywords that one provider or another refuses.
fn is_plain(schema: &Value) -> bool {
    let properties = schema["properties"].as_object().into_iter().flat_map(|it| it.values());
    let mut parts = properties
        .chain(schema.get("items"))
        .chain(schema["anyOf"].as_array().into_iter().flatten());
    ["$ref", "allOf", "const", "oneOf", "patternProperties"].iter().all(|it| schema[it].is_null())
        && (schema["type"].is_string() || schema["anyOf"].is_array())
        && (schema["type"] != "array" || schema["items"].is_object())
        && parts.all(is_plain)
}

pub(super) fn check(request: &Request) -> Result<(), &'static str> {
    let is_name = |name: &Value| {
        name.as_str().is_some_and(|it| {
            (1..=64).contains(&it.len())
                && it.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        })
    };
    require(
        request.headers["content-type"] == "application/json",
        "the body must be declared as JSON",
    )?;
    require(
        request.json["model"].is_string() && request.json["stream"] == true,
        "model and stream are required",
    )?;
    if is_mistral(request) {
        require(request.json.get("stream_options").is_none(), "extra inputs are not permitted")?;
        let is_id = |id: &str| id.len() == 9 && id.chars().all(|it| it.is_ascii_alphanumeric());
        let mut calls =
            each(&request.chat["messages"]).iter().flat_map(|it| each(&it["tool_calls"]));
        require(
            calls.all(|call| call["id"].as_str().is_some_and(is_id)),
            "a call's id must be nine letters and digits",
        )?;
    }
    if let Some(tools) = request.chat.get("tools") {
        let is_tool = |tool: &Value| {
            let schema = &tool["function"]["parameters"];
            is_name(&tool["function"]["name"])
                && schema["type"] == "object"
                && schema["anyOf"].is_null()
                && is_plain(schema)
        };
        require(
            tools.as_array().is_some_and(|tools| !tools.is_empty() && tools.iter().all(is_tool)),
            "a tool is malformed",
        )?;
        let names = request.tools();
        require(
            request.api != Api::Chat || names.len() <= 128,
            "`tools` may have at most 128 items",
        )?;
        require(
            names.iter().collect::<HashSet<_>>().len() == names.len(),
            "a tool's name is reused",
        )?;
    }
    let (mut open, mut used, mut previous) = (vec![], HashSet::new(), "");
    for message in request.chat["messages"].as_array().unwrap() {
        let role = message["role"].as_str().unwrap();
        let calls = message["tool_calls"].as_array();
        let has_text = message["content"].as_str().is_some_and(|text| !text.trim().is_empty())
            || (role == "user" && message["content"][0]["text"].is_string());
        require(has_text || calls.is_some_and(|calls| !calls.is_empty()), "a message is empty")?;
        require(role != "system" || previous.is_empty(), "the system message must come first")?;
        if role == "tool" {
            require(
                open.pop() == Some(&message["tool_call_id"]),
                "a result does not follow its call",
            )?;
        } else {
            require(open.is_empty(), "a call has no result")?;
            require(role != previous, "roles must alternate")?;
        }
        for call in calls.into_iter().flatten().rev() {
            require(
                call["id"].as_str().is_some_and(|id| !id.is_empty() && used.insert(id)),
                "a call's id is empty or reused",
            )?;
            require(is_name(&call["function"]["name"]), "a call's name is not valid")?;
            let arguments =
                serde_json::from_str::<Value>(call["function"]["arguments"].as_str().unwrap());
            require(
                arguments.is_ok_and(|it| it.is_object()),
                "a call's arguments are not a JSON object",
            )?;
            open.push(&call["id"]);
        }
        previous = role;
    }
    require(
        open.is_empty() && matches!(previous, "user" | "tool"),
        "the last message must be the user's or a result",
    )
}
