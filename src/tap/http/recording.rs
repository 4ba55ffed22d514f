//! Records a proxy's traffic. If recording fails, the proxy warns once and continues to forward.

use std::cell::Cell;
use std::rc::Rc;

use hyper::{Response, StatusCode};

use super::origins::Origins;
use crate::journal::{self, Event, ExchangeId, Frame, LinkId};
use crate::net::http::Request;
use crate::net::server::{Body, json_response};
use crate::runtime::exchange::ExchangeLog;
use crate::runtime::{Credentials, Recorder};
use crate::secrets::{Secrets, redact};
use crate::tap::reply;
use crate::tap::session::TapSession;
use crate::tap::warnings::warn_recording_failed;

pub struct ExchangeRecorder {
    pub session: Option<Rc<TapSession>>,
    /// Shared with the links that are lent to the runtime, so that all exchanges have distinct ids.
    pub last_exchange: Rc<Cell<u64>>,
    origins: Rc<Origins>,
    has_warned: Cell<bool>,
}

impl ExchangeRecorder {
    pub fn new(session: Option<Rc<TapSession>>, origins: Rc<Origins>) -> ExchangeRecorder {
        ExchangeRecorder { session, origins, last_exchange: Rc::default(), has_warned: Cell::default() }
    }

    /// The credentials that the tap adds to each request, if it is a bridge.
    pub fn credentials(&self) -> Option<&Rc<Credentials>> {
        self.session.as_ref()?.credentials.as_ref()
    }

    pub fn next_exchange(&self) -> ExchangeId {
        self.last_exchange.set(self.last_exchange.get() + 1);
        ExchangeId(self.last_exchange.get())
    }

    pub fn record<T>(&self, record: impl FnOnce(&Recorder, LinkId) -> Result<T, journal::Error>) {
        let Some(session) = &self.session else { return };
        if let Err(error) = record(&session.recorder, session.link)
            && !self.has_warned.replace(true)
        {
            warn_recording_failed(&error);
        }
    }

    /// Records a step of an exchange.
    pub fn log<T>(&self, exchange: ExchangeId, step: impl FnOnce(ExchangeLog<'_>) -> Result<T, journal::Error>) {
        self.record(|recorder, link| step(ExchangeLog { recorder, link, exchange }));
    }

    /// Records a frame that belongs to no exchange.
    pub fn record_frame(&self, bytes: &[u8], describe: for<'a> fn(Frame<'a>) -> Event<'a>) {
        self.record(|recorder, link| recorder.record_frame(link, bytes, describe));
    }

    /// The part of a request's body that may be recorded. A login's holds credentials that no header has shown yet.
    pub fn recordable_body<'a>(&self, request: &'a Request) -> &'a [u8] {
        if self.origins.is_unrelated(request) { &[] } else { &request.body }
    }

    /// Records a request that is not sent, and returns its refusal.
    pub fn refuse(&self, request: &Request, status: StatusCode, problem: &str) -> Response<Body> {
        let refusal = reply::refusal(&request.body, problem);
        self.record_frame(self.recordable_body(request), |frame| Event::Ask(frame));
        self.record_frame(refusal.as_bytes(), |frame| Event::Tell(frame));
        json_response(status, refusal)
    }

    /// Adds a request's credentials to the secrets that the recording masks.
    pub fn learn_secrets(&self, Request { url, headers, .. }: &Request) {
        let Some(tap_session) = &self.session else { return };
        let mut secrets = Secrets::default();
        let is_credential =
            |name: &str| redact::is_secret_name(name) && !name.starts_with("mcp-") && name != "idempotency-key";
        for (name, value) in url.query_pairs().filter(|(name, _)| is_credential(name) && !name.contains("session")) {
            secrets.add(&name, &value);
        }
        for (name, value) in headers.iter().filter(|(name, _)| is_credential(name.as_str())) {
            secrets.add_header(name.as_str(), &String::from_utf8_lossy(value.as_bytes()));
        }
        tap_session.recorder.sink.with_masker(|masker| masker.finder.add_request_credentials(&secrets));
    }
}
