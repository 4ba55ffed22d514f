//! A group's budget, and cancelling or ending a group.

use std::time::Duration;

use super::recording::recorder::Recorder;
use crate::engine::{CallIndex, GroupOutcome};
use crate::journal::{self, CallOnly, Event, GroupEnd, Resume};

pub const CUT_SHORT: &str = "It was cut short, which undoes nothing.";

pub fn remaining_budget(recorder: &Recorder, group: CallIndex) -> Option<Duration> {
    recorder.call(group).run_budget(recorder.now().steady).map(|budget| budget.remaining)
}

pub fn is_cancelled(recorder: &Recorder, group: CallIndex) -> bool {
    recorder.call(group).is_halting() || !recorder.call(group).has_active_run()
}

/// Cancels every running call under a group, and resumes every paused result.
pub fn cancel_descendants(recorder: &Recorder, group: CallIndex) -> Result<(), journal::Error> {
    let descendants = recorder.session().state.descendants(group);
    for index in descendants {
        let call = recorder.call(index).id;
        let request = recorder.call(index).request;
        if recorder.call(index).has_active_run() && !recorder.call(index).is_halting() {
            recorder.record(Event::Cancel(CallOnly { call }))?;
        } else if recorder.call(index).paused().is_some() {
            recorder.record(Event::Resume(Resume { call, request, arguments: None, result: None }))?;
        }
    }
    Ok(())
}

pub fn conclude(recorder: &Recorder, group: CallIndex, how: GroupOutcome, why: &str) -> Result<(), journal::Error> {
    if !recorder.call(group).has_active_run() {
        return Ok(());
    }
    cancel_descendants(recorder, group)?;
    let call = recorder.call(group).id;
    recorder.record(Event::Conclude(GroupEnd { call, how, text: why.into() })).map(drop)
}
