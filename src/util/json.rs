//! JSON with its digits and key order intact: fingerprints, and a flat outline for display.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};
use sha2::{Digest as _, Sha256};
use smallvec::SmallVec;

use super::text::is_terminal_control;
use crate::engine::Digest;

pub type Object = Map<String, Value>;

/// Fingerprints a value. Key order does not count, and every digit of a number does.
pub fn digest(value: &Value) -> Digest {
    digest_of(&Sorted(value))
}

/// The same for anything that serialises as such a value would.
pub fn digest_of(value: &impl Serialize) -> Digest {
    let hash = Sha256::digest(serde_json::to_vec(value).unwrap_or_default());
    Digest(std::array::from_fn(|at| hash[at]))
}

/// A value with the members of each object in order.
pub struct Sorted<'a>(pub &'a Value);

impl Serialize for Sorted<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => to.collect_seq(items.iter().map(Sorted)),
            Value::Object(members) => {
                let mut members: SmallVec<[(&String, &Value); 8]> = members.iter().collect();
                members.sort_unstable_by_key(|(name, _)| *name);
                to.collect_map(members.into_iter().map(|(name, value)| (name, Sorted(value))))
            }
            other => other.serialize(to),
        }
    }
}

/// Reads a JSON object as a person may have saved it.
pub fn parse_object(text: &str) -> Result<Object, String> {
    check_token_limit(text)?;
    match serde_json::from_str(text.trim_start_matches('\u{feff}')) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => Err(r#"arguments are one JSON object, such as {"order": "A-17"}"#.into()),
        Err(error) => Err(format!("not valid JSON: {error}")),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Open,
    Close,
    String,
    Number,
    /// `true`, `false` or `null`.
    Literal,
    /// `{}` or `[]`.
    Empty,
}

/// One line of a pretty-printed document, as ranges of the original text.
#[derive(Clone, Debug)]
pub struct Line {
    pub depth: u32,
    pub key: Range<u32>,
    pub value: Range<u32>,
    pub token: Token,
    pub has_comma: bool,
    /// For `Open`, the line of its `Close`, and the other way round.
    pub partner: u32,
}

/// A document laid out one member to a line.
///
/// It is cut from the text and not from a parsed value, so duplicate keys, lone surrogates and
/// any depth of nesting are shown as the peer sent them.
pub struct Outline {
    text: String,
    pub lines: Vec<Line>,
}

impl Outline {
    /// Indentation stops growing here, so that deep nesting cannot make the output quadratic.
    const MAX_INDENT: u32 = 24;
    /// A frame of small values would have a gigabyte of lines.
    const MAX_LINES: usize = 4_000_000;

    /// Gives the text back if it is not JSON, or would have too many lines.
    pub fn new(text: String) -> Result<Outline, String> {
        if u32::try_from(text.len()).is_err() || serde_json::from_str::<serde::de::IgnoredAny>(&text).is_err() {
            return Err(text);
        }
        let (mut lines, mut open, mut key) = (Vec::<Line>::new(), Vec::<u32>::new(), 0..0);
        for value in tokens(&text) {
            let (number, mut partner) = (lines.len() as u32, 0);
            let token = match text.as_bytes()[value.start as usize] {
                b':' => {
                    key = lines.pop().map_or(0..0, |line| line.value);
                    continue;
                }
                b',' => {
                    lines.last_mut().into_iter().for_each(|line| line.has_comma = true);
                    continue;
                }
                b'}' | b']' => {
                    partner = open.pop().unwrap_or(0);
                    let opening = &mut lines[partner as usize];
                    if partner + 1 == number {
                        opening.token = Token::Empty;
                        continue;
                    }
                    opening.partner = number;
                    Token::Close
                }
                b'{' | b'[' => Token::Open,
                b'"' => Token::String,
                b't' | b'f' | b'n' => Token::Literal,
                _ => Token::Number,
            };
            let (depth, key) = (open.len() as u32, std::mem::take(&mut key));
            lines.push(Line { depth, key, value, token, has_comma: false, partner });
            if token == Token::Open {
                open.push(number);
            }
            if lines.len() > Outline::MAX_LINES {
                break;
            }
        }
        if lines.len() > Outline::MAX_LINES { Err(text) } else { Ok(Outline { text, lines }) }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn slice(&self, range: &Range<u32>) -> &str {
        &self.text[range.start as usize..range.end as usize]
    }

    pub fn key(&self, line: &Line) -> &str {
        self.slice(&line.key)
    }

    pub fn value(&self, line: &Line) -> &str {
        match (line.token, self.slice(&line.value)) {
            (Token::Empty, "{") => "{}",
            (Token::Empty, _) => "[]",
            (_, value) => value,
        }
    }

    pub fn indent(line: &Line) -> String {
        "  ".repeat(line.depth.min(Outline::MAX_INDENT) as usize)
    }

    pub fn pretty(&self) -> String {
        let lines = self.lines.iter().map(|line| {
            let (colon, comma) = (if line.key.is_empty() { "" } else { ": " }, if line.has_comma { "," } else { "" });
            format!("{}{}{colon}{}{comma}", Outline::indent(line), self.key(line), self.value(line))
        });
        lines.collect::<Vec<String>>().join("\n")
    }
}

/// Whether JSON has too many values to be taken apart just for show. Each takes up about 100 bytes once it is,
/// so a frame of small ones would need gigabytes.
pub fn exceeds_token_limit(text: &str) -> bool {
    const MAX_TOKENS: usize = 2_000_000;
    text.len() > MAX_TOKENS && tokens(text).nth(MAX_TOKENS).is_some()
}

#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("it is over the limit of 2,000,000 JSON tokens")]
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

/// Refuses crowded JSON, where it is of no use unless it is taken apart.
pub fn check_token_limit(text: &str) -> Result<(), String> {
    if exceeds_token_limit(text) { Err("it is over the limit of 2,000,000 JSON tokens".into()) } else { Ok(()) }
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
    let escape = |letter: char| {
        if is_terminal_control(letter) { format!("\\u{:04x}", u32::from(letter)) } else { letter.into() }
    };
    line.chars().map(escape).collect::<String>().into()
}

/// Arguments in a few words, for a list: `order=A-17 amount=40`.
pub fn brief(arguments: &str, leave_out: &[String]) -> String {
    const MAX_PARSED_BYTES: usize = 64 << 10;
    let object = (arguments.len() <= MAX_PARSED_BYTES).then(|| parse_object(arguments).ok()).flatten();
    let Some(object) = object else { return arguments[..arguments.floor_char_boundary(256)].to_owned() };
    let shown = object.iter().filter(|(name, _)| leave_out.first() != Some(name) && *name != "_meta");
    let pair = |(name, value): (&String, &Value)| match value.as_str() {
        Some(text) => format!("{name}={text}"),
        None => format!("{name}={value}"),
    };
    shown.map(pair).collect::<Vec<String>>().join(" ")
}

/// The tokens of valid JSON.
pub fn tokens(text: &str) -> impl Iterator<Item = Range<u32>> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        let start = at + bytes.get(at..)?.iter().position(|byte| !byte.is_ascii_whitespace())?;
        at = start + 1;
        match bytes[start] {
            b'{' | b'}' | b'[' | b']' | b':' | b',' => {}
            b'"' => loop {
                at += memchr::memchr2(b'"', b'\\', bytes.get(at..)?)? + 1;
                if bytes[at - 1] == b'"' {
                    break;
                }
                at += 1;
            },
            _ => at += bytes[at..].iter().take_while(|b| b.is_ascii_alphanumeric() || b"+-.".contains(b)).count(),
        }
        Some(start as u32..at as u32)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn millions_of_values_are_not_laid_out() {
        let list = |lines: usize| format!("[{}0]", "0,".repeat(lines - 3));
        assert!(Outline::new(list(Outline::MAX_LINES)).is_ok());
        assert!(Outline::new(list(Outline::MAX_LINES + 1)).is_err_and(|text| text.ends_with("0]")));
    }

    #[test]
    fn a_digest_ignores_key_order_and_keeps_every_digit() {
        let of = |text: &str| digest(&serde_json::from_str(text).unwrap());
        assert_eq!(of(r#"{"a":1,"b":{"c":2,"d":3}}"#), of(r#"{"b":{"d":3,"c":2},"a":1}"#));
        assert_ne!(of("9007199254740993"), of("9007199254740992"));
        assert_ne!(of("123456789012345678901234567890"), of("123456789012345678901234567891"));
    }

    #[test]
    fn an_outline_shows_what_was_sent() {
        let text = r#"{"z": [1.50, { }, "a\"\\"], "z":null, "é":"\ud800"}"#;
        let pretty =
            "{\n  \"z\": [\n    1.50,\n    {},\n    \"a\\\"\\\\\"\n  ],\n  \"z\": null,\n  \"é\": \"\\ud800\"\n}";
        assert_eq!(Outline::new(text.into()).unwrap().pretty(), pretty);
        assert_eq!(compact(pretty), text.replace(' ', ""));
    }

    #[test]
    fn deep_nesting_needs_no_stack() {
        let outline = Outline::new("[".repeat(100_000) + &"]".repeat(100_000)).unwrap();
        assert_eq!((outline.lines.len(), outline.lines[0].partner), (199_999, 199_998));
    }
}
