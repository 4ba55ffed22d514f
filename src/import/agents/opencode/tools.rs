//! opencode's own tools.

use super::NAME;
use crate::import::agents::{FileEdit, ToolAction, normalize_name};
use crate::import::lenient_json::{Fields, Node};
use crate::import::observed::ObservedCall;

pub const SHELLS: [&str; 2] = ["bash", "shell"];
/// The tools that change nothing beyond the conversation.
#[rustfmt::skip]
const READS: [&str; 15] = [
    "codesearch", "glob", "grep", "list", "list_mcp_resources", "list_mcp_resource_templates", "lsp", "plan_enter",
    "plan_exit", "question", "read", "read_mcp_resource", "todoread", "webfetch", "websearch",
];
const LOCAL: [&str; 4] = ["batch", "invalid", "skill", "todowrite"];

/// A call of a tool. An MCP tool is named `SERVER_TOOL`, and its server is the longest of `servers` that fits, or
/// else the first word.
pub fn named(name: &str, servers: &[String]) -> ObservedCall {
    let is_prefix = |server: &&String| normalize_name(name).starts_with(&format!("{}_", normalize_name(server)));
    let listed = servers.iter().filter(is_prefix).max_by_key(|server| server.len());
    let listed = listed.and_then(|server| Some((server.as_str(), name.get(server.chars().count() + 1..)?)));
    match listed.or(name.split_once('_')).filter(|_| action(name, "{}") == ToolAction::Unknown) {
        Some((peer, name)) => ObservedCall { peer: peer.into(), name: name.into(), ..ObservedCall::default() },
        None => ObservedCall::of_tool(NAME, name),
    }
}

pub fn action(tool: &str, arguments: &str) -> ToolAction {
    let fields = Node::parse(arguments).fields();
    let text = |name: &str| fields.text(name).into_owned();
    let subject = || fields.any(&["filePath", "pattern", "url", "query", "path", "name"]).text().into_owned();
    let replace = |edit: &Fields<'_>| FileEdit::Replace {
        path: subject(),
        old: edit.text("oldString").into(),
        new: edit.text("newString").into(),
    };
    match tool {
        _ if SHELLS.contains(&tool) && fields.has("command") => {
            ToolAction::Command { line: text("command"), directory: fields.get("workdir").string().map(String::from) }
        }
        "edit" => ToolAction::Edit(vec![replace(&fields)]),
        "multiedit" => {
            ToolAction::Edit(fields.get("edits").items().iter().map(|edit| replace(&edit.fields())).collect())
        }
        "write" => ToolAction::Edit(vec![FileEdit::Write { path: subject(), content: text("content") }]),
        "patch" | "apply_patch" => ToolAction::Edit(FileEdit::of_patch(&text("patchText"))),
        "task" => ToolAction::Subagent { description: text("description") },
        _ if READS.contains(&tool) => ToolAction::Read { subject: subject() },
        _ if LOCAL.contains(&tool) => ToolAction::Local { subject: subject() },
        _ => ToolAction::Unknown,
    }
}
