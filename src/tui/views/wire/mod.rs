//! The Wire view: one session's records, narrowed to the calls that pass the filter.

mod draw;

use std::time::Instant;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::engine::CallIndex;
use crate::session::{CallRef, Filter, Session, Timeline};
use crate::tui::keymap::{Command, Motion};
use crate::tui::shared::Shared;
use crate::tui::topic::{Tab, Topic};
use crate::tui::view::{Canvas, Change, DetailsTitle, Outcome, PreviousSelection, View, split_for_rows};
use crate::tui::widgets::advice_lines;
use crate::tui::widgets::cursor::Cursor;

#[derive(Default)]
pub struct WireView {
    pub session: usize,
    cursor: Cursor,
    is_following: bool,
    /// The rows that pass the filter, or `None` if there is no filter.
    passing: Option<Vec<u32>>,
    scanned: usize,
    /// The last call that was tested, since a call's rows come in runs.
    tested: Option<(CallIndex, bool)>,
}

impl WireView {
    pub fn new(session: usize, filter: &Filter) -> WireView {
        WireView { session, is_following: true, passing: (!filter.is_empty()).then(Vec::new), ..WireView::default() }
    }

    fn len(&self) -> usize {
        self.passing.as_ref().map_or(self.scanned, Vec::len)
    }

    /// Converts an index in this list to the record's row in its session.
    fn row(&self, at: usize) -> Option<usize> {
        (at < self.len()).then(|| self.passing.as_ref().map_or(at, |rows| rows[at] as usize))
    }

    fn pick(&mut self, at: usize) {
        self.cursor.at = at;
        self.is_following = false;
    }

    /// Forgets the records from the given row on, because they are in the future or may no longer pass the filter.
    fn rewind(&mut self, row: usize) {
        self.scanned = self.scanned.min(row);
        self.tested = None;
        if let Some(rows) = &mut self.passing {
            rows.truncate(rows.partition_point(|known| (*known as usize) < row));
        }
    }

    fn current_session<'a>(&self, timeline: &'a Timeline) -> Option<&'a Session> {
        timeline.sessions.get(self.session)
    }

    fn is_behind(&self, session: &Session) -> bool {
        self.scanned < session.rows().count()
    }

    /// Filters records until `deadline`. Returns whether it did any work.
    fn scan(&mut self, session: &Session, filter: &Filter, deadline: Instant) -> bool {
        let before = self.scanned;
        match &mut self.passing {
            None => self.scanned = session.rows().count(),
            Some(rows) => {
                while self.scanned < session.rows().count() && (self.scanned == before || Instant::now() < deadline) {
                    if let Some(call) = session.rows().call_at(self.scanned) {
                        let known = self.tested.filter(|(tested, _)| *tested == call);
                        let tested = known.unwrap_or_else(|| (call, filter.matches(session, &session.calls()[call])));
                        if tested.1 {
                            rows.push(self.scanned as u32);
                        }
                        self.tested = Some(tested);
                    }
                    self.scanned += 1;
                }
            }
        }
        if self.is_following || (self.cursor.at >= self.len() && !self.is_behind(session)) {
            self.cursor.go(Motion::Bottom, self.len());
        }
        self.scanned > before
    }
}

impl View for WireView {
    fn title(&self) -> &'static str {
        "Wire"
    }

    fn enter(&mut self, from: PreviousSelection, shared: &Shared<'_>) {
        *self = WireView::new(from.session, &shared.filter);
        // The view opens on the selected call's last record. From the latest call, it follows new records instead.
        if let Some(call_ref) = from.call
            && !from.is_latest
            && shared.filter_text.is_empty()
        {
            let (session, _) = shared.timeline().get(call_ref);
            self.pick(session.rows().end_of(call_ref.call).saturating_sub(1));
        }
    }

    fn apply(&mut self, change: Change, shared: &Shared<'_>) {
        let timeline = shared.timeline();
        match change {
            Change::Filter => *self = WireView::new(self.session, &shared.filter),
            Change::Seek => {
                let latest = timeline.latest_record().map_or(self.session, |record| record.session);
                if latest != self.session {
                    *self = WireView::new(latest, &shared.filter);
                }
                self.go(Motion::Bottom);
            }
            Change::Time { from } => {
                let Some(session) = self.current_session(timeline) else { return };
                let changed = from
                    .map(|from| session.rows().count_before(timeline.get(timeline.full_order()[from]).1.opened.wall));
                self.rewind(changed.unwrap_or(usize::MAX).min(session.rows().count()));
            }
            Change::Calls { .. } | Change::Records => {}
        }
    }

    fn advance(&mut self, shared: &Shared<'_>, deadline: Instant) -> bool {
        let Some(session) = self.current_session(shared.timeline()) else { return false };
        self.scan(session, &shared.filter, deadline)
    }

    fn is_busy(&self, timeline: &Timeline) -> bool {
        self.current_session(timeline).is_some_and(|session| self.is_behind(session))
    }

    fn selected_call(&self, timeline: &Timeline) -> Option<CallRef> {
        let call = self.current_session(timeline)?.rows().call_at(self.row(self.cursor.at)?)?;
        Some(CallRef { session: self.session as u32, call })
    }

    fn go(&mut self, motion: Motion) {
        self.cursor.go(motion, self.len());
        self.is_following = motion == Motion::Bottom;
    }

    fn click(&mut self, row: usize) -> Outcome {
        self.pick(row);
        Outcome::Handled
    }

    fn pin_selection(&mut self) {
        self.is_following = false;
    }

    fn shows_hint(&self, command: Command, _shared: &Shared<'_>) -> Option<bool> {
        match command {
            Command::NextTab => Some(false),
            _ => None,
        }
    }

    fn layout(&self, area: Rect) -> [Rect; 2] {
        split_for_rows(area, usize::MAX)
    }

    fn draw(&mut self, frame: &mut Frame<'_>, area: Rect, shared: &Shared<'_>, canvas: &mut Canvas<'_>) {
        draw::list(frame, area, self, shared, canvas);
    }

    fn empty_lines(&self, shared: &Shared<'_>, width: usize) -> Option<Vec<Line<'static>>> {
        let text = "Every frame, line of stderr and decision appears here.";
        Some(advice_lines("Nothing has been recorded yet.", text, width, &shared.theme))
    }

    fn topic(&self, _timeline: &Timeline, _tab: Tab) -> Option<Topic> {
        self.row(self.cursor.at).map(|row| Topic::Record(self.session, row))
    }

    fn details_title(&self, _timeline: &Timeline) -> DetailsTitle {
        DetailsTitle::without_tabs("Record")
    }
}
