//! JSON-RPC messages, and lenient readers for the JSON in them.
//!
//! Messages are read lazily, so that a large result is never taken apart just to be counted.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

pub use super::http::status_line;
use crate::engine::CallIndex;
use crate::journal::{Frame, Shape};
use crate::net::sse;
use crate::util::json::{ParseError, parse_bounded};
use crate::util::text::{excerpt, without_bom};

/// One attempt of one call, by their indices in a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AttemptRef {
    pub call: CallIndex,
    pub attempt: usize,
}

#[derive(Debug, Deserialize)]
pub struct Message<'a> {
    /// Present even when it is `null`.
    #[serde(borrow, default, deserialize_with = "present")]
    pub id: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "borrowed")]
    pub method: Option<Cow<'a, str>>,
    #[serde(borrow, default)]
    pub params: Option<&'a RawValue>,
    #[serde(borrow, default)]
    pub result: Option<&'a RawValue>,
    #[serde(borrow, default)]
    pub error: Option<&'a RawValue>,
}

fn present<'de, D: Deserializer<'de>>(from: D) -> Result<Option<&'de RawValue>, D::Error> {
    <&RawValue>::deserialize(from).map(Some)
}

/// Serde borrows a `Cow` only where it stands alone.
fn borrowed<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Cow<'de, str>>, D::Error> {
    #[derive(Deserialize)]
    struct Text<'a>(#[serde(borrow)] Cow<'a, str>);
    Ok(Option::<Text<'de>>::deserialize(from)?.map(|text| text.0))
}

impl<'a> Message<'a> {
    /// The messages in a text: one, several if it is a batch, or none if it is not JSON-RPC.
    pub fn parse(text: &'a str) -> Vec<Message<'a>> {
        let one = |text: &'a str| {
            let message = object::<Message>(text)?;
            (message.method.is_some() || message.id.is_some() || message.error.is_some()).then_some(message)
        };
        let text = without_bom(text).trim_start();
        if text.starts_with('[') {
            let batch: Vec<&RawValue> = serde_json::from_str(text).unwrap_or_default();
            return batch.into_iter().filter_map(|item| one(item.get())).collect();
        }
        one(text).into_iter().collect()
    }

    pub fn params<T: Deserialize<'a> + Default>(&self) -> T {
        self.params.and_then(|params| object(params.get())).unwrap_or_default()
    }

    /// The message's parameters as a value, which is null unless they are an object.
    pub fn params_value(&self) -> Result<Value, ParseError> {
        match self.params.map(RawValue::get) {
            Some(json) if json.starts_with('{') => parse_bounded(json),
            _ => Ok(Value::Null),
        }
    }
}

/// Reads the message at this place in a frame.
pub fn with_message<T>(frame: &Frame<'_>, batch_index: u16, read: impl FnOnce(&Message<'_>) -> Option<T>) -> Option<T> {
    let texts = texts_of(frame).0;
    let message = texts.iter().flat_map(|text| Message::parse(text)).nth(batch_index.into())?;
    read(&message)
}

/// The texts in a frame that should each be a message, and whether its encoding was broken.
pub fn texts_of<'a>(frame: &'a Frame<'_>) -> (Vec<Cow<'a, str>>, bool) {
    let (text, is_lossy) = frame.payload().lossy();
    let is_mislabelled_stream = frame.exchange.is_some() && (text.starts_with("event:") || text.starts_with("data:"));
    let texts = match frame.shape {
        Some(Shape::Unterminated | Shape::Cut) => Vec::new(),
        Some(Shape::Event) => sse::data(&text).into_iter().map(Cow::Owned).collect(),
        None if is_mislabelled_stream => sse::data(&text).into_iter().map(Cow::Owned).collect(),
        None if text.trim().is_empty() => Vec::new(),
        None => vec![text],
    };
    let repaired = |text: Cow<'a, str>| replace_non_finite(&text).map_or(text, Cow::Owned);
    (if frame.json.is_some() { texts } else { texts.into_iter().map(repaired).collect() }, is_lossy)
}

/// The text with `null` for each bare `NaN` and `Infinity`, if it has any. Python writes and reads
/// those, so a message that holds one still has to be tied to its request.
pub fn replace_non_finite(text: &str) -> Option<String> {
    const NON_FINITE: [&str; 3] = ["NaN", "-Infinity", "Infinity"];
    if !text.trim_start().starts_with(['{', '[']) || !(text.contains("NaN") || text.contains("Infinity")) {
        return None;
    }
    let mut repaired = String::new();
    let mut copied = 0;
    let mut is_in_string = false;
    let mut is_escaped = false;
    for (at, byte) in text.bytes().enumerate() {
        if is_escaped {
            is_escaped = false;
            continue;
        }
        match byte {
            b'\\' => is_escaped = is_in_string,
            b'"' => is_in_string = !is_in_string,
            b'N' | b'-' | b'I' if !is_in_string && at >= copied => {
                if let Some(word) = NON_FINITE.iter().find(|word| text[at..].starts_with(**word)) {
                    repaired.extend([&text[copied..at], "null"]);
                    copied = at + word.len();
                }
            }
            _ => {}
        }
    }
    (copied > 0).then(|| repaired + &text[copied..])
}

/// Reads a struct from an object only. Serde alone would fill it from an array too.
pub fn object<'a, T: Deserialize<'a>>(text: &'a str) -> Option<T> {
    if !text.starts_with('{') {
        return None;
    }
    serde_json::from_str(text).ok()
}

/// Like [`object`], for a struct that holds a [`Value`]. Text over the token limit is refused.
pub fn bounded_object<T: DeserializeOwned>(text: &str) -> Option<T> {
    if !text.starts_with('{') {
        return None;
    }
    parse_bounded(text).ok()
}

/// A field's value. It is null if the field is absent or over the token limit.
pub fn value(raw: Option<&RawValue>) -> Value {
    raw.and_then(|raw| parse_bounded(raw.get()).ok()).unwrap_or_default()
}

/// Parses a result or an error. JSON that is nested too deeply reads as null, so only the token limit is an error.
pub fn parse_or_null(json: &str) -> Result<Value, ParseError> {
    match parse_bounded(json) {
        Err(ParseError::Invalid(_)) => Ok(Value::Null),
        parsed => parsed,
    }
}

/// Why a document cannot be parsed.
#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    #[error(transparent)]
    TooLarge(ParseError),
    #[error("it is not JSON ({cause}); it begins `{start}`")]
    NotJson { cause: serde_json::Error, start: String },
}

/// Parses a whole document, such as a card.
pub fn parse_document(json: &str) -> Result<Value, DocumentError> {
    parse_bounded(without_bom(json)).map_err(|error| match error {
        ParseError::TooManyTokens => DocumentError::TooLarge(error),
        ParseError::Invalid(cause) => DocumentError::NotJson { cause, start: excerpt(json) },
    })
}

/// A field that is read as [`object`] would read it.
pub struct ObjectOnly<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for ObjectOnly<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<ObjectOnly<T>, D::Error> {
        struct OnlyMap<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for OnlyMap<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<T, M::Error> {
                T::deserialize(MapAccessDeserializer::new(map))
            }
        }

        from.deserialize_map(OnlyMap(PhantomData)).map(ObjectOnly)
    }
}

/// A field's text, if it is a string.
pub fn text(raw: Option<&RawValue>) -> Option<Cow<'_, str>> {
    let json = raw?.get();
    serde_json::from_str::<&str>(json)
        .map(Cow::Borrowed)
        .or_else(|_| serde_json::from_str::<String>(json).map(Cow::Owned))
        .ok()
}
