//! Time travel: the commands that choose which moment is shown, and playback from that moment.

use std::time::{Duration, Instant};

use super::feedback::Feedback;
use super::keymap::Travel;
use super::shared::Shared;
use super::widgets::cursor::Step;
use crate::session::{CallRef, RecordPosition, SeekDirection, Severity, Timeline};

/// Each speed, and its label.
const SPEEDS: [(f64, &str); 11] = [
    (0.001, ".001×"),
    (0.01, ".01×"),
    (0.1, "0.1×"),
    (0.25, "¼×"),
    (0.5, "½×"),
    (1.0, "1×"),
    (2.0, "2×"),
    (4.0, "4×"),
    (16.0, "16×"),
    (64.0, "64×"),
    (256.0, "256×"),
];
const NORMAL_SPEED: usize = 5;
/// The longest that playback waits for the next record, while idle time is skipped.
const MAX_IDLE: Duration = Duration::from_secs(1);
/// How many key presses it takes to scrub from the start to the end.
const SCRUB_STEPS: u32 = 40;

pub struct Player {
    /// An index into [`SPEEDS`].
    speed: usize,
    pub skips_idle: bool,
    /// When playback last advanced, or `None` while it is paused.
    advanced_at: Option<Instant>,
    /// Whether the mouse is dragging the timeline.
    pub is_dragged: bool,
}

/// A jump of the timeline to another moment, which the views have yet to follow.
#[must_use]
pub struct Seek {
    /// The call to select there.
    pub call: Option<CallRef>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Playback {
    Paused,
    Playing,
    /// Playback has just passed the last record, and returned to the present.
    Ended,
}

impl Default for Player {
    fn default() -> Player {
        Player { speed: NORMAL_SPEED, skips_idle: true, advanced_at: None, is_dragged: false }
    }
}

impl Player {
    pub fn is_playing(&self) -> bool {
        self.advanced_at.is_some()
    }

    pub fn speed(&self) -> &'static str {
        SPEEDS[self.speed].1
    }

    pub fn travel(&mut self, travel: Travel, shared: &mut Shared<'_>, feedback: &mut Feedback) -> Option<Seek> {
        let has_timeline = shared.has_timeline();
        let timeline = &mut shared.sessions.timeline;
        let Some(first) = timeline.first_record() else {
            feedback.show_toast("Nothing has been recorded yet.", Severity::Plain);
            return None;
        };
        match travel {
            Travel::Play if self.is_playing() => {
                self.advanced_at = None;
                None
            }
            Travel::Play => {
                let seek = self.go_to(Some(timeline.shown.unwrap_or(first)), timeline);
                self.advanced_at = Some(Instant::now());
                Some(seek)
            }
            Travel::Faster | Travel::Slower => {
                self.speed = if travel == Travel::Faster {
                    (self.speed + 1).min(SPEEDS.len() - 1)
                } else {
                    self.speed.saturating_sub(1)
                };
                if !has_timeline {
                    feedback.show_toast(format!("It will play at {}.", self.speed()), Severity::Plain);
                }
                None
            }
            Travel::SkipIdle => {
                self.skips_idle = !self.skips_idle;
                let verb = if self.skips_idle { "skips" } else { "sits through" };
                feedback.show_toast(format!("Playing {verb} idle time."), Severity::Plain);
                None
            }
            Travel::NextEvent => Some(self.step_to(timeline.next_record(), timeline)),
            Travel::PreviousEvent => {
                let previous = timeline.latest_record().and_then(|record| timeline.record_before(record));
                Some(self.step_to(previous.or(Some(first)), timeline))
            }
            Travel::NextCall => Some(self.go_to(timeline.next_call(), timeline)),
            Travel::PreviousCall => Some(self.go_to(timeline.previous_call().or(Some(first)), timeline)),
            Travel::NextProblem => self.jump_to_problem(Step::Next, timeline, feedback),
            Travel::PreviousProblem => self.jump_to_problem(Step::Previous, timeline, feedback),
            Travel::Forward | Travel::Backward => {
                let axis = timeline.axis();
                let at = timeline.shown.map_or(axis.length(), |shown| axis.offset(shown.wall));
                let step = (axis.length() / SCRUB_STEPS).max(Duration::from_micros(1));
                let offset = if travel == Travel::Forward { at + step } else { at.saturating_sub(step) };
                Some(self.scrub_to(offset, timeline))
            }
            Travel::Start => Some(self.go_to(Some(first), timeline)),
            Travel::End => Some(self.go_to(None, timeline)),
        }
    }

    /// Goes to one of the `cells` of the timeline's track.
    pub fn scrub(
        &mut self,
        cell: usize,
        cells: usize,
        shared: &mut Shared<'_>,
        feedback: &mut Feedback,
    ) -> Option<Seek> {
        if cell == 0 {
            return self.travel(Travel::Start, shared, feedback);
        }
        if cell + 1 >= cells {
            return self.travel(Travel::End, shared, feedback);
        }
        let timeline = &mut shared.sessions.timeline;
        // At the last moment of a cell, every event that the cell marks has happened.
        let offset = timeline.axis().length().mul_f64((cell as f64 + 0.999) / cells as f64);
        Some(self.scrub_to(offset, timeline))
    }

    /// Advances the shown moment by the time that has passed.
    pub fn play(&mut self, timeline: &mut Timeline) -> Playback {
        let now = Instant::now();
        let Some((advanced_at, shown)) = self.advanced_at.zip(timeline.shown) else { return Playback::Paused };
        self.advanced_at = Some(now);
        let rate = SPEEDS[self.speed].0;
        let wall = shown.wall + (now - advanced_at).mul_f64(rate);
        match timeline.next_record() {
            // Less than a microsecond has passed in the recording, so the time is left to add up.
            Some(_) if wall == shown.wall => self.advanced_at = Some(advanced_at),
            Some(next) if self.skips_idle => timeline.seek(wall.max(next.wall - MAX_IDLE.mul_f64(rate))),
            Some(_) => timeline.seek(wall),
            None if timeline.sessions.iter().any(|session| !session.is_caught_up) => {}
            None => {
                timeline.return_to_present();
                self.advanced_at = None;
                return Playback::Ended;
            }
        }
        Playback::Playing
    }

    fn scrub_to(&mut self, offset: Duration, timeline: &mut Timeline) -> Seek {
        let axis = timeline.axis();
        if offset >= axis.length() {
            return self.go_to(None, timeline);
        }
        timeline.seek(axis.time(offset));
        self.pause_at(None)
    }

    fn jump_to_problem(&mut self, step: Step, timeline: &mut Timeline, feedback: &mut Feedback) -> Option<Seek> {
        let direction = if step == Step::Next { SeekDirection::Forward } else { SeekDirection::Backward };
        // From the present, the next problem is the first in the recording.
        let starts_over = step == Step::Next && !timeline.is_past();
        if starts_over && let Some(first) = timeline.first_record() {
            timeline.go_to(first);
        }
        if let Some((record, call_ref)) = timeline.find_problem(direction) {
            timeline.go_to(record);
            return Some(self.pause_at(Some(call_ref)));
        }
        if starts_over {
            timeline.return_to_present();
            feedback.show_toast("Nothing has gone wrong.", Severity::Good);
        } else {
            let direction = if step == Step::Next { "later" } else { "earlier" };
            feedback.show_toast(format!("There is no {direction} trouble."), Severity::Plain);
        }
        None
    }

    /// Like `go_to`, and also selects the record's call.
    fn step_to(&mut self, record: Option<RecordPosition>, timeline: &mut Timeline) -> Seek {
        let call = record.and_then(|record| timeline.call_at(record));
        _ = self.go_to(record, timeline);
        Seek { call }
    }

    /// Goes to a record, or for `None` to the present.
    fn go_to(&mut self, record: Option<RecordPosition>, timeline: &mut Timeline) -> Seek {
        match record {
            Some(record) => timeline.go_to(record),
            None => timeline.return_to_present(),
        }
        self.pause_at(None)
    }

    fn pause_at(&mut self, call: Option<CallRef>) -> Seek {
        self.advanced_at = None;
        Seek { call }
    }
}
