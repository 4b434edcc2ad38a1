//! New runs. One is acknowledged only once it is in the log.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use super::workflows::Prepared;
use kiroku_core::Input;
use kiroku_executors::{blocking_io, off_thread};
use kiroku_schemas::access::{Owner, Principal};
use kiroku_schemas::api::RunObject;
use kiroku_schemas::delivery::Destination;
use kiroku_schemas::envelope::{NewEvent, StoredEvent};
use kiroku_schemas::events::{
    KeyUsed, MessageMode, MessageQueued, Order, Placement, Prompt, RequestDigest, RunCreated,
    ServiceEvent,
};
use kiroku_schemas::grants::{Grant, MAX_GRANTS};
use kiroku_schemas::model::ScriptCall;
use kiroku_schemas::requests::{MAX_PROMPT_BYTES, NewMessage, NewRun};
use kiroku_schemas::{Digest, Image, RunId, StreamId, UserId, Version};
use kiroku_store::{Append, Head, Lease, StoreError};

use super::journal::Journal;
use super::{Engine, Node, workspace};
use crate::log::Folded;
use crate::workflow::{ask_for, parse_schema};
use crate::{Error, clock};

const MAX_COMMAND_BYTES: usize = 64 << 10;
const MAX_KEY_BYTES: usize = 255;
const MAX_AWAITED: usize = 100;
const TYPED_COMMAND_SECONDS: u64 = 3600;

#[derive(Clone, Debug)]
pub struct Submitted {
    pub run: RunObject,
    /// False if its key had been used for this very run before.
    pub is_new: bool,
}

/// What a new run is for.
pub enum RunKind {
    Prompt,
    Call(Order),
    Workflow(Box<Prepared>),
}

/// What a new run has beyond its request.
#[derive(Default)]
pub struct RunOptions {
    /// It has been promised this one.
    pub id: Option<RunId>,
    /// It is to be worked here and now.
    pub lease: Option<Lease>,
    pub recipients: Vec<Destination>,
    /// Its words are not its user's own.
    pub untrusted: bool,
}

/// What makes a request with a known key a copy of the earlier one.
pub enum Copies {
    /// Having these very bytes, for ever.
    Of(Vec<u8>),
    /// Coming so soon after it, unless its run has been erased.
    Within(Duration),
}

impl From<Lease> for RunOptions {
    fn from(lease: Lease) -> Self {
        Self { lease: Some(lease), ..Self::default() }
    }
}

impl Node {
    /// Queues a run for a server. With a key, doing so again returns the same run.
    pub async fn submit(
        &self,
        new: &NewRun,
        key: Option<&str>,
        by: &Principal,
    ) -> Result<Submitted, Error> {
        self.enqueue(
            new,
            RunKind::Prompt,
            RunOptions::default(),
            (key, Copies::Of(serde_json::to_vec(new)?)),
            by,
        )
        .await
    }

    pub async fn enqueue(
        &self,
        new: &NewRun,
        kind: RunKind,
        options: RunOptions,
        (key, copies): (Option<&str>, Copies),
        by: &Principal,
    ) -> Result<Submitted, Error> {
        let body = Digest::of(if let Copies::Of(request) = &copies { request } else { &[] });
        let key_stream = match key {
            Some(key) => Some(self.stream_of_key(key, by).await?),
            None => None,
        };
        let head = match &key_stream {
            Some(stream) => self.log().store.head(stream).await?,
            None => Head::default(),
        };
        if head != Head::default()
            && let Some(earlier) = self.submitted_before(key_stream.as_ref(), &copies).await?
        {
            return Ok(earlier);
        }
        self.require_room(&by.actor.user()).await?;

        let mut journal = self.create(new, kind, options, by).await?;
        if let Some(stream) = key_stream.clone() {
            let event = ServiceEvent::KeyUsed {
                facts: KeyUsed { run: journal.id() },
                content: Some(RequestDigest { digest: body }),
            };
            let event = NewEvent {
                time: clock::now(),
                actor: by.actor.clone(),
                cause: None,
                payload: event.encode()?,
            };
            journal.also(Append::new(stream, head, vec![event]));
        }
        match journal.release().await {
            // Another request with the same key got in first.
            Err(conflict @ Error::Store(StoreError::Conflict { .. })) => {
                self.submitted_before(key_stream.as_ref(), &copies).await?.ok_or(conflict)
            }
            run => Ok(Submitted { run: run?, is_new: true }),
        }
    }

    /// Queues a run that makes this one call of a built-in tool, with no model.
    pub async fn submit_call(
        &self,
        call: &ScriptCall,
        workspace: Option<PathBuf>,
        by: &Principal,
    ) -> Result<RunObject, Error> {
        self.require_room(&by.actor.user()).await?;
        let arguments = self.engine.masked(&serde_json::to_string(&call.args)?)?;
        let order = Order { tool: call.name.clone(), arguments, ..Order::default() };
        let (prompt, toolsets) =
            (format!("Call {}.", call.name), ["file", "terminal"].map(str::to_owned));
        let new =
            NewRun { prompt, workspace, toolsets: Some(toolsets.into()), ..NewRun::default() };
        self.create(&new, RunKind::Call(order), RunOptions::default(), by).await?.release().await
    }

    /// Each user has the whole limit, so that none can shut out another.
    pub async fn require_room(&self, user: &Option<UserId>) -> Result<(), Error> {
        let limit = self.config().settings.server.max_queued.get();
        let is_full = self.log().store.count_queued(user).await? >= limit.into();
        if is_full { Err(Error::QueueFull(limit)) } else { Ok(()) }
    }

    /// A team's keys are its own, and so are those of a user outside one. The first release had one
    /// stream for all, which stays that of whoever has used it.
    async fn stream_of_key(&self, key: &str, by: &Principal) -> Result<StreamId, Error> {
        let digest = digest_of_key(key)?;
        let shared = StreamId(format!("key:{digest}"));
        let whose = match by.owner() {
            Owner { team: Some(team), .. } => format!("team {team}"),
            Owner { user: Some(user), .. } => format!("user {user}"),
            _ => return Ok(shared),
        };
        Ok(match self.newest_use(&shared).await? {
            Some(used) if used.actor == by.actor.to_string() => shared,
            _ => StreamId(format!("key:{digest}:{:.32}", Digest::of(whose.as_bytes()))),
        })
    }

    pub(super) async fn newest_use(&self, key: &StreamId) -> Result<Option<StoredEvent>, Error> {
        Ok(self.log().store.read_back(key, Version(u32::MAX), 1).await?.pop())
    }

    async fn submitted_before(
        &self,
        key_stream: Option<&StreamId>,
        copies: &Copies,
    ) -> Result<Option<Submitted>, Error> {
        let (Some(stream), log) = (key_stream, self.log()) else { return Ok(None) };
        let Some(used) = self.newest_use(stream).await? else { return Ok(None) };
        let run = match (ServiceEvent::decode(&used.payload), copies) {
            (Ok(ServiceEvent::KeyUsed { facts, content: Some(first) }), Copies::Of(request))
                if first.digest == Digest::of(request) => facts.run,
            (_, Copies::Of(_)) => return Err(Error::Conflict("that idempotency key has been used for a different request; send that one again, or use a new key".to_owned())),
            (Ok(ServiceEvent::KeyUsed { facts, .. }), Copies::Within(window))
                if clock::now() < used.time.plus(*window) && !log.fold(facts.run).await?.run.erased => facts.run,
            (_, Copies::Within(_)) => return Ok(None),
        };
        Ok(Some(Submitted { run: log.run(run).await?, is_new: false }))
    }

    /// A run with its first message, not yet committed.
    pub(super) async fn create(
        &self,
        new: &NewRun,
        kind: RunKind,
        RunOptions { id, lease, mut recipients, untrusted }: RunOptions,
        by: &Principal,
    ) -> Result<Journal, Error> {
        let engine = &self.engine;
        engine.shortage().map_or(Ok(()), |it| Err(Error::Shortage(it)))?;
        let (message, team) = (new.first_message(), by.team.as_ref());
        engine.require_allowed(team, &(&message).into())?;
        let (mut facts, mut prompt) = engine.admit(&message, None)?;
        facts.vouched = match &kind {
            RunKind::Prompt => prompt.verify.is_some() && by.vouches(),
            RunKind::Call(_) => false,
            RunKind::Workflow(it) => it.is_vouched || by.vouches(),
        };
        recipients.extend(engine.destinations(&new.deliver, new.secret_env.as_ref())?);
        let names = new.after.as_ref().map_or(&[][..], |names| names.as_slice());
        if names.len() > MAX_AWAITED {
            return Err(Error::Invalid(format!("a run can follow at most {MAX_AWAITED} others")));
        }
        let mut after = vec![];
        for name in names {
            after.push(engine.log.find_for(by, name).await.map_err(|error| match error {
                Error::NoSuchRun(_) | Error::AmbiguousRun(_) => {
                    Error::Invalid(format!("in `after`, {error}"))
                }
                other => other,
            })?);
        }

        let id = id.unwrap_or_else(|| RunId(clock::new_id()));
        let mut journal = Journal::new(engine, Folded::empty(id), lease);
        let origin = RunCreated {
            priority: new.priority,
            start_at: new.start_at,
            after,
            untrusted,
            fresh_workspace: new.workspace.is_none(),
            ..RunCreated::of(by.owner())
        };
        journal.record_as(&by.actor, Input::Create(origin))?;
        journal.record_as(&by.actor, Input::Address(recipients))?;
        if let Some(folder) = new.workspace.clone() {
            let here = engine.clone();
            let place = move || {
                let workspace = workspace::settle(&here.home, &folder)?;
                let project = workspace::project_of(&here.config, workspace.as_ref());
                // Under a lease, the turn begins here and now.
                let home = lease.map(|_| here.record.home.clone());
                Ok::<_, Error>(Placement { workspace, home, project })
            };
            journal
                .record(Input::Place(engine.record.machine.clone(), off_thread(place).await?))?;
        }
        match new.attach {
            Some(_) if new.workspace.is_some() => {
                return Err(Error::Invalid(
                    "attached files go into a fresh workspace, so name no other".to_owned(),
                ));
            }
            Some(upload) => journal.record(Box::pin(engine.attach(id, upload, by)).await?)?,
            None => {}
        }
        prompt.project.clone_from(&by.project);
        match kind {
            RunKind::Prompt => {}
            RunKind::Call(order) => prompt.call = Some(order),
            RunKind::Workflow(it) => {
                journal.record_as(&by.actor, Input::Define(it.launch.into(), None))?
            }
        }
        journal.record_as(&by.actor, Input::Message(facts, prompt))?;
        Ok(journal)
    }
}

impl Engine {
    /// Checks a message, and masks it.
    pub(super) fn admit(
        &self,
        message: &NewMessage,
        key: Option<Digest>,
    ) -> Result<(MessageQueued, Prompt), Error> {
        match (message.compress, message.prompt.trim().is_empty()) {
            (false, true) => Err(Error::Invalid("the prompt is empty".to_owned())),
            (true, false) => {
                Err(Error::Invalid("a message that compresses takes no prompt".to_owned()))
            }
            _ => self.admit_even_empty(message, key),
        }
    }

    pub fn admit_even_empty(
        &self,
        message: &NewMessage,
        key: Option<Digest>,
    ) -> Result<(MessageQueued, Prompt), Error> {
        let NewMessage {
            prompt,
            images,
            mode,
            model,
            executor,
            toolsets,
            max_steps,
            schema,
            verify,
            labels,
            compress,
            network,
            allow_hosts,
            add_dirs,
            attended,
            fail_fast,
            shell,
        } = message.clone();
        let config = &self.config;
        kiroku_schemas::labels::check(&labels).map_err(Error::Invalid)?;
        let labels = labels
            .iter()
            .map(|(name, value)| (config.masked(name), config.masked(value)))
            .collect();
        if images.len() > Image::MAX_TOGETHER {
            return Err(Error::Invalid(format!(
                "a prompt takes at most {} images",
                Image::MAX_TOGETHER
            )));
        }
        let checked = |(number, image): (u8, Image)| {
            Image::decode(&image.data)
                .map_err(|why| Error::Invalid(format!("image {number} cannot be used: {why}")))
        };
        let images = (1..).zip(images).map(checked).collect::<Result<_, _>>()?;
        model.as_deref().map(|name| config.model_settings(name)).transpose()?;
        executor.as_deref().map(|name| config.executor(name)).transpose()?;
        if schema.is_some() && mode == MessageMode::Steer {
            return Err(Error::Invalid(
                "a message that steers has no answer of its own, so it takes no `schema`"
                    .to_owned(),
            ));
        }
        let schema = schema.map(|schema| {
            parse_schema(&self.masked(&schema.to_string())?)
                .map_err(|why| Error::Invalid(format!("the answer's schema cannot be used: {why}")))
        });
        let schema = schema.transpose()?;
        let text = self.masked(&prompt)? + &schema.as_ref().map(ask_for).unwrap_or_default();
        verify.iter().try_for_each(|command| self.admit_command("the verify command", command))?;
        toolsets.iter().flatten().try_for_each(|name| self.tooling.check_toolset(name))?;
        let toolsets =
            toolsets.map(|names| names.into_iter().collect::<BTreeSet<_>>().into_iter().collect());
        let facts = MessageQueued {
            key,
            mode,
            toolsets,
            executor,
            max_steps: max_steps.map(u32::from),
            network,
            attended,
            fail_fast,
            compresses: compress,
            ..MessageQueued::default()
        };
        if allow_hosts.len() + add_dirs.len() > MAX_GRANTS {
            return Err(Error::Invalid(format!(
                "a message grants at most {MAX_GRANTS} hosts and folders"
            )));
        }
        let folder = |path: &PathBuf| {
            let real = match blocking_io(|| path.canonicalize()) {
                _ if path.is_relative() => Err("write it from /".to_owned()),
                real => real.map_err(|why| why.to_string()).and_then(|it| self.grantable(&it)),
            };
            real.map(Grant::Write)
                .map_err(|why| Error::Invalid(format!("{} cannot be added: {why}", path.display())))
        };
        let grants = allow_hosts
            .into_iter()
            .map(|it| Ok(Grant::Host(it)))
            .chain(add_dirs.iter().map(folder));
        let grants = grants.collect::<Result<_, _>>()?;
        let admitted =
            Prompt { text, images, model, verify, schema, labels, grants, ..Prompt::default() };
        if !shell {
            return Ok((facts, admitted));
        } else if mode == MessageMode::Steer
            || compress
            || admitted.verify.is_some()
            || admitted.schema.is_some()
        {
            let why = "a `shell` command has a turn of its own with no model, so it cannot steer, compress, or take `verify` or `schema`";
            return Err(Error::Invalid(why.to_owned()));
        }
        self.admit_command("the command", &prompt)?;
        let call =
            kiroku_schemas::transcript::ToolCall::of_terminal(&prompt, TYPED_COMMAND_SECONDS);
        let order = Order {
            tool: call.name,
            arguments: call.arguments,
            is_typed: true,
            ..Order::default()
        };
        Ok((facts, Prompt { text: format!("!{prompt}"), call: Some(order), ..admitted }))
    }

    /// A command is recorded, and would not be the same once masked.
    pub(super) fn admit_command(&self, what: &str, command: &str) -> Result<(), Error> {
        let why = match command {
            _ if command.trim().is_empty() => "is empty".to_owned(),
            _ if command.len() > MAX_COMMAND_BYTES || command.contains('\0') => format!(
                "is over {} KiB, or has a NUL in it; put it in a script",
                MAX_COMMAND_BYTES >> 10
            ),
            _ if self.config.masker().finds_secret(command) => {
                "holds a secret, and would be recorded; read that from a variable that the executor's `env` grants".to_owned()
            }
            _ => return Ok(()),
        };
        Err(Error::Invalid(format!("{what} {why}")))
    }

    /// A person's text as it may enter the log.
    pub fn masked(&self, text: &str) -> Result<String, Error> {
        if text.len() > MAX_PROMPT_BYTES {
            return Err(Error::TooLong(MAX_PROMPT_BYTES));
        }
        // It may hold a secret that was set only a moment ago.
        self.refresh_tools();
        Ok(self.config.masker().mask(text).into_owned())
    }
}

pub(super) fn digest_of_key(key: &str) -> Result<Digest, Error> {
    if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
        return Err(Error::Invalid(format!("an idempotency key has 1 to {MAX_KEY_BYTES} bytes")));
    }
    Ok(Digest::of(key.as_bytes()))
}
