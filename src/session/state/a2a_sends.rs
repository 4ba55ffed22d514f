//! The part of the fold that follows exchanges with agents, and gives each task's news to its calls.

use std::collections::HashMap;
use std::sync::Arc;

use super::callers::{is_same, relation};
use super::faults::Stopped;
use super::{PeerState, SessionState};
use crate::config::Protocol;
use crate::engine::{
    Call, CallEvent, Callers, Cause, ChunkRef, Digest, Key, KeyOrigin, Relation, Retryability, State, TaskId,
    TaskUpdate, VerifySpec,
};
use crate::journal::{Event, Frame, LinkId, TaskNote, TaskStep};
use crate::protocol::a2a::{self, Decoder, Dialect, Origin, ParsedRequest, Signal, message};
use crate::protocol::mcp;

/// How many callers' sends are remembered for one key.
const MAX_CALLERS_OF_KEY: usize = 256;

#[derive(Default)]
pub(super) struct Agents {
    pub decoder: Decoder,
    /// The calls that have each task, oldest first. A task's identity is its peer plus its id.
    tasks: HashMap<(Digest, TaskId), Vec<usize>>,
    /// How a task stood when a call that was about to answer it asked.
    primers: HashMap<usize, ChunkRef>,
    /// The sends with each key, oldest first. Several callers may choose the same one.
    keys: HashMap<(Digest, Key), Vec<usize>>,
    /// The other keys under which a tapped agent has sent a call again.
    aliases: HashMap<usize, Vec<Key>>,
    dialects: HashMap<usize, Dialect>,
}

impl Agents {
    /// Has a call hear of a task from now on.
    pub fn share_task(&mut self, task: (Digest, TaskId), call: usize) {
        let calls = self.tasks.entry(task).or_default();
        calls.extend(Some(call).filter(|call| !calls.contains(call)));
    }

    pub fn release_task(&mut self, task: &(Digest, TaskId)) -> Vec<usize> {
        self.tasks.remove(task).unwrap_or_default()
    }
}

impl PeerState {
    pub fn speaks_acp(&self) -> bool {
        self.record.protocol == Protocol::Acp.name()
    }
}

impl SessionState {
    /// Whether a link's requests are ACP's, which nothing in them shows.
    pub fn is_acp_link(&self, link: LinkId) -> bool {
        self.peer(self.peer_on_link(link)).is_some_and(PeerState::speaks_acp)
    }

    pub fn a2a_decoder(&self) -> &Decoder {
        &self.agents.decoder
    }

    /// The dialect of a call's latest request, if that was in A2A.
    pub fn dialect(&self, call: usize) -> Option<Dialect> {
        self.agents.dialects.get(&call).copied().filter(|dialect| *dialect != Dialect::ACP)
    }

    pub fn key_aliases(&self, call: usize) -> Vec<Key> {
        self.agents.aliases.get(&call).cloned().unwrap_or_default()
    }

    pub fn calls_with_task(&self, peer: Digest, task: &TaskId) -> &[usize] {
        self.agents.tasks.get(&(peer, task.clone())).map_or(&[], Vec::as_slice)
    }

    /// The send that has this request's very key, and that it therefore repeats whatever came of that.
    pub fn resent_by(
        &self,
        peer: Digest,
        request: Digest,
        key: Option<&Key>,
        fits: impl Fn(&Call) -> bool,
    ) -> Option<usize> {
        let same = self.send_with(peer, key?, fits);
        same.filter(|call| self.calls[*call].request == request && !self.calls[*call].is_moved)
    }

    /// The latest send with this key, of those that `fit`.
    fn send_with(&self, peer: Digest, key: &Key, fits: impl Fn(&Call) -> bool) -> Option<usize> {
        self.agents.keys.get(&(peer, key.clone()))?.iter().copied().rfind(|call| fits(&self.calls[*call]))
    }

    /// Makes a key name a send for that send's caller. Returns whether the key is new to that caller.
    fn add_key(&mut self, peer: Digest, key: Key, call: usize) -> bool {
        let (calls, sends) = (&self.calls, self.agents.keys.entry((peer, key)).or_default());
        let known = sends.len();
        sends.retain(|other| calls[*other].callers != calls[call].callers);
        let is_new = sends.len() == known;
        if sends.len() >= MAX_CALLERS_OF_KEY {
            sends.remove(0);
        }
        sends.push(call);
        is_new
    }

    /// The send that an observed message repeats. A client makes up a key for each message, so a retry may well
    /// have a new one.
    fn repeated_send(&self, peer: Digest, request: Digest, key: Option<&Key>, sender: &Callers) -> Option<usize> {
        let resent = self.resent_by(peer, request, key, |call| is_same(&call.callers, sender));
        resent.or_else(|| self.retried_by_sender(request, None, sender))
    }

    /// Takes in a record if it belongs to an exchange with an agent, and says whether it did.
    pub(super) fn overhear_agent(&mut self, event: &Event<'_>) -> bool {
        let (link, exchange) = match event {
            Event::Send(frame) => return self.agent_asked(frame).is_some(),
            Event::Ask(frame) => {
                self.note_stand_in(frame);
                return false;
            }
            Event::Recv(Frame { link, exchange: Some(exchange), .. }) => (*link, *exchange),
            Event::Response(response) => (response.link, response.exchange),
            Event::End(end) => (end.link, end.exchange),
            _ => return false,
        };
        let Some(origin) = self.agents.decoder.origin(link, exchange) else { return false };
        let body = self.body();
        let signals = match event {
            Event::Recv(frame) => self.agents.decoder.received(frame, body),
            Event::End(end) => self.agents.decoder.ended(end),
            Event::Response(response) => self.agents.decoder.responded(response, self.last.wall),
            _ => Vec::new(),
        };
        self.heed_agent(link, Some(origin), signals);
        self.attribute(origin.call);
        true
    }

    /// Nobody is working on a call any more, so the end that its subscription told of has to do.
    pub(super) fn say_unsaid(&mut self, call: usize) {
        self.agents.decoder.drop_suspected_refusal(call);
        if let Some((task, news)) = self.agents.decoder.take_pending_status(call) {
            self.change(call, CallEvent::Task(task, news));
        }
    }

    pub(super) fn agent_link_closed(&mut self, link: LinkId, reason: &str) {
        let signals = self.agents.decoder.closed(link, reason);
        self.heed_agent(link, None, signals);
    }

    fn agent_asked(&mut self, frame: &Frame<'_>) -> Option<()> {
        let exchange = frame.exchange?;
        let text = frame.payload().lossy().0;
        let asking = if self.is_acp_link(frame.link) {
            ParsedRequest::of_acp(frame, &text)
        } else {
            ParsedRequest::of(frame, &text)
        };
        let (asking, peer) = (asking?, self.peer_on_link(frame.link));
        let ours = frame.call.and_then(|id| self.call_index(id));
        if let Some(task) = asking.task.as_ref().filter(|_| ours.is_none()) {
            self.follow_task(peer, task);
        }
        let known = || {
            let sender = self.sender_of(peer, frame);
            let holders = self.calls_with_task(peer, asking.task.as_ref()?);
            holders.iter().copied().rfind(|call| is_same(&self.calls[*call].callers, &sender))
        };
        let (call, begins) = match (ours, asking.op.is_send()) {
            (Some(call), is_send) => (call, is_send.then_some(CallEvent::Sending)),
            (None, true) => {
                (self.observe_send(peer, frame, &asking), Some(CallEvent::Observed { budget: asking.budget() }))
            }
            (None, false) => match known() {
                Some(call) => (call, None),
                None => (
                    self.observe_setup(peer, frame, asking.op.name(), "", 0),
                    Some(CallEvent::Observed { budget: None }),
                ),
            },
        };
        let attempt = begins.map(|fact| {
            self.agents.dialects.insert(call, asking.dialect);
            self.tell(call, fact);
            self.calls[call].attempts.len() - 1
        });
        if let Some(key) = self.calls[call].sent_key().filter(|_| attempt.is_some()).cloned() {
            self.add_key(peer, key, call);
        }
        if let Some(peer) = self.peer_mut(peer).filter(|_| asking.op.is_card() && attempt.is_some()) {
            peer.list_calls.push(call);
        }
        let (origin, body) = (Origin { call, attempt, is_tapped: ours.is_none() }, self.body());
        let signals = self.agents.decoder.sent((frame.link, exchange), &asking, origin, body);
        self.heed_agent(frame.link, Some(origin), signals);
        self.attribute(call);
        Some(())
    }

    /// The call of a request that a fault stopped, if that is a send.
    pub(super) fn stopped_send(&mut self, frame: &Frame<'_>) -> Option<Stopped> {
        let text = frame.payload().lossy().0;
        let (asking, peer) = (ParsedRequest::of(frame, &text)?, self.peer_on_link(frame.link));
        let (request, key) = (frame.request_or(message::fingerprint(peer, &asking.message())), asking.key());
        let earlier = self.repeated_send(peer, request, key.as_ref(), &self.sender_of(peer, frame));
        self.place_of_stopped(request, earlier).or_else(|| {
            let call = self.observe_send(peer, frame, &asking);
            self.agents.dialects.insert(call, asking.dialect);
            if let Some(key) = self.calls[call].sent_key().filter(|_| !self.is_for_guard(call)).cloned() {
                self.add_key(peer, key, call);
            }
            Some(Stopped::Attempt(call))
        })
    }

    /// A guard has taken a request for a retry, so that request's own key names the call from now on.
    fn note_stand_in(&mut self, frame: &Frame<'_>) -> Option<()> {
        let number = self.call_index(frame.call?)?;
        let call = Some(&self.calls[number]).filter(|call| call.rules.finds_tasks())?;
        call.client_requests().last().filter(|visit| visit.can_reuse_result)?;
        let key = ParsedRequest::new("POST", "/message:send", None, &frame.payload().lossy().0)?.key()?;
        self.add_key(call.target.identity, key, number);
        Some(())
    }

    fn observe_send(&mut self, peer: Digest, frame: &Frame<'_>, asking: &ParsedRequest<'_>) -> usize {
        let (request, key) = (frame.request_or(message::fingerprint(peer, &asking.message())), asking.key());
        let sender = self.sender_of(peer, frame);
        let earlier = self.repeated_send(peer, request, key.as_ref(), &sender);
        if let Some(call) = earlier.or_else(|| self.wake_for(request, &sender)) {
            if let Some(alias) = key.filter(|key| self.add_key(peer, key.clone(), call)) {
                self.agents.aliases.entry(call).or_default().push(alias);
            }
            return call;
        }
        let mut rules = self.tap_rules(a2a::SEND_NAME).map(|it| it.rules.clone()).unwrap_or_default();
        Arc::make_mut(&mut rules).verify = Some(VerifySpec::task_search());
        let (number, derived) = (self.begin(self.derive_id(0), peer, a2a::SEND, a2a::SEND_NAME), self.derive_key(0));
        let call = &mut self.calls[number];
        call.key_origin = if key.is_some() { KeyOrigin::Agents } else { KeyOrigin::Derived };
        (call.key, call.request, call.rules) = (key.or(Some(derived)), request, rules);
        call.callers = sender;
        let header = frame.http.as_ref().and_then(|http| http.headers.get("traceparent").cloned());
        call.trace = header.or_else(|| asking.traceparent()).as_deref().and_then(mcp::trace);
        self.nominate(number, request);
        number
    }

    fn heed_agent(&mut self, link: LinkId, origin: Option<Origin>, signals: Vec<Signal>) {
        // The operator may have reached a call's peer under another name or address.
        let peer = origin.map_or(self.peer_on_link(link), |origin| self.calls[origin.call].target.identity);
        for signal in signals {
            match signal {
                Signal::Event(call, CallEvent::Task(task, TaskUpdate::Named { attempt })) => {
                    self.name_task(call, task, attempt)
                }
                Signal::Event(call, fact) => {
                    if let CallEvent::Concluded { outcome, .. } = &fact {
                        self.take_pulse(peer, outcome);
                    }
                    self.tell(call, fact);
                }
                Signal::TaskHasKey(task, key) => {
                    let is_askers = |call: &Call| {
                        origin.is_none_or(|origin| is_same(&call.callers, &self.calls[origin.call].callers))
                    };
                    if let Some(call) = self.send_with(peer, &key, is_askers) {
                        self.name_task(call, task, None);
                    }
                }
                Signal::TaskUpdate(task, news) => {
                    let is_shown = matches!(news, TaskUpdate::Reported { .. } | TaskUpdate::SeenByClient(_));
                    let calls = self.listeners(peer, &task, origin.map(|origin| origin.call), is_shown);
                    if let (TaskUpdate::Reported { chunk: piece, .. }, Some(origin), []) = (&news, origin, &calls[..]) {
                        self.agents
                            .primers
                            .extend((piece.is_whole && !origin.is_tapped).then_some((origin.call, *piece)));
                    }
                    calls.into_iter().for_each(|call| self.tell(call, CallEvent::Task(task.clone(), news.clone())));
                }
            }
        }
    }

    /// A call that answers a task takes it over, with what is known of it, since its own stream may
    /// open with a mere update.
    pub(super) fn name_task(&mut self, call: usize, task: TaskId, attempt: Option<usize>) {
        self.tell(call, CallEvent::Task(task.clone(), TaskUpdate::Named { attempt }));
        let calls = self.agents.tasks.entry((self.calls[call].target.identity, task.clone())).or_default();
        if calls.contains(&call) {
            return;
        }
        let holders = calls.clone();
        calls.push(call);
        let latest = |wanted: Relation| {
            let is_wanted =
                |holder: &usize| relation(&self.calls[*holder].callers, &self.calls[call].callers) == wanted;
            holders.iter().copied().rfind(is_wanted)
        };
        // Whoever answers a question may have a new credential by then, but gets nothing from an unknown caller's call.
        let asker = latest(Relation::Unknown).filter(|holder| self.calls[*holder].state() == State::NeedsInput);
        let own = latest(Relation::Same);
        let mut pieces = Vec::from_iter(self.agents.primers.remove(&call));
        if let Some(own) = own {
            pieces = self.calls[own]
                .tasks()
                .iter()
                .find(|it| it.id == task)
                .map(|it| it.current_chunks())
                .unwrap_or_default();
        }
        if let Some(earlier) = own.or(asker) {
            self.change(earlier, CallEvent::Task(task.clone(), TaskUpdate::ContinuedBy(self.calls[call].id)));
        }
        pieces
            .into_iter()
            .for_each(|piece| self.change(call, CallEvent::Task(task.clone(), TaskUpdate::Recalled(piece))));
    }

    /// Makes the tasks of a call that was taken over from another session known here.
    pub(super) fn adopt_tasks(&mut self, call: usize) {
        let (peer, key) = (self.calls[call].target.identity, self.calls[call].key.clone());
        for task in self.calls[call].tasks() {
            self.agents.tasks.entry((peer, task.id.clone())).or_default().push(call);
        }
        if let Some(key) = key.filter(|_| self.calls[call].rules.finds_tasks()) {
            self.add_key(peer, key, call);
        }
    }

    pub(super) fn note_task(&mut self, TaskNote { call, task, step }: TaskNote) {
        let cause = |text: String, again_ms: Option<u64>| {
            Box::new(Cause { text: text.into(), retryability: Retryability::from_millis(again_ms) })
        };
        let Some(call) = self.call_index(call) else { return };
        let news = match step {
            TaskStep::Found => return self.name_task(call, task, None),
            TaskStep::Missed { reason, again_ms } => TaskUpdate::PollFailed(cause(reason, again_ms)),
            TaskStep::Forgotten => TaskUpdate::Forgotten,
            TaskStep::Unwanted => TaskUpdate::Unwanted,
            TaskStep::Cancel => TaskUpdate::CancelRequested,
            TaskStep::CancelFailed { reason, again_ms } => TaskUpdate::CancelFailed(cause(reason, again_ms)),
            TaskStep::HandedOn(heir) => TaskUpdate::ContinuedBy(heir),
        };
        self.tell(call, CallEvent::Task(task, news));
    }

    pub fn peer_on_link(&self, link: LinkId) -> Digest {
        self.links.get(&link).map(|link| link.peer).unwrap_or_default()
    }
}
