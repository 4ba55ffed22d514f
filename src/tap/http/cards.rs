//! Points the URLs in an agent's card at the tap, or its clients would go round it.

use std::rc::Rc;

use http_body_util::{BodyExt, Limited};
use hyper::{Response, StatusCode, Uri};
use tokio::sync::oneshot;
use tokio::task::spawn_local;
use url::{Position, Url};

use super::a2a_sends::{self, Route};
use super::{Body, Proxy, Responder, buffered_response, json_response};
use crate::config::{Address, Endpoint, Target};
use crate::journal::Event;
use crate::net::MAX_FRAME_BYTES;
use crate::net::http::{Client, Request};
use crate::protocol::a2a::{Card, reachable, rewrite_urls};
use crate::protocol::mcp::Id;
use crate::runtime::{is_same_origin, may_carry_credential};
use crate::tap::{reply, warn};

/// Below this path, each origin that a card has named has a number.
const CARD_ORIGIN_PREFIX: &str = "/.indoubt/";
const MAX_CARD_ORIGINS: usize = 16;

impl Proxy {
    /// Forwards a request for a card. The client reached the tap as `host`.
    pub(super) async fn forward_card(self: Rc<Proxy>, request: Request, host: String, mut responder: Responder) {
        let (from, (inner, response)) = (request.url.clone(), oneshot::channel());
        spawn_local(self.clone().forward(request, inner, None));
        let fetched = async {
            let (head, body) = response.await.ok()?.into_parts();
            Some((head, Limited::new(body, MAX_FRAME_BYTES).collect().await.ok()?.to_bytes()))
        };
        let Some((head, mut body)) = (tokio::select! {
            fetched = fetched => fetched,
            () = responder.closed() => None,
        }) else {
            return;
        };
        if let Ok(card) = str::from_utf8(&body) {
            // A tap carries no gRPC, so a client that chose it would go round the guard.
            let guarded = self.guard.as_ref().and_then(|_| Card::without_grpc(card));
            let rewritten = rewrite_urls(guarded.as_deref().unwrap_or(card), |url| {
                Some(format!("http://{host}{}", self.path_for(&reachable(from.join(url).ok()?, &from))?))
            });
            if rewritten != card {
                self.record(|recorder, link| {
                    recorder.record_frame(link, rewritten.as_bytes(), |frame| Event::Tell(frame))
                });
                body = rewritten.into();
            }
        }
        _ = responder.send(buffered_response(head.status.as_u16(), head.headers, body));
    }

    /// The path at which the tap stands for a URL.
    fn path_for(&self, url: &Url) -> Option<String> {
        let rest = &url[Position::BeforePath..];
        if is_same_origin(url, &self.to) && (url.path() != "/" || self.to.path() == "/") {
            return Some(rest.to_owned());
        }
        let mut detours = self.card_origins.borrow_mut();
        let known = detours.iter().position(|(origin, _)| origin.origin() == url.origin());
        if known.is_none() && detours.len() < MAX_CARD_ORIGINS && matches!(url.scheme(), "http" | "https") {
            let is_named = self.is_allowed(url);
            detours.push((url.clone(), Client::new(url, &self.client.network().for_origin(is_named)).ok()?));
            if !is_named {
                warn(&self.advice_about(url));
            }
        }
        let number = detours.iter().position(|(origin, _)| origin.origin() == url.origin())?;
        Some(format!("{CARD_ORIGIN_PREFIX}{number}{rest}"))
    }

    /// Credentials go only to an origin that the user named: the tap's own, or that of its peer's `url` or `card`.
    fn is_allowed(&self, url: &Url) -> bool {
        is_same_origin(url, &self.to) || self.named_urls().iter().any(|named| is_same_origin(url, named))
    }

    /// The `url` and the `card` of the tap's peer in the user's own config, or in a project's file that the user trusts.
    fn named_urls(&self) -> Vec<Url> {
        let (Ok(config), Some(name)) = (self.setup.source.load(), &self.setup.options.name) else { return Vec::new() };
        let Some(peer) = config.find_trusted(name) else { return Vec::new() };
        let (url, card) = match (peer.address(), &peer.target) {
            (Ok(Address { endpoint: Endpoint::Http { url, .. }, agent, .. }), _) => (Some(url), agent.card),
            // The variables of the peer's own credentials need not be set for a tap.
            (_, Target::Url { url, .. }) => (Url::parse(url).ok(), peer.agent.card.clone()),
            (_, Target::Command { .. }) => return Vec::new(),
        };
        url.into_iter().chain(card.and_then(|card| Url::parse(&card).ok())).collect()
    }

    fn advice_about(&self, url: &Url) -> String {
        format!(
            "The agent's card sends requests to {origin}, and the tap passes no credentials to an origin that only a \
             card names. If you trust it, give the tap the --name of a peer in your config that has `protocol = \"a2a\"` \
             and `url = \"{origin}\"`.",
            origin = url.origin().ascii_serialization()
        )
    }

    /// The refusal of a request that would take a credential to an origin that the user has not allowed.
    pub(super) fn refuse_origin(&self, request: &Request) -> Option<Response<Body>> {
        if self.is_allowed(&request.url) {
            return None;
        }
        let asking = a2a_sends::parse_request(request);
        let url = asking.as_ref().map_or(request.url.clone(), |asking| Route::of(asking, request).endpoint());
        let detours = self.card_origins.borrow();
        let from_card = detours.iter().map(|(named, _)| named).find(|named| named.origin() == url.origin());
        if !may_carry_credential(&url, &request.headers, from_card) {
            return None;
        }
        let id = asking.and_then(|asking| asking.id).map_or_else(Id::null, Id::of);
        let refusal = reply::error(&id, -32600, &format!("This request was not sent. {}", self.advice_about(&url)));
        self.record(|recorder, link| recorder.record_frame(link, refusal.as_bytes(), |frame| Event::Tell(frame)));
        Some(json_response(StatusCode::FORBIDDEN, refusal))
    }

    /// Where a request goes, if its path stands for another origin that the card has named.
    pub(super) fn card_origin_url(&self, uri: &Uri) -> Option<Url> {
        let rest = uri.path().strip_prefix(CARD_ORIGIN_PREFIX)?;
        let (number, path) = rest.split_once('/').unwrap_or((rest, ""));
        let mut url = self.card_origins.borrow().get(number.parse::<usize>().ok()?)?.0.clone();
        url.set_path(&format!("/{path}"));
        url.set_query(uri.query());
        Some(url)
    }

    pub(super) fn client_for(&self, url: &Url) -> Client {
        let detours = self.card_origins.borrow();
        detours.iter().find(|(origin, _)| origin.origin() == url.origin()).map_or(&self.client, |(_, it)| it).clone()
    }
}
