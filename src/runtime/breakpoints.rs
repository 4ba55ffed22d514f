//! A session's breakpoints: setting them, and pausing a call that matches one.

use super::error::Error;
use super::groups;
use super::recording::recorder::Recorder;
use crate::engine::{CallIndex, CallKind, PausePoint};
use crate::journal::{self, Breakpoints, Event, Paused};
use crate::session::{Answer, Filter};

/// The most breakpoints of each kind.
const MAX_BREAKPOINTS: usize = 64;

/// Pauses a call at this point if a breakpoint says so. Returns whether it is paused.
pub fn check(recorder: &Recorder, index: CallIndex, point: PausePoint) -> Result<bool, journal::Error> {
    let session = recorder.session();
    let call = recorder.call(index);
    let Breakpoints { calls, results, stepping } = &session.state.breakpoints;
    let is_debugged = call.is_step || !call.client_requests().is_empty();
    let is_cancelled = session.state.group_of(index).is_some_and(|group| groups::is_cancelled(recorder, group));
    if !is_debugged
        || is_cancelled
        || !matches!(call.kind(), CallKind::Tool | CallKind::Send)
        || call.paused().is_some()
    {
        return Ok(call.paused().is_some());
    }
    let matches = |filter: &&String| filter.parse().is_ok_and(|filter: Filter| filter.matches(&session, &call));
    let filters = if point == PausePoint::Call { calls } else { results };
    let by = filters.iter().find(matches).map(|filter| filter.as_str().into());
    if by.is_none() && !stepping {
        return Ok(false);
    }
    let paused = Paused { call: call.id, point, by };
    drop((session, call));
    recorder.record(Event::Pause(paused)).map(|_| recorder.call(index).paused().is_some())
}

/// Pauses at the result of an idle call if a breakpoint matches. Returns the operator's edit of the result, if any.
pub async fn review_result(recorder: &Recorder, index: CallIndex) -> Result<Option<Answer>, journal::Error> {
    if check(recorder, index, PausePoint::Result)? {
        recorder.until(|session| session.calls()[index].paused().is_none()).await?;
    }
    recorder.session().payloads().edited_result(&recorder.call(index))
}

pub fn set(recorder: &Recorder, breakpoints: Breakpoints) -> Result<(), Error> {
    for filters in [&breakpoints.calls, &breakpoints.results] {
        if filters.len() > MAX_BREAKPOINTS {
            return Err(Error::Refused(format!("that is over {MAX_BREAKPOINTS} breakpoints; clear some first")));
        }
        filters
            .iter()
            .try_for_each(|filter| filter.parse::<Filter>().map(drop))
            .map_err(|error| Error::Refused(error.to_string()))?;
    }
    if breakpoints != recorder.session().state.breakpoints {
        recorder.record(Event::Breakpoints(breakpoints))?;
        recorder.breakpoints_changed.notify_waiters();
    }
    Ok(())
}

pub fn set_stepping(recorder: &Recorder, stepping: bool) -> Result<(), Error> {
    let breakpoints = Breakpoints { stepping, ..recorder.session().state.breakpoints.clone() };
    set(recorder, breakpoints)
}
