//! The Attention view: the holds, questions, doubts and orphans that wait for the operator.

use std::time::Instant;

use jiff::Timestamp;
use ratatui::text::Line;

use super::call_list::CallList;
use super::call_list::view::CallListView;
use crate::engine::Time;
use crate::session::Timeline;
use crate::tui::agent_list::RECENT;
use crate::tui::keymap::Command;
use crate::tui::shared::Shared;
use crate::tui::view::Change;
use crate::tui::widgets::advice_lines;

/// How many of the latest calls in the queue a hint takes into account.
const MAX_COUNTED: usize = 1_024;

pub struct AttentionView {
    pub list: CallList,
    /// The same list with no filter, so that the count in the header never hides a call that waits.
    pub unfiltered: CallList,
}

impl Default for AttentionView {
    fn default() -> AttentionView {
        AttentionView { list: CallList::of_attention(), unfiltered: CallList::of_attention() }
    }
}

impl CallListView for AttentionView {
    const TITLE: &'static str = "Attention";
    const EMPTY_IN_PAST: (&'static str, &'static str) =
        ("Nothing needed you at this moment.", "Press } for the next trouble.");

    fn list(&self) -> &CallList {
        &self.list
    }

    fn list_mut(&mut self) -> &mut CallList {
        &mut self.list
    }

    fn counted_list(&self) -> Option<&CallList> {
        Some(&self.unfiltered)
    }

    fn advance_counted_list(&mut self, timeline: &Timeline, deadline: Instant) -> bool {
        self.unfiltered.advance(timeline, deadline)
    }

    fn apply(&mut self, change: Change, shared: &Shared<'_>) {
        match change {
            Change::Filter => self.list.set_filter(&shared.filter),
            Change::Calls { from } => {
                for list in [&mut self.list, &mut self.unfiltered] {
                    list.follow_timeline(shared.timeline(), from);
                    // Nothing can settle a doubt in a transcript, so it would stay for good. A file that was named keeps its own.
                    if shared.is_live {
                        list.set_horizon(Time(Timestamp::now().as_microsecond()) - RECENT, shared.timeline());
                    }
                }
            }
            Change::Records | Change::Seek | Change::Time { .. } => {}
        }
    }

    fn shows_hint(&self, command: Command, shared: &Shared<'_>) -> Option<bool> {
        if command != Command::CancelOrphans {
            return None;
        }
        let latest = self.unfiltered.rows.iter().rev().take(MAX_COUNTED);
        Some(latest.filter(|row| shared.sessions.is_orphan(row.call_ref)).nth(1).is_some())
    }

    fn empty_lines(&self, shared: &Shared<'_>, width: usize) -> Option<Vec<Line<'static>>> {
        let text = "Holds, questions, doubts and orphans from every session appear here.";
        Some(advice_lines("✓ Nothing needs you.", text, width, &shared.theme))
    }
}
