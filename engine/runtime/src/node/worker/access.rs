//! Calls that need more than the run has, and what follows once a person has granted it.

use std::collections::BTreeSet;
use std::path::Path;

use kiroku_core::{Approved, Effect, Verdict};
use kiroku_executors::blocking_io;
use kiroku_files::project::Repository;
use kiroku_schemas::Version;
use kiroku_schemas::envelope::EventRef;
use kiroku_schemas::events::{EffectClass, ProjectGrant, Request};
use kiroku_schemas::grants::{Grant, in_words};
use kiroku_schemas::network::{HostPattern, parse_url};
use kiroku_schemas::text::{clip, matches_wildcard};
use kiroku_tools::{AccessWish, Intent};

use super::Worker;
use crate::Error;
use crate::node::RunFolders;
use crate::node::backend::Backend;
use crate::node::reach::{Reach, project_of};

/// So that a person can read all that they approve.
const MAX_HOSTS: usize = 10;

impl Worker {
    pub(super) async fn reach(&self) -> Result<Reach, Error> {
        let run = self.journal.run();
        let turn = run.open_turn().ok_or_else(|| Error::Bug("a call has no turn".to_owned()))?;
        let executor = if run.is_review() { "local" } else { &turn.setup.executor };
        self.journal.engine.reach(run, executor, turn.setup.network).await
    }

    pub(super) fn fetches(&self, effect: &Effect) -> bool {
        let Effect::RunTool { call, .. } = effect else { return false };
        let call =
            self.journal.run().call(*call).filter(|it| self.tasks.registry.may_fetch(&it.name));
        call.is_some_and(|it| matches!(self.tasks.registry.check(it), Ok((_, Intent::Fetch(_)))))
    }

    pub(super) async fn judge_fetch(
        &self,
        effect: EffectClass,
        urls: &[String],
    ) -> Result<Verdict, Error> {
        let web = self.reach().await?.on_the_web(self.journal.run());
        let unallowed = |text: &String| {
            let url = parse_url(text).ok().filter(|it| matches!(it.scheme(), "http" | "https"))?;
            Some((Grant::Fetch(web.unallowed(&url)?.pattern()), format!("\n{url}")))
        };
        let (grants, shown): (BTreeSet<_>, String) = urls.iter().filter_map(unallowed).unzip();
        let open = &self.journal.engine.config.settings.web.allow_private;
        let is_closed = |host: &&HostPattern| {
            let place = host.to_string();
            let name = place.rsplit_once(':').map_or(&*place, |(name, _)| name);
            host.is_private()
                && !open.iter().any(|it| matches_wildcard(it, name) || matches_wildcard(it, &place))
        };
        // No approval would get it through.
        if let Some(host) = grants.iter().filter_map(Grant::host).find(is_closed) {
            return Ok(Verdict::Invalid(format!(
                "Error: {host} is a private address, which only the user can allow, in `web.allow_private`."
            )));
        }
        let why = format!(
            "Neither you nor a page has given the agent this, so it may carry what the agent has read:{shown}"
        );
        Ok(self.verdict(effect, grants.into_iter().collect(), &why))
    }

    pub(super) async fn judge_wish(
        &self,
        effect: EffectClass,
        wish: &AccessWish,
    ) -> Result<Verdict, Error> {
        let (reach, run) = (self.reach().await?, self.journal.run());
        let folders = RunFolders::of(&self.journal.engine, self.journal.id(), run)?;
        let executor = self.backend.as_ref().and_then(|it| it.executor(run.sandbox.as_ref()));
        let missing = self.grants_for(wish, &folders, &reach).and_then(|mut grants| {
            grants.retain(|it| !reach.has(it, &folders.workspace));
            let obstacle = grants.iter().find_map(|it| executor.as_ref()?.why_not_granted(it));
            obstacle.map_or(Ok(grants), Err)
        });
        Ok(match missing {
            Ok(grants) => {
                self.verdict(effect, grants, &format!("The agent's reason: {}", wish.reason))
            }
            Err(why) => Verdict::Invalid(format!("Error: nothing was asked for: {why}.")),
        })
    }

    fn verdict(&self, effect: EffectClass, grants: Vec<Grant>, why: &str) -> Verdict {
        if grants.is_empty() {
            return Verdict::Valid { effect, command: None };
        }
        let text = format!("Allow {}?\n{why}", in_words(&grants));
        let project = project_of(self.journal.run());
        Verdict::Needs(Request { text, grants, project, ..Request::default() })
    }

    fn grants_for(
        &self,
        wish: &AccessWish,
        folders: &RunFolders,
        reach: &Reach,
    ) -> Result<Vec<Grant>, String> {
        let hosts =
            wish.host.iter().flat_map(|it| it.split([',', ' '])).filter(|it| !it.is_empty());
        let hosts = hosts.map(|it| it.parse::<HostPattern>().map(Grant::Host));
        let mut grants = hosts.collect::<Result<Vec<_>, _>>()?;
        if grants.len() > MAX_HOSTS {
            return Err(format!("ask for at most {MAX_HOSTS} hosts at once"));
        }
        if let Some(path) = wish.path.as_deref().filter(|it| !it.is_empty()) {
            let engine = &self.journal.engine;
            let located = match (Path::new(path).strip_prefix("~"), engine.config.variable("HOME"))
            {
                (Ok(rest), Some(home)) => Path::new(home).join(rest),
                _ => folders.workspace.join(path),
            };
            let real =
                engine.grantable(&located).map_err(|why| format!("{}: {why}", clip(path, 200)))?;
            match wish.read_only {
                Some(true) => grants.push(Grant::Read(real)),
                _ => grants.extend(to_write(real, folders, reach)),
            }
        }
        if grants.is_empty() { Err("it needs a `host` or a `path`".to_owned()) } else { Ok(grants) }
    }

    /// Puts what has just been approved into effect. Doing so twice does no harm.
    pub(super) async fn take_up_grants(&mut self) -> Result<(), Error> {
        self.journal.commit().await?;
        let (engine, id, run) = (&self.journal.engine, self.journal.id(), self.journal.run());
        for Approved { at, grant, project } in run.access.just_approved.clone() {
            if let (Grant::Read(_) | Grant::Write(_), Some(Backend::Remote(sandbox)), Some(open)) =
                (&grant, &self.backend, &run.sandbox)
            {
                // A container's mounts are fixed. The next call makes it again.
                sandbox.remove(&open.address.handle).await?;
            }
            if let Some(project) = project {
                let answer = engine.log.events(id, Version(at.0.saturating_sub(1)), 1).await?.pop();
                let approved_by = answer.map(|it| it.actor).unwrap_or_default();
                let cause = EventRef { stream: id.into(), version: at };
                engine
                    .log
                    .grant_to_project(ProjectGrant { project, grant, approved_by }, cause)
                    .await?;
            }
        }
        if let Some(turn) = run.open_turn() {
            self.backend = Some(Backend::of(engine, id, run, &turn.setup).await?);
        }
        Ok(())
    }
}

/// To ask for a repository's own folder, where it can be written already, is to ask for its hooks and settings.
fn to_write(path: String, folders: &RunFolders, reach: &Reach) -> Vec<Grant> {
    let repository =
        folders.project.as_ref().and_then(|it| blocking_io(|| Repository::at(it.root.as_ref())));
    let is_gits = |it: &&Path| it.as_os_str().as_encoded_bytes().ends_with(b".git");
    let Some(own) = Path::new(&path).ancestors().filter(is_gits).last() else {
        return vec![Grant::Write(path)];
    };
    let top = own.parent().filter(|_| own.ends_with(".git")).unwrap_or(own);
    let shared = repository.as_ref().filter(|it| it.root == top || it.common_folder == own);
    let text = |it: &Path| it.to_string_lossy().into_owned();
    if shared.is_none() && !reach.has(&Grant::Write(path.clone()), &folders.workspace) {
        return vec![Grant::Write(path)];
    }
    let elsewhere = shared.map(|it| &*it.common_folder).filter(|it| !it.starts_with(top));
    [top].into_iter().chain(elsewhere).map(|it| Grant::GitSettings(text(it))).collect()
}
