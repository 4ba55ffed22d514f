//! Checks an operator's action on a call against the engine's table, and carries it out.

use super::answer::answer;
use super::approval::{approve, grant};
use super::debugger::{Pace, resume};
use super::lookup::{begin_read, tap_has_rule};
use super::replay::replay_through_tap;
use super::request::{Action, ActionReply, ActionRequest};
use super::runs::start_run;
use super::tasks::{cancel_tasks, transfer_task};
use crate::config::Peer;
use crate::engine::actions::{self, CancelScope};
use crate::engine::{AbandonReason, Call, CallIndex, ResolvedBy, State};
use crate::journal::{CallOnly, Deny, Event, Resolve};
use crate::runtime::error::Error;
use crate::runtime::groups;
use crate::runtime::live_session::LiveSession;

/// Records an action and starts it. Returns the message for the operator, which may be empty.
pub fn act(live: &LiveSession, request: ActionRequest, peer: Option<Peer>) -> Result<ActionReply, Error> {
    live.recorder.catch_up()?;
    let index = live.recorder.session().state.call_index(request.call);
    let index = index.ok_or_else(|| Error::Refused(format!("this session has no call {}", request.call)))?;
    let call = live.recorder.call(index).clone();
    let kind = request.kind();
    tracing::debug!(call = %call.id, action = ?kind, "operator action");
    actions::check(&call, kind).map_err(|refusal| Error::Refused(format!("call {} {refusal}", call.id)))?;
    let summary = match request.action {
        Action::Order { .. } if call.is_active() => {
            return Ok(ActionReply::new(format!("call {} is already under way", call.id)));
        }
        Action::Order { goal, approval, limits, against } => {
            return start_run(live, index, goal, approval, limits, peer, against.as_deref());
        }
        Action::Read { read, limits, against } => {
            return begin_read(live, &call, *read, limits, against.as_deref()).map(|id| ActionReply::new(id.into()));
        }
        Action::HasVerifyRule => return Ok(ActionReply::new(tap_has_rule(live, &call)?.to_string())),
        Action::Replay { arguments, approval, is_attended } => {
            return replay_through_tap(live, &call, arguments, approval, is_attended)
                .map(|id| ActionReply::new(id.into()));
        }
        Action::Resume { edit, steps } => resume(live, &call, edit, if steps { Pace::Step } else { Pace::Continue })?,
        Action::Answer { question, responses, against } => {
            answer(live, index, &call, question, responses, against.as_deref())?
        }
        Action::Move { .. } => {
            live.recorder.record(Event::Move(CallOnly { call: call.id }))?;
            "taken over"
        }
        Action::Cancel => cancel(live, index, &call, None, None)?,
        Action::CancelTasks { only, against } => cancel(live, index, &call, only.as_deref(), against.as_deref())?,
        Action::HandOn { task, to } => transfer_task(live, &call, task, to)?,
        Action::Approve { arguments } => approve(live, &call, arguments)?,
        Action::Grant => grant(live, &call)?,
        Action::Deny { reason } => {
            live.recorder.record(Event::Deny(Deny { call: call.id, reason }))?;
            "denied"
        }
        Action::Resolve { ran } => resolve(live, &call, ran, ResolvedBy::Operator)?,
        Action::ResolveForUser { .. } if call.state() != State::InDoubt || call.attempts.len() != request.attempts => {
            return Err(Error::Refused(format!("call {} has changed since the user was asked about it", call.id)));
        }
        Action::ResolveForUser { ran } => resolve(live, &call, ran, ResolvedBy::User)?,
    };
    live.recorder.sync()?;
    Ok(ActionReply::new(format!("call {}: {summary}", call.id)))
}

fn resolve(live: &LiveSession, call: &Call, ran: bool, by: ResolvedBy) -> Result<&'static str, Error> {
    live.recorder.record(Event::Resolve(Resolve { call: call.id, ran, by }))?;
    Ok(if ran { "marked as having run" } else { "marked as not run" })
}

fn cancel(
    live: &LiveSession,
    index: CallIndex,
    call: &Call,
    only_task: Option<&str>,
    against: Option<&str>,
) -> Result<&'static str, Error> {
    match actions::cancel_scope(call) {
        CancelScope::Group => {
            live.recorder.record(Event::Cancel(CallOnly { call: call.id }))?;
            groups::cancel_descendants(&live.recorder, index)?;
            Ok("cancelled, with the calls under it")
        }
        CancelScope::Tasks => cancel_tasks(live, index, call, only_task, against),
        CancelScope::Question => {
            live.recorder.record(Event::Cancel(CallOnly { call: call.id }))?;
            Ok("given up on")
        }
        CancelScope::Request => cancel_request(live, index, call),
    }
}

fn cancel_request(live: &LiveSession, index: CallIndex, call: &Call) -> Result<&'static str, Error> {
    live.recorder.record(Event::Cancel(CallOnly { call: call.id }))?;
    if let Some(tap) = live.tap.borrow().clone()
        && call.client_requests().is_empty()
        && !call.has_active_run()
    {
        tap.cancel(index)?;
        return Ok("cancel requested");
    }
    if call.has_active_run() {
        // The engine cancels the attempt in flight, if there is one.
        return Ok(if call.awaited_attempt().is_some() { "cancel requested" } else { "stopped" });
    }
    let mut summary = "no longer listed as an orphan; its connection is gone, so the peer could not be told";
    for connection in live.connections() {
        for attempt_ref in connection.attempts_to_cancel(index) {
            connection.abandon(attempt_ref, AbandonReason::Cancel)?;
            summary = "cancel requested";
        }
    }
    Ok(summary)
}
