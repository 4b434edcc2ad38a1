//! A run as a stream: all that the model says, with a blank line between its steps.

use std::sync::Arc;
use std::time::Duration;

use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures::{StreamExt as _, TryStreamExt as _, stream};
use kiroku_api::wire::Updates;
use kiroku_api::{EventQuery, Wait};
use kiroku_schemas::api::EventObject;
use kiroku_schemas::events::Purpose;
use kiroku_schemas::live::{Until, Update};
use kiroku_schemas::text::head;
use serde::Deserialize as _;

use super::task::{Ending, Task};
use crate::http::problem::Problem;

pub(super) type Chunk = Result<Event, axum::Error>;

/// What each API spells in its own way.
pub(super) enum Piece {
    Start,
    Text(String),
    End(Result<Ending, Problem>),
}

pub(super) fn relay(
    task: Arc<Task>,
    mut spell: impl FnMut(Piece) -> Vec<Chunk> + Send + 'static,
) -> impl IntoResponse {
    let pause = (task.timeout / 4).clamp(Duration::from_millis(50), Duration::from_secs(15));
    let (api, run) = (task.api.clone(), task.run.id.to_string());
    let updates = stream::once(async move {
        api.follow_run(run, EventQuery { until: Until::Stopped, ..EventQuery::default() }).await
    });
    let relay = Relay {
        task,
        updates: updates.try_flatten().boxed(),
        said: String::new(),
        has_spoken: false,
    };
    let rest = stream::unfold(Some(relay), async |relay| {
        let mut relay = relay?;
        Some(match relay.next_text().await {
            Ok(Some(text)) => (vec![Piece::Text(text)], Some(relay)),
            Ok(None) => (relay.closing().await.unwrap_or_else(failure), None),
            Err(problem) => (failure(problem), None),
        })
    });
    let pieces = stream::iter([Piece::Start]).chain(rest.flat_map(stream::iter));
    Sse::new(pieces.flat_map(move |piece| stream::iter(spell(piece))))
        .keep_alive(KeepAlive::new().interval(pause))
}

/// Side jobs are not the client's to hear.
fn is_step(event: &EventObject) -> bool {
    event.facts.get("purpose").is_none_or(|it| Purpose::deserialize(it).is_ok_and(Purpose::is_step))
}

fn failure(problem: Problem) -> Vec<Piece> {
    vec![Piece::End(Err(problem))]
}

struct Relay {
    task: Arc<Task>,
    updates: Updates,
    /// What has come of the reply under way.
    said: String,
    has_spoken: bool,
}

impl Relay {
    /// No reply is known to be the answer until the run has ended.
    fn sends_only_the_answer(&self) -> bool {
        self.task.wants_json || !self.task.cut.stops.is_empty()
    }

    /// Live tokens where they come without a gap, and the rest of each reply from the log.
    async fn next_text(&mut self) -> Result<Option<String>, Problem> {
        while let Some(update) = self.updates.try_next().await? {
            let offset = self.said.len();
            let text = match update {
                _ if self.sends_only_the_answer() => continue,
                Update::Token(token) if token.offset == offset => {
                    self.said.push_str(&token.text);
                    token.text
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
                    whole.and_then(|whole| whole.strip_prefix(&said)).unwrap_or_default().to_owned()
                }
                _ => continue,
            };
            let text = head(&text, self.task.cut.max_bytes.saturating_sub(offset));
            if !text.is_empty() {
                return Ok(Some(self.paragraph(text, offset == 0)));
            }
        }
        Ok(None)
    }

    fn paragraph(&mut self, text: &str, is_start: bool) -> String {
        let is_apart = std::mem::replace(&mut self.has_spoken, true) && is_start;
        format!("{}{text}", if is_apart { "\n\n" } else { "" })
    }

    async fn closing(mut self) -> Result<Vec<Piece>, Problem> {
        let ending = self
            .task
            .ending(&self.task.api.get_run(self.task.run.id.to_string(), Wait::NO).await?)?;
        let is_unsent = ending.is_notice || self.sends_only_the_answer();
        let text = is_unsent.then(|| Piece::Text(self.paragraph(&ending.text, true)));
        Ok(text.into_iter().chain([Piece::End(Ok(ending))]).collect())
    }
}
