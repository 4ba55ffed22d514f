//! The value of a peer's `session_header`, by which a cloud sends requests to the instance that has their task.
//!
//! Every value comes from what the recordings hold, so a later process arrives at the same one.

use std::cell::RefCell;
use std::collections::HashMap;

use reqwest::header::{HeaderName, HeaderValue};
use serde_json::{Value, json};

use crate::config::Address;
use crate::engine::{Call, CallId, Digest};
use crate::journal;
use crate::protocol::a2a::message;
use crate::runtime::recording::recorder::Recorder;
use crate::secrets::redact;
use crate::session::{Field, Selection, Session, request_heads};

/// How many calls' values are cached. Other values are derived again.
const MAX_CACHED: usize = 1_024;

pub struct SessionHeader {
    pub header: HeaderName,
    /// The value for requests that belong to no send: a card, or any request to an MCP server.
    pub shared: HeaderValue,
    cache: RefCell<HashMap<CallId, HeaderValue>>,
}

impl SessionHeader {
    /// `None` for a peer with no `session_header`.
    pub fn new(recorder: &Recorder, address: &Address) -> Option<SessionHeader> {
        let header = address.access.cloud.session_header.clone()?;
        let shared = derive(address.identity, recorder.session().id());
        Some(SessionHeader { header, shared, cache: RefCell::default() })
    }

    /// The value for a send, and for every request that is made on its behalf.
    pub fn value_for(&self, recorder: &Recorder, id: CallId) -> Result<HeaderValue, journal::Error> {
        if let Some(known) = self.cache.borrow().get(&id) {
            return Ok(known.clone());
        }
        let session = recorder.session();
        let Some(call) = session.call(id) else { return Ok(self.shared.clone()) };
        let value = match self.used_by(&session, call)? {
            Some(used) => used,
            None => self.choose(recorder, &session, call)?,
        };
        let mut cache = self.cache.borrow_mut();
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        cache.insert(id, value.clone());
        Ok(value)
    }

    fn used_by(&self, session: &Session, call: &Call) -> Result<Option<HeaderValue>, journal::Error> {
        let heads = request_heads(session, call)?;
        let mut values = heads.iter().filter_map(|head| head.headers.get(self.header.as_str()));
        Ok(values.find(|value| redact::is_own_session(value)).and_then(|value| value.parse().ok()))
    }

    /// A message goes where its task or its context began, which the A2A peer may have named itself.
    fn choose(&self, recorder: &Recorder, session: &Session, call: &Call) -> Result<HeaderValue, journal::Error> {
        let sent = message_of(session, call)?;
        let own = call.key.as_ref().map_or(call.id.to_string(), |key| message::own_context(call.id, key));
        let context = message::context(&sent).unwrap_or(&own);
        let fresh = derive(call.target.identity, context);
        if context == own && message::task(&sent).is_none() {
            return Ok(fresh);
        }
        if let Some(found) = self.find(session, call.target.identity, &sent)? {
            return Ok(found);
        }
        // A recording that cannot be read is as good as one that was pruned.
        let peer = &*call.target.peer;
        let selection = Selection::ByTerms(&|terms| terms.has(Field::Peer, peer));
        let listings = recorder.store.select(selection, drop).unwrap_or_default().into_iter().rev();
        let mut others = listings.filter(|listing| listing.path != session.path());
        let found = others
            .find_map(|listing| self.find(&Session::load(&listing.path).ok()?, call.target.identity, &sent).ok()?);
        Ok(found.unwrap_or(fresh))
    }

    /// The value of the latest send with this message's task, or with its context if the message names no task.
    fn find(&self, session: &Session, peer: Digest, sent: &Value) -> Result<Option<HeaderValue>, journal::Error> {
        let task = message::task(sent);
        let context = message::context(sent);
        let is_send = |call: &&Call| call.target.identity == peer && call.is_send();
        for call in session.calls().iter().rev().filter(is_send) {
            let is_related = match &task {
                Some(task) => call.tasks().iter().any(|known| known.id == *task),
                None => {
                    let answer = session.payloads().answer(call)?.map(|answer| answer.value()).unwrap_or_default();
                    [answer, message_of(session, call)?].iter().any(|holder| message::context(holder) == context)
                }
            };
            if is_related && let Some(used) = self.used_by(session, call)? {
                return Ok(Some(used));
            }
        }
        Ok(None)
    }
}

fn message_of(session: &Session, call: &Call) -> Result<Value, journal::Error> {
    Ok(serde_json::from_str(&session.payloads().arguments(call)?.0).unwrap_or_default())
}

fn derive(peer: Digest, seed: &str) -> HeaderValue {
    let id = uuid::Builder::from_random_bytes(crate::util::json::digest(&json!([peer, seed])).0).into_uuid();
    format!("{}{id}", redact::OWN_SESSION).parse().expect("a UUID can go in a header")
}
