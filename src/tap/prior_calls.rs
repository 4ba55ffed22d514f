//! Calls in other taps' sessions that this tap's client may retry, as it does after a restart.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::value::RawValue;

use crate::engine::{Call, Digest, Moment, Time, snapshot};
use crate::journal::{self, Arguments, Event, Inherit};
use crate::runtime::{Error, Recorder};
use crate::secrets::mask::{self, Reveal};
use crate::session::{Answer, CallLocator, RETRY_WINDOW, Session, TASK_WINDOW, may_be_followed};
use crate::util::json::parse_bounded;

/// How many calls a tap copies into its recording before it forwards anything. The newest come first.
const MAX_CALLS: usize = 4_096;

/// The present, on another session's clocks.
fn now_in(session: &Session, wall: Time) -> Moment {
    let last = session.state.last_moment();
    Moment { steady: last.steady + wall.since(last.wall), wall }
}

/// Whether a call's client may not have seen its outcome.
fn is_unseen(call: &Call, now: Time) -> bool {
    call.missed_result(now).is_some()
}

/// Whether a later tap's client may send a call again.
fn may_return(call: &Call, now: Time) -> bool {
    is_unseen(call, now) && is_fresh(call, now)
}

fn is_fresh(call: &Call, now: Time) -> bool {
    now.since(call.last_requested_at()) < RETRY_WINDOW
}

/// Visits the latest copy of each recent call that other taps made on this peer, if it `is_wanted`.
fn for_each_recent_call(
    recorder: &Recorder,
    peer: Digest,
    window: Duration,
    is_wanted: impl Fn(&Call, Time) -> bool,
    mut visit: impl FnMut(&Session, &Call) -> Result<(), Error>,
) -> Result<(), Error> {
    let own = recorder.session().path().to_owned();
    let wall = recorder.now().wall;
    let mut seen = HashSet::new();
    let mut visited = 0;
    recorder.store.for_each_resumable_session(peer, &own, window, |session| {
        let now = now_in(session, wall).steady;
        for call in session.calls().iter().rev().filter(|call| call.is_listed() && !call.is_active()) {
            let is_wanted = is_wanted(call, now);
            // A later copy hides the earlier ones, even if its own outcome was seen.
            let is_latest = call.parent.is_none() && (is_wanted || call.generation > 0) && seen.insert(call.id);
            if is_latest && is_wanted && visited < MAX_CALLS {
                visited += 1;
                visit(session, call)?;
            }
        }
        Ok(())
    })
}

/// Copies into a new tap's recording the calls whose tasks its client may follow, and for a plain tap those that it may
/// retry. The session state links such a request to its call. Returns each with the generation that it would have here.
pub fn import_unseen_calls(
    recorder: &Recorder,
    peer: Digest,
    is_guard: bool,
) -> Result<Vec<(CallLocator, u16)>, Error> {
    let mut copied = Vec::new();
    let wall = recorder.now().wall;
    // A guard looks for a retry's call when the retry comes.
    let may_be_retried = |call: &Call, now: Time| !is_guard && may_return(call, now);
    let is_wanted = |call: &Call, now: Time| may_be_retried(call, now) || may_be_followed(call);
    for_each_recent_call(recorder, peer, TASK_WINDOW, is_wanted, |session, call| {
        let (request, purpose) = if may_be_retried(call, now_in(session, wall).steady) {
            (as_tapped(recorder, session, call)?, CopyPurpose::Retry)
        } else {
            (call.request, CopyPurpose::FollowTask)
        };
        copied.push((session.locator(call), record_copy(recorder, session, call, request, purpose)?));
        Ok(())
    })?;
    Ok(copied)
}

/// The fingerprint that this tap would record for a retry of a call. It is keyed if only this tap masks any of it.
fn as_tapped(recorder: &Recorder, session: &Session, call: &Call) -> Result<Digest, journal::Error> {
    let (json, _) = session.with_reveal(Reveal::MarkedMasks, || session.payloads().arguments(call))?;
    if mask::holds_ours(&json) {
        return Ok(call.request);
    }
    match parse_bounded(&json) {
        Ok(arguments) => recorder.sink.with_masker(|masker| masker.fingerprint(call.request, &arguments)),
        Err(_) => Ok(call.request),
    }
}

/// The faults on calls whose outcome is unseen, each as its call's request and its kind.
pub fn faults(recorder: &Recorder, peer: Digest) -> Result<Vec<(Digest, String)>, Error> {
    // What was stopped ahead of a guard is no call to retry, and yet the client will ask again.
    let is_unserved =
        |call: &Call, now: Time| (is_unseen(call, now) || call.is_stopped_by_faults()) && is_fresh(call, now);
    let mut faulted = Vec::new();
    for_each_recent_call(recorder, peer, RETRY_WINDOW, is_unserved, |_, call| {
        faulted.extend(call.faults().iter().map(|fault| (call.request, fault.kind.clone())));
        Ok(())
    })?;
    Ok(faulted)
}

/// Records a copy of a call for `request` to retry, and returns the copy's generation.
pub fn inherit(recorder: &Recorder, session: &Session, call: &Call, request: Digest) -> Result<u16, journal::Error> {
    record_copy(recorder, session, call, request, CopyPurpose::Retry)
}

/// Why a call is copied from another session.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CopyPurpose {
    Retry,
    /// The client may only ask about the call's task.
    FollowTask,
}

fn record_copy(
    recorder: &Recorder,
    session: &Session,
    call: &Call,
    request: Digest,
    purpose: CopyPurpose,
) -> Result<u16, journal::Error> {
    let raw = |json: &str| RawValue::from_string(crate::util::json::compact(json)).unwrap_or_default();
    let (arguments, answer) = session
        .with_reveal(Reveal::MarkedMasks, || (session.payloads().arguments(call), session.payloads().answer(call)));
    let (arguments, key_at) = arguments?;
    let answer = answer?;
    let arguments = raw(&arguments);
    let body = answer.as_ref().map(|answer| raw(answer.json()));
    let (result, error) = match answer {
        Some(Answer::Result(_)) => (body.as_deref(), None),
        Some(Answer::Error(_)) => (None, body.as_deref()),
        _ => (None, None),
    };
    let generation = call.generation.saturating_add(1);
    recorder.exempt_from_redaction(&call.target.name, call.key.as_ref());
    recorder.record(Event::Inherit(Box::new(Inherit {
        call: call.id,
        from: session.id().to_owned(),
        generation,
        peer: call.target.identity,
        method: call.target.method.to_string(),
        name: call.target.name.to_string(),
        key: call.key.clone(),
        key_origin: call.key_origin,
        callers: call.callers.clone(),
        only_followed: purpose == CopyPurpose::FollowTask,
        request,
        arguments: Arguments { json: &arguments, key_at },
        rules: call.rules.clone(),
        claims: call.claims,
        history: snapshot::history(call, now_in(session, recorder.now().wall)),
        result,
        error,
    })))?;
    Ok(generation)
}
