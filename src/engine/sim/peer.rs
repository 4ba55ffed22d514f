//! A peer that counts its effects, behind a network that misbehaves.

use std::time::Duration;

use fastrand::Rng;

use crate::engine::{Cause, Outcome, Retryability, Time};

pub fn random_duration(rng: &mut Rng, most: Duration) -> Duration {
    Duration::from_micros(rng.u64(..most.as_micros().max(1) as u64))
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A request that has left, and what will happen to it.
struct InFlight {
    attempt: usize,
    sent_wall: Time,
    /// When it takes effect, and how much later a lookup can see that.
    effect: Option<(Time, Duration)>,
    progress: Option<Time>,
    reply: Option<(Time, Outcome)>,
}

pub enum Arrival {
    Progress(usize),
    Reply(usize, Outcome),
}

pub struct Peer {
    /// How long it remembers the key, if it honours one.
    pub retention: Option<Duration>,
    /// The bound that the user declared, which it keeps to.
    pub settle: Option<Duration>,
    /// The longest that an effect takes to show in a lookup.
    pub lag: Duration,
    flights: Vec<InFlight>,
    /// For each effect of ours: when it shows, and when its request was sent by the wall clock.
    effects: Vec<(Time, Time)>,
}

impl Peer {
    pub fn new(retention: Option<Duration>, settle: Option<Duration>) -> Peer {
        let lag = settle.unwrap_or(Duration::from_secs(3)) / 2;
        Peer { retention, settle, lag, flights: Vec::new(), effects: Vec::new() }
    }

    pub fn effects(&self) -> u32 {
        self.effects.len() as u32
    }

    pub fn visible(&self, now: Time) -> u32 {
        self.effects.iter().filter(|(shows, _)| *shows <= now).count() as u32
    }

    /// Whether a request that was sent at this time on the wall clock, or later, took effect.
    pub fn has_run_since(&self, wall: Time) -> bool {
        self.effects.iter().any(|(_, sent)| *sent >= wall)
    }

    /// Whether the request that was sent at this time on the wall clock took effect.
    pub fn has_run_at(&self, wall: Time) -> bool {
        self.effects.iter().any(|(_, sent)| *sent == wall)
    }

    pub fn is_busy(&self) -> bool {
        self.flights.iter().any(|flight| flight.effect.is_some())
    }

    pub fn receive(&mut self, rng: &mut Rng, attempt: usize, now: Time, wall: Time) {
        let pace = Duration::from_millis([5, 300, 3_000, 20_000][rng.usize(..4)]);
        let done = now + random_duration(rng, pace);
        let lag = random_duration(rng, self.lag);
        let again = Retryability::After(random_duration(rng, Duration::from_secs(2)));
        let cause = Cause::new("trouble", if rng.u8(..8) == 0 { Retryability::Never } else { again });
        let (runs, reply) = match rng.u8(..12) {
            0..=2 => (true, Some(Outcome::Success)),
            3 => (false, Some(Outcome::Refused(cause))),
            4 => (false, Some(Outcome::NotSent(cause))),
            5 => (rng.bool(), Some(Outcome::Failure(cause))),
            6 => (rng.bool(), Some(Outcome::Unclear(cause))),
            7..=9 => (rng.bool(), Some(Outcome::Lost(cause))),
            _ => (rng.bool(), None),
        };
        // A broken connection or a gateway's error can come before the work is done.
        let may_be_early = matches!(reply, Some(Outcome::Lost(_) | Outcome::Unclear(_)));
        let replied = if may_be_early { now + random_duration(rng, pace) } else { done + random_duration(rng, pace) };
        self.flights.push(InFlight {
            attempt,
            sent_wall: wall,
            effect: runs.then_some((done, lag)),
            progress: (runs && rng.bool()).then(|| now + random_duration(rng, done.since(now))),
            reply: reply.map(|outcome| (replied, outcome)),
        });
    }

    /// The attempt was cancelled or lost its connection: its effect shows within `settle`, or never.
    pub fn close_attempt(&mut self, rng: &mut Rng, attempt: usize, now: Time) {
        let Some(settle) = self.settle else { return };
        for flight in self.flights.iter_mut().filter(|flight| flight.attempt == attempt) {
            let Some((_, lag)) = flight.effect.filter(|(at, lag)| *at + *lag >= now + settle) else { continue };
            flight.effect = rng.bool().then(|| (now + random_duration(rng, settle - lag), lag));
            flight.progress = None;
            if flight.effect.is_none() {
                flight.reply = None;
            }
        }
    }

    /// The caller's process is gone, and nothing more will reach it.
    pub fn disconnect(&mut self, rng: &mut Rng, now: Time) {
        for index in 0..self.flights.len() {
            self.disconnect_attempt(rng, self.flights[index].attempt, now);
        }
    }

    /// Nothing more about this attempt will reach its caller.
    pub fn disconnect_attempt(&mut self, rng: &mut Rng, attempt: usize, now: Time) {
        self.close_attempt(rng, attempt, now);
        for flight in self.flights.iter_mut().filter(|flight| flight.attempt == attempt) {
            flight.reply = None;
            flight.progress = None;
        }
    }

    pub fn next_event(&self) -> Option<Time> {
        let times = |flight: &InFlight| {
            [flight.effect.map(|(at, _)| at), flight.progress, flight.reply.as_ref().map(|(at, _)| *at)]
        };
        self.flights.iter().flat_map(times).flatten().min()
    }

    /// Lets everything happen that is due by `now`, and returns what reaches the caller.
    pub fn advance(&mut self, now: Time) -> Vec<Arrival> {
        let mut arrivals = Vec::new();
        for flight in &mut self.flights {
            if flight.progress.take_if(|at| *at <= now).is_some() {
                arrivals.push(Arrival::Progress(flight.attempt));
            }
            if let Some((at, lag)) = flight.effect.take_if(|(at, _)| *at <= now) {
                let is_known = |(_, sent): &(Time, Time)| {
                    let apart = flight.sent_wall.since(*sent).max(sent.since(flight.sent_wall));
                    self.retention.is_some_and(|retention| apart < retention)
                };
                if !self.effects.iter().any(is_known) {
                    self.effects.push((at + lag, flight.sent_wall));
                }
            }
            if let Some((_, outcome)) = flight.reply.take_if(|(at, _)| *at <= now) {
                arrivals.push(Arrival::Reply(flight.attempt, outcome));
            }
        }
        arrivals
    }
}
