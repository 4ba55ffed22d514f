//! The SQL over earlier calls and challenges. This file needs only the engine and a connection, so that the simulation
//! can run it in memory.
//!
//! Every query seeks in an index, and reads no row of a call that has ceased to matter.

use std::ops::Range;

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, Params, Result, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::engine::retry::{BATCH_GAP, CHALLENGE_LIFETIME, Challenge, ChallengeId, History, PriorCall, Status};
use crate::engine::{CallId, ClientKey, Digest, Time};

/// `prior_calls` has a row for each fingerprint of each copy of a call. `source` names the recording that holds the copy.
/// `last_requests` has one row for all the calls with the same fingerprints, so a long run of them is skipped at once.
const SCHEMA: &str = "
    CREATE TABLE prior_calls (
        id TEXT NOT NULL, source TEXT NOT NULL, fingerprint BLOB NOT NULL, fingerprints BLOB NOT NULL,
        generation INTEGER NOT NULL, peer BLOB NOT NULL, tool TEXT NOT NULL,
        may_have_run INTEGER NOT NULL, is_in_flight INTEGER NOT NULL, opened INTEGER NOT NULL,
        last_requested INTEGER NOT NULL, equal_until INTEGER, similar_until INTEGER, batch_time INTEGER,
        call TEXT NOT NULL,
        UNIQUE (id, source, fingerprint)
    );
    CREATE INDEX prior_calls_by_source ON prior_calls (source, is_in_flight);
    CREATE INDEX prior_calls_by_time ON prior_calls (fingerprint, may_have_run, opened);
    CREATE INDEX prior_calls_for_equal ON prior_calls (fingerprint, equal_until) WHERE equal_until IS NOT NULL;
    CREATE INDEX prior_calls_for_similar ON prior_calls (peer, tool, similar_until) WHERE similar_until IS NOT NULL;
    CREATE TABLE client_keys (key BLOB NOT NULL, id TEXT NOT NULL, PRIMARY KEY (key, id)) WITHOUT ROWID;
    CREATE INDEX client_keys_by_call ON client_keys (id);
    CREATE TABLE last_requests (fingerprints BLOB PRIMARY KEY, peer BLOB NOT NULL, at INTEGER NOT NULL) WITHOUT ROWID;
    CREATE INDEX last_requests_by_time ON last_requests (peer, at);
    CREATE TABLE blocks (id TEXT PRIMARY KEY, at INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE challenges (
        id INTEGER PRIMARY KEY, request BLOB NOT NULL, caller TEXT NOT NULL, about TEXT NOT NULL, at INTEGER NOT NULL,
        undelivered_in TEXT
    );
    CREATE INDEX challenges_by_request ON challenges (request);
    CREATE INDEX challenges_by_time ON challenges (at);";

/// Selects the latest copy of each call that meets a condition.
macro_rules! latest_copies {
    ($condition:literal) => {
        concat!(
            "SELECT call, (SELECT at FROM blocks WHERE blocks.id = this.id) FROM prior_calls AS this
             WHERE NOT EXISTS (
                 SELECT 1 FROM prior_calls AS later WHERE later.id = this.id
                 AND (later.generation, later.last_requested, later.source)
                     > (this.generation, this.last_requested, this.source)
             ) AND ",
            $condition
        )
    };
}

/// A request, as far as the index needs it.
#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    pub tool: &'a str,
    pub fingerprints: &'a [Digest],
    pub key: Option<ClientKey>,
    /// On the wall clock.
    pub arrived: Time,
}

/// Everything in the past that can matter to one request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EarlierCalls {
    /// Oldest first.
    pub calls: Vec<PriorCall>,
    pub challenges: Vec<Challenge>,
    pub last_other_write: Option<Time>,
}

impl EarlierCalls {
    pub fn history(&self) -> History<'_> {
        History {
            calls: &self.calls,
            challenges: &self.challenges,
            last_other_write: self.last_other_write,
            ..History::default()
        }
    }
}

/// The caller begins and commits any transaction.
#[derive(Clone, Copy)]
pub struct PriorCallTable<'a>(&'a Connection);

impl<'a> PriorCallTable<'a> {
    pub fn new(connection: &'a Connection) -> PriorCallTable<'a> {
        PriorCallTable(connection)
    }

    pub fn create(self) -> Result<()> {
        self.0.execute_batch(SCHEMA)
    }

    /// Adds or replaces the copy of a call that the recording `source` holds.
    pub fn put(self, source: &str, call: &PriorCall) -> Result<()> {
        let id = call.id.as_str();
        let fingerprints: Vec<u8> = call.fingerprints.iter().flat_map(|fingerprint| fingerprint.0).collect();
        let sql = "DELETE FROM prior_calls WHERE id = ?1 AND source = ?2 RETURNING fingerprints";
        let mut replaced: Vec<Vec<u8>> = self.select(sql, [id, source], |row| row.get(0))?;
        let unless_never = |until: Time| (until.0 > i64::MIN).then_some(until.0);
        for fingerprint in &call.fingerprints {
            self.execute(
                "INSERT OR IGNORE INTO prior_calls VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15)",
                params![
                    id,
                    source,
                    fingerprint.0,
                    fingerprints,
                    call.generation,
                    call.peer.0,
                    call.tool,
                    call.status != Status::NotRun,
                    call.is_in_flight,
                    call.opened.0,
                    call.last_requested.0,
                    unless_never(call.matters_to_equal_until()),
                    unless_never(call.matters_to_similar_until()),
                    call.batch_time().map(|time| time.0),
                    to_json(call),
                ],
            )?;
        }
        for key in &call.client_keys {
            self.execute("INSERT OR IGNORE INTO client_keys VALUES (?1, ?2)", params![key.0.0, id])?;
        }
        self.execute(
            "INSERT INTO last_requests VALUES (?1, ?2, ?3)
             ON CONFLICT DO UPDATE SET at = excluded.at WHERE excluded.at > at",
            params![fingerprints, call.peer.0, call.last_requested.0],
        )?;
        // An edit changes a call's fingerprints.
        replaced.retain(|earlier| *earlier != fingerprints);
        self.recount_last_requests(replaced)
    }

    /// Removes the copy of a call that has moved from the recording `source` to another.
    pub fn remove(self, source: &str, id: CallId) -> Result<()> {
        let sql = "DELETE FROM prior_calls WHERE id = ?1 AND source = ?2 RETURNING fingerprints";
        self.recount_last_requests(self.select(sql, [id.as_str(), source], |row| row.get(0))?)
    }

    /// Removes every copy that a recording held.
    pub fn remove_source(self, source: &str) -> Result<()> {
        let sql = "DELETE FROM prior_calls WHERE source = ?1 RETURNING id, fingerprints";
        let removed: Vec<(String, Vec<u8>)> = self.select(sql, [source], |row| row.try_into())?;
        for (id, _) in &removed {
            for sql in [
                "DELETE FROM client_keys WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM prior_calls WHERE id = ?1)",
                "DELETE FROM blocks WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM prior_calls WHERE id = ?1)",
            ] {
                self.execute(sql, [id])?;
            }
        }
        self.recount_last_requests(removed.into_iter().map(|(_, fingerprints)| fingerprints).collect())
    }

    fn recount_last_requests(self, mut changed: Vec<Vec<u8>>) -> Result<()> {
        changed.sort();
        changed.dedup();
        for fingerprints in changed {
            self.execute("DELETE FROM last_requests WHERE fingerprints = ?1", [&fingerprints])?;
            self.execute(
                "INSERT INTO last_requests SELECT ?1, peer, last_requested FROM prior_calls
                 WHERE fingerprint = substr(?1, 1, 16) AND fingerprints = ?1 ORDER BY last_requested DESC LIMIT 1",
                [&fingerprints],
            )?;
        }
        Ok(())
    }

    /// Forgets what was derived from the arguments in a recording.
    pub fn drop_shapes(self, source: &str) -> Result<()> {
        self.execute("UPDATE prior_calls SET call = json_set(call, '$.shape', NULL) WHERE source = ?1", [source])
    }

    /// The calls that were in flight when a recording was last indexed. The end of its process changes them.
    pub fn in_flight(self, source: &str) -> Result<Vec<CallId>> {
        let sql = "SELECT json_quote(id) FROM prior_calls WHERE source = ?1 AND is_in_flight = 1";
        self.select(sql, [source], |row| row.get(0).map(|Json(id)| id))
    }

    pub fn earlier_calls(self, peer: Digest, query: &Query<'_>) -> Result<EarlierCalls> {
        // Leaving out the request's own batch keeps a burst of parallel writes from parsing each other's rows.
        let sql = latest_copies!(
            "peer = ?1 AND tool = ?2 AND similar_until >= ?3 AND (batch_time IS NULL OR batch_time NOT BETWEEN ?4 AND ?5)"
        );
        let (from, to) = (query.arrived - BATCH_GAP, query.arrived + BATCH_GAP);
        let mut calls = self.calls(sql, params![peer.0, query.tool, query.arrived.0, from.0, to.0])?;
        let mut latest_equal = Vec::new();
        let mut challenges = Vec::new();
        for fingerprint in query.fingerprints {
            let sql = latest_copies!("fingerprint = ?1 AND equal_until >= ?2");
            calls.extend(self.calls(sql, params![fingerprint.0, query.arrived.0])?);
            let sql = latest_copies!("fingerprint = ?1 AND may_have_run = 1 ORDER BY opened DESC LIMIT 1");
            latest_equal.extend(self.calls(sql, [fingerprint.0])?);
            challenges.extend(self.challenges(*fingerprint)?);
        }
        calls.extend(latest_equal.into_iter().max_by_key(|call| call.opened));
        if let Some(key) = query.key {
            let sql = latest_copies!("id IN (SELECT id FROM client_keys WHERE key = ?1)");
            let is_match = |call: &PriorCall| call.is_equal_to(query.fingerprints) && call.client_keys.contains(&key);
            calls.extend(self.calls(sql, [key.0.0])?.into_iter().filter(is_match));
        }
        calls.retain(|call| call.peer == peer);
        let last_other_write = self.last_other_write(peer, query.fingerprints)?;
        Ok(EarlierCalls { calls: oldest_first(calls), challenges, last_other_write })
    }

    /// The calls to other peers that a similar request can still match.
    pub fn calls_of_other_peers(self, peer: Digest, arrived: Time) -> Result<Vec<PriorCall>> {
        let sql = latest_copies!("peer != ?1 AND similar_until >= ?2");
        self.calls(sql, params![peer.0, arrived.0]).map(oldest_first)
    }

    /// The latest copy of each equal call that was opened at or after `since`, oldest first.
    pub fn equal_calls_since(self, fingerprints: &[Digest], since: Time) -> Result<Vec<PriorCall>> {
        let sql = latest_copies!("fingerprint = ?1 AND may_have_run IN (0, 1) AND opened >= ?2");
        let mut calls = Vec::new();
        for fingerprint in fingerprints {
            calls.extend(self.calls(sql, params![fingerprint.0, since.0])?);
        }
        Ok(oldest_first(calls))
    }

    /// The latest copy of a call.
    pub fn call(self, id: CallId) -> Result<Option<PriorCall>> {
        Ok(self.calls(latest_copies!("id = ?1"), [id.as_str()])?.pop())
    }

    /// The recordings that hold a copy of a call.
    pub fn sources_of(self, id: CallId) -> Result<Vec<String>> {
        self.select("SELECT source FROM prior_calls WHERE id = ?1", [id.as_str()], |row| row.get(0))
    }

    /// The recordings with the last equal calls that may have run before a span of time, and with the first after it.
    pub fn sources_around(self, fingerprint: Digest, span: &Range<Time>) -> Result<Vec<String>> {
        // Of the nearest calls, some may be another caller's.
        const NEAREST: i64 = 32;
        let sql = "SELECT * FROM (SELECT source FROM prior_calls
                       WHERE fingerprint = ?1 AND may_have_run = 1 AND opened < ?2 ORDER BY opened DESC LIMIT ?4)
                   UNION ALL SELECT * FROM (SELECT source FROM prior_calls
                       WHERE fingerprint = ?1 AND may_have_run = 1 AND opened > ?3 ORDER BY opened LIMIT ?4)";
        self.select(sql, params![fingerprint.0, span.start.0, span.end.0, NEAREST], |row| row.get(0))
    }

    fn last_other_write(self, peer: Digest, fingerprints: &[Digest]) -> Result<Option<Time>> {
        let sql = "SELECT fingerprints, at FROM last_requests WHERE peer = ?1 ORDER BY at DESC";
        let mut statement = self.0.prepare_cached(sql)?;
        for row in statement.query_map([peer.0], |row| <(Vec<u8>, i64)>::try_from(row))? {
            let (others, at) = row?;
            if !others.as_chunks().0.iter().any(|other| fingerprints.contains(&Digest(*other))) {
                return Ok(Some(Time(at)));
            }
        }
        Ok(None)
    }

    /// Notes that a request was blocked because of a call, which keeps that block from lapsing.
    pub fn note_blocked(self, call: CallId, at: Time) -> Result<()> {
        let sql = "INSERT INTO blocks VALUES (?1, ?2) ON CONFLICT DO UPDATE SET at = max(at, excluded.at)";
        self.execute(sql, params![call.as_str(), at.0])
    }

    /// Notes that a caller was challenged. Challenges are in the index alone, and losing one costs its caller another.
    pub fn add_challenge(self, request: Digest, challenge: &Challenge) -> Result<()> {
        let Challenge { id, caller, about, at, undelivered_in } = challenge;
        self.execute("DELETE FROM challenges WHERE at < ?1", [(*at - CHALLENGE_LIFETIME).0])?;
        let values = params![id.0, request.0, to_json(caller), to_json(about), at.0, undelivered_in];
        self.execute("INSERT OR REPLACE INTO challenges VALUES (?1, ?2, ?3, ?4, ?5, ?6)", values)
    }

    pub fn mark_challenge_delivered(self, id: ChallengeId) -> Result<()> {
        self.execute("UPDATE challenges SET undelivered_in = NULL WHERE id = ?1", [id.0])
    }

    pub fn remove_challenge(self, id: ChallengeId) -> Result<()> {
        self.execute("DELETE FROM challenges WHERE id = ?1", [id.0])
    }

    fn challenges(self, request: Digest) -> Result<Vec<Challenge>> {
        let sql = "SELECT id, caller, about, at, undelivered_in FROM challenges WHERE request = ?1 ORDER BY at, id";
        self.select(sql, [request.0], |row| {
            let (id, Json(caller), Json(about), at, undelivered_in) = row.try_into()?;
            Ok(Challenge { id: ChallengeId(id), caller, about, at: Time(at), undelivered_in })
        })
    }

    fn calls(self, sql: &str, params: impl Params) -> Result<Vec<PriorCall>> {
        self.select(sql, params, |row| {
            let (Json(call), blocked): (Json<PriorCall>, Option<i64>) = row.try_into()?;
            Ok(PriorCall { last_blocked: call.last_blocked.max(blocked.map(Time)), ..call })
        })
    }

    fn select<T>(self, sql: &str, params: impl Params, read: impl FnMut(&Row<'_>) -> Result<T>) -> Result<Vec<T>> {
        self.0.prepare_cached(sql)?.query_map(params, read)?.collect()
    }

    fn execute(self, sql: &str, params: impl Params) -> Result<()> {
        self.0.prepare_cached(sql)?.execute(params).map(drop)
    }
}

/// Sorts calls, and keeps one of each that several queries have found.
fn oldest_first(mut calls: Vec<PriorCall>) -> Vec<PriorCall> {
    calls.sort_by(|one, other| (one.opened, one.id.as_str()).cmp(&(other.opened, other.id.as_str())));
    calls.dedup_by_key(|call| call.id);
    calls
}

/// A column that holds JSON.
struct Json<T>(T);

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the engine's types can be serialised")
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Json<T>> {
        serde_json::from_str(value.as_str()?).map(Json).map_err(FromSqlError::other)
    }
}
