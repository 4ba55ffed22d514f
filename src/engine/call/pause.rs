//! A call that a breakpoint has paused, before it is sent or before its result is passed on.

use serde::{Deserialize, Serialize};

use crate::engine::{Call, Digest, RecordRef, Time};

/// Where a breakpoint pauses a call. This is written to recordings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PausePoint {
    Call,
    Result,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pause {
    pub point: PausePoint,
    /// The filter that matched, or `None` if the operator was stepping.
    pub by: Option<Box<str>>,
    pub since: Time,
    pub until: Option<Time>,
    /// The arguments or the result that the operator substituted.
    pub edit: Option<RecordRef>,
}

pub(super) fn begin(call: &mut Call, at: Time, point: PausePoint, by: Option<Box<str>>) {
    // A call pauses during its run, and a result after it.
    if call.awaits_operator() || (point == PausePoint::Call) != call.has_active_run() {
        return;
    }
    call.update_run(|run| run.held_since = Some(at));
    call.extras_mut().pauses.push(Pause { point, by, since: at, until: None, edit: None });
}

pub(super) fn resume(call: &mut Call, at: Time, edit: Option<(RecordRef, Digest)>) {
    let Some(point) = call.paused() else { return };
    if let Some(pause) = call.extras_mut().pauses.last_mut() {
        pause.edit = edit.map(|(record, _)| record);
    }
    if point == PausePoint::Call {
        if let Some((arguments, request)) = edit {
            call.edit(arguments, request);
        }
        call.update_run(|run| run.end_hold(at));
    }
    end(call, at);
}

pub(super) fn end(call: &mut Call, at: Time) {
    if let Some(pause) = call.extras.as_mut().and_then(|extras| extras.pauses.last_mut()) {
        pause.until.get_or_insert(at);
    }
}
