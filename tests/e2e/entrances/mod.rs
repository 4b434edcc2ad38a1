//! The console, the terminal chat, editors, and the ways in for a new user.

mod chat;
mod console;
mod editor;
mod first_steps;
mod import;

pub(crate) use self::chat::Tmux;
use crate::gateway::obey;
use crate::support::*;

fn world() -> World {
    World::new(Provider::new(obey))
}

fn client(world: &World, script: &str, argument: &str) -> Dialogue {
    let script = format!("{}/tests/clients/{script}", env!("CARGO_MANIFEST_DIR"));
    Dialogue::start(world.command(&python()).args([&script, argument]))
}
