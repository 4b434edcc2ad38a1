//! `budget.daily_cost`, and what holds without it.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::Settings;
use crate::Money;
use crate::model::{Currency, Price};

const DEFAULT_CAP: Money = Money(100_000_000_000);

/// What a unit of another currency is worth is not known, so there the default is at least the
/// highest typed price of this many tokens. At 10 dollars a million, that is the same.
const DEFAULT_CAP_TOKENS: u64 = 10_000_000;

/// An amount, or `"none"` for no cap.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct DailyCost(pub Option<Money>);

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected an amount such as 25.0, or \"none\" for no cap")]
enum Written {
    Amount(f64),
    Word(String),
}

impl TryFrom<Written> for DailyCost {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        match written {
            Written::Amount(f64::INFINITY) => Ok(Self(None)),
            Written::Amount(units) => Ok(Self(Some(units.try_into()?))),
            Written::Word(word) if word == "none" => Ok(Self(None)),
            Written::Word(_) => Err("expected an amount such as 25.0, or \"none\" for no cap"),
        }
    }
}

impl From<DailyCost> for Written {
    fn from(DailyCost(cap): DailyCost) -> Self {
        cap.map_or_else(|| Self::Word("none".to_owned()), |cap| Self::Amount(cap.into()))
    }
}

impl JsonSchema for DailyCost {
    fn schema_name() -> Cow<'static, str> {
        "DailyCost".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "number", "minimum": 0 }, { "const": "none" }] })
    }
}

impl Settings {
    fn highest_typed_price(&self) -> Money {
        let prices = self.models.values().filter_map(|table| table.price.as_ref());
        prices.map(Price::highest).max().unwrap_or_default()
    }

    /// Of all prices and caps. `None` if prices have been typed, and nothing says in what.
    pub fn currency(&self) -> Option<Currency> {
        let is_unpriced = || self.highest_typed_price() == Money(0);
        self.budget.currency.or_else(|| is_unpriced().then_some(Currency::USD))
    }

    /// The one that is set, or else the default.
    pub fn daily_cap(&self) -> Option<Money> {
        match self.budget.daily_cost {
            Some(DailyCost(cap)) => cap,
            None if self.currency() == Some(Currency::USD) => Some(DEFAULT_CAP),
            None => {
                Some(self.highest_typed_price().for_tokens(DEFAULT_CAP_TOKENS).max(DEFAULT_CAP))
            }
        }
    }
}
