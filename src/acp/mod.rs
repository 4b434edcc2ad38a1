//! Kiroku as an editor's agent, over version 1 of the Agent Client Protocol. A session is a run.

mod content;
mod session;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, CancelNotification, Implementation, InitializeRequest, InitializeResponse,
    LoadSessionRequest, LoadSessionResponse, McpCapabilities, McpServer, NewSessionRequest,
    NewSessionResponse, PromptCapabilities, PromptRequest, PromptResponse, SessionId,
};
use agent_client_protocol::{Agent, Client, Stdio, on_receive_notification, on_receive_request};
use kiroku_api::{Error, ErrorCode};
use kiroku_schemas::RunId;
use kiroku_schemas::requests::NewRun;
use kiroku_service::Host;

use self::session::Session;
use crate::conversation::Conversation;

type Fault = agent_client_protocol::Error;
type Connection = agent_client_protocol::v1::ConnectionTo<Client>;

struct Editor {
    host: Arc<Host>,
    setup: NewRun,
    sessions: Mutex<HashMap<SessionId, Arc<Session>>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn saying(mut fault: Fault, message: impl Into<String>) -> Fault {
    fault.message = message.into();
    fault
}

fn fault(error: Error) -> Fault {
    match error.code {
        ErrorCode::NoModel => {
            saying(Fault::internal_error(), "no model is set up; run `kiroku init` in a terminal")
        }
        ErrorCode::InvalidRequest | ErrorCode::TooLarge => {
            saying(Fault::invalid_params(), error.detail())
        }
        _ => saying(Fault::internal_error(), error.detail()),
    }
}

fn no_such_session(id: &SessionId) -> Fault {
    saying(
        agent_client_protocol::v1::schema::Error::resource_not_found(None).into(),
        format!("there is no session {id}; begin a new one"),
    )
}

fn introduction() -> InitializeResponse {
    let capabilities = AgentCapabilities::new()
        .load_session(true)
        .prompt_capabilities(PromptCapabilities::new().image(true).embedded_context(true))
        .mcp_capabilities(McpCapabilities::new().http(true));
    InitializeResponse::new(ProtocolVersion::V1)
        .agent_capabilities(capabilities)
        .agent_info(Implementation::new("kiroku", env!("CARGO_PKG_VERSION")))
}

/// Until the editor closes standard input.
pub(crate) async fn serve(host: Arc<Host>, setup: NewRun) -> Result<(), Fault> {
    let editor = Arc::new(Editor { host, setup, sessions: Mutex::default() });
    let [opener, loader, prompter] = [(); 3].map(|()| editor.clone());
    Agent
        .v1()
        .name("kiroku")
        .on_receive_request(
            async |_: InitializeRequest, responder, _| responder.respond(introduction()),
            on_receive_request!(),
        )
        .on_receive_request(
            async move |request: NewSessionRequest, responder, connection: Connection| match opener
                .open(None, request.cwd, request.mcp_servers, connection)
            {
                Ok(session) => {
                    responder.respond(NewSessionResponse::new(session.id.clone()))?;
                    session.announce_commands()
                }
                Err(fault) => responder.respond_with_error(fault),
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async move |request: LoadSessionRequest, responder, connection: Connection| {
                let (editor, own) = (loader.clone(), connection.clone());
                connection.spawn(async move {
                    responder.respond_with_result(editor.load(request, own).await)
                })
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async move |request: PromptRequest, responder, connection: Connection| {
                // Here and not in the task, so that a cancel which follows at once finds the turn.
                let turn = prompter.session(&request.session_id).and_then(|it| it.take_turn());
                connection.spawn(async move {
                    let stop = async { turn?.prompt(request.prompt).await };
                    responder.respond_with_result(stop.await.map(PromptResponse::new))
                })
            },
            on_receive_request!(),
        )
        .on_receive_notification(
            async move |request: CancelNotification, _| {
                editor.session(&request.session_id).iter().for_each(|it| it.cancel());
                Ok(())
            },
            on_receive_notification!(),
        )
        .connect_to(Stdio::new())
        .await
}

impl Editor {
    fn open(
        &self,
        run: Option<RunId>,
        folder: PathBuf,
        servers: Vec<McpServer>,
        connection: Connection,
    ) -> Result<Arc<Session>, Fault> {
        if !folder.is_absolute() || !folder.is_dir() {
            return Err(saying(
                Fault::invalid_params(),
                "`cwd` must be the absolute path of a folder",
            ));
        }
        let usable = servers.into_iter().filter_map(|it| {
            content::server(it, &folder)
                .inspect_err(|why| tracing::warn!("passed over: {}", why.message))
                .ok()
        });
        self.host.add_mcp_servers(usable).map_err(fault)?;
        let setup = NewRun { workspace: Some(folder.clone()), ..self.setup.clone() };
        let session = Arc::new(Session::new(
            Conversation::open(self.host.own_api(), run, setup),
            folder,
            connection,
        ));
        lock(&self.sessions).insert(session.id.clone(), session.clone());
        Ok(session)
    }

    async fn load(
        &self,
        request: LoadSessionRequest,
        connection: Connection,
    ) -> Result<LoadSessionResponse, Fault> {
        // A session that has had no prompt is not in the log, and loads empty.
        let run = request
            .session_id
            .0
            .parse::<RunId>()
            .ok()
            .filter(|it| *it.to_string() == *request.session_id.0);
        let run = run.ok_or_else(|| no_such_session(&request.session_id))?;
        let session = self.open(Some(run), request.cwd, request.mcp_servers, connection)?;
        session.take_turn()?.retell().await?;
        session.announce_commands().map(|()| LoadSessionResponse::new())
    }

    fn session(&self, id: &SessionId) -> Result<Arc<Session>, Fault> {
        lock(&self.sessions).get(id).cloned().ok_or_else(|| no_such_session(id))
    }
}
