//! Carries out the engine's commands against the peer, as the runtime's call driver does, and plays the operator.

use std::time::Duration;

use super::process::CallCopy;
use super::tool::Arguments;
use super::{Turn, World};
use crate::engine::decide::{self, Command};
use crate::engine::sim::peer::{Arrival, Peer, random_duration};
use crate::engine::{
    AbandonReason, Approval, CallEvent, Digest, EffectCount, Goal, RecordRef, RunRequest, State, Time, VerifyPurpose,
    VerifyRun,
};

/// The truth about a call.
pub struct Write {
    pub arguments: Arguments,
    pub user: u8,
    pub latest_copy: usize,
    pub peer: Peer,
    /// The attempts of all its copies. The peer knows each by its position here.
    pub sends: Vec<Sent>,
    pub is_approved: bool,
    /// How many times it was sent again in doubt, because a challenged client insisted.
    pub resends: u32,
}

#[derive(Clone, Copy)]
pub struct Sent {
    pub at: Time,
    /// The request on whose behalf it went.
    pub request: usize,
    copy: usize,
    attempt: usize,
}

pub struct Lookup {
    purpose: VerifyPurpose,
    asked: Time,
    due: Time,
    count: u32,
}

impl World<'_> {
    pub(super) fn add_write(&mut self, request: usize) -> usize {
        let rules = &self.tool.rules;
        let mut peer = Peer::new(rules.retention.filter(|_| self.tool.claims.key_argument), rules.settle);
        // With no `settle`, an answered write is taken to show at once, and so conflicts with no other.
        if rules.settle.is_none() {
            peer.lag = Duration::ZERO;
        }
        self.writes.push(Write {
            arguments: self.requests[request].arguments,
            user: self.client_of(request).user,
            latest_copy: self.copies.len(),
            peer,
            sends: Vec::new(),
            is_approved: false,
            resends: 0,
        });
        self.writes.len() - 1
    }

    pub(super) fn request_run(&mut self, copy: usize, request: usize, goal: Goal) {
        let rules = self.client_of(request).rules.clone();
        self.record(copy, CallEvent::RunRequested(RunRequest { goal, approval: Approval::Ask, rules }));
    }

    /// What the engine would do next about a copy of a call, and when.
    pub(super) fn engine_turn(&self, copy: usize) -> Option<(Time, Turn)> {
        let CallCopy { guard, call, lookup, .. } = &self.copies[copy];
        let guard = &self.guards[*guard];
        if let Some(lookup) = lookup {
            return Some((lookup.due, Turn::LookupDone { copy }));
        }
        let command = decide::next(call, guard.moment(self.now))?;
        let Command::Wait { until } = command else { return Some((self.now, Turn::Engine { copy, command })) };
        let due = until? - guard.skew;
        assert!(due > self.now, "a wait that is over would spin");
        Some((due, Turn::Engine { copy, command }))
    }

    pub(super) fn execute(&mut self, copy: usize, command: Command) {
        match command {
            Command::Prepare => self.record(copy, CallEvent::Prepared { claims: self.tool.claims, arguments: None }),
            Command::Hold => {
                self.record(copy, CallEvent::Held);
                self.copies[copy].awaits_approval = true;
                self.schedule_operator(copy);
            }
            Command::Verify { purpose, budget } => {
                let most = budget.unwrap_or(Duration::MAX).min(Duration::from_secs(1));
                let due = self.now + random_duration(&mut self.rng, most);
                let count = self.count_effects(self.copies[copy].write);
                self.copies[copy].lookup = Some(Lookup { purpose, asked: self.now, due, count });
            }
            Command::Send { .. } => self.send(copy),
            Command::Abandon { attempt, why } => {
                self.record(copy, CallEvent::Abandoned { attempt, why });
                if why != AbandonReason::Kept {
                    self.cancel_attempt(copy, attempt);
                }
            }
            Command::Stop(why) => self.record(copy, CallEvent::Stopped(why)),
            Command::Task { .. } | Command::Reply { .. } | Command::Authorize | Command::Relist => {
                unreachable!("this peer has no tasks, questions, tokens or headers")
            }
            Command::Approve | Command::Wait { .. } => unreachable!("nothing is granted, and a wait is never due"),
        }
    }

    fn send(&mut self, copy: usize) {
        let request = self.check_send(copy);
        let CallCopy { write, guard, ref call, .. } = self.copies[copy];
        self.writes[write].sends.push(Sent { at: self.now, request, copy, attempt: call.attempts.len() });
        self.record(copy, CallEvent::Sending);
        if self.one_in(40) {
            self.cover("crash before sending", true);
            return self.crash(guard);
        }
        let Write { peer, sends, .. } = &mut self.writes[write];
        peer.receive(&mut self.rng, sends.len() - 1, self.now, self.now);
    }

    pub(super) fn cancel_attempt(&mut self, copy: usize, attempt: usize) {
        let Write { peer, sends, .. } = &mut self.writes[self.copies[copy].write];
        if let Some(send) = sends.iter().position(|sent| (sent.copy, sent.attempt) == (copy, attempt)) {
            peer.close_attempt(&mut self.rng, send, self.now);
        }
        self.record(copy, CallEvent::CancelRequested { attempt });
    }

    /// The guard that holds a copy is gone, and with it the connections of that copy's attempts.
    pub(super) fn disconnect_peer(&mut self, copy: usize) {
        let Write { peer, sends, .. } = &mut self.writes[self.copies[copy].write];
        for (send, _) in sends.iter().enumerate().filter(|(_, sent)| sent.copy == copy) {
            peer.disconnect_attempt(&mut self.rng, send, self.now);
        }
    }

    pub(super) fn advance_peer(&mut self, write: usize) {
        for arrival in self.writes[write].peer.advance(self.now) {
            let (Arrival::Progress(send) | Arrival::Reply(send, _)) = arrival;
            let Sent { copy, attempt, .. } = self.writes[write].sends[send];
            let event = match arrival {
                Arrival::Progress(_) => CallEvent::Progressed { attempt, fraction: None },
                Arrival::Reply(_, outcome) => {
                    self.writes[write].peer.close_attempt(&mut self.rng, send, self.now);
                    CallEvent::Concluded { attempt, answer: outcome.is_answer().then_some((RecordRef(0), 0)), outcome }
                }
            };
            self.record(copy, event);
        }
        self.check_runs(write);
    }

    /// The writes whose effects a lookup for this one sees besides its own.
    fn rival_writes(&self, write: usize) -> impl Iterator<Item = &Write> {
        let is_unique = self.tool.rules.verify.as_ref().is_some_and(|spec| spec.unique);
        let order = self.writes[write].arguments.order;
        let is_rival = move |(index, other): &(usize, &Write)| *index != write && other.arguments.order == order;
        self.writes.iter().enumerate().filter(is_rival).map(|(_, other)| other).filter(move |_| !is_unique)
    }

    fn count_effects(&self, write: usize) -> u32 {
        self.rival_writes(write).chain([&self.writes[write]]).map(|counted| counted.peer.visible(self.now)).sum()
    }

    pub(super) fn finish_lookup(&mut self, copy: usize) {
        let Lookup { purpose, asked, count, .. } = self.copies[copy].lookup.take().unwrap();
        let CallCopy { write, guard, .. } = self.copies[copy];
        // The peer may have done its counting at either end of the read.
        let finding = match self.rng.u8(..11) {
            0 => EffectCount::Failed("no answer".into()),
            1..=5 => EffectCount::Effects(count),
            _ => EffectCount::Effects(self.count_effects(write)),
        };
        let lookup = Digest::default();
        let baseline = self.copies[copy].call.baseline(lookup).filter(|_| purpose == VerifyPurpose::Check);
        let rival = baseline.map(|baseline| baseline.started - self.guards[guard].skew).and_then(|since| {
            let mut others = self.rival_writes(write).map(|other| &self.copies[other.latest_copy]);
            others
                .find(|other| other.call.may_show_after(since + self.guards[other.guard].skew))
                .map(|other| other.call.id)
        });
        self.cover("rival", rival.is_some());
        let took_us = self.now.since(asked).as_micros() as u64;
        self.record(copy, CallEvent::Verified(VerifyRun { purpose, by: None, lookup, took_us, finding, rival }));
    }

    /// Has the operator look at a call some time soon.
    pub(super) fn schedule_operator(&mut self, copy: usize) {
        self.copies[copy].operator_due = Some(self.within(&[1, 2_000, 20_000]));
    }

    /// The operator answers a hold, which may be over by now, or else truthfully settles a doubt.
    pub(super) fn operate(&mut self, copy: usize) {
        self.copies[copy].operator_due = None;
        let write = self.copies[copy].write;
        if self.latest_call(write).state() == State::InDoubt && !self.writes[write].peer.is_busy() {
            let ran = self.writes[write].peer.effects() > 0;
            self.record(self.writes[write].latest_copy, CallEvent::Resolved { ran });
        } else if std::mem::take(&mut self.copies[copy].awaits_approval) {
            if self.one_in(5) {
                return self.record(copy, CallEvent::Denied { reason: None });
            }
            self.writes[write].is_approved = true;
            let has_caller_left = self.open_requests(copy).next().is_none();
            self.cover("approved after its caller left", has_caller_left);
            self.record(copy, CallEvent::Approved { edit: None });
        }
    }
}
