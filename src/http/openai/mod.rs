//! The agent as a model, for any client of OpenAI's Chat Completions or Responses. Each request is
//! a run of its own, in a fresh workspace, and goes on if the client leaves.

mod chat;
mod messages;
mod options;
mod responses;
mod streaming;
mod task;

use axum::Json;
use axum::response::IntoResponse as _;
use kiroku_api::Error;
use schemars::JsonSchema;
use serde::Serialize;

pub(super) use self::chat::{ChatRequest, Completion, complete};
pub(super) use self::responses::{ResponseObject, ResponsesRequest, respond};
use super::call::Call;
use super::problem::Problem;
use super::routes::Reply;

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

pub(super) async fn models(call: Call) -> Reply {
    Ok(Json(Models { object: "list", data: served(&call).await?.collect() }).into_response())
}

pub(super) async fn model(call: Call) -> Reply {
    let model = served(&call).await?.find(|model| model.id == call.request.id).ok_or_else(|| {
        let why = format!("there is no model `{}`; GET /v1/models lists them", call.request.id);
        Problem::from(Error::not_found(why)).code("model_not_found").param("model")
    });
    Ok(Json(model?).into_response())
}

async fn served(call: &Call) -> Result<impl Iterator<Item = Model> + use<>, Error> {
    let names = [DEFAULT_MODEL.to_owned()].into_iter().chain(call.api().caller().await?.models);
    Ok(names.map(|id| Model { id, object: "model", created: 0, owned_by: "kiroku" }))
}
