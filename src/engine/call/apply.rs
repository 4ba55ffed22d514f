//! How each fact changes a call.

use std::sync::Arc;
use std::time::Duration;

use super::evidence::{Sighting, Word};
use super::task::MAX_TASKS;
use super::{Drive, Rest};
use crate::engine::guard::{Telling, Visit};
use crate::engine::{
    Approval, Attempt, Call, Cause, Fact, KeyOrigin, Leave, Look, Moment, News, Order, Outcome, Point, Stop, Task,
    TaskId, Time,
};

/// The most notes kept on one call. The frames that caused the rest are still in the recording.
const MAX_NOTES: usize = 16;

impl Call {
    /// Folds in one fact. A fact that does not fit is ignored, since recordings come from outside.
    pub fn apply(&mut self, moment: Moment, fact: Fact) {
        let (at, was_waiting) = (moment.steady, self.awaits_answer());
        if !self.questions().is_empty() {
            self.overtake_questions(at, &fact);
        }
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
            Fact::Paused { point, by } => self.pause(at, point, by),
            Fact::Resumed { edit } => self.resume(at, edit),
            Fact::Released => self.steer(|drive| drive.release(at)),
            Fact::Closed(how, why) if self.is_scope() && self.is_driven() => {
                self.rest().ending = Some((how, why));
                self.stop(at, Stop::Finished);
            }
            Fact::Closed(..) => {}
            Fact::Compensates(call) => self.rest().compensates = Some(call),
            Fact::Faulted(step) => self.suffer(at, step),
            Fact::Sending => self.begin_attempt(moment, self.own_budget(at).map(|budget| budget.remaining)),
            Fact::Observed { budget } => {
                self.attempts.iter_mut().for_each(|attempt| leave(attempt, at, Leave::Retry));
                self.begin_attempt(moment, budget);
                self.amend(self.attempts.len() - 1, |attempt| attempt.is_agents = true);
            }
            Fact::Continued { attempt } => {
                self.amend(attempt, |attempt| attempt.reopen(at));
                // What the operator said of it was said of its earlier rounds.
                let words = self.rest.iter_mut().flat_map(|rest| &mut rest.words);
                words.for_each(|word| word.attempts = word.attempts.min(attempt));
                // It now counts as the attempt of the order, and of the visit, that carried it on.
                self.steer(|drive| drive.first_attempt = drive.first_attempt.min(attempt));
                let visit = self.visits().len().saturating_sub(1);
                self.revisit(visit, |visit, _| visit.attempts.0 = visit.attempts.0.min(attempt));
                (0..visit).for_each(|earlier| self.revisit(earlier, |it, _| it.is_earlier_round = true));
            }
            Fact::Visited { may_pose, waited } => {
                let visit = Visit::new(at, waited, may_pose, self.attempts.len());
                self.rest().visits.push(visit);
            }
            Fact::Brought(round) => self.rest().round = Some((at, round)),
            Fact::MayHaveLeft => self.rest().may_have_left = Some(at),
            Fact::OrderedFor { visit } => self.revisit(visit, |visit, _| visit.has_ordered = true),
            Fact::Departed { visit, aborts } => self.depart(at, visit, aborts),
            Fact::Told { visit, what } => {
                self.revisit(visit, |visit, attempts| {
                    (visit.told, visit.attempts.1) = (Some((at, what)), Some(attempts))
                });
                let is_handle = !self.rules.finds_tasks() && matches!(what, Telling::Own | Telling::HandedOver);
                self.each_task(|task| task.is_seen |= is_handle);
            }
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
            Fact::Renewed { is_renewed } => {
                self.attempts.last_mut().into_iter().for_each(|attempt| attempt.renew(is_renewed));
            }
            Fact::Asked(question) => self.take_question(at, *question),
            Fact::Decided { question, answer } => {
                let question = self.rest().questions.get_mut(question).filter(|it| it.closed.is_none());
                question.into_iter().for_each(|it| it.decided = Some((at, answer)));
            }
            Fact::Unattended => self.steer(|drive| drive.is_attended = false),
            Fact::Replied { .. } => {}
            Fact::Waiting(true) => self.steer(|drive| _ = drive.asked_since.get_or_insert(at)),
            Fact::Waiting(false) => self.steer(|drive| drive.answer(at)),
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
            Fact::Noted(note) => note_once(&mut self.rest().notes, note),
            Fact::Breached(note) => {
                note_once(&mut self.rest().findings, note.clone());
                note_once(&mut self.rest().notes, note);
            }
            Fact::OwnerGone => {
                self.attempts.iter_mut().for_each(|attempt| leave(attempt, at, Leave::Crash));
                self.each_task(|task| task.is_seen &= !task.phase.is_open());
                self.stop(at, Stop::Crashed);
                self.end_pause(at);
                let unserved: Vec<usize> =
                    (0..self.visits().len()).filter(|it| !self.visits()[*it].is_delivered).collect();
                for visit in unserved {
                    self.revisit(visit, |it, _| it.is_unconfirmed |= it.told.is_some() && it.left.is_none());
                    self.depart(at, visit, false);
                }
            }
            Fact::Adopted => {
                self.attempts.iter_mut().filter(|it| !it.is_deferred()).for_each(|it| _ = it.cut.get_or_insert(at));
            }
            Fact::Gap if self.is_driven() && !self.is_scope() && self.awaited().is_none() => {
                self.begin_attempt(moment, None);
                let attempt = self.attempts.len() - 1;
                let outcome = Outcome::Lost(Cause::lasting("the recording is damaged at that point"));
                self.apply(moment, Fact::Concluded { attempt, outcome, answer: None });
            }
            Fact::Gap => {}
        }
        match (was_waiting, self.awaits_answer()) {
            (false, true) => self.steer(|drive| _ = drive.asked_since.get_or_insert(at)),
            (true, false) => self.steer(|drive| drive.answer(at)),
            _ => {}
        }
        // Whatever ends a hold ends the pause that it was for.
        if self.paused() == Some(Point::Call) && !self.is_held() {
            self.end_pause(at);
        }
    }

    fn order(&mut self, at: Time, order: Order) {
        // Once an attempt may have run, the key has to keep travelling the way it did.
        let is_prepared = self.runs().max > 0;
        if std::mem::replace(&mut self.rules, order.rules).is_key_reused {
            Arc::make_mut(&mut self.rules).is_key_reused = true;
        }
        self.each_task(Task::reorder);
        if let Some(denied) = self.drive.take().filter(|drive| matches!(drive.stopped, Some((_, Stop::Denied)))) {
            let reason = denied.denial.map(|reason| format!(": {reason}")).unwrap_or_default();
            note_once(&mut self.rest().notes, format!("the operator denied it earlier{reason}"));
        }
        if self.key_origin != KeyOrigin::Ours && self.rules.key_header {
            // Nothing says that the agent's attempts had the key in that header.
            Arc::make_mut(&mut self.rules).key_header = false;
        }
        self.drive = Some(Box::new(Drive {
            goal: order.goal,
            started: at,
            held_since: None,
            asked_since: None,
            answered: None,
            waited: Duration::ZERO,
            stopped: None,
            denial: None,
            approval: order.approval,
            is_attended: order.approval == Approval::Ask || self.rules.is_attended,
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
            self.end_pause(at);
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
        let Some(task) = tasks.iter_mut().find(|task| task.id == id) else { return };
        task.take_in(at, news);
        let (is_open, attempt) = (task.phase.is_open(), task.attempt);
        if let Some(attempt) = attempt.and_then(|it| self.attempts.get_mut(it)).filter(|it| it.is_deferred()) {
            attempt.cut = (!is_open).then(|| attempt.cut.unwrap_or(at));
            self.close_questions(at, false, |_| !is_open);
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
        let unique = self.rules.verify.as_ref().is_some_and(|proof| proof.unique) && !self.rules.is_key_reused;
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

    pub(in crate::engine) fn steer(&mut self, change: impl FnOnce(&mut Drive)) {
        if let Some(drive) = self.drive.as_deref_mut().filter(|drive| drive.stopped.is_none()) {
            change(drive);
        }
    }

    fn amend(&mut self, attempt: usize, change: impl FnOnce(&mut Attempt)) {
        if let Some(attempt) = self.attempts.get_mut(attempt) {
            change(attempt);
        }
    }

    pub(in crate::engine) fn rest(&mut self) -> &mut Rest {
        self.rest.get_or_insert_default()
    }
}

fn leave(attempt: &mut Attempt, at: Time, why: Leave) {
    // A cancel that crosses the answer on its way means that the agent never saw that answer.
    if attempt.is_awaited() || (why == Leave::Quit && attempt.left.is_none() && attempt.answered_at().is_some()) {
        attempt.left = Some((at, why));
    }
}

fn note_once(notes: &mut Vec<String>, note: String) {
    if notes.len() < MAX_NOTES && !notes.contains(&note) {
        notes.push(note);
    }
}
