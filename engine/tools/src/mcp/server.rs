//! One server's life on this node: connecting, listing, sleeping, failing.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use backon::{BackoffBuilder as _, ExponentialBuilder};
use kiroku_schemas::events::{BreakerState, McpState, McpStatus};
use kiroku_schemas::masker::Masker;
use kiroku_schemas::settings::McpSettings;
use kiroku_schemas::text::clip;
use kiroku_schemas::{Digest, Timestamp, is_plain_name};
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::breaker::Breaker;
use super::catalogue::Catalogue;
use super::link::{Fault, Link};
use super::target::Target;
use super::{Change, HubState, News, Patience, ServerState, lock, oauth, toolset};
use crate::Surroundings;
use crate::entry::{Absent, Entry};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// Notices of a change come in bursts. One listing follows when they have paused for this long.
const QUIET: Duration = Duration::from_millis(50);
const LONGEST_BURST: Duration = Duration::from_secs(1);
const RELIST_PATIENCE: Duration = Duration::from_secs(5);
const MAX_ERROR_BYTES: usize = 1500;

pub(super) struct Server {
    pub(super) name: String,
    pub(super) settings: McpSettings,
    pub(super) hub_state: Arc<HubState>,
    target: Result<Target, String>,
    masker: Arc<Masker>,
    state: watch::Sender<State>,
    breaker: std::sync::Mutex<Breaker>,
    connecting: Mutex<()>,
    /// Tells its task to look again.
    nudge: Notify,
    started: OnceLock<Instant>,
    retired: CancellationToken,
}

#[derive(Default)]
struct State {
    state: McpState,
    error: Option<String>,
    link: Option<Arc<Link>>,
    protocol: Option<String>,
    /// It outlasts the connection, so that a sleeping or failing server's tools stay offered.
    catalogue: Option<Catalogue>,
    /// The notices of this link that the catalogue is newer than.
    notices_heeded: u64,
    /// As it was at its last change.
    breaker: Breaker,
    /// Attempts to connect that have ended, and how long the last one took.
    attempts: u64,
    last_attempt: Duration,
    last_used: Option<Instant>,
}

impl Server {
    pub(super) fn new(
        name: &str,
        settings: &McpSettings,
        surroundings: &Surroundings,
        hub_state: &Arc<HubState>,
    ) -> Arc<Self> {
        let target = Target::of(name, settings, surroundings);
        let error = target.as_ref().err().cloned();
        let state = if error.is_some() { McpState::Off } else { McpState::Connecting };
        Arc::new(Self {
            name: name.to_owned(),
            settings: settings.clone(),
            hub_state: hub_state.clone(),
            target,
            masker: surroundings.masker.clone(),
            state: watch::Sender::new(State { state, error, ..State::default() }),
            breaker: std::sync::Mutex::default(),
            connecting: Mutex::default(),
            nudge: Notify::new(),
            started: OnceLock::new(),
            retired: CancellationToken::new(),
        })
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        (&self.settings, &self.target) == (&other.settings, &other.target)
    }

    pub(super) fn retire(&self, why: &str) {
        self.retired.cancel();
        if self.started.get().is_some() {
            self.disconnect(McpState::Closed, why);
        }
    }

    /// Also of its OAuth tokens.
    pub(super) fn mask(&self, text: &str) -> String {
        let text = self.masker.mask(text);
        match &self.target {
            Ok(Target::Http(remote)) => oauth::mask_tokens(remote, &text),
            _ => text.into_owned(),
        }
    }

    pub(super) fn tools(&self) -> (Vec<Arc<Entry>>, Vec<Absent>) {
        let state = self.state.borrow();
        if let Some(catalogue) = &state.catalogue {
            return (catalogue.entries.clone(), catalogue.absent.clone());
        }
        let absent = Absent {
            name: format!("mcp__{}__*", self.name),
            toolset: toolset(&self.name),
            reason: state.error.clone().unwrap_or("its server is still connecting".to_owned()),
            is_fault: self.settings.enabled,
        };
        (vec![], vec![absent])
    }

    pub(super) fn server_state(&self) -> ServerState {
        let (state, settings) = (self.state.borrow(), &self.settings);
        let words = settings.url.iter().chain(&settings.command).chain(&settings.args);
        ServerState {
            name: self.name.clone(),
            target: self.mask(&words.cloned().collect::<Vec<_>>().join(" ")),
            status: state.status(),
            error: state.error.clone(),
            warnings: state.catalogue.iter().flat_map(Catalogue::warnings).collect(),
        }
    }

    /// Returns when it was first started, unless it is off.
    pub(super) fn start(self: &Arc<Self>) -> Option<Instant> {
        self.target.as_ref().ok()?;
        Some(*self.started.get_or_init(|| {
            tokio::spawn(self.retired.clone().run_until_cancelled_owned(self.clone().tend()));
            Instant::now()
        }))
    }

    pub(super) async fn ready(self: &Arc<Self>, patience: Patience) {
        let mut states = self.state.subscribe();
        let (is_known, attempts, last_attempt, notices) = {
            let state = states.borrow();
            let notices =
                state.link.as_ref().map_or(0, |link| link.shared.notices.load(Ordering::SeqCst));
            (state.catalogue.is_some(), state.attempts, state.last_attempt, notices)
        };
        let Some(started) = self.start() else { return };
        let deadline = match patience {
            _ if is_known => Instant::now() + RELIST_PATIENCE,
            Patience::Full => Instant::now() + self.connect_timeout() + QUIET,
            Patience::Brief(limit) if attempts == 0 => started + limit,
            // It has only just been added to the settings.
            Patience::None if attempts == 0 => started + RELIST_PATIENCE,
            Patience::Brief(limit) if last_attempt < limit.min(self.connect_timeout()) => {
                Instant::now() + limit
            }
            Patience::Brief(_) | Patience::None => return,
        };
        if !is_known && attempts > 0 {
            self.nudge.notify_one();
        }
        let is_ready = |state: &State| match is_known {
            true => state.link.is_none() || state.notices_heeded >= notices,
            false => state.attempts > attempts || state.state == McpState::Closed,
        };
        let _ = timeout_at(deadline, states.wait_for(is_ready)).await;
    }

    /// Its own task. It tries until the tools are known, and from then on only a call connects.
    async fn tend(self: Arc<Self>) {
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(FIRST_RETRY)
            .with_max_delay(LONGEST_RETRY)
            .without_max_times()
            .build();
        loop {
            let (link, is_known) = {
                let state = self.state.borrow();
                (state.link.clone(), state.catalogue.is_some())
            };
            match link {
                Some(link) => self.watch_over(&link).await,
                None if is_known => self.nudge.notified().await,
                None if self.connect().await.is_ok() => {}
                None => {
                    let _ = timeout(pauses.next().unwrap_or(LONGEST_RETRY), self.nudge.notified())
                        .await;
                }
            }
        }
    }

    /// Sees to the next thing that happens to the connection.
    async fn watch_over(self: &Arc<Self>, link: &Arc<Link>) {
        let idle = Duration::from_secs(self.settings.idle_seconds.into());
        let idle_at = || self.state.borrow().last_used.unwrap_or_else(Instant::now) + idle;
        tokio::select! {
            () = link.shared.closed.cancelled() => {
                // Its last words may be a moment behind.
                sleep(QUIET).await;
                self.lose(link, &link.shared.last_words().unwrap_or("the connection has ended".to_owned()));
            }
            () = link.shared.noticed.notified() => self.relist(link).await,
            () = self.nudge.notified() => {}
            () = tokio::time::sleep_until(idle_at()), if !idle.is_zero() => {
                // The state holds it, and so does this task. Anyone else is a call.
                if Arc::strong_count(link) > 2 {
                    self.touch();
                } else if idle_at() <= Instant::now() {
                    self.disconnect(McpState::Asleep, "it was idle");
                }
            }
        }
    }

    async fn relist(self: &Arc<Self>, link: &Arc<Link>) {
        let (began, count) = (Instant::now(), || link.shared.notices.load(Ordering::SeqCst));
        let mut notices = self.state.borrow().notices_heeded;
        if notices == count() {
            return;
        }
        while notices != count() && began.elapsed() < LONGEST_BURST {
            notices = count();
            sleep(QUIET).await;
        }
        match timeout(self.connect_timeout(), Catalogue::fetch(self, link)).await {
            Ok(Ok(catalogue)) if self.digest() == Some(catalogue.digest) => {
                // Some servers announce a change whenever they are listed.
                sleep(QUIET).await;
                notices = count();
            }
            Ok(Ok(catalogue)) => self.adopt(catalogue),
            _ => self.lose(link, "its tools could not be listed again"),
        }
        self.state.send_modify(|state| state.notices_heeded = notices);
    }

    /// A connection for one call, or else what the model is told.
    pub(super) async fn admit(self: &Arc<Self>) -> Result<Arc<Link>, String> {
        let pause = self.breaker_pause();
        if let Err(wait) = self.with_breaker(|breaker| breaker.admit(now(), pause)) {
            return Err(format!(
                "the MCP server `{}` keeps failing, so this call was not sent. Do not retry for {} s: do something else, or tell the user",
                self.name,
                wait.as_secs() + 1,
            ));
        }
        self.touch();
        let known = self.state.borrow().link.clone();
        if let Some(link) = known {
            if link.is_sound().await {
                return Ok(link);
            }
            self.lose(&link, "it no longer answers on this connection");
        }
        let connected = self.retired.run_until_cancelled(self.connect()).await;
        connected.unwrap_or(Err("it has been closed".to_owned())).map_err(|why| {
            self.count_failure();
            format!(
                "the MCP server `{}` cannot be reached, so this call was not sent: {why}",
                self.name
            )
        })
    }

    /// It has answered, if only with an error.
    pub(super) fn count_success(&self) {
        self.with_breaker(Breaker::succeed);
        self.touch();
    }

    pub(super) fn count_failure(&self) {
        self.with_breaker(|it| {
            it.fail(now(), self.settings.breaker_failures.get(), self.breaker_pause())
        });
    }

    /// Unless a newer connection has taken its place.
    pub(super) fn lose(&self, link: &Arc<Link>, why: &str) {
        if self.state.borrow().link.as_ref().is_some_and(|current| Arc::ptr_eq(current, link)) {
            self.disconnect(McpState::Failed, why);
            self.nudge.notify_one();
        }
    }

    pub(super) fn login_advice(&self) -> String {
        format!(
            "it wants a login: run `kiroku mcp login {}`, or check the key in its `headers`",
            self.name
        )
    }

    async fn connect(self: &Arc<Self>) -> Result<Arc<Link>, String> {
        let attempts = self.state.borrow().attempts;
        let _alone = self.connecting.lock().await;
        {
            // Those who have waited for another's attempt share its outcome.
            let state = self.state.borrow();
            match (&state.link, &state.error) {
                (Some(link), _) => return Ok(link.clone()),
                (None, Some(error)) if state.attempts > attempts => return Err(error.clone()),
                _ => {}
            }
        }
        let began = Instant::now();
        let attempt = async {
            let link = Link::open(
                self.target.as_ref().map_err(|why| Fault::Other(why.clone()))?,
                &self.hub_state.alive,
            )
            .await?;
            let notices = link.shared.notices.load(Ordering::SeqCst);
            let catalogue = Catalogue::fetch(self, &link).await?;
            Ok((Arc::new(link), notices, catalogue))
        };
        let late =
            Fault::Other(format!("it did not answer within {} s", self.settings.connect_timeout));
        let outcome = match timeout(self.connect_timeout(), attempt).await.unwrap_or(Err(late)) {
            Ok((link, notices, catalogue)) => {
                self.adopt(catalogue);
                self.state.send_modify(|state| {
                    (state.state, state.error, state.notices_heeded) =
                        (McpState::Connected, None, notices);
                    state.protocol = Some(link.protocol.to_string()).filter(|it| is_plain_name(it));
                    state.link = Some(link.clone()).filter(|_| !self.retired.is_cancelled());
                });
                self.touch();
                self.tell(Change::Connected);
                self.nudge.notify_one();
                Ok(link)
            }
            Err(Fault::NeedsLogin) => {
                Err(self.disconnect(McpState::NeedsLogin, &self.login_advice()))
            }
            Err(Fault::Other(why) | Fault::WrongGreeting(why, _)) => {
                Err(self.disconnect(McpState::Failed, &why))
            }
        };
        self.state.send_modify(|state| {
            (state.attempts, state.last_attempt) = (state.attempts + 1, began.elapsed())
        });
        outcome
    }

    fn digest(&self) -> Option<Digest> {
        self.state.borrow().catalogue.as_ref().map(|catalogue| catalogue.digest)
    }

    fn adopt(&self, catalogue: Catalogue) {
        let old = self.digest();
        if old != Some(catalogue.digest) {
            let names = catalogue.entries.iter().map(|entry| entry.name.clone()).collect();
            self.state.send_modify(|state| state.catalogue = Some(catalogue));
            self.hub_state.generation.fetch_add(1, Ordering::SeqCst);
            old.inspect(|_| self.tell(Change::Tools(names)));
        }
    }

    /// Returns the reason, fit to be shown.
    fn disconnect(&self, new: McpState, why: &str) -> String {
        let why = clip(&self.mask(why), MAX_ERROR_BYTES).into_owned();
        let mut is_news = false;
        self.state.send_modify(|state| {
            // A server that fails again and again is recorded once.
            is_news =
                state.link.take().is_some() | (std::mem::replace(&mut state.state, new) != new);
            state.error = Some(why.clone()).filter(|_| new != McpState::Asleep);
        });
        self.hub_state.generation.fetch_add(1, Ordering::SeqCst);
        if is_news {
            self.tell(Change::Disconnected(why.clone()));
        }
        why
    }

    fn with_breaker<T>(&self, change: impl FnOnce(&mut Breaker) -> T) -> T {
        let mut breaker = lock(&self.breaker);
        let before = breaker.state;
        let outcome = change(&mut breaker);
        if breaker.state != before {
            self.state.send_modify(|state| state.breaker = breaker.clone());
            self.tell(Change::Breaker);
        }
        outcome
    }

    fn touch(&self) {
        self.state.send_modify(|state| state.last_used = Some(Instant::now()));
    }

    fn tell(&self, change: Change) {
        let status = self.state.borrow().status();
        let _ = self.hub_state.news.send(News { server: self.name.clone(), change, status });
    }

    fn connect_timeout(&self) -> Duration {
        Duration::from_secs(self.settings.connect_timeout.get().into())
    }

    fn breaker_pause(&self) -> Duration {
        Duration::from_secs(self.settings.breaker_seconds.get().into())
    }
}

impl State {
    fn status(&self) -> McpStatus {
        McpStatus {
            state: self.state,
            breaker: self.breaker.state,
            retry_at: self.breaker.until.filter(|_| self.breaker.state == BreakerState::Open),
            protocol: self.protocol.clone(),
            tools: self.catalogue.as_ref().map_or(0, |catalogue| catalogue.entries.len()),
        }
    }
}

fn now() -> Timestamp {
    jiff::Timestamp::now().into()
}
