//! A call's arguments: as a user gives them, as they are compared, and as they are read back.

use std::str::FromStr;

use serde_json::{Value, json};

use crate::a2a::{self, message};
use crate::call::{Call, Digest, Subject};
use crate::config::{Secrets, redact};
use crate::journal::{self, marker};
use crate::json::{self, Object};
use crate::mcp::key::{self, Slot};
use crate::session::Session;
use crate::text::excerpt;
use crate::{schema, transport};

pub enum Input {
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
    type Err = String;

    fn from_str(text: &str) -> Result<Pair, String> {
        let usage = "arguments are one JSON object, @file, -, or name=value pairs";
        let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or(usage)?;
        match name.strip_suffix(':') {
            None => Ok(Pair { name: name.into(), value: value.into(), is_typed: false }),
            Some(name) => serde_json::from_str(value)
                .map(|value| Pair { name: name.into(), value, is_typed: true })
                .map_err(|error| format!("the value of `{name}:=` is not JSON: {error}")),
        }
    }
}

impl Input {
    /// The name of an argument that only the schema can type, such as `n=1`.
    pub fn untyped(&self) -> Option<&str> {
        let Input::Pairs(pairs) = self else { return None };
        let is_json = |text: &str| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        pairs.iter().find(|pair| !pair.is_typed && pair.value.as_str().is_some_and(is_json)).map(|pair| &*pair.name)
    }

    /// The arguments that are strings only for as long as no schema says otherwise.
    pub fn presumed_texts(&self) -> Vec<String> {
        let Input::Pairs(pairs) = self else { return Vec::new() };
        pairs.iter().filter(|pair| !pair.is_typed).map(|pair| pair.name.clone()).collect()
    }

    /// Types the pairs as an `earlier` call's were, for want of a schema.
    pub fn like(&self, earlier: &Value) -> Result<Value, String> {
        let fields = earlier.as_object().into_iter().flatten();
        let properties: Object = fields.map(|(name, value)| (name.clone(), json!({"const": value}))).collect();
        self.to_value(&json!({"properties": properties}))
    }

    pub fn to_value(&self, schema: &Value) -> Result<Value, String> {
        let pairs = match self {
            Input::Json(object) => return Ok(object.clone().into()),
            Input::Pairs(pairs) => pairs,
        };
        let mut object = Object::new();
        for Pair { name, value, is_typed } in pairs {
            let value = match value.as_str().filter(|_| !is_typed) {
                Some(text) => typed(schema, name, text)?,
                None => value.clone(),
            };
            if object.insert(name.clone(), value).is_some() {
                return Err(format!("`{name}` is given twice; for a list, write {name}:='[…]'"));
            }
        }
        Ok(object.into())
    }
}

/// Reads the text of one argument as its tool's schema types it.
pub fn typed(schema: &Value, name: &str, text: &str) -> Result<Value, String> {
    schema::Kind::of(schema, &schema["properties"][name])
        .read(text)
        .map_err(|problem| format!("`{name}` {problem}; to send it regardless, write {name}:=JSON"))
}

/// Refuses arguments that could not be sent, or read back to be sent again.
pub fn check(arguments: &Value) -> Result<(), String> {
    // Room is left for the envelope and the key.
    const MAX_BYTES: usize = transport::MAX_FRAME_BYTES - (16 << 10);
    let text = arguments.to_string();
    if text.len() > MAX_BYTES {
        return Err("the arguments make a frame over the limit of 64 MiB, so nothing was sent".into());
    }
    if marker::is_in(&text) {
        return Err("the arguments hold a marker of content that was not kept; put the content in its place".into());
    }
    json::parse_object(&text).map(drop)
}

/// Equal for two calls that ask the same peer for the same thing, whatever their keys.
pub fn fingerprint(peer: Digest, method: &str, name: &str, arguments: &Value, key_at: &[String]) -> Digest {
    match method {
        a2a::SEND => message::fingerprint(peer, arguments),
        _ => key::fingerprint(peer, method, name, arguments, key_at),
    }
}

/// The fingerprint that a call would have with these arguments, where nothing is withheld.
fn refingerprint(call: &Call, arguments: &Value, key_at: &[String]) -> Digest {
    let Subject { identity, method, name, .. } = &*call.subject;
    fingerprint(*identity, method, name, &bare(call, arguments.clone(), key_at), &[])
}

/// Arguments without what belongs to this one call: its key, and the context that it made up.
pub fn bare(call: &Call, arguments: Value, key_at: &[String]) -> Value {
    match call.key.as_ref().filter(|_| &*call.subject.method == a2a::SEND) {
        Some(key) => message::bare(arguments, Some(&message::own_context(call.id, key))),
        None => key::without(arguments, key_at),
    }
}

/// A recorded call's arguments, with today's credentials where the recording has masks.
pub fn recorded(session: &Session, call: &Call, secrets: &Secrets) -> Result<(Value, Slot), journal::Error> {
    unmasked(session, session.arguments(call)?, secrets)
}

fn unmasked(
    session: &Session,
    (json, key_at): (String, Slot),
    secrets: &Secrets,
) -> Result<(Value, Slot), journal::Error> {
    let arguments = serde_json::from_str(&secrets.restore(json));
    Ok((arguments.map_err(|error| journal::Error::reading(session.path())(error.into()))?, key_at))
}

/// Like [`recorded`], with whichever of `others` gives back what was asked for, if `own` does not.
///
/// If none does, a masked value is no longer at hand, and this would be another request. The
/// error then says so.
pub fn exact(
    session: &Session,
    call: &Call,
    own: &Secrets,
    others: &Secrets,
) -> Result<Result<(Value, Slot), String>, journal::Error> {
    let written = session.arguments(call)?;
    let Some(mask) = redact::first_mask(&written.0).map(excerpt) else {
        return unmasked(session, written, own).map(Ok);
    };
    // The fingerprint of a withheld call is keyed, and its arguments were given to this very process.
    if session.is_withheld(call)? {
        let (arguments, key_at) = recorded(session, call, own)?;
        let arguments = serde_json::from_str(&others.restore(arguments.to_string())).unwrap_or(arguments);
        return Ok(Ok((arguments, key_at)));
    }
    // A mask that the operator left in edited arguments was asked for as a mask, and is filled in.
    for (compared, sent) in [(own, own), (others, others), (&Secrets::default(), own)] {
        let (arguments, key_at) = recorded(session, call, compared)?;
        if refingerprint(call, &arguments, &key_at) == call.request {
            return recorded(session, call, sent).map(Ok);
        }
    }
    Ok(Err(format!(
        "the arguments of call {} were recorded with the mask {mask}, and a masked value has changed or is not set; \
         set it as it was, or use `replay --args`",
        call.id
    )))
}
