//! Imports run one way, and the core stays pure.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::files_in;

const MAY_IMPORT: [(&str, &[&str]); 15] = [
    ("kiroku-skills", &["schemas"]),
    ("kiroku-schemas", &[]),
    ("kiroku-migrations", &[]),
    ("kiroku-core", &["schemas"]),
    ("kiroku-config", &["schemas"]),
    ("kiroku-models", &["schemas"]),
    ("kiroku-executors", &["schemas"]),
    ("kiroku-store", &["schemas", "migrations"]),
    ("kiroku-tools", &["schemas", "executors", "skills"]),
    (
        "kiroku-runtime",
        &["schemas", "config", "core", "models", "executors", "skills", "store", "tools"],
    ),
    ("kiroku-gateway", &["schemas", "config", "runtime"]),
    ("kiroku-api", &["schemas"]),
    ("kiroku-client", &["schemas", "api"]),
    ("kiroku-service", &["schemas", "api", "config", "runtime", "store"]),
    ("kiroku", &["schemas", "api", "client", "service", "config", "runtime", "gateway"]),
];

#[test]
fn each_crate_imports_only_what_it_may() {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--offline", "--format-version", "1"])
        .output();
    let metadata: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    assert_eq!(packages.len(), MAY_IMPORT.len());
    for package in packages {
        let (name, allowed) = MAY_IMPORT.iter().find(|(name, _)| package["name"] == *name).unwrap();
        let dependencies =
            package["dependencies"].as_array().unwrap().iter().filter(|it| it["kind"] != "dev");
        let imported: BTreeSet<_> = dependencies.map(|it| it["name"].as_str().unwrap()).collect();
        for ours in imported.iter().filter_map(|it| it.strip_prefix("kiroku-")) {
            assert!(allowed.contains(&ours), "{name} may not import {ours}");
        }
        if *name == "kiroku-core" {
            assert_eq!(imported, ["kiroku-schemas", "thiserror"].into());
        }
    }
}

#[test]
fn the_core_has_no_input_output_clock_or_chance() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let sources =
        [files_in(&root.join("engine/core/src")), files_in(&root.join("schemas/src"))].concat();
    assert!(sources.len() > 10);
    for path in sources.iter().filter(|path| !path.ends_with("tests.rs")) {
        let text = std::fs::read_to_string(path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        // A hash map's order is random.
        for impure in [
            "std::fs",
            "std::io",
            "std::net",
            "std::env",
            "std::process",
            "std::thread",
            "::now",
            "async ",
            "HashMap",
            "HashSet",
        ] {
            assert!(!code.contains(impure), "{} uses {impure}", path.display());
        }
    }
}
