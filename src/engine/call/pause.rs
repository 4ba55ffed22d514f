//! A call that a breakpoint has stopped, before it is sent or before its result is passed on.

use serde::{Deserialize, Serialize};

use crate::engine::{Call, Digest, RecordRef, Time};

/// Where a breakpoint stops a call. This is written to recordings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PausePoint {
    Call,
    Result,
}

#[derive(Clone, Debug)]
pub struct Pause {
    pub point: PausePoint,
    /// The filter that matched, or none where the operator was stepping.
    pub by: Option<Box<str>>,
    pub since: Time,
    pub until: Option<Time>,
    /// The arguments or the result that the operator put in place of its own.
    pub edit: Option<RecordRef>,
}

impl Call {
    pub fn pauses(&self) -> &[Pause] {
        self.extras.as_ref().map_or(&[], |rest| &rest.pauses)
    }

    /// Where it is stopped now.
    pub fn paused(&self) -> Option<PausePoint> {
        self.pauses().last().filter(|pause| pause.until.is_none()).map(|pause| pause.point)
    }

    /// What the operator had passed on in place of its result. Its verdict is still the peer's.
    pub fn edited_result(&self) -> Option<RecordRef> {
        self.pauses().iter().rfind(|pause| pause.point == PausePoint::Result)?.edit
    }

    pub(in crate::engine) fn is_held(&self) -> bool {
        self.engine_run.as_ref().is_some_and(|drive| drive.held_since.is_some())
    }

    /// Whether nothing will happen to it until a person decides.
    pub fn awaits_operator(&self) -> bool {
        !self.is_group() && (self.is_held() || self.paused().is_some())
    }

    pub(in crate::engine) fn pause(&mut self, at: Time, point: PausePoint, by: Option<Box<str>>) {
        if self.awaits_operator() || (point == PausePoint::Call) != self.has_active_run() {
            return;
        }
        self.update_run(|drive| drive.held_since = Some(at));
        self.extras_mut().pauses.push(Pause { point, by, since: at, until: None, edit: None });
    }

    pub(in crate::engine) fn resume(&mut self, at: Time, edit: Option<(RecordRef, Digest)>) {
        let Some(point) = self.paused() else { return };
        self.extras_mut().pauses.last_mut().into_iter().for_each(|pause| pause.edit = edit.map(|(body, _)| body));
        if point == PausePoint::Call {
            (self.arguments, self.request) = edit.unwrap_or((self.arguments, self.request));
            self.update_run(|drive| drive.end_hold(at));
        }
        self.end_pause(at);
    }

    pub(in crate::engine) fn end_pause(&mut self, at: Time) {
        let last = self.extras.as_mut().and_then(|rest| rest.pauses.last_mut());
        last.into_iter().for_each(|pause| _ = pause.until.get_or_insert(at));
    }
}
