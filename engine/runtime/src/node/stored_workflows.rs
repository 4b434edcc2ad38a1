//! Storing workflows under a name.

use kiroku_schemas::access::Principal;
use kiroku_schemas::events::{NoFacts, WorkflowEvent};
use kiroku_schemas::requests::WorkflowSource;
use kiroku_schemas::schedule::name_of;
use kiroku_schemas::text::clip;
use kiroku_schemas::workflow::{
    NewWorkflow, StoredWorkflow, WorkflowAdded, WorkflowFiles, as_stored_name,
};

use super::Node;
use crate::log::workflows::{KeptWorkflow, append, id_within, stream};
use crate::{Error, workflow};

/// Of one team. Each is looked at when another ends.
const MAX_WORKFLOWS: usize = 1000;

impl KeptWorkflow {
    pub fn describe(&self) -> StoredWorkflow {
        let workflow = workflow::outline_of(&self.files);
        StoredWorkflow {
            id: self.id.clone(),
            name: name_of(&self.id).to_owned(),
            team: self.team(),
            revision: self.revision,
            description: workflow.description,
            after: self.after.clone(),
            inputs: workflow.inputs.into_iter().map(|(name, it)| (name, it.0)).collect(),
            added_by: self.added_by.clone(),
            added_at: self.added_at,
            source: None,
            warnings: vec![],
        }
    }
}

impl Node {
    /// Also returns whether that is a new revision. The same files again make none.
    pub async fn add_workflow(
        &self,
        new: NewWorkflow,
        by: &Principal,
    ) -> Result<(StoredWorkflow, bool), Error> {
        let (engine, log) = (&self.engine, self.log());
        let found = engine.find_workflow(&new.workflow, by.team.as_ref()).await?;
        let (mut warnings, definition, team) =
            (found.require_sound()?, &found.loaded.definition, found.team.as_ref());
        engine.require_steps_allowed(team, definition)?;
        let name = new.name.unwrap_or_else(|| definition.workflow.name.clone());
        if as_stored_name(&name) != Some((name_of(&name), None)) {
            return Err(Error::Invalid(format!(
                "`{}` cannot name a stored workflow; give it a name of up to 64 letters, digits, `-`, `_` and `.`, unlike a file's",
                clip(&name, 80)
            )));
        }
        let files = match new.workflow {
            WorkflowSource::Text(name) if as_stored_name(&name).is_some() => {
                log.find_workflow(by.team.as_ref(), &name).await?.files
            }
            WorkflowSource::Text(text) => {
                WorkflowFiles { main: name.clone(), files: [(name.clone(), text)].into() }
            }
            WorkflowSource::Files { main, files } => WorkflowFiles { main, files },
            WorkflowSource::Path(path) => workflow::read_workflow_files(&path)?,
        };
        // Also one that no step runs would be recorded.
        if let Some((path, _)) =
            files.files.iter().find(|(_, text)| self.config().masker().finds_secret(text))
        {
            return Err(Error::Invalid(format!(
                "the file {} holds a secret, and would be recorded",
                clip(path, 200)
            )));
        }
        let (id, vouched) = (id_within(team, &name), by.vouches());
        let after = definition.workflow.after.as_ref().map(|it| it.workflow.clone());
        if let Some(other) = &after
            && log.kept_workflow(&id_within(team, other), None).await?.is_none()
        {
            warnings.push(format!(
                "it is to start after the workflow {other}, and none of that name is stored yet"
            ));
        }
        loop {
            let head = log.store.head(&stream(&id)).await?;
            let old = log.kept_workflow(&id, None).await.ok().flatten();
            if let Some(same) =
                old.as_ref().filter(|it| it.files == files && (it.is_vouched || !vouched))
            {
                return Ok((StoredWorkflow { warnings, ..same.describe() }, false));
            } else if old.is_none()
                && log
                    .kept_workflows(team)
                    .await?
                    .iter()
                    .filter(|it| it.team().as_ref() == team)
                    .count()
                    >= MAX_WORKFLOWS
            {
                return Err(Error::Conflict(format!(
                    "a team stores at most {MAX_WORKFLOWS} workflows; remove one first"
                )));
            }
            let event = WorkflowEvent::Added {
                facts: WorkflowAdded { vouched, after: after.clone() },
                content: Some(files.clone()),
            };
            if log.commit_unless_overtaken(vec![append(&id, head, &event, &by.actor)?]).await? {
                let added =
                    log.find_workflow(None, &format!("{id}@{}", head.version.next())).await?;
                return Ok((StoredWorkflow { warnings, ..added.describe() }, true));
            }
        }
    }

    /// Its runs go on, and its revisions stay.
    pub async fn remove_workflow(
        &self,
        name: &str,
        by: &Principal,
    ) -> Result<StoredWorkflow, Error> {
        let log = self.log();
        if name.contains('@') {
            return Err(Error::Invalid(
                "a revision cannot be removed; to go back to an earlier one, add that again"
                    .to_owned(),
            ));
        }
        loop {
            let kept = log.find_workflow(by.team.as_ref(), name).await?;
            let (head, event) = (
                log.store.head(&stream(&kept.id)).await?,
                WorkflowEvent::Removed { facts: NoFacts {} },
            );
            if log.commit_unless_overtaken(vec![append(&kept.id, head, &event, &by.actor)?]).await?
            {
                return Ok(kept.describe());
            }
        }
    }
}
