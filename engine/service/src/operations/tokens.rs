//! Making and revoking tokens, and finding whose one is.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use kiroku_api::Tokens;
use kiroku_api::wire::Made;
use kiroku_schemas::access::{ADMIN_TOKEN, Action, Principal, Role};
use kiroku_schemas::api::TokenObject;
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{ServiceEvent, TokenCreated, TokenRevoked};
use kiroku_schemas::requests::NewToken;
use kiroku_schemas::text::clip;
use kiroku_schemas::{Digest, Timestamp, is_plain_name};

use crate::service::now;
use crate::{Error, ErrorCode, Host, Result, Service};

/// A token's use is recorded at most this often by each server.
const USE_PAUSE: Duration = Duration::from_secs(60);

/// As this process has last recorded them, by name.
#[derive(Default)]
pub(crate) struct LastUses(Mutex<HashMap<String, Timestamp>>);

impl LastUses {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Timestamp>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn bookmark_of(name: &str) -> String {
    format!("token-used:{name}")
}

fn valid(token: Option<&TokenObject>) -> Result<TokenObject> {
    let refusal = |why: String| {
        Error::new(ErrorCode::Unauthenticated, why)
            .hint("an admin makes a new one with `kiroku tokens create`")
    };
    match token.filter(|it| it.revoked_at.is_none()) {
        None => Err(refusal("the token is unknown, or has been revoked".to_owned())),
        Some(TokenObject { expires_at: Some(end), .. }) if *end <= now() => {
            Err(refusal(format!("the token has expired, at {end}")))
        }
        Some(token) => Ok(token.clone()),
    }
}

impl Host {
    pub async fn authenticate(&self, secret: &str) -> Result<Principal> {
        // Comparing digests takes no longer for a better guess at the token.
        let digest = Digest::of(secret.as_bytes());
        let principal = if self
            .config
            .admin_token()
            .is_some_and(|it| Digest::of(it.trim().as_bytes()) == digest)
        {
            Principal::new(Actor::Token(ADMIN_TOKEN.to_owned()), Role::Admin)
        } else if self.node().await?.is_restored() {
            let why = "the log is from a backup, and takes only the home's own admin token until it is unpaused";
            return Err(Error::new(ErrorCode::Unavailable, why));
        } else {
            let TokenObject { name, role, team, expires_at, .. } =
                valid(self.log.tokens().await?.with_digest(digest))?;
            self.record_use(&name);
            Principal { team, expires_at, ..Principal::new(Actor::Token(name), role) }
        };
        Ok(Principal { is_agent: self.actions().await?.is_granted_to_agents(secret), ..principal })
    }

    /// For what outlasts a request.
    pub(crate) async fn require_valid(&self, principal: &Principal) -> Result<()> {
        match &principal.actor {
            Actor::Token(name) if name != ADMIN_TOKEN => {
                valid(self.log.tokens().await?.named(name)).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// No request waits for it, or fails with it.
    fn record_use(&self, name: &str) {
        let (now, mut uses) = (now(), self.last_uses.lock());
        if uses.get(name).is_none_or(|last| now.since(*last) >= USE_PAUSE) {
            uses.insert(name.to_owned(), now);
            let (store, bookmark) = (self.log.store.clone(), bookmark_of(name));
            tokio::spawn(
                async move { store.set_bookmark(&bookmark, Some(&now.0.to_string())).await },
            );
        }
    }
}

#[async_trait]
impl Tokens for Service {
    async fn list_tokens(&self) -> Result<Vec<TokenObject>> {
        let own: Vec<_> = self
            .log()
            .tokens()
            .await?
            .all()
            .iter()
            .filter(|it| self.manages(it))
            .cloned()
            .collect();
        let mut all = vec![];
        for token in own {
            all.push(self.with_last_use(token).await?);
        }
        Ok(all)
    }

    async fn create_token(
        &self,
        NewToken { name, role, team, expires }: NewToken,
    ) -> Result<Made<TokenObject>> {
        let by = &self.principal;
        self.require_if(role == Role::Admin, Action::Approve, "make a token that can approve")?;
        self.require_if(
            team.is_some() && team != by.team,
            Action::Administer,
            "make a token for another team",
        )?;
        let team = team.or(by.team.clone());
        if !is_plain_name(&name) || team.as_ref().is_some_and(|it| !is_plain_name(&it.0)) {
            return Err(Error::invalid(
                "a token's name, and a team's, is up to 64 letters, digits, `-`, `_` and `.`",
            ));
        } else if role == Role::Metrics && team.is_some() {
            return Err(Error::invalid(
                "the metrics are those of the whole server, so the role `metrics` takes no team",
            ));
        } else if expires.is_some_and(|it| it.0.is_zero()) {
            return Err(Error::invalid(
                "it would expire at once; give a length such as 30d, or none",
            ));
        }
        // A team's own admin has not chosen its name, and is not to learn the others'.
        let teams = &self.host.config.settings.teams;
        let unknown = team
            .as_ref()
            .filter(|it| by.team.is_none() && !teams.is_empty() && !teams.contains_key(&it.0));
        let warning = unknown.map(|team| {
            let nearest = kiroku_config::suggest(&team.0, teams.keys().map(String::as_str));
            format!("the settings have no [teams.{team}], so that team has the server's defaults; {nearest}")
        });
        // Or a token could outlive itself.
        let expires_at = expires.map(|it| now().plus(it.0)).into_iter().chain(by.expires_at).min();
        let secret = kiroku_config::new_token()?;
        let facts = TokenCreated {
            name: name.clone(),
            role,
            team,
            expires_at,
            digest: Digest::of(secret.as_bytes()),
        };
        let taken = || {
            kiroku_runtime::Error::Conflict(format!("the name `{name}` is taken; choose another"))
        };
        self.log()
            .change_tokens(&by.actor, |tokens| {
                match tokens.named(&name).is_some() || name == ADMIN_TOKEN {
                    // A name is never used again, so that it names one actor in the log.
                    true => Err(taken()),
                    false => Ok(vec![ServiceEvent::TokenCreated { facts: facts.clone() }]),
                }
            })
            .await?;
        Ok(Made {
            value: TokenObject { token: Some(secret), warning, ..self.token(&name).await? },
            is_new: true,
        })
    }

    async fn revoke_token(&self, name: String) -> Result<TokenObject> {
        self.token(&name).await?;
        let event = |it: &TokenObject| ServiceEvent::TokenRevoked {
            facts: TokenRevoked { name: it.name.clone() },
        };
        // Or whoever has stolen one could keep a way in.
        self.log()
            .change_tokens(&self.principal.actor, |tokens| {
                Ok(tokens
                    .with_descendants(&name)
                    .filter(|it| it.revoked_at.is_none())
                    .map(event)
                    .collect())
            })
            .await?;
        let user = |it: &TokenObject| Actor::Token(it.name.clone()).user();
        let users: Vec<_> =
            self.log().tokens().await?.with_descendants(&name).filter_map(user).collect();
        let paused_schedules = self.log().pause_schedules_of(&users, &self.principal.actor).await?;
        Ok(TokenObject { paused_schedules, ..self.token(&name).await? })
    }
}

impl Service {
    fn manages(&self, token: &TokenObject) -> bool {
        self.principal.team.is_none() || self.principal.team == token.team
    }

    async fn token(&self, name: &str) -> Result<TokenObject> {
        let token = self.log().tokens().await?.named(name).filter(|it| self.manages(it)).cloned();
        self.with_last_use(
            token.ok_or_else(|| {
                Error::not_found(format!("no token is named `{}`", clip(name, 80)))
            })?,
        )
        .await
    }

    async fn with_last_use(&self, token: TokenObject) -> Result<TokenObject> {
        let recorded = self.log().store.bookmark(&bookmark_of(&token.name)).await?;
        let recorded = recorded.and_then(|it| it.parse().ok()).map(Timestamp);
        let here = self.host.last_uses.lock().get(&token.name).copied();
        Ok(TokenObject { last_used_at: recorded.max(here), ..token })
    }
}
