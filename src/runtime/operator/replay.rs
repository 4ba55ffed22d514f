//! The same request as a new call, with a new key.

use serde_json::Value;

use super::actions::{Request, standing_approval};
use crate::config::{Layer, Peer};
use crate::engine::{Approval, Approve, Call, CallId, Key};
use crate::protocol::a2a;
use crate::protocol::mcp::{self, key};
use crate::runtime::driver::{Job, Plan, arguments};
use crate::runtime::live_session::Owner;
use crate::runtime::{Action, Desk, Error, Fetch, Input, Masker, NewCall, as_called, control, peer_of};
use crate::secrets::mask::{self, Reveal};
use crate::session::{Handle, Session};
use crate::util::json::Object;

impl Desk {
    /// Begins the new call, with the `edit`ed arguments if there are any. A call that came through
    /// a tap that is still there goes the same way, since only the tap has the agent's credentials.
    pub async fn replay(
        &self,
        handle: &Handle,
        edit: Option<Object>,
        against: Option<&str>,
        approval: Approval,
    ) -> Result<Handle, Error> {
        let session = Session::load(&handle.path)?.recalling();
        let call = session
            .call(handle.call)
            .filter(|call| is_replayable(call) || call.subject.kind == crate::engine::CallKind::Fetch)
            .ok_or_else(|| {
                let kinds = "a tool call, a resource read, a prompt or a send";
                Error::Refused(format!("call {} is not {kinds}, and only those can be replayed", handle.call))
            })?;
        let own = self.store.own(&handle.path);
        if let Some(path) = own.clone().filter(|_| session.has_live_tap() && against.is_none()) {
            // It is asked only once, because a request whose reply is lost may have been carried out.
            let action = Action::Replay { arguments: edit, approval, is_attended: self.is_attended.get() };
            let request = Request { call: call.id, attempts: 0, action };
            let unsure = |error| format!("its tap did not answer ({error}); see `indoubt calls` before you try again");
            let reply =
                control::ask(&self.store.home, &path, &control::Message::Act(request)).await.map_err(unsure).flatten();
            let call = reply.and_then(|id| CallId::try_from(id.as_str()).map_err(str::to_owned));
            return Ok(Handle { path, call: call.map_err(Error::Refused)? });
        }
        let peer = as_called(peer_of(&self.source, &session, call, against, own.is_some())?, call);
        if own.is_some() && against.is_none() {
            self.check_caller(handle, &peer).await?;
        }
        // Masks are filled in only for the peer that the credentials came from, and only in our own words.
        let reveal = if own.is_some() && against.is_none() { Reveal::Everything } else { Reveal::MarkedMasks };
        Masker::new(&self.store.home).add_credentials(&peer.address()?.secrets)?;
        let (arguments, overrides) = prepare(&session, call, edit, &peer, reveal)?;
        if call.subject.kind == crate::engine::CallKind::Fetch {
            return self.fetch(peer, fetch(call, arguments)?, Layer::default(), approval);
        }
        let new = NewCall::new(peer, &call.subject.name, Input::Json(arguments), approval);
        Ok(self.call(NewCall { overrides, ..new }).await?.handle)
    }
}

impl Owner {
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
        let peer = as_called(connection.peer.borrow().clone(), call);
        let (arguments, overrides) = prepare(&self.recorder.session(), call, edit, &peer, Reveal::Everything)?;
        if call.subject.kind == crate::engine::CallKind::Fetch {
            let overrides = Layer { is_attended, ..Layer::default() };
            return Ok(Job::begin(&connection, fetch(call, arguments)?.plan(&peer, overrides, approval)?)?.id);
        }
        let overrides = Layer { is_attended: is_attended && !peer.is_agent(), ..overrides };
        let (rules, arguments) = (peer.rules(&call.subject.name, &overrides), Value::Object(arguments));
        arguments::check(&arguments).map_err(Error::Refused)?;
        let key = Some(uuid::Uuid::new_v4().into());
        let plan = Plan { arguments, key, overrides, ..Plan::work(&call.subject.name, rules, approval) };
        Ok(Job::begin(&connection, plan)?.id)
    }
}

pub fn is_replayable(call: &Call) -> bool {
    [mcp::CALL_TOOL, a2a::SEND].contains(&&*call.subject.method)
}

/// What a resource read or a prompt asks for with these arguments.
fn fetch(call: &Call, arguments: Object) -> Result<Fetch, Error> {
    match (&*call.subject.method, arguments.get("uri").and_then(Value::as_str)) {
        (mcp::GET_PROMPT, _) => Ok(Fetch::Prompt(call.subject.name.to_string(), arguments)),
        (_, Some(uri)) => Ok(Fetch::Resource(uri.into())),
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
) -> Result<(Object, Layer), Error> {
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
    if let Some(mask) = mask::first_ours(&recorded.to_string()).filter(|_| edit.is_none()) {
        return Err(Error::Refused(format!(
            "the arguments of call {} hold a secret that was recorded as {mask}, and its value is not at hand; \
             give them with `replay --args`",
            call.id
        )));
    }
    let (original, _) = session.revealing(Reveal::MarkedMasks, || session.arguments(call))?;
    let edit = edit.map(|edit| arguments::unmask_edit(edit.into(), &original, reveal)).transpose();
    let edit = edit.map_err(Error::Refused)?;
    let rules = peer.rules(&call.subject.name, &Layer::default());
    // A tapped agent's own key is among the arguments with nothing to mark it.
    let slot = key::slot(None, rules.key_arg.as_deref(), &recorded);
    if key_at.is_empty() && call.is_write() && key::get(&recorded, &slot) == call.sent_key().map(Key::as_str) {
        key_at = slot;
    }
    let Value::Object(arguments) = arguments::bare(call, edit.unwrap_or(recorded), &key_at) else {
        return Err(Error::Refused(format!("the arguments of call {} are not an object", call.id)));
    };
    let least = if call.runs().max > 0 { Approve::Writes } else { Approve::Never };
    let approve = least.max(rules.rules.approve).max(standing_approval(call));
    Ok((arguments, Layer { approve: Some(approve), ..Layer::default() }))
}
