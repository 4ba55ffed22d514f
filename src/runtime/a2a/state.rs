//! The A2A side of a connection.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;

use super::client::{A2aClient, BorrowedA2aLink};
use super::push::PushReceiver;
use crate::engine::{AbandonReason, Cause};
use crate::journal;
use crate::protocol::jsonrpc::AttemptRef;
use crate::runtime::error::CauseResult;
use crate::runtime::peer::connection::{Connection, ProtocolState};

#[derive(Default)]
pub struct A2aState {
    /// Present once an A2A request has been made to the peer.
    client: RefCell<Option<Rc<A2aClient>>>,
    /// Where the peer pushes its notifications, once a send has asked for them.
    pub(super) push_receiver: RefCell<Option<Rc<PushReceiver>>>,
}

impl A2aState {
    /// The connection's client, which opens its link on first use.
    pub fn client(connection: &Connection) -> CauseResult<Rc<A2aClient>> {
        let state = connection.state::<A2aState>();
        if state.client.borrow().is_none() {
            let opened = A2aClient::open(&connection.recorder, &connection.address, &connection.credentials)
                .map_err(|error| Cause::permanent(error.to_string()))?;
            state.client.replace(opened);
        }
        let client = state.client.borrow().clone();
        client.ok_or_else(|| Cause::permanent("an agent is reached by a URL, and this peer is a command"))
    }

    /// Sends the connection's A2A requests through a tap's link from now on.
    pub fn borrow_link(connection: &Connection, borrowed: BorrowedA2aLink) {
        let client = A2aClient::from_tap(&connection.recorder, borrowed, connection.address.agent.clone());
        connection.state::<A2aState>().client.replace(Some(client));
    }
}

impl ProtocolState for A2aState {
    fn abandon(&self, attempt_ref: AttemptRef, why: AbandonReason) -> Result<(), journal::Error> {
        if let Some(client) = self.client.borrow().as_ref() {
            client.abandon(attempt_ref, why);
        }
        Ok(())
    }

    fn is_busy(&self) -> bool {
        self.client.borrow().as_ref().is_some_and(|client| client.is_busy())
    }

    fn close(&self, reason: &'static str) -> LocalBoxFuture<'_, ()> {
        self.push_receiver.take();
        Box::pin(async move {
            if let Some(client) = self.client.take() {
                client.close(reason).await;
            }
        })
    }
}
