//! Copies of other sessions' calls, which wait to be retried or followed in this one.

use std::sync::Arc;

use super::callers::is_same;
use crate::engine::{CallId, Callers, Claims, Digest, HistoryEntry, Key, KeyOrigin, RecordRef, Rules};
use crate::journal::Inherit;

pub(super) struct InheritedCall {
    /// The record that holds the call's arguments and answer.
    pub record: RecordRef,
    pub id: CallId,
    pub generation: u16,
    pub peer: Digest,
    pub method: String,
    pub name: String,
    pub key: Option<Key>,
    pub key_origin: KeyOrigin,
    pub callers: Callers,
    pub request: Digest,
    pub rules: Arc<Rules>,
    pub claims: Claims,
    pub history: Vec<HistoryEntry>,
    /// Only a request about one of the call's tasks activates the call.
    only_followed: bool,
}

impl InheritedCall {
    pub fn new(inherit: Inherit<'_>, record: RecordRef) -> InheritedCall {
        InheritedCall {
            record,
            id: inherit.call,
            generation: inherit.generation,
            peer: inherit.peer,
            method: inherit.method,
            name: inherit.name,
            key: inherit.key,
            key_origin: inherit.key_origin,
            callers: inherit.callers,
            request: inherit.request,
            rules: inherit.rules,
            claims: inherit.claims,
            history: inherit.history,
            only_followed: inherit.only_followed,
        }
    }

    /// Whether a request with this fingerprint and sender retries the call, provided that their keys agree.
    pub fn is_retried_by(&self, request: Digest, sender: &Callers) -> bool {
        self.request == request && !self.only_followed && is_same(&self.callers, sender)
    }

    pub fn matches_key(&self, given: Option<&Key>) -> bool {
        self.key_origin == KeyOrigin::Derived || given.is_none_or(|given| self.key.as_ref() == Some(given))
    }
}

#[derive(Default)]
pub(super) struct InheritedCalls(Vec<InheritedCall>);

impl InheritedCalls {
    /// Adds a copy of a call, and replaces any earlier copy of the same call.
    pub fn insert(&mut self, call: InheritedCall) {
        self.0.retain(|earlier| earlier.id != call.id);
        self.0.push(call);
    }

    pub fn get(&self, id: CallId) -> Option<&InheritedCall> {
        self.0.iter().find(|call| call.id == id)
    }

    /// Removes the oldest copy that matches.
    pub fn take(&mut self, matches: impl Fn(&InheritedCall) -> bool) -> Option<InheritedCall> {
        let position = self.0.iter().position(matches)?;
        Some(self.0.remove(position))
    }
}
