//! Adding MCP servers to the settings: by name, by command, or as other clients write them.

use crate::Error;
use crate::draft::OwnFile;
use crate::mcp::tidy_name;
use crate::{Config, SettingsError, file, unknown};
use kiroku_schemas::network::Network;
use kiroku_schemas::settings::ProgramGrants;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// A server that can be added by its name alone. Nothing is fetched until it is first used.
#[derive(Serialize)]
pub struct Optional {
    pub name: &'static str,
    pub description: &'static str,
    pub command: &'static [&'static str],
    /// It is for the web, and so reaches every public host. Others reach only the index that they come from.
    #[serde(skip)]
    uses_the_web: bool,
    /// It works on the folder in which it is added.
    #[serde(skip)]
    uses_files: bool,
}

#[rustfmt::skip]
pub const CATALOGUE: [Optional; 5] = [
    Optional { name: "browser", description: "Drive a headless browser, with Playwright", command: &["npx", "-y", "@playwright/mcp", "--headless"], uses_the_web: true, uses_files: false },
    Optional { name: "fetch", description: "Fetch a web page as Markdown", command: &["uvx", "mcp-server-fetch"], uses_the_web: true, uses_files: false },
    Optional { name: "git", description: "Read and change git repositories", command: &["uvx", "mcp-server-git"], uses_the_web: false, uses_files: true },
    Optional { name: "memory", description: "Keep a knowledge graph", command: &["npx", "-y", "@modelcontextprotocol/server-memory"], uses_the_web: false, uses_files: false },
    Optional { name: "time", description: "Tell the time, and convert between zones", command: &["uvx", "mcp-server-time"], uses_the_web: false, uses_files: false },
];

/// Servers that are to be added to the settings, by name.
pub struct NewServers {
    servers: BTreeMap<String, NewServer>,
    /// For each of the others that were given, why not.
    pub left_out: Vec<String>,
}

/// As other clients write one.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct NewServer {
    command: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    args: Vec<String>,
    cwd: Option<String>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    url: Option<String>,
    enabled: Option<bool>,
    #[serde(alias = "includeTools", alias = "enabledTools")]
    include: Option<Vec<String>>,
    #[serde(
        skip_serializing_if = "Vec::is_empty",
        alias = "excludeTools",
        alias = "disabledTools"
    )]
    exclude: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    headers: BTreeMap<String, String>,
    #[serde(skip_deserializing)]
    sandbox: Option<ProgramGrants>,
    #[serde(skip_serializing)]
    disabled: bool,
    #[serde(skip_serializing, rename = "type")]
    transport: String,
    /// What only other clients have a use for.
    #[serde(skip_serializing, flatten)]
    passed_over: BTreeMap<String, IgnoredAny>,
}

/// People write a port as a number, and editors a variable as `${env:NAME}`. `depth` is 0 for a server.
fn plain(json: Value, folder: &str, depth: usize) -> Result<Value, String> {
    let inner = |value| plain(value, folder, depth + 1);
    Ok(match json {
        Value::String(text) if text.contains("${input:") => {
            return Err("it has an ${input:…}, which only an editor can fill in; write ${NAME} instead, and set that variable".to_owned());
        }
        Value::String(text) => {
            text.replace("${env:", "${").replace("${workspaceFolder}", folder).into()
        }
        Value::Array(items) => items.into_iter().map(inner).collect::<Result<_, _>>()?,
        Value::Object(fields) => {
            let given = fields.into_iter().filter(|(_, value)| !value.is_null());
            given.map(|(name, value)| Ok((name, inner(value)?))).collect::<Result<_, String>>()?
        }
        other if depth > 1 => other.to_string().into(),
        other => other,
    })
}

/// The project whose servers a file lists, by the names that clients give such files.
fn project_of(file: &Path) -> Option<PathBuf> {
    let folder = std::path::absolute(file).ok()?.parent()?.canonicalize().ok()?;
    match folder.file_name()?.to_str()? {
        ".cursor" | ".gemini" | ".roo" | ".vscode" => folder.parent().map(Path::to_owned),
        _ => file.ends_with(".mcp.json").then_some(folder),
    }
}

impl NewServer {
    fn read(json: Value, folder: &Path) -> Result<Self, String> {
        let json = plain(json, &folder.to_string_lossy(), 0)?;
        let mut server = Self::deserialize(json).map_err(|error| error.to_string())?;
        if server.transport == "sse" {
            let why = "it uses the old HTTP+SSE transport; use the server's streamable HTTP address, which often ends in /mcp";
            return Err(why.to_owned());
        }
        server.enabled = (server.disabled || server.enabled == Some(false)).then_some(false);
        Ok(server)
    }

    /// Kiroku would start it in its own home, where the paths that are written from `folder` lead nowhere.
    fn settle_in(&mut self, folder: &Path, is_its_project: bool) {
        let Some(command) = &mut self.command else { return };
        let is_relative = |path: &str| !path.starts_with(['/', '~', '$']);
        let from = |folder: &Path, path: &str| {
            folder.join(path).components().collect::<PathBuf>().display().to_string()
        };
        let needs_folder = is_its_project
            || self
                .args
                .iter()
                .any(|it| is_relative(it) && !it.is_empty() && folder.join(it).exists());
        self.cwd = match self.cwd.take() {
            Some(cwd) if is_relative(&cwd) => Some(from(folder, &cwd)),
            cwd => cwd.or_else(|| needs_folder.then(|| from(folder, ""))),
        };
        if command.contains('/') && is_relative(command) {
            *command = from(self.cwd.as_deref().map_or(folder, Path::new), command);
        }
    }
}

impl NewServers {
    /// `words` are a URL, or a program with its arguments, or none for an entry of the catalogue.
    pub fn one(
        config: &Config,
        name: &str,
        mut words: Vec<String>,
        env: BTreeMap<String, String>,
        headers: BTreeMap<String, String>,
    ) -> Result<Self, Error> {
        let here = std::env::current_dir().map_err(Error::at(".".as_ref()))?;
        let (mut sandbox, mut starts_here) = (None, false);
        if words.is_empty() {
            let listed = CATALOGUE.iter().find(|entry| entry.name == name).ok_or_else(|| {
                let error =
                    unknown("server in the catalogue", name, CATALOGUE.iter().map(|it| it.name));
                SettingsError {
                    hint: format!(
                        "{} (for any other, give its URL or its command after its name)",
                        error.hint
                    ),
                    ..error
                }
            })?;
            let mut folders = config.variable("PATH").into_iter().flat_map(std::env::split_paths);
            let command = match listed.command {
                ["uvx", program] if folders.any(|folder| folder.join(program).is_file()) => {
                    std::slice::from_ref(program)
                }
                command => command,
            };
            words = command.iter().map(|word| (*word).to_owned()).collect();
            let hosts: &[&str] = match command.first() {
                _ if listed.uses_the_web => &["*"],
                Some(&"uvx") => &["pypi.org", "files.pythonhosted.org"],
                Some(&"npx") => &["registry.npmjs.org"],
                _ => &[],
            };
            let network = Network::Hosts(hosts.iter().flat_map(|it| it.parse()).collect());
            let write = Vec::from_iter(listed.uses_files.then(|| here.clone()));
            starts_here = listed.uses_files;
            sandbox = Some(ProgramGrants { network, write, ..ProgramGrants::default() });
        }
        let (first, mut server) = (
            words.remove(0),
            NewServer { env, headers, sandbox, args: words, ..NewServer::default() },
        );
        if first.starts_with("http://") || first.starts_with("https://") {
            server.url = Some(first);
        } else {
            server.command = Some(first);
        }
        server.settle_in(&here, starts_here);
        Ok(Self { servers: [(name.to_owned(), server)].into(), left_out: vec![] })
    }

    /// The `mcpServers` object of other clients, with or without what stands around it.
    /// With a name, it may be one server's alone.
    pub fn pasted(text: &str, name: Option<&str>, file: Option<&Path>) -> Result<Self, Error> {
        let project = file.and_then(project_of);
        let folder = project
            .clone()
            .map_or_else(std::env::current_dir, Ok)
            .map_err(Error::at(".".as_ref()))?;
        let unfit = |why: String| {
            let hint = r#"it should be like {"mcpServers": {"time": {"command": "uvx", "args": ["mcp-server-time"]}}}"#;
            Error::from(SettingsError::new(
                format!("this is not a list of MCP servers: {why}"),
                hint,
            ))
        };
        // JSON with comments and last commas, as editors allow, is JSON5.
        let text = text.trim().trim_end_matches(',');
        let whole = if text.starts_with('"') { format!("{{{text}\n}}") } else { text.to_owned() };
        let json: Value = json5::from_str(&whole).map_err(|error| unfit(error.to_string()))?;
        let listed = ["/mcpServers", "/servers", "/mcp/servers"]
            .into_iter()
            .find_map(|place| json.pointer(place));
        let servers = match name {
            Some(name) if listed.is_none() => Ok([(name.to_owned(), json)].into()),
            _ => BTreeMap::<String, Value>::deserialize(listed.unwrap_or(&json)),
        };
        let (mut added, mut left_out) = (BTreeMap::new(), vec![]);
        for (name, server) in servers.map_err(|error| unfit(error.to_string()))? {
            match NewServer::read(server, &folder) {
                Err(why) => left_out.push(format!("in `{name}`, {why}")),
                Ok(_) if tidy_name(&name).is_empty() => {
                    left_out.push(format!("the name `{name}` needs some ASCII letters or digits"));
                }
                Ok(_) if added.contains_key(&tidy_name(&name)) => {
                    left_out
                        .push(format!("two of them would both be named `{}`", tidy_name(&name)));
                }
                Ok(mut server) => {
                    server.settle_in(&folder, project.is_some());
                    added.insert(tidy_name(&name), server);
                }
            }
        }
        match (added.is_empty(), left_out.is_empty()) {
            (true, true) => Err(unfit("it is empty".to_owned())),
            (true, false) => Err(Error::CannotChange(format!(
                "no MCP server can be added: {}",
                left_out.join("; ")
            ))),
            (false, _) => Ok(Self { servers: added, left_out }),
        }
    }

    /// The keys that Kiroku has no use for, each after its server's name.
    pub fn passed_over(&self) -> Vec<String> {
        let keys = self.servers.iter().flat_map(|(name, server)| {
            server.passed_over.keys().map(move |key| format!("{name}.{key}"))
        });
        keys.collect()
    }
}

impl Config {
    /// Adds them at the end of the file, which otherwise stays as it is. Returns their names.
    pub fn add_mcp_servers(
        &self,
        NewServers { servers, .. }: NewServers,
    ) -> Result<Vec<String>, Error> {
        self.home.create()?;
        let file = OwnFile::read(self.home.config())?;
        if let Some(name) = servers.keys().find(|name| self.settings.mcp.contains_key(*name)) {
            return Err(Error::CannotChange(format!(
                "there is an MCP server named `{name}` already; change it in {}, or choose another name",
                file.path.display()
            )));
        }
        let new = toml::to_string(&BTreeMap::from([("mcp", &servers)]))
            .map_err(|error| Error::Bug(error.to_string()))?;
        let text =
            [file.old.text().trim_end(), &new].join("\n\n").trim_start_matches('\n').to_owned();
        file::parse(&text, &self.home).map_err(|error| error.on_line(None))?;
        file.write(&text)?;
        Ok(servers.into_keys().collect())
    }
}
