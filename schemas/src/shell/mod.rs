//! The parts of a command as rules and hints see them: each program that it would run, with its arguments,
//! also from behind `sudo`, `xargs`, `sh -c` and the like.

mod strict;
mod syntax;

pub use self::strict::strictly;
pub use self::syntax::{MAX_DEPTH, TooDeep};
use self::syntax::{SUBSTITUTION, Words};
use crate::model::VariableName;

/// In text with a mistake in it, these may be taken for a program.
const KEYWORDS: [&str; 12] =
    ["!", "{", "}", "do", "done", "elif", "else", "fi", "if", "then", "until", "while"];
const SHELLS: [&str; 5] = ["bash", "dash", "ksh", "sh", "zsh"];

const MAX_OWN_ARGUMENTS: usize = 3;

const SSH_OPTIONS: &[&str] = &["-F", "-J", "-L", "-R", "-i", "-l", "-o", "-p"];

/// Programs that run another, each with those of its options that take a value.
const WRAPPERS: [(&str, &[&str]); 21] = [
    ("builtin", &[]),
    ("busybox", &[]),
    ("chronic", &[]),
    ("command", &[]),
    ("doas", &["-u"]),
    ("env", &["-C", "-u"]),
    ("exec", &["-a"]),
    ("flock", &["-E", "-w"]),
    ("ionice", &["-c", "-n"]),
    ("nice", &["-n"]),
    ("nohup", &[]),
    ("watch", &["-n"]),
    ("setsid", &[]),
    ("stdbuf", &["-e", "-i", "-o"]),
    ("strace", &["-e", "-o", "-s"]),
    ("sudo", &["-g", "-u"]),
    ("time", &["-f", "-o"]),
    ("timeout", &["-k", "-s"]),
    ("unbuffer", &[]),
    ("unshare", &[]),
    ("xargs", &["-I", "-L", "-P", "-a", "-d", "-n"]),
];

/// Programs whose own options come before a subcommand, each with those that take a value.
const WITH_SUBCOMMANDS: [(&str, &[&str]); 4] = [
    ("git", &["-C", "-c", "--git-dir", "--work-tree"]),
    ("kubectl", &["-n", "--cluster", "--context", "--kubeconfig", "--namespace"]),
    ("terraform", &[]),
    ("tofu", &[]),
];

pub struct Part {
    /// With the program's bare name, and without its options before a subcommand.
    pub words: Vec<String>,
    /// Those words, and the words as they were written.
    pub spellings: [String; 2],
    /// As written, with its leading `NAME=value`, and with quotes where a word needs them.
    pub quoted: String,
}

impl Part {
    pub fn program(&self) -> &str {
        self.words.first().map_or("", String::as_str)
    }
}

pub fn parts(command: &str) -> Result<Vec<Part>, TooDeep> {
    let mut parts = vec![];
    add_text(command, 0, &mut parts)?;
    Ok(parts)
}

fn add_text(text: &str, depth: usize, parts: &mut Vec<Part>) -> Result<(), TooDeep> {
    let (script, first) = (syntax::read(text, depth)?, parts.len());
    script.commands.iter().try_for_each(|words| add_words(words, depth, parts))?;
    let wrapped = script
        .commands
        .iter()
        .filter(|it| it.first().is_some_and(|name| script.wrappers.contains(name)));
    for words in wrapped {
        // It may take a few for itself, as in `retry 3 git push`.
        (1..=MAX_OWN_ARGUMENTS + 1)
            .filter_map(|start| words.get(start..))
            .try_for_each(|it| add_words(it, depth + 1, parts))?;
    }
    let own = parts.get(first..).unwrap_or_default();
    if !own.iter().any(runs_its_input) {
        return Ok(());
    }
    // Any text that is written out here may be that input.
    let printers = own.iter().filter(|part| matches!(part.program(), "echo" | "printf"));
    let printed = printers.map(|part| {
        let texts = part.words.iter().skip(1).filter(|it| !it.starts_with('%'));
        let texts: Vec<_> =
            texts.skip_while(|it| it.starts_with('-')).map(String::as_str).collect();
        texts.join(if part.program() == "echo" { " " } else { "\n" }).replace("\\n", "\n")
    });
    let texts: Vec<_> = printed.chain(script.documents).collect();
    texts.iter().try_for_each(|text| add_text(text, depth + 1, parts))
}

/// Whether it runs shell text that comes from its standard input or from a substitution.
fn runs_its_input(part: &Part) -> bool {
    let arguments = part.words.get(1..).unwrap_or_default();
    let is_input = |word: &String| word.contains(SUBSTITUTION) || word == "/dev/stdin";
    match part.program() {
        "." | "source" | "eval" => arguments.iter().any(is_input),
        "ssh" => after_options(arguments, SSH_OPTIONS).len() <= 1,
        program if SHELLS.contains(&program) || program == "su" => {
            let valued = ["-o", "-eo", "-euo", "-euxo", "-O", "--rcfile"];
            let has_script =
                after_options(arguments, &valued).first().is_some_and(|it| !is_input(it));
            !has_script || program == "su" || arguments.iter().any(|it| has_flag(it, 's'))
        }
        _ => false,
    }
}

fn add_words(words: &[String], depth: usize, parts: &mut Vec<Part>) -> Result<(), TooDeep> {
    if depth > MAX_DEPTH {
        return Err(TooDeep);
    }
    let is_assignment =
        |word: &str| word.split_once('=').is_some_and(|(name, _)| VariableName::is_valid(name));
    let start = words
        .iter()
        .take_while(|word| KEYWORDS.contains(&word.as_str()) || is_assignment(word))
        .count();
    let Some((path, arguments)) = words.get(start..).and_then(<[_]>::split_first) else {
        return Ok(());
    };
    let program = path.rsplit('/').next().unwrap_or(path);
    let written = words.get(start..).unwrap_or_default().join(" ");
    let quote = |word: &String| match word.is_empty() || word.contains([' ', '\t', '\n', '"']) {
        true => format!("{word:?}"),
        false => word.clone(),
    };
    let quoted = words.iter().map(quote).collect::<Vec<_>>().join(" ");
    let own_options = WITH_SUBCOMMANDS.iter().find(|(known, _)| *known == program);
    let arguments = own_options.map_or(arguments, |(_, valued)| after_options(arguments, valued));
    // A path to a program of the system's is that program. `./deploy.sh` stays as it is written.
    let name = if path.starts_with('/') { program } else { path };
    let words: Words = [name.to_owned()].into_iter().chain(arguments.iter().cloned()).collect();
    parts.push(Part { spellings: [words.join(" "), written], words, quoted });

    let takes_text =
        ["flock", "runuser", "script", "su"].contains(&program) || SHELLS.contains(&program);
    let mut from_flag = arguments.iter().skip_while(|word| !has_flag(word, 'c'));
    if let Some(script) = from_flag.find(|word| !word.starts_with('-')).filter(|_| takes_text) {
        add_text(script, depth + 1, parts)?;
    }
    if let Some((_, valued)) = WRAPPERS.iter().find(|(wrapper, _)| *wrapper == program) {
        let inner = after_options(arguments, valued);
        add_words(
            inner.get(usize::from(matches!(program, "flock" | "timeout"))..).unwrap_or_default(),
            depth + 1,
            parts,
        )
    } else if program == "ssh" {
        let remote = after_options(arguments, SSH_OPTIONS).get(1..).unwrap_or_default();
        add_text(&remote.join(" "), depth + 1, parts)
    } else if program == "trap" {
        arguments.first().map_or(Ok(()), |script| add_text(script, depth + 1, parts))
    } else if program == "eval" {
        add_text(&arguments.join(" "), depth + 1, parts)
    } else if program == "find" {
        let actions =
            arguments.split(|word| matches!(word.as_str(), "-exec" | "-execdir" | "-ok")).skip(1);
        actions
            .filter_map(|action| action.split(|word| word == ";" || word == "+").next())
            .try_for_each(|inner| add_words(inner, depth + 1, parts))
    } else {
        Ok(())
    }
}

fn after_options<'a>(mut words: &'a [String], valued: &[&str]) -> &'a [String] {
    while let Some(option) = words.first().filter(|word| word.starts_with('-')) {
        words = words.get(1 + usize::from(valued.contains(&option.as_str()))..).unwrap_or_default();
    }
    words
}

/// Whether `word` is a row of one-letter options, such as `-rf`, that has this one.
pub fn has_flag(word: &str, flag: char) -> bool {
    word.strip_prefix('-').is_some_and(|flags| !flags.starts_with('-') && flags.contains(flag))
}
