//! Hands libFuzzer's inputs to the target that `FUZZ_TARGET` names. `run` builds and starts it.
//!
//! A target stands beside its parser, in that crate's `fuzz.rs`, with examples to start from.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;

type Target = (fn(&[u8]), Vec<Vec<u8>>);

fn named(name: &str) -> Target {
    match name {
        "stream" => (kiroku_models::fuzz::stream, kiroku_models::fuzz::streams()),
        "skill" => (kiroku_skills::fuzz::skill, kiroku_skills::fuzz::skills()),
        "command" => (kiroku_core::fuzz::command, kiroku_core::fuzz::commands()),
        "schedule" => (kiroku_runtime::fuzz::schedule, kiroku_runtime::fuzz::schedules()),
        "workflow" => (kiroku_runtime::fuzz::workflow, kiroku_runtime::fuzz::workflows()),
        "bundle" => (kiroku_runtime::fuzz::bundle, kiroku_runtime::fuzz::bundles()),
        _ => panic!("there is no target named {name}"),
    }
}

static TARGET: LazyLock<Target> = LazyLock::new(|| named(&std::env::var("FUZZ_TARGET").unwrap()));

libfuzzer_sys::fuzz_target!(
    init: for (number, example) in TARGET.1.iter().enumerate() {
        std::fs::write(Path::new("corpus").join(format!("example-{number}")), example).unwrap();
    },
    |input: &[u8]| TARGET.0(input)
);
