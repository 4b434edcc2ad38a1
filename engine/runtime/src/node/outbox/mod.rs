//! Sends what the outbox holds.

mod file;
mod posts;
mod webhook;

use std::path::Path;

use kiroku_core::deliveries::{ATTEMPT_TIMEOUT, Delivery};
use kiroku_schemas::chat::Address;
use kiroku_schemas::delivery::SendFailure;
use kiroku_schemas::delivery::{DeliveryContent, DeliveryObject, DeliveryStatus, Destination};
use kiroku_schemas::model::VariableName;
use kiroku_schemas::text::clip;
use kiroku_schemas::{RunId, Version};
use kiroku_store::StoreError;

pub use self::posts::Post;
use super::{Engine, Node};
use crate::Error;
use crate::log::deliveries::Subject;

const MAX_DESTINATIONS: usize = 10;
const DEFAULT_SECRET_ENV: &str = "KIROKU_WEBHOOK_SECRET";

impl Node {
    /// Makes the first attempt at each of the run's deliveries that this machine can make, and
    /// returns how the newest to each destination stands. Further attempts are a server's.
    pub async fn deliver_now(&self, run: RunId) -> Result<Vec<DeliveryObject>, Error> {
        let subject = Subject::Run(run);
        for delivery in self.log().deliveries(&subject).await? {
            let is_in_reach = match &delivery.to {
                Some(Destination::File { machine, .. }) => {
                    self.engine.stands_in_for(machine).await?
                }
                Some(Destination::Webhook { .. }) => true,
                Some(Destination::Chat(_)) | None => false,
            };
            if is_in_reach {
                self.engine.attempt_delivery(&delivery.id, Version(1)).await?;
            }
        }
        let mut newest: Vec<DeliveryObject> = vec![];
        for delivery in self.log().deliveries(&subject).await? {
            newest.retain(|it| it.to != delivery.to);
            newest.push(delivery);
        }
        Ok(newest)
    }
}

impl Engine {
    pub(super) fn destinations(
        &self,
        written: &[String],
        secret_env: Option<&VariableName>,
    ) -> Result<Vec<Destination>, Error> {
        if written.len() > MAX_DESTINATIONS {
            return Err(Error::Invalid(format!(
                "a result goes to at most {MAX_DESTINATIONS} destinations"
            )));
        }
        written.iter().map(|it| self.destination(it, secret_env)).collect()
    }

    /// Its page in the console, or else the command that shows it.
    pub(super) fn link_to(&self, run: RunId) -> String {
        let settings = &self.config.settings.server;
        let scheme = if settings.tls_certificate.is_some() { "https" } else { "http" };
        let own = self
            .address
            .get()
            .filter(|it| !it.ip().is_unspecified())
            .map(|it| format!("{scheme}://{it}"));
        match settings.url.as_ref().map(|it| it.as_str().trim_end_matches('/').to_owned()).or(own) {
            Some(url) => format!("{url}/#/runs/{run}"),
            None => format!("`kiroku show {}`.", run.short()),
        }
    }

    /// A webhook's URL, a chat's address, or a file's absolute path.
    pub fn destination(
        &self,
        written: &str,
        secret_env: Option<&VariableName>,
    ) -> Result<Destination, Error> {
        let unfit = |why: String| {
            Error::Invalid(format!(
                "cannot deliver to `{}`: {why}",
                clip(&self.config.masker().mask(written), 200)
            ))
        };
        if self.config.masker().finds_secret(written) {
            Err(unfit("it holds a secret, and would be recorded in the log".to_owned()))
        } else if let Ok(address) = written.parse::<Address>() {
            let absent = || unfit(format!("the settings have no [gateway.{}]", address.platform));
            self.config.settings.gateway.platform(address.platform).ok_or_else(absent)?;
            Ok(Destination::Chat(address))
        } else if written.contains("://") {
            let usual = || {
                VariableName::try_from(DEFAULT_SECRET_ENV.to_owned())
                    .map_err(|why| Error::Bug(why.to_owned()))
            };
            let secret_env = secret_env.cloned().map_or_else(usual, Ok)?;
            let url = webhook::check_url(written).map_err(unfit)?;
            self.signing_key(&secret_env).map_err(unfit)?;
            Ok(Destination::Webhook { url: url.into(), secret_env })
        } else {
            let path = file::settle(Path::new(written), &self.home).map_err(unfit)?;
            Ok(Destination::File { machine: self.record.machine.clone(), path })
        }
    }

    pub fn signing_key(&self, name: &VariableName) -> Result<Vec<u8>, String> {
        self.refresh_tools();
        let variables = self.tooling.loaded().surroundings.variables.clone();
        let secret = variables.get(name.as_str()).ok_or_else(|| {
            format!("{name} is not set; put the secret that signs webhooks in the home's .env")
        })?;
        webhook::key_of(secret).map_err(|why| format!("{name} {why}"))
    }

    /// Does nothing if the delivery has moved on from the version at which it was seen to be due.
    pub(super) async fn attempt_delivery(&self, id: &str, seen: Version) -> Result<(), Error> {
        let (store, mut held) = (&self.log.store, self.log.held_delivery(id).await?);
        let Some(before) =
            held.state.clone().filter(|it| held.head.version == seen && it.due_at.is_some())
        else {
            return self.log.rebuild_delivery(id).await;
        };
        let now = store.now().await?;
        held.head = match store
            .commit(vec![held.append(before.attempt(self.record.id, now, true), None, now)?])
            .await
        {
            Err(StoreError::Conflict { .. }) => return Ok(()),
            heads => heads?.pop().unwrap_or_default(),
        };
        let Some((delivery, parcel)) =
            held.state.clone().filter(|it| it.status == DeliveryStatus::Sending).zip(before.parcel)
        else {
            return Ok(());
        };

        let late = || format!("there was no answer within {} s", ATTEMPT_TIMEOUT.as_secs()).into();
        let mut outcome = tokio::time::timeout(ATTEMPT_TIMEOUT, self.send(id, &delivery, parcel))
            .await
            .unwrap_or_else(|_| Err(late()));
        if let Err(SendFailure { why, .. }) = &mut outcome {
            *why = self.brief_error(why);
            tracing::warn!(
                delivery = id,
                schedule = delivery.topic.schedule,
                attempt = delivery.attempts,
                error = why,
                "a delivery has failed"
            );
        }
        let now = store.now().await?;
        self.log
            .commit_unless_overtaken(vec![held.append(delivery.settle(outcome, now), None, now)?])
            .await
            .map(drop)
    }

    async fn send(
        &self,
        id: &str,
        delivery: &Delivery,
        DeliveryContent { to, text }: DeliveryContent,
    ) -> Result<(), SendFailure> {
        #[cfg(test)]
        if let Some(world) = super::simulation::world() {
            return world.receive(id).await;
        }
        match to {
            Destination::Chat(_) => Err("only the gateway sends to chats".to_owned().into()),
            Destination::File { path, .. } => Ok(file::add(path, id, delivery, &text).await?),
            Destination::Webhook { url, secret_env } => {
                // A team must not reach the server's own network.
                let owner = match delivery.topic.run {
                    Some(run) => self.log.store.owner(run).await.map_err(|why| why.to_string())?,
                    None => None,
                };
                let is_teams = owner.is_some_and(|it| it.team.is_some())
                    || delivery.topic.schedule.as_ref().is_some_and(|it| it.contains('/'));
                let allow_private = is_teams.then_some(&self.config.settings.web.allow_private[..]);
                webhook::post(
                    (&url, allow_private),
                    &self.signing_key(&secret_env)?,
                    id,
                    delivery,
                    &text,
                )
                .await
            }
        }
    }
}
