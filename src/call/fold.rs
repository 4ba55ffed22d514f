//! A call, as the fold of its facts.

use std::sync::Arc;
use std::time::Duration;

use super::evidence::{Sighting, Word};
use super::{
    Approval, Attempt, Body, CallId, Cause, Claims, Contract, Digest, Fact, Goal, Key, Leave, Look, Moment, Order,
    Outcome, Purpose, Reply, Rules, Source, Stop, Time,
};

/// The most notes kept on one call. The frames that caused the rest are still in the recording.
const MAX_NOTES: usize = 16;

/// What is called, and where. Calls to the same tool share one.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Subject {
    pub peer: Box<str>,
    /// Tells apart peers that share a name.
    pub identity: Digest,
    pub method: Box<str>,
    pub name: Box<str>,
    /// False for the handshakes and lists that only make work possible.
    pub is_work: bool,
}

impl Subject {
    /// Its name, or its method where it has no name.
    pub fn title(&self) -> &str {
        if self.name.is_empty() { &self.method } else { &self.name }
    }
}

/// One intended action.
#[derive(Clone, Debug)]
pub struct Call {
    pub id: CallId,
    pub parent: Option<CallId>,
    pub subject: Arc<Subject>,
    pub key: Option<Key>,
    pub arguments: Body,
    /// Equal for calls that ask the same peer for the same thing.
    pub request: Digest,
    pub opened: Moment,
    pub rules: Arc<Rules>,
    pub claims: Claims,
    pub attempts: Vec<Attempt>,
    /// An equal call came shortly before it.
    pub is_repeat: bool,
    /// The engine's latest stint on it. A call that was only observed has none.
    pub drive: Option<Box<Drive>>,
    /// Most calls meet no trouble, and so pay one pointer for all of this.
    rest: Option<Box<Rest>>,
}

#[derive(Clone, Debug, Default)]
struct Rest {
    sightings: Vec<Sighting>,
    words: Vec<Word>,
    notes: Vec<String>,
    approved: Option<Time>,
}

/// The engine's work on one order.
#[derive(Clone, Debug)]
pub struct Drive {
    pub goal: Goal,
    pub started: Time,
    pub held_since: Option<Time>,
    /// The time spent waiting for a person in holds that have ended. The budget does not pay for it.
    waited: Duration,
    pub stopped: Option<(Time, Stop)>,
    pub denial: Option<String>,
    pub(super) approval: Approval,
    pub(super) is_prepared: bool,
    /// A stop that the operator has asked for.
    pub(super) halt: Option<Stop>,
    pub(super) first_attempt: usize,
    pub(super) first_sighting: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub total: Duration,
    pub remaining: Duration,
}

impl Drive {
    /// The time spent waiting for a person.
    pub fn waited(&self, now: Time) -> Duration {
        self.waited + self.held_since.map_or(Duration::ZERO, |since| now.since(since))
    }

    fn release(&mut self, at: Time) {
        self.waited = self.waited(at);
        self.held_since = None;
    }
}

impl Call {
    pub fn new(id: CallId, subject: Arc<Subject>, arguments: Body, request: Digest, opened: Moment) -> Call {
        Call {
            id,
            parent: None,
            subject,
            key: None,
            arguments,
            request,
            opened,
            rules: Arc::default(),
            claims: Claims::default(),
            attempts: Vec::new(),
            is_repeat: false,
            drive: None,
            rest: None,
        }
    }

    /// Folds in one fact. A fact that does not fit is ignored, since recordings come from outside.
    pub fn apply(&mut self, moment: Moment, fact: Fact) {
        let at = moment.steady;
        match fact {
            Fact::Ordered(order) => self.order(at, order),
            Fact::Prepared { claims, arguments } => {
                self.claims = claims;
                self.arguments = arguments.unwrap_or(self.arguments);
                self.steer(|drive| drive.is_prepared = true);
            }
            Fact::Held => self.steer(|drive| drive.held_since = Some(at)),
            Fact::Approved { edit } => {
                (self.arguments, self.request) = edit.unwrap_or((self.arguments, self.request));
                self.rest().approved = Some(at);
                self.steer(|drive| drive.release(at));
            }
            Fact::Denied { reason } => self.steer(|drive| {
                drive.release(at);
                (drive.halt, drive.denial) = (Some(Stop::Denied), reason);
            }),
            Fact::Sending => self.begin_attempt(moment),
            Fact::Progressed { attempt, fraction } => self.amend(attempt, |attempt| {
                attempt.last_sign = at.max(attempt.started.steady + Duration::from_micros(1));
                attempt.progress = fraction.or(attempt.progress);
            }),
            Fact::Concluded { attempt, outcome, answer } => {
                self.amend(attempt, |attempt| attempt.conclude(at, outcome, answer));
            }
            Fact::Left { attempt, why } => self.amend(attempt, |attempt| leave(attempt, at, why)),
            Fact::CancelRequested { attempt } => self.amend(attempt, |attempt| {
                leave(attempt, at, Leave::Cancel);
                attempt.cancel_requested.get_or_insert(at);
                attempt.cut.get_or_insert(at);
            }),
            Fact::Looked(look) => self.sight(at, look),
            Fact::Cancelled => {
                self.attempts.iter_mut().for_each(|attempt| attempt.dismissed = true);
                self.steer(|drive| {
                    drive.release(at);
                    drive.halt = Some(Stop::Cancelled);
                });
            }
            Fact::Resolved { ran } => {
                let word = Word { at, ran, attempts: self.attempts.len(), sightings: self.sightings().len() };
                self.rest().words.push(word);
            }
            Fact::Stopped(why) => self.stop(at, why),
            Fact::Noted(note) => {
                let notes = &mut self.rest().notes;
                if notes.len() < MAX_NOTES && !notes.contains(&note) {
                    notes.push(note);
                }
            }
            Fact::OwnerGone => {
                self.attempts.iter_mut().for_each(|attempt| leave(attempt, at, Leave::Crash));
                self.stop(at, Stop::Crashed);
            }
            Fact::Adopted => self.attempts.iter_mut().for_each(|attempt| _ = attempt.cut.get_or_insert(at)),
            Fact::Gap if self.is_driven() && self.awaited().is_none() => {
                self.begin_attempt(moment);
                let attempt = self.attempts.len() - 1;
                let outcome = Outcome::Lost(Cause::lasting("the recording is damaged at that point"));
                self.apply(moment, Fact::Concluded { attempt, outcome, answer: None });
            }
            Fact::Gap => {}
        }
    }

    fn order(&mut self, at: Time, order: Order) {
        // Once an attempt may have run, the key has to keep travelling the way it did.
        let is_prepared = self.runs().max > 0;
        self.rules = order.rules;
        self.drive = Some(Box::new(Drive {
            goal: order.goal,
            started: at,
            held_since: None,
            waited: Duration::ZERO,
            stopped: None,
            denial: None,
            approval: order.approval,
            is_prepared,
            halt: None,
            first_attempt: self.attempts.len(),
            first_sighting: self.sightings().len(),
        }));
    }

    fn begin_attempt(&mut self, at: Moment) {
        let budget_left = self.budget(at.steady).map(|budget| budget.remaining);
        // Nearly every call has one attempt, and a vector would make room for four.
        self.attempts.reserve_exact(1);
        self.attempts.push(Attempt::new(at, budget_left));
    }

    fn sight(&mut self, answered: Time, look: Look) {
        let unique = self.rules.verify.as_ref().is_some_and(|proof| proof.unique);
        let baseline = self.baseline(look.lookup).filter(|_| !unique);
        let since = baseline.map(|baseline| baseline.asked);
        let counted = self.attempts.iter().filter(|a| !a.is_void() && Some(a.started.steady) >= since);
        let reading = look.read(unique, baseline.and_then(|b| b.look.count()), counted.count() as u32);
        let asked = answered - Duration::from_micros(look.took_us);
        let sighting = Sighting { look, asked, answered, reading, since, settle: self.rules.settle };
        self.rest().sightings.push(sighting);
    }

    fn stop(&mut self, at: Time, why: Stop) {
        self.steer(|drive| {
            drive.release(at);
            drive.stopped = Some((at, why));
        });
    }

    fn steer(&mut self, change: impl FnOnce(&mut Drive)) {
        if let Some(drive) = self.drive.as_deref_mut().filter(|drive| drive.stopped.is_none()) {
            change(drive);
        }
    }

    fn amend(&mut self, attempt: usize, change: impl FnOnce(&mut Attempt)) {
        if let Some(attempt) = self.attempts.get_mut(attempt) {
            change(attempt);
        }
    }

    fn rest(&mut self) -> &mut Rest {
        self.rest.get_or_insert_default()
    }

    pub fn sightings(&self) -> &[Sighting] {
        self.rest.as_ref().map_or(&[], |rest| &rest.sightings)
    }

    pub fn words(&self) -> &[Word] {
        self.rest.as_ref().map_or(&[], |rest| &rest.words)
    }

    pub fn notes(&self) -> &[String] {
        self.rest.as_ref().map_or(&[], |rest| &rest.notes)
    }

    pub fn approved(&self) -> Option<Time> {
        self.rest.as_ref()?.approved
    }

    /// The latest baseline that was taken of `lookup`.
    pub fn baseline(&self, lookup: Digest) -> Option<&Sighting> {
        self.sightings().iter().rfind(|sighting| {
            let look = &sighting.look;
            look.purpose == Purpose::Baseline && look.lookup == lookup && look.count().is_some()
        })
    }

    pub fn contract(&self) -> (Contract, Source) {
        self.rules.contract(self.claims)
    }

    pub fn is_write(&self) -> bool {
        self.subject.is_work && self.rules.is_write(self.claims)
    }

    pub fn is_driven(&self) -> bool {
        self.drive.as_ref().is_some_and(|drive| drive.stopped.is_none())
    }

    /// Whether anyone is waiting for it.
    pub fn is_active(&self) -> bool {
        self.is_driven() || self.awaited().is_some()
    }

    /// Whether the operator has asked the engine to stop, and it has yet to.
    pub fn is_halting(&self) -> bool {
        self.is_driven() && self.drive.as_ref().is_some_and(|drive| drive.halt.is_some())
    }

    pub fn stopped(&self) -> Option<Stop> {
        self.drive.as_ref()?.stopped.map(|(_, why)| why)
    }

    /// The number of the attempt that someone is waiting for.
    pub fn awaited(&self) -> Option<usize> {
        self.attempts.iter().rposition(Attempt::is_awaited)
    }

    /// The budget of the latest order. It stands still once the engine has stopped.
    pub fn budget(&self, now: Time) -> Option<Budget> {
        let (drive, total) = self.drive.as_ref().zip(self.rules.budget)?;
        let now = drive.stopped.map_or(now, |(at, _)| at);
        let spent = now.since(drive.started).saturating_sub(drive.waited(now));
        Some(Budget { total, remaining: total.saturating_sub(spent) })
    }

    /// The time from the first attempt's start to the end of the last one's wait.
    pub fn took(&self, now: Time) -> Option<Duration> {
        let (first, last) = self.attempts.first().zip(self.attempts.last())?;
        Some(last.end().map_or(now, |(at, _)| at).since(first.started.steady))
    }

    /// The answer that stands for the call: its first success, or else the latest thing said.
    pub fn answer(&self) -> Option<Reply> {
        let success = self.attempts.iter().find(|attempt| attempt.succeeded());
        success.or(self.attempts.last())?.answer
    }
}

fn leave(attempt: &mut Attempt, at: Time, why: Leave) {
    if attempt.is_awaited() {
        attempt.left = Some((at, why));
    }
}
