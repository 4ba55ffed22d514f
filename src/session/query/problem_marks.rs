//! The records at which a call took a turn for the worse. They are noted as they are folded, so
//! that finding the next one never means a search through the calls.

use std::time::Duration;

use crate::engine::{Attempt, Call, Flag, Moment, Outcome, State, StopReason};

/// News of one call that comes within this long is one piece of trouble.
const MERGE_WINDOW: Duration = Duration::from_millis(20);
/// How many of the latest marks are searched for one of the same call.
const LOOK_BACK: usize = 8;

/// A kind of trouble, the mildest first.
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
    pub call: u32,
}

/// What has been marked of one call.
#[derive(Clone, Copy, Default)]
struct Marked {
    unanswered: u8,
    signs: u8,
}

#[derive(Default)]
pub(in crate::session) struct ProblemMarks {
    by_kind: [Vec<ProblemMark>; 3],
    seen: Vec<Marked>,
}

impl ProblemMarks {
    pub fn of(&self, trouble: ProblemKind) -> &[ProblemMark] {
        &self.by_kind[trouble as usize]
    }

    /// Looks at a call that the last of these records has changed.
    pub fn update(&mut self, number: usize, call: &Call, moments: &[Moment]) {
        let is_smooth = |it: &Attempt| it.abandoned.is_none() && it.result().is_none_or(|it| *it == Outcome::Success);
        let is_calm = call.attempts.len() <= 1 && call.attempts.iter().all(is_smooth) && call.tasks().is_empty();
        if !call.is_own_work()
            || (is_calm && call.faults().is_empty() && call.stop_reason() != Some(StopReason::Budget))
        {
            return;
        }
        let (Some(mut trouble), Some(now)) = (self.new_problem(number, call), moments.last()) else { return };
        for (kind, marks) in ProblemKind::ALL.into_iter().zip(&mut self.by_kind) {
            let is_same = |mark: &ProblemMark| {
                mark.call as usize == number && now.longest_since(moments[mark.row as usize]) <= MERGE_WINDOW
            };
            if let Some(back) = marks.iter().rev().take(LOOK_BACK).position(is_same) {
                marks.remove(marks.len() - 1 - back);
                trouble = trouble.max(kind);
            }
        }
        self.by_kind[trouble as usize].push(ProblemMark { row: moments.len() as u32 - 1, call: number as u32 });
    }

    /// The gravest trouble that the call has now, and did not have before.
    fn new_problem(&mut self, number: usize, call: &Call) -> Option<ProblemKind> {
        let is_unanswered = |it: &&Attempt| {
            it.abandoned.is_some() || matches!(it.result(), Some(Outcome::Lost(_) | Outcome::Unclear(_)))
        };
        let unanswered = u8::try_from(call.attempts.iter().filter(is_unanswered).count()).unwrap_or(u8::MAX);
        let state = call.state();
        let signs = [
            (state == State::Failed, ProblemKind::Failure),
            (state == State::NotRun && call.attempts.iter().any(Attempt::never_ran), ProblemKind::Failure),
            // A task that a later call has answered goes on there.
            (state == State::InDoubt && call.task().is_none_or(|task| task.continued_by.is_none()), ProblemKind::Doubt),
            (call.has(Flag::Duplicate), ProblemKind::Flag),
            // Any retry that is out may be one, for as long as it is out.
            (state != State::Running && call.has(Flag::MaybeDuplicate), ProblemKind::Flag),
            (call.has(Flag::Orphan), ProblemKind::Flag),
            (call.has(Flag::OverBudget), ProblemKind::Flag),
            (!call.faults().is_empty(), ProblemKind::Doubt),
        ];
        self.seen.resize(self.seen.len().max(number + 1), Marked::default());
        let seen = &mut self.seen[number];
        let mut news = (unanswered > seen.unanswered).then_some(ProblemKind::Doubt);
        seen.unanswered = unanswered;
        for (bit, (_, trouble)) in signs.into_iter().enumerate().filter(|(_, (holds, _))| *holds) {
            news = news.max(Some(trouble).filter(|_| seen.signs & (1 << bit) == 0));
            seen.signs |= 1 << bit;
        }
        news
    }
}
