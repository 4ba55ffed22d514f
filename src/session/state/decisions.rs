//! Applies the records of what indoubt and the operator decided, which are the same in every protocol.

use super::context::Context;
use super::{client_requests, takeover};
use crate::engine::{CallEvent, CallId, CallIndex, Cause, Outcome, ResolvedBy, Retryability, TaskUpdate};
use crate::journal::{Event, Intent, SameCaller, TaskNote, TaskStep, Unsent};
use crate::protocol::mcp;

pub(super) fn apply(context: &mut Context<'_>, event: Event<'_>) {
    let record = context.records.latest();
    match event {
        Event::Intent(intent) => begin_intended(context, intent),
        Event::Order(order) => {
            let request = context.calls.with_shared_rules(order.order);
            context.emit_by_id(order.call, CallEvent::RunRequested(request));
        }
        Event::Prepare(prepare) => {
            let arguments = prepare.arguments.map(|_| record);
            if let Some(rules) = prepare.rules {
                let rules = context.calls.shared_rules(rules);
                context.emit_by_id(prepare.call, CallEvent::RulesRefined(rules));
            }
            context.emit_by_id(prepare.call, CallEvent::Prepared { claims: prepare.claims, arguments });
            if let Some(call) = context.calls.index_of(prepare.call) {
                context.hints.add_call(&context.calls[call]);
            }
        }
        Event::Approve(approve) => {
            let is_edited = approve.arguments.is_some();
            context
                .emit_by_id(approve.call, CallEvent::Approved { edit: is_edited.then_some((record, approve.request)) });
            if is_edited {
                client_requests::allow_retry_of_edit(context, approve.call);
            }
        }
        Event::Resume(resume) => {
            let is_edited = resume.arguments.is_some() || resume.result.is_some();
            context.emit_by_id(resume.call, CallEvent::Resumed { edit: is_edited.then_some((record, resume.request)) });
            if resume.arguments.is_some() {
                client_requests::allow_retry_of_edit(context, resume.call);
            }
        }
        Event::Hold(hold) => context.emit_by_id(hold.call, CallEvent::Held),
        Event::Deny(deny) => context.emit_by_id(deny.call, CallEvent::Denied { reason: deny.reason }),
        Event::Pause(pause) => context.emit_by_id(pause.call, CallEvent::Paused { point: pause.point, by: pause.by }),
        Event::Unsent(unsent) => apply_unsent(context, unsent),
        Event::Leave(leave) => {
            context.emit_by_id(leave.call, CallEvent::Abandoned { attempt: leave.attempt, why: leave.why });
        }
        Event::Look(verified) => context.emit_by_id(verified.call, CallEvent::Verified(verified.look)),
        Event::Cancel(cancel) => context.emit_by_id(cancel.call, CallEvent::Cancelled),
        Event::Resolve(resolve) => {
            let event = match resolve.by {
                ResolvedBy::Operator => CallEvent::Resolved { ran: resolve.ran },
                ResolvedBy::User => CallEvent::ResolvedByUser { ran: resolve.ran },
            };
            context.emit_by_id(resolve.call, event);
        }
        Event::Note(note) => match note.call {
            Some(call) => context.emit_by_id(call, CallEvent::Noted(note.text)),
            None => context.warn(note.peer, &note.text),
        },
        Event::Answer(answer) => {
            let event = match answer.responses {
                Some(_) => CallEvent::QuestionAnswered { question: answer.question, answer: record },
                None => CallEvent::Unattended,
            };
            context.emit_by_id(answer.call, event);
        }
        Event::Authorize(renewal) | Event::Relist(renewal) => {
            context.emit_by_id(renewal.call, CallEvent::Renewed { is_renewed: renewal.problem.is_none() });
            if let Some(problem) = renewal.problem {
                context.emit_by_id(renewal.call, CallEvent::Noted(problem));
            }
        }
        Event::Wait(wait) => context.emit_by_id(wait.call, CallEvent::WaitingForLogin(wait.begins)),
        Event::Task(note) => apply_task_note(context, note),
        Event::Conclude(end) => context.emit_by_id(end.call, CallEvent::GroupClosed(end.how, end.text.into())),
        Event::Undo(undo) => attribute(context, undo.call),

        Event::Visit(request) => client_requests::apply(context, request),
        Event::Ask(frame) | Event::Tell(frame) => {
            if let Some(call) = frame.call {
                attribute(context, call);
            }
        }
        Event::Caller(SameCaller { call, caller }) => {
            if let Some(call) = context.calls.index_of(call) {
                context.calls[call].callers.add(caller);
                context.records.attribute(call);
            }
        }

        Event::Adopt(_) => {
            let has_open_attempt = |call: &CallIndex| context.calls[*call].open_attempt().is_some();
            let interrupted: Vec<CallIndex> =
                CallIndex::range(0..context.calls.len()).filter(has_open_attempt).collect();
            for call in interrupted {
                context.apply_to_call(call, CallEvent::Adopted);
            }
        }
        Event::Inherit(inherit) => takeover::inherit(context, *inherit),
        Event::Restore(restore) => takeover::restore(context, &restore),
        Event::Move(moved) => context.emit_by_id(moved.call, CallEvent::Moved),

        // A decoder has taken these.
        Event::Send(_) | Event::Recv(_) | Event::Response(_) | Event::End(_) | Event::Hangup(_) | Event::Fate(_) => {}
        Event::Observed(_) | Event::Outcome(_) | Event::Push(_) | Event::Card(_) | Event::Conversation(_) => {}
        // `SessionState::apply` and the fault tracker have taken these.
        Event::Peer(_) | Event::Open(_) | Event::Close(_) | Event::Stop(_) | Event::Tap(_) | Event::Breakpoints(_) => {}
        Event::Faults(_) | Event::Fault(_) | Event::Clock(_) | Event::Refusal(_) => {}
        Event::Agent(_) | Event::Message(_) | Event::Stderr(_) | Event::Unknown => {}
    }
}

fn attribute(context: &mut Context<'_>, id: CallId) {
    if let Some(call) = context.calls.index_of(id) {
        context.records.attribute(call);
    }
}

fn begin_intended(context: &mut Context<'_>, intent: Intent<'_>) {
    if context.calls.index_of(intent.call).is_some() {
        return;
    }
    let parent = intent.parent.and_then(|parent| context.calls.index_of(parent));
    let callers = context.callers_on(intent.peer, intent.caller.as_deref());
    let index = context.begin_call(intent.call, intent.peer, &intent.method, &intent.name);
    let call = &mut context.calls[index];
    call.callers = callers;
    call.parent = parent.and(intent.parent);
    call.key = intent.key;
    call.request = intent.request;
    call.trace = intent.traceparent.as_deref().and_then(mcp::trace);
    if let Some(parent) = parent {
        context.calls.add_child(parent, index);
    }
    let request = context.calls.with_shared_rules(intent.order);
    context.emit(index, CallEvent::RunRequested(request));
    if let Some(undone) = intent.compensates {
        context.emit(index, CallEvent::Compensates(undone));
    }
}

fn apply_unsent(context: &mut Context<'_>, unsent: Unsent) {
    let Some(call) = context.calls.index_of(unsent.call) else { return };
    let attempt = unsent.attempt.unwrap_or_else(|| context.begin_attempt(call, CallEvent::Sending).attempt);
    let outcome = Outcome::NotSent(cause(unsent.reason, unsent.again_ms));
    context.emit(call, CallEvent::Concluded { attempt, outcome, answer: None });
}

fn apply_task_note(context: &mut Context<'_>, TaskNote { call, task, step }: TaskNote) {
    let Some(call) = context.calls.index_of(call) else { return };
    let update = match step {
        // The decoder of the protocol that searches for tasks has taken this.
        TaskStep::Found => return,
        TaskStep::Missed { reason, again_ms } => TaskUpdate::PollFailed(cause(reason, again_ms)),
        TaskStep::Forgotten => TaskUpdate::Forgotten,
        TaskStep::Unwanted => TaskUpdate::Unwanted,
        TaskStep::Cancel => TaskUpdate::CancelRequested,
        TaskStep::CancelFailed { reason, again_ms } => TaskUpdate::CancelFailed(cause(reason, again_ms)),
        TaskStep::HandedOn(later_call) => TaskUpdate::ContinuedBy(later_call),
    };
    context.emit(call, CallEvent::Task(task, update));
}

fn cause(text: String, again_ms: Option<u64>) -> Box<Cause> {
    Cause::new(text, Retryability::from_millis(again_ms))
}
