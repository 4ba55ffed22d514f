//! Takes each of the client's messages to the server in a task of its own, and sees that each request is answered.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use hyper::header::HeaderMap;
use regex::Regex;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::exchange::Exchanger;
use super::failure::Failure;
use super::message::{ClientMessage, INITIALIZED, readable};
use super::open_request::{Author, OpenRequest};
use super::sessions::Sessions;
use crate::protocol::jsonrpc::Message;
use crate::protocol::mcp::resources::Paging;
use crate::protocol::mcp::{self, Id, SessionFate};
use crate::tap::http::InProcessProxy;
use crate::tap::warnings::warn;

/// How many messages may be on their way at once. A further request is refused.
const MAX_OPEN: usize = 1_024;
/// A cancellation or a response lets another request end, so this many more of them are taken.
const MAX_EXTRA_OPEN: usize = 1_024;
/// How long the stream of a cancelled request stays open, since a late answer settles a doubt.
const LATE_ANSWER_GRACE: Duration = Duration::from_secs(600);
/// How long a call waits for a list of tools that the bridge asked for.
const LIST_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Relay {
    pub sessions: Sessions,
    proxy: Rc<InProcessProxy>,
    exchanger: Rc<Exchanger>,
    /// Present while the client speaks the modern protocol, whose notifications do not name their revision.
    modern_revision: RefCell<Option<String>>,
    /// Held while the bridge lists the tools.
    listing: Mutex<()>,
}

impl Relay {
    pub fn new(proxy: Rc<InProcessProxy>, exchanger: Rc<Exchanger>, sessions: Sessions) -> Relay {
        Relay { sessions, proxy, exchanger, modern_revision: RefCell::default(), listing: Mutex::default() }
    }

    pub fn start(self: &Rc<Relay>, line: Bytes) {
        let message = ClientMessage::parse(line);
        if message.method == mcp::INITIALIZE {
            self.modern_revision.take();
        } else if message.revision.is_some() {
            self.modern_revision.replace(message.revision.clone());
        }
        let client = &self.exchanger.client;
        let limit = if message.is_request() { MAX_OPEN } else { MAX_OPEN + MAX_EXTRA_OPEN };
        let has_room = client.open_requests().len() < limit;
        let request = client.open(message.into(), Author::Client);
        let revision = self.modern_revision.borrow().clone();
        let relay = self.clone();
        spawn_local(async move {
            let sent = tokio::select! {
                biased;
                () = request.stopped() => Err(Failure::Abandoned),
                () = std::future::ready(()), if !has_room => Err(Failure::TooManyRequests),
                sent = relay.send(&request, revision) => sent,
            };
            relay.finish(&request, sent.err()).await;
        });
    }

    /// Answers a line that is too long to be sent, under the id that its start shows.
    pub fn refuse_oversized(self: &Rc<Relay>, start: &[u8]) {
        static LEADING_ID: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"^\{[^{\[]*"id"\s*:\s*(-?\d+|"[^"\\]*")"#).expect("the pattern is valid"));
        let text = String::from_utf8_lossy(start);
        let id = LEADING_ID.captures(&text).and_then(|found| serde_json::from_str(found.get(1)?.as_str()).ok());
        let ids = vec![id.map_or_else(Id::null, Id::of)];
        let message = ClientMessage { body: Bytes::copy_from_slice(start), ids, ..ClientMessage::default() };
        let request = self.exchanger.client.open(message.into(), Author::Client);
        let relay = self.clone();
        spawn_local(async move { relay.finish(&request, Some(Failure::RequestTooLarge)).await });
    }

    async fn send(&self, request: &Rc<OpenRequest>, modern_revision: Option<String>) -> Result<(), Failure> {
        let message = &request.message;
        if let Some(id) = &message.cancels {
            return self.cancel(request, id, modern_revision.is_some()).await;
        }
        match (modern_revision, &*message.method) {
            (Some(_), _) if self.sessions.is_sse() => Err(Failure::NotInitialized),
            (Some(revision), _) if message.revision.is_some() || !message.is_request() => {
                self.send_modern(request, &revision).await
            }
            (_, mcp::INITIALIZE) => self.sessions.initialize(request).await,
            (_, INITIALIZED) => self.sessions.initialized(request).await,
            // A response belongs to the session that asked, and the server may need it to end a handshake.
            (_, "") if !message.is_request() => self.send_in_current_session(request).await,
            _ => self.send_legacy(request).await,
        }
    }

    async fn send_in_current_session(&self, request: &Rc<OpenRequest>) -> Result<(), Failure> {
        self.exchanger.post(request, self.sessions.current().as_deref(), HeaderMap::new()).await
    }

    /// Sends a message in a session, and once more in a new one if that is safe.
    async fn send_legacy(&self, request: &Rc<OpenRequest>) -> Result<(), Failure> {
        let mut resends = 0..1;
        loop {
            let session = self.sessions.usable().await?;
            let sent = self.exchanger.post(request, session.as_deref(), HeaderMap::new()).await;
            let (Err(Failure::Status(response)), Some(session)) = (&sent, session.filter(|own| own.can_expire()))
            else {
                return sent;
            };
            let fate = response.session_fate(request.message.ids.first());
            if fate == SessionFate::Alive {
                return sent;
            }
            self.sessions.expire(&session);
            // One answer cannot speak for each request of a batch.
            let is_refused = fate == SessionFate::Refused && request.message.ids.len() <= 1;
            if !is_refused && !request.message.is_repeatable() {
                return sent;
            }
            request.is_submitted.set(false);
            if resends.next().is_none() {
                return sent;
            }
        }
    }

    async fn send_modern(&self, request: &Rc<OpenRequest>, revision: &str) -> Result<(), Failure> {
        let message = &request.message;
        let schemas = &self.exchanger.client.schemas;
        let mut headers = message.modern_headers(revision);
        if message.method == mcp::CALL_TOOL {
            if schemas.needs_list(&message.name) {
                self.list_tools_for(message, revision).await;
            }
            headers.extend(schemas.headers(message));
        }
        let sent = self.exchanger.post(request, None, header_map(headers)).await;
        // A tool can raise this error too, so only the next call gets new headers.
        if matches!(&sent, Err(Failure::Status(response)) if response.is_header_mismatch()) {
            schemas.expire();
        }
        sent
    }

    /// Lists the tools in the name of a call's client. A server that cannot list its tools may still run them.
    async fn list_tools_for(&self, call: &ClientMessage, revision: &str) {
        let _listing = self.listing.lock().await;
        let schemas = &self.exchanger.client.schemas;
        if !schemas.needs_list(&call.name) {
            return;
        }
        let listed = timeout(LIST_TIMEOUT, self.list_tools(protocol_meta(call), revision)).await;
        // A list that never got through is worth another try.
        let is_transient = matches!(listed, Ok(Err(Failure::Unreachable(_) | Failure::Unauthorized { .. })));
        schemas.was_listed.set(!is_transient);
    }

    async fn list_tools(&self, meta: Value, revision: &str) -> Result<(), Failure> {
        let mut params = json!({"_meta": meta});
        let mut paging = Paging::default();
        loop {
            let id = self.proxy.unused_id();
            let body = json!({"jsonrpc": "2.0", "id": id, "method": mcp::LIST_TOOLS, "params": params});
            let list = self.exchanger.client.open(ClientMessage::parse(body.to_string().into()).into(), Author::Bridge);
            self.exchanger.post(&list, None, header_map(list.message.modern_headers(revision))).await?;
            let Some(cursor) = list.result.take().and_then(|page| paging.next(&page)) else { return Ok(()) };
            params["cursor"] = cursor.into();
        }
    }

    async fn cancel(&self, cancellation: &Rc<OpenRequest>, id: &Id, is_modern: bool) -> Result<(), Failure> {
        let is_meant = |open: &Rc<OpenRequest>| open.author == Author::Client && open.unanswered() == [id.clone()];
        let cancelled = self.exchanger.client.open_requests().into_iter().rfind(is_meant);
        if let Some(request) = &cancelled {
            request.is_cancelled.set(true);
            request.is_abandoned.set(true);
            if !request.is_submitted.get() {
                request.stop();
                return Ok(());
            }
        }
        if is_modern {
            self.proxy.note_cancellation(&cancellation.message.body);
            cancellation.is_recorded.set(true);
            if let Some(request) = cancelled {
                request.stop();
            }
            return Ok(());
        }
        if let Some(request) = cancelled.as_ref().map(Rc::downgrade) {
            spawn_local(async move {
                tokio::time::sleep(LATE_ANSWER_GRACE).await;
                request.upgrade().inspect(|request| request.stop());
            });
        }
        drop(cancelled);
        self.send_in_current_session(cancellation).await
    }

    /// Records a message that was never sent, and answers what the server has not.
    async fn finish(&self, request: &OpenRequest, failure: Option<Failure>) {
        let message = &request.message;
        if !request.is_recorded.get() {
            self.proxy.record_unsent(&message.body);
        }
        let Some(failure) = failure.filter(|_| !request.is_cancelled.get()) else { return };
        let ids = if message.is_json_rpc || message.is_request() { request.unanswered() } else { vec![Id::null()] };
        let cause = self.proxy.mask_own_text(&failure.to_string());
        if !message.is_request() && message.is_json_rpc && !matches!(failure, Failure::Abandoned) {
            warn(&format!("A notification or a response of the client's may not have arrived: {cause}."));
        }
        for id in ids {
            let answer = failure.answer(request, &id, &cause);
            self.proxy.record_told(answer.as_bytes());
            self.exchanger.client.write(&answer).await;
        }
    }
}

/// The members of a request's `_meta` that the protocol wants in every request.
fn protocol_meta(request: &ClientMessage) -> Value {
    let text = readable(&request.body);
    let params = Message::parse(&text).first().and_then(|message| message.params_value().ok()).unwrap_or_default();
    let members = params["_meta"].as_object().into_iter().flatten();
    let is_required =
        |name: &str| name.starts_with("io.modelcontextprotocol/client") || name.ends_with("/protocolVersion");
    members.filter(|(name, _)| is_required(name)).map(|(name, value)| (name.clone(), value.clone())).collect()
}

fn header_map(headers: Vec<(String, String)>) -> HeaderMap {
    headers.into_iter().filter_map(|(name, value)| Some((name.try_into().ok()?, value.try_into().ok()?))).collect()
}
