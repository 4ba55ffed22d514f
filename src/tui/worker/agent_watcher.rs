//! The threads that find, open, summarise and search the user's agent sessions. They only read those files.
//!
//! Each job has its own thread, so that a large session that is being read holds up neither the list nor a session that the
//! user has asked for. The threads end once the watcher is dropped.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::reply::Message;
use crate::journal;
use crate::session::agent_sessions::{AgentListing, AgentSessions};
use crate::session::{AgentSummary, Filter, Session, Store};

/// The least time between two scans, and between two readings of a session that keeps changing.
const SCAN_INTERVAL: Duration = Duration::from_millis(250);
const SUMMARY_INTERVAL: Duration = Duration::from_secs(1);
/// Work that repeats waits this many times as long as it took, so that a large home does not keep a core busy.
const IDLE_FACTOR: u32 = 10;
/// How many sessions the first list has: a screenful, however many there are.
const FIRST_BATCH: usize = 48;
/// How many sessions each later list adds. A session that begins meanwhile waits for no more than these.
const LATER_BATCH: usize = 192;

pub enum AgentRequest {
    /// Only starts the watcher, as any request does.
    List,
    Open(PathBuf),
    /// Replaces the search that is running. An empty filter only stops that.
    Search(SearchId, Filter),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SearchId(u64);

impl SearchId {
    pub fn next(self) -> SearchId {
        SearchId(self.0 + 1)
    }
}

pub enum AgentNews {
    /// The sessions, the newest first. This comes as the list grows to be complete, and then whenever a session changes.
    Listed {
        listings: Arc<[AgentListing]>,
        is_complete: bool,
    },
    Opened(PathBuf, Result<Box<Session>, journal::Error>),
    /// A session's findings, or why it cannot be read.
    Summarised(PathBuf, Result<AgentSummary, String>),
    /// Whether a session matches a search.
    Searched(SearchId, PathBuf, bool),
}

enum ReaderInput {
    Listed(Arc<[AgentListing]>),
    Search(SearchId, Filter),
}

pub struct AgentWatcher {
    opener: Sender<PathBuf>,
    /// The scanner has only a weak reference, by which it learns that the watcher is gone.
    reader: Arc<Sender<ReaderInput>>,
}

impl AgentWatcher {
    pub fn start(store: &Store, messages: &Sender<Message>) -> AgentWatcher {
        let (opener, paths) = mpsc::channel();
        let (reader, inputs) = mpsc::channel();
        let reader = Arc::new(reader);
        let news = NewsSender(messages.clone());
        std::thread::spawn({
            let (store, reader, news) = (store.clone(), Arc::downgrade(&reader), news.clone());
            move || scan(AgentSessions::of_user(&store), &reader, &news)
        });
        std::thread::spawn({
            let (store, news) = (store.clone(), news.clone());
            move || Reader::new(AgentSessions::of_user(&store), news).run(&inputs)
        });
        std::thread::spawn(move || open(&paths, &news));
        AgentWatcher { opener, reader }
    }

    pub fn request(&self, request: AgentRequest) {
        match request {
            AgentRequest::List => {}
            AgentRequest::Open(path) => _ = self.opener.send(path),
            AgentRequest::Search(id, filter) => _ = self.reader.send(ReaderInput::Search(id, filter)),
        }
    }
}

#[derive(Clone)]
struct NewsSender(Sender<Message>);

impl NewsSender {
    fn send(&self, news: AgentNews) {
        _ = self.0.send(Message::Agents(news));
    }
}

fn scan(mut sessions: AgentSessions, reader: &Weak<Sender<ReaderInput>>, news: &NewsSender) {
    let mut known: Option<Arc<[AgentListing]>> = None;
    let mut max_new = FIRST_BATCH;
    while let Some(reader) = reader.upgrade() {
        let began = Instant::now();
        let (listings, is_complete) = sessions.scan_latest(max_new);
        if !is_complete {
            max_new = LATER_BATCH;
            news.send(AgentNews::Listed { listings: listings.into(), is_complete });
            continue;
        }
        max_new = usize::MAX;
        // The first scans read every heading, and say nothing about the cost of the next.
        let took = if known.is_some() { began.elapsed() } else { Duration::ZERO };
        let is_same = |known: &Arc<[AgentListing]>| known.iter().map(version).eq(listings.iter().map(version));
        if !known.as_ref().is_some_and(is_same) {
            let listings = known.insert(listings.into());
            news.send(AgentNews::Listed { listings: listings.clone(), is_complete });
            _ = reader.send(ReaderInput::Listed(listings.clone()));
        }
        drop(reader);
        std::thread::sleep(SCAN_INTERVAL.max(took * IDLE_FACTOR));
    }
}

fn open(paths: &Receiver<PathBuf>, news: &NewsSender) {
    for path in paths {
        let opened = Session::follow(&path).map(Box::new);
        news.send(AgentNews::Opened(path, opened));
    }
}

/// Reads one session at a time: for the search if there is one, and otherwise for its findings.
struct Reader {
    sessions: AgentSessions,
    news: NewsSender,
    listings: Arc<[AgentListing]>,
    search: (SearchId, Filter),
    searches: Progress,
    summaries: Progress,
}

impl Reader {
    fn new(sessions: AgentSessions, news: NewsSender) -> Reader {
        Reader {
            sessions,
            news,
            listings: Arc::default(),
            search: Default::default(),
            searches: Progress::default(),
            summaries: Progress::default(),
        }
    }

    fn run(mut self, inputs: &Receiver<ReaderInput>) {
        let mut wait = Duration::ZERO;
        loop {
            match inputs.recv_timeout(std::mem::take(&mut wait)) {
                Ok(ReaderInput::Listed(listings)) => {
                    self.listings = listings;
                    self.sessions.look_at_home();
                    self.searches.position = 0;
                    self.summaries.position = 0;
                }
                Ok(ReaderInput::Search(id, filter)) => {
                    self.search = (id, filter);
                    self.searches = Progress::default();
                }
                Err(RecvTimeoutError::Timeout) if self.search_next() || self.summarise_next() => {}
                Err(RecvTimeoutError::Timeout) => wait = SUMMARY_INTERVAL,
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Returns whether there was a session to search.
    fn search_next(&mut self) -> bool {
        let (id, filter) = &self.search;
        !filter.is_empty()
            && self.searches.read_next(&self.listings, |listing| {
                self.news.send(AgentNews::Searched(*id, listing.found.path.clone(), listing.matches(filter)));
            })
    }

    fn summarise_next(&mut self) -> bool {
        self.summaries.read_next(&self.listings, |listing| {
            if listing.summary.is_some() {
                return;
            }
            let mut listings = [listing.clone()];
            let error = self.sessions.summarise(&mut listings).pop();
            let summary = listings[0].summary.ok_or_else(|| error.map(|error| error.summary()).unwrap_or_default());
            self.news.send(AgentNews::Summarised(listing.found.path.clone(), summary));
        })
    }
}

/// Which sessions one job has read, and in which version.
#[derive(Default)]
struct Progress {
    /// The version that was read, and the earliest time at which a later one may be.
    read: HashMap<PathBuf, (Version, Instant)>,
    /// The next listing to look at.
    position: usize,
}

/// A summary lapses when a tap or the operator may have settled a finding, even if the session is the same.
type Version = (jiff::Timestamp, u64, bool);

fn version(listing: &AgentListing) -> Version {
    (listing.found.modified, listing.found.bytes, listing.summary.is_some())
}

impl Progress {
    /// Reads the next session that is due. At the end of the list it returns false, and starts over.
    fn read_next(&mut self, listings: &[AgentListing], read: impl FnOnce(&AgentListing)) -> bool {
        let began = Instant::now();
        let is_due = |listing: &AgentListing| {
            self.read.get(&listing.found.path).is_none_or(|(read, again)| *read != version(listing) && *again <= began)
        };
        let Some(at) = (self.position..listings.len()).find(|at| is_due(&listings[*at])) else {
            self.position = 0;
            return false;
        };
        self.position = at + 1;
        let listing = &listings[at];
        read(listing);
        let again = Instant::now() + SUMMARY_INTERVAL.max(began.elapsed() * IDLE_FACTOR);
        self.read.insert(listing.found.path.clone(), (version(listing), again));
        true
    }
}
