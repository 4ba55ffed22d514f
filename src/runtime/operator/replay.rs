//! Builds a new call from a recorded call's request, with a new key.

use serde_json::Value;

use super::resolve_peer::with_protocol_of;
use super::runs::standing_approval;
use crate::config::{Peer, RuleOverrides};
use crate::engine::{Approval, ApprovalPolicy, Call, CallId, CallKind, Key};
use crate::protocol::mcp::{self, key};
use crate::runtime::arguments;
use crate::runtime::dispatch::begin_call;
use crate::runtime::driver::CallSpec;
use crate::runtime::error::Error;
use crate::runtime::live_session::LiveSession;
use crate::runtime::mcp::resources::FetchRequest;
use crate::secrets::mask::{self, Reveal};
use crate::session::Session;
use crate::util::json::Object;

pub fn replay_through_tap(
    live: &LiveSession,
    call: &Call,
    edit: Option<Object>,
    approval: Approval,
    is_attended: bool,
) -> Result<CallId, Error> {
    let tap = live.tap.borrow().clone().ok_or_else(|| Error::Refused("its tap has just ended; try again".into()))?;
    let connection = tap.connection(call)?;
    let peer = with_protocol_of(connection.peer.borrow().clone(), call);
    let (arguments, overrides) = replay_arguments(&live.recorder.session(), call, edit, &peer, Reveal::Everything)?;
    if call.target.kind == CallKind::Fetch {
        let overrides = RuleOverrides { is_attended, ..RuleOverrides::default() };
        return Ok(begin_call(&connection, fetch_request(call, arguments)?.into_spec(&peer, overrides, approval)?)?.id);
    }
    let overrides = RuleOverrides { is_attended: is_attended && !peer.is_agent(), ..overrides };
    let rules = peer.rules(&call.target.name, &overrides);
    let arguments = Value::Object(arguments);
    arguments::check(&arguments)?;
    let key = Some(uuid::Uuid::new_v4().into());
    let spec = CallSpec { arguments, key, overrides, ..CallSpec::tool_or_send(&call.target.name, rules, approval) };
    Ok(begin_call(&connection, spec)?.id)
}

pub fn is_replayable(call: &Call) -> bool {
    matches!(call.kind(), CallKind::Tool | CallKind::Send)
}

/// The request of a resource read or a prompt, with these arguments.
pub fn fetch_request(call: &Call, arguments: Object) -> Result<FetchRequest, Error> {
    match (&*call.target.method, arguments.get("uri").and_then(Value::as_str)) {
        (mcp::GET_PROMPT, _) => Ok(FetchRequest::Prompt(call.target.name.to_string(), arguments)),
        (_, Some(uri)) => Ok(FetchRequest::Resource(uri.into())),
        (_, None) => Err(Error::Refused(format!("call {} reads a resource, so its arguments need a `uri`", call.id))),
    }
}

/// The arguments without the old key, and overrides that require approval if the write may have run.
pub fn replay_arguments(
    session: &Session,
    call: &Call,
    edit: Option<Object>,
    peer: &Peer,
    reveal: Reveal,
) -> Result<(Object, RuleOverrides), Error> {
    if call.gaps.arguments && edit.is_none() {
        return Err(Error::Refused(format!("the trace does not hold all the arguments of call {}", call.id)));
    }
    if edit.is_none() && session.withheld().lacks_arguments(call)? {
        return Err(Error::Refused(format!(
            "the arguments of call {} were not kept (record = \"hash\"); give them with `replay --args`",
            call.id
        )));
    }
    let (recorded, mut key_at) = arguments::recorded(session, call, reveal)?;
    if edit.is_none()
        && let Some(mask) = mask::first_ours(&recorded.to_string())
    {
        return Err(Error::Refused(format!(
            "the arguments of call {} hold a secret that was recorded as {mask}, and its value is not at hand; \
             give them with `replay --args`",
            call.id
        )));
    }
    let (original, _) = session.with_reveal(Reveal::MarkedMasks, || session.payloads().arguments(call))?;
    let edit = edit.map(|edit| arguments::unmask_edit(edit.into(), &original, reveal)).transpose()?;
    let rules = peer.rules(&call.target.name, &RuleOverrides::default());
    // A tapped client's own key is among the arguments with nothing to mark it.
    let slot = key::find_path(None, rules.key_arg.as_deref(), &recorded);
    if key_at.is_empty() && call.is_write() && key::get(&recorded, &slot) == call.sent_key().map(Key::as_str) {
        key_at = slot;
    }
    let Value::Object(arguments) = arguments::strip_call_ids(call, edit.unwrap_or(recorded), &key_at) else {
        return Err(Error::Refused(format!("the arguments of call {} are not an object", call.id)));
    };
    let least = if call.runs().max > 0 { ApprovalPolicy::Writes } else { ApprovalPolicy::Never };
    let approve = least.max(rules.rules.approve).max(standing_approval(call));
    Ok((arguments, RuleOverrides { approve: Some(approve), ..RuleOverrides::default() }))
}
