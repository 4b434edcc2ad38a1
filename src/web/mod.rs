//! The web console's files. They hold no data, so they need no token: the page signs in by sending
//! one with each call of the API. There is no cookie, so another site's request has no rights.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// Nothing inline, nothing from elsewhere, no text that becomes markup, and no frame around it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal),+) => {
        [("/", include_str!("console/index.html")), $((concat!("/console/", $name), include_str!(concat!("console/", $name)))),+]
    };
}

#[rustfmt::skip]
const FILES: [(&str, &str); 20] = files![
    "icon.svg", "style.css", "main.js", "api.js", "dom.js", "parts.js", "markdown.js", "layout.js", "board.js", "run.js",
    "files.js", "request.js", "approvals.js", "skills.js", "graph.js", "steps.js", "workflows.js", "schedules.js", "usage.js"
];

pub(crate) fn router() -> Router {
    FILES.into_iter().fold(Router::new(), |router, (path, text)| {
        let media_type = match path.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get(async move || (headers, text)))
    })
}
