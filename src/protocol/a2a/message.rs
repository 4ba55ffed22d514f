//! The message of a send, which is that call's arguments.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use super::{Content, Dialect, Part};
use crate::config::{Binding, Version};
use crate::engine::{CallId, Digest, Key, TaskId};
use crate::util::json::{Object, parse_bounded};

/// The field that carries the key.
pub const KEY: &str = "messageId";
const LATEST: Dialect = Dialect { version: Version::V1_0, binding: Binding::JsonRpc };
const OLD_REST: Dialect = Dialect { version: Version::V0_3, binding: Binding::Rest };

/// A message as the user asks for it, with no key yet.
pub fn new(parts: Vec<Part>, task: Option<&str>, context: Option<&str>) -> Object {
    let parts: Vec<Value> = parts.into_iter().map(|part| part.into_json(LATEST)).collect();
    let ids = [("taskId", task), ("contextId", context)].into_iter().filter_map(|(name, id)| Some((name, id?.into())));
    let fields = [("role", "ROLE_USER".into()), ("parts", parts.into())].into_iter().chain(ids);
    fields.map(|(name, value): (&str, Value)| (name.to_owned(), value)).collect()
}

/// A field that is a non-empty string, under its name in JSON or in protobuf.
fn id<'a>(holder: &'a Value, name: &str) -> Option<&'a str> {
    let value = holder.get(name).or_else(|| holder.get(name.replace("Id", "_id")));
    value?.as_str().filter(|id| !id.is_empty())
}

pub fn key(message: &Value) -> Option<&str> {
    id(message, KEY)
}

/// The task that a message answers.
pub fn task(message: &Value) -> Option<TaskId> {
    id(message, "taskId").map(TaskId::from)
}

/// The context of a message or a task.
pub fn context(holder: &Value) -> Option<&str> {
    id(holder, "contextId")
}

/// The context in which a call begins if it is given none. Nothing else can have named it.
pub fn own_context(call: CallId, key: &Key) -> String {
    uuid::Builder::from_random_bytes(crate::util::json::digest(&json!([call, key])).0).into_uuid().to_string()
}

/// The W3C trace context that a call begins, under which the calls that its peer makes can be nested.
pub fn own_trace(call: CallId, key: &Key) -> String {
    let bits = String::from(crate::util::json::digest(&json!([key, call])));
    format!("00-{bits}-{}-01", &bits[16..])
}

/// Gives a message its key and a context, unless it has them.
pub fn complete(message: &mut Value, key: &Key, context: Option<&str>) {
    for (name, value) in [(KEY, Some(key.as_str())), ("contextId", context)] {
        if id(message, name).is_none()
            && let Some(value) = value
            && let Some(fields) = message.as_object_mut()
        {
            fields.insert(name.into(), value.into());
        }
    }
}

/// Turns an answer to a task that has ended into the start of a new one, which refers to it.
pub fn continue_after(message: &mut Value, task: &TaskId) {
    if let Some(fields) = message.as_object_mut() {
        fields.shift_remove("taskId");
        fields.insert("referenceTaskIds".into(), json!([task]));
    }
}

/// The message without the ids that a call added: the key, and the context if that equals `own`.
pub fn without_generated_ids(mut message: Value, own: Option<&str>) -> Value {
    let is_own = own.is_some() && context(&message) == own;
    if let Some(fields) = message.as_object_mut() {
        fields.retain(|name, _| !(matches!(name.as_str(), KEY | "message_id") || (is_own && name == "contextId")));
    }
    message
}

/// Equal for two sends that ask the same peer for the same thing. A task id implies the context and the agent. Whether
/// the task is then answered or continued depends on its state, and so does not count.
pub fn fingerprint(peer: Digest, message: &Value) -> Digest {
    let mut canonical = without_generated_ids(message.clone(), None);
    if let Some(task) = task(message) {
        continue_after(&mut canonical, &task);
    }
    if let Some(fields) =
        canonical.as_object_mut().filter(|fields| fields.get("referenceTaskIds").is_some_and(|ids| ids[0].is_string()))
    {
        fields.shift_remove("contextId");
        fields.shift_remove(crate::protocol::acp::AGENT);
    }
    crate::util::json::digest(&json!([peer, super::SEND, canonical]))
}

/// Converts a message to another dialect. A message that is already in the dialect is left exactly as it is.
pub fn to_dialect(message: Value, dialect: Dialect) -> Value {
    let has_kinds = message["role"] == "user" || message["kind"].is_string();
    let has_content = message["content"].is_array();
    let Value::Object(mut fields) = message else { return message };
    if (has_kinds, has_content) == (dialect.has_kinds(), dialect.is_old_rest()) {
        return fields.into();
    }
    let parts = fields.shift_remove("parts").or_else(|| fields.shift_remove("content")).unwrap_or_default();
    let parts = Part::convert_all(&parts, if has_content { OLD_REST } else { LATEST }, dialect);
    fields.insert(if dialect.is_old_rest() { "content" } else { "parts" }.into(), parts);
    fields.insert("role".into(), if dialect.has_kinds() { "user" } else { "ROLE_USER" }.into());
    fields.shift_remove("kind");
    if dialect.has_kinds() {
        fields.insert("kind".into(), "message".into());
    }
    // That dialect has no such field, and a strict server refuses a message that has it.
    fields.retain(|name, _| !(dialect.is_old_rest() && name == "referenceTaskIds"));
    fields.into()
}

/// Whether a message of the user's carries the bytes of a file.
pub fn has_bytes(message: &Value) -> bool {
    message["parts"].as_array().into_iter().flatten().any(|part| part["raw"].is_string())
}

/// Encodes a message's files a second time, which is how the Python SDK reads them in 0.3's HTTP+JSON.
pub fn encode_twice(message: &mut Value) {
    for part in message.get_mut("parts").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(Value::String(raw)) = part.get_mut("raw") {
            *raw = BASE64_STANDARD.encode(&raw);
        }
    }
}

/// What a message says, in a few words for a list.
pub fn brief(message: &str) -> Option<String> {
    const MAX_PARSED_BYTES: usize = 1 << 20;
    if message.len() > MAX_PARSED_BYTES {
        return None;
    }
    let message: Value = parse_bounded(message).ok()?;
    let describe = |part: Part| match part.content {
        Content::Data(data) => data.to_string(),
        _ => part.describe(),
    };
    let mut text = Part::all_of(&message).into_iter().map(describe).collect::<Vec<String>>().join(" ");
    text.truncate(text.floor_char_boundary(256));
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Value {
        let file = Part::file(b"\xff\0", Some("a.bin".into()), Some("application/x-a".into()));
        let parts = [Content::Text("hi".into()), Content::Data(json!({"n": 1})), Content::Url("http://a/b".into())];
        new(parts.into_iter().map(Part::new).chain([file]).collect(), None, None).into()
    }

    #[test]
    fn a_message_survives_every_dialect() {
        for binding in [Binding::JsonRpc, Binding::Rest] {
            let old = to_dialect(sample(), Dialect { version: Version::V0_3, binding });
            assert_ne!(old, sample());
            assert_eq!(to_dialect(old, LATEST), sample());
        }
    }

    #[test]
    fn what_a_call_adds_to_its_message_changes_no_fingerprint() {
        let peer = Digest::default();
        let key = "k".parse().unwrap();
        let mut sent = sample();
        complete(&mut sent, &key, Some("own"));
        assert_eq!(fingerprint(peer, &without_generated_ids(sent.clone(), Some("own"))), fingerprint(peer, &sample()));
        assert_ne!(fingerprint(peer, &sent), fingerprint(peer, &sample()));

        let answer = Value::from(new(Vec::new(), Some("t"), None));
        let mut sent = answer.clone();
        continue_after(&mut sent, &"t".into());
        complete(&mut sent, &key, Some("the task's"));
        assert_eq!(fingerprint(peer, &sent), fingerprint(peer, &answer));
    }
}
