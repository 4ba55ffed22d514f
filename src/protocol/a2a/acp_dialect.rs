//! Makes A2A's types from ACP's, so that the rest of indoubt can treat ACP as one more dialect.

use serde_json::{Value, json};
use url::Url;

use super::card::items;
use super::request::accept;
use super::{A2aRequest, Card, Dialect, Interface, Op, Outgoing, ParsedRequest};
use crate::config::Binding;
use crate::engine::TaskId;
use crate::journal::Frame;
use crate::protocol::acp::manifest;
use crate::protocol::acp::request::Route;

impl Interface {
    pub fn of_acp(url: Url) -> Interface {
        Interface { url, dialect: Dialect::ACP, tenant: None }
    }
}

impl Card {
    /// A card made from the manifests of the ACP server at `url`.
    pub fn of_manifests(json: &str, url: &str) -> Result<Card, manifest::ManifestError> {
        manifest::card(json, url).map(Card)
    }

    /// The names of the agents, if this card was made from an ACP server's manifests.
    pub fn agents(&self) -> Vec<&str> {
        if self.0["supportedInterfaces"][0]["protocolBinding"] != Binding::Acp.name() {
            return Vec::new();
        }
        items(&self.0["agents"]).filter_map(|agent| agent["name"].as_str()).collect()
    }
}

impl<'a> ParsedRequest<'a> {
    /// Reads a request of ours to an ACP server.
    pub fn of_acp(frame: &Frame<'_>, text: &'a str) -> Option<ParsedRequest<'a>> {
        let http = frame.http.as_ref()?;
        let route = Route::of(&http.method, &http.url);
        let is_streamed = http.headers.get("accept").is_some_and(|kinds| kinds.contains("text/event-stream"));
        let (op, run) = if frame.call.is_none() {
            (Op::Card, None)
        } else {
            match route {
                Route::Start | Route::Resume(_) => (if is_streamed { Op::Stream } else { Op::Send }, None),
                Route::Get(run) => (Op::Get, Some(run)),
                Route::Cancel(run) => (Op::Cancel, Some(run)),
                Route::Session(_) | Route::Agents(_) => (Op::List, None),
            }
        };
        let task = run.map(|id| TaskId::from(&*percent_encoding::percent_decode_str(id).decode_utf8_lossy()));
        Some(ParsedRequest::from_route(op, Dialect::ACP, task, text, matches!(route, Route::Resume(_))))
    }
}

impl Outgoing {
    pub fn to_acp(interface: &Interface, route: Route<'_>, body: Option<Value>, is_stream: bool) -> Outgoing {
        let (method, url) = route.to_request_line(&interface.url);
        Outgoing::json(method, url, vec![accept(is_stream)], body)
    }
}

impl A2aRequest<'_> {
    /// The request in ACP, if the interface is ACP and has a route for the request. A list becomes a read of the
    /// session that it names.
    pub(super) fn encode_for_acp(&self, interface: &Interface) -> Option<Outgoing> {
        if interface.dialect != Dialect::ACP {
            return None;
        }
        let (route, body) = match self {
            A2aRequest::Get { task, .. } => (Route::Get(task.as_str()), None),
            A2aRequest::Cancel(task) => (Route::Cancel(task.as_str()), Some(json!({}))),
            A2aRequest::List { context: Some(session), .. } => (Route::Session(session), None),
            _ => return None,
        };
        Some(Outgoing::to_acp(interface, route, body, false))
    }
}
