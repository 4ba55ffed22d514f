//! Anthropic's messages.

use serde_json::{Value, json};

use super::conversation::{IdForm, Message, ToolCallIds};
use super::parse_response::{FinishReason, LlmReply, MAX_BLOCKS, MalformedReply, Usage, arguments_of};
use super::tool::{ToolSpec, sanitize_name};
use crate::journal::{Block, ToolCall};
use crate::util::json::{Object, parse_bounded};

pub(super) const VERSION: &str = "2023-06-01";
pub(super) const LAST_EVENT: &str = "message_stop";

/// Puts a reply together from its events, or from a whole message.
#[derive(Default)]
pub(super) struct Assembly {
    blocks: Vec<PartialBlock>,
    finish: Option<FinishReason>,
    /// The latest count under each name. They are running totals.
    usage: Object,
}

struct PartialBlock {
    index: Option<u64>,
    fields: Object,
    /// The JSON of a tool call's `input`, which comes in pieces.
    input: String,
}

impl Assembly {
    pub fn add(&mut self, event: &Value) -> Result<(), MalformedReply> {
        let index = event["index"].as_u64();
        match event["type"].as_str() {
            Some("message_start") if !self.blocks.is_empty() => Err(MalformedReply::Restarted),
            Some("message_start") => self.add_message(&event["message"]),
            Some("message") | None => self.add_message(event),
            Some("content_block_start") => self.start_block(index, &event["content_block"]),
            Some("content_block_delta") => self.add_delta(index, &event["delta"]),
            Some("message_delta") => {
                self.finish = FinishReason::parse(&event["delta"]["stop_reason"]).or(self.finish);
                self.add_usage(&event["usage"]);
                Ok(())
            }
            Some(_) => Ok(()),
        }
    }

    fn add_message(&mut self, message: &Value) -> Result<(), MalformedReply> {
        self.finish = FinishReason::parse(&message["stop_reason"]).or(self.finish);
        self.add_usage(&message["usage"]);
        for (index, block) in (0..).zip(message["content"].as_array().into_iter().flatten()) {
            self.start_block(Some(index), block)?;
        }
        Ok(())
    }

    fn add_usage(&mut self, usage: &Value) {
        let counts = usage.as_object().into_iter().flatten().filter(|(_, count)| count.as_u64().is_some_and(|n| n > 0));
        self.usage.extend(counts.map(|(name, count)| (name.clone(), count.clone())));
    }

    fn start_block(&mut self, index: Option<u64>, block: &Value) -> Result<(), MalformedReply> {
        let fields = block.as_object().cloned().ok_or(MalformedReply::BlockNotAnObject)?;
        self.blocks.push(PartialBlock { index, fields, input: String::new() });
        if self.blocks.len() > MAX_BLOCKS { Err(MalformedReply::TooManyBlocks) } else { Ok(()) }
    }

    fn add_delta(&mut self, index: Option<u64>, delta: &Value) -> Result<(), MalformedReply> {
        let fits = |block: &PartialBlock| index.is_none() || block.index.is_none() || block.index == index;
        if !self.blocks.iter().any(fits) && delta["text"].is_string() {
            self.start_block(index, &json!({"type": "text"}))?;
        }
        let block = self.blocks.iter_mut().rfind(|block| fits(block)).ok_or(MalformedReply::UnknownBlock)?;
        block.input += delta["partial_json"].as_str().unwrap_or_default();
        for name in ["text", "thinking", "signature"] {
            match (delta[name].as_str(), block.fields.get_mut(name)) {
                (Some(more), Some(Value::String(text))) => *text += more,
                (Some(first), _) => {
                    block.fields.insert(name.into(), first.into());
                }
                (None, _) => {}
            }
        }
        Ok(())
    }

    pub fn reply(&self) -> LlmReply {
        let count = |name: &str| self.usage.get(name).and_then(Value::as_u64).unwrap_or(0);
        let inputs = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"].map(count);
        let input_tokens = inputs.into_iter().fold(0, u64::saturating_add);
        let usage = (!self.usage.is_empty()).then(|| Usage { input_tokens, output_tokens: count("output_tokens") });
        LlmReply { content: self.blocks.iter().map(PartialBlock::block).collect(), finish: self.finish, usage }
    }
}

impl PartialBlock {
    fn block(&self) -> Block {
        let text = |name: &str| self.fields.get(name).and_then(Value::as_str).unwrap_or_default().to_owned();
        match text("type").as_str() {
            "text" => Block::Text { text: text("text") },
            "tool_use" => {
                let given = self.fields.get("input").filter(|input| self.input.is_empty() && !input.is_null());
                let arguments = given.map_or_else(|| self.input.clone(), Value::to_string);
                Block::ToolCall(ToolCall { id: text("id"), name: text("name"), arguments, echo: Value::Null })
            }
            _ => {
                let mut echo = self.fields.clone();
                if let Ok(input) = parse_bounded(&self.input) {
                    echo.insert("input".into(), input);
                }
                Block::Thinking { thinking: text("thinking"), echo: echo.into() }
            }
        }
    }
}

pub(super) fn tool(spec: &ToolSpec) -> Value {
    json!({"name": spec.name, "description": spec.description, "input_schema": spec.schema})
}

pub(super) fn messages(conversation: &[Message<'_>]) -> Vec<Value> {
    let mut messages: Vec<(&str, Vec<Value>)> = Vec::new();
    // Roles alternate, and no message is empty.
    let mut push = |role: &'static str, blocks: Vec<Value>| {
        if let Some((last, earlier)) = messages.last_mut()
            && *last == role
        {
            earlier.extend(blocks);
        } else if !blocks.is_empty() {
            messages.push((role, blocks));
        }
    };
    let mut ids = ToolCallIds::default();
    for message in conversation {
        match message {
            Message::User(text) => push("user", vec![json!({"type": "text", "text": text})]),
            Message::Turn { reply, includes_thinking, results, .. } => {
                let ids: Vec<String> = reply.tool_calls().map(|call| ids.assign(&call.id, IdForm::Portable)).collect();
                push("assistant", assistant(reply, *includes_thinking, &ids));
                let result = |(id, (text, is_error)): (&String, &(String, bool))| json!({"type": "tool_result", "tool_use_id": id, "content": text, "is_error": is_error});
                push("user", ids.iter().zip(results).map(result).collect());
            }
        }
    }
    // A paused turn ends the request, and may not end in white space.
    if let Some(("assistant", blocks)) = messages.last_mut()
        && let Some(Value::String(text)) = blocks.last_mut().and_then(|block| block.get_mut("text"))
    {
        text.truncate(text.trim_end().len());
    }
    messages.into_iter().map(|(role, content)| json!({"role": role, "content": content})).collect()
}

fn assistant(reply: &LlmReply, includes_thinking: bool, ids: &[String]) -> Vec<Value> {
    let mut ids = ids.iter();
    let encoded = reply.content.iter().filter_map(|block| match block {
        Block::Text { text } => (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text})),
        Block::Thinking { echo, .. } => (includes_thinking && echo.is_object()).then(|| echo.clone()),
        Block::ToolCall(call) => {
            let input = arguments_of(call).unwrap_or_default();
            Some(json!({"type": "tool_use", "id": ids.next(), "name": sanitize_name(&call.name), "input": input}))
        }
    });
    let mut blocks: Vec<Value> = encoded.collect();
    // A reply that was cut off may end in thinking, and a message may not.
    while blocks.pop_if(|last| last["type"] == "thinking").is_some() {}
    blocks
}
