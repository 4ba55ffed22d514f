//! Ties A2A tasks to calls, and delivers their updates.

use hashbrown::HashMap;

use crate::engine::{Call, CallIndex, ChunkRef, Digest, Key, Relation, State, Task, TaskId, TaskUpdate};
use crate::protocol::a2a::Origin;
use crate::session::state::call_task::CallTask;
use crate::session::state::callers::{is_same, relation};
use crate::session::state::context::Context;
use crate::session::state::tasks::Visibility;

#[derive(Default)]
pub(super) struct TaskRouter {
    /// For each call that is about to answer a task, the copy of that task that the call fetched first.
    prefetched: HashMap<CallIndex, ChunkRef>,
}

impl TaskRouter {
    /// Assigns a task to a call. A call that answers a task also gets the task's earlier output, because the call's own
    /// stream may open with only an update.
    pub fn assign(&mut self, context: &mut Context<'_>, call: CallIndex, task: TaskId, attempt: Option<usize>) {
        let assigned = CallTask { call, id: &task };
        let holders = context.tasks.holders(context.calls[call].target.identity, &task).to_vec();
        assigned.assign(context, attempt);
        if holders.contains(&call) {
            return;
        }
        let calls = &context.calls;
        let latest = |wanted: Relation| {
            holders.iter().copied().rfind(|holder| relation(&calls[*holder].callers, &calls[call].callers) == wanted)
        };
        // Whoever answers a question may have a new credential by then, but gets nothing from an unknown caller's call.
        let asking = latest(Relation::Unknown).filter(|holder| calls[*holder].state() == State::NeedsInput);
        let own = latest(Relation::Same);
        let prefetched = self.prefetched.remove(&call);
        let chunks = match own {
            Some(own) => CallTask { call: own, id: &task }.get(context).map(Task::current_chunks).unwrap_or_default(),
            None => Vec::from_iter(prefetched),
        };
        if let Some(earlier) = own.or(asking) {
            let update = TaskUpdate::ContinuedBy(context.calls[call].id);
            CallTask { call: earlier, id: &task }.update_indirectly(context, update);
        }
        for chunk in chunks {
            assigned.update_indirectly(context, TaskUpdate::Recalled(chunk));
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
        let recipients = CallTask::recipients(context, peer, task, requester, visibility);
        if recipients.is_empty()
            && let (TaskUpdate::Reported { chunk, .. }, Some(origin)) = (update, origin)
            && chunk.is_whole
            && !origin.is_tapped
        {
            self.prefetched.insert(origin.call, *chunk);
        }
        for recipient in recipients {
            recipient.update(context, update.clone());
        }
    }
}
