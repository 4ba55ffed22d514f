//! Decodes MCP tasks, in which a call goes on after its first answer.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::definitions::Definitions;
use super::questions;
use crate::engine::{
    CallEvent, Cause, ChunkRef, Digest, MessageRef, Outcome, Question, QuestionChannel, StatusMessage, TaskId,
    TaskPhase, TaskUpdate,
};
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::mcp::TaskEvent;
use crate::protocol::mcp::task::{Op, Status};
use crate::protocol::mcp::task_outcome;
use crate::session::state::call_task::CallTask;
use crate::session::state::context::Context;
use crate::session::state::paging::{PageFile, PagedMap};
use crate::session::state::takeover;
use crate::session::state::tasks::Visibility;

/// How many of a task's answered keys are remembered.
const MAX_KEYS: usize = 4_096;

/// Something that a link's decoder has learned about a task.
pub(super) struct TaskSignal {
    pub peer: Digest,
    pub id: TaskId,
    pub event: TaskEvent,
    /// The request that was sent or answered. A notification has none.
    pub request: Option<AttemptRef>,
    pub message: MessageRef,
}

#[derive(Default)]
pub(super) struct McpTasks(PagedMap<(Digest, TaskId), TrackedTask>);

#[derive(Clone, Default, Serialize, Deserialize)]
struct TrackedTask {
    created: Option<String>,
    /// The keys of the task's latest question. A task repeats those until it has processed their answers.
    asked: Vec<String>,
    answered: HashSet<String>,
    /// A result that came before the final status, which decides whether it is a success.
    early_result: Option<MessageRef>,
}

/// A call's task, with the peer and the message that a signal about the task came from.
#[derive(Clone, Copy)]
struct Recipient<'a> {
    task: CallTask<'a>,
    peer: Digest,
    message: MessageRef,
}

impl McpTasks {
    pub fn is_input_answered(&self, peer: Digest, task: &TaskId, key: &str) -> bool {
        self.0.get(&(peer, task.clone())).is_some_and(|tracked| tracked.answered.contains(key))
    }

    pub fn page_out(&mut self, file: &Arc<PageFile>) -> io::Result<()> {
        self.0.page_out(file)
    }

    pub fn apply(&mut self, context: &mut Context<'_>, definitions: &mut Definitions, signal: &TaskSignal) {
        let TaskSignal { ref id, ref event, request, message, .. } = *signal;
        // The operator may have reached a call's peer under another name or address.
        let owner = request.and_then(|request| match event {
            TaskEvent::Started(_) => Some(request.call),
            _ => context.calls.index_of(context.calls[request.call].parent?),
        });
        let peer = owner.map_or(signal.peer, |call| context.calls[call].target.identity);
        let client_request = request.filter(|request| context.calls[request.call].engine_run.is_none());
        let is_tapped = client_request.is_some();
        if let (TaskEvent::Started(status), Some(request)) = (event, request) {
            self.start(context, status, request);
        }
        if is_tapped && matches!(event, TaskEvent::Requested(_)) {
            takeover::follow_task(context, peer, id);
        }
        let visibility = match event {
            TaskEvent::Unknown | TaskEvent::Requested(_) | TaskEvent::Ended(_, true) => Visibility::NotShown,
            _ => Visibility::Shown,
        };
        for task in CallTask::recipients(context, peer, id, request.map(|request| request.call), visibility) {
            context.records.attribute(task.call);
            let recipient = Recipient { task, peer, message };
            match event {
                TaskEvent::Started(status) | TaskEvent::Status(status) => {
                    let task = CallTask { id: &status.id, ..task };
                    self.apply_status(context, definitions, Recipient { task, ..recipient }, status);
                }
                // An error may be that of the request for the result, and not the task's.
                TaskEvent::Ended(_, true) if recipient.phase(context) != Some(TaskPhase::Failed) => {}
                TaskEvent::Ended(outcome, _) => self.apply_result(context, definitions, recipient, outcome),
                TaskEvent::Answered => self.mark_answered(context, recipient),
                TaskEvent::Unknown if is_tapped => task.update(context, TaskUpdate::Forgotten),
                TaskEvent::Requested(Op::Cancel) if is_tapped => task.update(context, TaskUpdate::CancelRequested),
                TaskEvent::Unknown | TaskEvent::Requested(_) => {}
            }
            // A client that has left never saw the id.
            if client_request
                .is_some_and(|request| context.calls[request.call].attempts[request.attempt].abandoned.is_none())
            {
                task.update(context, TaskUpdate::SeenByClient(true));
            }
        }
    }

    fn tracked(&mut self, peer: Digest, task: &TaskId) -> &mut TrackedTask {
        self.0.get_or_default((peer, task.clone()))
    }

    fn start(&mut self, context: &mut Context<'_>, status: &Status, AttemptRef { call, attempt }: AttemptRef) {
        let peer = context.calls[call].target.identity;
        let tracked = self.tracked(peer, &status.id);
        if tracked.created.is_none() || tracked.created != status.created {
            // The id has been given out again, so whoever had it before must get no more updates under it.
            for earlier in context.tasks.take_holders(peer, &status.id) {
                if earlier != call {
                    CallTask { call: earlier, id: &status.id }.update_indirectly(context, TaskUpdate::Forgotten);
                }
            }
            *tracked = TrackedTask { created: status.created.clone(), ..TrackedTask::default() };
        }
        CallTask { call, id: &status.id }.assign(context, Some(attempt));
    }

    fn apply_status(
        &mut self,
        context: &mut Context<'_>,
        definitions: &mut Definitions,
        recipient: Recipient<'_>,
        status: &Status,
    ) {
        let Recipient { task, peer, message } = recipient;
        let CallTask { call, id } = task;
        let tracked = self.tracked(peer, id);
        if tracked.created.as_ref().zip(status.created.as_ref()).is_some_and(|(known, given)| known != given) {
            return task.update(context, TaskUpdate::Forgotten);
        }
        let Some(phase) = status.phase else {
            let violation = format!("task {id} has a status that MCP does not define");
            return context.emit(call, CallEvent::ProtocolViolated(violation));
        };
        let mut input = status.input_requests.clone();
        input.requests.retain(|(key, _)| !tracked.answered.contains(key));
        let keys: Vec<String> = input.requests.iter().map(|(key, _)| key.clone()).collect();
        let is_new = !keys.is_empty() && keys != tracked.asked;
        // In the core design a task's status holds no question, and a request brings it.
        if !keys.is_empty() {
            tracked.asked = keys;
        }
        recipient.report_phase(context, phase, status.message.clone());

        let is_asking = context.calls[call].questions().iter().any(|question| question.closed.is_none());
        if input.requests.is_empty() {
            if let Some(source) = recipient.open_question(context) {
                context.emit(call, CallEvent::QuestionClosed { source, is_answer: false });
            }
        } else if (is_new || !is_asking) && context.calls[call].deferred_task().is_some_and(|task| task.phase.is_open())
        {
            questions::ask(context, call, Question::new(QuestionChannel::Task(id.clone()), message, input.summary()));
        }

        if let Some(outcome) = &task_outcome(status) {
            recipient.conclude(context, definitions, outcome);
        } else if let Some(result) = tracked.early_result
            && matches!(phase, TaskPhase::Completed | TaskPhase::Failed)
        {
            Recipient { message: result, ..recipient }.conclude(context, definitions, &Outcome::Success);
        }
    }

    fn apply_result(
        &mut self,
        context: &mut Context<'_>,
        definitions: &mut Definitions,
        recipient: Recipient<'_>,
        outcome: &Outcome,
    ) {
        let phase = recipient.phase(context);
        // A task that was cancelled has no result of its tool's.
        if matches!(phase, Some(TaskPhase::Canceled | TaskPhase::Forgotten)) {
            return;
        }
        if *outcome == Outcome::Success && !matches!(phase, Some(TaskPhase::Completed | TaskPhase::Failed)) {
            let peer = context.calls[recipient.task.call].target.identity;
            self.tracked(peer, recipient.task.id).early_result = Some(recipient.message);
            return recipient.report_phase(context, TaskPhase::Ended, None);
        }
        // The outcome depends on the status that the task had, and not on the one that is inferred here.
        recipient.conclude(context, definitions, outcome);
        let phase = if *outcome == Outcome::Success { TaskPhase::Completed } else { TaskPhase::Failed };
        recipient.report_phase(context, phase, None);
    }

    fn mark_answered(&mut self, context: &mut Context<'_>, recipient: Recipient<'_>) {
        let tracked = self.tracked(recipient.peer, recipient.task.id);
        let room = MAX_KEYS.saturating_sub(tracked.answered.len());
        tracked.answered.extend(std::mem::take(&mut tracked.asked).into_iter().take(room));
        if let Some(source) = recipient.open_question(context) {
            context.emit(recipient.task.call, CallEvent::QuestionClosed { source, is_answer: true });
        }
    }
}

impl Recipient<'_> {
    fn phase(self, context: &Context<'_>) -> Option<TaskPhase> {
        self.task.get(context).map(|task| task.phase)
    }

    /// The message that holds the task's latest open question.
    fn open_question(self, context: &Context<'_>) -> Option<MessageRef> {
        let is_open = |question: &&Question| {
            question.closed.is_none() && matches!(&question.via, QuestionChannel::Task(task) if task == self.task.id)
        };
        context.calls[self.task.call].questions().iter().rfind(is_open).map(|question| question.source)
    }

    fn report_phase(self, context: &mut Context<'_>, phase: TaskPhase, message: Option<StatusMessage>) {
        let chunk = ChunkRef { message: self.message, source: ChunkRef::ANSWER, is_whole: true };
        self.task.update(context, TaskUpdate::Reported { status: Some((phase, message)), chunk });
    }

    /// Ends the attempt that was deferred to the task.
    fn conclude(self, context: &mut Context<'_>, definitions: &mut Definitions, outcome: &Outcome) {
        let call = &context.calls[self.task.call];
        let Some(task) = self.task.get(context) else { return };
        let is_deferred = |index: &usize| call.attempts.get(*index).is_some_and(|attempt| attempt.is_deferred());
        let Some(attempt) = task.attempt.filter(is_deferred) else { return };
        let failure = || {
            let detail = task.status_text.as_ref().map(|text| format!(" ({text})")).unwrap_or_default();
            format!("its task failed{detail}")
        };
        let outcome = match outcome {
            Outcome::Unclear(cause) if cause.is_lost_reply => outcome.clone(),
            _ if task.has_lost_reply => Outcome::lost_behind_peer(&failure()),
            // The result of a failed task need not say that it is one.
            Outcome::Success | Outcome::Unclear(_) if task.phase == TaskPhase::Failed => {
                Outcome::Failure(Cause::permanent(failure()))
            }
            other => other.clone(),
        };
        let answer = Some(self.message);
        definitions.queue_output_check(self.task.call, &outcome, answer);
        context.emit(self.task.call, CallEvent::Concluded { attempt, outcome, answer });
    }
}
