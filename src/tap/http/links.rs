//! Lends the runtime links to the server, on which it makes requests with a client's credentials.

use std::rc::Rc;
use std::sync::Arc;

use hyper::header::HeaderMap;
use url::Url;

use super::invalid_credential::spoiled_requests;
use super::legacy_sse::LegacyStreams;
use super::origins::Origins;
use super::recording::ExchangeRecorder;
use super::route::Route;
use crate::protocol::a2a::Interface;
use crate::protocol::mcp::request::MODERN;
use crate::protocol::mcp::{ProtocolGeneration, Server};
use crate::runtime::{
    A2aState, BorrowedA2aLink, BorrowedLink, ClientListener, Connection, Error, HttpTransport, LinkTransport,
    Negotiated, OwnIds, ResponseListener,
};
use crate::tap::guard::Upstream;
use crate::tap::session::TapSession;

pub struct LinkLender {
    pub recording: Rc<ExchangeRecorder>,
    pub origins: Rc<Origins>,
    pub streams: Rc<LegacyStreams>,
    pub ids: Arc<OwnIds>,
}

impl LinkLender {
    /// An MCP link in the client's name: with its credentials, and in its session.
    pub fn lend_mcp(
        &self,
        url: Url,
        mut headers: HeaderMap,
        listener: Option<ClientListener>,
    ) -> Result<Upstream, Error> {
        let tap_session = self.session()?;
        let generation =
            if is_modern(&headers) { ProtocolGeneration::Modern } else { ProtocolGeneration::Legacy(None) };
        let is_per_request = |name: &str| {
            name.starts_with("mcp-param-") || ["mcp-name", "mcp-method", "idempotency-key"].contains(&name)
        };
        let names: Vec<_> = headers.keys().filter(|name| is_per_request(name.as_str())).cloned().collect();
        let own = names
            .into_iter()
            .filter_map(|name| Some((name.to_string(), headers.remove(&name)?.to_str().ok()?.to_owned())));
        let mut own: Vec<(String, String)> = own.collect();
        // The runtime sets these for its own requests, and must not replace them in the client's.
        for name in ["accept", "content-type", "mcp-protocol-version"] {
            own.extend(headers.get(name).and_then(|value| Some((name.to_owned(), value.to_str().ok()?.to_owned()))));
        }

        let target = self.origins.redirected(&url);
        let last_exchange = self.recording.last_exchange.clone();
        let credentials = tap_session.credentials.clone();
        let http = HttpTransport::new(self.origins.client.clone(), target, headers, last_exchange, credentials);
        if let Some(stream) = self.streams.for_endpoint(&url) {
            http.join_stream(stream.exchange, url.clone());
        }
        let borrowed = BorrowedLink { ids: self.ids.clone(), listener };
        let (connection, link) = tap_session.lend(LinkTransport::Http(http), borrowed)?;
        link.server.set(Some(Server { generation, ..tap_session.server() }));
        Ok(Upstream { connection, link, headers: own })
    }

    /// Lets a connection send to the A2A peer in the client's name.
    pub fn lend_a2a(
        &self,
        connection: &Connection,
        route: Route,
        responses: Option<ResponseListener>,
    ) -> Result<(), Error> {
        A2aState::borrow_link(
            connection,
            BorrowedA2aLink {
                link: self.session()?.link,
                last_exchange: self.recording.last_exchange.clone(),
                client: self.origins.client_for(&route.interface.url),
                headers: route.headers,
                negotiated: Negotiated::new(route.interface, route.is_streamed),
                responses,
            },
        );
        Ok(())
    }

    /// MCP connections that each have one of a request's credentials made invalid.
    pub fn connect_spoiled_mcp(&self, url: &Url, headers: &HeaderMap) -> Option<Vec<Rc<Connection>>> {
        let mut connections = Vec::new();
        for (url, headers) in spoiled_requests(url, headers) {
            connections.push(self.lend_mcp(url, headers, None).ok()?.connection);
        }
        Some(connections)
    }

    /// A2A connections that each have one of a request's credentials made invalid.
    pub fn connect_spoiled_a2a(&self, route: &Route) -> Option<Vec<Rc<Connection>>> {
        let mut connections = Vec::new();
        for (url, headers) in spoiled_requests(&route.interface.url, &route.headers) {
            let connection = self.session().ok()?.connect().ok()?;
            let interface = Interface { url, ..route.interface.clone() };
            self.lend_a2a(&connection, Route { interface, headers, is_streamed: route.is_streamed }, None).ok()?;
            connections.push(connection);
        }
        Some(connections)
    }

    fn session(&self) -> Result<&TapSession, Error> {
        self.recording.session.as_deref().ok_or_else(|| Error::Refused("nothing can be recorded".into()))
    }
}

pub fn is_modern(headers: &HeaderMap) -> bool {
    headers.get("mcp-protocol-version").is_some_and(|version| version.as_bytes() >= MODERN.as_bytes())
}
