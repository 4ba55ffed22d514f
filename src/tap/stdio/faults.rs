//! Faults on stdio. The relay's threads pick out the lines, so that these keep their order, and
//! the host does whatever takes time.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::relay::{Relay, RelayEvent};
use crate::engine::FaultEffect;
use crate::journal::{Event, FaultStep, FaultTarget};
use crate::net::SendGate;
use crate::protocol::jsonrpc::Message;
use crate::protocol::mcp::Id;
use crate::tap::classify::RequestClass;
use crate::tap::faults::{Failure, Injection, Injector, Kind, decode_lenient};
use crate::tap::stdio::StdioTap;

/// A request whose answer a fault is to strike.
pub struct FaultedRequest {
    pub injection: Injection,
    id: Id,
    /// Its line, if it is to be delivered again.
    copy: Vec<u8>,
}

pub struct PendingFaults {
    pub injector: Arc<Injector>,
    /// The struck requests that are with the server, by their ids in any spelling.
    waiting: Mutex<HashMap<String, FaultedRequest>>,
    is_waiting: AtomicBool,
    is_disconnected: AtomicBool,
}

impl PendingFaults {
    pub fn new(injector: Arc<Injector>) -> PendingFaults {
        PendingFaults { injector, waiting: Mutex::default(), is_waiting: false.into(), is_disconnected: false.into() }
    }

    /// Whether the agent's lines have to be looked at one by one.
    pub fn wants_requests(&self) -> bool {
        self.injector.has_active_rules() || self.is_disconnected()
    }

    pub fn wants_answers(&self) -> bool {
        self.is_waiting.load(SeqCst)
    }

    /// Whether a fault has broken the agent's connection.
    pub fn is_disconnected(&self) -> bool {
        self.is_disconnected.load(SeqCst)
    }

    /// Waits for the answer to a request that is about to be recorded and forwarded.
    pub fn register_fault(&self, struck: FaultedRequest) {
        struck.injection.set_target(FaultTarget::Id(struck.id.json().into()));
        let mut waiting = self.waiting();
        waiting.insert(struck.id.untyped().into(), struck);
        self.is_waiting.store(true, SeqCst);
    }

    /// Takes a line from the server, if it answers a struck request.
    pub fn intercept(&self, line: &[u8]) -> Option<RelayEvent> {
        let text = self.wants_answers().then(|| decode_lenient(line))?;
        let id = Id::of(Message::parse(&text).first().filter(|message| message.method.is_none())?.id?);
        let mut waiting = self.waiting();
        let struck = waiting.remove(id.untyped())?;
        self.is_waiting.store(!waiting.is_empty(), SeqCst);
        Some(RelayEvent::FaultedResponse(Box::new(struck), without_newline(line).to_vec()))
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<String, FaultedRequest>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Relay {
    /// Deals with one of the agent's lines while there are faults about.
    pub fn admit(&self, line: &[u8], sort: RequestClass) {
        if self.faults.is_disconnected() {
            return self.record(line, |frame| Event::Ask(frame));
        }
        let may_strike = matches!(sort, RequestClass::Pass | RequestClass::Call);
        let struck = may_strike.then(|| self.faults.injector.inject_message(line)).flatten().map(|(strike, id)| {
            let copy = if strike.kind() == Kind::Duplicate { without_newline(line).to_vec() } else { Vec::new() };
            FaultedRequest { injection: strike, id, copy }
        });
        match (struck, sort) {
            (Some(struck), _) if struck.injection.kind().effect() == FaultEffect::Stop => {
                struck.injection.set_target(FaultTarget::Id(struck.id.json().into()));
                self.record(line, |frame| Event::Ask(frame));
                self.fail(&struck);
            }
            (struck, RequestClass::Pass) => {
                struck.into_iter().for_each(|struck| self.faults.register_fault(struck));
                self.pass(line);
            }
            (Some(struck), _) => {
                _ = self
                    .events
                    .blocking_send(RelayEvent::FaultedRequest(Box::new(struck), without_newline(line).to_vec()))
            }
            (None, sort) => _ = self.events.blocking_send(RelayEvent::Request(sort, without_newline(line).to_vec())),
        }
    }

    /// Gives the agent the error that a fault has for it, if it has one.
    fn fail(&self, struck: &FaultedRequest) {
        if let Some(Failure::Error(code)) = struck.injection.kind().failure() {
            let error = crate::tap::faults::error(&struck.id, code).into_bytes();
            self.record(&error, |frame| Event::Tell(frame));
            self.client.queue(error, &SendGate::default());
        }
    }
}

impl StdioTap {
    /// Strikes an answer that is ready for the agent. Returns whether the agent is to get it now.
    pub async fn apply_response_fault(self: &Rc<StdioTap>, mut struck: FaultedRequest) -> bool {
        let kind = struck.injection.kind();
        // Nothing is sent again for an agent that is no longer waiting.
        if kind == Kind::Duplicate && struck.injection.is_abandoned(self.session.as_deref()) {
            struck.injection.record_step(FaultStep::Missed);
            return true;
        }
        struck.injection.record_step(FaultStep::Withheld);
        match kind {
            Kind::Delay(delay) => return self.delay_response(&struck.injection, delay).await,
            Kind::Duplicate => {
                let copy = std::mem::take(&mut struck.copy);
                let sort = self.guard.as_ref().map_or(RequestClass::Pass, |guard| guard.classifier.classify(&copy));
                _ = self.relay.events.send(RelayEvent::Request(sort, copy)).await;
            }
            Kind::Disconnect if !self.relay.faults.is_disconnected.swap(true, SeqCst) => {
                _ = self.relay.events.send(RelayEvent::Disconnected).await;
            }
            _ => self.relay.fail(&struck),
        }
        false
    }

    /// An agent that has hung up may still be reading, but a long delay must not keep the tap alive.
    async fn delay_response(&self, strike: &Injection, delay: Duration) -> bool {
        let (due, mut deadline) = (Instant::now() + delay, self.deadline.subscribe());
        tokio::select! {
            biased;
            _ = deadline.wait_for(Option::is_some) => strike.record_step(FaultStep::Left),
            () = sleep_until(due) => {
                strike.record_step(FaultStep::Released);
                return true;
            }
        }
        tokio::select! {
            _ = deadline.wait_for(|deadline| deadline.is_some_and(|deadline| deadline < due)) => false,
            () = sleep_until(due) => true,
        }
    }
}

fn without_newline(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").unwrap_or(line)
}
