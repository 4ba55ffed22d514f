//! The parent of a harness's calls: one budget for all of them, and one place to cancel them.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use serde_json::value::to_raw_value;

use super::{Error, LiveSession, Recorder, Runtime};
use crate::engine::{Approval, CallId, Contract, Digest, Goal, GroupOutcome, Rules, RunRequest, StopReason};
use crate::journal::{self, Arguments, CallOnly, Event, GroupEnd, Intent, Resume};
use crate::session::CallLocator;

pub struct NewGroup {
    /// One of [`journal::scope`].
    pub method: &'static str,
    pub name: String,
    /// An object that says what it was asked to do.
    pub arguments: Value,
    pub budget: Option<Duration>,
    /// The scope that it is part of, whose budget does not bind it.
    pub parent: Option<CallId>,
}

/// One that is dropped before its [`Scope::end`] was cancelled.
pub struct CallGroup {
    pub live_session: Rc<LiveSession>,
    pub handle: CallLocator,
    index: usize,
}

impl Runtime {
    /// Begins a scope in this process's own session.
    pub fn open_group(&self, new: NewGroup) -> Result<CallGroup, Error> {
        let owner = self.own_session()?;
        let (recorder, call) = (&owner.recorder, owner.recorder.new_id());
        let json = to_raw_value(&new.arguments).expect("a value can be serialised");
        let rules = Arc::new(Rules { contract: Some(Contract::Read), budget: new.budget, ..Rules::default() });
        let (number, _) = recorder.record_intent(Intent {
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
        Ok(CallGroup { live_session: owner, handle, index: number })
    }
}

impl CallGroup {
    pub fn id(&self) -> CallId {
        self.handle.call
    }

    /// What is left of its budget, if it has one. Waiting for a person costs none.
    pub fn remaining(&self) -> Option<Duration> {
        self.live_session.recorder.remaining_budget(self.index)
    }

    /// Why nothing more is to be begun under it: `Cancelled` or `Budget`.
    pub fn stop_reason(&self) -> Option<StopReason> {
        match self.live_session.recorder.is_cancelled(self.index) {
            true => Some(StopReason::Cancelled),
            false => self.remaining().filter(|left| left.as_millis() == 0).map(|_| StopReason::Budget),
        }
    }

    /// Waits until it has a [`Scope::halt`]. What is out under it then stops by itself.
    pub async fn wait_for_stop(&self) -> StopReason {
        let recorder = &self.live_session.recorder;
        loop {
            if let Some(why) = self.stop_reason().or(recorder.check().err().map(|_| StopReason::Cancelled)) {
                return why;
            }
            recorder.changed(self.remaining().map(|left| recorder.now().steady + left)).await;
        }
    }

    /// Records how it ended, and in one sentence why. Whatever is still out under it is cancelled.
    pub fn end(&self, how: GroupOutcome, why: &str) -> Result<(), journal::Error> {
        self.live_session.recorder.conclude_group(self.index, how, why)
    }
}

impl Drop for CallGroup {
    fn drop(&mut self) {
        _ = self.end(GroupOutcome::Canceled, CUT_SHORT);
    }
}

pub(super) const CUT_SHORT: &str = "It was cut short, which undoes nothing.";

impl Recorder {
    pub(super) fn remaining_budget(&self, scope: usize) -> Option<Duration> {
        self.call(scope).run_budget(self.now().steady).map(|budget| budget.remaining)
    }

    pub(super) fn is_cancelled(&self, scope: usize) -> bool {
        self.call(scope).is_halting() || !self.call(scope).has_active_run()
    }

    /// Cancels every call under a scope that the engine is working on, and lets every paused result go.
    pub(super) fn cancel_descendants(&self, scope: usize) -> Result<(), journal::Error> {
        let under = self.session().state.descendants(scope);
        for number in under {
            let (call, request) = (self.call(number).id, self.call(number).request);
            if self.call(number).has_active_run() && !self.call(number).is_halting() {
                self.record(Event::Cancel(CallOnly { call }))?;
            } else if self.call(number).paused().is_some() {
                self.record(Event::Resume(Resume { call, request, arguments: None, result: None }))?;
            }
        }
        Ok(())
    }

    pub(super) fn conclude_group(&self, scope: usize, how: GroupOutcome, why: &str) -> Result<(), journal::Error> {
        if !self.call(scope).has_active_run() {
            return Ok(());
        }
        self.cancel_descendants(scope)?;
        let call = self.call(scope).id;
        self.record(Event::Conclude(GroupEnd { call, how, text: why.into() })).map(drop)
    }
}
