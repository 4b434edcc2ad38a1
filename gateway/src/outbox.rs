//! Sends a delivery part by part. Each part is recorded before it goes and after it has arrived, so
//! a crash repeats at most the one that was under way.

use std::sync::Arc;

use kiroku_api::{Error, Post};
use kiroku_schemas::Image;
use kiroku_schemas::chat::{Address, MEDIA};
use kiroku_schemas::delivery::{NoticeKind, Topic};

use crate::adapter::{File, Outgoing};
use crate::api::{Fault, FaultKind};
use crate::connection::Link;
use crate::drafts::Draft;
use crate::markup::{self, Piece};

const MAX_PARTS: usize = 50;
const MAX_FILES: usize = 10;

enum Part {
    Text(Vec<Piece>),
    File(String),
}

/// What the notice is about, where the chat's own conversation does not say.
fn heading(Topic { kind, schedule, run, .. }: &Topic, is_own_chat: bool) -> String {
    let what = match (kind, schedule) {
        (NoticeKind::Completed, Some(_)) => "",
        (NoticeKind::Completed, None) => " is done",
        (NoticeKind::Failed, _) => " has failed",
        (NoticeKind::Waiting, _) if !is_own_chat => " is blocked",
        (NoticeKind::Missed, _) => " was missed",
        (NoticeKind::Paused, _) => " is paused",
        (NoticeKind::Alarm, _) => return "Alarm: ".to_owned(),
        (NoticeKind::Cleared | NoticeKind::Reply | NoticeKind::Waiting, _) => return String::new(),
    };
    match (schedule.as_deref().map(kiroku_schemas::schedule::name_of), run) {
        (Some(name), _) => format!("Schedule `{name}`{what}:\n\n"),
        (None, run) => {
            format!("Card `{}`{what}:\n\n", run.map(|it| it.short()).unwrap_or_default())
        }
    }
}

/// The text without its `MEDIA:` lines, and the paths that those name.
pub(crate) fn without_files(text: &str) -> (String, Vec<String>) {
    let (mut kept, mut paths, mut is_code) = (vec![], vec![], false);
    for line in text.lines() {
        is_code ^= ["```", "~~~"].iter().any(|fence| line.trim_start().starts_with(fence));
        match line.trim().strip_prefix(MEDIA).map(|it| it.trim().trim_matches(['`', '"'])) {
            Some(path) if !is_code && !path.is_empty() && paths.len() < MAX_FILES => {
                paths.push(path.to_owned())
            }
            _ => kept.push(line),
        }
    }
    (kept.join("\n"), paths)
}

impl Link {
    pub(crate) fn split(&self, markdown: &str, most: usize) -> Vec<Vec<Piece>> {
        markup::split(markup::parse(markdown), self.adapter.traits().limit, most, |text| {
            self.adapter.size(text)
        })
    }

    /// The same each time, since the ledger only counts them.
    fn parts_of(&self, Post { topic, text, is_in_own_chat, .. }: &Post) -> Vec<Part> {
        let is_a_models =
            topic.run.is_some() && matches!(topic.kind, NoticeKind::Reply | NoticeKind::Completed);
        let (text, files) = if is_a_models { without_files(text) } else { (text.clone(), vec![]) };
        let mut texts = self.split(&(heading(topic, *is_in_own_chat) + &text), MAX_PARTS + 1);
        if let Some(last) = texts.get_mut(MAX_PARTS) {
            *last = markup::plain(&format!(
                "The rest is over the limit of {MAX_PARTS} messages. The run's log has all of it."
            ));
        } else if texts.is_empty() && files.is_empty() {
            // Such as a lone `#`, which is all markup.
            texts.push(markup::plain(kiroku_schemas::text::head(text.trim(), 200)));
        }
        texts.into_iter().map(Part::Text).chain(files.into_iter().map(Part::File)).collect()
    }

    pub(crate) async fn send_post(self: Arc<Self>, id: String) -> Result<(), Error> {
        let Some(mut post) = self.host.post(&id).await? else { return Ok(()) };
        if self
            .host
            .closing()
            .run_until_cancelled(tokio::time::sleep(post.record.pause().await?))
            .await
            .is_none()
        {
            return Ok(());
        }
        let parts = self.parts_of(&post);
        let moved = format!("moved:{}", post.address.chat);
        let chat = self.host.bookmark(self.platform, &moved).await?;
        let to = Address {
            chat: chat.unwrap_or_else(|| post.address.chat.clone()),
            ..post.address.clone()
        };
        let buttons = post.topic.approval.map(|(run, call)| {
            [("Approve", "approve"), ("Deny", "deny")]
                .map(|(label, verb)| (label, format!("/{verb} {}.{call}", run.short())))
        });
        // A newer release may split it into fewer.
        for (index, part) in parts
            .iter()
            .enumerate()
            .skip(post.record.parts_sent().min(parts.len().saturating_sub(1)))
        {
            let (_inside, is_last) = (self.send_queues.enter(&to).await, index + 1 == parts.len());
            let draft = post
                .topic
                .run
                .zip(post.topic.replaces)
                .filter(|_| index == 0)
                .map(|(run, step)| Draft::new(&self, run, step));
            if self.host.closing().is_cancelled()
                || !post.record.begin(self.adapter.traits().takes_key).await?
            {
                break;
            }
            let (key, buttons) = (
                self.adapter.key(&id, index),
                buttons.as_ref().filter(|_| is_last).map_or(&[][..], |it| it),
            );
            let message = Outgoing { to: &to, text: &[], buttons, key: &key };
            let outcome = match part {
                Part::Text(text) => {
                    self.send_text(Outgoing { text, ..message }, draft.as_ref()).await
                }
                Part::File(path) => self.send_file(&post, path, message).await,
            };
            if let Err(Fault { kind: FaultKind::Moved(id), .. }) = outcome {
                // The next attempt goes there.
                self.host.set_bookmark(self.platform, &moved, Some(&id.to_string())).await?;
            }
            let has_arrived = outcome
                .as_ref()
                .inspect_err(|fault| self.send_queues.note_fault(&to, fault))
                .is_ok();
            post.record.settle(outcome.map_err(Into::into), is_last).await?;
            match (has_arrived, draft) {
                (false, _) => break,
                (true, Some(draft)) => draft.close().await?,
                (true, None) => {}
            }
        }
        Ok(())
    }

    /// What the platform will not take with its styles goes as plain text.
    async fn send_text(
        &self,
        message: Outgoing<'_>,
        draft: Option<&Draft<'_>>,
    ) -> Result<(), Fault> {
        if let Some(draft) = draft {
            match draft.replace(message).await {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(Fault { kind: FaultKind::Refused, .. }) => draft.delete(message.to).await?,
                Err(fault) => return Err(fault),
            }
        }
        let plain = markup::unstyled(message.text);
        match self.adapter.send(message).await {
            Err(fault)
                if fault.kind == FaultKind::Refused
                    && (plain != message.text || !message.buttons.is_empty()) =>
            {
                // Links that are spelled out may have made it too long.
                let size = |text: &[Piece]| self.adapter.size(text);
                for (index, text) in
                    markup::split(plain, self.adapter.traits().limit, MAX_PARTS, size)
                        .iter()
                        .enumerate()
                {
                    let key = if index == 0 {
                        message.key.to_owned()
                    } else {
                        self.adapter.key(message.key, index)
                    };
                    self.adapter
                        .send(Outgoing { text, buttons: &[], key: &key, ..message })
                        .await?;
                }
                Ok(())
            }
            sent => sent.map(drop),
        }
    }

    async fn send_file(&self, post: &Post, path: &str, message: Outgoing<'_>) -> Result<(), Fault> {
        let name = path
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .replace(|it: char| !it.is_alphanumeric() && !"-_.".contains(it), "_");
        let name = kiroku_schemas::text::tail(&name, 100).to_owned();
        let why = match post.record.read_file(path).await {
            Err(why) => why,
            Ok(bytes) => {
                let media_type = Image::of(&bytes)
                    .map_or("application/octet-stream".to_owned(), |it| it.media_type);
                let is_photo = matches!(media_type.as_str(), "image/png" | "image/jpeg");
                let mut file = File { name: name.clone(), media_type, bytes, is_photo };
                let mut sent = self.adapter.upload(message.to, &file, message.key).await;
                // Photos have limits of size and shape that other files do not.
                if is_photo && sent.as_ref().is_err_and(|it| it.kind == FaultKind::Refused) {
                    file.is_photo = false;
                    sent = self.adapter.upload(message.to, &file, message.key).await;
                }
                match sent {
                    Err(Fault { why, kind: FaultKind::Refused }) => self.host.masked(&why),
                    sent => return sent,
                }
            }
        };
        let text = markup::plain(&format!(
            "The file {name} could not be sent: {}",
            kiroku_schemas::text::clip(&why, 300)
        ));
        self.adapter.send(Outgoing { text: &text, ..message }).await.map(drop)
    }
}
