//! Installing skills from a folder or a git repository.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use kiroku_executors::NETWORK_VARIABLES;
use kiroku_runtime::Error;
use kiroku_runtime::blocking_io;
use kiroku_schemas::LessonId;
use kiroku_schemas::learning::Installed;
use kiroku_schemas::text::tail;
use kiroku_skills::folder::Survey;
use kiroku_skills::{Fault, Lesson, SKILL_FILE, name_for, skills_in};

use super::Library;

const CLONE_TIMEOUT: Duration = Duration::from_secs(300);

/// Besides those of proxies and certificates.
const GIT_VARIABLES: [&str; 5] =
    ["GIT_SSH_COMMAND", "HOME", "PATH", "SSH_AUTH_SOCK", "XDG_CONFIG_HOME"];

impl Library {
    /// `source` is one skill, or has any number below it. With `only`, the others are left.
    pub(crate) async fn install(
        &self,
        source: &str,
        only: &[String],
    ) -> Result<Vec<Installed>, Error> {
        let scratch = tempfile::tempdir().map_err(Error::at(&std::env::temp_dir()))?;
        let is_remote = source.contains("://")
            || (source.contains('@') && source.contains(':'))
            || source.ends_with(".git");
        let (root, origin) = if is_remote {
            let name = source
                .trim_end_matches('/')
                .rsplit(['/', ':'])
                .next()
                .and_then(|it| name_for(it.trim_end_matches(".git")));
            let root = scratch.path().join(name.unwrap_or("skill".to_owned()));
            self.clone_into(source, &root).await?;
            (root, without_credentials(source))
        } else {
            let root = blocking_io(|| Path::new(source).canonicalize()).map_err(|why| {
                Error::Invalid(format!("{source} is neither a folder nor a git URL: {why}"))
            })?;
            let root = if root.ends_with(SKILL_FILE) { root.with_file_name("") } else { root };
            (root.clone(), root.display().to_string())
        };
        let Survey { skills: mut found, faults, .. } = blocking_io(|| skills_in(&root));
        if let Some(absent) = only.iter().find(|name| !found.contains_key(*name)) {
            return Err(
                kiroku_config::unknown("skill", absent, found.keys().map(String::as_str)).into()
            );
        } else if found.is_empty() && faults.is_empty() {
            return Err(Error::Invalid(format!(
                "{origin} has no folder with a {SKILL_FILE} in it"
            )));
        }
        found.retain(|name, _| only.is_empty() || only.contains(name));

        let reason = self.masked(&format!("installed from {origin}"));
        let words = |fault: Fault| fault.to_string().replace(&*root.to_string_lossy(), &origin);
        let faults = faults.into_iter().filter(|(name, _)| only.is_empty() || only.contains(name));
        let mut all: Vec<_> =
            faults.map(|(name, fault)| Installed::refused(name, words(fault))).collect();
        for (name, found) in found {
            let body = found.read().and_then(|body| {
                self.engine
                    .require_no_secret(&body)
                    .map(|()| body)
                    .map_err(|it| it.within(&found.path))
            });
            let install = |lesson: &Lesson| {
                let mut body = body.clone().map_err(|fault| Error::Conflict(words(fault)))?;
                // The first folder of a collection is seldom a category.
                body.category = if lesson.revision() > 0 {
                    lesson.body().category
                } else {
                    let parts = body.category.split('/').skip_while(|it| *it == "skills");
                    parts.collect::<Vec<_>>().join("/")
                };
                lesson.install(body, reason.clone()).map_err(Error::Conflict)
            };
            all.push(
                match self
                    .engine
                    .log
                    .change_lesson(&LessonId::skill(&name), &self.by.actor, install)
                    .await
                {
                    Err(Error::Conflict(why)) => Installed::refused(name, why),
                    done => {
                        let (lesson, changed) = done?;
                        let waiting = lesson
                            .proposals
                            .last()
                            .filter(|it| changed && it.facts.revision.source.is_none());
                        Installed {
                            name,
                            revision: lesson.revision(),
                            changed,
                            proposal: waiting.map(|it| lesson.describe(it).id),
                            error: None,
                        }
                    }
                },
            );
        }
        self.engine.sync_profile().await.map(|()| all)
    }

    async fn clone_into(&self, url: &str, folder: &Path) -> Result<(), Error> {
        let variables = self.engine.config.variables().iter();
        let mut git = tokio::process::Command::new("git");
        git.args(["clone", "--quiet", "--depth=1", "--", url])
            .arg(folder)
            .stdin(Stdio::null())
            .kill_on_drop(true);
        git.env_clear().envs(variables.filter(|(name, _)| {
            GIT_VARIABLES.iter().chain(NETWORK_VARIABLES).any(|it| it == name)
        }));
        git.env("GIT_TERMINAL_PROMPT", "0").env("GIT_ALLOW_PROTOCOL", "file:git:http:https:ssh");
        let why = match tokio::time::timeout(CLONE_TIMEOUT, git.output()).await {
            Ok(Ok(output)) if output.status.success() => return Ok(()),
            Ok(Ok(output)) => {
                tail(self.masked(&String::from_utf8_lossy(&output.stderr)).trim(), 500).to_owned()
            }
            Ok(Err(error)) => format!("git cannot be run ({error}); install it"),
            Err(_) => format!("it took more than {} s", CLONE_TIMEOUT.as_secs()),
        };
        Err(Error::Conflict(format!("{} cannot be cloned: {why}", without_credentials(url))))
    }
}

fn without_credentials(source: &str) -> String {
    url::Url::parse(source).map_or(source.to_owned(), |mut url| {
        let _ = (url.set_password(None), url.set_username(""));
        url.into()
    })
}
