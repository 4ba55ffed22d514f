//! One body or event from an ACP server, read lazily.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::convert::status;
use crate::engine::TaskId;
use crate::protocol::jsonrpc::{self, value};
use crate::util::text::without_bom;

const OUTPUT_EVENTS: [&str; 3] = ["message.created", "message.part", "message.completed"];

#[derive(Deserialize)]
struct RawFields<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<&'a RawValue>,
    #[serde(borrow)]
    run: Option<&'a RawValue>,
    #[serde(borrow)]
    run_id: Option<&'a RawValue>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
    #[serde(borrow)]
    await_request: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    #[serde(borrow)]
    part: Option<&'a RawValue>,
    #[serde(borrow)]
    message: Option<&'a RawValue>,
}

/// One body or event.
pub enum RunResponse<'a> {
    /// The whole run. Its status is that of a task.
    Run { id: TaskId, json: &'a str, status: Value },
    /// More of the output of the run whose stream it is in.
    Output,
    /// An event that says nothing of the run.
    Other,
}

/// Why a body is not an ACP response. The text completes the sentence "it …".
#[derive(Debug, thiserror::Error)]
pub enum MalformedRun {
    #[error("is not a run or an event of one")]
    Unrecognized,
    #[error("is an event of a message, and holds none")]
    NoMessage,
    #[error("is a run with no status")]
    NoStatus,
}

impl<'a> RunResponse<'a> {
    pub fn parse(text: &'a str) -> Result<RunResponse<'a>, MalformedRun> {
        let text = without_bom(text).trim();
        let outer: RawFields<'a> = jsonrpc::object(text).ok_or(MalformedRun::Unrecognized)?;
        let is_object = |field: Option<&RawValue>| field.is_some_and(|raw| raw.get().starts_with('{'));
        // A run may have a `type` field of its own.
        let kind = if outer.run_id.is_some() { None } else { jsonrpc::text(outer.kind) };
        let (json, run) = match kind.as_deref() {
            None => (text, outer),
            Some(kind) if kind.starts_with("run.") => {
                let json = outer.run.ok_or(MalformedRun::Unrecognized)?.get();
                (json, jsonrpc::object(json).ok_or(MalformedRun::Unrecognized)?)
            }
            Some(kind) if OUTPUT_EVENTS.contains(&kind) => {
                let has_content = is_object(if kind == "message.part" { outer.part } else { outer.message });
                return if has_content { Ok(RunResponse::Output) } else { Err(MalformedRun::NoMessage) };
            }
            Some(_) => return Ok(RunResponse::Other),
        };
        let id = jsonrpc::text(run.run_id).as_deref().and_then(parse_run_id).ok_or(MalformedRun::Unrecognized)?;
        let state = jsonrpc::text(run.status).ok_or(MalformedRun::NoStatus)?;
        let status = status(&state, &value(run.await_request), &value(run.error));
        Ok(RunResponse::Run { id, json, status })
    }
}

/// A run's id, unless a path with it in would lead to some other route.
pub fn parse_run_id(text: &str) -> Option<TaskId> {
    (!matches!(text, "" | "." | "..")).then(|| text.into())
}

/// The JSON of the run in a body or an event that holds a whole one.
pub fn whole_run(text: &str) -> Option<&str> {
    match RunResponse::parse(text) {
        Ok(RunResponse::Run { json, .. }) => Some(json),
        _ => None,
    }
}

/// What a body or an event is, in a word, if it is about a run.
pub fn label(text: &str) -> Option<Cow<'_, str>> {
    if matches!(RunResponse::parse(text).ok()?, RunResponse::Other) {
        return None;
    }
    Some(jsonrpc::text(jsonrpc::object::<RawFields<'_>>(text.trim())?.kind).unwrap_or("run".into()))
}
