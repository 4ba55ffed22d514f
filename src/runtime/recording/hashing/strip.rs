//! JSON without its content: what the allowlist names stays, and one placeholder stands for the rest of each object.
//!
//! Stripping works on the text, so a message that is malformed stays malformed in the same way.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::HashKey;
use super::allowlist::{FieldKind, REFUSAL_KEYWORDS, is_keyword};
use crate::engine::Key;
use crate::journal::placeholder;
use crate::protocol::mcp::CancelReason;
use crate::protocol::mcp::ToolResult;
use crate::protocol::mcp::key::{self, KeyPath};
use crate::protocol::{a2a, error_text, jsonrpc};
use crate::util::json::Object;

/// Nothing that a verdict depends on lies deeper.
const MAX_DEPTH: usize = 12;
/// A longer list is withheld whole.
const MAX_ITEMS: usize = 4_096;

/// An object's fields in their order, with any that it has twice.
pub struct RawFields<'a>(pub Vec<(String, &'a RawValue)>);

impl<'a> RawFields<'a> {
    pub fn of(json: &'a str) -> Option<RawFields<'a>> {
        jsonrpc::object(json)
    }

    pub fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| *value)
    }

    pub fn read<T: Deserialize<'a>>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.get(name)?.get()).ok()
    }

    /// The same object with the JSON that `change` gives for some of its fields.
    pub fn map(&self, mut change: impl FnMut(&str, &'a str) -> Option<String>) -> String {
        let changed = |(name, value): &(String, &'a RawValue)| {
            field_json(name, change(name, value.get()).as_deref().unwrap_or(value.get()))
        };
        format!("{{{}}}", self.0.iter().map(changed).collect::<Vec<String>>().join(","))
    }
}

impl<'de> Deserialize<'de> for RawFields<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<RawFields<'de>, D::Error> {
        struct Each;

        impl<'de> Visitor<'de> for Each {
            type Value = RawFields<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<RawFields<'de>, M::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(RawFields)
            }
        }

        from.deserialize_map(Each)
    }
}

#[derive(Clone, Copy)]
pub struct Stripper<'a> {
    pub key: &'a HashKey,
    /// The peer has been spoken to as an A2A peer. An MCP result's `id` or `role` would be content.
    pub is_a2a: bool,
    /// The argument that a rule names as the key of the tool in question.
    pub key_arg: Option<&'a str>,
}

impl Stripper<'_> {
    pub fn strip(self, kind: FieldKind, json: &str) -> String {
        self.value(kind, json, 0)
    }

    /// A call's arguments as they are recorded, with its key where they carry one.
    pub fn arguments(self, method: &str, json: &str, key_at: &[String]) -> String {
        if method == a2a::SEND {
            return Stripper { is_a2a: true, ..self }.strip(FieldKind::Message, json);
        }
        let arguments = parse(json);
        let key_at: KeyPath =
            if key_at.is_empty() { key::find_path(None, self.key_arg, &arguments) } else { key_at.into() };
        let carried: Option<Key> = key::get(&arguments, &key_at).and_then(|key| key.parse().ok());
        let rest = if carried.is_some() { key::without(arguments, &key_at) } else { arguments };
        let mut kept = self.placeholder_object(&rest);
        if let Some(key) = &carried {
            key::fill(&mut kept, &key_at, key);
        }
        kept.to_string()
    }

    /// The placeholder object that replaces a whole set of arguments.
    pub fn placeholder_object(self, rest: &Value) -> Value {
        if rest.as_object().is_some_and(Object::is_empty) {
            return json!({});
        }
        json!({placeholder::FIELD: self.key.value_placeholder(rest)})
    }

    /// The placeholder of a text that may be a refusal, with the keywords that it holds.
    pub fn error_placeholder(self, text: &str) -> String {
        let lower = text.to_ascii_lowercase();
        let keywords = REFUSAL_KEYWORDS.into_iter().filter(|keyword| lower.contains(keyword));
        keywords.fold(self.key.placeholder(text), |marker, keyword| format!("{marker} {keyword}"))
    }

    /// The same for an error's message, with the words that stand for its class.
    fn message_placeholder(self, text: &str, data: &Value) -> String {
        let words = error_text::stand_in(&error_text::with_data(text, data));
        self.error_placeholder(text) + &words.map(|words| format!(" {words}")).unwrap_or_default()
    }

    fn value(self, kind: FieldKind, json: &str, depth: usize) -> String {
        if json == "null" {
            return json.to_owned();
        }
        let text = || serde_json::from_str::<String>(json).ok();
        let hidden = || quote(&self.key.placeholder(text().as_deref().unwrap_or(json)));
        match (kind, json.as_bytes().first()) {
            (FieldKind::Id | FieldKind::Keyword | FieldKind::Text | FieldKind::ErrorMessage, Some(b'{')) => {
                format!("{{{}}}", field_json(placeholder::FIELD, &hidden()))
            }
            (_, Some(b'[')) => format!("[{}]", hidden()),
            (_, Some(b'{')) => match RawFields::of(json) {
                Some(fields) if depth < MAX_DEPTH => self.object(kind, &fields, depth),
                _ => hidden(),
            },
            (FieldKind::Id, _) => json.to_owned(),
            (FieldKind::Keyword | FieldKind::Status, first)
                if first != Some(&b'"') || text().is_some_and(|text| is_keyword(&text)) =>
            {
                json.to_owned()
            }
            // In HTTP+JSON of A2A 0.3, an error has its message where a send has its own.
            (FieldKind::ErrorMessage | FieldKind::Error | FieldKind::Message, Some(b'"')) => {
                quote(&self.message_placeholder(text().as_deref().unwrap_or(json), &Value::Null))
            }
            (FieldKind::CancelReason, Some(b'"')) => quote(&self.reason_placeholder(text().as_deref().unwrap_or(json))),
            _ => hidden(),
        }
    }

    /// What stands for a cancellation's reason, and is classified as the reason was.
    fn reason_placeholder(self, reason: &str) -> String {
        if reason.trim().is_empty() {
            return String::new();
        }
        let marker = self.key.placeholder(reason);
        CancelReason::keyword(reason).map(|keyword| format!("{marker} {keyword}")).unwrap_or(marker)
    }

    fn object(self, kind: FieldKind, fields: &RawFields<'_>, depth: usize) -> String {
        let mut kept = Vec::new();
        let mut rest = Object::new();
        let mut is_marked = false;
        let method = if kind == FieldKind::Envelope { fields.read::<String>("method") } else { None };
        let has_arguments =
            matches!(method.as_deref(), Some(crate::protocol::mcp::CALL_TOOL | crate::protocol::mcp::GET_PROMPT));
        for (name, value) in &fields.0 {
            let value = value.get();
            let allowed = if name == placeholder::FIELD { None } else { kind.field(name, self.is_a2a) };
            let json = match allowed {
                Some((FieldKind::Params, _)) if has_arguments && let Some(params) = RawFields::of(value) => {
                    self.call_params(&params)
                }
                // An error's data is withheld, so its message has to stand for a lost reply that the data reports.
                Some((FieldKind::ErrorMessage, _))
                    if kind == FieldKind::Error
                        && let Ok(message) = serde_json::from_str::<String>(value) =>
                {
                    let data = fields.get("data").or(fields.get("details"));
                    quote(&self.message_placeholder(&message, &data.map(|data| parse(data.get())).unwrap_or_default()))
                }
                Some((inner, true)) if let Some(items) = items(value) => {
                    let items = items.iter().map(|item| self.value(inner, item.get(), depth + 1));
                    format!("[{}]", items.collect::<Vec<String>>().join(","))
                }
                Some((inner, _)) => self.value(inner, value, depth + 1),
                None => {
                    rest.insert(name.clone(), parse(value));
                    continue;
                }
            };
            is_marked |= placeholder::contains_placeholder(&json) && !placeholder::is_withheld(&json);
            kept.push(field_json(name, &json));
        }
        if kind == FieldKind::Outcome && fields.get("isError").is_some_and(|flag| flag.get() != "false") {
            kept.extend(lost_reply(&rest).map(|content| field_json("content", &content.to_string())));
        }
        if kind == FieldKind::Status && self.is_a2a {
            kept.extend(lost_reply_in_status(fields, &rest).map(|message| field_json("message", &message.to_string())));
        }
        // Every loss shows in a field of this name, so that no reader takes a stripped message for the whole.
        if is_marked || !rest.is_empty() {
            kept.push(field_json(placeholder::FIELD, &quote(&self.key.value_placeholder(&rest.into()))));
        }
        format!("{{{}}}", kept.join(","))
    }

    /// The parameters of a request that names a tool or a prompt.
    fn call_params(self, params: &RawFields<'_>) -> String {
        let (own, others) = params.0.iter().cloned().partition(|(name, _)| name == "name" || name == "arguments");
        let own = RawFields(own).map(|name, json| match name {
            "arguments" if json != "null" => Some(self.arguments(crate::protocol::mcp::CALL_TOOL, json, &[])),
            _ => Some(self.value(FieldKind::Id, json, 2)),
        });
        let others = self.object(FieldKind::Params, &RawFields(others), 1);
        let halves = [&own, &others].map(|object| &object[1..object.len() - 1]);
        format!("{{{}}}", halves.into_iter().filter(|half| !half.is_empty()).collect::<Vec<&str>>().join(","))
    }
}

/// The stripped content of a tool's error that reports a lost reply. Fixed words stand for that report.
fn lost_reply(withheld: &Object) -> Option<Value> {
    let content = withheld.get("content").cloned().unwrap_or(json!([]));
    let result = json!({"content": content, "structuredContent": withheld.get("structuredContent")});
    let text = ToolResult::deserialize(result).ok()?.error_text();
    let words = error_text::classify(&text).is_lost_reply().then(|| error_text::stand_in(&text))??;
    Some(json!([{"type": "text", "text": words}]))
}

/// The same for the status message of an A2A task that has failed.
fn lost_reply_in_status(status: &RawFields<'_>, withheld: &Object) -> Option<Value> {
    let status = json!({"state": status.read::<Value>("state")?, "message": withheld.get("message")?});
    let (_, message) = a2a::parse_status(&status);
    message?.is_lost_reply.then(|| json!({"parts": [{"text": error_text::LOST_REPLY}]}))
}

fn items(json: &str) -> Option<Vec<&RawValue>> {
    serde_json::from_str::<Vec<&RawValue>>(json).ok().filter(|items| items.len() <= MAX_ITEMS)
}

/// The value of some JSON, or its text if that is nested too deeply to parse.
fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_else(|_| json.into())
}

pub fn quote(text: &str) -> String {
    Value::from(text).to_string()
}

fn field_json(name: &str, json: &str) -> String {
    format!("{}:{json}", quote(name))
}
