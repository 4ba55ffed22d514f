//! The part of the fold for push notifications.
//!
//! They may come twice and in any order, so one only names its task and has that fetched. A task's
//! end is the exception, since nothing comes after it.

use std::collections::HashMap;
use std::time::Duration;

use super::SessionState;
use crate::engine::{CallEvent, ChunkRef, TaskId, TaskUpdate, Time};
use crate::journal::{CardCheck, Frame, SignatureStatus};
use crate::protocol::a2a::ParsedResponse;

/// How long an agent may go on saying that a task works after it has pushed that task's end.
const LAG: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Pushed {
    counts: HashMap<usize, usize>,
    /// An end that came without the task's output. It counts if the task cannot be fetched as ended.
    ends: HashMap<usize, (Time, TaskId, TaskUpdate)>,
}

impl SessionState {
    /// How many notifications have come for a call.
    pub fn push_count(&self, call: usize) -> usize {
        self.pushed.counts.get(&call).copied().unwrap_or(0)
    }

    pub fn has_pushed_end(&self, call: usize) -> bool {
        self.pushed.ends.contains_key(&call)
    }

    pub(super) fn take_push(&mut self, frame: &Frame<'_>) -> Option<()> {
        let (call, text) = (self.call_index(frame.call?)?, frame.payload().lossy().0);
        let said = ParsedResponse::parse(&text).ok()?;
        let task = said.task.clone()?;
        *self.pushed.counts.entry(call).or_default() += 1;
        self.name_task(call, task.clone(), None);
        let is_open = self.calls[call].tasks().iter().any(|it| it.id == task && !it.phase.is_terminal());
        let status = said.status().filter(|(phase, _)| phase.is_terminal() && is_open)?;
        let piece = ChunkRef { message: (self.body(), 0), source: self.body().0.into(), is_whole: said.is_whole() };
        let news = TaskUpdate::Reported { status: Some(status), chunk: piece };
        // A whole task may have been stripped of its output for the way.
        if said.is_whole() && said.value()["artifacts"].is_array() {
            self.tell(call, CallEvent::Task(task, news));
        } else {
            self.pushed.ends.entry(call).or_insert((self.last.steady, task, news));
        }
        Some(())
    }

    /// Lets a pushed end count once a fact shows that fetching its task will not do better.
    pub(super) fn pushed_end(&mut self, call: usize, fact: &CallEvent) -> Option<CallEvent> {
        let (since, pushed, _) = self.pushed.ends.get(&call)?;
        let is_due = match fact {
            CallEvent::Task(task, _) if task != pushed => false,
            CallEvent::Task(_, TaskUpdate::Reported { status: Some((phase, _)), .. }) => {
                phase.is_terminal() || self.last.steady.since(*since) >= LAG
            }
            CallEvent::Task(_, TaskUpdate::PollFailed(_) | TaskUpdate::Forgotten)
            | CallEvent::Stopped(_)
            | CallEvent::OwnerGone => true,
            _ => false,
        };
        let (_, task, news) = is_due.then(|| self.pushed.ends.remove(&call))??;
        let is_open = !matches!(fact, CallEvent::Task(_, TaskUpdate::Reported { status: Some((phase, _)), .. }) if phase.is_terminal());
        is_open.then_some(CallEvent::Task(task, news))
    }

    pub(super) fn take_card(&mut self, mut card: CardCheck) {
        if card.signature == SignatureStatus::Invalid {
            self.breach(card.peer, None, format!("its card's signature is {}", card.signature.describe(&card.detail)));
        }
        if !card.changed.is_empty() {
            self.warn_about(
                card.peer,
                &format!("its card has changed since it was last fetched: {}", card.changed.join(", ")),
            );
        }
        if let Some(peer) = self.peer_mut(card.peer) {
            card.changed = Some(card.changed)
                .filter(|it| !it.is_empty())
                .or(peer.card.take().map(|it| it.changed))
                .unwrap_or_default();
            peer.card = Some(card);
        }
    }
}
