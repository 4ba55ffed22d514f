//! Applies a task's updates to the calls that hold the task. The decoders of A2A and MCP both use this.

use super::context::Context;
use super::tasks::Visibility;
use crate::engine::{CallEvent, CallIndex, Digest, Task, TaskId, TaskUpdate};

/// A task as one call knows it. Several calls may hold the same task.
#[derive(Clone, Copy)]
pub(super) struct CallTask<'a> {
    pub call: CallIndex,
    pub id: &'a TaskId,
}

impl<'a> CallTask<'a> {
    /// The holders of a task that get an update which came in response to the request of the `requester` call.
    pub fn recipients(
        context: &Context<'_>,
        peer: Digest,
        id: &'a TaskId,
        requester: Option<CallIndex>,
        visibility: Visibility,
    ) -> Vec<CallTask<'a>> {
        let calls = context.tasks.recipients(context.calls, peer, id, requester, visibility);
        calls.into_iter().map(|call| CallTask { call, id }).collect()
    }

    /// The task's state in the call, unless the call has never been told of the task.
    pub fn get<'c>(self, context: &'c Context<'_>) -> Option<&'c Task> {
        context.calls[self.call].tasks().iter().find(|task| task.id == *self.id)
    }

    /// Adds the task to the call, which gets the task's updates from now on. `attempt` started the task, if known.
    pub fn assign(self, context: &mut Context<'_>, attempt: Option<usize>) {
        self.update(context, TaskUpdate::Named { attempt });
        let peer = context.calls[self.call].target.identity;
        context.tasks.add_holder(peer, self.id.clone(), self.call);
    }

    /// Applies an update, and attributes the record to the call.
    pub fn update(self, context: &mut Context<'_>, update: TaskUpdate) {
        context.emit(self.call, CallEvent::Task(self.id.clone(), update));
    }

    /// Applies an update without attributing the record to the call.
    pub fn update_indirectly(self, context: &mut Context<'_>, update: TaskUpdate) {
        context.apply_to_call(self.call, CallEvent::Task(self.id.clone(), update));
    }
}
