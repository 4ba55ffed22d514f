//! The parent of a harness's calls: one budget for all of them, and one place to cancel them.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use serde_json::value::to_raw_value;

use crate::engine::{Approval, CallId, CallIndex, Contract, Digest, Goal, GroupOutcome, Rules, RunRequest, StopReason};
use crate::journal::{self, Arguments, Intent};
use crate::runtime::api::Runtime;
use crate::runtime::error::Error;
use crate::runtime::groups::{self, CUT_SHORT};
use crate::runtime::live_session::LiveSession;
use crate::session::CallLocator;

pub struct NewGroup {
    /// One of [`journal::group_method`].
    pub method: &'static str,
    pub name: String,
    /// An object that says what the group was asked to do.
    pub arguments: Value,
    pub budget: Option<Duration>,
    /// The group that contains this group. The parent's budget does not apply.
    pub parent: Option<CallId>,
}

/// An open group. Dropping it before [`CallGroup::end`] cancels it.
pub struct CallGroup {
    pub live_session: Rc<LiveSession>,
    pub handle: CallLocator,
    index: CallIndex,
}

impl CallGroup {
    /// Begins a group in this process's own session.
    pub fn open(runtime: &Runtime, new: NewGroup) -> Result<CallGroup, Error> {
        let live_session = runtime.own_session()?;
        let recorder = &live_session.recorder;
        let call = live_session.recorder.new_id();
        let json = to_raw_value(&new.arguments).expect("a value can be serialised");
        let rules = Arc::new(Rules { contract: Some(Contract::Read), budget: new.budget, ..Rules::default() });
        let (index, _) = recorder.record_intent(Intent {
            call,
            parent: new.parent,
            peer: Digest::default(),
            method: new.method.into(),
            name: new.name,
            key: None,
            request: crate::util::json::digest(&new.arguments),
            arguments: Arguments { json: &json, key_at: Vec::new() },
            order: RunRequest { goal: Goal::Complete, approval: Approval::NobodyToAsk, rules },
            traceparent: None,
            compensates: None,
            caller: None,
        })?;
        let handle = CallLocator { path: recorder.session().path().to_owned(), call };
        Ok(CallGroup { live_session, handle, index })
    }

    pub fn id(&self) -> CallId {
        self.handle.call
    }

    /// The rest of the group's budget, if it has one. Waiting for the user costs no budget.
    pub fn remaining(&self) -> Option<Duration> {
        groups::remaining_budget(&self.live_session.recorder, self.index)
    }

    /// Why nothing more is to be begun under the group: `Cancelled` or `Budget`.
    pub fn stop_reason(&self) -> Option<StopReason> {
        if groups::is_cancelled(&self.live_session.recorder, self.index) {
            return Some(StopReason::Cancelled);
        }
        let is_spent = self.remaining().is_some_and(|left| left.as_millis() == 0);
        is_spent.then_some(StopReason::Budget)
    }

    /// Waits until the group has a [`CallGroup::stop_reason`]. The running calls under the group then stop by
    /// themselves.
    pub async fn wait_for_stop(&self) -> StopReason {
        let recorder = &self.live_session.recorder;
        loop {
            if let Some(why) = self.stop_reason().or(recorder.check().err().map(|_| StopReason::Cancelled)) {
                return why;
            }
            recorder.call_changed(self.index, self.remaining().map(|left| recorder.now().steady + left)).await;
        }
    }

    /// Records how the group ended, and in one sentence why. The running calls under the group are cancelled.
    pub fn end(&self, how: GroupOutcome, why: &str) -> Result<(), journal::Error> {
        groups::conclude(&self.live_session.recorder, self.index, how, why)
    }
}

impl Drop for CallGroup {
    fn drop(&mut self) {
        _ = self.end(GroupOutcome::Canceled, CUT_SHORT);
    }
}
