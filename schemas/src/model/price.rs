//! What a model's tokens cost.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::Money;
use crate::events::Usage;

/// A code of three letters. Amounts with none are in whatever the user's prices were typed in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Currency([u8; 3]);

impl Currency {
    pub const USD: Self = Self(*b"USD");
}

impl TryFrom<String> for Currency {
    type Error = &'static str;

    fn try_from(code: String) -> Result<Self, Self::Error> {
        let letters = <[u8; 3]>::try_from(code.to_ascii_uppercase().as_bytes()).ok();
        (letters.filter(|it| it.iter().all(u8::is_ascii_uppercase)).map(Self))
            .ok_or("expected a currency's code of three letters, such as \"USD\" or \"EUR\"")
    }
}

impl From<Currency> for String {
    fn from(currency: Currency) -> Self {
        currency.to_string()
    }
}

impl fmt::Display for Currency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&String::from_utf8_lossy(&self.0))
    }
}

impl JsonSchema for Currency {
    fn schema_name() -> Cow<'static, str> {
        "Currency".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "pattern": "^[A-Za-z]{3}$" })
    }
}

/// For a million tokens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    /// For a million tokens of input.
    pub input: Money,
    /// For a million tokens of output.
    pub output: Money,
    /// Input that is read from the provider's cache. The default is `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_read: Option<Money>,
    /// Input that is written to it. The default is `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<Money>,
    /// Other prices for long requests.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tiers: Vec<Tier>,
}

/// The prices of all the tokens of a call whose input is longer than `above` tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tier {
    pub above: u64,
    pub input: Money,
    pub output: Money,
    /// The default is this tier's `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_read: Option<Money>,
    /// The default is this tier's `input`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<Money>,
}

impl Price {
    fn base(&self) -> Tier {
        let Self { input, output, cache_read, cache_write, .. } = *self;
        Tier { above: 0, input, output, cache_read, cache_write }
    }

    fn tier(&self, input_tokens: u64) -> Tier {
        let reached = self.tiers.iter().filter(|tier| input_tokens > tier.above);
        reached.max_by_key(|tier| tier.above).copied().unwrap_or(self.base())
    }

    /// The highest of its figures.
    pub fn highest(&self) -> Money {
        let figures = |it: Tier| [Some(it.input), Some(it.output), it.cache_read, it.cache_write];
        let tiers = self.tiers.iter().copied().chain([self.base()]);
        tiers.flat_map(figures).flatten().max().unwrap_or_default()
    }

    pub fn is_free(&self) -> bool {
        self.highest() == Money(0)
    }

    pub fn of(&self, usage: &Usage) -> Money {
        let Tier { input, output, cache_read, cache_write, .. } = self.tier(usage.input_tokens);
        let read = usage.cached_tokens.min(usage.input_tokens);
        let written = usage.cache_write_tokens.min(usage.input_tokens - read);
        (input.for_tokens(usage.input_tokens - read - written))
            .plus(cache_read.unwrap_or(input).for_tokens(read))
            .plus(cache_write.unwrap_or(input).for_tokens(written))
            .plus(output.for_tokens(usage.output_tokens))
    }

    /// With the cache of no help.
    pub fn at_most(&self, input_tokens: u64, output_tokens: u64) -> Money {
        let Tier { input, output, cache_write, .. } = self.tier(input_tokens);
        let dearest = input.max(cache_write.unwrap_or_default());
        dearest.for_tokens(input_tokens).plus(output.for_tokens(output_tokens))
    }

    /// The longest reply with which [`Self::at_most`] stays within `money`.
    pub fn reply_within(&self, input_tokens: u64, money: Money) -> u64 {
        self.tier(input_tokens).output.tokens_for(money.minus(self.at_most(input_tokens, 0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tiered() -> Price {
        let json = r#"{"input": 2, "output": 7, "cache_read": 1, "tiers": [
            {"above": 2000000, "input": 8, "output": 30}, {"above": 1000000, "input": 4, "output": 11}]}"#;
        serde_json::from_str(json).unwrap()
    }

    #[test]
    fn the_whole_call_has_the_prices_of_the_highest_tier_that_its_input_passes() {
        let cost = |input_tokens| {
            let usage = Usage {
                input_tokens,
                cached_tokens: 1_000_000,
                output_tokens: 1_000_000,
                ..Usage::default()
            };
            f64::from(tiered().of(&usage))
        };
        assert_eq!([1_000_000, 2_000_000, 3_000_000].map(cost), [8.0, 19.0, 54.0]);
    }

    #[test]
    fn the_reply_that_fits_is_the_longest_that_does() {
        let (price, money) = (tiered(), Money(9_123_456_789));
        for input in [0, 999, 1_000_001] {
            let reply = price.reply_within(input, money);
            assert!(
                price.at_most(input, reply) <= money && price.at_most(input, reply + 1) > money
            );
        }
    }
}
