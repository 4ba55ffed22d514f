//! The tool results that the guard makes, or adds a note to.

use serde::Serialize;
use serde_json::{Value, json};

use super::rpc::envelope;
use crate::engine::guard::GuardResponse;
use crate::engine::{Call, CallId};
use crate::protocol::mcp::Id;
use crate::util::json::{Object, parse_bounded};

/// The member of `_meta` that says what the guard did.
pub const GUARD_META: &str = "dev.indoubt/guard";

/// What the guard did. Scripts depend on these names.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    HandedOver,
    Verified,
    Resent,
    Edited,
    Withheld,
    AlreadyRan,
    Failed,
    Unknown,
    NotRun,
}

impl Action {
    pub fn describe(self, call: &Call) -> Value {
        json!({"action": self, "call": call.id, "key": call.key, "state": call.idle_state(), "runs": call.runs()})
    }
}

/// A result of the guard's own. A failure is never a JSON-RPC error, which frameworks retry without telling their LLM.
pub(super) struct OwnResult {
    pub text: String,
    pub is_error: bool,
    pub meta: Value,
}

impl OwnResult {
    pub fn to_response(&self, id: &Id, is_modern: bool) -> String {
        let mut result =
            json!({"content": [text_block(&self.text)], "isError": self.is_error, "_meta": {GUARD_META: self.meta}});
        if is_modern {
            result["resultType"] = "complete".into();
        }
        envelope(id, "result", &result.to_string())
    }
}

/// The error result for a request that has no call's outcome to report. `call` must be its caller's own.
pub fn rejection(id: &Id, is_modern: bool, response: GuardResponse, text: &str, call: Option<CallId>) -> String {
    let meta = rejection_meta(response, call);
    OwnResult { text: format!("indoubt: {text}"), is_error: true, meta }.to_response(id, is_modern)
}

pub fn rejection_meta(response: GuardResponse, call: Option<CallId>) -> Value {
    match call {
        Some(call) => json!({"action": response, "call": call}),
        None => json!({"action": response}),
    }
}

/// Adds a text block and the guard's `_meta` to a server's result.
pub(super) fn add_note(result: &mut Object, text: &str, meta: Value) {
    if let Some(content) = result.entry("content").or_insert(json!([])).as_array_mut() {
        content.push(text_block(text));
    }
    add_meta(result, meta);
}

/// Makes an error of a server's result, for a client that would otherwise show its LLM only `structuredContent`.
///
/// The note and the outcome share one text block, since a client may show only the first block of an error.
pub(super) fn replace_with_error(result: &mut Object, note: &str, meta: Value) {
    let structured = result.shift_remove("structuredContent").unwrap_or_default();
    let mut content = match result.get_mut("content").map(Value::take) {
        Some(Value::Array(blocks)) => blocks,
        _ => Vec::new(),
    };
    let blocks = content.extract_if(.., |block| block["type"] == "text");
    let mut texts: Vec<String> = blocks.filter_map(|block| block["text"].as_str().map(str::to_owned)).collect();
    if !texts.iter().any(|text| parse_bounded::<Value>(text).is_ok_and(|value| value == structured)) {
        texts.push(structured.to_string());
    }
    content.insert(0, text_block(&format!("{note} Its outcome was:\n{}", texts.join("\n"))));
    result.insert("content".into(), content.into());
    result.insert("isError".into(), true.into());
    add_meta(result, meta);
}

fn add_meta(result: &mut Object, meta: Value) {
    if let Some(all) = result.entry("_meta").or_insert(json!({})).as_object_mut() {
        all.insert(GUARD_META.into(), meta);
    }
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}
