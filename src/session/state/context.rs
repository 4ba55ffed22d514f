//! The tables that every protocol shares, borrowed while one record is applied.

use std::collections::BTreeSet;

use super::calls::CallTable;
use super::changes::ChangeLog;
use super::damage::MAX_MESSAGES;
use super::eviction::Eviction;
use super::groups::WaitingCalls;
use super::hints::HintHistory;
use super::ids::IdGenerator;
use super::inherited::InheritedCalls;
use super::methods;
use super::peers::PeerFinding;
use super::peers::Peers;
use super::records::RecordIndex;
use super::retries::RetryIndex;
use super::rewind::History;
use super::tap_rules::TapRuleSet;
use super::tasks::TaskRegistry;
use crate::engine::retry::HangUp;
use crate::engine::{Call, CallEvent, CallId, CallIndex, Caller, Callers, Digest, Moment, Time};
use crate::journal::Frame;
use crate::protocol::jsonrpc::AttemptRef;

/// Events reach a call only through [`Context::emit`] or [`Context::apply_to_call`], which keep the tables in step.
pub(super) struct Context<'a> {
    /// The moment of the record.
    pub now: Moment,
    pub is_tap: bool,
    pub is_guard: bool,
    /// When and how the tap's client closed its end.
    pub hang_up: Option<(Time, HangUp)>,
    pub calls: &'a mut CallTable,
    pub changes: &'a mut ChangeLog,
    pub active: &'a mut BTreeSet<CallIndex>,
    pub records: &'a mut RecordIndex,
    pub peers: &'a mut Peers,
    pub warnings: &'a mut Vec<String>,
    pub findings: &'a mut Vec<PeerFinding>,
    pub hints: &'a mut HintHistory,
    pub ids: &'a mut IdGenerator,
    pub inherited: &'a mut InheritedCalls,
    pub retries: &'a mut RetryIndex,
    pub tap_rules: &'a TapRuleSet,
    pub tasks: &'a mut TaskRegistry,
    pub waiting: &'a mut WaitingCalls,
    pub history: Option<&'a mut History>,
    pub eviction: Option<&'a mut Eviction>,
}

impl Context<'_> {
    /// Adds a call that begins at this record, and returns its index.
    pub fn begin_call(&mut self, id: CallId, peer: Digest, method: &str, name: &str) -> CallIndex {
        let target = self.calls.shared_target(self.peers, peer, method, name);
        let index = self.calls.push(Call::new(id, target, self.records.latest(), Digest::default(), self.now));
        self.records.begin_span();
        // The call has no rules yet, so it may be a write.
        self.changes.add(index, true, self.records.len());
        if methods::lists_tools(method) {
            self.peers.add_list_call(peer, index);
        }
        if let Some(eviction) = &mut self.eviction {
            eviction.evict_next(self.calls, self.now.steady);
        }
        index
    }

    /// The call that a frame names, if it is one of this session's.
    pub fn call_of(&self, frame: &Frame<'_>) -> Option<CallIndex> {
        self.calls.index_of(frame.call?)
    }

    /// Applies an event to a call, and attributes the record to that call.
    pub fn emit(&mut self, call: CallIndex, event: CallEvent) {
        self.records.attribute(call);
        self.apply_to_call(call, event);
    }

    /// Like [`Context::emit`], for a call that may be unknown or evicted.
    pub fn emit_by_id(&mut self, id: CallId, event: CallEvent) {
        if let Some(call) = self.calls.index_of(id) {
            self.emit(call, event);
        } else if let Some(eviction) = &mut self.eviction {
            eviction.saw_unknown_call();
        }
    }

    /// Emits an event that begins an attempt, and returns that attempt.
    pub fn begin_attempt(&mut self, call: CallIndex, event: CallEvent) -> AttemptRef {
        self.emit(call, event);
        AttemptRef { call, attempt: self.calls[call].attempts.len() - 1 }
    }

    pub fn apply_to_active(&mut self, event: &CallEvent) {
        for call in self.active.clone() {
            self.apply_to_call(call, event.clone());
        }
    }

    /// Applies an event to a call that the record is not mainly about.
    pub fn apply_to_call(&mut self, index: CallIndex, event: CallEvent) {
        if let Some(end) = self.tasks.take_due_end(index, &event, self.now.steady) {
            self.apply_to_call(index, event);
            self.apply_to_call(index, end);
            return;
        }
        let call = &mut self.calls[index];
        if let Some(history) = &mut self.history {
            history.before_event(index, call, &event);
        }
        if let Some(eviction) = &mut self.eviction {
            eviction.before_event(call);
        }
        call.apply(self.now, event);
        if let Some(history) = &mut self.history {
            history.after_event(index, call);
        }
        if call.is_in_progress() {
            self.active.insert(index);
        } else {
            self.active.remove(&index);
        }
        let is_step = call.is_step;
        let is_write = call.is_write();
        self.calls.mark_changed(index);
        self.changes.add(index, is_write, self.records.len());
        if is_step && let Some((group, event)) = self.waiting.update(self.calls, index) {
            self.apply_to_call(group, event);
        }
    }

    /// Makes a call a candidate for retries of this request.
    pub fn add_retry_candidate(&mut self, call: CallIndex, request: Digest) {
        self.retries.add_candidate(self.calls, call, request, self.now.steady);
    }

    /// Whether a call's requests would go to a guard, and not straight to the peer.
    pub fn is_guarded(&self, call: CallIndex) -> bool {
        self.is_guard && self.calls[call].is_write()
    }

    pub fn sender_of(&self, peer: Digest, frame: &Frame<'_>) -> Callers {
        self.callers_on(peer, frame.http.as_ref().and_then(|http| http.caller.as_ref()))
    }

    /// The callers of a new call: the one that was recorded, or else the caller of every call to this peer.
    pub fn callers_on(&self, peer: Digest, recorded: Option<&Caller>) -> Callers {
        match recorded {
            Some(caller) => self.calls.shared_callers(caller),
            None => self.peers.find(peer).map(|peer| peer.callers.clone()).unwrap_or_default(),
        }
    }

    pub fn warn(&mut self, peer: Digest, text: &str) {
        add_once(self.warnings, format!("{}: {text}", self.peers.name_of(peer)));
    }

    pub fn add_finding(&mut self, peer: Digest, text: &str) {
        add_once(self.findings, PeerFinding { peer: self.peers.name_of(peer).into(), text: text.into() });
    }

    /// Reports a protocol violation that is not in any call's own answer.
    pub fn report_violation(&mut self, peer: Digest, text: &str) {
        self.warn(peer, text);
        self.add_finding(peer, text);
    }
}

fn add_once<T: PartialEq>(messages: &mut Vec<T>, message: T) {
    if messages.len() < MAX_MESSAGES && !messages.contains(&message) {
        messages.push(message);
    }
}
