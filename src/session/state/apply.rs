//! Applies one line of a recording to the session's state. Nothing here depends on a protocol.

use super::context::Context;
use super::decoders::{Decoded, Decoders, OwnerSignal};
use super::faults::FaultTracker;
use super::outline::CallPlace;
use super::tap_rules::TapRuleSet;
use super::{SessionState, decisions};
use crate::engine::CallEvent;
use crate::journal::{Entry, Event};
use crate::protocol::mcp::Preparsed;

impl SessionState {
    /// Applies one line, and returns the signals that are for the session's owner.
    pub(in crate::session) fn apply_record(
        &mut self,
        entry: Entry<'_>,
        preparsed: Option<&Preparsed<'_>>,
    ) -> Vec<OwnerSignal> {
        // A line torn by a crash is followed by nothing, or by the next owner's first record.
        let is_adoption = matches!(&entry, Entry::Record(_, record) if matches!(record.event, Event::Adopt(_)));
        if let Some(line) = self.damage.torn_line.take()
            && !is_adoption
            && !matches!(entry, Entry::Torn { .. })
        {
            self.skip_line(line, "it ends too soon");
        }
        match entry {
            Entry::Torn { line } => self.damage.torn_line = Some(line),
            Entry::Damaged { line, cause } => self.skip_line(line, &cause),
            Entry::Record(line, record) => {
                if is_adoption {
                    self.abandon();
                }
                self.records.push(line);
                self.clock.advance(&record);
                if let Some(history) = &mut self.history {
                    history.add_record(self.clock.latest());
                }
                let place = self.outline_record(&record.event);
                let signals = self.apply(record.event, preparsed);
                self.outline_call(place);
                self.page_out_if_due();
                return signals;
            }
        }
        Vec::new()
    }

    /// The owner is gone, and so is everyone who was waiting.
    pub(in crate::session) fn abandon(&mut self) {
        // An agent's session has no owner between two hooks, and its calls go on.
        let keeps_links = self.agent.is_some();
        let (mut context, mut decoders, _) = self.split();
        for call in context.active.clone() {
            decoders.run_ended(&mut context, call);
        }
        context.apply_to_active(&CallEvent::OwnerGone);
        if !keeps_links {
            context.peers.forget_links();
            decoders.owner_gone();
        }
    }

    /// Adds a message to the outline. For an agent's call, returns its place, to be added once the call is known.
    fn outline_record(&mut self, event: &Event<'_>) -> Option<CallPlace> {
        match event {
            // A reader that evicts or pages calls shows no conversation.
            _ if self.eviction.is_some() || self.page_file.is_some() => {}
            Event::Message(message) => self.outline.add_message(self.records.latest(), message),
            Event::Observed(call) if self.agent.is_some() || self.outline.has_messages() => {
                let (source_id, parent) = (call.source_id.clone(), call.parent.clone());
                return Some(CallPlace { thread: call.thread.clone(), source_id, parent });
            }
            _ => {}
        }
        None
    }

    fn outline_call(&mut self, place: Option<CallPlace>) {
        let record = self.records.latest();
        if let Some(place) = place
            && let Some(call) = self.records.call_at(record.0 as usize)
        {
            self.outline.add_call(record, place, call, self.calls[call].attempts.len().saturating_sub(1));
        }
    }

    fn skip_line(&mut self, line: u64, cause: &str) {
        self.damage.add(line, cause);
        let (mut context, ..) = self.split();
        context.apply_to_active(&CallEvent::Gap);
    }

    fn apply(&mut self, event: Event<'_>, preparsed: Option<&Preparsed<'_>>) -> Vec<OwnerSignal> {
        match &event {
            Event::Adopt(_) => {
                self.is_adopted = true;
                self.refusals.announced = None;
            }
            Event::Refusal(refusal) => self.refusals.announced = Some(*refusal),
            Event::Ask(_) => self.refusals.add_frame(self.records.latest(), self.clock.latest()),
            Event::Hangup(hangup) => {
                self.is_client_disconnected = true;
                self.hang_up = Some((self.clock.latest().steady, hangup.how));
            }
            _ => {}
        }
        let (mut context, mut decoders, faults) = self.split();
        if faults.try_apply(&mut context, &mut decoders, &event) {
            return Vec::new();
        }
        if let Decoded::Claimed(signals) = decoders.decode(&mut context, &event, preparsed) {
            return signals;
        }
        match event {
            Event::Peer(record) => context.peers.add(record),
            Event::Open(open) => {
                context.peers.open_link(open.link, open.peer);
                decoders.link_opened(open.link);
            }
            Event::Close(close) => {
                decoders.link_closed(&mut context, close.link, &close.reason);
                context.peers.close_link(close.link, close.reason);
            }
            Event::Stop(stop) => {
                if let Some(call) = context.calls.index_of(stop.call) {
                    decoders.run_ended(&mut context, call);
                }
                context.emit_by_id(stop.call, CallEvent::Stopped(stop.why));
            }
            Event::Tap(tap) => {
                self.is_tap = true;
                self.is_guard = tap.guard;
                self.tap_rules = TapRuleSet::new(tap.rules);
            }
            Event::Agent(agent) => {
                self.agent.get_or_insert_default().update(*agent);
                if let Some(eviction) = &mut self.eviction {
                    eviction.keep_all();
                }
            }
            Event::Breakpoints(breakpoints) => self.breakpoints = breakpoints,
            other => decisions::apply(&mut context, other),
        }
        Vec::new()
    }

    /// Borrows the shared tables apart from the parts that change them.
    #[inline]
    fn split(&mut self) -> (Context<'_>, Decoders<'_>, &mut FaultTracker) {
        let context = Context {
            now: self.clock.latest(),
            is_tap: self.is_tap,
            is_guard: self.is_guard,
            hang_up: self.hang_up,
            calls: &mut self.calls,
            changes: &mut self.changes,
            active: &mut self.active,
            records: &mut self.records,
            peers: &mut self.peers,
            warnings: &mut self.warnings,
            findings: &mut self.findings,
            hints: &mut self.hints,
            ids: &mut self.ids,
            inherited: &mut self.inherited,
            retries: &mut self.retries,
            tap_rules: &self.tap_rules,
            tasks: &mut self.tasks,
            waiting: &mut self.waiting,
            history: self.history.as_deref_mut(),
            eviction: self.eviction.as_mut(),
        };
        // MCP is last, because it takes every frame that is offered to it.
        let decoders = Decoders([&mut self.conversations, &mut self.a2a, &mut self.mcp]);
        (context, decoders, &mut self.faults)
    }
}
