//! OpenAI's chat completions, and the ways in which compatible servers deviate from them.

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::conversation::{IdForm, Message, ToolCallIds};
use super::parse_response::{FinishReason, LlmReply, MAX_BLOCKS, MalformedReply, Usage, arguments_of};
use super::tool::{ToolSpec, sanitize_name};
use crate::journal::{Block, ToolCall};
use crate::util::json::Object;

pub(super) const LAST_EVENT: &str = "[DONE]";

/// Puts a reply together from its chunks. A whole completion is read as one chunk.
#[derive(Default)]
pub(super) struct Assembly {
    text: String,
    thinking: String,
    /// The fields of the message that carry its thinking, which some servers demand back.
    echo: Object,
    /// The tool calls, each with the index that the server gave it.
    calls: Vec<(Option<u64>, ToolCall)>,
    is_refusal: bool,
    finish: Option<FinishReason>,
    usage: Option<Usage>,
}

impl Assembly {
    pub fn add(&mut self, chunk: &Value) -> Result<(), MalformedReply> {
        let count = |name: &str| chunk["usage"][name].as_u64();
        if let Some(input_tokens) = count("prompt_tokens") {
            self.usage = Some(Usage { input_tokens, output_tokens: count("completion_tokens").unwrap_or(0) });
        }
        let mut choices = chunk["choices"].as_array().into_iter().flatten();
        let Some(choice) = choices.find(|choice| choice["index"].as_u64().unwrap_or(0) == 0) else { return Ok(()) };
        self.finish = FinishReason::parse(&choice["finish_reason"]).or(self.finish);
        let is_whole = choice["message"].is_object() && choice["delta"].as_object().is_none_or(Object::is_empty);
        if is_whole {
            // A whole message after deltas repeats them.
            *self = Assembly { finish: self.finish, usage: self.usage, ..Assembly::default() };
        }
        let delta = &choice[if is_whole { "message" } else { "delta" }];
        self.add_text(delta);
        for part in delta["tool_calls"].as_array().into_iter().flatten().filter(|part| part.is_object()) {
            self.add_call(part, is_whole)?;
        }
        match &delta["function_call"] {
            function @ Value::Object(_) if delta["tool_calls"][0].is_null() => {
                self.add_call(&json!({"function": function}), is_whole)
            }
            _ => Ok(()),
        }
    }

    fn add_text(&mut self, delta: &Value) {
        self.text += delta["content"].as_str().unwrap_or_default();
        self.text.extend(delta["content"].as_array().into_iter().flatten().filter_map(|part| part["text"].as_str()));
        if let Some(refusal) = delta["refusal"].as_str().filter(|text| !text.is_empty()) {
            self.text += refusal;
            self.is_refusal = true;
        }
        self.thinking += delta["reasoning_content"].as_str().or(delta["reasoning"].as_str()).unwrap_or_default();
        for name in ["reasoning_content", "reasoning_details"] {
            match (self.echo.get_mut(name), &delta[name]) {
                (Some(Value::String(text)), Value::String(more)) => *text += more,
                (Some(Value::Array(items)), Value::Array(more)) => items.extend(more.iter().cloned()),
                (None, first) if !first.is_null() => {
                    self.echo.insert(name.into(), first.clone());
                }
                _ => {}
            }
        }
    }

    fn add_call(&mut self, part: &Value, is_whole: bool) -> Result<(), MalformedReply> {
        let text = |value: &Value| match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let index = part["index"].as_u64();
        let function = &part["function"];
        let id = text(&part["id"]);
        let name = text(&function["name"]);
        let arguments = text(&function["arguments"]);
        let fragment = ToolCall { id, name, arguments, echo: part["extra_content"].clone() };
        let continued = if is_whole { None } else { self.continued_by(index, &fragment) };
        let Some(call) = continued else {
            self.calls.push((index, fragment));
            return if self.calls.len() > MAX_BLOCKS { Err(MalformedReply::TooManyToolCalls) } else { Ok(()) };
        };
        if call.id.is_empty() {
            call.id = fragment.id;
        }
        // Some servers repeat the name in each fragment, and some stream it.
        if call.name != fragment.name {
            call.name += &fragment.name;
        }
        call.arguments += &fragment.arguments;
        if !fragment.echo.is_null() {
            call.echo = fragment.echo;
        }
        Ok(())
    }

    /// The call that a fragment belongs to, unless it begins one. Servers leave out the index or the
    /// id, give every call the same, or give every fragment a new id.
    fn continued_by(&mut self, index: Option<u64>, fragment: &ToolCall) -> Option<&mut ToolCall> {
        let fits = |(at, _): &(Option<u64>, ToolCall)| index.is_none() || at.is_none() || *at == index;
        let named =
            self.calls.iter().rposition(|entry| fits(entry) && !fragment.id.is_empty() && entry.1.id == fragment.id);
        let position = named.or_else(|| self.calls.iter().rposition(fits))?;
        let call = &mut self.calls[position].1;
        let has_other_id = named.is_none() && !fragment.id.is_empty() && !call.id.is_empty();
        let is_complete = || serde_json::from_str::<IgnoredAny>(&call.arguments).is_ok();
        // Where it is not clear, fragments are joined: that can corrupt a call, but never makes one up.
        let begins = match fragment.name.as_str() {
            "" => false,
            name if name != call.name || (has_other_id && index.is_none()) => has_other_id || is_complete(),
            _ => (has_other_id || !fragment.arguments.trim().is_empty()) && is_complete(),
        };
        (!begins).then_some(call)
    }

    pub fn finish(&self) -> Option<FinishReason> {
        if self.is_refusal { self.finish.map(|_| FinishReason::Refusal) } else { self.finish }
    }

    pub fn reply(&self) -> LlmReply {
        let echo = if self.echo.is_empty() { Value::Null } else { self.echo.clone().into() };
        let has_thought = !self.thinking.is_empty() || !echo.is_null();
        let thinking = has_thought.then(|| Block::Thinking { thinking: self.thinking.clone(), echo });
        let text = (!self.text.is_empty()).then(|| Block::Text { text: self.text.clone() });
        let calls = self.calls.iter().map(|(_, call)| call).filter(|call| **call != ToolCall::default());
        let content = thinking.into_iter().chain(text).chain(calls.cloned().map(Block::ToolCall)).collect();
        LlmReply { content, finish: self.finish(), usage: self.usage }
    }
}

pub(super) fn tool(spec: &ToolSpec) -> Value {
    let ToolSpec { name, description, schema, .. } = spec;
    json!({"type": "function", "function": {"name": name, "description": description, "parameters": schema}})
}

pub(super) fn messages(system: Option<&str>, conversation: &[Message<'_>]) -> Vec<Value> {
    let mut messages = Vec::from_iter(system.map(|text| json!({"role": "system", "content": text})));
    let mut ids = ToolCallIds::default();
    for message in conversation {
        match message {
            // Many chat templates refuse two messages in a row from the user.
            Message::User(text) => match messages.last_mut().filter(|last| last["role"] == "user") {
                Some(last) => last["content"] = format!("{}\n\n{text}", last["content"].as_str().unwrap_or("")).into(),
                None => messages.push(json!({"role": "user", "content": text})),
            },
            Message::Turn { reply, includes_thinking, is_native, results } => {
                let form = if *is_native { IdForm::Any } else { IdForm::Portable };
                let ids: Vec<String> = reply.tool_calls().map(|call| ids.assign(&call.id, form)).collect();
                messages.extend(assistant(reply, *includes_thinking, &ids));
                let result = |(id, (text, _)): (&String, &(String, bool))| json!({"role": "tool", "tool_call_id": id, "content": text});
                messages.extend(ids.iter().zip(results).map(result));
            }
        }
    }
    messages
}

fn assistant(reply: &LlmReply, includes_thinking: bool, ids: &[String]) -> Option<Value> {
    let call = |(call, id): (&ToolCall, &String)| {
        // Servers parse the arguments of earlier calls, and refuse the request if they cannot.
        let arguments = Value::from(arguments_of(call).unwrap_or_default()).to_string();
        let function = json!({"name": sanitize_name(&call.name), "arguments": arguments});
        let mut encoded = json!({"id": id, "type": "function", "function": function});
        if includes_thinking && !call.echo.is_null() {
            encoded["extra_content"] = call.echo.clone();
        }
        encoded
    };
    let text = reply.text();
    let calls: Vec<_> = reply.tool_calls().zip(ids).map(call).collect();
    let mut message = match (text.is_empty(), calls.is_empty()) {
        (true, true) => return None,
        (false, true) => json!({"role": "assistant", "content": text}),
        (has_no_text, false) => {
            json!({"role": "assistant", "content": (!has_no_text).then_some(text), "tool_calls": calls})
        }
    };
    if includes_thinking {
        for block in &reply.content {
            let Block::Thinking { echo: Value::Object(fields), .. } = block else { continue };
            for (name, value) in fields {
                message[name] = value.clone();
            }
        }
    }
    Some(message)
}
