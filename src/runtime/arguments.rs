//! A call's arguments: parsing a user's input, checking it, and reading it back from a recording.

use std::str::FromStr;

use serde_json::{Value, json};

use super::error::Error;
use crate::config::{self, Lookup, Verify};
use crate::engine::{Call, Key};
use crate::journal::{self, placeholder};
use crate::net;
use crate::protocol::a2a::message;
use crate::protocol::mcp::key::{self, KeyPath};
use crate::secrets::mask::{self, Reveal};
use crate::session::Session;
use crate::util::json::{self, Object};
use crate::util::schema;

/// Why a call's arguments cannot be sent.
#[derive(Debug, thiserror::Error)]
pub enum ArgumentError {
    #[error("arguments are one JSON object, @file, -, or name=value pairs")]
    NotAPair,
    #[error("the value of `{name}:=` is not JSON: {cause}")]
    NotJson { name: String, cause: serde_json::Error },
    #[error("`{name}` is given twice; for a list, write {name}:='[…]'")]
    Repeated { name: String },
    #[error("`{name}` {mismatch}; to send it regardless, write {name}:=JSON")]
    WrongType { name: String, mismatch: schema::TypeMismatch },
    #[error("the arguments make a frame over the limit of 64 MiB, so nothing was sent")]
    TooLarge,
    #[error("the arguments hold a marker of content that was not kept; put the content in its place")]
    Placeholder,
    #[error(transparent)]
    Unreadable(#[from] json::ObjectError),
    #[error("the edit still has the mask {0}, whose value is not at hand; put that in its place")]
    MaskInEdit(String),
    #[error("the edit cannot be read with its masks filled in: {0}")]
    UnreadableEdit(serde_json::Error),
}

impl From<ArgumentError> for Error {
    fn from(error: ArgumentError) -> Error {
        Error::Refused(error.to_string())
    }
}

/// Why a call's effect cannot be looked up.
#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("there is no verify rule")]
    NoRule,
    #[error(transparent)]
    MissingValue(#[from] config::MissingValue),
    #[error("the rule needs a secret that was recorded as {0}, and its value is not at hand")]
    LostSecret(String),
    #[error("a rule pack looks only with a tool that says that it only reads, and `{0}` has not said so")]
    NotReadOnly(String),
    #[error("the rule needs arguments that were not kept")]
    Withheld,
}

pub enum ArgumentInput {
    Json(Object),
    Pairs(Vec<Pair>),
}

/// `name=value`, which the tool's schema types, or `name:=JSON`.
#[derive(Clone, Debug)]
pub struct Pair {
    name: String,
    value: Value,
    is_typed: bool,
}

impl FromStr for Pair {
    type Err = ArgumentError;

    fn from_str(text: &str) -> Result<Pair, ArgumentError> {
        let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or(ArgumentError::NotAPair)?;
        match name.strip_suffix(':') {
            None => Ok(Pair { name: name.into(), value: value.into(), is_typed: false }),
            Some(name) => serde_json::from_str(value)
                .map(|value| Pair { name: name.into(), value, is_typed: true })
                .map_err(|cause| ArgumentError::NotJson { name: name.into(), cause }),
        }
    }
}

impl ArgumentInput {
    /// The name of an argument that only the schema can type, such as `n=1`.
    pub fn ambiguous_name(&self) -> Option<&str> {
        let ArgumentInput::Pairs(pairs) = self else { return None };
        let is_json = |text: &str| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        pairs.iter().find(|pair| !pair.is_typed && pair.value.as_str().is_some_and(is_json)).map(|pair| &*pair.name)
    }

    /// The arguments that are strings only for as long as no schema says otherwise.
    pub fn untyped_names(&self) -> Vec<String> {
        let ArgumentInput::Pairs(pairs) = self else { return Vec::new() };
        pairs.iter().filter(|pair| !pair.is_typed).map(|pair| pair.name.clone()).collect()
    }

    /// Types the pairs like the arguments of an `earlier` call, when no schema is available.
    pub fn typed_like(&self, earlier: &Value) -> Result<Value, ArgumentError> {
        let fields = earlier.as_object().into_iter().flatten();
        let properties: Object = fields.map(|(name, value)| (name.clone(), json!({"const": value}))).collect();
        self.to_value(&json!({"properties": properties}))
    }

    pub fn to_value(&self, schema: &Value) -> Result<Value, ArgumentError> {
        let pairs = match self {
            ArgumentInput::Json(object) => return Ok(object.clone().into()),
            ArgumentInput::Pairs(pairs) => pairs,
        };
        let mut object = Object::new();
        for Pair { name, value, is_typed } in pairs {
            let value = match value.as_str() {
                Some(text) if !is_typed => parse_typed(schema, name, text)?,
                _ => value.clone(),
            };
            if object.insert(name.clone(), value).is_some() {
                return Err(ArgumentError::Repeated { name: name.clone() });
            }
        }
        Ok(object.into())
    }
}

/// Reads the text of one argument as its tool's schema types it.
pub fn parse_typed(schema: &Value, name: &str, text: &str) -> Result<Value, ArgumentError> {
    schema::ArgumentType::of(schema, &schema["properties"][name])
        .read(text)
        .map_err(|mismatch| ArgumentError::WrongType { name: name.into(), mismatch })
}

/// Refuses arguments that could not be sent, or read back to be sent again.
pub fn check(arguments: &Value) -> Result<(), ArgumentError> {
    // Room is left for the envelope and the key.
    const MAX_BYTES: usize = net::MAX_FRAME_BYTES - (16 << 10);
    let text = arguments.to_string();
    if text.len() > MAX_BYTES {
        return Err(ArgumentError::TooLarge);
    }
    if placeholder::contains_placeholder(&text) {
        return Err(ArgumentError::Placeholder);
    }
    json::parse_object(&text)?;
    Ok(())
}

/// Removes the values that are unique to one call from its arguments: the key, and a generated context id.
pub fn strip_call_ids(call: &Call, arguments: Value, key_at: &[String]) -> Value {
    match &call.key {
        Some(key) if call.is_send() => {
            message::without_generated_ids(arguments, Some(&message::own_context(call.id, key)))
        }
        _ => key::without(arguments, key_at),
    }
}

/// A recorded call's arguments. `reveal` says which masks are replaced by their values.
pub fn recorded(session: &Session, call: &Call, reveal: Reveal) -> Result<(Value, KeyPath), journal::Error> {
    let (json, key_at) = session.with_reveal(reveal, || session.payloads().arguments(call))?;
    let arguments =
        serde_json::from_str(&json).map_err(|error| journal::Error::reading(session.path())(error.into()))?;
    Ok((arguments, key_at))
}

/// Whether two requests are equal wherever neither has a marked mask.
pub fn equal_apart_from_masks(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equal_apart_from_masks(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(name, a)| b.get(name).is_some_and(|b| equal_apart_from_masks(a, b)))
        }
        _ => a == b || [a, b].iter().any(|value| value.as_str().is_some_and(mask::holds_ours)),
    }
}

/// An operator's edit of some `original` JSON, with the value of each mask that they have left in it.
///
/// The original is read with [`Reveal::MarkedMasks`]. Any other text that looks like a mask stays text.
pub fn unmask_edit(edit: Value, original: &str, reveal: Reveal) -> Result<Value, ArgumentError> {
    if !mask::holds_ours(original) {
        return Ok(edit);
    }
    let json = mask::reveal_text(&mask::mark_as_in(&edit.to_string(), original), reveal);
    match mask::first_ours(&json) {
        Some(mask) => Err(ArgumentError::MaskInEdit(mask.to_string())),
        None => serde_json::from_str(&json).map_err(ArgumentError::UnreadableEdit),
    }
}

/// Fills in a verify rule's lookup. This fails if the rule needs a withheld argument or a secret that is gone.
pub fn fill_lookup(verify: &Verify, arguments: &Value, key: Option<&Key>) -> Result<Lookup, LookupError> {
    let lookup = verify.lookup(arguments, key);
    let json = arguments.to_string();
    if let Some(mask) = mask::first_ours(&json) {
        // A lookup that uses no mask is the same whatever is in their place.
        let other = serde_json::from_str(&mask::unmarked(&json)).unwrap_or_default();
        if verify.lookup(&other, key) != lookup {
            return Err(LookupError::LostSecret(mask.to_string()));
        }
    }
    if !arguments[placeholder::FIELD].as_str().is_some_and(placeholder::is_placeholder) {
        return Ok(lookup?);
    }
    let known = verify.lookup(&key::without(arguments.clone(), &[placeholder::FIELD.into()]), key);
    known.ok().filter(|known| lookup.as_ref() == Ok(known)).ok_or(LookupError::Withheld)
}
