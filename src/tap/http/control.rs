//! The operator's actions on the calls that have passed through a proxy.

use std::rc::Rc;
use std::sync::Arc;

use hyper::Method;
use url::Position;

use super::callers::Clients;
use super::forward::{Forwarder, OpenExchange};
use super::legacy_sse::LegacyStreams;
use super::links::LinkLender;
use super::origins::Origins;
use crate::engine::{Acceptance, Call, CallIndex, Relation};
use crate::journal::ExchangeId;
use crate::net::server::event;
use crate::protocol::mcp::{Id, ProtocolGeneration, request};
use crate::runtime::{Connection, Error, TapControl};
use crate::tap::faults::Injector;
use crate::tap::session::TapSession;

pub struct ProxyControl {
    pub session: Rc<TapSession>,
    pub clients: Rc<Clients>,
    pub links: Rc<LinkLender>,
    pub forwarder: Rc<Forwarder>,
    pub origins: Rc<Origins>,
    pub streams: Rc<LegacyStreams>,
    pub faults: Arc<Injector>,
}

impl TapControl for ProxyControl {
    fn connection(&self, call: &Call) -> Result<Rc<Connection>, Error> {
        let client = self.clients.own(&call.callers);
        // A bridge whose client has no session can begin one of its own.
        if client.is_none()
            && let Some(caller) = self.clients.bridge_caller()
            && call.callers.relation(&caller, Acceptance::Accepted) == Relation::Same
        {
            self.session.setup.reload();
            return self.session.connect();
        }
        let client = client.ok_or_else(|| {
            Error::Refused(format!(
                "the tap has no credential of the caller of call {}, and does not use another caller's.\n\
                 Have that client make any request and try again, or name a peer with its credentials with `--against PEER`.",
                call.id
            ))
        })?;
        self.session.setup.reload();
        let connection = self.links.lend_mcp(client.url, client.headers, None)?.connection;
        connection.set_client(client.caller);
        if let Some(route) = client.route {
            self.links.lend_a2a(&connection, route, None)?;
        }
        Ok(connection)
    }

    fn set_faults(&self, rules: &[String]) -> Result<String, Error> {
        self.faults.set(rules)
    }

    fn cancel(&self, call: CallIndex) -> Result<(), Error> {
        for ((exchange, id), _) in self.session.abandon(call)? {
            let Some(OpenExchange { url, headers, cancel }) =
                exchange.and_then(|exchange| self.forwarder.take_open(exchange))
            else {
                self.cancel_on_stream(call, exchange, &id)?;
                continue;
            };
            let link = self.links.lend_mcp(url, headers, None)?.link;
            if link.era() != ProtocolGeneration::Modern && !self.session.recorder.call(call).is_send() {
                link.notify(
                    Method::POST,
                    request::cancelled(link.era(), &id.value(), "The operator cancelled the request"),
                )?;
            }
            _ = cancel.send(self.session.record_cancelled(call, &id)?);
        }
        Ok(())
    }
}

impl ProxyControl {
    /// Cancels a request that was posted on this exchange and awaits its answer on a stream, and tells the client so.
    fn cancel_on_stream(&self, call: CallIndex, posted: Option<ExchangeId>, id: &Id) -> Result<(), Error> {
        let key = (posted, id.clone());
        let carrier = self
            .session
            .recorder
            .session()
            .state
            .decoder(self.session.link)
            .and_then(|decoder| decoder.stream_of(&key));
        let Some(stream) = carrier.and_then(|exchange| self.streams.get(exchange)) else { return Ok(()) };
        let to = &self.origins.to;
        let url = to.join(&stream.endpoint[Position::BeforePath..]).unwrap_or_else(|_| to.clone());
        let link = self.links.lend_mcp(url, stream.headers.borrow().clone(), None)?.link;
        link.notify(Method::POST, request::cancelled(link.era(), &id.value(), "The operator cancelled the request"))?;
        let answer = event(&self.session.record_cancelled(call, id)?);
        tokio::task::spawn_local(async move { stream.body_sender.send(Ok(answer)).await });
        Ok(())
    }
}
