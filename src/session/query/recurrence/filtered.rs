//! Loads recordings in little memory, and yet with every call that a flag depends on.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use super::loops::{LOOP_LENGTH, is_in_rows, may_be_equal};
use super::{has_fingerprint, is_missed_write, similarity_ends};
use crate::engine::retry::is_slow_write;
use crate::engine::{Call, Digest, Time};
use crate::journal;
use crate::session::{Session, Timeline};
use crate::util::parallel;

/// Loads recordings without the calls that were simply answered, are not `wanted`, and have no part in a flag.
///
/// The recordings that `related` names for them follow in the timeline, apart from any that cannot be read.
///
/// Returns the timeline, and how many calls were left out of each of the `files` that `skip` was not told of. A recording is read a second time if a
/// call that was left out turns out to matter.
pub fn load_for_flags(
    files: &[PathBuf],
    mut skip: impl FnMut(&Path, journal::Error) -> Result<(), journal::Error>,
    related: impl FnOnce(&[&Session]) -> Vec<PathBuf>,
    is_wanted: impl Fn(&Call) -> bool + Clone + Send + Sync + 'static,
) -> Result<(Timeline, Vec<usize>), journal::Error> {
    let is_kept = move |call: &Call| call.shows_signs_of_a_miss() || is_slow_write(call) || is_wanted(call);
    let mut loaded = Vec::new();
    for (file, session) in
        files.iter().zip(parallel::map("Reading files", files, |file| Session::load_filtered(file, is_kept.clone())))
    {
        match session {
            Ok(session) => loaded.push(session),
            Err(error) => skip(file, error)?,
        }
    }
    let readable = loaded.len();
    let related = related(&Vec::from_iter(loaded.iter().map(|(session, _)| session)));
    loaded.extend(related.iter().filter_map(|file| Session::load_filtered(file, is_kept.clone()).ok()));
    let has_evicted = loaded.iter().any(|(_, evicted)| *evicted > 0);
    let sessions: Vec<&Session> = loaded.iter().map(|(session, _)| session).collect();
    let suspects = Arc::new(if has_evicted { Suspects::among(&sessions) } else { Suspects::default() });

    let mut sessions = Vec::new();
    let mut counts = Vec::new();
    for (mut session, mut evicted) in loaded {
        if !suspects.is_empty() && session.calls().iter().any(|call| call.is_evicted() && suspects.includes(call)) {
            let path = session.path().to_owned();
            drop(session);
            let (suspects, is_kept) = (suspects.clone(), is_kept.clone());
            (session, evicted) = Session::load_filtered(&path, move |call| is_kept(call) || suspects.includes(call))?;
        }
        sessions.push(session);
        counts.push(evicted);
    }
    counts.truncate(readable);
    Ok((Timeline::new(sessions), counts))
}

/// The calls that may have a part in a flag, by what the stub of an evicted call still shows.
#[derive(Default)]
struct Suspects {
    /// The fingerprints of writes that occur more than once, and of long rows of calls.
    requests: HashSet<u64>,
    /// For each peer and tool with missed writes, the time from the first of them until the last stops counting.
    after_misses: HashMap<Digest, HashMap<Box<str>, (Time, Time)>>,
}

impl Suspects {
    fn among(sessions: &[&Session]) -> Suspects {
        let mut suspects = Suspects::default();
        let mut writes = Vec::new();
        for session in sessions {
            let mut row: Option<(&Call, usize)> = None;
            for call in session.calls().iter().filter(|call| is_in_rows(call)) {
                if call.is_write() && has_fingerprint(call) {
                    writes.push(short_fingerprint(call));
                }
                if is_missed_write(session, call) {
                    suspects.add_miss(session, call);
                }
                let length = row.filter(|(last, _)| may_be_equal(last, call)).map_or(1, |(_, length)| length + 1);
                if length == LOOP_LENGTH {
                    suspects.requests.insert(short_fingerprint(call));
                }
                row = Some((call, length));
            }
        }
        writes.sort_unstable();
        suspects.requests.extend(writes.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0]));
        suspects
    }

    fn add_miss(&mut self, session: &Session, call: &Call) {
        let (from, until) = (call.opened.wall, similarity_ends(session, call));
        let tools = self.after_misses.entry(call.target.identity).or_default();
        let span = tools.entry(call.target.name.clone()).or_insert((from, until));
        *span = (span.0.min(from), span.1.max(until));
    }

    fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.after_misses.is_empty()
    }

    fn includes(&self, call: &Call) -> bool {
        let span = self.after_misses.get(&call.target.identity).and_then(|tools| tools.get(&*call.target.name));
        span.is_some_and(|(from, until)| (*from..=*until).contains(&call.opened.wall))
            || self.requests.contains(&short_fingerprint(call))
    }
}

fn short_fingerprint(call: &Call) -> u64 {
    u128::from_le_bytes(call.request.0) as u64
}
