//! Who may talk. Of a stranger, nothing is kept but a request to be paired.

use std::time::Duration;

use kiroku_runtime::log::chats::{append, pairing_stream};
use kiroku_runtime::log::deliveries;
use kiroku_runtime::{Error, clock};
use kiroku_schemas::chat::{Address, Inbound, PairingObject, Rank};
use kiroku_schemas::delivery::{Destination, Topic};
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{NoFacts, PairingCode, PairingEvent, PairingRequested};
use kiroku_schemas::text::clip;
use kiroku_schemas::{ChatId, Timestamp, UserId};
use kiroku_store::Append;

use crate::actions::Actions;

const LIFETIME: Duration = Duration::from_secs(3600);
/// Those that one platform gives out within a lifetime.
const MAX_CODES: usize = 10;
/// None of them looks like another.
const ALPHABET: &str = "ABCDEFGHJKLMNPQRSTUVWXYZ23456789";

/// What puts a reply that is no run's in the outbox.
pub(super) fn reply(
    user: &UserId,
    chat: Option<&ChatId>,
    to: &Address,
    text: String,
) -> Result<Append, Error> {
    let topic = Topic { user: Some(user.clone()), ..Topic::default() };
    Ok(deliveries::enqueue(
        topic,
        text,
        (&Destination::Chat(to.clone()), Some(chat.map_or(&user.0, |it| &it.0))),
        None,
        clock::now(),
    )?
    .1)
}

impl Actions {
    /// `None` for a stranger.
    pub(crate) async fn rank_of(&self, user: &UserId) -> Result<Option<Rank>, Error> {
        match self.config().settings.gateway.rank_of(user) {
            None => Ok(self
                .log()
                .pairing(&self.log().user_known_as(user.clone()).await?)
                .await?
                .is_paired
                .then_some(Rank::Guest)),
            listed => Ok(listed),
        }
    }

    /// A stranger hears nothing more while their code holds.
    pub(super) async fn offer_pairing(&self, message: &Inbound) -> Result<(), Error> {
        let (user, platform, now) = (
            self.log().user_known_as(message.user()).await?,
            message.address.platform,
            clock::now(),
        );
        let pairing = self.log().pairing(&user).await?;
        let given =
            self.log().store.bookmark(&format!("{platform}:codes")).await?.unwrap_or_default();
        let mut given: Vec<Timestamp> = serde_json::from_str(&given).unwrap_or_default();
        given.retain(|time| now.since(*time) < LIFETIME);
        if given.len() >= MAX_CODES || pairing.describe(user.clone()).expires_at.is_some() {
            return Ok(());
        }
        given.push(now);
        let user = self.log().enrol(&message.user()).await?;
        self.log()
            .store
            .set_bookmark(&format!("{platform}:codes"), Some(&serde_json::to_string(&given)?))
            .await?;

        let mut random = [0_u8; 8];
        getrandom::fill(&mut random).map_err(|error| Error::Bug(error.to_string()))?;
        let code: String = random
            .iter()
            .filter_map(|byte| ALPHABET.chars().nth(usize::from(*byte) % ALPHABET.len()))
            .collect();
        let text = format!(
            "I do not know you yet. Your id is `{}`. To let you in, my owner runs this within an hour:\n\n`kiroku gateway pair {code}`",
            message.sender
        );
        let event = PairingEvent::Requested {
            facts: PairingRequested {
                address: self.log().hide_address(&message.user(), &message.address).await?,
                expires_at: now.plus(LIFETIME),
            },
            content: Some(PairingCode { code, name: message.names.user.clone() }),
        };
        let request = append(
            pairing_stream(&user),
            pairing.head,
            vec![event.encode()?],
            &Actor::Remote(user.clone()),
        );
        self.log()
            .commit_unless_overtaken(vec![request, reply(&user, None, &message.address, text)?])
            .await
            .map(drop)
    }

    pub(crate) async fn pair(&self, code: &str, actor: &Actor) -> Result<PairingObject, Error> {
        let (log, code) = (self.log(), code.trim().to_uppercase());
        for waiting in log.pairings().await?.into_iter().filter(|it| it.expires_at.is_some()) {
            let (user, pairing) = (&waiting.user, log.pairing(&waiting.user).await?);
            let Some((_, address, _)) = pairing.code.filter(|(own, ..)| *own == code) else {
                continue;
            };
            let confirmed = append(
                pairing_stream(user),
                pairing.head,
                vec![PairingEvent::Confirmed { facts: NoFacts {} }.encode()?],
                actor,
            );
            let welcome = reply(
                user,
                None,
                &log.real_address(address).await?,
                "You are paired. Send your message again.".to_owned(),
            )?;
            log.store.commit(vec![confirmed, welcome]).await?;
            return Ok(PairingObject { paired: true, expires_at: None, ..waiting });
        }
        Err(Error::NotFound(format!(
            "no one waits with the code `{}`; a code holds for an hour, and after that a message brings a new one",
            clip(&code, 20)
        )))
    }

    pub(crate) async fn unpair(
        &self,
        user: &UserId,
        actor: &Actor,
    ) -> Result<PairingObject, Error> {
        let known = self.log().pairings().await?.into_iter().find(|it| it.user == *user).ok_or_else(|| {
            Error::NotFound(format!("`{}` is not paired; `kiroku gateway users` lists who is, and `allow` in the settings has the others", clip(&user.0, 80)))
        })?;
        let real = self.log().real_user(Some(user.clone())).await?;
        let is_listed =
            real.is_some_and(|it| self.config().settings.gateway.rank_of(&it).is_some());
        // First, since only one who is paired can be asked for again.
        let paused_schedules = match is_listed {
            true => vec![],
            false => self.log().pause_schedules_of(std::slice::from_ref(user), actor).await?,
        };
        let (head, event) =
            (self.log().pairing(user).await?.head, PairingEvent::Revoked { facts: NoFacts {} });
        self.log()
            .store
            .commit(vec![append(pairing_stream(user), head, vec![event.encode()?], actor)])
            .await?;
        Ok(PairingObject { paired: false, expires_at: None, paused_schedules, ..known })
    }
}
