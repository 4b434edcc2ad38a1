//! The loop around the model: APIs, chains, money, long conversations, advisers and images.

mod advisers;
mod apis;
mod caps;
mod catalogue;
mod compression;
mod fallback;
mod money;
mod outages;
mod vision;
mod weak;

use serde_json::{Value, json};

use crate::support::*;

/// Its default model is `lead`.
fn speaking(api: Api, provider: Provider, more: &str) -> World {
    let world = World::new(provider);
    configure(&world, api, more);
    world
}

fn configure(world: &World, api: Api, more: &str) {
    world.configure(&format!("model = 'lead'\n{}{more}", world.provider.model("lead", api)));
}

fn throttle(seconds: u32) -> Reply {
    Reply::Http {
        status: 429,
        headers: vec![("Retry-After", seconds.to_string())],
        body: String::new(),
    }
}

/// The part of a request that the next one must begin with. Anthropic's cache markers move on.
fn prefix(request: &Request) -> String {
    request
        .text()
        .replace(r#","cache_control":{"type":"ephemeral"}"#, "")
        .trim_end_matches(['}', ']'])
        .to_owned()
}
