//! Plugins: a folder with a manifest and a program, which is started anew for each call and hook.

mod hooks;
mod process;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use kiroku_schemas::events::{EffectClass, HookPoint, Root};
use kiroku_schemas::is_plain_name;
use kiroku_schemas::plugin::{Hook, Manifest, PluginEffect, PluginTool};
use kiroku_schemas::settings::PluginSettings;
use kiroku_skills::folder::{self, Found, Links};
use kiroku_skills::prompt::Listed;
use serde_json::Value;

use self::hooks::GUARD_POINTS;
pub use self::hooks::HookInput;
use self::process::{Plugin, ToolHandler};
use crate::Surroundings;
use crate::entry::{Absent, Entry, is_portable_name};
use crate::registry::{is_reserved, replaceable};
use crate::schema::Schema;

pub const MANIFEST: &str = "plugin.toml";

const MAX_FILE_BYTES: u64 = 1 << 20;
const DEFAULT_TOOL_SECONDS: u32 = 60;
const MAX_TOOL_SECONDS: u32 = 86_400;

#[derive(Default)]
pub struct Plugins {
    pub(crate) tools: Vec<Arc<Entry>>,
    pub(crate) absent: Vec<Absent>,
    pub skills: BTreeMap<String, (Listed, Found)>,
    /// In the order of their plugins' names.
    hooks: Vec<(Arc<Plugin>, Hook)>,
    /// The required hooks of plugins that could not be loaded. They refuse everything.
    broken_guards: BTreeSet<(String, HookPoint)>,
    /// Each plugin, with all that is wrong with it.
    pub faults: BTreeMap<String, Vec<String>>,
}

/// The plugins' folders, by name.
pub fn folders(home: &Path) -> BTreeMap<String, PathBuf> {
    let entries = home.join("plugins").read_dir().into_iter().flatten().flatten();
    let named =
        entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()));
    named.filter(|(name, path)| !name.starts_with('.') && path.is_dir()).collect()
}

impl Plugins {
    /// `parse` reads a manifest's text, and `guess` finds the required hooks in one that is broken. Such
    /// a plugin is noted, and the others are loaded.
    pub fn load(
        surroundings: &Surroundings,
        settings: &BTreeMap<String, PluginSettings>,
        parse: impl Fn(&str) -> Result<Manifest, String>,
        guess: impl Fn(&str) -> Vec<HookPoint>,
        earlier: &Self,
    ) -> Self {
        let mut plugins = Self::default();
        let found = folders(&surroundings.home);
        for name in settings.keys().filter(|name| !found.contains_key(*name)) {
            plugins.note(
                name,
                "*",
                format!("the settings name it, and there is no folder plugins/{name}"),
            );
        }
        for (name, folder) in found {
            let allowed = settings.get(&name).cloned().unwrap_or_default();
            if !allowed.enabled {
                let reason = format!("`plugins.{name}.enabled` is false");
                plugins.absent.push(Absent {
                    name: "*".to_owned(),
                    toolset: toolset(&name),
                    reason,
                    is_fault: false,
                });
                continue;
            }
            plugins.faults.entry(name.clone()).or_default();
            let file = folder.join(MANIFEST);
            let text = read_text(&file);
            let manifest = text.clone().and_then(|text| parse(&text));
            let why = match manifest.map_err(|why| format!("{}: {why}", file.display())) {
                _ if !is_plain_name(&toolset(&name)) => {
                    "a plugin's name is up to 57 letters, digits, `-`, `_` and `.`".to_owned()
                }
                Ok(manifest)
                    if manifest.command.is_empty()
                        && !(manifest.tools.is_empty() && manifest.hooks.is_empty()) =>
                {
                    format!("{} has no `command`; add command = [\"./program\"]", file.display())
                }
                Ok(manifest) => {
                    plugins.add(&name, folder, manifest, &allowed, surroundings);
                    continue;
                }
                Err(why) => why,
            };
            let mut points = match text {
                Ok(text) => guess(&text),
                // It may hold any.
                Err(_) if file.symlink_metadata().is_ok() => GUARD_POINTS.into(),
                Err(_) => vec![],
            };
            points.extend(earlier.points_guarded_by(&name));
            let harm = match points.is_empty() {
                true => "",
                false => "; until that is mended, its required hooks refuse everything",
            };
            plugins.note(&name, "*", format!("{why}{harm}"));
            plugins.broken_guards.extend(points.into_iter().map(|point| (name.clone(), point)));
        }
        plugins
    }

    fn add(
        &mut self,
        name: &str,
        folder: PathBuf,
        manifest: Manifest,
        allowed: &PluginSettings,
        surroundings: &Surroundings,
    ) {
        for (skill_name, found) in folder::survey(&folder.join("skills"), Links::Followed).skills {
            let listed = |description| Listed {
                name: skill_name.clone(),
                description,
                root: Root::Plugin,
                ..Listed::default()
            };
            match found
                .front_matter()
                .map(|front| (listed(front.description), found))
                .map_err(|fault| fault.to_string())
            {
                Ok(_) if self.skills.contains_key(&skill_name) => self.note(
                    name,
                    &format!("skill {skill_name}"),
                    "another plugin has a skill of that name".to_owned(),
                ),
                Ok(skill) => _ = self.skills.insert(skill_name, skill),
                Err(why) => self.note(name, &format!("skill {skill_name}"), why),
            }
        }
        let granted = allowed.env.iter().filter_map(|it| {
            Some((it.to_string(), surroundings.variables.get(it.as_str())?.clone()))
        });
        let sandbox = (format!("plugins.{name}"), &allowed.sandbox);
        let program = surroundings.program(sandbox, manifest.command, granted, folder);
        let plugin = Arc::new(Plugin {
            name: name.to_owned(),
            program,
            masker: surroundings.masker.clone(),
        });
        // They stay, so that one that is required stops what it is there to stop.
        if let Some(why) =
            plugin.why_it_cannot_start(surroundings).filter(|_| !manifest.hooks.is_empty())
        {
            self.note(name, "hooks", why);
        }
        self.hooks.extend(manifest.hooks.into_iter().map(|hook| (plugin.clone(), hook)));
        for (tool_name, tool) in manifest.tools {
            let entry = self
                .why_off(&plugin, &tool_name, &tool, allowed, surroundings)
                .map_or_else(|| entry(&plugin, &tool_name, tool), Err);
            match entry {
                Ok(entry) => self.tools.push(Arc::new(entry)),
                Err(why) => self.note(name, &tool_name, why),
            }
        }
    }

    fn why_off(
        &self,
        plugin: &Plugin,
        name: &str,
        tool: &PluginTool,
        allowed: &PluginSettings,
        surroundings: &Surroundings,
    ) -> Option<String> {
        let settings = format!("plugins.{}", plugin.name);
        let lacking =
            tool.needs_env.iter().find(|it| !plugin.program.environment.contains_key(it.as_str()));
        Some(if !is_portable_name(name) || name.starts_with("mcp__") {
            "a tool's name is up to 64 ASCII letters, digits, `-` and `_`, and does not start with mcp__".to_owned()
        } else if is_reserved(name) && (!tool.overrides || replaceable(name).is_none()) {
            "a built-in tool has that name; rename it, or declare `override = true`".to_owned()
        } else if is_reserved(name) && !allowed.allow_override.iter().any(|it| it == name) {
            format!(
                "it would replace a built-in tool, which takes `{settings}.allow_override = [\"{name}\"]` in the settings"
            )
        } else if self.tools.iter().any(|other| other.name == name) {
            "another plugin has a tool of that name".to_owned()
        } else if let Some(variable) = lacking {
            format!(
                "it needs {variable}; set that, and grant it with `{settings}.env = [\"{variable}\"]`"
            )
        } else if let Some(why) = plugin.why_it_cannot_start(surroundings) {
            why
        } else {
            format!(
                "it needs `{}`, which is not on the PATH",
                tool.needs_programs.iter().find(|it| !surroundings.has_program(it))?
            )
        })
    }

    fn note(&mut self, plugin: &str, tool: &str, reason: String) {
        let fault = if tool == "*" { reason.clone() } else { format!("{tool}: {reason}") };
        self.faults.entry(plugin.to_owned()).or_default().push(fault);
        // The name of a toolset is recorded among the log's facts.
        let toolset =
            Some(toolset(plugin)).filter(|it| is_plain_name(it)).unwrap_or("plugin".to_owned());
        self.absent.push(Absent { name: tool.to_owned(), toolset, reason, is_fault: true });
    }
}

fn toolset(plugin: &str) -> String {
    format!("plugin-{plugin}")
}

fn entry(plugin: &Arc<Plugin>, name: &str, tool: PluginTool) -> Result<Entry, String> {
    let seconds = tool.timeout.map_or(DEFAULT_TOOL_SECONDS, u32::from).min(MAX_TOOL_SECONDS);
    Ok(Entry {
        name: name.to_owned(),
        toolset: replaceable(name).map_or_else(|| toolset(&plugin.name), str::to_owned),
        schema: Schema::foreign(&tool.description, &Value::Object(tool.parameters))?,
        effect: match tool.effect {
            PluginEffect::ReadOnly => EffectClass::ReadOnly,
            PluginEffect::Idempotent => EffectClass::Idempotent,
            PluginEffect::Once => EffectClass::Once,
        },
        time_limit: Some(Duration::from_secs(seconds.into())),
        max_result_bytes: tool.max_result_bytes.map(|bytes| bytes.get() as usize),
        needs: tool.needs_env,
        is_built_in: false,
        handler: Arc::new(ToolHandler { plugin: plugin.clone(), name: name.to_owned() }),
    })
}

fn read_text(path: &Path) -> Result<String, String> {
    let file = path.metadata().map_err(|error| error.to_string())?;
    if !file.is_file() || file.len() > MAX_FILE_BYTES {
        return Err(format!("it is not a file of at most {} MiB", MAX_FILE_BYTES >> 20));
    }
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    kiroku_schemas::text::decode_exactly(&bytes).map_err(|error| error.to_string())
}
