//! Sorts an agent's messages on the way through, so that a read never has to wait for the host.

use std::collections::HashSet;
use std::sync::{PoisonError, RwLock};

use super::ambiguous_requests::{self, Members};
use crate::protocol::jsonrpc::{self, Message};
use crate::protocol::mcp::{self, Asking};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Pass,
    /// A tool call that is not known to be a read.
    Call,
    /// A cancellation, which may be for a guarded call.
    Cancel,
    /// It may hold a write that the guard cannot take out of it, so it must not go.
    Refuse(&'static str),
}

/// The tools that are known to be reads that need no approval.
#[derive(Default)]
pub struct Sieve(RwLock<HashSet<String>>);

impl Sieve {
    pub fn sort(&self, bytes: &[u8]) -> Sort {
        if ambiguous_requests::hides_a_write_after_a_return(bytes) {
            return Sort::Refuse("a carriage return splits it into several messages");
        }
        let text = ambiguous_requests::trim(str::from_utf8(bytes).unwrap_or_default());
        let problem = match Members::read(text, ["id", "method", "params"]) {
            Some(envelope) if envelope.is_ambiguous => ambiguous_requests::AMBIGUOUS,
            Some(Members { values: [_, None, _], .. }) => return Sort::Pass,
            Some(Members { values: [id, method, params], .. }) => match jsonrpc::text(method) {
                Some(method) => {
                    return self.sort_request(&Message { id, method: Some(method), params, result: None, error: None });
                }
                None => "its method is not a string",
            },
            None if text.starts_with('[') => "it is a batch with a tool call or a send in it; send each call by itself",
            None if is_response_with_nan(text) => return Sort::Pass,
            None => "it is not valid JSON-RPC in UTF-8",
        };
        // A server may read what we cannot: NaN, a member given twice, or another encoding.
        if ambiguous_requests::mentions_a_write(bytes) {
            Sort::Refuse(problem)
        } else if ambiguous_requests::mentions(bytes, [mcp::CANCELLED]) {
            Sort::Cancel
        } else {
            Sort::Pass
        }
    }

    fn sort_request(&self, request: &Message<'_>) -> Sort {
        match request.method.as_deref().unwrap_or_default() {
            mcp::CANCELLED => Sort::Cancel,
            mcp::CALL_TOOL => self.sort_call(request),
            mcp::LIST_TOOLS => {
                // The new list may say that one of them now writes.
                self.change(HashSet::clear);
                Sort::Pass
            }
            method if ambiguous_requests::is_like(method, mcp::CALL_TOOL) => {
                Sort::Refuse("its method is a misspelt `tools/call`")
            }
            method if ambiguous_requests::is_like_a_send(method) => Sort::Refuse(ambiguous_requests::UNRECOGNIZED_SEND),
            _ => Sort::Pass,
        }
    }

    fn sort_call(&self, request: &Message<'_>) -> Sort {
        if request.id.is_none() {
            return Sort::Refuse("it is a tool call with no id");
        }
        let Some(params) = request.params.and_then(|params| Members::read(params.get(), ["name", "arguments"])) else {
            return Sort::Call;
        };
        if params.is_ambiguous {
            return Sort::Refuse(ambiguous_requests::AMBIGUOUS);
        }
        let reads = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let is_read = jsonrpc::text(params.values[0]).is_some_and(|name| reads.contains(&*name));
        if is_read && Asking::new(request).budget().is_none_or(|budget| !budget.is_zero()) {
            Sort::Pass
        } else {
            Sort::Call
        }
    }

    pub fn change(&self, change: impl FnOnce(&mut HashSet<String>)) {
        change(&mut self.0.write().unwrap_or_else(PoisonError::into_inner));
    }
}

/// Whether the text is a response that only Python's `NaN` or `Infinity` keeps from being JSON.
fn is_response_with_nan(text: &str) -> bool {
    let Some(mended) = jsonrpc::mend(text) else { return false };
    Members::read(&mended, ["method"]).is_some_and(|members| !members.is_ambiguous && members.values[0].is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_read_slips_past() {
        let sieve = Sieve::default();
        sieve.change(|reads| _ = reads.insert("get".into()));
        let call = |params: &str| format!(r#"{{"id":1,"method":"tools/call","params":{params}}}"#);
        let sort = |text: String| sieve.sort(text.as_bytes());
        assert_eq!(sort(call(r#"{"name":"get"}"#)), Sort::Pass);
        assert_eq!(sort(r#"{"id":1,"method":"tools/list"}"#.into()), Sort::Pass);
        assert_eq!(sort(call(r#"{"name":"get"}"#)), Sort::Call, "a new list may change what it is");
        sieve.change(|reads| _ = reads.insert("get".into()));
        for params in [r#"{"name":"pay"}"#, r#"{"uri":"get"}"#, r#"{"name":"get","_meta":{"budgetMs":0}}"#] {
            assert_eq!(sort(call(params)), Sort::Call, "{params}");
        }
    }

    #[test]
    fn a_write_in_any_spelling_is_taken_or_refused() {
        let sieve = Sieve::default();
        sieve.change(|reads| _ = reads.insert("get".into()));
        let pay = r#"{"id":1,"method":"tools/call","params":{"name":"pay"}}"#;
        let escaped = pay.replace('/', r"\u002f");
        for text in [escaped.clone(), format!("\u{feff} \t{pay}\r\n"), pay.replace("method", r"\u006dethod")] {
            assert_eq!(sieve.sort(text.as_bytes()), Sort::Call, "{text}");
        }
        let refused = [
            format!("[{escaped}]"),
            format!("\u{feff}[{pay}]"),
            format!("{{}}{escaped}"),
            format!("{{\"id\":2,\"method\":\"ping\",\"params\":\r{escaped}\r}}"),
            escaped.replace(r#""id":1"#, r#""id":1,"method":"ping""#),
            escaped.replace(r#""pay""#, r#""pay","arguments":{"n":NaN}"#),
            escaped.chars().flat_map(|letter| [letter, '\0']).collect(),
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
            assert!(matches!(sieve.sort(text.as_bytes()), Sort::Refuse(_)), "{text}");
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
            assert_eq!(Sieve::default().sort(text.as_bytes()), Sort::Pass, "{text}");
        }
    }
}
