//! The part of the fold that ties each injected fault to the request that it struck.

use hashbrown::HashMap;

use super::SessionState;
use crate::engine::{
    CallEvent, Cause, Digest, FaultEffect, FaultEvent, FaultSite, Outcome, TaskUpdate, stopped_by_fault,
};
use crate::journal::{ActiveRule, Event, ExchangeId, Fault, FaultStep, FaultTarget, Frame, LinkId};
use crate::protocol::jsonrpc::{Message, texts_of};
use crate::protocol::mcp::{Id, ParsedRequest};

/// How many strikes may wait for their request's frame. More than one does only in a damaged recording.
const MAX_AIMED: usize = 16;

#[derive(Default)]
pub struct FaultTracker {
    /// The tap's rules, in order, with the strikes that each has left.
    pub rules: Vec<ActiveRule>,
    aimed: Vec<(FaultTarget, Blow)>,
    landed: HashMap<u64, Landed>,
    /// The strike that cut off each attempt's answer on HTTP, which the agent may yet get by resuming.
    resumable: HashMap<(usize, usize), u64>,
    /// For each request, the call that stands for it while no guard has seen it.
    unvisited: HashMap<Digest, usize>,
}

struct Blow {
    strike: u64,
    kind: String,
    harm: FaultEffect,
}

#[derive(Clone, Copy)]
struct Landed {
    call: usize,
    target: FaultSite,
    harm: FaultEffect,
    exchange: Option<(LinkId, ExchangeId)>,
}

/// Where a request that a fault stopped belongs.
pub(super) enum Stopped {
    /// It is an attempt of this call.
    Attempt(usize),
    /// It is part of this call, whose attempts are the guard's or wait for input.
    Aside(usize),
}

impl SessionState {
    /// Whether the agent has given up on the request that a strike is aimed at.
    pub fn client_left_faulted_request(&self, strike: u64) -> bool {
        let has_left = |it: &Landed| match it.target {
            FaultSite::Attempt(attempt) => {
                self.calls[it.call].attempts.get(attempt).is_some_and(|it| it.abandoned.is_some())
            }
            FaultSite::Visit(visit) => {
                self.calls[it.call].client_requests().get(visit).is_some_and(|it| it.left.is_some())
            }
            FaultSite::Aside => false,
        };
        self.is_client_disconnected || self.faults.landed.get(&strike).is_some_and(has_left)
    }

    /// Takes in a record if a fault has to do with it, and says whether it did.
    pub(super) fn overhear_fault(&mut self, event: &Event<'_>) -> bool {
        match event {
            Event::Faults(faults) => self.faults.rules.clone_from(&faults.rules),
            Event::Fault(fault) => self.take_step(fault),
            Event::Send(frame) | Event::Ask(frame) if !self.faults.aimed.is_empty() => {
                let Some(at) = self.faults.aimed.iter().position(|(aim, _)| is_aimed_at(aim, frame)) else {
                    return false;
                };
                match (event, self.faults.aimed.remove(at).1) {
                    (Event::Send(_), blow) => self.forwarded(event, frame, blow),
                    (_, blow) => self.stopped(frame, blow),
                }
            }
            Event::Recv(frame) if !self.faults.resumable.is_empty() => return self.resumed(frame).is_some(),
            _ => return false,
        }
        true
    }

    fn take_step(&mut self, Fault { strike, step }: &Fault) {
        let strike = *strike;
        let injected = match step.clone() {
            FaultStep::Struck { kind, harm, aim } => return self.aim(aim, Blow { strike, kind, harm }),
            FaultStep::Withheld => FaultEvent::Withheld { strike },
            FaultStep::Released => FaultEvent::Released { strike },
            FaultStep::Left => FaultEvent::Left { strike },
            FaultStep::Missed => FaultEvent::Missed { strike },
        };
        let Some(&Landed { call, target, harm, exchange }) = self.faults.landed.get(&strike) else { return };
        self.tell(call, CallEvent::Faulted(injected));
        let is_lost = matches!(step, FaultStep::Withheld) && harm != FaultEffect::Delay;
        match (step, target) {
            // To the guard, an answer that is lost is one that it could not deliver.
            (_, FaultSite::Visit(visit)) if is_lost || matches!(step, FaultStep::Left) => {
                self.tell(call, CallEvent::ClientLeft { request: visit, aborts: false });
            }
            (_, FaultSite::Attempt(attempt)) if is_lost && exchange.is_some() => {
                self.faults.resumable.insert((call, attempt), strike);
            }
            (FaultStep::Released | FaultStep::Missed, FaultSite::Attempt(attempt)) => {
                exchange.into_iter().for_each(|exchange| self.agents.decoder.set_muted(exchange, false));
                self.show_task(call, attempt);
            }
            _ => {}
        }
    }

    /// An attempt's answer has gone to the agent after all, and with it any task that it names.
    fn show_task(&mut self, number: usize, attempt: usize) {
        let call = &self.calls[number];
        let is_accepted = call.attempts.get(attempt).is_some_and(|it| it.result() == Some(&Outcome::Accepted));
        let task = call.tasks().iter().find(|task| task.attempt == Some(attempt)).or(call.task());
        if let Some(task) = task.filter(|_| is_accepted) {
            self.tell(number, CallEvent::Task(task.id.clone(), TaskUpdate::SeenByClient(true)));
        }
    }

    fn aim(&mut self, aim: Option<FaultTarget>, blow: Blow) {
        match aim {
            Some(FaultTarget::Visit { call, visit }) => {
                if let Some(call) = self.call_index(call) {
                    self.land(call, FaultSite::Visit(visit), blow, None);
                }
            }
            Some(aim) => {
                self.faults.aimed.insert(0, (aim, blow));
                self.faults.aimed.truncate(MAX_AIMED);
            }
            None => {}
        }
    }

    fn land(&mut self, call: usize, target: FaultSite, blow: Blow, exchange: Option<(LinkId, ExchangeId)>) {
        let Blow { strike, kind, harm } = blow;
        self.faults.landed.insert(strike, Landed { call, target, harm, exchange });
        self.tell(call, CallEvent::Faulted(FaultEvent::Struck { strike, kind, harm, target }));
    }

    /// A struck request has gone to the peer, and is an attempt like any other.
    fn forwarded(&mut self, event: &Event<'_>, frame: &Frame<'_>, blow: Blow) {
        if !self.overhear_agent(event) {
            self.decode(frame.link, |fold, link| fold.sent(link, frame, None));
        }
        let Some(call) = self.rows.last().and_then(|row| row.call()) else { return };
        let exchange = frame.exchange.map(|exchange| (frame.link, exchange));
        exchange.into_iter().for_each(|exchange| self.agents.decoder.set_muted(exchange, true));
        self.land(call, FaultSite::Attempt(self.calls[call].attempts.len().saturating_sub(1)), blow, exchange);
    }

    /// A struck request has gone no further than the tap.
    fn stopped(&mut self, frame: &Frame<'_>, blow: Blow) {
        let place = self.stopped_send(frame).or_else(|| {
            let text = texts_of(frame).0.into_iter().next()?;
            Some(self.stopped_request(frame, &ParsedRequest::new(Message::parse(&text).first()?)))
        });
        let call = match place {
            Some(Stopped::Attempt(call)) => call,
            Some(Stopped::Aside(call)) => return self.land(call, FaultSite::Aside, blow, None),
            None => return,
        };
        self.tell(call, CallEvent::Observed { budget: None });
        let (attempt, outcome) =
            (self.calls[call].attempts.len() - 1, Outcome::NotSent(Cause::transient(stopped_by_fault(&blow.kind))));
        self.tell(call, CallEvent::Concluded { attempt, outcome, answer: None });
        if !self.is_for_guard(call) {
            return self.land(call, FaultSite::Attempt(attempt), blow, None);
        }
        // No guard may take a retry for this call's, since another tap may hold one that really ran.
        self.withdraw(call);
        self.faults.unvisited.insert(self.calls[call].request, call);
        self.land(call, FaultSite::Aside, blow, None);
    }

    /// Whether a call's requests would go to a guard, and not straight to the peer.
    pub(super) fn is_for_guard(&self, call: usize) -> bool {
        self.is_guard && self.calls[call].is_write()
    }

    /// Where a stopped request belongs, unless it is to be linked as a forwarded one would be.
    pub(super) fn place_of_stopped(&self, request: Digest, earlier: Option<usize>) -> Option<Stopped> {
        let is_engines =
            |call: &usize| !self.calls[*call].client_requests().is_empty() || self.calls[*call].has_active_run();
        let unvisited = self.faults.unvisited.get(&request).copied().map(Stopped::Attempt);
        earlier.filter(is_engines).map(Stopped::Aside).or(unvisited)
    }

    /// A request has reached the guard at last, and its call takes over the story of those that did not.
    pub(super) fn take_over_stopped(&mut self, call: usize) {
        let Some(stopped) = self.faults.unvisited.remove(&self.calls[call].request) else { return };
        for fault in self.calls[stopped].faults().to_vec() {
            self.change(call, CallEvent::Faulted(fault.first_event()));
        }
        self.change(stopped, CallEvent::Moved);
    }

    /// An answer that a fault cut off has come again, on a stream that resumes its own.
    fn resumed(&mut self, frame: &Frame<'_>) -> Option<()> {
        let ticket = self.decoder(frame.link)?.answered_again(frame)?;
        let strike = self.faults.resumable.remove(&(ticket.call, ticket.attempt))?;
        self.tell(ticket.call, CallEvent::Faulted(FaultEvent::Released { strike }));
        Some(())
    }
}

fn is_aimed_at(aim: &FaultTarget, frame: &Frame<'_>) -> bool {
    let is_it = |message: &Message<'_>, id: &str| {
        message.method.is_some() && message.id.is_some_and(|own| Id::of(own).json() == id)
    };
    match aim {
        FaultTarget::Exchange(exchange) => frame.exchange == Some(*exchange),
        FaultTarget::Id(id) => texts_of(frame).0.iter().any(|text| Message::parse(text).iter().any(|it| is_it(it, id))),
        FaultTarget::Visit { .. } => false,
    }
}
