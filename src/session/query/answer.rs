//! A peer's response to a call.

use serde::Deserialize;
use serde_json::Value;

use crate::protocol::a2a::{self, ParsedResponse};
use crate::protocol::acp::run::{self, RunResponse};
use crate::protocol::jsonrpc;
use crate::protocol::mcp::ToolResult;
use crate::util::json::{Outline, ParseError, exceeds_token_limit, parse_bounded};

/// The JSON of a response, exactly as the peer wrote it.
#[derive(Clone)]
pub enum Answer {
    Result(String),
    Error(String),
}

impl Answer {
    pub fn json(&self) -> &str {
        let (Answer::Result(json) | Answer::Error(json)) = self;
        json
    }

    /// The answer for a person to read: a tool's text and structured content, or else the JSON.
    pub fn readable(&self) -> String {
        if exceeds_token_limit(self.json()) {
            return self.json().to_owned();
        }
        let pretty = |text: &str| {
            if exceeds_token_limit(text) {
                return text.to_owned();
            }
            Outline::new(text.to_owned()).map_or_else(|plain| plain.text, |outline| outline.pretty())
        };
        if let Some(task) = self.a2a_result() {
            let parts = [a2a::task::output(&task), a2a::task::status_text(&task)];
            return parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<String>>().join("\n");
        }
        let result = match self {
            Answer::Result(json) => ToolResult::parse(json).unwrap_or_default(),
            Answer::Error(_) => ToolResult::default(),
        };
        let describe = |block: &Value| match (block["name"].as_str(), block["arguments"].as_str()) {
            (Some(name), Some(arguments)) if block["type"] == "tool_call" => format!("{name} {}", pretty(arguments)),
            _ => pretty(&ToolResult::describe(block)),
        };
        let with_role = |(role, block): (Option<&str>, &Value)| {
            role.map_or_else(|| describe(block), |role| format!("{role}: {}", describe(block)))
        };
        let mut parts: Vec<String> = result.blocks().map(with_role).collect();
        if parts.is_empty() {
            parts.push(pretty(&result.structured.map_or_else(|| self.json().to_owned(), |value| value.to_string())));
        }
        parts.join("\n")
    }

    /// The answer as an A2A task or message, if it is either. An ACP run is converted to a task.
    pub fn a2a_result(&self) -> Option<Value> {
        let Answer::Result(json) = self else { return None };
        if !json.contains(r#""status""#) && !json.contains(r#""role""#) {
            return None;
        }
        // A tool's result may have those fields too, and a huge result is not parsed whole just to find that out.
        let is_a2a =
            || ParsedResponse::parse(json).is_ok() || matches!(RunResponse::parse(json), Ok(RunResponse::Run { .. }));
        let result = match parse_bounded(json) {
            Ok(result) => result,
            Err(ParseError::TooManyTokens) if is_a2a() => self.value(),
            Err(_) => return None,
        };
        if !a2a::task::is_result(&result) {
            return None;
        }
        Some(if run::is_run(&result) { run::as_task(&result).into_owned() } else { result })
    }

    /// The JSON-RPC error code, if the answer is an error.
    pub fn code(&self) -> Option<i64> {
        #[derive(Deserialize)]
        struct Coded {
            code: i64,
        }
        let Answer::Error(json) = self else { return None };
        jsonrpc::object(json).map(|Coded { code }| code)
    }

    /// The parsed JSON, unless it has too many values or is nested too deeply.
    pub fn parse_bounded(&self) -> Option<Value> {
        parse_bounded(self.json()).ok()
    }

    /// The parsed JSON, or null if it is nested too deeply to parse.
    pub fn value(&self) -> Value {
        serde_json::from_str(self.json()).unwrap_or_default()
    }
}
