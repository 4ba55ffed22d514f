//! Gemini CLI's own tools.

use super::NAME;
use crate::import::agents::{FileEdit, ToolAction};
use crate::import::lenient_json::Node;
use crate::import::observed::ObservedCall;

pub const SHELL: &str = "run_shell_command";
/// The tools that change nothing beyond the conversation.
#[rustfmt::skip]
const READS: [&str; 16] = [
    "ask_user", "enter_plan_mode", "exit_plan_mode", "get_internal_docs", "glob", "google_web_search", "grep_search",
    "list_background_processes", "list_directory", "list_mcp_resources", "read_background_output", "read_file",
    "read_many_files", "read_mcp_resource", "search_file_content", "web_fetch",
];
const LOCAL: [&str; 5] = ["activate_skill", "complete_task", "save_memory", "update_topic", "write_todos"];
const SUBAGENTS: [&str; 5] = ["invoke_agent", "delegate_to_agent", "codebase_investigator", "generalist", "cli_help"];

/// A call of a tool, by its name and by the title under which an MCP tool is shown: `TOOL (SERVER MCP Server)`.
pub fn named(name: &str, title: &str) -> ObservedCall {
    let titled =
        title.strip_suffix(" MCP Server)").and_then(|rest| rest.split_once(" (")).map(|(tool, peer)| (peer, tool));
    let prefixed = || name.strip_prefix("mcp_")?.split_once('_');
    match titled.or_else(prefixed).or_else(|| name.split_once("__")) {
        Some((peer, name)) => ObservedCall { peer: peer.into(), name: name.into(), ..ObservedCall::default() },
        None => ObservedCall::of_tool(NAME, name),
    }
}

pub fn action(tool: &str, arguments: &str) -> ToolAction {
    let fields = Node::parse(arguments).fields();
    let text = |name: &str| fields.text(name).into_owned();
    let subjects = ["file_path", "absolute_path", "pattern", "query", "dir_path", "path", "prompt", "name"];
    let subject = || fields.any(&subjects).text().into_owned();
    match tool {
        SHELL if fields.has("command") => {
            let directory = fields.any(&["dir_path", "directory"]).string().map(String::from);
            ToolAction::Command { line: text("command"), directory }
        }
        "replace" => ToolAction::Edit(vec![FileEdit::Replace {
            path: subject(),
            old: text("old_string"),
            new: text("new_string"),
        }]),
        "write_file" => ToolAction::Edit(vec![FileEdit::Write { path: subject(), content: text("content") }]),
        _ if SUBAGENTS.contains(&tool) => {
            ToolAction::Subagent { description: fields.any(&["prompt", "objective", "request"]).text().into() }
        }
        _ if READS.contains(&tool) => ToolAction::Read { subject: subject() },
        _ if LOCAL.contains(&tool) || tool.starts_with("tracker_") => ToolAction::Local { subject: subject() },
        _ => ToolAction::Unknown,
    }
}
