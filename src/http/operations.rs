//! An operation's result as a response.

use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE, LINK};
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse as _, Response};
use futures::{StreamExt as _, stream};
use kiroku_api::wire::{self, Content, Cursor, Document, Updates};
use kiroku_api::{Error, Operation};
use kiroku_schemas::Version;
use kiroku_schemas::live::Update;
use url::form_urlencoded::{self, Serializer};

use super::call::Call;
use super::problem::Problem;

/// A header has only so much room.
const MAX_SKIPPED: usize = 20;

pub(super) async fn answer(
    mut operation: &'static Operation,
    mut call: Call,
) -> Result<Response, Problem> {
    let has_end = operation.name == "follow_run";
    let wants_stream = call.header("accept")?.is_some_and(|it| it.contains(wire::EVENT_STREAM));
    if operation.name == "run_events" && wants_stream {
        operation =
            kiroku_api::operations().find(|it| it.name == "follow_run").unwrap_or(operation);
    }
    if let Some(id) = call
        .header("last-event-id")?
        .filter(|_| matches!(operation.name, "run_events" | "follow_run"))
    {
        let after: Version = id
            .trim()
            .parse()
            .map_err(|_| Error::invalid("Last-Event-ID must be an event's version"))?;
        call.request.query = with_parameter(&call.request.query, "after", &after.to_string());
    }
    let wire::Response { is_new, next, skipped, content } =
        (operation.serve)(call.api(), std::mem::take(&mut call.request)).await?;
    let Document { media_type, bytes } = match content {
        Content::Whole(document) => document,
        Content::Stream(updates) => return Ok(events(updates, has_end, call)),
        Content::Bytes(media_type, bytes) => {
            // No browser is to show a run's file as a page of this site.
            let headers = [(CONTENT_TYPE, media_type), (CONTENT_DISPOSITION, "attachment")];
            return Ok((headers, axum::body::Body::from_stream(bytes)).into_response());
        }
    };
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    let mut response = (status, [(CONTENT_TYPE, media_type)], bytes).into_response();
    let skipped = skipped.first().map(|_| {
        let reasons = skipped.iter().take(MAX_SKIPPED).map(|why| ("why", why));
        Serializer::new(String::new()).extend_pairs(reasons).finish()
    });
    for (name, value) in [
        (LINK.as_str(), next.map(|it| link(&call.parts.uri, &it))),
        (wire::SKIPPED_HEADER, skipped),
    ] {
        if let Some(Ok(value)) = value.map(HeaderValue::try_from) {
            response.headers_mut().insert(name, value);
        }
    }
    Ok(response)
}

/// To the same request, with the cursor as its last parameter.
fn link(uri: &Uri, Cursor { name, value }: &Cursor) -> String {
    format!(
        "<{}?{}>; rel=\"next\"",
        uri.path(),
        with_parameter(uri.query().unwrap_or_default(), name, value)
    )
}

fn with_parameter(query: &str, name: &str, value: &str) -> String {
    let others = form_urlencoded::parse(query.as_bytes()).filter(|(other, _)| other != name);
    Serializer::new(String::new()).extend_pairs(others).append_pair(name, value).finish()
}

/// With `has_end`, the last event tells an end from a connection that has broken.
fn events(updates: Updates, has_end: bool, Call { host, .. }: Call) -> Response {
    let events = stream::unfold(Some(updates), move |updates| {
        let closing = host.closing().clone();
        async move {
            let mut updates = updates?;
            let event = Event::default();
            Some(match updates.next().await {
                Some(Ok(Update::Event(it))) => {
                    (event.id(it.version.to_string()).json_data(it), Some(updates))
                }
                // These have no id, so that a reader resumes from the last event that is in the log.
                Some(Ok(Update::Token(token))) => {
                    (event.event("token").json_data(token), Some(updates))
                }
                Some(Ok(Update::Output(output))) => {
                    (event.event("output").json_data(output), Some(updates))
                }
                Some(Err(error)) if has_end => (event.event("error").json_data(error), None),
                Some(Err(error)) => (Err(axum::Error::new(error)), None),
                None if has_end && !closing.is_cancelled() => {
                    (Ok(event.event("end").data("{}")), None)
                }
                None => return None,
            })
        }
    });
    Sse::new(events).keep_alive(KeepAlive::default()).into_response()
}
