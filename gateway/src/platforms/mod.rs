//! One file for each platform.

mod discord;
mod matrix;
mod signal;
mod slack;
mod telegram;
pub(crate) mod whatsapp;

use kiroku_api::{Error, GatewayHost};
use kiroku_schemas::chat::Platform;
use kiroku_schemas::model::VariableName;
use kiroku_schemas::settings::PlatformSettings;

use crate::adapter::Adapter;

#[cfg(test)]
pub(crate) use self::discord::MARKS as DISCORD_MARKS;

pub(crate) fn adapter(
    platform: Platform,
    settings: &PlatformSettings,
    host: &dyn GatewayHost,
) -> Result<Box<dyn Adapter>, Error> {
    let setup = Setup { platform, settings, host };
    Ok(match platform {
        Platform::Telegram => Box::new(telegram::Telegram::new(&setup)?),
        Platform::Discord => Box::new(discord::Discord::new(&setup)?),
        Platform::Slack => Box::new(slack::Slack::new(&setup)?),
        Platform::Matrix => Box::new(matrix::Matrix::new(&setup)?),
        Platform::Signal => Box::new(signal::Signal::new(&setup)?),
        Platform::WhatsApp => Box::new(whatsapp::WhatsApp::new(&setup)?),
    })
}

/// What an adapter is made from.
struct Setup<'a> {
    platform: Platform,
    settings: &'a PlatformSettings,
    host: &'a dyn GatewayHost,
}

impl Setup<'_> {
    fn missing(&self, key: &str) -> Error {
        Error::invalid(format!(
            "[gateway.{}] needs `{key}`; `kiroku docs gateway` says what that is",
            self.platform
        ))
    }

    fn secret(&self, named: &Option<VariableName>, usual: &str) -> Result<String, Error> {
        let name = named.as_ref().map_or(usual, VariableName::as_str);
        let unset = || {
            Error::invalid(format!(
                "[gateway.{}] needs {name}, which is not set; put it in the home's .env",
                self.platform
            ))
        };
        self.host.variable(name).map(|it| it.trim().to_owned()).ok_or_else(unset)
    }

    fn token(&self, usual: &str) -> Result<String, Error> {
        self.secret(&self.settings.token_env, usual)
    }

    fn url<'a>(&'a self, usual: &'a str) -> &'a str {
        self.settings.api_url.as_deref().unwrap_or(usual)
    }

    fn account(&self) -> Result<String, Error> {
        self.settings
            .account
            .as_ref()
            .map(ToString::to_string)
            .ok_or_else(|| self.missing("account"))
    }
}
