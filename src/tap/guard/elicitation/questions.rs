//! The questions that a guard has asked, and the checks that an answer has to pass.

use std::cell::RefCell;
use std::collections::VecDeque;

use serde_json::Value;
use tokio::sync::oneshot;

use super::doubt::Doubt;
use super::form::Choice;
use crate::engine::{Acceptance, Caller, Digest, Relation, Round};
use crate::tap::question_id::QuestionId;
use crate::util::json::Object;

/// How many questions are remembered. The oldest is forgotten first, and its doubt may then be asked about again.
const MAX_QUESTIONS: usize = 1_024;
/// How much input for the server a blocked request may carry. A request with more stays blocked, with no question.
const MAX_INPUT_BYTES: usize = 64 << 10;

const STATE: &str = "requestState";
const RESPONSES: &str = "inputResponses";

#[derive(Default)]
pub struct Questions(RefCell<VecDeque<Question>>);

struct Question {
    id: QuestionId,
    doubt: Doubt,
    caller: Caller,
    /// Absent once the question has been answered, so that no answer counts twice.
    awaited: Option<Awaited>,
}

/// How the answer to a question arrives.
pub(super) enum Awaited {
    /// A legacy client sends a response, while the blocked request waits.
    Response(oneshot::Sender<Choice>),
    /// A modern client sends the request with this fingerprint again.
    NextRound(Digest, ServerInput),
}

/// What a blocked request carried in answer to a question of the server's. The guard's round takes its place.
pub(super) struct ServerInput {
    params: Object,
    pub round: Option<Round>,
}

impl ServerInput {
    /// Returns `None` if the input is too large to keep.
    pub fn of(params: &Object, round: Option<Round>) -> Option<ServerInput> {
        let field = |name: &str| Some((name.to_owned(), params.get(name)?.clone()));
        let params: Object = [STATE, RESPONSES].into_iter().filter_map(field).collect();
        let size: usize = params.values().map(|value| value.to_string().len()).sum();
        (size <= MAX_INPUT_BYTES).then_some(ServerInput { params, round })
    }
}

/// What a request's parameters say about the guard's questions.
#[derive(Clone, Copy)]
pub enum RoundAnswer {
    /// The request answers none of them.
    Absent,
    /// The request names a question that is not open for it, as after a replay or a restart.
    Stale,
    Given {
        doubt: Doubt,
        choice: Choice,
        /// The server's round that the blocked request belonged to.
        round: Option<Round>,
    },
}

impl Questions {
    /// Registers a question, unless its doubt has had one.
    pub(super) fn add(&self, doubt: Doubt, caller: Caller, awaited: Awaited) -> Option<QuestionId> {
        let mut questions = self.0.borrow_mut();
        if questions.iter().any(|question| question.doubt == doubt) {
            return None;
        }
        if questions.len() == MAX_QUESTIONS {
            questions.pop_front();
        }
        let id = QuestionId::random();
        questions.push_back(Question { id: id.clone(), doubt, caller, awaited: Some(awaited) });
        Some(id)
    }

    /// Passes a legacy client's response to the request that waits for it. Only a proxy has a `sender`.
    pub(super) fn receive_response(&self, response: &Value, sender: Option<&Caller>) {
        let Some(id) = response["id"].as_str().and_then(QuestionId::parse) else { return };
        let is_response = |awaited: &mut Awaited| matches!(awaited, Awaited::Response(_));
        if let Some((_, Awaited::Response(waiting))) = self.close(&id, sender, is_response) {
            _ = waiting.send(Choice::in_response(response));
        }
    }

    /// Takes a modern client's answer out of a request's parameters, which are then as they were when it was blocked.
    pub fn take_from_round(&self, params: &mut Object, fingerprint: Digest, sender: &Caller) -> RoundAnswer {
        let Some(id) = params.get(STATE).and_then(Value::as_str).and_then(QuestionId::parse) else {
            return RoundAnswer::Absent;
        };
        let is_same_request =
            |awaited: &mut Awaited| matches!(awaited, Awaited::NextRound(blocked, _) if *blocked == fingerprint);
        let Some((doubt, Awaited::NextRound(_, input))) = self.close(&id, Some(sender), is_same_request) else {
            return RoundAnswer::Stale;
        };
        let choice = params.get(RESPONSES).map_or(Choice::Undecided, Choice::in_round);
        params.retain(|name, _| name != STATE && name != RESPONSES);
        params.extend(input.params);
        RoundAnswer::Given { doubt, choice, round: input.round }
    }

    /// Closes an open question, if the answer comes from the caller that was asked and in the way that `fits`.
    fn close(
        &self,
        id: &QuestionId,
        sender: Option<&Caller>,
        fits: impl FnOnce(&mut Awaited) -> bool,
    ) -> Option<(Doubt, Awaited)> {
        let mut questions = self.0.borrow_mut();
        let question = questions.iter_mut().find(|question| question.id == *id)?;
        if sender.is_some_and(|sender| question.caller.relation(sender, Acceptance::Accepted) != Relation::Same) {
            return None;
        }
        Some((question.doubt, question.awaited.take_if(fits)?))
    }
}
