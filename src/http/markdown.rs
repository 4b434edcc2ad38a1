//! Markdown as a tree of elements, for the console. HTML in it is text like any other, and a link shows where it leads.

use axum::Json;
use axum::response::IntoResponse as _;
use kiroku_api::{Error, ErrorCode};
use pulldown_cmark::{Alignment, Event, Options, Parser, Tag};
use schemars::JsonSchema;
use serde::Serialize;

use super::call::Call;
use super::routes::Reply;

/// What lies deeper is kept, without its elements.
const MAX_DEPTH: usize = 32;

#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum MarkdownNode {
    Text(String),
    Element {
        /// Its name, perhaps with a class after a dot.
        tag: &'static str,
        /// Of a numbered list.
        #[serde(skip_serializing_if = "Option::is_none")]
        start: Option<u64>,
        children: Vec<Self>,
    },
}

pub(super) async fn answer(call: Call) -> Reply {
    let texts: Vec<String> = serde_json::from_slice(&call.request.body).map_err(|why| {
        Error::new(ErrorCode::MalformedRequest, format!("send a JSON list of texts: {why}"))
    })?;
    let trees =
        tokio::task::spawn_blocking(move || texts.iter().map(|it| parse(it)).collect::<Vec<_>>());
    Ok(Json(trees.await.map_err(Error::internal)?).into_response())
}

fn element(tag: &'static str, children: Vec<MarkdownNode>) -> MarkdownNode {
    MarkdownNode::Element { tag, start: None, children }
}

fn parse(text: &str) -> Vec<MarkdownNode> {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    children(&mut Parser::new_ext(text, options), 0, &[])
}

/// Up to the end of the element that is open. `cells` has the tag of each column, within a table.
fn children(events: &mut Parser<'_>, depth: usize, cells: &[&'static str]) -> Vec<MarkdownNode> {
    let (mut nodes, mut flattened) = (vec![], 0);
    let text = |text: &str| MarkdownNode::Text(text.to_owned());
    while let Some(event) = events.next() {
        match event {
            Event::Start(_) if depth >= MAX_DEPTH => flattened += 1,
            Event::End(_) if flattened > 0 => flattened -= 1,
            Event::End(_) => break,
            Event::Start(Tag::TableCell) => nodes.push(element(
                cells.get(nodes.len()).unwrap_or(&"td"),
                children(events, depth + 1, &[]),
            )),
            Event::Start(tag) => nodes.extend(open(tag, events, depth + 1, cells)),
            Event::Text(it) | Event::Html(it) | Event::InlineHtml(it) => nodes.push(text(&it)),
            Event::Code(it) => nodes.push(element("code", vec![text(&it)])),
            Event::SoftBreak | Event::HardBreak => nodes.push(element("br", vec![])),
            Event::Rule => nodes.push(element("hr", vec![])),
            Event::TaskListMarker(is_done) => {
                nodes.push(text(if is_done { "☑ " } else { "☐ " }))
            }
            _ => {}
        }
    }
    nodes
}

fn open(
    tag: Tag<'_>,
    events: &mut Parser<'_>,
    depth: usize,
    cells: &[&'static str],
) -> Vec<MarkdownNode> {
    let cell = |it: &Alignment| match it {
        Alignment::Right => "td.right",
        Alignment::Center => "td.center",
        _ => "td",
    };
    let cells = if let Tag::Table(columns) = &tag {
        &columns.iter().map(cell).collect::<Vec<_>>()
    } else {
        cells
    };
    let mut inner = children(events, depth, cells);
    let name = match tag {
        Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
            if !matches!(&inner[..], [MarkdownNode::Text(only)] if *only == *dest_url) {
                inner.push(element(
                    "span.muted",
                    vec![MarkdownNode::Text(format!(" ({dest_url})"))],
                ));
            }
            return inner;
        }
        Tag::List(start @ Some(_)) => {
            return vec![MarkdownNode::Element { tag: "ol", start, children: inner }];
        }
        Tag::List(None) => "ul",
        Tag::Item => "li",
        // The page has the first two levels.
        Tag::Heading { level, .. } => ["h3", "h4", "h5"].get(level as usize - 1).unwrap_or(&"h6"),
        Tag::BlockQuote(_) => "blockquote",
        Tag::CodeBlock(_) | Tag::HtmlBlock => "pre",
        Tag::Table(_) => "table",
        Tag::TableHead => "tr.head",
        Tag::TableRow => "tr",
        Tag::Emphasis => "em",
        Tag::Strong => "strong",
        Tag::Strikethrough => "del",
        _ => "p",
    };
    vec![element(name, inner)]
}
