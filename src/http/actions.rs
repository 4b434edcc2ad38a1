//! What a caller may do to runs, and see of what is learned. The HTTP API and the MCP server both go through here.

use std::path::Path;

use kiroku_runtime::{Library, Node, Scope, Submitted, user_of};
use kiroku_schemas::api::{Role, RunObject};
use kiroku_schemas::audit::ForkObject;
use kiroku_schemas::events::{Decision, Rating, RequestKind};
use kiroku_schemas::requests::{Answer, NewFork, NewMessage, NewRun};
use kiroku_schemas::{RunId, UserId};

use super::{Caller, Problem};

pub(super) fn require_absolute(workspace: Option<&Path>) -> Result<(), Problem> {
    match workspace.is_some_and(Path::is_relative) {
        true => {
            Err(Problem::invalid("`workspace` must be an absolute path on the server's machine"))
        }
        false => Ok(()),
    }
}

impl Caller {
    pub(crate) async fn submit(
        &self,
        node: &Node,
        new: &NewRun,
        key: Option<&str>,
    ) -> Result<Submitted, Problem> {
        self.require_admin_if(new.workspace.is_some(), "name a workspace")?;
        self.require_rights(node, &new.first_message())?;
        require_absolute(new.workspace.as_deref())?;
        if new.model.is_none() {
            node.config().default_model()?;
        }
        Ok(node.submit(new, key, &self.actor).await?)
    }

    pub(crate) async fn send(
        &self,
        node: &Node,
        run: RunId,
        message: &NewMessage,
        key: Option<&str>,
    ) -> Result<RunObject, Problem> {
        self.require_say_in(node, run).await?;
        self.require_rights(node, message)?;
        Ok(node.send(run, message, key, self.actor.clone()).await?)
    }

    /// A fork has its parent's user, and so that user's memory.
    pub(crate) async fn fork(
        &self,
        node: &Node,
        run: RunId,
        new: &NewFork,
    ) -> Result<ForkObject, Problem> {
        self.require_say_in(node, run).await?;
        self.require_admin_if(
            !self.scope().covers(&node.log().run(run).await?.user),
            "fork another user's run",
        )?;
        self.require_admin_if(new.workspace.is_some(), "name a workspace")?;
        self.require_admin_if(new.network, "grant the network")?;
        require_absolute(new.workspace.as_deref())?;
        let mut fork = node.fork(run, new, &self.actor, false).await?;
        Ok(ForkObject { notes: std::mem::take(&mut fork.notes), run: fork.queue().await? })
    }

    pub(crate) async fn cancel(&self, node: &Node, run: RunId) -> Result<RunObject, Problem> {
        self.require_say_in(node, run).await?;
        Ok(node.cancel(run, self.actor.clone()).await?)
    }

    pub(crate) async fn answer(
        &self,
        node: &Node,
        approval: &str,
        decision: Option<Decision>,
        text: String,
    ) -> Result<RunObject, Problem> {
        let id = node.log().find_approval(approval).await?;
        let open = node.log().run(id.run).await?.approvals;
        // Otherwise whoever can start a run could approve all that it does.
        let is_question =
            open.iter().any(|it| it.call == id.call && it.kind == RequestKind::Question);
        self.require_admin_if(!is_question, "answer anything but an open question")?;
        self.require_say_in(node, id.run).await?;
        let is_approval = !is_question && open.iter().any(|it| it.call == id.call);
        let is_refusal = Answer::refusal_in(&text).is_some();
        let decision = match decision {
            // A client may send `approve` with any words, since that also answers a question.
            Some(Decision::Approve | Decision::Always) if is_approval && is_refusal => {
                return Err(Problem::invalid(
                    "the decision approves, but the text begins with a refusal; send `deny`, or other words",
                ));
            }
            Some(decision) => decision,
            None if is_approval => {
                return Err(Problem::invalid(
                    "this is a request for approval, and words are no consent; send a `decision`",
                ));
            }
            None if text.is_empty() => {
                return Err(Problem::invalid("send a `decision`, or a `text`"));
            }
            None if is_question => Decision::Approve,
            None => return Err(id.not_open().into()),
        };
        Ok(node.answer(id, Answer { decision, text }, self.actor.clone()).await?)
    }

    pub(crate) async fn rate(
        &self,
        node: &Node,
        run: RunId,
        rating: Rating,
    ) -> Result<RunObject, Problem> {
        self.require_admin_if(
            !self.scope().covers(&node.log().run(run).await?.user),
            "rate another user's run",
        )?;
        Ok(node.rate(run, rating, self.actor.clone()).await?)
    }

    pub(crate) fn scope(&self) -> Scope {
        if self.require(Role::Admin, "").is_ok() {
            Scope::Everyone
        } else {
            Scope::Of(user_of(&self.actor))
        }
    }

    pub(crate) async fn library(&self, node: &Node) -> Result<Library, Problem> {
        Ok(node.library(self.scope(), self.actor.clone()).await?)
    }

    /// The library with one user's memory in it: the caller's own, unless another is named.
    pub(crate) async fn memory_of(
        &self,
        node: &Node,
        user: Option<UserId>,
    ) -> Result<Library, Problem> {
        let user = user.or(user_of(&self.actor));
        self.require_admin_if(!self.scope().covers(&user), "reach another user's memory")?;
        Ok(node.library(Scope::Of(user), self.actor.clone()).await?)
    }

    fn require_rights(&self, node: &Node, message: &NewMessage) -> Result<(), Problem> {
        self.require_admin_if(message.network, "grant the network")?;
        self.require_admin_if(
            message.verify.is_some() && !node.is_default_toolset("terminal"),
            "give a verify command while `tools.toolsets` has no terminal",
        )?;
        let reaches_out =
            message.executor.as_ref().is_some_and(|name| node.config().is_privileged(name));
        self.require_admin_if(reaches_out, "name an executor that reaches beyond the workspace")?;
        let are_usual = message.toolsets.iter().flatten().all(|name| node.is_default_toolset(name));
        self.require_admin_if(!are_usual, "name a toolset that is not in `tools.toolsets`")
    }

    /// A run that only an admin could start is for admins to direct.
    async fn require_say_in(&self, node: &Node, run: RunId) -> Result<(), Problem> {
        match self.require(Role::Admin, "direct a run that only an admin can start") {
            Err(refusal) if node.is_privileged(run).await? => Err(refusal),
            _ => Ok(()),
        }
    }
}
