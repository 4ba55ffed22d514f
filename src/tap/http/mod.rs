//! A tap as an HTTP reverse proxy.
//!
//! | Type | Job |
//! | --- | --- |
//! | [`Listener`], [`InProcessProxy`] | Receive each request, on a port or from a bridge. |
//! | [`LoginProxy`] | Passes on a client's own OAuth login. |
//! | [`Proxy`] | Refuses what must not pass. |
//! | [`HttpFaults`] | Injects a fault into a request that a rule matches. |
//! | [`CardRewriter`] | Points an A2A card at the tap. |
//! | [`Dispatcher`] | Gives any other request to the guard or to the server. |
//! | [`GuardedMcp`], [`GuardedA2a`] | Serve the requests that the guard may answer. |
//! | [`server_response::ServerResponse`] | Follows the response to a guarded request, so that the client can get it. |
//! | [`Forwarder`] | Passes an exchange on, and records it. |
//! | [`ReusePolicy`] | Says which connections a forwarded request may use. |
//! | [`ProxyControl`] | Carries out the operator's actions. |

mod a2a_sends;
mod call_exchange;
mod callers;
mod cards;
mod control;
mod dispatch;
mod faults;
mod forward;
mod guarded;
mod in_process;
mod intercept;
mod invalid_credential;
mod legacy_sse;
mod links;
mod listener;
mod login;
mod origins;
mod own_messages;
mod proxy;
mod recording;
mod require_user;
mod response;
mod reuse;
mod route;
mod server_response;
mod sse_rewriter;
mod suspect_sessions;

use std::io::Write;
use std::rc::Rc;
use std::sync::Arc;

use super::error::StartError;
use super::faults::{Injector, Transport};
use super::guard::Guard;
use super::session::TapSession;
use super::setup::{Options, Setup};
use super::warnings::warn;
use crate::config::peer::hosts;
use crate::config::{ConfigLoader, Endpoint, UrlSource};
use crate::journal::{Close, Event};
use crate::net::http::Client;
use crate::net::origin_check::Allowlist;
use crate::net::server;
use crate::runtime::{self, CallerHasher, OwnIds};
use crate::secrets::redact;
use a2a_sends::GuardedA2a;
use callers::Clients;
use cards::CardRewriter;
use control::ProxyControl;
use dispatch::Dispatcher;
use faults::HttpFaults;
use forward::Forwarder;
use guarded::GuardedMcp;
pub use in_process::InProcessProxy;
use legacy_sse::LegacyStreams;
use links::LinkLender;
use listener::Listener;
use login::LoginProxy;
use origins::Origins;
use own_messages::OwnMessages;
use proxy::Proxy;
use recording::ExchangeRecorder;
pub use response::TapResponse;
use reuse::ReusePolicy;
use suspect_sessions::SuspectSessions;

/// Serves until it is interrupted.
pub fn serve_http(
    loader: ConfigLoader,
    options: Options,
    listen: &str,
    to: &UrlSource,
    allowed: Allowlist,
) -> Result<(), StartError> {
    let listen = hosts::parse_listen_address(listen)?;
    super::faults::check(&options.faults, Transport::Http)?;
    let setup = Rc::new(Setup::listening(loader, options, to)?);
    let address = setup.peer.borrow().address()?;
    let Endpoint::Http { url: to, .. } = address.endpoint.clone() else { unreachable!("the target is a URL") };
    let client = Client::new(&to, &address.access.network).map_err(|error| StartError::Network(error.into()))?;
    runtime::run(async {
        let interruption = runtime::wait_for_interrupt();
        let (listener, bound) = server::bind(listen).await.map_err(|error| StartError::Network(error.into()))?;
        let secrets = address.secrets.clone();
        let tap_session = TapSession::open(&setup, address);
        let guard = setup.options.is_guard.then(|| Guard::new(&setup, tap_session.clone()));
        let faults = Injector::new(tap_session.as_deref(), &setup.options.faults, Transport::Http);
        // A path may hold a credential, and the proxy adds it to a request for `/`.
        let path = if secrets.mask_credentials(&redact::url(&to)).contains(to.path()) { to.path() } else { "/" };
        _ = writeln!(std::io::stderr(), "listening on http://{bound}{path}");
        if !bound.ip().is_loopback() {
            warn("This address is not loopback, so anyone who can reach it can reach the server through it.");
        }
        let origins = Rc::new(Origins::new(setup.clone(), to, secrets, client));
        let login = LoginProxy::new(origins.clone(), &setup.loader.home);
        let proxy = assemble(&setup, tap_session.clone(), guard.clone(), faults.clone(), origins);
        let handler = Rc::new(Listener { bound: bound.ip(), allowed, login, proxy });
        server::accept(listener, interruption, move |request| handler.clone().respond(request)).await;
        if let Some(guard) = &guard {
            guard.requests.abandon_all();
        }
        faults.close();
        if let Some(tap_session) = &tap_session {
            _ = tap_session
                .recorder
                .record(Event::Close(Close { link: tap_session.link, reason: "the tap was stopped".into() }));
            tap_session.close().await;
        }
        Ok(())
    })?
}

/// Builds the parts of a proxy, and registers the part that takes the operator's actions with the session.
fn assemble(
    setup: &Rc<Setup>,
    session: Option<Rc<TapSession>>,
    guard: Option<Rc<Guard>>,
    injector: Arc<Injector>,
    origins: Rc<Origins>,
) -> Proxy {
    let ids = OwnIds::new();
    let is_guard = guard.is_some();
    let streams = Rc::new(LegacyStreams::default());
    let recording = Rc::new(ExchangeRecorder::new(session.clone(), origins.clone()));
    let hasher = CallerHasher::new(&setup.loader.home);
    let clients = Rc::new(Clients::new(hasher, ids.prefix.clone(), origins.clone(), streams.clone(), session.clone()));
    let links = Rc::new(LinkLender {
        recording: recording.clone(),
        origins: origins.clone(),
        streams: streams.clone(),
        ids: ids.clone(),
    });
    let own_messages = OwnMessages { ids: ids.clone(), guard: guard.clone() };
    let reuse = ReusePolicy::new(setup.clone(), recording.credentials().is_some());
    let forwarder = Rc::new(Forwarder::new(
        recording.clone(),
        origins.clone(),
        streams.clone(),
        clients.clone(),
        own_messages,
        reuse,
    ));

    if let Some(session) = &session {
        session.live.tap.replace(Some(Rc::new(ProxyControl {
            session: session.clone(),
            clients: clients.clone(),
            links: links.clone(),
            forwarder: forwarder.clone(),
            origins: origins.clone(),
            streams: streams.clone(),
            faults: injector.clone(),
        })));
    }
    let guarded = guard.map(|guard| {
        let a2a = GuardedA2a { guard: guard.clone(), session, links: links.clone(), clients: clients.clone() };
        let mcp = GuardedMcp {
            guard,
            ids: ids.clone(),
            forwarder: forwarder.clone(),
            links,
            clients: clients.clone(),
            recording: recording.clone(),
            origins: origins.clone(),
            streams: streams.clone(),
            suspect_sessions: SuspectSessions::default(),
        };
        (Rc::new(mcp), Rc::new(a2a))
    });
    let dispatcher = Rc::new(Dispatcher { forwarder: forwarder.clone(), ids, guarded });
    let cards = Rc::new(CardRewriter {
        forwarder: forwarder.clone(),
        origins: origins.clone(),
        recording: recording.clone(),
        is_guard,
    });
    let faults = Rc::new(HttpFaults {
        injector,
        dispatcher: dispatcher.clone(),
        forwarder,
        clients: clients.clone(),
        recording: recording.clone(),
        is_guard,
    });
    Proxy { setup: setup.clone(), recording, origins, streams, clients, faults, cards, dispatcher }
}
