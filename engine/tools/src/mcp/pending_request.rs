//! A request that a server has been sent, and has yet to answer.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt as _;
use futures::future::BoxFuture;
use kiroku_schemas::{CallId, RunId};
use rmcp::ServiceError;
use rmcp::model::{
    CancelledNotificationParam, ElicitResult, ProgressNotificationParam, ProgressToken, RequestId,
    ServerResult,
};
use rmcp::service::PeerRequestOptions;
use serde_json::Value;
use tokio::sync::{broadcast, mpsc, oneshot};
use uuid::Uuid;

use super::link::{Elicitation, Link, request};
use super::lock;

/// How long a call is held open while the user is asked its question.
const PARKING_TIME: Duration = Duration::from_secs(3600);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);

/// Dropping it cancels the request.
pub(super) struct PendingRequest {
    pub(super) link: Arc<Link>,
    /// `None` once it has been answered.
    id: Option<RequestId>,
    token: ProgressToken,
    response: BoxFuture<'static, Result<ServerResult, ServiceError>>,
    progress: broadcast::Receiver<ProgressNotificationParam>,
    /// While it is there, the server's questions may be this call's.
    asker: Option<(mpsc::Sender<Elicitation>, mpsc::Receiver<Elicitation>)>,
}

pub(super) enum RequestOutcome {
    Answered(Result<Value, ServiceError>),
    Asked(Elicitation),
}

impl PendingRequest {
    pub(super) async fn launch(
        link: Arc<Link>,
        method: &str,
        params: Value,
    ) -> Result<Self, ServiceError> {
        let (progress, asker) =
            (link.shared.progress.subscribe(), Some(listen_for_questions(&link)));
        let handle = link
            .peer()
            .send_request_with_option(request(method, params)?, PeerRequestOptions::no_options())
            .await?;
        let (id, token) = (Some(handle.id.clone()), handle.progress_token.clone());
        Ok(Self { link, id, token, response: handle.await_response().boxed(), progress, asker })
    }

    pub(super) async fn wait_for_outcome(
        &mut self,
        tell: &(dyn Fn(String) + Sync),
    ) -> RequestOutcome {
        let (_, questions) = self.asker.get_or_insert_with(|| listen_for_questions(&self.link));
        loop {
            tokio::select! {
                biased;
                Ok(news) = self.progress.recv() => {
                    if news.progress_token == self.token {
                        let total = news.total.map(|total| format!(" of {total}")).unwrap_or_default();
                        tell(format!("{}{total} {}", news.progress, news.message.unwrap_or_default()).trim_end().to_owned());
                    }
                }
                response = &mut self.response => {
                    self.id = None;
                    let json = |result| serde_json::to_value(result).map_err(|_| ServiceError::UnexpectedResponse);
                    return RequestOutcome::Answered(response.and_then(json));
                }
                Some(question) = questions.recv() => return RequestOutcome::Asked(question),
            }
        }
    }
}

fn listen_for_questions(link: &Link) -> (mpsc::Sender<Elicitation>, mpsc::Receiver<Elicitation>) {
    let (asker, questions) = mpsc::channel(1);
    let mut askers = lock(&link.shared.askers);
    askers.retain(|asker| asker.strong_count() > 0);
    askers.push(asker.downgrade());
    (asker, questions)
}

impl Drop for PendingRequest {
    fn drop(&mut self) {
        let (Some(id), Ok(runtime)) = (self.id.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        let link = self.link.clone();
        link.shared.is_suspect.store(true, Ordering::SeqCst);
        runtime.spawn(async move {
            let notice =
                link.peer().notify_cancelled(CancelledNotificationParam::new(Some(id), None));
            let _ = tokio::time::timeout(CANCEL_TIMEOUT, notice).await;
        });
    }
}

struct Parked {
    flight: PendingRequest,
    reply_to: oneshot::Sender<ElicitResult>,
    call: (RunId, CallId),
}

/// On the older revisions a call stays open while its question waits, and so only in this process.
#[derive(Clone, Default)]
pub(super) struct Parking(Arc<Mutex<HashMap<Uuid, Parked>>>);

impl Parking {
    pub(super) fn park(
        &self,
        mut flight: PendingRequest,
        reply_to: oneshot::Sender<ElicitResult>,
        call: (RunId, CallId),
    ) -> Uuid {
        let (ticket, parking) = (Uuid::now_v7(), self.clone());
        flight.asker = None;
        lock(&self.0).insert(ticket, Parked { flight, reply_to, call });
        tokio::spawn(tokio::time::sleep(PARKING_TIME).map(move |()| drop(parking.take(ticket))));
        ticket
    }

    pub(super) fn is_open(&self, ticket: Uuid) -> bool {
        lock(&self.0)
            .get(&ticket)
            .is_some_and(|parked| !parked.flight.link.shared.closed.is_cancelled())
    }

    /// Gives the server its answer.
    pub(super) fn resume(&self, ticket: Uuid, answer: ElicitResult) -> Option<PendingRequest> {
        let Parked { mut flight, reply_to, .. } = self.take(ticket)?;
        flight.asker = Some(listen_for_questions(&flight.link));
        let _ = reply_to.send(answer);
        Some(flight)
    }

    fn take(&self, ticket: Uuid) -> Option<Parked> {
        lock(&self.0).remove(&ticket)
    }

    pub(super) fn calls(&self) -> Vec<(RunId, CallId)> {
        lock(&self.0).values().map(|parked| parked.call).collect()
    }

    pub(super) fn hang_up(&self, call: (RunId, CallId)) {
        lock(&self.0).retain(|_, parked| parked.call != call);
    }

    pub(super) fn clear(&self) {
        lock(&self.0).clear();
    }
}
