//! OpenAI's Chat Completions, and the many servers that nearly follow it.

pub(crate) mod assemble;
mod reasoning;
pub(crate) mod render;
pub(crate) mod wire;

#[cfg(test)]
mod tests;
