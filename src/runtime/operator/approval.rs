//! Approves a held call, and checks the operator's edit of its arguments.

use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::engine::retry::Likeness;
use crate::engine::{Call, Digest};
use crate::journal::{Approve, Arguments, Event};
use crate::protocol::mcp::key::{self, KeyPath};
use crate::runtime::arguments;
use crate::runtime::error::Error;
use crate::runtime::live_session::LiveSession;
use crate::runtime::recording::withheld::RequestIdentity;
use crate::secrets::mask::Reveal;
use crate::session::IntendedWrite;
use crate::util::json::Object;

pub fn grant(live: &LiveSession, call: &Call) -> Result<&'static str, Error> {
    live.recorder.granted.borrow_mut().insert(call.target.clone());
    let is_granted = |other: &&Call| other.target == call.target && (other.paused().is_none() || other.id == call.id);
    let held: Vec<Call> = live.recorder.session().held_calls().filter(is_granted).cloned().collect();
    for call in &held {
        approve(live, call, None)?;
    }
    Ok("approved, with every other call of its tool in this session")
}

pub fn approve(live: &LiveSession, call: &Call, edit: Option<Object>) -> Result<&'static str, Error> {
    let Some(edit) = edit else {
        live.recorder.record(Event::Approve(Approve { call: call.id, request: call.request, arguments: None }))?;
        return Ok("approved");
    };
    let (json, key_at, request) = apply_edit(live, call, edit)?;
    let arguments = Some(Arguments { json: &json, key_at });
    live.recorder.record(Event::Approve(Approve { call: call.id, request, arguments }))?;
    Ok("approved with new arguments")
}

/// A call's new arguments with its key in them, where that key is, and their fingerprint.
pub fn apply_edit(live: &LiveSession, call: &Call, edit: Object) -> Result<(Box<RawValue>, KeyPath, Digest), Error> {
    if call.runs().max > 0 {
        return Err(Error::Refused(format!(
            "call {} may already have run with its key, so its arguments cannot change; replay it instead",
            call.id
        )));
    }
    let (original, key_at) = {
        let session = live.recorder.session();
        session.with_reveal(Reveal::MarkedMasks, || session.payloads().arguments(call))?
    };
    let mut edited = arguments::unmask_edit(edit.into(), &original, Reveal::Everything)?;
    if call.key.as_ref().is_some_and(|key| !key_at.is_empty() && !key::fill(&mut edited, &key_at, key)) {
        return Err(Error::Refused(format!("`{}` carries the call's key, and cannot be changed", key_at.join("."))));
    }
    arguments::check(&edited)?;
    let target = &call.target;
    let bare = arguments::strip_call_ids(call, edited.clone(), &key_at);
    let identity = RequestIdentity {
        peer: target.identity,
        method: &target.method,
        name: &target.name,
        arguments: &bare,
        key_at: &[],
    };
    let request = live.recorder.sink.fingerprint(&identity)?;
    check_for_rival(live, call, request, &bare)?;
    Ok((to_raw_value(&edited).expect("a value can be serialised"), key_at, request))
}

/// Refuses an edit that turns a call into what a guard would block: the repeat of another call that may have run.
fn check_for_rival(live: &LiveSession, call: &Call, request: Digest, edited: &Value) -> Result<(), Error> {
    let session = live.recorder.session();
    let (original, key_at) = arguments::recorded(&session, call, Reveal::MarkedMasks)?;
    let original = arguments::strip_call_ids(call, original, &key_at);
    let now = live.recorder.now().wall;
    let likeness = |other: &Call, request: Digest, arguments: &Value| {
        let caller = call.callers.latest();
        IntendedWrite { fingerprints: &[request], arguments, rules: &call.rules, caller, now }
            .likeness_to(&session, other)
    };
    for other in session.calls().writes().rev().filter(|other| other.target == call.target && other.id != call.id) {
        let other = &*other;
        let after_edit = likeness(other, request, edited);
        let shared = match after_edit {
            Some(Likeness::Equal) => "these very arguments",
            Some(Likeness::SameIdentity) => "the same identity arguments",
            Some(Likeness::Similar) | None => continue,
        };
        if other.runs().max > 0 && after_edit != likeness(other, call.request, &original) {
            return Err(Error::Refused(format!(
                "call {} has {shared} and may have run; `verify` or `resolve` that one first",
                other.id
            )));
        }
    }
    Ok(())
}
