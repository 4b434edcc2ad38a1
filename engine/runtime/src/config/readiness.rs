//! What keeps a run's models from being used, and what its user should know of them.

use kiroku_schemas::model::{Api, Cast, ModelSpec, ServerKind};

use super::catalogue::known_of;
use super::params::usual_params;
use super::{Config, SettingsError};

/// Whether a cap would not know what its calls cost. Ollama charges nothing for a call.
fn lacks_price(model: &ModelSpec) -> bool {
    model.price.is_none()
        && !model.reports_cost
        && model.api != Api::Scripted
        && known_of(model).server != Some(ServerKind::Ollama)
}

impl Config {
    /// The name of a cap on cost that is set.
    pub(super) fn cap(&self) -> Option<&'static str> {
        let budget = self.settings.budget;
        let daily = budget.daily_cost.and_then(|it| it.0).map(|_| "budget.daily_cost");
        budget.cost.map(|_| "budget.cost").or(daily)
    }

    /// What any of these models lacks is better heard of now than when it is first needed.
    pub(crate) fn check_ready(&self, cast: &Cast) -> Result<(), SettingsError> {
        self.check_ready_under(self.cap(), cast)
    }

    /// For a run that has a cap on its cost, whether or not the settings have one.
    pub(crate) fn under_own_cap(&self, mut cast: Cast) -> Result<Cast, SettingsError> {
        cast.all_mut().for_each(|model| model.params = usual_params(model, true));
        self.check_ready_under(self.cap().or(Some("budget.cost")), &cast).map(|()| cast)
    }

    fn check_ready_under(&self, cap: Option<&str>, cast: &Cast) -> Result<(), SettingsError> {
        for model in cast.all() {
            self.key_of(model)?;
            let (Some(cap), name) = (cap, &model.name) else { continue };
            if lacks_price(model) {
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
        format!(
            "under [models.\"{}\"], add price = {{ input = 3.0, output = 15.0, cache_read = 0.3, cache_write = 3.75 }} \
             with its own figures, each for a million tokens; 0 is a price too",
            model.name
        )
    }
}
