//! Finds the other sessions that a session's flags and stories depend on.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::path::PathBuf;

use jiff::Timestamp;

use super::catalog::{Outline, Selection};
use super::writes::WriteIndex;
use super::{Listing, Store, file_name};
use crate::engine::Time;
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
        let spans = Vec::from_iter(sessions.iter().map(|session| span_of(session)));
        let is_near_any = |other: &Outline<'_>| spans.iter().any(|span| may_be_near(span, other));
        Store::evidence_among(&self.select(Selection::Where(&is_near_any), drop).unwrap_or_default(), sessions)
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
        if !self.has_other_than(&own_paths) {
            return Vec::new();
        }
        // Only a notable session can hold a miss or a refusal. Any other counts if it is near, or has an equal write.
        let spans = Vec::from_iter(own.iter().map(|(session, _)| span_of(session)));
        let own_names: HashSet<String> = own_paths.iter().map(|path| file_name(path)).collect();
        let list = |names: &HashSet<String>| {
            let is_wanted = |other: &Outline<'_>| {
                other.is_notable
                    || spans.iter().any(|span| may_be_near(span, other))
                    || names.contains(&*String::from_utf8_lossy(other.name))
            };
            self.select(Selection::Where(&is_wanted), drop).unwrap_or_default()
        };
        let mut listings = list(&own_names);
        let mut index = WriteIndex::new(self);
        let mut related = BTreeSet::new();
        for (session, path) in &own {
            let Some(listing) = listings.iter().find(|listing| listing.path == *path).cloned() else { continue };
            let has_miss = |other: &Listing| other.summary.missed > 0 && shares_peer(&listing, other);
            let with_equal = if listings.iter().any(has_miss) {
                index.recordings_with_equal_writes(session).ok()
            } else {
                Some(HashSet::new())
            };
            match &with_equal {
                Some(names) => {
                    let listed: HashSet<String> = listings.iter().map(|listing| file_name(&listing.path)).collect();
                    if !names.is_subset(&listed) {
                        listings = list(&(names | &listed));
                    }
                }
                // Without the index, every session that may be linked is read.
                None => listings = self.list(drop).unwrap_or_default(),
            }
            related.extend(related_to(session, &listing, &listings, with_equal.as_ref()).into_iter().cloned());
        }
        related.into_iter().filter(|path| !own_paths.contains(path)).collect()
    }

    fn has_other_than(&self, paths: &HashSet<&PathBuf>) -> bool {
        let is_other = |path: PathBuf| path.extension().is_some_and(|end| end == "jsonl") && !paths.contains(&path);
        std::fs::read_dir(self.home.sessions())
            .is_ok_and(|entries| entries.flatten().any(|entry| is_other(entry.path())))
    }
}

fn span_of(session: &Session) -> Range<Time> {
    let ended =
        if session.is_live { Time(Timestamp::now().as_microsecond()) } else { session.state.last_moment().wall };
    Time(session.started().as_microsecond())..ended
}

fn may_be_near(span: &Range<Time>, other: &Outline<'_>) -> bool {
    other.started <= span.end + RECENT && (other.is_live || span.start <= other.modified + RECENT)
}

fn shares_peer(one: &Listing, other: &Listing) -> bool {
    other.summary.peers.iter().any(|peer| one.summary.peers.contains(peer))
}

/// `with_equal` names the recordings with equal writes, if the index could tell.
fn related_to<'a>(
    session: &Session,
    own: &Listing,
    listings: &'a [Listing],
    with_equal: Option<&HashSet<String>>,
) -> Vec<&'a PathBuf> {
    let others = Vec::from_iter(listings.iter().filter(|other| other.path != own.path && shares_peer(own, other)));
    let started = session.started();
    let ended = timestamp(span_of(session).end);

    // A similar write counts only for a while. An equal one counts at any age, and the index knows where those are.
    let is_near = |other: &Listing| {
        other.summary.started.duration_since(ended).as_secs_f64() <= RECENT.as_secs_f64()
            && started.duration_since(last_change(other)).as_secs_f64() <= RECENT.as_secs_f64()
    };
    let may_be_linked =
        |other: &&Listing| is_near(other) || with_equal.is_none_or(|names| names.contains(&file_name(&other.path)));
    let linked = after_first_miss(own, ended, others.iter().copied().filter(may_be_linked).collect());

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
