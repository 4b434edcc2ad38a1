//! Anthropic's Messages. It thinks before every reply, and binds that to all that came before.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Request, chat, each, has_keys, pieces, require, seal};

const THOUGHT: &str = "Let me \"think\" 語.";

fn unmarked(json: &Value) -> Value {
    match json {
        Value::Array(items) => items.iter().map(unmarked).collect(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, _)| *key != "cache_control")
            .map(|(key, it)| (key.clone(), unmarked(it)))
            .collect(),
        other => other.clone(),
    }
}

fn signature(json: &Value, messages: usize, thought: &Value, signer: &str) -> String {
    let before = &each(&json["messages"])[..messages];
    seal(unmarked(&json!([signer, json["model"], json["tools"], json["system"], before, thought])))
}

/// Text may stand for one block of it.
fn blocks(content: &Value) -> Vec<Value> {
    if content.is_string() {
        vec![json!({ "type": "text", "text": content })]
    } else {
        each(content).to_vec()
    }
}

fn text(blocks: &[Value]) -> Result<String, &'static str> {
    for block in blocks {
        match block["type"].as_str() {
            Some("text") => {
                has_keys(block, "type text | cache_control")?;
                require(
                    !block["text"].as_str().unwrap().trim().is_empty(),
                    "text content blocks must be non-empty",
                )?;
            }
            Some("image") => has_keys(&block["source"], "type media_type data")?,
            _ => return Err("this kind of block does not belong here"),
        }
    }
    Ok(blocks.iter().filter_map(|block| block["text"].as_str()).collect())
}

pub(super) fn translate(
    json: &Value,
    headers: &BTreeMap<String, String>,
    signer: &str,
) -> Result<Value, &'static str> {
    require(headers.contains_key("anthropic-version"), "anthropic-version: header is required")?;
    has_keys(
        json,
        "model max_tokens messages | stream system tools tool_choice thinking temperature metadata",
    )?;
    let markers = json.to_string().matches(r#""cache_control":{"type":"ephemeral"}"#).count();
    require(markers <= 4, "a maximum of 4 blocks with cache_control may be provided")?;
    require(json["messages"][0]["role"] == "user", "the first message must be the user's")?;

    let mut messages =
        vec![json!({ "role": "system", "content": text(&blocks(&json["system"]))? })];
    for (place, message) in each(&json["messages"]).iter().enumerate() {
        has_keys(message, "role content")?;
        let content = blocks(&message["content"]);
        require(
            content.last().is_some_and(|it| it["type"] != "thinking"),
            "a message is empty, or ends in thinking",
        )?;
        let (mut said, mut calls) = (vec![], vec![]);
        for block in &content {
            match (message["role"].as_str().unwrap(), block["type"].as_str().unwrap()) {
                ("assistant", "thinking") => {
                    has_keys(block, "type thinking signature")?;
                    let is_sound =
                        block["signature"] == signature(json, place, &block["thinking"], signer);
                    require(
                        is_sound && said.is_empty() && calls.is_empty(),
                        "Invalid `signature` in `thinking` block",
                    )?;
                }
                ("assistant", "tool_use") => {
                    has_keys(block, "type id name input | cache_control")?;
                    let is_plain =
                        |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
                    require(
                        block["id"].as_str().unwrap().chars().all(is_plain),
                        "tool_use.id does not match its pattern",
                    )?;
                    calls.push(chat::call(
                        &block["id"],
                        &block["name"],
                        &block["input"].to_string(),
                    ));
                }
                ("user", "tool_result") => {
                    has_keys(block, "type tool_use_id content | is_error cache_control")?;
                    let follows = place > 0 && json["messages"][place - 1]["role"] == "assistant";
                    require(
                        follows && said.is_empty(),
                        "tool_result blocks must come first in the message after their calls",
                    )?;
                    messages.push(json!({ "role": "tool", "tool_call_id": block["tool_use_id"], "content": text(&blocks(&block["content"]))? }));
                }
                _ => said.push(block.clone()),
            }
        }
        if !(said.is_empty() && calls.is_empty()) {
            messages.push(
                json!({ "role": message["role"], "content": text(&said)?, "tool_calls": calls }),
            );
        }
    }
    let mut chat = json!({ "messages": messages });
    for tool in each(&json["tools"]) {
        // Anthropic's own server also takes `eager_input_streaming`, but Bedrock may not.
        has_keys(tool, "name input_schema | description cache_control")?;
        let is_key = |key: &String| {
            (1..=64).contains(&key.len())
                && key.chars().all(|it| it.is_ascii_alphanumeric() || "_.-".contains(it))
        };
        require(
            tool["input_schema"]["properties"].as_object().is_none_or(|it| it.keys().all(is_key)),
            "Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'",
        )?;
    }
    if json["tools"].is_array() && json["tool_choice"]["type"] != "none" {
        chat["tools"] = each(&json["tools"])
            .iter()
            .map(|it| chat::tool(&it["name"], &it["input_schema"]))
            .collect();
    }
    Ok(chat)
}

pub(super) fn stream(
    request: &Request,
    text: &str,
    calls: &[(&str, Value)],
    signer: &str,
) -> Vec<String> {
    let json = &request.json;
    let deltas = |kind: &str, field: &str, text: &str| {
        pieces(text).map(|it| json!({ "type": kind, field: it })).collect::<Vec<_>>()
    };
    let sealed = json!({ "type": "signature_delta", "signature": signature(json, each(&json["messages"]).len(), &THOUGHT.into(), signer) });
    let mut blocks = vec![(
        json!({ "type": "thinking", "thinking": "", "signature": "" }),
        [deltas("thinking_delta", "thinking", THOUGHT), vec![sealed]].concat(),
    )];
    blocks.push((json!({ "type": "text", "text": "" }), deltas("text_delta", "text", text)));
    blocks.retain(|(_, deltas)| !deltas.is_empty());
    for (index, (name, arguments)) in calls.iter().enumerate() {
        let start = json!({ "type": "tool_use", "id": format!("toolu_{}_{index}", request.number), "name": name, "input": {} });
        blocks.push((start, deltas("input_json_delta", "partial_json", &arguments.to_string())));
    }

    let usage = json!({ "input_tokens": 40, "cache_read_input_tokens": 40, "cache_creation_input_tokens": 20, "output_tokens": 1 });
    let message = json!({ "id": "msg", "type": "message", "role": "assistant", "model": json["model"], "content": [], "stop_reason": null, "usage": usage });
    let mut events =
        vec![json!({ "type": "message_start", "message": message }), json!({ "type": "ping" })];
    for (index, (start, deltas)) in blocks.into_iter().enumerate() {
        events
            .push(json!({ "type": "content_block_start", "index": index, "content_block": start }));
        events.extend(
            deltas
                .into_iter()
                .map(|it| json!({ "type": "content_block_delta", "index": index, "delta": it })),
        );
        events.push(json!({ "type": "content_block_stop", "index": index }));
    }
    let reason = if calls.is_empty() { "end_turn" } else { "tool_use" };
    events.push(json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": { "output_tokens": 10 } }));
    events.push(json!({ "type": "message_stop" }));
    events.iter().map(Value::to_string).collect()
}
