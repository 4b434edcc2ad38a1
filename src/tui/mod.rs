//! The terminal chat. [`Screen`] is all of its state, and does no I/O.

mod draw;
mod keys;
mod markdown;
mod mentions;
mod place;
mod screen;
mod table;
#[cfg(test)]
mod tests;
mod wrap;

pub(crate) use self::place::Place;
use crate::conversation::Change;
use kiroku_schemas::events::MessageMode;
use std::io;
use std::sync::Arc;

use kiroku_api::{Api, Error, RunQuery, SkillQuery};
use kiroku_schemas::api::RunObject;
use kiroku_schemas::commands::COMMANDS;
use kiroku_schemas::learning::LessonState;
use kiroku_schemas::requests::{Answer, NewMessage};
use ratatui::crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste};
use ratatui::crossterm::execute;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use self::screen::{Input, Order, Screen};
use crate::conversation::{Conversation, Heard};

const PAST_RUNS: u32 = 200;

/// Returns the run that was open, once the user has left and all that they have sent is in the log.
pub(crate) async fn chat(
    api: Arc<dyn Api>,
    (conversation, place): (Conversation, Place),
    stop: impl Future<Output = ()>,
) -> Result<Option<RunObject>, Error> {
    let skills = api.list_skills(SkillQuery::default()).await?;
    let usable = skills
        .into_iter()
        .filter(|it| !matches!(it.state, LessonState::Archived | LessonState::Broken));
    let commands = COMMANDS.iter().map(|(name, _, what)| ((*name).to_owned(), (*what).to_owned()));
    let commands = commands.chain(usable.map(|it| (it.name, it.description))).collect();
    let kiroku_api::Caller { user, may_approve, .. } = api.caller().await?;
    let earlier = past_runs(&*api).await?.into_iter().rev().filter(|it| it.user == user);
    let mut screen = Screen::new(
        commands,
        earlier
            .filter_map(|it| Some(mentions::without_files(&it.prompt?).to_owned()))
            .filter(|it| !it.ends_with('…'))
            .collect(),
    );
    screen.needs_admin = !may_approve;
    (screen.place, screen.zone) = (place.clone(), Some(jiff::tz::TimeZone::system()));
    screen.whereabouts = place.describe(None);

    let ((inputs, heard), (orders, given)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let clerk = tokio::spawn(carry_out(api, (conversation, place), given, inputs.clone()));
    let shown = async {
        let mut terminal = ratatui::try_init()?;
        execute!(io::stdout(), EnableBracketedPaste)?;
        std::thread::spawn(move || {
            while let Ok(event) = event::read()
                && inputs.send(Input::Terminal(event)).is_ok()
            {}
            let _ = inputs.send(Input::Closed);
        });
        let outcome = tokio::select! { outcome = show(&mut terminal, screen, heard, orders) => outcome, () = stop => Ok(()) };
        // Its drop would complain, and so panic, if the terminal has gone.
        let _ = terminal.show_cursor();
        std::mem::forget(terminal);
        outcome
    };
    let shown = shown.await;
    let _ = (execute!(io::stdout(), DisableBracketedPaste), ratatui::try_restore());
    let run = clerk.await.map_err(Error::internal)?;
    shown.map_err(|why| Error::internal(format!("cannot use the terminal: {why}"))).and(run)
}

async fn show(
    terminal: &mut ratatui::DefaultTerminal,
    mut screen: Screen,
    mut inputs: UnboundedReceiver<Input>,
    orders: UnboundedSender<Order>,
) -> io::Result<()> {
    let mut batch = vec![];
    while !screen.is_closed {
        terminal.draw(|frame| screen.draw(frame))?;
        screen.is_closed = inputs.recv_many(&mut batch, 1024).await == 0;
        for order in batch.drain(..).filter_map(|input| screen.take(input)) {
            let _ = orders.send(order);
        }
    }
    Ok(())
}

async fn past_runs(api: &dyn Api) -> Result<Vec<RunObject>, Error> {
    Ok(api
        .list_runs(RunQuery { top_level: true, limit: Some(PAST_RUNS), ..RunQuery::default() })
        .await?
        .items)
}

/// In a task of its own, so that the screen never waits for the engine.
async fn carry_out(
    api: Arc<dyn Api>,
    (mut conversation, place): (Conversation, Place),
    mut orders: UnboundedReceiver<Order>,
    inputs: UnboundedSender<Input>,
) -> Result<Option<RunObject>, Error> {
    loop {
        let order = tokio::select! {
            biased;
            order = orders.recv() => order,
            change = conversation.next() => {
                match &change {
                    Change::State(run) => _ = inputs.send(Input::Whereabouts(place.describe(Some(run)))),
                    Change::Opened => _ = inputs.send(Input::Whereabouts(place.describe(None))),
                    _ => {}
                }
                let _ = inputs.send(Input::Change(change));
                continue;
            }
        };
        let Some(order) = order else { return conversation.state().await };
        let unsent = match &order {
            Order::Say(text, _) | Order::Answer(_, Answer { text, .. }) => text.clone(),
            _ => String::new(),
        };
        let outcome = match order {
            Order::Say(prompt, mode) => {
                let heard = Box::pin(say(&mut conversation, &place, prompt, mode)).await;
                heard.map(
                    |it| if let Heard::Reply(text) = it { Some(Input::Reply(text)) } else { None },
                )
            }
            Order::Answer(request, answer) => {
                conversation.answer(&request, answer).await.map(|()| None)
            }
            Order::Complete(word) => {
                let folder = place.folder(conversation.state().await.ok().flatten().as_ref());
                Ok(Some(Input::Files(mentions::completions(&folder, &word), word)))
            }
            Order::Stop => conversation.cancel().await.map(|()| None),
            Order::List => past_runs(&*api).await.map(|runs| Some(Input::Runs(runs))),
            Order::Open(run) => {
                conversation.switch(Some(run));
                Ok(None)
            }
        };
        if let Some(input) =
            outcome.unwrap_or_else(|error| Some(Input::Refused { why: error.detail(), unsent }))
        {
            let _ = inputs.send(input);
        }
    }
}

async fn say(
    conversation: &mut Conversation,
    place: &Place,
    prompt: String,
    mode: MessageMode,
) -> Result<Heard, Error> {
    let mut message = NewMessage { prompt, mode, ..NewMessage::default() };
    if let Some(command) = message.prompt.strip_prefix('!') {
        let mode = if mode == MessageMode::Steer { MessageMode::Queue } else { mode };
        message = NewMessage { prompt: command.trim().to_owned(), mode, shell: true, ..message };
    } else if message.prompt.contains('@') {
        mentions::attach(&place.folder(conversation.state().await?.as_ref()), &mut message).await?;
    }
    conversation.say(message).await
}
