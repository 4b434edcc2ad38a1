//! A server's result, whether of a tool, a resource or a prompt, as text and images.

use kiroku_schemas::Image;
use kiroku_schemas::events::ToolOutcome;
use kiroku_schemas::text::{clip, count};
use serde_json::Value;

use crate::Report;
use crate::schema::Schema;

#[derive(Default)]
struct Rendering {
    lines: Vec<String>,
    images: Vec<Image>,
}

pub(super) fn report(result: &Value, output: Option<&Schema>) -> Report {
    let each = |field| result.get(field).and_then(Value::as_array).into_iter().flatten();
    let mut rendering = Rendering::default();
    each("content").chain(each("contents")).for_each(|block| rendering.add(block));
    for message in each("messages") {
        rendering.lines.push(format!("{}:", text(message, "role").unwrap_or("user")));
        message.get("content").inspect(|block| rendering.add(block));
    }
    let is_error = result.get("isError") == Some(&Value::Bool(true));
    if let Some(structured) = result.get("structuredContent").filter(|it| !it.is_null()) {
        if !rendering.says(structured) {
            rendering.lines.push(structured.to_string());
        }
        if !is_error && output.is_some_and(|schema| !schema.holds_for(structured)) {
            rendering
                .lines
                .push("[This result does not fit the tool's own output schema.]".to_owned());
        }
    }
    let text = Some(rendering.lines.join("\n")).filter(|text| !text.trim().is_empty());
    let mut report = match (is_error, text) {
        (true, text) => Report::new(
            ToolOutcome::Error,
            format!("Error: {}", text.as_deref().unwrap_or("the tool failed.")),
        ),
        (false, text) => Report::ok(text.unwrap_or("[Done, with no output.]".to_owned())),
    };
    report.output.images = rendering.images;
    Report { untrusted: true, ..report }
}

fn text<'a>(block: &'a Value, field: &str) -> Option<&'a str> {
    block.get(field)?.as_str()
}

impl Rendering {
    fn add(&mut self, block: &Value) {
        let block = block.get("resource").unwrap_or(block);
        let line = match (text(block, "text"), text(block, "data").or(text(block, "blob"))) {
            (Some(text), _) => text.to_owned(),
            (_, Some(data)) => self.add_binary(text(block, "mimeType").unwrap_or("data"), data),
            _ => block.to_string(),
        };
        self.lines.push(line);
    }

    fn add_binary(&mut self, media_type: &str, data: &str) -> String {
        let bytes = data.trim_end_matches('=').len() * 3 / 4;
        let what = format!("{}, {}", clip(media_type, 100), count(bytes, "byte"));
        let has_room = media_type.starts_with("image/") && self.images.len() < Image::MAX_TOGETHER;
        match has_room.then(|| Image::decode(data).ok()).flatten() {
            Some(image) => {
                self.images.push(image);
                format!("[An image: {what}.]")
            }
            None => format!("[Left out: {what}.]"),
        }
    }

    /// Servers are asked to repeat a structured result as text, and most do.
    fn says(&self, structured: &Value) -> bool {
        let wrapped =
            structured.as_object().filter(|it| it.len() == 1).and_then(|it| it.get("result"));
        let is_it = |value: &Value| value == structured || Some(value) == wrapped;
        self.lines.iter().any(|line| {
            is_it(&line.as_str().into()) || serde_json::from_str(line).is_ok_and(|it| is_it(&it))
        })
    }
}
