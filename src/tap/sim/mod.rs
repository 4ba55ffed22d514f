//! One schedule with a client, a guard, an operator and a peer, which take turns in a random order.

mod client;
mod invariants;
mod tap;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use crate::engine::sim::{Coverage, explore};
use crate::engine::sim::peer::{pick, random_duration};
use crate::engine::*;
use client::{Client, Intent};
use tap::{Request, Step, Write};

/// The situations that a full run has to reach.
pub const REQUIRED_COVERAGE: [&str; 20] = [
    "told: own",
    "told: handed over",
    "told: already ran",
    "told: unknown",
    "told: not run",
    "gave up silently",
    "cancel crossed the answer",
    "crash after answering",
    "crash before sending",
    "inherited",
    "inherited twice",
    "joined",
    "lapsed",
    "left during a hold",
    "approved after its caller left",
    "meant repeat ran",
    "meant repeat was warned",
    "warned after A, B, A",
    "sent alongside",
    "rival",
];
const MAX_TURNS: u32 = 20_000;

pub struct World {
    rng: Rng,
    is_verbose: bool,
    /// The wall clock, which the client and the peer go by.
    now: Time,
    /// How far the steady clock of the guard's present process is ahead of it.
    skew: Duration,
    rules: Arc<Rules>,
    claims: Claims,
    client: Client,
    intents: Vec<Intent>,
    requests: Vec<Request>,
    writes: Vec<Write>,
    coverage: Coverage,
}

enum Turn {
    Peer(usize),
    Operator(usize),
    Guard(Step),
    Client(usize),
}

impl World {
    pub fn new(seed: u64, is_verbose: bool) -> World {
        let mut rng = Rng::with_seed(seed);
        let mut limit =
            |choices: &[u64]| Some(Duration::from_millis(pick(&mut rng, choices))).filter(|limit| !limit.is_zero());
        let rules = Rules {
            budget: limit(&[0, 0, 400, 30_000]),
            timeout: limit(&[0, 0, 1_000, 10_000]),
            settle: limit(&[0, 50, 1_000]),
            retention: limit(&[300, 600_000]),
            client_timeout: limit(&[1_500, 8_000]),
            block_for: limit(&[5_000, 600_000]),
            approval_timeout: limit(&[3_000, 60_000]),
            contract: pick(
                &mut rng,
                &[None, Some(Contract::Unsafe), Some(Contract::Unsafe), Some(Contract::AtMostOnce)],
            ),
            approve: if rng.u8(..4) == 0 { ApprovalPolicy::Writes } else { ApprovalPolicy::Never },
            attempts: rng.u32(1..4),
            verify: rng.bool().then(|| VerifySpec { tool: "lookup".into(), unique: rng.bool(), finds_tasks: false }),
            is_callers_budget: rng.bool(),
            ..Rules::default()
        };
        let key_argument = rules.contract == Some(Contract::AtMostOnce) || rng.u8(..4) == 0;
        World {
            client: Client::new(&mut rng),
            rng,
            is_verbose,
            now: Time(0),
            skew: Duration::ZERO,
            rules: Arc::new(rules),
            claims: Claims { key_argument, ..Claims::default() },
            intents: Vec::new(),
            requests: Vec::new(),
            writes: Vec::new(),
            coverage: Coverage::new(),
        }
    }

    pub fn run(mut self) -> Coverage {
        self.log(format_args!("{:?}\n{:?}\n{:?}", self.rules, self.claims, self.client));
        self.add_intent();
        for _ in 0..MAX_TURNS {
            let Some((at, turn)) = self.next_turn() else {
                self.check_end();
                return self.coverage;
            };
            // A turn that has to wait is chosen again, as the engine's command holds only for its moment.
            if at > self.now && matches!(turn, Turn::Guard(_)) {
                self.now = at;
                continue;
            }
            self.now = self.now.max(at);
            match (self.rng.u8(..80), turn) {
                (_, Turn::Peer(write)) => self.advance_peer(write),
                (0, _) => self.crash(),
                (1, _) => self.interrupt(),
                (_, Turn::Operator(write)) => self.operate(write),
                (_, Turn::Guard(step)) => self.take_step(step),
                (_, Turn::Client(intent)) => self.act(intent),
            }
            self.now = self.now + Duration::from_micros(1);
        }
        panic!("the schedule never came to rest");
    }

    /// The turn that is due first. Of those that are due now, the peer's come first, and then any.
    fn next_turn(&mut self) -> Option<(Time, Turn)> {
        let mut turns = self.steps();
        for (index, write) in self.writes.iter().enumerate() {
            match write.peer.next_event() {
                Some(at) if at <= self.now => return Some((at, Turn::Peer(index))),
                at => turns.extend(at.map(|at| (at, Turn::Peer(index)))),
            }
            turns.extend(write.operator_due.map(|at| (at, Turn::Operator(index))));
        }
        turns.extend(
            self.intents.iter().enumerate().filter_map(|(index, intent)| Some((intent.due?, Turn::Client(index)))),
        );
        turns.into_iter().min_by_key(|(at, _)| (self.now.max(*at), self.rng.u32(..)))
    }

    /// Has the operator look at a write some time soon.
    fn schedule_operator(&mut self, write: usize) {
        let most = Duration::from_millis(pick(&mut self.rng, &[1, 2_000, 20_000]));
        self.writes[write].operator_due = Some(self.now + random_duration(&mut self.rng, most));
    }

    /// The operator answers a hold, which may be over by now, or else truthfully settles a doubt.
    fn operate(&mut self, index: usize) {
        let write = &mut self.writes[index];
        write.operator_due = None;
        if write.call.state() == State::InDoubt && !write.peer.is_busy() {
            let ran = write.peer.effects() > 0;
            self.record(index, CallEvent::Resolved { ran });
        } else if std::mem::take(&mut write.awaits_approval) {
            if self.rng.u8(..5) == 0 {
                return self.record(index, CallEvent::Denied { reason: None });
            }
            write.is_approved = true;
            self.cover("approved after its caller left", !self.is_asked_for(index));
            self.record(index, CallEvent::Approved { edit: None });
        }
    }

    fn cover(&mut self, situation: &'static str, is_reached: bool) {
        if is_reached {
            self.coverage.insert(situation);
        }
    }

    fn log(&self, line: std::fmt::Arguments<'_>) {
        if self.is_verbose {
            println!("{:>12}  {line}", self.now.0);
        }
    }
}

#[test]
fn no_schedule_doubles_or_swallows_a_clients_write() {
    explore(20_000, |seed, is_verbose| World::new(seed, is_verbose).run(), &REQUIRED_COVERAGE);
}
