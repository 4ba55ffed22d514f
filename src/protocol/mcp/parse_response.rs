//! The result of a tool call, a resource or a prompt.

use serde::Deserialize;
use serde_json::Value;

use crate::protocol::jsonrpc::bounded_object;

/// A tool's result, for reading and for verify rules. A resource and a prompt are made of the same blocks.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ToolResult {
    pub content: Vec<Value>,
    contents: Vec<Value>,
    messages: Vec<Value>,
    #[serde(rename = "structuredContent")]
    pub structured: Option<Value>,
}

impl ToolResult {
    /// `None` if the result is no object, or is over the token limit.
    pub fn parse(result: &str) -> Option<ToolResult> {
        bounded_object(result)
    }

    /// The result's blocks, each with the role that says it in a prompt.
    pub fn blocks(&self) -> impl Iterator<Item = (Option<&str>, &Value)> {
        let messages = self.messages.iter().map(|message| (message["role"].as_str(), &message["content"]));
        self.content.iter().chain(&self.contents).map(|block| (None, block)).chain(messages)
    }

    /// The part of a block that holds a file.
    pub fn file(block: &Value) -> Option<&Value> {
        let inner = block.get("resource").unwrap_or(block);
        let is_text = inner["uri"].is_string() && inner["text"].is_string();
        (is_text || inner["data"].is_string() || inner["blob"].is_string()).then_some(inner)
    }

    /// A content block's text, or what kind of thing it is.
    pub fn describe(block: &Value) -> String {
        let inner = block.get("resource").unwrap_or(block);
        if let Some(text) = inner["text"].as_str() {
            return text.to_owned();
        }
        let encoded = inner["data"].as_str().or(inner["blob"].as_str());
        let size = encoded.map(|base64| crate::util::text::size(base64.trim_end_matches('=').len() as u64 * 3 / 4));
        let kind = block["type"].as_str().or(encoded.map(|_| "blob"));
        let details = [kind, inner["uri"].as_str(), inner["mimeType"].as_str(), size.as_deref()];
        format!("({})", details.into_iter().flatten().collect::<Vec<&str>>().join(", "))
    }

    /// All that the result says in words, if it is an error: its texts, and then its structured content.
    pub fn error_text(&self) -> String {
        let structured = self.structured.as_ref().map(Value::to_string);
        self.texts().into_iter().chain(structured.as_deref()).collect::<Vec<&str>>().join("\n")
    }

    pub fn texts(&self) -> Vec<&str> {
        self.content.iter().filter_map(|block| block["text"].as_str().or(block["resource"]["text"].as_str())).collect()
    }
}
