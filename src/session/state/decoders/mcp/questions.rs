//! Gives a server's questions to the calls that they are for.

use hashbrown::HashMap;

use crate::engine::{CallEvent, CallIndex, Digest, MessageRef, Question, QuestionChannel, TaskId};
use crate::protocol::jsonrpc::AttemptRef;
use crate::session::state::context::Context;

/// The call of each of a server's own requests that has no answer yet.
#[derive(Default)]
pub(super) struct ServerRequests(HashMap<MessageRef, CallIndex>);

impl ServerRequests {
    /// Gives a server's request to the call of the task or the request that it came with. Returns whether such a call
    /// is waiting.
    pub fn assign(
        &mut self,
        context: &mut Context<'_>,
        peer: Digest,
        question: Box<Question>,
        call: Option<CallIndex>,
        task: Option<TaskId>,
    ) -> bool {
        let holder = task.and_then(|task| context.tasks.holders(peer, &task).last().copied());
        let waiting = call.filter(|call| context.calls[*call].awaited_attempt().is_some());
        let Some(call) = holder.or(waiting) else { return false };
        self.0.insert(question.source, call);
        ask(context, call, question);
        true
    }

    /// Forgets a request that was answered or withdrawn, and returns its call.
    pub fn remove(&mut self, source: MessageRef) -> Option<CallIndex> {
        self.0.remove(&source)
    }
}

/// Asks the question that an attempt was answered with, unless a later attempt has begun.
pub(super) fn ask_in_round(
    context: &mut Context<'_>,
    AttemptRef { call, attempt }: AttemptRef,
    question: Box<Question>,
) {
    let attempts = &context.calls[call].attempts;
    if attempt + 1 == attempts.len() && attempts[attempt].needs_input() {
        ask(context, call, question);
    }
}

/// Adds a question to a call, and decides whether the operator or the client has to answer it.
pub(super) fn ask(context: &mut Context<'_>, index: CallIndex, mut question: Box<Question>) {
    let call = &context.calls[index];
    let run_started = match &call.engine_run {
        Some(run) if question.via == QuestionChannel::Round => Some(run.started),
        _ => None,
    };
    let is_for_client_request =
        call.client_requests().last().is_some_and(|request| request.ended().is_none_or(|at| run_started <= Some(at)));
    // In a tap, a server's request goes on to the client, whoever made the call.
    let is_for_client = context.is_tap && (question.via == QuestionChannel::Request || is_for_client_request);
    question.is_ours = call.engine_run.is_some() && !is_for_client;
    context.emit(index, CallEvent::QuestionAsked(question));
}
