//! Where a command works: in this process, or on the server that `--server` or `KIROKU_URL` names.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kiroku_api::{Api, Error, ErrorCode};
use kiroku_client::Client;
use kiroku_config::Config;
use kiroku_schemas::api::ApprovalObject;
use kiroku_schemas::events::RequestKind;
use kiroku_schemas::requests::WorkflowSource;
use kiroku_service::Host;

use super::exit::{Failure, Status};
use super::output::{self, NOTICE, paint};

const URL: &str = "KIROKU_URL";

/// The value of `--server`.
pub(super) struct Target(pub(super) Option<String>);

pub(super) struct Connection {
    pub(super) api: Arc<dyn Api>,
    pub(super) config: Arc<Config>,
    place: Place,
}

enum Place {
    Here(Arc<Host>),
    Server(String),
}

impl Target {
    fn url(&self, config: &Config) -> Option<String> {
        self.0.as_deref().or(config.variable(URL)).filter(|it| !it.is_empty()).map(str::to_owned)
    }

    /// For a command that concerns this machine. `does` says how.
    pub(super) fn require_local(&self, command: &str, does: &str) -> Result<(), Failure> {
        // Settings that cannot be read are for the command to report.
        let url = Config::load()
            .map_or_else(|_| self.0.clone().or(std::env::var(URL).ok()), |it| self.url(&it));
        match url.filter(|it| !it.is_empty()) {
            None => Ok(()),
            Some(_) => Err(Error::invalid(format!("`kiroku {command}` {does}, so it cannot work against a server"))
                .hint(format!("run it on the server's machine; or, for this machine, unset {URL} or add --server ''"))
                .into()),
        }
    }

    pub(super) async fn connect(&self, config: Config) -> Result<Connection, Failure> {
        let Some(url) = self.url(&config) else {
            return Ok(Connection::to(Host::open(config).await?));
        };
        let token = config.client_token().ok_or_else(|| {
            Error::new(ErrorCode::Unauthenticated, "a server is named, and KIROKU_TOKEN is not set")
                .hint(format!("an admin makes a token with `kiroku tokens create`; or unset {URL} to work on this machine"))
        })?;
        let client = Client::new(&url, token, config.principal().is_agent)?;
        if client.is_exposed() {
            output::note(paint(
                NOTICE,
                "warning: the server's URL begins with http://, so the token travels in clear",
            ));
        }
        Ok(Connection {
            place: Place::Server(client.url().to_owned()),
            api: Arc::new(client),
            config: config.into(),
        })
    }

    pub(super) async fn with(
        &self,
        work: impl AsyncFnOnce(&Connection) -> Result<Status, Failure>,
    ) -> Result<Status, Failure> {
        self.connect(Config::load()?).await?.closing_after(work).await
    }
}

impl Deref for Connection {
    type Target = dyn Api;

    fn deref(&self) -> &Self::Target {
        &*self.api
    }
}

impl Connection {
    pub(super) fn to(host: Arc<Host>) -> Self {
        Self { api: host.own_api(), config: host.config().clone(), place: Place::Here(host) }
    }

    pub(super) async fn closing_after(
        self,
        work: impl AsyncFnOnce(&Self) -> Result<Status, Failure>,
    ) -> Result<Status, Failure> {
        let outcome = work(&self).await;
        if let Place::Here(host) = &self.place {
            host.warnings().iter().for_each(|it| output::note(format!("warning: {it}")));
            host.close().await;
        }
        outcome
    }

    /// `None` with a server.
    pub(super) fn host(&self) -> Option<&Arc<Host>> {
        if let Place::Here(host) = &self.place { Some(host) } else { None }
    }

    /// The folder that new work is to have: the named one, or else `usual`. On a server it gets a fresh one.
    pub(super) fn workspace(
        &self,
        named: Option<PathBuf>,
        usual: Option<&str>,
    ) -> Result<Option<PathBuf>, Failure> {
        match (&self.place, named) {
            (Place::Here(_), named) => {
                Ok(named.or(usual.map(PathBuf::from)).map(std::path::absolute).transpose()?)
            }
            (Place::Server(_), Some(_)) => Err(not_sent("--workspace names a folder").into()),
            (Place::Server(url), None) => {
                output::note(paint(
                    NOTICE,
                    format!(
                        "this works in a fresh workspace on {url}, without the files of this folder; `run` and `submit` send them with --attach ."
                    ),
                ));
                Ok(None)
            }
        }
    }

    /// Fails with a server, which has none of this machine's files.
    pub(super) fn require_files(&self, what: &str) -> Result<(), Failure> {
        Ok(self.host().map(drop).ok_or_else(|| not_sent(what))?)
    }

    pub(super) fn workflow(&self, file: &Path) -> Result<WorkflowSource, Failure> {
        Ok(match (WorkflowSource::named(file), &self.place) {
            (WorkflowSource::Path(_), Place::Server(_)) => {
                kiroku_runtime::read_workflow_files(file)?.into()
            }
            (source, _) => source,
        })
    }

    /// This shell's choice of model holds for this home's server, though that was started in another.
    pub(super) fn model(&self, flag: Option<String>) -> Option<String> {
        flag.or_else(|| self.host().and(self.config.variable("KIROKU_MODEL")).map(str::to_owned))
    }

    /// Says so if this request is one for an admin.
    pub(super) async fn is_for_an_admin(&self, request: &ApprovalObject) -> Result<bool, Error> {
        let is_so = request.kind == RequestKind::Approval
            && self.host().is_none()
            && !self.caller().await?.may_approve;
        if is_so {
            output::note(paint(
                NOTICE,
                "your token may not approve or deny a call, so an admin must",
            ));
        }
        Ok(is_so)
    }

    /// For whoever has just left work for a server.
    pub(super) async fn warn_if_nothing_works(&self) {
        let why = match self.caller().await {
            Ok(caller) if caller.is_paused => "all work is paused, until `kiroku unpause`",
            Ok(caller) if !caller.has_server => {
                "no server is running; start one with `kiroku serve`"
            }
            _ => return,
        };
        output::note(paint(NOTICE, format!("warning: {why}")));
    }
}

fn not_sent(what: &str) -> Error {
    Error::invalid(format!("{what} of this machine, and the server cannot reach that"))
        .hint(format!("send the files with --attach, or unset {URL} to work on this machine"))
}
