//! Takes a client's writes through the engine, and answers each as `engine::guard` says.
//!
//! `mcp` and `a2a` parse a request and compose its response. What lies between is the same for
//! both: `retry_match` finds the request's call, and `write` drives that call.

mod a2a;
mod attachment;
mod challenge;
mod client;
mod elicitation;
mod mcp;
mod recent_requests;
mod refusal;
mod request;
mod requests;
mod retry_match;
mod tools;
mod write;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::cancellation::Departure;
use super::pending::PendingRequest;
use super::session::TapSession;
use super::setup::Setup;
use crate::runtime::SharedWrites;
pub use a2a::{GuardedSend, SendOutcome, StreamEnd};
use elicitation::Questions;
pub use mcp::{GuardedToolCall, Served, Upstream};
use recent_requests::RecentRequests;
use requests::RequestTracker;
use tools::KnownTools;

/// How long after its start a guard begins to index, which leaves the client's handshake undisturbed.
const INDEXING_DELAY: Duration = Duration::from_secs(1);

pub struct Guard {
    pub tools: Rc<KnownTools>,
    pub requests: RequestTracker,
    /// The client has closed its end, though it may still be reading ours.
    pub is_hung_up: Cell<bool>,
    questions: Questions,
    setup: Rc<Setup>,
    session: Option<Rc<TapSession>>,
    writes: Rc<SharedWrites>,
    /// The requests whose latest challenge came too late to clear anything. They do not wait again, or an answer that
    /// never comes would make each of their challenges late.
    late_challenges: RecentRequests,
}

impl Guard {
    pub fn new(setup: &Rc<Setup>, session: Option<Rc<TapSession>>) -> Rc<Guard> {
        let writes = Rc::<SharedWrites>::default();
        if let Some(session) = session.clone() {
            let writes = writes.clone();
            tokio::task::spawn_local(async move {
                tokio::time::sleep(INDEXING_DELAY).await;
                writes.prepare(&session.recorder, session.address.identity).await;
            });
        }
        Rc::new(Guard {
            tools: KnownTools::start(setup.clone(), session.clone()),
            requests: RequestTracker::new(session.clone(), writes.clone()),
            is_hung_up: Cell::default(),
            questions: Questions::default(),
            setup: setup.clone(),
            session,
            writes,
            late_challenges: RecentRequests::default(),
        })
    }

    /// Records whether an answer reached the client's side. One that did not is handed over again.
    pub fn delivered(&self, pending: &PendingRequest, is_delivered: bool) {
        if is_delivered {
            self.requests.delivered(pending);
        } else {
            self.requests.client_left(pending, Departure::KeepRunning);
        }
    }
}
