//! What a platform has to provide.

use std::time::Duration;

use async_trait::async_trait;
use kiroku_schemas::chat::{Address, Attachment};

use crate::api::Fault;
use crate::connection::Port;
use crate::markup::Piece;

#[derive(Clone, Copy)]
pub(crate) struct Traits {
    /// Of one message, as [`Adapter::size`] counts.
    pub(crate) limit: usize,
    /// Sending again under the same key gives the first message, and makes no second.
    pub(crate) takes_key: bool,
    pub(crate) edits: bool,
}

/// One message on its way out.
#[derive(Clone, Copy)]
pub(crate) struct Outgoing<'a> {
    pub(crate) to: &'a Address,
    pub(crate) text: &'a [Piece],
    /// Each label with the command that pressing it gives. The text names those too.
    pub(crate) buttons: &'a [(&'static str, String)],
    /// 24 letters and digits, unless [`Adapter::key`] makes another.
    pub(crate) key: &'a str,
}

pub(crate) fn key_of(name: &str) -> String {
    format!("{:.24}", kiroku_schemas::Digest::of(name.as_bytes()))
}

pub(crate) struct File {
    pub(crate) name: String,
    pub(crate) media_type: String,
    pub(crate) bytes: Vec<u8>,
    pub(crate) is_photo: bool,
}

impl File {
    pub(crate) fn part(&self) -> Result<reqwest::multipart::Part, Fault> {
        Ok(reqwest::multipart::Part::bytes(self.bytes.clone())
            .file_name(self.name.clone())
            .mime_str(&self.media_type)?)
    }
}

#[async_trait]
pub(crate) trait Adapter: Send + Sync {
    fn traits(&self) -> Traits;

    /// Of the text as it would be sent.
    fn size(&self, text: &[Piece]) -> usize;

    /// Of one part of a delivery, or of one piece of the part that has this key.
    fn key(&self, whole: &str, part: usize) -> String {
        key_of(&format!("{whole} {part}"))
    }

    /// Hands messages to the port, each before the platform is told that it has arrived, until the
    /// connection ends. It is then called again.
    async fn listen(&self, port: &Port) -> Result<(), Fault>;

    /// Mentions nobody. Returns the message's id.
    async fn send(&self, message: Outgoing<'_>) -> Result<String, Fault>;

    async fn edit(&self, _id: &str, _message: Outgoing<'_>) -> Result<(), Fault> {
        Err(Fault::refused("this platform edits no messages"))
    }

    async fn delete(&self, _id: &str, _from: &Address) -> Result<(), Fault> {
        Err(Fault::refused("this platform deletes no messages"))
    }

    fn time_between_edits(&self, _to: &Address) -> Duration {
        Duration::from_secs(1)
    }

    async fn upload(&self, to: &Address, file: &File, key: &str) -> Result<(), Fault>;

    async fn download(&self, file: &Attachment) -> Result<Vec<u8>, Fault>;

    /// Shows for a few seconds that an answer is on its way.
    async fn show_typing(&self, _to: &Address) -> Result<(), Fault> {
        Ok(())
    }
}
