//! The client's requests that the guard has taken, from their arrival until just after their answer.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::cancellation::{CancelPolicy, Departure};
use crate::engine::guard::OnDoubt;
use crate::engine::retry::{ChallengeId, MissedResult};
use crate::engine::{Call, CallId, Caller, Digest};
use crate::protocol::mcp::{self, CROSSING_TIME, CancelReason, ClientInfo, Id, Requester};
use crate::protocol::wire_message::WireMessage;

/// How many requests may be waiting at once. Past this, a write is refused.
const MAX_WAITING: usize = 4_096;
const MAX_ANSWERED: usize = 256;

/// The scope in which a request's id is unique, since several clients may share a proxy.
#[derive(PartialEq, Eq)]
pub enum IdScope {
    /// The tap has only one client.
    Only,
    Session(Vec<u8>),
    /// All those without a session, each of which numbers its requests from the start.
    Shared,
}

pub struct PendingRequest {
    pub id: Id,
    pub received_at: Instant,
    scope: IdScope,
    /// Present on HTTP, where several callers share the guard.
    pub caller: Option<Caller>,
    /// Its fingerprint without its plumbing, if its challenge is kept under that.
    pub bare_fingerprint: Cell<Option<Digest>>,
    /// The challenge that is its answer, with the fingerprint that the challenge is kept under.
    pub challenge: Cell<Option<(ChallengeId, Digest)>>,
    pub requester: Arc<Requester>,
    /// The server's response is an HTTP error, and the client has not been given another status.
    pub can_get_http_error: Cell<bool>,
    /// The request's call, and the request's index among that call's client requests.
    pub attachment: Cell<Option<(CallId, usize)>>,
    /// Set once the client has stopped waiting.
    pub departure: Cell<Option<Departure>>,
    /// A cancellation has come that may be its own.
    pub may_have_left: Cell<bool>,
    pub on_cancel: Cell<CancelPolicy>,
    /// The client has closed its input as a script does, and still waits for the answer.
    pub is_piped: Cell<bool>,
    /// Its client can be sent a request ahead of the answer. On HTTP that needs an event stream.
    pub takes_requests: Cell<bool>,
    client: OnceCell<ClientInfo>,
    answered_at: Cell<Option<Instant>>,
    last_progress: Cell<f64>,
    /// Sends the client a message ahead of the answer.
    notify: Box<dyn Fn(String)>,
}

impl PendingRequest {
    pub fn new(
        request: &str,
        scope: IdScope,
        caller: Option<Caller>,
        notify: impl Fn(String) + 'static,
    ) -> Rc<PendingRequest> {
        let requester = Arc::new(Requester::of(request));
        Rc::new(PendingRequest {
            id: requester.id.clone(),
            received_at: Instant::now(),
            scope,
            caller,
            bare_fingerprint: Cell::default(),
            challenge: Cell::default(),
            requester,
            can_get_http_error: Cell::default(),
            attachment: Cell::default(),
            departure: Cell::default(),
            may_have_left: Cell::default(),
            on_cancel: Cell::default(),
            is_piped: Cell::default(),
            takes_requests: Cell::new(true),
            client: OnceCell::new(),
            answered_at: Cell::default(),
            last_progress: Cell::default(),
            notify: Box::new(notify),
        })
    }

    /// The client that sent it. Only an MCP client is ever known.
    pub fn client(&self) -> &ClientInfo {
        self.client.get_or_init(ClientInfo::default)
    }

    pub fn set_client(&self, client: ClientInfo) {
        _ = self.client.set(client);
    }

    /// The call that the request has been attached to.
    pub fn call(&self) -> Option<CallId> {
        self.attachment.get().map(|(call, _)| call)
    }

    /// What the request gets if its `call` is in doubt.
    pub fn on_doubt(&self, call: &Call) -> OnDoubt {
        let request = self.attachment.get().and_then(|(_, request_index)| call.client_requests().get(request_index));
        request.map(|request| request.terms.on_doubt).unwrap_or_default()
    }

    pub fn has_left(&self) -> bool {
        self.departure.get().is_some()
    }

    /// What a cancellation with this reason, arriving now, means for the call.
    pub fn departure_for(&self, reason: &str) -> Departure {
        if self.on_cancel.get().is_abort(reason, self.received_at.elapsed()) {
            Departure::Abort
        } else {
            Departure::KeepRunning
        }
    }

    /// Whether a cancellation with this reason, arriving now, shows that the client missed the answer that it was sent.
    pub fn missed_answer(&self, reason: &str) -> Option<MissedResult> {
        let since_answer = self.answered_at.get().map_or(Duration::ZERO, |at| at.elapsed());
        self.on_cancel.get().habits.after_answer(CancelReason::of(reason), self.received_at.elapsed(), since_answer)
    }

    pub fn send_notification(&self, message: &str) {
        (self.notify)(message.to_owned());
    }

    /// Notes how far the server has got, so that a keep-alive does not fall behind.
    pub fn note_progress(&self, notification: &WireMessage) {
        self.last_progress.set(self.last_progress.get().max(mcp::progress_in(notification).unwrap_or_default()));
    }

    /// Reports a step of progress so small that the peer's own progress will still be greater.
    pub fn keep_alive(&self, message: &str) {
        let Some(token) = &self.requester.token else { return };
        let progress = self.last_progress.get() + 1e-6;
        self.last_progress.set(progress);
        self.requester.skip_progress_up_to(progress);
        let params = json!({"progress": progress, "message": message, "progressToken": token.value()});
        (self.notify)(json!({"jsonrpc": "2.0", "method": mcp::PROGRESS, "params": params}).to_string());
    }
}

#[derive(Default)]
pub struct PendingRequests {
    waiting: RefCell<Vec<Rc<PendingRequest>>>,
    answered: RefCell<VecDeque<Rc<PendingRequest>>>,
}

impl PendingRequests {
    /// Returns false if there are too many.
    pub fn add(&self, pending: &Rc<PendingRequest>) -> bool {
        self.waiting.borrow_mut().push(pending.clone());
        self.waiting.borrow().len() <= MAX_WAITING
    }

    pub fn remove(&self, pending: &Rc<PendingRequest>) {
        self.waiting.borrow_mut().retain(|other| !Rc::ptr_eq(other, pending));
        let mut answered = self.answered.borrow_mut();
        if answered.len() == MAX_ANSWERED {
            answered.pop_front();
        }
        if pending.attachment.get().is_some() || pending.challenge.get().is_some() {
            pending.answered_at.set(Some(Instant::now()));
            answered.push_back(pending.clone());
        }
    }

    pub fn waiting(&self) -> Vec<Rc<PendingRequest>> {
        self.waiting.borrow().clone()
    }

    /// The requests that a cancellation may be for, the likeliest first, and whether each is still waiting.
    pub fn find(&self, scope: &IdScope, id: &Id) -> Vec<(Rc<PendingRequest>, bool)> {
        let waiting = self.waiting.borrow();
        let answered = self.answered.borrow();
        // Clients without a session use the same ids, so there an old request is unlikely to be the one that is meant.
        let may_be_meant = |pending: &&Rc<PendingRequest>| {
            *scope != IdScope::Shared || pending.answered_at.get().is_some_and(|at| at.elapsed() < CROSSING_TIME)
        };
        let recent = answered.iter().filter(may_be_meant).map(|pending| (pending, false));
        let mut found: Vec<(Rc<PendingRequest>, bool)> = Vec::new();
        for (pending, is_waiting) in recent.chain(waiting.iter().map(|pending| (pending, true))).rev() {
            // A request whose answer a fault holds back is in both.
            if pending.scope == *scope
                && pending.id == *id
                && !found.iter().any(|(other, _)| Rc::ptr_eq(other, pending))
            {
                found.push((pending.clone(), is_waiting));
            }
        }
        found
    }
}
