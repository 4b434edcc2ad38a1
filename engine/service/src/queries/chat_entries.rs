//! What has been said in chats, for clients that follow them.

use std::collections::HashMap;

use kiroku_runtime::Error;
use kiroku_schemas::chat::{ChatEntry, ChatEntryKind};
use kiroku_schemas::envelope::StoredEvent;
use kiroku_schemas::events::RunEvent;
use kiroku_schemas::{ChatId, RunId, Version};

use super::Queries;

const KINDS: [&str; 4] =
    ["message.queued", "model.replied", "approval.requested", "approval.answered"];
const BATCH: u32 = 500;

fn chatter(chat: &ChatId, run: RunId, stored: &StoredEvent) -> Option<ChatEntry> {
    let (kind, text, images) = match RunEvent::decode(&stored.payload).ok()? {
        RunEvent::MessageQueued { content: Some(prompt), .. } => {
            (ChatEntryKind::Prompt, prompt.text, prompt.images)
        }
        RunEvent::ModelReplied { facts, content: Some(reply) } if facts.purpose.is_step() => {
            (ChatEntryKind::Answer, reply.text, vec![])
        }
        RunEvent::ApprovalRequested { content: Some(request), .. } => {
            (ChatEntryKind::ApprovalRequested, request.text, vec![])
        }
        RunEvent::ApprovalAnswered { facts, .. } => {
            (ChatEntryKind::ApprovalResolved, kiroku_schemas::text::word(facts.decision), vec![])
        }
        _ => return None,
    };
    let (id, images) =
        (format!("{run}@{}", stored.version), images.into_iter().map(|it| it.media_type).collect());
    Some(ChatEntry { kind, chat: chat.clone(), id, text, images, time: stored.time })
        .filter(|it| !it.text.is_empty())
}

impl Queries {
    /// Of one conversation, oldest first.
    pub(crate) async fn chat_entries(
        &self,
        chat: &ChatId,
        run: RunId,
    ) -> Result<Vec<ChatEntry>, Error> {
        let ancestors = self.ancestors(&self.unfolded(run).await?.1).await?;
        let (shared, mut all) =
            (ancestors.into_iter().map(|(it, events)| (it.id, events.len())), vec![]);
        for (id, length) in shared.chain([(run, usize::MAX)]) {
            all.extend(
                self.store
                    .read(&id.into())
                    .await?
                    .events
                    .iter()
                    .take(length)
                    .filter_map(|it| chatter(chat, id, it)),
            );
        }
        Ok(all)
    }

    /// Of all chats or of one, each with its cursor; and the cursor up to which the log has been read.
    pub(crate) async fn chat_entries_after(
        &self,
        cursor: i64,
        only: Option<&ChatId>,
        limit: usize,
    ) -> Result<(Vec<(i64, ChatEntry)>, i64), Error> {
        let (mut after, mut found, mut chats) =
            (self.store.cursor_numbered(cursor).await?, vec![], HashMap::new());
        loop {
            let batch = self.store.feed_of(&KINDS, after, BATCH).await?;
            if batch.is_empty() {
                return Ok((found, after.number().max(cursor)));
            }
            for (reached, stream, event) in batch {
                after = reached;
                let Ok(run) = stream.0.parse::<RunId>() else { continue };
                if let std::collections::hash_map::Entry::Vacant(slot) = chats.entry(run) {
                    let first = self.store.read_after(&stream, Version(0), 1).await?.pop();
                    slot.insert(match first.map(|it| RunEvent::decode(&it.payload)) {
                        Some(Ok(RunEvent::RunCreated { facts })) => facts.chat,
                        _ => None,
                    });
                }
                let chat = chats
                    .get(&run)
                    .and_then(Option::as_ref)
                    .filter(|chat| only.is_none_or(|only| only == *chat));
                found.extend(
                    chat.and_then(|chat| Some((reached.number(), chatter(chat, run, &event)?))),
                );
                if found.len() >= limit {
                    return Ok((found, after.number()));
                }
            }
        }
    }
}
