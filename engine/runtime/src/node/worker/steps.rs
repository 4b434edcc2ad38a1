//! Filling in a workflow's step, and starting the child run that does its work.

use crate::log::Folded;
use kiroku_schemas::masker::PLACEHOLDER;
use std::collections::BTreeMap;
use std::time::Duration;

use kiroku_core::{Flow, Input, Opening, Run};
use kiroku_schemas::RunId;
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{
    ForkPoint, Lineage, MessageQueued, Order, Prompt, Reader, RunCreated, StepRef,
};
use kiroku_schemas::grants::Grant;
use kiroku_schemas::transcript::ToolCall;
use kiroku_schemas::workflow::{Awaited, Launch, Step, StepKind};
use serde_json::Value;

use super::Worker;
use crate::Error;
use crate::workflow::{self, Scope};

const DEFAULT_COMMAND_TIMEOUT: Duration = Duration::from_secs(3600);
/// Linux starts no program that has a longer one.
const MAX_VARIABLE_BYTES: usize = 120 << 10;

/// What a step's child is given.
#[derive(Default)]
struct Brief {
    prompt: Prompt,
    toolsets: Option<Vec<String>>,
    launch: Option<Box<Launch>>,
    executor: Option<String>,
    repeats: Option<RunId>,
    /// Of an agent: what it goes on from.
    conversation: Option<(ForkPoint, Run)>,
}

enum Plan {
    Alone(Opening),
    Child(Box<Brief>),
}

/// Says which of a step's keys a template's failure is in.
fn within<T>(key: &str, filled: Result<T, String>) -> Result<T, String> {
    filled.map_err(|why| format!("its `{key}` cannot be filled in: {why}"))
}

impl Worker {
    pub(super) fn flow(&self) -> Result<&Flow, Error> {
        self.journal
            .run()
            .flow
            .as_ref()
            .ok_or_else(|| Error::Bug("the run has no workflow".to_owned()))
    }

    pub(super) fn scope(&self, flow: &Flow, at: Option<&StepRef>) -> Scope {
        let run = self.journal.run();
        Scope::of((self.journal.id(), run.origin.due_at.unwrap_or(run.created_at)), flow, at)
    }

    pub(super) async fn open_step(&mut self, at: StepRef) -> Result<(), Error> {
        let flow = self.flow()?;
        let step = flow
            .step(&at.step)
            .cloned()
            .ok_or_else(|| Error::Bug(format!("there is no step {at}")))?;
        let mut brief =
            match self.plan(flow, &step, &at).unwrap_or_else(|why| Plan::Alone(Opening::Fail(why)))
            {
                Plan::Alone(opening) => return self.journal.record(Input::Opened(at, opening)),
                Plan::Child(brief) => brief,
            };
        if step.kind().may_cost() {
            brief.repeats = self.predecessor(&at).await?;
        }
        if let Some(last) = brief.repeats.filter(|_| step.kind() == StepKind::Agent) {
            match self.conversation_of(last).await? {
                Ok(conversation) => brief.conversation = conversation,
                Err(why) => return self.journal.record(Input::Opened(at, Opening::Fail(why))),
            }
        }
        // Another attempt goes on from the last, and another round begins anew.
        let attempt =
            flow.last_child(&at).filter(|it| brief.launch.is_some() && Some(*it) != brief.repeats);
        let earlier = match attempt {
            Some(child) => self.journal.engine.log.fold(child).await?.run.flow,
            None => None,
        };
        self.journal
            .record(Input::Opened(at.clone(), Opening::Child(RunId(crate::clock::new_id()))))?;
        self.start_step(at, step, *brief, earlier)
    }

    pub(super) fn conclude(&mut self) -> Result<(), Error> {
        let flow = self.flow()?;
        let render = |template| self.fill(&self.scope(flow, None), "output", template);
        let output = flow.launch.definition.workflow.output.as_deref().map(render);
        self.journal.record(Input::Concluded(output))
    }

    /// Pieces that were no secret may be one when they are put together.
    fn fill(&self, scope: &Scope, key: &str, template: &str) -> Result<String, String> {
        Ok(self
            .journal
            .engine
            .config
            .masker()
            .mask(&within(key, scope.render(template))?)
            .into_owned())
    }

    fn fill_each(
        &self,
        scope: &Scope,
        key: &str,
        templates: &BTreeMap<String, String>,
    ) -> Result<BTreeMap<String, String>, String> {
        templates
            .iter()
            .map(|(name, it)| Ok((name.clone(), self.fill(scope, &format!("{key}.{name}"), it)?)))
            .collect()
    }

    fn plan(&self, flow: &Flow, step: &Step, at: &StepRef) -> Result<Plan, String> {
        let (engine, scope) = (&self.journal.engine, self.scope(flow, Some(at)));
        if at.item.is_none() {
            if !within("if", step.condition.as_ref().map_or(Ok(true), |it| scope.holds(it)))? {
                return Ok(Plan::Alone(Opening::Skip));
            } else if let Some(list) = &step.for_each {
                return Ok(Plan::Alone(Opening::Items(within("for_each", scope.items(list))?)));
            }
        }
        let (kind, text) = step.action();
        let mut brief = Brief::default();
        brief.prompt.text = format!("{at}: {text}");
        let env = variables(self.fill_each(&scope, "env", &step.env)?)?;
        let workdir = step
            .workdir
            .as_ref()
            .map(|it| workflow::folder_within(&self.fill(&scope, "workdir", it)?));
        let folders = self.journal.run().workdir.clone().into_iter().chain(workdir.transpose()?);
        brief.prompt.workdir =
            folders.filter(|it| !it.is_empty()).reduce(|above, own| format!("{above}/{own}"));
        if let Some(template) = &step.executor {
            let name = self.fill(&scope, "executor", template)?;
            engine.config.executor(&name).map_err(|error| format!("{error}; {}", error.hint))?;
            brief.executor = Some(name);
        }
        match kind {
            StepKind::Sleep => {
                return Ok(Plan::Alone(Opening::Sleep(step.sleep.unwrap_or_default().0)));
            }
            StepKind::Wait => {
                let key = step
                    .key
                    .as_ref()
                    .map(|it| within("key", workflow::as_key(self.fill(&scope, "key", it)?)));
                return Ok(Plan::Alone(Opening::Wait(Awaited {
                    name: text.into_owned(),
                    key: key.transpose()?,
                })));
            }
            StepKind::Approve => {
                let usual = Duration::from_secs(engine.rules.expire_seconds.get().into());
                return Ok(Plan::Alone(Opening::Ask(self.fill(&scope, "approve", &text)?, usual)));
            }
            StepKind::Shell | StepKind::Check => {
                let reader = match kind {
                    StepKind::Check => Reader::Check,
                    _ if flow.launch.definition.is_strict => Reader::StrictStep,
                    _ => Reader::Step,
                };
                brief.prompt.call = Some(command(step, &text, reader, env));
                brief.toolsets = Some(vec!["terminal".to_owned()]);
            }
            StepKind::Tool => {
                let arguments =
                    within("args", scope.fill(&Value::Object(step.args.clone())))?.to_string();
                let arguments = engine.config.masker().mask(&arguments).into_owned();
                brief.prompt.call = Some(Order {
                    tool: text.to_string(),
                    arguments,
                    reader: Reader::Step,
                    ..Order::default()
                });
                brief.toolsets = engine.tooling.toolset_of(&text).ok().map(|toolset| vec![toolset]);
            }
            StepKind::Agent => {
                let prompt = Some(self.fill(&scope, "agent", &text)?)
                    .filter(|it| !it.trim().is_empty())
                    .ok_or("its prompt has come out empty")?;
                let place = brief
                    .prompt
                    .workdir
                    .as_ref()
                    .map(|it| format!("\n\nYou begin in the folder {it} of the workspace."));
                let form = step.schema.as_ref().map(workflow::ask_for);
                let again = flow.last_round(at).and(step.until.as_ref()).map(|it| format!("\n\nYou are asked again, since this was not true after your last answer: {it}"));
                brief.prompt.text =
                    [Some(prompt), again, place, form].into_iter().flatten().collect();
                (brief.prompt.schema, brief.prompt.env) = (step.schema.clone(), env);
                brief.prompt.verify.clone_from(&step.verify);
                brief.toolsets = step.tools.as_ref().map(|it| it.as_slice().to_vec()).or(self
                    .journal
                    .run()
                    .toolsets
                    .clone());
            }
            StepKind::Workflow => {
                let definition = flow
                    .launch
                    .definition
                    .nested
                    .get(&*text)
                    .cloned()
                    .ok_or("its workflow was not recorded")?;
                let inputs = workflow::inputs_of(
                    &definition.workflow,
                    self.fill_each(&scope, "inputs", &step.inputs)?,
                )?;
                brief.launch =
                    Some(workflow::launch(definition, inputs, flow.launch.previous.clone()).into());
                brief.toolsets.clone_from(&self.journal.run().toolsets);
            }
        }
        let hosts = self
            .journal
            .run()
            .access
            .given
            .iter()
            .filter(|it| matches!(it, Grant::Host(_)))
            .cloned();
        brief.prompt.grants =
            step.credentials.iter().cloned().map(Grant::Credential).chain(hosts).collect();
        brief.prompt.model = step.model.clone().or(flow.model.clone());
        Ok(Plan::Child(brief.into()))
    }

    fn start_step(
        &mut self,
        at: StepRef,
        step: Step,
        brief: Brief,
        earlier: Option<Flow>,
    ) -> Result<(), Error> {
        let (parent, run) = (self.journal.id(), self.journal.run());
        let (Some((id, share)), Some(turn)) = (self.flow()?.child_of(&at), run.open_turn()) else {
            return Ok(());
        };
        let above = run.origin.lineage;
        let lineage = Lineage {
            parent,
            root: above.map_or(parent, |it| it.root),
            depth: above.map_or(0, |it| it.depth),
            share,
        };
        let executor = Some(brief.executor.unwrap_or_else(|| turn.setup.executor.clone()));
        // Steps that follow each other use one folder, so that its path stays and little has to be sent.
        let is_alone = run.awaited_children().all(|it| it == id);
        let is_on_a_host = executor
            .iter()
            .flat_map(|it| self.journal.engine.config.executor(it))
            .any(|it| it.host.is_some());
        let signals =
            self.flow()?.signals_kept_for(&at.step).map(|(facts, it)| Input::Signal(facts, it));
        let signals: Vec<_> = signals.collect();
        let origin = RunCreated {
            shares_folder_of: (is_alone && is_on_a_host).then_some(parent),
            step: Some(at),
            skills: step.skills,
            repeats: brief.repeats,
            fork_of: brief.conversation.as_ref().map(|(point, _)| *point),
            ..run.origin.below(lineage, run.has_read_untrusted)
        };
        let message = MessageQueued {
            toolsets: brief.toolsets,
            executor,
            network: turn.setup.network,
            attended: !turn.setup.unattended,
            // A tool's arguments are filled in from templates, so nobody has seen them.
            vouched: turn.is_vouched && step.tool.is_none(),
            ..MessageQueued::default()
        };
        let define = brief.launch.map(|launch| Input::Define(launch, earlier.map(Box::new)));
        let start = Folded {
            run: brief.conversation.map(|(_, run)| run).unwrap_or_default(),
            ..Folded::empty(id)
        };
        self.start_child(
            start,
            origin,
            define.into_iter().chain([Input::Message(message, brief.prompt)]).chain(signals),
            &Actor::Engine,
        )
    }
}

fn variables(env: BTreeMap<String, String>) -> Result<BTreeMap<String, String>, String> {
    for (name, value) in &env {
        if value.len() > MAX_VARIABLE_BYTES || value.contains('\0') {
            return Err(format!(
                "{name} is over {} KiB or has a NUL in it, which no variable may; pass it on in a file",
                MAX_VARIABLE_BYTES >> 10
            ));
        } else if value.contains(PLACEHOLDER) {
            return Err(format!(
                "{name} holds a {PLACEHOLDER}…] placeholder, which could overwrite the real secret; pass such text on in a file"
            ));
        }
    }
    Ok(env)
}

fn command(step: &Step, text: &str, reader: Reader, env: BTreeMap<String, String>) -> Order {
    let seconds = step.timeout.map_or(DEFAULT_COMMAND_TIMEOUT, |it| it.0).as_secs();
    let ToolCall { name: tool, arguments, .. } = ToolCall::of_terminal(text, seconds);
    Order { tool, arguments, env, reader, is_typed: false }
}
