//! The records at which a call gained a problem. Records are marked as they are applied, so that finding the next
//! problem never means a search through the calls.

use std::time::Duration;

use crate::engine::{Attempt, Call, CallIndex, Flag, Moment, Outcome, PerCall, State, StopReason};

/// Problems of one call that come within this long get one mark.
const MERGE_WINDOW: Duration = Duration::from_millis(20);
/// How many of the latest marks are searched for one of the same call.
const LOOK_BACK: usize = 8;

/// A kind of problem, the mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProblemKind {
    Failure,
    /// An attempt went without a definite answer.
    Doubt,
    /// A duplicate, a possible one, an orphan or a spent budget.
    Flag,
}

impl ProblemKind {
    pub const ALL: [ProblemKind; 3] = [ProblemKind::Failure, ProblemKind::Doubt, ProblemKind::Flag];
}

#[derive(Clone, Copy)]
pub struct ProblemMark {
    pub row: u32,
    pub call: CallIndex,
}

/// The problems of one call that already have a mark.
#[derive(Clone, Copy, Default)]
struct Marked {
    unanswered: u8,
    /// One bit for each condition in `new_problem`.
    conditions: u8,
}

#[derive(Default)]
pub(super) struct ProblemMarks {
    by_kind: [Vec<ProblemMark>; 3],
    marked: PerCall<Marked>,
}

impl ProblemMarks {
    pub fn of(&self, problem: ProblemKind) -> &[ProblemMark] {
        &self.by_kind[problem as usize]
    }

    /// Adds a mark if the latest record gave the call a new problem. `moments` has the time of each record.
    pub fn update(&mut self, index: CallIndex, call: &Call, moments: &[Moment]) {
        let is_smooth = |attempt: &Attempt| {
            attempt.abandoned.is_none() && attempt.result().is_none_or(|outcome| *outcome == Outcome::Success)
        };
        let is_untroubled = call.attempts.len() <= 1 && call.attempts.iter().all(is_smooth) && call.tasks().is_empty();
        if !call.is_own_work()
            || (is_untroubled && call.faults().is_empty() && call.stop_reason() != Some(StopReason::Budget))
        {
            return;
        }
        let (Some(mut problem), Some(now)) = (self.new_problem(index, call), moments.last()) else { return };
        for (kind, marks) in ProblemKind::ALL.into_iter().zip(&mut self.by_kind) {
            let is_same = |mark: &ProblemMark| {
                mark.call == index && now.longest_since(moments[mark.row as usize]) <= MERGE_WINDOW
            };
            if let Some(back) = marks.iter().rev().take(LOOK_BACK).position(is_same) {
                marks.remove(marks.len() - 1 - back);
                problem = problem.max(kind);
            }
        }
        self.by_kind[problem as usize].push(ProblemMark { row: moments.len() as u32 - 1, call: index });
    }

    /// Adds the mark of a flag at a row that may be an earlier one, unless that row has such a mark.
    pub fn insert_flag(&mut self, call: CallIndex, row: usize) {
        let marks = &mut self.by_kind[ProblemKind::Flag as usize];
        if let Err(position) = marks.binary_search_by_key(&(row as u32), |mark| mark.row) {
            marks.insert(position, ProblemMark { row: row as u32, call });
        }
    }

    /// The most severe problem that the call has now, and did not have before.
    fn new_problem(&mut self, index: CallIndex, call: &Call) -> Option<ProblemKind> {
        let is_unanswered = |attempt: &&Attempt| {
            attempt.abandoned.is_some() || matches!(attempt.result(), Some(Outcome::Lost(_) | Outcome::Unclear(_)))
        };
        let unanswered = u8::try_from(call.attempts.iter().filter(is_unanswered).count()).unwrap_or(u8::MAX);
        let state = call.state();
        let conditions = [
            (state == State::Failed, ProblemKind::Failure),
            (state == State::NotRun && call.attempts.iter().any(Attempt::never_ran), ProblemKind::Failure),
            // A task that a later call has answered goes on there.
            (state == State::InDoubt && call.task().is_none_or(|task| task.continued_by.is_none()), ProblemKind::Doubt),
            (call.has(Flag::Duplicate), ProblemKind::Flag),
            // Any retry may be a duplicate for as long as it is in flight.
            (state != State::Running && call.has(Flag::MaybeDuplicate), ProblemKind::Flag),
            (call.has(Flag::Orphan), ProblemKind::Flag),
            (call.has(Flag::OverBudget), ProblemKind::Flag),
            (!call.faults().is_empty(), ProblemKind::Doubt),
        ];
        let marked = self.marked.get_or_fill(index, Marked::default());
        let mut worst = (unanswered > marked.unanswered).then_some(ProblemKind::Doubt);
        marked.unanswered = unanswered;
        for (bit, (holds, kind)) in conditions.into_iter().enumerate() {
            if holds && marked.conditions & (1 << bit) == 0 {
                worst = worst.max(Some(kind));
                marked.conditions |= 1 << bit;
            }
        }
        worst
    }
}
