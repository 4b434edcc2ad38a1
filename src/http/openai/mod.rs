//! The agent as a model, for any client of OpenAI's Chat Completions or Responses. Each request is
//! a run of its own, in a fresh workspace, and goes on if the client leaves.

mod chat;
mod messages;
mod options;
mod responses;
mod streaming;
mod task;

use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

pub(super) use self::chat::complete;
pub(super) use self::responses::respond;
use super::call::Call;
use super::problem::Problem;
use super::reply::Reply;

/// Stands for the server's default model, and so does any name that it does not know.
const DEFAULT_MODEL: &str = "kiroku";

#[derive(Serialize, JsonSchema)]
pub(super) struct Models {
    object: &'static str,
    data: Vec<Model>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Model {
    id: String,
    object: &'static str,
    created: i64,
    owned_by: &'static str,
}

pub(super) async fn models(call: Call) -> Result<Reply<Models>, Problem> {
    Ok(Reply::json(Models { object: "list", data: served(&call).collect() }))
}

pub(super) async fn model(call: Call) -> Result<Reply<Model>, Problem> {
    served(&call).find(|model| model.id == call.id).map(Reply::json).ok_or_else(|| {
        let detail = format!("there is no model `{}`; GET /v1/models lists them", call.id);
        Problem::new(StatusCode::NOT_FOUND, detail).code("model_not_found").param("model")
    })
}

fn served(call: &Call) -> impl Iterator<Item = Model> {
    let named = call.node.config().settings.models.keys().map(String::as_str);
    [DEFAULT_MODEL].into_iter().chain(named).map(|id| Model {
        id: id.to_owned(),
        object: "model",
        created: 0,
        owned_by: "kiroku",
    })
}
