//! What a peer asks of our side in the middle of a call.

use crate::engine::{Call, CallEvent, Digest, Goal, MessageRef, Outcome, RecordRef, TaskId, Time};

/// The most questions kept for one call. The frames that hold the rest are still in the recording.
const MAX_QUESTIONS: usize = 1_024;

/// How a question came, which is also how its answer has to go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum QuestionChannel {
    /// In place of a result. The request is sent again with the answer, as part of the same attempt.
    Round,
    /// As a request of the peer's own, which can be answered only while its connection lasts.
    Request,
    /// In the state of a task.
    Task(TaskId),
}

/// Ties a round of input to the question that it answers, by the state that the peer gave with that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Round {
    /// There is no such state, or the recording does not have it.
    #[default]
    Any,
    State(Digest),
    /// The state was withheld, and this is by its marker.
    Hashed(Digest),
}

impl Round {
    fn matches(self, other: Round) -> bool {
        match (self, other) {
            (Round::State(one), Round::State(other)) | (Round::Hashed(one), Round::Hashed(other)) => one == other,
            _ => true,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Question {
    pub via: QuestionChannel,
    /// Where it can be read again.
    pub source: MessageRef,
    /// The start of what it asks a person. One that the config can answer has none.
    pub summary: Option<Box<str>>,
    pub round: Round,
    /// Whether it is for indoubt to answer, and not for a tapped agent.
    pub is_ours: bool,
    pub asked: Time,
    /// When the operator answered it, and where that is on record.
    pub decided: Option<(Time, RecordRef)>,
    /// When it stopped waiting, and whether that was because its answer left.
    pub closed: Option<(Time, bool)>,
}

impl Question {
    pub fn new(via: QuestionChannel, source: MessageRef, gist: Option<Box<str>>) -> Box<Question> {
        let (round, is_ours, asked, decided, closed) = Default::default();
        Box::new(Question { via, source, summary: gist, round, is_ours, asked, decided, closed })
    }

    /// Whether it waits for a person.
    pub fn is_pending(&self) -> bool {
        self.closed.is_none() && self.decided.is_none() && self.summary.is_some()
    }
}

impl Call {
    pub fn questions(&self) -> &[Question] {
        self.extras.as_ref().map_or(&[], |rest| &rest.questions)
    }

    /// Whether its latest attempt has ended with a question.
    pub fn awaits_round(&self) -> bool {
        !self.is_moved && self.attempts.last().is_some_and(|it| it.result() == Some(&Outcome::NeedsInput))
    }

    /// Whether an equal request with this input would answer its question.
    pub fn is_continued_by(&self, round: Round) -> bool {
        let asked = self.questions().iter().rfind(|it| it.via == QuestionChannel::Round).map(|it| it.round);
        self.awaits_round() && !self.is_active() && asked.is_none_or(|asked| asked.matches(round))
    }

    /// Whether it has had this input already, and has gone beyond its questions.
    pub fn has_received_input(&self, round: Round) -> bool {
        !self.awaits_round()
            && self.extras.as_ref().and_then(|rest| rest.round).is_some_and(|(_, last)| last.matches(round))
    }

    /// Whether the operator has given up on its question.
    pub fn is_given_up(&self) -> bool {
        self.awaits_round() && self.attempts.last().is_some_and(|it| it.dismissed)
    }

    /// The first question that the operator can answer, with its number.
    pub fn open_question(&self) -> Option<(usize, &Question)> {
        let mut open = self.questions().iter().enumerate().filter(|(_, it)| it.is_ours && it.closed.is_none());
        open.find(|(_, it)| it.is_pending() || (it.summary.is_some() && !self.has_active_run()))
    }

    /// Whether the engine is waiting for the operator to answer a question.
    pub fn awaits_answer(&self) -> bool {
        self.questions().iter().any(|it| it.is_ours && it.is_pending())
            && self.engine_run.as_ref().is_some_and(|drive| {
                drive.is_attended && drive.goal != Goal::Verify && drive.halt.is_none() && drive.stopped.is_none()
            })
    }

    pub(in crate::engine) fn add_question(&mut self, at: Time, question: Question) {
        // A task's latest state holds all that it still asks.
        if matches!(question.via, QuestionChannel::Task(_)) {
            self.close_questions(at, false, |it| it.via == question.via);
        }
        if self.questions().len() < MAX_QUESTIONS {
            self.extras_mut().questions.push(Question { asked: at, ..question });
        }
    }

    /// Closes the questions that a fact answers, or makes pointless.
    pub(in crate::engine) fn close_superseded_questions(&mut self, at: Time, fact: &CallEvent) {
        let is_deferred = self.attempts.last().is_some_and(|it| it.result() == Some(&Outcome::Deferred));
        match fact {
            CallEvent::Continued { .. } => self.close_questions(at, true, |it| it.via == QuestionChannel::Round),
            CallEvent::QuestionClosed { source, is_answer } => {
                self.close_questions(at, *is_answer, |it| it.source == *source)
            }
            CallEvent::Sending | CallEvent::Observed { .. } | CallEvent::Resolved { .. } => {
                self.close_questions(at, false, |_| true)
            }
            // A task's question stands until that task is heard to have ended.
            CallEvent::Cancelled => self.close_questions(at, false, |it| !matches!(it.via, QuestionChannel::Task(_))),
            CallEvent::Concluded { outcome: Outcome::Deferred, .. } => {}
            CallEvent::Concluded { attempt, .. } | CallEvent::Abandoned { attempt, .. }
                if attempt + 1 == self.attempts.len() =>
            {
                self.close_questions(at, false, |it| {
                    it.via == QuestionChannel::Request || (is_deferred && it.via != QuestionChannel::Round)
                });
            }
            CallEvent::OwnerGone => self.close_questions(at, false, |it| it.via == QuestionChannel::Request),
            _ => {}
        }
    }

    pub(in crate::engine) fn close_questions(
        &mut self,
        at: Time,
        is_answered: bool,
        picks: impl Fn(&Question) -> bool,
    ) {
        let questions = self.extras.iter_mut().flat_map(|rest| &mut rest.questions);
        questions.filter(|it| picks(it)).for_each(|it| _ = it.closed.get_or_insert((at, is_answered)));
    }
}
