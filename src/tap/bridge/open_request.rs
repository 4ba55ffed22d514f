//! A message on its way through the bridge, from its arrival until it has its answers.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Instant;

use serde_json::Value;
use tokio::sync::watch;

use super::message::ClientMessage;
use crate::protocol::mcp::Id;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Author {
    Client,
    /// The client knows nothing of the request, and must not get its answer.
    Bridge,
}

pub struct OpenRequest {
    pub message: Rc<ClientMessage>,
    pub author: Author,
    pub received_at: Instant,
    /// The proxy has the message, and has not shown that it did not run.
    pub is_submitted: Cell<bool>,
    /// The guard has sent the message with no result, whatever became of its later attempts.
    pub is_in_doubt: Cell<bool>,
    /// The proxy has had the message, and so has recorded it.
    pub is_recorded: Cell<bool>,
    /// The client has cancelled the request, and expects no answer.
    pub is_cancelled: Cell<bool>,
    /// Nobody waits for the request any more, so it must not be sent from now on.
    pub is_abandoned: Cell<bool>,
    /// The result of a handshake, or of a request of the bridge's own.
    pub result: RefCell<Option<Value>>,
    unanswered: watch::Sender<Vec<Id>>,
    is_stopped: watch::Sender<bool>,
}

impl OpenRequest {
    pub fn new(message: Rc<ClientMessage>, author: Author) -> OpenRequest {
        OpenRequest {
            unanswered: watch::Sender::new(message.ids.clone()),
            message,
            author,
            received_at: Instant::now(),
            is_submitted: Cell::default(),
            is_in_doubt: Cell::default(),
            is_recorded: Cell::default(),
            is_cancelled: Cell::default(),
            is_abandoned: Cell::default(),
            result: RefCell::default(),
            is_stopped: watch::Sender::default(),
        }
    }

    pub fn unanswered(&self) -> Vec<Id> {
        self.unanswered.borrow().clone()
    }

    pub fn is_answered(&self) -> bool {
        self.unanswered.borrow().is_empty()
    }

    /// Some servers answer a number with a string, so the type of the id does not count.
    pub fn awaits(&self, id: &Id) -> bool {
        self.unanswered.borrow().iter().any(|own| own.untyped() == id.untyped())
    }

    pub fn mark_answered(&self, id: &Id) {
        self.unanswered.send_modify(|ids| ids.retain(|own| own.untyped() != id.untyped()));
    }

    pub async fn answered(&self) {
        _ = self.unanswered.subscribe().wait_for(Vec::is_empty).await;
    }

    /// Ends the request's task, which closes its stream.
    pub fn stop(&self) {
        self.is_abandoned.set(true);
        self.is_stopped.send_replace(true);
    }

    pub async fn stopped(&self) {
        _ = self.is_stopped.subscribe().wait_for(|is_stopped| *is_stopped).await;
    }
}
