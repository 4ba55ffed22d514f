//! Begins, replaces and ends the sessions of the legacy protocol.
//!
//! A client on stdio shakes hands once and knows of no expiry, so the bridge repeats that handshake for it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use hyper::Method;
use hyper::header::HeaderMap;
use serde_json::json;
use tokio::sync::{Mutex, oneshot};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;

use super::exchange::Exchanger;
use super::failure::Failure;
use super::message::{ClientMessage, INITIALIZED};
use super::open_request::{Author, OpenRequest};
use super::sender::OnLogin;
use super::server_stream;
use super::session::McpSession;
use crate::protocol::mcp::SessionFate;
use crate::tap::http::InProcessProxy;

/// How long the bridge's own handshake may take.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long to wait for `notifications/initialized` to be taken before going on regardless.
const INITIALIZED_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to wait for the stream on which the server may put its questions.
const STREAM_OPEN_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HttpTransportKind {
    Streamable,
    /// The HTTP+SSE transport of revision 2024-11-05.
    Sse,
}

pub struct Sessions {
    exchanger: Rc<Exchanger>,
    proxy: Rc<InProcessProxy>,
    /// Absent until the user or a handshake has settled it.
    transport: Cell<Option<HttpTransportKind>>,
    /// The client's latest `initialize`.
    initialize: RefCell<Option<Rc<ClientMessage>>>,
    current: RefCell<Option<Rc<McpSession>>>,
    /// The task that reads the current session's own stream.
    listener: RefCell<Option<JoinHandle<()>>>,
    /// Held during a handshake. Each POST travels alone, and a server may refuse a request that overtakes one.
    handshake: Mutex<()>,
}

impl Sessions {
    pub fn new(exchanger: Rc<Exchanger>, proxy: Rc<InProcessProxy>, transport: Option<HttpTransportKind>) -> Sessions {
        Sessions {
            exchanger,
            proxy,
            transport: Cell::new(transport),
            initialize: RefCell::default(),
            current: RefCell::default(),
            listener: RefCell::default(),
            handshake: Mutex::default(),
        }
    }

    pub fn is_sse(&self) -> bool {
        self.transport.get() == Some(HttpTransportKind::Sse)
    }

    /// The latest session, even during its handshake or after its end.
    pub fn current(&self) -> Option<Rc<McpSession>> {
        self.current.borrow().clone()
    }

    /// Passes on the client's `initialize`.
    pub async fn initialize(&self, request: &Rc<OpenRequest>) -> Result<(), Failure> {
        let _handshake = self.handshake.lock().await;
        self.initialize.replace(Some(request.message.clone()));
        let session = self.begin(request).await?;
        session.is_usable.set(request.result.borrow().is_some());
        Ok(())
    }

    /// Passes on the client's `notifications/initialized`.
    pub async fn initialized(&self, request: &Rc<OpenRequest>) -> Result<(), Failure> {
        let _handshake = self.handshake.lock().await;
        match self.current() {
            Some(session) if session.is_usable.get() => self.finish_handshake(request, &session).await,
            _ => Ok(()),
        }
    }

    /// The session to send in, which is a new one if the last is over. A client that skips the handshake has none.
    pub async fn usable(&self) -> Result<Option<Rc<McpSession>>, Failure> {
        let _handshake = self.handshake.lock().await;
        let has_stream = |session: &McpSession| session.endpoint.as_ref().is_none_or(|url| self.proxy.has_stream(url));
        if let Some(session) = self.current().filter(|session| session.is_usable.get() && has_stream(session)) {
            return Ok(Some(session));
        }
        let Some(initialize) = self.initialize.borrow().clone() else {
            return if self.is_sse() { Err(Failure::NotInitialized) } else { Ok(None) };
        };
        let repeated = timeout(HANDSHAKE_TIMEOUT, self.repeat_handshake(initialize)).await;
        repeated.unwrap_or(Err(Failure::NoAnswer)).map(Some).map_err(|failure| Failure::NoSession(failure.into()))
    }

    /// The server has said that a session is over.
    pub fn expire(&self, session: &McpSession) {
        expire(session, &self.proxy);
    }

    /// Tells the server that the session is over.
    pub async fn end(&self) {
        self.stop_listening();
        let session = self.current().filter(|session| session.is_usable.get() && session.id.borrow().is_some());
        if let Some(session) = session {
            self.exchanger.sender.send_last(Method::DELETE, session.headers()).await;
        }
    }

    async fn repeat_handshake(&self, initialize: Rc<ClientMessage>) -> Result<Rc<McpSession>, Failure> {
        let client = &self.exchanger.client;
        let request = client.open(initialize, Author::Bridge);
        let session = self.begin(&request).await?;
        if request.result.borrow().is_none() {
            return Err(Failure::HandshakeRefused);
        }
        let initialized = ClientMessage::parse(json!({"jsonrpc": "2.0", "method": INITIALIZED}).to_string().into());
        self.finish_handshake(&client.open(initialized.into(), Author::Bridge), &session).await?;
        session.is_usable.set(true);
        Ok(session)
    }

    /// Sends `initialize` on the server's transport, which this finds out if it is not known.
    async fn begin(&self, request: &Rc<OpenRequest>) -> Result<Rc<McpSession>, Failure> {
        self.stop_listening();
        if let Some(earlier) = self.current.take() {
            self.expire(&earlier);
        }
        let open_sse = || server_stream::open_sse(&self.exchanger, OnLogin::of(request));
        if self.is_sse() {
            return self.begin_in(open_sse().await?, request).await;
        }
        match self.begin_in(Rc::default(), request).await {
            Err(Failure::Status(refusal))
                if self.transport.get().is_none() && matches!(refusal.status.as_u16(), 400 | 404 | 405) =>
            {
                match open_sse().await {
                    Ok(session) => self.begin_in(session, request).await,
                    Err(failure @ Failure::Unauthorized { .. }) => Err(failure),
                    Err(_) => Err(Failure::Status(refusal)),
                }
            }
            begun => begun,
        }
    }

    async fn begin_in(&self, session: Rc<McpSession>, request: &Rc<OpenRequest>) -> Result<Rc<McpSession>, Failure> {
        self.current.replace(Some(session.clone()));
        self.exchanger.post(request, Some(&session), HeaderMap::new()).await?;
        if let Some(result) = &*request.result.borrow() {
            session.revision.replace(result["protocolVersion"].as_str().and_then(|revision| revision.parse().ok()));
            let is_sse = session.endpoint.is_some();
            self.transport.set(Some(if is_sse { HttpTransportKind::Sse } else { HttpTransportKind::Streamable }));
        }
        Ok(session)
    }

    async fn finish_handshake(&self, initialized: &Rc<OpenRequest>, session: &Rc<McpSession>) -> Result<(), Failure> {
        let posted = self.exchanger.post(initialized, Some(session), HeaderMap::new());
        let posted = timeout(INITIALIZED_TIMEOUT, posted).await.unwrap_or(Ok(()));
        if session.endpoint.is_none() {
            let (opened, has_opened) = oneshot::channel();
            let (exchanger, proxy, session) = (self.exchanger.clone(), self.proxy.clone(), session.clone());
            self.stop_listening();
            self.listener.replace(Some(spawn_local(async move {
                if server_stream::listen(&exchanger, &session, opened).await != SessionFate::Alive {
                    expire(&session, &proxy);
                }
            })));
            _ = timeout(STREAM_OPEN_TIMEOUT, has_opened).await;
        }
        posted
    }

    fn stop_listening(&self) {
        if let Some(listener) = self.listener.take() {
            listener.abort();
        }
    }
}

fn expire(session: &McpSession, proxy: &InProcessProxy) {
    if session.is_usable.replace(false) {
        proxy.forget_session();
    }
}
