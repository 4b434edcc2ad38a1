//! The streams of MCP servers: one for each that Kiroku uses, and one for Kiroku's own.

use kiroku_schemas::api::{EventObject, McpNodeObject};
use kiroku_schemas::envelope::{Actor, NewEvent, StoredEvent};
use kiroku_schemas::events::{McpChanged, ServiceEvent};
use kiroku_schemas::{NodeId, StreamId, Version};
use kiroku_store::Append;
use kiroku_tools::mcp::{Change, News};

use crate::{Error, Log, clock};

/// How far back a stream is read.
const RECENT: u32 = 500;

/// Without a name, that of Kiroku's own server.
fn stream(server: Option<&str>) -> StreamId {
    StreamId(server.map_or("mcp".to_owned(), |name| format!("mcp:{name}")))
}

impl Log {
    pub(crate) async fn record_mcp_news(
        &self,
        node: NodeId,
        News { server, change, status }: News,
    ) -> Result<(), Error> {
        let facts = McpChanged { node, status };
        let event = match change {
            Change::Connected => ServiceEvent::McpConnected { facts },
            Change::Disconnected(why) => {
                ServiceEvent::McpDisconnected { facts, content: Some(why.into()) }
            }
            Change::Breaker => ServiceEvent::McpBreakerChanged { facts },
            Change::Tools(names) => {
                ServiceEvent::McpToolsChanged { facts, content: Some(names.join(" ").into()) }
            }
        };
        self.append_mcp(Some(&server), event.actor(), event).await
    }

    /// Any number of processes write to these streams, and nothing in them depends on their order.
    pub(crate) async fn append_mcp(
        &self,
        server: Option<&str>,
        actor: Actor,
        event: ServiceEvent,
    ) -> Result<(), Error> {
        let event = NewEvent { time: clock::now(), actor, cause: None, payload: event.encode()? };
        loop {
            let append = Append::new(
                stream(server),
                self.store.head(&stream(server)).await?,
                vec![event.clone()],
            );
            if self.commit_unless_overtaken(vec![append]).await? {
                return Ok(());
            }
        }
    }

    /// The newest, oldest first.
    pub async fn mcp_events(&self, server: Option<&str>) -> Result<Vec<EventObject>, Error> {
        let events = self.recent(server).await?.into_iter();
        Ok(events.map(|event| EventObject::new(stream(server), event)).collect())
    }

    /// How the server stands with each live node but this one.
    pub(crate) async fn mcp_elsewhere(
        &self,
        server: &str,
        this: NodeId,
    ) -> Result<Vec<McpNodeObject>, Error> {
        let changes: Vec<McpChanged> = (self.recent(Some(server)).await?.into_iter())
            .filter_map(|event| serde_json::from_slice(&event.payload.facts).ok())
            .collect();
        let nodes = self.store.nodes().await?.into_iter();
        let live = nodes.filter(|it| {
            it.node.id != this && it.expires_at > clock::now() && !self.is_dead(&it.node)
        });
        Ok(live
            .filter_map(|it| {
                let status =
                    changes.iter().rfind(|change| change.node == it.node.id)?.status.clone();
                Some(McpNodeObject { pid: it.node.pid, machine: it.node.machine, status })
            })
            .collect())
    }

    async fn recent(&self, server: Option<&str>) -> Result<Vec<StoredEvent>, Error> {
        let newest =
            self.store.stream_state(&stream(server)).await?.map_or(0, |it| it.head.version.0);
        Ok(self
            .store
            .read_after(&stream(server), Version(newest.saturating_sub(RECENT)), RECENT)
            .await?)
    }
}
