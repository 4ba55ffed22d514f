//! The rows of each entry of a conversation. What has to be read or wrapped is cached, and verdicts are laid out anew.

use std::collections::HashMap;

use ratatui::text::{Line, Span};

use super::body::{Body, BodyReader};
use super::call;
use super::folds::{Folds, Tree};
use crate::engine::RecordRef;
use crate::session::format_local_time;
use crate::session::present::tokens::describe_tokens;
use crate::session::state::outline::{EntryIndex, EntryKind, ThreadIndex, TurnIndex};
use crate::tui::theme::Theme;
use crate::tui::widgets::spans::{justified, padded};
use crate::util::text::{plural, truncate};

/// How many bodies are remembered: several screens' worth.
const MAX_CACHED: usize = 512;
/// Deeper entries are indented no further.
const MAX_INDENT: usize = 6;
/// The columns that a prompt leaves free for its time.
const TIME_WIDTH: usize = 7;

#[derive(Default)]
pub struct BodyCache {
    bodies: HashMap<EntryIndex, (BodyKey, Body)>,
    /// The theme whose styles the bodies have.
    theme: Theme,
}

/// All else that a body depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
struct BodyKey {
    width: usize,
    is_expanded: bool,
    answer: Option<RecordRef>,
}

impl BodyCache {
    /// Whether an entry had more text than was shown of it.
    pub fn is_cut(&self, entry: EntryIndex) -> bool {
        self.bodies.get(&entry).is_some_and(|(_, body)| body.is_cut)
    }
}

/// The visible entries of a conversation, as blocks of rows.
pub struct Blocks<'a> {
    pub tree: Tree<'a>,
    folds: &'a Folds,
    cache: &'a mut BodyCache,
    theme: &'a Theme,
    width: usize,
}

impl<'a> Blocks<'a> {
    pub fn new(
        tree: Tree<'a>,
        folds: &'a Folds,
        cache: &'a mut BodyCache,
        theme: &'a Theme,
        width: usize,
    ) -> Blocks<'a> {
        if cache.theme != *theme || cache.bodies.len() > MAX_CACHED {
            *cache = BodyCache { bodies: HashMap::new(), theme: theme.clone() };
        }
        Blocks { tree, folds, cache, theme, width }
    }

    fn is_open(&self, entry: EntryIndex) -> bool {
        self.folds.is_open(entry, self.tree)
    }

    pub fn is_visible(&self, entry: EntryIndex) -> bool {
        let transcript = self.tree.transcript;
        transcript.contains(entry) && transcript.outline.ancestors(entry).all(|ancestor| self.is_open(ancestor))
    }

    pub fn next(&self, entry: EntryIndex) -> Option<EntryIndex> {
        self.tree.transcript.next(entry, |entry| self.is_open(entry))
    }

    pub fn previous(&self, entry: EntryIndex) -> Option<EntryIndex> {
        self.tree.transcript.previous(entry, |entry| self.is_open(entry))
    }

    pub fn last(&self) -> Option<EntryIndex> {
        self.tree.transcript.last(|entry| self.is_open(entry))
    }

    pub fn height(&mut self, entry: EntryIndex) -> isize {
        self.lines(entry).len() as isize
    }

    /// How many blank rows an entry begins with. A prompt of the user's stands apart from what came before.
    pub fn margin(&self, entry: EntryIndex) -> usize {
        let own = self.tree.transcript.get(entry);
        let is_first = self.tree.transcript.first() == Some(entry);
        usize::from(own.kind == EntryKind::Prompt && own.parent.is_none() && !is_first)
    }

    /// An entry's rows, of which there is at least one.
    pub fn lines(&mut self, entry: EntryIndex) -> Vec<Line<'static>> {
        let indent = self.indent(entry);
        let width = self.width.saturating_sub(indent.iter().map(Span::width).sum());
        let mut lines = vec![Line::default(); self.margin(entry)];
        match self.tree.transcript.get(entry).kind {
            EntryKind::Turn(turn) => lines.push(self.turn(turn, width)),
            EntryKind::Subagent(thread) => lines.push(self.subagent(entry, thread, width)),
            EntryKind::Prompt => lines.extend(self.prompt(entry, width)),
            EntryKind::Call { .. } => {
                let (tree, theme) = (self.tree, self.theme);
                let hidden = if self.is_open(entry) { 0 } else { tree.transcript.children(Some(entry)).len() };
                lines.extend(call::lines(tree, entry, self.body(entry, width), hidden, theme, width));
            }
            _ => lines.extend(self.body(entry, width).lines.iter().cloned()),
        }
        if lines.is_empty() {
            lines.push(Line::default());
        }
        for line in &mut lines {
            line.spans.splice(..0, indent.iter().cloned());
        }
        lines
    }

    /// A rule for each subagent that an entry is in, and a gap for each call that it is under.
    fn indent(&self, entry: EntryIndex) -> Vec<Span<'static>> {
        let transcript = self.tree.transcript;
        let step = |ancestor| match transcript.get(ancestor).kind {
            EntryKind::Subagent(_) => Span::styled("│ ", self.theme.held),
            _ => Span::raw("  "),
        };
        let mut indent: Vec<_> = transcript.outline.ancestors(entry).take(MAX_INDENT).map(step).collect();
        indent.reverse();
        indent
    }

    fn body(&mut self, entry: EntryIndex, width: usize) -> &Body {
        let is_expanded = self.folds.is_expanded(entry);
        let key = BodyKey { width, is_expanded, answer: self.tree.transcript.answer_record(entry) };
        let read = || (key, BodyReader { tree: self.tree, theme: self.theme, width, is_expanded }.read(entry));
        let cached = self.cache.bodies.entry(entry).or_insert_with(read);
        if cached.0 != key {
            *cached = read();
        }
        &cached.1
    }

    fn prompt(&mut self, entry: EntryIndex, width: usize) -> Vec<Line<'static>> {
        let (tree, theme) = (self.tree, self.theme);
        let own = tree.transcript.get(entry);
        if own.parent.is_some() {
            return self.body(entry, width).lines.clone();
        }
        let wall = tree.session.rows().time_of(own.record.0 as usize);
        let time = wall.map(|wall| format_local_time(wall, "%R ")).filter(|time| time.len() < TIME_WIDTH);
        let mut lines = self.body(entry, width.saturating_sub(TIME_WIDTH)).lines.clone();
        if let Some((first, time)) = lines.first_mut().zip(time) {
            *first = justified(std::mem::take(&mut first.spans), vec![Span::styled(time, theme.muted)], width);
        }
        lines.into_iter().map(|line| padded(line, width, theme.prompt)).collect()
    }

    fn turn(&self, index: TurnIndex, width: usize) -> Line<'static> {
        let turn = self.tree.transcript.outline.turn(index);
        let model = turn.new_model.as_ref().map(|model| format!(" · {model}")).unwrap_or_default();
        let tokens = self.tree.transcript.tokens(index).map(|tokens| format!(" {}", describe_tokens(tokens)));
        let tokens = Span::styled(tokens.unwrap_or_default(), self.theme.muted);
        let name = truncate(&format!("turn {}{model} ", turn.number), width.saturating_sub(tokens.width() + 2));
        let name = Span::styled(name, self.theme.muted);
        let rule = "┄".repeat(width.saturating_sub(name.width() + tokens.width() + 2));
        Line::from(vec![Span::styled("┄ ", self.theme.border), name, Span::styled(rule, self.theme.border), tokens])
    }

    fn subagent(&self, entry: EntryIndex, index: ThreadIndex, width: usize) -> Line<'static> {
        let transcript = self.tree.transcript;
        let thread = transcript.outline.thread(index);
        let mark = if self.is_open(entry) { "▾ " } else { "▸ " };
        let name = if thread.name.is_empty() { "subagent" } else { &thread.name };
        let [turns, calls] = [&thread.turns, &thread.calls].map(|entries| transcript.known(entries).len());
        let left = vec![
            Span::styled(mark, self.theme.held),
            Span::styled(truncate(name, width / 2), self.theme.held.bold()),
            Span::styled(format!("  {} · {}", plural(turns, "turn"), plural(calls, "call")), self.theme.muted),
        ];
        let findings = self.tree.findings(&thread.calls).count();
        let findings =
            (findings > 0).then(|| Span::styled(format!("⚑ {}", plural(findings, "finding")), self.theme.bad));
        justified(left, Vec::from_iter(findings), width)
    }
}
