//! A WebSocket that carries JSON.

use std::time::Duration;

use futures::{SinkExt as _, StreamExt as _};
use kiroku_schemas::text::root_cause;
use reqwest_websocket::{Message, Upgrade as _, WebSocket};
use serde_json::Value;

use crate::api::{Api, Fault};

const PATIENCE: Duration = Duration::from_secs(15);

pub(crate) struct Socket(WebSocket);

pub(crate) enum Frame {
    Json(Value),
    /// A sign of life, and no more.
    Other,
    Closed(u16),
}

fn broken(error: impl std::error::Error) -> Fault {
    Fault::passing(format!("the socket has failed: {}", root_cause(&error)))
}

impl Socket {
    pub(crate) async fn open(api: &Api, url: &str) -> Result<Self, Fault> {
        let open = async { api.client.get(url).upgrade().send().await?.into_websocket().await };
        Ok(Self(tokio::time::timeout(PATIENCE, open).await.map_err(broken)?.map_err(broken)?))
    }

    /// Safe to cancel.
    pub(crate) async fn next(&mut self) -> Result<Frame, Fault> {
        Ok(
            match self
                .0
                .next()
                .await
                .ok_or_else(|| Fault::passing("the socket has ended"))?
                .map_err(broken)?
            {
                Message::Text(text) => {
                    serde_json::from_str(&text).map_or(Frame::Other, Frame::Json)
                }
                Message::Close { code, .. } => Frame::Closed(code.into()),
                _ => Frame::Other,
            },
        )
    }

    pub(crate) async fn send(&mut self, json: Value) -> Result<(), Fault> {
        self.put(Message::Text(json.to_string())).await
    }

    pub(crate) async fn ping(&mut self) -> Result<(), Fault> {
        self.put(Message::Ping(Default::default())).await
    }

    async fn put(&mut self, message: Message) -> Result<(), Fault> {
        tokio::time::timeout(PATIENCE, self.0.send(message)).await.map_err(broken)?.map_err(broken)
    }
}
