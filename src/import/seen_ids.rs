//! The calls that a transcript has had so far, in a few bytes each.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashSet};

use super::synthesize::Report;
use crate::util::text::plural;

#[derive(Default)]
pub struct Seen {
    hashes: HashSet<u64>,
    hasher: DefaultHashBuilder,
    /// How many results there were for calls that never appeared.
    strays: usize,
}

impl Seen {
    /// Notes a call, and says whether it is new. Some models use one id for many calls.
    pub fn ask(&mut self, id: &str, report: &Report) -> bool {
        self.hashes.insert(self.hasher.hash_one(id));
        self.hashes.insert(self.hasher.hash_one((id, &report.name, report.arguments.json(), report.started.time.0)))
    }

    pub fn has(&self, id: &str) -> bool {
        self.hashes.contains(&self.hasher.hash_one(id))
    }

    /// Notes a result that no open call wants.
    pub fn answer(&mut self, id: &str) {
        self.strays += usize::from(!self.has(id));
    }

    pub fn warning(&self) -> Option<String> {
        (self.strays > 0)
            .then(|| format!("left out: {} for which the file holds no call", plural(self.strays, "result")))
    }
}
