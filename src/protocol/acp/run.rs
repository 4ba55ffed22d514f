//! What a server says of a run: read lazily, put together from events, and retold as a task.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::engine::TaskId;
use crate::protocol::jsonrpc;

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

impl<'a> RunResponse<'a> {
    /// The error completes the sentence "it …".
    pub fn parse(text: &'a str) -> Result<RunResponse<'a>, &'static str> {
        const UNKNOWN: &str = "is not a run or an event of one";
        let text = text.trim_start_matches('\u{feff}').trim();
        let outer: RawFields<'a> = jsonrpc::object(text).ok_or(UNKNOWN)?;
        let is_object = |member: Option<&RawValue>| member.is_some_and(|it| it.get().starts_with('{'));
        let (json, run) = match jsonrpc::text(outer.kind).filter(|_| outer.run_id.is_none()).as_deref() {
            None => (text, outer),
            Some(kind) if kind.starts_with("run.") => {
                let json = outer.run.ok_or(UNKNOWN)?.get();
                (json, jsonrpc::object(json).ok_or(UNKNOWN)?)
            }
            Some(kind) if OUTPUT_EVENTS.contains(&kind) => {
                let has_content = is_object(if kind == "message.part" { outer.part } else { outer.message });
                return if has_content {
                    Ok(RunResponse::Output)
                } else {
                    Err("is an event of a message, and holds none")
                };
            }
            Some(_) => return Ok(RunResponse::Other),
        };
        let id = jsonrpc::text(run.run_id).as_deref().and_then(id).ok_or(UNKNOWN)?;
        let state = jsonrpc::text(run.status).ok_or("is a run with no status")?;
        let status = status(&state, &value(run.await_request), &value(run.error));
        Ok(RunResponse::Run { id, json, status })
    }
}

/// A run's id, unless a path with it in would lead to some other route.
pub fn id(text: &str) -> Option<TaskId> {
    (!matches!(text, "" | "." | "..")).then(|| text.into())
}

/// What a body or an event is, in a word, if it tells of a run.
pub fn label(text: &str) -> Option<Cow<'_, str>> {
    if matches!(RunResponse::parse(text).ok()?, RunResponse::Other) {
        return None;
    }
    Some(jsonrpc::text(jsonrpc::object::<RawFields<'_>>(text.trim())?.kind).unwrap_or("run".into()))
}

/// A run as it stands after some events.
#[derive(Default)]
pub struct Assembly(Value);

impl Assembly {
    pub fn add(&mut self, text: &str) {
        let mut event: Value = match RunResponse::parse(text) {
            Ok(RunResponse::Run { json, .. }) => return self.0 = serde_json::from_str(json).unwrap_or_default(),
            Ok(RunResponse::Output) => serde_json::from_str(text).unwrap_or_default(),
            _ => return,
        };
        let Some(run) = self.0.as_object_mut() else { return };
        let output = run.entry("output").or_insert(Value::Null);
        let mut messages = if let Value::Array(messages) = output.take() { messages } else { Vec::new() };
        match event["type"].as_str() {
            // It may come with its parts, and each of them follows as an event all the same.
            Some("message.created") => {
                event["message"]["parts"] = json!([]);
                messages.push(event["message"].take());
            }
            Some("message.part") => match messages.last_mut().and_then(|it| it.get_mut("parts")?.as_array_mut()) {
                Some(parts) => parts.push(event["part"].take()),
                None => messages.push(json!({"role": "agent", "parts": [event["part"].take()]})),
            },
            Some(_) => {
                messages.pop();
                messages.push(event["message"].take());
            }
            None => {}
        }
        *output = messages.into();
    }

    pub fn into_json(self) -> String {
        self.0.to_string()
    }
}

pub fn is_run(result: &Value) -> bool {
    result["run_id"].is_string() && result["status"].is_string()
}

/// A run as a task. Anything else is left as it is.
pub fn as_task(result: &Value) -> Cow<'_, Value> {
    if !is_run(result) {
        return Cow::Borrowed(result);
    }
    let mut artifacts = Vec::new();
    for message in result["output"].as_array().into_iter().flatten() {
        // A part with a name is a file by itself, and no text is to be joined to it.
        for parts in parts(message).chunk_by(|a, b| a["filename"].is_null() && b["filename"].is_null()) {
            let name = parts[0]["filename"].as_str().unwrap_or("output");
            artifacts.push(json!({"artifactId": artifacts.len().to_string(), "name": name, "parts": parts}));
        }
    }
    let status = status(result["status"].as_str().unwrap_or_default(), &result["await_request"], &result["error"]);
    Cow::Owned(
        json!({"id": result["run_id"], "contextId": result["session_id"], super::AGENT: result["agent_name"], "status": status, "artifacts": artifacts}),
    )
}

/// A request stays on a run after it has been answered, so only the state says whether it is asked.
fn status(state: &str, request: &Value, error: &Value) -> Value {
    let (state, parts) = match state {
        "created" | "in-progress" | "cancelling" => ("TASK_STATE_WORKING".into(), Vec::new()),
        "awaiting" => ("TASK_STATE_INPUT_REQUIRED".into(), parts(&request["message"])),
        "completed" => ("TASK_STATE_COMPLETED".into(), Vec::new()),
        "cancelled" => ("TASK_STATE_CANCELED".into(), Vec::new()),
        "failed" => {
            ("TASK_STATE_FAILED".into(), Vec::from_iter(error["message"].as_str().map(|it| json!({"text": it}))))
        }
        other => (format!("`{other}`"), Vec::new()),
    };
    match parts.is_empty() {
        true => json!({"state": state}),
        false => json!({"state": state, "message": {"role": "ROLE_AGENT", "parts": parts}}),
    }
}

/// The parts of a message that have content. One that is only a citation or a trajectory has none.
fn parts(message: &Value) -> Vec<Value> {
    let read = |given: &Value| {
        let (kind, name) = (given["content_type"].as_str(), given["name"].as_str().filter(|it| !it.is_empty()));
        let data = |text: &str| serde_json::from_str::<Value>(text).ok().filter(|it| it.is_object() || it.is_array());
        let mut part = match given["content"].as_str() {
            None => json!({"url": given["content_url"].as_str()?}),
            Some(raw) if given["content_encoding"] == "base64" => json!({"raw": raw}),
            Some(text) if let (Some("application/json"), None, Some(data)) = (kind, name, data(text)) => {
                json!({"data": data})
            }
            Some(text) => json!({"text": text}),
        };
        for (member, text) in [("filename", name), ("mediaType", kind)] {
            text.into_iter().for_each(|text| part[member] = text.into());
        }
        Some(part)
    };
    message["parts"].as_array().into_iter().flatten().filter_map(read).collect()
}

fn value(raw: Option<&RawValue>) -> Value {
    raw.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_that_is_created_with_its_parts_does_not_have_them_twice() {
        let (part, mut assembly) = (json!({"content": "a"}), Assembly::default());
        let events = [
            json!({"type": "run.created", "run": {"run_id": "r", "status": "created", "output": 7}}),
            json!({"type": "message.part", "part": {"content": "early"}}),
            json!({"type": "message.created", "message": {"role": "agent", "parts": [part]}}),
            json!({"type": "message.part", "part": part}),
        ];
        events.iter().for_each(|event| assembly.add(&event.to_string()));
        let task = as_task(&assembly.0);
        assert_eq!(task["artifacts"][0]["parts"], json!([{"text": "early"}]));
        assert_eq!(task["artifacts"][1]["parts"], json!([{"text": "a"}]));
    }
}
