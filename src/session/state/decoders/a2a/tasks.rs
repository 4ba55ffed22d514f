//! Ties A2A tasks to calls, and delivers their updates.

use hashbrown::HashMap;

use crate::engine::{Call, CallEvent, CallIndex, ChunkRef, Digest, Key, Relation, State, TaskId, TaskUpdate};
use crate::protocol::a2a::Origin;
use crate::session::state::callers::{is_same, relation};
use crate::session::state::context::Context;
use crate::session::state::tasks::Visibility;

#[derive(Default)]
pub(super) struct TaskRouter {
    /// How a task stood when a call that was about to answer it fetched it.
    prefetched: HashMap<CallIndex, ChunkRef>,
}

impl TaskRouter {
    /// Makes a task a call's own. A call that answers a task takes it over with what is known of it, since its own
    /// stream may open with a mere update.
    pub fn assign(&mut self, context: &mut Context<'_>, call: CallIndex, task: TaskId, attempt: Option<usize>) {
        context.emit(call, CallEvent::Task(task.clone(), TaskUpdate::Named { attempt }));
        let calls = &context.calls;
        let peer = calls[call].target.identity;
        let holders = context.tasks.holders(peer, &task);
        if holders.contains(&call) {
            return;
        }
        let latest = |wanted: Relation| {
            holders.iter().copied().rfind(|holder| relation(&calls[*holder].callers, &calls[call].callers) == wanted)
        };
        // Whoever answers a question may have a new credential by then, but gets nothing from an unknown caller's call.
        let asking = latest(Relation::Unknown).filter(|holder| calls[*holder].state() == State::NeedsInput);
        let own = latest(Relation::Same);
        let prefetched = self.prefetched.remove(&call);
        let chunks = match own {
            Some(own) => {
                let known = calls[own].tasks().iter().find(|known| known.id == task);
                known.map(|known| known.current_chunks()).unwrap_or_default()
            }
            None => Vec::from_iter(prefetched),
        };
        context.tasks.add_holder(peer, task.clone(), call);
        if let Some(earlier) = own.or(asking) {
            let update = TaskUpdate::ContinuedBy(context.calls[call].id);
            context.apply_to_call(earlier, CallEvent::Task(task.clone(), update));
        }
        for chunk in chunks {
            context.apply_to_call(call, CallEvent::Task(task.clone(), TaskUpdate::Recalled(chunk)));
        }
    }

    /// Assigns a task to the send whose key is in its history.
    pub fn assign_by_key(
        &mut self,
        context: &mut Context<'_>,
        peer: Digest,
        origin: Option<Origin>,
        task: TaskId,
        key: &Key,
    ) {
        let is_requesters =
            |call: &Call| origin.is_none_or(|origin| is_same(&call.callers, &context.calls[origin.call].callers));
        if let Some(call) = context.retries.send_with_key(context.calls, peer, key, is_requesters) {
            self.assign(context, call, task, None);
        }
    }

    pub fn deliver(
        &mut self,
        context: &mut Context<'_>,
        peer: Digest,
        origin: Option<Origin>,
        task: &TaskId,
        update: &TaskUpdate,
    ) {
        let visibility = match update {
            TaskUpdate::Reported { .. } | TaskUpdate::SeenByClient(_) => Visibility::Shown,
            _ => Visibility::NotShown,
        };
        let requester = origin.map(|origin| origin.call);
        let recipients = context.tasks.recipients(context.calls, peer, task, requester, visibility);
        if recipients.is_empty()
            && let (TaskUpdate::Reported { chunk, .. }, Some(origin)) = (update, origin)
            && chunk.is_whole
            && !origin.is_tapped
        {
            self.prefetched.insert(origin.call, *chunk);
        }
        for call in recipients {
            context.emit(call, CallEvent::Task(task.clone(), update.clone()));
        }
    }
}
