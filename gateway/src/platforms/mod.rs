//! One file for each platform.

mod discord;
mod matrix;
mod qq;
mod signal;
mod slack;
mod telegram;
mod wecom;
pub(crate) mod whatsapp;

use crate::markup::Marks;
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
        Platform::QQ => Box::new(qq::QQ::new(&setup)?),
        Platform::WeCom => Box::new(wecom::WeCom::new(&setup)?),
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

/// Markdown as QQ and WeCom take it. Neither has escapes, so a zero-width space breaks what would mention someone.
const PLAIN_MARKDOWN: Marks = Marks {
    bold: "**",
    italic: "*",
    struck: "~~",
    names_language: true,
    escape_prose: without_mentions,
    escape_code: without_mentions,
    link: |text, url| format!("[{text}]({url})"),
};

fn without_mentions(text: &str) -> String {
    let broken =
        [("<@", "<\u{200b}@"), ("<qqbot-", "<\u{200b}qqbot-"), ("@everyone", "@\u{200b}everyone")];
    broken.iter().fold(text.to_owned(), |text, (mention, inert)| text.replace(mention, inert))
}

/// In a group, a message to the bot begins with its name.
fn after_mention(text: &str) -> &str {
    let rest = text
        .trim()
        .strip_prefix('@')
        .map(|it| it.trim_start_matches(|it: char| !it.is_whitespace()));
    rest.unwrap_or(text).trim()
}
