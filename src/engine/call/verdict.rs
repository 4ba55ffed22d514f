//! A call's state and flags.

use serde::Serialize;

use super::group;
use crate::engine::{AbandonReason, Attempt, Call, Outcome, Question, Runs, StopReason, Task, TaskPhase, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Held,
    Running,
    NeedsInput,
    Done,
    Failed,
    NotRun,
    InDoubt,
    Canceled,
}

impl State {
    pub const ALL: [State; 8] = [
        State::Held,
        State::Running,
        State::NeedsInput,
        State::Done,
        State::Failed,
        State::NotRun,
        State::InDoubt,
        State::Canceled,
    ];

    /// The name that scripts and filters use.
    pub fn name(self) -> &'static str {
        match self {
            State::Held => "held",
            State::Running => "running",
            State::NeedsInput => "needs_input",
            State::Done => "done",
            State::Failed => "failed",
            State::NotRun => "not_run",
            State::InDoubt => "in_doubt",
            State::Canceled => "canceled",
        }
    }

    /// A glyph and the name in words, so that no state depends on colour.
    pub fn label(self) -> &'static str {
        match self {
            State::Held => "‖ held",
            State::Running => "● running",
            State::NeedsInput => "… needs input",
            State::Done => "✓ done",
            State::Failed => "✗ failed",
            State::NotRun => "○ not run",
            State::InDoubt => "? in doubt",
            State::Canceled => "⊘ canceled",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Flag {
    Duplicate,
    MaybeDuplicate,
    Orphan,
    OverBudget,
    LateReply,
    Overlap,
    Loop,
    Repeat,
}

impl Flag {
    /// Every flag, the most serious first.
    pub const ALL: [Flag; 8] = [
        Flag::Duplicate,
        Flag::MaybeDuplicate,
        Flag::Orphan,
        Flag::OverBudget,
        Flag::LateReply,
        Flag::Overlap,
        Flag::Loop,
        Flag::Repeat,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Flag::Duplicate => "duplicate",
            Flag::MaybeDuplicate => "maybe_duplicate",
            Flag::Orphan => "orphan",
            Flag::OverBudget => "over_budget",
            Flag::LateReply => "late_reply",
            Flag::Overlap => "overlap",
            Flag::Loop => "loop",
            Flag::Repeat => "repeat",
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Flag::Duplicate => "this write ran more than once",
            Flag::MaybeDuplicate => "this write may have run more than once",
            Flag::Orphan => "it may still be running, with nobody waiting",
            Flag::OverBudget => "its budget ran out",
            Flag::LateReply => "an answer came after the caller had left",
            Flag::Overlap => "a retry left while an earlier attempt could still be running",
            Flag::Loop => "the same call has had the same answer ten or more times in a row",
            Flag::Repeat => "it equals a recent write, and is not a retry of it",
        }
    }
}

impl Call {
    pub fn state(&self) -> State {
        if self.is_held() && !self.is_group() {
            State::Held
        } else if self.is_active() || self.is_watched() {
            if self.questions().iter().any(Question::is_pending) { State::NeedsInput } else { State::Running }
        } else {
            self.idle_state()
        }
    }

    /// The state that the call would be in if nobody were waiting for it.
    pub fn idle_state(&self) -> State {
        if self.is_group() {
            return group::state(self);
        }
        let runs = self.runs();
        if let Some(task) = self.sent_task() {
            return state_of_send(self, task, runs);
        }
        if self.has_unnamed_task() {
            return State::InDoubt;
        }
        if runs.min > 0 || self.is_answered_repeat() {
            return State::Done;
        }
        if runs.max == 0 {
            return State::NotRun;
        }
        let unknown = self.possibly_run().filter(|attempt| !attempt.has_definite_non_success()).count();
        if let Some(task) = self.deferred_task()
            && self.possibly_run().any(Attempt::is_deferred)
        {
            return match task.phase {
                TaskPhase::InputRequired => State::NeedsInput,
                TaskPhase::Failed | TaskPhase::Canceled if unknown == 1 && !task.has_lost_reply => task.phase.state(),
                _ => State::InDoubt,
            };
        }
        if unknown > 0 {
            State::InDoubt
        } else if self.possibly_run().next_back().is_some_and(Attempt::needs_input) {
            State::NeedsInput
        } else {
            State::Failed
        }
    }

    pub fn flags(&self) -> impl Iterator<Item = Flag> {
        Flag::ALL.into_iter().filter(|flag| self.has(*flag))
    }

    pub fn has(&self, flag: Flag) -> bool {
        match flag {
            Flag::Duplicate => self.is_write() && self.runs().min > 1,
            Flag::MaybeDuplicate => {
                self.is_write() && (self.runs().max > 1 || self.follows_miss()) && self.runs().min <= 1
            }
            Flag::Orphan => is_orphan(self),
            Flag::OverBudget => is_over_budget(self),
            Flag::LateReply => self.attempts.iter().any(Attempt::is_late),
            Flag::Overlap => has_overlap(self),
            Flag::Loop => self.recurrence.is_in_loop && !self.is_active(),
            Flag::Repeat => {
                self.recurrence.is_repeat
                    && self.is_write()
                    && !self.recurrence.follows_miss
                    && self.state() != State::NotRun
            }
        }
    }

    /// Whether the call may have run, after an equal or similar write whose outcome was missed.
    pub fn follows_miss(&self) -> bool {
        self.recurrence.follows_miss && self.runs().max > 0
    }

    /// Whether the call has a request or a task that may still be stopped, or a question to give up on.
    pub fn is_cancellable(&self) -> bool {
        let is_open = |task: &Task| task.phase.is_open() && task.continued_by.is_none();
        let is_asking = self.state() == State::NeedsInput && self.tasks().is_empty() && !self.is_group();
        self.is_listed()
            && (self.is_active() || is_asking || self.has(Flag::Orphan) || self.tasks().iter().any(is_open))
    }

    /// Whether the call belongs in a list of work.
    pub fn is_listed(&self) -> bool {
        self.target.is_work() && self.is_present()
    }

    /// Whether the call counts by itself. A group does not, and a verify rule's lookups are part of the call that they
    /// are for.
    pub fn is_own_work(&self) -> bool {
        let is_own = self.parent.is_none() || self.is_step || self.trace.is_some() || self.is_write();
        self.is_listed() && !self.is_group() && is_own
    }

    /// Whether the call belongs in the operator's queue. A read in doubt harms nobody, so it does not.
    pub fn needs_attention(&self) -> bool {
        if !self.is_listed() || self.is_group() || self.task().is_some_and(|task| task.continued_by.is_some()) {
            return false;
        }
        if self.paused().is_some() {
            return true;
        }
        match self.state() {
            State::Held | State::NeedsInput => true,
            State::InDoubt if self.is_remote_write() => true,
            State::InDoubt if self.gaps.frames => false,
            // The effect that it was to undo remains, until the operator resolves the call.
            State::Failed | State::NotRun | State::Canceled if self.compensates().is_some() => {
                self.resolutions().is_empty() || self.has(Flag::Orphan)
            }
            _ => self.has(Flag::Orphan),
        }
    }
}

/// The idle state of a send that has a task.
fn state_of_send(call: &Call, task: &Task, runs: Runs) -> State {
    if call.attempts.iter().any(|attempt| attempt.result() == Some(&Outcome::Success)) {
        return State::Done;
    }
    let has_other_runs = !runs.is_exact() || (runs.min as usize > call.tasks().len() && call.resolutions().is_empty());
    let is_known = |attempt: &Attempt| attempt.succeeded() || attempt.has_definite_non_success();
    match task.phase.state() {
        State::InDoubt if call.is_resolved_as_run() => State::Done,
        // A task that failed does not settle another attempt, which may have done the work.
        State::Failed | State::Canceled if has_other_runs && !call.possibly_run().all(is_known) => State::InDoubt,
        state => state,
    }
}

fn is_orphan(call: &Call) -> bool {
    let may_be_running =
        |attempt: &Attempt| attempt.abandoned.is_some() && attempt.outcome.is_none() && !attempt.dismissed;
    // An agent ends its own command when it stops waiting for that.
    !call.is_active()
        && call.rules.class.is_none()
        && (call.has_orphaned_task() || (call.possibly_run().any(may_be_running) && !call.runs().is_exact()))
}

fn is_over_budget(call: &Call) -> bool {
    let ended_late = |attempt: &Attempt| {
        attempt
            .end()
            .zip(attempt.budget_left)
            .is_some_and(|((at, _), budget)| at.since(attempt.started.steady) > budget)
    };
    call.stop_reason() == Some(StopReason::Budget)
        || (call.engine_run.is_none() && call.attempts.iter().any(ended_late))
        || call.attempts.iter().any(|attempt| matches!(attempt.abandoned, Some((_, AbandonReason::Budget))))
}

fn has_overlap(call: &Call) -> bool {
    let was_running_at = |attempt: &Attempt, time: Time| {
        let ended = if attempt.is_deferred() { attempt.quiet_since() } else { attempt.answered_at() };
        attempt.started.steady < time && ended.is_none_or(|ended| ended > time)
    };
    let mut retries = call.attempts.iter().skip(1).filter(|retry| !retry.never_ran());
    retries.any(|retry| call.possibly_run().any(|earlier| was_running_at(earlier, retry.started.steady)))
}
