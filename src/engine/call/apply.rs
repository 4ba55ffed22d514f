//! How each event changes a call.

use std::sync::Arc;
use std::time::Duration;

use super::client_request::{ClientRequest, GuardResponse};
use super::engine_run::EngineRun;
use super::evidence::{Resolution, ResolvedBy, VerifyRecord};
use super::task::MAX_TASKS;
use super::{fault, pause, question};
use crate::engine::{
    AbandonReason, Approval, Attempt, Call, CallEvent, Cause, KeyOrigin, Moment, Outcome, PausePoint, RunRequest,
    StopReason, Task, TaskId, TaskUpdate, Time, VerifyRun,
};

/// The most notes kept on one call. The frames that caused the rest are still in the recording.
const MAX_NOTES: usize = 16;

pub(super) fn apply(call: &mut Call, moment: Moment, event: CallEvent) {
    let at = moment.steady;
    let was_waiting = call.awaits_answer();
    if !call.questions().is_empty() {
        question::close_superseded(call, at, &event);
    }
    Applier { call, moment, at }.apply(event);
    match (was_waiting, call.awaits_answer()) {
        (false, true) => call.update_run(|run| run.begin_input_wait(at)),
        (true, false) => call.update_run(|run| run.end_input_wait(at)),
        _ => {}
    }
    // Whatever ends a hold also ends the pause that the hold was for.
    if call.paused() == Some(PausePoint::Call) && !call.is_held() {
        pause::end(call, at);
    }
}

/// Applies an event to a call at one moment.
struct Applier<'a> {
    call: &'a mut Call,
    moment: Moment,
    /// The same moment on the steady clock.
    at: Time,
}

impl Applier<'_> {
    fn apply(&mut self, event: CallEvent) {
        let at = self.at;
        let call = &mut *self.call;
        match event {
            CallEvent::RunRequested(request) => self.start_run(request),
            CallEvent::RulesRefined(rules) => call.rules = rules,
            CallEvent::Prepared { claims, arguments } => {
                call.claims = claims;
                call.arguments = arguments.unwrap_or(call.arguments);
                call.update_run(|run| run.is_prepared = true);
            }
            CallEvent::Held => call.update_run(|run| run.held_since = Some(at)),
            CallEvent::Approved { edit } => {
                if let Some((arguments, request)) = edit {
                    call.edit(arguments, request);
                }
                call.extras_mut().approved = Some(at);
                call.update_run(|run| run.end_hold(at));
            }
            CallEvent::Denied { reason } => call.update_run(|run| {
                run.end_hold(at);
                run.halt = Some((StopReason::Denied, AbandonReason::Cancel));
                run.denial = reason;
            }),
            CallEvent::Paused { point, by } => pause::begin(call, at, point, by),
            CallEvent::Resumed { edit } => pause::resume(call, at, edit),
            CallEvent::Released => call.update_run(|run| run.end_hold(at)),
            CallEvent::GroupClosed(outcome, why) => {
                if call.is_group() && call.has_active_run() {
                    call.extras_mut().group_outcome = Some((outcome, why));
                    self.stop_run(StopReason::Finished);
                }
            }
            CallEvent::Compensates(compensated) => call.extras_mut().compensates = Some(compensated),
            CallEvent::Faulted(event) => fault::apply(call, at, event),
            CallEvent::Sending => {
                let budget_left = call.run_budget(at).map(|budget| budget.remaining);
                self.begin_attempt(budget_left);
            }
            CallEvent::Observed { budget } => {
                self.abandon_all(AbandonReason::Retry);
                let attempt = self.begin_attempt(budget);
                self.update_attempt(attempt, |attempt| attempt.is_from_client = true);
            }
            CallEvent::Continued { attempt } => self.continue_attempt(attempt),
            CallEvent::ClientRequested { terms, key, waited } => {
                let request = ClientRequest::new(at, waited, terms, key, call.attempts.len());
                call.extras_mut().client_requests.push(request);
            }
            CallEvent::InputSent(round) => call.extras_mut().round = Some((at, round)),
            CallEvent::ClientMayHaveLeft => call.extras_mut().may_have_left = Some(at),
            CallEvent::Piped(is_piped) => call.extras_mut().is_piped = is_piped,
            CallEvent::RunStartedFor { request } => self.update_request(request, |request| request.started_run = true),
            CallEvent::ClientLeft { request, aborts } => {
                self.end_request(request, if aborts { AbandonReason::Quit } else { AbandonReason::Kept });
            }
            CallEvent::Responded { request, response } => self.respond(request, response),
            CallEvent::Delivered { request } => self.update_request(request, |request| request.is_delivered = true),
            CallEvent::Moved => call.mark_moved(),
            CallEvent::HttpErrorReceived { attempt } => {
                self.update_attempt(attempt, |attempt| attempt.has_http_error = true);
            }
            CallEvent::Progressed { attempt, fraction } => self.update_attempt(attempt, |attempt| {
                attempt.last_activity = at.max(attempt.started.steady + Duration::from_micros(1));
                attempt.progress = fraction.or(attempt.progress);
            }),
            CallEvent::Concluded { attempt, outcome, answer } => {
                self.update_attempt(attempt, |attempt| attempt.conclude(at, outcome, answer));
            }
            CallEvent::Abandoned { attempt, why } => self.update_attempt(attempt, |attempt| attempt.abandon(at, why)),
            CallEvent::Backgrounded { attempt } => {
                self.update_attempt(attempt, |attempt| attempt.is_in_background = true);
            }
            CallEvent::StillAwaited { attempt } => self.update_attempt(attempt, |attempt| {
                attempt.abandoned.take_if(|(_, why)| *why == AbandonReason::Crash);
            }),
            CallEvent::CancelRequested { attempt } => self.update_attempt(attempt, |attempt| {
                attempt.abandon(at, AbandonReason::Cancel);
                attempt.cancel_requested.get_or_insert(at);
                attempt.closed_at.get_or_insert(at);
            }),
            CallEvent::Renewed { is_renewed } => {
                if let Some(attempt) = call.attempts.last_mut() {
                    attempt.apply_renewal(is_renewed);
                }
            }
            CallEvent::QuestionAsked(asked) => question::add(call, at, *asked),
            CallEvent::QuestionAnswered { question, answer } => {
                if let Some(question) = call.extras_mut().questions.get_mut(question)
                    && question.closed.is_none()
                {
                    question.decided = Some((at, answer));
                }
            }
            CallEvent::Unattended => call.update_run(|run| run.is_attended = false),
            // `close_superseded` has done all that this event needs.
            CallEvent::QuestionClosed { .. } => {}
            CallEvent::WaitingForLogin(true) => call.update_run(|run| run.begin_input_wait(at)),
            CallEvent::WaitingForLogin(false) => call.update_run(|run| run.end_input_wait(at)),
            CallEvent::Task(id, update) => self.update_task(id, update),
            CallEvent::Verified(run) => self.record_verification(run),
            CallEvent::Cancelled => self.cancel(),
            CallEvent::Resolved { ran } => self.resolve(ran, ResolvedBy::Operator),
            CallEvent::ResolvedByUser { ran } => self.resolve(ran, ResolvedBy::User),
            CallEvent::Stopped(why) => self.stop_run(why),
            CallEvent::Noted(note) => note_once(&mut call.extras_mut().notes, note),
            CallEvent::ProtocolViolated(note) => {
                note_once(&mut call.extras_mut().violations, note.clone());
                note_once(&mut call.extras_mut().notes, note);
            }
            CallEvent::OwnerGone => self.lose_owner(),
            CallEvent::Adopted => {
                for attempt in call.attempts.iter_mut().filter(|attempt| !attempt.is_deferred()) {
                    attempt.closed_at.get_or_insert(at);
                }
            }
            CallEvent::Gap => self.assume_lost_attempt(),
        }
    }

    fn start_run(&mut self, request: RunRequest) {
        let call = &mut *self.call;
        // Once an attempt may have run, the key has to keep travelling the way it did.
        let is_prepared = call.runs().max > 0;
        if std::mem::replace(&mut call.rules, request.rules).is_key_reused {
            Arc::make_mut(&mut call.rules).is_key_reused = true;
        }
        for task in tasks_mut(call) {
            task.reset_for_new_run();
        }
        if let Some(previous) = call.engine_run.take()
            && matches!(previous.stopped, Some((_, StopReason::Denied)))
        {
            let reason = previous.denial.map(|reason| format!(": {reason}")).unwrap_or_default();
            note_once(&mut call.extras_mut().notes, format!("the operator denied it earlier{reason}"));
        }
        if call.key_origin != KeyOrigin::Ours && call.rules.key_header {
            // Nothing shows that the client's own attempts had the key in that header.
            Arc::make_mut(&mut call.rules).key_header = false;
        }
        call.engine_run = Some(Box::new(EngineRun {
            goal: request.goal,
            started: self.at,
            held_since: None,
            asked_since: None,
            answered: None,
            waited: Duration::ZERO,
            stopped: None,
            denial: None,
            approval: request.approval,
            is_attended: request.approval == Approval::Ask || call.rules.is_attended,
            is_prepared,
            halt: None,
            cancelled: None,
            first_attempt: call.attempts.len(),
            first_verification: call.verifications().len(),
        }));
    }

    fn stop_run(&mut self, why: StopReason) {
        self.call.update_run(|run| {
            run.end_hold(self.at);
            run.stopped = Some((self.at, why));
        });
    }

    fn cancel(&mut self) {
        for attempt in &mut self.call.attempts {
            attempt.dismissed = true;
        }
        self.call.update_run(|run| {
            run.end_hold(self.at);
            run.halt = Some((StopReason::Cancelled, AbandonReason::Cancel));
            run.cancelled.get_or_insert(self.at);
        });
    }

    fn lose_owner(&mut self) {
        self.abandon_all(AbandonReason::Crash);
        for task in tasks_mut(self.call) {
            task.is_seen &= !task.phase.is_open();
        }
        self.stop_run(StopReason::Crashed);
        pause::end(self.call, self.at);
        for index in 0..self.call.client_requests().len() {
            if self.call.client_requests()[index].is_delivered {
                continue;
            }
            self.update_request(index, |request| {
                request.is_unconfirmed |= request.response.is_some() && request.left.is_none();
            });
            self.end_request(index, AbandonReason::Kept);
        }
    }

    /// Returns the new attempt's index.
    fn begin_attempt(&mut self, budget_left: Option<Duration>) -> usize {
        let attempts = &mut self.call.attempts;
        // Nearly every call has one attempt, and a vector would make room for four.
        attempts.reserve_exact(1);
        attempts.push(Attempt::new(self.moment, budget_left));
        attempts.len() - 1
    }

    fn update_attempt(&mut self, attempt: usize, change: impl FnOnce(&mut Attempt)) {
        if let Some(attempt) = self.call.attempts.get_mut(attempt) {
            change(attempt);
        }
    }

    fn abandon_all(&mut self, why: AbandonReason) {
        for attempt in &mut self.call.attempts {
            attempt.abandon(self.at, why);
        }
    }

    /// Puts an attempt back in flight, because the input that it asked for is being sent.
    fn continue_attempt(&mut self, attempt: usize) {
        let at = self.at;
        self.update_attempt(attempt, |attempt| attempt.reopen(at));
        // The attempt now belongs to the run, and to the client request, that continued it.
        self.call.update_run(|run| run.first_attempt = run.first_attempt.min(attempt));
        let Some(extras) = &mut self.call.extras else { return };
        if let Some((last, earlier)) = extras.client_requests.split_last_mut() {
            last.attempts_at_start = last.attempts_at_start.min(attempt);
            for request in earlier {
                request.is_earlier_round = true;
            }
        }
        // The operator's resolutions were about its earlier rounds.
        for resolution in &mut extras.resolutions {
            resolution.attempts = resolution.attempts.min(attempt);
        }
    }

    /// A damaged part of the recording may have held an attempt, if the engine was about to make one.
    fn assume_lost_attempt(&mut self) {
        if !self.call.has_active_run() || self.call.is_group() || self.call.awaited_attempt().is_some() {
            return;
        }
        let attempt = self.begin_attempt(None);
        let outcome = Outcome::Lost(Cause::permanent("the recording is damaged at that point"));
        self.call.apply(self.moment, CallEvent::Concluded { attempt, outcome, answer: None });
    }

    fn update_request(&mut self, request: usize, change: impl FnOnce(&mut ClientRequest)) {
        if let Some(request) = self.call.extras.as_mut().and_then(|extras| extras.client_requests.get_mut(request)) {
            change(request);
        }
    }

    fn resolve(&mut self, ran: bool, by: ResolvedBy) {
        let (attempts, verifications) = (self.call.attempts.len(), self.call.verifications().len());
        self.call.extras_mut().resolutions.push(Resolution { at: self.at, ran, by, attempts, verifications });
    }

    fn respond(&mut self, request: usize, response: GuardResponse) {
        let at = self.at;
        let attempts = self.call.attempts.len();
        self.update_request(request, |request| {
            request.response = Some((at, response));
            request.attempts_at_end = Some(attempts);
        });
        // A retry that has waited in vain may have been the last request that the run was working for.
        if response == GuardResponse::Unknown {
            self.halt_if_unrequested(AbandonReason::Kept);
        }
        // A tool call's outcome gives the client the ids of its tasks.
        if !self.call.is_send() && matches!(response, GuardResponse::Own | GuardResponse::HandedOver) {
            for task in tasks_mut(self.call) {
                task.is_seen = true;
            }
        }
    }

    /// Ends a client's request. If no other is waiting, the run halts, and abandons its attempt for this reason.
    fn end_request(&mut self, request: usize, why: AbandonReason) {
        let at = self.at;
        let attempts = self.call.attempts.len();
        self.update_request(request, |request| {
            request.left.get_or_insert(at);
            request.attempts_at_end.get_or_insert(attempts);
        });
        self.halt_if_unrequested(why);
    }

    fn halt_if_unrequested(&mut self, why: AbandonReason) {
        let at = self.at;
        if !self.call.client_requests().iter().any(ClientRequest::is_open) {
            pause::end(self.call, at);
            self.call.update_run(|run| {
                run.end_hold(at);
                run.halt.get_or_insert((StopReason::CallerLeft, why));
            });
        }
    }

    fn update_task(&mut self, id: TaskId, update: TaskUpdate) {
        let at = self.at;
        let tasks = &mut self.call.extras_mut().tasks;
        let is_new = matches!(update, TaskUpdate::Named { .. }) && tasks.iter().all(|task| task.id != id);
        if is_new && tasks.len() < MAX_TASKS {
            tasks.reserve_exact(1);
            tasks.push(Task::new(id.clone(), at));
        }
        let Some(task) = tasks.iter_mut().find(|task| task.id == id) else { return };
        task.apply(at, update);
        let is_open = task.phase.is_open();
        let attempt = task.attempt.and_then(|attempt| self.call.attempts.get_mut(attempt));
        let Some(attempt) = attempt.filter(|attempt| attempt.is_deferred()) else { return };
        if is_open {
            attempt.closed_at = None;
        } else {
            attempt.closed_at.get_or_insert(at);
            question::withdraw(self.call, at, |_| true);
        }
    }

    fn record_verification(&mut self, run: VerifyRun) {
        let call = &mut *self.call;
        let is_unique = call.rules.verify.as_ref().is_some_and(|spec| spec.unique) && !call.rules.is_key_reused;
        let baseline = if is_unique { None } else { call.baseline(run.lookup) };
        let baseline_at = baseline.map(|baseline| baseline.started);
        let may_have_run = call
            .attempts
            .iter()
            .filter(|attempt| !attempt.never_ran() && Some(attempt.started.steady) >= baseline_at)
            .count();
        let before = baseline.and_then(|baseline| baseline.run.count());
        let verdict = run.interpret(is_unique, before, may_have_run as u32);
        let can_miss = call.rules.verify.as_ref().is_some_and(|spec| spec.proves_only_ran);
        let verdict = if can_miss { verdict.without_upper_bound(run.count() > before) } else { verdict };
        let started = self.at - Duration::from_micros(run.took_us);
        let record = VerifyRecord { run, started, finished: self.at, verdict, baseline_at, settle: call.rules.settle };
        call.extras_mut().verifications.push(record);
    }
}

fn tasks_mut(call: &mut Call) -> &mut [Task] {
    call.extras.as_mut().map_or(&mut [], |extras| &mut extras.tasks)
}

fn note_once(notes: &mut Vec<String>, note: String) {
    if notes.len() < MAX_NOTES && !notes.contains(&note) {
        notes.push(note);
    }
}
