//! An A2A peer that starts a task for each message, behind a network that misbehaves.

use std::time::Duration;

use fastrand::Rng;

use crate::engine::sim::peer::{pick, random_duration};
use crate::engine::{Cause, Outcome, Retryability, TaskPhase, Time};

const NEVER: Time = Time(i64::MAX);

pub struct Job {
    pub phase: TaskPhase,
    /// Something on the way repeated the message, and this is the second task for it.
    pub is_duplicate: bool,
    pub is_forgotten: bool,
    /// The caller has its id.
    pub is_known: bool,
    listed: Time,
    /// The attempts whose streams report on it.
    streams: Vec<usize>,
}

#[derive(Clone, Copy)]
enum Answer {
    Task,
    Bare,
    Error,
    Silence,
}

enum Event {
    Arrive {
        attempt: usize,
        answer: Answer,
    },
    Change(usize, TaskPhase),
    Chunk {
        job: usize,
        more: u8,
    },
    /// It restarts, and its tasks were only in memory.
    Forget,
    Deliver(usize, Arrival),
}

/// What reaches the caller on an attempt's connection.
pub enum Arrival {
    End(Outcome),
    Opening(usize, TaskPhase),
    Update(usize, Option<TaskPhase>),
}

pub struct A2aPeer {
    rng: Rng,
    pub jobs: Vec<Job>,
    /// The messages that it acted on and answered with no task.
    pub bare: u32,
    /// It is out of reach from the first of these times to the second.
    pub outage: (Time, Time),
    pub has_list: bool,
    /// The declared limit on how soon after a connection ends its task is listed, which it keeps to.
    settle: Option<Duration>,
    honours_key: bool,
    events: Vec<(Time, Event)>,
    closed: Vec<usize>,
}

pub fn random_cause(rng: &mut Rng) -> Box<Cause> {
    let again = if rng.u8(..8) == 0 {
        Retryability::Never
    } else {
        Retryability::After(random_duration(rng, Duration::from_millis(600)))
    };
    Cause::new("there was trouble", again)
}

impl A2aPeer {
    pub fn new(mut rng: Rng, settle: Option<Duration>, honours_key: bool) -> A2aPeer {
        let has_list = rng.u8(..8) > 0;
        let outage = (NEVER, NEVER);
        let jobs = Vec::new();
        let events = Vec::new();
        let closed = Vec::new();
        A2aPeer { rng, jobs, bare: 0, outage, has_list, settle, honours_key, events, closed }
    }

    pub fn runs(&self) -> u32 {
        self.jobs.len() as u32 + self.bare
    }

    pub fn duplicates(&self) -> u32 {
        self.jobs.iter().filter(|job| job.is_duplicate).count() as u32
    }

    pub fn is_expecting(&self) -> bool {
        self.events.iter().any(|(_, event)| matches!(event, Event::Arrive { .. }))
    }

    pub fn is_reachable(&self, now: Time) -> bool {
        !(self.outage.0..self.outage.1).contains(&now)
    }

    pub fn list(&self, now: Time) -> Vec<usize> {
        (0..self.jobs.len()).filter(|job| self.jobs[*job].listed <= now && !self.jobs[*job].is_forgotten).collect()
    }

    fn delay(&mut self, millis: &[u64]) -> Duration {
        let most = Duration::from_millis(pick(&mut self.rng, millis));
        random_duration(&mut self.rng, most) + Duration::from_micros(1)
    }

    /// Half of `settle` is for the way there, and half for the list to catch up.
    fn lag(&mut self) -> Duration {
        self.delay(&[5, 300, 6_000]).min(self.settle.map_or(Duration::MAX, |settle| settle / 2))
    }

    pub fn receive(&mut self, attempt: usize, now: Time) {
        let cause = random_cause(&mut self.rng);
        let (answer, end) = match self.rng.u8(..16) {
            0.. if !self.is_reachable(now) => (None, Some(Outcome::NotSent(cause))),
            0..=4 => (Some(Answer::Task), None),
            5 => (Some(Answer::Bare), None),
            6 => (Some(Answer::Error), None),
            7 => (None, Some(pick(&mut self.rng, &[Outcome::Refused, Outcome::Failure])(cause))),
            8..=9 => (None, self.rng.bool().then_some(Outcome::Lost(cause))),
            10..=12 => (Some(Answer::Silence), Some(pick(&mut self.rng, &[Outcome::Lost, Outcome::Unclear])(cause))),
            _ => (Some(Answer::Silence), None),
        };
        let arrives = now + self.lag();
        let ends = now + self.delay(&[5, 300, 6_000]);
        self.events.extend(answer.map(|answer| (arrives, Event::Arrive { attempt, answer })));
        self.events.extend(end.map(|outcome| (ends, Event::Deliver(attempt, Arrival::End(outcome)))));
    }

    fn arrive(&mut self, attempt: usize, answer: Answer, now: Time) {
        let is_replayed = self.honours_key && self.runs() > 0;
        let job = match (is_replayed, answer) {
            (true, _) => (self.bare == 0).then_some(0),
            (false, Answer::Bare) => {
                self.bare += 1;
                None
            }
            (false, _) => Some(self.start(now, false)),
        };
        if job.is_some() && !self.honours_key && self.rng.u8(..8) == 0 {
            self.start(now, true);
        }
        let arrival = match (answer, job) {
            (Answer::Silence, _) => return,
            (Answer::Error, _) => Arrival::End(Outcome::Failure(Cause::permanent("the agent raised an error"))),
            (_, None) => Arrival::End(Outcome::Success),
            (_, Some(job)) => {
                if self.rng.bool() {
                    self.jobs[job].streams.push(attempt);
                }
                Arrival::Opening(job, self.jobs[job].phase)
            }
        };
        self.deliver(attempt, arrival, now);
    }

    fn start(&mut self, now: Time, is_duplicate: bool) -> usize {
        let job = self.jobs.len();
        let phase = TaskPhase::Working;
        let listed = if self.settle.is_none() && self.rng.u8(..8) == 0 { NEVER } else { now + self.lag() };
        self.jobs.push(Job { phase, is_duplicate, is_forgotten: false, is_known: false, listed, streams: Vec::new() });
        let rests = now + self.delay(&[50, 3_000, 20_000, 300_000]);
        let endings = [
            TaskPhase::InputRequired,
            TaskPhase::AuthRequired,
            TaskPhase::Failed,
            TaskPhase::Rejected,
            TaskPhase::Canceled,
        ];
        let ending = if self.rng.bool() { TaskPhase::Completed } else { pick(&mut self.rng, &endings) };
        self.events.push((rests, Event::Change(job, ending)));
        if self.rng.u8(..6) == 0 {
            self.events.push((now + Duration::from_millis(150), Event::Chunk { job, more: 100 }));
        }
        if self.rng.u8(..8) == 0 {
            let at = now + self.delay(&[3_000, 20_000]);
            self.events.push((at, Event::Forget));
        }
        job
    }

    /// Queues something behind whatever is already on its way over that connection.
    fn deliver(&mut self, attempt: usize, arrival: Arrival, now: Time) {
        let ahead = self.events.iter().filter(|(_, event)| matches!(event, Event::Deliver(on, _) if *on == attempt));
        let ahead = ahead.map(|(at, _)| *at + Duration::from_micros(1)).max();
        let delays: &[u64] = if matches!(arrival, Arrival::Update(_, None)) { &[5] } else { &[5, 5, 100, 6_000] };
        let at = (now + self.delay(delays)).max(ahead.unwrap_or(now));
        self.events.push((at, Event::Deliver(attempt, arrival)));
    }

    fn publish(&mut self, job: usize, phase: Option<TaskPhase>, now: Time) {
        for attempt in self.jobs[job].streams.clone() {
            self.deliver(attempt, Arrival::Update(job, phase), now);
        }
    }

    fn change(&mut self, job: usize, phase: TaskPhase, now: Time) {
        if self.jobs[job].phase.is_open() && !self.jobs[job].is_forgotten {
            self.jobs[job].phase = phase;
            self.publish(job, Some(phase), now);
        }
    }

    /// Takes a request to cancel an open task. It may be slow to stop, and may end in another way first.
    pub fn cancel(&mut self, job: usize, now: Time) {
        if self.rng.bool() {
            return self.change(job, TaskPhase::Canceled, now);
        }
        let at = now + self.delay(&[500, 6_000]);
        let ending = if self.rng.u8(..4) == 0 { TaskPhase::Completed } else { TaskPhase::Canceled };
        self.events.push((at, Event::Change(job, ending)));
    }

    /// Nothing more reaches the caller from this attempt. The work goes on.
    pub fn close(&mut self, attempt: usize) {
        self.closed.push(attempt);
    }

    pub fn next_event(&self) -> Option<Time> {
        self.events.iter().map(|(at, _)| *at).min()
    }

    /// Lets the event that is due `now` happen, and returns what reaches the caller.
    pub fn advance(&mut self, now: Time) -> Option<(usize, Arrival)> {
        let due = self.events.iter().position(|(at, _)| *at <= now)?;
        match self.events.remove(due).1 {
            Event::Arrive { attempt, answer } => self.arrive(attempt, answer, now),
            Event::Change(job, phase) => self.change(job, phase, now),
            Event::Chunk { job, more } => {
                let state = &self.jobs[job];
                let has_listener = state.streams.iter().any(|attempt| !self.closed.contains(attempt));
                if more > 0 && has_listener && state.phase == TaskPhase::Working && !state.is_forgotten {
                    self.publish(job, None, now);
                    self.events.push((now + Duration::from_millis(150), Event::Chunk { job, more: more - 1 }));
                }
            }
            Event::Forget => {
                for job in &mut self.jobs {
                    job.is_forgotten = self.settle.is_none() || job.is_known;
                }
            }
            Event::Deliver(attempt, arrival) => return (!self.closed.contains(&attempt)).then_some((attempt, arrival)),
        }
        None
    }
}
