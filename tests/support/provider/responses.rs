//! OpenAI's Responses, for an account that may store nothing. It reasons before every reply.

use serde_json::{Value, json};

use super::{Request, chat, each, has_keys, pieces, require, seal};

fn encrypted(json: &Value, id: &Value, signer: &str) -> String {
    seal(json!([signer, json["model"], id]))
}

fn text(message: &Value) -> Result<String, &'static str> {
    let kinds: &[_] = if message["role"] == "assistant" {
        &["output_text"]
    } else {
        &["input_text", "input_image"]
    };
    let parts = each(&message["content"]);
    require(
        parts.iter().all(|part| kinds.iter().any(|kind| part["type"] == *kind)),
        "a part's type does not fit its role",
    )?;
    Ok(parts
        .iter()
        .map(|part| &part["text"])
        .chain([&message["content"]])
        .filter_map(Value::as_str)
        .collect())
}

pub(super) fn translate(json: &Value, signer: &str) -> Result<Value, &'static str> {
    has_keys(
        json,
        "model input | stream store include instructions tools tool_choice reasoning temperature max_output_tokens",
    )?;
    require(json["store"] == false, "store must be false for this organisation")?;
    let (mut messages, items) =
        (vec![json!({ "role": "system", "content": json["instructions"] })], each(&json["input"]));
    for (place, item) in items.iter().enumerate() {
        match item["type"].as_str().unwrap_or("message") {
            "message" => {
                has_keys(item, "role content | type id status phase")?;
                require(
                    item["role"] == "assistant" || item["phase"].is_null(),
                    "only the assistant has a phase",
                )?;
                messages.push(
                    json!({ "role": item["role"], "content": text(item)?, "tool_calls": [] }),
                );
            }
            "reasoning" => {
                require(
                    item["encrypted_content"].is_string(),
                    "Item not found. Items are not persisted when `store` is false",
                )?;
                has_keys(item, "type id summary encrypted_content | status")?;
                require(
                    item["encrypted_content"] == encrypted(json, &item["id"], signer),
                    "The encrypted content could not be verified",
                )?;
                let leads_on = items
                    .get(place + 1)
                    .is_some_and(|it| it["role"] == "assistant" || it["type"] == "function_call");
                require(
                    leads_on,
                    "Item of type 'reasoning' was provided without its required following item",
                )?;
            }
            "function_call" => {
                has_keys(item, "type call_id name arguments | id status")?;
                require(item["call_id"].as_str().unwrap().len() <= 64, "call_id is too long")?;
                if messages.last().unwrap()["role"] != "assistant" {
                    messages.push(json!({ "role": "assistant", "tool_calls": [] }));
                }
                let call = chat::call(
                    &item["call_id"],
                    &item["name"],
                    item["arguments"].as_str().unwrap(),
                );
                messages.last_mut().unwrap()["tool_calls"].as_array_mut().unwrap().push(call);
            }
            "function_call_output" => {
                has_keys(item, "type call_id output")?;
                messages.push(json!({ "role": "tool", "tool_call_id": item["call_id"], "content": item["output"] }));
            }
            _ => return Err("there is no such kind of item"),
        }
    }
    let mut chat = json!({ "messages": messages });
    each(&json["tools"])
        .iter()
        .try_for_each(|tool| has_keys(tool, "type name parameters strict | description"))?;
    if json["tools"].is_array() && json["tool_choice"] != "none" {
        chat["tools"] = each(&json["tools"])
            .iter()
            .map(|it| chat::tool(&it["name"], &it["parameters"]))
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
    let (json, number) = (&request.json, request.number);
    let mut items =
        vec![json!({ "type": "reasoning", "id": format!("rs_{number}"), "summary": [] })];
    if each(&json["include"]).contains(&"reasoning.encrypted_content".into()) {
        items[0]["encrypted_content"] = encrypted(json, &items[0]["id"], signer).into();
    }
    let part = |text: &str| json!({ "type": "output_text", "text": text, "annotations": [] });
    let message = json!({ "type": "message", "id": "msg", "role": "assistant", "status": "completed", "phase": "final_answer", "content": [part(text)] });
    items.extend((!text.is_empty()).then_some(message));
    for (index, (name, arguments)) in calls.iter().enumerate() {
        let id = format!("call_{number}_{index}");
        items.push(json!({ "type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": name, "arguments": arguments.to_string() }));
    }

    let usage = json!({ "input_tokens": 100, "input_tokens_details": { "cached_tokens": 40, "cache_write_tokens": 20 }, "output_tokens": 10 });
    let response = |status, output: &[Value]| json!({ "id": "resp", "object": "response", "status": status, "output": output, "usage": usage });
    let mut events =
        vec![json!({ "type": "response.created", "response": response("in_progress", &[]) })];
    for (index, item) in items.iter().enumerate() {
        let event = |kind: &str, field: &str, value: Value| json!({ "type": format!("response.{kind}"), "output_index": index, "content_index": 0, "item_id": item["id"], "logprobs": [], field: value });
        let (mut begun, mut middle) = (item.clone(), vec![]);
        if let Some(arguments) = item["arguments"].as_str() {
            begun["arguments"] = "".into();
            middle.extend(
                pieces(arguments)
                    .map(|it| event("function_call_arguments.delta", "delta", it.into())),
            );
        } else if item["type"] == "message" {
            begun["content"] = json!([]);
            middle.push(event("content_part.added", "part", part("")));
            middle.extend(pieces(text).map(|it| event("output_text.delta", "delta", it.into())));
        }
        events.extend(
            [
                vec![event("output_item.added", "item", begun)],
                middle,
                vec![event("output_item.done", "item", item.clone())],
            ]
            .concat(),
        );
    }
    events.push(json!({ "type": "response.completed", "response": response("completed", &items) }));
    events
        .iter_mut()
        .enumerate()
        .for_each(|(number, event)| event["sequence_number"] = number.into());
    events.iter().map(Value::to_string).collect()
}
