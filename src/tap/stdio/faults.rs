//! The state of the faults on stdio. The relay's threads pick out the lines, so that these keep their
//! order, and the async side does whatever takes time.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::chunks::without_newline;
use crate::journal::FaultTarget;
use crate::protocol::jsonrpc::Message;
use crate::protocol::mcp::Id;
use crate::tap::faults::{Injection, Injector, Kind, decode_lenient};

/// A request whose answer is to get a fault.
pub struct FaultedRequest {
    pub injection: Injection,
    pub id: Id,
    /// The request's line, if the request is to be delivered again.
    pub copy: Vec<u8>,
}

pub struct PendingFaults {
    pub injector: Arc<Injector>,
    /// The faulted requests that are with the server, by their ids in any spelling.
    waiting: Mutex<HashMap<String, FaultedRequest>>,
    is_waiting: AtomicBool,
    is_disconnected: AtomicBool,
}

impl PendingFaults {
    pub fn new(injector: Arc<Injector>) -> PendingFaults {
        PendingFaults { injector, waiting: Mutex::default(), is_waiting: false.into(), is_disconnected: false.into() }
    }

    /// Whether the client's lines have to be looked at one by one.
    pub fn wants_requests(&self) -> bool {
        self.injector.has_active_rules() || self.is_disconnected()
    }

    pub fn wants_answers(&self) -> bool {
        self.is_waiting.load(SeqCst)
    }

    /// Whether a fault has broken the client's connection.
    pub fn is_disconnected(&self) -> bool {
        self.is_disconnected.load(SeqCst)
    }

    /// Marks the client's connection as broken. Returns false if it already was.
    pub fn disconnect(&self) -> bool {
        !self.is_disconnected.swap(true, SeqCst)
    }

    /// Starts an injection for a line from the client, if a rule matches it.
    pub fn inject(&self, line: &[u8]) -> Option<FaultedRequest> {
        let (injection, id) = self.injector.inject_message(line)?;
        let copy = if injection.kind() == Kind::Duplicate { without_newline(line).to_vec() } else { Vec::new() };
        Some(FaultedRequest { injection, id, copy })
    }

    /// Waits for the answer to a request that is about to be recorded and forwarded.
    pub fn register_fault(&self, faulted: FaultedRequest) {
        faulted.injection.set_target(FaultTarget::Id(faulted.id.json().into()));
        let mut waiting = self.waiting();
        waiting.insert(faulted.id.untyped().into(), faulted);
        self.is_waiting.store(true, SeqCst);
    }

    /// Takes the faulted request that a line from the server answers, if there is one.
    pub fn take_answered(&self, line: &[u8]) -> Option<FaultedRequest> {
        if !self.wants_answers() {
            return None;
        }
        let text = decode_lenient(line);
        let id = Id::of(Message::parse(&text).first().filter(|message| message.method.is_none())?.id?);
        let mut waiting = self.waiting();
        let faulted = waiting.remove(id.untyped())?;
        self.is_waiting.store(!waiting.is_empty(), SeqCst);
        Some(faulted)
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<String, FaultedRequest>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
