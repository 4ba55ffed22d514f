//! Finds the caller of a request, and compares it with a call's.

use crate::engine::{Acceptance, Caller, Callers, Digest, Relation};
use crate::journal::{self, Environment};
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
