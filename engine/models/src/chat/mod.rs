//! OpenAI's Chat Completions, and the many servers that nearly follow it.

mod assemble;
mod reasoning;
mod render;
mod thoughts;
mod wire;

#[cfg(test)]
mod tests;

pub(crate) use self::assemble::ChatParser;
pub(crate) use self::render::Chat;
