//! Calls in other taps' sessions that this tap's client may retry, as it does after a restart.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::value::RawValue;

use crate::engine::{Acceptance, Call, Caller, Digest, Moment, Relation, State, Task, TaskPhase, Time, snapshot};
use crate::journal::{self, Arguments, Event, Inherit};
use crate::runtime::{Error, Recorder};
use crate::secrets::mask::{self, Reveal};
use crate::session::{Answer, CallLocator, Index, Session};
use crate::util::json::parse_bounded;

/// How long after it was last asked for a call may be retried through a plain tap that started later.
pub const WINDOW: Duration = Duration::from_secs(600);
/// How long after its tap last recorded anything a task may be taken over by a tap that started later.
const TASK_WINDOW: Duration = Duration::from_secs(86_400);
/// A tap reads other sessions before it forwards anything, so these three limits keep that quick.
const HEAD_AND_TAIL_BYTES: u64 = 512 << 10;
const MAX_SESSIONS: usize = 8;
const MAX_CALLS: usize = 64;
/// How many other sessions a guard keeps loaded.
const MAX_CACHED_SESSIONS: usize = 16;
/// How long after a request a cancellation or a fault may still show that its client missed the answer.
const SETTLING_TIME: Duration = Duration::from_secs(600);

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
    now.since(call.last_requested_at()) < WINDOW
}

/// Whether a later tap's client may go on asking about one of a call's tasks.
fn may_be_followed(call: &Call) -> bool {
    let is_unfinished = |task: &Task| task.phase.is_open() || task.phase == TaskPhase::Ended;
    call.deferred_task().is_some_and(|task| task.phase == TaskPhase::Completed)
        || call.tasks().iter().any(|task| is_unfinished(task) && task.continued_by.is_none())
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
    let is_recent = |path: &PathBuf| {
        let age = path.metadata().and_then(|metadata| metadata.modified()).map(|at| at.elapsed().unwrap_or_default());
        *path != own && age.is_ok_and(|age| age < window)
    };
    let sessions = recorder.store.paths()?.into_iter().rev().filter(is_recent).filter_map(|path| {
        // A tap's first record is its peer.
        let mut session = Session::open(&path).ok()?;
        session.poll(1).ok()?;
        session.state.peer(peer)?;
        session.load_head_and_tail(HEAD_AND_TAIL_BYTES).ok().filter(|(session, _)| session.state.is_tap)
    });
    let mut seen = HashSet::new();
    for (session, first) in sessions.take(MAX_SESSIONS) {
        let now = now_in(&session, wall).steady;
        for (_, call) in
            session.calls().iter_from(first).rev().filter(|(_, call)| call.is_listed() && !call.is_active())
        {
            let is_wanted = is_wanted(call, now);
            // A later copy hides the earlier ones, even if its own outcome was seen.
            let counts = call.parent.is_none() && (is_wanted || call.generation > 0);
            let is_latest = counts && seen.len() < MAX_CALLS && seen.insert(call.id);
            if is_latest && is_wanted {
                visit(&session, call)?;
            }
        }
    }
    Ok(())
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
    for_each_recent_call(recorder, peer, WINDOW, is_unserved, |_, call| {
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

/// The other sessions that the index of writes has pointed a guard to.
#[derive(Default)]
pub struct SessionCache(HashMap<PathBuf, Session>);

impl SessionCache {
    /// Opens the index, and adds to it the recent writes that plain taps could not.
    pub fn index(recorder: &Recorder, peer: Digest) -> Result<Index, Error> {
        let mut index = Index::open_shared(&recorder.store)?;
        for_each_recent_call(recorder, peer, WINDOW, may_return, |session, call| {
            let record =
                |index: &Index| index.record_write(peer, call.request, call.opened.wall, &session.locator(call));
            let is_unindexed = call.client_requests().is_empty() && call.is_write();
            if is_unindexed { Ok(index.with_lock(record)?) } else { Ok(()) }
        })?;
        Ok(index)
    }

    /// The latest copy of each call with this request that another tap holds, the newest first.
    pub fn equal_calls(
        &mut self,
        index: &Index,
        requests: &[Digest],
        own: &Session,
        wall: Time,
    ) -> Result<Vec<CallLocator>, Error> {
        if self.0.len() > MAX_CACHED_SESSIONS {
            self.0.clear();
        }
        let mut found = Vec::new();
        let mut seen = HashSet::new();
        let equals = index.latest_writes(requests)?;
        let has_older = equals.len() == Index::LATEST_WRITES;
        for handle in equals.iter().filter(|handle| handle.path.exists()).cloned() {
            if handle.path == own.path() {
                if let Some(call) = own.call(handle.call) {
                    seen.insert(call.id);
                }
                continue;
            }
            let session = self.read(&handle.path)?;
            let is_current = session.call(handle.call).is_some_and(|call| call.is_present());
            if session.state.is_tap && is_current && seen.insert(handle.call) {
                found.push(handle);
            }
        }
        if !has_older {
            return Ok(found);
        }
        // Other callers' equal writes are not blocked by a call in doubt, and any number may have come since.
        for request in requests.iter().copied() {
            for handle in index.unsettled_writes(request, own.path())? {
                if equals.contains(&handle) {
                    continue;
                }
                let is_latest_copy =
                    own.call(handle.call).is_none_or(|call| !call.is_present()) && seen.insert(handle.call);
                if is_latest_copy && self.may_be_retried(&handle, wall)? {
                    found.push(handle);
                } else {
                    index.mark_settled(&handle)?;
                }
            }
        }
        Ok(found)
    }

    fn may_be_retried(&mut self, handle: &CallLocator, wall: Time) -> Result<bool, Error> {
        if !handle.path.exists() {
            return Ok(false);
        }
        let was_cached = self.0.contains_key(&handle.path);
        let session = self.read(&handle.path)?;
        let now = now_in(session, wall).steady;
        let may_change =
            |call: &Call| session.is_live && (call.is_active() || now.since(call.last_requested_at()) < SETTLING_TIME);
        let is_open = session.state.is_tap
            && session.call(handle.call).is_some_and(|call| is_unseen(call, now) || may_change(call));
        if !is_open && !was_cached && self.0.len() > MAX_CACHED_SESSIONS {
            self.0.remove(&handle.path);
        }
        Ok(is_open)
    }

    /// Finds a write that equals `call` and may have run, and that was made after it by hand, as a replay is.
    pub fn find_manual_duplicate(
        &mut self,
        index: &Index,
        own: &Session,
        call: &Call,
        requests: &[Digest],
        caller: &Caller,
        wall: Time,
    ) -> Result<Option<Call>, Error> {
        // An outcome is handed over once.
        let since =
            call.last_already_ran_at().map_or(call.opened.wall, |at| call.opened.wall + at.since(call.opened.steady));
        let requests: Vec<Digest> =
            requests.iter().copied().filter(|other| *other != call.request).chain([call.request]).collect();
        for handle in
            index.all_equal_writes(&requests)?.into_iter().filter(|other| other.call != call.id && other.path.exists())
        {
            let session = if handle.path == own.path() { own } else { self.read(&handle.path)? };
            let is_duplicate = |other: &&Call| {
                let is_unasked = other.client_requests().is_empty() && other.is_present() && other.opened.wall > since;
                let has_expired = other.state() == State::InDoubt
                    && call.block_duration().is_some_and(|block| wall.since(other.opened.wall) >= block);
                let is_another_users = other.callers.relation(caller, Acceptance::Accepted) == Relation::Different;
                is_unasked && (other.is_active() || other.runs().max > 0) && !has_expired && !is_another_users
            };
            if let Some(duplicate) = session.call(handle.call).filter(is_duplicate) {
                return Ok(Some(duplicate.clone()));
            }
        }
        Ok(None)
    }

    /// Loads another session, or brings the cached one up to date.
    fn read(&mut self, path: &Path) -> Result<&Session, Error> {
        let session = match self.0.entry(path.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Session::open(path)?),
        };
        session.poll(u64::MAX)?;
        Ok(session)
    }

    /// A call that `equal_calls` has just returned, with the present on its session's steady clock.
    pub fn get(&self, handle: &CallLocator, wall: Time) -> Option<(&Session, &Call, Time)> {
        let session = self.0.get(&handle.path)?;
        Some((session, session.call(handle.call)?, now_in(session, wall).steady))
    }
}
