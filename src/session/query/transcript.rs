//! A coding agent's conversation at the moment that is shown: a walk through its outline, and the body of each entry.

use crate::engine::{CallIndex, RecordRef};
use crate::journal::{self, Event, MessagePart, TokenCounts};
use crate::protocol::mcp::observed;
use crate::session::state::outline::{EntryIndex, EntryKind, Outline, OutlineEntry, TurnIndex};
use crate::session::{Answer, Session};

/// No step costs more than the depth of the tree, and only the methods that return a `Result` read the recording.
#[derive(Clone, Copy)]
pub struct AgentTranscript<'a> {
    session: &'a Session,
    pub outline: &'a Outline,
    /// The first entry that has not been written yet.
    end: EntryIndex,
}

impl<'a> AgentTranscript<'a> {
    pub fn of(session: &'a Session) -> AgentTranscript<'a> {
        let outline = &session.state.outline;
        AgentTranscript { session, outline, end: outline.first_from(session.rows().count()) }
    }

    pub fn get(self, entry: EntryIndex) -> OutlineEntry {
        self.outline.get(entry)
    }

    /// Whether an entry and all its ancestors have been written.
    pub fn contains(self, entry: EntryIndex) -> bool {
        entry < self.end && self.outline.ancestors(entry).all(|ancestor| ancestor < self.end)
    }

    /// Those of some ascending entries that have been written.
    pub fn known(self, entries: &'a [EntryIndex]) -> &'a [EntryIndex] {
        &entries[..entries.partition_point(|entry| *entry < self.end)]
    }

    /// The children of an entry, or for `None` the roots.
    pub fn children(self, parent: Option<EntryIndex>) -> &'a [EntryIndex] {
        self.known(self.outline.children(parent))
    }

    /// Every entry, the one that was written last first.
    pub fn latest_first(self) -> impl Iterator<Item = EntryIndex> {
        self.outline.before(self.end).rev()
    }

    pub fn first(self) -> Option<EntryIndex> {
        self.children(None).first().copied()
    }

    /// The last entry in reading order. This and the other steps enter only the entries that are open.
    pub fn last(self, is_open: impl Fn(EntryIndex) -> bool) -> Option<EntryIndex> {
        Some(self.last_under(*self.children(None).last()?, is_open))
    }

    pub fn next(self, entry: EntryIndex, is_open: impl Fn(EntryIndex) -> bool) -> Option<EntryIndex> {
        if let Some(child) = self.children(Some(entry)).first().filter(|_| is_open(entry)) {
            return Some(*child);
        }
        std::iter::once(entry).chain(self.outline.ancestors(entry)).find_map(|entry| {
            let siblings = self.children(self.get(entry).parent);
            siblings.get(siblings.partition_point(|sibling| *sibling <= entry)).copied()
        })
    }

    pub fn previous(self, entry: EntryIndex, is_open: impl Fn(EntryIndex) -> bool) -> Option<EntryIndex> {
        let parent = self.get(entry).parent;
        let siblings = self.children(parent);
        let earlier = siblings[..siblings.partition_point(|sibling| *sibling < entry)].last();
        earlier.map(|earlier| self.last_under(*earlier, is_open)).or(parent)
    }

    fn last_under(self, mut entry: EntryIndex, is_open: impl Fn(EntryIndex) -> bool) -> EntryIndex {
        while let Some(child) = self.children(Some(entry)).last().filter(|_| is_open(entry)) {
            entry = *child;
        }
        entry
    }

    /// Every entry in reading order, with each subagent's entries after the call that started it.
    pub fn walk(self) -> impl Iterator<Item = EntryIndex> {
        std::iter::successors(self.first(), move |entry| self.next(*entry, |_| true))
    }

    /// The call of an entry, with the index of the entry's attempt.
    pub fn call(self, entry: EntryIndex) -> Option<(CallIndex, usize)> {
        let EntryKind::Call { call, attempt } = self.get(entry).kind else { return None };
        Some((call, attempt as usize))
    }

    /// The entry that first asked for a call.
    pub fn entry_of(self, call: CallIndex) -> Option<EntryIndex> {
        let span = self.session.rows().span(call);
        let first = self.outline.first_from(span.start);
        // The same record may also begin the thread of a subagent.
        let end = self.outline.first_from(span.start + 1).min(self.end);
        let mut of_record = self.outline.before(end).rev().take_while(|entry| *entry >= first);
        of_record.find(|entry| self.call(*entry).is_some_and(|(own, _)| own == call) && self.contains(*entry))
    }

    pub fn tokens(self, turn: TurnIndex) -> Option<TokenCounts> {
        let (record, tokens) = self.outline.turn(turn).usage?;
        ((record.0 as usize) < self.session.rows().count()).then_some(tokens)
    }

    pub fn total_tokens(self) -> TokenCounts {
        self.outline.total_tokens(self.session.rows().count())
    }

    /// The content of an entry that is not a call.
    pub fn message(self, entry: EntryIndex) -> Result<Option<MessagePart>, journal::Error> {
        self.session.rows().read(self.get(entry).record, |record| match record.event {
            Event::Message(message) => Some(message.part),
            _ => None,
        })
    }

    /// The first thing that the user typed.
    pub fn first_prompt(self) -> Result<String, journal::Error> {
        let first = self.children(None).iter().find(|entry| self.get(**entry).kind == EntryKind::Prompt);
        Ok(first.map_or(Ok(None), |entry| self.message(*entry))?.map(message_text).unwrap_or_default())
    }

    /// The JSON of the arguments in a call's entry. Those of a retry may differ from the call's own.
    pub fn arguments(self, entry: EntryIndex) -> Result<String, journal::Error> {
        self.session.rows().read(self.get(entry).record, |record| match &record.event {
            Event::Observed(call) => observed::arguments(call),
            _ => "{}".into(),
        })
    }

    /// The record of the answer to an entry's attempt, once there is one.
    pub fn answer_record(self, entry: EntryIndex) -> Option<RecordRef> {
        let (call, attempt) = self.call(entry)?;
        Some(self.session.calls()[call].attempts.get(attempt)?.answer?.0)
    }

    pub fn answer(self, entry: EntryIndex) -> Result<Option<Answer>, journal::Error> {
        self.answer_record(entry).map_or(Ok(None), |record| self.session.payloads().reply((record, 0)))
    }
}

/// The text of a message, which is empty for a part that has none.
pub fn message_text(part: MessagePart) -> String {
    match part {
        MessagePart::Prompt { text }
        | MessagePart::Text { text }
        | MessagePart::Thinking { text }
        | MessagePart::Notice { text }
        | MessagePart::Compaction { summary: text, .. } => text,
        MessagePart::Subagent { .. } | MessagePart::Turn { .. } | MessagePart::Usage(_) | MessagePart::Unknown => {
            String::new()
        }
    }
}
