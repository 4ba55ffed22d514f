//! Clients, guards, an operator and a peer, which take turns in a random order.
//!
//! The matcher, the engine and the index's SQL are the real ones. What `tap::guard` and the runtime do around them is
//! done here without I/O, on a fake clock. `INDOUBT_SCHEDULES` sets how many seeds run, and `INDOUBT_SEED` runs one and
//! prints its transcript.
//!
//! | File | Job |
//! | --- | --- |
//! | `tool` | The tool's rules and arguments |
//! | `client` | Clients that give up, cancel, reword and restart |
//! | `process` | The guards' processes, and the copies of calls that they hold |
//! | `index` | The index of writes, in memory |
//! | `matching` | A request, until it has a call or is turned away |
//! | `serving` | A request that has a call, until its client has a response |
//! | `driver` | The engine's commands, the peer and the operator |
//! | `invariants` | The checks after each step |
//! | `duplicates` | The only reasons for which a write may run twice |
//! | `coverage` | The situations that a full run has to reach |

mod client;
mod coverage;
mod driver;
mod duplicates;
mod index;
mod invariants;
mod matching;
mod process;
mod serving;
mod tool;

use std::time::Duration;

use fastrand::Rng;
use rusqlite::Connection;

use crate::engine::Time;
use crate::engine::decide::Command;
use crate::engine::guard::GuardCommand;
use crate::engine::sim::peer::{pick, random_duration};
use crate::engine::sim::{Coverage, explore};
use client::{Client, Intent};
use driver::Write;
use index::Index;
use matching::Request;
use process::{CallCopy, Guard};
use tool::Tool;

const SCHEDULES: u64 = 2_000;
const MAX_TURNS: u32 = 20_000;

#[test]
fn no_schedule_doubles_or_swallows_a_clients_write() {
    let database = index::open();
    explore(SCHEDULES, |seed, is_verbose| World::new(seed, is_verbose, &database).run(), coverage::REQUIRED);
}

/// Everything in one schedule. Its parts refer to each other by their positions in these lists.
struct World<'a> {
    rng: Rng,
    is_verbose: bool,
    /// The wall clock, which the clients and the peer go by.
    now: Time,
    tool: Tool,
    clients: Vec<Client>,
    intents: Vec<Intent>,
    requests: Vec<Request>,
    guards: Vec<Guard>,
    copies: Vec<CallCopy>,
    writes: Vec<Write>,
    index: Index<'a>,
    coverage: Coverage,
}

enum Turn {
    Peer { write: usize },
    Operator { copy: usize },
    Client { intent: usize },
    LateCancellation { request: usize },
    Match { request: usize },
    Serve { request: usize, command: GuardCommand },
    Engine { copy: usize, command: Command },
    LookupDone { copy: usize },
    Exit { guard: usize },
}

impl<'a> World<'a> {
    fn new(seed: u64, is_verbose: bool, database: &'a Connection) -> World<'a> {
        let mut rng = Rng::with_seed(seed);
        let tool = Tool::random(&mut rng);
        World {
            clients: Client::random_group(&mut rng, &tool),
            rng,
            is_verbose,
            now: Time(0),
            tool,
            intents: Vec::new(),
            requests: Vec::new(),
            guards: Vec::new(),
            copies: Vec::new(),
            writes: Vec::new(),
            index: Index::empty(database),
            coverage: Coverage::new(),
        }
    }

    fn run(mut self) -> Coverage {
        self.log(format_args!("{:?}", self.tool));
        for client in 0..self.clients.len() {
            self.log(format_args!("client {client}: {:?}", self.clients[client]));
            self.add_intent(client);
        }
        for _ in 0..MAX_TURNS {
            let Some((at, turn)) = self.next_turn() else {
                self.check_end();
                return self.coverage;
            };
            // A turn that has to wait is chosen again, as a command holds only for its moment.
            let is_early = at > self.now && matches!(turn, Turn::Serve { .. } | Turn::Engine { .. });
            self.now = self.now.max(at);
            if !is_early {
                self.take(turn);
                self.now = self.now + Duration::from_micros(1);
            }
        }
        panic!("the schedule never came to rest");
    }

    /// The turn that is due first. Of those that are due now, the peer's come first, and then any.
    fn next_turn(&mut self) -> Option<(Time, Turn)> {
        let mut turns = Vec::new();
        for (write, Write { peer, .. }) in self.writes.iter().enumerate() {
            match peer.next_event() {
                Some(at) if at <= self.now => return Some((at, Turn::Peer { write })),
                at => turns.extend(at.map(|at| (at, Turn::Peer { write }))),
            }
        }
        for (copy, CallCopy { operator_due, .. }) in self.copies.iter().enumerate() {
            turns.extend(operator_due.map(|at| (at, Turn::Operator { copy })));
            turns.extend(self.engine_turn(copy));
        }
        for (request, Request { cancellation_due, .. }) in self.requests.iter().enumerate() {
            turns.extend(cancellation_due.map(|at| (at, Turn::LateCancellation { request })));
            turns.extend(self.request_turn(request));
        }
        for (intent, Intent { due, .. }) in self.intents.iter().enumerate() {
            turns.extend(due.map(|at| (at, Turn::Client { intent })));
        }
        for (guard, Guard { exit_due, .. }) in self.guards.iter().enumerate() {
            turns.extend(exit_due.map(|at| (at, Turn::Exit { guard })));
        }
        turns.into_iter().min_by_key(|(at, _)| (self.now.max(*at), self.rng.u32(..)))
    }

    /// Takes a turn, unless an accident comes first.
    fn take(&mut self, turn: Turn) {
        match (self.rng.u16(..240), turn) {
            (_, Turn::Peer { write }) => self.advance_peer(write),
            (0..=2, _) => self.crash_any_guard(),
            (3..=5, _) => self.interrupt_any_client(),
            (6, _) => self.rebuild_index(),
            (_, Turn::Operator { copy }) => self.operate(copy),
            (_, Turn::Client { intent }) => self.act(intent),
            (_, Turn::LateCancellation { request }) => self.cancel_late(request),
            (_, Turn::Match { request }) => self.match_request(request),
            (_, Turn::Serve { request, command }) => self.serve(request, command),
            (_, Turn::Engine { copy, command }) => self.execute(copy, command),
            (_, Turn::LookupDone { copy }) => self.finish_lookup(copy),
            (_, Turn::Exit { guard }) => self.exit(guard),
        }
    }

    fn one_in(&mut self, cases: u8) -> bool {
        self.rng.u8(..cases) == 0
    }

    /// A time from now until one of these many milliseconds later.
    fn within(&mut self, choices_ms: &[u64]) -> Time {
        let most = Duration::from_millis(pick(&mut self.rng, choices_ms));
        self.now + random_duration(&mut self.rng, most)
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
