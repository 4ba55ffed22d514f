//! Which calls hold each task, in any protocol. A task is identified by its peer and its id.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};

use super::call_list::CallList;
use super::callers::relation;
use super::paging::{PageFile, PagedMap};
use crate::engine::{CallEvent, CallIndex, Digest, Relation, TaskId, TaskUpdate, Time};

/// How long a peer may go on saying that a task is working after it has pushed that task's end.
const PUSH_LAG: Duration = Duration::from_secs(2);

/// Whether a response showed a task to the caller that asked about it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Visibility {
    Shown,
    NotShown,
}

/// A task's end that was pushed without its output. The end counts only if the task cannot be fetched as ended.
pub(super) struct PushedEnd {
    pub at: Time,
    pub task: TaskId,
    pub update: TaskUpdate,
}

#[derive(Default)]
pub(super) struct TaskRegistry {
    /// The calls that hold each task, oldest first.
    holders: PagedMap<(Digest, TaskId), Vec<CallIndex>>,
    /// The tasks that a tapped client asks about, although they began before its tap did.
    followed: HashSet<(Digest, TaskId)>,
    pushed_ends: HashMap<CallIndex, PushedEnd>,
}

impl TaskRegistry {
    pub fn holders(&self, peer: Digest, task: &TaskId) -> &[CallIndex] {
        self.holders.get(&(peer, task.clone())).map_or(&[], Vec::as_slice)
    }

    /// Gives a call the updates of a task from now on.
    pub fn add_holder(&mut self, peer: Digest, task: TaskId, call: CallIndex) {
        let holders = self.holders.get_or_default((peer, task));
        if !holders.contains(&call) {
            holders.push(call);
        }
    }

    pub fn take_holders(&mut self, peer: Digest, task: &TaskId) -> Vec<CallIndex> {
        std::mem::take(self.holders.get_or_default((peer, task.clone())))
    }

    pub fn page_out(&mut self, file: &Arc<PageFile>) -> io::Result<()> {
        self.holders.page_out(file)
    }

    /// The calls that get an update of a task, which came in response to the request of the `requester` call.
    ///
    /// Two callers' tasks may share an id, and a server hides one caller's task from another. So an unknown caller's
    /// request counts only where the server showed the task to it, and that caller has no such task of its own.
    pub fn recipients(
        &self,
        calls: &CallList,
        peer: Digest,
        task: &TaskId,
        requester: Option<CallIndex>,
        visibility: Visibility,
    ) -> Vec<CallIndex> {
        let holders = self.holders(peer, task);
        let Some(requester) = requester else { return holders.to_vec() };
        let related = |wanted: Relation| -> Vec<CallIndex> {
            let is_wanted = |holder: &CallIndex| relation(&calls[*holder].callers, &calls[requester].callers) == wanted;
            holders.iter().copied().filter(is_wanted).collect()
        };
        let same = related(Relation::Same);
        if same.is_empty() && visibility == Visibility::Shown { related(Relation::Unknown) } else { same }
    }

    pub fn mark_followed(&mut self, peer: Digest, task: &TaskId) {
        self.followed.insert((peer, task.clone()));
    }

    pub fn is_followed(&self, peer: Digest, task: &TaskId) -> bool {
        self.followed.contains(&(peer, task.clone()))
    }

    /// Keeps the first end that is pushed for a call.
    pub fn add_pushed_end(&mut self, call: CallIndex, end: PushedEnd) {
        self.pushed_ends.entry(call).or_insert(end);
    }

    pub fn has_pushed_end(&self, call: CallIndex) -> bool {
        self.pushed_ends.contains_key(&call)
    }

    /// Returns a call's pushed end as an event, once another `event` shows that fetching the task will not do better.
    pub fn take_due_end(&mut self, call: CallIndex, event: &CallEvent, now: Time) -> Option<CallEvent> {
        let end = self.pushed_ends.get(&call)?;
        let is_due = match event {
            CallEvent::Task(task, _) if *task != end.task => false,
            CallEvent::Task(_, TaskUpdate::Reported { status: Some((phase, _)), .. }) => {
                if phase.is_terminal() {
                    self.pushed_ends.remove(&call);
                    return None;
                }
                now.since(end.at) >= PUSH_LAG
            }
            CallEvent::Task(_, TaskUpdate::PollFailed(_) | TaskUpdate::Forgotten)
            | CallEvent::Stopped(_)
            | CallEvent::OwnerGone => true,
            _ => false,
        };
        if !is_due {
            return None;
        }
        self.pushed_ends.remove(&call).map(|end| CallEvent::Task(end.task, end.update))
    }
}
