//! Recordings, read through the adapters into the fold, and everything derived from that.
//!
//! The process that writes a session and a viewer that follows it use this same code on the same
//! bytes, which is why live and replay cannot differ. Nothing here starts a command or contacts
//! a URL.

pub mod ambient;
pub mod present;
pub mod query;
pub mod state;
mod store;

#[cfg(test)]
mod tests;

use std::path::Path;

use jiff::Timestamp;

use crate::engine::{Call, CallId, Key, State, Task, Time};
use crate::journal::{self, Entry, LineSpan, Preparse, Progress, Reader, Record};
use crate::protocol::mcp::Signal;
pub use present::next_actions::{NextAction, SuggestedAction, advice, next_actions};
pub use present::report::Report;
pub use present::story::{CallStory, StoryFact, StoryField};
pub use present::suggest::VerifySuggestion;
pub use present::timeline_entries::{Severity, TimelineEntry, timeline_entries};
pub use present::waterfall::{Activity, Lane, Waterfall};
pub use present::wire::{Direction, WireLine};
pub use query::artifacts::SavedArtifact;
pub use query::filter::Filter;
pub use query::payloads::{Answer, catalog_of_card, initial_message_fields, message_schema, message_schema_for};
pub use query::problem_marks::ProblemKind;
pub use query::seek::RecordPosition;
pub use query::stats::{Stats, Tally, percent};
pub use query::timeline::{CallRef, Timeline};
pub use state::{Health, PeerState, SessionState};
pub use store::challenges::ChallengeId;
pub use store::index::Index;
pub use store::prune::PruneResult;
pub use store::{CallLocator, Listing, Store, Summary};

const HEAD_BYTES: u64 = 64 << 10;
/// Up to so much of its own, an owner folds line by line.
const MAX_LINE_BY_LINE_BYTES: u64 = 4 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Journal(#[from] journal::Error),
    #[error("cannot use the index {}: {cause}\nIt is only a cache, so you can delete it.", path.display())]
    Index { path: std::path::PathBuf, cause: rusqlite::Error },
    #[error("cannot prune {}: {cause}\nIt stays as it is. Pruning needs some room, and a data directory that you can write to.", path.display())]
    Prune { path: std::path::PathBuf, cause: std::io::Error },
    #[error("no call has an id or key that starts with `{0}`; `indoubt calls` lists them")]
    NoSuchCall(String),
    #[error("`{prefix}` fits several calls ({ids}); give one of their ids")]
    Ambiguous { prefix: String, ids: String },
}

/// One recording, folded as far as it has been read.
pub struct Session {
    reader: Reader,
    pub state: SessionState,
    /// Whether some process owned it when it was last read.
    pub is_live: bool,
    pub is_caught_up: bool,
}

impl Session {
    /// Reads only the header, and [`Session::poll`] the rest. Any other tool's trace is imported first.
    pub fn open(path: &Path) -> Result<Session, journal::Error> {
        let (reader, warnings) = crate::import::open(path)?;
        let mut fold = SessionState::new(&reader.header().session, Time(reader.header().started.as_microsecond()));
        (fold.damage, fold.warnings) = warnings.into_iter().partition(|warning| warning.starts_with("line "));
        Ok(Session { reader, state: fold, is_live: false, is_caught_up: false })
    }

    pub fn load(path: &Path) -> Result<Session, journal::Error> {
        let mut session = Session::open(path)?;
        session.poll(u64::MAX)?;
        Ok(session)
    }

    /// Like [`Session::open`], for a session that can be shown as it was at any earlier moment.
    pub fn open_with_history(path: &Path) -> Result<Session, journal::Error> {
        let mut session = Session::open(path)?.with_cached_payloads();
        session.state.enable_history();
        Ok(session)
    }

    /// Reads a whole recording in little memory. Of the calls that were simply answered, it may keep
    /// only those that are `wanted`. Returns it with the number of calls that it has left out.
    pub fn load_filtered(
        path: &Path,
        is_wanted: impl Fn(&Call) -> bool + Send + 'static,
    ) -> Result<(Session, usize), journal::Error> {
        let mut session = Session::open(path)?;
        session.state.sieve = Some(state::Sieve { is_wanted: Box::new(is_wanted), forgotten: 0, has_erred: false });
        session.poll(u64::MAX)?;
        match session.state.sieve.take().filter(|sieve| !sieve.has_erred) {
            Some(sieve) => Ok((session, sieve.forgotten)),
            None => {
                drop(session);
                Ok((Session::load(path)?, 0))
            }
        }
    }

    /// From now on, keeps only the shell of an old call that was simply answered and is not `wanted`.
    pub fn evict_unless(&mut self, is_wanted: impl Fn(&Call) -> bool + Send + 'static) {
        self.state.sieve = Some(state::Sieve { is_wanted: Box::new(is_wanted), forgotten: 0, has_erred: false });
    }

    /// Reads the first and the last `bytes` of a recording, for its peers and its latest calls.
    /// Returns it with the number of the first call that was read to its end.
    pub fn load_head_and_tail(mut self, bytes: u64) -> Result<(Session, usize), journal::Error> {
        self.poll(bytes)?;
        let (head, offset) = (self.calls().len(), self.extent().0);
        self.reader.skip_to_tail(bytes)?;
        let first = if self.extent().0 == offset { 0 } else { head };
        self.poll(u64::MAX).map(|_| (self, first))
    }

    /// Folds in what is new, up to about `max_bytes`. Returns whether anything changed.
    pub fn poll(&mut self, max_bytes: u64) -> Result<bool, journal::Error> {
        let before = (self.reader.extent(), self.is_live, self.is_caught_up);
        let cut = self.state.rewind_point();
        let touched = cut.map(|_| self.state.take_touched());
        self.state.rewind(None);
        let progress = self.read(max_bytes);
        if let Ok(progress) = progress {
            (self.is_live, self.is_caught_up) = (progress.is_live, progress.is_caught_up);
        }
        if self.is_caught_up && !self.is_live {
            self.state.abandon();
        }
        self.state.rewind(cut);
        // Nothing that was read is known yet at the moment that is shown.
        touched.into_iter().for_each(|touched| self.state.touched = touched);
        progress?;
        Ok(before != (self.reader.extent(), self.is_live, self.is_caught_up))
    }

    fn read(&mut self, max_bytes: u64) -> Result<Progress, journal::Error> {
        // The first records name the peer that the rest are read ahead for.
        let end = self.extent().0.saturating_add(max_bytes);
        let mut step = if self.state.peers.is_empty() { max_bytes.min(HEAD_BYTES) } else { max_bytes };
        loop {
            let scout = self.state.scout();
            let progress =
                self.reader.read_preparsed(step, &scout, |entry, gist| _ = self.state.apply_record(entry, gist))?;
            step = end.saturating_sub(self.extent().0);
            if progress.is_caught_up || step == 0 {
                return Ok(progress);
            }
        }
    }

    /// Like [`Session::poll`], for so many `bytes` that this process has appended.
    pub fn poll_appended(&mut self, bytes: u64) -> Result<(), journal::Error> {
        if bytes > MAX_LINE_BY_LINE_BYTES {
            return self.poll(bytes).map(drop);
        }
        let lines = self.reader.fetch_recorded(LineSpan { offset: self.extent().0, len: bytes as u32 })?;
        lines.split_inclusive(|byte| *byte == b'\n').for_each(|line| _ = self.apply_appended(line, None));
        (self.is_live, self.is_caught_up) = (true, true);
        Ok(())
    }

    /// Folds in a line that this process has just appended, and returns what its owner must act on.
    /// The record that was `spelled` spares reading the line, if that would give the very same.
    pub fn apply_appended<'a>(&mut self, line: &'a [u8], spelled: Option<Record<'a>>) -> Vec<Signal> {
        let (place, spelled) = (self.reader.skip_appended(line.len()), spelled.filter(|it| it.event.round_trips()));
        let read = || match str::from_utf8(line) {
            Ok(text) => serde_json::from_str::<Record<'_>>(text),
            Err(_) => serde_json::from_slice(line),
        };
        debug_assert!(spelled.iter().all(|it| read().is_ok_and(|read| format!("{read:?}") == format!("{it:?}"))));
        match spelled.map_or_else(read, Ok) {
            Ok(record) => {
                let gist = self.state.scout().preparse(&record);
                self.state.apply_record(Entry::Record(place, record), gist.as_ref())
            }
            Err(error) => self.state.apply_record(Entry::Damaged { line: 0, cause: error.to_string() }, None),
        }
    }

    pub fn id(&self) -> &str {
        &self.reader.header().session
    }

    pub fn path(&self) -> &Path {
        self.reader.path()
    }

    /// Whether it was read from a converted copy of what is at its path.
    pub fn is_imported(&self) -> bool {
        self.reader.is_copy()
    }

    /// What a call's peer speaks, or `builtin` for an agent's own tool.
    pub fn protocol_name(&self, call: &Call) -> &'static str {
        match self.state.peer(call.target.identity) {
            _ if call.is_group() => "indoubt",
            _ if &*call.target.method == crate::protocol::llm::TURN => "model",
            Some(peer) if peer.speaks_acp() => "acp",
            _ if crate::protocol::a2a::has_method(&call.target.method) => "a2a",
            Some(peer) if peer.record.protocol == journal::BUILT_IN => journal::BUILT_IN,
            _ => "mcp",
        }
    }

    pub fn started(&self) -> Timestamp {
        self.reader.header().started
    }

    /// How many bytes have been read, and how many there are.
    pub fn extent(&self) -> (u64, u64) {
        self.reader.extent()
    }

    /// What could not be read, line by line.
    pub fn damage(&self) -> impl Iterator<Item = &str> {
        self.state.damage.iter().map(String::as_str)
    }

    pub fn calls(&self) -> &[Call] {
        &self.state.calls
    }

    pub fn call(&self, id: CallId) -> Option<&Call> {
        self.state.call_index(id).map(|number| &self.state.calls[number])
    }

    /// The call with an id or key that starts so.
    pub fn find(&self, prefix: &str) -> Result<CallId, Error> {
        single_match(prefix, self.calls_with_prefix(prefix)).map(|handle| handle.call)
    }

    fn calls_with_prefix(&self, prefix: &str) -> Vec<CallLocator> {
        let names = |call: &Call| {
            [Some(call.id.as_str()), call.key.as_ref().map(Key::as_str)]
                .iter()
                .flatten()
                .any(|it| it.starts_with(prefix))
        };
        self.calls()
            .iter()
            .filter(|call| !prefix.is_empty() && !call.is_moved && names(call))
            .map(|call| self.locator(call))
            .collect()
    }

    /// The calls that wait for the operator's approval.
    pub fn held_calls(&self) -> impl Iterator<Item = &Call> {
        self.state.active.iter().map(|number| &self.calls()[*number]).filter(|call| call.state() == State::Held)
    }

    /// The calls that are stopped at a breakpoint.
    pub fn paused_calls(&self) -> impl Iterator<Item = &Call> {
        self.state.active.iter().map(|number| &self.calls()[*number]).filter(|call| call.paused().is_some())
    }

    /// Whether its tap still runs. A session is also live while a later process acts on one of its calls.
    pub fn has_live_tap(&self) -> bool {
        self.is_live && self.state.is_tap && !self.state.is_adopted
    }

    /// Whether this session's tap has a client that follows a task of a call in another session.
    pub fn follows(&self, other: &Session, call: &Call) -> bool {
        let is_followed = |task: &Task| self.state.is_followed(call.target.identity, &task.id);
        self.has_live_tap() && self.path() != other.path() && call.tasks().iter().any(is_followed)
    }

    /// Whether it is live, and has calls that a breakpoint could stop.
    pub fn is_debuggable(&self) -> bool {
        let has_scope = || self.state.calls_in_progress().any(|(_, call)| call.is_group());
        (self.has_live_tap() && self.state.is_guard) || (self.is_live && has_scope())
    }

    /// How a command line names a call's peer: by its URL if that is how it was given.
    pub fn peer_argument(&self, call: &Call) -> String {
        let record = self.state.peer(call.target.identity).map(|peer| &peer.record).filter(|it| it.standalone);
        record.and_then(|record| record.url.clone()).unwrap_or_else(|| call.target.peer.to_string())
    }

    pub fn locator(&self, call: &Call) -> CallLocator {
        CallLocator { path: self.path().to_owned(), call: call.id }
    }

    /// The present on this session's steady clock, or the end of a session that is over.
    pub fn now(&self) -> Time {
        let last = self.state.last_moment();
        match self.is_live && self.is_caught_up {
            _ if let Some((_, then)) = self.state.rewind_point() => then,
            true => last.steady + Time(Timestamp::now().as_microsecond()).since(last.wall),
            false => last.steady,
        }
    }
}

fn single_match(prefix: &str, found: Vec<CallLocator>) -> Result<CallLocator, Error> {
    match &found[..] {
        [] => Err(Error::NoSuchCall(prefix.to_owned())),
        [only] => Ok(only.clone()),
        several => {
            let ids: Vec<&str> = several.iter().take(6).map(|handle| handle.call.as_str()).collect();
            Err(Error::Ambiguous { prefix: prefix.to_owned(), ids: ids.join(", ") })
        }
    }
}

pub fn timestamp(wall: Time) -> Timestamp {
    Timestamp::from_microsecond(wall.0).unwrap_or_default()
}

/// A trace that gives no times at all is laid out from the start of 1970.
fn is_unknown_time(wall: Time) -> bool {
    wall < Time(0) + std::time::Duration::from_secs(60)
}

/// A time of day in the user's zone, by a `strftime` pattern.
pub fn format_local_time(wall: Time, pattern: &str) -> String {
    if is_unknown_time(wall) {
        return "unknown".into();
    }
    timestamp(wall).to_zoned_datetime(jiff::tz::TimeZone::system()).strftime(pattern).to_string()
}
