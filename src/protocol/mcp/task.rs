//! A tool call that goes on as a task, in the core design of 2025-11-25 or in the later extension.

use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::elicitation::InputRequests;
use crate::engine::{StatusMessage, TaskId, TaskPhase};
use crate::protocol::error_text::status_message;
use crate::protocol::jsonrpc::{object, text, value};
use crate::util::text::excerpt;

pub const EXTENSION: &str = "io.modelcontextprotocol/tasks";

/// A request about a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Get,
    /// In the core design, this request waits for the outcome, and carries the task's questions.
    Result,
    Update,
    Cancel,
}

impl Op {
    pub fn method(self) -> &'static str {
        match self {
            Op::Get => "tasks/get",
            Op::Result => "tasks/result",
            Op::Update => "tasks/update",
            Op::Cancel => "tasks/cancel",
        }
    }

    pub fn of(method: &str) -> Option<Op> {
        [Op::Get, Op::Result, Op::Update, Op::Cancel].into_iter().find(|op| op.method() == method)
    }
}

/// A task as a server reports it.
#[derive(Debug)]
pub struct Status {
    pub id: TaskId,
    /// The creation time tells this task from a later task with the same id, as after a server's restart.
    pub created: Option<String>,
    /// `None` for a status that neither design has.
    pub phase: Option<TaskPhase>,
    pub message: Option<StatusMessage>,
    pub interval: Option<Duration>,
    /// The error or the result of the tool call, if the task has ended and holds either.
    pub ending: Option<Result<Box<RawValue>, Box<RawValue>>>,
    pub input_requests: InputRequests,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawFields<'a> {
    #[serde(borrow)]
    task: Option<&'a RawValue>,
    task_id: Option<String>,
    #[serde(borrow)]
    created_at: Option<&'a RawValue>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
    #[serde(borrow)]
    status_message: Option<&'a RawValue>,
    #[serde(borrow, alias = "pollIntervalMs")]
    poll_interval: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

impl Status {
    /// Reads a result or a notification's parameters, which either is the task or holds it.
    pub fn parse(json: &str) -> Option<Status> {
        let outer: RawFields<'_> = object(json)?;
        let task = if outer.task_id.is_some() { outer } else { object(outer.task?.get())? };
        let phase = match text(task.status).as_deref() {
            Some("working") => Some(TaskPhase::Working),
            Some("input_required") => Some(TaskPhase::InputRequired),
            Some("completed") => Some(TaskPhase::Completed),
            Some("failed") => Some(TaskPhase::Failed),
            Some("cancelled" | "canceled") => Some(TaskPhase::Canceled),
            _ => None,
        };
        let ending = match phase {
            Some(TaskPhase::Completed | TaskPhase::Failed) if let Some(error) = task.error => {
                Some(Err(error.to_owned()))
            }
            Some(TaskPhase::Completed | TaskPhase::Failed) => task.result.map(|result| Ok(result.to_owned())),
            _ => None,
        };
        Some(Status {
            id: task.task_id?.as_str().into(),
            created: text(task.created_at).as_deref().map(excerpt),
            phase,
            message: phase.zip(text(task.status_message)).and_then(|(phase, text)| status_message(phase, &text)),
            interval: value(task.poll_interval).as_f64().map(|millis| Duration::from_millis(millis as u64)),
            ending,
            input_requests: if phase == Some(TaskPhase::InputRequired) {
                InputRequests::parse(json)
            } else {
                InputRequests::default()
            },
        })
    }
}

/// The tool's result or error inside a result that is a task.
pub fn embedded(json: &str) -> Option<Result<&str, &str>> {
    let task = object::<RawFields<'_>>(json).filter(|task| task.task_id.is_some() && text(task.status).is_some())?;
    task.error.map(|error| Err(error.get())).or(task.result.map(|result| Ok(result.get())))
}
