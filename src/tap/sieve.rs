//! Sorts an agent's messages on the way through, so that a read never has to wait for the host.

use std::collections::HashSet;
use std::sync::{PoisonError, RwLock};

use memchr::memmem;

use crate::mcp::{self, Asking};
use crate::rpc::Message;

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
        let messages = str::from_utf8(bytes).map(Message::parse).unwrap_or_default();
        let is_batch = bytes.trim_ascii_start().starts_with(b"[");
        match &messages[..] {
            [message] if !is_batch => self.sort_one(message),
            // A server may read what we cannot: NaN, a member given twice, or broken UTF-8.
            _ if !mentions_a_call(bytes) => Sort::Pass,
            [] => Sort::Refuse("it is not valid JSON-RPC"),
            _ => Sort::Refuse("it is a batch with a tool call or a send in it; send each call by itself"),
        }
    }

    fn sort_one(&self, message: &Message<'_>) -> Sort {
        match message.method.as_deref() {
            Some(mcp::CANCELLED) => Sort::Cancel,
            Some(mcp::CALL_TOOL) if message.id.is_none() => Sort::Refuse("it is a tool call with no id"),
            Some(mcp::CALL_TOOL) => {
                let asking = Asking::new(message);
                let is_read = self.0.read().unwrap_or_else(PoisonError::into_inner).contains(&*asking.name());
                if is_read && asking.budget().is_none_or(|budget| !budget.is_zero()) { Sort::Pass } else { Sort::Call }
            }
            _ => Sort::Pass,
        }
    }

    pub fn change(&self, change: impl FnOnce(&mut HashSet<String>)) {
        change(&mut self.0.write().unwrap_or_else(PoisonError::into_inner));
    }
}

fn mentions_a_call(bytes: &[u8]) -> bool {
    let methods = ["tools/call", "SendMessage", "SendStreamingMessage", "message/send", "message/stream"];
    let mut spellings = methods.into_iter().flat_map(|method| [method.to_owned(), method.replace('/', r"\/")]);
    spellings.any(|spelling| memmem::find(bytes, spelling.as_bytes()).is_some())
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
        for params in
            [r#"{"name":"pay"}"#, r#"{"name":"get","name":"pay"}"#, r#"{"name":"get","_meta":{"budgetMs":0}}"#]
        {
            assert_eq!(sort(call(params)), Sort::Call, "{params}");
        }
        for text in [call(r#"{"name":"pay","arguments":{"n":NaN}}"#), format!("[{}]", call(r#"{"name":"pay"}"#))] {
            assert!(matches!(sort(text), Sort::Refuse(_)));
        }
    }
}
