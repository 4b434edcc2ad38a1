//! OAuth for servers over HTTP. The protocol is rmcp's; this keeps the tokens and runs a login.

use std::fs::{self, File};
use std::io::{self, Write as _};
use std::os::unix::fs::DirBuilderExt as _;
use std::path::Path;

use async_trait::async_trait;
use kiroku_executors::blocking_io;
use kiroku_schemas::masker::Masker;
use kiroku_schemas::settings::McpSettings;
use kiroku_schemas::text::root_cause;
use rmcp::transport::auth::{
    AuthClient, AuthError, AuthorizationManager, AuthorizationRequest, AuthorizationSession,
    CredentialRefreshGuard, CredentialStore, StoredCredentials,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::link::Fault;
use super::target::{Remote, Target};
use crate::Surroundings;

/// One server's tokens, in a file that only the user can read.
struct Store(Remote);

#[derive(Serialize, Deserialize)]
struct Saved {
    /// They are for this server alone, whatever the settings come to say.
    url: String,
    credentials: StoredCredentials,
}

impl Store {
    fn read(&self) -> Option<StoredCredentials> {
        let saved: Saved =
            serde_json::from_slice(&blocking_io(|| fs::read(&self.0.credentials)).ok()?).ok()?;
        (saved.url == self.address()).then_some(saved.credentials)
    }

    fn address(&self) -> String {
        format!("{}{}", self.0.url.origin().ascii_serialization(), self.0.url.path())
    }

    fn folder(&self) -> io::Result<&Path> {
        let folder = self.0.credentials.parent().ok_or(io::ErrorKind::NotFound)?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map(|()| folder)
    }

    fn write(&self, credentials: StoredCredentials) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(self.folder()?)?;
        draft.write_all(&serde_json::to_vec(&Saved { url: self.address(), credentials })?)?;
        draft.as_file().sync_all()?;
        draft.persist(&self.0.credentials).map(drop).map_err(|failed| failed.error)
    }

    async fn manager(self) -> Result<AuthorizationManager, AuthError> {
        // The user has chosen the server, and its login may well be on their own network.
        let mut manager =
            AuthorizationManager::new_allowing_private_addresses(self.0.url.as_str()).await?;
        manager.set_credential_store(self);
        Ok(manager)
    }
}

fn failed(error: impl ToString) -> AuthError {
    AuthError::CredentialStoreError(error.to_string())
}

#[async_trait]
impl CredentialStore for Store {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.read())
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        blocking_io(|| self.write(credentials)).map_err(failed)
    }

    async fn clear(&self) -> Result<(), AuthError> {
        blocking_io(|| fs::remove_file(&self.0.credentials)).or_else(|it| {
            if it.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(failed(it)) }
        })
    }

    /// A refresh token may be good for one use, and several processes share it.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let path = self.0.credentials.with_extension("lock");
        let lock =
            blocking_io(|| self.folder().and_then(|_| File::create(path))).map_err(failed)?;
        let locked = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock))
            .await
            .map_err(failed)?;
        Ok(Some(CredentialRefreshGuard::new(locked.map_err(failed)?)))
    }
}

/// `None` if the user has never logged in.
pub(super) async fn authorised(
    remote: &Remote,
    client: reqwest::Client,
) -> Result<Option<AuthClient<reqwest::Client>>, Fault> {
    let store = Store(remote.clone());
    let Some(saved) = store.read() else { return Ok(None) };
    let restore = async {
        let mut manager = store.manager().await?;
        let is_logged_in = manager.initialize_from_store().await?;
        // A refresh needs it too, and it is not kept with the tokens.
        if let Some(secret) = &remote.client_secret {
            let config =
                rmcp::transport::auth::OAuthClientConfig::new(saved.client_id, remote.url.as_str());
            manager.configure_client(config.with_client_secret(secret))?;
        }
        Ok(is_logged_in.then(|| AuthClient::new(client, manager)))
    };
    restore.await.map_err(|error| match error {
        AuthError::AuthorizationRequired => Fault::NeedsLogin,
        error => Fault::Other(root_cause(&error)),
    })
}

pub(super) fn mask_tokens(remote: &Remote, text: &str) -> String {
    let response =
        Store(remote.clone()).read().and_then(|it| serde_json::to_value(it.token_response).ok());
    let response = response.unwrap_or_default();
    let tokens =
        ["access_token", "refresh_token"].map(|field| response.get(field).and_then(Value::as_str));
    Masker::new(tokens.into_iter().flatten().map(|token| ("OAUTH_TOKEN", token)))
        .unwrap_or_default()
        .mask(text)
        .into_owned()
}

/// A login that waits for the user's browser.
pub struct Login(AuthorizationSession);

impl Login {
    pub async fn begin(
        name: &str,
        settings: &McpSettings,
        surroundings: &Surroundings,
        redirect: &str,
    ) -> Result<Self, String> {
        let Target::Http(remote) = Target::of(name, settings, surroundings)? else {
            return Err("only a server with a `url` has a login".to_owned());
        };
        let mut request = AuthorizationRequest::new(redirect);
        request.client_name = Some("Kiroku".to_owned());
        request.client_id.clone_from(&settings.oauth.client_id);
        request.client_secret.clone_from(&remote.client_secret);
        request.scopes.clone_from(&settings.oauth.scopes);
        let begin = async {
            let mut manager = Store(remote).manager().await?;
            manager.set_metadata(manager.resolve_metadata().await?.metadata);
            AuthorizationSession::new(manager, request).await.map_err(|(_, error)| error)
        };
        begin.await.map(Self).map_err(|error| match error {
            AuthError::RegistrationFailed(why) => format!(
                "it does not let Kiroku register itself ({}); register a client there yourself, and under [mcp.{name}.oauth] set its `client_id`, any \
                 `client_secret_env`, and the `port` of its redirect",
                why.trim_start_matches("Dynamic registration failed: Registration failed: ")
            ),
            error => error.to_string(),
        })
    }

    /// For the user to open.
    pub fn url(&self) -> &str {
        self.0.get_authorization_url()
    }

    /// Takes the address to which the browser was sent back, and keeps the tokens.
    pub async fn finish(&self, address: &str) -> Result<(), String> {
        self.0.handle_callback_url(address).await.map(drop).map_err(|error| error.to_string())
    }
}
