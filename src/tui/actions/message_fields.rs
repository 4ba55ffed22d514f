//! Converts between an A2A message and the fields of its form.

use serde_json::Value;

use crate::engine::Call;
use crate::journal::placeholder;
use crate::protocol::a2a::{Content, Part, message};
use crate::util::json::Object;

/// A message as the fields of a skill's form, or `None` if the fields cannot express all of the message.
pub fn fields_of(message: &Object) -> Option<Object> {
    let mut fields = Object::new();
    for (name, value) in message {
        match name.as_str() {
            "role" | "kind" | "parts" | "content" => {}
            "taskId" => _ = fields.insert("task".into(), value.clone()),
            "contextId" => _ = fields.insert("context".into(), value.clone()),
            _ => return None,
        }
    }
    let message = Value::Object(message.clone());
    let has_metadata = message["parts"].as_array()?.iter().any(|part| part.get("metadata").is_some());
    for part in Part::all_of(&message) {
        if has_metadata || part.filename.is_some() || part.media_type.is_some() {
            return None;
        }
        let (name, value) = match part.content {
            Content::Text(text) if fields.get("data").is_none() => ("text", text.into()),
            Content::Data(data @ Value::Object(_)) => ("data", data),
            _ => return None,
        };
        if fields.insert(name.into(), value).is_some() {
            return None;
        }
    }
    Some(fields)
}

/// The task and context of a message whose content was withheld.
pub fn address_of(message: &Object) -> Object {
    let kept = |(member, field): (&str, &str)| {
        let value = message.get(member).filter(|value| !placeholder::is_withheld(&value.to_string()))?;
        Some((field.to_owned(), value.clone()))
    };
    [("taskId", "task"), ("contextId", "context")].into_iter().filter_map(kept).collect()
}

/// Whether two sets of arguments are equal. For a send, the messages' fingerprints are compared too.
pub fn is_same_request(call: &Call, one: &Object, other: &Object) -> bool {
    let print = |message: &Object| message::fingerprint(call.target.identity, &message.clone().into());
    one == other || (call.is_send() && print(one) == print(other))
}
