//! Gives each part its turn between two frames, in slices so short that no key has to wait long.

use std::time::{Duration, Instant};

use super::App;
use crate::engine::State;
use crate::session::{Session, Severity};
use crate::tui::notifications::alerts::NewQuestion;
use crate::tui::notifications::demo;
use crate::tui::player::Playback;
use crate::tui::view::Change;

/// How long reading and filtering may go on before the next check for keys.
pub const TIME_SLICE: Duration = Duration::from_millis(3);

impl App<'_> {
    /// Whether there is reading, filtering or summing left to do.
    pub fn is_busy(&self) -> bool {
        self.panes.is_busy(&self.shared) || self.shared.sessions.progress().is_some()
    }

    /// Whether anything on screen changes with time alone.
    pub fn is_ticking(&self) -> bool {
        let is_running = |session: &Session| {
            session.state.calls_in_progress().any(|(_, call)| call.target.is_work() && call.state() == State::Running)
        };
        self.background_task.is_some()
            || (!self.shared.is_past() && self.shared.timeline().sessions.iter().any(is_running))
    }

    /// Reads recordings until `deadline`, and then updates the views. Returns whether the screen is out of date.
    pub fn advance(&mut self, deadline: Instant) -> bool {
        self.panes.prepare_view(&mut self.shared, &mut self.feedback);
        let selected = self.panes.selected(&self.shared);
        let has_read = self.poll_sessions(deadline);
        let mut is_stale = has_read | self.play();
        // The lists get time of their own, or they would never keep up with a long recording.
        is_stale |= self.panes.advance(&self.shared, deadline.max(Instant::now() + TIME_SLICE / 2));
        if has_read && let Some(call_ref) = self.alerts.find_new_hold(self.shared.timeline()) {
            self.alerts.announce(call_ref, &self.shared, &self.panes, &mut self.feedback);
        }
        if is_stale && !self.shared.is_past() {
            self.announce_questions();
        }

        let App { shared, panes, feedback, alerts, outcomes, agent_opener, .. } = self;
        if agent_opener.choose_start_view(shared, panes, feedback) {
            is_stale |= panes.advance(shared, deadline);
        }
        panes.views.catalog.request_due_lists(feedback);
        if let Some(error) = shared.sessions.errors.pop() {
            feedback.show_toast(error, Severity::Bad);
            is_stale = true;
        }
        is_stale |= panes.load_details_if_due(shared);
        if !shared.is_past() {
            is_stale |= outcomes.report_next(&shared.sessions, feedback);
            is_stale |= alerts.is_countdown_due(shared.timeline());
            if outcomes.is_empty() {
                is_stale |= demo::update_narration(shared, panes.selected(shared));
            }
        }
        is_stale |= feedback.expire_toast();
        panes.track_selection(selected, shared, feedback);
        is_stale
    }

    /// Lets the views catch up with a key until `deadline`, before its frame is drawn. No recording is read.
    pub fn prepare_frame(&mut self, deadline: Instant) {
        self.panes.prepare_view(&mut self.shared, &mut self.feedback);
        let selected = self.panes.selected(&self.shared);
        self.panes.advance(&self.shared, deadline);
        self.panes.track_selection(selected, &self.shared, &self.feedback);
    }

    fn poll_sessions(&mut self, deadline: Instant) -> bool {
        let has_read = self.shared.sessions.poll(deadline);
        self.panes.merge_calls(&mut self.shared);
        if has_read {
            self.panes.views.broadcast(Change::Records, &self.shared);
            if let Some(demo) = &mut self.shared.demo {
                demo.ledger = demo.demo_home.ledger();
            }
        }
        has_read
    }

    /// Returns whether playback was running.
    fn play(&mut self) -> bool {
        let playback = self.player.play(&mut self.shared.sessions.timeline);
        match playback {
            Playback::Paused => {}
            Playback::Playing => self.panes.follow_time(&mut self.shared),
            Playback::Ended => {
                self.panes.follow_seek(None, &mut self.shared);
                // A key that was meant for the past must not act on the present.
                self.panes.selection_moved_at = Some(Instant::now());
            }
        }
        playback != Playback::Paused
    }

    /// Alerts the operator to a new question, and opens its form if this process made the call.
    fn announce_questions(&mut self) {
        let App { shared, panes, feedback, typing, alerts, elicitations, .. } = self;
        if feedback.overlays.is_empty() {
            elicitations.forget_closed(shared.timeline());
        }
        let Some(NewQuestion { call_ref, is_ours }) =
            alerts.find_new_question(&panes.views.attention.unfiltered, shared)
        else {
            return;
        };
        if is_ours && typing.is_idle(shared, feedback) {
            elicitations.open_unprompted(call_ref, shared, feedback);
        }
        alerts.announce(call_ref, shared, panes, feedback);
    }
}
