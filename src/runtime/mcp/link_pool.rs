//! The open links of one connection. The MCP client and the LLM client both send through them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_util::future::{LocalBoxFuture, join_all};

use super::link::Link;
use crate::engine::{AbandonReason, CallIndex, Cause};
use crate::journal;
use crate::protocol::jsonrpc::AttemptRef;
use crate::runtime::error::CauseResult;
use crate::runtime::peer::connection::{Connection, ProtocolState};

#[derive(Default)]
pub struct LinkPool {
    links: RefCell<Vec<Rc<Link>>>,
    /// Set if a tap has lent its client's HTTP session, which no new link could replace.
    is_pinned: Cell<bool>,
}

impl LinkPool {
    pub fn open_links(&self) -> Vec<Rc<Link>> {
        self.links.borrow_mut().retain(|link| !link.is_closed());
        self.links.borrow().clone()
    }

    pub fn latest(&self) -> Option<Rc<Link>> {
        self.links.borrow().last().cloned()
    }

    pub fn add_borrowed(&self, link: Rc<Link>) {
        self.is_pinned.set(link.http().is_some());
        self.links.borrow_mut().push(link);
    }

    /// A bridge has the credentials to begin a session of its own once its client's is lost.
    pub fn may_open(&self, connection: &Connection) -> bool {
        !connection.is_closing() && (!self.is_pinned.get() || connection.is_bridged)
    }

    /// Opens a new link to the connection's peer, without a handshake.
    pub fn open(&self, connection: &Connection) -> Result<CauseResult<Rc<Link>>, journal::Error> {
        let opened = Link::open(&connection.recorder, &connection.address, &connection.credentials)?;
        Ok(opened.inspect(|link| self.links.borrow_mut().push(link.clone())))
    }

    /// The open link, or else a new link, to a peer that needs no handshake.
    pub fn latest_or_open(&self, connection: &Connection) -> Result<CauseResult<Rc<Link>>, journal::Error> {
        if !self.may_open(connection) {
            return Ok(Err(Cause::permanent("the session has ended")));
        }
        match self.open_links().pop() {
            Some(link) => Ok(Ok(link)),
            None => self.open(connection),
        }
    }
}

impl ProtocolState for LinkPool {
    fn abandon(&self, attempt_ref: AttemptRef, why: AbandonReason) -> Result<(), journal::Error> {
        self.open_links().iter().try_for_each(|link| link.cancel(attempt_ref, why))
    }

    fn attempts_to_cancel(&self, call: CallIndex) -> Vec<AttemptRef> {
        self.open_links().iter().flat_map(|link| link.attempts_in_flight(call)).collect()
    }

    fn is_busy(&self) -> bool {
        self.open_links().iter().any(|link| link.is_busy())
    }

    fn needs_closing(&self) -> bool {
        self.open_links().iter().any(|link| link.borrowed.is_none())
    }

    fn uses_client_credentials(&self) -> bool {
        self.open_links().last().is_some_and(|link| link.borrowed.is_some())
    }

    fn close(&self, reason: &'static str) -> LocalBoxFuture<'_, ()> {
        Box::pin(async move {
            join_all(self.open_links().iter().map(|link| link.close(reason))).await;
        })
    }
}
