//! The distilled workflows that wait for a person, as proposals.

use kiroku_schemas::LessonId;
use kiroku_schemas::access::Scope;
use kiroku_schemas::events::{Author, Hold, Saving, ScheduleDistilled, ScheduleEvent, SkillFile};
use kiroku_schemas::learning::{Distillation, ProposalObject};
use kiroku_schemas::schedule::Schedule;
use kiroku_schemas::text::{count, grouped};
use kiroku_skills::{Body, diff};

use super::schedules::PREFIX;
use crate::{Error, Log};

fn reason(
    ScheduleDistilled { runs, differing, agent_steps, saving }: &ScheduleDistilled,
) -> String {
    let Saving { model_calls, tokens, cost } = saving;
    let (about, left) = match agent_steps {
        0 => ("", "it asks no model while its guards hold".to_owned()),
        steps => ("about ", format!("it still asks a model in {}", count(*steps, "step"))),
    };
    let cost = cost.map(|it| format!(", which cost {it}")).unwrap_or_default();
    let (all, calls) =
        (count(runs.len() + differing.len(), "good run"), count(*model_calls, "model call"));
    format!(
        "it fits {} of {all}, and in those would have saved {about}{calls} and {} tokens{cost}; {left}",
        runs.len(),
        grouped(*tokens)
    )
}

impl Log {
    pub(crate) async fn distillation(
        &self,
        name: &str,
        schedule: &Schedule,
    ) -> Result<Option<Distillation>, Error> {
        let Some(version) = schedule.proposal else { return Ok(None) };
        let (time, ScheduleEvent::Distilled { facts, content: Some(workflow) }) =
            self.schedule_event(name, version).await?
        else {
            return Ok(None);
        };
        let files =
            [("workflow.yaml".to_owned(), SkillFile::of(workflow.text.clone(), false))].into();
        let proposal = ProposalObject {
            id: format!("{}.distilled.{version}", name.replace('/', ".")),
            lesson: LessonId(format!("{PREFIX}{name}")),
            user: schedule.plan.user.clone(),
            hold: Hold::Distilled,
            author: Author::Engine,
            reason: reason(&facts),
            run: facts.runs.first().copied(),
            review: None,
            based_on: 0,
            diff: diff(&Body::default(), &Body { files, ..Body::default() }),
            time,
        };
        Ok(Some(Distillation { proposal, workflow: workflow.text, facts }))
    }

    pub async fn proposed_workflows(&self, scope: &Scope) -> Result<Vec<ProposalObject>, Error> {
        let mut all = vec![];
        for (name, schedule) in
            self.named_schedules().await?.iter().filter(|(_, it)| scope.covers(&it.plan.owner()))
        {
            all.extend(self.distillation(name, schedule).await?.map(|it| it.proposal));
        }
        Ok(all)
    }
}
