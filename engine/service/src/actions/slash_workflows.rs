//! `/workflow`.

use std::collections::BTreeMap;
use std::time::Duration;

use kiroku_runtime::{Copies, Error, RunKind, RunOptions};
use kiroku_schemas::Digest;
use kiroku_schemas::access::{Action, Principal};
use kiroku_schemas::chat::Rank;
use kiroku_schemas::delivery::Destination;
use kiroku_schemas::requests::{NewRun, WorkflowSource};

use super::Actions;
use super::slash::Speaker;

const USAGE: &str =
    "`/workflow NAME INPUT=VALUE …` starts one. Put a value that has spaces in quotes.";

impl Actions {
    pub(super) async fn workflow_in_words(
        &self,
        rest: &str,
        speaker: &Speaker,
    ) -> Result<String, Error> {
        let by = &speaker.principal;
        if !speaker.chat.as_ref().map_or(by.may(Action::Manage), |(_, rank)| *rank != Rank::Guest) {
            return Ok("Only those who may approve calls can start workflows.".to_owned());
        }
        let words = shlex::split(&rest.replace(['“', '”'], "\"")).unwrap_or_default();
        let pair = |it: &String| {
            it.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()))
        };
        let asked = words
            .split_first()
            .and_then(|(name, rest)| Some((name, rest.iter().map(pair).collect::<Option<_>>()?)));
        // A chat is in no team, and so has no team's workflows.
        let Some((name, inputs)) =
            asked.filter(|(name, _)| speaker.chat.is_none() || !name.contains('/'))
        else {
            let mut all = self.log().kept_workflows(by.team.as_ref()).await?;
            all.retain(|it| speaker.chat.is_none() || it.team().is_none());
            let lines: String = all
                .iter()
                .map(|it| it.describe())
                .map(|it| {
                    let inputs: String =
                        it.inputs.keys().map(|name| format!(" {name}=…")).collect();
                    format!("- `{}{inputs}` {}\n", it.id, it.description.unwrap_or_default())
                })
                .collect();
            return Ok(if all.is_empty() {
                "No workflow is stored.".to_owned()
            } else {
                format!("{lines}\n{USAGE}")
            });
        };
        match self.start_workflow(name, inputs, speaker).await {
            Err(
                why @ (Error::Invalid(_)
                | Error::NotFound(_)
                | Error::Forbidden(_)
                | Error::Workflow(_)
                | Error::Config(_)),
            ) => Ok(format!("Nothing is started: {why}")),
            started => started,
        }
    }

    async fn start_workflow(
        &self,
        name: &str,
        inputs: BTreeMap<String, String>,
        speaker: &Speaker,
    ) -> Result<String, Error> {
        // What is typed here is never taken for YAML.
        let kept = self.log().find_workflow(speaker.principal.team.as_ref(), name).await?;
        let source = WorkflowSource::Text(format!("{}@{}", kept.id, kept.revision));
        let prepared = self.engine.prepare_workflow(
            self.engine.find_workflow(&source, None).await?,
            &inputs,
            speaker.model.as_deref(),
        )?;
        let by = Principal { team: prepared.team.clone(), ..speaker.principal.clone() };
        let new = NewRun {
            prompt: prepared.launch.definition.workflow.name.clone(),
            model: speaker.model.clone(),
            ..NewRun::default()
        };
        let recipients =
            speaker.chat.iter().map(|(here, _)| Destination::Chat(here.clone())).collect();
        // A chat's message is handled again after a crash.
        let key = Digest::of(&serde_json::to_vec(&(name, &inputs, speaker.spoke_at))?).to_string();
        let (options, copies) =
            (RunOptions { recipients, ..RunOptions::default() }, Copies::Within(Duration::MAX));
        let run = self
            .enqueue(&new, RunKind::Workflow(prepared.into()), options, (Some(&key), copies), &by)
            .await?
            .run;
        Ok(format!("Queued as run {}.", run.id.short()))
    }
}
