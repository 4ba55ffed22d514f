//! A tap as an HTTP reverse proxy.
//!
//! `proxy` receives each request and dispatches it: `forward` passes it on, `guarded` and `a2a_sends`
//! give it to the guard, `cards` rewrites an A2A card, and `faults` injects a fault.

mod a2a_sends;
mod callers;
mod cards;
mod control;
mod faults;
mod forward;
mod guarded;
mod intercept;
mod invalid_credential;
mod legacy_sse;
mod links;
mod origins;
mod proxy;
mod recording;
mod require_user;
mod response;
mod route;
mod sse_rewriter;
mod suspect_sessions;

use std::cell::RefCell;
use std::io::Write;
use std::rc::Rc;

use anyhow::{Result, anyhow};

use super::faults::{Injector, Transport};
use super::guard::Guard;
use super::session::{TapSession, new_tag};
use super::setup::{Options, Setup};
use super::warnings::warn;
use crate::config::peer::hosts;
use crate::config::{ConfigLoader, Endpoint, Target};
use crate::journal::{Close, Event};
use crate::net::http::Client;
use crate::net::origin_check::Allowlist;
use crate::net::server;
use crate::runtime::{self, CallerHasher};
use crate::secrets::redact;
use callers::Clients;
use legacy_sse::LegacyStreams;
use links::LinkLender;
use origins::Origins;
use proxy::Proxy;
use recording::ExchangeRecorder;
use suspect_sessions::SuspectSessions;

/// Serves until it is interrupted.
pub fn serve_http(source: ConfigLoader, options: Options, listen: &str, to: String, allowed: Allowlist) -> Result<()> {
    let listen = hosts::parse_listen_address(listen).map_err(|problem| anyhow!(problem))?;
    super::faults::check(&options.faults, Transport::Http)?;
    let setup = Rc::new(Setup::new(source, options, Target::url(to))?);
    let address = setup.peer.borrow().address()?;
    let Endpoint::Http { url: to, .. } = address.endpoint.clone() else { unreachable!("the target is a URL") };
    let client = Client::new(&to, &address.access.network).map_err(|problem| anyhow!(problem))?;
    runtime::run(async {
        let interruption = runtime::wait_for_interrupt();
        let (listener, bound) = server::bind(listen).await.map_err(|problem| anyhow!(problem))?;
        let tap_session = TapSession::open(&setup, address);
        let guard = setup.options.is_guard.then(|| Guard::new(&setup, tap_session.clone()));
        let faults = Injector::new(tap_session.as_deref(), &setup.options.faults, Transport::Http);
        // A path may hold a credential, and the proxy adds it to a request for `/`.
        let path = if redact::url(&to).contains(to.path()) { to.path() } else { "/" };
        _ = writeln!(std::io::stderr(), "listening on http://{bound}{path}");
        if !bound.ip().is_loopback() {
            warn("This address is not loopback, so anyone who can reach it can reach the server through it.");
        }
        let tag = new_tag();
        let recording = Rc::new(ExchangeRecorder::new(tap_session.clone()));
        let origins = Rc::new(Origins::new(setup.clone(), to, client));
        let streams = Rc::new(LegacyStreams::default());
        let links = Rc::new(LinkLender {
            recording: recording.clone(),
            origins: origins.clone(),
            streams: streams.clone(),
            tag: tag.clone(),
        });
        let proxy = Rc::new(Proxy {
            setup: setup.clone(),
            bound: bound.ip(),
            allowed,
            tag,
            session: tap_session,
            guard,
            faults,
            recording,
            origins,
            streams,
            links,
            open: RefCell::default(),
            hasher: CallerHasher::new(&setup.source.home),
            clients: Clients::default(),
            suspect_sessions: SuspectSessions::default(),
        });
        if let Some(tap_session) = &proxy.session {
            tap_session.live.tap.replace(Some(proxy.clone()));
        }

        let serving = proxy.clone();
        server::accept(listener, interruption, move |request| serving.clone().respond(request)).await;
        if let Some(guard) = &proxy.guard {
            guard.requests.abandon_all();
        }
        proxy.faults.close();
        if let Some(tap_session) = &proxy.session {
            _ = tap_session
                .recorder
                .record(Event::Close(Close { link: tap_session.link, reason: "the tap was stopped".into() }));
            tap_session.close().await;
        }
        Ok(())
    })?
}
