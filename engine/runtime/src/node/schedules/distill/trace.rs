//! What one run of a schedule has done, without the model's words.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use kiroku_schemas::events::{RunEvent, ShellState, ToolOutcome, Usage};
use kiroku_schemas::text::{clip, decode, head};
use kiroku_schemas::{CallId, Digest, RunId};
use serde_json::{Map, Value};
use sha2::{Digest as _, Sha256};

use super::dates::{marked, on_day};
use crate::log::file_history::snapshot_at;
use crate::log::snapshots::StoredTrees;
use crate::{Error, Log};

/// They only read, or concern the agent itself.
const WITHOUT_EFFECT: [&str; 11] = [
    "memory",
    "read_file",
    "read_result",
    "search_files",
    "session_search",
    "skill_manage",
    "skill_view",
    "skills_list",
    "todo",
    "tool_search",
    "vision_analyze",
];
/// Only an agent can go on from these.
const FOR_AGENTS: [&str; 6] =
    ["clarify", "cronjob", "delegate_task", "kanban", "process", "request_access"];
/// A larger file's first line is not looked at.
const MAX_INPUT_BYTES: u64 = 16 << 20;
const MAX_LINE_BYTES: usize = 1000;
/// Of the words of a run's calls, and of the paths that runs have changed.
const MAX_PATHS: usize = 1000;

/// What runs must have in common. All texts in it have their dates [marked].
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Deed {
    Command { text: String, folder: Option<String>, exit_status: i32 },
    Write { path: String },
    Tool { name: String, arguments: Map<String, Value> },
}

pub(super) struct Call {
    pub(super) deed: Deed,
    /// A command's output, or what was written.
    pub(super) text: String,
    pub(super) changed: BTreeSet<String>,
}

pub(super) struct Trace {
    pub(super) id: RunId,
    pub(super) day: Date,
    pub(super) calls: Vec<Call>,
    pub(super) answer: String,
    pub(super) steps: u32,
    pub(super) usage: Usage,
    /// The first lines of the files that its calls name, as it found them.
    pub(super) inputs: BTreeMap<String, String>,
    /// The files that the model has read, each after so many calls, with its SHA-256 at the run's end.
    pub(super) read: Vec<(usize, String, Digest)>,
    /// At its end, of the files that any of the runs has changed.
    pub(super) sizes: BTreeMap<String, u64>,
    last_snapshot: Option<Digest>,
}

impl Deed {
    /// All that the model has written in it.
    pub(super) fn text(&self) -> String {
        match self {
            Self::Command { text, .. } | Self::Write { path: text } => text.clone(),
            Self::Tool { arguments, .. } => Value::from(arguments.clone()).to_string(),
        }
    }
    pub(super) fn in_words(&self, day: Date) -> String {
        let words = match self {
            Self::Command { text, .. } => format!("`{}`", clip(text, 200)),
            Self::Write { path } => format!("a write to {path}"),
            Self::Tool { name, .. } => format!("a call of {name}"),
        };
        on_day(&words, day)
    }
}

impl Trace {
    pub(super) fn changed(&self) -> BTreeSet<&String> {
        self.calls.iter().flat_map(|it| &it.changed).collect()
    }

    /// The first way in which it has done something else. A file that was written as it already was shows no change,
    /// so paths match if both runs have left them there, or both have not.
    pub(super) fn difference(&self, other: &Self) -> Option<String> {
        let deed = |trace: &Self, place: usize| trace.calls.get(place).map(|it| it.deed.clone());
        let words = |trace: &Self, place| {
            deed(trace, place).map_or("nothing more".to_owned(), |it| it.in_words(trace.day))
        };
        let (own, others) = (self.id.short(), other.id.short());
        if let Some(place) = (0..self.calls.len().max(other.calls.len()))
            .find(|it| deed(self, *it) != deed(other, *it))
        {
            return Some(format!(
                "as its call {}, run {own} has {}, and run {others} has {}",
                place + 1,
                words(self, place),
                words(other, place)
            ));
        }
        let is_left = |trace: &Self, path: &str| trace.sizes.contains_key(path);
        let path = self
            .changed()
            .into_iter()
            .chain(other.changed())
            .find(|it| is_left(self, it) != is_left(other, it))?;
        Some(format!(
            "only one of the runs {own} and {others} has left the file {}",
            on_day(path, self.day)
        ))
    }
}

/// The inner error says why a workflow could not do it.
fn deed_of(
    name: &str,
    arguments: Map<String, Value>,
    exit_status: Option<i32>,
    folder: Option<String>,
) -> Result<Deed, String> {
    let text = |key: &str| arguments.get(key).and_then(Value::as_str).map(str::to_owned);
    Ok(match (name, exit_status) {
        ("terminal", Some(exit_status)) => {
            let folder = match (folder, text("workdir")) {
                (Some(folder), Some(own)) => {
                    Some(Path::new(&folder).join(own).display().to_string())
                }
                (folder, own) => own.or(folder),
            };
            Deed::Command { text: text("command").unwrap_or_default(), folder, exit_status }
        }
        ("terminal", None) => return Err("has left a command running".to_owned()),
        _ if FOR_AGENTS.contains(&name) => {
            return Err(format!("has called {name}, which takes an agent"));
        }
        ("write_file", _) => {
            let path =
                Path::new(&folder.unwrap_or_default()).join(text("path").unwrap_or_default());
            Deed::Write { path: path.display().to_string() }
        }
        _ if folder.is_some() => return Err(format!("has called {name} after a `cd`")),
        _ => Deed::Tool { name: name.to_owned(), arguments },
    })
}

impl Log {
    /// The inner error says why a workflow could not do as it has.
    pub(super) async fn trace(
        &self,
        id: RunId,
        zone: &TimeZone,
    ) -> Result<Result<Trace, String>, Error> {
        let (run, events) = (self.fold(id).await?.run, self.unfolded(id).await?.1);
        let day = jiff::Timestamp::from(run.origin.due_at.unwrap_or(run.created_at))
            .to_zoned_datetime(zone.clone())
            .date();
        let workspace = run.workspace().unwrap_or("\0");
        let general = |text: &str| {
            marked(
                &if run.origin.fresh_workspace {
                    text.replace(workspace, ".")
                } else {
                    text.to_owned()
                },
                day,
            )
        };
        let (mut asked, mut calls, mut words) =
            (BTreeMap::new(), BTreeMap::<CallId, Call>::new(), BTreeSet::new());
        let (mut changed, mut shell, mut read) = (BTreeMap::new(), ShellState::default(), vec![]);
        for event in events.into_iter().flat_map(|it| it.event) {
            match event {
                RunEvent::ModelReplied { facts, content: Some(reply) } => {
                    asked.extend((facts.first_call.0..).map(CallId).zip(reply.calls))
                }
                RunEvent::ScriptCalled { .. } => {
                    return Ok(Err("has had a script that calls tools".to_owned()));
                }
                RunEvent::FilesChanged { facts, content: Some(all) } => {
                    _ = changed.insert(facts.call, all.changes)
                }
                RunEvent::ToolFinished { facts, content: Some(output) }
                    if let Some(call) = asked.remove(&facts.call) =>
                {
                    let subject = call.subject();
                    words.extend(
                        subject
                            .split(|it: char| it.is_whitespace() || "\"'<>|;&()=".contains(it))
                            .map(|it| it.trim_start_matches("./").to_owned()),
                    );
                    let has_run = facts.outcome == ToolOutcome::Ok || facts.exit_status.is_some();
                    if matches!(facts.outcome, ToolOutcome::TimedOut | ToolOutcome::Unknown) {
                        return Ok(Err("has had a call that did not end".to_owned()));
                    } else if let Some(name) =
                        shell.variables.keys().find(|it| !it.ends_with("PWD"))
                    {
                        return Ok(Err(format!(
                            "has exported the variable {} for a later command",
                            clip(name, 80)
                        )));
                    } else if has_run && call.name == "read_file" {
                        read.push((
                            calls.len(),
                            marked(
                                subject.replacen(workspace, ".", 1).trim_start_matches("./"),
                                day,
                            ),
                        ));
                    } else if has_run && !WITHOUT_EFFECT.contains(&call.name.as_str()) {
                        let arguments: Map<_, _> =
                            serde_json::from_str(&general(&call.arguments)).unwrap_or_default();
                        let written = arguments
                            .get("content")
                            .and_then(Value::as_str)
                            .filter(|_| call.name == "write_file")
                            .map(str::to_owned);
                        let folder = shell
                            .folder
                            .as_ref()
                            .map(|it| marked(&it.replacen(workspace, ".", 1), day));
                        let text = written.unwrap_or_else(|| general(printed(&output.text)));
                        match deed_of(&call.name, arguments, facts.exit_status, folder) {
                            Ok(deed) => {
                                _ = calls.insert(
                                    facts.call,
                                    Call { deed, text, changed: BTreeSet::new() },
                                )
                            }
                            Err(why) => return Ok(Err(why)),
                        }
                    }
                    shell = output.shell.unwrap_or(shell);
                }
                _ => {}
            }
        }
        for (id, call) in &mut calls {
            call.changed =
                changed.remove(id).into_iter().flatten().map(|it| marked(&it.path, day)).collect();
        }
        let points = self.file_history(id, None).await?;
        let [first, last_snapshot] = [Some(Default::default()), None]
            .map(|at| snapshot_at(&points, at).and_then(|it| it.root));
        let inputs = self
            .first_lines(first, words)
            .await?
            .into_iter()
            .map(|(path, line)| (marked(&path, day), line))
            .collect();
        let read = self.digests(last_snapshot, read, day).await?;
        let answer = general(run.answer().unwrap_or_default().trim());
        Ok(Ok(Trace {
            id,
            day,
            calls: calls.into_values().collect(),
            answer,
            steps: run.steps,
            usage: run.usage,
            inputs,
            read,
            sizes: BTreeMap::new(),
            last_snapshot,
        }))
    }

    /// Of those words that name a file which is not hidden.
    async fn first_lines(
        &self,
        root: Option<Digest>,
        words: BTreeSet<String>,
    ) -> Result<Vec<(String, String)>, Error> {
        let Some(root) = root else { return Ok(vec![]) };

        self.with_trees(move |trees| {
            let mut lines = vec![];
            for word in words.iter().filter(|it| is_plain(it)).take(MAX_PATHS) {
                if let Some(bytes) = content(trees, root, word)? {
                    let text = decode(&bytes).text;
                    lines.push((
                        word.clone(),
                        head(text.lines().next().unwrap_or_default(), MAX_LINE_BYTES).to_owned(),
                    ));
                }
            }
            Ok(lines)
        })
        .await
    }

    async fn digests(
        &self,
        root: Option<Digest>,
        paths: Vec<(usize, String)>,
        day: Date,
    ) -> Result<Vec<(usize, String, Digest)>, Error> {
        let Some(root) = root else { return Ok(vec![]) };
        self.with_trees(move |trees| {
            let mut digests = vec![];
            for (place, path) in paths.into_iter().filter(|(_, it)| is_plain(it)).take(MAX_PATHS) {
                let bytes = content(trees, root, &on_day(&path, day))?;
                digests.extend(bytes.map(|it| (place, path, Digest(Sha256::digest(it).into()))));
            }
            Ok(digests)
        })
        .await
    }

    pub(super) async fn add_sizes(&self, traces: &mut [Trace]) -> Result<(), Error> {
        let paths: BTreeSet<String> =
            traces.iter().flat_map(Trace::changed).take(MAX_PATHS).cloned().collect();
        for trace in traces {
            let (Some(root), day, paths) = (trace.last_snapshot, trace.day, paths.clone()) else {
                continue;
            };
            trace.sizes = self
                .with_trees(move |trees| {
                    let mut sizes = BTreeMap::new();
                    for path in paths {
                        let entry = trees.find(root, Path::new(&on_day(&path, day)))?;
                        sizes.extend(entry.map(|it| (path, it.node.size())));
                    }
                    Ok(sizes)
                })
                .await?;
        }
        Ok(())
    }
}

/// Within the workspace, and not hidden.
fn is_plain(path: &str) -> bool {
    path.split('/').all(|it| !it.is_empty() && !it.starts_with('.'))
}

fn content(
    trees: &mut StoredTrees,
    root: Digest,
    path: &str,
) -> Result<Option<Vec<u8>>, kiroku_files::Error> {
    let is_small_file = |it: &kiroku_files::Entry| {
        matches!(it.node, kiroku_files::Node::File { size: ..=MAX_INPUT_BYTES, .. })
    };
    trees
        .find(root, Path::new(path))?
        .filter(is_small_file)
        .map(|it| trees.read(&it.node))
        .transpose()
}

/// Without what Kiroku adds to a command's output for the model.
fn printed(result: &str) -> &str {
    result.rsplit_once("[exit status ").map_or(result, |(output, _)| output).trim_end()
}
