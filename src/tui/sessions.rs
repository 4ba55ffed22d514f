//! The sessions on screen: which are open, and keeping up with them as they grow.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::engine::{Call, CallId, Flag, QuestionChannel, State};
use crate::journal;
use crate::session::{CallLocator, CallRef, Session, SessionWatcher, Store, Timeline};

/// How many of the latest sessions are opened at the start, besides those that need attention.
const RECENT_SESSIONS: usize = 50;
/// How much of one session is read between two checks of the deadline.
const SLICE_BYTES: u64 = 256 << 10;
/// A session with no more than this left to read does not wait for its turn.
const SHORT_BYTES: u64 = 4 << 20;
/// How often sessions that are over are checked for a new owner, for each thousand of them.
const RESCAN: Duration = Duration::from_millis(500);

/// A conversation's place in the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConversationRef {
    pub session: usize,
    pub id: CallId,
}

pub struct OpenSessions {
    pub timeline: Timeline,
    pub store: Store,
    /// Whether sessions that begin or grow in the store are opened.
    is_following: bool,
    /// The length of each discovered recording when it was last looked at.
    lengths: HashMap<PathBuf, u64>,
    indices: HashMap<PathBuf, usize>,
    watcher: SessionWatcher,
    rescanned: Instant,
    /// Errors and warnings that have yet to be shown in a toast.
    pub errors: Vec<String>,
    /// The sessions that this process owns. Their calls end when the process does.
    pub owned: Vec<PathBuf>,
}

impl OpenSessions {
    pub fn new(store: Store, is_following: bool) -> OpenSessions {
        let mut watcher = SessionWatcher::new(&store);
        let paths = if is_following { watcher.start_with_latest(RECENT_SESSIONS) } else { Ok(Vec::new()) };
        let mut sessions = OpenSessions {
            timeline: Timeline::default(),
            store,
            is_following,
            lengths: HashMap::new(),
            indices: HashMap::new(),
            watcher,
            rescanned: Instant::now(),
            owned: Vec::new(),
            errors: paths.as_ref().err().map(ToString::to_string).into_iter().collect(),
        };
        for path in paths.unwrap_or_default() {
            sessions.discover(&path);
        }
        sessions
    }

    pub fn open(&mut self, path: &Path) -> Result<usize, journal::Error> {
        let path = self.store.own_session_path(path).unwrap_or_else(|| path.to_owned());
        if let Some(number) = self.index_of(&path) {
            self.wake(number);
            return Ok(number);
        }
        Ok(self.add(&path, Session::follow(&path)?))
    }

    /// Adds a session that has been opened, unless the one at its path is open already.
    pub fn add(&mut self, path: &Path, session: Session) -> usize {
        let sessions = &mut self.timeline.sessions;
        *self.indices.entry(path.to_owned()).or_insert_with(|| {
            sessions.push(session);
            sessions.len() - 1
        })
    }

    pub fn index_of(&self, path: &Path) -> Option<usize> {
        self.indices.get(path).copied()
    }

    /// Has a session read at the next poll, even if it seemed to be over.
    pub fn wake(&mut self, session: usize) {
        self.timeline.sessions[session].is_caught_up = false;
    }

    pub fn discover(&mut self, path: &Path) {
        self.lengths.insert(path.to_owned(), length(path));
        match self.open(path) {
            // An empty recording is about to get its header, and the next rescan then finds it.
            Ok(_) | Err(journal::Error::Empty(_)) => {}
            Err(error) => self.errors.push(error.to_string()),
        }
    }

    /// Takes the calls of a session that has been removed out of every list.
    pub fn close(&mut self, path: &Path) {
        self.lengths.remove(path);
        if let Some(number) = self.indices.remove(path) {
            self.timeline.hide(number);
        }
    }

    pub fn locate(&self, locator: &CallLocator) -> Option<CallRef> {
        let session = *self.indices.get(&locator.path)?;
        let call = self.timeline.sessions[session].state.call_index(locator.call)?;
        Some(CallRef { session: session as u32, call })
    }

    /// Whether a call is in one of the user's own sessions, which are the only ones that can be added to.
    pub fn is_in_own_store(&self, call_ref: CallRef) -> bool {
        self.timeline.get(call_ref).0.path().parent() == Some(&self.store.home.sessions())
    }

    pub fn is_owned(&self, session: &Session) -> bool {
        self.owned.iter().any(|path| path == session.path())
    }

    /// This process's calls that are in flight, or about to be sent.
    pub fn in_flight(&self) -> impl Iterator<Item = &Call> {
        let owned = self.timeline.sessions.iter().filter(|session| self.is_owned(session));
        let active = owned.flat_map(|session| session.state.calls_in_progress().map(|(_, call)| call));
        // A question that came as a request cannot outlast its connection.
        let is_in_flight = |call: &Call| {
            call.state() == State::Running
                || call.open_question().is_some_and(|(_, question)| question.via == QuestionChannel::Request)
        };
        active
            .filter(move |call| call.target.is_work() && (call.parent.is_none() || call.is_step) && is_in_flight(call))
    }

    /// Whether a call is an orphan of the user's own that no session is following.
    pub fn is_orphan(&self, call_ref: CallRef) -> bool {
        let (session, call) = self.timeline.get(call_ref);
        let is_followed = || self.timeline.sessions.iter().any(|other| other.follows(session, call));
        call.has(Flag::Orphan) && self.is_in_own_store(call_ref) && !is_followed()
    }

    /// How much has been read, from 0 to 1, while there is more to read.
    pub fn progress(&self) -> Option<f64> {
        let sessions = &self.timeline.sessions;
        let read: u64 = sessions.iter().map(|session| session.extent().read).sum();
        let total: u64 = sessions.iter().map(|session| session.extent().total).sum();
        sessions.iter().any(|session| !session.is_caught_up).then(|| read as f64 / total.max(1) as f64)
    }

    /// Reads new records until `deadline`. Returns whether anything changed.
    pub fn poll(&mut self, deadline: Instant) -> bool {
        // Where no scan of the agents' sessions says which have changed, each idle one is looked at now and then.
        let polls_idle = self.rescan() && !self.is_following;
        let is_late = || Instant::now() >= deadline;
        let sessions = &mut self.timeline.sessions;
        let mut has_changed = false;
        let mut poll = |session: &mut Session| match session.poll(SLICE_BYTES) {
            Ok(is_different) => has_changed |= is_different,
            Err(error) => {
                self.errors.push(error.to_string());
                session.is_live = false;
                session.is_caught_up = true;
            }
        };
        for session in sessions.iter_mut().filter(|session| polls_idle && session.is_followed() && !session.is_live) {
            poll(session);
        }
        // The newest go first, so that a live session does not wait for an old and large one.
        let is_long = |session: &Session| session.extent().total.saturating_sub(session.extent().read) > SHORT_BYTES;
        for session in
            sessions.iter_mut().rev().filter(|session| !is_long(session) && (session.is_live || !session.is_caught_up))
        {
            if session.is_live || !is_late() {
                poll(session);
            }
            while !session.is_caught_up && !is_long(session) && !is_late() {
                poll(session);
            }
        }
        // Long sessions are read in time order across all of them, since calls in order are the cheapest to merge.
        while let Some(session) = sessions
            .iter_mut()
            .filter(|session| !session.is_caught_up)
            .min_by_key(|session| session.state.last_moment().wall)
        {
            poll(session);
            if is_late() {
                break;
            }
        }
        // The new records may be from before the moment that is shown, or from a new session.
        if has_changed && let Some(shown) = self.timeline.shown {
            self.timeline.go_to(shown);
        }
        has_changed
    }

    /// Returns whether a rescan was due.
    fn rescan(&mut self) -> bool {
        let known = self.lengths.len() + self.watcher.dormant_count();
        let is_due = self.rescanned.elapsed() >= RESCAN * (1 + known as u32 / 1_000);
        if !self.watcher.has_news() && !is_due {
            return false;
        }
        if is_due {
            self.watcher.wake_edited();
            self.rescanned = Instant::now();
        }
        let paths = if self.is_following { self.watcher.active() } else { self.indices.keys().cloned().collect() };
        for path in paths {
            if self.lengths.get(&path) != Some(&length(&path)) {
                self.discover(&path);
            }
        }
        true
    }
}

/// A session's id and the names of its peers.
pub fn picker_label(session: &Session) -> String {
    let peers: Vec<_> = session.state.peers.iter().map(|peer| peer.record.name.as_str()).collect();
    format!("{}  {}", session.id(), peers.join(" "))
}

fn length(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}
