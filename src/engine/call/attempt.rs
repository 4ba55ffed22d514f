//! One attempt to send a call, and its outcome.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::engine::{MessageRef, Moment, Time};

/// Whether another attempt could avoid the cause of a bad outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Retryability {
    /// Another attempt would fail in the same way.
    Never,
    /// Another attempt may do better, after at least this long.
    After(Duration),
    /// Another attempt may do better only with other credentials.
    WithCredentials,
    /// Another attempt may do better only with a newer definition of the tool.
    WithNewList,
}

impl Retryability {
    /// The recorded form: the minimum pause, or `None` if the cause is not transient.
    pub fn millis(self) -> Option<u64> {
        match self {
            Retryability::Never | Retryability::WithCredentials | Retryability::WithNewList => None,
            Retryability::After(pause) => Some(u64::try_from(pause.as_millis()).unwrap_or(u64::MAX)),
        }
    }

    pub fn from_millis(pause: Option<u64>) -> Retryability {
        pause.map_or(Retryability::Never, |pause| Retryability::After(Duration::from_millis(pause)))
    }
}

/// Why an attempt did not succeed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    /// A clause for the "why" sentence, such as "the stream closed with no answer".
    pub text: Box<str>,
    pub retryability: Retryability,
    /// No verdict depends on this field. It only selects the advice for the user.
    pub rejection: Option<Rejection>,
    /// The peer's error says that a reply was lost behind the peer.
    pub is_lost_reply: bool,
}

/// The part of a request that a peer rejected, where a setting could change that part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rejection {
    Credentials,
    /// The peer does not serve the method over this binding.
    Binding,
    /// The id of the conversation, which indoubt chose.
    Context,
    MissingExtension,
    Version,
    /// The peer does not support the operation, which for a send is usually streaming.
    Operation,
}

impl Cause {
    pub fn new(text: impl Into<Box<str>>, retryability: Retryability) -> Box<Cause> {
        Box::new(Cause { text: text.into(), retryability, rejection: None, is_lost_reply: false })
    }

    pub fn transient(text: impl Into<Box<str>>) -> Box<Cause> {
        Cause::new(text, Retryability::After(Duration::ZERO))
    }

    pub fn permanent(text: impl Into<Box<str>>) -> Box<Cause> {
        Cause::new(text, Retryability::Never)
    }
}

/// What the wire showed. An adapter picks the variant, and the variant alone decides the count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// The attempt ran.
    Success,
    /// The attempt ran, and goes on as a task.
    Accepted,
    /// A task was started for the attempt, and only the end of that task shows whether the attempt ran.
    Deferred,
    /// The tool was entered, and asks for something before it can finish.
    NeedsInput,
    /// The tool or its validation reported an error, or the peer asked for a retry. That does not mean nothing happened.
    Failure(Box<Cause>),
    /// The peer answered with something that is neither a result nor a refusal.
    Unclear(Box<Cause>),
    /// No answer from the peer came, and none is expected.
    Lost(Box<Cause>),
    /// A conforming peer sends this answer only before it dispatches the call.
    Refused(Box<Cause>),
    /// No byte of the request left.
    NotSent(Box<Cause>),
}

impl Outcome {
    /// The outcome of an error which says that a request of the peer's own got no reply. `error` is a clause.
    pub fn lost_behind_peer(error: &str) -> Outcome {
        let cause = Cause::permanent(format!("{error}, which says that a reply was lost further along"));
        Outcome::Unclear(Box::new(Cause { is_lost_reply: true, ..*cause }))
    }

    pub fn cause(&self) -> Option<&Cause> {
        match self {
            Outcome::Success | Outcome::Accepted | Outcome::Deferred | Outcome::NeedsInput => None,
            Outcome::Failure(cause)
            | Outcome::Unclear(cause)
            | Outcome::Lost(cause)
            | Outcome::Refused(cause)
            | Outcome::NotSent(cause) => Some(cause),
        }
    }

    pub fn has_run(&self) -> bool {
        matches!(self, Outcome::Success | Outcome::Accepted)
    }

    /// Whether the outcome came from the peer itself.
    pub fn is_answer(&self) -> bool {
        !matches!(self, Outcome::Lost(_) | Outcome::NotSent(_))
    }
}

/// Why the caller stopped waiting for an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AbandonReason {
    Timeout,
    Budget,
    Cancel,
    Crash,
    /// A tapped client cancelled the attempt.
    Quit,
    /// A tapped client disconnected, or sent the request again without cancelling it.
    Disconnect,
    Retry,
    /// A guarded client gave up, and the guard keeps the attempt alive for its retry.
    Kept,
    /// The attempt was silent, and its task was seen to end by other means.
    Overtaken,
    /// The peer has a question that needs its connection, and there is nobody to ask.
    Unanswered,
}

/// How the wait for an attempt ended. A late answer does not change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AttemptEnd {
    Answered,
    Refused,
    NotSent,
    TimedOut,
    Lost,
    Abandoned,
    /// The guard answered the request, and sent nothing.
    Absorbed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub started: Moment,
    /// The part of the budget that was left when it started.
    pub budget_left: Option<Duration>,
    /// When the peer last showed that it was working on the attempt, or else when the attempt started.
    pub last_activity: Time,
    /// The last progress reported, from 0 to 1, where the peer gave a total.
    pub progress: Option<f32>,
    pub abandoned: Option<(Time, AbandonReason)>,
    pub cancel_requested: Option<Time>,
    pub outcome: Option<(Time, Outcome)>,
    pub answer: Option<MessageRef>,
    /// The status of the HTTP response was no success. No verdict depends on this field.
    pub has_http_error: bool,
    /// An agent has let its LLM go on without the attempt's outcome.
    pub is_in_background: bool,
    /// When the attempt was first known to be answered, cancelled or without its connection.
    pub(in crate::engine) closed_at: Option<Time>,
    /// The operator has cancelled the attempt, which is all that can be done for an orphan.
    pub(in crate::engine) dismissed: bool,
    /// An injected fault has kept its answer from the caller for good.
    pub(in crate::engine) is_withheld: bool,
    /// A tapped client sent the attempt itself.
    pub(in crate::engine) is_from_client: bool,
}

impl Attempt {
    pub(in crate::engine) fn new(started: Moment, budget_left: Option<Duration>) -> Attempt {
        Attempt {
            started,
            budget_left,
            last_activity: started.steady,
            progress: None,
            abandoned: None,
            cancel_requested: None,
            outcome: None,
            answer: None,
            has_http_error: false,
            is_in_background: false,
            closed_at: None,
            dismissed: false,
            is_withheld: false,
            is_from_client: false,
        }
    }

    pub(in crate::engine) fn reopen(&mut self, at: Time) {
        *self = Attempt {
            last_activity: at.max(self.started.steady + Duration::from_micros(1)),
            progress: self.progress,
            is_from_client: self.is_from_client,
            ..Attempt::new(self.started, self.budget_left)
        };
    }

    /// Records that the caller has stopped waiting.
    pub(in crate::engine) fn abandon(&mut self, at: Time, why: AbandonReason) {
        // A cancellation that crosses the answer in transit means that the client never saw that answer.
        let crossed_answer = why == AbandonReason::Quit && self.abandoned.is_none() && self.answered_at().is_some();
        if self.is_awaited() || crossed_answer {
            self.abandoned = Some((at, why));
        }
    }

    /// Applies the result of renewing the credentials or the tool list that the attempt was refused for.
    pub(in crate::engine) fn apply_renewal(&mut self, is_renewed: bool) {
        let was_entered = self.has_progressed();
        let Some((_, outcome)) = &mut self.outcome else { return };
        let (Outcome::Refused(cause) | Outcome::Unclear(cause)) = outcome else { return };
        match cause.retryability {
            Retryability::WithCredentials | Retryability::WithNewList if is_renewed && !was_entered => {
                // If a new list asks for other headers, the old ones did not get past the dispatcher.
                let text = match outcome {
                    Outcome::Refused(cause) => cause.text.clone(),
                    _ => "the server refused it for headers that its tool no longer has".into(),
                };
                *outcome = Outcome::Refused(Cause::transient(text));
            }
            Retryability::WithCredentials | Retryability::WithNewList => cause.retryability = Retryability::Never,
            Retryability::Never | Retryability::After(_) => {}
        }
    }

    pub(in crate::engine) fn conclude(&mut self, at: Time, outcome: Outcome, answer: Option<MessageRef>) {
        let outcome = match outcome {
            // Progress shows that the tool was entered, whatever the answer says.
            Outcome::Refused(cause) if self.has_progressed() => Outcome::Unclear(cause),
            Outcome::NotSent(cause) if self.has_progressed() => Outcome::Lost(cause),
            other => other,
        };
        let supersedes = match self.result() {
            None => true,
            Some(Outcome::Success | Outcome::Accepted) => false,
            Some(Outcome::Lost(_)) => outcome.is_answer(),
            Some(Outcome::Deferred) => matches!(outcome, Outcome::Success | Outcome::Failure(_) | Outcome::Unclear(_)),
            // An error can turn out to be one that the peer gives to every request.
            Some(Outcome::Failure(_) | Outcome::Unclear(_)) if matches!(outcome, Outcome::Refused(_)) => {
                answer == self.answer
            }
            Some(_) => outcome.has_run(),
        };
        if supersedes {
            // A task keeps running whatever happens to the connection, so `settle` counts only from its end.
            self.closed_at = (outcome != Outcome::Deferred).then(|| self.closed_at.unwrap_or(at));
            self.outcome = Some((at, outcome));
            self.answer = answer;
        }
    }

    pub fn result(&self) -> Option<&Outcome> {
        self.outcome.as_ref().map(|(_, outcome)| outcome)
    }

    /// Whether the attempt ended with something that a client could be given: an answer, or an HTTP error.
    pub fn has_response(&self) -> bool {
        self.outcome.is_some() && (self.answer.is_some() || self.has_http_error)
    }

    pub fn has_progressed(&self) -> bool {
        self.last_activity > self.started.steady
    }

    pub fn is_awaited(&self) -> bool {
        self.abandoned.is_none() && self.outcome.is_none()
    }

    pub fn succeeded(&self) -> bool {
        self.result().is_some_and(Outcome::has_run)
    }

    /// Whether the wire shows that it did not run.
    pub fn never_ran(&self) -> bool {
        matches!(self.result(), Some(Outcome::Refused(_) | Outcome::NotSent(_)))
    }

    pub fn is_deferred(&self) -> bool {
        self.result() == Some(&Outcome::Deferred)
    }

    /// Whether the attempt got as far as a question, and nobody has given up on that question.
    pub fn needs_input(&self) -> bool {
        let was_left = matches!(self.abandoned, Some((_, AbandonReason::Unanswered))) && !self.succeeded();
        !self.dismissed && (was_left || self.result() == Some(&Outcome::NeedsInput))
    }

    /// Whether the peer answered with an error or a question, which leaves no doubt about how the attempt ended.
    pub(in crate::engine) fn has_definite_non_success(&self) -> bool {
        matches!(self.result(), Some(Outcome::Failure(_))) || self.needs_input()
    }

    pub(in crate::engine) fn leaves_doubt(&self) -> bool {
        matches!(self.result(), Some(Outcome::Unclear(_) | Outcome::Lost(_)))
    }

    pub fn answered_at(&self) -> Option<Time> {
        self.outcome.as_ref().filter(|(_, outcome)| outcome.is_answer()).map(|(at, _)| *at)
    }

    /// Whether the answer came after the caller had left. An answer that a fault withheld may have been in time.
    pub fn is_late(&self) -> bool {
        self.abandoned.zip(self.answered_at()).is_some_and(|((left, _), answered)| left < answered || !self.is_withheld)
    }

    /// When the wait for the attempt ended, and how.
    pub fn end(&self) -> Option<(Time, AttemptEnd)> {
        match (&self.outcome, self.abandoned) {
            (Some((at, Outcome::NotSent(_))), _) => Some((*at, AttemptEnd::NotSent)),
            (_, Some((at, AbandonReason::Timeout | AbandonReason::Budget))) => Some((at, AttemptEnd::TimedOut)),
            (_, Some((at, _))) => Some((at, AttemptEnd::Abandoned)),
            (Some((at, _)), None) if self.is_withheld => Some((*at, AttemptEnd::Lost)),
            (Some((at, Outcome::Refused(_))), None) => Some((*at, AttemptEnd::Refused)),
            (Some((at, Outcome::Lost(_))), None) => Some((*at, AttemptEnd::Lost)),
            (Some((at, _)), None) => Some((*at, AttemptEnd::Answered)),
            (None, None) => None,
        }
    }

    /// The time from which `settle` counts. Any later activity restarts it.
    pub(in crate::engine) fn quiet_since(&self) -> Option<Time> {
        Some(self.closed_at?.max(self.last_activity).max(self.answered_at().unwrap_or(self.last_activity)))
    }

    /// Whether the attempt's effect, if it has one, must be visible by `time`, according to the declared `settle`.
    pub(in crate::engine) fn has_settled_by(&self, time: Time, settle: Option<Duration>) -> bool {
        self.quiet_since().zip(settle).is_some_and(|(quiet, settle)| quiet + settle <= time)
    }
}
