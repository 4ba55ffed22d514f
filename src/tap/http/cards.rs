//! Points the URLs in an agent's card at the tap, or its clients would go round it.

use std::rc::Rc;

use http_body_util::{BodyExt, Limited};
use hyper::Uri;
use tokio::sync::oneshot;
use tokio::task::spawn_local;
use url::{Position, Url};

use super::{Proxy, Responder, relabelled};
use crate::a2a::{reachable, rewrite_urls};
use crate::host::is_same_origin;
use crate::journal::Event;
use crate::tap::warn;
use crate::transport::MAX_FRAME_BYTES;
use crate::transport::http::{Client, Request};

/// Below this path, each origin that a card has named has a number.
const DETOUR: &str = "/.indoubt/";
const MAX_DETOURS: usize = 16;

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
            let rewritten = rewrite_urls(card, |url| {
                Some(format!("http://{host}{}", self.path_for(&reachable(from.join(url).ok()?, &from))?))
            });
            if rewritten != card {
                self.record(|recorder, link| {
                    recorder.record_frame(link, rewritten.as_bytes(), |frame| Event::Tell(frame))
                });
                body = rewritten.into();
            }
        }
        _ = responder.send(relabelled(head.status.as_u16(), head.headers, body));
    }

    /// The path at which the tap stands for a URL.
    fn path_for(&self, url: &Url) -> Option<String> {
        let rest = &url[Position::BeforePath..];
        if is_same_origin(url, &self.to) && (url.path() != "/" || self.to.path() == "/") {
            return Some(rest.to_owned());
        }
        let mut detours = self.detours.borrow_mut();
        let known = detours.iter().position(|(origin, _)| origin.origin() == url.origin());
        if known.is_none() && detours.len() < MAX_DETOURS && matches!(url.scheme(), "http" | "https") {
            let is_named = is_same_origin(url, &self.to);
            detours.push((url.clone(), Client::new(url, &self.client.network().towards(is_named)).ok()?));
            if !is_named {
                let origin = url.origin().ascii_serialization();
                warn(&format!("The agent's card names {origin}. Requests go there, with their credentials."));
            }
        }
        let number = detours.iter().position(|(origin, _)| origin.origin() == url.origin())?;
        Some(format!("{DETOUR}{number}{rest}"))
    }

    /// Where a request goes, if its path stands for another origin that the card has named.
    pub(super) fn detour(&self, uri: &Uri) -> Option<Url> {
        let rest = uri.path().strip_prefix(DETOUR)?;
        let (number, path) = rest.split_once('/').unwrap_or((rest, ""));
        let mut url = self.detours.borrow().get(number.parse::<usize>().ok()?)?.0.clone();
        url.set_path(&format!("/{path}"));
        url.set_query(uri.query());
        Some(url)
    }

    pub(super) fn client_for(&self, url: &Url) -> Client {
        let detours = self.detours.borrow();
        detours.iter().find(|(origin, _)| origin.origin() == url.origin()).map_or(&self.client, |(_, it)| it).clone()
    }
}
