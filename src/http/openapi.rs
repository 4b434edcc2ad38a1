//! The OpenAPI document, made from the table of routes.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::call::Nothing;
use super::problem::{self, Problem};
use super::routes::{self, Route};

type Describe = fn(&mut SchemaGenerator) -> Schema;

/// The types that a handler takes and gives.
pub(super) struct Shapes {
    query: Describe,
    body: Option<Describe>,
    reply: Describe,
}

impl Shapes {
    pub(super) fn of<Query: JsonSchema, Body: JsonSchema, Reply: JsonSchema>() -> Self {
        let body = (Body::schema_id() != Nothing::schema_id())
            .then_some(SchemaGenerator::subschema_for::<Body> as Describe);
        Self { query: Query::json_schema, body, reply: SchemaGenerator::subschema_for::<Reply> }
    }
}

pub(super) fn document() -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut generator = settings.into_generator();
    let mut paths = Map::new();
    for route in routes::table() {
        let operation = operation(&route, &mut generator);
        if let Value::Object(methods) = paths.entry(route.path).or_insert(json!({})) {
            methods.insert(route.method.as_str().to_lowercase(), operation);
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
    let query = (route.shapes.query)(generator);
    let in_query = query.get("properties").and_then(Value::as_object).into_iter().flatten();
    let parameters: Vec<_> = in_query
        .map(|(name, schema)| json!({ "name": name, "in": "query", "schema": schema }))
        .chain(
            route
                .path
                .contains("{id}")
                .then(|| json!({ "name": "id", "in": "path", "required": true, "schema": text })),
        )
        .chain(route.header.map(|name| json!({ "name": name, "in": "header", "schema": text })))
        .collect();

    let reply = (route.shapes.reply)(generator);
    let mut content = Map::new();
    // A handler whose shape is `()` sends no JSON at all.
    if reply.get("type") != Some(&json!("null")) {
        content.insert("application/json".to_owned(), json!({ "schema": reply }));
    }
    content.extend(route.other_media.map(|media| (media.to_owned(), json!({ "schema": text }))));
    let problem =
        json!({ problem::MEDIA_TYPE: { "schema": generator.subschema_for::<Problem>() } });

    let name = format!("{}{}", route.method, route.path)
        .to_lowercase()
        .replace(['{', '}'], "")
        .replace(['/', '.'], "_");
    let mut operation = Map::from_iter([
        ("operationId".to_owned(), json!(name)),
        ("summary".to_owned(), json!(route.summary)),
        ("security".to_owned(), route.role.iter().map(|role| json!({ "token": [role] })).collect()),
        ("parameters".to_owned(), json!(parameters)),
        (
            "responses".to_owned(),
            json!({ "2XX": { "description": "Done", "content": content }, "default": { "description": "A problem", "content": problem } }),
        ),
    ]);
    let body = |describe: Describe| json!({ "required": true, "content": { "application/json": { "schema": describe(generator) } } });
    operation.extend(route.shapes.body.map(body).map(|body| ("requestBody".to_owned(), body)));
    operation.into()
}
