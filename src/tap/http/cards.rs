//! Points the URLs in an A2A peer's card at the tap, since its clients would otherwise bypass the tap.

use std::rc::Rc;

use http_body_util::{BodyExt, Limited};
use tokio::sync::oneshot;
use tokio::task::spawn_local;

use super::forward::Forwarder;
use super::origins::Origins;
use super::recording::ExchangeRecorder;
use super::response::{Responder, buffered_response};
use crate::journal::Event;
use crate::net::MAX_FRAME_BYTES;
use crate::net::http::Request;
use crate::protocol::a2a::{Card, reachable, rewrite_urls};

pub struct CardRewriter {
    pub forwarder: Rc<Forwarder>,
    pub origins: Rc<Origins>,
    pub recording: Rc<ExchangeRecorder>,
    pub is_guard: bool,
}

impl CardRewriter {
    /// Forwards a request for a card. The client reached the tap as `host`.
    pub async fn forward(self: Rc<Self>, request: Request, host: String, mut responder: Responder) {
        let from = request.url.clone();
        let (inner, response) = oneshot::channel();
        spawn_local(self.forwarder.clone().forward(request, inner, None));
        let fetched = async {
            let (head, body) = response.await.ok()?.into_parts();
            Some((head, Limited::new(body, MAX_FRAME_BYTES).collect().await.ok()?.to_bytes()))
        };
        let fetched = tokio::select! {
            fetched = fetched => fetched,
            () = responder.closed() => None,
        };
        let Some((head, mut body)) = fetched else { return };
        if let Ok(card) = str::from_utf8(&body) {
            // A tap carries no gRPC, so a client that chose it would bypass the guard.
            let guarded = if self.is_guard { Card::without_grpc(card) } else { None };
            let rewritten = rewrite_urls(guarded.as_deref().unwrap_or(card), |url| {
                Some(format!("http://{host}{}", self.origins.path_for(&reachable(from.join(url).ok()?, &from))?))
            });
            if rewritten != card {
                self.recording.record_frame(rewritten.as_bytes(), |frame| Event::Tell(frame));
                body = rewritten.into();
            }
        }
        _ = responder.send(buffered_response(head.status.as_u16(), head.headers, body));
    }
}
