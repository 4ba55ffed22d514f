//! Keeps what is on screen up to date with the recordings, in slices that no key has to wait long for.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::App;
use crate::engine::State;
use crate::session::{CallRef, Session, Severity, Timeline};
use crate::tui::keymap::ViewId;
use crate::tui::overlays::Overlay;
use crate::tui::views::view::Change;

/// How long reading and filtering may go on before keys are looked at again.
pub const TIME_SLICE: Duration = Duration::from_millis(3);
/// How long it takes to notice that the selection has moved, and to hold back a key.
pub const REACTION_TIME: Duration = Duration::from_millis(600);

impl App<'_> {
    /// Whether there is reading, filtering or summing left to do.
    pub fn is_busy(&self) -> bool {
        ViewId::ALL.into_iter().any(|id| self.views.get(id).has_background_work())
            || self.is_view_busy()
            || self.details.due.is_some()
            || self.shared.sessions.progress().is_some()
    }

    /// Whether a form may open by itself, with no key on its way that was meant for something else.
    pub fn is_idle(&self) -> bool {
        self.overlays.is_empty()
            && !self.is_past()
            && self.last_key_at.is_none_or(|at| at.elapsed() >= 2 * REACTION_TIME)
    }

    /// Whether the view on screen has yet to catch up with what has been read.
    pub fn is_view_busy(&self) -> bool {
        self.current_view().is_busy(self.shared.timeline())
    }

    /// Whether anything on screen changes with time alone.
    pub fn is_ticking(&self) -> bool {
        let is_running = |session: &Session| {
            session.state.calls_in_progress().any(|(_, call)| call.target.is_work() && call.state() == State::Running)
        };
        !self.is_past() && self.shared.sessions.timeline.sessions.iter().any(is_running)
    }

    /// Reads recordings until `deadline`, and then updates the views. Returns whether the screen is out of date.
    pub fn advance(&mut self, deadline: Instant) -> bool {
        self.track_selection(|app| {
            let has_read = app.poll_sessions(deadline);
            // The lists get time of their own, or they would never keep up with a long recording.
            let has_changed = has_read | app.play() | app.advance_views(deadline.max(Instant::now() + TIME_SLICE / 2));
            if has_read && let Some(call_ref) = newly_held(app.shared.timeline(), &mut app.announced_holds) {
                app.announce(call_ref);
            }
            if has_changed && !app.is_past() {
                app.announce_questions();
            }
            app.request_due_lists();
            let mut has_error = false;
            if let Some(error) = app.shared.sessions.errors.pop() {
                app.show_toast(error, Severity::Bad);
                has_error = true;
            }
            // Each of these has work to do, so none may be short-circuited.
            has_changed
                | has_error
                | (app.details.due.is_some() && app.details.load_if_due(app.views.get(app.view), app.shared.timeline()))
                | (!app.is_past() && (app.report_outcomes() | app.is_countdown_due() | app.update_demo_narration()))
                | app.toast.take_if(|(.., until)| *until <= Instant::now()).is_some()
        })
    }

    /// Does what a key has left to do, as far as there is time before its frame, and reads nothing.
    pub fn prepare_frame(&mut self, deadline: Instant) {
        self.track_selection(|app| app.advance_views(deadline));
    }

    fn track_selection(&mut self, work: impl FnOnce(&mut Self) -> bool) -> bool {
        let selected = self.selected();
        let has_changed = work(self);
        // The palette covers the list, so a move behind it goes unseen for as long as it is open.
        let is_covered = matches!(self.overlays.last(), Some(Overlay::Picker(_)));
        self.selection_moved_at.take_if(|since| since.elapsed() >= REACTION_TIME && !is_covered);
        if self.selected() != selected {
            self.selection_moved_at = Some(Instant::now());
        }
        has_changed
    }

    fn poll_sessions(&mut self, deadline: Instant) -> bool {
        let has_read = self.shared.sessions.poll(deadline);
        self.propagate_changes();
        if has_read {
            self.views.broadcast(Change::Records, &self.shared);
            if let Some(demo) = &mut self.shared.demo {
                demo.ledger = demo.demo_home.ledger();
            }
        }
        has_read
    }

    /// Merges new calls into the timeline and notifies the views. Returns the first position that changed.
    pub fn propagate_changes(&mut self) -> Option<usize> {
        let timeline = &mut self.shared.sessions.timeline;
        let from = timeline.merge().map(|from| timeline.position(timeline.root(timeline.full_order()[from])));
        self.views.broadcast(Change::Calls { from }, &self.shared);
        from
    }

    /// Updates the views until `deadline`, the one on screen first. Returns whether any has changed.
    fn advance_views(&mut self, deadline: Instant) -> bool {
        let mut has_changed = self.views.get_mut(self.view).advance(&self.shared, deadline);
        for id in ViewId::ALL {
            if id != self.view {
                has_changed |= self.views.get_mut(id).advance_in_background(&self.shared, deadline);
            }
        }
        let timeline = self.shared.timeline();
        if let Some(call_ref) = self.select_when_read.as_ref().and_then(|locator| self.shared.sessions.locate(locator))
        {
            self.views.calls.list.unfold_ancestors(timeline, call_ref);
            if self.views.calls.list.select(timeline, call_ref) {
                self.select_when_read = None;
                has_changed = true;
            }
        }
        let are_lists_ready = !self.views.calls.list.is_busy() && !self.views.attention.list.is_busy();
        if are_lists_ready && let Some(call_ref) = self.select_after_seek.take() {
            for list in [&mut self.views.calls.list, &mut self.views.attention.list] {
                has_changed |= list.select(timeline, call_ref) || list.select(timeline, timeline.root(call_ref));
            }
        }
        has_changed
    }

    /// A hold's countdown and a question's wait are in whole seconds, so they need a frame only once in each.
    fn is_countdown_due(&mut self) -> bool {
        let is_waiting = !self.announced_holds.is_empty()
            || self.announced_questions.iter().any(|question_ref| self.get(question_ref.call_ref).1.is_active());
        let is_due = is_waiting && self.countdown_drawn_at.elapsed() >= Duration::from_secs(1);
        if is_due {
            self.countdown_drawn_at = Instant::now();
        }
        is_due
    }
}

/// One of the calls that have been held or paused since the last check, whatever moment is shown.
fn newly_held(timeline: &Timeline, announced: &mut HashSet<CallRef>) -> Option<CallRef> {
    // A session that is still being read may show holds that ended long ago.
    let sessions = (0..).zip(&timeline.sessions).filter(|(_, session)| session.is_live && session.is_caught_up);
    let held = sessions.flat_map(|(session, recording)| {
        let held = recording
            .state
            .calls_in_progress()
            .filter(|(_, call)| call.state() == State::Held)
            .map(|(number, _)| number);
        held.chain(recording.paused_calls().filter_map(|call| recording.state.call_index(call.id)))
            .map(move |call| CallRef { session, call })
    });
    let earlier = std::mem::replace(announced, held.collect());
    announced.difference(&earlier).next().copied()
}
