//! The calls and the messages that a transcript has had so far, in a few bytes each.

use std::hash::{BuildHasher, Hash};

use hashbrown::{DefaultHashBuilder, HashSet};

use super::observed::ObservedCall;
use super::warning::Warning;

#[derive(Default)]
pub struct SeenCalls {
    hashes: HashSet<u64>,
    hasher: DefaultHashBuilder,
    /// How many results there were for calls that never appeared.
    unmatched_results: usize,
}

impl SeenCalls {
    /// Adds a call, and returns whether it is new. Some models use one id for many calls.
    pub fn add_call(&mut self, id: &str, report: &ObservedCall) -> bool {
        self.hashes.insert(self.hasher.hash_one(id));
        self.hashes.insert(self.hasher.hash_one((id, &report.name, report.arguments.json(), report.started.time.0)))
    }

    /// Adds whatever identifies a message, and returns whether that is new.
    pub fn add_message(&mut self, identity: impl Hash) -> bool {
        self.hashes.insert(self.hasher.hash_one(identity))
    }

    pub fn contains_message(&self, identity: impl Hash) -> bool {
        self.hashes.contains(&self.hasher.hash_one(identity))
    }

    pub fn contains(&self, id: &str) -> bool {
        self.hashes.contains(&self.hasher.hash_one(id))
    }

    /// Counts a result that matches no open call, unless its call was seen earlier.
    pub fn add_unmatched_result(&mut self, id: &str) {
        self.unmatched_results += usize::from(!self.contains(id));
    }

    pub fn warning(&self) -> Option<Warning> {
        (self.unmatched_results > 0).then_some(Warning::UnmatchedResults(self.unmatched_results))
    }
}
