//! Answering what a run asks. Words are never consent.

use kiroku_api::{Guard as _, NewAnswer};
use kiroku_schemas::access::Action;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::events::{Decision, RequestKind};
use kiroku_schemas::requests::Answer;

use crate::{Error, Result, Service};

impl Service {
    pub(super) async fn answer_request(
        &self,
        name: &str,
        NewAnswer { decision, text }: NewAnswer,
    ) -> Result<RunObject> {
        let (id, node) = (self.log().find_approval(&self.scope(), name).await?, self.node().await?);
        let mut open = self.log().run(id.run).await?.approvals.into_iter();
        let Some(request) = open.find(|it| (it.run, it.call) == (id.run, id.call)) else {
            // It may open in a moment, and must not find an answer that nobody was allowed to give.
            return Err(id.not_open().into());
        };
        let is_approval = request.kind == RequestKind::Approval;
        self.require_if(is_approval, Action::Manage, "answer anything but an open question")?;
        let decision = match decision {
            // A client may send `approve` with any words, since that also answers a question.
            Some(Decision::Approve | Decision::Always)
                if is_approval && Answer::refusal_in(&text).is_some() =>
            {
                return Err(Error::invalid(
                    "the decision approves, but the text begins with a refusal; send `deny`, or other words",
                ));
            }
            Some(decision) => decision,
            None if is_approval => {
                let id = request.short_id();
                let why = format!(
                    "{id} is a request for approval, not a question, and words are no consent; it still waits for a `decision`"
                );
                return Err(Error::invalid(why).hint(format!(
                    "use `kiroku approve {id} [--text TEXT]` or `kiroku deny {id} [--reason TEXT]`"
                )));
            }
            None if text.is_empty() => {
                return Err(Error::invalid("send a `decision`, or a `text`"));
            }
            None => Decision::Approve,
        };
        node.require_may_answer(self.principal(), &request, decision).await?;
        Ok(node.answer(id, Answer { decision, text }, self.principal.actor.clone()).await?)
    }
}
