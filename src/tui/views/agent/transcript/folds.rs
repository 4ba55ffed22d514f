//! Which parts of a conversation are open, by default and by the operator's choice.

use std::collections::{HashMap, HashSet};

use crate::engine::{Call, Flag, State};
use crate::session::query::transcript::AgentTranscript;
use crate::session::state::outline::{EntryIndex, EntryKind, ThreadIndex};
use crate::session::{CallRef, Session, Timeline};

/// How many of a thread's latest calls are searched for findings.
const MAX_SEARCHED_CALLS: usize = 1_024;

/// One session's conversation, with the verdicts that the timeline has for its calls.
#[derive(Clone, Copy)]
pub struct Tree<'a> {
    pub timeline: &'a Timeline,
    pub session: &'a Session,
    pub transcript: AgentTranscript<'a>,
    index: u32,
}

impl<'a> Tree<'a> {
    pub fn new(timeline: &'a Timeline, index: usize) -> Tree<'a> {
        let session = &timeline.sessions[index];
        Tree { timeline, session, transcript: AgentTranscript::of(session), index: index as u32 }
    }

    pub fn has_children(self, entry: EntryIndex) -> bool {
        !self.transcript.children(Some(entry)).is_empty()
    }

    /// The call that has the verdict for an entry, which is a tap's or a hook's if one of those saw it too.
    pub fn judged_call(self, entry: EntryIndex) -> Option<CallRef> {
        let (call, _) = self.transcript.call(entry)?;
        let own = CallRef { session: self.index, call };
        let judged = self.timeline.counterpart(own);
        // At an earlier moment, the other source may have yet to see the call.
        Some(if self.timeline.get(judged).0.state.is_known(judged.call) { judged } else { own })
    }

    /// Those of some entries whose calls have a finding, the latest first. A retry does not count again.
    pub fn findings(self, calls: &'a [EntryIndex]) -> impl Iterator<Item = (EntryIndex, &'a Call)> {
        let latest = self.transcript.known(calls).iter().rev().take(MAX_SEARCHED_CALLS);
        let first_attempts = latest.filter(move |entry| matches!(self.transcript.call(**entry), Some((_, 0))));
        let judged =
            first_attempts.filter_map(move |entry| Some((*entry, self.timeline.get(self.judged_call(*entry)?).1)));
        judged.filter(|(_, call)| has_finding(call))
    }

    /// Whether the call that started a subagent still runs.
    pub fn is_running(self, subagent: EntryIndex) -> bool {
        let call_ref = self.transcript.get(subagent).parent.and_then(|parent| self.judged_call(parent));
        call_ref.is_some_and(|call_ref| self.timeline.get(call_ref).1.state() == State::Running)
    }

    fn has_findings(self, thread: ThreadIndex) -> bool {
        self.findings(&self.transcript.outline.thread(thread).calls).next().is_some()
    }
}

pub fn has_finding(call: &Call) -> bool {
    call.needs_attention() || (call.is_remote_write() && (call.has(Flag::Duplicate) || call.has(Flag::MaybeDuplicate)))
}

#[derive(Default)]
pub struct Folds {
    /// The entries whose children the operator has shown or hidden.
    open: HashMap<EntryIndex, bool>,
    /// The entries whose text is shown beyond its first lines.
    expanded: HashSet<EntryIndex>,
}

impl Folds {
    /// By default, a subagent is open only while it runs or if it has a finding.
    pub fn is_open(&self, entry: EntryIndex, tree: Tree<'_>) -> bool {
        self.open.get(&entry).copied().unwrap_or_else(|| match tree.transcript.get(entry).kind {
            EntryKind::Subagent(thread) => tree.is_running(entry) || tree.has_findings(thread),
            _ => true,
        })
    }

    pub fn set_open(&mut self, entry: EntryIndex, is_open: bool) {
        self.open.insert(entry, is_open);
    }

    pub fn open_ancestors(&mut self, entry: EntryIndex, transcript: AgentTranscript<'_>) {
        self.open.extend(transcript.outline.ancestors(entry).map(|ancestor| (ancestor, true)));
    }

    pub fn is_expanded(&self, entry: EntryIndex) -> bool {
        self.expanded.contains(&entry)
    }

    pub fn set_expanded(&mut self, entry: EntryIndex, is_expanded: bool) {
        if is_expanded {
            self.expanded.insert(entry);
        } else {
            self.expanded.remove(&entry);
        }
    }
}
