//! Where a proxy's requests go: the server's origin, and the other origins that its A2A card has named.

use std::cell::RefCell;
use std::rc::Rc;

use hyper::Uri;
use url::{Position, Url};

use super::route::{Route, parse_a2a};
use crate::config::{Address, Endpoint, Target};
use crate::net::http::{Client, Request};
use crate::protocol::jsonrpc::Message;
use crate::protocol::mcp::Id;
use crate::runtime::{is_same_origin, may_carry_credential};
use crate::secrets::Secrets;
use crate::tap::reply;
use crate::tap::setup::Setup;
use crate::tap::warnings::warn;

/// Below this path, each origin that a card has named has a number.
const CARD_ORIGIN_PREFIX: &str = "/.indoubt/";
const MAX_CARD_ORIGINS: usize = 16;

pub struct Origins {
    setup: Rc<Setup>,
    /// The URL that the tap was given, and the HTTP client for its origin.
    pub to: Url,
    pub client: Client,
    /// The credentials that the tap was given with that URL. Its client must not learn them from an error.
    pub secrets: Secrets,
    card_origins: RefCell<Vec<(Url, Client)>>,
    /// The latest redirect of an MCP request. The client follows it, and a guard's own requests must not meet it.
    redirect: RefCell<Option<(Url, Url)>>,
}

impl Origins {
    pub fn new(setup: Rc<Setup>, to: Url, secrets: Secrets, client: Client) -> Origins {
        Origins { setup, to, client, secrets, card_origins: RefCell::default(), redirect: RefCell::default() }
    }

    /// Where a request for a path on the tap goes.
    pub fn resolve(&self, uri: &Uri) -> Url {
        self.card_origin_url(uri).unwrap_or_else(|| self.upstream_url(uri))
    }

    /// The same path on the server's origin. `/` stands for the URL that the tap was given.
    pub fn upstream_url(&self, uri: &Uri) -> Url {
        let mut url = self.to.clone();
        if uri.path() != "/" {
            url.set_path(uri.path());
        }
        if uri.query().is_some() || url.path() != self.to.path() {
            url.set_query(uri.query());
        }
        url
    }

    /// Where a request goes, if its path stands for another origin that the card has named.
    fn card_origin_url(&self, uri: &Uri) -> Option<Url> {
        let rest = uri.path().strip_prefix(CARD_ORIGIN_PREFIX)?;
        let (number, path) = rest.split_once('/').unwrap_or((rest, ""));
        let mut url = self.card_origins.borrow().get(number.parse::<usize>().ok()?)?.0.clone();
        url.set_path(&format!("/{path}"));
        url.set_query(uri.query());
        Some(url)
    }

    pub fn client_for(&self, url: &Url) -> Client {
        let card_origins = self.card_origins.borrow();
        let named = card_origins.iter().find(|(origin, _)| origin.origin() == url.origin());
        named.map_or(&self.client, |(_, client)| client).clone()
    }

    pub fn remember_redirect(&self, from: Url, to: Url) {
        self.redirect.replace(Some((from, to)));
    }

    pub fn redirected(&self, url: &Url) -> Url {
        self.redirect.borrow().as_ref().filter(|(from, _)| from == url).map_or(url, |(_, to)| to).clone()
    }

    /// Whether a request is for something else on the server's origin, such as a login.
    pub fn is_unrelated(&self, request: &Request) -> bool {
        let has_no_method = |body: &str| Message::parse(body).iter().all(|message| message.method.is_none());
        request.url.path().trim_end_matches('/') != self.to.path().trim_end_matches('/')
            && str::from_utf8(&request.body).is_ok_and(has_no_method)
            && memchr::memmem::find(&request.body, br#""jsonrpc""#).is_none()
            && parse_a2a(request).is_none()
    }

    /// The path on the tap that stands for a URL in a card.
    pub fn path_for(&self, url: &Url) -> Option<String> {
        let rest = &url[Position::BeforePath..];
        if is_same_origin(url, &self.to) && (url.path() != "/" || self.to.path() == "/") {
            return Some(rest.to_owned());
        }
        let mut card_origins = self.card_origins.borrow_mut();
        let known = card_origins.iter().position(|(origin, _)| origin.origin() == url.origin());
        if known.is_none() && card_origins.len() < MAX_CARD_ORIGINS && matches!(url.scheme(), "http" | "https") {
            let is_named = self.is_allowed(url);
            card_origins.push((url.clone(), Client::new(url, &self.client.network().for_origin(is_named)).ok()?));
            if !is_named {
                warn(&self.advice_about(url));
            }
        }
        let number = card_origins.iter().position(|(origin, _)| origin.origin() == url.origin())?;
        Some(format!("{CARD_ORIGIN_PREFIX}{number}{rest}"))
    }

    /// Credentials go only to an origin that the user named: the tap's own, or that of its peer's `url` or `card`.
    fn is_allowed(&self, url: &Url) -> bool {
        is_same_origin(url, &self.to) || self.named_urls().iter().any(|named| is_same_origin(url, named))
    }

    /// The `url` and the `card` of the tap's peer in the user's own config, or in a project's file that the user trusts.
    fn named_urls(&self) -> Vec<Url> {
        let (Ok(config), Some(name)) = (self.setup.loader.load(), &self.setup.options.name) else { return Vec::new() };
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
    pub fn refusal(&self, request: &Request) -> Option<String> {
        if self.is_allowed(&request.url) {
            return None;
        }
        let parsed = parse_a2a(request);
        let url = parsed.as_ref().map_or(request.url.clone(), |parsed| Route::of(parsed, request).endpoint());
        let card_origins = self.card_origins.borrow();
        let from_card = card_origins.iter().map(|(named, _)| named).find(|named| named.origin() == url.origin());
        if !may_carry_credential(&url, &request.headers, from_card) {
            return None;
        }
        let id = parsed.and_then(|parsed| parsed.id).map_or_else(Id::null, Id::of);
        Some(reply::error(&id, -32600, &format!("This request was not sent. {}", self.advice_about(&url))))
    }
}
