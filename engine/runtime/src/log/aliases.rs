//! Facts can never be erased, so they name a chat's user, and their chats, by random aliases.

use std::collections::BTreeSet;

use kiroku_schemas::access::Scope;
use kiroku_schemas::chat::{Address, Platform};
use kiroku_schemas::{Digest, UserId};
use kiroku_store::RunFilter;

use super::chats::{PREFIX, pairing_stream};
use crate::{Error, Log};

/// An alias is its platform's name, this, and some hexadecimal digits.
const MARK: &str = ":~";
const DIGITS: usize = 24;

pub fn is_alias(id: &str) -> bool {
    id.contains(MARK)
}

fn platform_of(user: &UserId) -> Option<Platform> {
    Platform::named(user.0.split_once(':')?.0).filter(|_| !is_alias(&user.0))
}

impl Log {
    /// The id that the log has for a user whom people know by this one.
    pub async fn user_known_as(&self, user: UserId) -> Result<UserId, Error> {
        let alias = if platform_of(&user).is_some() {
            self.store.alias(&user.0, &user.0).await?
        } else {
            None
        };
        Ok(alias.map_or(user, UserId))
    }

    /// The same, for a user whom the log is about to name.
    pub async fn enrol(&self, user: &UserId) -> Result<UserId, Error> {
        self.alias(user, user.0.clone()).await.map(UserId)
    }

    /// Of the user's own id, or of one of their chats'. It is made at its first use.
    pub async fn alias(&self, user: &UserId, name: String) -> Result<String, Error> {
        let Some(platform) = platform_of(user) else { return Ok(name) };
        loop {
            if let Some(alias) = self.store.alias(&user.0, &name).await? {
                return Ok(alias);
            } else if self.has_in_clear(user).await? {
                return Ok(name);
            }
            let mut random = Digest::default();
            getrandom::fill(&mut random.0).map_err(|error| Error::Bug(error.to_string()))?;
            self.store
                .add_alias(&user.0, &name, &format!("{platform}{MARK}{random:.DIGITS$}"))
                .await?;
        }
    }

    /// The first release wrote the platforms' ids themselves. Such a user keeps theirs, and all that goes with it.
    async fn has_in_clear(&self, user: &UserId) -> Result<bool, Error> {
        let (whose, (platform, id)) =
            (Scope::User(Some(user.clone())), user.0.split_once(':').unwrap_or_default());
        let sender = format!(":{}", id.replace('%', "%25").replace(':', "%3a"));
        Ok(!self.memory_summaries(&whose).await?.is_empty()
            || !self.store.runs(&RunFilter { whose, ..RunFilter::default() }, 1).await?.is_empty()
            || self.store.stream_state(&pairing_stream(user)).await?.is_some()
            || self
                .store
                .streams_beginning(&format!("{PREFIX}{platform}:"))
                .await?
                .iter()
                .any(|it| it.0.ends_with(&sender)))
    }

    /// By the platform's id, as settings and plugins know them.
    pub async fn real_user(&self, user: Option<UserId>) -> Result<Option<UserId>, Error> {
        match &user {
            Some(alias) if is_alias(&alias.0) => {
                Ok(self.store.name_behind(&alias.0).await?.map(UserId).or(user))
            }
            _ => Ok(user),
        }
    }

    pub async fn hide_address(&self, user: &UserId, address: &Address) -> Result<Address, Error> {
        self.alias(user, address.to_string())
            .await?
            .parse()
            .map_err(|why: &str| Error::Bug(why.to_owned()))
    }

    pub async fn real_address(&self, address: Address) -> Result<Address, Error> {
        Ok(self
            .store
            .name_behind(&address.to_string())
            .await?
            .and_then(|it| it.parse().ok())
            .unwrap_or(address))
    }

    /// The JSON with each alias in it replaced by what it stands for; `None` if it has none.
    pub async fn with_real_names(&self, json: &str) -> Result<Option<String>, Error> {
        let alias_at = |(at, _): (usize, &str)| {
            let (before, rest) = json.split_at_checked(at)?;
            let platform =
                Platform::ALL.into_iter().find(|it| before.ends_with(&it.to_string()))?;
            Some(format!("{platform}{}", rest.get(..MARK.len() + DIGITS)?))
        };
        let mut revealed = None::<String>;
        for alias in json.match_indices(MARK).filter_map(alias_at).collect::<BTreeSet<_>>() {
            if let Some(name) = self.store.name_behind(&alias).await? {
                let quoted = serde_json::to_string(&name)?;
                let escaped = quoted.get(1..quoted.len() - 1).unwrap_or_default();
                revealed = Some(revealed.as_deref().unwrap_or(json).replace(&alias, escaped));
            }
        }
        Ok(revealed)
    }
}
