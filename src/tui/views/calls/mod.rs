//! The Calls view: every call, as a tree.

use std::collections::BTreeSet;

use ratatui::text::Line;

use super::call_list::CallList;
use super::call_list::view::CallListView;
use crate::tui::keymap::Command;
use crate::tui::shared::Shared;
use crate::tui::view::{Change, Outcome};
use crate::tui::widgets::advice_lines;
use crate::tui::widgets::cursor::Fold;

pub struct CallsView {
    pub list: CallList,
}

impl Default for CallsView {
    fn default() -> CallsView {
        CallsView { list: CallList::of_all() }
    }
}

impl CallListView for CallsView {
    const TITLE: &'static str = "Calls";

    fn list(&self) -> &CallList {
        &self.list
    }

    fn list_mut(&mut self) -> &mut CallList {
        &mut self.list
    }

    fn apply(&mut self, change: Change, shared: &Shared<'_>) {
        match change {
            Change::Filter => {
                self.list.set_filter(&shared.filter);
                self.list.is_scoped =
                    shared.timeline().focus.is_some() && shared.filter_text.split_whitespace().count() == 1;
            }
            Change::Calls { from } => self.list.follow_timeline(shared.timeline(), from),
            Change::Seek => self.list.follow(),
            Change::Records | Change::Time { .. } => {}
        }
    }

    fn handle(&mut self, command: Command, shared: &Shared<'_>) -> Outcome {
        match command {
            Command::Fold => self.list.set_fold(shared.timeline(), Fold::Closed),
            Command::Unfold => self.list.set_fold(shared.timeline(), Fold::Open),
            _ => return Outcome::Ignored,
        }
        Outcome::Handled
    }

    fn empty_lines(&self, shared: &Shared<'_>, width: usize) -> Option<Vec<Line<'static>>> {
        let taps = shared.timeline().sessions.iter().filter(|session| session.has_live_tap());
        let tapped: BTreeSet<&str> =
            taps.flat_map(|session| &session.state.peers).map(|peer| peer.record.name.as_str()).collect();
        if !shared.is_live || tapped.is_empty() {
            return None;
        }
        let heading = format!("● Tapping {}.", tapped.into_iter().collect::<Vec<_>>().join(", "));
        let text =
            "Your agent's calls appear here as it makes them. Press A to list handshakes too, or 4 for every frame.";
        Some(advice_lines(&heading, text, width, &shared.theme))
    }
}
