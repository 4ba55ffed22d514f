//! The challenges that guards have issued and that no request has used yet.
//!
//! They are in the index, because a client may send its next request to another guard. Unlike the rest of the index
//! they cannot be rebuilt from the recordings, and losing one only costs its caller another challenge.

use std::time::Duration;

use rusqlite::params;

use crate::engine::{CallId, Caller, Digest, Time};
use crate::session::{Error, Index};

/// How long a challenge can clear a request.
const LIFETIME: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub struct ChallengeId(i64);

impl Index {
    /// Notes that a caller was challenged `at` a time on the wall clock, because its request equals an `earlier` call.
    pub fn add_challenge(
        &self,
        request: Digest,
        earlier: CallId,
        caller: &Caller,
        at: Time,
    ) -> Result<ChallengeId, Error> {
        self.execute("DELETE FROM challenges WHERE at < ?1", [(at - LIFETIME).0])?;
        let caller = serde_json::to_string(caller).expect("a caller can be serialised");
        // The id is random, so that a withdrawal can never hit a later challenge.
        let id = fastrand::i64(..);
        let values = params![id, String::from(request), earlier.as_str(), caller, at.0];
        self.execute("INSERT OR REPLACE INTO challenges VALUES (?1, ?2, ?3, ?4, ?5)", values)?;
        Ok(ChallengeId(id))
    }

    /// The challenges about an `earlier` call that were issued before a request `arrived`, each with its caller.
    pub fn challenges(
        &self,
        request: Digest,
        earlier: CallId,
        arrived: Time,
    ) -> Result<Vec<(ChallengeId, Caller)>, Error> {
        let sql = "SELECT id, caller FROM challenges WHERE request = ?1 AND call = ?2 AND at BETWEEN ?3 AND ?4";
        let values = params![String::from(request), earlier.as_str(), (arrived - LIFETIME).0, arrived.0];
        let rows: Vec<(i64, String)> = self.rows(sql, values)?;
        let parse = |(id, caller): (i64, String)| Some((ChallengeId(id), serde_json::from_str(&caller).ok()?));
        Ok(rows.into_iter().filter_map(parse).collect())
    }

    pub fn remove_challenge(&self, id: ChallengeId) -> Result<(), Error> {
        self.execute("DELETE FROM challenges WHERE id = ?1", [id.0])
    }
}
