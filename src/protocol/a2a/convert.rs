//! Converts a task or a message from one dialect to another.

use serde_json::Value;

use super::parse_response::phase;
use super::{Dialect, Part};
use crate::engine::TaskPhase;
use crate::protocol::acp;
use crate::util::json::Object;

/// Converts a task or a message. A value that is already in the dialect is left exactly as it is.
pub fn result(result: Value, from: Dialect, to: Dialect) -> Value {
    let mut result = if acp::is_run(&result) { acp::as_task(&result).into_owned() } else { result };
    let is_alike = (from.has_kinds(), from.is_old_rest()) == (to.has_kinds(), to.is_old_rest());
    if !is_alike && let Some(fields) = result.as_object_mut() {
        if fields.contains_key("role") {
            message(fields, from, to);
        } else {
            task(fields, from, to);
        }
    }
    result
}

pub fn state(phase: TaskPhase, dialect: Dialect) -> String {
    let name = match phase {
        TaskPhase::Completed => "completed",
        TaskPhase::InputRequired => "input-required",
        TaskPhase::AuthRequired => "auth-required",
        TaskPhase::Working | TaskPhase::Ended | TaskPhase::Forgotten => "working",
        TaskPhase::Failed => "failed",
        TaskPhase::Rejected => "rejected",
        TaskPhase::Canceled if dialect.is_old_rest() => "cancelled",
        TaskPhase::Canceled => "canceled",
    };
    if dialect.has_kinds() { name.into() } else { format!("TASK_STATE_{}", name.to_uppercase().replace('-', "_")) }
}

fn task(fields: &mut Object, from: Dialect, to: Dialect) {
    set_kind(fields, "task", to);
    if let Some(status) = fields.get_mut("status").and_then(Value::as_object_mut) {
        let phase = status.get("state").map_or(TaskPhase::Working, phase);
        status.insert("state".into(), state(phase, to).into());
        if let Some(status_message) = status.get_mut("message").and_then(Value::as_object_mut) {
            message(status_message, from, to);
        }
    }
    for entry in objects_in(fields, "history") {
        message(entry, from, to);
    }
    for artifact in objects_in(fields, "artifacts") {
        parts(artifact, "parts", from, to);
    }
}

fn message(fields: &mut Object, from: Dialect, to: Dialect) {
    set_kind(fields, "message", to);
    let is_users = fields.get("role").and_then(Value::as_str).is_some_and(|role| role.to_lowercase().ends_with("user"));
    let role = if is_users { "user" } else { "agent" };
    let role = if to.has_kinds() { role.into() } else { format!("ROLE_{}", role.to_uppercase()) };
    fields.insert("role".into(), role.into());
    fields.retain(|name, _| !(to.is_old_rest() && name == "referenceTaskIds"));
    parts(fields, if to.is_old_rest() { "content" } else { "parts" }, from, to);
}

fn parts(holder: &mut Object, name: &str, from: Dialect, to: Dialect) {
    let given = holder.shift_remove("parts").or_else(|| holder.shift_remove("content")).unwrap_or_default();
    holder.insert(name.into(), Part::convert_all(&given, from, to));
}

fn set_kind(fields: &mut Object, kind: &str, dialect: Dialect) {
    fields.shift_remove("kind");
    if dialect.has_kinds() {
        fields.insert("kind".into(), kind.into());
    }
}

fn objects_in<'a>(fields: &'a mut Object, name: &str) -> impl Iterator<Item = &'a mut Object> {
    fields.get_mut(name).and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}
