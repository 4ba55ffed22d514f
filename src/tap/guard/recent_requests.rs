//! A small set of requests, by their fingerprints.

use std::cell::RefCell;
use std::collections::VecDeque;

use crate::engine::Digest;

/// Past this many, the oldest is forgotten, which costs its client one more challenge.
const MAX_REQUESTS: usize = 256;

#[derive(Default)]
pub struct RecentRequests(RefCell<VecDeque<Digest>>);

impl RecentRequests {
    pub fn includes(&self, request: Digest) -> bool {
        self.0.borrow().contains(&request)
    }

    pub fn add(&self, request: Digest) {
        let mut requests = self.0.borrow_mut();
        requests.push_front(request);
        requests.truncate(MAX_REQUESTS);
    }

    pub fn remove(&self, request: Digest) {
        self.0.borrow_mut().retain(|other| *other != request);
    }
}
