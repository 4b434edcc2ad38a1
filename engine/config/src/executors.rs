//! What types cannot say about a table under `[executors]`.

use std::path::PathBuf;

use kiroku_schemas::settings::{ExecutorKind, ExecutorSettings};

use crate::{Home, SettingsError};

const MIN_PROCESSES: u32 = 32;

/// Makes its paths absolute. An error comes with the key that it is about.
pub(crate) fn check(
    name: &str,
    executor: &mut ExecutorSettings,
    is_written: impl Fn(&str) -> bool,
    home: &Home,
) -> Result<(), (&'static str, SettingsError)> {
    let kind = executor.kind;
    let fault = |key, message: &str, hint: &str| Err((key, SettingsError::new(message, hint)));

    let all_keys = ExecutorKind::ALL
        .into_iter()
        .flat_map(|other| other.own_keys().iter().map(move |key| (other, *key)));
    for (other, key) in all_keys {
        if is_written(key) && !kind.own_keys().contains(&key) {
            let hint = format!("remove it, or set another kind, such as kind = \"{other}\"");
            return fault(key, &format!("an executor of kind {kind} takes no `{key}`"), &hint);
        }
    }
    let is_word =
        |text: &str| !text.is_empty() && !text.starts_with('-') && !text.contains(char::is_control);
    let (key, value, example) = match kind {
        ExecutorKind::Ssh => ("host", &executor.host, "host = \"user@host\""),
        ExecutorKind::Apptainer => {
            ("image", &executor.image, "image = \"docker://debian:stable-slim\"")
        }
        _ => ("image", &executor.image, "image = \"debian:stable-slim\""),
    };
    match value.as_deref() {
        None if matches!(
            kind,
            ExecutorKind::Docker | ExecutorKind::Ssh | ExecutorKind::Apptainer
        ) =>
        {
            return fault(
                key,
                &format!("the executor `{name}` has no `{key}`"),
                &format!("add {example}"),
            );
        }
        Some(value) if !is_word(value) => {
            let what = if kind == ExecutorKind::Ssh { "a host" } else { "an image" };
            return fault(key, &format!("this is not {what}"), &format!("write it like {example}"));
        }
        _ => {}
    }
    if executor.cpus.is_some_and(|cpus| !(0.01..=4096.0).contains(&cpus)) {
        return fault("cpus", "`cpus` must be a number above 0", "write it like 2 or 0.5");
    } else if executor.processes.is_some_and(|count| count.get() < MIN_PROCESSES) {
        return fault(
            "processes",
            "this leaves a command no room beside its keeper",
            &format!("allow at least {MIN_PROCESSES}"),
        );
    } else if executor
        .workdir
        .as_deref()
        .is_some_and(|folder| folder.is_empty() || folder.contains(char::is_control))
    {
        return fault("workdir", "this is not a folder", "write it like \"/srv/work\"");
    } else if !executor.works_here() && (is_written("read") || is_written("write")) {
        return fault(
            "workdir",
            "with `workdir` nothing of this machine is mounted",
            "remove it, or `read` and `write`",
        );
    }

    let paths = [
        ("read", &mut executor.read[..]),
        ("write", &mut executor.write),
        ("ssh_config", executor.ssh_config.as_mut_slice()),
        ("python", executor.python.as_mut_slice()),
    ];
    for (key, path) in
        paths.into_iter().flat_map(|(key, paths)| paths.iter_mut().map(move |path| (key, path)))
    {
        home.settle(path).map_err(|error| (key, error))?;
    }
    if let Some(image) =
        executor.image.as_mut().filter(|it| kind == ExecutorKind::Apptainer && !it.contains(':'))
    {
        let mut path = PathBuf::from(&image);
        let advise = |error| SettingsError {
            hint: "start it with / or ~/, or with docker://".to_owned(),
            ..error
        };
        home.settle(&mut path).map_err(|error| ("image", advise(error)))?;
        *image = path.to_string_lossy().into_owned();
    }
    Ok(())
}
