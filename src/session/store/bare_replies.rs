//! Finds out whether an A2A peer has ever answered a send with a bare message, which leaves no task to list.

use url::Url;

use super::catalog::Selection;
use super::skipped;
use crate::engine::{Call, CallId, CallTarget};
use crate::session::query::terms::{BARE_REPLY, Field, is_bare_reply};
use crate::session::{Error, Session, Store};

impl Store {
    /// A send that this peer answered with a bare message, in the `own` session or in any other, pruned or not.
    pub fn find_bare_reply(&self, own: &Session, peer: &CallTarget) -> Result<Option<CallId>, Error> {
        let own_location = location(own, peer);
        let find = |session: &Session| {
            // A peer's identity includes its name, so the same peer under another name is known by its URL.
            let is_to_peer = |call: &&Call| {
                call.target.identity == peer.identity
                    || (own_location.is_some() && location(session, &call.target) == own_location)
            };
            session.calls().iter().filter(|call| is_bare_reply(call)).find(is_to_peer).map(|call| call.id)
        };
        if let Some(found) = find(own) {
            return Ok(Some(found));
        }
        // A summary has only the names of its peers, and one peer may go by several, so any peer's reply counts here.
        let sessions = self.select_for_search(Selection::ByTerms(&|terms| terms.has(Field::Note, BARE_REPLY)))?;
        let paths = self.marker_paths()?.into_iter().chain(sessions.into_iter().map(|listing| listing.path));
        for path in paths.rev().filter(|path| path != own.path()) {
            match Session::load_recording(&path).map(|session| find(&session)) {
                Ok(None) => {}
                Err(error) if error.is_permanent() => skipped::report(&path, &error),
                found => return Ok(found?),
            }
        }
        Ok(None)
    }
}

/// A peer's URL without what varies between ways to name it: credentials, a query, its card's path or a last slash.
fn location(session: &Session, peer: &CallTarget) -> Option<String> {
    let url = Url::parse(session.state.peer(peer.identity)?.record.url.as_deref()?).ok()?;
    let path = url.path().split_once("/.well-known/").map_or(url.path(), |(base, _)| base);
    Some(format!("{}{}", url.origin().ascii_serialization(), path.trim_end_matches('/')))
}
