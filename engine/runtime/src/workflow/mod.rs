//! Workflow files: reading them, checking them, and filling in their templates.

mod answer;
mod check;
mod inputs;
mod launch;
mod names;
mod payload;
mod statuses;
mod template;
mod truth;
mod yaml;

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use kiroku_config::Config;
use kiroku_executors::blocking_io;
use kiroku_schemas::requests::WorkflowSource;
use kiroku_schemas::text::clip;
use kiroku_schemas::workflow::{Definition, Mistake, Severity, StepKind, Workflow, WorkflowFiles};

use self::check::Checker;
use crate::tooling::Tooling;

pub use self::answer::json_in_answer;
pub(crate) use self::answer::{ask_for, parse_answer, parse_schema, validate_answer};
pub(crate) use self::inputs::inputs_of;
pub(crate) use self::launch::{as_key, launch};
pub(crate) use self::names::asks_how_it_ended;
pub use self::payload::Payload;
pub(crate) use self::template::Scope;
pub use self::yaml::read as read_yaml;

const MAX_FILE_BYTES: usize = 256 << 10;
/// Each is counted as often as a step of another file names it.
const MAX_FILES: usize = 32;
const MAX_DEPTH: usize = 5;

pub struct Loaded {
    /// It is fit to run only if no mistake is worse than a warning.
    pub definition: Definition,
    pub(crate) mistakes: Vec<Mistake>,
    /// Some template has `previous` in it.
    pub(crate) wants_previous: bool,
}

struct Loader<'a> {
    config: &'a Config,
    tooling: &'a Tooling,
    /// Without these, files are read from the disk.
    texts: Option<BTreeMap<PathBuf, &'a str>>,
    /// The files that lead to the one being read.
    trail: Vec<PathBuf>,
    files_read: usize,
    mistakes: Vec<Mistake>,
    wants_previous: bool,
}

/// Reads a workflow and all that it runs, and finds all that is wrong with them.
pub(crate) fn load(source: &WorkflowSource, config: &Config, tooling: &Tooling) -> Loaded {
    let (main, texts) = match source {
        WorkflowSource::Path(path) => (path.clone(), None),
        WorkflowSource::Text(text) => {
            ("workflow".into(), Some([("workflow".into(), text.as_str())].into()))
        }
        WorkflowSource::Files { main, files } => {
            let texts = files.iter().map(|(path, text)| (tidy(path.as_ref()), text.as_str()));
            (tidy(main.as_ref()), Some(texts.collect()))
        }
    };
    let mut loader = Loader {
        config,
        tooling,
        texts,
        trail: vec![],
        files_read: 0,
        mistakes: vec![],
        wants_previous: false,
    };
    let definition = loader.load(&main).unwrap_or_else(|why| {
        let message = format!("it cannot be read: {why}");
        loader.mistakes.push(Mistake {
            file: main.display().to_string(),
            line: None,
            message,
            gravity: Severity::Error,
        });
        None
    });
    let Loader { mut mistakes, wants_previous, .. } = loader;
    mistakes.sort();
    mistakes.dedup();
    mistakes.iter_mut().for_each(|it| config.masker().mask_in_place(&mut it.message));
    Loaded { definition: definition.unwrap_or_default(), mistakes, wants_previous }
}

impl Loader<'_> {
    /// An error is the fault of whoever has named the file. `None` if the file is past making sense of.
    fn load(&mut self, path: &Path) -> Result<Option<Definition>, String> {
        let identity = self
            .texts
            .is_none()
            .then(|| blocking_io(|| path.canonicalize().ok()))
            .flatten()
            .unwrap_or_else(|| tidy(path));
        self.files_read += 1;
        if self.trail.contains(&identity) {
            return Err("it would run itself, without end".to_owned());
        } else if self.trail.len() >= MAX_DEPTH || self.files_read > MAX_FILES {
            return Err(format!("workflows nest at most {MAX_DEPTH} deep, and {MAX_FILES} in all"));
        }
        let (text, file) = (self.read(path)?, path.display().to_string());
        self.mistakes.extend(yaml::losses(&text).into_iter().map(|(line, gravity, message)| {
            Mistake { file: file.clone(), line: Some(line), message, gravity }
        }));
        let (mut workflow, outline) = match yaml::parse(&text) {
            Ok(parsed) => parsed,
            Err((line, message)) => {
                self.mistakes.push(Mistake { file, line, message, gravity: Severity::Error });
                return Ok(None);
            }
        };
        if workflow.name.trim().is_empty() {
            workflow.name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        }
        check::complete(&mut workflow);

        let mut checker = Checker::new(file, &workflow, &outline);
        checker.check_for_secrets(&text, &self.config.masker());
        checker.check_settings(self.config, self.tooling);
        self.trail.push(identity);
        let mut nested = BTreeMap::new();
        for (name, step) in &workflow.steps {
            let Some(relative) = &step.workflow else { continue };
            let known = nested.get(relative).cloned().map(|known| Ok(Some(known)));
            match known.unwrap_or_else(|| self.load(&path.with_file_name("").join(relative))) {
                Err(why) => checker.error(
                    &["steps", name, "workflow"],
                    format!("`{}` cannot be used: {why}", clip(relative, 200)),
                ),
                Ok(None) => {}
                Ok(Some(definition)) => {
                    checker.check_inputs_for(name, step, &definition.workflow);
                    nested.insert(relative.clone(), definition);
                }
            }
        }
        self.trail.pop();
        let (mistakes, wants_previous) = checker.finish();
        self.mistakes.extend(mistakes);
        self.wants_previous |= wants_previous;
        hand_down(&mut workflow);
        Ok(Some(Definition { workflow, nested, is_strict: true, stored: None }))
    }

    fn read(&self, path: &Path) -> Result<String, String> {
        let Some(texts) = &self.texts else { return read_file(path) };
        decode(
            texts.get(&tidy(path)).ok_or("it is not among the `files` that were sent")?.as_bytes(),
        )
    }
}

/// Gives each step what the workflow has for all of them.
fn hand_down(workflow: &mut Workflow) {
    let (env, executor) = (std::mem::take(&mut workflow.env), workflow.executor.take());
    for step in workflow.steps.values_mut().filter(|it| it.kind().has_child()) {
        step.executor = step.executor.take().or(executor.clone());
        if step.kind().is_command() || step.kind() == StepKind::Agent {
            step.env = env.clone().into_iter().chain(std::mem::take(&mut step.env)).collect();
        }
    }
}

/// A workflow's file and all that it runs, to send to a server. What is wrong with them is for that to say.
pub fn read_workflow_files(main: &Path) -> Result<WorkflowFiles, crate::Error> {
    let (mut files, mut unread) = (BTreeMap::new(), vec![tidy(main)]);
    while let Some(path) = unread.pop().filter(|_| files.len() <= MAX_FILES) {
        let (file, text) = (path.display().to_string(), read_file(&path));
        let text = match text {
            Ok(text) if !files.contains_key(&file) => text,
            Err(why) if files.is_empty() => {
                let message = format!("it cannot be read: {why}");
                return Err(crate::Error::Workflow(vec![Mistake {
                    file,
                    line: None,
                    message,
                    gravity: Severity::Error,
                }]));
            }
            _ => continue,
        };
        let steps = yaml::parse(&text).into_iter().flat_map(|(it, _)| it.steps.into_values());
        unread.extend(
            steps.filter_map(|it| it.workflow).map(|it| tidy(&path.with_file_name("").join(it))),
        );
        files.insert(file, text);
    }
    Ok(WorkflowFiles { main: main.display().to_string(), files })
}

fn read_file(path: &Path) -> Result<String, String> {
    decode(
        &blocking_io(|| kiroku_config::read_past(path, MAX_FILE_BYTES))
            .map_err(|error| error.to_string())?,
    )
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(format!(
            "it is larger than {} KiB; move long commands into scripts",
            MAX_FILE_BYTES >> 10
        ));
    }
    kiroku_schemas::text::decode_exactly(bytes).map_err(|why| why.to_string())
}

/// Without `.`, and with `..` only at its start.
fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, part| {
        if part != Component::CurDir
            && !(part == Component::ParentDir && !tidy.ends_with("..") && tidy.pop())
        {
            tidy.push(part);
        }
        tidy
    })
}

/// A step's `workdir`. It may come from a payload, so it never leads out of the workspace.
pub(crate) fn folder_within(workdir: &str) -> Result<String, String> {
    let folder = tidy(workdir.as_ref());
    match folder.is_absolute()
        || folder.starts_with("..")
        || workdir.trim().is_empty()
        || workdir.contains('\0')
    {
        true => Err(format!(
            "`workdir` is a folder within the workspace, which `{}` is not",
            clip(workdir, 80)
        )),
        false => Ok(folder.to_string_lossy().into_owned()),
    }
}

/// The first of the files as it is written, with nothing checked.
pub(crate) fn outline_of(WorkflowFiles { main, files }: &WorkflowFiles) -> Workflow {
    let text = files
        .iter()
        .find(|(path, _)| tidy(path.as_ref()) == tidy(main.as_ref()))
        .map(|(_, text)| text);
    let text = text.and_then(|it| decode(it.as_bytes()).ok()).unwrap_or_default();
    yaml::parse(&text).map(|(workflow, _)| workflow).unwrap_or_default()
}
