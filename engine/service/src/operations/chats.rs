//! Chats on the platforms of the gateway, and slash commands.

use async_trait::async_trait;
use kiroku_api::{
    ChatEventQuery, ChatEvents, Chats, NewChatMessage, NewCommand, NewWatcher, PairingCode,
    SentMessage,
};
use kiroku_schemas::UserId;
use kiroku_schemas::api::RunObject;
use kiroku_schemas::chat::{Address, ChatEntry, ChatObject, ConnectionObject, PairingObject};
use kiroku_schemas::commands::CommandReply;
use kiroku_schemas::text::clip;

use crate::service::page_size;
use crate::{Error, Result, Service};

#[async_trait]
impl Chats for Service {
    async fn run_command(
        &self,
        NewCommand { text, run, model }: NewCommand,
    ) -> Result<CommandReply> {
        if let Some(run) = run {
            self.find(&run.to_string()).await?;
        }
        Ok(self.node().await?.run_command(&self.principal, &text, run, model).await?)
    }

    async fn list_connections(&self) -> Result<Vec<ConnectionObject>> {
        Ok(self.log().connections(&self.host.config).await?)
    }

    async fn list_chats(&self) -> Result<Vec<ChatObject>> {
        Ok(self.log().conversations().await?)
    }

    async fn chat_messages(&self, chat: String) -> Result<Vec<ChatEntry>> {
        let unknown =
            || Error::not_found(format!("there is no conversation `{}`", clip(&chat, 100)));
        match self.chat_named(&chat).await?.ok_or_else(unknown)? {
            ChatObject { id, run: Some(run), .. } => Ok(self.log().chat_entries(&id, run).await?),
            _ => Ok(vec![]),
        }
    }

    async fn chat_events(
        &self,
        ChatEventQuery { after, chat, limit }: ChatEventQuery,
    ) -> Result<ChatEvents> {
        let chat = match chat {
            Some(name) => Some(self.chat_named(&name.0).await?.map_or(name, |it| it.id)),
            None => None,
        };
        let (events, next) = self
            .log()
            .chat_entries_after(after, chat.as_ref(), page_size(limit, 100)? as usize)
            .await?;
        Ok(ChatEvents { events, next })
    }

    async fn send_to_chat(
        &self,
        NewChatMessage { chat, text }: NewChatMessage,
    ) -> Result<SentMessage> {
        let (id, status, error) =
            self.node().await?.say(&chat, &text, &self.principal.actor).await?;
        Ok(SentMessage { id, status, error })
    }

    async fn list_pairings(&self) -> Result<Vec<PairingObject>> {
        Ok(self.log().pairings().await?)
    }

    async fn pair(&self, PairingCode { code }: PairingCode) -> Result<PairingObject> {
        Ok(self.node().await?.pair(&code, &self.principal.actor).await?)
    }

    async fn unpair(&self, user: String) -> Result<PairingObject> {
        Ok(self
            .node()
            .await?
            .unpair(
                &self.user_named(UserId(user)).await?.unwrap_or(UserId("owner".to_owned())),
                &self.principal.actor,
            )
            .await?)
    }

    async fn watch_run(&self, run: String, NewWatcher { chat }: NewWatcher) -> Result<RunObject> {
        let chat = chat.parse::<Address>().map_err(Error::invalid)?;
        Ok(self
            .node()
            .await?
            .watch_card(self.find(&run).await?, chat, self.principal.actor.clone())
            .await?)
    }
}

impl Service {
    async fn chat_named(&self, name: &str) -> Result<Option<ChatObject>> {
        for chat in self.log().conversations().await? {
            if self.log().store.name_behind(&chat.id.0).await?.as_ref().unwrap_or(&chat.id.0)
                == name
            {
                return Ok(Some(chat));
            }
        }
        Ok(None)
    }
}
