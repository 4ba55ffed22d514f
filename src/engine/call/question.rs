//! The input that a peer asks for in the middle of a call.

use crate::engine::{Attempt, Call, CallEvent, Digest, MessageRef, Outcome, RecordRef, TaskId, Time};

/// The most questions kept for one call. The frames that hold the rest are still in the recording.
const MAX_QUESTIONS: usize = 1_024;

/// How a question came, which is also how its answer has to be sent.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum QuestionChannel {
    /// In place of a result. The request is sent again with the answer, as part of the same attempt.
    Round,
    /// As a request from the peer, which can be answered only while its connection lasts.
    Request,
    /// In the status of a task.
    Task(TaskId),
}

/// Ties a round of input to the question that it answers, by the state that the peer sent with the question.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Round {
    /// There is no such state, or the recording does not have it.
    #[default]
    Any,
    State(Digest),
    /// The state was not recorded, and this is the digest of its placeholder.
    Hashed(Digest),
}

impl Round {
    pub(in crate::engine) fn matches(self, other: Round) -> bool {
        match (self, other) {
            (Round::State(one), Round::State(other)) | (Round::Hashed(one), Round::Hashed(other)) => one == other,
            _ => true,
        }
    }
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Question {
    pub via: QuestionChannel,
    /// The message that holds the question.
    pub source: MessageRef,
    /// The start of what it asks a person. A question that the config can answer has none.
    pub summary: Option<Box<str>>,
    pub round: Round,
    /// Whether indoubt has to answer it, and not a tapped client.
    pub is_ours: bool,
    pub asked: Time,
    /// When the operator answered it, and the record of that answer.
    pub decided: Option<(Time, RecordRef)>,
    /// When the question was closed, and whether that was because its answer was sent.
    pub closed: Option<(Time, bool)>,
}

impl Question {
    pub fn new(via: QuestionChannel, source: MessageRef, summary: Option<Box<str>>) -> Box<Question> {
        Box::new(Question {
            via,
            source,
            summary,
            round: Round::Any,
            is_ours: false,
            asked: Time::default(),
            decided: None,
            closed: None,
        })
    }

    /// Whether the question waits for a person.
    pub fn is_pending(&self) -> bool {
        self.closed.is_none() && self.decided.is_none() && self.summary.is_some()
    }

    /// Whether indoubt still has to send an answer to it.
    pub(in crate::engine) fn needs_our_answer(&self) -> bool {
        self.is_ours && self.closed.is_none()
    }
}

/// The rounds of input of one call, in each of which the client sends its request again with an answer.
pub struct InputRounds<'a> {
    pub(super) call: &'a Call,
}

impl InputRounds<'_> {
    /// Whether the latest attempt has ended with a question.
    pub fn is_awaited(&self) -> bool {
        self.call.is_present() && self.call.attempts.last().and_then(Attempt::result) == Some(&Outcome::NeedsInput)
    }

    /// Whether an equal request with this input would answer the call's question.
    pub fn is_continued_by(&self, round: Round) -> bool {
        let asked = self.call.questions().iter().rfind(|question| question.via == QuestionChannel::Round);
        self.is_awaited() && !self.call.is_active() && asked.is_none_or(|question| question.round.matches(round))
    }

    /// Whether the call has had this input already, and has no further round.
    pub fn has_received(&self, round: Round) -> bool {
        self.received().is_some_and(|last| last.matches(round))
    }

    /// The latest input that was sent for the call, unless it waits for more.
    pub(in crate::engine) fn received(&self) -> Option<Round> {
        let (_, round) = self.call.extras.as_ref()?.round?;
        (!self.is_awaited()).then_some(round)
    }

    /// Whether the operator has given up on the call's question.
    pub fn is_given_up(&self) -> bool {
        self.is_awaited() && self.call.attempts.last().is_some_and(|attempt| attempt.dismissed)
    }
}

pub(super) fn add(call: &mut Call, at: Time, question: Question) {
    // A task's latest status holds all that the task still asks.
    if matches!(question.via, QuestionChannel::Task(_)) {
        withdraw(call, at, |earlier| earlier.via == question.via);
    }
    if call.questions().len() < MAX_QUESTIONS {
        call.extras_mut().questions.push(Question { asked: at, ..question });
    }
}

/// Closes the questions that an event answers, or makes pointless.
pub(super) fn close_superseded(call: &mut Call, at: Time, event: &CallEvent) {
    match event {
        CallEvent::Continued { .. } => close(call, (at, true), |question| question.via == QuestionChannel::Round),
        CallEvent::QuestionClosed { source, is_answer } => {
            close(call, (at, *is_answer), |question| question.source == *source);
        }
        CallEvent::Sending
        | CallEvent::Observed { .. }
        | CallEvent::Resolved { .. }
        | CallEvent::ResolvedByUser { .. } => withdraw(call, at, |_| true),
        // A task's question stays open until the peer reports that the task has ended.
        CallEvent::Cancelled => withdraw(call, at, |question| !matches!(question.via, QuestionChannel::Task(_))),
        CallEvent::Concluded { outcome: Outcome::Deferred, .. } => {}
        CallEvent::Concluded { attempt, .. } | CallEvent::Abandoned { attempt, .. }
            if attempt + 1 == call.attempts.len() =>
        {
            let is_deferred = call.attempts.last().is_some_and(Attempt::is_deferred);
            withdraw(call, at, |question| match question.via {
                QuestionChannel::Round => false,
                QuestionChannel::Request => true,
                QuestionChannel::Task(_) => is_deferred,
            });
        }
        CallEvent::OwnerGone => withdraw(call, at, |question| question.via == QuestionChannel::Request),
        _ => {}
    }
}

/// Closes the selected questions without an answer.
pub(super) fn withdraw(call: &mut Call, at: Time, selects: impl Fn(&Question) -> bool) {
    close(call, (at, false), selects);
}

/// Sets [`Question::closed`] on the selected questions that are still open.
fn close(call: &mut Call, closed: (Time, bool), selects: impl Fn(&Question) -> bool) {
    let Some(extras) = &mut call.extras else { return };
    for question in extras.questions.iter_mut().filter(|question| selects(question)) {
        question.closed.get_or_insert(closed);
    }
}
