//! The settings of tools: which a run gets, MCP servers, and plugins.

use crate::network::{HostPattern, Network};
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::VariableName;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ToolSettings {
    /// The toolsets of a run that names none. By default, all.
    pub toolsets: Option<Vec<String>>,
    /// How long a run's first request waits for MCP servers that are still connecting.
    pub wait_seconds: u32,
    /// The share of the model's window beyond which tools are loaded on demand.
    pub search_percent: u8,
}

impl Default for ToolSettings {
    fn default() -> Self {
        Self { toolsets: None, wait_seconds: 15, search_percent: 10 }
    }
}

/// An MCP server. `${NAME}` in `command`, `args`, `env`, `url` and `headers` is that variable's value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct McpSettings {
    /// Whether its tools are offered.
    pub enabled: bool,
    /// A program that speaks MCP on its standard input and output.
    pub command: Option<String>,
    /// The arguments of `command`.
    pub args: Vec<String>,
    /// The variables that `command` gets.
    pub env: Environment,
    /// The program's working folder. By default, the user's home.
    pub cwd: Option<PathBuf>,
    /// How far the program is confined.
    pub sandbox: ProgramSandbox,
    /// A server that speaks streamable HTTP.
    pub url: Option<String>,
    /// Sent with each request to `url`.
    pub headers: BTreeMap<String, String>,
    pub oauth: OAuthSettings,
    /// Patterns over the server's own names for its tools, in which `*` stands for anything.
    pub include: Option<Vec<String>>,
    /// Patterns of the tools that are left out.
    pub exclude: Vec<String>,
    /// Whether to believe a tool that calls itself read-only or idempotent.
    pub trust_hints: bool,
    /// Seconds for one call.
    pub timeout: NonZeroU32,
    /// Seconds for connecting.
    pub connect_timeout: NonZeroU32,
    /// After this long without a call it is put to sleep. 0 is never.
    pub idle_seconds: u32,
    /// Transport failures in a row that open its circuit breaker.
    pub breaker_failures: NonZeroU32,
    /// How long its circuit breaker stays open.
    pub breaker_seconds: NonZeroU32,
}

impl Default for McpSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            command: None,
            args: vec![],
            env: Environment::Names(vec![]),
            cwd: None,
            sandbox: ProgramSandbox::default(),
            url: None,
            headers: BTreeMap::new(),
            oauth: OAuthSettings::default(),
            include: None,
            exclude: vec![],
            trust_hints: false,
            timeout: const { NonZeroU32::new(300).unwrap() },
            connect_timeout: const { NonZeroU32::new(60).unwrap() },
            idle_seconds: 600,
            breaker_failures: const { NonZeroU32::new(3).unwrap() },
            breaker_seconds: const { NonZeroU32::new(60).unwrap() },
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`env` is a list of variables' names, or a table of names and texts")]
pub enum Environment {
    /// Variables of Kiroku's to pass on.
    Names(Vec<VariableName>),
    Values(BTreeMap<VariableName, String>),
}

impl Environment {
    pub fn templates(&self) -> Vec<(&VariableName, String)> {
        match self {
            Self::Names(names) => names.iter().map(|name| (name, format!("${{{name}}}"))).collect(),
            Self::Values(values) => {
                values.iter().map(|(name, text)| (name, text.clone())).collect()
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OAuthSettings {
    /// A client that has been registered by hand. Without it, Kiroku registers itself.
    pub client_id: Option<String>,
    /// The variable that holds that client's secret, if it has one.
    pub client_secret_env: Option<VariableName>,
    /// The scopes to ask for.
    pub scopes: Vec<String>,
    /// The port of the redirect to `http://127.0.0.1:PORT/callback`. By default, any that is free.
    pub port: u16,
}

/// Kiroku as an MCP server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct McpServerSettings {
    /// Those of Kiroku's own tools that clients may call.
    pub expose: Vec<ExposedTool>,
    /// Where they work. By default the current folder over stdio, and a fresh one for each call over HTTP.
    pub workspace: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ExposedTool {
    Terminal,
    ReadFile,
    WriteFile,
    Patch,
    SearchFiles,
}

impl ExposedTool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Terminal => "terminal",
            Self::ReadFile => "read_file",
            Self::WriteFile => "write_file",
            Self::Patch => "patch",
            Self::SearchFiles => "search_files",
        }
    }
}

/// What the user allows the plugin in the folder of this name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PluginSettings {
    /// Whether it is loaded.
    pub enabled: bool,
    /// Variables to pass on to it.
    pub env: Vec<VariableName>,
    /// Built-in tools that it may replace, if its manifest says that it does.
    pub allow_override: Vec<String>,
    /// How far its program is confined.
    pub sandbox: ProgramSandbox,
}

impl Default for PluginSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            env: vec![],
            allow_override: vec![],
            sandbox: ProgramSandbox::default(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WebSettings {
    /// Who answers `web_search`. The default is the first whose variable is set.
    pub search: Option<SearchEngine>,
    /// The root of its API.
    pub search_url: Option<crate::model::BaseUrl>,
    /// The variable that holds its key, in place of the usual one.
    pub api_key_env: Option<VariableName>,
    /// Hosts of which any page may be fetched unasked.
    pub allow_hosts: Vec<HostPattern>,
    /// Patterns over `host` or `host:port`, which may be fetched though their address is private.
    pub allow_private: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SearchEngine {
    Searxng,
    Brave,
    Tavily,
}

/// The sandbox of an MCP server or a plugin. Unless it is set, the program can do what its user can,
/// but for reading Kiroku's own files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "`sandbox` is true, false, or a table with `network`, `read`, `write` and `credentials`, each a list"
)]
pub enum ProgramSandbox {
    /// `true` confines it as a command is. With `false` it can read Kiroku's own files too.
    Switch(Option<bool>),
    /// It is confined as a command is, and given these.
    With(ProgramGrants),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProgramGrants {
    pub network: Network,
    pub credentials: Vec<String>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
}

impl ProgramSandbox {
    /// What it is given, if it is confined as a command is.
    pub fn grants(&self) -> Option<ProgramGrants> {
        match self {
            Self::Switch(switch) => (*switch == Some(true)).then(ProgramGrants::default),
            Self::With(grants) => Some(grants.clone()),
        }
    }
}

impl Default for ProgramSandbox {
    fn default() -> Self {
        Self::Switch(None)
    }
}
