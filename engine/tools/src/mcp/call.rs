//! One call of a server's tool. It is sent once, and again only with the answers that it asks for.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use kiroku_schemas::events::{EffectClass, ToolOutcome};
use kiroku_schemas::text::clip;
use rmcp::ServiceError;
use rmcp::model::ErrorCode;
use serde_json::{Value, json};

use super::elicitation::OpenQuestion;
use super::link::{Link, transport_fault};
use super::pending_request::{PendingRequest, RequestOutcome};
use super::results;
use super::server::Server;
use crate::entry::Handler;
use crate::schema::Schema;
use crate::tool::Failure;
use crate::{Invocation, Report};

/// Between two rounds of a server that wants to be asked again, and asks nothing itself.
const ROUND_PAUSE: Duration = Duration::from_millis(250);

pub(super) enum Operation {
    Tool { name: String, output: Option<Box<Schema>> },
    ListResources,
    ReadResource,
    ListPrompts,
    GetPrompt,
}

pub(super) struct Caller {
    pub(super) server: Weak<Server>,
    pub(super) operation: Operation,
    pub(super) effect: EffectClass,
}

#[async_trait]
impl Handler for Caller {
    async fn call_with(
        &self,
        arguments: Value,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        let replaced = || {
            Failure::Call(
                "the server's settings have just changed, so this call was not sent.".to_owned(),
            )
        };
        let server = self.server.upgrade().ok_or_else(replaced)?;
        let mut report = match &self.operation {
            Operation::Tool { name, .. } => {
                self.converse(
                    &server,
                    "tools/call",
                    json!({ "name": name, "arguments": arguments }),
                    invocation,
                )
                .await
            }
            Operation::ReadResource => {
                self.converse(&server, "resources/read", arguments, invocation).await
            }
            Operation::GetPrompt => {
                self.converse(&server, "prompts/get", arguments, invocation).await
            }
            Operation::ListResources => {
                self.list(
                    &server,
                    &[
                        ("resources/list", "resources"),
                        ("resources/templates/list", "resourceTemplates"),
                    ],
                )
                .await
            }
            Operation::ListPrompts => self.list(&server, &[("prompts/list", "prompts")]).await,
        }?;
        report.output.text = server.mask(&report.output.text);
        Ok(report)
    }
}

impl Caller {
    async fn converse(
        &self,
        server: &Arc<Server>,
        method: &str,
        params: Value,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        let mut interview = invocation
            .resumption
            .and_then(|(state, answer)| OpenQuestion::resume(state, answer))
            .unwrap_or_default();
        let (parking, tell) =
            (&server.hub_state.parking, |line: String| (invocation.progress)(server.mask(&line)));
        let gone = || self.lost(server, "the connection was lost while the user was being asked");
        loop {
            if interview.ticket.is_some_and(|ticket| !parking.is_open(ticket)) {
                return Ok(gone());
            } else if let Some(mut question) = interview.question(&server.name) {
                question.text = server.mask(&question.text);
                return Err(Failure::Question(question.into(), json!(interview).to_string()));
            }
            let mut has_sent_state = false;
            let mut flight = if let Some((ticket, answer)) = interview.take_legacy_answer() {
                let Some(flight) = parking.resume(ticket, answer) else { return Ok(gone()) };
                flight
            } else {
                let (link, params) = (admit(server).await?, interview.complete(params.clone()));
                has_sent_state = params.get("requestState").is_some();
                match PendingRequest::launch(link.clone(), method, params).await {
                    Ok(flight) => flight,
                    Err(error) => return Ok(self.failed(server, &link, &error)),
                }
            };
            let result = match flight.wait_for_outcome(&tell).await {
                RequestOutcome::Asked((form, reply_to)) => {
                    server.count_success();
                    interview
                        .open_legacy(
                            parking.park(flight, reply_to, (invocation.run, invocation.call)),
                            &form,
                        )
                        .map_err(Failure::Call)?;
                    continue;
                }
                RequestOutcome::Answered(Err(ServiceError::McpError(error)))
                    if error.code == ErrorCode::INVALID_PARAMS
                        && has_sent_state
                        && interview.start_over() =>
                {
                    continue;
                }
                RequestOutcome::Answered(Err(error)) => {
                    return Ok(self.failed(server, &flight.link, &error));
                }
                RequestOutcome::Answered(Ok(result)) => result,
            };
            server.count_success();
            if result.get("resultType") != Some(&json!("input_required")) {
                let output = if let Operation::Tool { output, .. } = &self.operation {
                    output.as_deref()
                } else {
                    None
                };
                return Ok(results::report(&result, output));
            } else if !interview.open_round(&result).map_err(Failure::Call)? {
                tokio::time::sleep(ROUND_PAUSE).await;
            }
        }
    }

    /// All but the first of these lists are optional.
    async fn list(&self, server: &Arc<Server>, lists: &[(&str, &str)]) -> Result<Report, Failure> {
        let (link, mut lines) = (admit(server).await?, vec![]);
        for (index, (method, field)) in lists.iter().enumerate() {
            match link.list(method, field).await {
                Ok((items, cut)) => lines.extend(
                    items.iter().map(Value::to_string).chain(cut.map(|why| format!("[{why}]"))),
                ),
                Err(ServiceError::McpError(_)) if index > 0 => {}
                Err(error) => return Ok(self.failed(server, &link, &error)),
            }
        }
        server.count_success();
        let text = if lines.is_empty() { "There are none.".to_owned() } else { lines.join("\n") };
        Ok(Report { untrusted: true, ..Report::ok(text) })
    }

    fn failed(&self, server: &Server, link: &Arc<Link>, error: &ServiceError) -> Report {
        let (why, is_unsent) = match error {
            _ if error.is_authorization_required() => (server.login_advice(), true),
            ServiceError::McpError(error) => {
                server.count_success();
                let said = format!(
                    "Error: the server refuses the call: {} ({}).",
                    error.message, error.code.0
                );
                return Report { untrusted: true, ..Report::new(ToolOutcome::Error, said) };
            }
            _ if let Some(wait) = super::link::throttling(error) => {
                server.count_success();
                let said = format!(
                    "Error: the MCP server `{}` is limiting the rate of calls, so this one was not carried out. Try again in {wait}.",
                    server.name
                );
                return Report::new(ToolOutcome::Error, said);
            }
            ServiceError::TransportSend(error) => transport_fault(&*error.error),
            ServiceError::TransportClosed => ("the connection was lost".to_owned(), false),
            other => (other.to_string(), false),
        };
        let why = server.mask(&why);
        server.lose(link, &why);
        if !link.shared.is_counted.swap(true, Ordering::SeqCst) {
            server.count_failure();
        }
        if is_unsent {
            let said = format!(
                "Error: the MCP server `{}` cannot be reached, so this call was not carried out: {why}.",
                server.name
            );
            return Report::new(ToolOutcome::Error, said);
        }
        self.lost(server, &why)
    }

    fn lost(&self, server: &Server, why: &str) -> Report {
        let what = format!(
            "the MCP server `{}` failed during this call ({})",
            server.name,
            clip(why, 500)
        );
        match self.effect {
            EffectClass::ReadOnly => Report::new(ToolOutcome::Error, format!("Error: {what}.")),
            _ => Report::new(
                ToolOutcome::Unknown,
                format!(
                    "Outcome unknown: {what}. It may or may not have taken effect. Check before you repeat it."
                ),
            ),
        }
    }
}

async fn admit(server: &Arc<Server>) -> Result<Arc<Link>, Failure> {
    // In a task of its own, a server that is slow to wake is there for the next call.
    let (waking, limit) = (server.clone(), server.settings.timeout.get());
    let admitted = tokio::spawn(async move { waking.admit().await });
    let patience = Duration::from_secs(limit.into()).saturating_sub(ROUND_PAUSE);
    let why = match tokio::time::timeout(patience, admitted).await {
        Ok(Ok(Ok(link))) => return Ok(link),
        Ok(Ok(Err(why))) => why,
        _ => format!(
            "the MCP server `{}` was not ready within {limit} s, so this call was not sent",
            server.name
        ),
    };
    Err(Failure::Call(format!("{}.", why.trim_end_matches('.'))))
}
