//! Generates the files of `schemas/json/`.

use schemars::{Schema, SchemaGenerator, schema_for};
use serde_json::{Value, json};

use crate::api::{EventObject, RunObject};
use crate::events::{
    ChatEvent, DeliveryEvent, LessonEvent, PairingEvent, RunEvent, ScheduleEvent, ServiceEvent,
    WorkflowEvent,
};
use crate::model::ScriptStep;
use crate::settings::Settings;

/// Each schema with the name of its file.
pub fn all() -> [(&'static str, Schema); 7] {
    [
        ("event.json", event()),
        ("plugin.json", schema_for!(crate::plugin::Manifest)),
        ("run.json", schema_for!(RunObject)),
        ("schedule.json", schema_for!(crate::schedule::ScheduleObject)),
        ("script.json", schema_for!(Vec<ScriptStep>)),
        ("settings.json", schema_for!(Settings)),
        ("workflow.json", workflow()),
    ]
}

pub fn workflow() -> Schema {
    schema_for!(crate::workflow::Workflow)
}

/// The envelope, with the facts and content that go with each kind.
fn event() -> Schema {
    let mut generator = SchemaGenerator::default();
    let families = [
        RunEvent::schemas,
        ServiceEvent::schemas,
        LessonEvent::schemas,
        ScheduleEvent::schemas,
        WorkflowEvent::schemas,
        DeliveryEvent::schemas,
        ChatEvent::schemas,
        PairingEvent::schemas,
    ];
    // An erasure is the same in every family.
    let mut seen = std::collections::BTreeSet::new();
    let kinds: Vec<Value> = (families.into_iter().flat_map(|schemas| schemas(&mut generator)))
        .filter(|kind| seen.insert(kind.kind))
        .map(|kind| {
            let content = kind.content.map_or(json!({ "type": "null" }), Value::from);
            json!({
                "title": kind.kind,
                "description": kind.description.trim(),
                "properties": { "kind": { "const": kind.kind }, "facts": kind.facts, "content": content },
            })
        })
        .collect();
    let mut schema = generator.into_root_schema_for::<EventObject>();
    schema.insert("oneOf".to_owned(), kinds.into());
    schema
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    #[test]
    fn the_committed_schemas_are_current() {
        for (name, schema) in super::all() {
            let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("json").join(name);
            if std::env::var_os("UPDATE_SCHEMAS").is_some() {
                std::fs::write(&path, serde_json::to_string_pretty(&schema).unwrap() + "\n")
                    .unwrap();
            }
            let committed: serde_json::Value =
                serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
            assert!(
                &committed == schema.as_value(),
                "{name} is out of date: run `UPDATE_SCHEMAS=1 cargo test -p kiroku-schemas`"
            );
        }
    }
}
