use axum::http::StatusCode;
use kiroku_schemas::api::TokenObject;
use kiroku_schemas::requests::NewToken;

use super::call::{Call, Nothing};
use super::problem::Problem;
use super::reply::Reply;

pub(super) async fn list(call: Call) -> Result<Reply<Vec<TokenObject>>, Problem> {
    Ok(Reply::json(call.node.log().tokens().await?))
}

pub(super) async fn create(call: Call<Nothing, NewToken>) -> Result<Reply<TokenObject>, Problem> {
    Ok(Reply::json(call.node.log().create_token(call.body, call.caller.actor).await?)
        .status(StatusCode::CREATED))
}

pub(super) async fn revoke(call: Call) -> Result<Reply<TokenObject>, Problem> {
    Ok(Reply::json(call.node.log().revoke_token(&call.id, call.caller.actor).await?))
}
