//! An agent that gives up, retries and restarts, and that also repeats writes on purpose.

use std::time::Duration;

use fastrand::Rng;

use super::World;
use crate::engine::guard::Telling;
use crate::engine::sim::peer::{pick, span};
use crate::engine::{Digest, Time};

const MAX_ASKS: u8 = 4;
const A: Digest = Digest([0xa; 16]);
const B: Digest = Digest([0xb; 16]);

#[derive(Debug)]
pub struct Agent {
    /// It may begin a write while it still waits for another.
    pub is_parallel: bool,
    wishes: usize,
}

/// One write that the agent means to happen once, however often it asks.
pub struct Wish {
    pub what: Digest,
    /// When it next asks or gives up waiting, unless it is over.
    pub due: Option<Time>,
    /// The request that it is waiting for.
    pub awaited: Option<usize>,
    /// The writes that it asked for, and that may have run on its behalf.
    pub writes: Vec<usize>,
    asks: u8,
    /// Whether one of its requests ended with no outcome.
    is_unsure: bool,
}

impl Agent {
    pub fn new(rng: &mut Rng) -> Agent {
        Agent { is_parallel: rng.u8(..4) == 0, wishes: rng.usize(1..=4) }
    }
}

impl World {
    /// The agent thinks of its next write, if it has any left.
    pub(super) fn wish(&mut self) {
        if self.wishes.len() < self.agent.wishes {
            let (what, due) = (pick(&mut self.rng, &[A, A, B]), Some(self.later()));
            self.wishes.push(Wish { what, due, awaited: None, writes: Vec::new(), asks: 0, is_unsure: false });
        }
    }

    pub(super) fn act(&mut self, wish: usize) {
        let Some(request) = self.wishes[wish].awaited else { return self.ask(wish) };
        // Only a wait longer than `client_timeout` ends silently: that is what the user declared.
        let is_long = Some(self.now.since(self.requests[request].at)) > self.rules.client_timeout;
        match self.rng.u8(..8) {
            0 => self.crash(),
            1 => self.hang_up(),
            2..=5 if is_long => {
                self.log(format_args!("wish {wish} gives up silently"));
                self.mark("gave up silently", true);
                self.miss(wish);
            }
            _ => self.cancel(wish),
        }
    }

    fn ask(&mut self, number: usize) {
        self.log(format_args!("wish {number} asks for {:X}", self.wishes[number].what.0[0]));
        let request = self.arrive(number);
        let patience = self.rules.client_timeout.unwrap() * pick(&mut self.rng, &[1, 3, 3]);
        let wish = &mut self.wishes[number];
        (wish.awaited, wish.due) = (Some(request), Some(self.now + span(&mut self.rng, patience)));
        wish.asks += 1;
        if !wish.writes.contains(&self.requests[request].write) {
            wish.writes.push(self.requests[request].write);
        }
        if self.agent.is_parallel && self.rng.bool() {
            self.wish();
        }
    }

    /// The agent cancels whatever it is waiting for, however far that has come.
    pub(super) fn interrupt(&mut self) {
        if let Some(wish) = self.wishes.iter().position(|wish| wish.awaited.is_some()) {
            self.cancel(wish);
        }
    }

    fn cancel(&mut self, wish: usize) {
        let aborts = self.rng.u8(..3) == 0;
        self.leave(self.wishes[wish].awaited.unwrap(), aborts);
        self.miss(wish);
    }

    /// The agent restarts, and comes back to the same guard.
    fn hang_up(&mut self) {
        for request in 0..self.requests.len() {
            if self.requests[request].is_open {
                self.leave(request, false);
            }
        }
        self.miss_all();
    }

    pub(super) fn miss_all(&mut self) {
        for wish in 0..self.wishes.len() {
            if self.wishes[wish].awaited.is_some() {
                self.miss(wish);
            }
        }
    }

    /// A request ended with no outcome, and the agent usually tries again.
    fn miss(&mut self, wish: usize) {
        self.wishes[wish].is_unsure = true;
        let again = self.rng.u8(..4) > 0;
        self.go_on(wish, again);
    }

    /// An answer reaches the agent's side.
    pub(super) fn answer(&mut self, request: usize, telling: Telling) {
        let (wish, write) = (self.requests[request].wish, self.requests[request].write);
        if self.wishes[wish].awaited != Some(request) {
            return;
        }
        self.log(format_args!("wish {wish} hears {telling:?}"));
        self.check_heard(request, telling);
        match telling {
            Telling::Own | Telling::HandedOver => self.go_on(wish, false),
            Telling::AlreadyRan if self.wishes[wish].is_unsure => self.go_on(wish, false),
            Telling::Unknown => self.miss(wish),
            Telling::AlreadyRan | Telling::NotRun => {
                self.wishes[wish].writes.retain(|it| *it != write);
                let again = telling == Telling::AlreadyRan || self.rng.bool();
                self.go_on(wish, again);
            }
        }
    }

    /// The agent cancels a request whose answer is already on its way, and never reads that.
    pub(super) fn cross(&mut self, request: usize) {
        let wish = self.requests[request].wish;
        if self.wishes[wish].awaited == Some(request) {
            self.mark("cancel crossed the answer", true);
            self.cancel(wish);
        }
    }

    fn go_on(&mut self, wish: usize, again: bool) {
        let due = (again && self.wishes[wish].asks < MAX_ASKS).then(|| self.later());
        (self.wishes[wish].awaited, self.wishes[wish].due) = (None, due);
        if due.is_none() {
            self.wish();
        }
    }

    fn later(&mut self) -> Time {
        let most = Duration::from_micros(pick(&mut self.rng, &[3, 500_000, 3_000_000, 20_000_000, 2_000_000_000]));
        self.now + span(&mut self.rng, most)
    }
}
