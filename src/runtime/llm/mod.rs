//! Sends a turn to an LLM, and records no more of its request than is new.

mod sampling;

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use reqwest::Method;

use super::CauseResult;
use super::driver::{CallDriver, CallSpec, ProtocolDriver};
use super::mcp::http::PreparedRequest;
use super::mcp::link::Link;
use super::peer::connection::Connection;
use crate::config::LlmApi;
use crate::engine::{CallId, Cause, Claims};
use crate::journal::{self, Event, ExchangeId, Frame, LinkId, Prepare, SharedPrefix};
use crate::net::MAX_FRAME_BYTES;
use crate::protocol::llm::{self, RequestBody};
use crate::protocol::mcp::request::Outgoing;

#[derive(Default)]
pub(super) struct Turns {
    /// The request of each turn that is under way.
    requests: HashMap<CallId, (LlmApi, Rc<RequestBody>)>,
    latest: Option<(LinkId, ExchangeId, Rc<RequestBody>)>,
}

impl CallDriver {
    /// Begins a turn. Its arguments only sum up the request, which is in the frame of each attempt.
    pub fn begin_turn(
        connection: &Rc<Connection>,
        spec: CallSpec,
        api: LlmApi,
        body: RequestBody,
    ) -> Result<Rc<CallDriver>, journal::Error> {
        let driver = CallDriver::begin(connection, spec)?;
        let session = connection.recorder.session();
        let mut turns = connection.turns.borrow_mut();
        turns.requests.retain(|id, _| session.call(*id).is_some_and(|call| call.has_active_run()));
        turns.requests.insert(driver.id, (api, Rc::new(body)));
        Ok(driver)
    }
}

pub(super) struct LlmDriver {
    driver: Rc<CallDriver>,
}

impl ProtocolDriver for LlmDriver {
    fn driver(&self) -> &CallDriver {
        &self.driver
    }

    async fn prepare(&self) -> Result<(), journal::Error> {
        let prepared = Prepare { call: self.driver.id, claims: Claims::default(), arguments: None };
        self.driver.recorder.record(Event::Prepare(prepared)).map(drop)
    }

    /// Neither API has a place for the budget, so the engine alone keeps to it.
    async fn send(&self, _budget: Option<Duration>) -> Result<(), journal::Error> {
        let (link, exchange, body) =
            match self.driver.connection.plain_link()?.and_then(|link| self.build_request(link)) {
                Ok(request) => request,
                Err(cause) => return self.driver.record_unsent(cause.text),
            };
        let (id, http) = exchange.describe();
        let earlier = self.driver.connection.turns.borrow_mut().latest.replace((link.id, id, body.clone()));
        let (repeats, recorded) = if let Some((earlier_link, exchange, earlier_body)) = earlier
            && earlier_link == link.id
            && let Some((messages, rest)) = body.split_after(&earlier_body)
        {
            (Some(Box::new(SharedPrefix { exchange, messages })), rest.to_json())
        } else {
            (None, body.to_json())
        };
        self.driver.recorder.record_frame(link.id, recorded.as_bytes(), |frame| {
            Event::Send(Frame { call: Some(self.driver.id), exchange: Some(id), http: Some(http), repeats, ..frame })
        })?;
        link.start_recorded(self.driver.id, exchange);
        Ok(())
    }
}

impl LlmDriver {
    pub(super) fn new(driver: Rc<CallDriver>) -> LlmDriver {
        LlmDriver { driver }
    }

    fn build_request(&self, link: Rc<Link>) -> CauseResult<(Rc<Link>, PreparedRequest, Rc<RequestBody>)> {
        let request = self.driver.connection.turns.borrow().requests.get(&self.driver.id).cloned();
        let ((api, body), http) =
            request.zip(link.http()).ok_or_else(|| Cause::permanent("its conversation is over"))?;
        let json = body.to_json();
        if json.len() > MAX_FRAME_BYTES {
            return Err(Cause::permanent(
                "the request is over the limit of 64 MiB; set `context_tokens` under [model]",
            ));
        }
        let exchange = http.prepare(Method::POST, Outgoing { headers: llm::headers(api), body: json.into() });
        Ok((link, exchange, body))
    }
}
