//! Kiroku as an MCP server, on standard input and output and over HTTP.

mod desk;
mod learning;
mod messaging;
mod tools;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use axum::extract::Request;
use axum::http::request::Parts;
use axum::response::Response;
use kiroku_runtime::{Lines, Node};
use kiroku_schemas::events::McpServed;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt as _};

use self::desk::{Desk, Local};
use self::tools::Served;
use crate::http::{Caller, MAX_BODY_BYTES};

const INSTRUCTIONS: &str = "Kiroku runs AI agents unattended. Give it a task with submit_run, and get \
    the answer with wait_run. Approvals are the user's to decide: ask them before you answer one.";

static SESSIONS: LazyLock<Arc<LocalSessionManager>> = LazyLock::new(Arc::default);

/// Over HTTP it has no desk of its own, since each request brings its caller's.
struct Server(Option<Desk>);

/// Until the client leaves, or `stop` is ready. Runs under way are then handed over.
pub(crate) async fn serve_stdio(node: Arc<Node>, folder: PathBuf, stop: impl Future<Output = ()>) {
    let local = Arc::new(Local::new(&node, folder));
    let desk = Desk {
        caller: Caller::at_this_machine(&node),
        node: node.clone(),
        local: Some(local.clone()),
    };
    let serve = async {
        match Server(Some(desk)).serve(Lines::new(tokio::io::stdin(), tokio::io::stdout())).await {
            Ok(service) => drop(service.waiting().await),
            Err(error) => tracing::info!(%error, "no client has connected"),
        }
    };
    tokio::select! { () = serve => {}, () = stop => {} }
    node.closing().cancel();
    local.hand_over().await;
}

pub(crate) async fn answer_http(node: Arc<Node>, caller: Caller, mut request: Request) -> Response {
    let mut config = StreamableHttpServerConfig::default();
    // Every request has shown a token, which a web page on another host would not have.
    config.allowed_hosts.clear();
    config.max_request_body_bytes = MAX_BODY_BYTES;
    config.cancellation_token = node.closing().child_token();
    request.extensions_mut().insert(Desk { node, caller, local: None });
    let service = StreamableHttpService::new(|| Ok(Server(None)), SESSIONS.clone(), config);
    service.handle(request).await.map(axum::body::Body::new)
}

impl Server {
    fn desk(&self, context: &RequestContext<RoleServer>) -> Result<Desk, ErrorData> {
        let brought = context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get());
        self.0
            .as_ref()
            .or(brought)
            .cloned()
            .ok_or_else(|| ErrorData::internal_error("the request has no caller", None))
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("kiroku", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = tools::all(&self.desk(&context)?.node);
        Ok(ListToolsResult::with_all_items(tools.into_iter().map(|tool| tool.listed).collect()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let desk = self.desk(&context)?;
        let tool = tools::all(&desk.node).into_iter().find(|tool| tool.listed.name == call.name);
        let tool = tool.ok_or_else(|| ErrorData::invalid_params("there is no such tool", None))?;
        let served =
            (tool.work)(desk.clone(), call.arguments.unwrap_or_default(), context.ct).await;

        let run = served.as_ref().ok().and_then(|served| served.run);
        let result = match served {
            Ok(Served { result, .. }) => result,
            Err(problem) => CallToolResult::error(vec![ContentBlock::text(problem.detail)]),
        };
        let facts = McpServed {
            tool: tool.listed.name.into_owned(),
            ok: result.is_error != Some(true),
            run,
        };
        if let Err(error) = desk.node.record_served(facts, desk.caller.actor).await {
            tracing::error!(%error, "a call over MCP could not be recorded");
        }
        Ok(result.into())
    }
}
