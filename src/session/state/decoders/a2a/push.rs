//! Decodes push notifications.
//!
//! Notifications may come twice and in any order, so a notification only names its task, which is then fetched. A
//! task's end is the exception, since nothing comes after it.

use hashbrown::HashMap;

use super::tasks::TaskRouter;
use crate::engine::{CallIndex, ChunkRef, TaskUpdate};
use crate::journal::Frame;
use crate::protocol::a2a::ParsedResponse;
use crate::session::state::call_task::CallTask;
use crate::session::state::context::Context;
use crate::session::state::tasks::PushedEnd;

#[derive(Default)]
pub(super) struct Notifications {
    counts: HashMap<CallIndex, usize>,
}

impl Notifications {
    pub fn count(&self, call: CallIndex) -> usize {
        self.counts.get(&call).copied().unwrap_or(0)
    }

    pub fn apply(&mut self, context: &mut Context<'_>, router: &mut TaskRouter, frame: &Frame<'_>) {
        let Some(call) = context.call_of(frame) else { return };
        let text = frame.payload().lossy().0;
        let Ok(notification) = ParsedResponse::parse(&text) else { return };
        let Some(task) = notification.task.clone() else { return };
        *self.counts.entry(call).or_default() += 1;
        router.assign(context, call, task.clone(), None);

        let pushed = CallTask { call, id: &task };
        let is_open = pushed.get(context).is_some_and(|known| !known.phase.is_terminal());
        let Some(status) = notification.status().filter(|(phase, _)| phase.is_terminal()) else { return };
        if !is_open {
            return;
        }
        let record = context.records.latest();
        let chunk = ChunkRef { message: (record, 0), source: record.0.into(), is_whole: notification.is_whole() };
        let update = TaskUpdate::Reported { status: Some(status), chunk };
        // Even a whole task may have been pushed without its output.
        if notification.is_whole() && notification.value_unbounded()["artifacts"].is_array() {
            pushed.update(context, update);
        } else {
            context.tasks.add_pushed_end(call, PushedEnd { at: context.now.steady, task, update });
        }
    }
}
