//! The tasks that a tapped client asks about, although they began before its tap did.

use std::collections::HashSet;

use super::SessionState;
use crate::engine::{Digest, TaskId};

#[derive(Default)]
pub(super) struct FollowedTasks(HashSet<(Digest, TaskId)>);

impl SessionState {
    /// Takes in a tapped client's request about a task. If the tap has a copy of that task's call, the call goes on here.
    pub(super) fn follow_task(&mut self, peer: Digest, task: &TaskId) {
        if self.calls_with_task(peer, task).is_empty() {
            self.followed.0.insert((peer, task.clone()));
            self.wake_for_task(peer, task);
        }
    }

    /// Whether a tapped client has asked about this task, which began in another session.
    pub fn is_followed(&self, peer: Digest, task: &TaskId) -> bool {
        self.followed.0.contains(&(peer, task.clone()))
    }
}
