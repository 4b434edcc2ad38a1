//! The model, the commands and the webhook's receiver. Each sees for itself that what it is asked to
//! do is in the log by then, and keeps count.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use kiroku_config::{Config, Overrides};
use kiroku_executors::{
    Command, Executor, ExecutorError, Exit, FileError, Finished, FolderEntry, Places, Setup, Watch,
};
use kiroku_models::{Completion, Credentials, Delta, ModelError, Request};
use kiroku_schemas::delivery::SendFailure;
use kiroku_schemas::events::{FailureClass, Finish, Usage};
use kiroku_schemas::model::ModelSpec;
use kiroku_schemas::transcript::Reply;
use kiroku_schemas::{CallId, Digest, RunId, Timestamp};
use kiroku_store::simulated::Simulated;

use super::requests::{self, CallSummary};
use super::sky::Sky;
use super::{Bug, Verdict, milliseconds};
use crate::node::lock;

/// More than a storm writes, or a day of the year.
const RECENT_EVENTS: u32 = 3000;

const SETTINGS: &str = "
models.main = { base_url = 'http://model.invalid', id = 'simulated', price = { input = 1.0, output = 2.0 } }
tools.toolsets = ['terminal', 'delegation']
snapshots.enabled = false
learning.review = false
";

pub(crate) struct World {
    pub(crate) database: Simulated,
    pub(super) sky: Arc<Sky>,
    pub(super) workspace: PathBuf,
    home: PathBuf,
    record: Mutex<Record>,
    settings: &'static str,
}

#[derive(Default)]
pub(super) struct Record {
    /// The runs in which each deed's command has started.
    pub(super) starts: BTreeMap<CallSummary, Vec<RunId>>,
    /// Those that a person has said yes to.
    pub(super) approved: BTreeSet<CallSummary>,
    pub(super) deliveries: BTreeSet<String>,
    requests: BTreeMap<[u8; 32], usize>,
    jobs: BTreeMap<(RunId, CallId), Job>,
    ids_made: u32,
    broken: Option<String>,
}

#[derive(Clone)]
struct Job {
    ends_at: Duration,
    exit: Exit,
}

impl World {
    pub(super) fn new(folder: &Path, bug: Option<Bug>, settings: &'static str) -> Self {
        let (sky, workspace) =
            (Arc::new(Sky::new(bug, folder.join("home/reserve"))), folder.join("work"));
        std::fs::create_dir(&workspace).unwrap();
        let database = Simulated::new(sky.clone()).unwrap();
        Self {
            database,
            sky,
            workspace,
            home: folder.join("home"),
            record: Mutex::default(),
            settings,
        }
    }

    pub(super) async fn open_log(&self, config: &Config) -> Result<crate::Log, crate::Error> {
        crate::shortage::spend_reserve(&config.home.create()?);
        crate::Log::open_at(config, &kiroku_store::Location::Simulated(self.database.clone())).await
    }

    pub(super) fn config(&self) -> Config {
        let variables = [
            ("KIROKU_HOME", self.home.to_str().unwrap()),
            ("KIROKU_WEBHOOK_SECRET", "the-key-of-the-simulation"),
        ];
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        Config::from_variables(
            variables,
            Overrides {
                settings: Some([SETTINGS, self.settings].concat()),
                ..Overrides::default()
            },
        )
        .unwrap()
    }

    pub(super) fn query(&self, sql: &str) -> Vec<String> {
        self.database.query(sql).unwrap()
    }

    pub(super) fn record(&self) -> MutexGuard<'_, Record> {
        lock(&self.record)
    }

    /// For a moment at which nothing is under way. Returns the number of commands and of deliveries since the last time.
    pub(super) fn forget_the_past(&self) -> (usize, usize) {
        let mut record = self.record();
        let fresh = Record { ids_made: record.ids_made, ..Record::default() };
        let Record { starts, deliveries, .. } = std::mem::replace(&mut *record, fresh);
        (starts.values().map(Vec::len).sum(), deliveries.len())
    }

    pub(super) fn verdict(&self) -> Verdict {
        self.record().broken.take().map_or(Ok(()), Err)
    }

    fn require(&self, holds: bool, otherwise: impl FnOnce() -> String) {
        if !holds {
            self.record().broken.get_or_insert_with(otherwise);
        }
    }

    pub(crate) fn local_time(&self) -> Timestamp {
        self.sky.local_time()
    }

    pub(crate) fn new_id(&self) -> uuid::Uuid {
        let (mut record, mut rest) = (self.record(), [0; 10]);
        record.ids_made += 1;
        rest[2..6].copy_from_slice(&record.ids_made.to_be_bytes());
        fastrand::fill(&mut rest[6..]);
        uuid::Builder::from_unix_timestamp_millis(self.local_time().0.cast_unsigned(), &rest)
            .into_uuid()
    }

    pub(in crate::node) fn executor(
        self: Arc<Self>,
        Setup { run, workspace, .. }: Setup,
    ) -> Arc<dyn Executor> {
        let places = Places {
            home: workspace.clone(),
            temp: workspace.clone(),
            project: workspace.clone(),
            workspace,
        };
        Arc::new(Commands { world: self, run, places })
    }

    /// A delivery may arrive and its answer be lost.
    pub(in crate::node) async fn receive(&self, id: &str) -> Result<(), SendFailure> {
        let attempts = self.query(&format!(
            "SELECT 1 FROM events WHERE stream = 'delivery:{id}' AND kind = 'delivery.attempted'"
        ));
        self.require(!attempts.is_empty(), || {
            format!("delivery {id} was sent before it was in the log")
        });
        let has_arrived = !self.sky.strikes(5);
        self.record().deliveries.extend(has_arrived.then(|| id.to_owned()));
        tokio::time::sleep(milliseconds(1..300)).await;
        if has_arrived && !self.sky.strikes(5) {
            Ok(())
        } else {
            Err("no answer".to_owned().into())
        }
    }

    async fn answer(
        &self,
        Request { body, digest, tokens }: Request,
    ) -> Result<Completion, ModelError> {
        self.count_request(digest);
        tokio::time::sleep(milliseconds(1..250)).await;
        if self.sky.is_provider_down() {
            return Err(ModelError::new(FailureClass::Unreachable, "down"));
        } else if self.sky.strikes(8) {
            let is_throttled = fastrand::bool();
            let mut error = ModelError::new(
                if is_throttled { FailureClass::Throttled } else { FailureClass::Server },
                "not now",
            );
            (error.had_begun, error.retry_after) =
                (!is_throttled, is_throttled.then(|| milliseconds(1..1500)));
            return Err(error);
        }
        let calls = Vec::from_iter(requests::next_call(&body));
        let text = if calls.is_empty() { "Done." } else { "" }.to_owned();
        let usage = Usage { input_tokens: tokens, output_tokens: 10, ..Usage::default() };
        Ok(Completion {
            reply: Reply { text, calls, ..Reply::default() },
            finish: Finish::Complete,
            usage,
        })
    }

    fn count_request(&self, digest: Digest) {
        let sent = *self.record().requests.entry(digest.0).and_modify(|it| *it += 1).or_insert(1);
        let logged = self.query(&format!("SELECT 1 FROM events WHERE position > (SELECT max(position) - {RECENT_EVENTS} FROM events)
             AND kind = 'model.requested' AND instr(CAST(content AS TEXT), '{digest}')"));
        self.require(sent <= logged.len(), || {
            format!("request {digest} was sent before it was in the log")
        });
    }
}

/// Outside a simulation, it is the real one.
#[derive(Default)]
pub(in crate::node) struct Client(kiroku_models::Client);

impl std::ops::Deref for Client {
    type Target = kiroku_models::Client;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Client {
    pub(in crate::node) async fn complete(
        &self,
        model: &ModelSpec,
        credentials: &Credentials,
        request: Request,
        emit: &mut (dyn FnMut(Delta<'_>) + Send),
    ) -> Result<Completion, ModelError> {
        match super::world() {
            Some(world) => world.answer(request).await,
            None => self.0.complete(model, credentials, request, emit).await,
        }
    }
}

/// Like a real executor, it starts a call once, and its commands outlive the node.
struct Commands {
    world: Arc<World>,
    run: RunId,
    places: Places,
}

impl Commands {
    fn start(&self, command: &Command) -> Job {
        let (world, run, deed) =
            (&self.world, self.run, CallSummary::named_in(&command.text).unwrap());
        let dispatches = format!(
            "SELECT 1 FROM events WHERE stream = '{run}' AND kind = 'tool.dispatched' AND facts ->> 'call' = {}",
            command.call
        );
        world.require(!world.query(&dispatches).is_empty(), || {
            format!("{deed} was started before it was in the log")
        });
        let is_allowed = !command.text.contains("rm -r") || world.record().approved.contains(&deed);
        world.require(is_allowed, || format!("{deed} was started with no approval"));

        let earlier = world.record().starts.get(&deed).cloned().unwrap_or_default();
        world.require(!earlier.contains(&run), || format!("{deed} has started again"));
        world.record().starts.entry(deed).or_default().push(run);
        let fails = command.text.contains("flaky") && earlier.is_empty();
        Job {
            ends_at: world.sky.elapsed() + milliseconds(1..600),
            exit: Exit::Status(fails.into()),
        }
    }
}

#[async_trait]
impl Executor for Commands {
    async fn run(&self, command: Command, watch: Watch<'_>) -> Result<Finished, ExecutorError> {
        let forgets =
            command.inherited && self.world.sky.bug == Some(Bug::StartsAnInheritedCommandAgain);
        if forgets || !self.world.record().jobs.contains_key(&(self.run, command.call)) {
            let job = match watch.stop.is_some_and(|stop| stop.is_cancelled()) {
                true => Job { ends_at: Duration::ZERO, exit: Exit::NeverStarted },
                false => self.start(&command),
            };
            self.world.record().jobs.insert((self.run, command.call), job);
        }
        self.attach(command.call, watch).await
    }

    async fn attach(&self, call: CallId, watch: Watch<'_>) -> Result<Finished, ExecutorError> {
        let (job, stop) = (
            || self.world.record().jobs[&(self.run, call)].clone(),
            watch.stop.cloned().unwrap_or_default(),
        );
        let rest = job().ends_at.saturating_sub(self.world.sky.elapsed());
        if !rest.is_zero() && stop.run_until_cancelled(tokio::time::sleep(rest)).await.is_none() {
            self.world
                .record()
                .jobs
                .insert((self.run, call), Job { ends_at: Duration::ZERO, exit: Exit::Stopped });
        }
        Ok(job().exit.into())
    }

    async fn discard(&self, through: CallId, _: Vec<CallId>) {
        let mut record = self.world.record();
        record
            .jobs
            .range_mut((self.run, CallId(0))..=(self.run, through))
            .for_each(|(_, job)| job.exit = Exit::Lost);
    }

    async fn read(&self, _: &Path) -> Result<Vec<u8>, FileError> {
        Err(FileError::NotFound)
    }

    async fn write(&self, _: &Path, _: Vec<u8>) -> Result<(), FileError> {
        Err(FileError::NotFound)
    }

    async fn list_some(&self, _: &[PathBuf]) -> Vec<Result<Vec<FolderEntry>, FileError>> {
        vec![Err(FileError::NotFound)]
    }

    fn places(&self) -> &Places {
        &self.places
    }
}
