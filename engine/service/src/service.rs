//! What the operations of all nouns share.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use kiroku_api::wire::{Made, Presentable};
use kiroku_api::{Guard, LONGEST_WAIT, MAX_PAGE, Wait};
use kiroku_runtime::Submitted;
use kiroku_schemas::access::{Action, Principal, Scope};
use kiroku_schemas::api::RunObject;
use kiroku_schemas::network::HostPattern;
use kiroku_schemas::requests::NewMessage;
use kiroku_schemas::{RunId, Timestamp, UserId};

use crate::actions::Actions;
use crate::library::Library;
use crate::queries::Queries;
use crate::{Error, Host, Result};

#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) host: Arc<Host>,
    pub(crate) principal: Principal,
}

#[async_trait::async_trait]
impl Guard for Service {
    /// People know a chat's user by the platform's id, for as long as that has not been erased.
    async fn present(&self, result: &mut dyn Presentable) -> Result<()> {
        let json = result.to_json()?;
        self.log().with_real_names(&json).await?.map_or(Ok(()), |json| result.set_json(&json))
    }

    fn principal(&self) -> &Principal {
        &self.principal
    }
}

pub(crate) fn now() -> Timestamp {
    jiff::Timestamp::now().into()
}

pub(crate) fn page_size(asked: Option<u32>, default: u32) -> Result<u32> {
    let size = Some(asked.unwrap_or(default)).filter(|it| (1..=MAX_PAGE).contains(it));
    size.ok_or_else(|| Error::invalid(format!("`limit` is from 1 to {MAX_PAGE}")))
}

impl Service {
    pub(crate) fn log(&self) -> &Queries {
        &self.host.log
    }

    pub(crate) async fn node(&self) -> Result<&Actions> {
        self.host.actions().await
    }

    pub(crate) async fn library(&self) -> Result<Library> {
        Ok(Library::open(self.node().await?, &self.principal).await?)
    }

    pub(crate) fn scope(&self) -> Scope {
        self.principal.scope()
    }

    /// By the id that the log has. `owner` stands for the owner of the home, who is no user.
    pub(crate) async fn user_named(&self, user: UserId) -> Result<Option<UserId>> {
        match user.0.as_str() {
            name if name.is_empty() || name.contains('\0') => Err(Error::invalid(
                "a user is named like token:NAME or telegram:12345, with no NUL",
            )),
            "owner" => Ok(None),
            _ => Ok(Some(self.log().user_known_as(user).await?)),
        }
    }

    pub(crate) fn require_if(&self, condition: bool, action: Action, to: &str) -> Result<()> {
        if condition { self.require(action, to) } else { Ok(()) }
    }

    pub(crate) fn require_workspace(&self, workspace: Option<&Path>) -> Result<()> {
        self.require_if(workspace.is_some(), Action::Administer, "name a workspace")?;
        match workspace.is_some_and(Path::is_relative) {
            true => {
                Err(Error::invalid("`workspace` must be an absolute path on the server's machine"))
            }
            false => Ok(()),
        }
    }

    pub(crate) async fn require_may_reach(
        &self,
        network: bool,
        hosts: &[HostPattern],
    ) -> Result<()> {
        let (asked, by) = (
            NewMessage { network, allow_hosts: hosts.to_vec(), ..NewMessage::default() },
            &self.principal,
        );
        Ok(self.node().await?.require_rights(by, by.team.as_ref(), &asked)?)
    }

    /// A result leaves from the server's machine, and not from a sandbox.
    pub(crate) fn require_may_deliver(&self, to: &[String], names_a_variable: bool) -> Result<()> {
        let is_no_webhook =
            |to: &String| !["http://", "https://"].iter().any(|it| to.starts_with(it));
        self.require_if(!to.is_empty(), Action::Manage, "have a result delivered")?;
        self.require_if(
            to.iter().any(is_no_webhook),
            Action::Administer,
            "deliver to a file or a chat",
        )?;
        self.require_if(names_a_variable, Action::Administer, "name a variable of the server's")
    }

    /// Every run is found here, so one that the principal may not see does not exist.
    pub(crate) async fn find(&self, name: &str) -> Result<RunId> {
        Ok(self.log().find_for(&self.principal, name).await?)
    }

    /// For a name that a query is to look up by itself.
    pub(crate) async fn settle_last(&self, name: &mut String) -> Result<()> {
        if name == "last" {
            *name = self.find(name).await?.to_string();
        }
        Ok(())
    }

    /// Here `last` is never a run of another project.
    pub(crate) async fn find_to_change(&self, name: &str) -> Result<RunId> {
        let id = self.find(name).await?;
        let Some(here) = self.principal.project.as_ref().filter(|_| name == "last") else {
            return Ok(id);
        };
        let run = self.log().fold(id).await?.run;
        match run.project().filter(|it| {
            it.root != here.root && run.started_from.as_ref().is_none_or(|it| it.root != here.root)
        }) {
            None => Ok(id),
            Some(other) => Err(Error::invalid(format!(
                "no run has been started from {}, and the newest one belongs to {}",
                here.root, other.root
            ))
            .hint(format!("go to that folder, or name the run: {}", id.short()))),
        }
    }

    /// A run that the principal may send words to, and stop.
    pub(crate) async fn find_to_direct(&self, name: &str) -> Result<RunId> {
        let run = self.find_to_change(name).await?;
        self.require_say_in(run).await.map(|()| run)
    }

    pub(crate) async fn require_say_in(&self, run: RunId) -> Result<()> {
        match self.principal.may(Action::Administer) {
            true => Ok(()),
            false => Ok(self.node().await?.require_say_in(&self.principal, run).await?),
        }
    }

    pub(crate) async fn require_own(&self, run: RunId, to: &str) -> Result<()> {
        let owner = self.log().store.owner(run).await?.unwrap_or_default();
        self.require_if(owner.user != self.principal.actor.user(), Action::Manage, to)
    }

    pub(crate) async fn wait(
        &self,
        run: RunObject,
        Wait { wait, timeout }: &Wait,
    ) -> Result<RunObject> {
        if !wait || run.has_stopped() {
            return Ok(run);
        }
        let patience = timeout.map_or(LONGEST_WAIT, Duration::from_secs).min(LONGEST_WAIT);
        Ok(self.node().await?.wait(run.id, patience).await?)
    }

    pub(crate) async fn wait_for_new(
        &self,
        Submitted { run, is_new }: Submitted,
        wait: &Wait,
    ) -> Result<Made<RunObject>> {
        Ok(Made { value: self.wait(run, wait).await?, is_new: is_new && !wait.wait })
    }
}
