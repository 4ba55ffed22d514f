//! Sends a turn to a model, and records no more of its request than is new.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use reqwest::Method;

use super::mcp::http::PreparedRequest;
use super::mcp::link::Link;
use super::peer::connection::CauseResult;
use super::{CallDriver, CallSpec, Connection};
use crate::config::LlmApi;
use crate::engine::{CallId, Cause, Claims};
use crate::journal::{self, Event, ExchangeId, Frame, LinkId, Prepare, SharedPrefix, Unsent};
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
        plan: CallSpec,
        api: LlmApi,
        body: RequestBody,
    ) -> Result<Rc<CallDriver>, journal::Error> {
        let job = CallDriver::begin(connection, plan)?;
        let (session, mut turns) = (connection.recorder.session(), connection.turns.borrow_mut());
        turns.requests.retain(|id, _| session.call(*id).is_some_and(|call| call.has_active_run()));
        turns.requests.insert(job.id, (api, Rc::new(body)));
        Ok(job)
    }

    pub(super) async fn prepare_turn(&self) -> Result<(), journal::Error> {
        let prepared = Prepare { call: self.id, claims: Claims::default(), arguments: None };
        self.recorder.record(Event::Prepare(prepared)).map(drop)
    }

    /// Neither API has a place for the budget, so the engine alone keeps to it.
    pub(super) async fn send_turn(&self, _budget: Option<Duration>) -> Result<(), journal::Error> {
        let (link, exchange, body) = match self.connection.plain_link()?.and_then(|link| self.address_turn(link)) {
            Ok(addressed) => addressed,
            Err(cause) => {
                let unsent = Unsent { call: self.id, attempt: None, reason: cause.text.into(), again_ms: None };
                return self.recorder.record(Event::Unsent(unsent)).map(drop);
            }
        };
        let (id, http) = exchange.describe();
        let earlier = self.connection.turns.borrow_mut().latest.replace((link.id, id, body.clone()));
        let shortened = earlier.filter(|(on, ..)| *on == link.id).and_then(|(_, exchange, earlier)| {
            body.split_after(&earlier)
                .map(|(messages, rest)| (Box::new(SharedPrefix { exchange, messages }), rest.to_json()))
        });
        let (repeats, recorded) = shortened.map_or_else(|| (None, body.to_json()), |(it, rest)| (Some(it), rest));
        self.recorder.record_frame(link.id, recorded.as_bytes(), |frame| {
            Event::Send(Frame { call: Some(self.id), exchange: Some(id), http: Some(http), repeats, ..frame })
        })?;
        link.start_recorded(self.id, exchange);
        Ok(())
    }

    fn address_turn(&self, link: Rc<Link>) -> CauseResult<(Rc<Link>, PreparedRequest, Rc<RequestBody>)> {
        let request = self.connection.turns.borrow().requests.get(&self.id).cloned();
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
