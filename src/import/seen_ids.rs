//! The calls that a transcript has had so far, in a few bytes each.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashSet};

use super::observed::ObservedCall;
use crate::util::text::plural;

#[derive(Default)]
pub struct SeenCalls {
    hashes: HashSet<u64>,
    hasher: DefaultHashBuilder,
    /// How many results there were for calls that never appeared.
    unmatched_results: usize,
}

impl SeenCalls {
    /// Notes a call, and says whether it is new. Some models use one id for many calls.
    pub fn add_call(&mut self, id: &str, report: &ObservedCall) -> bool {
        self.hashes.insert(self.hasher.hash_one(id));
        self.hashes.insert(self.hasher.hash_one((id, &report.name, report.arguments.json(), report.started.time.0)))
    }

    pub fn contains(&self, id: &str) -> bool {
        self.hashes.contains(&self.hasher.hash_one(id))
    }

    /// Notes a result that no open call wants.
    pub fn add_unmatched_result(&mut self, id: &str) {
        self.unmatched_results += usize::from(!self.contains(id));
    }

    pub fn warning(&self) -> Option<String> {
        if self.unmatched_results == 0 {
            return None;
        }
        Some(format!("left out: {} for which the file holds no call", plural(self.unmatched_results, "result")))
    }
}
