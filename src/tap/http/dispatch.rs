//! Chooses who serves a request that has passed the proxy's checks: the guard or the server.

use std::rc::Rc;
use std::sync::Arc;

use tokio::task::spawn_local;

use super::a2a_sends::GuardedA2a;
use super::forward::Forwarder;
use super::guarded::GuardedMcp;
use super::response::Responder;
use crate::net::http::Request;
use crate::protocol::a2a::Op;
use crate::runtime::OwnIds;
use crate::tap::faults::Injection;

pub struct Dispatcher {
    pub forwarder: Rc<Forwarder>,
    pub ids: Arc<OwnIds>,
    /// A plain tap has neither of these.
    pub guarded: Option<(Rc<GuardedMcp>, Rc<GuardedA2a>)>,
}

impl Dispatcher {
    /// `op` is present for an A2A request. Whoever takes the request sets the target of its `injection`.
    pub fn dispatch(&self, request: Request, op: Option<Op>, responder: Responder, injection: Option<Rc<Injection>>) {
        // An operator's requests through a plain tap need the type of the client's ids too.
        if op.is_none() && !self.ids.knows_client() {
            _ = self.ids.observe_client(&request.body);
        }
        let guarded = if request.body.is_empty() { None } else { self.guarded.as_ref() };
        match (guarded, op) {
            (Some((_, a2a)), Some(op)) if a2a.takes(op) => {
                _ = spawn_local(a2a.clone().serve(request, responder, injection));
            }
            (Some((mcp, _)), None) => mcp.clone().dispatch(request, responder, injection),
            _ => _ = spawn_local(self.forwarder.clone().forward(request, responder, injection)),
        }
    }
}
