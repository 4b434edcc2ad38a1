//! What people have allowed all the runs of a project: one stream of grants and revocations.

use kiroku_schemas::envelope::{Actor, EventRef, NewEvent};
use kiroku_schemas::events::{AccessRevoked, NoFacts, ProjectGrant, ServiceEvent};
use kiroku_schemas::grants::GrantObject;
use kiroku_schemas::{StreamId, Version};
use kiroku_store::{Append, Head, StoreError};

use super::Log;
use crate::{Error, clock};

fn stream() -> StreamId {
    StreamId("access".to_owned())
}

#[derive(Default)]
struct Grants {
    head: Head,
    held: Vec<GrantObject>,
    revoked: Vec<GrantObject>,
}

impl Log {
    /// Those that hold, oldest first.
    pub async fn project_grants(&self) -> Result<Vec<GrantObject>, Error> {
        Ok(self.fold_grants().await?.held)
    }

    /// Those that have not been granted again.
    pub(super) async fn revoked_grants(&self) -> Result<Vec<GrantObject>, Error> {
        Ok(self.fold_grants().await?.revoked)
    }

    /// A stream that is damaged or not understood might hide a revocation, so it grants nothing.
    async fn fold_grants(&self) -> Result<Grants, Error> {
        let unreadable = |why: String| {
            StoreError::Corrupt(format!("the stream of projects' grants cannot be trusted: {why}"))
        };
        let Grants { mut head, mut held, mut revoked } = Grants::default();
        let read = self.store.read_since(&stream(), head).await?;
        if let Some(damage) = read.damage {
            return Err(unreadable(damage.reason).into());
        }
        for stored in read.events {
            match ServiceEvent::decode(&stored.payload).map_err(|it| unreadable(it.to_string()))? {
                ServiceEvent::AccessGranted {
                    content: Some(ProjectGrant { project, grant, approved_by }),
                    ..
                } => {
                    let (id, granted_by, granted_at) = (stored.version.0, approved_by, stored.time);
                    revoked.retain(|it| it.project != project || it.grant != grant);
                    held.push(GrantObject { id, project, grant, granted_by, granted_at });
                }
                ServiceEvent::AccessRevoked { facts } => {
                    revoked.extend(held.extract_if(.., |it| it.id == facts.granted.0))
                }
                _ => {}
            }
            head = Head { version: stored.version, hash: stored.hash };
        }
        Ok(Grants { head, held, revoked })
    }

    /// Unless the project has it. `answer` is the event in which a person has said so.
    pub(crate) async fn grant_to_project(
        &self,
        new: ProjectGrant,
        answer: EventRef,
    ) -> Result<(), Error> {
        let decide = |all: &[GrantObject]| {
            let is_news = !all.iter().any(|it| it.project == new.project && it.grant == new.grant);
            is_news.then(|| ServiceEvent::AccessGranted {
                facts: NoFacts {},
                content: Some(new.clone()),
            })
        };
        self.change_grants(Actor::Engine, Some(answer), decide).await
    }

    pub async fn revoke_grant(&self, id: u32, actor: Actor) -> Result<(), Error> {
        let revoked = ServiceEvent::AccessRevoked { facts: AccessRevoked { granted: Version(id) } };
        self.change_grants(actor, None, |all| {
            all.iter().any(|it| it.id == id).then(|| revoked.clone())
        })
        .await
    }

    /// Decides again for as long as others get in first.
    async fn change_grants(
        &self,
        actor: Actor,
        cause: Option<EventRef>,
        decide: impl Fn(&[GrantObject]) -> Option<ServiceEvent>,
    ) -> Result<(), Error> {
        loop {
            let Grants { head, held, .. } = self.fold_grants().await?;
            let Some(event) = decide(&held) else { return Ok(()) };
            let (time, actor, cause) = (clock::now(), actor.clone(), cause.clone());
            let event = NewEvent { time, actor, cause, payload: event.encode()? };
            if self.commit_unless_overtaken(vec![Append::new(stream(), head, vec![event])]).await? {
                return Ok(());
            }
        }
    }
}
