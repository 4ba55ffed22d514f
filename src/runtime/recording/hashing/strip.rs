//! JSON without its content: what the grammar names stays, and one marker stands for the rest of each object.
//!
//! It works on the text, so a message that is malformed stays malformed in the same way.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Seal;
use super::allowlist::{CLUES, Form, is_word};
use crate::engine::Key;
use crate::journal::placeholder;
use crate::protocol::mcp::ToolResult;
use crate::protocol::mcp::key::{self, Slot};
use crate::protocol::{a2a, jsonrpc};
use crate::util::json::Object;

/// Nothing that a verdict depends on lies deeper.
const MAX_DEPTH: usize = 12;
/// A longer list is withheld whole.
const MAX_ITEMS: usize = 4_096;

/// An object's members in their order, with any that it has twice.
pub struct Members<'a>(pub Vec<(String, &'a RawValue)>);

impl<'a> Members<'a> {
    pub fn of(json: &'a str) -> Option<Members<'a>> {
        jsonrpc::object(json)
    }

    pub fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| *value)
    }

    pub fn read<T: Deserialize<'a>>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.get(name)?.get()).ok()
    }

    /// The same object with the JSON that `change` gives for some of its members.
    pub fn map(&self, mut change: impl FnMut(&str, &'a str) -> Option<String>) -> String {
        let changed = |(name, value): &(String, &'a RawValue)| {
            member(name, change(name, value.get()).as_deref().unwrap_or(value.get()))
        };
        format!("{{{}}}", self.0.iter().map(changed).collect::<Vec<String>>().join(","))
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Members<'de>, D::Error> {
        struct Each;

        impl<'de> Visitor<'de> for Each {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Members<'de>, M::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Members)
            }
        }

        from.deserialize_map(Each)
    }
}

#[derive(Clone, Copy)]
pub struct Skeleton<'a> {
    pub seal: &'a Seal,
    /// The peer has been spoken to as an agent. An MCP result's `id` or `role` would be content.
    pub is_agents: bool,
    /// The argument that a rule names as the key of the tool in question.
    pub key_arg: Option<&'a str>,
}

impl Skeleton<'_> {
    pub fn of(self, form: Form, json: &str) -> String {
        self.value(form, json, 0)
    }

    /// A call's arguments as they are recorded, with its key where they carry one.
    pub fn arguments(self, method: &str, json: &str, key_at: &[String]) -> String {
        if method == a2a::SEND {
            return Skeleton { is_agents: true, ..self }.of(Form::Message, json);
        }
        let arguments = parse(json);
        let slot: Slot = if key_at.is_empty() { key::slot(None, self.key_arg, &arguments) } else { key_at.into() };
        let carried: Option<Key> = key::get(&arguments, &slot).and_then(|key| key.parse().ok());
        let rest = if carried.is_some() { key::without(arguments, &slot) } else { arguments };
        let mut kept = self.stand_in(&rest);
        carried.iter().for_each(|key| _ = key::fill(&mut kept, &slot, key));
        kept.to_string()
    }

    /// What stands for all of some arguments.
    pub fn stand_in(self, rest: &Value) -> Value {
        match rest.as_object().is_some_and(Object::is_empty) {
            true => json!({}),
            false => json!({placeholder::MEMBER: self.seal.mark_value(rest)}),
        }
    }

    /// The marker of a text that may be a refusal, with the clues that it holds.
    pub fn excuse(self, text: &str) -> String {
        let lower = text.to_ascii_lowercase();
        let clues = CLUES.into_iter().filter(|clue| lower.contains(clue));
        clues.fold(self.seal.mark(text), |marker, clue| format!("{marker} {clue}"))
    }

    fn value(self, form: Form, json: &str, depth: usize) -> String {
        let text = || serde_json::from_str::<String>(json).ok();
        let hidden = || quote(&self.seal.mark(text().as_deref().unwrap_or(json)));
        match (form, json.as_bytes().first()) {
            _ if json == "null" => json.to_owned(),
            (Form::Id | Form::Word | Form::Text | Form::Excuse, Some(b'{')) => {
                format!("{{{}}}", member(placeholder::MEMBER, &hidden()))
            }
            (_, Some(b'[')) => format!("[{}]", hidden()),
            (_, Some(b'{')) => match Members::of(json).filter(|_| depth < MAX_DEPTH) {
                Some(members) => self.object(form, &members, depth),
                None => hidden(),
            },
            (Form::Id, _) => json.to_owned(),
            (Form::Word | Form::Status, first) if first != Some(&b'"') || text().is_some_and(|it| is_word(&it)) => {
                json.to_owned()
            }
            (Form::Excuse | Form::Error, Some(b'"')) => quote(&self.excuse(text().as_deref().unwrap_or(json))),
            _ => hidden(),
        }
    }

    fn object(self, form: Form, members: &Members<'_>, depth: usize) -> String {
        let (mut kept, mut rest, mut is_marked) = (Vec::new(), Object::new(), false);
        let method = members.read::<String>("method").filter(|_| form == Form::Envelope);
        let has_arguments =
            matches!(method.as_deref(), Some(crate::protocol::mcp::CALL_TOOL | crate::protocol::mcp::GET_PROMPT));
        for (name, value) in &members.0 {
            let value = value.get();
            let json = match form.member(name, self.is_agents).filter(|_| name != placeholder::MEMBER) {
                Some((Form::Params, _)) if has_arguments && let Some(params) = Members::of(value) => self.call(&params),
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
            is_marked |= placeholder::is_in(&json) && !placeholder::is_withheld(&json);
            kept.push(member(name, &json));
        }
        if form == Form::Outcome && members.get("isError").is_some_and(|flag| flag.get() != "false") {
            kept.extend(lost_reply(&rest).map(|content| member("content", &content.to_string())));
        }
        // Every loss shows in a member of this name, so that no reader takes a skeleton for the whole.
        if is_marked || !rest.is_empty() {
            kept.push(member(placeholder::MEMBER, &quote(&self.seal.mark_value(&rest.into()))));
        }
        format!("{{{}}}", kept.join(","))
    }

    /// The parameters of a request that names a tool or a prompt.
    fn call(self, params: &Members<'_>) -> String {
        let (own, others) = params.0.iter().cloned().partition(|(name, _)| name == "name" || name == "arguments");
        let own = Members(own).map(|name, json| match name {
            "arguments" if json != "null" => Some(self.arguments(crate::protocol::mcp::CALL_TOOL, json, &[])),
            _ => Some(self.value(Form::Id, json, 2)),
        });
        let others = self.object(Form::Params, &Members(others), 1);
        let halves = [&own, &others].map(|object| &object[1..object.len() - 1]);
        format!("{{{}}}", halves.into_iter().filter(|half| !half.is_empty()).collect::<Vec<&str>>().join(","))
    }
}

/// What stands for the content of a tool's error that reports a lost reply: only the words that make it a doubt.
fn lost_reply(withheld: &Object) -> Option<Value> {
    let result = ToolResult::deserialize(&json!({"content": withheld.get("content")?})).ok()?;
    let words = crate::protocol::mcp::reported_loss(&result.texts().join(" "))?;
    Some(json!([{"type": "text", "text": words}]))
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

fn member(name: &str, json: &str) -> String {
    format!("{}:{json}", quote(name))
}
