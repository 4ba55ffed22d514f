//! Sends a turn to an LLM, and records only the new part of its request.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use reqwest::Method;

use super::driver::{CallDriver, CallSpec, PendingRun, ProtocolDriver, spawn_run};
use super::error::CauseResult;
use super::mcp::http::PreparedRequest;
use super::mcp::link::Link;
use super::mcp::link_pool::LinkPool;
use super::peer::connection::{Connection, ProtocolState};
use crate::config::LlmApi;
use crate::engine::{CallId, Cause, Claims};
use crate::journal::{self, Event, ExchangeId, Frame, LinkId, Prepare, SharedPrefix};
use crate::net::MAX_FRAME_BYTES;
use crate::protocol::llm::{self, RequestBody};
use crate::protocol::mcp::request::Outgoing;

/// The LLM side of a connection.
#[derive(Default)]
struct Turns {
    /// The request of each turn that is under way.
    requests: RefCell<HashMap<CallId, (LlmApi, Rc<RequestBody>)>>,
    /// The request that was sent last. The next request is recorded without the messages that it repeats.
    latest: RefCell<Option<(LinkId, ExchangeId, Rc<RequestBody>)>>,
}

impl ProtocolState for Turns {}

/// Begins a turn. The call's arguments only summarise the request, which is in the frame of each attempt.
pub fn begin_turn(
    connection: &Rc<Connection>,
    spec: CallSpec,
    api: LlmApi,
    body: RequestBody,
) -> Result<Rc<CallDriver>, journal::Error> {
    let driver = CallDriver::begin(connection, spec).map(LlmDriver::spawn)?;
    let session = connection.recorder.session();
    let turns = connection.state::<Turns>();
    let mut requests = turns.requests.borrow_mut();
    requests.retain(|id, _| session.call(*id).is_some_and(|call| call.has_active_run()));
    requests.insert(driver.id, (api, Rc::new(body)));
    Ok(driver)
}

pub(super) struct LlmDriver {
    driver: Rc<CallDriver>,
    turns: Rc<Turns>,
}

impl ProtocolDriver for LlmDriver {
    fn driver(&self) -> &CallDriver {
        &self.driver
    }

    async fn prepare(&self) -> Result<(), journal::Error> {
        let prepared = Prepare { call: self.driver.id, claims: Claims::default(), arguments: None, rules: None };
        self.driver.recorder.record(Event::Prepare(prepared)).map(drop)
    }

    /// Neither API has a place for the budget, so the engine alone keeps to it.
    async fn send(&self, _budget: Option<Duration>) -> Result<(), journal::Error> {
        let connection = &self.driver.connection;
        let link = connection.state::<LinkPool>().latest_or_open(connection)?;
        let (link, exchange, body) = match link.and_then(|link| self.build_request(link)) {
            Ok(request) => request,
            Err(cause) => return self.driver.record_unsent(cause.text),
        };
        let (id, http) = exchange.describe();
        let earlier = self.turns.latest.borrow_mut().replace((link.id, id, body.clone()));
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
    pub(super) fn spawn(PendingRun { driver, .. }: PendingRun) -> Rc<CallDriver> {
        spawn_run(LlmDriver { driver: driver.clone(), turns: driver.connection.state() });
        driver
    }

    fn build_request(&self, link: Rc<Link>) -> CauseResult<(Rc<Link>, PreparedRequest, Rc<RequestBody>)> {
        let request = self.turns.requests.borrow().get(&self.driver.id).cloned();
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
