//! Tokens.

use kiroku_schemas::api::TokenObject;
use kiroku_schemas::requests::NewToken;

use crate::operation::operations;
use crate::wire::Made;

operations! {
    /// A team's admins manage that team's.
    trait Tokens;

    /// List tokens
    GET "/v1/tokens", Manage:
    fn list_tokens() -> Vec<TokenObject> as Json;

    /// Make a token; only this answer has the token itself
    POST "/v1/tokens", Manage:
    fn create_token(new: NewToken as Body) -> Made<TokenObject> as Created;

    /// Revoke a token, by its name
    DELETE "/v1/tokens/{id}", Manage:
    fn revoke_token(name: String as Path) -> TokenObject as Json;
}
