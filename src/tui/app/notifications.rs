//! What the screen says unasked: who waits for the operator, how an order ended, and the demo's next step.

use std::collections::HashSet;
use std::time::Instant;

use super::App;
use crate::engine::{Call, Flag, Goal, State};
use crate::session::{CallLocator, CallRef, Severity};
use crate::tui::actions::tasks;
use crate::tui::effect::Effect;
use crate::tui::keymap::{Command, ViewId};
use crate::tui::overlays::Overlay;
use crate::tui::question::QuestionRef;

/// How many of the latest calls in the queue are looked at for a new question.
const MAX_SCANNED_QUESTIONS: usize = 4_096;

/// An order whose outcome the operator is to be told.
pub struct PendingOutcome {
    pub handle: CallLocator,
    pub attempts: usize,
    /// A cancellation has none.
    pub goal: Option<Goal>,
}

impl App<'_> {
    /// Calls the operator to a question that has begun to wait, and opens it if its call was made here.
    pub fn announce_questions(&mut self) {
        let is_asking = |spot: &CallRef| {
            tasks::is_enabled(Command::Answer, self.get(*spot).1) && self.shared.sessions.is_in_own_store(*spot)
        };
        // An agent's task has no number for its question, and neither has a task that is yet to ask again.
        let asked = |spot: CallRef| QuestionRef {
            spot,
            number: self.get(spot).1.open_question().map_or(usize::MAX, |it| it.0),
        };
        // A session that is still being read may show questions that were answered long ago.
        let is_current =
            |asked: &QuestionRef| self.get(asked.spot).0.is_caught_up || self.announced_questions.contains(asked);
        let latest = self.views.attention.unfiltered.rows.iter().rev().take(MAX_SCANNED_QUESTIONS).map(|row| row.spot);
        let asking: HashSet<QuestionRef> = latest.filter(is_asking).map(asked).filter(is_current).collect();
        let earlier = std::mem::replace(&mut self.announced_questions, asking);
        if self.overlays.is_empty() {
            let timeline = &self.shared.sessions.timeline;
            let is_open = |it: &QuestionRef| {
                timeline.get(it.spot).1.questions().get(it.number).is_some_and(|it| it.closed.is_none())
            };
            self.elicitations.retain(|asked, _| is_open(asked));
        }
        let is_ours = |spot: CallRef| {
            let (session, call) = self.get(spot);
            call.awaits_answer() && self.owned_sessions.iter().any(|path| path == session.path())
        };
        let fresh = self.announced_questions.difference(&earlier).map(|asked| (is_ours(asked.spot), asked.spot));
        let Some((is_ours, spot)) = fresh.max_by_key(|(is_ours, _)| *is_ours).filter(|_| self.shared.is_live) else {
            return;
        };
        if is_ours && self.is_idle() {
            self.toast = None;
            self.open_elicitation(spot);
            if let Some(Overlay::Form(form)) = self.overlays.last_mut() {
                form.opened_at = Some(Instant::now());
            }
        }
        self.announce(spot);
    }

    /// Calls the operator to a call that waits, and says where it is unless that is plain to see.
    pub fn announce(&mut self, spot: CallRef) {
        let call = self.get(spot).1;
        let text = match call.state() {
            _ if call.paused().is_some() => {
                format!("{} {} is stopped at a breakpoint", call.target.peer, call.target.title())
            }
            _ if self.announced_holds.contains(&spot) => {
                format!("{} {} waits for your approval", call.target.peer, call.target.title())
            }
            _ => format!("{} waits for your answer", call.target.peer),
        };
        let is_in_sight = self.view == ViewId::Attention || self.selected() == Some(spot) || self.shared.demo.is_some();
        // The bottom row of an overlay holds its keys, and a digit would be typed into it.
        if self.is_past() && self.overlays.is_empty() {
            self.show_toast(format!("Press $ and 2: {text}."), Severity::Doubt);
        } else if !is_in_sight && self.overlays.is_empty() {
            self.show_toast(format!("Press 2: {text}."), Severity::Doubt);
        }
        self.effects.push(Effect::Alert(text));
    }

    /// Once the demo's scenes are over, says what is left to do, and what to select for it.
    pub fn update_demo_narration(&mut self) -> bool {
        let selected = self.selected();
        let Some(demo) = self.shared.demo.as_mut().filter(|demo| demo.is_finished) else { return false };
        let timeline = &self.shared.sessions.timeline;
        let next = timeline.order().iter().copied().find(|spot| timeline.get(*spot).1.needs_attention());
        let turn = |spot: CallRef| match timeline.get(spot).1 {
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
            _ if !self.pending_outcomes.is_empty() => return false,
            Some(spot) => turn(spot)[usize::from(Some(spot) != selected)],
            None => "Nothing needs you now. Compare RUNS with LEDGER, then try R, 3, 4 or ?.",
        };
        std::mem::replace(&mut demo.narration, narration) != narration
    }

    pub fn report_outcomes(&mut self) -> bool {
        let is_over = |it: &PendingOutcome| {
            let found = self.shared.sessions.locate(&it.handle).map(|spot| self.get(spot));
            // A call goes on when only its spare task is cancelled.
            let is_spared = |call: &Call| it.goal.is_none() && !call.is_halting() && !call.is_cancelling();
            found.is_some_and(|(session, call)| session.is_caught_up && (!call.is_active() || is_spared(call)))
        };
        let Some(at) = self.pending_outcomes.iter().position(is_over) else { return false };
        let PendingOutcome { handle, attempts, goal } = self.pending_outcomes.remove(at);
        let Some((_, call)) = self.shared.sessions.locate(&handle).map(|spot| self.get(spot)) else { return false };
        let Some(goal) = goal else {
            tasks::cancel_outcome(call).into_iter().for_each(|(text, tone)| self.show_toast(text, tone));
            return true;
        };
        let is_refused = goal == Goal::Complete && call.attempts.len() == attempts && call.runs().max > 0;
        let verdict = format!("{}: {}, runs {}", call.target.title(), call.state().label(), call.runs());
        let tone = if call.state() == State::Done { Severity::Good } else { Severity::Doubt };
        self.show_toast(if is_refused { format!("Not sent again. {verdict}") } else { verdict }, tone);
        true
    }
}
