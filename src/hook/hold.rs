//! Holds a call for the operator's approval.
//!
//! The call waits in a session of its own, because the agent's other hooks need their recording meanwhile. Once
//! approved, it moves to that recording under the same id.

use serde_json::Value;
use serde_json::value::to_raw_value;

use super::guarded_call::GuardedCall;
use super::recording::{HookRecording, agent_record};
use super::{Error, Hook, text};
use crate::engine::{Approval, CallId, Claims, Goal, RunRequest, State, StopReason};
use crate::import::agents::hook::HookEvent;
use crate::journal::{Arguments, CallOnly, Event, Intent, Prepare, Stopped};
use crate::protocol::mcp;
use crate::runtime::{Lifetime, Recorder, Runtime};
use crate::secrets::mask::Reveal;
use crate::util::json::parse_bounded;

pub enum Held {
    /// The operator may have changed the arguments.
    Approved { id: CallId, edit: Option<Value> },
    /// The text for the LLM.
    Refused(String),
}

pub async fn wait(hook: &Hook, event: &HookEvent, call: &GuardedCall) -> Result<Held, Error> {
    let runtime = Runtime::new(hook.loader.clone(), Lifetime::Short);
    let recorder = runtime.own_session()?.recorder.clone();
    let held = wait_in(hook, event, call, &recorder).await;
    let is_granted = !recorder.granted.borrow().is_empty();
    recorder.release();
    runtime.close().await;
    if is_granted {
        HookRecording::open(hook, event)?.grant(call)?;
    }
    held
}

async fn wait_in(hook: &Hook, event: &HookEvent, call: &GuardedCall, recorder: &Recorder) -> Result<Held, Error> {
    let (id, peer) = (recorder.new_id(), call.peer());
    let identity = peer.identity;
    recorder.record(agent_record(hook, event))?;
    recorder.apply_privacy_rules(identity, &call.configured)?;
    recorder.record(Event::Peer(peer))?;
    let json = to_raw_value(&call.arguments).map_err(std::io::Error::from)?;
    let (index, _) = recorder.record_intent(Intent {
        call: id,
        parent: None,
        peer: identity,
        method: mcp::CALL_TOOL.into(),
        name: call.observed.name.clone(),
        key: None,
        request: call.fingerprints(recorder)?.first().copied().unwrap_or_default(),
        arguments: Arguments { json: &json, key_at: Vec::new() },
        order: RunRequest { goal: Goal::Complete, approval: Approval::Ask, rules: call.rules.clone() },
        traceparent: None,
        compensates: None,
        caller: None,
    })?;
    recorder.record(Event::Prepare(Prepare { call: id, claims: Claims::default(), arguments: None, rules: None }))?;
    recorder.record(Event::Hold(CallOnly { call: id }))?;

    let limit = call.rules.approval_timeout.map_or(hook.time_left(), |timeout| timeout.min(hook.time_left()));
    // The rest of the time is for judging the call again.
    let decided = recorder.until(|session| session.calls()[index].state() != State::Held);
    let is_decided = tokio::time::timeout(limit.saturating_sub(limit / 20), decided).await.ok().transpose()?.is_some();

    let held = recorder.call(index).clone();
    let why = match held.halt_reason() {
        Some(why) => why,
        None if is_decided && held.approved().is_some() => StopReason::Finished,
        None => StopReason::HoldExpired,
    };
    recorder.record(Event::Stop(Stopped { call: id, why }))?;
    if why != StopReason::Finished {
        return Ok(Held::Refused(text::not_run(&recorder.call(index))));
    }
    let edit = held.request_before_edit().map(|_| {
        let session = recorder.session();
        let (json, _) = session.with_reveal(Reveal::Everything, || session.payloads().arguments(&held))?;
        Ok::<Value, Error>(parse_bounded(&json).map_err(std::io::Error::other)?)
    });
    let edit = edit.transpose()?.filter(|edited| *edited != call.arguments);
    if edit.as_ref().is_none_or(|edited| call.takes_edit(edited, event.rewriting)) {
        recorder.record(Event::Move(CallOnly { call: id }))?;
    }
    Ok(Held::Approved { id, edit })
}
