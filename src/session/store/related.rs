//! Finds the other sessions that a session's flags and stories depend on.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use jiff::Timestamp;

use super::writes::WriteIndex;
use super::{Listing, Store, file_name};
use crate::engine::retry::RECENT;
use crate::session::{Session, Source, Timeline, timestamp};

impl Store {
    /// A timeline of a session, which comes first, and of the sessions that are [related](Store::related_paths) to it.
    ///
    /// A session that cannot be read only costs its links, and `indoubt sessions` reports it.
    pub fn timeline_around(&self, session: Session) -> Timeline {
        let others = self.related_paths(&[&session]).into_iter().filter_map(|path| Session::load(&path).ok());
        Timeline::new(std::iter::once(session).chain(others).collect())
    }

    /// The user's own sessions that may have seen the calls in some agents' transcripts.
    pub fn evidence_for(&self, sessions: &[&Session]) -> Vec<PathBuf> {
        if !sessions.iter().any(|session| Source::of(session) == Some(Source::Transcript)) {
            return Vec::new();
        }
        Store::evidence_among(&self.list(drop).unwrap_or_default(), sessions)
    }

    pub(in crate::session) fn evidence_among(own: &[Listing], sessions: &[&Session]) -> Vec<PathBuf> {
        let transcripts = sessions.iter().filter(|session| Source::of(session) == Some(Source::Transcript));
        let span = |session: &&Session| (session.started(), timestamp(session.state.last_moment().wall + RECENT));
        let spans = Vec::from_iter(transcripts.map(span));
        let given: HashSet<&str> = sessions.iter().map(|session| session.id()).collect();
        let overlaps = |own: &&Listing| {
            spans.iter().any(|(started, ended)| own.summary.started <= *ended && *started <= last_change(own))
        };
        let others = own.iter().filter(|own| !given.contains(&*own.summary.id));
        others.filter(overlaps).map(|own| own.path.clone()).collect()
    }

    /// The user's other sessions that may hold a write that one of `sessions` resends, a write that resends one of
    /// theirs, or a request that a guard stopped because of one. A recording outside the home has none.
    pub fn related_paths(&self, sessions: &[&Session]) -> Vec<PathBuf> {
        let own = sessions.iter().filter_map(|session| Some((*session, self.own_session_path(session.path())?)));
        let own: Vec<(&Session, PathBuf)> = own.collect();
        if own.is_empty() {
            return Vec::new();
        }
        let own_paths: HashSet<&PathBuf> = own.iter().map(|(_, path)| path).collect();
        // Listing reads each session that has no summary yet, which is wasted if there is no other.
        if self.paths().is_ok_and(|paths| paths.iter().all(|path| own_paths.contains(path))) {
            return Vec::new();
        }
        let listings = self.list(drop).unwrap_or_default();
        let mut index = WriteIndex::new(self);
        let mut related = BTreeSet::new();
        for (session, path) in &own {
            if let Some(listing) = listings.iter().find(|listing| listing.path == *path) {
                related.extend(related_to(session, listing, &listings, &mut index));
            }
        }
        related.into_iter().filter(|path| !own_paths.contains(path)).cloned().collect()
    }
}

fn related_to<'a>(
    session: &Session,
    own: &Listing,
    listings: &'a [Listing],
    index: &mut WriteIndex,
) -> Vec<&'a PathBuf> {
    let shares_peer = |other: &&Listing| other.summary.peers.iter().any(|peer| own.summary.peers.contains(peer));
    let others = Vec::from_iter(listings.iter().filter(|other| other.path != own.path).filter(shares_peer));
    let started = session.started();
    let ended = if session.is_live { Timestamp::now() } else { timestamp(session.state.last_moment().wall) };

    // A similar write counts only for a while. An equal one counts at any age, and the index knows where those are.
    let is_near = |other: &Listing| {
        other.summary.started.duration_since(ended).as_secs_f64() <= RECENT.as_secs_f64()
            && started.duration_since(last_change(other)).as_secs_f64() <= RECENT.as_secs_f64()
    };
    let mut linked = after_first_miss(own, ended, others.clone());
    if !linked.iter().all(|other| is_near(other))
        // Without the index, every session that may be linked is read.
        && let Ok(with_equal) = index.recordings_with_equal_writes(session)
    {
        linked.retain(|other| is_near(other) || with_equal.contains(&file_name(&other.path)));
        linked = after_first_miss(own, ended, linked);
    }

    // The index has no refused requests, and only a doubt or a missed outcome causes one long after its session.
    let can_stop_later = own.summary.missed > 0 || own.summary.unsettled > 0;
    let may_have_stopped =
        |other: &&Listing| other.summary.stopped > 0 && other.modified >= started && (can_stop_later || is_near(other));
    linked.into_iter().chain(others.into_iter().filter(may_have_stopped)).map(|other| &other.path).collect()
}

/// Keeps the sessions that can have a part in a link with `own`, since every link begins at a missed outcome.
fn after_first_miss<'a>(own: &Listing, ended: Timestamp, mut others: Vec<&'a Listing>) -> Vec<&'a Listing> {
    let with_miss = others.iter().copied().chain([own]).filter(|listing| listing.summary.missed > 0);
    let first_miss = with_miss.map(|listing| listing.summary.started).min().filter(|started| *started <= ended);
    // A session between two equal writes may hold a third, and then that one is the resend.
    others.retain(|other| {
        first_miss.is_some_and(|first| other.modified >= first)
            && (own.summary.missed > 0 || other.summary.started <= ended)
    });
    others
}

/// A live session's calls may be open however long ago it recorded anything.
fn last_change(listing: &Listing) -> Timestamp {
    if listing.summary.live { Timestamp::MAX } else { listing.modified }
}
