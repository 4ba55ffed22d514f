//! Tells an agent's retry from a new call, and decides what a retry gets.
//!
//! An agent sends no keys, so an equal request is a retry only if the agent never saw the earlier
//! outcome. Anything else is a new call: swallowing a write that was meant is as bad as doubling one.
//!
//! The guard sends nothing itself. A driver records a visit for each request, and calls [`next`]
//! until it says what to tell the agent. Whether anything is sent is left to the engine.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Attempt, Call, Goal, Key, KeyOrigin, Leave, Source, State, Stop, Task, Time};

/// An equal request that comes sooner than this was sent alongside, and not instead.
pub(super) const LEAST_PATIENCE: Duration = Duration::from_secs(1);
/// How long an outcome may pose as the answer to a retry.
const FRESH: Duration = Duration::from_secs(600);

/// Why an equal request would be a retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Absence {
    /// The agent cancelled, disconnected, or got an error that leaves doubt.
    Left,
    /// It may have given up without a word, as some clients do.
    MayHaveLeft,
}

/// What the guard tells the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Telling {
    /// The outcome of what this very request set going.
    Own,
    /// An earlier request's outcome, as if it were this one's.
    HandedOver,
    /// An error that carries an earlier request's outcome, since this one may have been meant anew.
    AlreadyRan,
    Unknown,
    NotRun,
}

/// One request from the agent for a guarded call.
#[derive(Clone, Debug)]
pub struct Visit {
    pub at: Time,
    /// When it reached the guard, which may have had to wait before it could tell what call it is for.
    pub asked: Time,
    /// Whether it surely stands in for an earlier request, with no other write in between.
    pub may_pose: bool,
    pub left: Option<Time>,
    pub told: Option<(Time, Telling)>,
    /// Whether the engine was given an order on its behalf.
    pub(super) has_ordered: bool,
    pub(super) is_delivered: bool,
    /// Its process ended between recording the answer and recording that it had gone out.
    pub(super) is_unconfirmed: bool,
    /// What it was told was a question, which a later visit has answered.
    pub(super) is_earlier_round: bool,
    /// How many attempts there were when it came, and when it was over.
    pub(super) attempts: (usize, Option<usize>),
}

impl Visit {
    pub(super) fn new(at: Time, waited: Duration, may_pose: bool, attempts: usize) -> Visit {
        Visit {
            at,
            asked: at - waited,
            may_pose,
            left: None,
            told: None,
            has_ordered: false,
            is_delivered: false,
            is_unconfirmed: false,
            is_earlier_round: false,
            attempts: (attempts, None),
        }
    }

    pub fn is_open(&self) -> bool {
        self.left.is_none() && self.told.is_none()
    }

    pub fn ended(&self) -> Option<Time> {
        self.told.map(|(at, _)| at).or(self.left)
    }

    /// Whether the agent was given the call's outcome in answer to it, as far as anyone can tell.
    fn was_served(&self) -> bool {
        let has_outcome = matches!(self.told, Some((_, Telling::Own | Telling::HandedOver | Telling::AlreadyRan)));
        has_outcome && !self.is_earlier_round && (self.left.is_none() || self.is_unconfirmed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// Ask again at this time, or as soon as a fact arrives.
    Wait {
        until: Option<Time>,
    },
    Order(Goal),
    /// Ask the peer to cancel an attempt that was kept alive for this moment, and has not answered.
    Cancel {
        attempt: usize,
        why: Leave,
    },
    Tell(Telling),
}

/// How long a visit may wait for an attempt that is already out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Patience {
    pub budget: Option<Duration>,
    pub timeout: Option<Duration>,
}

impl Call {
    /// Why an equal request that came `now` would be a retry of this call, or `None` if it would be a new one.
    /// That may be a while ago, for a request that has waited in the guard.
    pub fn absence(&self, now: Time) -> Option<Absence> {
        if self.is_moved {
            return None;
        }
        let is_suspected = self.rest.as_ref().and_then(|rest| rest.may_have_left) >= Some(self.last_asked());
        let absence = self.evident_absence(now).or_else(|| self.absence_by_fault(now));
        absence.or(is_suspected.then_some(Absence::MayHaveLeft))
    }

    fn evident_absence(&self, now: Time) -> Option<Absence> {
        let is_slow = |from: Time, to: Time| self.rules.client_timeout.is_some_and(|limit| to.since(from) > limit);
        // Of two requests that have waited in the guard, the later one may be placed first.
        let is_overdue = |from: Time| now.since(from).max(from.since(now)) > LEAST_PATIENCE;
        let maybe = |holds: bool| holds.then_some(Absence::MayHaveLeft);
        // A client may poll a tool call's task out of its caller's sight, and then give up without a word.
        let is_owed = |asked: Time| self.has_unheard_task() && is_overdue(asked);
        if let Some((last, earlier)) = self.visits().split_last() {
            // If any request got the outcome, or still stands to, the agent may be asking for another.
            let may_know = self.visits().iter().any(|it| it.is_open() || it.was_served());
            let left = Some(if may_know { Absence::MayHaveLeft } else { Absence::Left });
            return match (last.left, last.told) {
                // A sender whose stream broke may have gone on to follow its task by other means.
                (Some(at), _) if let Some(task) = self.sent_task().filter(|task| task.last_seen > Some(at)) => {
                    let had_its_id =
                        task.attempt.is_some() && task.named <= at && earlier.is_empty() && self.generation == 0;
                    maybe(!(had_its_id && task.is_seen_at_rest()))
                }
                (Some(_), _) | (_, Some((_, Telling::Unknown))) => left,
                (None, Some((_, told))) if self.task().is_some() => {
                    maybe(told != Telling::AlreadyRan && is_owed(last.asked))
                }
                (None, Some(_)) if self.state() == State::InDoubt => left,
                (None, Some((at, _))) => maybe(is_slow(last.asked, at) || (now < at && is_overdue(last.asked))),
                (None, None) => maybe(earlier.iter().any(|it| !it.is_earlier_round) || is_overdue(last.asked)),
            };
        }
        // The agent knows nothing of an attempt that the operator made.
        let last = self.attempts.iter().rfind(|attempt| attempt.is_agents).or(self.attempts.last())?;
        let task = self.tasks().last().filter(|task| task.heard >= Some(last.started.steady));
        let round = self.rest.as_ref().and_then(|rest| rest.round);
        let sent = round.map_or(last.started.steady, |(at, _)| at.max(last.started.steady));
        match last.end() {
            None => maybe(is_overdue(sent) && !self.gaps.frames),
            Some(_) if task.is_some_and(|task| task.is_dropped) => Some(Absence::Left),
            Some(_) if task.is_some_and(|task| task.is_seen) => maybe(is_owed(sent)),
            Some(_) if last.left.is_some() || last.leaves_doubt() => Some(Absence::Left),
            Some(_) if last.is_void() && self.state() == State::InDoubt => Some(Absence::Left),
            Some((at, _)) => maybe(is_slow(sent, at)),
        }
    }

    /// Whether a tool call's task goes on, or has ended with only the operator looking.
    fn has_unheard_task(&self) -> bool {
        let looking = self.drive.as_ref().filter(|drive| !drive.goal.may_send() && !self.rules.finds_tasks());
        let is_overheard =
            |task: &Task| looking.is_some_and(|drive| task.since >= drive.started) && !task.is_seen_at_rest();
        self.deferral().is_some_and(|task| task.phase.is_open()) || self.tasks().last().is_some_and(is_overheard)
    }

    /// Whether a request with this key could be its retry. Two keys of the agent's own mean two calls.
    pub fn fits_key(&self, key: Option<&Key>) -> bool {
        key.is_none() || self.key_origin == KeyOrigin::Derived || self.key.as_ref() == key
    }

    /// When the agent last asked for it.
    pub fn last_asked(&self) -> Time {
        let attempt = self.attempts.last().map(|attempt| attempt.started.steady);
        self.visits().last().map(|visit| visit.at).or(attempt).unwrap_or(self.opened.steady)
    }

    /// Whether its outcome could pose as the answer to a retry now, other writes aside.
    pub fn may_pose(&self, now: Time) -> bool {
        // Once a request may have been meant anew, so may every retry of it.
        let is_one_intent = self.visits().iter().all(|visit| visit.may_pose || !self.may_predate(visit));
        self.absence(now) == Some(Absence::Left) && now.since(self.last_asked()) < FRESH && is_one_intent
    }

    /// Whether an attempt from before this visit may have run.
    fn may_predate(&self, visit: &Visit) -> bool {
        (0..visit.attempts.0).any(|attempt| self.alibi(attempt).is_none())
    }

    /// Whether the agent's latest request got a definite answer. Late news can put such a call back
    /// in doubt, and yet a retry more likely belongs to an equal call that got none.
    pub fn is_answered(&self) -> bool {
        let last = self.visits().last().filter(|visit| visit.left.is_none());
        last.and_then(|visit| visit.told).is_some_and(|(_, telling)| telling != Telling::Unknown)
    }

    /// When the agent last heard that it, or an equal call, had already run.
    pub fn last_warned(&self) -> Option<Time> {
        let heard = self.visits().iter().filter(|visit| visit.was_served()).filter_map(|visit| visit.told);
        heard.filter(|(_, telling)| *telling == Telling::AlreadyRan).map(|(at, _)| at).next_back()
    }

    /// The retries that the guard answered without sending anything.
    pub fn absorbed(&self) -> impl Iterator<Item = &Visit> {
        let is_absorbed = |(number, visit): &(usize, &Visit)| {
            let (before, after) = visit.attempts;
            (*number > 0 || before > 0) && (!visit.has_ordered || after.unwrap_or(self.attempts.len()) == before)
        };
        self.visits().iter().enumerate().filter(is_absorbed).map(|(_, visit)| visit)
    }

    /// Its attempts, counting those that the guard absorbed.
    pub fn tries(&self) -> usize {
        self.attempts.len() + self.absorbed().count()
    }

    /// How long a doubt blocks equal requests, if not for good. A tool with no declared contract
    /// and no verify rule may well be a read.
    pub fn block(&self) -> Option<Duration> {
        let has_rule = self.rules.verify.is_some() && !self.rules.finds_tasks();
        self.rules.block_for.filter(|_| self.contract().1 != Source::Declared && !has_rule)
    }

    pub fn has_lapsed(&self, now: Time) -> bool {
        let since = self.suspects().next_back().map(|it| it.end().map_or(it.last_sign, |(at, _)| at.max(it.last_sign)));
        since.zip(self.block()).is_some_and(|(since, block)| now.since(since) >= block)
    }

    /// An attempt that nobody has cancelled and that can still be answered.
    pub fn open_attempt(&self) -> Option<usize> {
        self.attempts.iter().rposition(|attempt| attempt.outcome.is_none() && attempt.cut.is_none())
    }
}

/// The next step for one of the agent's requests, or `None` if that is no longer waiting.
pub fn next(call: &Call, visit: usize, patience: Patience, now: Time) -> Option<Move> {
    let visit = call.visits().get(visit).filter(|visit| visit.is_open())?;
    if call.is_driven() {
        return Some(Move::Wait { until: None });
    }
    // An order that ran its course while this request waited counts as this request's too.
    let stopped = call.drive.as_ref().and_then(|drive| Some((drive.goal, drive.stopped?)));
    let tried = stopped.filter(|(_, (at, why))| *at >= visit.at && !matches!(why, Stop::CallerLeft | Stop::Crashed));
    let tried = tried.map(|(goal, _)| goal).filter(|goal| goal.may_send());
    let own = &call.attempts[visit.attempts.0..];
    let has_lapsed = call.has_lapsed(visit.at) && own.is_empty() && tried != Some(Goal::Force);

    let state = call.resting_state();
    Some(match (state, call.open_attempt()) {
        // An agent that has a task's id can ask after it by itself.
        _ if call.deferral().is_some_and(|task| task.phase.is_open()) => Move::Tell(hand_over(call, visit)),
        (State::InDoubt, Some(attempt)) if !has_lapsed && tried.is_none() => join(call, attempt, visit, patience, now),
        (State::InDoubt | State::NotRun, _) if tried.is_none() => Move::Order(Goal::Complete),
        (State::InDoubt, _) if has_lapsed => Move::Order(Goal::Force),
        (State::InDoubt, _) => Move::Tell(Telling::Unknown),
        (State::NotRun, _) => Move::Tell(Telling::NotRun),
        _ => Move::Tell(hand_over(call, visit)),
    })
}

/// What a request that sends a message expects.
#[derive(Clone, Copy, Debug)]
pub struct Sender {
    /// It wants no more than its task's id, and will ask after that by itself.
    pub returns_at_once: bool,
    /// It has the call's very key, and so cannot be meant anew.
    pub has_its_key: bool,
}

/// The next step for a request whose call has a task, or may have. Where this has none, [`next`] does.
pub fn next_by_task(call: &Call, visit: usize, sender: Sender) -> Option<Move> {
    let visit = call.visits().get(visit).filter(|visit| visit.is_open())?;
    let stopped = call.drive.as_ref().and_then(|drive| drive.stopped);
    let tried = stopped.filter(|(at, why)| *at >= visit.at && !matches!(why, Stop::CallerLeft | Stop::Crashed));
    let Some(task) = call.task() else {
        // An attempt that was kept alive may say nothing until its task ends, so that is looked for.
        let is_kept = call.open_attempt().is_some() && !call.is_driven();
        return (is_kept && tried.is_none()).then_some(Move::Order(Goal::Attach));
    };
    let telling = match hand_over(call, visit) {
        Telling::AlreadyRan if sender.has_its_key => Telling::HandedOver,
        telling => telling,
    };
    let is_current = task.heard.is_some_and(|heard| heard >= visit.at || task.phase.is_terminal());
    let has_tried = tried.is_some_and(|(at, _)| at >= task.named);
    Some(match call.is_driven() {
        _ if telling == Telling::AlreadyRan || (is_current && sender.returns_at_once) => Move::Tell(telling),
        true => Move::Wait { until: None },
        false if !has_tried && (task.phase.is_open() || !is_current) => Move::Order(Goal::Attach),
        // A task that is out of reach is handed over as it last stood, since its id is what counts.
        false => Move::Tell(if task.pieces.is_empty() { Telling::Unknown } else { telling }),
    })
}

/// How a call's outcome is put to a request.
fn hand_over(call: &Call, visit: &Visit) -> Telling {
    let own = &call.attempts[visit.attempts.0..];
    // A peer that reads the key may have answered from its memory of an earlier attempt.
    let ran_anew = !call.rules.is_keyed(call.claims) && own.iter().any(Attempt::succeeded);
    let is_own = visit.has_ordered && !own.iter().all(Attempt::is_void);
    let is_new = ran_anew || !call.may_predate(visit);
    // Of several requests that wait for one outcome, only one may take it for its own.
    let is_taken = |it: &Visit| it.was_served() && !matches!(it.told, Some((_, Telling::AlreadyRan)));
    let is_given = call.visits().iter().any(|it| is_taken(it) && it.attempts.1 == Some(call.attempts.len()));
    if is_given {
        Telling::AlreadyRan
    } else if is_own && (visit.may_pose || is_new) {
        Telling::Own
    } else if visit.may_pose {
        Telling::HandedOver
    } else {
        Telling::AlreadyRan
    }
}

fn join(call: &Call, attempt: usize, visit: &Visit, patience: Patience, now: Time) -> Move {
    let silent = patience.timeout.map(|timeout| (call.attempts[attempt].last_sign + timeout, Leave::Timeout));
    let spent = patience.budget.map(|budget| (visit.at + budget, Leave::Budget));
    match silent.into_iter().chain(spent).min_by_key(|(at, _)| *at) {
        Some((at, why)) if at <= now => Move::Cancel { attempt, why },
        limit => Move::Wait { until: limit.map(|(at, _)| at) },
    }
}
