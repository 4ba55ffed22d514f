//! Where a tree of calls spent its time, on one scale. The CLI and the TUI both draw it from here.

use std::time::Duration;

use super::timeline_entries::EntryKind;
use crate::engine::{Call, State, Time};
use crate::session::{CallRef, Severity, Timeline, TimelineEntry, timeline_entries};
use crate::util::text::duration;

/// The most lanes in a waterfall, and how deep it goes.
const MAX_LANES: usize = 200;
const MAX_DEPTH: usize = 16;
const HOLD_LABEL: &str = "held";
/// A shorter gap before an attempt is only the time that it takes to record and send it.
const MIN_WAIT: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Call,
    Attempt,
    Task,
    Verify,
    Hold,
    Wait,
}

impl Activity {
    /// Each activity has its own glyph, so that a waterfall can be read without colour.
    pub fn glyph(self) -> &'static str {
        match self {
            Activity::Call => "━",
            Activity::Attempt => "■",
            Activity::Task => "═",
            Activity::Verify => "◆",
            Activity::Hold => "‖",
            Activity::Wait => "·",
        }
    }
}

pub struct Lane {
    pub depth: usize,
    pub label: String,
    pub activity: Activity,
    pub severity: Severity,
    /// Times are on the wall clock, since a tree may reach across sessions.
    pub from: Time,
    pub to: Time,
    pub text: String,
}

pub struct Waterfall {
    pub lanes: Vec<Lane>,
    /// Whether the tree has more than these lanes.
    pub is_truncated: bool,
}

impl Waterfall {
    pub fn of(timeline: &Timeline, root: CallRef) -> Waterfall {
        let mut waterfall = Waterfall { lanes: Vec::new(), is_truncated: false };
        waterfall.add(timeline, root, 0);
        // A wait of under a hundredth of the whole is not worth a row.
        let least = waterfall.length() / 100;
        waterfall.lanes.retain(|lane| lane.activity != Activity::Wait || lane.to.since(lane.from) >= least);
        waterfall.is_truncated |= waterfall.lanes.len() > MAX_LANES;
        waterfall.lanes.truncate(MAX_LANES);
        waterfall
    }

    fn add(&mut self, timeline: &Timeline, call_ref: CallRef, depth: usize) {
        let (session, call) = timeline.get(call_ref);
        let head = self.lanes.len();
        let mut steps = steps(call, session.now(), depth + 1).into_iter().peekable();
        let severity = match call.state() {
            State::Done => Severity::Good,
            State::Failed => Severity::Bad,
            State::InDoubt | State::NeedsInput => Severity::Doubt,
            _ => Severity::Plain,
        };
        let label = call.target.title().into();
        let text = call.state().label().into();
        let from = call.opened.wall;
        let to = if call.is_active() { from + session.now().since(call.opened.steady) } else { from };
        self.lanes.push(Lane { depth, label, activity: Activity::Call, severity, from, to, text });
        // A task's own lane stands for its polls.
        for child in timeline.children(call_ref).filter(|child| timeline.get(*child).1.target.is_work()) {
            if self.lanes.len() > MAX_LANES || depth >= MAX_DEPTH {
                self.is_truncated = true;
                break;
            }
            // A lookup is already there, as the verification that made it.
            let child_call = timeline.get(child).1;
            if !call.verifications().iter().any(|verification| verification.run.by == Some(child_call.id)) {
                self.lanes.extend(std::iter::from_fn(|| steps.next_if(|step| step.from <= child_call.opened.wall)));
                self.add(timeline, child, depth + 1);
            }
        }
        self.lanes.extend(steps);
        self.lanes[head].to = self.lanes[head..].iter().map(|lane| lane.to).max().unwrap_or(to);
    }

    pub fn length(&self) -> Duration {
        self.lanes[0].to.since(self.lanes[0].from)
    }

    /// A lane's bar in a track of `cells` cells: the number of cells before the bar, and the bar itself.
    pub fn bar(&self, lane: &Lane, cells: usize) -> (usize, String) {
        let length = self.length().as_secs_f64().max(f64::MIN_POSITIVE);
        let cell = |time: Time| (time.since(self.lanes[0].from).as_secs_f64() / length * cells as f64).round() as usize;
        let from = cell(lane.from).min(cells.saturating_sub(1));
        (from, lane.activity.glyph().repeat(cell(lane.to).min(cells).saturating_sub(from).max(1)))
    }

    /// The time spent on each activity, the most first. Lanes that overlap both count.
    pub fn summary(&self) -> String {
        use Activity::*;
        let names = [(Attempt, "attempts"), (Task, "tasks"), (Verify, "verifying"), (Hold, "held"), (Wait, "waiting")];
        let sums = names.map(|(activity, name)| {
            let lanes = self.lanes.iter().filter(|lane| lane.activity == activity);
            (lanes.map(|lane| lane.to.since(lane.from)).sum::<Duration>(), activity.glyph(), name)
        });
        let mut sums: Vec<_> = sums.into_iter().filter(|(sum, ..)| !sum.is_zero()).collect();
        sums.sort_by_key(|(sum, ..)| std::cmp::Reverse(*sum));
        let parts = sums.into_iter().map(|(sum, glyph, name)| format!("   {glyph} {name} {}", duration(sum)));
        format!("{} in all{}", duration(self.length()), parts.collect::<String>())
    }
}

/// The lanes for one call's activities, in order, with the waits between them.
fn steps(call: &Call, now: Time, depth: usize) -> Vec<Lane> {
    let wall = |steady: Time| call.opened.wall + steady.since(call.opened.steady);
    let step = |label: &str, activity, from: Time, to: Time, text: &str| Lane {
        depth,
        label: label.into(),
        activity,
        severity: Severity::Plain,
        from,
        to,
        text: text.into(),
    };
    let lane = |entry: TimelineEntry| {
        let activity = match entry.kind {
            EntryKind::Attempt => Activity::Attempt,
            EntryKind::Task => Activity::Task,
            EntryKind::Verify | EntryKind::Baseline => Activity::Verify,
            EntryKind::Input => Activity::Hold,
            _ => return None,
        };
        Some(Lane {
            severity: entry.severity,
            ..step(&entry.label, activity, wall(entry.from), wall(entry.to), &entry.text)
        })
    };
    let mut busy: Vec<Lane> = timeline_entries(call, now).into_iter().filter_map(lane).collect();
    // A group's clock stops with its steps, and each of those has its own lane for that.
    if let Some(run) = &call.engine_run
        && !call.is_group()
    {
        // The wait for an answer has a lane of its own.
        let asked = busy.iter().filter(|lane| lane.activity == Activity::Hold && lane.from >= wall(run.started));
        let asked: Duration = asked.map(|lane| lane.to.since(lane.from)).sum();
        let held = run.waited(now).saturating_sub(asked);
        let approved = call.approved().filter(|at| *at >= run.started && run.held_since.is_none());
        let end = wall(approved.or(run.stopped.map(|(at, _)| at)).unwrap_or(now));
        if !held.is_zero() && (asked.is_zero() || approved.is_some()) {
            busy.push(step(HOLD_LABEL, Activity::Hold, end - held, end, "for the operator"));
        }
    }
    busy.sort_by_key(|lane| lane.from);

    let mut lanes = Vec::new();
    let mut free_from = call.opened.wall;
    for lane in busy {
        if lane.from.since(free_from) >= MIN_WAIT {
            let text = format!("before {}", if lane.label == HOLD_LABEL { "the hold" } else { &lane.label });
            lanes.push(step("wait", Activity::Wait, free_from, lane.from, &text));
        }
        free_from = free_from.max(lane.to);
        lanes.push(lane);
    }
    lanes
}
