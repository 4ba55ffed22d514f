//! Finds the other sessions that a session's flags and stories depend on.

use std::path::Path;

use super::{Listing, Store};
use crate::session::{Session, Timeline, timestamp};

impl Store {
    /// A timeline of a session, which comes first, and of the user's other sessions that may hold a write that it
    /// resends, a write that resends one of its own, or a request that a guard stopped because of one.
    ///
    /// A session that cannot be read only costs its links, and `indoubt sessions` reports it.
    pub fn timeline_around(&self, session: Session) -> Timeline {
        let related = match self.own_session_path(session.path()) {
            Some(path) => self.related_to(&session, &path),
            None => Vec::new(),
        };
        let others = related.iter().filter_map(|listing| Session::load(&listing.path).ok());
        Timeline::new(std::iter::once(session).chain(others).collect())
    }

    fn related_to(&self, session: &Session, path: &Path) -> Vec<Listing> {
        let shares_peer = |listing: &Listing| {
            session.state.peers.iter().any(|peer| listing.summary.peers.contains(&peer.record.name))
        };
        let mut listings = self.list(drop).unwrap_or_default();
        listings.retain(shares_peer);

        let ended = timestamp(session.state.last_moment().wall);
        let has_own_miss = listings.iter().any(|listing| listing.path == path && listing.summary.missed > 0);
        let with_miss = listings.iter().map(|listing| &listing.summary).filter(|summary| summary.missed > 0);
        let first_miss = with_miss.map(|summary| summary.started).min().filter(|started| *started <= ended);
        listings.retain(|Listing { summary, modified, path: other, .. }| {
            // A session between two equal writes may hold a third, and then that one is the resend.
            let may_link =
                first_miss.is_some_and(|first| *modified >= first) && (has_own_miss || summary.started <= ended);
            other != path && (may_link || (summary.stopped > 0 && *modified >= session.started()))
        });
        listings
    }
}
