//! A server's result, whether of a tool, a resource or a prompt, as text and images.

use kiroku_schemas::events::ToolOutcome;
use kiroku_schemas::text::{clip, count};
use kiroku_schemas::transcript::Image;
use serde_json::Value;

use crate::Report;
use crate::schema::Schema;

const IMAGE_TYPES: [&str; 4] = ["image/gif", "image/jpeg", "image/png", "image/webp"];
const MAX_IMAGES: usize = 4;
const MAX_IMAGE_BYTES: usize = 5 << 20;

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
    report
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
        // One that a provider refuses would fail every later request of the run.
        let is_base64 = data.len().is_multiple_of(4)
            && data
                .trim_end_matches('=')
                .bytes()
                .all(|it| it.is_ascii_alphanumeric() || b"+/".contains(&it));
        let signature = ["R0lGOD", "/9j/", "iVBORw0KGgo", "UklGR"]
            .iter()
            .position(|start| data.starts_with(start));
        let real_type = signature
            .and_then(|index| IMAGE_TYPES.get(index))
            .filter(|_| media_type.starts_with("image/"));
        let what = format!("{}, {}", clip(media_type, 100), count(bytes, "byte"));
        match real_type
            .filter(|_| is_base64 && bytes <= MAX_IMAGE_BYTES && self.images.len() < MAX_IMAGES)
        {
            Some(real_type) => {
                self.images
                    .push(Image { media_type: (*real_type).to_owned(), data: data.to_owned() });
                format!("[An image: {what}. Only a model with vision is shown it.]")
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
