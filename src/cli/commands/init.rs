use std::io::{self, IsTerminal as _, Write as _};
use std::num::NonZeroU32;

use kiroku_runtime::{Config, Control, Error, Node, PROVIDERS};
use kiroku_schemas::api::RunObject;
use kiroku_schemas::requests::NewRun;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::crossterm::terminal;
use serde_json::json;

use super::Outcome;
use crate::cli::exit::{Failure, Status};
use crate::cli::output::{self, BOLD, Format, GOOD, inert, paint};
use crate::cli::view;

/// Choose a model, try it, and save the settings
#[derive(clap::Args)]
#[command(after_help = "Example:\n  kiroku init")]
pub(in crate::cli) struct Args {}

const ANOTHER_SERVER: &str = "Another server with OpenAI's API";

impl Args {
    pub(super) async fn run(self, format: Format) -> Outcome {
        let config = Config::load()?;
        let mut draft = config.draft()?;
        output::note(paint(BOLD, "Where does your model run?"));
        let choices: Vec<_> = PROVIDERS.iter().map(Some).chain([None]).collect();
        for (number, choice) in (1..).zip(&choices) {
            output::note(format!("  {number}. {}", choice.map_or(ANOTHER_SERVER, |it| it.title)));
        }
        let provider = loop {
            let chosen = ask("Its number", "")?.parse::<usize>().ok();
            if let Some(choice) = chosen.and_then(|number| choices.get(number.checked_sub(1)?)) {
                break *choice;
            }
        };
        let url = provider
            .is_none()
            .then(|| ask("Its address", "http://127.0.0.1:8080/v1"))
            .transpose()?;
        let id = ask("The model's id", provider.map_or("", |it| it.usual_id))?;

        let numbered = (2..).map(|number| format!("main-{number}"));
        let mut names = ["main".to_owned()].into_iter().chain(numbered);
        let table = names.find(|it| !config.settings.models.contains_key(it)).unwrap_or_default();
        // One server must never get another's key.
        let own_variable = format!("{}_API_KEY", table.to_uppercase().replace('-', "_"));
        let variable = provider.map_or(Some(&*own_variable), |it| it.api_key_env);
        let mut key_env = variable;
        if let Some(variable) = variable {
            let is_set = config.variable(variable).is_some();
            let if_empty = if is_set {
                format!("Enter keeps {variable}")
            } else {
                "Enter for none".to_owned()
            };
            match ask_in_secret(&format!("Its API key ({if_empty})"))?.trim() {
                "" => key_env = key_env.filter(|_| is_set),
                _ if std::env::var_os(variable).is_some_and(|it| !it.is_empty()) => {
                    let why = format!(
                        "{variable} is set in this shell, and would win over a saved key; unset it first"
                    );
                    return Err(Error::Usage(why).into());
                }
                key => draft.set_variable(variable, key)?,
            }
        }
        let name = match provider {
            Some(it) => format!("{}/{id}", it.prefix),
            None => {
                let keys = json!({ "api": "openai-chat", "base_url": url, "id": id, "api_key_env": key_env });
                draft.set(&["models", &table], &keys).map(|()| table)?
            }
        };
        draft.set(&["model"], &json!(name))?;

        output::note(format!("Trying {}…", inert(&id)));
        let run = try_it(draft.preview()?, &name).await?;
        let Some(answer) = run.answer.as_ref().filter(|_| Status::of(&run) == Status::Done) else {
            let why = run.error.unwrap_or_default();
            output::complain(
                &why,
                Some("nothing has been saved; mend that, and run `kiroku init` again"),
            );
            return Ok(Status::Failed);
        };
        draft.save()?;
        output::note(format!(
            "{} {}",
            paint(GOOD, "It answers:"),
            inert(&view::one_line(answer, 200))
        ));
        if config.variable("KIROKU_MODEL").is_some_and(|it| it != name) {
            output::note("KIROKU_MODEL is set, and wins over this choice until you unset it.");
        }
        let path = config.home.config();
        format.print(&json!({ "model": name, "settings": path.to_string_lossy() }), |_| {
            format!(
                "Saved in {}. Next:\n  kiroku chat          talk to it here\n  kiroku run \"TASK\"    have it do one thing\n  kiroku serve         the queue, schedules and the web console",
                inert(&path.to_string_lossy())
            )
        })?;
        Ok(Status::Done)
    }
}

/// One real turn, with no tools.
async fn try_it(mut config: Config, model: &str) -> Result<RunObject, Error> {
    config.settings.retry.attempts = NonZeroU32::MIN;
    let node = Node::start(config).await?;
    let new = NewRun {
        prompt: "Say hello in a few words.".to_owned(),
        model: Some(model.to_owned()),
        toolsets: Some(vec![]),
        ..NewRun::default()
    };
    let run = node.run(&new, Control::default()).await;
    node.stop().await;
    run
}

fn unanswered() -> Failure {
    Error::Usage("a question was left unanswered, and nothing has been saved".to_owned()).into()
}

fn read_line() -> Result<String, Failure> {
    Ok(io::stdin().lines().next().ok_or_else(unanswered)??.trim().to_owned())
}

/// Until there is an answer, or a default.
fn ask(question: &str, default: &str) -> Result<String, Failure> {
    loop {
        let shown = if default.is_empty() { String::new() } else { format!(" [{default}]") };
        write!(io::stderr(), "{question}{shown}: ")?;
        if let Some(answer) = [&read_line()?, default].into_iter().find(|it| !it.is_empty()) {
            return Ok(answer.to_owned());
        }
    }
}

fn ask_in_secret(question: &str) -> Result<String, Failure> {
    if !io::stdin().is_terminal() {
        write!(io::stderr(), "{question}: ")?;
        return read_line();
    }
    terminal::enable_raw_mode()?;
    let read = || {
        write!(io::stderr(), "{question}: ")?;
        let mut typed = String::new();
        loop {
            let Event::Key(key) = event::read()? else { continue };
            match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
                (KeyCode::Enter, _) | (KeyCode::Char('j'), true) => return Ok(typed),
                (KeyCode::Char('c' | 'd'), true) => return Err(unanswered()),
                (KeyCode::Char(letter), false) => typed.push(letter),
                (KeyCode::Backspace, _) => _ = typed.pop(),
                _ => {}
            }
        }
    };
    let typed = read();
    terminal::disable_raw_mode()?;
    output::note("");
    typed
}
