//! Runs a derived rule on the result that it came from, as the runtime would.

use serde_json::Value;

use super::error::NoRule;
use super::places::{Location, Step};
use super::result::LookupResult;
use crate::config::{Content, Lookup, NewRule};
use crate::engine::EffectCount;

pub struct Trial {
    pub matches: u32,
    /// The result may be one page of a longer list.
    pub is_partial: bool,
}

/// Checks that a rule makes the same read, and that its matches in the result include one place, which is no echo.
pub fn try_rule(rule: &NewRule, result: &LookupResult, place: usize) -> Result<Trial, NoRule> {
    if result.places.is_echo(place) {
        return Err(NoRule::Echo);
    }
    let verify = rule.parse().map_err(NoRule::Invalid)?;
    let lookup = verify.lookup(&result.call.whole, None).map_err(|_| NoRule::OtherArguments)?;
    if lookup.args != result.arguments {
        return Err(NoRule::OtherArguments);
    }
    let texts = result.content.texts();
    let content = Content { structured: result.content.structured.as_ref(), texts: &texts, envelope: &result.envelope };
    let finding = lookup.read(&content, &result.schema).finding;
    if let EffectCount::Failed(problem) = finding {
        return Err(NoRule::Failed(problem));
    }
    let matches = finding.matches().unwrap_or(0);
    // The place is among the matches if there are fewer without it.
    let [with, without] = with_and_without(&result.places.location(place)).map(|text| count(&lookup, &text));
    if matches == 0 || without >= with {
        return Err(NoRule::Missed);
    }
    Ok(Trial { matches, is_partial: matches!(finding, EffectCount::Partial { .. }) })
}

fn count(lookup: &Lookup, text: &str) -> u32 {
    let content = Content { structured: None, texts: &[text], envelope: &Value::Null };
    lookup.read(&content, &Value::Null).finding.matches().unwrap_or(0)
}

/// The text that has a place, and the same text without the place.
fn with_and_without(location: &Location<'_>) -> [String; 2] {
    match location {
        Location::Line { text, range } => {
            [(*text).to_owned(), format!("{}{}", &text[..range.start], &text[range.end..])]
        }
        Location::Json { document, steps } => {
            let mut without = Value::clone(document);
            remove(&mut without, steps);
            [document.to_string(), without.to_string()]
        }
    }
}

fn remove(value: &mut Value, steps: &[Step]) {
    let inner = match (value, steps) {
        (Value::Object(members), [Step::Key(key)]) => return drop(members.shift_remove(key)),
        (Value::Array(items), [Step::Index(index)]) if *index < items.len() => return drop(items.remove(*index)),
        (value, [Step::Key(key), ..]) => value.get_mut(key),
        (value, [Step::Index(index), ..]) => value.get_mut(index),
        (_, []) => None,
    };
    if let Some(inner) = inner {
        remove(inner, &steps[1..]);
    }
}
