//! Decides which connections a forwarded request may use, from what the tap knows of its method and its tool.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use hyper::Method;
use serde::Deserialize;

use super::callers::Purpose;
use super::route::parse_a2a;
use crate::engine::Claims;
use crate::net::http::{Request, ResponsePart, Reuse};
use crate::net::{Segment, sse};
use crate::protocol::jsonrpc::Message;
use crate::protocol::mcp::{self, Catalog};
use crate::runtime::exchange::reuse_for_method;
use crate::tap::setup::Setup;

/// How many tools are remembered, and how long a name may be. Any other tool is judged as if it were not listed.
const MAX_TOOLS: usize = 10_000;
const MAX_NAME_BYTES: usize = 256;

/// What a request is, as far as the forwarder has to know.
pub struct RequestKind {
    pub purpose: Purpose,
    pub reuse: Reuse,
    pub lists_tools: bool,
}

pub struct ReusePolicy {
    setup: Rc<Setup>,
    is_bridge: bool,
    tools: RefCell<HashMap<String, Reuse>>,
}

#[derive(Deserialize)]
struct Named<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
}

impl ReusePolicy {
    pub fn new(setup: Rc<Setup>, is_bridge: bool) -> ReusePolicy {
        ReusePolicy { setup, is_bridge, tools: RefCell::default() }
    }

    pub fn classify(&self, request: &Request) -> RequestKind {
        let other = |reuse| RequestKind { purpose: Purpose::Other, reuse, lists_tools: false };
        if request.method == Method::GET {
            return other(Reuse::Repeatable);
        }
        if let Some(parsed) = parse_a2a(request) {
            let purpose = if parsed.op.is_send() { Purpose::Work } else { Purpose::Other };
            return RequestKind { purpose, ..other(Reuse::Exclusive) };
        }
        let messages = Message::parse(str::from_utf8(&request.body).unwrap_or_default());
        let [Message { method: Some(method), params, .. }] = &messages[..] else { return other(Reuse::Exclusive) };
        if method != mcp::CALL_TOOL {
            return RequestKind { lists_tools: method == mcp::LIST_TOOLS, ..other(reuse_for_method(method)) };
        }
        let tool = params.and_then(|params| serde_json::from_str::<Named<'_>>(params.get()).ok());
        RequestKind { purpose: Purpose::Work, ..other(tool.map_or(Reuse::Exclusive, |tool| self.for_tool(&tool.name))) }
    }

    /// Learns the tools' annotations from a part of the response to `tools/list`.
    pub fn learn_tools(&self, part: &ResponsePart) {
        let texts = match part {
            ResponsePart::Body(Segment::Whole(body)) => vec![String::from_utf8_lossy(body).into_owned()],
            ResponsePart::Event(Segment::Whole(event)) => sse::data(&String::from_utf8_lossy(event)),
            _ => return,
        };
        for page in texts.iter().flat_map(|text| Message::parse(text)).filter_map(|message| message.result) {
            for tool in Catalog::parse_tools(page) {
                self.decide(tool.name(), tool.claims());
            }
        }
    }

    fn for_tool(&self, name: &str) -> Reuse {
        // A guard forwards only reads.
        if self.setup.options.is_guard {
            return Reuse::Shared;
        }
        let known = self.tools.borrow().get(name).copied();
        known.unwrap_or_else(|| self.decide(name, Claims::default()))
    }

    /// A client on HTTP would reuse its own connection to the server, so its tap does that in a burst unless the tool
    /// is declared to write. A bridge replaces a stdio server, and treats every tool as a write unless it is known to read.
    fn decide(&self, name: &str, claims: Claims) -> Reuse {
        let rules = self.setup.rules(name).rules;
        let is_declared = claims.writes || rules.contract.is_some();
        let reuse = if !rules.is_write(claims) {
            Reuse::Shared
        } else if is_declared || self.is_bridge {
            Reuse::Exclusive
        } else {
            Reuse::Burst
        };
        let mut tools = self.tools.borrow_mut();
        if name.len() <= MAX_NAME_BYTES && (tools.len() < MAX_TOOLS || tools.contains_key(name)) {
            tools.insert(name.to_owned(), reuse);
        }
        reuse
    }
}
