//! JSON with its digits and key order intact: fingerprints, bounded parsing, and forms for display.

mod outline;
mod tokens;

use std::borrow::Cow;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};
use sha2::{Digest as _, Sha256};
use smallvec::SmallVec;

use super::digest::Digest;
use super::text::{is_terminal_control, without_bom};

pub use outline::{Outline, Token};
pub use tokens::tokens;

pub type Object = Map<String, Value>;

/// Fingerprints a value. Key order does not count, and every digit of a number does.
pub fn digest(value: &Value) -> Digest {
    digest_of(&Sorted(value))
}

/// Fingerprints the JSON that a value serialises to, with its keys in the order given.
pub fn digest_of(value: &impl Serialize) -> Digest {
    let hash = Sha256::digest(serde_json::to_vec(value).unwrap_or_default());
    Digest(std::array::from_fn(|at| hash[at]))
}

/// A value with the fields of each object in order.
pub struct Sorted<'a>(pub &'a Value);

impl Serialize for Sorted<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => to.collect_seq(items.iter().map(Sorted)),
            Value::Object(fields) => {
                let mut fields: SmallVec<[(&String, &Value); 8]> = fields.iter().collect();
                fields.sort_unstable_by_key(|(name, _)| *name);
                to.collect_map(fields.into_iter().map(|(name, value)| (name, Sorted(value))))
            }
            other => other.serialize(to),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ObjectError {
    #[error("{}", TooManyTokens)]
    TooManyTokens,
    #[error(r#"arguments are one JSON object, such as {{"order": "A-17"}}"#)]
    NotAnObject,
    #[error("not valid JSON: {0}")]
    Invalid(serde_json::Error),
}

/// Reads a JSON object as a person may have saved it.
pub fn parse_object(text: &str) -> Result<Object, ObjectError> {
    match parse_bounded(without_bom(text)) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => Err(ObjectError::NotAnObject),
        Err(ParseError::TooManyTokens) => Err(ObjectError::TooManyTokens),
        Err(ParseError::Invalid(error)) => Err(ObjectError::Invalid(error)),
    }
}

/// Whether JSON has too many values to be parsed. Each takes up about 100 bytes once it is,
/// so a frame of small ones would need gigabytes.
pub fn exceeds_token_limit(text: &str) -> bool {
    const MAX_TOKENS: usize = 2_000_000;
    text.len() > MAX_TOKENS && tokens(text).nth(MAX_TOKENS).is_some()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is over the limit of 2,000,000 JSON tokens")]
pub struct TooManyTokens;

#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("{}", TooManyTokens)]
    TooManyTokens,
    #[error(transparent)]
    Invalid(#[from] serde_json::Error),
}

/// Parses JSON from outside, unless it has so many values that they would exhaust memory.
pub fn parse_bounded<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, ParseError> {
    if exceeds_token_limit(text) {
        return Err(ParseError::TooManyTokens);
    }
    Ok(serde_json::from_str(text)?)
}

/// Refuses JSON that is over the token limit.
pub fn check_token_limit(text: &str) -> Result<(), TooManyTokens> {
    if exceeds_token_limit(text) { Err(TooManyTokens) } else { Ok(()) }
}

/// Drops the white space between the tokens of valid JSON, so that it fits on one line.
pub fn compact(text: &str) -> String {
    tokens(text).map(|token| &text[token.start as usize..token.end as usize]).collect()
}

/// Valid JSON on one line, fit to be embedded in a record.
pub fn raw(text: &str) -> Box<serde_json::value::RawValue> {
    serde_json::value::RawValue::from_string(compact(text)).unwrap_or_default()
}

/// One line of JSON with the same meaning, and nothing in it that a terminal would act on. JSON
/// lets some controls stand in a string unescaped.
pub fn escape_controls(line: &str) -> Cow<'_, str> {
    if !line.contains(is_terminal_control) {
        return line.into();
    }
    let escape = |char: char| {
        if is_terminal_control(char) { format!("\\u{:04x}", u32::from(char)) } else { char.into() }
    };
    line.chars().map(escape).collect::<String>().into()
}

/// Arguments in a few words, for a list: `order=A-17 amount=40`.
pub fn brief(arguments: &str, leave_out: &[String]) -> String {
    const MAX_PARSED_BYTES: usize = 64 << 10;
    let object = if arguments.len() <= MAX_PARSED_BYTES { parse_object(arguments).ok() } else { None };
    let Some(object) = object else { return arguments[..arguments.floor_char_boundary(256)].to_owned() };
    let shown = object.iter().filter(|(name, _)| leave_out.first() != Some(name) && *name != "_meta");
    let pair = |(name, value): (&String, &Value)| match value.as_str() {
        Some(text) => format!("{name}={text}"),
        None => format!("{name}={value}"),
    };
    shown.map(pair).collect::<Vec<String>>().join(" ")
}

/// The value at a dotted path. The step `*` gives a list of what the rest of the path finds under each item or field.
///
/// A step into a string reads the string as JSON, since some clients send objects that way.
pub fn select(value: &Value, path: &str) -> Option<Value> {
    if path.is_empty() {
        return Some(value.clone());
    }
    let (step, rest) = path.split_once('.').unwrap_or((path, ""));
    let under_each = |children: Vec<&Value>| children.into_iter().filter_map(|child| select(child, rest)).collect();
    match value {
        Value::Array(items) if step == "*" => Some(under_each(items.iter().collect())),
        Value::Object(fields) if step == "*" => Some(under_each(fields.values().collect())),
        Value::Array(items) => select(items.get(step.parse::<usize>().ok()?)?, rest),
        Value::Object(fields) => select(fields.get(step)?, rest),
        Value::String(text) => select(&parse_bounded::<Value>(text).ok().filter(|inner| !inner.is_string())?, path),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_ignores_key_order_and_keeps_every_digit() {
        let of = |text: &str| digest(&serde_json::from_str(text).unwrap());
        assert_eq!(of(r#"{"a":1,"b":{"c":2,"d":3}}"#), of(r#"{"b":{"d":3,"c":2},"a":1}"#));
        assert_ne!(of("9007199254740993"), of("9007199254740992"));
        assert_ne!(of("123456789012345678901234567890"), of("123456789012345678901234567891"));
    }
}
