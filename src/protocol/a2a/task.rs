//! A task assembled from its events, and read for display or replayed to a client.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::parse_response::{Kind, phase};
use super::{Content, Dialect, ParsedResponse, Part};
use crate::config::Version;
use crate::engine::TaskPhase;
use crate::protocol::acp::{self, as_task};
use crate::util::json::{ParseError, compact, parse_bounded};

/// A task as it stands after some events, in the dialect that they came in.
#[derive(Default)]
pub struct Assembly {
    task: Value,
    /// Where the artifact with each id is in the task's list. An id is written as JSON, since a peer may give any value.
    positions: HashMap<String, usize>,
}

impl Assembly {
    pub fn add(&mut self, response: &ParsedResponse<'_>) {
        let mut event = response.value_unbounded();
        if matches!(response.kind, Kind::Task | Kind::Message) || !event.is_object() {
            self.replace(event);
            return;
        }
        if !self.task.is_object() {
            self.replace(json!({"id": response.task, "contextId": event["contextId"], "status": {}}));
            if event.get("kind").is_some() {
                self.task["kind"] = "task".into();
            }
        }
        match response.kind {
            Kind::Status => self.task["status"] = event["status"].take(),
            _ => self.add_artifact(event["artifact"].take(), event["append"] == true),
        }
    }

    fn replace(&mut self, task: Value) {
        self.positions.clear();
        for (position, artifact) in task["artifacts"].as_array().into_iter().flatten().enumerate() {
            if artifact.is_object() {
                self.positions.entry(id_of(artifact)).or_insert(position);
            }
        }
        self.task = task;
    }

    /// An append to an artifact that was never seen begins it, or the task would end up empty.
    fn add_artifact(&mut self, mut artifact: Value, appends: bool) {
        let artifacts = list(&mut self.task["artifacts"]);
        if !artifact.is_object() {
            return artifacts.push(artifact);
        }
        let position = *self.positions.entry(id_of(&artifact)).or_insert(artifacts.len());
        match artifacts.get_mut(position) {
            Some(known) if appends => list(&mut known["parts"]).append(list(&mut artifact["parts"])),
            Some(known) => *known = artifact,
            None => artifacts.push(artifact),
        }
    }

    /// Whether the assembled task has a chunk that `task` does not have yet.
    pub fn is_ahead_of(&self, task: &Value) -> bool {
        let chunks = |task: &Value| -> usize {
            task["artifacts"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|artifact| artifact["parts"].as_array())
                .map(Vec::len)
                .sum()
        };
        chunks(&self.task) > chunks(task)
    }

    /// The events that bring a client from the assembled task up to the task's state `now`.
    pub fn catch_up(&mut self, now: Value, dialect: Dialect) -> Vec<Value> {
        if !self.task.is_object() {
            self.replace(now);
            return vec![as_send_result(&self.task, dialect)];
        }
        let event = |name: &str, value: Value| json!({"taskId": now["id"], "contextId": now["contextId"], name: value});
        let parts = |artifact: &Value| artifact["parts"].as_array().cloned().unwrap_or_default();
        let mut events = Vec::new();
        for mut artifact in
            now["artifacts"].as_array().cloned().unwrap_or_default().into_iter().filter(Value::is_object)
        {
            let had = self.positions.get(&id_of(&artifact)).map(|position| parts(&self.task["artifacts"][position]));
            let more = had.as_ref().and_then(|had| parts(&artifact).strip_prefix(&had[..]).map(<[Value]>::to_vec));
            // One stream may lag behind another.
            if had.is_some_and(|had| had.starts_with(&parts(&artifact))) {
                continue;
            }
            if let Some(more) = &more {
                artifact["parts"] = more.clone().into();
            }
            let mut update = event("artifact", artifact.clone());
            update["append"] = more.is_some().into();
            update["lastChunk"] = (phase_of(&now) == TaskPhase::Completed).into();
            self.add_artifact(artifact, more.is_some());
            events.push(wrap(Kind::Artifact, update, dialect));
        }
        if self.task["status"] != now["status"] {
            let mut update = event("status", now["status"].clone());
            if dialect.version == Version::V0_3 {
                update["final"] = (phase_of(&now) != TaskPhase::Working).into();
            }
            self.task["status"] = now["status"].clone();
            events.push(wrap(Kind::Status, update, dialect));
        }
        events
    }

    pub fn into_json(self) -> String {
        self.task.to_string()
    }
}

fn id_of(artifact: &Value) -> String {
    artifact["artifactId"].to_string()
}

fn list(value: &mut Value) -> &mut Vec<Value> {
    if !value.is_array() {
        *value = json!([]);
    }
    value.as_array_mut().expect("it has just been made an array")
}

/// The task that an answer is, if it is a whole one or a run, and within the token limit.
pub fn whole(result: &str) -> Option<Value> {
    if let Some(run) = acp::whole_run(result) {
        return Some(as_task(&parse_bounded(run).ok()?).into_owned());
    }
    let response = ParsedResponse::parse(result).ok().filter(ParsedResponse::is_whole)?;
    match parse_bounded(response.json) {
        Err(ParseError::TooManyTokens) => None,
        parsed => Some(parsed.unwrap_or_default()),
    }
}

pub fn phase_of(task: &Value) -> TaskPhase {
    phase(&as_task(task)["status"]["state"])
}

pub struct Artifact {
    /// The artifact's name, or else its id.
    pub name: String,
    /// The artifact's parts, with each run of text joined into one.
    pub parts: Vec<Part>,
}

/// A peer's output: a task's artifacts, or the message that the peer answered with.
pub fn artifacts(result: &Value) -> Vec<Artifact> {
    let result = &*as_task(result);
    let all = result["artifacts"].as_array().into_iter().flatten().chain(result.get("role").map(|_| result));
    let read = |artifact: &Value| {
        let mut parts: Vec<Part> = Vec::new();
        for part in Part::all_of(artifact) {
            match (parts.last_mut().map(|last| &mut last.content), &part.content) {
                (Some(Content::Text(text)), Content::Text(more)) if part.filename.is_none() => *text += more,
                _ => parts.push(part),
            }
        }
        let names = ["name", "artifactId"].into_iter().filter_map(|name| artifact[name].as_str());
        Artifact { name: names.into_iter().find(|name| !name.is_empty()).unwrap_or("message").to_owned(), parts }
    };
    all.map(read).collect()
}

/// Whether a result is a task, a run or a message, and not a tool's.
pub fn is_result(result: &Value) -> bool {
    (result["id"].is_string() && result["status"].is_object())
        || (result["role"].is_string() && result["messageId"].is_string())
        || acp::is_run(result)
}

/// The output so far, as text. While chunks are only appended, this only grows at its end.
pub fn output(result: &Value) -> String {
    let parts = artifacts(result).into_iter().flat_map(|artifact| artifact.parts);
    parts.map(|part| part.describe()).collect::<Vec<String>>().join("\n")
}

/// The peer's message about its task's state: a question, a reason or a summary.
pub fn status_text(result: &Value) -> String {
    Part::all_of(&as_task(result)["status"]["message"]).iter().map(Part::describe).collect::<Vec<String>>().join("\n")
}

/// A task or a message as the result of a send, or as the first event of a stream.
pub fn as_send_result(result: &Value, dialect: Dialect) -> Value {
    wrap(if result.get("role").is_some() { Kind::Message } else { Kind::Task }, result.clone(), dialect)
}

/// Like `as_send_result`, for JSON that cannot be parsed and is already in this dialect.
pub fn as_send_result_verbatim(json: &str, dialect: Dialect) -> String {
    let (json, kind) = (compact(json), ParsedResponse::parse(json).map_or(Kind::Task, |response| response.kind));
    if dialect.has_kinds() { json } else { format!(r#"{{"{}":{json}}}"#, kind.names().0) }
}

/// Adds a field to the metadata of a task or a message.
pub fn annotate(result: &mut Value, name: &str, note: Value) {
    let metadata = result.as_object_mut().map(|fields| fields.entry("metadata").or_insert(json!({})));
    if let Some(metadata) = metadata.and_then(Value::as_object_mut) {
        metadata.insert(name.into(), note);
    }
}

fn wrap(kind: Kind, mut inner: Value, dialect: Dialect) -> Value {
    let (field, tag) = kind.names();
    if !dialect.has_kinds() || !inner.is_object() {
        return json!({field: inner});
    }
    inner["kind"] = tag.into();
    inner
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assemble(chunks: &[(&str, &str, bool)]) -> String {
        let mut assembly = Assembly::default();
        for (id, text, append) in chunks {
            let artifact = json!({"artifactId": id, "parts": [{"text": text}]});
            let event = json!({"artifactUpdate": {"taskId": "t", "artifact": artifact, "append": append}}).to_string();
            assembly.add(&ParsedResponse::parse(&event).unwrap());
        }
        output(&assembly.task)
    }

    #[test]
    fn chunks_are_appended_or_replace_by_artifact() {
        assert_eq!(assemble(&[("a", "1", false), ("b", "x", false), ("a", "2", true), ("b", "y", false)]), "12\ny");
    }

    #[test]
    fn an_append_to_an_unseen_artifact_is_kept() {
        assert_eq!(assemble(&[("a", "1", true), ("a", "2", true)]), "12");
    }
}
