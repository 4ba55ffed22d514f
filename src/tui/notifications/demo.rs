//! The demo's narration, once its scenes are over and the operator takes over.

use crate::engine::{Flag, State};
use crate::session::CallRef;
use crate::tui::shared::Shared;

/// Says what is left to do, and which call to select for it. Returns whether the narration has changed.
pub fn update_narration(shared: &mut Shared<'_>, selected: Option<CallRef>) -> bool {
    let Some(demo) = shared.demo.as_mut().filter(|demo| demo.is_finished) else { return false };
    let timeline = &shared.sessions.timeline;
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
