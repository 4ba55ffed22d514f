//! A coding agent's session, as its user saw it.
//!
//! No list of rows is kept. The view has the selected entry and the row of the screen at which that begins, and each frame
//! walks the outline from there until the screen is full.

mod blocks;
mod body;
mod call;
mod draw;
mod folds;
mod overview;
mod position;

use std::time::Instant;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use crate::session::query::transcript::{AgentTranscript, message_text};
use crate::session::state::outline::EntryIndex;
use crate::session::{CallRef, Timeline};
use crate::tui::keymap::{Command, Launch, Motion, ViewId};
use crate::tui::shared::Shared;
use crate::tui::topic::{Tab, Topic};
use crate::tui::view::{Canvas, Change, DetailsTitle, Outcome, View};
use crate::tui::widgets::advice_lines;
use blocks::{Blocks, BodyCache};
use folds::{Folds, Tree};
use position::Position;

/// From this width, the details pane stands beside the conversation. On a narrower screen it opens on request.
const SIDE_BY_SIDE: u16 = 140;

pub struct TranscriptView {
    pub session: usize,
    position: Position,
    folds: Folds,
    bodies: BodyCache,
    /// The motions that wait for `advance`, which has the session to carry them out on.
    motions: Vec<Motion>,
    /// The entry on each row of the last frame.
    rows: Vec<EntryIndex>,
    /// The columns and rows that the conversation last had.
    size: (usize, usize),
}

/// Finds the entry that asked for a call, and the transcript's own copy of that call.
pub fn locate(call_ref: CallRef, timeline: &Timeline) -> Option<(CallRef, EntryIndex)> {
    let own = timeline.in_transcript(call_ref).unwrap_or(call_ref);
    let transcript = AgentTranscript::of(timeline.get(own).0);
    Some((own, transcript.entry_of(own.call).filter(|_| transcript.outline.has_messages())?))
}

impl TranscriptView {
    pub fn new(session: usize) -> TranscriptView {
        TranscriptView {
            session,
            position: Position::default(),
            folds: Folds::default(),
            bodies: BodyCache::default(),
            motions: Vec::new(),
            rows: Vec::new(),
            size: (76, 20),
        }
    }

    pub fn reveal(&mut self, entry: EntryIndex, timeline: &Timeline) {
        self.folds.open_ancestors(entry, self.tree(timeline).transcript);
        self.position.jump_to(entry, self.size.1);
    }

    fn tree<'a>(&self, timeline: &'a Timeline) -> Tree<'a> {
        Tree::new(timeline, self.session)
    }

    /// The selected entry, unless the moment that is shown has yet to reach it.
    fn selected(&self, timeline: &Timeline) -> Option<EntryIndex> {
        self.position.selected.filter(|entry| self.tree(timeline).transcript.contains(*entry))
    }

    /// Shows more of the selection: the entries under it, or else all of its text.
    fn unfold(&mut self, entry: EntryIndex, tree: Tree<'_>) {
        if tree.has_children(entry) && !self.folds.is_open(entry, tree) {
            self.folds.set_open(entry, true);
        } else {
            self.folds.set_expanded(entry, true);
        }
        self.position.pin();
    }

    /// Shows less of the selection, or else closes the entry that it is under.
    fn fold(&mut self, entry: EntryIndex, tree: Tree<'_>) {
        if self.folds.is_expanded(entry) {
            self.folds.set_expanded(entry, false);
        } else if tree.has_children(entry) && self.folds.is_open(entry, tree) {
            self.folds.set_open(entry, false);
        } else if let Some(parent) = tree.transcript.get(entry).parent {
            self.folds.set_open(parent, false);
            let row = self.rows.iter().position(|shown| *shown == parent);
            self.position.pick(parent, row.unwrap_or(0));
        }
        self.position.show_start();
    }
}

impl View for TranscriptView {
    fn title(&self) -> &'static str {
        "Agent"
    }

    fn apply(&mut self, change: Change, _shared: &Shared<'_>) {
        if matches!(change, Change::Seek) {
            self.position.follow();
        }
    }

    fn advance(&mut self, shared: &Shared<'_>, _deadline: Instant) -> bool {
        let before = self.position;
        let tree = self.tree(shared.timeline());
        let mut blocks = Blocks::new(tree, &self.folds, &mut self.bodies, &shared.theme, self.size.0);
        self.position.refresh(&blocks);
        for motion in self.motions.drain(..) {
            self.position.go(motion, &mut blocks, self.size.1);
        }
        // A subagent that closes by itself must not take the selection with it.
        if let Some(entry) = self.position.selected.filter(|_| self.position.is_pinned()) {
            self.folds.open_ancestors(entry, tree.transcript);
        }
        self.position != before
    }

    fn is_busy(&self, _timeline: &Timeline) -> bool {
        !self.motions.is_empty()
    }

    fn selected_call(&self, timeline: &Timeline) -> Option<CallRef> {
        self.tree(timeline).judged_call(self.selected(timeline)?)
    }

    /// No filter narrows a conversation.
    fn query<'a>(&'a self, _shared: &'a Shared<'_>) -> &'a str {
        ""
    }

    fn go(&mut self, motion: Motion) {
        self.motions.push(motion);
    }

    fn click(&mut self, row: usize) -> Outcome {
        if let Some(entry) = self.rows.get(row).copied().filter(|entry| Some(*entry) != self.position.selected) {
            self.position.pick(entry, self.rows.iter().position(|shown| *shown == entry).unwrap_or(row));
        }
        Outcome::Handled
    }

    fn pin_selection(&mut self) {
        self.position.pin();
    }

    fn handle(&mut self, command: Command, shared: &Shared<'_>) -> Outcome {
        if command == Command::Filter {
            return Outcome::Forward(ViewId::Calls);
        }
        let tree = self.tree(shared.timeline());
        let Some(entry) = self.selected(shared.timeline()) else { return Outcome::Ignored };
        let is_call = tree.transcript.call(entry).is_some();
        let is_open =
            if tree.has_children(entry) { self.folds.is_open(entry, tree) } else { self.folds.is_expanded(entry) };
        match command {
            Command::Unfold => self.unfold(entry, tree),
            Command::Fold => self.fold(entry, tree),
            Command::Open if !is_call && is_open => self.fold(entry, tree),
            Command::Open if !is_call => self.unfold(entry, tree),
            Command::Copy if !is_call => {
                let text = tree.transcript.message(entry).ok().flatten().map(message_text);
                return text.filter(|text| !text.is_empty()).map_or(Outcome::Handled, Outcome::Copy);
            }
            _ => return Outcome::Ignored,
        }
        Outcome::Handled
    }

    fn shows_hint(&self, command: Command, shared: &Shared<'_>) -> Option<bool> {
        let timeline = shared.timeline();
        let tree = self.tree(timeline);
        let selected = self.selected(timeline);
        let is_open = |entry| tree.has_children(entry) && self.folds.is_open(entry, tree);
        Some(match command {
            Command::Open => self.selected_call(timeline).is_some(),
            Command::Unfold => selected.is_some_and(|entry| {
                (tree.has_children(entry) && !is_open(entry))
                    || (self.bodies.is_cut(entry) && !self.folds.is_expanded(entry))
            }),
            Command::Fold => selected.is_some_and(|entry| is_open(entry) || self.folds.is_expanded(entry)),
            Command::Launch(Launch::Conversations) => {
                super::transcripts(timeline).len() + super::llm_loop::conversations(timeline).len() > 1
            }
            Command::NewCall | Command::Connect | Command::ConnectAgent | Command::Filter | Command::NextTab => false,
            _ => return None,
        })
    }

    /// The keys of a held call come first, and then those for reading.
    fn hint_rank(&self, command: Command) -> u8 {
        match command {
            Command::Approve | Command::Deny | Command::Resume | Command::Step => 0,
            Command::Open | Command::Back | Command::Fold | Command::Unfold | Command::GoToTurn => 1,
            _ => 2,
        }
    }

    fn layout(&self, area: Rect) -> [Rect; 2] {
        if area.width >= SIDE_BY_SIDE {
            Layout::horizontal([Constraint::Percentage(58), Constraint::Fill(1)]).areas(area)
        } else {
            [area, Rect::ZERO]
        }
    }

    fn draw(&mut self, frame: &mut Frame<'_>, area: Rect, shared: &Shared<'_>, canvas: &mut Canvas<'_>) {
        draw::conversation(frame, area, self, shared, canvas);
    }

    fn empty_lines(&self, shared: &Shared<'_>, width: usize) -> Option<Vec<Line<'static>>> {
        let text = "Its prompts, replies and tool calls appear here as the agent writes them.";
        Some(advice_lines("This session has no conversation yet.", text, width, &shared.theme))
    }

    fn topic(&self, timeline: &Timeline, tab: Tab) -> Option<Topic> {
        self.selected(timeline)?;
        Some(match self.selected_call(timeline) {
            Some(call_ref) => Topic::of_call(timeline, call_ref, tab),
            None => Topic::Description(ViewId::Agent, self.session.to_string()),
        })
    }

    fn details_title(&self, timeline: &Timeline) -> DetailsTitle {
        match self.selected_call(timeline) {
            Some(call_ref) => DetailsTitle::of_call(timeline.get(call_ref).1),
            None => DetailsTitle::without_tabs("Session"),
        }
    }

    fn describe(&self, shared: &Shared<'_>, width: usize) -> Option<Vec<Line<'static>>> {
        let timeline = shared.timeline();
        if self.selected_call(timeline).is_some() {
            return None;
        }
        Some(overview::lines(self.tree(timeline), self.selected(timeline), &shared.theme, width))
    }
}
