//! Listing and revoking what projects have been granted.

use async_trait::async_trait;
use kiroku_api::Grants;
use kiroku_schemas::grants::GrantObject;
use kiroku_schemas::text::clip;

use crate::{Error, Result, Service};

#[async_trait]
impl Grants for Service {
    async fn list_grants(&self) -> Result<Vec<GrantObject>> {
        Ok(self.log().project_grants().await?)
    }

    async fn revoke_grant(&self, id: String) -> Result<GrantObject> {
        let found = self.list_grants().await?.into_iter().find(|it| it.id.to_string() == id);
        let grant = found.ok_or_else(|| {
            Error::not_found(format!("there is no grant `{}`", clip(&id, 80)))
                .hint("`kiroku access list` shows them")
        })?;
        self.log().revoke_grant(grant.id, self.principal.actor.clone()).await?;
        Ok(grant)
    }
}
