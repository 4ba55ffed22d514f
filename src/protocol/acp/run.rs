//! A run, assembled from its events.

use serde_json::{Value, json};

pub use super::convert::{as_task, is_run};
pub use super::parse_response::{RunResponse, label};

/// A run as it stands after some events.
#[derive(Default)]
pub struct Assembly(Value);

impl Assembly {
    /// An event is parsed at any size, since leaving one out would lose the run's output.
    pub fn add(&mut self, text: &str) {
        let mut event: Value = match RunResponse::parse(text) {
            Ok(RunResponse::Run { json, .. }) => {
                self.0 = serde_json::from_str(json).unwrap_or_default();
                return;
            }
            Ok(RunResponse::Output) => serde_json::from_str(text).unwrap_or_default(),
            _ => return,
        };
        let Some(run) = self.0.as_object_mut() else { return };
        let output = run.entry("output").or_insert(Value::Null);
        let mut messages = if let Value::Array(messages) = output.take() { messages } else { Vec::new() };
        match event["type"].as_str() {
            // A message may come with its parts, but each part still follows as an event.
            Some("message.created") => {
                event["message"]["parts"] = json!([]);
                messages.push(event["message"].take());
            }
            Some("message.part") => match messages.last_mut().and_then(|last| last.get_mut("parts")?.as_array_mut()) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_that_is_created_with_its_parts_does_not_have_them_twice() {
        let part = json!({"content": "a"});
        let mut assembly = Assembly::default();
        let events = [
            json!({"type": "run.created", "run": {"run_id": "r", "status": "created", "output": 7}}),
            json!({"type": "message.part", "part": {"content": "early"}}),
            json!({"type": "message.created", "message": {"role": "agent", "parts": [part]}}),
            json!({"type": "message.part", "part": part}),
        ];
        for event in &events {
            assembly.add(&event.to_string());
        }
        let task = as_task(&assembly.0);
        assert_eq!(task["artifacts"][0]["parts"], json!([{"text": "early"}]));
        assert_eq!(task["artifacts"][1]["parts"], json!([{"text": "a"}]));
    }
}
