//! The demo's scratch home and workspace.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use kiroku_config::Config;
use kiroku_runtime::Error;
use kiroku_schemas::model::Api;
use kiroku_schemas::settings::{
    ExecutorSettings, Learning, ModelSettings, SandboxChoice, Settings, SideModels,
};
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tokio::process::Command;

use crate::cli::exit::Failure;
use crate::cli::output::note;

pub(super) const PROMPT: &str = "total.sh should add up the amounts in sales.csv, but it is wrong. Fix it, then run sh publish.sh once.";
pub(super) const RIGHT_REPORT: &str = "Total sales: 465";

pub(super) const SECOND_PROMPT: &str = "Check the total of the sales report. Do not publish it.";

/// The models of the first run, of its review, and of the second run.
const ROLES: [&str; 3] = ["demo", "review", "second"];
const SCRIPTS: [&str; 3] =
    [include_str!("script.json"), include_str!("review.json"), include_str!("second.json")];

const WORKSPACE: [(&str, &str); 3] = [
    ("sales.csv", "item,units,amount\ntea,3,120\nrice,1,300\nink,5,45\n"),
    ("total.sh", include_str!("total.sh")),
    ("publish.sh", include_str!("publish.sh")),
];

pub(super) struct Stage {
    scratch: TempDir,
    program: PathBuf,
    /// The variables that hold a real model's key, which stay out of the scratch home.
    secrets: Vec<(String, String)>,
}

impl Stage {
    pub(super) async fn set(model: Option<&str>, keep: bool) -> Result<Self, Failure> {
        let scratch =
            tempfile::Builder::new().prefix("kiroku-demo-").disable_cleanup(keep).tempdir()?;
        let mut stage = Self { scratch, program: std::env::current_exe()?, secrets: vec![] };
        fs::create_dir(stage.home())?;
        fs::create_dir(stage.workspace())?;
        for (name, text) in WORKSPACE {
            fs::write(stage.workspace().join(name), text)?;
        }

        let (models, sandbox) = match model {
            Some(name) => {
                let config = Config::load()?;
                let named = config.model_settings(name).map_err(Error::from)?;
                // The demo's settings have just the one model.
                let lead = config
                    .model_settings(named.aggregator.as_deref().unwrap_or(name))
                    .map_err(Error::from)?;
                let model = ModelSettings { fallback: vec![], ..lead };
                stage.secrets = config.variables_named_in(&model);
                (
                    vec![model; ROLES.len()],
                    config
                        .settings
                        .executors
                        .get("local")
                        .map(|local| local.sandbox)
                        .unwrap_or_default(),
                )
            }
            None => {
                let confined = kiroku_service::sandbox_available().await;
                if !confined {
                    note(
                        "This machine has no sandbox (see `kiroku doctor`), so the script's fixed commands run unconfined.",
                    );
                }
                let mut models = vec![];
                for (name, text) in ROLES.into_iter().zip(SCRIPTS) {
                    let script = stage.home().join(format!("{name}.json"));
                    fs::write(&script, text)?;
                    models.push(ModelSettings {
                        api: Some(Api::Scripted),
                        script: Some(script),
                        ..ModelSettings::default()
                    });
                }
                (models, if confined { SandboxChoice::Auto } else { SandboxChoice::None })
            }
        };
        let settings = Settings {
            model: Some("demo".to_owned()),
            models: ROLES.map(str::to_owned).into_iter().zip(models).collect(),
            side_models: SideModels { review: Some("review".to_owned()), ..SideModels::default() },
            // It is asked for, so that it can be watched.
            learning: Learning { review: false, ..Learning::default() },
            executors: [(
                "local".to_owned(),
                ExecutorSettings { sandbox, ..ExecutorSettings::default() },
            )]
            .into(),
            ..Settings::default()
        };
        let text = toml::to_string(&settings).map_err(|error| Failure::other(error.to_string()))?;
        fs::write(stage.home().join("config.toml"), text)?;
        Ok(stage)
    }

    pub(super) fn root(&self) -> &Path {
        self.scratch.path()
    }

    pub(super) fn home(&self) -> PathBuf {
        self.root().join("home")
    }

    fn workspace(&self) -> PathBuf {
        self.root().join("workspace")
    }

    pub(super) fn times_published(&self) -> usize {
        fs::read_to_string(self.workspace().join("publish.log")).unwrap_or_default().lines().count()
    }

    pub(super) fn report(&self) -> Option<String> {
        fs::read_to_string(self.workspace().join("report.txt")).ok()
    }

    /// Its progress goes to the user's terminal, and its result to the caller.
    pub(super) fn kiroku(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"KIROKU_"))
        {
            command.env_remove(name);
        }
        command
            .args(arguments)
            .current_dir(self.workspace())
            .env("KIROKU_HOME", self.home())
            .envs(self.secrets.clone());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true);
        command
    }

    pub(super) async fn ask<T: DeserializeOwned>(&self, arguments: &[&str]) -> Result<T, Failure> {
        let output = self.kiroku(arguments).arg("--json").spawn()?.wait_with_output().await?;
        serde_json::from_slice(&output.stdout)
            .map_err(|_| Failure::other(format!("`kiroku {}` failed", arguments.join(" "))))
    }
}
