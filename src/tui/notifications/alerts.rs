//! Alerts the operator, once each, to calls that wait for an approval, a breakpoint or an answer.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::engine::State;
use crate::engine::actions::is_answerable;
use crate::session::{CallRef, Severity, Timeline};
use crate::tui::effect::Effect;
use crate::tui::feedback::Feedback;
use crate::tui::keymap::ViewId;
use crate::tui::panes::Panes;
use crate::tui::question::QuestionRef;
use crate::tui::shared::Shared;
use crate::tui::views::call_list::CallList;

/// How many of the latest calls in the queue are scanned for a new question.
const MAX_SCANNED_QUESTIONS: usize = 4_096;

pub struct Alerts {
    /// The held calls and the open questions that the operator has been alerted to.
    holds: HashSet<CallRef>,
    questions: HashSet<QuestionRef>,
    countdown_drawn_at: Instant,
}

pub struct NewQuestion {
    pub call_ref: CallRef,
    /// Whether this process made the call, and waits for the answer.
    pub is_ours: bool,
}

impl Default for Alerts {
    fn default() -> Alerts {
        Alerts { holds: HashSet::new(), questions: HashSet::new(), countdown_drawn_at: Instant::now() }
    }
}

impl Alerts {
    /// Returns one of the calls that have been held or paused since the last check, whatever moment is shown.
    pub fn find_new_hold(&mut self, timeline: &Timeline) -> Option<CallRef> {
        // A session that is still being read may show holds that ended long ago.
        let sessions = (0..).zip(&timeline.sessions).filter(|(_, session)| session.is_live && session.is_caught_up);
        let held = sessions.flat_map(|(session, recording)| {
            let held = recording
                .state
                .calls_in_progress()
                .filter(|(_, call)| call.state() == State::Held)
                .map(|(index, _)| index);
            held.chain(recording.paused_calls().filter_map(|call| recording.state.call_index(call.id)))
                .map(move |call| CallRef { session, call })
        });
        let earlier = std::mem::replace(&mut self.holds, held.collect());
        self.holds.difference(&earlier).next().copied()
    }

    /// Returns one of the questions in the `queue` that are new since the last check. This process's own come first.
    pub fn find_new_question(&mut self, queue: &CallList, shared: &Shared<'_>) -> Option<NewQuestion> {
        let is_asking =
            |call_ref: &CallRef| is_answerable(shared.get(*call_ref).1) && shared.sessions.is_in_own_store(*call_ref);
        // An A2A task's question has no index, and neither has that of an MCP task that is yet to ask again.
        let question_ref = |call_ref: CallRef| QuestionRef {
            call_ref,
            number: shared.get(call_ref).1.open_question().map_or(usize::MAX, |(number, _)| number),
        };
        // A session that is still being read may show questions that were answered long ago.
        let is_current = |question_ref: &QuestionRef| {
            shared.get(question_ref.call_ref).0.is_caught_up || self.questions.contains(question_ref)
        };
        let latest = queue.rows.iter().rev().take(MAX_SCANNED_QUESTIONS).map(|row| row.call_ref);
        let asking: HashSet<QuestionRef> = latest.filter(is_asking).map(question_ref).filter(is_current).collect();
        let earlier = std::mem::replace(&mut self.questions, asking);
        if !shared.is_live {
            return None;
        }
        let new_question = |&QuestionRef { call_ref, .. }: &QuestionRef| {
            let (session, call) = shared.get(call_ref);
            NewQuestion { call_ref, is_ours: call.awaits_answer() && shared.sessions.is_owned(session) }
        };
        self.questions.difference(&earlier).map(new_question).max_by_key(|question| question.is_ours)
    }

    /// Alerts the operator to a call that waits, and says where to find the call unless it is on screen.
    pub fn announce(&self, call_ref: CallRef, shared: &Shared<'_>, panes: &Panes, feedback: &mut Feedback) {
        let call = shared.get(call_ref).1;
        let text = if call.paused().is_some() {
            format!("{} {} is stopped at a breakpoint", call.target.peer, call.target.title())
        } else if self.holds.contains(&call_ref) {
            format!("{} {} waits for your approval", call.target.peer, call.target.title())
        } else {
            format!("{} waits for your answer", call.target.peer)
        };
        let is_visible =
            panes.view == ViewId::Attention || panes.selected(shared) == Some(call_ref) || shared.demo.is_some();
        // A toast would hide an overlay's keys, and the digit that it names would be typed into the overlay.
        if shared.is_past() && feedback.overlays.is_empty() {
            feedback.show_toast(format!("Press $ and 2: {text}."), Severity::Doubt);
        } else if !is_visible && feedback.overlays.is_empty() {
            feedback.show_toast(format!("Press 2: {text}."), Severity::Doubt);
        }
        feedback.effects.push(Effect::Alert(text));
    }

    /// A hold's countdown and a question's wait are in whole seconds, so they need only one frame a second.
    pub fn is_countdown_due(&mut self, timeline: &Timeline) -> bool {
        let is_waiting = !self.holds.is_empty()
            || self.questions.iter().any(|question_ref| timeline.get(question_ref.call_ref).1.is_active());
        let is_due = is_waiting && self.countdown_drawn_at.elapsed() >= Duration::from_secs(1);
        if is_due {
            self.countdown_drawn_at = Instant::now();
        }
        is_due
    }
}
