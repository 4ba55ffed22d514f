//! Which scope a call is under, and when that scope's budget stands still.

use hashbrown::HashMap;

use super::SessionState;
use crate::engine::CallEvent;

/// The calls that wait for a person, each with its scope.
#[derive(Default)]
pub(super) struct Waiting(HashMap<usize, usize>);

impl SessionState {
    /// The calls above one, the nearest first.
    pub fn ancestors(&self, call: usize) -> impl Iterator<Item = usize> {
        let parent = |call: &usize| self.call_index(self.calls[*call].parent?).filter(|parent| parent < call);
        std::iter::successors(Some(call), parent).skip(1)
    }

    /// The calls under one, each before its own.
    pub fn descendants(&self, call: usize) -> Vec<usize> {
        let (mut all, mut next) = (self.children(call).to_vec(), 0);
        while let Some(call) = all.get(next) {
            all.extend(self.children(*call));
            next += 1;
        }
        all
    }

    /// The scope that a call is, or else the nearest one above it.
    pub fn group_of(&self, call: usize) -> Option<usize> {
        std::iter::once(call).chain(self.ancestors(call)).find(|call| self.calls[*call].is_group())
    }

    pub(super) fn attach(&mut self, call: usize, parent: usize) {
        let above = &self.calls[parent];
        self.calls[call].is_step = above.is_group() || &*above.target.method == crate::protocol::llm::TURN;
        self.children.entry(parent).or_default().push(call);
    }

    /// Holds a scope for as long as any call under it waits for a person.
    pub(super) fn relay_waiting(&mut self, call: usize) {
        let Some(scope) = self.group_of(call).filter(|scope| *scope != call) else { return };
        let is_held = |waiting: &Waiting| waiting.0.values().any(|it| *it == scope);
        let was_held = is_held(&self.waiting);
        match self.calls[call].awaits_operator() || self.calls[call].awaits_answer() {
            true => self.waiting.0.insert(call, scope),
            false => self.waiting.0.remove(&call),
        };
        if is_held(&self.waiting) != was_held {
            self.change(scope, if was_held { CallEvent::Released } else { CallEvent::Held });
        }
    }
}
