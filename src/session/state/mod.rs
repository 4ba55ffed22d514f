//! Turns records into facts about calls. It keeps small summaries and offsets, and never a body.

mod a2a_sends;
mod callers;
mod definitions;
mod eviction;
pub mod faults;
mod followed;
mod groups;
mod hints;
mod imported;
pub mod llm;
mod mcp_tasks;
mod numbers;
mod push;
mod rewind;
mod signals;
mod tapped;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};

use crate::engine::{
    Call, CallEvent, CallId, CallKind, CallTarget, Callers, Cause, Digest, Moment, Outcome, RecordRef, Retryability,
    Rules, RunRequest, Time,
};
use crate::journal::{self, Breakpoints, Entry, Event, Intent, LineSpan, LinkId, Unsent};
use crate::protocol::a2a;
use crate::protocol::mcp::{self, Decoder, Preparsed, Signal};
pub use callers::environment_digest;
pub(in crate::session) use eviction::Sieve;

/// The most warnings kept for a session. The frames that caused the rest are still in the recording.
const MAX_WARNINGS: usize = 100;
/// How many distinct sets of rules are searched for one to share.
const SHARED_RULES: usize = 64;

/// One record's place in the file, and the call that it is about.
#[derive(Clone, Copy)]
pub(super) struct Row {
    offset: u64,
    len: u32,
    call: u32,
}

impl Row {
    const NO_CALL: u32 = u32::MAX;

    pub fn place(self) -> LineSpan {
        LineSpan { offset: self.offset, len: self.len }
    }

    pub fn call(self) -> Option<usize> {
        (self.call != Row::NO_CALL).then_some(self.call as usize)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Connecting,
    Up,
    Down(String),
}

pub struct PeerState {
    pub record: journal::Peer,
    pub health: Health,
    /// The numbers of the calls that listed its tools.
    pub list_calls: Vec<usize>,
    /// How often it has said that its resources or prompts have changed.
    pub resource_list_changes: u64,
    /// What was found out about its latest card.
    pub card: Option<journal::CardCheck>,
    /// The caller of its calls, if it is a tapped stdio server.
    pub callers: Callers,
    link: LinkId,
}

#[derive(Default)]
struct Link {
    peer: Digest,
    decoder: Decoder,
}

#[derive(Default)]
pub struct SessionState {
    pub(super) calls: Vec<Call>,
    /// For each call, the rows from its first record to its last.
    pub(super) spans: Vec<Range<u32>>,
    pub(super) rows: Vec<Row>,
    pub peers: Vec<PeerState>,
    pub warnings: Vec<String>,
    /// The first lines that could not be read. Decisions rest on these, so other warnings cannot crowd them out.
    pub(super) damage: Vec<String>,
    /// How its peers broke their protocols, apart from what a call of work says of its own answer.
    pub findings: Vec<String>,
    /// Whether it is the session of a tap.
    pub is_tap: bool,
    /// Whether that tap is a guard.
    pub is_guard: bool,
    /// Whether that tap's agent has closed its end.
    pub is_client_disconnected: bool,
    /// Whether it has had a later owner than the process that began it.
    pub(super) is_adopted: bool,
    /// The calls that someone is waiting for.
    pub active: BTreeSet<usize>,
    pub breakpoints: Breakpoints,
    pub faults: faults::FaultTracker,
    pub conversations: llm::Conversations,
    waiting: groups::Waiting,
    numbers: numbers::Numbers,
    children: HashMap<usize, Vec<usize>>,
    links: HashMap<LinkId, Box<Link>>,
    last_link: LinkId,
    subjects: HashSet<Arc<CallTarget>>,
    rules: Vec<Arc<Rules>>,
    tapped: tapped::Tapped,
    agents: a2a_sends::Agents,
    followed: followed::FollowedTasks,
    pushed: push::Pushed,
    deferred: mcp_tasks::Deferred,
    definitions: definitions::Definitions,
    pub hints: hints::HintHistory,
    past: Option<Box<rewind::Past>>,
    pub(super) sieve: Option<Sieve>,
    started: Time,
    last: Moment,
    /// The latest moment at which both clocks were written down.
    anchor: Moment,
    /// The number of a line that ended too soon, until it is known whether anything follows it.
    torn: Option<u64>,
    /// The lowest number of a call that has changed since a viewer last asked.
    pub(super) touched: Option<usize>,
}

impl SessionState {
    pub(super) fn new(id: &str, started: Time) -> SessionState {
        let anchor = Moment { steady: started, wall: started };
        let mut fold = SessionState { started, last: anchor, anchor, ..SessionState::default() };
        fold.tapped.seed = u128::from_be_bytes(crate::util::json::digest(&id.into()).0) as u64;
        fold
    }

    pub fn call_index(&self, id: CallId) -> Option<usize> {
        self.numbers.get(&self.calls, id)
    }

    /// Keeps what it takes to show any earlier moment. It has to be asked for before the first record.
    pub(super) fn enable_history(&mut self) {
        self.past = self.past.take().or(self.rows.is_empty().then(Box::default));
    }

    pub fn children(&self, call: usize) -> &[usize] {
        self.children.get(&call).map_or(&[], Vec::as_slice)
    }

    pub fn peer(&self, identity: Digest) -> Option<&PeerState> {
        self.peers.iter().find(|peer| peer.record.identity == identity)
    }

    pub fn decoder(&self, link: LinkId) -> Option<&Decoder> {
        self.links.get(&link).map(|link| &link.decoder)
    }

    pub fn next_link(&self) -> LinkId {
        LinkId(self.last_link.0.saturating_add(1))
    }

    /// The moment of the latest record.
    pub fn last_moment(&self) -> Moment {
        self.last
    }

    /// The moment that a record's `t` stands for.
    pub fn moment(&self, t: u64) -> Moment {
        let steady = self.started + Duration::from_micros(t);
        Moment { steady, wall: self.anchor.wall + steady.since(self.anchor.steady) - self.anchor.steady.since(steady) }
    }

    pub(super) fn take_touched(&mut self) -> Option<usize> {
        self.touched.take()
    }

    /// Folds in one line, and returns the signals that are for the session's owner.
    pub(super) fn apply_record(&mut self, entry: Entry<'_>, gist: Option<&Preparsed<'_>>) -> Vec<Signal> {
        // A line torn by a crash is followed by nothing, or by the next owner's first record.
        let is_adoption = matches!(&entry, Entry::Record(_, record) if matches!(record.event, Event::Adopt(_)));
        let is_torn = matches!(entry, Entry::Torn { .. });
        if let Some(line) = self.torn.take().filter(|_| !is_adoption && !is_torn) {
            self.skip(line, "it ends too soon");
        }
        match entry {
            Entry::Torn { line } => self.torn = Some(line),
            Entry::Damaged { line, cause } => self.skip(line, &cause),
            Entry::Record(place, record) => {
                if is_adoption {
                    self.abandon();
                }
                self.last = self.moment(record.t);
                self.rows.push(Row { offset: place.offset, len: place.len, call: Row::NO_CALL });
                if let Event::Clock(clock) = &record.event {
                    self.last.wall = Time(clock.wall.as_microsecond());
                    self.anchor = self.last;
                }
                self.past.iter_mut().for_each(|past| past.note_record(self.last));
                return self.apply(record.event, gist);
            }
        }
        Vec::new()
    }

    /// The owner is gone, and with it everyone who was waiting.
    pub(super) fn abandon(&mut self) {
        self.active.clone().into_iter().for_each(|call| self.say_unsaid(call));
        self.tell_active(&CallEvent::OwnerGone);
        self.links.clear();
        self.agents.decoder = Default::default();
    }

    fn skip(&mut self, line: u64, cause: &str) {
        if self.damage.len() < MAX_WARNINGS {
            self.damage.push(format!("line {line} is damaged and was skipped: {cause}"));
        }
        self.tell_active(&CallEvent::Gap);
    }

    fn apply(&mut self, event: Event<'_>, gist: Option<&Preparsed<'_>>) -> Vec<Signal> {
        let body = self.body();
        match event {
            _ if self.overhear_fault(&event) || self.overhear_model(&event) || self.overhear_agent(&event) => {}
            Event::Send(frame) => return self.decode(frame.link, |fold, link| fold.sent(link, &frame, gist)),
            Event::Recv(frame) => {
                let signals = self.decode(frame.link, |_, link| link.decoder.received(&frame, gist, body));
                self.check_outputs(&frame);
                return signals;
            }
            Event::End(end) => return self.decode(end.link, |_, link| link.decoder.ended(&end)),
            Event::Response(response) => {
                return self.decode(response.link, |fold, link| link.decoder.responded(&response, fold.last.wall));
            }
            Event::Open(open) => {
                self.last_link = self.last_link.max(open.link);
                self.links.insert(open.link, Box::new(Link { peer: open.peer, ..Link::default() }));
                if let Some(peer) = self.peer_mut(open.peer) {
                    (peer.link, peer.health) = (open.link, Health::Connecting);
                }
            }
            Event::Close(close) => {
                self.agent_link_closed(close.link, &close.reason);
                self.decode(close.link, |_, link| link.decoder.closed(&close.reason));
                self.links.remove(&close.link);
                if let Some(peer) = self.peers.iter_mut().find(|peer| peer.link == close.link) {
                    peer.health = Health::Down(close.reason);
                }
            }
            Event::Adopt(_) => {
                self.is_adopted = true;
                let is_uncut = |call: &usize| self.calls[*call].open_attempt().is_some();
                let uncut: Vec<usize> = (0..self.calls.len()).filter(is_uncut).collect();
                uncut.into_iter().for_each(|call| self.change(call, CallEvent::Adopted));
            }
            Event::Peer(record) if self.peer(record.identity).is_none() => {
                let (lists, shelf_changes, card, link) = Default::default();
                let (health, callers) = (Health::Connecting, callers::of_peer(&record));
                self.peers.push(PeerState {
                    record,
                    health,
                    list_calls: lists,
                    resource_list_changes: shelf_changes,
                    card,
                    callers,
                    link,
                });
            }
            Event::Intent(intent) => self.intend(intent),
            Event::Order(it) => {
                let order = self.share(it.order);
                self.tell_id(it.call, CallEvent::RunRequested(order));
            }
            Event::Prepare(it) => {
                self.tell_id(it.call, CallEvent::Prepared { claims: it.claims, arguments: it.arguments.map(|_| body) });
                if let Some(number) = self.call_index(it.call) {
                    self.hints.note_call(&self.calls[number]);
                }
            }
            Event::Approve(it) => {
                self.tell_id(
                    it.call,
                    CallEvent::Approved { edit: it.arguments.is_some().then_some((body, it.request)) },
                );
                it.arguments.into_iter().for_each(|_| self.nominate_edited(it.call));
            }
            Event::Hold(it) => self.tell_id(it.call, CallEvent::Held),
            Event::Deny(it) => self.tell_id(it.call, CallEvent::Denied { reason: it.reason }),
            Event::Unsent(unsent) => self.unsent(unsent),
            Event::Leave(it) => self.tell_id(it.call, CallEvent::Abandoned { attempt: it.attempt, why: it.why }),
            Event::Look(it) => self.tell_id(it.call, CallEvent::Verified(it.look)),
            Event::Cancel(it) => self.tell_id(it.call, CallEvent::Cancelled),
            Event::Resolve(it) => self.tell_id(it.call, CallEvent::Resolved { ran: it.ran }),
            Event::Stop(it) => {
                self.call_index(it.call).into_iter().for_each(|call| self.say_unsaid(call));
                self.tell_id(it.call, CallEvent::Stopped(it.why));
            }
            Event::Note(note) => match note.call {
                Some(call) => self.tell_id(call, CallEvent::Noted(note.text)),
                None => self.warn_about(note.peer, &note.text),
            },
            Event::Answer(it) => {
                let decided = CallEvent::QuestionAnswered { question: it.question, answer: body };
                self.tell_id(it.call, if it.responses.is_some() { decided } else { CallEvent::Unattended });
            }
            Event::Authorize(it) | Event::Relist(it) => {
                self.tell_id(it.call, CallEvent::Renewed { is_renewed: it.problem.is_none() });
                it.problem.into_iter().for_each(|problem| self.tell_id(it.call, CallEvent::Noted(problem)));
            }
            Event::Wait(it) => self.tell_id(it.call, CallEvent::WaitingForLogin(it.begins)),
            Event::Tap(tap) => {
                (self.is_tap, self.is_guard) = (true, tap.guard);
                self.tapped.rules =
                    tap.rules.into_iter().map(|it| (wildmatch::WildMatch::new(&it.tools), it)).collect();
            }
            Event::Hangup(it) => {
                self.is_client_disconnected = true;
                return self.decode(it.link, |_, link| link.decoder.client_closed());
            }
            Event::Visit(visit) => self.visit(visit),
            Event::Caller(same) => self.add_caller(same),
            Event::Inherit(inherit) => self.inherit(*inherit),
            Event::Fate(fate) => return self.decode(fate.link, |fold, link| fold.hear_fate(link, &fate)),
            Event::Restore(it) => self.restore(&it),
            Event::Task(note) => self.note_task(note),
            Event::Push(frame) => _ = self.take_push(&frame),
            Event::Card(card) => self.take_card(card),
            Event::Move(it) => self.tell_id(it.call, CallEvent::Moved),
            Event::Ask(frame) | Event::Tell(frame) => {
                frame.call.and_then(|id| self.call_index(id)).into_iter().for_each(|call| self.attribute(call));
            }
            Event::Conclude(it) => self.tell_id(it.call, CallEvent::GroupClosed(it.how, it.text.into())),
            Event::Undo(it) => self.call_index(it.call).into_iter().for_each(|call| self.attribute(call)),
            Event::Breakpoints(breakpoints) => self.breakpoints = breakpoints,
            Event::Pause(it) => self.tell_id(it.call, CallEvent::Paused { point: it.point, by: it.by }),
            Event::Resume(it) => {
                let is_edited = it.arguments.is_some() || it.result.is_some();
                self.tell_id(it.call, CallEvent::Resumed { edit: is_edited.then_some((body, it.request)) });
                it.arguments.into_iter().for_each(|_| self.nominate_edited(it.call));
            }
            Event::Faults(_) | Event::Fault(_) | Event::Talk(_) => {}
            Event::Clock(_) | Event::Peer(_) | Event::Stderr(_) | Event::Unknown => {}
        }
        Vec::new()
    }

    fn intend(&mut self, intent: Intent<'_>) {
        if self.call_index(intent.call).is_some() {
            return;
        }
        let parent = intent.parent.and_then(|parent| self.call_index(parent));
        let callers = self.callers_on(intent.peer, intent.caller.as_deref());
        let number = self.begin(intent.call, intent.peer, &intent.method, &intent.name);
        let call = &mut self.calls[number];
        call.callers = callers;
        (call.parent, call.key, call.request) = (parent.and(intent.parent), intent.key, intent.request);
        call.trace = intent.traceparent.as_deref().and_then(mcp::trace);
        parent.into_iter().for_each(|parent| self.attach(number, parent));
        let order = self.share(intent.order);
        self.tell(number, CallEvent::RunRequested(order));
        intent.compensates.into_iter().for_each(|undone| self.tell(number, CallEvent::Compensates(undone)));
    }

    fn begin(&mut self, id: CallId, identity: Digest, method: &str, name: &str) -> usize {
        let number = self.calls.len();
        let subject = self.subject(identity, method, name);
        if let Some(peer) = self.peer_mut(identity).filter(|_| method == mcp::LIST_TOOLS) {
            peer.list_calls.push(number);
        }
        let body = self.body();
        self.calls.push(Call::new(id, subject, body, Digest::default(), self.last));
        self.spans.push(body.0..body.0);
        self.numbers.add_last(&self.calls);
        self.sift();
        number
    }

    fn subject(&mut self, identity: Digest, method: &str, name: &str) -> Arc<CallTarget> {
        let mut latest = self.calls.iter().rev().take(4).map(|call| &call.target);
        if let Some(same) = latest.find(|it| (it.identity, &*it.method, &*it.name) == (identity, method, name)) {
            return same.clone();
        }
        // A tapped agent can send any method, but only to a peer.
        let scope = journal::scope::kind(method).filter(|_| identity == Digest::default());
        let kind = match method {
            mcp::CALL_TOOL => CallKind::Tool,
            mcp::READ | mcp::GET_PROMPT => CallKind::Fetch,
            a2a::SEND => CallKind::Send,
            crate::protocol::llm::TURN => CallKind::Turn,
            _ => scope.map_or(CallKind::Setup, |_| CallKind::Group),
        };
        let peer = scope.unwrap_or(self.peer_name(identity)).into();
        let subject = CallTarget { peer, identity, method: method.into(), name: name.into(), kind };
        self.subjects.get_or_insert(Arc::new(subject)).clone()
    }

    fn unsent(&mut self, unsent: Unsent) {
        let Some(call) = self.call_index(unsent.call) else { return };
        let attempt = unsent.attempt.unwrap_or_else(|| {
            self.tell(call, CallEvent::Sending);
            self.calls[call].attempts.len() - 1
        });
        let again = Retryability::from_millis(unsent.again_ms);
        let outcome = Outcome::NotSent(Box::new(Cause { text: unsent.reason.into(), retryability: again }));
        self.tell(call, CallEvent::Concluded { attempt, outcome, answer: None });
    }

    fn share(&mut self, order: RunRequest) -> RunRequest {
        let known = self.rules.iter().find(|rules| **rules == order.rules).cloned();
        if known.is_none() && self.rules.len() < SHARED_RULES {
            self.rules.push(order.rules.clone());
        }
        RunRequest { rules: known.unwrap_or(order.rules), ..order }
    }

    fn tell_id(&mut self, id: CallId, fact: CallEvent) {
        match self.call_index(id) {
            Some(call) => self.tell(call, fact),
            None => self.sieve.iter_mut().for_each(|sieve| sieve.has_erred |= sieve.forgotten > 0),
        }
    }

    /// Tells a call what the latest record says about it.
    fn tell(&mut self, call: usize, fact: CallEvent) {
        self.attribute(call);
        self.change(call, fact);
    }

    fn attribute(&mut self, call: usize) {
        if let Some(row) = self.rows.last_mut() {
            row.call = call as u32;
        }
        self.spans[call].end = self.rows.len() as u32;
    }

    fn tell_active(&mut self, fact: &CallEvent) {
        for call in self.active.clone() {
            self.change(call, fact.clone());
        }
    }

    fn change(&mut self, number: usize, fact: CallEvent) {
        if let Some(end) = self.pushed_end(number, &fact) {
            self.change(number, fact);
            return self.change(number, end);
        }
        let call = &mut self.calls[number];
        self.past.iter_mut().for_each(|past| past.note_fact(number, call, &fact));
        self.sieve.iter_mut().for_each(|sieve| sieve.has_erred |= call.is_moved && call.attempts.is_empty());
        call.apply(self.last, fact);
        self.past.iter_mut().for_each(|past| past.note_change(number, call));
        match call.is_in_progress() {
            true => self.active.insert(number),
            false => self.active.remove(&number),
        };
        self.touched = Some(self.touched.map_or(number, |lowest| lowest.min(number)));
        if self.calls[number].is_step {
            self.relay_waiting(number);
        }
    }

    fn body(&self) -> RecordRef {
        RecordRef(self.rows.len().saturating_sub(1) as u32)
    }

    fn peer_mut(&mut self, identity: Digest) -> Option<&mut PeerState> {
        self.peers.iter_mut().find(|peer| peer.record.identity == identity)
    }

    fn peer_name(&self, identity: Digest) -> &str {
        self.peer(identity).map_or("unknown", |peer| &peer.record.name)
    }

    fn warn_about(&mut self, peer: Digest, text: &str) {
        self.warn(format!("{}: {text}", self.peer_name(peer)));
    }

    fn warn(&mut self, text: String) {
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&text) {
            self.warnings.push(text);
        }
    }
}
