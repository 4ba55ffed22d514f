//! Finds the unsettled call that a write from the TUI could double.

use jiff::Timestamp;
use serde_json::Value;

use super::message_fields::is_same_request;
use crate::engine::retry::Likeness;
use crate::engine::{Rules, Time};
use crate::session::{CallRef, IntendedWrite, is_unsettled_write};
use crate::tui::call_actions::CallActions;
use crate::tui::sessions::OpenSessions;
use crate::util::json::Object;

/// A write that the operator has asked for.
pub struct NewWrite<'a> {
    pub peer: &'a str,
    pub tool: &'a str,
    pub arguments: &'a Object,
    pub rules: &'a Rules,
    /// The call that it replays, which the operator has been warned of already.
    pub replays: Option<CallRef>,
}

pub struct Rival<'a> {
    pub call: CallActions<'a>,
    likeness: Likeness,
}

impl NewWrite<'_> {
    /// The latest equal call, or else the latest similar one.
    pub fn rival<'a>(&self, sessions: &'a OpenSessions) -> Option<Rival<'a>> {
        let arguments = Value::Object(self.arguments.clone());
        let now = Time(Timestamp::now().as_microsecond());
        let compare = |call_ref: &CallRef| {
            let earlier = CallActions::new(sessions, *call_ref);
            let CallActions { session, call, .. } = earlier;
            let is_same_tool = *call.target.peer == *self.peer && *call.target.name == *self.tool;
            if !is_same_tool || Some(*call_ref) == self.replays || !is_unsettled_write(call) {
                return None;
            }
            // A fingerprint may be keyed, and only the worker has that key.
            let is_equal =
                earlier.arguments_without_key().is_some_and(|earlier| is_same_request(call, &earlier, self.arguments));
            let fingerprint = is_equal.then_some(call.request);
            let write = IntendedWrite {
                fingerprints: fingerprint.as_slice(),
                arguments: &arguments,
                rules: self.rules,
                caller: None,
                now,
            };
            Some(Rival { call: earlier, likeness: write.likeness_to(session, call)? })
        };
        sessions.timeline.order().iter().filter_map(compare).max_by_key(|rival| rival.likeness == Likeness::Equal)
    }
}

impl Rival<'_> {
    pub fn warning(&self) -> String {
        let id = self.call.call.id;
        match self.likeness {
            Likeness::Equal => format!("Call {id} asked for exactly this, and may have run."),
            _ => format!("Call {id} is similar ({}), and may have run.", self.call.label()),
        }
    }
}

impl<'a> CallActions<'a> {
    /// Another call that a replay of this one could double, if the replay had these arguments.
    pub fn rival_of_replay(&self, arguments: &Object) -> Option<Rival<'a>> {
        let CallActions { call, call_ref, sessions, .. } = *self;
        let target = &call.target;
        NewWrite { peer: &target.peer, tool: &target.name, arguments, rules: &call.rules, replays: Some(call_ref) }
            .rival(sessions)
    }
}
