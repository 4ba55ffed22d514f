//! The operator's actions on the calls that have passed through a proxy.

use std::rc::Rc;

use hyper::Method;
use url::Position;

use super::proxy::{OpenExchange, Proxy};
use crate::engine::{Call, CallIndex};
use crate::journal::ExchangeId;
use crate::net::server::event;
use crate::protocol::mcp::{Id, ProtocolGeneration, request};
use crate::runtime::{Connection, Error, TapControl};

impl TapControl for Proxy {
    fn connection(&self, call: &Call) -> Result<Rc<Connection>, Error> {
        let client = self.clients.own(&call.callers).ok_or_else(|| {
            Error::Refused(format!(
                "the tap has no credential of the caller of call {}, and does not use another caller's.\n\
                 Have that client make any request and try again, or name a peer with its credentials with `--against PEER`.",
                call.id
            ))
        })?;
        if let Some(tap_session) = &self.session {
            tap_session.setup.reload();
        }
        let connection = self.links.lend_mcp(client.url, client.headers, Rc::new(|_| {}))?.connection;
        connection.set_client(client.caller);
        if let Some(route) = client.route {
            self.links.lend_a2a(&connection, route)?;
        }
        Ok(connection)
    }

    fn set_faults(&self, rules: &[String]) -> Result<String, Error> {
        self.faults.set(rules)
    }

    fn cancel(&self, call: CallIndex) -> Result<(), Error> {
        let tap_session = self.session.as_ref().expect("only a session has an owner");
        for ((exchange, id), _) in tap_session.abandon(call)? {
            let Some(OpenExchange { url, headers, cancel }) =
                exchange.and_then(|exchange| self.open.borrow_mut().remove(&exchange))
            else {
                self.cancel_on_stream(call, exchange, &id)?;
                continue;
            };
            let link = self.links.lend_mcp(url, headers, Rc::new(|_| {}))?.link;
            if link.era() != ProtocolGeneration::Modern && !tap_session.recorder.call(call).is_send() {
                link.notify(
                    Method::POST,
                    request::cancelled(link.era(), &id.value(), "The operator cancelled the request"),
                )?;
            }
            _ = cancel.send(tap_session.record_cancelled(call, &id)?);
        }
        Ok(())
    }
}

impl Proxy {
    /// Cancels a request that was posted on this exchange and awaits its answer on a stream, and tells the client so.
    fn cancel_on_stream(&self, call: CallIndex, posted: Option<ExchangeId>, id: &Id) -> Result<(), Error> {
        let Some(tap_session) = &self.session else { return Ok(()) };
        let key = (posted, id.clone());
        let carrier =
            tap_session.recorder.session().state.decoder(tap_session.link).and_then(|decoder| decoder.stream_of(&key));
        let Some(stream) = carrier.and_then(|exchange| self.streams.get(exchange)) else { return Ok(()) };
        let to = &self.origins.to;
        let url = to.join(&stream.endpoint[Position::BeforePath..]).unwrap_or_else(|_| to.clone());
        let link = self.links.lend_mcp(url, stream.headers.borrow().clone(), Rc::new(|_| {}))?.link;
        link.notify(Method::POST, request::cancelled(link.era(), &id.value(), "The operator cancelled the request"))?;
        let answer = event(&tap_session.record_cancelled(call, id)?);
        tokio::task::spawn_local(async move { stream.body_sender.send(Ok(answer)).await });
        Ok(())
    }
}
