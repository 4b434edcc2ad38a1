//! The agent as a model, for any client of OpenAI's Chat Completions. Each request is a run of its
//! own, in a fresh workspace, and goes on if the client leaves.

mod streaming;
mod wire;

use axum::http::StatusCode;
use axum::response::IntoResponse as _;
use axum::response::sse::{KeepAlive, Sse};
use kiroku_schemas::api::{Activity, RunObject};
use kiroku_schemas::events::StopReason;
use kiroku_schemas::requests::NewRun;

use self::wire::{ChatMessage, ChatRequest, Choice, Completion, Model, Models, Said};
use super::call::{Call, Nothing};
use super::problem::Problem;
use super::reply::Reply;
use super::runs::LONGEST_WAIT;

/// Stands for the server's default model, and so does any name that it does not know.
const DEFAULT_MODEL: &str = "kiroku";

pub(super) async fn models(call: Call) -> Result<Reply<Models>, Problem> {
    let names = [DEFAULT_MODEL]
        .into_iter()
        .chain(call.node.config().settings.models.keys().map(String::as_str));
    let model =
        |id: &str| Model { id: id.to_owned(), object: "model", created: 0, owned_by: "kiroku" };
    Ok(Reply::json(Models { object: "list", data: names.map(model).collect() }))
}

pub(super) async fn complete(
    call: Call<Nothing, ChatRequest>,
) -> Result<Reply<Completion>, Problem> {
    let ChatRequest { model, messages, stream, stream_options, n } = &call.body;
    if n.is_some_and(|n| n != 1) {
        return Err(Problem::invalid("`n` must be 1: each choice would do the work again"));
    }
    let listed = model.clone().filter(|name| call.node.config().settings.models.contains_key(name));
    let images = messages.last().map(ChatMessage::images).unwrap_or_default();
    let new = NewRun { prompt: prompt_of(messages)?, images, model: listed, ..NewRun::default() };
    let run = call.caller.submit(&call.node, &new, call.header("idempotency-key")?).await?.run;
    let blank = Completion::about(&run, model.as_deref().unwrap_or(DEFAULT_MODEL));

    if *stream == Some(true) {
        let with_usage =
            stream_options.as_ref().is_some_and(|options| options.include_usage == Some(true));
        let chunks = streaming::chunks(call.node.clone(), run.id, blank, with_usage);
        return Ok(Reply::other(Sse::new(chunks).keep_alive(KeepAlive::default())));
    }
    // From here on a client's own retry would start the work a second time.
    let outcome = call
        .node
        .wait(run.id, LONGEST_WAIT)
        .await
        .map_err(Problem::from)
        .and_then(|run| Ok((ending(&run)?, run)));
    Ok(match outcome {
        Err(problem) => Reply::other(([("x-should-retry", "false")], problem.into_response())),
        Ok(((finish, notice), run)) => {
            let choice = Choice::whole(
                Said::assistant(run.answer.clone().or(notice).unwrap_or_default()),
                finish,
            );
            Reply::json(Completion {
                choices: vec![choice],
                usage: Some(run.usage.into()),
                ..blank
            })
        }
    })
}

/// The finish reason, and what to say where the run has no answer of its own.
fn ending(run: &RunObject) -> Result<(&'static str, Option<String>), Problem> {
    let failed = |status, what: &str| Err(Problem::new(status, format!("run {} {what}", run.id)));
    match (run.stop_reason, run.activity) {
        (Some(StopReason::Answered), _) => Ok(("stop", None)),
        (Some(_), _) if run.answer.is_some() => Ok(("length", None)),
        (_, Some(Activity::Asking)) => {
            let requests = run.approvals.iter().map(|it| {
                format!(
                    "Waiting for an answer to {} (POST /v1/approvals/{}): {}",
                    it.tool, it.id, it.text
                )
            });
            Ok(("stop", Some(requests.collect::<Vec<_>>().join("\n\n"))))
        }
        (Some(_), _) | (_, Some(Activity::Parked)) => failed(
            StatusCode::BAD_GATEWAY,
            &format!("is {}: {}", run.status, run.error.as_deref().unwrap_or("no answer")),
        ),
        _ => failed(
            StatusCode::GATEWAY_TIMEOUT,
            "has not finished, and goes on; GET /v1/runs/ID follows it",
        ),
    }
}

/// A client sends its whole conversation each time. All but the last message become background.
fn prompt_of(messages: &[ChatMessage]) -> Result<String, Problem> {
    let Some((last, earlier)) = messages.split_last().filter(|(last, _)| last.role == "user")
    else {
        return Err(Problem::invalid("`messages` must end with one from the user"));
    };
    let text = |message: &ChatMessage| {
        message
            .text()
            .ok_or_else(|| Problem::invalid("only text and images can be sent to the agent"))
    };
    let mut prompt = String::new();
    for message in earlier {
        prompt.push_str(&format!("[{}]\n{}\n\n", message.role, text(message)?));
    }
    if !prompt.is_empty() {
        prompt = format!("The conversation so far:\n\n{prompt}The message to answer now:\n\n");
    }
    Ok(prompt + &text(last)?)
}
