//! One connection to a server, on whichever revision of the protocol it speaks.

use std::collections::HashSet;
use std::error::Error;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kiroku_schemas::text::root_cause;
use kiroku_schemas::text::tail;
use rmcp::model::{
    ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction, Implementation,
    JsonRpcMessage, ProgressNotificationParam, ProtocolVersion, ServerCapabilities,
    ServerNotification, SubscriptionFilter,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt as _, RequestContext,
    RunningService, RxJsonRpcMessage, TxJsonRpcMessage,
};
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransportConfig, StreamableHttpError,
};
use rmcp::transport::{StreamableHttpClientTransport as Http, Transport};
use rmcp::{ClientHandler, ErrorData, Peer, RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt as _;
use tokio::sync::{Notify, broadcast, mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::target::{Remote, Target};
use super::{Lines, lock, oauth};

const HANDSHAKE_REFUSED: i32 = -32022;
const MAX_PAGES: usize = 100;
const MAX_LISTED: usize = 5000;
const LAST_WORDS_BYTES: usize = 1000;
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(1);
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Link {
    service: RunningService<RoleClient, Client>,
    pub(super) shared: Arc<Shared>,
    pub(super) protocol: ProtocolVersion,
    pub(super) capabilities: ServerCapabilities,
    pub(super) instructions: Option<String>,
    is_http: bool,
}

/// A server's question in the middle of a call, on the older revisions.
pub(super) type Elicitation = (Value, oneshot::Sender<ElicitResult>);

pub(super) struct Shared {
    /// How often the server has said that its tools have changed.
    pub(super) notices: AtomicU64,
    pub(super) noticed: Notify,
    pub(super) closed: CancellationToken,
    pub(super) progress: broadcast::Sender<ProgressNotificationParam>,
    /// The calls under way that are not waiting for the user.
    pub(super) askers: Mutex<Vec<mpsc::WeakSender<Elicitation>>>,
    /// A call was given up, so the server may be stuck.
    pub(super) is_suspect: AtomicBool,
    /// Its loss has counted towards the breaker: once, however many calls it took with it.
    pub(super) is_counted: AtomicBool,
    last_words: Mutex<String>,
}

pub(super) enum Fault {
    NeedsLogin,
    /// With the greeting that may work on a new connection.
    WrongGreeting(String, Greeting),
    Other(String),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Greeting {
    /// `server/discover`, and `initialize` if that is refused or not soon answered.
    Either,
    Discover,
    Initialize,
}

impl Link {
    pub(super) async fn open(target: &Target, alive: &TaskTracker) -> Result<Self, Fault> {
        match Self::open_with(Greeting::Either, target, alive).await {
            Err(Fault::WrongGreeting(_, other)) => Self::open_with(other, target, alive).await,
            opened => opened,
        }
    }

    async fn open_with(
        greeting: Greeting,
        target: &Target,
        alive: &TaskTracker,
    ) -> Result<Self, Fault> {
        let shared = Arc::new(Shared {
            notices: AtomicU64::default(),
            noticed: Notify::new(),
            closed: CancellationToken::new(),
            progress: broadcast::Sender::new(64),
            askers: Mutex::default(),
            is_suspect: AtomicBool::default(),
            is_counted: AtomicBool::default(),
            last_words: Mutex::default(),
        });
        let service = match target {
            Target::Stdio(program) => {
                let mut child =
                    program.start().await.map_err(|error| Fault::Other(error.to_string()))?;
                let pipes = child.stdout.take().zip(child.stdin.take());
                let (output, input) =
                    pipes.ok_or_else(|| Fault::Other("it has no pipes".to_owned()))?;
                let ended = alive.spawn(keep_last_words(child, shared.clone()));
                let mut greeted = greet(greeting, Lines::new(output, input), &shared, alive).await;
                if let Err(Fault::Other(why) | Fault::WrongGreeting(why, _)) = &mut greeted {
                    let _ = ended.await;
                    *why = shared.last_words().unwrap_or(why.clone());
                }
                greeted
            }
            Target::Http(remote) => greet_remote(greeting, remote, &shared, alive).await,
        }?;
        let info = service
            .peer_info()
            .ok_or_else(|| Fault::Other("it did not introduce itself".to_owned()))?;
        let (protocol, capabilities) = (info.protocol_version.clone(), info.capabilities.clone());
        let link = Self {
            instructions: info.instructions.clone(),
            service,
            shared,
            protocol,
            capabilities,
            is_http: matches!(target, Target::Http(_)),
        };
        if link.is_stateless()
            && link.capabilities.tools.as_ref().is_some_and(|it| it.list_changed == Some(true))
        {
            let (subscribed, first) = oneshot::channel();
            let listening = subscribe(link.peer().clone(), link.shared.clone(), subscribed);
            tokio::spawn(link.shared.closed.clone().run_until_cancelled_owned(listening));
            let _ = tokio::time::timeout(SUBSCRIBE_TIMEOUT, first).await;
        }
        Ok(link)
    }

    pub(super) fn peer(&self) -> &Peer<RoleClient> {
        self.service.peer()
    }

    fn is_stateless(&self) -> bool {
        self.protocol >= ProtocolVersion::V_2026_07_28
    }

    /// A call is never sent twice, so what may have gone stale is found out before it is sent: a
    /// session that an HTTP server has forgotten, or a server that is stuck.
    pub(super) async fn is_sound(&self) -> bool {
        let has_session = self.is_http && !self.is_stateless();
        if self.shared.closed.is_cancelled() {
            return false;
        } else if !self.shared.is_suspect.swap(false, Ordering::SeqCst) && !has_session {
            return true;
        }
        let check =
            self.ask(if self.is_stateless() { "server/discover" } else { "ping" }, json!({}));
        match tokio::time::timeout(CHECK_TIMEOUT, check).await {
            Ok(Ok(_) | Err(ServiceError::McpError(_))) => true,
            Ok(Err(error)) => throttling(&error).is_some(),
            // It may only be busy with another call.
            Err(_) => lock(&self.shared.askers).iter().any(|call| call.strong_count() > 0),
        }
    }

    async fn ask(&self, method: &str, params: Value) -> Result<Value, ServiceError> {
        let result = self.peer().send_request(request(method, params)?).await?;
        serde_json::to_value(result).map_err(|_| ServiceError::UnexpectedResponse)
    }

    /// Every page's `field`, and why it stopped early if it did. Items are loose JSON, so that one
    /// that is malformed spoils no other.
    pub(super) async fn list(
        &self,
        method: &str,
        field: &str,
    ) -> Result<(Vec<Value>, Option<String>), ServiceError> {
        let (mut items, mut cursors, mut params) = (vec![], HashSet::new(), json!({}));
        while cursors.len() < MAX_PAGES && items.len() < MAX_LISTED {
            let page = self.ask(method, params).await?;
            items.extend(page.get(field).and_then(Value::as_array).into_iter().flatten().cloned());
            if items.len() > MAX_LISTED {
                break;
            }
            let Some(cursor) = page.get("nextCursor").and_then(Value::as_str) else {
                return Ok((items, None));
            };
            if !cursors.insert(cursor.to_owned()) {
                return Ok((
                    items,
                    Some(format!("its list of {field} repeats a cursor, so it may not be whole")),
                ));
            }
            params = json!({ "cursor": cursor });
        }
        items.truncate(MAX_LISTED);
        Ok((
            items,
            Some(format!("its list of {field} was cut at {MAX_PAGES} pages or {MAX_LISTED} items")),
        ))
    }
}

pub(super) fn request(
    method: &str,
    params: Value,
) -> Result<rmcp::model::ClientRequest, ServiceError> {
    let request = serde_json::from_value(json!({ "method": method, "params": params }));
    request
        .map_err(|error| ServiceError::McpError(ErrorData::invalid_params(error.to_string(), None)))
}

impl Shared {
    /// The end of what a program wrote to its standard error.
    pub(super) fn last_words(&self) -> Option<String> {
        let words = lock(&self.last_words);
        let line =
            tail(words.trim(), LAST_WORDS_BYTES).split_whitespace().collect::<Vec<_>>().join(" ");
        (!line.is_empty()).then_some(line)
    }

    fn notice(&self) {
        self.notices.fetch_add(1, Ordering::SeqCst);
        self.noticed.notify_one();
    }
}

async fn keep_last_words(mut child: tokio::process::Child, shared: Arc<Shared>) {
    let mut buffer = vec![0; 8 << 10];
    while let Some(errors) = &mut child.stderr
        && let Ok(count @ 1..) = errors.read(&mut buffer).await
    {
        let mut words = lock(&shared.last_words);
        words.push_str(&String::from_utf8_lossy(buffer.get(..count).unwrap_or_default()));
        *words = tail(&words, 16 * LAST_WORDS_BYTES).to_owned();
    }
    let _ = child.wait().await;
}

/// On the stateless revision, notices come only to those who ask for them.
async fn subscribe(peer: Peer<RoleClient>, shared: Arc<Shared>, subscribed: oneshot::Sender<()>) {
    let (mut first, mut filter) = (Some(subscribed), SubscriptionFilter::default());
    filter.tools_list_changed = Some(true);
    while let Ok(mut subscription) = peer.listen(filter.clone()).await {
        // After a gap, one may have been missed.
        first.take().map_or_else(|| shared.notice(), |first| _ = first.send(()));
        while let Ok(Some(_)) = subscription.next().await {}
        tokio::time::sleep(5 * SUBSCRIBE_TIMEOUT).await;
    }
}

async fn greet_remote(
    greeting: Greeting,
    remote: &Remote,
    shared: &Arc<Shared>,
    alive: &TaskTracker,
) -> Result<RunningService<RoleClient, Client>, Fault> {
    let mut config = StreamableHttpClientTransportConfig::with_uri(remote.url.as_str())
        .custom_headers(remote.headers.clone())
        .max_concurrent_requests(1024)
        // A new session may have other tools, so it is Kiroku that makes it.
        .reinit_on_expired_session(false);
    let mut retries = ExponentialBackoff::default();
    retries.max_times = Some(2);
    config.retry_config = Arc::new(retries);
    let client = remote.client().map_err(Fault::Other)?;
    match oauth::authorised(remote, client.clone()).await? {
        Some(client) => greet(greeting, Http::with_client(client, config), shared, alive).await,
        None => greet(greeting, Http::with_client(client, config), shared, alive).await,
    }
}

async fn greet(
    greeting: Greeting,
    transport: impl Transport<RoleClient> + 'static,
    shared: &Arc<Shared>,
    alive: &TaskTracker,
) -> Result<RunningService<RoleClient, Client>, Fault> {
    let tap = Tap {
        transport,
        shared: shared.clone(),
        _held: (shared.closed.clone().drop_guard(), alive.token()),
    };
    let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
    let lifecycle = match greeting {
        Greeting::Either => ClientLifecycleMode::Auto { preferred_versions, legacy_version: None },
        Greeting::Discover => ClientLifecycleMode::Discover { preferred_versions },
        Greeting::Initialize => ClientLifecycleMode::Initialize,
    };
    Client(shared.clone()).serve_with_lifecycle(tap, lifecycle).await.map_err(fault_of_greeting)
}

fn fault_of_greeting(error: ClientInitializeError) -> Fault {
    match error {
        _ if error.is_authorization_required() => Fault::NeedsLogin,
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => {
            fault_of_greeting(*fallback)
        }
        ClientInitializeError::TransportError { error, .. } => {
            let why = transport_fault(&*error.error).0;
            match error.error.is::<std::io::Error>() {
                true => Fault::WrongGreeting(why, Greeting::Initialize),
                false => Fault::Other(why),
            }
        }
        // Some servers die of a first message that they do not know.
        ClientInitializeError::ConnectionClosed(_) => Fault::WrongGreeting(
            "it ended the connection without a greeting".to_owned(),
            Greeting::Initialize,
        ),
        // It was so slow to start that it has read both greetings.
        ClientInitializeError::JsonRpcError(ref refusal) if refusal.code.0 == HANDSHAKE_REFUSED => {
            Fault::WrongGreeting(error.to_string(), Greeting::Discover)
        }
        error => Fault::Other(error.to_string()),
    }
}

/// What happened, and whether the request is sure not to have been carried out.
pub(super) fn transport_fault(error: &(dyn Error + Send + Sync + 'static)) -> (String, bool) {
    match error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(error)) => (root_cause(error), error.is_connect()),
        Some(StreamableHttpError::Auth(error)) => (error.to_string(), true),
        _ => (root_cause(error), false),
    }
}

/// If the server has answered 429: how long it has asked to be left alone, in words.
pub(super) fn throttling(error: &ServiceError) -> Option<String> {
    let ServiceError::TransportSend(error) = error else { return None };
    let StreamableHttpError::<reqwest::Error>::HttpStatus(refusal) = error.error.downcast_ref()?
    else {
        return None;
    };
    let seconds = refusal.retry_after.as_ref().and_then(|it| it.trim().parse::<u32>().ok());
    (refusal.status == 429).then(|| seconds.map_or("a while".to_owned(), |it| format!("{it} s")))
}

/// Sees what a server sends in the order in which it was sent, which rmcp's handlers do not. So a
/// change of tools that is announced before a result is known by the time that result is.
struct Tap<T> {
    transport: T,
    shared: Arc<Shared>,
    _held: (DropGuard, TaskTrackerToken),
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Tap<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.transport.send(message)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleClient>> {
        let message = self.transport.receive().await;
        match &message {
            None => self.shared.closed.cancel(),
            Some(JsonRpcMessage::Notification(it)) => match &it.notification {
                ServerNotification::ToolListChangedNotification(_) => self.shared.notice(),
                ServerNotification::ProgressNotification(it) => {
                    _ = self.shared.progress.send(it.params.clone())
                }
                _ => {}
            },
            Some(_) => {}
        }
        message
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.transport.close().await
    }
}

struct Client(Arc<Shared>);

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let capabilities =
            serde_json::from_value(json!({ "elicitation": { "form": {}, "url": {} } }));
        let mut config = ClientConfig::new(
            capabilities.unwrap_or_default(),
            Implementation::new("kiroku", env!("CARGO_PKG_VERSION")),
        );
        // The newest revision that has `initialize`.
        config.protocol_version = ProtocolVersion::V_2025_11_25;
        config
    }

    /// Nothing says which call it belongs to. Rather than ask the wrong run's user, it asks nobody.
    async fn create_elicitation(
        &self,
        params: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let (reply_to, reply) = oneshot::channel();
        let askers: Vec<_> =
            lock(&self.0.askers).iter().filter_map(mpsc::WeakSender::upgrade).collect();
        if let Ok([asker]) = <[_; 1]>::try_from(askers) {
            let _ = asker.try_send((json!(params), reply_to));
        } else {
            drop(reply_to);
        }
        Ok(reply.await.unwrap_or(ElicitResult::new(ElicitationAction::Cancel)))
    }
}
