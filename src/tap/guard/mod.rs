//! Takes an agent's writes through the engine, and answers each as `call::guard` says.

mod a2a;
mod cancel;
mod challenge;
mod retry_match;
mod write;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::Setup;
use super::cancellation::CancelPolicy;
use super::classify::Classifier;
use super::pending::{PendingRequest, PendingRequests};
use super::prior_calls::SessionCache;
use super::reply::{self, RequestInfo};
use super::session::{TapSession, first_line};
use crate::config::{RuleOverrides, ToolRules};
use crate::engine::guard::GuardResponse;
use crate::engine::{Approval, CallId, Claims};
use crate::journal::{self, ClientRequestRecord, ClientRequestStep, Event, Frame};
use crate::protocol::jsonrpc::Message;
use crate::protocol::mcp::request::Template;
use crate::protocol::mcp::{self, Catalog, ParsedRequest, ProtocolGeneration, Server, Tool};
use crate::runtime::{CallSpec, Connection, Error, Link};
use crate::secrets::mask::{self, Reveal};
use crate::session::{Answer, Index};
use crate::util::json::{check_token_limit, parse_object};
pub use a2a::{GuardedSend, SendOutcome};
use write::{GuardedRequest, Handled, RequestKind, internal_error};

/// How often the known reads are checked against the config and the server's latest list.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// How long a call waits for a list of tools that the guard asked for, and how long once that was in vain.
const LIST_TIMEOUTS: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(1)];

/// The way to the server for one request.
pub struct Upstream {
    pub connection: Rc<Connection>,
    pub link: Rc<Link>,
    /// The HTTP headers that belong to this request alone.
    pub headers: Vec<(String, String)>,
}

pub enum Served {
    /// It is a read, and goes on as it is.
    Forward,
    /// The agent is no longer waiting.
    Gone,
    /// Call [`Guard::delivered`] once it is known whether this has gone out.
    Answer { body: String, telling: GuardResponse },
}

pub struct Guard {
    pub classifier: Arc<Classifier>,
    pub pending: PendingRequests,
    /// The agent has closed its end, though it may still be reading ours.
    pub is_hung_up: Cell<bool>,
    setup: Rc<Setup>,
    session: Option<Rc<TapSession>>,
    /// The server's tools, and how many of the session's lists had ended when they were read.
    catalog: RefCell<(usize, Rc<Catalog>)>,
    was_list_late: Cell<bool>,
    index: RefCell<Option<Index>>,
    other_sessions: RefCell<SessionCache>,
}

impl Guard {
    pub fn new(setup: &Rc<Setup>, station: Option<Rc<TapSession>>) -> Rc<Guard> {
        let (sieve, waiters, is_hung_up, catalog, was_list_late, index, neighbours) = Default::default();
        let guard = Rc::new(Guard {
            classifier: sieve,
            pending: waiters,
            is_hung_up,
            setup: setup.clone(),
            session: station,
            catalog,
            was_list_late,
            index,
            other_sessions: neighbours,
        });
        tokio::task::spawn_local(guard.clone().refresh_known_reads());
        guard
    }

    async fn refresh_known_reads(self: Rc<Guard>) {
        let debugged = || async {
            match &self.session {
                Some(station) => station.recorder.breakpoints_changed.notified().await,
                None => std::future::pending().await,
            }
        };
        loop {
            _ = tokio::time::timeout(REFRESH_INTERVAL, debugged()).await;
            self.setup.reload();
            self.session.iter().for_each(|station| station.apply_privacy_rules());
            let catalog = self.recorded_catalog();
            self.classifier.update_reads(|reads| {
                reads.retain(|name| self.can_forward(&self.setup.rules(name), catalog.find(name)))
            });
        }
    }

    /// Serves one `tools/call`. The waiter must have been added to `waiters`.
    pub async fn serve(
        &self,
        text: &str,
        waiter: &Rc<PendingRequest>,
        way: Result<Upstream, Error>,
        has_room: bool,
    ) -> Served {
        let messages = Message::parse(text);
        let params = messages.first().and_then(|message| parse_object(message.params?.get()).ok());
        let asking = messages.first().map(ParsedRequest::new);
        let Some((asking, params)) =
            asking.zip(params).filter(|(asking, it)| it.get("name").is_some_and(|name| *name == *asking.name()))
        else {
            let problem = "its parameters do not name one tool, hold half a surrogate pair, or are nested too deeply";
            let body = reply::refusal(text.as_bytes(), check_token_limit(text).err().as_deref().unwrap_or(problem));
            self.record_frame(text, |frame| Event::Ask(frame));
            self.record_frame(&body, |frame| Event::Tell(frame));
            return Served::Answer { body, telling: GuardResponse::NotRun };
        };
        let is_modern =
            params.get("_meta").is_some_and(|meta| meta.get("io.modelcontextprotocol/protocolVersion").is_some());
        let mut way = way.map_err(|error| first_line(&error));
        if let (Ok(way), Some(station)) = (&way, &self.session) {
            _ = station.recorder.catch_up();
            let era = if is_modern { ProtocolGeneration::Modern } else { ProtocolGeneration::Legacy(None) };
            way.link.server.set(Some(Server { generation: era, ..station.server() }));
            way.connection.peer.replace(self.setup.refresh());
            station.apply_privacy_rules();
        }

        let (name, rules) = (asking.name(), self.setup.rules(&asking.name()));
        waiter.on_cancel.set(CancelPolicy::of(&rules));
        let is_declared_read = is_unrestricted_read(&rules, Claims::default());
        let catalog = self.catalog(&name, way.as_ref().ok().filter(|_| !is_declared_read), asking.budget()).await;
        if self.can_forward(&rules, catalog.find(&name)) && asking.budget().is_none_or(|budget| !budget.is_zero()) {
            if !self.is_listing() {
                self.classifier.update_reads(|reads| _ = reads.insert(name.into_owned()));
            }
            return if waiter.aborts.get().is_some() { Served::Gone } else { Served::Forward };
        }

        let headers = way.as_mut().map(|way| std::mem::take(&mut way.headers)).unwrap_or_default();
        let (template, tool) = (Rc::new(Template { params, headers }), catalog.find(&name));
        let plan = |rules: ToolRules| CallSpec {
            catalog: Some(catalog.clone()),
            template: Some(template.clone()),
            ..CallSpec::tool(&name, rules, Approval::Ask)
        };
        let attended = match (&way, &self.session) {
            _ if !has_room => internal_error(waiter, "too many calls are waiting"),
            (Ok(Upstream { connection, .. }), Some(station)) => {
                let (arguments, budget) = (asking.arguments(), asking.budget());
                let header = template.headers.iter().find(|(name, _)| name == "idempotency-key");
                let key = asking
                    .key(&arguments, rules.key_arg.as_deref(), header.map(|(_, key)| key.as_str()))
                    .map(|(key, _)| key);
                let fingerprints = station.fingerprints(asking.method, &name, &arguments, rules.key_arg.as_deref());
                let is_write = rules.rules.is_write(self.claims(tool));
                let write = GuardedRequest {
                    text,
                    pending: waiter,
                    connection,
                    arguments,
                    fingerprint: fingerprints[0],
                    fingerprints,
                    key,
                    rules,
                    budget,
                    kind: if is_write { RequestKind::Write } else { RequestKind::Read },
                    round: station.round(&asking),
                    plan: &plan,
                    was_reviewed: Cell::default(),
                };
                match self.handle(station, &write).await {
                    Handled::Respond { call, telling } => {
                        match self.answer(station, &write, call, telling, tool, is_modern) {
                            Ok(body) => return Served::Answer { body, telling },
                            Err(error) => internal_error(waiter, &first_line(&error)),
                        }
                    }
                    other => other,
                }
            }
            (Err(problem), _) => internal_error(waiter, problem),
            (_, None) => internal_error(waiter, "nothing can be recorded"),
        };
        match attended {
            Handled::Rejected(telling, text) => self.reject(waiter, is_modern, telling, &text),
            _ => Served::Gone,
        }
    }

    /// Whether a call may simply be forwarded. While there are breakpoints, a read has to be stoppable too.
    fn can_forward(&self, rules: &ToolRules, tool: Option<&Tool>) -> bool {
        is_unrestricted_read(rules, self.claims(tool))
            && self.session.iter().all(|it| it.recorder.session().state.breakpoints.is_empty())
    }

    /// What a tool has claimed throughout the session.
    fn claims(&self, tool: Option<&Tool>) -> Claims {
        let Some((tool, station)) = tool.zip(self.session.as_ref()) else { return Claims::default() };
        station.recorder.session().state.hints.limit(station.address.identity, tool.name(), tool.claims())
    }

    /// Whether a list of tools has been asked for and not yet answered.
    fn is_listing(&self) -> bool {
        let Some(station) = &self.session else { return false };
        let session = station.recorder.session();
        let latest = session.state.peer(station.address.identity).and_then(|peer| peer.list_calls.last());
        latest.is_some_and(|list| session.calls()[*list].is_active())
    }

    /// An error result that tells of no call's outcome.
    fn reject(&self, waiter: &PendingRequest, is_modern: bool, telling: GuardResponse, text: &str) -> Served {
        let asker = RequestInfo { id: &waiter.id, is_modern, has_output_schema: false, was_edited: false };
        let body = asker.result(&format!("indoubt: {text}"), true, json!({"action": telling}));
        self.record_frame(&body, |frame| Event::Tell(frame));
        Served::Answer { body, telling }
    }

    /// Records a frame that belongs to no call, if anything can be recorded.
    fn record_frame(&self, text: &str, describe: for<'a> fn(Frame<'a>) -> Event<'a>) {
        self.session.iter().for_each(|it| _ = it.recorder.record_frame(it.link, text.as_bytes(), describe));
    }

    /// Composes and records the answer to a tool call.
    fn answer(
        &self,
        station: &TapSession,
        write: &GuardedRequest<'_>,
        call: usize,
        telling: GuardResponse,
        tool: Option<&Tool>,
        is_modern: bool,
    ) -> Result<String, Error> {
        let body = {
            let session = station.recorder.session();
            let call = &session.calls()[call];
            let has_output_schema = tool.is_some_and(|tool| tool.definition()["outputSchema"].is_object());
            let was_edited = write.was_edited(call);
            let asker = RequestInfo { id: &write.pending.id, is_modern, has_output_schema, was_edited };
            let is_whole = |edit: &Answer| !reply::is_withheld(edit) && !mask::holds_ours(edit.json());
            session.with_reveal(Reveal::Everything, || {
                match session.edited_result(call)?.filter(|edit| write.was_reviewed.get() && is_whole(edit)) {
                    Some(edit) => Ok(reply::envelope(asker.id, "result", &complete(edit.value(), is_modern))),
                    None => reply::compose(&session, call, telling, &asker),
                }
            })?
        };
        self.record_response(station, write.pending, &body, telling).map(|()| body)
    }

    /// The server's tools, from the agent's own list where that has the tool.
    async fn catalog(&self, tool: &str, way: Option<&Upstream>, budget: Option<Duration>) -> Rc<Catalog> {
        let recorded = self.recorded_catalog();
        let Some(way) = way.filter(|_| recorded.find(tool).is_none()) else { return recorded };
        // A list that hangs must leave something of the agent's patience for the call itself.
        let usual = LIST_TIMEOUTS[usize::from(self.was_list_late.get())];
        let (patience, once) = (
            budget.map_or(usual, |it| usual.min(it / 2)),
            RuleOverrides { attempts: Some(1), ..RuleOverrides::default() },
        );
        let listed = tokio::time::timeout(patience, Box::pin(way.connection.tools(&once))).await;
        self.was_list_late.set(listed.is_err() && (patience == usual || self.was_list_late.get()));
        listed.ok().and_then(Result::ok).unwrap_or(recorded)
    }

    fn recorded_catalog(&self) -> Rc<Catalog> {
        let mut cached = self.catalog.borrow_mut();
        if let Some(station) = &self.session {
            let session = station.recorder.session();
            let peer = session.state.peer(station.address.identity);
            let ended =
                peer.and_then(|peer| peer.list_calls.iter().rposition(|list| !session.calls()[*list].is_active()));
            if let Some((peer, ended)) = peer.zip(ended).filter(|(_, ended)| ended + 1 != cached.0) {
                let listed = session.catalog(peer).ok().flatten().map(|(catalog, _)| Rc::new(catalog));
                *cached = (ended + 1, listed.unwrap_or_else(|| cached.1.clone()));
            }
        }
        cached.1.clone()
    }

    /// Passes on to the agent what came back on a request of ours, other than its answer.
    pub fn relay_notification(&self, text: &str, tag: &str, carrier: Option<CallId>) {
        let messages = Message::parse(text);
        let Some(message) = messages.first().filter(|message| message.method.is_some()) else { return };
        let params: Value =
            message.params.and_then(|params| serde_json::from_str(params.get()).ok()).unwrap_or_default();
        let token = params["progressToken"].as_str().filter(|_| message.method.as_deref() == Some(mcp::PROGRESS));
        let reported = token.and_then(|token| CallId::try_from(token.strip_prefix(tag)?.split('-').next()?).ok());
        let waiters = self.pending.waiting();
        let mut waiters =
            waiters.iter().filter(|it| it.attachment.get().is_some_and(|(call, _)| Some(call) == reported.or(carrier)));
        match reported {
            Some(_) => waiters.for_each(|waiter| waiter.progress(params.clone())),
            None => waiters.next_back().into_iter().for_each(|waiter| waiter.send_notification(text)),
        }
    }

    fn record_step(&self, waiter: &PendingRequest, step: ClientRequestStep) -> Result<(), journal::Error> {
        let Some((station, (call, visit))) = self.session.as_ref().zip(waiter.attachment.get()) else { return Ok(()) };
        station.recorder.record(Event::Visit(ClientRequestRecord { call, visit, step })).map(drop)
    }
}

/// The operator's result, as a client of its era can read it.
fn complete(mut result: Value, is_modern: bool) -> String {
    if let Some(members) = result.as_object_mut().filter(|_| is_modern) {
        members.entry("resultType").or_insert("complete".into());
    }
    result.to_string()
}

/// Whether a call of this tool may simply be forwarded.
fn is_unrestricted_read(rules: &ToolRules, claims: Claims) -> bool {
    !rules.rules.is_write(claims) && !rules.rules.needs_approval(claims)
}
