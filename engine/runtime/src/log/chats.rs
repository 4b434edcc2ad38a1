//! The streams of chats and of pairings. Both stay short, and are read whole.

use kiroku_config::Config;
use kiroku_schemas::chat::{Address, ChatObject, ConnectionObject, Names, PairingObject};
use kiroku_schemas::envelope::{Actor, NewEvent, Payload};
use kiroku_schemas::events::{ChatEvent, ChatOpened, DecodeError, PairingCode, PairingEvent};
use kiroku_schemas::{ChatId, RunId, StreamId, Timestamp, UserId};
use kiroku_store::{Append, Head};

use crate::{Error, Log, clock};

pub const PREFIX: &str = "chat:";
const PAIRING_PREFIX: &str = "pairing:";

pub fn chat_stream(id: &ChatId) -> StreamId {
    StreamId(format!("{PREFIX}{id}"))
}

pub fn chat_of(stream: &StreamId) -> Option<ChatId> {
    stream.0.strip_prefix(PREFIX).map(|id| ChatId(id.to_owned()))
}

pub fn pairing_stream(user: &UserId) -> StreamId {
    StreamId(format!("{PAIRING_PREFIX}{user}"))
}

pub(super) fn paired_user(stream: &StreamId) -> Option<UserId> {
    stream.0.strip_prefix(PAIRING_PREFIX).map(|user| UserId(user.to_owned()))
}

/// Events that are all one actor's, and happen now.
pub fn append(stream: StreamId, head: Head, payloads: Vec<Payload>, actor: &Actor) -> Append {
    let event =
        |payload| NewEvent { time: clock::now(), actor: actor.clone(), cause: None, payload };
    Append::new(stream, head, payloads.into_iter().map(event).collect())
}

#[derive(Clone)]
pub struct Chat {
    pub(crate) id: ChatId,
    pub(crate) opened: ChatOpened,
    pub run: Option<RunId>,
    pub model: Option<String>,
    names: Names,
    created_at: Timestamp,
}

#[derive(Default)]
pub struct Pairing {
    pub head: Head,
    pub is_paired: bool,
    /// The newest that has not been used, with where it was asked for and until when it holds.
    pub code: Option<(String, Address, Timestamp)>,
    name: String,
}

impl Pairing {
    pub fn describe(&self, user: UserId) -> PairingObject {
        let expires_at =
            self.code.as_ref().map(|(.., until)| *until).filter(|until| *until > clock::now());
        PairingObject {
            user,
            name: self.name.clone(),
            paired: self.is_paired,
            expires_at,
            paused_schedules: vec![],
        }
    }
}

impl Log {
    async fn decoded<E>(
        &self,
        id: &StreamId,
        decode: fn(&Payload) -> Result<E, DecodeError>,
    ) -> Result<(Head, Vec<(Timestamp, E)>), Error> {
        let unreadable =
            |why: String| Error::Conflict(format!("the stream {id} cannot be read: {why}"));
        let stream = self.store.read(id).await?;
        if let Some(damage) = stream.damage {
            return Err(unreadable(damage.reason));
        }
        let head = stream
            .events
            .last()
            .map(|it| Head { version: it.version, hash: it.hash })
            .unwrap_or_default();
        let events = stream.events.iter().map(|it| {
            Ok((it.time, decode(&it.payload).map_err(|why| unreadable(why.to_string()))?))
        });
        Ok((head, events.collect::<Result<_, Error>>()?))
    }

    /// `None` until its first message has been handled, and again once it has been erased.
    pub async fn chat(&self, id: &ChatId) -> Result<(Head, Option<Chat>), Error> {
        let ((head, events), mut chat) =
            (self.decoded(&chat_stream(id), ChatEvent::decode).await?, None);
        for (time, event) in events {
            match (event, &mut chat) {
                (ChatEvent::Opened { facts, content }, _) => {
                    let names = content.unwrap_or_default();
                    chat = Some(Chat {
                        id: id.clone(),
                        opened: facts,
                        run: None,
                        model: None,
                        names,
                        created_at: time,
                    });
                }
                (ChatEvent::Routed { facts }, Some(chat)) => chat.run = facts.run,
                (ChatEvent::ModelChosen { facts }, Some(chat)) => chat.model = Some(facts.model),
                _ => chat = None,
            }
        }
        Ok((head, chat))
    }

    pub(crate) async fn chats(&self) -> Result<Vec<Chat>, Error> {
        let mut chats = vec![];
        for id in self.store.streams_beginning(PREFIX).await?.iter().filter_map(chat_of) {
            chats.extend(self.chat(&id).await?.1);
        }
        Ok(chats)
    }

    /// The one that was last active first.
    pub async fn conversations(&self) -> Result<Vec<ChatObject>, Error> {
        let mut all = vec![];
        for Chat {
            id,
            opened: ChatOpened { address, user, is_group },
            run,
            names,
            created_at,
            ..
        } in self.chats().await?
        {
            let mut updated_at = created_at;
            if let Some(run) = run {
                updated_at = self.fold(run).await?.run.updated_at;
            }
            all.push(ChatObject {
                id,
                address: self.real_address(address).await?,
                user,
                is_group,
                names,
                run,
                created_at,
                updated_at,
            });
        }
        all.sort_by_key(|it| std::cmp::Reverse(it.updated_at));
        Ok(all)
    }

    pub async fn pairing(&self, user: &UserId) -> Result<Pairing, Error> {
        let (head, events) = self.decoded(&pairing_stream(user), PairingEvent::decode).await?;
        let mut pairing = Pairing { head, ..Pairing::default() };
        for (_, event) in events {
            (pairing.is_paired, pairing.code) =
                (matches!(event, PairingEvent::Confirmed { .. }), None);
            if let PairingEvent::Requested { facts, content: Some(PairingCode { code, name }) } =
                event
            {
                (pairing.code, pairing.name) =
                    (Some((code, facts.address, facts.expires_at)), name);
            }
        }
        Ok(pairing)
    }

    /// Those who are paired, and those whose code still holds.
    pub async fn pairings(&self) -> Result<Vec<PairingObject>, Error> {
        let mut all = vec![];
        for user in
            self.store.streams_beginning(PAIRING_PREFIX).await?.iter().filter_map(paired_user)
        {
            all.push(self.pairing(&user).await?.describe(user));
        }
        all.retain(|it| it.paired || it.expires_at.is_some());
        Ok(all)
    }

    /// One for each platform in the settings.
    pub async fn connections(&self, config: &Config) -> Result<Vec<ConnectionObject>, Error> {
        let mut all = vec![];
        for (platform, _) in config.settings.gateway.platforms() {
            let (known, servers) =
                (self.store.connection(&platform.to_string()).await?, self.store.servers().await?);
            let mut nodes = servers.into_iter().map(|it| it.node);
            let holder = nodes.find(|node| {
                known.as_ref().is_some_and(|it| it.holder == node.id) && !self.is_dead(node)
            });
            let (pid, machine) = holder.map(|it| (it.pid, it.machine)).unzip();
            let (last_contact, error) =
                known.map(|it| (it.contact_at, it.error)).unwrap_or_default();
            all.push(ConnectionObject { platform, pid, machine, last_contact, error });
        }
        Ok(all)
    }
}
