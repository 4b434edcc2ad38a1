//! `cron/jobs.json`. Each job comes paused, since Hermes may still be firing it.

use std::num::NonZeroU32;
use std::path::PathBuf;

use kiroku_runtime::{Error, Node};
use kiroku_schemas::import::{ImportKind, ImportResult};
use kiroku_schemas::requests::{NewSchedule, WorkflowSource};
use kiroku_schemas::schedule::Switch;
use kiroku_skills::{is_inner_path, name_for};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Import, PRESENT, Verdict};

#[derive(Deserialize)]
struct Jobs {
    /// Loose, so that one that cannot be read does not take the others with it.
    jobs: Vec<Value>,
}

#[derive(Deserialize)]
struct Job {
    id: String,
    schedule: Timing,
    prompt: Option<String>,
    skills: Option<Vec<String>>,
    model: Option<String>,
    script: Option<String>,
    no_agent: Option<bool>,
    context_from: Option<Vec<String>>,
    repeat: Option<Repeat>,
    deliver: Option<String>,
    origin: Option<Origin>,
    enabled_toolsets: Option<Vec<String>>,
    workdir: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Timing {
    Once { run_at: String },
    Interval { minutes: u64 },
    Cron { expr: String },
}

#[derive(Deserialize)]
struct Repeat {
    times: Option<u32>,
    #[serde(default)]
    completed: u32,
}

#[derive(Deserialize)]
struct Origin {
    platform: String,
    chat_id: Value,
}

fn name_of(job: &Value) -> Option<String> {
    name_for(job.get("name")?.as_str()?).filter(|it| it.len() <= 50 && it.is_ascii())
}

impl Import {
    pub(super) async fn schedules(
        &mut self,
        node: &Node,
        zone: Option<String>,
    ) -> Result<(), Error> {
        let jobs = self.json("cron/jobs.json").map(|Jobs { jobs }| jobs).unwrap_or_default();
        for job in &jobs {
            let id = job.get("id").and_then(Value::as_str).unwrap_or_default();
            let name = match name_of(job) {
                Some(name)
                    if jobs.iter().filter(|it| name_of(it).as_ref() == Some(&name)).count()
                        == 1 =>
                {
                    name
                }
                Some(name) => format!("{name}-{id}"),
                None => id.to_owned(),
            };
            let verdict = match Job::deserialize(job) {
                Ok(job) => self.schedule(node, &name, job, zone.clone()).await?,
                Err(why) => Err(why.to_string()),
            };
            self.report(ImportKind::Schedule, name, verdict);
        }
        Ok(())
    }

    async fn schedule(
        &self,
        node: &Node,
        name: &str,
        job: Job,
        zone: Option<String>,
    ) -> Result<Verdict, Error> {
        let (log, now) = (node.log(), node.log().store.now().await?);
        let mut notes = vec!["paused".to_owned()];
        let new = self.translate(node, job, &mut notes).map(|it| NewSchedule {
            name: Some(name.to_owned()),
            tz: zone,
            ..it
        });
        let draft = async {
            node.engine.draft_schedule(&new?, None, now).await.map_err(|it| it.with_hint())
        }
        .await;
        let mut held = log.held_schedule(name).await?;
        let draft = match (draft, &held.state) {
            (Ok(draft), Some(own))
                if held.live().is_some() && log.job(name, own).await?.work != draft.job.work =>
            {
                return Ok(Err("there is another of that name here".to_owned()));
            }
            (_, Some(_)) => return Ok(PRESENT),
            (Err(why), None) => return Ok(Err(why)),
            (Ok(draft), None) => draft,
        };
        let append = held.append(
            &draft.events(&held, Switch::Paused, now),
            &node.config().user(),
            None,
            now,
        )?;
        let is_added = self.is_dry || log.commit_unless_overtaken(vec![append]).await?;
        Ok(if is_added { Ok((ImportResult::Added, Some(notes.join("; ")))) } else { PRESENT })
    }

    fn translate(
        &self,
        node: &Node,
        job: Job,
        notes: &mut Vec<String>,
    ) -> Result<NewSchedule, String> {
        let schedule = match job.schedule {
            Timing::Once { run_at } => run_at,
            Timing::Interval { minutes } => format!("every {minutes}m"),
            Timing::Cron { expr } => expr,
        };
        let left = job.repeat.and_then(|it| Some(it.times?.saturating_sub(it.completed)));
        let times =
            left.map(|it| NonZeroU32::new(it).ok_or("it has had all of its runs")).transpose()?;
        let command = job.script.as_deref().map(|it| self.command_for(it)).transpose()?;
        notes.extend(
            command
                .as_ref()
                .map(|_| "its script is kept in the job, and runs in the sandbox".to_owned()),
        );
        notes.extend(job.model.map(|it| format!("it takes the default model, and not {it}")));
        let (own, others): (Vec<_>, Vec<_>) =
            job.context_from.iter().flatten().partition(|it| **it == job.id || *it == "self");
        notes.extend(
            others.first().map(|_| {
                "it does not get other jobs' output; a workflow can chain them".to_owned()
            }),
        );

        let mut toolsets = job.enabled_toolsets.filter(|it| !it.is_empty());
        if let Some(names) = &mut toolsets {
            let unknown = names.extract_if(.., |it| node.engine.tooling.check_toolset(it).is_err());
            notes.extend(unknown.map(|it| format!("there is no toolset {it} here")));
        }
        let mut deliver = vec![];
        for target in job
            .deliver
            .iter()
            .flat_map(|it| it.split(','))
            .map(str::trim)
            .filter(|it| *it != "local")
        {
            let address = match (&job.origin, target.splitn(3, ':').collect::<Vec<_>>().as_slice())
            {
                (Some(Origin { platform, chat_id }), ["origin"]) => {
                    format!(
                        "{platform}:{}",
                        chat_id.as_str().map_or_else(|| chat_id.to_string(), str::to_owned)
                    )
                }
                (_, [platform, chat, thread]) if *platform != "matrix" => {
                    format!("{platform}:{chat}#{thread}")
                }
                _ => target.to_owned(),
            };
            let is_a_chat = address.parse::<kiroku_schemas::chat::Address>().is_ok();
            match is_a_chat && node.engine.destination(&address, None).is_ok() {
                true => deliver.push(address),
                false => notes
                    .push(format!("it does not deliver to {address}, which is not set up here")),
            }
        }
        let new = NewSchedule {
            schedule,
            times,
            deliver,
            workspace: job.workdir,
            ..NewSchedule::default()
        };
        Ok(match command {
            Some(command) if job.no_agent == Some(true) => {
                let yaml = json!({ "name": "script", "steps": { "script": { "shell": command } } });
                NewSchedule { workflow: Some(WorkflowSource::Text(yaml.to_string())), ..new }
            }
            check => {
                let skills = job.skills.unwrap_or_default();
                NewSchedule {
                    prompt: job.prompt,
                    check,
                    with_previous: !own.is_empty(),
                    toolsets,
                    skills,
                    ..new
                }
            }
        })
    }

    /// The sandbox cannot read Hermes's folder, which may not stay anyway.
    fn command_for(&self, script: &str) -> Result<String, String> {
        let inside = std::path::Path::new(script).strip_prefix(self.source.join("scripts"));
        let name = inside.ok().and_then(|it| it.to_str()).unwrap_or(script);
        let text = match is_inner_path(name) {
            true => self.try_text(&format!("scripts/{name}")),
            false => Err("it is not under scripts/".to_owned()),
        };
        let text = text.map_err(|why| format!("its script {script} cannot be used: {why}"))?;
        let program =
            if name.ends_with(".sh") || name.ends_with(".bash") { "bash" } else { "python3" };
        Ok(format!("{program} -c '{}'", text.replace('\'', r"'\''")))
    }
}
