//! The owner of one session: its recording, its connections and its control socket.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_util::future::join_all;

use super::Error;
use super::connection::Connection;
use super::control::Listener;
use super::recorder::Recorder;
use crate::call::Call;
use crate::config::{Peer, Source};
use crate::journal::{About, Event};
use crate::session::Session;

pub struct Owner {
    pub recorder: Rc<Recorder>,
    pub source: Source,
    is_watching: bool,
    connections: RefCell<Vec<Rc<Connection>>>,
    listener: RefCell<Option<Listener>>,
    /// Taken by whoever closes the session, so that anyone else who does waits for the end.
    closing: tokio::sync::Mutex<()>,
    is_closing: Cell<bool>,
}

impl Owner {
    pub fn new(recorder: Recorder, source: &Source, is_watching: bool) -> Rc<Owner> {
        let owner = Rc::new(Owner {
            recorder: Rc::new(recorder),
            source: source.clone(),
            is_watching,
            connections: RefCell::default(),
            listener: RefCell::default(),
            closing: tokio::sync::Mutex::default(),
            is_closing: false.into(),
        });
        // Without a socket, calls still work, and another process is told that it cannot reach us.
        owner.listener.replace(Listener::bind(&owner).ok());
        owner
    }

    pub fn is_open(&self) -> bool {
        !self.is_closing.get() && self.recorder.check().is_ok()
    }

    pub fn is_closed(&self) -> bool {
        self.is_closing.get() && self.closing.try_lock().is_ok()
    }

    pub fn connections(&self) -> Vec<Rc<Connection>> {
        self.connections.borrow().clone()
    }

    /// The connection to a peer as it is configured now. New credentials get a new one.
    pub fn connection(&self, peer: Peer) -> Result<Rc<Connection>, Error> {
        let address = peer.address()?;
        let earlier = self.connections().into_iter().rfind(|it| it.address.identity == address.identity);
        if let Some(same) = earlier.as_ref().filter(|it| it.address == address) {
            same.peer.replace(peer);
            return Ok(same.clone());
        }
        let connection = Connection::new(&self.recorder, peer, address, self.is_watching)?;
        earlier.into_iter().for_each(|earlier| connection.inherit(&earlier));
        self.connections.borrow_mut().push(connection.clone());
        Ok(connection)
    }

    /// Waits until the engine is working on none of its calls, or the recording has failed.
    pub async fn idle(&self, counts: impl Fn(&Call) -> bool) {
        _ = self.recorder.until(|session| driven(session).all(|call| !counts(call))).await;
    }

    /// Cancels what is still out, ends every connection, and gives up the session.
    pub async fn close(&self) {
        let _closing = self.closing.lock().await;
        if self.is_closing.replace(true) {
            return;
        }
        self.listener.take();
        let calls: Vec<_> = driven(&self.recorder.session()).map(|call| call.id).collect();
        calls.iter().for_each(|call| _ = self.recorder.record(Event::Cancel(About { call: *call })));
        self.idle(|call| calls.contains(&call.id)).await;
        join_all(self.connections().iter().map(|connection| connection.close())).await;
        self.recorder.release();
    }
}

fn driven(session: &Session) -> impl Iterator<Item = &Call> {
    session.fold.active.iter().map(|number| &session.calls()[*number]).filter(|call| call.is_driven())
}
