//! Classifies a client's messages as they are relayed, so that a read never waits for the runtime.

use std::collections::HashSet;
use std::sync::{PoisonError, RwLock};

use super::ambiguous_requests::{self, Fields};
use super::question_id::QuestionId;
use crate::protocol::jsonrpc::{self, Message};
use crate::protocol::mcp::{self, ParsedRequest};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestClass {
    Pass,
    /// A tool call that is not known to be a read.
    Call,
    /// A cancellation, which may be for a guarded call.
    Cancel,
    /// A response to a question of the guard's own, which the server never sees.
    Answer,
    /// The message may hold a write that the guard cannot extract, so it must not be forwarded.
    Refuse(&'static str),
}

/// The tools that are known to be reads that need no approval.
#[derive(Default)]
pub struct Classifier(RwLock<HashSet<String>>);

impl Classifier {
    pub fn classify(&self, bytes: &[u8]) -> RequestClass {
        if ambiguous_requests::hides_a_write_after_a_return(bytes) {
            return RequestClass::Refuse("a carriage return splits it into several messages");
        }
        let text = ambiguous_requests::trim(str::from_utf8(bytes).unwrap_or_default());
        let problem = match Fields::read(text, ["id", "method", "params"]) {
            Some(envelope) if envelope.is_ambiguous => ambiguous_requests::AMBIGUOUS,
            Some(Fields { values: [id, None, _], .. }) => {
                let is_own = jsonrpc::text(id).is_some_and(|id| QuestionId::parse(&id).is_some());
                return if is_own { RequestClass::Answer } else { RequestClass::Pass };
            }
            Some(Fields { values: [id, method, params], .. }) => match jsonrpc::text(method) {
                Some(method) => {
                    return self.classify_request(&Message {
                        id,
                        method: Some(method),
                        params,
                        result: None,
                        error: None,
                    });
                }
                None => "its method is not a string",
            },
            None if text.starts_with('[') => "it is a batch with a tool call or a send in it; send each call by itself",
            None if is_response_with_nan(text) => return RequestClass::Pass,
            None => "it is not valid JSON-RPC in UTF-8",
        };
        // A server may read what we cannot: NaN, a field given twice, or another encoding.
        if ambiguous_requests::mentions_a_write(bytes) {
            RequestClass::Refuse(problem)
        } else if ambiguous_requests::mentions(bytes, [mcp::CANCELLED]) {
            RequestClass::Cancel
        } else {
            RequestClass::Pass
        }
    }

    fn classify_request(&self, request: &Message<'_>) -> RequestClass {
        match request.method.as_deref().unwrap_or_default() {
            mcp::CANCELLED => RequestClass::Cancel,
            mcp::CALL_TOOL => self.classify_call(request),
            mcp::LIST_TOOLS => {
                // The new list may say that one of them now writes.
                self.update_reads(HashSet::clear);
                RequestClass::Pass
            }
            method if ambiguous_requests::is_like(method, mcp::CALL_TOOL) => {
                RequestClass::Refuse("its method is a misspelt `tools/call`")
            }
            method if ambiguous_requests::is_like_a_send(method) => {
                RequestClass::Refuse(ambiguous_requests::UNRECOGNIZED_SEND)
            }
            _ => RequestClass::Pass,
        }
    }

    fn classify_call(&self, request: &Message<'_>) -> RequestClass {
        if request.id.is_none() {
            return RequestClass::Refuse("it is a tool call with no id");
        }
        let Some(params) = request.params.and_then(|params| Fields::read(params.get(), ["name", "arguments"])) else {
            return RequestClass::Call;
        };
        if params.is_ambiguous {
            return RequestClass::Refuse(ambiguous_requests::AMBIGUOUS);
        }
        let reads = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let is_read = jsonrpc::text(params.values[0]).is_some_and(|name| reads.contains(&*name));
        if is_read && ParsedRequest::new(request).budget().is_none_or(|budget| !budget.is_zero()) {
            RequestClass::Pass
        } else {
            RequestClass::Call
        }
    }

    pub fn update_reads(&self, change: impl FnOnce(&mut HashSet<String>)) {
        change(&mut self.0.write().unwrap_or_else(PoisonError::into_inner));
    }
}

/// Whether the text is a response that only Python's `NaN` or `Infinity` keeps from being JSON.
fn is_response_with_nan(text: &str) -> bool {
    let Some(repaired) = jsonrpc::replace_non_finite(text) else { return false };
    Fields::read(&repaired, ["method"]).is_some_and(|fields| !fields.is_ambiguous && fields.values[0].is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_read_bypasses_the_guard() {
        let classifier = Classifier::default();
        classifier.update_reads(|reads| _ = reads.insert("get".into()));
        let call = |params: &str| format!(r#"{{"id":1,"method":"tools/call","params":{params}}}"#);
        let classify = |text: String| classifier.classify(text.as_bytes());
        assert_eq!(classify(call(r#"{"name":"get"}"#)), RequestClass::Pass);
        assert_eq!(classify(r#"{"id":1,"method":"tools/list"}"#.into()), RequestClass::Pass);
        assert_eq!(classify(call(r#"{"name":"get"}"#)), RequestClass::Call, "a new list may change what it is");
        classifier.update_reads(|reads| _ = reads.insert("get".into()));
        for params in [r#"{"name":"pay"}"#, r#"{"uri":"get"}"#, r#"{"name":"get","_meta":{"budgetMs":0}}"#] {
            assert_eq!(classify(call(params)), RequestClass::Call, "{params}");
        }
    }

    #[test]
    fn a_write_in_any_spelling_is_taken_or_refused() {
        let classifier = Classifier::default();
        classifier.update_reads(|reads| _ = reads.insert("get".into()));
        let pay = r#"{"id":1,"method":"tools/call","params":{"name":"pay"}}"#;
        let escaped = pay.replace('/', r"\u002f");
        for text in [escaped.clone(), format!("\u{feff} \t{pay}\r\n"), pay.replace("method", r"\u006dethod")] {
            assert_eq!(classifier.classify(text.as_bytes()), RequestClass::Call, "{text}");
        }
        let refused = [
            format!("[{escaped}]"),
            format!("\u{feff}[{pay}]"),
            format!("{{}}{escaped}"),
            format!("{{\"id\":2,\"method\":\"ping\",\"params\":\r{escaped}\r}}"),
            escaped.replace(r#""id":1"#, r#""id":1,"method":"ping""#),
            escaped.replace(r#""pay""#, r#""pay","arguments":{"n":NaN}"#),
            escaped.chars().flat_map(|character| [character, '\0']).collect(),
            r#""method":"tools\u002fcall","#.into(),
            pay.replace("method", "Method"),
            pay.replace("tools/call", "Tools/Call"),
            pay.replace(r#""tools/call""#, r#"["tools/call"]"#),
            pay.replace(r#""name""#, r#""name":"get","name""#),
            pay.replace(r#""name""#, r#""name":"get","NAME""#),
            pay.replace(r#""params""#, r#""params":{"name":"get"},"paramſ""#),
            pay.replace(r#""pay""#, r#""pay","arguments":{},"Arguments":{}"#),
            pay.replace("tools/call", "SendMessage"),
        ];
        for text in refused {
            assert!(matches!(classifier.classify(text.as_bytes()), RequestClass::Refuse(_)), "{text}");
        }
    }

    #[test]
    fn what_cannot_be_a_write_passes() {
        let texts = [
            "grant_type=refresh_token",
            r#"{"ID":1,"Method":"card"}"#,
            r#"[{"id":1,"method":"ping"}]"#,
            r#"{"id":1,"result":{"text":"tools/call","n":NaN}}"#,
            "{\"id\":1,\r\"method\":\"prompts/get\",\"params\":{\"name\":\"tools/call\"}}",
        ];
        for text in texts {
            assert_eq!(Classifier::default().classify(text.as_bytes()), RequestClass::Pass, "{text}");
        }
    }
}
