//! Faults on stdio. The relay's threads pick out the lines, so that these keep their order, and
//! the host does whatever takes time.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{Failure, Injector, Kind, Strike, readable};
use crate::engine::Harm;
use crate::journal::{Aim, Event, FaultStep};
use crate::net::Gate;
use crate::protocol::jsonrpc::Message;
use crate::protocol::mcp::Id;
use crate::tap::classify::Sort;
use crate::tap::relay::{Errand, Relay};
use crate::tap::stdio::Tap;

/// A request whose answer a fault is to strike.
pub struct Struck {
    pub strike: Strike,
    id: Id,
    /// Its line, if it is to be delivered again.
    copy: Vec<u8>,
}

pub struct Ambush {
    pub injector: Arc<Injector>,
    /// The struck requests that are with the server, by their ids in any spelling.
    waiting: Mutex<HashMap<String, Struck>>,
    is_waiting: AtomicBool,
    is_cut: AtomicBool,
}

impl Ambush {
    pub fn new(injector: Arc<Injector>) -> Ambush {
        Ambush { injector, waiting: Mutex::default(), is_waiting: false.into(), is_cut: false.into() }
    }

    /// Whether the agent's lines have to be looked at one by one.
    pub fn wants_requests(&self) -> bool {
        self.injector.is_armed() || self.is_cut()
    }

    pub fn wants_answers(&self) -> bool {
        self.is_waiting.load(SeqCst)
    }

    /// Whether a fault has broken the agent's connection.
    pub fn is_cut(&self) -> bool {
        self.is_cut.load(SeqCst)
    }

    /// Waits for the answer to a request that is about to be recorded and forwarded.
    pub fn lie_in_wait(&self, struck: Struck) {
        struck.strike.aim(Aim::Id(struck.id.json().into()));
        let mut waiting = self.waiting();
        waiting.insert(struck.id.loosely().into(), struck);
        self.is_waiting.store(true, SeqCst);
    }

    /// Takes a line from the server, if it answers a struck request.
    pub fn catch(&self, line: &[u8]) -> Option<Errand> {
        let text = self.wants_answers().then(|| readable(line))?;
        let id = Id::of(Message::parse(&text).first().filter(|message| message.method.is_none())?.id?);
        let mut waiting = self.waiting();
        let struck = waiting.remove(id.loosely())?;
        self.is_waiting.store(!waiting.is_empty(), SeqCst);
        Some(Errand::Caught(Box::new(struck), unended(line).to_vec()))
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<String, Struck>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Relay {
    /// Deals with one of the agent's lines while there are faults about.
    pub fn admit(&self, line: &[u8], sort: Sort) {
        if self.ambush.is_cut() {
            return self.record(line, |frame| Event::Ask(frame));
        }
        let may_strike = matches!(sort, Sort::Pass | Sort::Call);
        let struck = may_strike.then(|| self.ambush.injector.strike_message(line)).flatten().map(|(strike, id)| {
            let copy = if strike.kind() == Kind::Duplicate { unended(line).to_vec() } else { Vec::new() };
            Struck { strike, id, copy }
        });
        match (struck, sort) {
            (Some(struck), _) if struck.strike.kind().harm() == Harm::Stop => {
                struck.strike.aim(Aim::Id(struck.id.json().into()));
                self.record(line, |frame| Event::Ask(frame));
                self.fail(&struck);
            }
            (struck, Sort::Pass) => {
                struck.into_iter().for_each(|struck| self.ambush.lie_in_wait(struck));
                self.pass(line);
            }
            (Some(struck), _) => {
                _ = self.errands.blocking_send(Errand::Struck(Box::new(struck), unended(line).to_vec()))
            }
            (None, sort) => _ = self.errands.blocking_send(Errand::Taken(sort, unended(line).to_vec())),
        }
    }

    /// Gives the agent the error that a fault has for it, if it has one.
    fn fail(&self, struck: &Struck) {
        if let Some(Failure::Error(code)) = struck.strike.kind().failure() {
            let error = super::error(&struck.id, code).into_bytes();
            self.record(&error, |frame| Event::Tell(frame));
            self.agent.queue(error, &Gate::default());
        }
    }
}

impl Tap {
    /// Strikes an answer that is ready for the agent. Returns whether the agent is to get it now.
    pub async fn waylay(self: &Rc<Tap>, mut struck: Struck) -> bool {
        let kind = struck.strike.kind();
        // Nothing is sent again for an agent that is no longer waiting.
        if kind == Kind::Duplicate && struck.strike.is_abandoned(self.station.as_deref()) {
            struck.strike.note(FaultStep::Missed);
            return true;
        }
        struck.strike.note(FaultStep::Withheld);
        match kind {
            Kind::Delay(delay) => return self.hold(&struck.strike, delay).await,
            Kind::Duplicate => {
                let copy = std::mem::take(&mut struck.copy);
                let sort = self.guard.as_ref().map_or(Sort::Pass, |guard| guard.sieve.sort(&copy));
                _ = self.relay.errands.send(Errand::Taken(sort, copy)).await;
            }
            Kind::Disconnect if !self.relay.ambush.is_cut.swap(true, SeqCst) => {
                _ = self.relay.errands.send(Errand::Cut).await;
            }
            _ => self.relay.fail(&struck),
        }
        false
    }

    /// An agent that has hung up may still be reading, but a long delay must not keep the tap alive.
    async fn hold(&self, strike: &Strike, delay: Duration) -> bool {
        let (due, mut deadline) = (Instant::now() + delay, self.deadline.subscribe());
        tokio::select! {
            biased;
            _ = deadline.wait_for(Option::is_some) => strike.note(FaultStep::Left),
            () = sleep_until(due) => {
                strike.note(FaultStep::Released);
                return true;
            }
        }
        tokio::select! {
            _ = deadline.wait_for(|deadline| deadline.is_some_and(|deadline| deadline < due)) => false,
            () = sleep_until(due) => true,
        }
    }
}

fn unended(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").unwrap_or(line)
}
