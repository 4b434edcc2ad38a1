//! Inputs and outputs are text, and to the template library all text is true. So each value that a
//! template asks the truth of is first put through a filter, to which `no` and its like are false.
//! So is each that it compares with a number.

use kiroku_schemas::text::clip;
use kiroku_schemas::workflow::{FALSE_WORDS, TRUE_WORDS};
use minijinja::machinery::{Span, Token, tokenize};
use minijinja::{Environment, ErrorKind, Value};

pub(super) fn is_true(value: &Value) -> bool {
    value.as_str().map_or_else(|| value.is_true(), |text| !is_among(text, &FALSE_WORDS))
}

fn is_among(text: &str, words: &[&str]) -> bool {
    words.contains(&text.trim().to_lowercase().as_str())
}

/// Text that says yes or no, as `true` or `false`.
fn as_boolean(value: Value) -> Value {
    match value.as_str() {
        Some(text) if is_among(text, &TRUE_WORDS) || is_among(text, &FALSE_WORDS) => {
            is_true(&value).into()
        }
        _ => value,
    }
}

fn number_in(text: &str) -> Option<Value> {
    let text = text.trim();
    let fraction = || text.parse::<f64>().ok().filter(|it| it.is_finite()).map(Value::from);
    text.parse::<i128>().ok().map(Value::from).or_else(fraction)
}

/// For what stands across this sign from a number. The library would go by their types.
fn filter_for_number(sign: &Token<'_>) -> Option<&'static str> {
    match sign {
        Token::Eq | Token::Ne => Some("|_equated"),
        Token::Lt | Token::Lte | Token::Gt | Token::Gte => Some("|_ordered"),
        _ => None,
    }
}

pub(super) fn add_filters(environment: &mut Environment<'_>) {
    environment.add_filter("bool", |value: Value| is_true(&value));
    environment.add_filter("_boolean", as_boolean);
    environment
        .add_filter("_equated", |value: Value| value.as_str().and_then(number_in).unwrap_or(value));
    environment.add_filter("_ordered", |value: Value| match value.as_str() {
        Some(text) => number_in(text).ok_or_else(|| {
            let why = format!("the text `{}` is compared with a number", clip(text, 80));
            minijinja::Error::new(ErrorKind::InvalidOperation, why)
        }),
        None => Ok(value),
    });
    // What is true stays as it is, for `inputs.name or "nobody"`.
    environment.add_filter("_tested", |value: Value| match value.as_str() {
        Some(text) if !text.is_empty() && !is_true(&value) => false.into(),
        _ => value,
    });
}

/// What lies between two brackets, or two ends of a tag.
#[derive(Default)]
struct Level {
    /// Where the operand of `and`, `or`, `not` or `if` that is being read began.
    operand: Option<usize>,
    is_condition: bool,
    is_negated: bool,
    /// For the operand's end, if it began as `false ==` or `3 <` do.
    last_filter: Option<&'static str>,
    /// The next `in` is a loop's.
    is_loop_head: bool,
}

/// The template, or the expression, with those filters put in.
pub(super) fn with_filters(source: &str, is_expression: bool) -> String {
    let tokens = tokenize(source, is_expression, Default::default());
    // The library reports the mistake when it is given the source.
    let Ok(tokens) = tokens.collect::<Result<Vec<(Token<'_>, Span)>, _>>() else {
        return source.to_owned();
    };
    let token = |place: Option<usize>| tokens.get(place?).map(|(token, _)| token);
    let is_boolean =
        |place| matches!(token(place), Some(Token::Ident("true" | "false" | "True" | "False")));
    let is_number = |place| matches!(token(place), Some(Token::Int(_) | Token::Float(_)));
    let is_joined = |place| matches!(token(place), Some(Token::Tilde | Token::Pipe));
    let is_number_from = |place: usize| {
        let place = place + usize::from(matches!(token(Some(place)), Some(Token::Minus)));
        is_number(Some(place)) && !is_joined(Some(place + 1))
    };
    let (mut additions, mut outer, mut level, mut end) = (vec![], vec![], Level::default(), 0);
    for (place, (current, span)) in tokens.iter().enumerate() {
        let (start, before) = (span.start_offset as usize, place.checked_sub(1));
        let keyword = match (token(before), current) {
            (Some(Token::Dot | Token::Pipe), _) => "",
            (_, Token::Ident(word)) => word,
            _ => "",
        };
        match current {
            _ if matches!(token(before), Some(Token::BlockStart)) => {
                (level.is_condition, level.is_loop_head) =
                    (matches!(keyword, "if" | "elif"), keyword == "for");
            }
            _ if matches!(keyword, "and" | "or") => level.close(end, true, &mut additions),
            _ if keyword == "not" && level.operand.is_none() => level.is_negated = true,
            _ if keyword == "in" && level.is_loop_head => level = Level::default(),
            _ if matches!(keyword, "if" | "else" | "recursive") => {
                level.close(end, false, &mut additions);
                level.is_condition = keyword == "if";
            }
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => {
                level.operand.get_or_insert(start);
                outer.push(std::mem::take(&mut level));
            }
            Token::ParenClose | Token::BracketClose | Token::BraceClose => {
                level.close(end, false, &mut additions);
                level = outer.pop().unwrap_or_default();
            }
            Token::Comma | Token::Colon | Token::Assign | Token::VariableEnd | Token::BlockEnd => {
                level.close(end, false, &mut additions);
                level.is_condition = false;
            }
            Token::TemplateData(_) | Token::VariableStart | Token::BlockStart => {}
            Token::Eq | Token::Ne if is_boolean(before) => level.last_filter = Some("|_boolean"),
            _ if let Some(filter) = filter_for_number(current)
                && is_number_from(place + 1) =>
            {
                additions.push((end, filter))
            }
            _ if let Some(filter) = filter_for_number(current)
                && is_number(before)
                && !is_joined(place.checked_sub(2)) =>
            {
                level.last_filter = Some(filter)
            }
            Token::Eq | Token::Ne if is_boolean(Some(place + 1)) => {
                additions.push((end, "|_boolean"))
            }
            _ if matches!(keyword, "is" | "in" | "not")
                && !matches!(token(before), Some(Token::Ident("is" | "not")))
                && is_boolean(
                    (place..).find(|it| !token(Some(*it)).is_some_and(leads_to_operand)),
                ) =>
            {
                additions.push((end, "|_boolean"));
            }
            _ => _ = level.operand.get_or_insert(start),
        }
        end = span.end_offset as usize;
    }
    level.close(end, false, &mut additions);
    kiroku_schemas::text::with_insertions(source, additions)
}

/// What stands between the two sides of `a not in [false]` or `a is eq(false)`.
fn leads_to_operand(token: &Token<'_>) -> bool {
    matches!(
        token,
        Token::Ident("eq" | "in" | "is" | "ne" | "not") | Token::BracketOpen | Token::ParenOpen
    )
}

impl Level {
    fn close(&mut self, end: usize, is_tested: bool, additions: &mut Vec<(usize, &'static str)>) {
        additions.extend(self.last_filter.take().map(|filter| (end, filter)));
        let is_tested = std::mem::take(&mut self.is_negated) || is_tested || self.is_condition;
        if let Some(start) = self.operand.take().filter(|_| is_tested) {
            additions.extend([(start, "("), (end, ")|_tested")]);
        }
    }
}
