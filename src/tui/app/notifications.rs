//! Notifications: calls that wait for the operator, the outcomes of actions, and the demo's next step.

use std::collections::HashSet;
use std::time::Instant;

use super::{App, PendingOutcome};
use crate::engine::actions::is_answerable;
use crate::engine::{Call, Flag, Goal, State};
use crate::session::{CallRef, Severity};
use crate::tui::actions::tasks;
use crate::tui::effect::Effect;
use crate::tui::keymap::ViewId;
use crate::tui::overlays::Overlay;
use crate::tui::question::QuestionRef;

/// How many of the latest calls in the queue are looked at for a new question.
const MAX_SCANNED_QUESTIONS: usize = 4_096;

impl App<'_> {
    /// Alerts the operator to a new question, and opens its form if this process made the call.
    pub fn announce_questions(&mut self) {
        let is_asking = |call_ref: &CallRef| {
            is_answerable(self.get(*call_ref).1) && self.shared.sessions.is_in_own_store(*call_ref)
        };
        // An A2A task's question has no index, and neither has that of an MCP task that is yet to ask again.
        let question_ref = |call_ref: CallRef| QuestionRef {
            call_ref,
            number: self.get(call_ref).1.open_question().map_or(usize::MAX, |(number, _)| number),
        };
        // A session that is still being read may show questions that were answered long ago.
        let is_current = |question_ref: &QuestionRef| {
            self.get(question_ref.call_ref).0.is_caught_up || self.announced_questions.contains(question_ref)
        };
        let latest =
            self.views.attention.unfiltered.rows.iter().rev().take(MAX_SCANNED_QUESTIONS).map(|row| row.call_ref);
        let asking: HashSet<QuestionRef> = latest.filter(is_asking).map(question_ref).filter(is_current).collect();
        let earlier = std::mem::replace(&mut self.announced_questions, asking);
        if self.overlays.is_empty() {
            let timeline = &self.shared.sessions.timeline;
            let is_open = |question_ref: &QuestionRef| {
                timeline
                    .get(question_ref.call_ref)
                    .1
                    .questions()
                    .get(question_ref.number)
                    .is_some_and(|question| question.closed.is_none())
            };
            self.elicitations.retain(|question_ref, _| is_open(question_ref));
        }
        if !self.shared.is_live {
            return;
        }
        let is_ours = |call_ref: CallRef| {
            let (session, call) = self.get(call_ref);
            call.awaits_answer() && self.shared.sessions.is_owned(session)
        };
        let fresh = self
            .announced_questions
            .difference(&earlier)
            .map(|question_ref| (is_ours(question_ref.call_ref), question_ref.call_ref));
        let Some((is_ours, call_ref)) = fresh.max_by_key(|(is_ours, _)| *is_ours) else {
            return;
        };
        if is_ours && self.is_idle() {
            self.toast = None;
            self.open_elicitation(call_ref);
            if let Some(Overlay::Form(form)) = self.overlays.last_mut() {
                form.opened_at = Some(Instant::now());
            }
        }
        self.announce(call_ref);
    }

    /// Alerts the operator to a call that waits, and says where it is unless it is on screen.
    pub fn announce(&mut self, call_ref: CallRef) {
        let call = self.get(call_ref).1;
        let text = if call.paused().is_some() {
            format!("{} {} is stopped at a breakpoint", call.target.peer, call.target.title())
        } else if self.announced_holds.contains(&call_ref) {
            format!("{} {} waits for your approval", call.target.peer, call.target.title())
        } else {
            format!("{} waits for your answer", call.target.peer)
        };
        let is_visible =
            self.view == ViewId::Attention || self.selected() == Some(call_ref) || self.shared.demo.is_some();
        // The bottom row of an overlay holds its keys, and a digit would be typed into it.
        if self.is_past() && self.overlays.is_empty() {
            self.show_toast(format!("Press $ and 2: {text}."), Severity::Doubt);
        } else if !is_visible && self.overlays.is_empty() {
            self.show_toast(format!("Press 2: {text}."), Severity::Doubt);
        }
        self.effects.push(Effect::Alert(text));
    }

    /// Once the demo's scenes are over, says what is left to do, and what to select for it.
    pub fn update_demo_narration(&mut self) -> bool {
        let selected = self.selected();
        let Some(demo) = self.shared.demo.as_mut().filter(|demo| demo.is_finished) else { return false };
        if !self.pending_outcomes.is_empty() {
            return false;
        }
        let timeline = &self.shared.sessions.timeline;
        let next = timeline.order().iter().copied().find(|call_ref| timeline.get(*call_ref).1.needs_attention());
        let turn = |call_ref: CallRef| match timeline.get(call_ref).1 {
            call if call.has(Flag::Orphan) => [
                "The orphan is selected. Press x to cancel it. That undoes nothing.",
                "Last, the pickup is an orphan. Select it, and press x.",
            ],
            call if call.state() == State::NeedsInput => [
                "The courier's question is selected. Press i to answer it.",
                "Next, the courier has a question. Select it, and press i.",
            ],
            call if call.state() == State::Held => [
                "The refund is selected. Press a to approve it, or d to deny it.",
                "Next, the refund is waiting. Select it with ↓ or j.",
            ],
            _ => [
                "Your turn: press v to verify the charge, and find out whether it ran.",
                "Your turn: the charge is still in doubt. Select it, and press v.",
            ],
        };
        let narration = match next {
            Some(call_ref) => turn(call_ref)[usize::from(Some(call_ref) != selected)],
            None => "Nothing needs you now. Compare RUNS with LEDGER, then try R, 3, 4 or ?.",
        };
        std::mem::replace(&mut demo.narration, narration) != narration
    }

    pub fn report_outcomes(&mut self) -> bool {
        let is_over = |pending: &PendingOutcome| {
            let found = self.shared.sessions.locate(&pending.locator).map(|call_ref| self.get(call_ref));
            // A call continues when only its spare task is cancelled.
            let is_spare_cancelled =
                |call: &Call| pending.goal.is_none() && !call.is_halting() && !call.is_cancelling();
            found.is_some_and(|(session, call)| session.is_caught_up && (!call.is_active() || is_spare_cancelled(call)))
        };
        let Some(at) = self.pending_outcomes.iter().position(is_over) else { return false };
        let PendingOutcome { locator, attempts, goal } = self.pending_outcomes.remove(at);
        let Some((_, call)) = self.shared.sessions.locate(&locator).map(|call_ref| self.get(call_ref)) else {
            return false;
        };
        let Some(goal) = goal else {
            if let Some((text, severity)) = tasks::cancel_outcome(call) {
                self.show_toast(text, severity);
            }
            return true;
        };
        let is_refused = goal == Goal::Complete && call.attempts.len() == attempts && call.runs().max > 0;
        let verdict = format!("{}: {}, runs {}", call.target.title(), call.state().label(), call.runs());
        let severity = if call.state() == State::Done { Severity::Good } else { Severity::Doubt };
        self.show_toast(if is_refused { format!("Not sent again. {verdict}") } else { verdict }, severity);
        true
    }
}
