//! Recognizes A2A requests, and remembers how each one reaches its peer.

use hyper::header::HeaderMap;
use url::Url;

use crate::net::http::Request;
use crate::protocol::a2a::{self, Interface, Op, ParsedRequest};

/// How a send went to its A2A peer.
#[derive(Clone)]
pub struct Route {
    pub interface: Interface,
    pub headers: HeaderMap,
    pub is_streamed: bool,
}

impl Route {
    pub fn of(parsed: &ParsedRequest<'_>, request: &Request) -> Route {
        let interface = Interface::of(parsed, &request.url);
        Route { interface, headers: request.headers.clone(), is_streamed: parsed.op == Op::Stream }
    }

    /// The URL of its interface, with the tenant that JSON-RPC has in the body.
    pub fn endpoint(&self) -> Url {
        let mut url = self.interface.url.clone();
        if let Some(tenant) = &self.interface.tenant {
            url.query_pairs_mut().append_pair("", tenant);
        }
        url
    }
}

/// Parses a request as an A2A request, if it is one.
pub fn parse_a2a(request: &Request) -> Option<ParsedRequest<'_>> {
    if request.headers.contains_key("mcp-protocol-version") {
        return None;
    }
    let version = request.headers.get(a2a::VERSION_HEADER).and_then(|version| version.to_str().ok());
    let body = str::from_utf8(&request.body).unwrap_or_default();
    ParsedRequest::new(request.method.as_str(), request.url.path(), version, body)
}
