//! The parent of a harness's calls: one budget for all of them, and one place to cancel them.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use serde_json::value::to_raw_value;

use super::{Desk, Error, Owner, Recorder};
use crate::engine::{Approval, CallId, Contract, Digest, Ending, Goal, Order, Rules, Stop};
use crate::journal::{self, About, Arguments, Conclude, Event, Intent, Resume};
use crate::session::Handle;

pub struct NewScope {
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
pub struct Scope {
    pub owner: Rc<Owner>,
    pub handle: Handle,
    number: usize,
}

impl Desk {
    /// Begins a scope in this process's own session.
    pub fn open_scope(&self, new: NewScope) -> Result<Scope, Error> {
        let owner = self.own()?;
        let (recorder, call) = (&owner.recorder, owner.recorder.new_id());
        let json = to_raw_value(&new.arguments).expect("a value can be serialised");
        let rules = Arc::new(Rules { contract: Some(Contract::Read), budget: new.budget, ..Rules::default() });
        let (number, _) = recorder.intend(Intent {
            call,
            parent: new.parent,
            peer: Digest::default(),
            method: new.method.into(),
            name: new.name,
            key: None,
            request: crate::util::json::digest(&new.arguments),
            arguments: Arguments { json: &json, key_at: Vec::new() },
            order: Order { goal: Goal::Complete, approval: Approval::NobodyToAsk, rules },
            traceparent: None,
            compensates: None,
            caller: None,
        })?;
        let handle = Handle { path: recorder.session().path().to_owned(), call };
        Ok(Scope { owner, handle, number })
    }
}

impl Scope {
    pub fn id(&self) -> CallId {
        self.handle.call
    }

    /// What is left of its budget, if it has one. Waiting for a person costs none.
    pub fn remaining(&self) -> Option<Duration> {
        self.owner.recorder.remaining(self.number)
    }

    /// Why nothing more is to be begun under it: `Cancelled` or `Budget`.
    pub fn halt(&self) -> Option<Stop> {
        match self.owner.recorder.is_cancelled(self.number) {
            true => Some(Stop::Cancelled),
            false => self.remaining().filter(|left| left.as_millis() == 0).map(|_| Stop::Budget),
        }
    }

    /// Waits until it has a [`Scope::halt`]. What is out under it then stops by itself.
    pub async fn halted(&self) -> Stop {
        let recorder = &self.owner.recorder;
        loop {
            if let Some(why) = self.halt().or(recorder.check().err().map(|_| Stop::Cancelled)) {
                return why;
            }
            recorder.changed(self.remaining().map(|left| recorder.now().steady + left)).await;
        }
    }

    /// Records how it ended, and in one sentence why. Whatever is still out under it is cancelled.
    pub fn end(&self, how: Ending, why: &str) -> Result<(), journal::Error> {
        self.owner.recorder.conclude(self.number, how, why)
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        _ = self.end(Ending::Canceled, CUT_SHORT);
    }
}

pub(super) const CUT_SHORT: &str = "It was cut short, which undoes nothing.";

impl Recorder {
    pub(super) fn remaining(&self, scope: usize) -> Option<Duration> {
        self.call(scope).own_budget(self.now().steady).map(|budget| budget.remaining)
    }

    pub(super) fn is_cancelled(&self, scope: usize) -> bool {
        self.call(scope).is_halting() || !self.call(scope).is_driven()
    }

    /// Cancels every call under a scope that the engine is working on, and lets every paused result go.
    pub(super) fn cancel_under(&self, scope: usize) -> Result<(), journal::Error> {
        let under = self.session().fold.descendants(scope);
        for number in under {
            let (call, request) = (self.call(number).id, self.call(number).request);
            if self.call(number).is_driven() && !self.call(number).is_halting() {
                self.record(Event::Cancel(About { call }))?;
            } else if self.call(number).paused().is_some() {
                self.record(Event::Resume(Resume { call, request, arguments: None, result: None }))?;
            }
        }
        Ok(())
    }

    pub(super) fn conclude(&self, scope: usize, how: Ending, why: &str) -> Result<(), journal::Error> {
        if !self.call(scope).is_driven() {
            return Ok(());
        }
        self.cancel_under(scope)?;
        let call = self.call(scope).id;
        self.record(Event::Conclude(Conclude { call, how, text: why.into() })).map(drop)
    }
}
