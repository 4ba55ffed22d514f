//! The agent's requests that the guard has taken, from when they come until just after their answer.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::cancellation::CancelPolicy;
use crate::engine::{CallId, Caller};
use crate::protocol::jsonrpc::Message;
use crate::protocol::mcp::{self, Id, ParsedRequest};
use crate::session::ChallengeId;

/// How many requests may be waiting at once. Past this, a write is refused.
const MAX_WAITING: usize = 4_096;
/// How long after its answer a cancellation still means that the agent did not see that answer.
pub const CROSSING_TIME: Duration = Duration::from_secs(5);
const MAX_ANSWERED: usize = 256;

/// What tells a request's client from the others that share a proxy.
#[derive(PartialEq, Eq)]
pub enum IdScope {
    /// There is only one.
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
    /// The challenge that is its answer.
    pub challenge: Cell<Option<ChallengeId>>,
    token: Option<Id>,
    /// Its call, and which visit to that call it is.
    pub attachment: Cell<Option<(CallId, usize)>>,
    /// Set once the agent has left: whether it wants the call aborted.
    pub aborts: Cell<Option<bool>>,
    /// A cancellation has come that may be its own.
    pub may_have_left: Cell<bool>,
    pub on_cancel: Cell<CancelPolicy>,
    last_progress: Cell<f64>,
    /// Sends the agent a message ahead of the answer.
    notify: Box<dyn Fn(String)>,
}

impl PendingRequest {
    pub fn new(
        request: &str,
        scope: IdScope,
        caller: Option<Caller>,
        notify: impl Fn(String) + 'static,
    ) -> Rc<PendingRequest> {
        let messages = Message::parse(request);
        let id = messages.first().and_then(|message| message.id).map_or_else(Id::null, Id::of);
        let token = messages.first().and_then(|message| ParsedRequest::new(message).progress_token()).map(Id::of);
        let (place, aborts, may_have_left, on_cancel) = Default::default();
        Rc::new(PendingRequest {
            id,
            received_at: Instant::now(),
            scope,
            caller,
            challenge: Cell::default(),
            token,
            attachment: place,
            aborts,
            may_have_left,
            on_cancel,
            last_progress: Cell::new(-1.0),
            notify: Box::new(notify),
        })
    }

    /// Whether a cancellation with this reason is the user's own wish, which the peer should hear.
    pub fn is_abort(&self, reason: &str) -> bool {
        self.on_cancel.get().is_abort(reason, self.received_at.elapsed())
    }

    pub fn send_notification(&self, message: &str) {
        (self.notify)(message.to_owned());
    }

    /// Reports progress under the agent's own token, if it asked for any. Progress has to increase.
    pub fn progress(&self, mut params: Value) {
        let progress = params["progress"].as_f64().filter(|progress| *progress > self.last_progress.get());
        if let Some((token, progress)) = self.token.as_ref().zip(progress) {
            self.last_progress.set(progress);
            params["progressToken"] = token.value();
            (self.notify)(json!({"jsonrpc": "2.0", "method": mcp::PROGRESS, "params": params}).to_string());
        }
    }

    /// Shows life by a step so small that the peer's own progress will still be more.
    pub fn keep_alive(&self, message: &str) {
        self.progress(json!({"progress": self.last_progress.get().max(0.0) + 1e-6, "message": message}));
    }
}

#[derive(Default)]
pub struct PendingRequests {
    waiting: RefCell<Vec<Rc<PendingRequest>>>,
    answered: RefCell<VecDeque<(Instant, Rc<PendingRequest>)>>,
}

impl PendingRequests {
    /// Returns false if there are too many.
    pub fn add(&self, waiter: &Rc<PendingRequest>) -> bool {
        self.waiting.borrow_mut().push(waiter.clone());
        self.waiting.borrow().len() <= MAX_WAITING
    }

    pub fn remove(&self, waiter: &Rc<PendingRequest>) {
        self.waiting.borrow_mut().retain(|other| !Rc::ptr_eq(other, waiter));
        let mut answered = self.answered.borrow_mut();
        if answered.len() == MAX_ANSWERED {
            answered.pop_front();
        }
        answered.extend(waiter.attachment.get().map(|_| (Instant::now(), waiter.clone())));
    }

    pub fn waiting(&self) -> Vec<Rc<PendingRequest>> {
        self.waiting.borrow().clone()
    }

    /// The requests that a cancellation may be for, the likeliest first, and whether each is still waiting.
    pub fn find(&self, scope: &IdScope, id: &Id) -> Vec<(Rc<PendingRequest>, bool)> {
        let (waiting, answered) = (self.waiting.borrow(), self.answered.borrow());
        let recent = answered.iter().filter(|(at, _)| at.elapsed() < CROSSING_TIME).map(|(_, waiter)| (waiter, false));
        let mut found: Vec<(Rc<PendingRequest>, bool)> = Vec::new();
        for (waiter, is_waiting) in recent.chain(waiting.iter().map(|waiter| (waiter, true))).rev() {
            // One whose answer a fault holds back is in both.
            if waiter.scope == *scope && waiter.id == *id && !found.iter().any(|(it, _)| Rc::ptr_eq(it, waiter)) {
                found.push((waiter.clone(), is_waiting));
            }
        }
        found
    }
}
