//! The part of the fold that finds the caller of a request, and compares it with a call's.

use super::SessionState;
use crate::engine::{Acceptance, CallEvent, Caller, Callers, Digest, Relation, TaskId};
use crate::journal::{self, Environment, Frame, SameCaller};
use crate::session::ambient;

/// One hash for the variables that configure a stdio server, unless it has none.
pub fn environment_digest(environment: &Environment) -> Option<Digest> {
    let configuring: Vec<_> = environment.iter().filter(|(name, _)| !ambient::is_variable(name)).collect();
    (!configuring.is_empty()).then(|| crate::util::json::digest_of(&configuring))
}

/// The caller of every call to a tapped stdio server. Format 1 recorded only the variables.
pub(super) fn of_peer(peer: &journal::Peer) -> Callers {
    let Some(environment) = &peer.environment else { return Callers::default() };
    let from_variables = || Caller { credential: environment_digest(environment), ..Caller::default() };
    peer.caller.as_deref().cloned().unwrap_or_else(from_variables).into()
}

/// How the sender of an observed request relates to a call's caller.
///
/// The server judges an observed request by itself, and one that it refuses adds no run. So a claim to a subject or
/// a session is enough here. Traffic that was recorded without callers counts as one caller's.
pub(super) fn relation(call: &Callers, sender: &Callers) -> Relation {
    sender.latest().map_or(Relation::Same, |sender| call.relation(sender, Acceptance::Accepted))
}

pub(super) fn is_same(call: &Callers, sender: &Callers) -> bool {
    relation(call, sender) == Relation::Same
}

impl SessionState {
    pub(super) fn add_caller(&mut self, SameCaller { call, caller }: SameCaller) {
        if let Some(number) = self.call_index(call) {
            self.calls[number].callers.add(caller);
            self.attribute(number);
        }
    }

    /// The calls that hear what the request of an `asker` call brought about a task.
    ///
    /// Two callers' tasks may share an id, and a server hides one caller's task from another. So an unknown caller's
    /// request counts only where the server showed the task to it, and that caller has no such task of its own.
    pub(super) fn listeners(&self, peer: Digest, task: &TaskId, asker: Option<usize>, is_shown: bool) -> Vec<usize> {
        let holders = self.calls_with_task(peer, task);
        let Some(asker) = asker else { return holders.to_vec() };
        let related = |wanted: Relation| -> Vec<usize> {
            let is_wanted = |call: &usize| relation(&self.calls[*call].callers, &self.calls[asker].callers) == wanted;
            holders.iter().copied().filter(is_wanted).collect()
        };
        let same = related(Relation::Same);
        if same.is_empty() && is_shown { related(Relation::Unknown) } else { same }
    }

    /// What a fact that came of a `sender`'s cancellation means for a call. Clients number their requests alike.
    pub(super) fn cancelled_by(&self, sender: &Callers, call: usize, fact: CallEvent) -> Option<CallEvent> {
        if !matches!(
            fact,
            CallEvent::Abandoned { .. } | CallEvent::CancelRequested { .. } | CallEvent::ClientMayHaveLeft
        ) {
            return Some(fact);
        }
        match relation(&self.calls[call].callers, sender) {
            Relation::Same => Some(fact),
            Relation::Unknown => Some(CallEvent::ClientMayHaveLeft),
            Relation::Different => None,
        }
    }

    pub(super) fn sender_of(&self, peer: Digest, frame: &Frame<'_>) -> Callers {
        self.callers_on(peer, frame.http.as_ref().and_then(|http| http.caller.as_ref()))
    }

    /// The callers of a new call, which shares their memory with a recent call where it can.
    pub(super) fn callers_on(&self, peer: Digest, recorded: Option<&Caller>) -> Callers {
        let Some(caller) = recorded else {
            return self.peer(peer).map(|peer| peer.callers.clone()).unwrap_or_default();
        };
        let alone = Callers::from(caller.clone());
        let mut recent = self.calls.iter().rev().take(4).map(|call| &call.callers);
        recent.find(|callers| **callers == alone).cloned().unwrap_or(alone)
    }
}
