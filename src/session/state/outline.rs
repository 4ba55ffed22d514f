//! The outline of a coding agent's conversation: a tree of entries, each of which points at its record.
//!
//! The entries of the main conversation are the roots. A subagent's entries are under one `Subagent` entry, which is under
//! the call that started it, and a script's calls are under that script. Entries are numbered in the order of their records,
//! so the outline at an earlier moment is a prefix of this one.

use hashbrown::HashMap;

use crate::engine::{CallIndex, RecordRef};
use crate::journal::{MessagePart, ObservedMessage, ThreadId, TokenCounts};

/// An entry is not put under one that has this many ancestors.
const MAX_DEPTH: usize = 32;
/// How much is kept of the name of a model or a subagent.
const MAX_NAME_BYTES: usize = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryIndex(u32);

#[derive(Clone, Copy, Debug)]
pub struct OutlineEntry {
    pub record: RecordRef,
    pub parent: Option<EntryIndex>,
    pub kind: EntryKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Prompt,
    Turn(TurnIndex),
    Text,
    Thinking,
    /// One attempt of a call. A retry has an entry of its own, in the turn that asked for it.
    Call {
        call: CallIndex,
        attempt: u32,
    },
    Subagent(ThreadIndex),
    Compaction,
    Notice,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TurnIndex(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadIndex(u32);

pub struct OutlineTurn {
    /// Counted from 1 in each thread.
    pub number: u32,
    /// The model, unless the thread's previous turn had the same.
    pub new_model: Option<Box<str>>,
    /// The turn's tokens, and the record that first gave any.
    pub usage: Option<(RecordRef, TokenCounts)>,
}

/// The main conversation, or that of one subagent.
#[derive(Default)]
pub struct Thread {
    pub name: Box<str>,
    /// The entries of the thread's turns, and of its calls.
    pub turns: Vec<EntryIndex>,
    pub calls: Vec<EntryIndex>,
    /// The `Subagent` entry, which the main thread lacks.
    entry: Option<EntryIndex>,
    model: Box<str>,
}

/// The fields of an `observed` record that place its call in the conversation.
pub(super) struct CallPlace {
    pub thread: ThreadId,
    pub source_id: Option<String>,
    pub parent: Option<String>,
}

#[derive(Default)]
pub struct Outline {
    entries: Vec<OutlineEntry>,
    /// The roots and each entry's children, in ascending order.
    roots: Vec<EntryIndex>,
    children: HashMap<EntryIndex, Vec<EntryIndex>>,
    turns: Vec<OutlineTurn>,
    threads: Vec<Thread>,
    thread_indices: HashMap<ThreadId, ThreadIndex>,
    /// The entry and the thread of each call, by the id that the agent gave it.
    sources: HashMap<Box<str>, (EntryIndex, ThreadIndex)>,
    /// The subagents whose starting call has yet to be read, by the id of that call.
    unattached: HashMap<Box<str>, Vec<EntryIndex>>,
    /// The tokens of the whole session, after each record that changed them.
    totals: Vec<(RecordRef, TokenCounts)>,
    /// What the user typed, in order.
    prompts: Vec<EntryIndex>,
    has_messages: bool,
}

/// Reading, whatever moment is shown.
impl Outline {
    /// Whether there is a conversation, and not only the calls that a hook saw.
    pub fn has_messages(&self) -> bool {
        self.has_messages
    }

    pub fn get(&self, index: EntryIndex) -> OutlineEntry {
        self.entries[index.0 as usize]
    }

    /// The index of the first entry whose record is at `row` or later, which need not exist yet.
    pub fn first_from(&self, row: usize) -> EntryIndex {
        EntryIndex(self.entries.partition_point(|entry| (entry.record.0 as usize) < row) as u32)
    }

    /// The entries before `end`, in the order of their records.
    pub fn before(&self, end: EntryIndex) -> impl DoubleEndedIterator<Item = EntryIndex> + use<> {
        (0..end.0).map(EntryIndex)
    }

    /// The children of an entry, or for `None` the roots.
    pub fn children(&self, parent: Option<EntryIndex>) -> &[EntryIndex] {
        parent.map_or(&self.roots[..], |parent| self.children.get(&parent).map_or(&[], Vec::as_slice))
    }

    /// The user's latest prompt before an entry.
    pub fn prompt_before(&self, index: EntryIndex) -> Option<EntryIndex> {
        self.prompts[..self.prompts.partition_point(|prompt| *prompt < index)].last().copied()
    }

    /// An entry's ancestors, the nearest first.
    pub fn ancestors(&self, index: EntryIndex) -> impl Iterator<Item = EntryIndex> {
        std::iter::successors(self.get(index).parent, |parent| self.get(*parent).parent)
    }

    pub fn turn(&self, index: TurnIndex) -> &OutlineTurn {
        &self.turns[index.0 as usize]
    }

    pub fn thread(&self, index: ThreadIndex) -> &Thread {
        &self.threads[index.0 as usize]
    }

    pub fn main_thread(&self) -> Option<&Thread> {
        self.thread_indices.get(&ThreadId::default()).map(|index| self.thread(*index))
    }

    pub fn threads(&self) -> &[Thread] {
        &self.threads
    }

    /// The tokens of all turns, as the first `rows` records give them.
    pub fn total_tokens(&self, rows: usize) -> TokenCounts {
        let known = self.totals.partition_point(|(record, _)| (record.0 as usize) < rows);
        self.totals[..known].last().map(|(_, total)| *total).unwrap_or_default()
    }
}

/// Applying records.
impl Outline {
    pub(super) fn add_message(&mut self, record: RecordRef, message: &ObservedMessage) {
        self.has_messages = true;
        let thread = self.thread_named(&message.thread, record);
        let kind = match &message.part {
            MessagePart::Prompt { .. } => EntryKind::Prompt,
            MessagePart::Text { text } if !text.trim().is_empty() => EntryKind::Text,
            MessagePart::Thinking { text } if !text.trim().is_empty() => EntryKind::Thinking,
            MessagePart::Compaction { .. } => EntryKind::Compaction,
            MessagePart::Notice { .. } => EntryKind::Notice,
            MessagePart::Turn { model } => return self.add_turn(record, thread, model),
            MessagePart::Usage(tokens) => return self.set_usage(record, thread, *tokens),
            MessagePart::Subagent { started_by, name } => {
                if !name.is_empty() {
                    self.threads[thread.0 as usize].name = shortened(name);
                }
                if let Some(source_id) = started_by {
                    self.attach_thread(thread, source_id);
                }
                return;
            }
            MessagePart::Text { .. } | MessagePart::Thinking { .. } | MessagePart::Unknown => return,
        };
        self.push(record, self.thread(thread).entry, kind);
    }

    pub(super) fn add_call(&mut self, record: RecordRef, place: CallPlace, call: CallIndex, attempt: usize) {
        let thread = self.thread_named(&place.thread, record);
        let mut parent = self.thread(thread).entry;
        if let Some(source_id) = &place.parent {
            match self.sources.get(source_id.as_str()) {
                Some((script, of_script)) if *of_script == thread => {
                    parent = Some(*script).filter(|script| self.has_room_under(*script)).or(parent);
                }
                _ => self.attach_thread(thread, source_id),
            }
        }
        let entry = self.push(record, parent, EntryKind::Call { call, attempt: attempt as u32 });
        self.threads[thread.0 as usize].calls.push(entry);
        let Some(source_id) = place.source_id else { return };
        for subagent in self.unattached.remove(source_id.as_str()).unwrap_or_default() {
            self.attach(subagent, entry);
        }
        self.sources.insert(source_id.into(), (entry, thread));
    }

    fn add_turn(&mut self, record: RecordRef, index: ThreadIndex, model: &str) {
        let entry = self.push(record, self.thread(index).entry, EntryKind::Turn(TurnIndex(self.turns.len() as u32)));
        let thread = &mut self.threads[index.0 as usize];
        thread.turns.push(entry);
        let new_model = Some(shortened(model)).filter(|model| !model.is_empty() && *model != thread.model);
        if let Some(model) = &new_model {
            thread.model = model.clone();
        }
        self.turns.push(OutlineTurn { number: thread.turns.len() as u32, new_model, usage: None });
    }

    fn set_usage(&mut self, record: RecordRef, thread: ThreadIndex, tokens: TokenCounts) {
        let Some(EntryKind::Turn(turn)) = self.thread(thread).turns.last().map(|entry| self.get(*entry).kind) else {
            return;
        };
        let usage = &mut self.turns[turn.0 as usize].usage;
        let (first, replaced) = usage.unwrap_or((record, TokenCounts::default()));
        *usage = Some((first, tokens));
        let total = self.total_tokens(usize::MAX);
        let updated =
            |count: fn(TokenCounts) -> u64| count(total).saturating_sub(count(replaced)).saturating_add(count(tokens));
        let total = TokenCounts {
            input: updated(|tokens| tokens.input),
            cached: updated(|tokens| tokens.cached),
            output: updated(|tokens| tokens.output),
        };
        self.totals.push((record, total));
    }

    /// Finds a thread, or begins it. A subagent is a root until the call that started it is known.
    fn thread_named(&mut self, id: &ThreadId, record: RecordRef) -> ThreadIndex {
        if let Some(index) = self.thread_indices.get(id) {
            return *index;
        }
        let index = ThreadIndex(self.threads.len() as u32);
        let entry = (!id.is_main()).then(|| self.push(record, None, EntryKind::Subagent(index)));
        self.threads.push(Thread { entry, ..Thread::default() });
        self.thread_indices.insert(id.clone(), index);
        index
    }

    fn push(&mut self, record: RecordRef, parent: Option<EntryIndex>, kind: EntryKind) -> EntryIndex {
        let index = EntryIndex(self.entries.len() as u32);
        self.entries.push(OutlineEntry { record, parent, kind });
        self.prompts.extend((kind == EntryKind::Prompt && parent.is_none()).then_some(index));
        match parent {
            Some(parent) => self.children.entry(parent).or_default().push(index),
            None => self.roots.push(index),
        }
        index
    }

    fn attach_thread(&mut self, thread: ThreadIndex, source_id: &str) {
        let Some(subagent) = self.thread(thread).entry else { return };
        match self.sources.get(source_id) {
            Some((call, _)) => self.attach(subagent, *call),
            None => self.unattached.entry(source_id.into()).or_default().push(subagent),
        }
    }

    /// Moves a subagent from the roots to a call, unless it has moved already or the call is its own.
    fn attach(&mut self, subagent: EntryIndex, call: EntryIndex) {
        let Ok(position) = self.roots.binary_search(&subagent) else { return };
        if !self.has_room_under(call) || self.ancestors(call).any(|ancestor| ancestor == subagent) {
            return;
        }
        self.roots.remove(position);
        self.entries[subagent.0 as usize].parent = Some(call);
        let siblings = self.children.entry(call).or_default();
        siblings.insert(siblings.partition_point(|sibling| *sibling < subagent), subagent);
    }

    fn has_room_under(&self, parent: EntryIndex) -> bool {
        self.ancestors(parent).nth(MAX_DEPTH - 1).is_none()
    }
}

fn shortened(name: &str) -> Box<str> {
    name[..name.floor_char_boundary(MAX_NAME_BYTES)].into()
}
