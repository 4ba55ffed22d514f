//! One request for a call, as one session saw it.

use serde_json::{Value, json};

use crate::engine::retry::Shape;
use crate::engine::{Call, CallIndex, CallKind, RecordRef, Time};
use crate::import::agents::ToolAction;
use crate::journal::{Event, Frame, Record};
use crate::protocol::jsonrpc::with_message;
use crate::protocol::mcp::key;
use crate::secrets::mask::Reveal;
use crate::session::Session;
use crate::session::query::own_tool::OwnTool;
use crate::session::query::payloads::arguments_in;
use crate::session::query::prior_call::is_hidden;
use crate::util::json::parse_bounded;

/// The fields of a request's `_meta` in which agents give their own id for the call.
const ID_FIELDS: [&str; 2] = ["claudecode/toolUseId", "callId"];
/// Only the first requests of a call are compared.
const MAX_SIGHTINGS: usize = 64;

pub struct Sighting {
    /// On the wall clock.
    pub at: Time,
    /// The id that the agent gave the request.
    pub id: Option<String>,
    pub shape: Shape,
}

/// A call's requests from its client, in order. A call that a hook has only held has one.
pub fn of_call(session: &Session, index: CallIndex) -> Vec<Sighting> {
    let call = &session.calls()[index];
    let is_guarded = !call.client_requests().is_empty();
    let read = |record: Record<'_>| {
        let id = match &record.event {
            Event::Observed(observed) => observed.source_id.clone(),
            Event::Ask(frame) => id_in(frame, call),
            Event::Send(frame) if !is_guarded && frame.call.is_none() => id_in(frame, call),
            Event::Intent(_) if session.state.agent.is_some() => None,
            _ => return None,
        };
        let at = session.state.moment(record.t).wall;
        let (json, _) = arguments_in(record.event, call)?;
        Some(Sighting { at, id, shape: shape_of(session, call, &json) })
    };
    let rows = session.rows();
    let sightings = rows.about(index).filter_map(|row| rows.read(RecordRef(row as u32), read).ok().flatten());
    session.with_reveal(Reveal::MarkedMasks, || sightings.take(MAX_SIGHTINGS).collect())
}

fn id_in(frame: &Frame<'_>, call: &Call) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Params {
        #[serde(rename = "_meta")]
        meta: Value,
    }
    with_message(frame, call.batch_index, |message| {
        let Params { meta } = parse_bounded(message.params?.get()).ok()?;
        ID_FIELDS.iter().find_map(|field| meta[field].as_str().map(str::to_owned))
    })
}

/// A hook and a transcript may give the same command in different arguments.
fn shape_of(session: &Session, call: &Call, json: &str) -> Shape {
    let arguments = match OwnTool::of(session, call, json).map(|tool| tool.action) {
        Some(ToolAction::Command { line, .. }) => json!({"command": line}),
        _ if session.withheld().includes_arguments(call).unwrap_or(true) || call.gaps.arguments => {
            return Shape::hidden();
        }
        _ => parse_bounded(json).unwrap_or_default(),
    };
    let key_at = key::find_path(None, None, &arguments);
    Shape::of(CallKind::Tool, &key::without(arguments, &key_at), &is_hidden)
}
