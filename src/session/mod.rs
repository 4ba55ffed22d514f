//! Recordings, read through the protocol decoders into a session's state, and everything derived from that.
//!
//! The process that writes a session and a viewer that follows it use this same code on the same
//! bytes, which is why live and replay cannot differ. Nothing here starts a command or contacts
//! a URL.

pub mod agent_sessions;
pub mod ambient;
pub mod present;
pub mod query;
pub mod state;
mod store;

#[cfg(test)]
mod tests;

use std::path::Path;

use jiff::Timestamp;

use crate::engine::{Call, CallId, State, Task, Time};
use crate::import::{Follower, Warning};
use crate::journal::{self, Entry, LineSpan, Preparse, Progress, Reader, Record};
use crate::protocol::mcp::Signal;
use crate::secrets::mask::Reveal;
pub use present::next_actions::{NextAction, SuggestedAction, next_actions};
pub use present::report::Report;
pub use present::story::{CallStory, StoryField};
pub use present::suggest::{NoPeerToRead, check_peer_is_readable, could_be_looked_up, suggest_lookup};
pub use present::timeline_entries::{Severity, TimelineEntry, timeline_entries};
pub use present::waterfall::{Activity, Lane, Waterfall};
pub use present::wire::{Direction, WireLine, wire_line, wire_text};
pub use query::answer::Answer;
pub use query::artifacts::{SavedArtifact, save_artifacts};
pub use query::catalog::{
    catalog_of_card, initial_message_fields, latest_catalog, message_schema, message_schema_for, recorded_tools,
};
use query::conversation::Conversations;
pub use query::filter::{Filter, FilterError};
pub use query::identity::{identities, identity_lines, request_heads};
pub use query::join::Source;
pub use query::offering::{Offering, has_catalog, retyped_message_schema};
use query::payloads::Payloads;
pub use query::prior_call::request_shape;
pub use query::protocol::CallProtocol;
use query::questions::Questions;
pub use query::recurrence::{Link, LinkKind, LinkedRequest, load_for_flags};
use query::rows::Rows;
pub use query::seek::SeekDirection;
pub use query::stats::{Stats, Tally, percent};
pub use query::terms::{Field, request_term};
pub use query::timeline::{CallRef, RecordPosition, Timeline};
pub use query::unsettled::{IntendedWrite, is_unsettled_write};
use query::withheld::Withheld;
use state::Eviction;
pub use state::{CallList, Health, PeerProtocol, PeerState, ProblemKind, SessionState};
pub use store::agent_summaries::AgentSummary;
pub use store::catalog::Selection;
pub use store::copy::{traceparent, transcript};
pub use store::disk::DiskUsage;
pub use store::hook_state::LockedHookState;
pub use store::index::Index;
pub use store::prune::{PruneMode, PruneResult};
pub use store::resumable::{RETRY_WINDOW, TASK_WINDOW, may_be_followed};
pub use store::watcher::SessionWatcher;
#[cfg(test)]
pub use store::writes::PriorCallTable;
pub use store::writes::{EarlierCalls, LockedWrites, NotReady, Query, WriteIndex};
pub use store::{CallLocator, Listing, Store, Summary};

/// How much is read first, to learn the peer that the rest is pre-parsed for.
const HEAD_BYTES: u64 = 64 << 10;
/// An owner applies up to this much of its own output line by line, without the pre-parser.
const MAX_LINE_BY_LINE_BYTES: u64 = 4 << 10;
/// An owner reads this much of its own output at a time, which bounds the memory that a burst of calls takes.
const OWNER_STEP_BYTES: u64 = 256 << 10;
/// An agent that has written nothing for this long is no longer taken to wait for its calls.
const AGENT_IDLE_TIME: std::time::Duration = std::time::Duration::from_secs(600);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Journal(#[from] journal::Error),
    #[error("{}\nIt is only a cache, so you can delete it.", self.summary())]
    Index { path: std::path::PathBuf, cause: rusqlite::Error },
    #[error("{}\nIt stays as it is. Pruning needs some room, and a data directory that you can write to.", self.summary())]
    Prune { path: std::path::PathBuf, cause: std::io::Error },
    #[error(
        "{}\nIt may be suspended, as by Ctrl-Z. Resume or end it, and try again. `lsof` on that file names it.",
        self.summary()
    )]
    Locked { path: std::path::PathBuf, waited: std::time::Duration },
    #[error("no call has an id or key that starts with `{0}`; `indoubt calls` lists them")]
    NoSuchCall(String),
    #[error("`{prefix}` fits several calls ({ids}); give one of their ids")]
    Ambiguous { prefix: String, ids: String },
}

impl Error {
    /// The message without its advice. See [`journal::Error::summary`].
    pub fn summary(&self) -> String {
        match self {
            Error::Journal(error) => error.summary(),
            Error::Index { path, cause } => format!("cannot use the index {}: {cause}", path.display()),
            Error::Prune { path, cause } => format!("cannot prune {}: {cause}", path.display()),
            Error::Locked { path, waited } => {
                format!("another indoubt process has held {} for {waited:?}", path.display())
            }
            _ => self.to_string(),
        }
    }
}

/// One recording, and its state as far as it has been read.
pub struct Session {
    reader: Reader,
    pub state: SessionState,
    /// Whether some process owned the session when the recording was last read.
    pub is_live: bool,
    pub is_caught_up: bool,
    /// Adds to the recording what an agent writes to its own file.
    follower: Option<Box<Follower>>,
    /// Someone watches the session, so an agent's open calls are taken to be running for a while.
    is_watched: bool,
}

impl Session {
    /// Reads only the header. [`Session::poll`] reads the rest. Any other tool's trace is imported first.
    pub fn open(path: &Path) -> Result<Session, journal::Error> {
        let (reader, warnings) = crate::import::open(path)?;
        let mut session = Session::unread(reader);
        session.add_warnings(warnings);
        Ok(session)
    }

    /// Like [`Session::open_with_history`], and each poll also reads what a coding agent has added to its own files.
    pub fn follow(path: &Path) -> Result<Session, journal::Error> {
        let mut session = match Follower::open(path)? {
            Some((follower, reader)) => {
                Session { follower: Some(Box::new(follower)), ..Session::unread(reader).with_cached_payloads() }
            }
            None => Session::open(path)?.with_cached_payloads(),
        };
        session.state.enable_history();
        Ok(Session { is_watched: true, ..session })
    }

    /// Whether the session is that of an agent's own file, which can grow at any time.
    pub fn is_followed(&self) -> bool {
        self.follower.is_some()
    }

    fn add_warnings(&mut self, warnings: Vec<Warning>) {
        for warning in warnings {
            let messages = if warning.is_damage() { &mut self.state.damage.messages } else { &mut self.state.warnings };
            messages.push(warning.to_string());
        }
    }

    /// Nothing shows whether an agent still runs, so it is taken to for a while after its latest record.
    fn is_agent_at_work(&self) -> bool {
        self.is_watched
            && self.state.agent.is_some()
            && (self.follower.is_some() || !self.state.active.is_empty())
            && Time(Timestamp::now().as_microsecond()).since(self.state.last_moment().wall) < AGENT_IDLE_TIME
    }

    /// Like [`Session::open`], for a file that counts only if it is one of indoubt's own recordings.
    fn open_recording(path: &Path) -> Result<Session, journal::Error> {
        Reader::open(path).map(Session::unread)
    }

    /// Like [`Session::load`], for a file that counts only if it is one of indoubt's own recordings.
    fn load_recording(path: &Path) -> Result<Session, journal::Error> {
        let mut session = Session::open_recording(path)?;
        session.poll(u64::MAX)?;
        Ok(session)
    }

    fn unread(reader: Reader) -> Session {
        let state = SessionState::new(&reader.header().session, Time(reader.header().started.as_microsecond()));
        Session { reader, state, is_live: false, is_caught_up: false, follower: None, is_watched: false }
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

    /// Reads payloads whole where this process has cached them. Nothing that is written or
    /// exported may come from such a session.
    pub fn with_cached_payloads(mut self) -> Session {
        self.reader.enable_payload_cache();
        self
    }

    /// Runs `read` with masks in payloads replaced as `reveal` says.
    pub fn with_reveal<T>(&self, reveal: Reveal, read: impl FnOnce() -> T) -> T {
        let usual = self.reader.set_reveal(reveal);
        let read = read();
        self.reader.set_reveal(usual);
        read
    }

    /// Reads a whole recording in little memory, by evicting answered calls that fail `is_wanted`. Returns the session
    /// with the number of evicted calls.
    pub fn load_filtered(
        path: &Path,
        is_wanted: impl Fn(&Call) -> bool + Send + 'static,
    ) -> Result<(Session, usize), journal::Error> {
        let mut session = Session::open(path)?;
        session.evict_unless(is_wanted);
        session.poll(u64::MAX)?;
        match session.state.eviction.take().and_then(Eviction::finish) {
            Some(evicted) => Ok((session, evicted)),
            None => {
                drop(session);
                Ok((Session::load(path)?, 0))
            }
        }
    }

    /// From now on, keeps only a stub of an old call that was simply answered and is not `wanted`.
    pub fn evict_unless(&mut self, is_wanted: impl Fn(&Call) -> bool + Send + 'static) {
        self.state.eviction = Some(Eviction::new(is_wanted));
    }

    /// From now on, keeps the old part of the state in a temporary file beside the recording, so that memory stays flat.
    /// The session can still answer for every call, but it is not for a viewer, and cannot evict calls as well.
    pub fn enable_paging(&mut self) {
        self.state.enable_paging(self.path().parent().unwrap_or(Path::new(".")).to_owned());
    }

    /// Frees what a paged session has had to read back.
    pub fn page_out(&mut self) {
        self.state.page_out();
    }

    /// Applies what is new, up to about `max_bytes`. Returns whether anything changed.
    pub fn poll(&mut self, max_bytes: u64) -> Result<bool, journal::Error> {
        let before = (self.reader.extent(), self.is_live, self.is_caught_up);
        let shown = self.state.rewind_point();
        let first_changed = self.state.calls.first_changed;
        if let Some(follower) = &mut self.follower {
            // The agent may have deleted or locked its file, and what has been read stays as it is.
            _ = follower.poll().inspect_err(|error| tracing::debug!(%error, "cannot follow a session"));
            let warnings = follower.take_warnings();
            self.add_warnings(warnings);
        }
        self.state.rewind(None);
        let progress = self.read(max_bytes);
        if let Ok(progress) = progress {
            self.is_live = progress.is_live || self.is_agent_at_work();
            self.is_caught_up = progress.is_caught_up;
        }
        if self.is_caught_up && !self.is_live {
            self.state.abandon();
        }
        self.state.rewind(shown);
        if shown.is_some() {
            // Nothing that was read is known yet at the moment that is shown.
            self.state.calls.first_changed = first_changed;
        }
        progress?;
        Ok(before != (self.reader.extent(), self.is_live, self.is_caught_up))
    }

    fn read(&mut self, max_bytes: u64) -> Result<Progress, journal::Error> {
        let end = self.extent().read.saturating_add(max_bytes);
        let mut step = if self.state.peers.is_empty() { max_bytes.min(HEAD_BYTES) } else { max_bytes };
        loop {
            let preparser = self.state.preparser();
            let progress = self.reader.read_preparsed(step, &preparser, |entry, preparsed| {
                self.state.apply_record(entry, preparsed);
            })?;
            step = end.saturating_sub(self.extent().read);
            if progress.is_caught_up || step == 0 {
                return Ok(progress);
            }
        }
    }

    /// Like [`Session::poll`], for the `bytes` that this process has just appended.
    pub fn poll_appended(&mut self, bytes: u64) -> Result<(), journal::Error> {
        if bytes > MAX_LINE_BY_LINE_BYTES {
            let end = self.extent().read + bytes;
            while self.poll((end - self.extent().read).min(OWNER_STEP_BYTES))? && self.extent().read < end {}
            return Ok(());
        }
        let lines = self.reader.fetch_recorded(LineSpan { offset: self.extent().read, len: bytes as u32 })?;
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            self.apply_appended(line, None);
        }
        self.is_live = true;
        self.is_caught_up = true;
        Ok(())
    }

    /// Applies a line that this process has just appended, and returns what its owner must act on.
    /// The record that was `written` saves parsing the line, if that would give the very same record.
    pub fn apply_appended<'a>(&mut self, line: &'a [u8], written: Option<Record<'a>>) -> Vec<Signal> {
        let span = self.reader.skip_appended(line.len());
        let written = written.filter(|record| record.event.round_trips());
        let parse = || match str::from_utf8(line) {
            Ok(text) => serde_json::from_str::<Record<'_>>(text),
            Err(_) => serde_json::from_slice(line),
        };
        debug_assert!(
            written.iter().all(|record| parse().is_ok_and(|parsed| format!("{parsed:?}") == format!("{record:?}")))
        );
        match written.map_or_else(parse, Ok) {
            Ok(record) => {
                let preparsed = self.state.preparser().preparse(&record);
                self.state.apply_record(Entry::Record(span, record), preparsed.as_ref())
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

    /// Whether the session was read from a converted copy of the file at its path.
    pub fn is_imported(&self) -> bool {
        self.reader.is_copy()
    }

    pub fn started(&self) -> Timestamp {
        self.reader.header().started
    }

    /// How many bytes have been read, and how many there are.
    pub fn extent(&self) -> journal::Extent {
        self.reader.extent()
    }

    /// A message for each line that could not be read.
    pub fn damage(&self) -> impl Iterator<Item = &str> {
        self.state.damage.messages.iter().map(String::as_str)
    }

    pub fn calls(&self) -> &CallList {
        &self.state.calls
    }

    pub fn call(&self, id: CallId) -> Option<&Call> {
        self.state.call_index(id).map(|index| &self.state.calls[index])
    }

    /// The only call whose id or key starts with `prefix`.
    pub fn find(&self, prefix: &str) -> Result<CallId, Error> {
        single_match(prefix, self.calls_with_prefix(prefix)).map(|locator| locator.call)
    }

    fn calls_with_prefix(&self, prefix: &str) -> Vec<CallLocator> {
        if prefix.is_empty() {
            return Vec::new();
        }
        let has_prefix = |call: &&Call| {
            call.id.as_str().starts_with(prefix)
                || call.key.as_ref().is_some_and(|key| key.as_str().starts_with(prefix))
        };
        self.calls()
            .iter()
            .filter(|call| call.is_present_in_session())
            .filter(has_prefix)
            .map(|call| self.locator(call))
            .collect()
    }

    /// The calls that wait for the operator's approval.
    pub fn held_calls(&self) -> impl Iterator<Item = &Call> {
        self.state.active.iter().map(|index| &self.calls()[*index]).filter(|call| call.state() == State::Held)
    }

    /// The calls that are stopped at a breakpoint.
    pub fn paused_calls(&self) -> impl Iterator<Item = &Call> {
        self.state.active.iter().map(|index| &self.calls()[*index]).filter(|call| call.paused().is_some())
    }

    /// Whether the session's tap still runs. A session is also live while a later process acts on one of its calls.
    pub fn has_live_tap(&self) -> bool {
        self.is_live && self.state.is_tap && !self.state.is_adopted
    }

    /// Whether this session's tap has a client that follows a task of a call in another session.
    pub fn follows(&self, other: &Session, call: &Call) -> bool {
        let is_followed = |task: &Task| self.state.is_followed(call.target.identity, &task.id);
        self.has_live_tap() && self.path() != other.path() && call.tasks().iter().any(is_followed)
    }

    /// Whether the session is live, and has calls that a breakpoint could stop.
    pub fn is_debuggable(&self) -> bool {
        let has_group = || self.state.calls_in_progress().any(|(_, call)| call.is_group());
        (self.has_live_tap() && self.state.is_guard) || (self.is_live && has_group())
    }

    /// How a command line names a call's peer: by its URL if that is how it was given.
    pub fn peer_argument(&self, call: &Call) -> String {
        let record = self.state.peer(call.target.identity).map(|peer| &peer.record).filter(|record| record.standalone);
        record.and_then(|record| record.url.clone()).unwrap_or_else(|| call.target.peer.to_string())
    }

    pub fn locator(&self, call: &Call) -> CallLocator {
        CallLocator { path: self.path().to_owned(), call: call.id }
    }

    /// The present on this session's steady clock, or the end of a session that is over.
    pub fn now(&self) -> Time {
        if let Some(point) = self.state.rewind_point() {
            return point.now;
        }
        let last = self.state.last_moment();
        if self.is_live && self.is_caught_up {
            last.steady + Time(Timestamp::now().as_microsecond()).since(last.wall)
        } else {
            last.steady
        }
    }
}

/// The queries that read from the file what the state does not keep.
impl Session {
    pub fn rows(&self) -> Rows<'_> {
        Rows { session: self }
    }

    pub fn payloads(&self) -> Payloads<'_> {
        Payloads { session: self }
    }

    pub fn withheld(&self) -> Withheld<'_> {
        Withheld { session: self }
    }

    pub fn questions(&self) -> Questions<'_> {
        Questions { session: self }
    }

    pub fn conversations(&self) -> Conversations<'_> {
        Conversations { session: self }
    }
}

fn single_match(prefix: &str, found: Vec<CallLocator>) -> Result<CallLocator, Error> {
    match &found[..] {
        [] => Err(Error::NoSuchCall(prefix.to_owned())),
        [only] => Ok(only.clone()),
        several => {
            let ids: Vec<&str> = several.iter().take(6).map(|locator| locator.call.as_str()).collect();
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
