//! Kiroku as an MCP server, on standard input and output and over HTTP.

mod client;
mod learning;
mod messaging;
mod tools;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use axum::extract::Request;
use axum::http::request::Parts;
use axum::response::Response;
use kiroku_runtime::Lines;
use kiroku_schemas::access::Principal;
use kiroku_schemas::events::McpServed;
use kiroku_schemas::text::clip;
use kiroku_service::Host;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt as _};

use self::client::{Client, Local};
use self::tools::Served;
use crate::http::MAX_BODY_BYTES;

const INSTRUCTIONS: &str = "Kiroku runs AI agents unattended. Give it a task with submit_run, and get \
    the answer with wait_run. Approvals are the user's to decide: ask them before you answer one.";

static SESSIONS: LazyLock<Arc<LocalSessionManager>> = LazyLock::new(Arc::default);

/// Over HTTP it has no client of its own, since each request brings one.
struct Server(Option<Client>);

/// Until the client leaves, or `stop` is ready.
pub(crate) async fn serve_stdio(host: Arc<Host>, folder: PathBuf, stop: impl Future<Output = ()>) {
    let (local, principal) = (Some(Arc::new(Local::new(&host, folder))), host.config().principal());
    let client = Client { host, principal, local, given_up: Default::default() };
    let serve = async {
        match Server(Some(client)).serve(Lines::new(tokio::io::stdin(), tokio::io::stdout())).await
        {
            Ok(service) => drop(service.waiting().await),
            Err(error) => tracing::info!(%error, "no client has connected"),
        }
    };
    tokio::select! { () = serve => {}, () = stop => {} }
}

pub(crate) async fn answer_http(
    host: Arc<Host>,
    principal: Principal,
    mut request: Request,
) -> Response {
    let mut config = StreamableHttpServerConfig::default();
    // Every request has shown a token, which a web page on another host would not have.
    config.allowed_hosts.clear();
    config.max_request_body_bytes = MAX_BODY_BYTES;
    config.cancellation_token = host.closing().child_token();
    request.extensions_mut().insert(Client {
        host,
        principal,
        local: None,
        given_up: Default::default(),
    });
    let service = StreamableHttpService::new(|| Ok(Server(None)), SESSIONS.clone(), config);
    service.handle(request).await.map(axum::body::Body::new)
}

impl Server {
    fn client(&self, context: &RequestContext<RoleServer>) -> Result<Client, ErrorData> {
        let brought = context.extensions.get::<Parts>().and_then(|parts| parts.extensions.get());
        let client = self.0.as_ref().or(brought).cloned();
        let mut client =
            client.ok_or_else(|| ErrorData::internal_error("the request has no caller", None))?;
        client.principal.is_mcp_client = true;
        // It is the name by which Kiroku's own agents reach any server.
        client.principal.is_agent |= context.client_info().is_some_and(|it| it.name == "kiroku");
        Ok(Client { given_up: context.ct.clone(), ..client })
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
        let tools = tools::all(&self.client(&context)?.host);
        Ok(ListToolsResult::with_all_items(tools.into_iter().map(|tool| tool.listed).collect()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let client = self.client(&context)?;
        let tool = tools::all(&client.host).into_iter().find(|tool| tool.listed.name == call.name);
        let tool = tool.ok_or_else(|| ErrorData::invalid_params("there is no such tool", None))?;
        let served = (tool.work)(client.clone(), call.arguments.unwrap_or_default()).await;

        let run = served.as_ref().ok().and_then(|served| served.run);
        let result = match served {
            Ok(Served { result, .. }) => result,
            Err(error) => {
                CallToolResult::error(vec![ContentBlock::text(clip(&error.detail(), 2000))])
            }
        };
        let facts = McpServed {
            tool: tool.listed.name.into_owned(),
            ok: result.is_error != Some(true),
            run,
        };
        if let Err(error) = client.host.record_served(facts, &client.principal).await {
            tracing::error!(%error, "a call over MCP could not be recorded");
        }
        Ok(result.into())
    }
}
