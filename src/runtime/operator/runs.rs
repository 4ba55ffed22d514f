//! Starts a new engine run for a recorded call, through the right peer and as the right caller.

use std::rc::Rc;

use super::request::{ActionReply, Limits};
use super::resolve_peer::{
    OnDifference, Provenance, check_caller, confirm_same_caller, resolve_peer, with_protocol_of,
    with_tapped_environment,
};
use crate::config::{Peer, RuleOverrides};
use crate::engine::{Approval, ApprovalPolicy, Call, CallIndex, CallKind, Goal, State};
use crate::journal::{Event, Note};
use crate::runtime::arguments;
use crate::runtime::dispatch::resume_call;
use crate::runtime::driver::CallSpec;
use crate::runtime::error::Error;
use crate::runtime::live_session::LiveSession;
use crate::runtime::peer::connection::Connection;
use crate::runtime::recording::withheld;
use crate::secrets::mask::Reveal;
use crate::session::{Session, could_be_looked_up, recorded_tools};

/// Starts an engine run for an idle call. Returns advice for the operator if there is nothing to run.
pub fn start_run(
    live: &LiveSession,
    index: CallIndex,
    goal: Goal,
    approval: Approval,
    limits: Limits,
    peer: Option<Peer>,
    against: Option<&str>,
) -> Result<ActionReply, Error> {
    let call = live.recorder.call(index).clone();
    let overrides = RuleOverrides::from(limits);
    let recorder = &live.recorder;
    // A call that is made again by its key goes by the current rules, unless it was a guard's.
    let keeps_approval = peer.is_none() || !call.client_requests().is_empty();
    let peer = peer
        .map(|peer| with_tapped_environment(&live.loader, &recorder.session(), peer, OnDifference::Refuse))
        .transpose()?;
    let connection = connection_for(live, &call, goal, peer, against)?;
    let peer = with_protocol_of(connection.peer.borrow().clone(), &call);
    if against.is_some() && peer.is_agent() && matches!(call.kind(), CallKind::Tool | CallKind::Fetch) {
        let text = format!("call {} went to an MCP server, and {} is an agent; name a server", call.id, peer.name);
        return Err(Error::Refused(text));
    }
    if let Some(text) = peer.limits.notice.clone() {
        recorder.record(Event::Note(Note { peer: call.target.identity, call: Some(call.id), text }))?;
    }
    let is_read = call.kind() == CallKind::Fetch;
    let mut rules = if is_read { peer.setup_rules(&overrides) } else { peer.rules(&call.target.name, &overrides) };
    let (known, _) = arguments::recorded(&recorder.session(), &call, Reveal::Everything)?;
    let catalog = recorded_tools(&recorder.session(), call.target.identity)?;
    // A run that sends lists the tools in any case, and is refined then.
    if catalog.is_some() || !goal.may_send() {
        peer.refine(&mut rules, &call.target.name, &overrides, &catalog.unwrap_or_default(), Some(&known));
    }
    if goal == Goal::Verify && rules.rules.verify.is_none() && !call.has_tasks() {
        return Ok(missing_rule_advice(&recorder.session(), &call, &peer));
    }
    rules.rules.keep_client_of(&call.rules);
    rules.rules.block_for = call.rules.block_for;
    if keeps_approval {
        rules.rules.approve = rules.rules.approve.max(standing_approval(&call));
    }
    let cannot_verify =
        rules.verify.as_ref().is_some_and(|verify| arguments::fill_lookup(verify, &known, call.sent_key()).is_err());
    // Following a task needs no arguments, and neither does a run that will find the call finished.
    let is_unfinished = matches!(call.state(), State::InDoubt | State::NotRun | State::NeedsInput)
        || (call.is_failed_write() && rules.rules.has_lookup());
    let is_over = goal == Goal::Complete && !is_unfinished;
    let needs_arguments = (goal.may_send() && !is_over) || (goal == Goal::Verify && cannot_verify);
    if needs_arguments && let Some(problem) = withheld::why_arguments_missing(&recorder.session(), &call)? {
        return Err(Error::Refused(problem));
    }
    resume_call(
        &connection,
        index,
        goal,
        CallSpec { overrides, ..CallSpec::tool_or_send(&call.target.name, rules, approval) },
    )?;
    Ok(ActionReply::default())
}

/// The connection for a new run: the tap's own, unless the operator has chosen a peer.
pub(super) fn connection_for(
    live: &LiveSession,
    call: &Call,
    goal: Goal,
    peer: Option<Peer>,
    against: Option<&str>,
) -> Result<Rc<Connection>, Error> {
    let tap = live.tap.borrow().clone();
    if let Some(tap) = tap
        && peer.is_none()
        && against.is_none()
    {
        return tap.connection(call);
    }
    let peer = match peer {
        Some(peer) => peer,
        None => peer_for(live, call, against)?,
    };
    let connection = live.connection(peer)?;
    // A call that has not run belongs to whoever sends it now.
    let is_unowned = call.callers.is_empty() && call.state() == State::NotRun && goal.may_send();
    if against.is_some() || is_unowned {
        confirm_same_caller(&connection, call)?;
    } else {
        check_caller(&live.recorder.session(), call, &connection.caller())?;
    }
    Ok(connection)
}

fn peer_for(live: &LiveSession, call: &Call, against: Option<&str>) -> Result<Peer, Error> {
    let found = resolve_peer(&live.loader, &live.recorder.session(), call, against, Provenance::Own);
    // A peer from our own command line is still at hand, even if its record had to leave parts out.
    let known = live.connections().into_iter().rfind(|connection| connection.address.identity == call.target.identity);
    match (found, known) {
        (Err(_), Some(connection)) if against.is_none() => Ok(connection.peer.borrow().clone()),
        (found, _) => found,
    }
}

/// The approval policy that stays with a call. The policy may come from a guard's command line, which no config shows.
pub fn standing_approval(call: &Call) -> ApprovalPolicy {
    if call.client_requests().is_empty() && call.approved().is_some() { Default::default() } else { call.rules.approve }
}

fn missing_rule_advice(session: &Session, call: &Call, peer: &Peer) -> ActionReply {
    if call.runs().is_exact() {
        return ActionReply::default();
    }
    let summary = format!("{} has no verify rule.", call.target.name);
    let advice = || peer.limits.notice.clone().unwrap_or_else(|| "One of its peer's reads may show its effect.".into());
    ActionReply { summary, rule_advice: could_be_looked_up(session, call).then(advice) }
}
