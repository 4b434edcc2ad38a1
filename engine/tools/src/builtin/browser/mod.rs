//! The browser's tools. `python/page.py` has what each does.

mod driver;

use std::sync::Arc;

use async_trait::async_trait;
use kiroku_schemas::events::EffectClass;
use kiroku_schemas::network::parse_url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::AccessWish;
use crate::Report;
use crate::entry::Entry;
use crate::tool::{Failure, Intent, Invocation, Tool};

pub const TOOLSET: &str = "browser";
/// The first that the sandbox has is used.
pub const PROGRAMS: [&str; 5] = [
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "chrome-headless-shell",
];
pub const NO_CHROMIUM: &str = "the browser needs `chromium` and `python3` where commands run: install them with \
    `sudo apt install chromium python3` or the like, or use an executor whose image has them";
pub(crate) const SCREENSHOT: &str = Vision::NAME;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Direction {
    Up,
    #[default]
    Down,
}

macro_rules! actions {
    ($($(#[doc = $doc:literal])+ $Name:ident = $action:literal { $($(#[$meta:meta])* $field:ident: $Type:ty,)* })+) => {
        $(
            $(#[doc = $doc])+
            #[derive(Default, Serialize, Deserialize, JsonSchema)]
            #[serde(deny_unknown_fields)]
            pub(crate) struct $Name { $($(#[$meta])* $field: $Type,)* }

            #[async_trait]
            impl Tool for $Name {
                type Arguments = Self;
                const NAME: &'static str = concat!("browser_", $action);
                const TOOLSET: &'static str = TOOLSET;
                const EFFECT: EffectClass = EffectClass::Command;

                async fn call(&self, arguments: Self, invocation: &Invocation<'_>) -> Result<Report, Failure> {
                    driver::perform($action, serde_json::json!(arguments), invocation).await
                }
            }
        )+

        pub(crate) fn entries() -> Vec<Arc<Entry>> {
            vec![Entry::built_in(Navigate::default()), $(Entry::built_in($Name::default())),+]
        }
    };
}

actions! {
    /// Get the browser's page as a tree of text, in which each link, button and field has a reference such as @e5.
    Snapshot = "snapshot" {
        /// It is always the whole page.
        full: Option<bool>,
    }
    /// Click in the browser. A file that this downloads goes to `downloads/` in the workspace.
    Click = "click" {
        /// From the snapshot, such as @e5.
        r#ref: String,
        /// Say OK to a confirm or prompt dialog that this opens. Otherwise it is dismissed.
        accept_dialog: Option<bool>,
        /// What to enter in a prompt dialog that is accepted.
        dialog_text: Option<String>,
    }
    /// Replace a field's text in the browser, or choose from a list by an option's label.
    Type = "type" {
        /// From the snapshot, such as @e5.
        r#ref: String,
        text: String,
        /// Say OK to a confirm or prompt dialog that this opens. Otherwise it is dismissed.
        accept_dialog: Option<bool>,
        /// What to enter in a prompt dialog that is accepted.
        dialog_text: Option<String>,
    }
    /// Scroll the browser's page, so that it loads more, or for a screenshot.
    Scroll = "scroll" {
        direction: Direction,
    }
    /// Go back in the browser, or close a tab that a link has opened.
    Back = "back" {}
    /// Press a key in the browser.
    Press = "press" {
        /// Such as Enter, Tab, ArrowDown or Control+a.
        key: String,
        /// Say OK to a confirm or prompt dialog that this opens. Otherwise it is dismissed.
        accept_dialog: Option<bool>,
        /// What to enter in a prompt dialog that is accepted.
        dialog_text: Option<String>,
    }
    /// Take a screenshot of the browser's page, and look at it.
    Vision = "vision" {
        /// What you want to know of it.
        question: Option<String>,
    }
    /// List the images of the browser's page.
    Images = "get_images" {}
    /// Get the messages and errors of the browser's console, or the value of some JavaScript.
    Console = "console" {
        clear: Option<bool>,
        expression: Option<String>,
    }
}

/// Open a web page in a real browser, to log in, fill in a form or run its scripts. This and the other
/// actions return a snapshot of the page. When your turn ends the page is closed, and cookies are kept.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Navigate {
    url: String,
}

#[async_trait]
impl Tool for Navigate {
    type Arguments = Self;
    const NAME: &'static str = "browser_navigate";
    const TOOLSET: &'static str = TOOLSET;
    const EFFECT: EffectClass = EffectClass::Command;

    /// The sandbox's own servers need no leave.
    fn intent(Self { url }: Self) -> Intent {
        let host =
            parse_url(&url).ok().filter(|it| it.scheme().starts_with("http")).and_then(|url| {
                let name = url
                    .host_str()
                    .filter(|it| !["localhost", "127.0.0.1", "[::1]"].contains(it))?;
                Some(url.port().map_or(name.to_owned(), |port| format!("{name}:{port}")))
            });
        let reason = format!("to open {url} in the browser");
        host.map_or(Intent::Other, |host| {
            Intent::Access(AccessWish { host: Some(host), path: None, read_only: None, reason })
        })
    }

    async fn call(
        &self,
        Self { url }: Self,
        invocation: &Invocation<'_>,
    ) -> Result<Report, Failure> {
        let url = parse_url(&url).ok().filter(|it| matches!(it.scheme(), "http" | "https"));
        let url =
            url.ok_or(Failure::Call("`url` must be a whole http or https URL.".to_owned()))?;
        driver::perform("navigate", serde_json::json!({ "url": url.as_str() }), invocation).await
    }
}
