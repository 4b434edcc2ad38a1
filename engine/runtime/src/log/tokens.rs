//! API tokens: one stream of grants and revocations, which holds only their digests.

use kiroku_schemas::api::TokenObject;
use kiroku_schemas::envelope::{Actor, NewEvent};
use kiroku_schemas::events::{ServiceEvent, TokenCreated, TokenRevoked};
use kiroku_schemas::requests::NewToken;
use kiroku_schemas::{Digest, StreamId, UserId, is_plain_name};
use kiroku_store::{Append, Head, StoreError};

use crate::{Error, Log, clock};

/// The name of the token that the server is started with.
pub(crate) const ADMIN: &str = "admin";

/// Revoked ones count too, since each request reads them all.
const MAX_TOKENS: usize = 1000;

pub(crate) fn new_token() -> Result<String, Error> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| Error::Bug(error.to_string()))?;
    Ok(format!("kiroku_{}", Digest(bytes)))
}

/// Whose runs and memories this actor's are. Whoever has the home or its token is the owner.
pub fn user_of(actor: &Actor) -> Option<UserId> {
    match actor {
        Actor::Token(name) if name != ADMIN => Some(UserId(actor.to_string())),
        Actor::Remote(user) => Some(user.clone()),
        _ => None,
    }
}

fn stream() -> StreamId {
    StreamId("tokens".to_owned())
}

impl Log {
    pub async fn tokens(&self) -> Result<Vec<TokenObject>, Error> {
        Ok(self.fold_tokens().await?.0.into_iter().map(|(token, _)| token).collect())
    }

    /// The result is the only place where the token itself ever appears.
    pub async fn create_token(
        &self,
        NewToken { name, role }: NewToken,
        actor: Actor,
    ) -> Result<TokenObject, Error> {
        if !is_plain_name(&name) {
            return Err(Error::Usage(
                "a token's name is up to 64 letters, digits, `-`, `_` and `.`".to_owned(),
            ));
        }
        let token = new_token()?;
        let event = ServiceEvent::TokenCreated {
            facts: TokenCreated { name: name.clone(), role, digest: Digest::of(token.as_bytes()) },
        };
        let made = self.change_token(&name, actor, |tokens| {
            match tokens.iter().any(|it| it.name == name) || name == ADMIN {
                // A name is never used again, so that it names one actor in the log.
                true => Err(Error::Conflict(format!("the name `{name}` is taken; choose another"))),
                false if tokens.len() >= MAX_TOKENS => Err(Error::Conflict(format!(
                    "{MAX_TOKENS} tokens have been made, which is the limit"
                ))),
                false => Ok(Some(event.clone())),
            }
        });
        Ok(TokenObject { token: Some(token), ..made.await? })
    }

    pub async fn revoke_token(&self, name: &str, actor: Actor) -> Result<TokenObject, Error> {
        let event = ServiceEvent::TokenRevoked { facts: TokenRevoked { name: name.to_owned() } };
        let is_live = |token: &&TokenObject| token.name == name && token.revoked_at.is_none();
        self.change_token(name, actor, |tokens| {
            Ok(tokens.iter().find(is_live).map(|_| event.clone()))
        })
        .await
    }

    /// The token with this digest, unless it has been revoked.
    pub(crate) async fn token_by_digest(
        &self,
        digest: Digest,
    ) -> Result<Option<TokenObject>, Error> {
        let mut tokens = self.fold_tokens().await?.0.into_iter();
        Ok(tokens
            .find(|(token, its_digest)| *its_digest == digest && token.revoked_at.is_none())
            .map(|(token, _)| token))
    }

    /// Decides again for as long as others get in first.
    async fn change_token(
        &self,
        name: &str,
        actor: Actor,
        decide: impl Fn(&[TokenObject]) -> Result<Option<ServiceEvent>, Error>,
    ) -> Result<TokenObject, Error> {
        loop {
            let (tokens, head) = self.fold_tokens().await?;
            let tokens: Vec<_> = tokens.into_iter().map(|(token, _)| token).collect();
            let Some(event) = decide(&tokens)? else { break };
            let event = NewEvent {
                time: clock::now(),
                actor: actor.clone(),
                cause: None,
                payload: event.encode()?,
            };
            if self.commit_unless_overtaken(vec![Append::new(stream(), head, vec![event])]).await? {
                break;
            }
        }
        let token = self.tokens().await?.into_iter().find(|token| token.name == name);
        token.ok_or_else(|| Error::NotFound(format!("no token is named `{name}`")))
    }

    /// A stream that is damaged or not understood might hide a revocation, so it lets nobody in.
    async fn fold_tokens(&self) -> Result<(Vec<(TokenObject, Digest)>, Head), Error> {
        let unreadable = |why: String| {
            StoreError::Corrupt(format!("the stream of tokens cannot be trusted: {why}"))
        };
        let read = self.store.read(&stream()).await?;
        if let Some(damage) = read.damage {
            return Err(unreadable(damage.reason).into());
        }
        let mut tokens: Vec<(TokenObject, Digest)> = vec![];
        for stored in read.events {
            match ServiceEvent::decode(&stored.payload)
                .map_err(|error| unreadable(error.to_string()))?
            {
                ServiceEvent::TokenCreated { facts: TokenCreated { name, role, digest } } => {
                    tokens.push((
                        TokenObject {
                            name,
                            role,
                            created_at: stored.time,
                            revoked_at: None,
                            token: None,
                        },
                        digest,
                    ));
                }
                ServiceEvent::TokenRevoked { facts } => {
                    tokens
                        .iter_mut()
                        .filter(|(token, _)| token.name == facts.name)
                        .for_each(|(token, _)| token.revoked_at = Some(stored.time));
                }
                _ => {}
            }
        }
        Ok((tokens, read.tenure.map(|tenure| tenure.head).unwrap_or_default()))
    }
}
