//! Holds the words that a template compares a step's status with against those that there are.

use kiroku_schemas::text::clip;
use kiroku_schemas::workflow::StepOutcome;
use minijinja::machinery::Token::{
    self, BracketClose, BracketOpen, Comma, Dot, Eq, Ident, Ne, Str,
};
use minijinja::machinery::tokenize;

use super::names::Form;
use super::template::bare;

const ALL: &str = "`completed`, `skipped`, `blocked`, `failed`, `timed_out`, `denied`, `expired`, `cancelled` or `unknown`";

/// `is_until` if `status` alone is a round's.
pub(super) fn unknown_in(text: &str, form: Form, is_until: bool) -> Option<String> {
    let is_expression = form == Form::Expression;
    let tokens =
        tokenize(if is_expression { bare(text) } else { text }, is_expression, Default::default());
    let tokens: Vec<_> = tokens.map_while(Result::ok).map(|(token, _)| token).collect();
    let word = (0..tokens.len()).find_map(|place| {
        let (before, after) = tokens.split_at(place);
        let is_status = match before {
            [.., Ident("steps"), Dot, Ident(_), Dot, Ident("status")]
            | [.., Ident("steps"), BracketOpen, Str(_), BracketClose, Dot, Ident("status")] => true,
            [.., Dot, Ident("last"), Dot, Ident("status")] => false,
            [.., Ident("last"), Dot, Ident("status")] => true,
            [.., Dot, Ident("status")] => false,
            [.., Ident("status")] => is_until,
            _ => false,
        };
        let is_unknown =
            |word: &&str| serde_json::from_value::<StepOutcome>((*word).into()).is_err();
        // Before the first round, `last.status` is that.
        compared_words(after)
            .into_iter()
            .filter(|it| is_status && *it != "pending")
            .find(is_unknown)
    })?;
    Some(format!("no status is called `{}`; a step ends as {ALL}", clip(word, 80)))
}

fn compared_words<'a>(tokens: &[Token<'a>]) -> Vec<&'a str> {
    match tokens {
        [Eq | Ne, Str(word), ..] => vec![word],
        [Ident("in"), BracketOpen, list @ ..]
        | [Ident("not"), Ident("in"), BracketOpen, list @ ..] => {
            let list = list.iter().take_while(|it| matches!(it, Str(_) | Comma));
            list.filter_map(|it| if let Str(word) = it { Some(*word) } else { None }).collect()
        }
        _ => vec![],
    }
}
