//! The index of writes that all guards share: its real SQL, on a database in memory.

use std::collections::HashMap;

use rusqlite::Connection;

use super::World;
use super::process::CallCopy;
use crate::engine::retry::PriorCall;
use crate::engine::{CallId, Time};
use crate::session::PriorCallTable;

/// More than the index has statements.
const CACHED_STATEMENTS: usize = 64;

/// Schedules share one database, because creating its tables takes longer than most of them do.
pub fn open() -> Connection {
    let database = Connection::open_in_memory().unwrap();
    database.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    PriorCallTable::new(&database).create().unwrap();
    database.execute_batch("BEGIN").unwrap();
    database
}

pub struct Index<'a> {
    database: &'a Connection,
    pub table: PriorCallTable<'a>,
    /// What the table was told of blocked requests.
    last_blocked: HashMap<CallId, Time>,
}

impl Index<'_> {
    pub fn empty(database: &Connection) -> Index<'_> {
        database.execute_batch("ROLLBACK; BEGIN").unwrap();
        Index { database, table: PriorCallTable::new(database), last_blocked: HashMap::new() }
    }

    pub fn note_blocked(&mut self, call: CallId, at: Time) {
        self.table.note_blocked(call, at).unwrap();
        self.last_blocked.insert(call, at);
    }
}

impl World<'_> {
    /// Indexes what the sessions have gained, as a guard does when it takes the lock.
    pub(super) fn catch_up(&mut self) {
        for index in 0..self.copies.len() {
            if !std::mem::take(&mut self.copies[index].is_changed) {
                continue;
            }
            let CallCopy { write, guard, ref call, .. } = self.copies[index];
            // A call that has come back to a session replaces the copy that it left there.
            if self.copies[index + 1..].iter().any(|later| (later.write, later.guard) == (write, guard)) {
                continue;
            }
            let source = &self.guards[guard].session;
            if call.is_present() {
                self.index.table.put(source, &self.summarise(index)).unwrap();
            } else {
                self.index.table.remove(source, call.id).unwrap();
            }
        }
    }

    /// The index is found damaged. What the recordings hold comes back, and the challenges are lost.
    pub(super) fn rebuild_index(&mut self) {
        self.log(format_args!("the index is rebuilt"));
        self.cover("index rebuilt", !self.writes.is_empty());
        self.index = Index::empty(self.index.database);
        for copy in &mut self.copies {
            copy.is_changed = true;
        }
    }

    /// Every call there has ever been, oldest first, without the index's help.
    pub(super) fn all_calls(&self) -> Vec<PriorCall> {
        let summarise = |write: &super::Write| {
            let prior = self.summarise(write.latest_copy);
            let last_blocked = prior.last_blocked.max(self.index.last_blocked.get(&prior.id).copied());
            PriorCall { shape: Some(write.arguments.shape().clone()), last_blocked, ..prior }
        };
        let mut calls: Vec<PriorCall> = self.writes.iter().map(summarise).collect();
        calls.sort_by_key(|call| call.opened);
        calls
    }
}
