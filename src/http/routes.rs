//! Every route. The router and the OpenAPI document are both made from this table.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::header::X_CONTENT_TYPE_OPTIONS;
use axum::http::{HeaderValue, Method};
use axum::response::{IntoResponse as _, Response};
use axum::routing::{MethodFilter, on};
use futures::FutureExt as _;
use futures::future::BoxFuture;
use kiroku_api::wire::{EVENT_STREAM, KEY_HEADER, Shapes};
use kiroku_api::{Error, ErrorCode};
use kiroku_schemas::access::Action;
use kiroku_service::Host;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::Value;

use super::call::Call;
use super::problem::Problem;
use super::{health, openai, openapi, operations, webhooks};

const PUBLIC: Option<Action> = None;
const READ: Option<Action> = Some(Action::Read);
const SUBMIT: Option<Action> = Some(Action::Submit);

pub(super) type Reply = Result<Response, Problem>;
type Handler = Arc<dyn Fn(Call) -> BoxFuture<'static, Reply> + Send + Sync>;
type Describe = fn(&mut SchemaGenerator) -> Shapes;

pub(super) struct Route {
    pub(super) method: &'static str,
    pub(super) path: &'static str,
    pub(super) action: Option<Action>,
    pub(super) summary: &'static str,
    pub(super) shapes: Describe,
    /// Its body is handed on as it comes.
    is_streamed: bool,
    handler: Handler,
}

#[rustfmt::skip]
pub(super) fn table() -> Vec<Route> {
    let others = [
        route("GET", "/healthz", PUBLIC, health::liveness, gives::<health::Health>, "Whether the process is alive"),
        route("GET", "/readyz", PUBLIC, health::readiness, gives::<health::Health>, "Whether the log can be reached and work is being taken"),
        route("GET", "/openapi.json", READ, openapi::answer, gives::<Value>, "This document"),
        route("POST", "/webhooks/{id}", PUBLIC, webhooks::answer, gives::<Value>, "A signed request, which starts a run or brings WhatsApp's messages; its signature stands for a token"),
        route("GET", "/webhooks/{id}", PUBLIC, webhooks::answer, gives::<Value>, "WhatsApp's test of its webhook's URL"),
        route("POST", "/v1/markdown", READ, super::markdown::answer, parses, "Markdown texts as trees of elements, which the console draws"),
        route("GET", "/v1/models", READ, openai::models, gives::<openai::Models>, "The models that the agent can be asked to use"),
        route("GET", "/v1/models/{id}", READ, openai::model, gives::<openai::Model>, "One of those models"),
        route("POST", "/v1/responses", SUBMIT, openai::respond, as_a_model::<openai::ResponsesRequest, openai::ResponseObject>, "The agent as a model, in OpenAI's Responses API"),
        route("POST", "/v1/chat/completions", SUBMIT, openai::complete, as_a_model::<openai::ChatRequest, openai::Completion>, "The agent as an OpenAI-compatible model"),
        route("POST", "/mcp", SUBMIT, mcp, streams::<Value>, "MCP over streamable HTTP: send a JSON-RPC message"),
        route("GET", "/mcp", SUBMIT, mcp, streams::<Value>, "MCP over streamable HTTP: listen to a session, on the older revisions"),
        route("DELETE", "/mcp", SUBMIT, mcp, streams::<Value>, "MCP over streamable HTTP: end a session, on the older revisions"),
    ];
    let own = kiroku_api::operations().map(|it| {
        let route = route(it.method, it.path, Some(it.action), move |call| operations::answer(it, call), it.shapes, it.summary);
        Route { is_streamed: it.places.contains(&"Archive"), ..route }
    });
    own.chain(others).collect()
}

fn route<Work: Future<Output = Reply> + Send + 'static>(
    method: &'static str,
    path: &'static str,
    action: Option<Action>,
    handler: impl Fn(Call) -> Work + Send + Sync + 'static,
    shapes: Describe,
    summary: &'static str,
) -> Route {
    Route {
        method,
        path,
        action,
        summary,
        shapes,
        is_streamed: false,
        handler: Arc::new(move |call| handler(call).boxed()),
    }
}

fn gives<Shape: JsonSchema>(generator: &mut SchemaGenerator) -> Shapes {
    Shapes { reply: Some(generator.subschema_for::<Shape>()), ..Shapes::default() }
}

fn parses(generator: &mut SchemaGenerator) -> Shapes {
    let trees = gives::<Vec<Vec<super::markdown::MarkdownNode>>>(generator);
    Shapes { body: Some(generator.subschema_for::<Vec<String>>()), ..trees }
}

fn streams<Shape: JsonSchema>(generator: &mut SchemaGenerator) -> Shapes {
    Shapes { other_media: Some(EVENT_STREAM), ..gives::<Shape>(generator) }
}

fn as_a_model<Body: JsonSchema, Shape: JsonSchema>(generator: &mut SchemaGenerator) -> Shapes {
    Shapes {
        body: Some(generator.subschema_for::<Body>()),
        header: Some(KEY_HEADER),
        ..streams::<Shape>(generator)
    }
}

/// Its bodies are MCP's to describe, and rmcp's to parse.
async fn mcp(Call { host, principal, request, parts }: Call) -> Reply {
    Ok(crate::mcp::answer_http(host, principal, Request::from_parts(parts, request.body.into()))
        .await)
}

pub(super) fn router(host: &Arc<Host>) -> Router {
    let guarded = |path: &'static str,
                   action: Option<Action>,
                   is_streamed: bool,
                   handler: Handler| {
        let host = host.clone();
        move |request: Request| async move {
            let method = request.method().clone();
            let answer = async {
                handler(Call::of(host.clone(), action, is_streamed, request).await?).await
            };
            let mut response = answer.await.unwrap_or_else(Problem::into_response);
            response
                .headers_mut()
                .insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
            host.count_request(path, response.status().as_u16());
            tracing::debug!(%method, route = path, status = response.status().as_u16(), "answered");
            response
        }
    };
    // Without a token, a route that does not exist looks like any other.
    let refuse = |code, why: &'static str| {
        guarded(
            "other",
            READ,
            false,
            Arc::new(move |_| std::future::ready(Err(Error::new(code, why).into())).boxed()),
        )
    };
    let routed = table().into_iter().fold(crate::web::router(), |router, route| {
        let filter = route.method.parse::<Method>().ok().and_then(|it| it.try_into().ok());
        router.route(
            route.path,
            on(
                filter.unwrap_or(MethodFilter::GET),
                guarded(route.path, route.action, route.is_streamed, route.handler),
            ),
        )
    });
    routed
        .fallback(refuse(ErrorCode::NotFound, "there is no such route; /openapi.json lists them"))
        .method_not_allowed_fallback(refuse(
            ErrorCode::MethodNotAllowed,
            "this route takes another method; /openapi.json lists them",
        ))
}
