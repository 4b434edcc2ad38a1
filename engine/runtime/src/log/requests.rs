//! Renders a run's next request from its state. Working a run and replaying it both come here,
//! which is why they agree.

use std::sync::Arc;

use kiroku_core::Run;
use kiroku_models::{RenderInput, Renderer, Request};
use kiroku_schemas::Digest;
use kiroku_schemas::events::{Purpose, ReplyLimit};
use kiroku_schemas::model::ModelSpec;

use crate::{Error, Log};

#[derive(Default)]
pub(crate) struct Requests {
    renderer: Renderer,
    /// What the renderer's work so far is good for: a model, a template, and the run's revision.
    setting: Option<(Arc<ModelSpec>, Digest, u32)>,
}

impl Requests {
    pub(crate) async fn render(
        &mut self,
        log: &Log,
        run: &Run,
        purpose: Purpose,
        room: usize,
        reply_limit: Option<ReplyLimit>,
    ) -> Result<Request, Error> {
        let (Some(model), Some(template), Some(tools)) =
            (run.model_for(purpose), run.template, run.tools)
        else {
            return Err(Error::Bug(
                "a request is due before the run has its model, prompt and tools".to_owned(),
            ));
        };
        let setting = Some((model.clone(), template, run.revision));
        if purpose.is_step() && self.setting != setting {
            *self = Self { setting, renderer: Renderer::default() };
        }
        let (template, tools) = (log.shared(template).await?, log.shared(tools).await?);
        // The limit stands near the start of a request, so no earlier work is of use.
        let lowered = reply_limit.map(|limit| model.with_output_limit(limit.tokens));
        let renderer =
            if lowered.is_some() { &mut Renderer::default() } else { &mut self.renderer };
        Ok(renderer.render(RenderInput {
            renderer: run.renderer,
            model: lowered.as_ref().unwrap_or(model),
            template: &template,
            context: &run.context,
            tools: &tools,
            transcript: &run.transcript,
            view: &run.view,
            purpose,
            next_cut: run.next_cut().unwrap_or_default(),
            room,
        })?)
    }
}
