//! Imports run one way, and the core stays pure.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::files_in;

const MAY_IMPORT: [(&str, &[&str]); 17] = [
    ("kiroku-documents", &[]),
    ("kiroku-files", &["schemas"]),
    ("kiroku-skills", &["schemas"]),
    ("kiroku-schemas", &[]),
    ("kiroku-migrations", &[]),
    ("kiroku-core", &["schemas"]),
    ("kiroku-config", &["schemas"]),
    ("kiroku-models", &["schemas"]),
    ("kiroku-executors", &["schemas", "files"]),
    ("kiroku-store", &["schemas", "migrations"]),
    ("kiroku-tools", &["schemas", "documents", "executors", "files", "skills"]),
    (
        "kiroku-runtime",
        &["schemas", "files", "config", "core", "models", "executors", "skills", "store", "tools"],
    ),
    ("kiroku-gateway", &["schemas", "api"]),
    ("kiroku-api", &["schemas"]),
    ("kiroku-client", &["schemas", "api"]),
    (
        "kiroku-service",
        &[
            "schemas",
            "api",
            "config",
            "core",
            "models",
            "executors",
            "skills",
            "store",
            "tools",
            "files",
            "runtime",
        ],
    ),
    ("kiroku", &["schemas", "api", "client", "service", "config", "runtime", "gateway", "files"]),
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

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|it| !it.is_empty())
}

/// The modules at a crate's root that each of them imports, also by way of what the root exports.
fn imports_of_modules(root: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let lib = std::fs::read_to_string(root.join("lib.rs")).unwrap();
    let modules = lib.lines().filter_map(|it| it.split_once("mod ")?.1.strip_suffix(';'));
    let mut owners: BTreeMap<_, _> = modules.map(|it| (it, it)).collect();
    for export in lib.split("use ").skip(1).filter_map(|it| it.split(';').next()) {
        if let Some(module) = words(export).next().and_then(|it| owners.get(it).copied()) {
            owners.extend(words(export).map(|name| (name, module)));
        }
    }
    let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
    for path in files_in(root) {
        let name = path.strip_prefix(root).unwrap().to_str().unwrap();
        let (own, text) = (words(name).next().unwrap(), std::fs::read_to_string(&path).unwrap());
        if words(name).any(|it| ["lib", "tests", "simulation", "fuzz"].contains(&it)) {
            continue;
        }
        let code = text
            .split("#[cfg(test)]\nmod tests {")
            .next()
            .unwrap()
            .split("#[tokio::test]")
            .next()
            .unwrap();
        let code: String = code.lines().filter(|it| !it.trim_start().starts_with("//")).collect();
        for rest in code.split("crate::").skip(1) {
            let group =
                rest.starts_with('{').then(|| words(rest.split(';').next().unwrap()).count());
            let named = words(rest).take(group.unwrap_or(1)).filter_map(|it| owners.get(it));
            imports
                .entry(own.to_owned())
                .or_default()
                .extend(named.filter(|it| **it != own).map(|it| (*it).to_owned()));
        }
    }
    imports
}

#[test]
fn the_modules_of_the_core_and_of_the_runtime_import_in_no_circle() {
    for root in ["engine/core/src", "engine/runtime/src"] {
        let mut imports = imports_of_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join(root));
        assert!(imports.values().flatten().count() > 15, "{imports:?}");
        // What imports none of those that are left is on no circle.
        while let Some(leaf) = imports
            .keys()
            .find(|it| imports[*it].iter().all(|other| !imports.contains_key(other)))
            .cloned()
        {
            imports.remove(&leaf);
        }
        assert!(imports.is_empty(), "{root}: {imports:#?}");
    }
}
