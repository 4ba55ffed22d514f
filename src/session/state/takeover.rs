//! Makes a call from another session one of this session's.

use super::callers::is_same;
use super::context::Context;
use super::inherited::InheritedCall;
use crate::engine::{CallEvent, CallIndex, CallKind, Digest, HistoryEntry, Moment, TaskId, Time, snapshot};
use crate::journal::{Inherit, Restore};

/// Keeps a copy of another session's call until a request activates it.
pub(super) fn inherit(context: &mut Context<'_>, record: Inherit<'_>) {
    let mut copy = InheritedCall::new(record, context.records.latest());
    if copy.callers.is_empty() {
        copy.callers = context.callers_on(copy.peer, None);
    }
    context.inherited.insert(copy);
}

/// Activates the oldest inherited call that matches, and returns its index.
pub(super) fn activate(context: &mut Context<'_>, matches: impl Fn(&InheritedCall) -> bool) -> Option<CallIndex> {
    let copy = context.inherited.take(matches)?;
    // A call can come back to a session that it once left, and then it replaces the earlier copy.
    context.emit_by_id(copy.id, CallEvent::Moved);
    let index = context.begin_call(copy.id, copy.peer, &copy.method, &copy.name);
    let call = &mut context.calls[index];
    call.key = copy.key;
    call.key_origin = copy.key_origin;
    call.rules = copy.rules;
    call.claims = copy.claims;
    call.arguments = copy.record;
    call.request = copy.request;
    call.generation = copy.generation.max(1);
    call.callers = copy.callers;
    snapshot::inherit(call, &copy.history, Some((copy.record, 0)), context.now);
    call.opened = call.attempts.first().map_or(call.opened, |first| first.started);
    context.add_retry_candidate(index, copy.request);

    let call = &context.calls[index];
    for task in call.tasks() {
        context.tasks.add_holder(copy.peer, task.id.clone(), index);
    }
    if call.kind() == CallKind::Send
        && let Some(key) = call.key.clone()
    {
        context.retries.add_key(context.calls, copy.peer, key, index);
    }
    Some(index)
}

/// Handles a tapped client's request about a task. If the tap has a copy of that task's call, the call continues here.
pub(super) fn follow_task(context: &mut Context<'_>, peer: Digest, task: &TaskId) {
    if !context.tasks.holders(peer, task).is_empty() {
        return;
    }
    context.tasks.mark_followed(peer, task);
    // Two stdio servers with different variables may each have a task with this id.
    let configured = context.callers_on(peer, None);
    activate(context, |copy| {
        copy.peer == peer
            && copy.history.iter().any(|entry| entry.task() == Some(task))
            && (configured.is_empty() || is_same(&copy.callers, &configured))
    });
}

/// Activates an inherited call as it was, for a marker file or an export.
pub(super) fn restore(context: &mut Context<'_>, record: &Restore) {
    let Some(copy) = context.inherited.get(record.call) else { return };
    let generation = copy.generation;
    if context.calls.index_of(record.call).is_some_and(|known| context.calls[known].generation > generation) {
        return;
    }
    let parent_id = record.parent.filter(|parent| *parent != record.call);
    let parent = parent_id.and_then(|parent| context.calls.index_of(parent));

    // The record stands where the call began, and its history has to be applied as of its end.
    let now = context.now;
    let ahead = copy.history.iter().map(HistoryEntry::at).fold(now.wall, Time::max).since(now.wall);
    context.now = Moment { steady: now.steady + ahead, wall: now.wall + ahead };
    let activated = activate(context, |copy| copy.id == record.call);
    context.now = now;

    let Some(index) = activated else { return };
    let call = &mut context.calls[index];
    let wall = Time(record.opened.as_microsecond());
    call.opened = Moment { steady: now.steady - now.wall.since(wall), wall };
    call.gaps = record.gaps.unwrap_or_default();
    call.generation = generation;
    call.parent = parent.and(record.parent);
    call.trace = record.trace;
    if let Some(parent) = parent {
        context.calls.add_child(parent, index);
    }
    // The call's history has already ended this way. The event lets a viewer know of the call.
    context.emit(index, CallEvent::Adopted);
}
