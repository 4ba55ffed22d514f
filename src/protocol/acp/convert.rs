//! Converts a run to a task of A2A 1.0.

use std::borrow::Cow;

use serde_json::{Value, json};

use crate::util::json::parse_bounded;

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
pub(super) fn status(state: &str, request: &Value, error: &Value) -> Value {
    let (state, parts) = match state {
        "created" | "in-progress" | "cancelling" => ("TASK_STATE_WORKING".into(), Vec::new()),
        "awaiting" => ("TASK_STATE_INPUT_REQUIRED".into(), parts(&request["message"])),
        "completed" => ("TASK_STATE_COMPLETED".into(), Vec::new()),
        "cancelled" => ("TASK_STATE_CANCELED".into(), Vec::new()),
        "failed" => {
            ("TASK_STATE_FAILED".into(), Vec::from_iter(error["message"].as_str().map(|text| json!({"text": text}))))
        }
        other => (format!("`{other}`"), Vec::new()),
    };
    if parts.is_empty() {
        json!({"state": state})
    } else {
        json!({"state": state, "message": {"role": "ROLE_AGENT", "parts": parts}})
    }
}

/// The parts of a message that have content. One that is only a citation or a trajectory has none.
fn parts(message: &Value) -> Vec<Value> {
    let read = |given: &Value| {
        let kind = given["content_type"].as_str();
        let name = given["name"].as_str().filter(|name| !name.is_empty());
        let data = |text: &str| parse_bounded::<Value>(text).ok().filter(|data| data.is_object() || data.is_array());
        let mut part = match given["content"].as_str() {
            None => json!({"url": given["content_url"].as_str()?}),
            Some(raw) if given["content_encoding"] == "base64" => json!({"raw": raw}),
            Some(text) if let (Some("application/json"), None, Some(data)) = (kind, name, data(text)) => {
                json!({"data": data})
            }
            Some(text) => json!({"text": text}),
        };
        for (field, text) in [("filename", name), ("mediaType", kind)] {
            if let Some(text) = text {
                part[field] = text.into();
            }
        }
        Some(part)
    };
    message["parts"].as_array().into_iter().flatten().filter_map(read).collect()
}
