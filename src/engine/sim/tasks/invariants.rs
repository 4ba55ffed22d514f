//! What has to hold after every fact, before every command, and whenever the engine stops.

use std::time::Duration;

use super::{World, job_of};
use crate::engine::decide::{Chore, Command};
use crate::engine::*;

/// The situations that a full run has to reach.
pub const MARKS: &[&str] = &[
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
const WINDING_DOWN: Duration = Duration::from_secs(20);

/// What has happened under the current order, kept apart from the engine's own books.
#[derive(Default)]
pub struct Stint {
    goal: Option<Goal>,
    deadline: Time,
    first_attempt: usize,
    pub cancelled: Option<Time>,
    pub unwanted: Vec<(usize, Time)>,
    /// The tasks for which a cancellation was sent, reached the agent, or was refused for good.
    asked: Vec<usize>,
    pub reached: Vec<usize>,
    pub refused: Vec<usize>,
    searched: Option<Time>,
    refreshes: usize,
}

impl Stint {
    pub fn new(goal: Goal, deadline: Time, first_attempt: usize) -> Stint {
        Stint { goal: Some(goal), deadline, first_attempt, ..Stint::default() }
    }

    /// Since when all its work is to be stopped.
    fn over_since(&self, now: Time) -> Option<Time> {
        let spent = self.deadline - MILLISECOND;
        self.cancelled.into_iter().chain((now > spent && self.goal != Some(Goal::Verify)).then_some(spent)).min()
    }

    fn tries(&self, job: usize) -> usize {
        self.asked.iter().filter(|asked| **asked == job).count()
    }

    fn is_unwanted(&self, task: &Task) -> bool {
        self.unwanted.iter().any(|(job, _)| *job == job_of(task))
    }

    fn is_doomed(&self, task: &Task, now: Time) -> bool {
        let is_over = task.phase == Phase::Working && self.over_since(now).is_some();
        is_over || (task.phase.is_open() && (self.cancelled.is_some() || self.is_unwanted(task)))
    }
}

impl World {
    fn mark(&mut self, mark: &'static str, is_reached: bool) {
        self.marks.extend(is_reached.then_some(mark));
    }

    fn successes(&self) -> u32 {
        self.call.attempts.iter().filter(|attempt| attempt.result() == Some(&Outcome::Success)).count() as u32
    }

    pub(super) fn check(&mut self) {
        let (runs, truth, twins) = (self.call.runs(), self.agent.runs(), self.agent.twins());
        assert!(runs.min <= truth, "it ran {truth} times, and the verdict says {runs}");
        if twins > 0 {
            let sent = self.call.attempts.iter().filter(|attempt| !attempt.is_void()).count();
            self.proven_twins = self.proven_twins.max(self.call.tasks().len().saturating_sub(sent) as u32);
        }
        if self.rules.settle.is_none() || self.agent.bare <= self.successes() {
            let sent = truth - twins;
            assert!(sent + self.proven_twins <= runs.max, "it ran {truth} times, and the verdict says {runs}");
            assert!(sent <= 1 + self.forced, "{sent} messages ran, and {} were forced", self.forced);
        }
        for task in self.call.tasks().iter().filter(|task| task.phase.is_terminal()) {
            assert_eq!(task.phase, self.agent.jobs[job_of(task)].phase, "task {} did not end that way", task.id);
        }
    }

    pub(super) fn check_command(&mut self, command: Command) {
        let (now, tasks) = (self.now, self.call.tasks());
        if let Some(since) = self.stint.over_since(now) {
            assert!(now <= since + WINDING_DOWN * (tasks.len() as u32 + 1), "the engine is slow to stop");
        }
        if matches!(command, Command::Wait { .. } | Command::Tend { chore: Chore::Follow { .. }, .. }) {
            let is_unasked = |task: &&Task| task.phase.is_open() && !self.stint.asked.contains(&job_of(task));
            let is_ignored = tasks.iter().filter(is_unasked).any(|task| self.stint.is_unwanted(task));
            assert!(!is_ignored, "the engine waits, and the operator has asked it to cancel a task");
        }
        match command {
            Command::Send { budget } => self.check_send(budget.unwrap()),
            Command::Wait { until } => {
                let failed = tasks.iter().filter(|task| self.is_to_be_asked_again(task)).filter_map(failed_at).min();
                assert!(failed.is_none_or(|at| until <= Some(at + RETRY_PAUSE)), "a failed cancellation is put off");
            }
            Command::Look { .. } => self.stint.searched = Some(now),
            Command::Leave { why: Leave::Overtaken, .. } => {
                assert!(self.call.runs().is_exact(), "an attempt was left for a task that may be another's");
                self.mark("overtaken", true);
            }
            Command::Tend { task, chore: Chore::Cancel { .. } } => {
                let (task, job) = (&tasks[task], job_of(&tasks[task]));
                assert!(self.stint.is_doomed(task, now), "task {job} is cancelled for no reason");
                let is_for_budget = self.stint.cancelled.is_none() && !self.stint.is_unwanted(task);
                self.mark("cancelled for the budget", is_for_budget);
                self.mark("cancel sent again", self.stint.asked.contains(&job));
                self.stint.asked.push(job);
            }
            Command::Tend { chore: Chore::Refresh { .. }, .. } if self.stint.goal == Some(Goal::Verify) => {
                self.stint.refreshes += usize::from(self.stint.asked.is_empty());
                assert!(self.stint.refreshes <= tasks.len() * (tasks.len() + 2), "a verification keeps polling");
            }
            Command::Stop(_) => self.check_stop(),
            _ => {}
        }
    }

    fn is_to_be_asked_again(&self, task: &Task) -> bool {
        let job = job_of(task);
        (1..CANCEL_TRIES).contains(&self.stint.tries(job))
            && !self.stint.refused.contains(&job)
            && self.stint.is_doomed(task, self.now)
    }

    fn check_send(&mut self, budget: Duration) {
        let (runs, goal) = (self.call.runs(), self.stint.goal.unwrap());
        assert!(budget >= MILLISECOND, "an attempt started on a spent budget");
        assert_eq!(self.now + budget, self.stint.deadline, "the budget carried is not what is left");
        assert!(goal.may_send() && self.stint.cancelled.is_none(), "nobody wanted it sent");
        assert!(self.call.attempts.len() - self.stint.first_attempt < self.rules.attempts as usize, "over the cap");
        assert!(goal == Goal::Force || self.call.tasks().is_empty(), "a call that has a task was retried");
        self.mark("resent once absent", goal != Goal::Force && runs.max == 0 && self.call.basis().verification);
        self.mark("resent with its key", goal != Goal::Force && runs.max > 0);
        self.mark("forced after a twin", self.proven_twins > 0);
    }

    fn check_stop(&mut self) {
        let (stint, now) = (&self.stint, self.now);
        for job in self.call.tasks().iter().filter(|task| stint.is_doomed(task, now)).map(job_of) {
            let tries = stint.tries(job);
            let is_done = stint.reached.contains(&job) || stint.refused.contains(&job) || tries >= CANCEL_TRIES;
            assert!(is_done, "task {job} was left running after {tries} tries to cancel it");
        }
        if let Some(since) = stint.over_since(now).filter(|_| !self.call.runs().is_exact()) {
            assert!(stint.searched >= Some(since), "a task that nobody can name was not looked for, to cancel it");
        }
        let (goal, phase) = (stint.goal.unwrap(), self.call.task().map(|task| task.phase));
        let is_retry = goal == Goal::Complete && stint.first_attempt > 0;
        self.mark("retry of an interrupted task", is_retry && phase.is_some_and(Phase::is_interrupted));
        self.mark("verified a working task", goal == Goal::Verify && phase == Some(Phase::Working));
    }

    pub(super) fn check_at_rest(&mut self) {
        let (call, state, why) = (&self.call, self.call.state(), self.call.why());
        let has = |test: fn(&Task) -> bool| call.tasks().iter().any(test);
        if self.is_verbose {
            println!("{state:?} {} {why}", call.runs());
        }
        if state == State::Canceled {
            assert!(self.agent.jobs.iter().any(|job| job.phase == Phase::Canceled), "the agent cancelled nothing");
        }
        let is_ended = matches!(state, State::Canceled | State::Failed);
        assert!(!is_ended || !has(|task| task.phase.is_open()), "it is {state:?}, and has an open task");
        let is_vouched_for = self.vouched.is_some_and(|sent| call.attempts[sent..].iter().all(Attempt::is_void));
        if has(|task| task.phase == Phase::Working) && !is_vouched_for {
            assert!(call.has(Flag::Orphan) && call.needs_attention(), "a task was left working, and is no orphan");
        }
        assert!(why.ends_with('.'));
        assert!(!why.contains("operator") || !call.words().is_empty(), "the operator said nothing: {why}");
        assert!(!why.starts_with("No answer") || !has(|task| task.attempt.is_some()), "an answer did: {why}");

        let is_error = |attempt: &Attempt| matches!(attempt.result(), Some(Outcome::Failure(_)));
        let reached = [
            ("found", has(|task| task.attempt.is_none())),
            ("found after an error", has(|_| true) && call.attempts.iter().all(is_error)),
            ("found a twin", self.proven_twins > 0),
            ("forgotten", has(|task| task.phase == Phase::Forgotten)),
            ("bare success beside a task", has(|_| true) && self.successes() > 0),
            ("cancel confirmed", has(|task| task.cancel_state() == Some(CancelState::Confirmed))),
            ("cancel too late", has(|task| task.cancel_state() == Some(CancelState::TooLate))),
            ("cancel unconfirmed", has(|task| task.cancel_state() == Some(CancelState::Requested))),
        ];
        self.marks.extend(reached.into_iter().filter_map(|(mark, is_reached)| is_reached.then_some(mark)));
        self.marks.extend(self.call.flags().map(Flag::name).chain([state.name()]));
    }
}

fn failed_at(task: &Task) -> Option<Time> {
    task.cancel.as_ref()?.failed
}
