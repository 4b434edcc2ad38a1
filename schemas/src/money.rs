//! Amounts of money, which are summed only within one currency.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::Currency;

const NANOS: f64 = 1e9;

/// Whole billionths, so that sums are exact. In JSON it is a number of units.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "f64", into = "f64")]
pub struct Money(pub u64);

impl Money {
    pub fn plus(self, more: Self) -> Self {
        Self(self.0.saturating_add(more.0))
    }

    pub fn minus(self, less: Self) -> Self {
        Self(self.0.saturating_sub(less.0))
    }

    /// What `tokens` cost if this is the price of a million, rounded up.
    pub(crate) fn for_tokens(self, tokens: u64) -> Self {
        let nanos = (u128::from(self.0) * u128::from(tokens)).div_ceil(1_000_000);
        Self(nanos.try_into().unwrap_or(u64::MAX))
    }

    /// How many tokens `money` pays for if this is the price of a million.
    pub(crate) fn tokens_for(self, money: Self) -> u64 {
        let tokens = (u128::from(money.0) * 1_000_000).checked_div(self.0.into());
        tokens.and_then(|tokens| tokens.try_into().ok()).unwrap_or(u64::MAX)
    }

    /// As people read it.
    pub fn in_currency(self, currency: Option<Currency>) -> String {
        currency.map_or_else(|| self.to_string(), |currency| format!("{self} {currency}"))
    }
}

impl TryFrom<f64> for Money {
    type Error = &'static str;

    fn try_from(units: f64) -> Result<Self, Self::Error> {
        if units.is_finite() && units >= 0.0 {
            Ok(Self((units * NANOS).round() as u64))
        } else {
            Err("expected an amount of 0 or more, such as 2.5")
        }
    }
}

impl From<Money> for f64 {
    fn from(money: Money) -> Self {
        money.0 as f64 / NANOS
    }
}

/// With two decimals, and more where the amount is small.
impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = match self.0 {
            1..100_000 => 6,
            100_000..1_000_000_000 => 4,
            _ => 2,
        };
        f.pad(&format!("{:.decimals$}", f64::from(*self)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_survive_json_exactly() {
        for nanos in [0, 1, 75_000_000, 123_456_789_012_345] {
            let json = serde_json::to_string(&Money(nanos)).unwrap();
            assert_eq!(serde_json::from_str::<Money>(&json).unwrap(), Money(nanos));
        }
        assert!(serde_json::from_str::<Money>("-1").is_err());
    }
}
