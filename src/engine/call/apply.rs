//! How each fact changes a call.

use std::sync::Arc;
use std::time::Duration;

use super::evidence::{Resolution, VerifyRecord};
use super::task::MAX_TASKS;
use super::{CallExtras, EngineRun};
use crate::engine::guard::{ClientRequest, GuardResponse};
use crate::engine::{
    AbandonReason, Approval, Attempt, Call, CallEvent, Cause, KeyOrigin, Moment, Outcome, PausePoint, RunRequest,
    StopReason, Task, TaskId, TaskUpdate, Time, VerifyRun,
};

/// The most notes kept on one call. The frames that caused the rest are still in the recording.
const MAX_NOTES: usize = 16;

impl Call {
    /// Folds in one fact. A fact that does not fit is ignored, since recordings come from outside.
    pub fn apply(&mut self, moment: Moment, fact: CallEvent) {
        let (at, was_waiting) = (moment.steady, self.awaits_answer());
        if !self.questions().is_empty() {
            self.close_superseded_questions(at, &fact);
        }
        match fact {
            CallEvent::RunRequested(order) => self.start_run(at, order),
            CallEvent::Prepared { claims, arguments } => {
                self.claims = claims;
                self.arguments = arguments.unwrap_or(self.arguments);
                self.update_run(|drive| drive.is_prepared = true);
            }
            CallEvent::Held => self.update_run(|drive| drive.held_since = Some(at)),
            CallEvent::Approved { edit } => {
                (self.arguments, self.request) = edit.unwrap_or((self.arguments, self.request));
                self.extras_mut().approved = Some(at);
                self.update_run(|drive| drive.end_hold(at));
            }
            CallEvent::Denied { reason } => self.update_run(|drive| {
                drive.end_hold(at);
                (drive.halt, drive.denial) = (Some((StopReason::Denied, AbandonReason::Cancel)), reason);
            }),
            CallEvent::Paused { point, by } => self.pause(at, point, by),
            CallEvent::Resumed { edit } => self.resume(at, edit),
            CallEvent::Released => self.update_run(|drive| drive.end_hold(at)),
            CallEvent::GroupClosed(how, why) if self.is_group() && self.has_active_run() => {
                self.extras_mut().group_outcome = Some((how, why));
                self.stop_run(at, StopReason::Finished);
            }
            CallEvent::GroupClosed(..) => {}
            CallEvent::Compensates(call) => self.extras_mut().compensates = Some(call),
            CallEvent::Faulted(step) => self.apply_fault(at, step),
            CallEvent::Sending => self.begin_attempt(moment, self.run_budget(at).map(|budget| budget.remaining)),
            CallEvent::Observed { budget } => {
                self.attempts.iter_mut().for_each(|attempt| abandon(attempt, at, AbandonReason::Retry));
                self.begin_attempt(moment, budget);
                self.update_attempt(self.attempts.len() - 1, |attempt| attempt.is_from_client = true);
            }
            CallEvent::Continued { attempt } => {
                self.update_attempt(attempt, |attempt| attempt.reopen(at));
                // What the operator said of it was said of its earlier rounds.
                let words = self.extras.iter_mut().flat_map(|rest| &mut rest.resolutions);
                words.for_each(|word| word.attempts = word.attempts.min(attempt));
                // It now counts as the attempt of the order, and of the visit, that carried it on.
                self.update_run(|drive| drive.first_attempt = drive.first_attempt.min(attempt));
                let visit = self.client_requests().len().saturating_sub(1);
                self.update_request(visit, |visit, _| visit.attempts.0 = visit.attempts.0.min(attempt));
                (0..visit).for_each(|earlier| self.update_request(earlier, |it, _| it.is_earlier_round = true));
            }
            CallEvent::ClientRequested { can_reuse_result: may_pose, waited } => {
                let visit = ClientRequest::new(at, waited, may_pose, self.attempts.len());
                self.extras_mut().client_requests.push(visit);
            }
            CallEvent::InputSent(round) => self.extras_mut().round = Some((at, round)),
            CallEvent::ClientMayHaveLeft => self.extras_mut().may_have_left = Some(at),
            CallEvent::RunStartedFor { request: visit } => {
                self.update_request(visit, |visit, _| visit.started_run = true)
            }
            CallEvent::ClientLeft { request: visit, aborts } => self.end_request(at, visit, aborts),
            CallEvent::Responded { request: visit, response: what } => {
                self.update_request(visit, |visit, attempts| {
                    (visit.response, visit.attempts.1) = (Some((at, what)), Some(attempts))
                });
                let is_handle =
                    !self.rules.finds_tasks() && matches!(what, GuardResponse::Own | GuardResponse::HandedOver);
                self.update_tasks(|task| task.is_seen |= is_handle);
            }
            CallEvent::Delivered { request: visit } => self.update_request(visit, |visit, _| visit.is_delivered = true),
            CallEvent::Moved => self.is_moved = true,
            CallEvent::Progressed { attempt, fraction } => self.update_attempt(attempt, |attempt| {
                attempt.last_activity = at.max(attempt.started.steady + Duration::from_micros(1));
                attempt.progress = fraction.or(attempt.progress);
            }),
            CallEvent::Concluded { attempt, outcome, answer } => {
                self.update_attempt(attempt, |attempt| attempt.conclude(at, outcome, answer));
            }
            CallEvent::Abandoned { attempt, why } => self.update_attempt(attempt, |attempt| abandon(attempt, at, why)),
            CallEvent::CancelRequested { attempt } => self.update_attempt(attempt, |attempt| {
                abandon(attempt, at, AbandonReason::Cancel);
                attempt.cancel_requested.get_or_insert(at);
                attempt.closed_at.get_or_insert(at);
            }),
            CallEvent::Renewed { is_renewed } => {
                self.attempts.last_mut().into_iter().for_each(|attempt| attempt.apply_renewal(is_renewed));
            }
            CallEvent::QuestionAsked(question) => self.add_question(at, *question),
            CallEvent::QuestionAnswered { question, answer } => {
                let question = self.extras_mut().questions.get_mut(question).filter(|it| it.closed.is_none());
                question.into_iter().for_each(|it| it.decided = Some((at, answer)));
            }
            CallEvent::Unattended => self.update_run(|drive| drive.is_attended = false),
            CallEvent::QuestionClosed { .. } => {}
            CallEvent::WaitingForLogin(true) => self.update_run(|drive| _ = drive.asked_since.get_or_insert(at)),
            CallEvent::WaitingForLogin(false) => self.update_run(|drive| drive.end_input_wait(at)),
            CallEvent::Task(id, news) => self.apply_task_update(at, id, news),
            CallEvent::Verified(look) => self.record_verification(at, look),
            CallEvent::Cancelled => {
                self.attempts.iter_mut().for_each(|attempt| attempt.dismissed = true);
                self.update_run(|drive| {
                    drive.end_hold(at);
                    drive.halt = Some((StopReason::Cancelled, AbandonReason::Cancel));
                    drive.cancelled.get_or_insert(at);
                });
            }
            CallEvent::Resolved { ran } => {
                let word =
                    Resolution { at, ran, attempts: self.attempts.len(), verifications: self.verifications().len() };
                self.extras_mut().resolutions.push(word);
            }
            CallEvent::Stopped(why) => self.stop_run(at, why),
            CallEvent::Noted(note) => note_once(&mut self.extras_mut().notes, note),
            CallEvent::ProtocolViolated(note) => {
                note_once(&mut self.extras_mut().violations, note.clone());
                note_once(&mut self.extras_mut().notes, note);
            }
            CallEvent::OwnerGone => {
                self.attempts.iter_mut().for_each(|attempt| abandon(attempt, at, AbandonReason::Crash));
                self.update_tasks(|task| task.is_seen &= !task.phase.is_open());
                self.stop_run(at, StopReason::Crashed);
                self.end_pause(at);
                let unserved: Vec<usize> =
                    (0..self.client_requests().len()).filter(|it| !self.client_requests()[*it].is_delivered).collect();
                for visit in unserved {
                    self.update_request(visit, |it, _| it.is_unconfirmed |= it.response.is_some() && it.left.is_none());
                    self.end_request(at, visit, false);
                }
            }
            CallEvent::Adopted => {
                self.attempts
                    .iter_mut()
                    .filter(|it| !it.is_deferred())
                    .for_each(|it| _ = it.closed_at.get_or_insert(at));
            }
            CallEvent::Gap if self.has_active_run() && !self.is_group() && self.awaited_attempt().is_none() => {
                self.begin_attempt(moment, None);
                let attempt = self.attempts.len() - 1;
                let outcome = Outcome::Lost(Cause::permanent("the recording is damaged at that point"));
                self.apply(moment, CallEvent::Concluded { attempt, outcome, answer: None });
            }
            CallEvent::Gap => {}
        }
        match (was_waiting, self.awaits_answer()) {
            (false, true) => self.update_run(|drive| _ = drive.asked_since.get_or_insert(at)),
            (true, false) => self.update_run(|drive| drive.end_input_wait(at)),
            _ => {}
        }
        // Whatever ends a hold ends the pause that it was for.
        if self.paused() == Some(PausePoint::Call) && !self.is_held() {
            self.end_pause(at);
        }
    }

    fn start_run(&mut self, at: Time, order: RunRequest) {
        // Once an attempt may have run, the key has to keep travelling the way it did.
        let is_prepared = self.runs().max > 0;
        if std::mem::replace(&mut self.rules, order.rules).is_key_reused {
            Arc::make_mut(&mut self.rules).is_key_reused = true;
        }
        self.update_tasks(Task::reset_for_new_run);
        if let Some(denied) =
            self.engine_run.take().filter(|drive| matches!(drive.stopped, Some((_, StopReason::Denied))))
        {
            let reason = denied.denial.map(|reason| format!(": {reason}")).unwrap_or_default();
            note_once(&mut self.extras_mut().notes, format!("the operator denied it earlier{reason}"));
        }
        if self.key_origin != KeyOrigin::Ours && self.rules.key_header {
            // Nothing says that the agent's attempts had the key in that header.
            Arc::make_mut(&mut self.rules).key_header = false;
        }
        self.engine_run = Some(Box::new(EngineRun {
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
            first_verification: self.verifications().len(),
        }));
    }

    fn end_request(&mut self, at: Time, visit: usize, aborts: bool) {
        self.update_request(visit, |visit, attempts| {
            visit.left.get_or_insert(at);
            visit.attempts.1.get_or_insert(attempts);
        });
        if !self.client_requests().iter().any(ClientRequest::is_open) {
            self.end_pause(at);
            self.update_run(|drive| {
                drive.end_hold(at);
                drive.halt.get_or_insert((
                    StopReason::CallerLeft,
                    if aborts { AbandonReason::Quit } else { AbandonReason::Kept },
                ));
            });
        }
    }

    fn update_request(&mut self, visit: usize, change: impl FnOnce(&mut ClientRequest, usize)) {
        let attempts = self.attempts.len();
        if let Some(visit) = self.extras.as_mut().and_then(|rest| rest.client_requests.get_mut(visit)) {
            change(visit, attempts);
        }
    }

    fn apply_task_update(&mut self, at: Time, id: TaskId, news: TaskUpdate) {
        let tasks = &mut self.extras_mut().tasks;
        if matches!(news, TaskUpdate::Named { .. }) && tasks.len() < MAX_TASKS && tasks.iter().all(|task| task.id != id)
        {
            tasks.reserve_exact(1);
            tasks.push(Task::new(id.clone(), at));
        }
        let Some(task) = tasks.iter_mut().find(|task| task.id == id) else { return };
        task.apply(at, news);
        let (is_open, attempt) = (task.phase.is_open(), task.attempt);
        if let Some(attempt) = attempt.and_then(|it| self.attempts.get_mut(it)).filter(|it| it.is_deferred()) {
            attempt.closed_at = (!is_open).then(|| attempt.closed_at.unwrap_or(at));
            self.close_questions(at, false, |_| !is_open);
        }
    }

    fn update_tasks(&mut self, change: impl FnMut(&mut Task)) {
        self.extras.iter_mut().flat_map(|rest| &mut rest.tasks).for_each(change);
    }

    fn begin_attempt(&mut self, at: Moment, budget_left: Option<Duration>) {
        // Nearly every call has one attempt, and a vector would make room for four.
        self.attempts.reserve_exact(1);
        self.attempts.push(Attempt::new(at, budget_left));
    }

    fn record_verification(&mut self, answered: Time, look: VerifyRun) {
        let unique = self.rules.verify.as_ref().is_some_and(|proof| proof.unique) && !self.rules.is_key_reused;
        let baseline = self.baseline(look.lookup).filter(|_| !unique);
        let since = baseline.map(|baseline| baseline.started);
        let counted = self.attempts.iter().filter(|a| !a.never_ran() && Some(a.started.steady) >= since);
        let reading = look.interpret(unique, baseline.and_then(|b| b.run.count()), counted.count() as u32);
        let asked = answered - Duration::from_micros(look.took_us);
        let sighting = VerifyRecord {
            run: look,
            started: asked,
            finished: answered,
            verdict: reading,
            baseline_at: since,
            settle: self.rules.settle,
        };
        self.extras_mut().verifications.push(sighting);
    }

    fn stop_run(&mut self, at: Time, why: StopReason) {
        self.update_run(|drive| {
            drive.end_hold(at);
            drive.stopped = Some((at, why));
        });
    }

    pub(in crate::engine) fn update_run(&mut self, change: impl FnOnce(&mut EngineRun)) {
        if let Some(drive) = self.engine_run.as_deref_mut().filter(|drive| drive.stopped.is_none()) {
            change(drive);
        }
    }

    fn update_attempt(&mut self, attempt: usize, change: impl FnOnce(&mut Attempt)) {
        if let Some(attempt) = self.attempts.get_mut(attempt) {
            change(attempt);
        }
    }

    pub(in crate::engine) fn extras_mut(&mut self) -> &mut CallExtras {
        self.extras.get_or_insert_default()
    }
}

fn abandon(attempt: &mut Attempt, at: Time, why: AbandonReason) {
    // A cancel that crosses the answer on its way means that the agent never saw that answer.
    if attempt.is_awaited()
        || (why == AbandonReason::Quit && attempt.abandoned.is_none() && attempt.answered_at().is_some())
    {
        attempt.abandoned = Some((at, why));
    }
}

fn note_once(notes: &mut Vec<String>, note: String) {
    if notes.len() < MAX_NOTES && !notes.contains(&note) {
        notes.push(note);
    }
}
