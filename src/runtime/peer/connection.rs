//! One peer within one session: its address, its credentials, and the caller in whose name it is reached.

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use futures_util::future::{LocalBoxFuture, join_all};

use super::caller::CallerHasher;
use super::{environment, subject};
use crate::config::{Address, Endpoint, Home, Origin, Peer, Target};
use crate::engine::{AbandonReason, Call, CallIndex, Caller};
use crate::journal::{self, Event};
use crate::protocol::jsonrpc::{AttemptRef, parse_or_null};
use crate::runtime::auth::credentials::Credentials;
use crate::runtime::recording::recorder::Recorder;
use crate::session::Session;

/// Makes connections like a client's own, each with one of its credentials made invalid.
pub type ConnectSpoiled = Box<dyn Fn() -> Option<Vec<Rc<Connection>>>>;

/// The state that one protocol keeps for a connection, such as its links or its caches.
///
/// The default methods suit state that has no request in flight.
pub trait ProtocolState: Any {
    /// Stops waiting for an attempt, and cancels it if the protocol can. An unknown attempt is ignored.
    fn abandon(&self, _attempt_ref: AttemptRef, _why: AbandonReason) -> Result<(), journal::Error> {
        Ok(())
    }

    /// The attempts of a call that are in flight, and that `abandon` would ask the peer to cancel.
    fn attempts_to_cancel(&self, _call: CallIndex) -> Vec<AttemptRef> {
        Vec::new()
    }

    /// Whether any request can still be answered.
    fn is_busy(&self) -> bool {
        false
    }

    /// Whether a server process or a session would be left behind without `close`.
    fn needs_closing(&self) -> bool {
        false
    }

    /// Whether requests go out on a link of a tap's client, whose credentials indoubt cannot renew.
    fn uses_client_credentials(&self) -> bool {
        false
    }

    fn close(&self, _reason: &'static str) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

pub struct Connection {
    pub recorder: Rc<Recorder>,
    pub address: Address,
    pub credentials: Rc<Credentials>,
    /// The peer as the config last described it.
    pub peer: RefCell<Peer>,
    /// The connection is a bridge's. Even a link that it has borrowed carries indoubt's own credentials.
    pub is_bridged: bool,
    /// The tap's client in whose name calls are made, if a tap lent the connection.
    client: OnceCell<Caller>,
    /// Set by a guard, to find out whether the server checks that client's credential.
    pub spoiled: OnceCell<ConnectSpoiled>,
    /// At most one value of each type. A tap's connection may serve several protocols.
    states: RefCell<Vec<Rc<dyn ProtocolState>>>,
    is_closing: Cell<bool>,
}

impl Connection {
    pub fn new(recorder: &Rc<Recorder>, peer: Peer, address: Address) -> Result<Rc<Connection>, journal::Error> {
        Connection::with_credentials(recorder, peer, address, None)
    }

    /// Like `new`, but with the credentials that all the connections of a bridge share, if there are any.
    pub fn with_credentials(
        recorder: &Rc<Recorder>,
        peer: Peer,
        address: Address,
        shared: Option<Rc<Credentials>>,
    ) -> Result<Rc<Connection>, journal::Error> {
        recorder.add_secrets(&address.secrets);
        recorder.apply_privacy_rules(address.identity, &peer)?;
        if recorder.session().state.peer(address.identity).is_none() {
            recorder.record(Event::Peer(describe(&recorder.store.home, &peer, &address)))?;
        }
        Ok(Rc::new(Connection {
            recorder: recorder.clone(),
            is_bridged: shared.is_some(),
            credentials: shared.unwrap_or_else(|| Credentials::new(recorder, &peer, &address)),
            address,
            peer: RefCell::new(peer),
            client: OnceCell::new(),
            spoiled: OnceCell::new(),
            states: RefCell::default(),
            is_closing: Cell::new(false),
        }))
    }

    /// A protocol's state for this connection, which is created on first use.
    pub fn state<S: ProtocolState + Default>(&self) -> Rc<S> {
        let mut states = self.states.borrow_mut();
        let existing = states.iter().find_map(|state| (state.clone() as Rc<dyn Any>).downcast().ok());
        existing.unwrap_or_else(|| {
            let state = Rc::new(S::default());
            states.push(state.clone());
            state
        })
    }

    fn states(&self) -> Vec<Rc<dyn ProtocolState>> {
        self.states.borrow().clone()
    }

    /// Makes later calls in the name of a tap's client.
    pub fn set_client(&self, client: Caller) {
        _ = self.client.set(client);
    }

    pub fn is_borrowed(&self) -> bool {
        self.client.get().is_some()
    }

    /// The caller in whose name calls are made.
    pub fn caller(&self) -> Caller {
        let configured = || CallerHasher::new(&self.recorder.store.home).of_peer(&self.peer.borrow(), &self.address);
        self.client.get().cloned().unwrap_or_else(configured)
    }

    /// Why this connection's requests would not be in the name of a call's own caller. The token has to be loaded
    /// first. A tap chooses its caller by itself.
    pub fn subject_mismatch(&self, session: &Session, call: &Call) -> Result<Option<String>, journal::Error> {
        let Endpoint::Http { headers, .. } = &self.address.endpoint else { return Ok(None) };
        if self.is_borrowed() && !self.is_bridged {
            return Ok(None);
        }
        let mut headers = headers.clone();
        self.credentials.add_token(&mut headers);
        subject::mismatch(session, call, &headers)
    }

    /// Describes the outcome of a read that gave no result.
    pub fn describe_outcome(&self, call: CallIndex) -> String {
        let call = self.recorder.call(call);
        let answer = self.recorder.session().payloads().answer(&call).ok().flatten();
        if let Some(Err(problem)) = answer.map(|answer| parse_or_null(answer.json())) {
            return format!("its answer cannot be read: {problem}");
        }
        call.attempts.last().map_or_else(|| call.explain(), |attempt| attempt.describe_outcome())
    }

    /// Stops waiting for an attempt, and cancels it if its protocol can.
    pub fn abandon(&self, attempt_ref: AttemptRef, why: AbandonReason) -> Result<(), journal::Error> {
        self.states().iter().try_for_each(|state| state.abandon(attempt_ref, why))
    }

    pub fn attempts_to_cancel(&self, call: CallIndex) -> Vec<AttemptRef> {
        self.states().iter().flat_map(|state| state.attempts_to_cancel(call)).collect()
    }

    pub fn is_busy(&self) -> bool {
        self.states().iter().any(|state| state.is_busy())
    }

    pub fn needs_closing(&self) -> bool {
        self.states().iter().any(|state| state.needs_closing())
    }

    pub fn uses_client_credentials(&self) -> bool {
        !self.is_bridged && self.states().iter().any(|state| state.uses_client_credentials())
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing.get()
    }

    pub async fn close(&self) {
        self.is_closing.set(true);
        join_all(self.states().iter().map(|state| state.close("indoubt closed the connection"))).await;
    }
}

fn describe(home: &Home, peer: &Peer, address: &Address) -> journal::Peer {
    let (url, command, cwd) = match &address.endpoint {
        Endpoint::Http { .. } => (address.redacted.first().cloned(), Vec::new(), None),
        Endpoint::Process { cwd, .. } => (None, address.redacted.clone(), cwd.to_str().map(Into::into)),
    };
    let is_whole = match (&peer.target, &address.endpoint) {
        (Target::Command { command: given, .. }, _) => *given == command && cwd.is_some(),
        (_, Endpoint::Http { url: real, .. }) => url.as_deref() == Some(real.as_str()),
        _ => false,
    };
    let standalone = peer.origin == Origin::CommandLine && is_whole;
    let variables = environment::describe(home, peer, &address.endpoint);
    let (environment, inherited) = variables.map(|variables| (variables.configuring, variables.inherited)).unzip();
    journal::Peer {
        name: peer.name.clone(),
        protocol: peer.protocol.name().into(),
        identity: address.identity,
        url,
        command,
        cwd,
        standalone,
        remote: peer.remote().map(|remote| Box::new(remote.redacted())),
        caller: environment.as_ref().map(|_| Box::new(CallerHasher::new(home).of_peer(peer, address))),
        environment,
        inherited: inherited.unwrap_or_default(),
    }
}
