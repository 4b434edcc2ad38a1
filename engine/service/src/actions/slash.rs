//! Slash commands, the same in every entrance. What concerns an entrance's own state is handed back to it.

use kiroku_runtime::{ApprovalId, Error, InboxItem, RunCommand, clock};
use kiroku_schemas::access::{Principal, Scope};
use kiroku_schemas::api::{ApprovalObject, RunObject};
use kiroku_schemas::chat::{Address, Rank};
use kiroku_schemas::commands::{COMMANDS, CommandReply, command_in, first_word, name_in};
use kiroku_schemas::delivery::Destination;
use kiroku_schemas::envelope::Actor;
use kiroku_schemas::events::{Decision, RequestKind, RunEvent};
use kiroku_schemas::requests::Answer;
use kiroku_schemas::text::{clip, count, fenced, word};
use kiroku_schemas::{RunId, Timestamp};

use crate::actions::Actions;

const NO_CONVERSATION: &str = "There is no conversation yet. Send a message to begin one.";

/// Who gives a command, and where.
pub(super) struct Speaker {
    pub principal: Principal,
    pub run: Option<RunId>,
    pub model: Option<String>,
    /// With the speaker's rank there.
    pub chat: Option<(Address, Rank)>,
    pub is_private: bool,
    /// A request that came later is not what they meant.
    pub spoke_at: Timestamp,
}

fn say(text: impl Into<String>) -> Result<CommandReply, Error> {
    Ok(CommandReply::Say { text: text.into() })
}

fn list(lines: impl Iterator<Item = String>, if_none: &str) -> Result<CommandReply, Error> {
    let lines: Vec<_> = lines.map(|line| format!("- {line}")).collect();
    say(if lines.is_empty() { if_none.to_owned() } else { lines.join("\n") })
}

impl Actions {
    /// For an entrance that is no chat. The principal must be able to see the run.
    pub(crate) async fn run_command(
        &self,
        by: &Principal,
        text: &str,
        run: Option<RunId>,
        model: Option<String>,
    ) -> Result<CommandReply, Error> {
        let speaker = Speaker {
            principal: by.clone(),
            run,
            model,
            chat: None,
            is_private: true,
            spoke_at: clock::now(),
        };
        self.slash(text, &speaker).await
    }

    /// Also takes a reply to a request for approval.
    pub(super) async fn slash(&self, text: &str, speaker: &Speaker) -> Result<CommandReply, Error> {
        let (first, rest) = first_word(text.trim());
        let Some(name) = name_in(text) else { return self.reply_to_approvals(text, speaker).await };
        if name == "start" || command_in(text).is_some() {
            return self.carry_out(&name, rest, speaker).await;
        }
        // Telegram takes no hyphen in a command.
        let mut skills = self.engine.skills().await?.into_iter();
        match skills.find(|it| it.name == name || it.name.replace('-', "_") == name) {
            Some(skill) => {
                let text = format!(
                    "Read the skill `{}` with skill_view, and follow it.\n\n{rest}",
                    skill.name
                );
                Ok(CommandReply::Prompt { text: text.trim_end().to_owned() })
            }
            None if first.starts_with('/') => {
                say(format!("There is no command or skill `/{name}`. `/help` lists the commands."))
            }
            None => Ok(CommandReply::NoCommand),
        }
    }

    async fn carry_out(
        &self,
        name: &str,
        rest: &str,
        speaker: &Speaker,
    ) -> Result<CommandReply, Error> {
        let (log, own) = (self.log(), Scope::User(speaker.principal.actor.user()));
        let run = match speaker.run {
            Some(run) => Some(log.run(run).await?),
            None => None,
        };
        let is_at_work = run.as_ref().is_some_and(|it| !it.status.is_finished());
        match (name, run) {
            // A turn that was let go of could not be stopped.
            ("new", _) if !is_at_work => Ok(CommandReply::New {
                text: "Your next message begins a new conversation.".to_owned(),
            }),
            ("model", run) => self.choose_model(rest, speaker, run.and_then(|it| it.model)),
            ("approve", run) => self.decide(Decision::Approve, rest, speaker, run).await,
            ("deny", run) => self.decide(Decision::Deny, rest, speaker, run).await,
            ("skills", _) => {
                let skills = kiroku_skills::prompt::winners(self.engine.skills().await?);
                list(
                    skills
                        .iter()
                        .map(|it| format!("`/{}`: {}", it.name, clip(&it.description, 100))),
                    "There are no skills.",
                )
            }
            ("memory", _) if !speaker.is_private => say("Ask me that in a private chat."),
            ("memory", _) => list(
                log.memories_in_use(&own).await?.into_iter().map(|it| it.text),
                "Nothing is remembered for you.",
            ),
            ("board", _) if let ("watch", card) = first_word(rest) => {
                self.watch(card, speaker).await
            }
            ("board", _) if !speaker.is_private => say("Ask me that in a private chat."),
            ("board", _) => {
                let cards = log.board(&speaker.principal.scope()).await?;
                list(cards.iter().map(ToString::to_string), "The board is empty.")
            }
            ("workflow", _) => say(self.workflow_in_words(rest, speaker).await?),
            ("help" | "start", _) => list(
                COMMANDS.iter().map(|(name, arguments, what)| {
                    format!("`{}`: {what}", format!("/{name} {arguments}").trim_end())
                }),
                "",
            ),
            (_, None) => say(NO_CONVERSATION),
            ("stop", Some(run)) => {
                if speaker.chat.is_none() {
                    self.require_say_in(&speaker.principal, run.id).await?;
                }
                self.cancel(run.id, speaker.principal.actor.clone()).await?;
                if run.status.is_finished() {
                    say("Nothing is going on.")
                } else {
                    Ok(CommandReply::Stopped)
                }
            }
            ("status", Some(run)) => say(status(&run)),
            ("usage", Some(mut run)) => {
                run.usage += run.children_usage;
                let cost = run
                    .usage
                    .shown_cost()
                    .map(|cost| format!(", at a cost of {cost}"))
                    .unwrap_or_default();
                say(format!(
                    "{} in and {} out, in {}{cost}.",
                    count(run.usage.input_tokens, "token"),
                    count(run.usage.output_tokens, "token"),
                    count(run.turns, "turn")
                ))
            }
            ("rate", Some(run)) => {
                let Ok(rating) = serde_json::from_value(rest.trim().to_lowercase().into()) else {
                    return say("Send `/rate good` or `/rate bad`.");
                };
                if speaker.chat.is_none() {
                    self.require_say_in(&speaker.principal, run.id).await?;
                }
                self.rate(run.id, rating, speaker.principal.actor.clone()).await?;
                say(format!("This conversation is rated {}.", word(rating)))
            }
            ("diff", Some(run)) => say(self.diff_in_words(run.id).await?),
            _ if is_at_work => say("I am still at work. Wait for that, or `/stop` it."),
            ("undo", Some(run)) => {
                if speaker.chat.is_none() {
                    self.require_say_in(&speaker.principal, run.id).await?;
                }
                say(self.undo_in_words(run.id, rest, &speaker.principal.actor).await?)
            }
            ("compress", Some(_)) => Ok(CommandReply::Compress),
            (_, Some(run)) => self.point_to_retry(run.id).await,
        }
    }

    fn choose_model(
        &self,
        name: &str,
        speaker: &Speaker,
        of_run: Option<String>,
    ) -> Result<CommandReply, Error> {
        let team = speaker.principal.team.as_ref();
        let models = self.engine.models_for(team);
        if models.iter().any(|it| it == name) {
            return Ok(CommandReply::Model {
                name: name.to_owned(),
                text: format!("From your next message on, the model is `{name}`."),
            });
        }
        let current = (speaker.model.clone().or(of_run))
            .or(self.engine.default_model(team).ok().map(str::to_owned))
            .unwrap_or("not set".to_owned());
        let wrong = if name.is_empty() { "" } else { "There is no such model in the settings. " };
        let names: Vec<_> = models.iter().map(|it| format!("`{it}`")).collect();
        let choices =
            names.first().map(|_| format!(" `/model NAME` chooses one of {}.", names.join(", ")));
        say(format!("{wrong}The model is `{current}`.{}", choices.unwrap_or_default()))
    }

    /// Where its newest prompt had yet to be answered.
    async fn point_to_retry(&self, id: RunId) -> Result<CommandReply, Error> {
        let ((mut folded, events), mut point) = (self.log().unfolded(id).await?, None);
        for event in events {
            let is_an_end = matches!(
                event.event,
                Ok(RunEvent::TurnStarted { .. } | RunEvent::MessagesDropped { .. })
            );
            if is_an_end && folded.run.next_message().is_some_and(|it| !it.facts.compresses) {
                point = Some(folded.run.version);
            }
            folded.take(event);
        }
        point.map_or_else(|| say(NO_CONVERSATION), |at| Ok(CommandReply::Retry { run: id, at }))
    }

    async fn decide(
        &self,
        mut decision: Decision,
        rest: &str,
        speaker: &Speaker,
        own: Option<RunObject>,
    ) -> Result<CommandReply, Error> {
        let (first, after) = first_word(rest);
        let names_one = first.rsplit_once('.').is_some_and(|(run, call)| {
            run.len() >= RunId::SHORT_LEN && call.parse::<u32>().is_ok()
        });
        let (mut open, mut text) = (own.map(|it| it.approvals).unwrap_or_default(), rest);
        if names_one {
            (open, text) = (vec![], after);
            // In a chat, what counts is where it was asked.
            let scope =
                if speaker.chat.is_some() { Scope::Everyone } else { speaker.principal.scope() };
            if let Ok(ApprovalId { run, call }) = self.log().find_approval(&scope, first).await {
                open.extend(
                    self.log()
                        .run(run)
                        .await?
                        .approvals
                        .into_iter()
                        .filter(|it| (it.run, it.call) == (run, call)),
                );
            }
        }
        open.retain(|it| it.requested_at <= speaker.spoke_at);
        let request = match &open[..] {
            [] => return say("No such request is open. It may have been answered."),
            [only] => only,
            several => {
                return say(format!(
                    "Several are open; name one of {}.",
                    several
                        .iter()
                        .map(|it| format!("`{}`", it.short_id()))
                        .collect::<Vec<_>>()
                        .join(", ")
                ));
            }
        };
        if !self.may_answer(speaker, request, decision).await? {
            return say(format!(
                "That is not yours to answer. The owner or an admin can, with `kiroku approve {0}` or `kiroku deny {0}`.",
                request.short_id()
            ));
        } else if (decision, request.kind) == (Decision::Approve, RequestKind::Approval) {
            match text {
                "" => {}
                "always" => (decision, text) = (Decision::Always, ""),
                // It may be another request's id, mistyped.
                _ => {
                    return say(format!(
                        "Nothing is approved. To approve, send just `/approve {}`.",
                        request.short_id()
                    ));
                }
            }
        }
        let id = ApprovalId { run: request.run, call: request.call };
        self.answer(
            id,
            Answer { decision, text: text.to_owned() },
            speaker.principal.actor.clone(),
        )
        .await?;
        match decision {
            Decision::Deny => say("Denied."),
            Decision::Approve => say("Approved."),
            Decision::Always => say(format!("Approved. {}", request.about_always())),
        }
    }

    /// Words can deny the calls that wait in a conversation, and never approve them.
    async fn reply_to_approvals(
        &self,
        text: &str,
        speaker: &Speaker,
    ) -> Result<CommandReply, Error> {
        let refusal = Answer::refusal_in(text);
        let is_assent = ["y", "yes", "ok"].contains(&text.trim().to_lowercase().as_str());
        let Some(run) = speaker.run.filter(|_| refusal.is_some() || is_assent) else {
            return Ok(CommandReply::NoCommand);
        };
        let mut open = vec![];
        for request in self.log().run(run).await?.approvals {
            if request.requested_at <= speaker.spoke_at
                && self.may_answer(speaker, &request, Decision::Deny).await?
            {
                open.push(request);
            }
        }
        // A question takes any words for its answer.
        if open.iter().any(|it| it.kind == RequestKind::Question) {
            return Ok(CommandReply::NoCommand);
        }
        let Some(first) = open.first().map(ApprovalObject::short_id) else {
            return Ok(CommandReply::NoCommand);
        };
        let Some(refusal) = refusal else {
            return say(format!("Nothing is approved. To approve, send `/approve {first}`."));
        };
        for request in open {
            self.answer(
                ApprovalId { run: request.run, call: request.call },
                refusal.clone(),
                speaker.principal.actor.clone(),
            )
            .await?;
        }
        say("Denied.")
    }

    /// From a chat, only what was asked in that chat. Anyone may say no to their own run, or answer its question.
    async fn may_answer(
        &self,
        speaker: &Speaker,
        request: &ApprovalObject,
        decision: Decision,
    ) -> Result<bool, Error> {
        let Some((here, rank)) = &speaker.chat else {
            return match self.require_may_answer(&speaker.principal, request, decision).await {
                Err(Error::Forbidden(_)) => Ok(false),
                allowed => allowed.map(|()| true),
            };
        };
        let run = self.log().fold(request.run).await?.run;
        let was_asked_here = run.recipients.iter().any(|to| matches!(to, Destination::Chat(it) if (it.platform, &it.chat) == (here.platform, &here.chat)));
        let is_own = run.origin.user == speaker.principal.actor.user();
        let is_owners = run.origin.user.as_ref().is_none_or(|user| user.0.starts_with("webhook:"));
        let is_entitled = match rank {
            Rank::Guest => {
                is_own && (decision == Decision::Deny || request.kind == RequestKind::Question)
            }
            Rank::Member => is_own || is_owners,
            Rank::Approver => true,
        };
        Ok(was_asked_here && is_entitled)
    }

    async fn watch(&self, name: &str, speaker: &Speaker) -> Result<CommandReply, Error> {
        let Some((here, _)) = speaker.chat.clone() else {
            return say("Only a chat can watch a card.");
        };
        let card = match self.log().find_in(&speaker.principal.scope(), name).await {
            Ok(id) => Some(self.log().fold(id).await?),
            Err(_) => None,
        };
        // A watcher hears the card's words, and may answer its requests.
        let is_theirs = |user| user == speaker.principal.actor.user();
        let Some(card) = card.filter(|it| it.is_card() && is_theirs(it.run.origin.user.clone()))
        else {
            return say("You have no such card. `/board` lists yours.");
        };
        let run = self.watch_card(card.id, here, speaker.principal.actor.clone()).await?;
        let id = run.id.short();
        say(match run.status.is_finished() {
            true => format!("Card {id} has already finished, as {}.", run.status),
            false => {
                format!("You will hear when card {id} is blocked, done or failed. {}", status(&run))
            }
        })
    }

    pub(crate) async fn watch_card(
        &self,
        card: RunId,
        chat: Address,
        from: Actor,
    ) -> Result<RunObject, Error> {
        let to = self.engine.destination(&chat.to_string(), None)?;
        self.engine.deliver(card, InboxItem { from, command: RunCommand::Watch(to) }).await
    }
}

fn status(run: &RunObject) -> String {
    let model = run.model.as_ref().map(|it| format!(", with the model `{it}`")).unwrap_or_default();
    let mut text = format!(
        "Run {} is {}, after {}{model}.",
        run.id.short(),
        word(run.status),
        count(run.turns, "turn")
    );
    text.extend(
        (run.queued_messages > 0)
            .then(|| format!(" Waiting: {}.", count(run.queued_messages, "message"))),
    );
    text.extend(
        run.approvals
            .iter()
            .map(|it| format!("\nIt asks, as `{}`:\n{}", it.short_id(), fenced(&it.text))),
    );
    text.extend(run.error.as_ref().map(|why| format!("\n{why}")));
    text
}
