//! Finding the requests that wait for a person.

use kiroku_schemas::{CallId, RunId};

use crate::{Error, Log, Scope};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ApprovalId {
    pub run: RunId,
    pub call: CallId,
}

impl Log {
    /// Takes `RUN.CALL`, or just a run that has one request open.
    pub async fn find_approval(&self, scope: &Scope, name: &str) -> Result<ApprovalId, Error> {
        let unknown = || Error::NotFound(format!("no approval matches `{name}`"));
        if let Some((run, call)) = name.rsplit_once('.') {
            return Ok(ApprovalId {
                run: self.find_in(scope, run).await?,
                call: call.parse().map_err(|_| unknown())?,
            });
        }
        let run = self.run(self.find_in(scope, name).await?).await?;
        match run.approvals.as_slice() {
            [only] => Ok(ApprovalId { run: only.run, call: only.call }),
            [] => Err(Error::NotFound(
                "that run waits for no approval; `kiroku approvals` lists those that do".to_owned(),
            )),
            several => {
                let ids: Vec<_> = several.iter().map(|approval| approval.short_id()).collect();
                Err(Error::Invalid(format!(
                    "that run has several requests open; name one of {}",
                    ids.join(", ")
                )))
            }
        }
    }
}
