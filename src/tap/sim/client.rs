//! A client that gives up, retries and restarts, and that also repeats writes on purpose.

use std::time::Duration;

use fastrand::Rng;

use super::World;
use crate::engine::guard::GuardResponse;
use crate::engine::sim::peer::{pick, random_duration};
use crate::engine::{Digest, Time};

const MAX_REQUESTS: u8 = 4;
const A: Digest = Digest([0xa; 16]);
const B: Digest = Digest([0xb; 16]);

#[derive(Debug)]
pub struct Client {
    /// It may begin a write while it still waits for another.
    pub is_parallel: bool,
    intent_count: usize,
}

/// One write that the client means to happen once, however often it asks.
pub struct Intent {
    pub fingerprint: Digest,
    /// When it next asks or gives up waiting, unless it is over.
    pub due: Option<Time>,
    /// The request that it is waiting for.
    pub awaited: Option<usize>,
    /// The writes that it asked for, and that may have run on its behalf.
    pub writes: Vec<usize>,
    requests_sent: u8,
    /// Whether one of its requests ended with no outcome.
    is_unsure: bool,
}

impl Client {
    pub fn new(rng: &mut Rng) -> Client {
        Client { is_parallel: rng.u8(..4) == 0, intent_count: rng.usize(1..=4) }
    }
}

impl World {
    /// The client plans its next write, if it has any left.
    pub(super) fn add_intent(&mut self) {
        if self.intents.len() < self.client.intent_count {
            let fingerprint = pick(&mut self.rng, &[A, A, B]);
            let due = Some(self.later());
            self.intents.push(Intent {
                fingerprint,
                due,
                awaited: None,
                writes: Vec::new(),
                requests_sent: 0,
                is_unsure: false,
            });
        }
    }

    pub(super) fn act(&mut self, intent: usize) {
        let Some(request) = self.intents[intent].awaited else { return self.send_request(intent) };
        // Only a wait longer than `client_timeout` ends silently: that is what the user declared.
        let is_long = Some(self.now.since(self.requests[request].at)) > self.rules.client_timeout;
        match self.rng.u8(..8) {
            0 => self.crash(),
            1 => self.hang_up(),
            2..=5 if is_long => {
                self.log(format_args!("intent {intent} gives up silently"));
                self.cover("gave up silently", true);
                self.miss(intent);
            }
            _ => self.cancel(intent),
        }
    }

    fn send_request(&mut self, index: usize) {
        self.log(format_args!("intent {index} asks for {:X}", self.intents[index].fingerprint.0[0]));
        let request = self.arrive(index);
        let max_wait = self.rules.client_timeout.unwrap() * pick(&mut self.rng, &[1, 3, 3]);
        let intent = &mut self.intents[index];
        intent.awaited = Some(request);
        intent.due = Some(self.now + random_duration(&mut self.rng, max_wait));
        intent.requests_sent += 1;
        if !intent.writes.contains(&self.requests[request].write) {
            intent.writes.push(self.requests[request].write);
        }
        if self.client.is_parallel && self.rng.bool() {
            self.add_intent();
        }
    }

    /// The client cancels whatever it is waiting for, however far that has come.
    pub(super) fn interrupt(&mut self) {
        if let Some(intent) = self.intents.iter().position(|intent| intent.awaited.is_some()) {
            self.cancel(intent);
        }
    }

    fn cancel(&mut self, intent: usize) {
        let aborts = self.rng.u8(..3) == 0;
        self.leave(self.intents[intent].awaited.unwrap(), aborts);
        self.miss(intent);
    }

    /// The client restarts, and comes back to the same guard.
    fn hang_up(&mut self) {
        for request in 0..self.requests.len() {
            if self.requests[request].is_open {
                self.leave(request, false);
            }
        }
        self.miss_all();
    }

    pub(super) fn miss_all(&mut self) {
        for intent in 0..self.intents.len() {
            if self.intents[intent].awaited.is_some() {
                self.miss(intent);
            }
        }
    }

    /// A request ended with no outcome, and the client usually tries again.
    fn miss(&mut self, intent: usize) {
        self.intents[intent].is_unsure = true;
        let again = self.rng.u8(..4) > 0;
        self.retry_or_finish(intent, again);
    }

    /// An answer reaches the client's side.
    pub(super) fn answer(&mut self, request: usize, response: GuardResponse) {
        let intent = self.requests[request].intent;
        let write = self.requests[request].write;
        if self.intents[intent].awaited != Some(request) {
            return;
        }
        self.log(format_args!("intent {intent} hears {response:?}"));
        self.check_received(request, response);
        match response {
            GuardResponse::Own | GuardResponse::HandedOver => self.retry_or_finish(intent, false),
            GuardResponse::AlreadyRan if self.intents[intent].is_unsure => self.retry_or_finish(intent, false),
            GuardResponse::Unknown => self.miss(intent),
            GuardResponse::AlreadyRan | GuardResponse::NotRun => {
                self.intents[intent].writes.retain(|other| *other != write);
                let again = response == GuardResponse::AlreadyRan || self.rng.bool();
                self.retry_or_finish(intent, again);
            }
        }
    }

    /// The client cancels a request whose answer is already on its way, and never reads that.
    pub(super) fn cancel_across_answer(&mut self, request: usize) {
        let intent = self.requests[request].intent;
        if self.intents[intent].awaited == Some(request) {
            self.cover("cancel crossed the answer", true);
            self.cancel(intent);
        }
    }

    fn retry_or_finish(&mut self, intent: usize, again: bool) {
        let due = (again && self.intents[intent].requests_sent < MAX_REQUESTS).then(|| self.later());
        self.intents[intent].awaited = None;
        self.intents[intent].due = due;
        if due.is_none() {
            self.add_intent();
        }
    }

    fn later(&mut self) -> Time {
        let most = Duration::from_micros(pick(&mut self.rng, &[3, 500_000, 3_000_000, 20_000_000, 2_000_000_000]));
        self.now + random_duration(&mut self.rng, most)
    }
}
