//! The facts of model calls.

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::facts::is_default;
use crate::model::Currency;
use crate::{CallId, Money, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ModelRequested {
    pub purpose: Purpose,
    /// The user's name for the model that is asked.
    pub model: String,
    /// The provider's name for it. The first release did not record it.
    #[serde(skip_serializing_if = "is_default")]
    pub model_id: Option<String>,
    /// The estimated size of the request, held against the budget until its real cost is known.
    pub reserved_tokens: u64,
    /// The most that the call should cost, if the model has a price. It is held against the budget too.
    #[serde(skip_serializing_if = "is_default")]
    pub reserved_cost: Option<Money>,
    /// Of that, and of the call's real cost.
    #[serde(skip_serializing_if = "is_default")]
    pub currency: Option<Currency>,
    /// In place of the model's own limit on a reply, which would not have fitted a cap.
    #[serde(skip_serializing_if = "is_default")]
    pub reply_limit: Option<ReplyLimit>,
    /// The bytes that a request which retells the conversation may spend on that.
    #[serde(skip_serializing_if = "is_default")]
    pub room: usize,
    /// It is the one call that is let through to a model that was unavailable, and has one attempt.
    #[serde(skip_serializing_if = "is_default")]
    pub is_probe: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReplyLimit {
    pub tokens: u64,
    pub cap: Cap,
}

/// A cap on cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cap {
    Run,
    Day,
    /// The day's cap of the run's team.
    Team,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// An ordinary step, with tools.
    #[default]
    Work,
    /// The last call of a turn that reached a limit, without tools.
    WrapUp,
    /// A summary of the conversation so far.
    Compression,
    /// A description of an image, for a model that cannot see it.
    Vision,
    /// The view of the adviser in this place, from 0.
    Advice(u8),
}

impl Purpose {
    /// Whether the reply is a step of the conversation. All else is a side job.
    pub fn is_step(self) -> bool {
        matches!(self, Self::Work | Self::WrapUp)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelReplied {
    #[serde(default, skip_serializing_if = "is_default")]
    pub purpose: Purpose,
    pub finish: Finish,
    pub usage: Usage,
    /// The id of the reply's first tool call. The others count on from it.
    pub first_call: CallId,
    pub calls: u32,
}

/// Why the model stopped writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    Complete,
    /// It reached its limit on output.
    Length,
    /// The provider withheld the rest.
    Filtered,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// Those read from the provider's cache, and written to it, included.
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// Read from the provider's cache.
    pub cached_tokens: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cache_write_tokens: u64,
    /// Of the calls whose model had a price, if any had.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cost: Option<Money>,
    /// Of `cost`, unless that comes from prices that were typed with no `budget.currency`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub currency: Option<Currency>,
    /// The provider reported nothing for some call, so four bytes were counted as a token.
    #[serde(default, skip_serializing_if = "is_default")]
    pub estimated: bool,
}

impl Usage {
    pub fn total(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// A cost of nothing is the same in every currency.
    pub fn has_currency(&self) -> bool {
        self.currency.is_some() || self.cost > Some(Money(0))
    }

    /// From here on, `cost` is in this currency. What it has in another is left out.
    pub fn count_in(&mut self, currency: Option<Currency>) {
        if self.has_currency() && self.currency != currency {
            self.cost = None;
        }
        self.currency = currency;
    }

    /// As people read it.
    pub fn shown_cost(&self) -> Option<String> {
        self.cost.map(|cost| cost.in_currency(self.currency))
    }
}

/// Costs in two currencies are never added: the later replaces the earlier.
impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(more.cached_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(more.cache_write_tokens);
        if more.has_currency() {
            self.count_in(more.currency);
        }
        self.cost = self.cost.into_iter().chain(more.cost).reduce(Money::plus);
        self.estimated = self.estimated || more.estimated;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelFailed {
    #[serde(default, skip_serializing_if = "is_default")]
    pub purpose: Purpose,
    pub class: FailureClass,
    /// When the call is tried again. Without it the call is given up, unless the next event remedies it.
    pub retry_at: Option<Timestamp>,
    /// The model had begun its work, so the provider may charge for it whatever the class.
    #[serde(default, skip_serializing_if = "is_default")]
    pub had_begun: bool,
    /// Until when all runs leave the key alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub throttled_until: Option<Timestamp>,
    /// The failure looks like an outage. If no attempt and no fallback helps, the run waits for its end, until this time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outage_until: Option<Timestamp>,
    /// What the provider has reported of the call. It is `estimated` if the reply broke off after that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Option<Usage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FailureClass {
    /// No connection could be made.
    Unreachable,
    /// The provider reported a fault of its own.
    Server,
    /// Too many requests for now.
    Throttled,
    /// The account's credit or quota is spent.
    Quota,
    /// The key is missing, wrong or not entitled.
    Auth,
    /// The provider will not take this request.
    Rejected,
    /// The request is too long for the model.
    Overflow,
    /// The provider does not accept, or misses, a signed block of reasoning.
    Signature,
    /// It was not sent, since it would not fit a budget.
    OverBudget,
    /// The model made no progress in time.
    Timeout,
    /// The reply broke off, was empty or made no sense.
    Broken,
    /// The node died, or the turn was cancelled, while the call was under way.
    Interrupted,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelDeferred {
    #[serde(default, skip_serializing_if = "is_default")]
    pub purpose: Purpose,
    pub until: Timestamp,
    /// The daily cap, if the call waits for the next day because it does not fit that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub daily_cap: Option<Money>,
}

/// No model of the chain answers. The run waits to be woken, and then begins at the chain's head.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelUnavailable {
    pub class: FailureClass,
    /// When it is given up.
    pub until: Timestamp,
    /// The run has found that out itself, and has not only been told.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_tried: bool,
}

impl FailureClass {
    /// What an outage of this class is, in words.
    pub fn as_outage(self) -> &'static str {
        match self {
            Self::Quota => "the account's credit or quota is spent",
            Self::Throttled => "the provider goes on limiting the rate of requests",
            Self::Unreachable => "the provider cannot be reached",
            _ => "the provider is down",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelFellBack {
    #[serde(default, skip_serializing_if = "is_default")]
    pub purpose: Purpose,
    /// The model's place in its chain, from 0.
    pub rung: usize,
    pub model: String,
}

/// How the transcript is to be shortened. Its entries are prompts and steps, and count from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cut {
    /// The summary stands for the entries before this one.
    pub kept_from: usize,
    /// Of those, the prompts from this one on stay word for word.
    pub pinned_from: usize,
    /// The results of the entries before this one are cut to `old_bytes` each,
    pub pruned_until: usize,
    pub old_bytes: usize,
    /// but those of the last of them to this.
    pub newest_bytes: usize,
    /// How much of the summary is kept.
    pub summary_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CompressionStarted {
    pub cut: Cut,
    /// The size of the request that called for it.
    pub tokens: u64,
    /// The provider has refused that request, and for the rest of the run that counts as its window.
    pub sets_window: bool,
}
