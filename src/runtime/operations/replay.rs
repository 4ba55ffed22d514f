//! Sends a recorded call's request again, as a new call with a new key.

use super::caller::check_caller;
use super::new_call::{NewCall, start_call};
use super::resources::fetch;
use crate::config::RuleOverrides;
use crate::engine::{Approval, CallId, CallKind};
use crate::runtime::api::Runtime;
use crate::runtime::arguments::ArgumentInput;
use crate::runtime::control;
use crate::runtime::error::Error;
use crate::runtime::operator::replay::{fetch_request, is_replayable, replay_arguments};
use crate::runtime::operator::request::{Action, ActionRequest, ControlMessage};
use crate::runtime::operator::resolve_peer::{Provenance, resolve_peer, with_protocol_of};
use crate::runtime::recording::masker::Masker;
use crate::secrets::mask::Reveal;
use crate::session::{CallLocator, Session};
use crate::util::json::Object;

/// Begins the new call, with the `edit`ed arguments if there are any. A call that came through
/// a tap that is still there goes the same way, since only the tap has the client's credentials.
pub async fn replay_call(
    runtime: &Runtime,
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
    let own = runtime.store.own_session_path(&handle.path);
    if let Some(path) = own.clone()
        && session.has_live_tap()
        && against.is_none()
    {
        // The tap is asked only once, because a request whose reply is lost may have been carried out.
        let action = Action::Replay { arguments: edit, approval, is_attended: runtime.is_attended.get() };
        let request = ActionRequest { call: call.id, attempts: 0, action };
        let unsure = |error| {
            Error::Refused(format!("its tap did not answer ({error}); see `indoubt calls` before you try again"))
        };
        let id = control::send(&runtime.store.home, &path, &ControlMessage::Act(request)).await.map_err(unsure)??;
        let call = CallId::try_from(id.as_str()).map_err(|problem| Error::Refused(problem.to_string()))?;
        return Ok(CallLocator { path, call });
    }
    let provenance = Provenance::of(&runtime.store, &handle.path);
    let peer = with_protocol_of(resolve_peer(&runtime.loader, &session, call, against, provenance)?, call);
    if own.is_some() && against.is_none() {
        check_caller(runtime, handle, &peer).await?;
    }
    // Masks are filled in only in our own recordings, and only for the peer that the credentials came from.
    let reveal = if own.is_some() && against.is_none() { Reveal::Everything } else { Reveal::MarkedMasks };
    Masker::new(&runtime.store.home).add_credentials(&peer.address()?.secrets)?;
    let (arguments, overrides) = replay_arguments(&session, call, edit, &peer, reveal)?;
    if call.target.kind == CallKind::Fetch {
        return fetch(runtime, peer, fetch_request(call, arguments)?, RuleOverrides::default(), approval);
    }
    let new = NewCall::new(peer, &call.target.name, ArgumentInput::Json(arguments), approval);
    Ok(start_call(runtime, NewCall { overrides, ..new }).await?.handle)
}
