//! The interface between `App` and a view.

use std::path::PathBuf;
use std::time::Instant;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use crate::engine::Call;
use crate::session::{CallRef, Timeline};
use crate::tui::hits::Hits;
use crate::tui::keymap::{Command, Motion, ViewId};
use crate::tui::overlays::Overlay;
use crate::tui::shared::Shared;
use crate::tui::summaries::Summaries;
use crate::tui::topic::{Tab, Topic};
use crate::tui::widgets::Focus;

/// From this width, the details pane stands beside the list and not below it.
const SIDE_BY_SIDE: u16 = 170;

/// The default for [`View::empty_in_past`].
pub const EMPTY_IN_PAST: (&str, &str) =
    ("Nothing of this kind had happened yet.", "Press space to play, or > for the next call.");

/// A list with a selection, which the details pane describes.
///
/// A view changes only its own state. For anything else, it returns an [`Outcome`] that `App` carries out.
/// Between two frames, `App` calls `apply` for each change and then `advance`. To draw, it calls `topic`, and then
/// `layout` and `draw`, or `empty_lines` if there is no topic.
///
/// The defaults suit a list of calls that the shared filter narrows.
pub trait View {
    fn title(&self) -> &'static str;

    // State

    /// Called when the view replaces another one on screen.
    fn enter(&mut self, _from: PreviousSelection, _shared: &Shared<'_>) {}

    /// Marks the rows that a change has put out of date. Slow work belongs in `advance`.
    fn apply(&mut self, _change: Change, _shared: &Shared<'_>) {}

    /// Catches up until `deadline`, while the view is on screen. Returns whether anything changed.
    fn advance(&mut self, _shared: &Shared<'_>, _deadline: Instant) -> bool {
        false
    }

    /// Whether the rows on screen have yet to catch up.
    fn is_busy(&self, _timeline: &Timeline) -> bool {
        false
    }

    /// Whether another thread has yet to deliver some of the rows.
    fn is_waiting(&self, _shared: &Shared<'_>) -> bool {
        false
    }

    /// Like `advance`, while another view is on screen.
    fn advance_in_background(&mut self, _shared: &Shared<'_>, _deadline: Instant) -> bool {
        false
    }

    fn has_background_work(&self) -> bool {
        false
    }

    /// The call that an action would be about.
    fn selected_call(&self, _timeline: &Timeline) -> Option<CallRef> {
        None
    }

    /// The selected item as JSON, for the clipboard, if it is not a call.
    fn selected_json(&self) -> Option<String> {
        None
    }

    /// The filter or the search that narrows the list.
    fn query<'a>(&'a self, shared: &'a Shared<'_>) -> &'a str {
        &shared.filter_text
    }

    /// The word for the query on screen.
    fn query_name(&self) -> &'static str {
        "filter"
    }

    // Keys and clicks

    fn go(&mut self, motion: Motion);

    fn click(&mut self, row: usize) -> Outcome;

    /// Stops the selection from following new rows, because the details pane has taken the focus.
    fn pin_selection(&mut self) {}

    /// Gets each command that the details pane does not take, before `App` does.
    fn handle(&mut self, _command: Command, _shared: &Shared<'_>) -> Outcome {
        Outcome::Ignored
    }

    /// Whether the hint bar offers a command in this view. `None` leaves the decision to `App`.
    fn shows_hint(&self, _command: Command, _shared: &Shared<'_>) -> Option<bool> {
        None
    }

    /// Hints are sorted by this rank. The highest are dropped first from a narrow bar.
    fn hint_rank(&self, _command: Command) -> u8 {
        0
    }

    // Drawing the list

    /// Splits the screen between the list and the details pane.
    fn layout(&self, area: Rect) -> [Rect; 2];

    fn draw(&mut self, frame: &mut Frame<'_>, area: Rect, shared: &Shared<'_>, canvas: &mut Canvas<'_>);

    /// A count to show beside the view's tab in the header.
    fn badge(&self) -> Option<usize> {
        None
    }

    /// The text that follows the title, even when the list is empty.
    fn status(&self, _shared: &Shared<'_>) -> String {
        String::new()
    }

    /// Explains an empty list. `None` shows the general advice on how to start.
    fn empty_lines(&self, _shared: &Shared<'_>, _width: usize) -> Option<Vec<Line<'static>>> {
        None
    }

    /// The heading and the advice for a list that is empty at a moment in the past.
    fn empty_in_past(&self) -> (&'static str, &'static str) {
        EMPTY_IN_PAST
    }

    // The details pane

    /// The pane is loaded again whenever its topic changes.
    fn topic(&self, timeline: &Timeline, tab: Tab) -> Option<Topic> {
        self.selected_call(timeline).map(|call_ref| Topic::of_call(timeline, call_ref, tab))
    }

    /// The pane's tabs, which must be a prefix of [`Tab::ALL`] apart from their labels.
    fn tabs(&self) -> &'static [(Tab, &'static str)] {
        &Tab::ALL
    }

    fn details_title(&self, timeline: &Timeline) -> DetailsTitle {
        match self.selected_call(timeline) {
            Some(call_ref) => DetailsTitle::of_call(timeline.get(call_ref).1),
            None => DetailsTitle::without_tabs(""),
        }
    }

    /// The pane's content for a [`Topic::Text`].
    fn details_text(&self) -> String {
        String::new()
    }

    /// The pane's content for a [`Topic::Description`]. `None` shows the selected call's story or waterfall.
    fn describe(&self, _shared: &Shared<'_>, _width: usize) -> Option<Vec<Line<'static>>> {
        None
    }

    /// A label and a text to add to the selected call's story.
    fn story_fact(&self) -> Option<(&'static str, &str)> {
        None
    }
}

/// Something that may have put a view's rows out of date.
#[derive(Clone, Copy)]
pub enum Change {
    /// The shared filter is a different one.
    Filter,
    /// The timeline's calls have been merged again. Those from this position on, if any, have changed.
    Calls { from: Option<usize> },
    /// New records have been read.
    Records,
    /// The operator has jumped to another moment.
    Seek,
    /// Another moment is shown, after a jump or during playback.
    Time { from: Option<usize> },
}

/// The selection in the view that is being left.
#[derive(Clone, Copy)]
pub struct PreviousSelection {
    pub call: Option<CallRef>,
    /// Whether that call is the last row of the Calls view.
    pub is_latest: bool,
    /// That call's session, or else the latest one.
    pub session: usize,
}

/// A view's request to `App`, after a command or a click.
pub enum Outcome {
    /// The command keeps its usual meaning.
    Ignored,
    Handled,
    /// Shows another view, and gives the command to it.
    Forward(ViewId),
    Open(Box<Overlay>),
    Copy(String),
    /// Shows the Calls view with this filter.
    ShowCalls(String),
    /// Connects to the selected peer, or opens the form of its selected item.
    OpenCatalogItem,
    /// Shows the coding agent's session at this path in the Agent view.
    OpenAgentSession(PathBuf),
}

/// The state that drawing may change, apart from the frame and the view.
pub struct Canvas<'a> {
    pub hits: &'a mut Hits,
    pub summaries: &'a mut Summaries,
    /// Whether the list has the focus, and not the details pane.
    pub focus: Focus,
}

pub struct DetailsTitle {
    pub name: String,
    pub has_tabs: bool,
}

impl DetailsTitle {
    pub fn without_tabs(name: impl Into<String>) -> DetailsTitle {
        DetailsTitle { name: name.into(), has_tabs: false }
    }

    pub fn of_call(call: &Call) -> DetailsTitle {
        let mut name = call.target.title().to_owned();
        // Every send has the same name, so its peer has to tell it apart.
        if call.is_send() {
            name += &format!(" to {}", call.target.peer);
        }
        DetailsTitle { name, has_tabs: true }
    }
}

/// The usual layout, for a list that needs so many `rows`. A short list leaves its room to the details pane.
pub fn split_for_rows(area: Rect, rows: usize) -> [Rect; 2] {
    if area.width >= SIDE_BY_SIDE {
        return Layout::horizontal([Constraint::Percentage(60), Constraint::Fill(1)]).areas(area);
    }
    let height = u16::try_from(rows).unwrap_or(u16::MAX).min(area.height / 2);
    Layout::vertical([Constraint::Length(height), Constraint::Fill(1)]).areas(area)
}
