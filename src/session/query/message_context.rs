//! Tells whether an A2A message goes on with an earlier conversation.
//!
//! A client may make up a new `contextId` for a retry, so a context tells two messages apart only if it was in use.

use serde_json::Value;

use crate::engine::{Call, CallIndex};
use crate::protocol::a2a::message;
use crate::session::Session;
use crate::util::json::parse_bounded;

/// How many of a session's latest calls are searched for a context. An older one counts as new, which only makes
/// two messages more alike.
const MAX_CALLS_SEARCHED: usize = 256;

/// Whether a send from `before` this index, or its answer, has the context that a message names.
pub fn continues_conversation(session: &Session, sent: &Value, before: CallIndex) -> bool {
    let Some(context) = message::context(sent) else { return false };
    let names_context = |json: &str| {
        json.contains(context)
            && parse_bounded::<Value>(json).is_ok_and(|holder| message::context(&holder) == Some(context))
    };
    let has_context = |call: &Call| {
        let payloads = session.payloads();
        payloads.arguments(call).is_ok_and(|(json, _)| names_context(&json))
            || payloads.answer(call).ok().flatten().is_some_and(|answer| names_context(answer.json()))
    };
    let earlier =
        CallIndex::range(0..before.position()).rev().take(MAX_CALLS_SEARCHED).map(|index| &session.calls()[index]);
    earlier.filter(|call| call.is_send() && call.is_present()).any(has_context)
}
