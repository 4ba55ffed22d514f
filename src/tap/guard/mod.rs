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
use super::classify::Sieve;
use super::pending::{Waiter, Waiters};
use super::prior_calls::Neighbours;
use super::reply::{self, Asker};
use super::session::{Station, first_line};
use crate::config::{Layer, ToolRules};
use crate::engine::guard::Telling;
use crate::engine::{Approval, CallId, Claims};
use crate::journal::{self, Event, Frame, Step, Visit};
use crate::protocol::jsonrpc::Message;
use crate::protocol::mcp::request::Template;
use crate::protocol::mcp::{self, Asking, Catalog, Era, Server, Tool};
use crate::runtime::{Connection, Error, Link, Plan};
use crate::secrets::mask::{self, Reveal};
use crate::session::{Answer, Index};
use crate::util::json::{parse_object, uncrowded};
pub use a2a::{Ending, Sending};
use write::{Attended, Kind, Write, breakdown};

/// How often the known reads are checked against the config and the server's latest list.
const REVIEW: Duration = Duration::from_secs(1);
/// How long a call waits for a list of tools that the guard asked for, and how long once that was in vain.
const LIST_PATIENCE: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(1)];

/// The way to the server for one request.
pub struct Way {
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
    Answer { body: String, telling: Telling },
}

pub struct Guard {
    pub sieve: Arc<Sieve>,
    pub waiters: Waiters,
    /// The agent has closed its end, though it may still be reading ours.
    pub is_hung_up: Cell<bool>,
    setup: Rc<Setup>,
    station: Option<Rc<Station>>,
    /// The server's tools, and how many of the session's lists had ended when they were read.
    catalog: RefCell<(usize, Rc<Catalog>)>,
    was_list_late: Cell<bool>,
    index: RefCell<Option<Index>>,
    neighbours: RefCell<Neighbours>,
}

impl Guard {
    pub fn new(setup: &Rc<Setup>, station: Option<Rc<Station>>) -> Rc<Guard> {
        let (sieve, waiters, is_hung_up, catalog, was_list_late, index, neighbours) = Default::default();
        let guard = Rc::new(Guard {
            sieve,
            waiters,
            is_hung_up,
            setup: setup.clone(),
            station,
            catalog,
            was_list_late,
            index,
            neighbours,
        });
        tokio::task::spawn_local(guard.clone().review());
        guard
    }

    async fn review(self: Rc<Guard>) {
        let debugged = || async {
            match &self.station {
                Some(station) => station.recorder.debugged.notified().await,
                None => std::future::pending().await,
            }
        };
        loop {
            _ = tokio::time::timeout(REVIEW, debugged()).await;
            self.setup.reload();
            self.station.iter().for_each(|station| station.heed_rules());
            let catalog = self.recorded_catalog();
            self.sieve.change(|reads| reads.retain(|name| self.lets_pass(&self.setup.rules(name), catalog.find(name))));
        }
    }

    /// Serves one `tools/call`. The waiter must have been added to `waiters`.
    pub async fn serve(&self, text: &str, waiter: &Rc<Waiter>, way: Result<Way, Error>, has_room: bool) -> Served {
        let messages = Message::parse(text);
        let params = messages.first().and_then(|message| parse_object(message.params?.get()).ok());
        let asking = messages.first().map(Asking::new);
        let Some((asking, params)) =
            asking.zip(params).filter(|(asking, it)| it.get("name").is_some_and(|name| *name == *asking.name()))
        else {
            let problem = "its parameters do not name one tool, hold half a surrogate pair, or are nested too deeply";
            let body = reply::refusal(text.as_bytes(), uncrowded(text).err().as_deref().unwrap_or(problem));
            self.note(text, |frame| Event::Ask(frame));
            self.note(&body, |frame| Event::Tell(frame));
            return Served::Answer { body, telling: Telling::NotRun };
        };
        let is_modern =
            params.get("_meta").is_some_and(|meta| meta.get("io.modelcontextprotocol/protocolVersion").is_some());
        let mut way = way.map_err(|error| first_line(&error));
        if let (Ok(way), Some(station)) = (&way, &self.station) {
            _ = station.recorder.catch_up();
            let era = if is_modern { Era::Modern } else { Era::Legacy(None) };
            way.link.server.set(Some(Server { era, ..station.server() }));
            way.connection.peer.replace(self.setup.refresh());
            station.heed_rules();
        }

        let (name, rules) = (asking.name(), self.setup.rules(&asking.name()));
        waiter.on_cancel.set(CancelPolicy::of(&rules));
        let is_declared_read = is_free(&rules, Claims::default());
        let catalog = self.catalog(&name, way.as_ref().ok().filter(|_| !is_declared_read), asking.budget()).await;
        if self.lets_pass(&rules, catalog.find(&name)) && asking.budget().is_none_or(|budget| !budget.is_zero()) {
            if !self.is_listing() {
                self.sieve.change(|reads| _ = reads.insert(name.into_owned()));
            }
            return if waiter.aborts.get().is_some() { Served::Gone } else { Served::Forward };
        }

        let headers = way.as_mut().map(|way| std::mem::take(&mut way.headers)).unwrap_or_default();
        let (template, tool) = (Rc::new(Template { params, headers }), catalog.find(&name));
        let plan = |rules: ToolRules| Plan {
            catalog: Some(catalog.clone()),
            template: Some(template.clone()),
            ..Plan::tool(&name, rules, Approval::Ask)
        };
        let attended = match (&way, &self.station) {
            _ if !has_room => breakdown(waiter, "too many calls are waiting"),
            (Ok(Way { connection, .. }), Some(station)) => {
                let (arguments, budget) = (asking.arguments(), asking.budget());
                let header = template.headers.iter().find(|(name, _)| name == "idempotency-key");
                let key = asking
                    .key(&arguments, rules.key_arg.as_deref(), header.map(|(_, key)| key.as_str()))
                    .map(|(key, _)| key);
                let fingerprints = station.fingerprints(asking.method, &name, &arguments, rules.key_arg.as_deref());
                let is_write = rules.rules.is_write(self.claims(tool));
                let write = Write {
                    text,
                    waiter,
                    connection,
                    arguments,
                    fingerprint: fingerprints[0],
                    fingerprints,
                    key,
                    rules,
                    budget,
                    kind: if is_write { Kind::Write } else { Kind::Read },
                    round: station.round(&asking),
                    plan: &plan,
                    was_reviewed: Cell::default(),
                };
                match self.attend(station, &write).await {
                    Attended::Told { call, telling } => {
                        match self.answer(station, &write, call, telling, tool, is_modern) {
                            Ok(body) => return Served::Answer { body, telling },
                            Err(error) => breakdown(waiter, &first_line(&error)),
                        }
                    }
                    other => other,
                }
            }
            (Err(problem), _) => breakdown(waiter, problem),
            (_, None) => breakdown(waiter, "nothing can be recorded"),
        };
        match attended {
            Attended::TurnedAway(telling, text) => self.turn_away(waiter, is_modern, telling, &text),
            _ => Served::Gone,
        }
    }

    /// Whether a call may simply be forwarded. While there are breakpoints, a read has to be stoppable too.
    fn lets_pass(&self, rules: &ToolRules, tool: Option<&Tool>) -> bool {
        is_free(rules, self.claims(tool))
            && self.station.iter().all(|it| it.recorder.session().fold.breakpoints.is_empty())
    }

    /// What a tool has claimed throughout the session.
    fn claims(&self, tool: Option<&Tool>) -> Claims {
        let Some((tool, station)) = tool.zip(self.station.as_ref()) else { return Claims::default() };
        station.recorder.session().fold.hints.limit(station.address.identity, tool.name(), tool.claims())
    }

    /// Whether a list of tools has been asked for and not yet answered.
    fn is_listing(&self) -> bool {
        let Some(station) = &self.station else { return false };
        let session = station.recorder.session();
        let latest = session.fold.peer(station.address.identity).and_then(|peer| peer.lists.last());
        latest.is_some_and(|list| session.calls()[*list].is_active())
    }

    /// An error result that tells of no call's outcome.
    fn turn_away(&self, waiter: &Waiter, is_modern: bool, telling: Telling, text: &str) -> Served {
        let asker = Asker { id: &waiter.id, is_modern, has_output_schema: false, was_edited: false };
        let body = asker.result(&format!("indoubt: {text}"), true, json!({"action": telling}));
        self.note(&body, |frame| Event::Tell(frame));
        Served::Answer { body, telling }
    }

    /// Records a frame that belongs to no call, if anything can be recorded.
    fn note(&self, text: &str, describe: for<'a> fn(Frame<'a>) -> Event<'a>) {
        self.station.iter().for_each(|it| _ = it.recorder.record_frame(it.link, text.as_bytes(), describe));
    }

    /// Composes and records the answer to a tool call.
    fn answer(
        &self,
        station: &Station,
        write: &Write<'_>,
        call: usize,
        telling: Telling,
        tool: Option<&Tool>,
        is_modern: bool,
    ) -> Result<String, Error> {
        let body = {
            let session = station.recorder.session();
            let call = &session.calls()[call];
            let has_output_schema = tool.is_some_and(|tool| tool.definition()["outputSchema"].is_object());
            let was_edited = write.was_edited(call);
            let asker = Asker { id: &write.waiter.id, is_modern, has_output_schema, was_edited };
            let is_whole = |edit: &Answer| !reply::is_withheld(edit) && !mask::holds_ours(edit.json());
            session.revealing(Reveal::Everything, || {
                match session.edited_result(call)?.filter(|edit| write.was_reviewed.get() && is_whole(edit)) {
                    Some(edit) => Ok(reply::envelope(asker.id, "result", &complete(edit.value(), is_modern))),
                    None => reply::compose(&session, call, telling, &asker),
                }
            })?
        };
        self.tell(station, write.waiter, &body, telling).map(|()| body)
    }

    /// The server's tools, from the agent's own list where that has the tool.
    async fn catalog(&self, tool: &str, way: Option<&Way>, budget: Option<Duration>) -> Rc<Catalog> {
        let recorded = self.recorded_catalog();
        let Some(way) = way.filter(|_| recorded.find(tool).is_none()) else { return recorded };
        // A list that hangs must leave something of the agent's patience for the call itself.
        let usual = LIST_PATIENCE[usize::from(self.was_list_late.get())];
        let (patience, once) =
            (budget.map_or(usual, |it| usual.min(it / 2)), Layer { attempts: Some(1), ..Layer::default() });
        let listed = tokio::time::timeout(patience, Box::pin(way.connection.tools(&once))).await;
        self.was_list_late.set(listed.is_err() && (patience == usual || self.was_list_late.get()));
        listed.ok().and_then(Result::ok).unwrap_or(recorded)
    }

    fn recorded_catalog(&self) -> Rc<Catalog> {
        let mut cached = self.catalog.borrow_mut();
        if let Some(station) = &self.station {
            let session = station.recorder.session();
            let peer = session.fold.peer(station.address.identity);
            let ended = peer.and_then(|peer| peer.lists.iter().rposition(|list| !session.calls()[*list].is_active()));
            if let Some((peer, ended)) = peer.zip(ended).filter(|(_, ended)| ended + 1 != cached.0) {
                let listed = session.catalog(peer).ok().flatten().map(|(catalog, _)| Rc::new(catalog));
                *cached = (ended + 1, listed.unwrap_or_else(|| cached.1.clone()));
            }
        }
        cached.1.clone()
    }

    /// Passes on to the agent what came back on a request of ours, other than its answer.
    pub fn overhear(&self, text: &str, tag: &str, carrier: Option<CallId>) {
        let messages = Message::parse(text);
        let Some(message) = messages.first().filter(|message| message.method.is_some()) else { return };
        let params: Value =
            message.params.and_then(|params| serde_json::from_str(params.get()).ok()).unwrap_or_default();
        let token = params["progressToken"].as_str().filter(|_| message.method.as_deref() == Some(mcp::PROGRESS));
        let reported = token.and_then(|token| CallId::try_from(token.strip_prefix(tag)?.split('-').next()?).ok());
        let waiters = self.waiters.waiting();
        let mut waiters =
            waiters.iter().filter(|it| it.place.get().is_some_and(|(call, _)| Some(call) == reported.or(carrier)));
        match reported {
            Some(_) => waiters.for_each(|waiter| waiter.progress(params.clone())),
            None => waiters.next_back().into_iter().for_each(|waiter| waiter.pass(text)),
        }
    }

    fn step(&self, waiter: &Waiter, step: Step) -> Result<(), journal::Error> {
        let Some((station, (call, visit))) = self.station.as_ref().zip(waiter.place.get()) else { return Ok(()) };
        station.recorder.record(Event::Visit(Visit { call, visit, step })).map(drop)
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
fn is_free(rules: &ToolRules, claims: Claims) -> bool {
    !rules.rules.is_write(claims) && !rules.rules.needs_approval(claims)
}
