//! A call's past in a form that another session can take over, when a retry reaches another tap.
//!
//! These types are written to recordings, so their serialised form only ever grows.

use serde::{Deserialize, Serialize};

use super::{Call, Cause, Fact, Leave, Look, Moment, News, Outcome, Phase, Piece, Reply, TaskId, Time};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Past {
    /// Microseconds since the Unix epoch.
    at: i64,
    what: Happening,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Happening {
    Sent {},
    Progressed { attempt: usize },
    Left { attempt: usize, why: Leave },
    Cancelled { attempt: usize },
    Cut { attempt: usize },
    Ended { attempt: usize, outcome: Kind, text: String },
    Task { id: TaskId, attempt: Option<usize>, phase: Phase },
    Looked(Look),
    Resolved { ran: bool },
    Approved {},
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Success,
    Accepted,
    NeedsInput,
    Failure,
    Unclear,
    Lost,
    Refused,
    NotSent,
}

impl Call {
    /// Everything that its verdict depends on, by the wall clock as it stood at `now`.
    pub fn history(&self, now: Moment) -> Vec<Past> {
        let mut steps: Vec<(Time, Happening)> = Vec::new();
        for (attempt, it) in self.attempts.iter().enumerate() {
            steps.push((it.started.steady, Happening::Sent {}));
            steps.extend(it.has_progressed().then_some((it.last_sign, Happening::Progressed { attempt })));
            steps.extend(it.left.map(|(at, why)| (at, Happening::Left { attempt, why })));
            steps.extend(it.cancel_requested.map(|at| (at, Happening::Cancelled { attempt })));
            steps.extend(it.cut.map(|at| (at, Happening::Cut { attempt })));
            steps.extend(it.outcome.iter().map(|(at, outcome)| {
                let text = outcome.cause().map(|cause| cause.text.to_string()).unwrap_or_default();
                (*at, Happening::Ended { attempt, outcome: Kind::of(outcome), text })
            }));
        }
        steps.extend(self.tasks().iter().map(|task| {
            (task.since, Happening::Task { id: task.id.clone(), attempt: task.attempt, phase: task.phase })
        }));
        steps.extend(self.sightings().iter().map(|it| (it.answered, Happening::Looked(it.look.clone()))));
        steps.extend(self.words().iter().map(|word| (word.at, Happening::Resolved { ran: word.ran })));
        steps.extend(self.approved().map(|at| (at, Happening::Approved {})));
        steps.sort_by_key(|(at, _)| *at);
        steps.into_iter().map(|(at, what)| Past { at: (now.wall - now.steady.since(at)).0, what }).collect()
    }

    /// Takes over a history `now`. Nobody is waiting for what was still out, and whatever connection
    /// it was on cannot be reached from here.
    pub fn inherit(&mut self, history: &[Past], answer: Option<Reply>, now: Moment) {
        for Past { at, what } in history {
            let moment = Moment { steady: now.steady - now.wall.since(Time(*at)), wall: Time(*at) };
            let fact = match what.clone() {
                Happening::Sent {} => Fact::Sending,
                Happening::Progressed { attempt } => Fact::Progressed { attempt, fraction: None },
                Happening::Left { attempt, why } => Fact::Left { attempt, why },
                Happening::Cancelled { attempt } => Fact::CancelRequested { attempt },
                Happening::Cut { attempt } => {
                    self.attempts.get_mut(attempt).into_iter().for_each(|it| it.cut = Some(moment.steady));
                    continue;
                }
                Happening::Ended { attempt, outcome, text } => {
                    let outcome = outcome.with(text);
                    Fact::Concluded { attempt, answer: answer.filter(|_| outcome.is_answer()), outcome }
                }
                Happening::Task { id, attempt, phase } => {
                    self.apply(moment, Fact::Task(id.clone(), News::Named { attempt }));
                    let Some(reply) = answer else { continue };
                    let piece = Piece { reply, source: Piece::ANSWER, is_whole: true };
                    Fact::Task(id, News::Heard { status: Some((phase, None)), piece })
                }
                Happening::Looked(look) => Fact::Looked(look),
                Happening::Resolved { ran } => Fact::Resolved { ran },
                Happening::Approved {} => Fact::Approved { edit: None },
            };
            self.apply(moment, fact);
        }
        self.apply(now, Fact::OwnerGone);
        self.apply(now, Fact::Adopted);
    }
}

impl Kind {
    fn of(outcome: &Outcome) -> Kind {
        match outcome {
            Outcome::Success => Kind::Success,
            Outcome::Accepted => Kind::Accepted,
            Outcome::NeedsInput => Kind::NeedsInput,
            Outcome::Failure(_) => Kind::Failure,
            Outcome::Unclear(_) => Kind::Unclear,
            Outcome::Lost(_) => Kind::Lost,
            Outcome::Refused(_) => Kind::Refused,
            Outcome::NotSent(_) => Kind::NotSent,
        }
    }

    fn with(self, text: String) -> Outcome {
        let cause = Cause::passing(text);
        match self {
            Kind::Success => Outcome::Success,
            Kind::Accepted => Outcome::Accepted,
            Kind::NeedsInput => Outcome::NeedsInput,
            Kind::Failure => Outcome::Failure(cause),
            Kind::Unclear => Outcome::Unclear(cause),
            Kind::Lost => Outcome::Lost(cause),
            Kind::Refused => Outcome::Refused(cause),
            Kind::NotSent => Outcome::NotSent(cause),
        }
    }
}
