//! Holds a group, and so stops its budget, for as long as any call under it waits for a person.

use hashbrown::HashMap;

use super::calls::CallTable;
use crate::engine::{CallEvent, CallIndex};

/// The calls that wait for a person, each with its group.
#[derive(Default)]
pub(super) struct WaitingCalls(HashMap<CallIndex, CallIndex>);

impl WaitingCalls {
    /// Notes whether a changed call waits for a person. Returns its group with an event, if the group is now held or
    /// released.
    pub fn update(&mut self, calls: &CallTable, call: CallIndex) -> Option<(CallIndex, CallEvent)> {
        let group = calls.group_of(call).filter(|group| *group != call)?;
        let was_held = self.holds(group);
        if calls[call].awaits_operator() || calls[call].awaits_answer() {
            self.0.insert(call, group);
        } else {
            self.0.remove(&call);
        }
        if self.holds(group) == was_held {
            return None;
        }
        Some((group, if was_held { CallEvent::Released } else { CallEvent::Held }))
    }

    fn holds(&self, group: CallIndex) -> bool {
        self.0.values().any(|other| *other == group)
    }
}
