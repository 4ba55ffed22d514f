//! What an agent said in one dialect, put into another.

use serde_json::Value;

use super::parse_response::phase;
use super::part::WRAPPED;
use super::{Dialect, Part};
use crate::engine::TaskPhase;
use crate::protocol::acp::run;
use crate::util::json::Object;

/// A task or a message. One that is in the dialect already is left exactly as it is.
pub fn result(mut result: Value, from: Dialect, to: Dialect) -> Value {
    if run::is_run(&result) {
        result = run::as_task(&result).into_owned();
    }
    let is_alike = (from.has_kinds(), from.is_old_rest()) == (to.has_kinds(), to.is_old_rest());
    match result.as_object_mut().filter(|_| !is_alike) {
        Some(members) if members.contains_key("role") => message(members, from, to),
        Some(members) => task(members, from, to),
        None => {}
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

fn task(members: &mut Object, from: Dialect, to: Dialect) {
    set_kind(members, "task", to);
    if let Some(status) = members.get_mut("status").and_then(Value::as_object_mut) {
        let phase = status.get("state").map_or(TaskPhase::Working, phase);
        status.insert("state".into(), state(phase, to).into());
        status.get_mut("message").and_then(Value::as_object_mut).into_iter().for_each(|it| message(it, from, to));
    }
    objects_in(members, "history").for_each(|it| message(it, from, to));
    objects_in(members, "artifacts").for_each(|it| parts(it, "parts", from, to));
}

fn message(members: &mut Object, from: Dialect, to: Dialect) {
    set_kind(members, "message", to);
    let is_users =
        members.get("role").and_then(Value::as_str).is_some_and(|role| role.to_lowercase().ends_with("user"));
    let role = if is_users { "user" } else { "agent" };
    let role = if to.has_kinds() { role.into() } else { format!("ROLE_{}", role.to_uppercase()) };
    members.insert("role".into(), role.into());
    members.retain(|name, _| !(to.is_old_rest() && name == "referenceTaskIds"));
    parts(members, if to.is_old_rest() { "content" } else { "parts" }, from, to);
}

fn parts(holder: &mut Object, name: &str, from: Dialect, to: Dialect) {
    let given = holder.shift_remove("parts").or_else(|| holder.shift_remove("content")).unwrap_or_default();
    let respell = |given: &Value| {
        let mut spelled = Part::parse(given).unwrapped(from).to_json(to);
        for (name, value) in given["metadata"].as_object().into_iter().flatten().filter(|(name, _)| *name != WRAPPED) {
            spelled["metadata"][name] = value.clone();
        }
        spelled
    };
    holder.insert(name.into(), given.as_array().into_iter().flatten().map(respell).collect());
}

fn set_kind(members: &mut Object, kind: &str, dialect: Dialect) {
    members.shift_remove("kind");
    members.extend(dialect.has_kinds().then(|| ("kind".to_owned(), kind.into())));
}

fn objects_in<'a>(members: &'a mut Object, name: &str) -> impl Iterator<Item = &'a mut Object> {
    members.get_mut(name).and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}
