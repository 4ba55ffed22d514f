//! The state of a session, derived from its records. The state keeps small summaries and offsets, and never a payload.
//!
//! [`SessionState`] is a set of tables, each in its own file. `apply` takes one record at a time and offers it to the
//! `decoders`, one for each protocol. A record that none of them claims is one of indoubt's own `decisions`. Both change
//! the tables through a `Context`.

mod apply;
mod call_list;
mod call_task;
mod callers;
mod calls;
mod changes;
mod client_requests;
mod context;
mod damage;
mod decisions;
mod decoders;
mod eviction;
mod faults;
mod groups;
mod hints;
mod ids;
mod inherited;
mod methods;
mod observe;
pub mod outline;
mod paging;
mod peers;
mod preparser;
mod problem_marks;
mod records;
mod refusals;
mod retries;
mod rewind;
mod takeover;
mod tap_rules;
mod tasks;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::config::LlmApi;
use crate::engine::retry::HangUp;
use crate::engine::{Call, CallId, CallIndex, Digest, Key, Moment, Round, TaskId, Time};
use crate::journal::{Breakpoints, LinkId};
use crate::protocol::{a2a, mcp};
pub use call_list::CallList;
pub use callers::environment_digest;
pub use decoders::{ObservedIndex, OpenAttempt};
pub(super) use eviction::Eviction;
pub use methods::kind_of;
pub use peers::{Health, PeerProtocol, PeerState};
pub use problem_marks::ProblemKind;
pub use refusals::RefusedRequest;
pub(super) use rewind::RewindPoint;

#[derive(Default)]
pub struct SessionState {
    pub(super) calls: calls::CallTable,
    pub(super) records: records::RecordIndex,
    pub peers: peers::Peers,
    /// The calls that someone is waiting for.
    pub active: BTreeSet<CallIndex>,
    pub breakpoints: Breakpoints,
    pub faults: faults::FaultTracker,
    pub hints: hints::HintHistory,

    pub warnings: Vec<String>,
    /// How peers broke their protocols, apart from violations in the answer to a call of work.
    pub findings: Vec<peers::PeerFinding>,
    pub(super) damage: damage::DamageLog,

    /// Whether this is the session of a tap.
    pub is_tap: bool,
    /// The coding agent whose session this is, in a transcript or in a hook's recording.
    pub agent: Option<crate::journal::AgentSession>,
    /// The conversation of that agent.
    pub outline: outline::Outline,
    /// Whether that tap is a guard.
    pub is_guard: bool,
    /// Whether that tap's client has closed its end.
    pub is_client_disconnected: bool,
    /// When and how it did that.
    hang_up: Option<(Time, HangUp)>,
    /// Whether the session has had a later owner than the process that began it.
    pub(super) is_adopted: bool,

    pub conversations: decoders::ConversationDecoder,
    a2a: decoders::A2aDecoder,
    mcp: decoders::McpDecoder,

    changes: changes::ChangeLog,
    clock: records::Clock,
    ids: ids::IdGenerator,
    inherited: inherited::InheritedCalls,
    refusals: refusals::Refusals,
    retries: retries::RetryIndex,
    tap_rules: tap_rules::TapRuleSet,
    tasks: tasks::TaskRegistry,
    waiting: groups::WaitingCalls,
    history: Option<Box<rewind::History>>,
    pub(super) eviction: Option<Eviction>,
    page_file: Option<Arc<paging::PageFile>>,
}

impl SessionState {
    pub(super) fn new(session_id: &str, started: Time) -> SessionState {
        SessionState {
            clock: records::Clock::new(started),
            ids: ids::IdGenerator::new(session_id),
            ..SessionState::default()
        }
    }

    pub(super) fn preparser(&self) -> preparser::Preparser {
        preparser::Preparser::new(self.peers.last().map(|peer| peer.record.identity).unwrap_or_default())
    }

    /// The moment of the latest record.
    pub fn last_moment(&self) -> Moment {
        self.clock.latest()
    }

    /// The moment that a record's `t` stands for.
    pub fn moment(&self, t: u64) -> Moment {
        self.clock.moment(t)
    }
}

/// Calls, and the tree that they make.
impl SessionState {
    pub fn call_index(&self, id: CallId) -> Option<CallIndex> {
        self.calls.index_of(id)
    }

    pub fn record_count(&self) -> usize {
        self.records.len()
    }

    /// The calls that have changed since there were so many records. A call can be there more than once.
    pub fn calls_changed_since(&self, records: usize) -> Vec<CallIndex> {
        self.changes_since(records, usize::MAX).calls
    }

    /// About `limit` of the changes to calls, from a record on.
    pub(super) fn changes_since(&self, first_record: usize, limit: usize) -> changes::Changes {
        self.changes.since(first_record, limit, self.records.len())
    }

    pub fn children(&self, call: CallIndex) -> &[CallIndex] {
        self.calls.children(call)
    }

    /// A call's ancestors, the nearest first.
    pub fn ancestors(&self, call: CallIndex) -> impl Iterator<Item = CallIndex> {
        self.calls.ancestors(call)
    }

    /// A call's descendants, breadth first.
    pub fn descendants(&self, call: CallIndex) -> Vec<CallIndex> {
        self.calls.descendants(call)
    }

    /// The call itself if it is a group, or else its nearest ancestor that is a group.
    pub fn group_of(&self, call: CallIndex) -> Option<CallIndex> {
        self.calls.group_of(call)
    }
}

/// Peers and links.
impl SessionState {
    pub fn peer(&self, identity: Digest) -> Option<&PeerState> {
        self.peers.find(identity)
    }

    pub fn peer_on_link(&self, link: LinkId) -> Digest {
        self.peers.on_link(link)
    }

    pub fn next_link(&self) -> LinkId {
        self.peers.next_link()
    }
}

/// Retries and tasks.
impl SessionState {
    /// The calls of this session that an equal request may belong to, whoever made them.
    pub fn retry_candidates(&self, request: Digest) -> impl Iterator<Item = &Call> {
        self.retries.candidates(request).map(|call| &self.calls[call])
    }

    /// The call of this session whose question an equal request with this input would answer.
    pub fn continued_by(&self, request: Digest, round: Round, fits: impl Fn(&Call) -> bool) -> Option<CallIndex> {
        self.retries.continued_by(&self.calls, request, round, fits)
    }

    /// The requests that this session's guard did not send and that belong to no call, whatever point is shown.
    pub fn refused_requests(&self) -> &[RefusedRequest] {
        &self.refusals.requests
    }

    pub fn calls_with_task(&self, peer: Digest, task: &TaskId) -> &[CallIndex] {
        self.tasks.holders(peer, task)
    }

    /// Whether a tapped client has asked about this task, which began in another session.
    pub fn is_followed(&self, peer: Digest, task: &TaskId) -> bool {
        self.tasks.is_followed(peer, task)
    }

    pub fn has_pushed_end(&self, call: CallIndex) -> bool {
        self.tasks.has_pushed_end(call)
    }

    /// Whether the client has given up on the request that a fault was injected into.
    pub fn client_left_faulted_request(&self, injection: u64) -> bool {
        self.is_client_disconnected || self.faults.has_client_left(&self.calls, injection)
    }
}

/// Facts that only one protocol's decoder has.
impl SessionState {
    pub fn decoder(&self, link: LinkId) -> Option<&mcp::Decoder> {
        self.mcp.link(link)
    }

    pub fn observed(&self) -> &ObservedIndex {
        &self.mcp.observed
    }

    pub fn is_input_answered(&self, peer: Digest, task: &TaskId, key: &str) -> bool {
        self.mcp.is_input_answered(peer, task, key)
    }

    pub fn a2a_decoder(&self) -> &a2a::Decoder {
        self.a2a.exchanges()
    }

    /// Whether a link's requests are ACP's, which nothing in them shows.
    pub fn is_acp_link(&self, link: LinkId) -> bool {
        self.peers.protocol_on_link(link) == Some(PeerProtocol::Acp)
    }

    /// The dialect of a call's latest request, if that was in A2A.
    pub fn dialect(&self, call: CallIndex) -> Option<a2a::Dialect> {
        self.a2a.dialect(call)
    }

    /// The other keys under which a tapped client has sent a call again.
    pub fn key_aliases(&self, call: CallIndex) -> Vec<Key> {
        self.a2a.key_aliases(call)
    }

    /// How many push notifications have come for a call.
    pub fn push_count(&self, call: CallIndex) -> usize {
        self.a2a.push_count(call)
    }

    /// The API that a call used, if it is a turn.
    pub fn api_of(&self, call: CallIndex) -> Option<LlmApi> {
        self.peers.llm_api_of(&self.calls[call])
    }
}

/// Earlier moments.
impl SessionState {
    /// Keeps the events that are needed to show any earlier moment. Has no effect after the first record.
    pub(super) fn enable_history(&mut self) {
        if self.history.is_none() && self.records.is_empty() {
            self.history = Some(Box::default());
        }
    }

    /// Shows what was known at a point. `None` returns to the present, where the state must be to apply more records.
    pub(super) fn rewind(&mut self, to: Option<RewindPoint>) {
        if let Some(history) = &mut self.history {
            history.rewind(to, &mut self.calls, &self.records, &mut self.active);
        }
    }

    /// Like [`SessionState::rewind`], for a move that is taken back before any viewer looks.
    pub(super) fn rewind_unnoticed(&mut self, to: Option<RewindPoint>) {
        let first_changed = self.calls.first_changed;
        self.rewind(to);
        self.calls.first_changed = first_changed;
    }

    /// The point that is shown, unless that is the present.
    pub(super) fn rewind_point(&self) -> Option<RewindPoint> {
        self.history.as_ref()?.point()
    }

    /// When each record was written. This is empty unless history is enabled.
    pub(super) fn moments(&self) -> &[Moment] {
        self.history.as_ref().map_or(&[], |history| history.moments())
    }

    /// Whether a call has begun at the point that is shown.
    pub fn is_known(&self, call: CallIndex) -> bool {
        self.rewind_point().is_none_or(|point| self.records.span(call).start < point.rows)
    }

    /// How many calls have begun at the point that is shown.
    pub(super) fn known_call_count(&self) -> usize {
        self.rewind_point().map_or(self.calls.len(), |point| self.records.calls_begun_before(point.rows))
    }

    /// The records that brought one kind of problem, whatever point is shown.
    pub(super) fn problem_marks(&self, kind: ProblemKind) -> &[problem_marks::ProblemMark] {
        self.history.as_ref().map_or(&[], |history| history.problem_marks(kind))
    }

    /// Marks a call's latest record as a problem, for a flag that only a timeline finds.
    pub(super) fn mark_flagged(&mut self, call: CallIndex) {
        if let Some(history) = &mut self.history {
            history.marks.insert_flag(call, self.records.span(call).end.saturating_sub(1));
        }
    }

    /// The calls that someone is waiting for at the end of the recording, whatever point is shown.
    pub fn calls_in_progress(&self) -> impl Iterator<Item = (CallIndex, &Call)> {
        let history = self.history.as_deref();
        let active = history.and_then(rewind::History::present_active).unwrap_or(&self.active);
        active.iter().map(move |&call| {
            (call, history.and_then(|history| history.present_version(call)).unwrap_or(&self.calls[call]))
        })
    }
}
