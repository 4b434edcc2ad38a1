//! A run as a stream of chunks: all that the model says, with a blank line between its steps.

use std::sync::Arc;

use axum::response::sse::Event;
use futures::{Stream, StreamExt as _, stream};
use kiroku_runtime::{Follower, Node, Until, Update};
use kiroku_schemas::api::EventObject;
use kiroku_schemas::events::Purpose;
use kiroku_schemas::{RunId, Version};
use serde::Deserialize as _;

use super::wire::{Choice, Completion, Said};
use crate::http::problem::Problem;

type Chunk = Result<Event, axum::Error>;

pub(super) fn chunks(
    node: Arc<Node>,
    run: RunId,
    blank: Completion,
    with_usage: bool,
) -> impl Stream<Item = Chunk> {
    let follower = node.follow(run, Version(0), Until::Stopped);
    let blank = Completion { object: "chat.completion.chunk", ..blank };
    let relay =
        Relay { node, run, follower, blank, with_usage, said: String::new(), has_spoken: false };
    let opening = relay.chunk(Choice::piece(Said::assistant(String::new()), None));
    let rest = stream::unfold(Some(relay), async |relay| {
        let mut relay = relay?;
        Some(match relay.next_text().await {
            Ok(Some(content)) => {
                (vec![relay.chunk(Choice::piece(Said { role: None, content }, None))], Some(relay))
            }
            Ok(None) => (relay.closing().await.unwrap_or_else(failure), None),
            Err(problem) => (failure(problem), None),
        })
    });
    stream::iter([opening]).chain(rest.flat_map(stream::iter))
}

/// Side jobs are not the client's to hear.
fn is_step(event: &EventObject) -> bool {
    event.facts.get("purpose").is_none_or(|it| Purpose::deserialize(it).is_ok_and(Purpose::is_step))
}

fn failure(problem: Problem) -> Vec<Chunk> {
    vec![Event::default().json_data(problem)]
}

struct Relay {
    node: Arc<Node>,
    run: RunId,
    follower: Follower,
    blank: Completion,
    with_usage: bool,
    /// What has been sent of the reply under way.
    said: String,
    has_spoken: bool,
}

impl Relay {
    /// Live tokens where they come without a gap, and the rest of each reply from the log.
    async fn next_text(&mut self) -> Result<Option<String>, Problem> {
        while let Some(update) = self.follower.next().await? {
            let (text, is_start) = match update {
                Update::Token(token) if token.offset == self.said.len() => {
                    self.said.push_str(&token.text);
                    (token.text, token.offset == 0)
                }
                Update::Event(event)
                    if matches!(event.kind.as_str(), "model.replied" | "model.failed")
                        && is_step(&event) =>
                {
                    let whole = event
                        .content
                        .get("text")
                        .and_then(|text| text.as_str())
                        .filter(|_| event.kind == "model.replied");
                    let said = std::mem::take(&mut self.said);
                    (
                        whole
                            .and_then(|whole| whole.strip_prefix(&said))
                            .unwrap_or_default()
                            .to_owned(),
                        said.is_empty(),
                    )
                }
                _ => continue,
            };
            if !text.is_empty() {
                return Ok(Some(self.paragraph(text, is_start)));
            }
        }
        Ok(None)
    }

    fn paragraph(&mut self, text: String, is_start: bool) -> String {
        if std::mem::replace(&mut self.has_spoken, true) && is_start {
            format!("\n\n{text}")
        } else {
            text
        }
    }

    async fn closing(mut self) -> Result<Vec<Chunk>, Problem> {
        let run = self.node.log().run(self.run).await?;
        let (finish, notice) = super::ending(&run)?;
        let content = notice.map(|notice| self.paragraph(notice, true)).unwrap_or_default();
        let last = self.chunk(Choice::piece(Said { role: None, content }, Some(finish)));
        let usage = self.with_usage.then(|| {
            Event::default().json_data(Completion { usage: Some(run.usage.into()), ..self.blank })
        });
        Ok([last].into_iter().chain(usage).chain([Ok(Event::default().data("[DONE]"))]).collect())
    }

    fn chunk(&self, choice: Choice) -> Chunk {
        Event::default().json_data(Completion { choices: vec![choice], ..self.blank.clone() })
    }
}
