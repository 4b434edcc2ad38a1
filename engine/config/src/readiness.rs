//! What keeps a run's models from being used, and what its user should know of them.

use kiroku_schemas::Day;
use kiroku_schemas::model::{Api, Currency, ModelSet, ModelSpec, ServerKind};
use kiroku_schemas::text::grouped;

use crate::catalogue::known_of;
use crate::params::usual_params;
use crate::{Config, SettingsError};

/// A model that ends within this many days is named.
const NOTICE_DAYS: i64 = 60;

/// The first request and one tool result come near this.
const SMALL_WINDOW: u64 = 16_000;

/// Such as "ends on 2027-01-14", if that is past or near.
pub fn ending(model: &ModelSpec) -> Option<String> {
    let today = Day::from(kiroku_schemas::Timestamp::from(jiff::Timestamp::now()));
    let known = known_of(model);
    // As text, dates sort by time.
    match known.ends.map(|day| day.to_string()) {
        Some(day) if day <= today.to_string() => Some(format!("is past its end date, {day}")),
        Some(day) if known.deprecated || day <= Day(today.0 + NOTICE_DAYS).to_string() => {
            Some(format!("is deprecated, and ends on {day}"))
        }
        _ => known.deprecated.then(|| "is deprecated".to_owned()),
    }
}

fn window_warning(model: &ModelSpec) -> Option<String> {
    let reported = Some(&model.reported).filter(|it| it.server == Some(ServerKind::Ollama));
    let real = reported?.context_window?;
    let harm = match model.context_window {
        Some(set) if set > real => {
            format!("less than its `context_window` of {}, and cuts what is longer", grouped(set))
        }
        _ if real < SMALL_WINDOW => "which is too small for most tasks".to_owned(),
        _ => return None,
    };
    Some(format!(
        "Ollama gives `{}` a window of {} tokens, {harm}; start Ollama with OLLAMA_CONTEXT_LENGTH=64000, \
         or raise `num_ctx` in the model's Modelfile",
        model.id,
        grouped(real),
    ))
}

impl Config {
    /// Whether a cap would not know what its calls cost. Ollama charges nothing for a call.
    pub fn lacks_price(&self, model: &ModelSpec) -> bool {
        model.price.is_none()
            && !model.reports_cost
            && model.api != Api::Scripted
            && known_of(model).server != Some(ServerKind::Ollama)
    }

    /// Whether it runs on this machine, and is not a paid model behind a proxy here.
    pub fn seems_local(&self, model: &ModelSpec) -> bool {
        model.base_url.as_ref().is_some_and(|url| url.is_loopback())
            && known_of(model).price.is_none()
    }

    /// The name of a cap on cost that is set.
    pub(crate) fn cap(&self) -> Option<&'static str> {
        let budget = self.settings.budget;
        let daily = budget.daily_cost.and_then(|it| it.0).map(|_| "budget.daily_cost");
        budget.cost.map(|_| "budget.cost").or(daily)
    }

    /// What any of these models lacks is better heard of now than when it is first needed.
    pub fn check_ready(&self, model_set: &ModelSet) -> Result<(), SettingsError> {
        self.check_ready_under(self.cap(), model_set)
    }

    /// For a run that has a cap on its cost, whether or not the settings have one.
    pub fn under_own_cap(&self, mut model_set: ModelSet) -> Result<ModelSet, SettingsError> {
        model_set.all_mut().for_each(|model| model.params = usual_params(model, true));
        self.check_ready_under(self.cap().or(Some("budget.cost")), &model_set).map(|()| model_set)
    }

    fn check_ready_under(
        &self,
        cap: Option<&str>,
        model_set: &ModelSet,
    ) -> Result<(), SettingsError> {
        for model in model_set.all() {
            self.fixed_credentials(model)?;
            let (Some(cap), name) = (cap, &model.name) else { continue };
            if self.lacks_price(model) {
                let message = format!("`{cap}` is set, and the model `{name}` has no price");
                return Err(SettingsError::new(message, self.price_hint(model)));
            } else if model.costs_money()
                && model.api != Api::Scripted
                && model.output_limit().is_none_or(|limit| limit == 0)
            {
                return Err(SettingsError::new(
                    format!("`{cap}` is set, and the replies of the model `{name}` have no limit"),
                    "make its `params.max_tokens` a whole number above 0, or remove that",
                ));
            }
        }
        Ok(())
    }

    fn price_hint(&self, model: &ModelSpec) -> String {
        let typed = format!(
            "under [models.\"{}\"], add price = {{ input = 3.0, output = 15.0, cache_read = 0.3, cache_write = 3.75 }} \
             with its own figures, each for a million tokens; 0 is a price too",
            model.name
        );
        let known = known_of(model);
        let is_known = known.price.is_some() || known.server == Some(ServerKind::OpenRouter);
        match self.settings.currency() {
            None if is_known => format!(
                "Kiroku knows its price in US dollars: if the prices that you have typed are in dollars too, \
                 add currency = \"{}\" under [budget]. Otherwise, {typed}",
                Currency::USD
            ),
            _ => typed,
        }
    }

    /// None of them keeps it from being used.
    pub fn warnings_about(&self, model: &ModelSpec) -> Vec<String> {
        let end = ending(model)
            .map(|end| format!("the model `{}` {end}; `kiroku init` chooses another", model.id));
        let is_uncapped = self.lacks_price(model)
            && !self.seems_local(model)
            && self.settings.daily_cap().is_some();
        let price = is_uncapped.then(|| {
            let hint = self.price_hint(model);
            format!(
                "the model `{}` has no price, so the daily cap does not limit it; {hint}",
                model.name
            )
        });
        [end, window_warning(model), price].into_iter().flatten().collect()
    }
}
