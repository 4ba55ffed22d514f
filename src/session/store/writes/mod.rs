//! The index of writes, which gives the retry matcher every earlier call that can matter to a request.
//!
//! The recordings are the only truth. [`WriteIndex::try_lock`] takes a peer's lock and then indexes what they have
//! gained. A process that records its decision before it releases the lock is therefore seen by the next one, whether or
//! not it could write to the index, and whatever becomes of it.
//!
//! | File | Job |
//! | --- | --- |
//! | `table` | The SQL over earlier calls and challenges |
//! | `progress` | How far each recording has been indexed, and which ones may have changed |
//! | `catch_up` | Reads those recordings |
//! | `batch` | Indexes many small ones at once |
//! | `publish` | Turns a session's changed calls into rows |

mod batch;
mod catch_up;
mod progress;
mod publish;
mod table;

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use rusqlite::Connection;

use super::database::{Database, Failure, Tables, begin};
use super::files;
use super::lock::FileLock;
use crate::engine::retry::{Challenge, ChallengeId, PriorCall};
use crate::engine::{CallId, Caller, Digest, Time};
use crate::session::{Error, Session, Store};
use catch_up::{Indexer, Slice};
use progress::Progress;
pub(super) use progress::mark_changed;
pub use table::{EarlierCalls, PriorCallTable, Query};

pub(super) const TABLES: &[&str] = &["recordings", "prior_calls", "client_keys", "last_requests", "blocks"];
const COPIED_TABLES: Tables = &[files::TABLES, TABLES];
/// A private copy of the index has no challenges, because each of them may clear only one request.
pub(super) const UNCOPIED_TABLES: &[&str] = &["challenges"];
/// How long one try reads recordings.
const SLICE: Duration = Duration::from_millis(50);
/// The tap of another peer is read only if it has recorded something within this time.
const OTHER_PEERS_WINDOW: Duration = Duration::from_secs(3_600);

pub(super) fn create_tables(db: &Connection) -> rusqlite::Result<()> {
    db.execute_batch(progress::SCHEMA)?;
    PriorCallTable::new(db).create()
}

/// Removes the calls of the recordings that no longer exist, as the next guard would.
pub(super) fn forget_deleted(db: &Connection, store: &Store) -> rusqlite::Result<()> {
    let names: Vec<(String,)> = super::database::rows(db, "SELECT name FROM recordings", [])?;
    names
        .iter()
        .filter(|(name,)| matches!(store.locate(name).try_exists(), Ok(false)))
        .try_for_each(|(name,)| progress::forget(db, store, name).map(drop))
}

/// Why [`WriteIndex::try_lock`] has to be called again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotReady {
    /// Another process is deciding on a write to the same peer.
    Busy,
    /// This try has spent its time reading recordings.
    CatchingUp,
}

/// A guard or an LLM loop keeps one for its life. No error outlasts the call that returned it.
pub struct WriteIndex {
    store: Store,
    /// Opened on first use.
    database: Option<Database>,
    indexer: Indexer,
    /// Whether there may be much to read, which is then done without the lock.
    is_behind: bool,
    /// Challenges that were used up while the shared index was out of reach.
    used_challenges: Vec<ChallengeId>,
}

impl WriteIndex {
    pub fn new(store: &Store) -> WriteIndex {
        let indexer = Indexer::new(store);
        WriteIndex { store: store.clone(), database: None, indexer, is_behind: true, used_challenges: Vec::new() }
    }

    /// The names of the recordings with the writes that are equal to a session's own and nearest to them in time, and
    /// with the other copies of its calls. This takes no lock.
    pub(super) fn recordings_with_equal_writes(&mut self, session: &Session) -> Result<HashSet<String>, Error> {
        let database = opened(&mut self.database, &self.store)?;
        let writes = || session.calls().iter().filter(|call| call.is_write());
        let peers: HashSet<Digest> = writes().map(|call| call.target.identity).collect();
        let fingerprints: HashSet<Digest> = writes().map(|call| call.request).collect();
        let span = Time(session.started().as_microsecond())..session.state.last_moment().wall;
        database.run(|db| {
            for peer in &peers {
                self.indexer.catch_up(db, *peer, None, &mut Slice::unlimited())?;
            }
            let table = PriorCallTable::new(db);
            let mut names = HashSet::new();
            for fingerprint in &fingerprints {
                names.extend(table.sources_around(*fingerprint, &span)?);
            }
            for call in writes().filter(|call| call.generation > 0 || call.shows_signs_of_a_miss()) {
                names.extend(table.sources_of(call.id)?);
            }
            Ok(names)
        })
    }

    /// Tries once to lock a peer's writes, with the index up to date. `own` is the session that the caller records to.
    pub fn try_lock(&mut self, peer: Digest, own: &Session) -> Result<Result<LockedWrites<'_>, NotReady>, Error> {
        let database = opened(&mut self.database, &self.store)?;
        database.reconnect()?;
        if database.is_shared() {
            let table = PriorCallTable::new(database.connection());
            self.used_challenges.retain(|id| table.remove_challenge(*id).is_err());
        }

        let indexer = &mut self.indexer;
        let mut catch_up = || {
            let mut slice = Slice::of(SLICE);
            database.run(|db| indexer.catch_up(db, peer, Some(own), &mut slice)).map(|()| slice.is_spent())
        };
        if self.is_behind && catch_up()? {
            return Ok(Err(NotReady::CatchingUp));
        }
        self.is_behind = false;
        let Some(lock) = FileLock::try_acquire(&self.store.lock_path(&String::from(peer)))? else {
            return Ok(Err(NotReady::Busy));
        };
        self.is_behind = catch_up()?;
        if self.is_behind {
            return Ok(Err(NotReady::CatchingUp));
        }
        let used_challenges = &mut self.used_challenges;
        Ok(Ok(LockedWrites {
            store: &self.store,
            database,
            indexer,
            used_challenges,
            peer,
            is_behind: false,
            _lock: lock,
        }))
    }
}

fn opened<'a>(database: &'a mut Option<Database>, store: &Store) -> Result<&'a mut Database, Error> {
    match database {
        Some(database) => Ok(database),
        unopened => Ok(unopened.insert(Database::open(store, COPIED_TABLES)?)),
    }
}

/// The writes to one peer, while no other guard can decide on one. Dropping it releases the lock.
pub struct LockedWrites<'a> {
    store: &'a Store,
    database: &'a mut Database,
    indexer: &'a mut Indexer,
    used_challenges: &'a mut Vec<ChallengeId>,
    peer: Digest,
    /// Whether the database has been replaced, and has yet to catch up.
    is_behind: bool,
    _lock: FileLock,
}

impl LockedWrites<'_> {
    pub fn earlier_calls(&mut self, query: &Query<'_>) -> Result<EarlierCalls, Error> {
        let (peer, store) = (self.peer, self.store);
        self.run(|db, indexer| {
            let earlier = PriorCallTable::new(db).earlier_calls(peer, query)?;
            // A program that does not announce its changes, such as release 0.1.0, may have settled one of these.
            let sessions: BTreeSet<&str> = earlier.calls.iter().map(|call| &*call.session).collect();
            let mut is_current = true;
            for id in sessions {
                if let Some(indexed) = Progress::of_session(db, id)?.filter(|indexed| !indexed.is_live)
                    && !store.locate(&indexed.name).metadata().is_ok_and(|file| indexed.covers(&file))
                {
                    indexer.refresh(db, peer, &indexed, &mut Slice::unlimited())?;
                    is_current = false;
                }
            }
            Ok(if is_current { earlier } else { PriorCallTable::new(db).earlier_calls(peer, query)? })
        })
    }

    /// The recent calls to other peers whose outcome may have been missed, which a shell command could repeat.
    pub fn calls_of_other_peers(&mut self, arrived: Time) -> Result<Vec<PriorCall>, Error> {
        let (peer, store) = (self.peer, self.store);
        let is_recent = |progress: &Progress| {
            let modified = store.locate(&progress.name).metadata().and_then(|file| file.modified());
            modified.is_ok_and(|modified| modified.elapsed().unwrap_or_default() < OTHER_PEERS_WINDOW)
        };
        self.run(|db, indexer| {
            for progress in
                Progress::of_other_peers(db, peer, arrived - OTHER_PEERS_WINDOW)?.into_iter().filter(is_recent)
            {
                indexer.refresh(db, progress.only_peer.unwrap_or(peer), &progress, &mut Slice::unlimited())?;
            }
            Ok(PriorCallTable::new(db).calls_of_other_peers(peer, arrived)?)
        })
    }

    /// The latest copy of each equal call that was opened at or after `since`.
    pub fn equal_calls_since(&mut self, fingerprints: &[Digest], since: Time) -> Result<Vec<PriorCall>, Error> {
        self.run(|db, _| Ok(PriorCallTable::new(db).equal_calls_since(fingerprints, since)?))
    }

    /// The latest copy of a call.
    pub fn call(&mut self, id: CallId) -> Result<Option<PriorCall>, Error> {
        self.run(|db, _| Ok(PriorCallTable::new(db).call(id)?))
    }

    /// Another process's session, read to its end.
    pub fn session(&mut self, id: &str) -> Result<&Session, Error> {
        let indexed = self.run(|db, _| Ok(Progress::of_session(db, id)?))?;
        Ok(self.indexer.session(&indexed.map_or_else(|| format!("{id}.jsonl"), |indexed| indexed.name))?)
    }

    /// Notes that a caller was challenged `about` some earlier calls, `at` a time on the wall clock.
    ///
    /// A challenge that is `undelivered_in` a session counts only there, until it is marked as delivered.
    pub fn add_challenge(
        &mut self,
        request: Digest,
        caller: &Caller,
        about: &[CallId],
        at: Time,
        undelivered_in: Option<&str>,
    ) -> Result<ChallengeId, Error> {
        // The id is random, so that a removal can never hit a later challenge.
        let id = ChallengeId(fastrand::i64(..));
        let challenge = Challenge {
            id,
            caller: caller.clone(),
            about: about.to_vec(),
            at,
            undelivered_in: undelivered_in.map(Box::from),
        };
        self.change(|table| table.add_challenge(request, &challenge))?;
        Ok(id)
    }

    pub fn mark_challenge_delivered(&mut self, id: ChallengeId) -> Result<(), Error> {
        self.change(|table| table.mark_challenge_delivered(id))
    }

    pub fn remove_challenge(&mut self, id: ChallengeId) -> Result<(), Error> {
        self.change(|table| table.remove_challenge(id))?;
        if !self.database.is_shared() {
            self.used_challenges.push(id);
        }
        Ok(())
    }

    /// Notes that a request was blocked because of a call, for [`PriorCall::last_blocked`].
    pub fn note_blocked(&mut self, call: CallId, at: Time) -> Result<(), Error> {
        self.change(|table| table.note_blocked(call, at))
    }

    /// Releases the lock. Whoever takes it next reads from `own`'s recording what was recorded under it.
    ///
    /// Fails if that recording has been deleted, because nobody could then learn of its writes.
    pub fn commit(self, own: &Session) -> Result<(), Error> {
        if own.path().exists() { Ok(()) } else { Err(crate::journal::Error::Deleted(own.path().to_owned()).into()) }
    }

    fn change(&mut self, change: impl Fn(PriorCallTable<'_>) -> rusqlite::Result<()>) -> Result<(), Error> {
        self.run(|db, _| {
            let transaction = begin(db)?;
            change(PriorCallTable::new(db))?;
            Ok(transaction.commit()?)
        })
    }

    /// Runs an operation. If the database has to be replaced, the new one catches up before the operation runs again.
    fn run<T>(
        &mut self,
        mut operation: impl FnMut(&Connection, &mut Indexer) -> Result<T, Failure>,
    ) -> Result<T, Error> {
        self.database.run(|db| {
            if self.is_behind {
                self.indexer.catch_up(db, self.peer, None, &mut Slice::unlimited())?;
            }
            let result = operation(db, self.indexer);
            self.is_behind = matches!(result, Err(Failure::Sql(_)));
            result
        })
    }
}
