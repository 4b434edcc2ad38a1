//! Every route, with the role that it takes. The router and the OpenAPI document are both made from
//! this table and from the handlers' own types, so neither can leave a route out.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse as _, Response};
use axum::routing::{MethodFilter, on};
use futures::FutureExt as _;
use futures::future::BoxFuture;
use kiroku_runtime::Node;
use kiroku_schemas::api::Role;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::call::{Call, Caller, Nothing};
use super::openapi::Shapes;
use super::problem::Problem;
use super::reply::Reply;
use super::{
    approvals, audit, events, gateway, learning, openai, operations, runs, schedules, tokens,
    usage, workflows,
};

const PUBLIC: Option<Role> = None;
const READ: Option<Role> = Some(Role::Read);
const SUBMIT: Option<Role> = Some(Role::Submit);
const ADMIN: Option<Role> = Some(Role::Admin);

#[rustfmt::skip]
pub(super) fn table() -> Vec<Route> {
    use Method as M;
    vec![
        route(M::GET, "/healthz", PUBLIC, operations::health, "Whether the process is alive"),
        route(M::GET, "/readyz", PUBLIC, operations::readiness, "Whether the log can be reached and work is being taken"),
        route(M::GET, "/metrics", READ, operations::metrics, "Metrics for Prometheus").also_sends(operations::METRICS),
        route(M::GET, "/openapi.json", READ, operations::openapi, "This document"),
        route(M::POST, "/v1/runs", SUBMIT, runs::create, "Queue a run; it is answered once it is durable").takes("Idempotency-Key"),
        route(M::GET, "/v1/runs", READ, runs::list, "List runs, newest first; the Link header leads to the next page"),
        route(M::GET, "/v1/runs/{id}", READ, runs::get, "Read a run"),
        route(M::GET, "/v1/runs/{id}/events", READ, events::of_run, "Read a run's events, or follow them with live tokens")
            .takes("Last-Event-ID").also_sends(events::STREAM),
        route(M::GET, "/v1/runs/{id}/timeline", READ, events::timeline, "Read a run as prompts, replies, calls and results"),
        route(M::GET, "/v1/runs/{id}/request", READ, audit::request, "The newest request that a model had been sent by some version, byte for byte"),
        route(M::POST, "/v1/runs/{id}/messages", SUBMIT, runs::send, "Send a run a message that waits, steers or interrupts").takes("Idempotency-Key"),
        route(M::POST, "/v1/runs/{id}/cancel", SUBMIT, runs::cancel, "End a run's turn, kill its command and drop its waiting messages"),
        route(M::GET, "/v1/events", READ, events::feed, "Read all runs' events in one order; the Link header leads on"),
        route(M::GET, "/v1/audit", READ, audit::search, "Search all events, oldest first; the Link header leads to the next page"),
        route(M::POST, "/v1/runs/{id}/fork", SUBMIT, audit::fork, "Queue a run that goes on from a point of this one"),
        route(M::GET, "/v1/runs/{id}/diff", READ, audit::diff, "Where two runs part, and what each has cost"),
        route(M::GET, "/v1/runs/{id}/export", ADMIN, audit::export, "A signed bundle, Markdown, or chat-format JSON Lines").also_sends(audit::JSON_LINES),
        route(M::GET, "/v1/heads", ADMIN, audit::heads, "Verify the log, and sign the head of every stream"),
        route(M::POST, "/v1/backtest", ADMIN, audit::backtest, "Hold approval rules and budgets against past runs"),
        route(M::POST, "/v1/recall", ADMIN, audit::recall, "Find what has come of something bad, and put it out of use"),
        route(M::DELETE, "/v1/runs/{id}", ADMIN, audit::forget_run, "Erase a run's content for good, with its children's and its forks'"),
        route(M::DELETE, "/v1/users/{id}", ADMIN, audit::forget_user, "Erase a user's runs, memories and schedules for good"),
        route(M::GET, "/v1/approvals", READ, approvals::list, "List the calls and questions that wait for a person"),
        route(M::POST, "/v1/approvals/{id}", SUBMIT, approvals::answer, "Answer one; only an admin answers an approval"),
        route(M::POST, "/v1/workflows", ADMIN, workflows::create, "Queue a run of a workflow").takes("Idempotency-Key"),
        route(M::POST, "/v1/workflows/check", ADMIN, workflows::check, "Find a workflow's mistakes, and run nothing"),
        route(M::POST, "/v1/runs/{id}/retry", ADMIN, workflows::retry, "Go on with a workflow from the steps that have failed"),
        route(M::GET, "/v1/schedules", READ, schedules::list, "List schedules by name; the Link header leads to the next page"),
        route(M::POST, "/v1/schedules", ADMIN, schedules::create, "Make a schedule, or replace one"),
        route(M::GET, "/v1/schedules/{id}", READ, schedules::get, "Read a schedule, by its name"),
        route(M::DELETE, "/v1/schedules/{id}", ADMIN, schedules::remove, "Remove it; its history stays"),
        route(M::GET, "/v1/schedules/{id}/history", READ, schedules::history, "Read what became of its firings, newest first"),
        route(M::POST, "/v1/schedules/{id}/pause", ADMIN, schedules::pause, "Stop it from firing"),
        route(M::POST, "/v1/schedules/{id}/resume", ADMIN, schedules::resume, "Let it fire again, or accept an agent's proposal"),
        route(M::POST, "/v1/schedules/{id}/run", ADMIN, schedules::run, "Queue its job now; its own times stay as they are"),
        route(M::POST, "/v1/runs/{id}/rating", SUBMIT, learning::rate, "Say how a run did"),
        route(M::GET, "/v1/skills", READ, learning::skills, "List the skills of all roots but workspaces'"),
        route(M::GET, "/v1/skills/{id}", READ, learning::skill, "Read a skill, by its name"),
        route(M::POST, "/v1/skills/{id}", ADMIN, learning::change, "Revert, pin or archive a skill, or undo that"),
        route(M::GET, "/v1/skills/{id}/revisions", READ, learning::history, "Read a skill's history"),
        route(M::GET, "/v1/skills/{id}/diff", READ, learning::diff, "What a revision has changed; by default the newest"),
        route(M::GET, "/v1/skills/{id}/outcomes", READ, learning::outcomes, "How the runs that used each revision have fared"),
        route(M::GET, "/v1/memory", READ, learning::memories, "List the caller's memories"),
        route(M::POST, "/v1/memory", SUBMIT, learning::remember, "Add one"),
        route(M::POST, "/v1/memory/{id}", SUBMIT, learning::change, "Revert, pin or archive one, or undo that"),
        route(M::DELETE, "/v1/memory/{id}", SUBMIT, learning::forget, "Put one out of use"),
        route(M::GET, "/v1/memory/{id}/revisions", READ, learning::history, "Read a memory's history"),
        route(M::GET, "/v1/proposals", READ, learning::proposals, "List the changes that wait for a person"),
        route(M::POST, "/v1/proposals/{id}", ADMIN, learning::decide, "Accept or reject one"),
        route(M::GET, "/v1/search", READ, learning::search, "Search the caller's conversations and memories; for an admin, everyone's"),
        route(M::GET, "/v1/graph", READ, learning::graph, "Read the learning graph"),
        route(M::GET, "/v1/graph/stats", READ, learning::graph_stats, "Count its nodes and edges"),
        route(M::GET, "/v1/graph/why/{id}", READ, learning::why, "Read a node's chain of evidence"),
        route(M::GET, "/v1/board", READ, gateway::board, "Top-level runs as cards, by what they wait for"),
        route(M::GET, "/v1/gateway", READ, gateway::connections, "How each chat platform's connection is doing"),
        webhook(M::POST, "A signed request, which starts a run or brings WhatsApp's messages; its signature stands for a token"),
        webhook(M::GET, "WhatsApp's test of its webhook's URL"),
        route(M::GET, "/v1/usage", READ, usage::sum, "Sum up tokens and cost"),
        route(M::GET, "/v1/tokens", ADMIN, tokens::list, "List tokens"),
        route(M::POST, "/v1/tokens", ADMIN, tokens::create, "Make a token"),
        route(M::DELETE, "/v1/tokens/{id}", ADMIN, tokens::revoke, "Revoke a token, by its name"),
        route(M::GET, "/v1/models", READ, openai::models, "The models that the agent can be asked to use"),
        route(M::GET, "/v1/models/{id}", READ, openai::model, "One of those models"),
        route(M::POST, "/v1/responses", SUBMIT, openai::respond, "The agent as a model, in OpenAI's Responses API")
            .takes("Idempotency-Key").also_sends(events::STREAM),
        route(M::POST, "/v1/chat/completions", SUBMIT, openai::complete, "The agent as an OpenAI-compatible model")
            .takes("Idempotency-Key").also_sends(events::STREAM),
        mcp(M::POST, "MCP over streamable HTTP: send a JSON-RPC message"),
        mcp(M::GET, "MCP over streamable HTTP: listen to a session, on the older revisions"),
        mcp(M::DELETE, "MCP over streamable HTTP: end a session, on the older revisions"),
    ]
}

type Handler = Arc<
    dyn Fn(Arc<Node>, Caller, Request) -> BoxFuture<'static, Result<Response, Problem>>
        + Send
        + Sync,
>;

pub(super) struct Route {
    pub(super) method: Method,
    pub(super) path: &'static str,
    pub(super) role: Option<Role>,
    pub(super) summary: &'static str,
    pub(super) shapes: Shapes,
    pub(super) header: Option<&'static str>,
    pub(super) other_media: Option<&'static str>,
    handler: Handler,
}

fn route<Query, Body, Shape, Work>(
    method: Method,
    path: &'static str,
    role: Option<Role>,
    handler: fn(Call<Query, Body>) -> Work,
    summary: &'static str,
) -> Route
where
    Query: DeserializeOwned + JsonSchema + Send + 'static,
    Body: DeserializeOwned + JsonSchema + Send + 'static,
    Shape: JsonSchema,
    Work: Future<Output = Result<Reply<Shape>, Problem>> + Send + 'static,
{
    let handler: Handler = Arc::new(move |node, caller, request| {
        async move { Ok(handler(Call::parse(node, caller, request).await?).await?.into_response()) }
            .boxed()
    });
    Route {
        method,
        path,
        role,
        summary,
        shapes: Shapes::of::<Query, Body, Shape>(),
        header: None,
        other_media: None,
        handler,
    }
}

/// For a handler that reads the request itself.
fn raw(
    method: Method,
    path: &'static str,
    role: Option<Role>,
    handler: Handler,
    summary: &'static str,
) -> Route {
    let shapes = Shapes::of::<Nothing, Nothing, serde_json::Value>();
    Route { method, path, role, summary, shapes, header: None, other_media: None, handler }
}

/// Its bodies are MCP's to describe, and rmcp's to parse.
fn mcp(method: Method, summary: &'static str) -> Route {
    let handler: Handler = Arc::new(|node, caller, request| {
        Box::pin(async move {
            let (parts, body) = request.into_parts();
            let body = super::call::read(body, &parts.headers).await?.into();
            Ok(crate::mcp::answer_http(node, caller, Request::from_parts(parts, body)).await)
        })
    });
    raw(method, "/mcp", SUBMIT, handler, summary).also_sends(events::STREAM)
}

fn webhook(method: Method, summary: &'static str) -> Route {
    raw(
        method,
        "/webhooks/{id}",
        PUBLIC,
        Arc::new(|node, _, request| gateway::webhook(node, request).boxed()),
        summary,
    )
}

impl Route {
    fn takes(self, header: &'static str) -> Self {
        Self { header: Some(header), ..self }
    }

    fn also_sends(self, media_type: &'static str) -> Self {
        Self { other_media: Some(media_type), ..self }
    }
}

pub(super) fn router(node: &Arc<Node>) -> Router {
    let guarded = |path: &'static str, role: Option<Role>, handler: Handler| {
        let node = node.clone();
        move |request: Request| async move {
            let method = request.method().clone();
            let response = match Caller::of(&node, request.headers(), role).await {
                Ok(caller) => handler(node.clone(), caller, request).await,
                Err(refusal) => Err(refusal),
            };
            let response = response.unwrap_or_else(Problem::into_response);
            node.count_request(path, response.status().as_u16());
            tracing::debug!(%method, route = path, status = response.status().as_u16(), "answered");
            response
        }
    };
    // Without a token, a route that does not exist looks like any other.
    let refuse = |status, detail: &'static str| {
        guarded(
            "other",
            READ,
            Arc::new(move |_, _, _| std::future::ready(Err(Problem::new(status, detail))).boxed()),
        )
    };
    let routed = table().into_iter().fold(crate::web::router(), |router, route| {
        let filter = MethodFilter::try_from(route.method).unwrap_or(MethodFilter::GET);
        router.route(route.path, on(filter, guarded(route.path, route.role, route.handler)))
    });
    routed
        .fallback(refuse(StatusCode::NOT_FOUND, "there is no such route; /openapi.json lists them"))
        .method_not_allowed_fallback(refuse(
            StatusCode::METHOD_NOT_ALLOWED,
            "this route takes another method; /openapi.json lists them",
        ))
}
