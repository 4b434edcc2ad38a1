//! The daily cap, and the price that it needs.

use kiroku_config::SettingsDraft;
use kiroku_schemas::Money;
use kiroku_schemas::model::{Currency, ModelSpec, Price};
use kiroku_schemas::settings::DailyCost;
use serde_json::json;

use super::questions::{ask_if_answered, is_yes};
use crate::cli::exit::Failure;
use crate::cli::output;

const NONE: &str = "none";

fn amount(text: &str) -> Option<Money> {
    text.trim_start_matches('$').parse::<f64>().ok()?.try_into().ok()
}

/// Nothing is written that the user has not confirmed.
pub(super) fn choose(draft: &mut SettingsDraft<'_>, model: &mut ModelSpec) -> Result<(), Failure> {
    let config = draft.preview()?;
    let (currency, current) = (config.settings.currency(), config.settings.daily_cap());
    let unit = currency.map_or("the currency of your prices".to_owned(), String::from);
    let understand = |answer: &str| match answer {
        NONE => Some(None),
        _ if is_yes(answer) => Some(current),
        _ => amount(answer).map(Some),
    };
    let question = format!("A daily cap on spending, in {unit}, or `{NONE}`");
    let default = current.map_or(NONE.to_owned(), |cap| f64::from(cap).to_string());
    let Some(cap) = ask_if_answered(&question, &default, understand)? else { return Ok(()) };

    if cap.is_some() && config.lacks_price(model) {
        let Some(price) = ask_price(&unit, config.seems_local(model))? else {
            output::note("A cap needs the model's price, so that one is not saved.");
            return Ok(());
        };
        draft.set(&["models", &model.name, "price"], &json!(price))?;
        model.price = Some(price);
    }
    // Or a price that is typed later would leave the cap's currency in doubt.
    if currency == Some(Currency::USD) {
        draft.set(&["budget", "currency"], &json!(currency))?;
    }
    Ok(draft.set(&["budget", "daily_cost"], &json!(DailyCost(cap)))?)
}

fn ask_price(unit: &str, is_local: bool) -> Result<Option<Price>, Failure> {
    output::note(format!(
        "Its price in {unit} is not known. Give that of a million tokens: of input, of output, and\n\
         if it has a cache, of reading and of writing that. For example: 3 15 0.3 3.75"
    ));
    let understand = |answer: &str| {
        if answer == "unknown" {
            return Some(None);
        }
        let amounts: Vec<_> = answer.split_whitespace().map(amount).collect::<Option<_>>()?;
        let [input, output, ref cache @ ..] = amounts[..] else { return None };
        let (cache_read, cache_write) = (cache.first().copied(), cache.get(1).copied());
        (cache.len() <= 2)
            .then(|| Some(Price { input, output, cache_read, cache_write, tiers: vec![] }))
    };
    let default = if is_local { "0 0" } else { "unknown" };
    let answer = ask_if_answered("Its price, or `unknown`", default, understand)?;
    Ok(answer.or_else(|| understand(default)).flatten())
}
