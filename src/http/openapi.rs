//! The OpenAPI document, made from the table of routes.

use axum::Json;
use axum::response::IntoResponse as _;
use kiroku_api::wire::Shapes;
use kiroku_schemas::access::{Principal, Role};
use kiroku_schemas::envelope::Actor;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::call::Call;
use super::problem::{self, Problem};
use super::routes::{self, Reply, Route};

pub(super) async fn answer(_: Call) -> Reply {
    Ok(Json(document()).into_response())
}

pub(crate) fn document() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut generator = settings.into_generator();
    let mut paths = Map::new();
    for route in routes::table() {
        let operation = operation(&route, &mut generator);
        if let Value::Object(methods) = paths.entry(route.path).or_insert(json!({})) {
            methods.insert(route.method.to_lowercase(), operation);
        }
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Kiroku", "version": env!("CARGO_PKG_VERSION") },
        "paths": paths,
        "components": {
            "schemas": generator.take_definitions(true),
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
        },
    })
}

fn operation(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let text = json!({ "type": "string" });
    let Shapes { query, header, body, body_media, reply, other_media } = (route.shapes)(generator);
    let in_query = query.iter().filter_map(|it| it.get("properties")?.as_object()).flatten();
    let parameters: Vec<_> = in_query
        .map(|(name, schema)| json!({ "name": name, "in": "query", "schema": schema }))
        .chain(
            route
                .path
                .contains("{id}")
                .then(|| json!({ "name": "id", "in": "path", "required": true, "schema": text })),
        )
        .chain(header.map(|name| json!({ "name": name, "in": "header", "schema": text })))
        .collect();

    let mut content =
        Map::from_iter(reply.map(|it| ("application/json".to_owned(), json!({ "schema": it }))));
    content.extend(other_media.map(|media| (media.to_owned(), json!({ "schema": text }))));
    let problem =
        json!({ problem::MEDIA_TYPE: { "schema": generator.subschema_for::<Problem>() } });

    let name = format!("{}{}", route.method, route.path)
        .to_lowercase()
        .replace(['{', '}'], "")
        .replace(['/', '.'], "_");
    let may =
        |action| Role::ALL.into_iter().find(|role| Principal::new(Actor::User, *role).may(action));
    let mut operation = Map::from_iter([
        ("operationId".to_owned(), json!(name)),
        ("summary".to_owned(), json!(route.summary)),
        (
            "security".to_owned(),
            route.action.and_then(may).iter().map(|role| json!({ "token": [role] })).collect(),
        ),
        ("parameters".to_owned(), json!(parameters)),
        (
            "responses".to_owned(),
            json!({ "2XX": { "description": "Done", "content": content }, "default": { "description": "A problem", "content": problem } }),
        ),
    ]);
    let body = body.map(|it| ("application/json", json!(it))).or(body_media.map(|it| (it, text)));
    let body =
        body.map(|(media, it)| json!({ "required": true, "content": { media: { "schema": it } } }));
    operation.extend(body.map(|body| ("requestBody".to_owned(), body)));
    operation.into()
}
