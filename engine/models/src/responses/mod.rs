//! OpenAI's Responses, with nothing stored at the provider.

mod assemble;
mod render;

pub(crate) use self::assemble::ResponsesParser;
pub(crate) use self::render::Responses;
