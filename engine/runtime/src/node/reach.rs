//! What a run may reach: its executor's settings, with all that it, its team and its project have been
//! granted. It comes from today's settings, so that tightening them holds for old runs too.

use std::path::{Path, PathBuf};

use kiroku_config::Config;
use kiroku_core::Run;
use kiroku_executors::Setup;
use kiroku_executors::blocking_io;
use kiroku_schemas::TeamId;
use kiroku_schemas::grants::Grant;
use kiroku_schemas::network::{HostPattern, Network, WebAccess};
use kiroku_schemas::settings::{ExecutorKind, ExecutorSettings};

use super::{Engine, RunFolders};
use crate::Error;

#[derive(Clone)]
pub(super) struct Reach {
    pub(super) settings: ExecutorSettings,
    /// They are left out of the settings, since not every executor of a project can take them.
    pub(super) project_hosts: Vec<HostPattern>,
    /// For the web tools alone.
    pages: Vec<HostPattern>,
    granted_paths: Vec<PathBuf>,
    open_git_settings: Vec<PathBuf>,
}

impl Engine {
    /// `network` is granted for one turn.
    pub(super) async fn reach(
        &self,
        run: &Run,
        executor: &str,
        network: bool,
    ) -> Result<Reach, Error> {
        let mut settings = self.config.executor(executor)?;
        if network {
            settings.network = Network::Open(true);
        }
        let (project_hosts, granted_paths, open_git_settings) = Default::default();
        let pages = self.config.settings.web.allow_hosts.clone();
        let mut reach = Reach { settings, project_hosts, pages, granted_paths, open_git_settings };
        if run.origin.trial.is_some() {
            return reach.shut_off(executor);
        }
        let of_team =
            self.team_settings(run.origin.team.as_ref()).into_iter().flat_map(|it| &it.credentials);
        of_team.for_each(|name| reach.add(&Grant::Credential(name.clone())));
        run.access.grants.iter().for_each(|grant| reach.add(grant));
        if let Some(project) = project_of(run) {
            let all = self.log.project_grants().await?.into_iter();
            for grant in all.filter(|it| it.project == project).map(|it| it.grant) {
                match grant {
                    Grant::Host(host) => reach.project_hosts.push(host),
                    grant => reach.add(&grant),
                }
            }
        }
        Ok(reach)
    }

    /// Whether a team's own admins may give it to the team's runs.
    pub fn is_the_teams_to_give(&self, team: Option<&TeamId>, grant: &Grant) -> bool {
        let own = self.team_settings(team).map_or(&[][..], |it| &it.hosts);
        match grant.host() {
            Some(host) => !host.is_private() && own.iter().any(|it| it.covers(host)),
            None => grant.path().is_none(),
        }
    }

    /// A path as it is granted: absolute, and free of links as far as it exists.
    pub(super) fn grantable(&self, path: &Path) -> Result<String, String> {
        blocking_io(|| {
            let path = std::path::absolute(path).map_err(|why| why.to_string())?;
            let real = path.ancestors().find_map(|above| {
                Some(
                    above
                        .canonicalize()
                        .ok()?
                        .join(path.strip_prefix(above).ok()?)
                        .components()
                        .collect(),
                )
            });
            let real: PathBuf = real.unwrap_or(path);
            let is_closed =
                real.starts_with(&self.home) && !real.starts_with(self.home.join("workspaces"));
            if is_closed || real.iter().any(|it| it == "..") {
                return Err(format!(
                    "{} is in Kiroku's own home, or leads nowhere",
                    real.display()
                ));
            }
            real.into_os_string().into_string().map_err(|_| "its name is not UTF-8".to_owned())
        })
    }
}

pub(super) fn can_shut_off(settings: &ExecutorSettings) -> bool {
    settings.kind != ExecutorKind::Ssh && !settings.is_unconfined()
}

/// The one whose grants a run has. A fresh workspace is in none.
pub(super) fn project_of(run: &Run) -> Option<String> {
    run.own_project().map(|it| it.name().to_owned())
}

impl Reach {
    fn shut_off(self, executor: &str) -> Result<Self, Error> {
        if !can_shut_off(&self.settings) {
            return Err(Error::Invalid(format!(
                "the executor `{executor}` cannot keep a trial to its own files"
            )));
        }
        let (credentials, env, write) = Default::default();
        let settings = ExecutorSettings {
            network: Network::Open(false),
            credentials,
            env,
            write,
            ..self.settings
        };
        Ok(Self { settings, pages: vec![], ..self })
    }

    fn add(&mut self, grant: &Grant) {
        let settings = &mut self.settings;
        let has_paths = settings.works_here() && !settings.is_unconfined();
        match grant {
            Grant::Host(host) if !settings.is_unconfined() => settings.network.allow(host),
            Grant::Host(host) | Grant::Fetch(host) => self.pages.push(host.clone()),
            Grant::Read(path) | Grant::Write(path) if has_paths => {
                let is_read = matches!(grant, Grant::Read(_));
                let (path, all) = (
                    PathBuf::from(path),
                    if is_read { &mut settings.read } else { &mut settings.write },
                );
                if !all.contains(&path) {
                    self.granted_paths.push(path.clone());
                    all.push(path);
                }
            }
            Grant::GitSettings(path) => self.open_git_settings.push(path.into()),
            Grant::Credential(name) if !settings.credentials.contains(name) => {
                settings.credentials.push(name.clone())
            }
            _ => {}
        }
    }

    /// Whether there is no need to ask for it.
    pub(super) fn has(&self, grant: &Grant, workspace: &Path) -> bool {
        let ExecutorSettings { network, read, write, .. } = &self.settings;
        let is_in =
            |path: &str, all: &[PathBuf]| all.iter().any(|it| Path::new(path).starts_with(it));
        let can_write = |path| is_in(path, write) || Path::new(path).starts_with(workspace);
        match grant {
            _ if self.settings.is_unconfined() => true,
            Grant::Host(host) => {
                network.covers(host) || self.project_hosts.iter().any(|it| it.covers(host))
            }
            Grant::Read(path) => is_in(path, read) || can_write(path),
            Grant::Write(path) => can_write(path),
            Grant::GitSettings(path) => is_in(path, &self.open_git_settings),
            Grant::Fetch(_) | Grant::Url(_) | Grant::Credential(_) => false,
        }
    }

    pub(super) fn on_the_web(self, run: &Run) -> WebAccess {
        // A workflow's own `tool` step has no model to make a URL up.
        let is_ordered = run.turn.as_ref().is_some_and(|turn| turn.order.is_some());
        let mut network = if is_ordered { Network::Open(true) } else { self.settings.network };
        self.pages.iter().chain(&self.project_hosts).for_each(|host| network.allow(host));
        WebAccess { known: run.access.known_urls.clone(), network }
    }

    pub(super) fn setup(
        &self,
        config: &Config,
        folders: &RunFolders,
        executor: &str,
    ) -> Result<Setup, Error> {
        let setup = Setup {
            granted_paths: self.granted_paths.clone(),
            open_git_settings: self.open_git_settings.clone(),
            ..folders.setup(config, executor, self.settings.clone())
        };
        setup.settings.check_list().map_err(|why| {
            Error::Invalid(format!("the executor `{executor}` cannot be used so: {why}"))
        })?;
        Ok(setup.with_credentials(&config.settings.credentials)?)
    }
}
