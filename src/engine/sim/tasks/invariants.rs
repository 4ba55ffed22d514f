//! What has to hold after every event, before every command, and whenever the engine stops.

use std::time::Duration;

use super::{World, job_of};
use crate::engine::decide::{Command, TaskOp};
use crate::engine::*;

/// The situations that a full run has to reach.
pub const REQUIRED_COVERAGE: &[&str] = &[
    "done",
    "failed",
    "not_run",
    "in_doubt",
    "needs_input",
    "canceled",
    "duplicate",
    "maybe_duplicate",
    "orphan",
    "over_budget",
    "crash",
    "found",
    "found after an error",
    "found a twin",
    "forced after a twin",
    "forgotten",
    "bare success beside a task",
    "overtaken",
    "resent once absent",
    "resent with its key",
    "retry of an interrupted task",
    "verified a working task",
    "cancelled for the budget",
    "one cancelled",
    "one cancelled in silence",
    "cancel sent again",
    "cancel confirmed",
    "cancel too late",
    "cancel unconfirmed",
];
const MILLISECOND: Duration = Duration::from_millis(1);
/// How often a cancellation that does not get through has to be tried, and how soon.
const CANCEL_TRIES: usize = 3;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How long searches and requests that hang can keep the engine, for each task and once more.
const MAX_SHUTDOWN_TIME: Duration = Duration::from_secs(20);

/// What has happened under the current engine run, kept apart from the engine's own state.
#[derive(Default)]
pub struct RunLog {
    goal: Option<Goal>,
    deadline: Time,
    first_attempt: usize,
    pub cancelled: Option<Time>,
    pub unwanted: Vec<(usize, Time)>,
    /// The tasks for which a cancellation was sent, reached the peer, or was refused for good.
    asked: Vec<usize>,
    pub reached: Vec<usize>,
    pub refused: Vec<usize>,
    searched: Option<Time>,
    refreshes: usize,
}

impl RunLog {
    pub fn new(goal: Goal, deadline: Time, first_attempt: usize) -> RunLog {
        RunLog { goal: Some(goal), deadline, first_attempt, ..RunLog::default() }
    }

    /// Since when all its work is to be stopped.
    fn stopping_since(&self, now: Time) -> Option<Time> {
        let spent = self.deadline - MILLISECOND;
        self.cancelled.into_iter().chain((now > spent && self.goal != Some(Goal::Verify)).then_some(spent)).min()
    }

    fn tries(&self, job: usize) -> usize {
        self.asked.iter().filter(|asked| **asked == job).count()
    }

    fn is_unwanted(&self, task: &Task) -> bool {
        self.unwanted.iter().any(|(job, _)| *job == job_of(task))
    }

    fn should_be_cancelled(&self, task: &Task, now: Time) -> bool {
        let is_over = task.phase == TaskPhase::Working && self.stopping_since(now).is_some();
        is_over || (task.phase.is_open() && (self.cancelled.is_some() || self.is_unwanted(task)))
    }
}

impl World {
    fn cover(&mut self, situation: &'static str, is_reached: bool) {
        if is_reached {
            self.coverage.insert(situation);
        }
    }

    fn successes(&self) -> u32 {
        self.call.attempts.iter().filter(|attempt| attempt.result() == Some(&Outcome::Success)).count() as u32
    }

    pub(super) fn check(&mut self) {
        let runs = self.call.runs();
        let truth = self.peer.runs();
        let duplicates = self.peer.duplicates();
        assert!(runs.min <= truth, "it ran {truth} times, and the verdict says {runs}");
        if duplicates > 0 {
            let sent = self.call.attempts.iter().filter(|attempt| !attempt.never_ran()).count();
            self.proven_duplicates = self.proven_duplicates.max(self.call.tasks().len().saturating_sub(sent) as u32);
        }
        if self.rules.settle.is_none() || self.peer.bare <= self.successes() {
            let sent = truth - duplicates;
            assert!(sent + self.proven_duplicates <= runs.max, "it ran {truth} times, and the verdict says {runs}");
            assert!(sent <= 1 + self.forced, "{sent} messages ran, and {} were forced", self.forced);
        }
        for task in self.call.tasks().iter().filter(|task| task.phase.is_terminal()) {
            assert_eq!(task.phase, self.peer.jobs[job_of(task)].phase, "task {} did not end that way", task.id);
        }
    }

    pub(super) fn check_command(&mut self, command: Command) {
        let now = self.now;
        let tasks = self.call.tasks();
        if let Some(since) = self.run_log.stopping_since(now) {
            assert!(now <= since + MAX_SHUTDOWN_TIME * (tasks.len() as u32 + 1), "the engine is slow to stop");
        }
        if matches!(command, Command::Wait { .. } | Command::Task { op: TaskOp::Follow { .. }, .. }) {
            let is_unasked = |task: &&Task| task.phase.is_open() && !self.run_log.asked.contains(&job_of(task));
            let is_ignored = tasks.iter().filter(is_unasked).any(|task| self.run_log.is_unwanted(task));
            assert!(!is_ignored, "the engine waits, and the operator has asked it to cancel a task");
        }
        match command {
            Command::Send { budget } => self.check_send(budget.unwrap()),
            Command::Wait { until } => {
                let failed = tasks.iter().filter(|task| self.is_to_be_asked_again(task)).filter_map(failed_at).min();
                assert!(failed.is_none_or(|at| until <= Some(at + RETRY_PAUSE)), "a failed cancellation is put off");
            }
            Command::Verify { .. } => self.run_log.searched = Some(now),
            Command::Abandon { why: AbandonReason::Overtaken, .. } => {
                assert!(self.call.runs().is_exact(), "an attempt was left for a task that may be another's");
                self.cover("overtaken", true);
            }
            Command::Task { task, op: TaskOp::Cancel { .. } } => {
                let task = &tasks[task];
                let job = job_of(task);
                assert!(self.run_log.should_be_cancelled(task, now), "task {job} is cancelled for no reason");
                let is_for_budget = self.run_log.cancelled.is_none() && !self.run_log.is_unwanted(task);
                self.cover("cancelled for the budget", is_for_budget);
                self.cover("cancel sent again", self.run_log.asked.contains(&job));
                self.run_log.asked.push(job);
            }
            Command::Task { op: TaskOp::Refresh { .. }, .. } if self.run_log.goal == Some(Goal::Verify) => {
                self.run_log.refreshes += usize::from(self.run_log.asked.is_empty());
                assert!(self.run_log.refreshes <= tasks.len() * (tasks.len() + 2), "a verification keeps polling");
            }
            Command::Stop(_) => self.check_stop(),
            _ => {}
        }
    }

    fn is_to_be_asked_again(&self, task: &Task) -> bool {
        let job = job_of(task);
        (1..CANCEL_TRIES).contains(&self.run_log.tries(job))
            && !self.run_log.refused.contains(&job)
            && self.run_log.should_be_cancelled(task, self.now)
    }

    fn check_send(&mut self, budget: Duration) {
        let runs = self.call.runs();
        let goal = self.run_log.goal.unwrap();
        assert!(budget >= MILLISECOND, "an attempt started on a spent budget");
        assert_eq!(self.now + budget, self.run_log.deadline, "the budget carried is not what is left");
        assert!(goal.may_send(), "the goal allows no attempt");
        assert!(self.run_log.cancelled.is_none(), "a cancelled call was sent");
        assert!(self.call.attempts.len() - self.run_log.first_attempt < self.rules.attempts as usize, "over the cap");
        assert!(goal == Goal::Force || self.call.tasks().is_empty(), "a call that has a task was retried");
        self.cover("resent once absent", goal != Goal::Force && runs.max == 0 && self.call.basis().verification);
        self.cover("resent with its key", goal != Goal::Force && runs.max > 0);
        self.cover("forced after a twin", self.proven_duplicates > 0);
    }

    fn check_stop(&mut self) {
        let log = &self.run_log;
        let now = self.now;
        for job in self.call.tasks().iter().filter(|task| log.should_be_cancelled(task, now)).map(job_of) {
            let tries = log.tries(job);
            let is_done = log.reached.contains(&job) || log.refused.contains(&job) || tries >= CANCEL_TRIES;
            assert!(is_done, "task {job} was left running after {tries} tries to cancel it");
        }
        if let Some(since) = log.stopping_since(now)
            && !self.call.runs().is_exact()
        {
            assert!(log.searched >= Some(since), "a task that nobody can name was not looked for, to cancel it");
        }
        let goal = log.goal.unwrap();
        let phase = self.call.task().map(|task| task.phase);
        let is_retry = goal == Goal::Complete && log.first_attempt > 0;
        self.cover("retry of an interrupted task", is_retry && phase.is_some_and(TaskPhase::is_interrupted));
        self.cover("verified a working task", goal == Goal::Verify && phase == Some(TaskPhase::Working));
    }

    pub(super) fn check_idle(&mut self) {
        let call = &self.call;
        let state = self.call.state();
        let why = self.call.explain();
        let has = |test: fn(&Task) -> bool| call.tasks().iter().any(test);
        if self.is_verbose {
            println!("{state:?} {} {why}", call.runs());
        }
        if state == State::Canceled {
            assert!(self.peer.jobs.iter().any(|job| job.phase == TaskPhase::Canceled), "the agent cancelled nothing");
        }
        let is_ended = matches!(state, State::Canceled | State::Failed);
        assert!(!is_ended || !has(|task| task.phase.is_open()), "it is {state:?}, and has an open task");
        let is_resolved_as_run =
            self.resolved_as_run.is_some_and(|sent| call.attempts[sent..].iter().all(Attempt::never_ran));
        if has(|task| task.phase == TaskPhase::Working) && !is_resolved_as_run {
            assert!(call.has(Flag::Orphan), "a task was left working, and is no orphan");
            assert!(call.needs_attention(), "a task was left working, and is not in the queue");
        }
        assert!(why.ends_with('.'));
        assert!(!why.contains("operator") || !call.resolutions().is_empty(), "the operator said nothing: {why}");
        assert!(!why.starts_with("No answer") || !has(|task| task.attempt.is_some()), "an answer did: {why}");

        let is_error = |attempt: &Attempt| matches!(attempt.result(), Some(Outcome::Failure(_)));
        let reached = [
            ("found", has(|task| task.attempt.is_none())),
            ("found after an error", has(|_| true) && call.attempts.iter().all(is_error)),
            ("found a twin", self.proven_duplicates > 0),
            ("forgotten", has(|task| task.phase == TaskPhase::Forgotten)),
            ("bare success beside a task", has(|_| true) && self.successes() > 0),
            ("cancel confirmed", has(|task| task.cancel_state() == Some(CancelState::Confirmed))),
            ("cancel too late", has(|task| task.cancel_state() == Some(CancelState::TooLate))),
            ("cancel unconfirmed", has(|task| task.cancel_state() == Some(CancelState::Requested))),
        ];
        for (situation, is_reached) in reached {
            self.cover(situation, is_reached);
        }
        self.coverage.extend(self.call.flags().map(Flag::name).chain([state.name()]));
    }
}

fn failed_at(task: &Task) -> Option<Time> {
    task.cancel.as_ref()?.failed
}
