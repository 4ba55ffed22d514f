//! A proxy with no port, for a client in the tap's own process. Only such a proxy uses indoubt's own login.

use std::rc::Rc;
use std::sync::Arc;

use hyper::Response;
use serde_json::Value;
use tokio::sync::oneshot;
use url::Url;

use super::assemble;
use super::origins::Origins;
use super::proxy::Proxy;
use super::response::end_to_end;
use crate::journal::Event;
use crate::net::http::{Client, Request};
use crate::net::server::Body;
use crate::secrets::Secrets;
use crate::tap::faults::Injector;
use crate::tap::guard::Guard;
use crate::tap::pending::IdScope;
use crate::tap::session::TapSession;
use crate::tap::setup::Setup;

pub struct InProcessProxy {
    proxy: Proxy,
    guard: Option<Rc<Guard>>,
}

impl InProcessProxy {
    pub fn new(
        setup: &Rc<Setup>,
        session: Option<Rc<TapSession>>,
        guard: Option<Rc<Guard>>,
        injector: Arc<Injector>,
        to: Url,
        secrets: Secrets,
        client: Client,
    ) -> InProcessProxy {
        let origins = Rc::new(Origins::new(setup.clone(), to, secrets, client));
        InProcessProxy { proxy: assemble(setup, session, guard.clone(), injector, origins), guard }
    }

    /// Dropping the receiver or the response's body is a disconnect. The receiver fails if the connection breaks.
    pub fn send(&self, request: Request) -> oneshot::Receiver<Response<Body>> {
        self.proxy.serve(Request { headers: end_to_end(request.headers), ..request }, String::new())
    }

    /// Reports a cancellation that reaches the server only as a closed stream, which has no room for its reason.
    pub fn note_cancellation(&self, message: &[u8]) {
        let text = String::from_utf8_lossy(message);
        if !self.guard.as_ref().is_some_and(|guard| guard.requests.cancel(&text, &IdScope::Shared, None)) {
            self.proxy.recording.record_frame(message, |frame| Event::Send(frame));
        }
    }

    /// Records a message of the client's that is not sent.
    pub fn record_unsent(&self, message: &[u8]) {
        self.proxy.recording.record_frame(message, |frame| Event::Ask(frame));
    }

    /// Records a message for the client that did not come from the server.
    pub fn record_told(&self, message: &[u8]) {
        self.proxy.recording.record_frame(message, |frame| Event::Tell(frame));
    }

    /// A text of the tap's own, without the credentials that the tap was given.
    pub fn mask_own_text(&self, text: &str) -> String {
        self.proxy.origins.secrets.mask_credentials(text)
    }

    /// A server's text without any secret. Only a recording knows every token, so a tap that has none quotes nothing.
    pub fn mask_servers_text(&self, text: &str) -> Option<String> {
        Some(self.proxy.recording.session.as_ref()?.recorder.mask(text.as_bytes()))
    }

    /// Whether the HTTP+SSE stream that named this endpoint is still open.
    pub fn has_stream(&self, endpoint: &Url) -> bool {
        self.proxy.streams.for_endpoint(endpoint).is_some()
    }

    /// Keeps the operator's actions out of an MCP session that has ended.
    pub fn forget_session(&self) {
        self.proxy.clients.forget_all();
    }

    pub fn unused_id(&self) -> Value {
        self.proxy.dispatcher.ids.unused()
    }
}
