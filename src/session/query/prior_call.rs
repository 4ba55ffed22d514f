//! Summarises a call for the retry matcher.

use serde_json::Value;

use super::message_context::continues_conversation;
use crate::engine::retry::{self, PriorCall, SessionFacts, Shape};
use crate::engine::{Call, CallKind, CommandClass};
use crate::import::observed::{Arguments, ObservedCall};
use crate::import::tool_use::ToolUse;
use crate::journal::{Event, Record, placeholder};
use crate::protocol::mcp::key;
use crate::secrets::mask::{self, Reveal};
use crate::session::Session;
use crate::util::json::parse_bounded;

impl Session {
    /// The summary has a shape if a similar request can still match the call after the session's last record.
    pub fn prior_call(&self, call: &Call) -> PriorCall {
        let facts = SessionFacts {
            id: self.id(),
            is_tap: self.state.is_tap,
            is_live: self.is_live,
            has_client_hung_up: self.state.is_client_disconnected,
            clock: self.state.last_moment(),
        };
        let mut prior = PriorCall::of(call, &facts);
        if prior.needs_shape() {
            prior.shape = shape_of(self, call);
        }
        prior
    }

    pub fn shape_of(&self, call: &Call) -> Option<Shape> {
        shape_of(self, call)
    }

    /// A new request's arguments without what a client may make up anew each time, or `None` if they have none of that.
    ///
    /// Such a client never sends an equal request, so a challenge is kept under the fingerprint of these arguments.
    pub fn without_plumbing(&self, kind: CallKind, arguments: &Value, key_arg: Option<&str>) -> Option<Value> {
        let mut bare = key::without(arguments.clone(), &key::find_path(None, key_arg, arguments));
        retry::remove_plumbing(&mut bare);
        if has_new_context(self, kind, arguments) {
            retry::remove_context(&mut bare);
        }
        (bare != *arguments).then_some(bare)
    }
}

/// The shape of a call's arguments as they are on disk, so that it tells no more than the recording does.
///
/// An imported call whose trace lacks the arguments has none. Of an agent's own tools, only a remote write has one.
pub fn shape_of(session: &Session, call: &Call) -> Option<Shape> {
    let is_compared = call.rules.class.is_none_or(|class| class == CommandClass::RemoteWrite);
    (is_compared && !call.gaps.arguments).then(|| match recorded_arguments(session, call) {
        Some(arguments) if call.rules.class.is_some() => shape_of_commands(session, call, &arguments),
        Some(arguments) => Shape::of(call.kind(), &arguments, &is_hidden),
        None => Shape::hidden(),
    })
}

/// The line is parsed again from what was recorded, since masking could miss a secret in a line that is taken apart.
fn shape_of_commands(session: &Session, call: &Call, arguments: &Value) -> Shape {
    let read = |record: Record<'_>| {
        if let Event::Observed(observed) = record.event { observed.directory } else { String::new() }
    };
    let observed = ObservedCall {
        arguments: Arguments::Exact(arguments.to_string()),
        directory: session.rows().read(call.arguments, read).unwrap_or_default(),
        ..ObservedCall::of_tool(&call.target.peer, &call.target.name)
    };
    let writes = ToolUse::of(&observed).command.and_then(|command| command.identity());
    Shape::of_commands(&writes.unwrap_or_default(), &is_hidden)
}

/// The shape of a recorded call, as the request that is compared with earlier ones.
pub fn request_shape_of(session: &Session, call: &Call) -> Option<Shape> {
    let shape = shape_of(session, call)?;
    let continues = || {
        let (arguments, index) = recorded_arguments(session, call).zip(session.state.call_index(call.id))?;
        Some(continues_conversation(session, &arguments, index))
    };
    Some(if call.is_send() && continues() != Some(true) { shape.without_context() } else { shape })
}

/// The shape of a request that has yet to become a call of this session.
pub fn request_shape(session: &Session, kind: CallKind, arguments: &Value) -> Shape {
    let shape = Shape::of(kind, arguments, &|_| false);
    if has_new_context(session, kind, arguments) { shape.without_context() } else { shape }
}

fn has_new_context(session: &Session, kind: CallKind, arguments: &Value) -> bool {
    kind == CallKind::Send && !continues_conversation(session, arguments, session.calls().next_index())
}

fn recorded_arguments(session: &Session, call: &Call) -> Option<Value> {
    if session.withheld().includes_arguments(call).ok()? {
        return None;
    }
    let (json, key_at) = session.with_reveal(Reveal::MarkedMasks, || session.payloads().arguments(call)).ok()?;
    Some(key::without(parse_bounded(&json).ok()?, &key_at))
}

pub(super) fn is_hidden(text: &str) -> bool {
    mask::holds_ours(text) || placeholder::contains_placeholder(text)
}
