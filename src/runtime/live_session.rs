//! A session that this process has open for writing: its recording, its connections and its control socket.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_util::future::join_all;

use super::control::ControlListener;
use super::error::Error;
use super::groups::{self, CUT_SHORT};
use super::mcp::client::McpClient;
use super::peer::connection::Connection;
use super::recording::recorder::Recorder;
use crate::config::{ConfigLoader, Peer};
use crate::engine::{Call, CallIndex, GroupOutcome, StopReason};
use crate::journal::{CallOnly, Event, Stopped};
use crate::session::Session;

/// The operations on a session's calls that only its tap can carry out.
pub trait TapControl {
    /// A connection through the link of a call's own caller, under the current rules.
    fn connection(&self, call: &Call) -> Result<Rc<Connection>, Error>;

    /// Cancels the client's own request for a call, and tells the client so.
    fn cancel(&self, call: CallIndex) -> Result<(), Error>;

    /// Replaces the fault rules, and returns what to tell the operator.
    fn set_faults(&self, _rules: &[String]) -> Result<String, Error> {
        Err(Error::Refused("this tap injects no faults".into()))
    }
}

/// How long a runtime is expected to run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    Short,
    /// The runtime stays open for an operator, so it listens for changes to its peers' tools.
    Long,
}

pub struct LiveSession {
    pub tap: RefCell<Option<Rc<dyn TapControl>>>,
    pub recorder: Rc<Recorder>,
    pub loader: ConfigLoader,
    lifetime: Lifetime,
    connections: RefCell<Vec<Rc<Connection>>>,
    listener: RefCell<Option<ControlListener>>,
    /// Held while the session closes, so that a second call of `close` waits for the end.
    closing: tokio::sync::Mutex<()>,
    is_closing: Cell<bool>,
}

impl LiveSession {
    pub fn new(recorder: Recorder, loader: &ConfigLoader, lifetime: Lifetime) -> Rc<LiveSession> {
        Rc::new(LiveSession {
            recorder: Rc::new(recorder),
            tap: RefCell::default(),
            loader: loader.clone(),
            lifetime,
            connections: RefCell::default(),
            listener: RefCell::default(),
            closing: tokio::sync::Mutex::default(),
            is_closing: false.into(),
        })
    }

    /// Keeps the session's control socket open until the session closes.
    pub fn set_listener(&self, listener: ControlListener) {
        self.listener.replace(Some(listener));
    }

    pub fn is_open(&self) -> bool {
        !self.is_closing.get() && self.recorder.check().is_ok()
    }

    /// Whether nothing is waiting for the answer to a request of the runtime's own.
    pub fn is_idle(&self) -> bool {
        driven_calls(&self.recorder.session()).next().is_none()
            && !self.connections().iter().any(|connection| connection.is_busy())
    }

    pub fn is_closed(&self) -> bool {
        self.is_closing.get() && self.closing.try_lock().is_ok()
    }

    pub fn connections(&self) -> Vec<Rc<Connection>> {
        self.connections.borrow().clone()
    }

    /// Adds a connection that a tap made, and drops those that are no longer in use.
    pub fn add_connection(&self, connection: Rc<Connection>) {
        let is_in_use = |connection: &Rc<Connection>| {
            Rc::strong_count(connection) > 1 || connection.is_busy() || connection.needs_closing()
        };
        self.connections.borrow_mut().retain(is_in_use);
        self.connections.borrow_mut().push(connection);
    }

    /// The connection to a peer as it is configured now. New credentials get a new one.
    pub fn connection(&self, peer: Peer) -> Result<Rc<Connection>, Error> {
        let address = peer.address()?;
        let earlier =
            self.connections().into_iter().rfind(|connection| connection.address.identity == address.identity);
        if let Some(same) = earlier.as_ref().filter(|connection| connection.address == address) {
            same.peer.replace(peer);
            return Ok(same.clone());
        }
        let connection = Connection::new(&self.recorder, peer, address)?;
        let client = McpClient::of(&connection);
        if self.lifetime == Lifetime::Long {
            client.watch_tools();
        }
        if let Some(earlier) = earlier {
            client.inherit_public_tools(&McpClient::of(&earlier));
        }
        self.connections.borrow_mut().push(connection.clone());
        Ok(connection)
    }

    /// Waits until the engine has stopped on every call that `counts`, or the recording has failed.
    pub async fn wait_until_idle(&self, counts: impl Fn(&Call) -> bool) {
        _ = self.recorder.until(|session| driven_calls(session).all(|call| !counts(call))).await;
    }

    /// Cancels the calls in flight, ends every connection, and releases the session.
    pub async fn close(&self) {
        let _closing = self.closing.lock().await;
        if self.is_closing.replace(true) {
            return;
        }
        self.listener.take();
        self.tap.take();
        let calls: Vec<_> = driven_calls(&self.recorder.session()).map(|call| (call.id, is_observer(call))).collect();
        for (call, is_observer) in calls.iter().copied() {
            let event = if is_observer {
                Event::Stop(Stopped { call, why: StopReason::Detached })
            } else {
                Event::Cancel(CallOnly { call })
            };
            _ = self.recorder.record(event);
        }
        self.wait_until_idle(|call| !call.is_group() && calls.iter().any(|(id, _)| *id == call.id)).await;
        let active = self.recorder.session().state.active.clone();
        for group in active.into_iter().filter(|call| self.recorder.call(*call).is_group()) {
            _ = groups::conclude(&self.recorder, group, GroupOutcome::Canceled, CUT_SHORT);
        }
        join_all(self.connections().iter().map(|connection| connection.close())).await;
        self.recorder.release();
    }
}

fn driven_calls(session: &Session) -> impl Iterator<Item = &Call> {
    session.state.active.iter().map(|index| &session.calls()[*index]).filter(|call| call.has_active_run())
}

/// Whether this process only observes a call, so that closing detaches from it and does not cancel it.
///
/// Only the sender of a task cancels it on exit. A question that can be answered later stays open.
fn is_observer(call: &Call) -> bool {
    let has_sent = call.client_requests().is_empty() && call.engine_run.as_ref().is_some_and(|run| run.goal.may_send());
    let can_wait = call.awaits_answer() && call.awaited_attempt().is_none();
    (can_wait || (call.has_tasks() && !has_sent)) && !call.is_halting()
}
