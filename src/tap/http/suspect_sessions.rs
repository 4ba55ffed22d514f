//! The MCP sessions in which a guarded write met a 404, and which may therefore have expired.

use std::cell::RefCell;
use std::collections::VecDeque;

use hyper::header::HeaderValue;

const MAX_SESSIONS: usize = 64;

/// The latest is first.
#[derive(Default)]
pub struct SuspectSessions(RefCell<VecDeque<HeaderValue>>);

impl SuspectSessions {
    pub fn add(&self, session: &HeaderValue) {
        let mut sessions = self.0.borrow_mut();
        sessions.push_front(session.clone());
        sessions.truncate(MAX_SESSIONS);
    }

    pub fn contains(&self, session: &HeaderValue) -> bool {
        self.0.borrow().contains(session)
    }

    pub fn remove(&self, session: &HeaderValue) {
        self.0.borrow_mut().retain(|other| other != session);
    }
}
