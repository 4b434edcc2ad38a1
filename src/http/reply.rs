//! A successful response that knows, for the OpenAPI document, the shape of its JSON.

use std::marker::PhantomData;

use axum::Json;
use axum::http::header::{LINK, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::problem::Problem;

const MAX_PAGE: u32 = 1000;

pub(super) struct Reply<Shape>(Response, PhantomData<fn() -> Shape>);

impl<Shape: Serialize> Reply<Shape> {
    pub(super) fn json(value: Shape) -> Self {
        Self::other(Json(value))
    }

    /// A response in the route's other media type.
    pub(super) fn other(response: impl IntoResponse) -> Self {
        Self(response.into_response(), PhantomData)
    }

    pub(super) fn status(mut self, status: StatusCode) -> Self {
        *self.0.status_mut() = status;
        self
    }

    /// Links to the same request with one parameter changed, if there is a next page.
    pub(super) fn next_page(
        mut self,
        uri: &Uri,
        parameter: &str,
        value: Option<impl std::fmt::Display>,
    ) -> Self {
        let Some(value) = value else { return self };
        let others = uri
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| !pair.is_empty() && pair.split('=').next() != Some(parameter));
        let link = format!(
            "<{}?{}{parameter}={value}>; rel=\"next\"",
            uri.path(),
            others.map(|pair| format!("{pair}&")).collect::<String>()
        );
        self.0.headers_mut().extend(HeaderValue::try_from(link).ok().map(|link| (LINK, link)));
        self
    }
}

impl<Shape> IntoResponse for Reply<Shape> {
    fn into_response(self) -> Response {
        ([(X_CONTENT_TYPE_OPTIONS, "nosniff")], self.0).into_response()
    }
}

pub(super) fn page_size(asked: Option<u32>, default: u32) -> Result<u32, Problem> {
    let size = asked.unwrap_or(default);
    (1..=MAX_PAGE)
        .contains(&size)
        .then_some(size)
        .ok_or_else(|| Problem::invalid(format!("`limit` is from 1 to {MAX_PAGE}")))
}
