//! A call's state and flags.

use serde::Serialize;

use crate::engine::{AbandonReason, Attempt, Call, Outcome, Question, StopReason, Task, TaskPhase};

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
    Repeat,
}

impl Flag {
    /// Every flag, the gravest first.
    pub const ALL: [Flag; 7] = [
        Flag::Duplicate,
        Flag::MaybeDuplicate,
        Flag::Orphan,
        Flag::OverBudget,
        Flag::LateReply,
        Flag::Overlap,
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

    /// The state that it would be in if nobody were waiting for it.
    pub fn idle_state(&self) -> State {
        let runs = self.runs();
        let is_definite = |a: &Attempt| matches!(a.result(), Some(Outcome::Failure(_))) || a.needs_input();
        let is_known = |attempt: &Attempt| attempt.succeeded() || is_definite(attempt);
        if self.is_group() {
            self.group_state()
        } else if let Some(task) = self.sent_task() {
            let has_others =
                !runs.is_exact() || (runs.min as usize > self.tasks().len() && self.resolutions().is_empty());
            match task.phase.state() {
                _ if self.attempts.iter().any(|a| a.result() == Some(&Outcome::Success)) => State::Done,
                State::InDoubt if self.is_resolved_as_run() => State::Done,
                // A task that came to nothing does not settle another attempt, which may have done the work.
                State::Failed | State::Canceled if has_others && !self.possibly_run().all(is_known) => State::InDoubt,
                state => state,
            }
        } else if self.has_unnamed_task() {
            State::InDoubt
        } else if runs.min > 0 || self.is_answered_repeat() {
            State::Done
        } else if runs.max == 0 {
            State::NotRun
        } else if let Some(task) = self.deferred_task().filter(|_| self.possibly_run().any(Attempt::is_deferred)) {
            let is_alone = self.possibly_run().filter(|it| !is_definite(it)).count() == 1;
            match task.phase {
                TaskPhase::InputRequired => State::NeedsInput,
                TaskPhase::Failed | TaskPhase::Canceled if is_alone => task.phase.state(),
                _ => State::InDoubt,
            }
        } else if !self.possibly_run().all(is_definite) {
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
            Flag::MaybeDuplicate => self.is_write() && self.runs().min <= 1 && self.runs().max > 1,
            Flag::Orphan => {
                let is_adrift = |a: &Attempt| a.abandoned.is_some() && a.outcome.is_none() && !a.dismissed;
                !self.is_active()
                    && (self.has_orphaned_task() || (self.possibly_run().any(is_adrift) && !self.runs().is_exact()))
            }
            Flag::OverBudget => {
                let is_late = |a: &Attempt| {
                    a.end().zip(a.budget_left).is_some_and(|((at, _), it)| at.since(a.started.steady) > it)
                };
                self.stop_reason() == Some(StopReason::Budget)
                    || (self.engine_run.is_none() && self.attempts.iter().any(is_late))
                    || self.attempts.iter().any(|attempt| matches!(attempt.abandoned, Some((_, AbandonReason::Budget))))
            }
            Flag::LateReply => self.attempts.iter().any(Attempt::is_late),
            Flag::Overlap => self.attempts.iter().skip(1).filter(|retry| !retry.never_ran()).any(|retry| {
                let left = retry.started.steady;
                let ended = |a: &Attempt| if a.is_deferred() { a.quiet_since() } else { a.answered_at() };
                self.possibly_run().any(|a| a.started.steady < left && ended(a).is_none_or(|at| at > left))
            }),
            Flag::Repeat => self.is_repeat && self.is_write(),
        }
    }

    /// Whether it has a request or a task that may still be stopped, or a question to give up on.
    pub fn is_cancellable(&self) -> bool {
        let is_open = |task: &Task| task.phase.is_open() && task.continued_by.is_none();
        let is_asking = self.state() == State::NeedsInput && self.tasks().is_empty() && !self.is_group();
        self.is_listed()
            && (self.is_active() || is_asking || self.has(Flag::Orphan) || self.tasks().iter().any(is_open))
    }

    /// Whether it belongs in a list of work.
    pub fn is_listed(&self) -> bool {
        self.target.is_work() && !self.is_moved
    }

    /// Whether it counts as a call by itself. A scope does not, and a verify rule's lookups are part of
    /// the call that they are for.
    pub fn is_own_work(&self) -> bool {
        let is_own = self.parent.is_none() || self.is_step || self.trace.is_some() || self.is_write();
        self.is_listed() && !self.is_group() && is_own
    }

    /// Whether it belongs in the operator's queue. A read in doubt harms nobody, so it does not.
    pub fn needs_attention(&self) -> bool {
        self.is_listed()
            && !self.is_group()
            && self.task().is_none_or(|task| task.continued_by.is_none())
            && match self.state() {
                State::Held | State::NeedsInput => true,
                _ if self.paused().is_some() => true,
                State::InDoubt if self.is_write() => true,
                // What it was to undo still stands, until the operator has had a word on that.
                State::Failed | State::NotRun | State::Canceled if self.compensates().is_some() => {
                    self.resolutions().is_empty() || self.has(Flag::Orphan)
                }
                _ => self.has(Flag::Orphan),
            }
    }
}
