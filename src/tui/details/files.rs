//! The files in an MCP result: images, sounds and resources.

use serde_json::Value;

use crate::engine::Call;
use crate::protocol::mcp::ToolResult;
use crate::session::Answer;
use crate::util::text::size;

/// The parts of a server's result that are not text.
#[derive(Default)]
pub struct Files {
    /// Each file's type, size and URI.
    pub descriptions: Vec<String>,
    /// The URIs of the resources that the result links to but does not contain.
    pub links: Vec<String>,
    /// Whether the result has only files, and no text.
    pub has_no_text: bool,
}

impl Files {
    pub fn of(call: &Call, answer: &Answer) -> Files {
        let result = ToolResult::parse(answer.json()).unwrap_or_default();
        let blocks = || result.blocks().map(|(_, block)| block);
        let links = blocks().filter(|block| block["type"] == "resource_link").filter_map(|link| link["uri"].as_str());
        let is_binary = |(role, block): (Option<&str>, &Value)| {
            role.is_none() && ToolResult::file(block).is_some_and(|file| !file["text"].is_string())
        };
        Files {
            descriptions: blocks().filter_map(ToolResult::file).map(|file| describe(file, &call.target.name)).collect(),
            has_no_text: blocks().next().is_some() && result.blocks().all(is_binary),
            links: links.map(str::to_owned).collect(),
        }
    }
}

/// The URI that was `asked` for needs no repeating.
fn describe(file: &Value, asked: &str) -> String {
    let encoded = file["data"].as_str().or(file["blob"].as_str());
    let decoded = encoded.map(|base64| base64.trim_end_matches('=').len() * 3 / 4);
    let bytes = size(file["text"].as_str().map(str::len).or(decoded).unwrap_or(0) as u64);
    let facts = [
        file["mimeType"].as_str().or(file["type"].as_str()),
        Some(&bytes),
        file["uri"].as_str().filter(|uri| *uri != asked),
    ];
    facts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
}
