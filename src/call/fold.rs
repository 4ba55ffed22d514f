//! A call, as the fold of its facts.

use std::num::NonZeroU64;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::evidence::{Sighting, Word};
use super::guard::Visit;
use super::task::MAX_TASKS;
use super::{
    Approval, Attempt, Body, CallId, Cause, Claims, Contract, Digest, Fact, Goal, Key, Leave, Look, Moment, News,
    Order, Outcome, Phase, Purpose, Reply, Rules, Source, Stop, Task, TaskId, Time,
};

/// The most notes kept on one call. The frames that caused the rest are still in the recording.
const MAX_NOTES: usize = 16;

static NO_RULES: LazyLock<Arc<Rules>> = LazyLock::new(Arc::default);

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyOrigin {
    /// It travels in every carrier that indoubt uses.
    #[default]
    Ours,
    /// A tapped agent sent it, in some carrier of its own choosing.
    Agents,
    /// It was made up to name a tapped call, and the peer never saw it.
    Derived,
}

/// What an imported trace lacks of a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Gaps {
    /// Its arguments, or some of them, so that it cannot be said to equal any other call.
    pub arguments: bool,
    pub times: bool,
    /// Whether the request that the agent asked for ever left.
    pub sending: bool,
    /// The frames. It has the caller's own account, in which the caller never gives up without a word.
    pub frames: bool,
}

/// One intended action.
#[derive(Clone, Debug)]
pub struct Call {
    pub id: CallId,
    pub parent: Option<CallId>,
    pub subject: Arc<Subject>,
    pub key: Option<Key>,
    pub key_origin: KeyOrigin,
    pub arguments: Body,
    /// Which of the messages in that body is its request, if they came as a batch.
    pub member: u16,
    /// Equal for calls that ask the same peer for the same thing.
    pub request: Digest,
    pub opened: Moment,
    pub rules: Arc<Rules>,
    pub claims: Claims,
    pub gaps: Gaps,
    pub attempts: Vec<Attempt>,
    /// An equal call came shortly before it.
    pub is_repeat: bool,
    /// How many times its story has been taken over from another session.
    pub generation: u16,
    /// Its story goes on in another session, and this is only the start of it.
    pub is_moved: bool,
    /// Part of the id of the distributed trace that it belongs to.
    pub trace: Option<NonZeroU64>,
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
    visits: Vec<Visit>,
    tasks: Vec<Task>,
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
    /// A stop that has been asked for, and how to leave an attempt that is out.
    pub(super) halt: Option<(Stop, Leave)>,
    /// When the operator first asked for that.
    pub(super) cancelled: Option<Time>,
    pub(super) first_attempt: usize,
    pub(super) first_sighting: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub total: Duration,
    pub remaining: Duration,
    /// It is only a guess at how long a tapped agent waits, and limits nothing.
    pub is_assumed: bool,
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
            rules: NO_RULES.clone(),
            claims: Claims::default(),
            gaps: Gaps::default(),
            attempts: Vec::new(),
            key_origin: KeyOrigin::Ours,
            is_repeat: false,
            member: 0,
            generation: 0,
            is_moved: false,
            trace: None,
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
                (drive.halt, drive.denial) = (Some((Stop::Denied, Leave::Cancel)), reason);
            }),
            Fact::Sending => self.begin_attempt(moment, self.own_budget(at).map(|budget| budget.remaining)),
            Fact::Observed { budget } => {
                self.attempts.iter_mut().for_each(|attempt| leave(attempt, at, Leave::Retry));
                self.begin_attempt(moment, budget);
            }
            Fact::Continued { attempt } => {
                self.amend(attempt, |attempt| attempt.reopen(at));
                // It now counts as the attempt of the order, and of the visit, that carried it on.
                self.steer(|drive| drive.first_attempt = drive.first_attempt.min(attempt));
                let visit = self.visits().len().saturating_sub(1);
                self.revisit(visit, |visit, _| visit.attempts.0 = visit.attempts.0.min(attempt));
                (0..visit).for_each(|earlier| self.revisit(earlier, |it, _| it.is_earlier_round = true));
            }
            Fact::Visited { may_pose } => {
                let visit = Visit::new(at, may_pose, self.attempts.len());
                self.rest().visits.push(visit);
            }
            Fact::OrderedFor { visit } => self.revisit(visit, |visit, _| visit.has_ordered = true),
            Fact::Departed { visit, aborts } => self.depart(at, visit, aborts),
            Fact::Told { visit, what } => self.revisit(visit, |visit, attempts| {
                (visit.told, visit.attempts.1) = (Some((at, what)), Some(attempts));
            }),
            Fact::Delivered { visit } => self.revisit(visit, |visit, _| visit.is_delivered = true),
            Fact::Moved => self.is_moved = true,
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
            Fact::Task(id, news) => self.hear(at, id, news),
            Fact::Looked(look) => self.sight(at, look),
            Fact::Cancelled => {
                self.attempts.iter_mut().for_each(|attempt| attempt.dismissed = true);
                self.steer(|drive| {
                    drive.release(at);
                    drive.halt = Some((Stop::Cancelled, Leave::Cancel));
                    drive.cancelled.get_or_insert(at);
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
                self.each_task(|task| task.is_seen &= !task.phase.is_open());
                self.stop(at, Stop::Crashed);
                let unserved: Vec<usize> =
                    (0..self.visits().len()).filter(|it| !self.visits()[*it].is_delivered).collect();
                for visit in unserved {
                    self.revisit(visit, |it, _| it.is_unconfirmed |= it.told.is_some() && it.left.is_none());
                    self.depart(at, visit, false);
                }
            }
            Fact::Adopted => self.attempts.iter_mut().for_each(|attempt| _ = attempt.cut.get_or_insert(at)),
            Fact::Gap if self.is_driven() && self.awaited().is_none() => {
                self.begin_attempt(moment, None);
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
        self.each_task(Task::reorder);
        if self.key_origin != KeyOrigin::Ours && self.rules.key_header {
            // Nothing says that the agent's attempts had the key in that header.
            Arc::make_mut(&mut self.rules).key_header = false;
        }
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
            cancelled: None,
            first_attempt: self.attempts.len(),
            first_sighting: self.sightings().len(),
        }));
    }

    fn depart(&mut self, at: Time, visit: usize, aborts: bool) {
        self.revisit(visit, |visit, attempts| {
            visit.left.get_or_insert(at);
            visit.attempts.1.get_or_insert(attempts);
        });
        if !self.visits().iter().any(Visit::is_open) {
            self.steer(|drive| {
                drive.release(at);
                drive.halt.get_or_insert((Stop::CallerLeft, if aborts { Leave::Quit } else { Leave::Kept }));
            });
        }
    }

    fn revisit(&mut self, visit: usize, change: impl FnOnce(&mut Visit, usize)) {
        let attempts = self.attempts.len();
        if let Some(visit) = self.rest.as_mut().and_then(|rest| rest.visits.get_mut(visit)) {
            change(visit, attempts);
        }
    }

    fn hear(&mut self, at: Time, id: TaskId, news: News) {
        let tasks = &mut self.rest().tasks;
        if matches!(news, News::Named { .. }) && tasks.len() < MAX_TASKS && tasks.iter().all(|task| task.id != id) {
            tasks.reserve_exact(1);
            tasks.push(Task::new(id.clone(), at));
        }
        if let Some(task) = tasks.iter_mut().find(|task| task.id == id) {
            task.take_in(at, news);
        }
    }

    fn each_task(&mut self, change: impl FnMut(&mut Task)) {
        self.rest.iter_mut().flat_map(|rest| &mut rest.tasks).for_each(change);
    }

    fn begin_attempt(&mut self, at: Moment, budget_left: Option<Duration>) {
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

    pub fn visits(&self) -> &[Visit] {
        self.rest.as_ref().map_or(&[], |rest| &rest.visits)
    }

    pub fn tasks(&self) -> &[Task] {
        self.rest.as_ref().map_or(&[], |rest| &rest.tasks)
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

    /// Its key, unless that only names it and the peer never saw it.
    pub fn sent_key(&self) -> Option<&Key> {
        self.key.as_ref().filter(|_| self.key_origin != KeyOrigin::Derived)
    }

    pub fn contract(&self) -> (Contract, Source) {
        self.rules.contract(self.claims)
    }

    pub fn is_write(&self) -> bool {
        self.subject.is_work && self.rules.is_write(self.claims)
    }

    /// Frees all that it holds, and leaves a shell that no list shows.
    pub fn forget(&mut self) {
        (self.key, self.attempts, self.drive, self.rest, self.is_moved) = (None, Vec::new(), None, None, true);
    }

    pub fn is_driven(&self) -> bool {
        self.drive.as_ref().is_some_and(|drive| drive.stopped.is_none())
    }

    /// Whether anyone is waiting for it.
    pub fn is_active(&self) -> bool {
        self.is_driven() || self.awaited().is_some() || self.visits().iter().any(Visit::is_open)
    }

    /// Whether the end of its process would change it.
    pub fn is_under_way(&self) -> bool {
        self.is_active()
            || self.is_watched()
            || self.visits().iter().any(|visit| visit.left.is_none() && !visit.is_delivered)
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

    /// When the budget of the latest order runs out, or ran out, unless a person is waited for after `now`.
    pub(super) fn budget_end(&self, now: Time) -> Option<Time> {
        let (drive, total) = self.drive.as_ref().zip(self.rules.budget)?;
        let free = if self.rules.is_callers_budget { Duration::ZERO } else { drive.waited(now) };
        Some(drive.started + total + free)
    }

    /// The budget of the latest order. It stands still once the engine has stopped.
    pub fn own_budget(&self, now: Time) -> Option<Budget> {
        let (drive, total) = self.drive.as_ref().zip(self.rules.budget)?;
        let now = drive.stopped.map_or(now, |(at, _)| at);
        Some(Budget { total, remaining: self.budget_end(now)?.since(now).min(total), is_assumed: false })
    }

    /// The budget to show: the engine's, or else what a tapped agent gave or is assumed to have.
    pub fn budget(&self, now: Time) -> Option<Budget> {
        self.own_budget(now).or_else(|| {
            let observed =
                self.attempts.last().map(|it| (it.started.steady, it.end().map(|(at, _)| at), it.budget_left));
            let (from, to, given) = self.visits().last().map(|it| (it.at, it.ended(), None)).or(observed)?;
            let total = given.or(self.rules.client_timeout)?;
            let remaining = total.saturating_sub(to.unwrap_or(now).since(from));
            Some(Budget { total, remaining, is_assumed: given.is_none() })
        })
    }

    /// The time from the first attempt's start to the end of the last one's wait, or of its task.
    pub fn took(&self, now: Time) -> Option<Duration> {
        let (first, last) = self.attempts.first().zip(self.attempts.last()).filter(|_| !self.gaps.times)?;
        let rested = self.task().and_then(|task| match task.phase {
            Phase::Working if self.is_active() || self.is_watched() => Some(now),
            Phase::Working => task.heard,
            _ => Some(task.since),
        });
        let ended = last.end().map_or(now, |(at, _)| at);
        Some(rested.map_or(ended, |rested| rested.max(ended)).since(first.started.steady))
    }

    /// The answer that stands for the call: its task's latest, its first success, or the latest thing said.
    pub fn answer(&self) -> Option<Reply> {
        if let Some(piece) = self.task().and_then(|task| task.pieces.last()) {
            return Some(piece.reply);
        }
        let success = self.attempts.iter().find(|attempt| attempt.succeeded());
        let sent = self.attempts.iter().rfind(|attempt| !matches!(attempt.result(), Some(Outcome::NotSent(_))));
        success.or(sent)?.answer
    }
}

fn leave(attempt: &mut Attempt, at: Time, why: Leave) {
    // A cancel that crosses the answer on its way means that the agent never saw that answer.
    if attempt.is_awaited() || (why == Leave::Quit && attempt.left.is_none() && attempt.answered_at().is_some()) {
        attempt.left = Some((at, why));
    }
}
