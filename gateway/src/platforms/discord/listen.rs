//! Discord's gateway. It takes no acknowledgement, so the cursor has the session to resume, and each
//! channel's newest message in case that session is gone.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::FutureExt as _;
use futures::future::{BoxFuture, OptionFuture};
use kiroku_schemas::Timestamp;
use kiroku_schemas::chat::Audience;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Discord, Message, User};
use crate::api::{Fault, FaultKind, seconds, understood};
use crate::connection::Port;
use crate::socket::{Frame, Socket};

/// Messages in servers and in private. Those that address the bot have their text with no privileged intent.
const INTENTS: u32 = 1 << 9 | 1 << 12;
const MAX_CHANNELS: usize = 200;
const PAGE: usize = 100;
const MAX_PAGES: usize = 10;
const MAX_WAITS: usize = 10;
/// After so many failures to read a channel, its live messages no longer wait for those that it has missed.
const FAILURES_WAITED_FOR: u32 = 3;
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const MAX_RESUMES: u8 = 3;
const IDENTIFY_PAUSE: Duration = Duration::from_secs(5);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Cursor {
    me: String,
    session: Option<Session>,
    sequence: Option<u64>,
    /// The id of each one's newest message to the bot, and whether it is private.
    channels: BTreeMap<String, (u64, bool)>,
    /// The channels that have yet to be read for what came while there was no session.
    unread: BTreeMap<String, (u64, bool)>,
    /// Live messages of those, which wait so that a channel's stay in order.
    #[serde(skip)]
    held: Vec<Message>,
    /// How often reading each has failed, and when it is tried again.
    #[serde(skip)]
    failures: BTreeMap<String, (u32, Instant)>,
    identified_at: Option<Timestamp>,
    /// Since the session was last heard from.
    resumes: u8,
}

impl Cursor {
    fn holds_back(&self, channel: &str) -> bool {
        self.unread.contains_key(channel)
            && self.failures.get(channel).is_none_or(|(count, _)| *count < FAILURES_WAITED_FOR)
    }
}

/// What has been read of a channel, oldest first.
struct Missed {
    channel: String,
    messages: Vec<Message>,
    /// The id after which to go on, if a failure that may pass has cut it short.
    rest: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Session {
    session_id: String,
    resume_gateway_url: String,
}

#[derive(Deserialize)]
struct Payload {
    op: u8,
    #[serde(default)]
    d: Value,
    s: Option<u64>,
    t: Option<String>,
}

#[derive(Deserialize)]
struct Press {
    id: String,
    token: String,
    channel_id: String,
    user: Option<User>,
    member: Option<Member>,
    data: Button,
}

#[derive(Deserialize)]
struct Member {
    user: User,
}

#[derive(Deserialize)]
struct Button {
    custom_id: String,
}

/// A channel that is being read, with what will come of that.
type Reading<'a> = Option<BoxFuture<'a, Missed>>;

impl Discord {
    pub(super) async fn keep_listening(&self, port: &Port) -> Result<(), Fault> {
        let mut cursor =
            serde_json::from_str(&port.cursor().await?.unwrap_or_default()).unwrap_or_default();
        let ended = self.converse(&mut cursor, port).await;
        port.set_cursor(&serde_json::to_string(&cursor)?).await.and(ended)
    }

    /// Returns whether the cursor is worth saving.
    async fn take(
        &self,
        message: Message,
        is_private: bool,
        cursor: &mut Cursor,
        port: &Port,
    ) -> Result<bool, Fault> {
        let Some(inbound) = message
            .inbound(&cursor.me, is_private)
            .filter(|it| it.audience != Audience::Others && !it.is_from_bot)
        else {
            return Ok(false);
        };
        let (channel, newest) = (inbound.address.chat.clone(), inbound.id.parse().unwrap_or(0));
        let is_known = port.admits(&inbound.sender, false).await?;
        port.receive(Some(inbound)).await?;
        if is_known {
            let known = cursor.channels.entry(channel).or_insert((0, is_private));
            known.0 = known.0.max(newest);
        }
        let oldest = cursor
            .channels
            .values()
            .map(|it| it.0)
            .min()
            .filter(|_| cursor.channels.len() > MAX_CHANNELS);
        cursor.channels.retain(|_, it| Some(it.0) != oldest);
        Ok(is_known)
    }

    async fn messages_after(&self, channel: String, mut after: u64) -> Missed {
        let (mut all, mut waits, mut rest) = (vec![], 0..MAX_WAITS, None);
        while all.len() < MAX_PAGES * PAGE {
            let query = [("after", after), ("limit", PAGE as u64)];
            let page = self.api.get(&["channels", &channel, "messages"]).query(&query);
            let mut page: Vec<Message> = match self.api.json::<Vec<Value>>(page).await {
                Ok(page) => page.into_iter().filter_map(understood).collect(),
                Err(fault) if let Some((wait, _)) = fault.kind.wait().zip(waits.next()) => {
                    tokio::time::sleep(wait).await;
                    continue;
                }
                Err(Fault { why, kind }) => {
                    rest = (kind != FaultKind::Refused).then_some(after);
                    let tries_again = rest.is_some();
                    tracing::warn!(
                        channel,
                        why,
                        tries_again,
                        "what a channel has missed cannot be read"
                    );
                    break;
                }
            };
            page.sort_by_key(|it| it.id.parse::<u64>().ok());
            after = page.last().and_then(|it| it.id.parse().ok()).unwrap_or(after);
            let is_last = page.len() < PAGE;
            all.extend(page);
            if is_last {
                break;
            }
        }
        Missed { channel, messages: all, rest }
    }

    /// One that has a live message waiting goes first.
    fn read_next(&self, cursor: &Cursor) -> Reading<'_> {
        let awaited =
            cursor.held.iter().filter_map(|it| cursor.unread.get_key_value(&it.channel_id));
        let is_due =
            |channel| cursor.failures.get(channel).is_none_or(|(_, at)| *at <= Instant::now());
        let (channel, &(after, _)) = awaited.chain(&cursor.unread).find(|it| is_due(it.0))?;
        Some(self.messages_after(channel.clone(), after).boxed())
    }

    async fn catch_up(
        &self,
        Missed { channel, mut messages, rest }: Missed,
        cursor: &mut Cursor,
        port: &Port,
    ) -> Result<(), Fault> {
        let is_private = cursor.unread.get(&channel).is_some_and(|it| it.1);
        let failures = cursor.failures.remove(&channel).map_or(0, |it| it.0);
        if rest.is_some() {
            let pause = Duration::from_secs(2_u64.saturating_pow(failures)).min(LONGEST_PAUSE);
            cursor.failures.insert(channel.clone(), (failures + 1, Instant::now() + pause));
        }
        if rest.is_none() || !cursor.holds_back(&channel) {
            messages.extend(cursor.held.extract_if(.., |it| it.channel_id == channel));
        }
        for message in messages {
            self.take(message, is_private, cursor, port).await?;
        }
        match rest {
            Some(after) => cursor.unread.insert(channel, (after, is_private)),
            None => cursor.unread.remove(&channel),
        };
        port.set_cursor(&serde_json::to_string(cursor)?).await
    }

    /// Discord resets a token that begins too many sessions.
    async fn url_for_a_new_session(&self, cursor: &Cursor) -> Result<String, Fault> {
        let gateway: Value = self.api.json(self.api.get(&["gateway", "bot"])).await?;
        let limit = |name: &str| gateway.get("session_start_limit")?.get(name)?.as_f64();
        if limit("remaining").is_some_and(|left| left <= 1.0) {
            let wait = seconds(limit("reset_after").unwrap_or(f64::MAX) / 1000.0);
            return Err(Fault::new(
                FaultKind::Throttled(wait),
                "the bot has used up its sessions for today",
            ));
        }
        let since =
            cursor.identified_at.map(|time| Timestamp::from(jiff::Timestamp::now()).since(time));
        tokio::time::sleep(IDENTIFY_PAUSE.saturating_sub(since.unwrap_or(IDENTIFY_PAUSE))).await;
        Ok(gateway.get("url").and_then(Value::as_str).unwrap_or_default().to_owned())
    }

    async fn dispatch(
        &self,
        name: &str,
        data: Value,
        cursor: &mut Cursor,
        port: &Port,
    ) -> Result<bool, Fault> {
        match name {
            "READY" => {
                cursor.me =
                    data.pointer("/user/id").and_then(Value::as_str).unwrap_or_default().to_owned();
                cursor.session = understood(data);
                for (channel, newest) in &cursor.channels {
                    cursor.unread.entry(channel.clone()).or_insert(*newest);
                }
                Ok(true)
            }
            "MESSAGE_CREATE" if let Some(message) = understood::<Message>(data.clone()) => {
                if cursor.holds_back(&message.channel_id) && cursor.held.len() < MAX_PAGES * PAGE {
                    cursor.held.push(message);
                    return Ok(false);
                }
                let is_private = message.guild_id.is_none();
                self.take(message, is_private, cursor, port).await
            }
            "INTERACTION_CREATE"
                if let Some(Press { id, token, channel_id, user, member, data }) =
                    understood(data) =>
            {
                let (is_private, mentions) =
                    (member.is_none(), vec![User { id: cursor.me.clone(), ..User::default() }]);
                let author = member.map(|it| it.user).or(user).unwrap_or_default();
                let message = Message {
                    id: id.clone(),
                    channel_id,
                    author,
                    content: data.custom_id,
                    mentions,
                    ..Message::default()
                };
                port.receive(message.inbound(&cursor.me, is_private)).await?;
                // It only stops a spinner, and is refused after three seconds.
                let _ = self
                    .api
                    .done(
                        self.api
                            .post(&["interactions", &id, &token, "callback"])
                            .json(&json!({ "type": 6 })),
                    )
                    .await;
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    async fn converse(&self, cursor: &mut Cursor, port: &Port) -> Result<(), Fault> {
        cursor.session.take_if(|_| cursor.resumes >= MAX_RESUMES);
        let url = match &cursor.session {
            Some(session) => session.resume_gateway_url.clone(),
            None => self.url_for_a_new_session(cursor).await?,
        };
        let opened =
            Socket::open(&self.api, &format!("{}/?v=10&encoding=json", url.trim_end_matches('/')))
                .await;
        let mut socket = opened.inspect_err(|_| cursor.session = None)?;
        let mut pace = Duration::from_secs(20);
        let (mut next_beat, mut is_acknowledged) = (Instant::now() + pace, false);
        let mut reading: Reading<'_> = None;
        loop {
            reading = reading.or_else(|| self.read_next(cursor));
            let retry_at =
                cursor.failures.values().map(|it| it.1).min().filter(|_| reading.is_none());
            let frame = tokio::select! {
                biased;
                () = tokio::time::sleep_until(next_beat) => {
                    if !std::mem::take(&mut is_acknowledged) {
                        return Err(Fault::passing("Discord has stopped answering heartbeats"));
                    }
                    next_beat = Instant::now() + pace;
                    socket.send(json!({ "op": 1, "d": cursor.sequence })).await?;
                    continue;
                }
                Some(missed) = OptionFuture::from(reading.as_mut()) => {
                    reading = None;
                    self.catch_up(missed, cursor, port).await?;
                    continue;
                }
                Some(()) = OptionFuture::from(retry_at.map(tokio::time::sleep_until)) => continue,
                frame = socket.next() => frame?,
            };
            let Payload { op, d, s, t } = match frame {
                Frame::Json(json) => serde_json::from_value(json)?,
                Frame::Other => continue,
                Frame::Closed(code @ (4004 | 4010..=4014)) => {
                    return Err(Fault::new(
                        FaultKind::Setup,
                        format!("Discord refuses the token or the intents ({code})"),
                    ));
                }
                Frame::Closed(code) => {
                    cursor.session.take_if(|_| matches!(code, 4003 | 4007 | 4009));
                    return Err(Fault::passing(format!("Discord has closed the socket ({code})")));
                }
            };
            match op {
                0 => {
                    let is_worth_saving =
                        self.dispatch(&t.unwrap_or_default(), d, cursor, port).await?;
                    (cursor.sequence, cursor.resumes) = (s.or(cursor.sequence), 0);
                    if is_worth_saving {
                        port.set_cursor(&serde_json::to_string(cursor)?).await?;
                    }
                    is_acknowledged = true;
                    port.heard().await?;
                }
                1 => socket.send(json!({ "op": 1, "d": cursor.sequence })).await?,
                7 => return Ok(()),
                9 => {
                    cursor.session.take_if(|_| d != true);
                    return Ok(());
                }
                10 => {
                    pace = Duration::from_millis(
                        d.get("heartbeat_interval")
                            .and_then(Value::as_u64)
                            .unwrap_or(40_000)
                            .clamp(100, 120_000),
                    );
                    (next_beat, is_acknowledged) = (Instant::now() + pace, true);
                    let properties = json!({ "os": std::env::consts::OS, "browser": "kiroku", "device": "kiroku" });
                    let greeting = match &cursor.session {
                        Some(session) => {
                            cursor.resumes += 1;
                            json!({ "op": 6, "d": { "token": self.token, "session_id": session.session_id, "seq": cursor.sequence } })
                        }
                        None => {
                            cursor.identified_at = Some(jiff::Timestamp::now().into());
                            port.set_cursor(&serde_json::to_string(cursor)?).await?;
                            json!({ "op": 2, "d": { "token": self.token, "intents": INTENTS, "properties": properties } })
                        }
                    };
                    socket.send(greeting).await?;
                }
                11 => {
                    is_acknowledged = true;
                    port.heard().await?;
                }
                _ => {}
            }
        }
    }
}
