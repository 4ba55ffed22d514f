//! Time travel: the commands that choose the moment that is shown, and the clock that plays on from it.

use std::time::{Duration, Instant};

use super::App;
use crate::session::{self, CallRef, Severity};
use crate::tui::keymap::{Command, Travel, binding};
use crate::tui::views::view::Change;
use crate::tui::widgets::cursor::Step;

/// The longest that playing waits for the next record, while idle time is skipped.
const MAX_IDLE: Duration = Duration::from_secs(1);
/// How many presses of a key it takes to scrub from the start to the end.
const SCRUB_STEPS: u32 = 40;

impl App<'_> {
    pub fn is_past(&self) -> bool {
        self.shared.is_past()
    }

    /// Whether the timeline is on screen. The live screen has it only while it is of use.
    pub fn has_timeline(&self) -> bool {
        !self.shared.is_live || self.is_past() || self.shared.sessions.timeline.focus.is_some()
    }

    /// Says so, if the past is shown. What is true there may not be true now.
    pub fn refuses_in_past(&mut self) -> bool {
        if self.is_past() {
            let key = binding(Command::Travel(Travel::End)).keys[0];
            self.show_toast(
                format!("This is the past, so nothing was done. Press {key} for the present."),
                Severity::Doubt,
            );
        }
        self.is_past()
    }

    pub fn travel(&mut self, travel: Travel) {
        let timeline = &self.shared.sessions.timeline;
        let Some(first) = timeline.first_record() else {
            self.show_toast("Nothing has been recorded yet.", Severity::Plain);
            return;
        };
        match travel {
            Travel::Play if self.player.is_playing() => self.player.ticked = None,
            Travel::Play => {
                self.go_to_instant(Some(timeline.shown.unwrap_or(first)), None);
                self.player.ticked = Some(Instant::now());
            }
            Travel::Faster | Travel::Slower => {
                self.player.change_speed(if travel == Travel::Faster { Step::Next } else { Step::Previous });
                if !self.has_timeline() {
                    self.show_toast(format!("It will play at {}.", self.player.speed()), Severity::Plain);
                }
            }
            Travel::SkipIdle => {
                self.player.skips_idle = !self.player.skips_idle;
                let verb = if self.player.skips_idle { "skips" } else { "sits through" };
                self.show_toast(format!("Playing {verb} idle time."), Severity::Plain);
            }
            Travel::NextEvent => self.step(timeline.next_record()),
            Travel::PreviousEvent => {
                self.step(timeline.latest_record().and_then(|record| timeline.record_before(record)).or(Some(first)));
            }
            Travel::NextCall => self.go_to_instant(timeline.next_call(), None),
            Travel::PreviousCall => self.go_to_instant(timeline.previous_call().or(Some(first)), None),
            Travel::NextProblem => self.jump_to_problem(Step::Next),
            Travel::PreviousProblem => self.jump_to_problem(Step::Previous),
            Travel::Forward | Travel::Backward => {
                let axis = timeline.axis();
                let at = timeline.shown.map_or(axis.length(), |shown| axis.offset(shown.wall));
                let step = (axis.length() / SCRUB_STEPS).max(Duration::from_micros(1));
                self.scrub_to(if travel == Travel::Forward { at + step } else { at.saturating_sub(step) });
            }
            Travel::Start => self.go_to_instant(Some(first), None),
            Travel::End => self.go_to_instant(None, None),
        }
    }

    /// Goes to a cell of the timeline's track.
    pub fn scrub(&mut self, cell: usize, cells: usize) {
        let length = self.shared.sessions.timeline.axis().length();
        if cell == 0 {
            self.travel(Travel::Start);
        } else if cell + 1 >= cells {
            self.travel(Travel::End);
        } else {
            // The last moment of the cell, so that everything it marks has happened.
            self.scrub_to(length.mul_f64((cell as f64 + 0.999) / cells as f64));
        }
    }

    fn scrub_to(&mut self, offset: Duration) {
        let axis = self.shared.sessions.timeline.axis();
        if offset >= axis.length() {
            self.go_to_instant(None, None);
            return;
        }
        self.shared.sessions.timeline.seek(axis.time(offset));
        self.after_seek(None);
    }

    fn jump_to_problem(&mut self, step: Step) {
        let is_forward = step == Step::Next;
        let timeline = &mut self.shared.sessions.timeline;
        // From the present, the next problem is the first one.
        let starts_over = is_forward && !timeline.is_past();
        if starts_over && let Some(first) = timeline.first_record() {
            timeline.go_to(first);
        }
        match timeline.find_problem(is_forward) {
            Some((instant, call_ref)) => {
                timeline.go_to(instant);
                self.after_seek(Some(call_ref));
            }
            None if starts_over => {
                timeline.return_to_present();
                self.show_toast("Nothing has gone wrong.", Severity::Good);
            }
            None => self.show_toast(
                format!("There is no {} trouble.", if is_forward { "later" } else { "earlier" }),
                Severity::Plain,
            ),
        }
    }

    /// Goes to a record, and selects the call that it is about.
    fn step(&mut self, to: Option<session::RecordPosition>) {
        self.go_to_instant(to, to.and_then(|instant| self.shared.sessions.timeline.call_at(instant)));
    }

    /// Goes to a record, or with none to the present.
    fn go_to_instant(&mut self, to: Option<session::RecordPosition>, about: Option<CallRef>) {
        match to {
            Some(instant) => self.shared.sessions.timeline.go_to(instant),
            None => self.shared.sessions.timeline.return_to_present(),
        }
        self.after_seek(about);
    }

    /// Pauses playback, and moves every list to the latest event.
    fn after_seek(&mut self, about: Option<CallRef>) {
        self.player.ticked = None;
        self.select_after_seek = about;
        self.views.broadcast(Change::Seek, &self.shared);
        self.sync_views_with_time();
    }

    /// Advances the shown moment by the time that has passed. Returns whether it is playing.
    pub fn play(&mut self) -> bool {
        let timeline = &mut self.shared.sessions.timeline;
        let now = Instant::now();
        let Some((ticked, shown)) = self.player.ticked.zip(timeline.shown) else { return false };
        self.player.ticked = Some(now);
        let speed = self.player.rate();
        let wall = shown.wall + (now - ticked).mul_f64(speed);
        match timeline.next_record() {
            // Less than a microsecond has gone by in the recording, which is left to add up.
            Some(_) if wall == shown.wall => self.player.ticked = Some(ticked),
            Some(next) if self.player.skips_idle => timeline.seek(wall.max(next.wall - MAX_IDLE.mul_f64(speed))),
            Some(_) => timeline.seek(wall),
            None if timeline.sessions.iter().any(|session| !session.is_caught_up) => {}
            None => {
                self.go_to_instant(None, None);
                // A key that was meant for the past must not act on the present.
                self.selection_moved_at = Some(now);
            }
        }
        self.sync_views_with_time();
        true
    }

    /// Leaves nothing in any view from after the moment that is now shown.
    fn sync_views_with_time(&mut self) {
        let from = self.propagate_changes();
        self.views.broadcast(Change::Time { from }, &self.shared);
    }
}
