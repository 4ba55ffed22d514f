//! Normalises a call's request and response, so that those of different runs can be compared.

use serde_json::{Value, json};

use crate::config::{Binding, Version};
use crate::engine::{Call, CallKind, Key};
use crate::journal;
use crate::protocol::a2a::{Dialect, Part, task};
use crate::protocol::mcp::key::{self, KeyPath};
use crate::session::{Answer, Session};

/// The dialect in which messages are compared.
pub const CANONICAL: Dialect = Dialect { version: Version::V1_0, binding: Binding::JsonRpc };
/// The fields of a result that are about its delivery, and depend on the protocol generation.
const ENVELOPE: [&str; 4] = ["_meta", "resultType", "ttlMs", "cacheScope"];

/// The value of some JSON, or its text if that is nested too deeply to parse.
pub fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_else(|_| json.into())
}

/// A call's arguments as they were sent, and where they carry a key.
pub fn arguments(session: &Session, call: &Call) -> Result<(Value, KeyPath), journal::Error> {
    let (json, mut key_at) = session.payloads().arguments(call)?;
    let arguments = parse(&json);
    if key_at.is_empty() {
        key_at = key::find_path(None, None, &arguments);
    }
    // A tapped client's own key is among the arguments with nothing to mark it.
    if key_at.is_empty()
        && call.claims.key_argument
        && let Some(key) = call.sent_key().map(Key::as_str)
    {
        let mut fields = arguments.as_object().into_iter().flatten();
        key_at.extend(fields.find(|(_, value)| *value == key).map(|(name, _)| name.clone()));
    }
    Ok((arguments, key_at))
}

/// The arguments of an MCP request, without its key and its `_meta`.
pub fn mcp_arguments(kind: CallKind, arguments: Value, key_at: &[String]) -> Value {
    let known = key::find_path(None, None, &arguments);
    match arguments {
        Value::Null => json!({}),
        arguments if kind == CallKind::Tool => key::without(key::without(arguments, key_at), &known),
        Value::Object(fields) => fields.into_iter().filter(|(name, _)| name != "_meta").collect(),
        other => other,
    }
}

/// The parts of a message. Its ids are left out, since each run makes up its own.
pub fn message_parts(message: &Value, dialect: Dialect) -> Value {
    json!({"parts": serialize_parts(Part::all_of(message), dialect)})
}

fn serialize_parts(parts: Vec<Part>, from: Dialect) -> Value {
    parts.into_iter().map(|part| part.unwrapped(from).into_json(CANONICAL)).collect()
}

pub fn dialect(session: &Session, call: &Call) -> Dialect {
    session.state.call_index(call.id).and_then(|index| session.state.dialect(index)).unwrap_or(CANONICAL)
}

/// A call's arguments, in a form that is equal for equal requests. They are null if a trace does not hold them.
pub fn request(session: &Session, call: &Call) -> Result<Value, journal::Error> {
    let (arguments, key_at) = arguments(session, call)?;
    if call.gaps.arguments && arguments.is_null() {
        return Ok(arguments);
    }
    Ok(match call.kind() {
        CallKind::Send => message_parts(&arguments, dialect(session, call)),
        kind => mcp_arguments(kind, arguments, &key_at),
    })
}

/// A call's answer, in a form that is the same in every protocol generation and dialect.
pub fn response(session: &Session, call: &Call) -> Result<Option<Value>, journal::Error> {
    Ok(session.payloads().answer(call)?.map(|answer| match (&answer, parse(answer.json())) {
        (Answer::Error(_), error) => json!({"error": error}),
        (_, result) if call.is_send() => {
            let from = dialect(session, call);
            let artifacts = task::artifacts(&result)
                .into_iter()
                .map(|artifact| json!({"parts": serialize_parts(artifact.parts, from)}));
            let state = result.get("status").map(|_| task::phase_of(&result));
            json!({"state": state, "says": task::status_text(&result), "artifacts": Value::from_iter(artifacts)})
        }
        (_, Value::Object(mut fields)) => {
            fields.retain(|name, value| !(ENVELOPE.contains(&name.as_str()) || (name == "isError" && *value == false)));
            fields.into()
        }
        (_, other) => other,
    }))
}
