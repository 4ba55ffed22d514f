//! Ties each injected fault to the request that it was injected into.

use hashbrown::HashMap;

use super::call_list::CallList;
use super::context::Context;
use super::decoders::{Decoders, ExchangeKey, Relaying};
use super::observe::StoppedRequest;
use crate::engine::{
    CallEvent, CallIndex, Cause, FaultEffect, FaultEvent, FaultSite, Outcome, TaskUpdate, stopped_by_fault,
};
use crate::journal::{ActiveRule, Event, Fault, FaultStep, FaultTarget, Frame};
use crate::protocol::jsonrpc::{Message, texts_of};
use crate::protocol::mcp::Id;

/// How many injections may wait for their request's frame. More than one does only in a damaged recording.
const MAX_PENDING: usize = 16;

#[derive(Default)]
pub struct FaultTracker {
    /// The tap's rules, in order, with the injections that each has left.
    pub rules: Vec<ActiveRule>,
    /// The injections whose request has not been recorded yet, the latest first.
    pending: Vec<(FaultTarget, Injection)>,
    placed: HashMap<u64, Placement>,
    /// The injection that cut off each attempt's answer on HTTP, which the client may yet get by resuming.
    resumable: HashMap<(CallIndex, usize), u64>,
}

struct Injection {
    id: u64,
    kind: String,
    effect: FaultEffect,
}

/// The call that an injection affects, and how.
#[derive(Clone, Copy)]
struct Placement {
    call: CallIndex,
    site: FaultSite,
    effect: FaultEffect,
    exchange: Option<ExchangeKey>,
}

impl FaultTracker {
    pub(super) fn has_client_left(&self, calls: &CallList, injection: u64) -> bool {
        let Some(placement) = self.placed.get(&injection) else { return false };
        let call = &calls[placement.call];
        match placement.site {
            FaultSite::Attempt(index) => call.attempts.get(index).is_some_and(|attempt| attempt.abandoned.is_some()),
            FaultSite::Visit(index) => call.client_requests().get(index).is_some_and(|request| request.left.is_some()),
            FaultSite::Aside => false,
        }
    }

    /// Applies a record if it has to do with a fault, and returns whether it did.
    pub(super) fn try_apply(
        &mut self,
        context: &mut Context<'_>,
        decoders: &mut Decoders<'_>,
        event: &Event<'_>,
    ) -> bool {
        match event {
            Event::Faults(faults) => self.rules.clone_from(&faults.rules),
            Event::Fault(fault) => self.apply_step(context, decoders, fault),
            Event::Send(frame) => {
                let Some(injection) = self.take_pending(frame) else { return false };
                decoders.decode(context, event, None);
                self.place_forwarded(context, decoders, frame, injection);
            }
            Event::Ask(frame) => {
                let Some(injection) = self.take_pending(frame) else { return false };
                self.place_stopped(context, decoders, frame, injection);
            }
            Event::Recv(frame) => return self.try_resume(context, decoders, frame),
            _ => return false,
        }
        true
    }

    fn take_pending(&mut self, frame: &Frame<'_>) -> Option<Injection> {
        let position = self.pending.iter().position(|(target, _)| is_target(target, frame))?;
        Some(self.pending.remove(position).1)
    }

    fn apply_step(&mut self, context: &mut Context<'_>, decoders: &mut Decoders<'_>, fault: &Fault) {
        let Fault { strike, ref step } = *fault;
        let event = match step.clone() {
            FaultStep::Struck { kind, harm, aim } => {
                if let Some(target) = aim {
                    self.add(context, target, Injection { id: strike, kind, effect: harm });
                }
                return;
            }
            FaultStep::Withheld => FaultEvent::Withheld { strike },
            FaultStep::Released => FaultEvent::Released { strike },
            FaultStep::Left => FaultEvent::Left { strike },
            FaultStep::Missed => FaultEvent::Missed { strike },
        };
        let Some(&Placement { call, site, effect, exchange }) = self.placed.get(&strike) else { return };
        context.emit(call, CallEvent::Faulted(event));
        let is_lost = matches!(step, FaultStep::Withheld) && effect != FaultEffect::Delay;
        match site {
            FaultSite::Visit(request) => {
                // To the guard, an answer that is lost is one that it could not deliver.
                if is_lost || matches!(step, FaultStep::Left) {
                    context.emit(call, CallEvent::ClientLeft { request, aborts: false });
                }
            }
            FaultSite::Attempt(attempt) => {
                if is_lost && exchange.is_some() {
                    self.resumable.insert((call, attempt), strike);
                } else if matches!(step, FaultStep::Released | FaultStep::Missed) {
                    if let Some(exchange) = exchange {
                        decoders.set_relaying(exchange, Relaying::Relayed);
                    }
                    mark_task_seen(context, call, attempt);
                }
            }
            FaultSite::Aside => {}
        }
    }

    fn add(&mut self, context: &mut Context<'_>, target: FaultTarget, injection: Injection) {
        if let FaultTarget::Visit { call, visit } = target {
            if let Some(call) = context.calls.index_of(call) {
                self.place(context, call, FaultSite::Visit(visit), injection, None);
            }
        } else {
            self.pending.insert(0, (target, injection));
            self.pending.truncate(MAX_PENDING);
        }
    }

    fn place(
        &mut self,
        context: &mut Context<'_>,
        call: CallIndex,
        site: FaultSite,
        injection: Injection,
        exchange: Option<ExchangeKey>,
    ) {
        let Injection { id, kind, effect } = injection;
        self.placed.insert(id, Placement { call, site, effect, exchange });
        context.emit(call, CallEvent::Faulted(FaultEvent::Struck { strike: id, kind, harm: effect, target: site }));
    }

    /// The request has gone to the peer, and has just been decoded as an attempt like any other.
    fn place_forwarded(
        &mut self,
        context: &mut Context<'_>,
        decoders: &mut Decoders<'_>,
        frame: &Frame<'_>,
        injection: Injection,
    ) {
        let Some(call) = context.records.call_at(context.records.latest().0 as usize) else { return };
        let exchange = frame.exchange.map(|exchange| (frame.link, exchange));
        if let Some(exchange) = exchange {
            decoders.set_relaying(exchange, Relaying::Withheld);
        }
        let attempt = context.calls[call].attempts.len().saturating_sub(1);
        self.place(context, call, FaultSite::Attempt(attempt), injection, exchange);
    }

    /// The request has gone no further than the tap.
    fn place_stopped(
        &mut self,
        context: &mut Context<'_>,
        decoders: &mut Decoders<'_>,
        frame: &Frame<'_>,
        injection: Injection,
    ) {
        let call = match decoders.stopped_request(context, frame) {
            Some(StoppedRequest::Attempt(call)) => call,
            Some(StoppedRequest::Aside(call)) => return self.place(context, call, FaultSite::Aside, injection, None),
            None => return,
        };
        let attempt = context.begin_attempt(call, CallEvent::Observed { budget: None }).attempt;
        let outcome = Outcome::NotSent(Cause::transient(stopped_by_fault(&injection.kind)));
        context.emit(call, CallEvent::Concluded { attempt, outcome, answer: None });
        if !context.is_guarded(call) {
            return self.place(context, call, FaultSite::Attempt(attempt), injection, None);
        }
        // No guard may take a retry for this call's, since another tap may hold one that really ran.
        context.retries.remove_candidate(context.calls, call);
        context.retries.stopped_before_guard.insert(context.calls[call].request, call);
        self.place(context, call, FaultSite::Aside, injection, None);
    }

    /// Returns whether a frame is an answer that a fault cut off, come again on a resumed stream.
    fn try_resume(&mut self, context: &mut Context<'_>, decoders: &Decoders<'_>, frame: &Frame<'_>) -> bool {
        if self.resumable.is_empty() {
            return false;
        }
        let Some(answered) = decoders.answered_again(frame) else { return false };
        let Some(strike) = self.resumable.remove(&(answered.call, answered.attempt)) else { return false };
        context.emit(answered.call, CallEvent::Faulted(FaultEvent::Released { strike }));
        true
    }
}

/// An attempt's answer has gone to the client after all, and with it any task that it names.
fn mark_task_seen(context: &mut Context<'_>, index: CallIndex, attempt: usize) {
    let call = &context.calls[index];
    if call.attempts.get(attempt).and_then(|attempt| attempt.result()) != Some(&Outcome::Accepted) {
        return;
    }
    if let Some(task) = call.tasks().iter().find(|task| task.attempt == Some(attempt)).or(call.task()) {
        context.emit(index, CallEvent::Task(task.id.clone(), TaskUpdate::SeenByClient(true)));
    }
}

fn is_target(target: &FaultTarget, frame: &Frame<'_>) -> bool {
    match target {
        FaultTarget::Exchange(exchange) => frame.exchange == Some(*exchange),
        FaultTarget::Id(id) => {
            let has_id = |message: &Message<'_>| {
                message.method.is_some() && message.id.is_some_and(|own| Id::of(own).json() == id.as_str())
            };
            texts_of(frame).0.iter().any(|text| Message::parse(text).iter().any(has_id))
        }
        FaultTarget::Visit { .. } => false,
    }
}
