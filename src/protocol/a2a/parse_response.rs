//! One body or event from an A2A peer, read lazily so that a large artifact is not parsed just to be counted.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Part;
use crate::engine::{StatusMessage, TaskId, TaskPhase};
use crate::protocol::acp;
use crate::protocol::error_text::status_message;
use crate::protocol::jsonrpc::{self, Message};
use crate::util::json::parse_bounded;
use crate::util::text::without_bom;

/// The content of a response, without JSON-RPC's envelope if it has one.
pub enum Envelope<'a> {
    Result(&'a str),
    /// The error, and whether it is for a request that the server could not even read the id of.
    Error(&'a str, bool),
}

impl<'a> Envelope<'a> {
    /// Returns `None` for anything but a JSON object. If the status `is_failure`, the body counts as an error.
    pub fn open(text: &'a str, is_failure: bool) -> Option<Envelope<'a>> {
        let text = without_bom(text).trim();
        let message: Message<'a> = jsonrpc::object(text)?;
        Some(match (message.error, message.result) {
            // An ACP run that has failed has an `error` of its own.
            (Some(_), _) if !is_failure && acp::whole_run(text).is_some() => Envelope::Result(text),
            (Some(error), _) => Envelope::Error(error.get(), message.id.is_some_and(|id| id.get() == "null")),
            (None, _) if is_failure => Envelope::Error(text, false),
            (None, result) => Envelope::Result(result.map_or(text, RawValue::get)),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Task,
    Message,
    Status,
    Artifact,
}

impl Kind {
    /// The name of this kind's field in a stream's event, and its `kind` in 0.3.
    pub(super) fn names(self) -> (&'static str, &'static str) {
        match self {
            Kind::Task => ("task", "task"),
            Kind::Message => ("message", "message"),
            Kind::Status => ("statusUpdate", "status-update"),
            Kind::Artifact => ("artifactUpdate", "artifact-update"),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawFields<'a> {
    #[serde(borrow)]
    task: Option<&'a RawValue>,
    #[serde(borrow, alias = "msg")]
    message: Option<&'a RawValue>,
    #[serde(borrow, alias = "status_update")]
    status_update: Option<&'a RawValue>,
    #[serde(borrow, alias = "artifact_update")]
    artifact_update: Option<&'a RawValue>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow, alias = "task_id")]
    task_id: Option<&'a RawValue>,
    #[serde(borrow)]
    role: Option<&'a RawValue>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
    #[serde(borrow)]
    artifact: Option<&'a RawValue>,
}

/// A task, a message or an update.
pub struct ParsedResponse<'a> {
    pub kind: Kind,
    /// The task, message or update, without the wrapper of its dialect.
    pub json: &'a str,
    /// Only a message can be without a task.
    pub task: Option<TaskId>,
    status: Option<&'a RawValue>,
}

/// Why a body is not an A2A response. The text completes the sentence "it …".
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum MalformedResponse {
    #[error("is not a task, a message or an update")]
    Unrecognized,
    #[error("is a message with no role")]
    NoRole,
    #[error("names no task")]
    NoTask,
    #[error("is a status update with no status")]
    NoStatus,
    #[error("is an artifact update with no artifact")]
    NoArtifact,
}

impl<'a> ParsedResponse<'a> {
    pub fn parse(result: &'a str) -> Result<ParsedResponse<'a>, MalformedResponse> {
        let outer: RawFields<'a> = jsonrpc::object(result).ok_or(MalformedResponse::Unrecognized)?;
        let wrapped = [
            (Kind::Task, outer.task),
            (Kind::Message, outer.message),
            (Kind::Status, outer.status_update),
            (Kind::Artifact, outer.artifact_update),
        ];
        let (kind, json, fields) = match wrapped.into_iter().find_map(|(kind, raw)| Some((kind, raw?.get()))) {
            Some((kind, json)) => (kind, json, jsonrpc::object(json).ok_or(MalformedResponse::Unrecognized)?),
            None if outer.role.is_some() => (Kind::Message, result, outer),
            None if outer.artifact.is_some() => (Kind::Artifact, result, outer),
            None if outer.status.is_some() && outer.id.is_some() => (Kind::Task, result, outer),
            None if outer.status.is_some() => (Kind::Status, result, outer),
            None => return Err(MalformedResponse::Unrecognized),
        };
        let id = jsonrpc::text(if kind == Kind::Task { fields.id } else { fields.task_id });
        let task = id.filter(|id| !id.is_empty() && kind != Kind::Message).map(|id| TaskId::from(&*id));
        let is_object = |field: Option<&RawValue>| field.is_some_and(|raw| raw.get().starts_with('{'));
        match kind {
            Kind::Message if fields.role.is_none() => Err(MalformedResponse::NoRole),
            Kind::Task | Kind::Status | Kind::Artifact if task.is_none() => Err(MalformedResponse::NoTask),
            Kind::Status if !is_object(fields.status) => Err(MalformedResponse::NoStatus),
            Kind::Artifact if !is_object(fields.artifact) => Err(MalformedResponse::NoArtifact),
            _ => Ok(ParsedResponse { kind, json, task, status: fields.status }),
        }
    }

    /// The phase that the response reports, and the start of the peer's message about that.
    pub fn status(&self) -> Option<(TaskPhase, Option<StatusMessage>)> {
        // The fields are parsed apart, so that a message which is too large does not hide the state.
        let fields: HashMap<String, &RawValue> = jsonrpc::object(self.status?.get()).unwrap_or_default();
        let field = |name: &str| jsonrpc::value(fields.get(name).copied());
        Some(status_of(&field("state"), &field("message")))
    }

    pub fn is_whole(&self) -> bool {
        self.kind == Kind::Task
    }

    /// The response's JSON, or null if that is over the token limit.
    pub fn value(&self) -> Value {
        parse_bounded(self.json).unwrap_or_default()
    }

    /// The response's JSON at any size, for a caller that would otherwise lose a task's output.
    pub fn value_unbounded(&self) -> Value {
        serde_json::from_str(self.json).unwrap_or_default()
    }
}

pub fn parse_status(status: &Value) -> (TaskPhase, Option<StatusMessage>) {
    status_of(&status["state"], &status["message"])
}

fn status_of(state: &Value, message: &Value) -> (TaskPhase, Option<StatusMessage>) {
    let phase = phase(state);
    let parts: Vec<String> = Part::all_of(message).iter().map(Part::describe).collect();
    (phase, status_message(phase, &parts.join(" ")))
}

/// A state that is not known here is no ending, so the task counts as working.
pub(super) fn phase(state: &Value) -> TaskPhase {
    let name = state.as_str().map_or_else(|| state.to_string(), |name| name.to_ascii_lowercase().replace('-', "_"));
    match name.trim_start_matches("task_state_") {
        "completed" | "3" => TaskPhase::Completed,
        "failed" | "4" => TaskPhase::Failed,
        "canceled" | "cancelled" | "5" => TaskPhase::Canceled,
        "input_required" | "6" => TaskPhase::InputRequired,
        "rejected" | "7" => TaskPhase::Rejected,
        "auth_required" | "8" => TaskPhase::AuthRequired,
        _ => TaskPhase::Working,
    }
}

/// What a body or an event is, in a word, if it is an A2A peer's.
pub fn label(text: &str) -> Option<&'static str> {
    let Envelope::Result(result) = Envelope::open(text, false)? else { return None };
    ParsedResponse::parse(result).ok().map(|response| response.kind.names().0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::a2a::task;

    #[test]
    fn a_task_over_the_token_limit_keeps_its_state_and_is_not_parsed() {
        let message = format!(r#"{{"parts": [{{"data": [{}0]}}]}}"#, "0,".repeat(1_000_000));
        let json = format!(r#"{{"id": "t", "status": {{"state": "completed", "message": {message}}}}}"#);
        let response = ParsedResponse::parse(&json).unwrap();
        assert_eq!(response.status(), Some((TaskPhase::Completed, None)));
        assert_eq!(response.value(), Value::Null);
        assert_eq!(task::whole(&json), None);
    }
}
