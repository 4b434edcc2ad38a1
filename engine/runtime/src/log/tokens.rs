//! API tokens: one stream of grants and revocations, which holds only their digests.

use std::collections::{HashMap, HashSet};

use kiroku_schemas::api::TokenObject;
use kiroku_schemas::envelope::{Actor, NewEvent};
use kiroku_schemas::events::{ServiceEvent, TokenCreated};
use kiroku_schemas::{Digest, StreamId, TeamId, UserId};
use kiroku_store::{Append, Head, StoreError};
use tokio::sync::MutexGuard;

use super::Log;
use crate::{Error, clock};

/// The fold of that stream. It is kept, so that a request reads only what is new.
#[derive(Default)]
pub struct Tokens {
    head: Head,
    /// Oldest first.
    all: Vec<TokenObject>,
    by_name: HashMap<String, usize>,
    by_digest: HashMap<Digest, usize>,
}

fn stream() -> StreamId {
    StreamId("tokens".to_owned())
}

impl Tokens {
    pub fn all(&self) -> &[TokenObject] {
        &self.all
    }

    pub fn named(&self, name: &str) -> Option<&TokenObject> {
        self.all.get(*self.by_name.get(name)?)
    }

    /// The token, those that it has made, and so on.
    pub fn with_descendants(&self, name: &str) -> impl Iterator<Item = &TokenObject> {
        let mut makers = HashSet::new();
        self.all.iter().filter(move |it| {
            (it.name == name || makers.contains(&it.created_by))
                && makers.insert(Actor::Token(it.name.clone()).to_string())
        })
    }

    pub fn with_digest(&self, digest: Digest) -> Option<&TokenObject> {
        self.all.get(*self.by_digest.get(&digest)?)
    }
}

impl Log {
    /// A stream that is damaged or not understood might hide a revocation, so it lets nobody in.
    pub async fn tokens(&self) -> Result<MutexGuard<'_, Tokens>, Error> {
        let unreadable = |why: String| {
            StoreError::Corrupt(format!("the stream of tokens cannot be trusted: {why}"))
        };
        // Requests must not take turns at the database. Only a change has them read again.
        let (mut tokens, read) = loop {
            let head = self.tokens.lock().await.head;
            let read = self.store.read_since(&stream(), head).await?;
            let tokens = self.tokens.lock().await;
            if tokens.head == head {
                break (tokens, read);
            }
        };
        if let Some(damage) = read.damage {
            // The database may have been put back to an earlier state.
            *tokens = Tokens::default();
            return Err(unreadable(damage.reason).into());
        }
        for stored in read.events {
            match ServiceEvent::decode(&stored.payload).map_err(|it| unreadable(it.to_string()))? {
                ServiceEvent::TokenCreated { facts } => {
                    let TokenCreated { name, role, team, expires_at, digest } = facts;
                    let place = tokens.all.len();
                    tokens.by_name.insert(name.clone(), place);
                    tokens.by_digest.insert(digest, place);
                    let (created_at, last_used_at, revoked_at) = (stored.time, None, None);
                    tokens.all.push(TokenObject {
                        name,
                        role,
                        team,
                        created_by: stored.actor.to_string(),
                        created_at,
                        expires_at,
                        last_used_at,
                        revoked_at,
                        token: None,
                        paused_schedules: vec![],
                        warning: None,
                    });
                }
                ServiceEvent::TokenRevoked { facts } => {
                    let place = tokens.by_name.get(&facts.name).copied();
                    if let Some(token) = place.and_then(|place| tokens.all.get_mut(place)) {
                        token.revoked_at = Some(stored.time);
                    }
                }
                _ => {}
            }
            tokens.head = Head { version: stored.version, hash: stored.hash };
        }
        Ok(tokens)
    }

    /// Decides again for as long as others get in first.
    pub async fn change_tokens(
        &self,
        actor: &Actor,
        decide: impl Fn(&Tokens) -> Result<Vec<ServiceEvent>, Error>,
    ) -> Result<(), Error> {
        loop {
            let (head, events) = self.tokens().await.and_then(|it| Ok((it.head, decide(&it)?)))?;
            let new = |it: &ServiceEvent| {
                Ok(NewEvent {
                    time: clock::now(),
                    actor: actor.clone(),
                    cause: None,
                    payload: it.encode()?,
                })
            };
            let events = events.iter().map(new).collect::<Result<Vec<_>, Error>>()?;
            if events.is_empty()
                || self.commit_unless_overtaken(vec![Append::new(stream(), head, events)]).await?
            {
                return Ok(());
            }
        }
    }

    /// Those whose tokens are revoked too, since their work stays the team's.
    pub(super) async fn members(&self, team: &TeamId) -> Result<Vec<UserId>, Error> {
        let tokens = self.tokens().await?;
        let own = tokens.all.iter().filter(|it| it.team.as_ref() == Some(team));
        Ok(own.filter_map(|it| Actor::Token(it.name.clone()).user()).collect())
    }
}
