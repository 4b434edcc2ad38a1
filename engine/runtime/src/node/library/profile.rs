//! Keeps the home's `skills/` and the log in step, both ways.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use kiroku_executors::{blocking_io, off_thread};
use kiroku_schemas::LessonId;
use kiroku_schemas::text::decode;
use kiroku_skills::{Body, Draft, Drift, Fault, Lesson, LessonSummary, Profile};
use tokio::time::Instant;

use crate::Error;
use crate::node::{Engine, Node, lock};

const LOCK_PATIENCE: Duration = Duration::from_secs(30);
const LOCK_POLL: Duration = Duration::from_millis(10);

/// Runs that begin spend at most one part in so many of a node's time on looking at the folder,
const LOOKING_SHARE: u32 = 20;
/// and see an edit after this long at the latest.
const LONGEST_GAP: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(in crate::node) struct ProfileState(Mutex<Option<LastScan>>);

#[derive(Clone)]
struct LastScan {
    good_until: Instant,
    faults: BTreeMap<String, String>,
}

impl Node {
    /// Makes every projection again, and writes the skills that the profile folder lacks. Returns the number of runs.
    pub async fn rebuild(&self) -> Result<u64, Error> {
        let runs = self.log().rebuild().await?;
        self.engine.reconcile(true).await?;
        Ok(runs)
    }
}

impl Engine {
    /// Why each folder that cannot be taken in cannot, as of the last look.
    pub fn profile_faults(&self) -> BTreeMap<String, String> {
        lock(&self.profile.0).as_ref().map(|look| look.faults.clone()).unwrap_or_default()
    }

    pub async fn sync_profile(&self) -> Result<(), Error> {
        self.reconcile(false).await
    }

    /// Where these skills are in the profile folder, or would be.
    pub(in crate::node) async fn folders_of(
        &self,
        skills: Vec<LessonId>,
    ) -> Result<Vec<PathBuf>, Error> {
        if skills.is_empty() {
            return Ok(vec![]);
        }
        let (profile, _) = open(&self.home.join("skills")).await?;
        Ok(skills.iter().map(|id| profile.path_of(id.name())).collect())
    }

    /// For a run, which a folder in disorder must not stop.
    pub(in crate::node) async fn try_sync_profile(&self, is_urgent: bool) -> Result<(), Error> {
        let is_fresh =
            lock(&self.profile.0).as_ref().is_some_and(|look| Instant::now() < look.good_until);
        match if is_fresh && !is_urgent { Ok(()) } else { self.sync_profile().await } {
            Err(error @ (Error::Io { .. } | Error::Conflict(_))) => {
                tracing::warn!(%error, "the skills' folder is left as it is");
                Ok(())
            }
            synced => synced,
        }
    }

    async fn reconcile(&self, restores: bool) -> Result<(), Error> {
        let root = self.home.join("skills");
        if !root.exists() && self.log.skill_summaries().await?.is_empty() {
            return Ok(());
        }
        let (mut profile, began) = open(&root).await?;
        if restores {
            profile.forget_the_missing();
        }
        let mut summaries: BTreeMap<_, _> = self
            .log
            .skill_summaries()
            .await?
            .into_iter()
            .map(|summary| (summary.id.clone(), summary))
            .collect();
        for id in profile
            .names()
            .map(|name| LessonId::skill(name))
            .filter(|id| !summaries.contains_key(id))
            .collect::<Vec<_>>()
        {
            // Its summary may merely be missing, so the log decides.
            summaries.insert(id.clone(), self.log.lesson(&id).await?.lesson.summary());
        }
        let mut faults: BTreeMap<_, _> =
            profile.faults.iter().map(|(name, fault)| (name.clone(), fault.to_string())).collect();
        for summary in summaries.values() {
            match self.align(&mut profile, summary).await {
                Err(Error::Conflict(why)) => _ = faults.insert(summary.id.name().to_owned(), why),
                aligned => aligned?,
            }
        }
        off_thread(move || profile.save()).await.map_err(Error::at(&root))?;
        let good_until = Instant::now() + (began.elapsed() * LOOKING_SHARE).min(LONGEST_GAP);
        *lock(&self.profile.0) = Some(LastScan { good_until, faults });
        Ok(())
    }

    async fn align(&self, profile: &mut Profile, summary: &LessonSummary) -> Result<(), Error> {
        let faulty = |fault: Fault| {
            Error::Conflict(self.config.masker().mask(&fault.to_string()).into_owned())
        };
        let (name, drift) = (summary.id.name(), profile.drift(summary).map_err(faulty)?);
        let take_in = |lesson: &Lesson| {
            let (reason, body) = match drift {
                Drift::None | Drift::Behind => return Ok(vec![]),
                Drift::Removed => ("its folder was removed by hand", None),
                Drift::Edited => {
                    let body = blocking_io(|| profile.with_edits(&lesson.summary(), lesson.body()))
                        .map_err(faulty)?;
                    self.require_no_secret(&body)
                        .map_err(|fault| faulty(fault.within(&profile.path_of(name))))?;
                    (
                        if lesson.revision() == 0 { "written by hand" } else { "edited by hand" },
                        Some(body),
                    )
                }
            };
            Ok(lesson.write(Draft { reason: reason.to_owned(), body, ..Draft::default() }))
        };
        if drift == Drift::None {
            return Ok(());
        }
        let (lesson, _) = self.log.change_lesson(&summary.id, &self.config.user(), take_in).await?;
        let body = (lesson.revision() > 0 && !lesson.is_archived()).then(|| lesson.body());
        blocking_io(|| profile.write(&lesson.summary(), body.as_ref())).map_err(faulty)
    }

    /// Masked in the log, it would come back to the folder as a placeholder.
    pub fn require_no_secret(&self, body: &Body) -> Result<(), Fault> {
        let masker = self.config.masker();
        let leak = body.files.iter().find(|(_, file)| {
            let bytes = file.bytes();
            masker.finds_secret(&String::from_utf8_lossy(&bytes))
                || masker.finds_secret(&decode(&bytes).text)
        });
        leak.map_or(Ok(()), |(path, file)| {
            let line = decode(&file.bytes())
                .text
                .lines()
                .position(|line| masker.finds_secret(line))
                .map(|index| index + 1);
            Err(Fault {
                file: path.clone(),
                line,
                why: "it holds a secret, which would enter the log; name its variable in its place"
                    .to_owned(),
            })
        })
    }
}

/// Also returns when the look at it began.
async fn open(root: &std::path::Path) -> Result<(Profile, Instant), Error> {
    let deadline = Instant::now() + LOCK_PATIENCE;
    while Instant::now() < deadline {
        let (folder, began) = (root.to_owned(), Instant::now());
        let opened = off_thread(move || Profile::open(&folder)).await;
        if let Some(profile) = opened.map_err(Error::at(root))? {
            return Ok((profile, began));
        }
        tokio::time::sleep(LOCK_POLL).await;
    }
    Err(Error::Conflict(format!("another process keeps {} locked; try again", root.display())))
}
