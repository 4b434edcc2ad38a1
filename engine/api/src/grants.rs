//! What people have allowed all the runs of a project.

use kiroku_schemas::grants::GrantObject;

use crate::operation::operations;

operations! {
    /// A grant is made by answering a request for access with `always`.
    trait Grants;

    /// List the hosts and paths that projects have been granted
    GET "/v1/access", Administer:
    fn list_grants() -> Vec<GrantObject> as Json;

    /// Take one back, from each run's next turn on
    DELETE "/v1/access/{id}", Administer:
    fn revoke_grant(id: String as Path) -> GrantObject as Json;
}
