//! Following a run. A stream that breaks off is taken up again after its last event.

use std::time::Duration;

use backon::{BackoffBuilder as _, ExponentialBuilder};
use futures::StreamExt as _;
use futures::stream::BoxStream;
use kiroku_api::wire::{self, Request, Updates};
use kiroku_api::{Error, ErrorCode, Result};
use kiroku_schemas::live::Update;
use sse_stream::{Sse, SseStream};

use crate::{Client, SILENCE};

/// How long a server may be away, as for a restart.
const PATIENCE: Duration = Duration::from_secs(600);

struct Follower {
    client: Client,
    route: (&'static str, Request),
    last_id: Option<String>,
    events: BoxStream<'static, Sse>,
}

pub(crate) fn updates(
    client: Client,
    route: (&'static str, Request),
    response: reqwest::Response,
) -> Updates {
    let next =
        async |mut follower: Follower| Ok(follower.next().await?.map(|update| (update, follower)));
    futures::stream::try_unfold(
        Follower { client, route, last_id: None, events: events_of(response) },
        next,
    )
    .boxed()
}

/// Until it breaks off or falls silent. A live server sends at least a comment every 15 s.
fn events_of(response: reqwest::Response) -> BoxStream<'static, Sse> {
    let chunks = futures::stream::unfold(response, async |mut response| {
        let chunk = tokio::time::timeout(SILENCE, response.chunk()).await.ok()?.ok()??;
        Some((Ok::<_, std::io::Error>(chunk), response))
    });
    SseStream::from_bytes_stream(chunks)
        .scan((), |(), event| std::future::ready(event.ok()))
        .boxed()
}

impl Follower {
    async fn next(&mut self) -> Result<Option<Update>> {
        loop {
            let Some(Sse { event, data, id, .. }) = self.events.next().await else {
                self.reconnect().await?;
                continue;
            };
            let Some(data) = data else { continue };
            self.last_id = id.or(self.last_id.take());
            let update = match event.as_deref() {
                None => serde_json::from_str(&data).map(Update::Event),
                Some("token") => serde_json::from_str(&data).map(Update::Token),
                Some("output") => serde_json::from_str(&data).map(Update::Output),
                Some("end") => return Ok(None),
                Some("error") => {
                    match serde_json::from_str::<Error>(&data).map_err(wire::unexpected)? {
                        Error { code: ErrorCode::Unavailable, .. } => continue,
                        error => return Err(error),
                    }
                }
                Some(_) => continue,
            };
            return update.map(Some).map_err(wire::unexpected);
        }
    }

    async fn reconnect(&mut self) -> Result<()> {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(Duration::from_secs(2));
        let mut failure = None;
        for pause in pauses.without_max_times().with_total_delay(Some(PATIENCE)).build() {
            tokio::time::sleep(pause).await;
            let request = self.client.request("GET", self.route.0, self.route.1.clone())?;
            let request = self
                .last_id
                .iter()
                .fold(request, |request, id| request.header("Last-Event-ID", id));
            match self.client.exchange(request).await {
                Err(error) if error.code == ErrorCode::Unavailable => failure = Some(error),
                response => return response.map(|it| self.events = events_of(it)),
            }
        }
        let hint =
            format!("the run is safe there; `kiroku resume {}` follows it again", self.route.1.id);
        Err(failure.unwrap_or_else(|| wire::unexpected("its stream broke off")).hint(hint))
    }
}
