//! Following a run. Committed events come from the log, so none is missed on any node. Tokens and
//! output come only from this node, and a follower that falls behind loses some: it never slows the run.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kiroku_schemas::api::{EventObject, RunObject};
use kiroku_schemas::live::{Output, Token, Until, Update};
use kiroku_schemas::{RunId, Version};
use tokio::sync::broadcast;
use tokio::time::{Instant, timeout_at};

use super::{Engine, Node, POLL, lock};
use crate::Error;

const BACKLOG: usize = 256;
const PAGE: u32 = 200;

#[derive(Clone)]
pub(super) enum News {
    Token(Token),
    /// With the version of its call's dispatch.
    Output(Version, Output),
    Committed,
    Released(Arc<RunObject>),
}

/// Someone who only waits for a run is not woken at each of its steps.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Interest {
    Everything,
    Release,
}

#[derive(Default)]
pub(super) struct Subscribers(Mutex<Subscriptions>);

#[derive(Default)]
struct Subscriptions {
    senders: HashMap<(RunId, Interest), broadcast::Sender<News>>,
    /// All that has come of each reply under way, for whoever joins in the middle of it.
    replies: HashMap<RunId, Token>,
}

/// Passes on the pieces of one reply.
pub(super) struct ReplyFeed<'a> {
    subscribers: &'a Subscribers,
    run: RunId,
    request: Version,
}

impl ReplyFeed<'_> {
    pub(super) fn push(&self, piece: &str) {
        let (request, subscriptions) = (self.request, &mut *lock(&self.subscribers.0));
        let reply = subscriptions.replies.entry(self.run).or_insert(Token {
            request,
            offset: 0,
            text: String::new(),
        });
        if let Some(sender) = subscriptions.senders.get(&(self.run, Interest::Everything)) {
            let _ = sender.send(News::Token(Token {
                request,
                offset: reply.text.len(),
                text: piece.to_owned(),
            }));
        }
        reply.text += piece;
    }
}

impl Drop for ReplyFeed<'_> {
    fn drop(&mut self) {
        let replies = &mut lock(&self.subscribers.0).replies;
        if replies.get(&self.run).is_some_and(|it| it.request == self.request) {
            replies.remove(&self.run);
        }
    }
}

impl Subscribers {
    pub(super) fn tell(&self, run: RunId, news: impl FnOnce() -> News) {
        self.tell_those((run, Interest::Everything), news);
    }

    pub(super) fn reply_feed(&self, run: RunId, request: Version) -> ReplyFeed<'_> {
        ReplyFeed { subscribers: self, run, request }
    }

    pub(super) fn tell_of_release(&self, run: &RunObject) {
        for interest in [Interest::Everything, Interest::Release] {
            self.tell_those((run.id, interest), || News::Released(Arc::new(run.clone())));
        }
    }

    fn tell_those(&self, row: (RunId, Interest), news: impl FnOnce() -> News) {
        let sender = lock(&self.0).senders.get(&row).cloned();
        sender.inspect(|sender| drop(sender.send(news())));
    }
}

/// One listener's place in the audience.
struct Subscription {
    engine: Arc<Engine>,
    run: RunId,
    interest: Interest,
    news: broadcast::Receiver<News>,
    /// The start of the reply that was under way when it was taken.
    missed: Option<Token>,
}

impl Subscription {
    fn take(engine: &Arc<Engine>, run: RunId, interest: Interest) -> Self {
        let backlog = if interest == Interest::Everything { BACKLOG } else { 1 };
        let mut subscriptions = lock(&engine.subscribers.0);
        let news = subscriptions
            .senders
            .entry((run, interest))
            .or_insert_with(|| broadcast::Sender::new(backlog))
            .subscribe();
        let missed =
            subscriptions.replies.get(&run).filter(|_| interest == Interest::Everything).cloned();
        Self { engine: engine.clone(), run, interest, news, missed }
    }

    async fn has_reached(&self, until: Until) -> Result<bool, Error> {
        if until == Until::Closed {
            return Ok(self.engine.closing.is_cancelled());
        }
        let is_held_up = self.engine.log.is_held_up(self.run).await?;
        Ok(self.engine.closing.is_cancelled()
            || is_held_up.is_none_or(|it| it && until == Until::Stopped))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let (subscribers, row) =
            (&mut lock(&self.engine.subscribers.0).senders, (self.run, self.interest));
        if subscribers.get(&row).is_some_and(|sender| sender.receiver_count() <= 1) {
            subscribers.remove(&row);
        }
    }
}

pub struct Follower {
    subscription: Subscription,
    until: Until,
    seen: Version,
    /// The newest event seen that ended a model call or a tool call.
    replied: Version,
    ready: VecDeque<EventObject>,
    /// The log may have more.
    is_behind: bool,
    is_over: bool,
}

impl Follower {
    /// `None` once the run has got as far as was asked, or the node is closing.
    pub async fn next(&mut self) -> Result<Option<Update>, Error> {
        loop {
            if let Some(event) = self.ready.pop_front() {
                if matches!(event.kind.as_str(), "model.replied" | "model.failed" | "tool.finished")
                {
                    self.replied = event.version;
                }
                return Ok(Some(Update::Event(Box::new(event))));
            } else if self.is_behind {
                // Asked first, so that the events read next include the last one.
                self.is_over = self.subscription.has_reached(self.until).await?;
                self.ready = self
                    .subscription
                    .engine
                    .log
                    .events(self.subscription.run, self.seen, PAGE)
                    .await?
                    .into();
                self.seen = self.ready.back().map_or(self.seen, |event| event.version);
                self.is_behind = self.ready.len() == PAGE as usize;
            } else if self.is_over {
                return Ok(None);
            } else if let Some(token) =
                self.subscription.missed.take().filter(|it| it.request > self.replied)
            {
                return Ok(Some(Update::Token(token)));
            } else {
                match tokio::time::timeout(POLL, self.subscription.news.recv()).await {
                    Ok(Ok(News::Token(token)))
                        if !self.subscription.engine.closing.is_cancelled() =>
                    {
                        // It is stale once its reply has been passed on as an event.
                        if token.request > self.replied {
                            return Ok(Some(Update::Token(token)));
                        }
                    }
                    Ok(Ok(News::Output(dispatch, output)))
                        if !self.subscription.engine.closing.is_cancelled() =>
                    {
                        if dispatch > self.replied {
                            return Ok(Some(Update::Output(output)));
                        }
                    }
                    _ => self.is_behind = true,
                }
            }
        }
    }
}

impl Node {
    pub fn follow(&self, run: RunId, after: Version, until: Until) -> Follower {
        Follower {
            subscription: Subscription::take(&self.engine, run, Interest::Everything),
            until,
            seen: after,
            replied: Version(0),
            ready: VecDeque::new(),
            is_behind: true,
            is_over: false,
        }
    }

    /// The run once it has finished or waits for a person, or as it is when patience runs out.
    pub async fn wait(&self, run: RunId, patience: Duration) -> Result<RunObject, Error> {
        let (mut subscription, deadline) =
            (Subscription::take(&self.engine, run, Interest::Release), Instant::now() + patience);
        while Instant::now() < deadline && !subscription.has_reached(Until::Stopped).await? {
            let next_look = deadline.min(Instant::now() + POLL);
            while let Ok(news) = timeout_at(next_look, subscription.news.recv()).await {
                if let Ok(News::Released(run)) = news
                    && run.has_stopped()
                {
                    return Ok((*run).clone());
                }
            }
        }
        self.log().run(run).await
    }
}
