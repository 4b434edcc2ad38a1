//! The streams of stored workflows. Each revision is one event, and the newest event says how a workflow stands.

use kiroku_schemas::access::Owner;
use kiroku_schemas::envelope::{Actor, NewEvent};
use kiroku_schemas::events::WorkflowEvent;
use kiroku_schemas::schedule::{id_for, name_of};
use kiroku_schemas::text::clip;
use kiroku_schemas::workflow::{WorkflowFiles, as_stored_name};
use kiroku_schemas::{StreamId, TeamId, Timestamp, Version};
use kiroku_store::{Append, Head};

use crate::{Error, Log, clock};

pub(crate) const PREFIX: &str = "workflow:";

/// One revision, as the log has it.
pub struct KeptWorkflow {
    pub id: String,
    pub revision: Version,
    pub files: WorkflowFiles,
    pub is_vouched: bool,
    pub after: Option<String>,
    pub added_by: String,
    pub added_at: Timestamp,
}

impl KeptWorkflow {
    pub fn team(&self) -> Option<TeamId> {
        self.id.split_once('/').map(|(team, _)| TeamId(team.to_owned()))
    }
}

pub(crate) fn stream(id: &str) -> StreamId {
    StreamId(format!("{PREFIX}{id}"))
}

/// A team reaches only its own, with or without its name before theirs.
pub(crate) fn id_within(team: Option<&TeamId>, name: &str) -> String {
    let own = team.and_then(|team| name.strip_prefix(&team.0)?.strip_prefix('/'));
    id_for(&Owner { user: None, team: team.cloned() }, own.unwrap_or(name))
}

pub(crate) fn append(
    id: &str,
    head: Head,
    event: &WorkflowEvent,
    actor: &Actor,
) -> Result<Append, Error> {
    let event = NewEvent {
        time: clock::now(),
        actor: actor.clone(),
        cause: None,
        payload: event.encode()?,
    };
    Ok(Append::new(stream(id), head, vec![event]))
}

impl Log {
    /// The newest by default, unless it has been removed.
    pub(crate) async fn kept_workflow(
        &self,
        id: &str,
        revision: Option<Version>,
    ) -> Result<Option<KeptWorkflow>, Error> {
        let newest = self.store.head(&stream(id)).await?.version;
        let Some(revision) =
            Some(revision.unwrap_or(newest)).filter(|it| (Version(1)..=newest).contains(it))
        else {
            return Ok(None);
        };
        let unreadable = |why: String| {
            Error::Conflict(format!(
                "revision {revision} of the workflow {id} cannot be read: {why}; add it again"
            ))
        };
        let stored = self
            .store
            .read_checked(&stream(id), revision)
            .await?
            .ok_or_else(|| unreadable("it is damaged".to_owned()))?;
        Ok(
            match WorkflowEvent::decode(&stored.payload)
                .map_err(|why| unreadable(why.to_string()))?
            {
                WorkflowEvent::Added { facts, content: Some(files) } => Some(KeptWorkflow {
                    id: id.to_owned(),
                    revision,
                    files,
                    is_vouched: facts.vouched,
                    after: facts.after,
                    added_by: stored.actor,
                    added_at: stored.time,
                }),
                _ => None,
            },
        )
    }

    /// Takes a name as a user writes it.
    pub async fn find_workflow(
        &self,
        team: Option<&TeamId>,
        name: &str,
    ) -> Result<KeptWorkflow, Error> {
        if let Some((id, revision)) = as_stored_name(name)
            && let Some(kept) = self.kept_workflow(&id_within(team, id), revision).await?
        {
            return Ok(kept);
        }
        if let Some((id, Some(_))) = as_stored_name(name)
            && self.kept_workflow(&id_within(team, id), None).await?.is_some()
        {
            return Err(Error::NotFound(format!(
                "there is no revision {name}; `kiroku workflow history {id}` lists them"
            )));
        }
        let all = self.kept_workflows(team).await?;
        let names = all.iter().map(|it| if team.is_some() { name_of(&it.id) } else { &it.id });
        let hint = match all.is_empty() {
            true => "`kiroku workflow add FILE` stores one".to_owned(),
            false => kiroku_config::suggest(name, names),
        };
        Err(Error::NotFound(format!(
            "there is no stored workflow `{}`; {}",
            clip(name, 140),
            clip(&hint, 300)
        )))
    }

    /// The newest revisions, by id: a team's, or else everyone's. One that cannot be read hides no other.
    pub async fn kept_workflows(&self, team: Option<&TeamId>) -> Result<Vec<KeptWorkflow>, Error> {
        let mut all = vec![];
        for StreamId(name) in self.store.streams_beginning(&stream(&id_within(team, "")).0).await? {
            match self.kept_workflow(name.strip_prefix(PREFIX).unwrap_or_default(), None).await {
                Err(Error::Conflict(why)) => tracing::warn!(why, "a workflow is passed over"),
                kept => all.extend(kept?),
            }
        }
        Ok(all)
    }

    /// Newest first.
    pub async fn workflow_revisions(
        &self,
        newest: &KeptWorkflow,
        limit: u32,
    ) -> Result<Vec<KeptWorkflow>, Error> {
        let mut all = vec![];
        for revision in (1..=newest.revision.0).rev().take(limit as usize) {
            all.extend(self.kept_workflow(&newest.id, Some(Version(revision))).await?);
        }
        Ok(all)
    }
}
