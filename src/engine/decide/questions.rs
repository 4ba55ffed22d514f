//! The engine's part in questions: waiting for a person, sending the answer, or giving up.

use super::{Command, Decider};
use crate::engine::{AbandonReason, Goal, Question, QuestionChannel};

/// How many rounds in a row a peer may have without asking a person anything.
const MAX_IDLE_ROUNDS: usize = 32;

impl Decider<'_> {
    /// The next step for its questions, if they need one before anything else is decided.
    pub(super) fn question_step(&self) -> Option<Command> {
        if self.run.halt.is_some()
            || self.run.goal == Goal::Verify
            || self.is_forced_and_unsent()
            || self.is_budget_spent()
        {
            return None;
        }
        let questions = self.call.questions().iter().enumerate();
        let mut open = questions.filter(|(_, question)| question.needs_our_answer());
        if let Some((question, _)) = open.clone().find(|(_, question)| self.is_ready(question)) {
            return Some(Command::Reply { question, budget: self.budget });
        }
        if self.call.awaits_answer() {
            return Some(Command::Wait { until: None });
        }
        // Any other kind of question can be answered later, so it stays open.
        open.find(|(_, question)| question.via == QuestionChannel::Request)?;
        self.call.awaited_attempt().map(|attempt| Command::Abandon { attempt, why: AbandonReason::Unanswered })
    }

    fn is_forced_and_unsent(&self) -> bool {
        self.run.goal == Goal::Force && self.attempts().is_empty()
    }

    fn is_ready(&self, question: &Question) -> bool {
        let is_idle = |question: &&Question| question.summary.is_none() && question.asked >= self.run.started;
        let since = match question.decided {
            Some((at, _)) => at,
            None if question.summary.is_some() => return false,
            None if self.call.questions().iter().rev().take_while(is_idle).count() > MAX_IDLE_ROUNDS => return false,
            None => question.asked,
        };
        match &question.via {
            QuestionChannel::Round => self.run.goal.may_send(),
            QuestionChannel::Request => true,
            // An answer that could not be delivered waits for the next engine run.
            QuestionChannel::Task(id) => {
                let failure =
                    self.call.tasks().iter().find(|task| task.id == *id).and_then(|task| task.poll_failure.as_ref());
                failure.is_none_or(|(at, ..)| *at < since.max(self.run.started))
            }
        }
    }
}
