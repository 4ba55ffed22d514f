//! The same request as a new call, with a new key.

use serde_json::Value;

use super::actions::{ActionRequest, standing_approval};
use crate::config::{Peer, RuleOverrides};
use crate::engine::{Approval, ApprovalPolicy, Call, CallId, CallKind, Key};

use crate::protocol::mcp::{self, key};
use crate::runtime::driver::{CallDriver, CallSpec, arguments};
use crate::runtime::live_session::LiveSession;
use crate::runtime::{
    Action, ArgumentInput, Error, FetchRequest, Masker, NewCall, Runtime, control, resolve_peer, with_protocol_of,
};
use crate::secrets::mask::{self, Reveal};
use crate::session::{CallLocator, Session};
use crate::util::json::Object;

impl Runtime {
    /// Begins the new call, with the `edit`ed arguments if there are any. A call that came through
    /// a tap that is still there goes the same way, since only the tap has the client's credentials.
    pub async fn replay(
        &self,
        handle: &CallLocator,
        edit: Option<Object>,
        against: Option<&str>,
        approval: Approval,
    ) -> Result<CallLocator, Error> {
        let session = Session::load(&handle.path)?.with_cached_payloads();
        let call = session
            .call(handle.call)
            .filter(|call| is_replayable(call) || call.target.kind == CallKind::Fetch)
            .ok_or_else(|| {
                let kinds = "a tool call, a resource read, a prompt or a send";
                Error::Refused(format!("call {} is not {kinds}, and only those can be replayed", handle.call))
            })?;
        let own = self.store.own_session_path(&handle.path);
        if let Some(path) = own.clone()
            && session.has_live_tap()
            && against.is_none()
        {
            // It is asked only once, because a request whose reply is lost may have been carried out.
            let action = Action::Replay { arguments: edit, approval, is_attended: self.is_attended.get() };
            let request = ActionRequest { call: call.id, attempts: 0, action };
            let unsure = |error| format!("its tap did not answer ({error}); see `indoubt calls` before you try again");
            let reply = control::send(&self.store.home, &path, &control::ControlMessage::Act(request))
                .await
                .map_err(unsure)
                .flatten();
            let call = reply.and_then(|id| CallId::try_from(id.as_str()).map_err(str::to_owned));
            return Ok(CallLocator { path, call: call.map_err(Error::Refused)? });
        }
        let peer = with_protocol_of(resolve_peer(&self.source, &session, call, against, own.is_some())?, call);
        if own.is_some() && against.is_none() {
            self.check_caller(handle, &peer).await?;
        }
        // Masks are filled in only for the peer that the credentials came from, and only in our own words.
        let reveal = if own.is_some() && against.is_none() { Reveal::Everything } else { Reveal::MarkedMasks };
        Masker::new(&self.store.home).add_credentials(&peer.address()?.secrets)?;
        let (arguments, overrides) = prepare(&session, call, edit, &peer, reveal)?;
        if call.target.kind == CallKind::Fetch {
            return self.fetch(peer, fetch(call, arguments)?, RuleOverrides::default(), approval);
        }
        let new = NewCall::new(peer, &call.target.name, ArgumentInput::Json(arguments), approval);
        Ok(self.call(NewCall { overrides, ..new }).await?.handle)
    }
}

impl LiveSession {
    pub fn replay(
        &self,
        call: &Call,
        edit: Option<Object>,
        approval: Approval,
        is_attended: bool,
    ) -> Result<CallId, Error> {
        let tap =
            self.tap.borrow().clone().ok_or_else(|| Error::Refused("its tap has just ended; try again".into()))?;
        let connection = tap.connection(call)?;
        let peer = with_protocol_of(connection.peer.borrow().clone(), call);
        let (arguments, overrides) = prepare(&self.recorder.session(), call, edit, &peer, Reveal::Everything)?;
        if call.target.kind == CallKind::Fetch {
            let overrides = RuleOverrides { is_attended, ..RuleOverrides::default() };
            return Ok(
                CallDriver::begin(&connection, fetch(call, arguments)?.into_spec(&peer, overrides, approval)?)?.id
            );
        }
        let overrides = RuleOverrides { is_attended: is_attended && !peer.is_agent(), ..overrides };
        let rules = peer.rules(&call.target.name, &overrides);
        let arguments = Value::Object(arguments);
        arguments::check(&arguments).map_err(Error::Refused)?;
        let key = Some(uuid::Uuid::new_v4().into());
        let spec = CallSpec { arguments, key, overrides, ..CallSpec::tool_or_send(&call.target.name, rules, approval) };
        Ok(CallDriver::begin(&connection, spec)?.id)
    }
}

pub fn is_replayable(call: &Call) -> bool {
    matches!(call.kind(), CallKind::Tool | CallKind::Send)
}

/// What a resource read or a prompt asks for with these arguments.
fn fetch(call: &Call, arguments: Object) -> Result<FetchRequest, Error> {
    match (&*call.target.method, arguments.get("uri").and_then(Value::as_str)) {
        (mcp::GET_PROMPT, _) => Ok(FetchRequest::Prompt(call.target.name.to_string(), arguments)),
        (_, Some(uri)) => Ok(FetchRequest::Resource(uri.into())),
        (_, None) => Err(Error::Refused(format!("call {} reads a resource, so its arguments need a `uri`", call.id))),
    }
}

/// The arguments without the old key, and the rule that makes a write that may have run ask first.
fn prepare(
    session: &Session,
    call: &Call,
    edit: Option<Object>,
    peer: &Peer,
    reveal: Reveal,
) -> Result<(Object, RuleOverrides), Error> {
    if call.gaps.arguments && edit.is_none() {
        return Err(Error::Refused(format!("the trace does not hold all the arguments of call {}", call.id)));
    }
    if edit.is_none() && session.lacks_arguments(call)? {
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
    let (original, _) = session.with_reveal(Reveal::MarkedMasks, || session.arguments(call))?;
    let edit = edit.map(|edit| arguments::unmask_edit(edit.into(), &original, reveal)).transpose();
    let edit = edit.map_err(Error::Refused)?;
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
