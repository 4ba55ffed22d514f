//! Codex's own tools.

use super::NAME;
use crate::import::agents::{FileEdit, ToolAction};
use crate::import::lenient_json::{Fields, Node};
use crate::import::observed::ObservedCall;

/// The tools that change nothing beyond the conversation.
#[rustfmt::skip]
pub const READS: [&str; 14] = [
    "get_goal", "grep_files", "list_agents", "list_dir", "list_mcp_resource_templates", "list_mcp_resources", "read_file",
    "read_mcp_resource", "request_user_input", "tool_search", "view_image", "wait", "wait_agent", "web_search",
];
#[rustfmt::skip]
const LOCAL: [&str; 9] = [
    "close_agent", "create_goal", "followup_task", "resume_agent", "send_input", "send_message", "update_goal",
    "update_plan", "write_stdin",
];
/// A hook knows every shell tool as `Bash`.
const SHELLS: [&str; 6] = ["exec_command", "shell", "shell_command", "local_shell", "container.exec", "Bash"];

/// A call of the tool that the model knows by this name.
pub fn named(name: &str) -> ObservedCall {
    let call = ObservedCall::of_tool(NAME, name);
    // Early releases put no `mcp__` in front.
    match name.split_once("__").filter(|_| call.is_built_in) {
        Some((peer, name)) => ObservedCall { peer: peer.into(), name: name.into(), ..ObservedCall::default() },
        None => call,
    }
}

pub fn is_command(call: &ObservedCall) -> bool {
    call.is_built_in && SHELLS.contains(&&*call.name)
}

pub fn command_line(call: &ObservedCall) -> Option<String> {
    match action(&call.name, call.arguments.json().unwrap_or_default()) {
        ToolAction::Command { line, .. } if call.is_built_in => Some(line),
        _ => None,
    }
}

pub fn action(tool: &str, arguments: &str) -> ToolAction {
    let fields = Node::parse(arguments).fields();
    let subject = || fields.any(&["path", "file_path", "dir_path", "pattern", "query", "uri"]).text().into_owned();
    match tool {
        _ if SHELLS.contains(&tool) => command(&fields).unwrap_or(ToolAction::Unknown),
        "apply_patch" if fields.has("changes") => ToolAction::Edit(edits_of_changes(&fields.get("changes").fields())),
        "apply_patch" => ToolAction::Edit(FileEdit::of_patch(&fields.any(&["input", "patch", "command"]).text())),
        "exec" => ToolAction::Script { code: fields.text("input").into() },
        "spawn_agent" => ToolAction::Subagent { description: fields.any(&["task_name", "message"]).text().into() },
        _ if READS.contains(&tool) => ToolAction::Read { subject: subject() },
        _ if LOCAL.contains(&tool) => ToolAction::Local { subject: subject() },
        _ => ToolAction::Unknown,
    }
}

fn command(fields: &Fields<'_>) -> Option<ToolAction> {
    let command = fields.any(&["cmd", "command"]);
    let words = Vec::from_iter(command.items().into_iter().map(Node::text));
    let line = match &words[..] {
        [] => command.string()?.into_owned(),
        [shell, flag, script] if shell.ends_with("sh") && (flag == "-lc" || flag == "-c") => script.to_string(),
        words => shlex::try_join(words.iter().map(AsRef::as_ref)).ok()?,
    };
    if line.starts_with("apply_patch") && line.contains("*** Begin Patch") && line.trim_end().lines().count() > 2 {
        let after = line.rsplit_once("*** End Patch").map_or("", |(_, after)| after);
        // Only the end of a here-document or of a quotation may follow, or else the line does more than edit.
        if after.split_whitespace().count() <= 1 {
            return Some(ToolAction::Edit(FileEdit::of_patch(&line)));
        }
    }
    let directory = fields.any(&["workdir", "cwd", "working_directory"]).string().map(|directory| {
        let path = url::Url::parse(&directory).ok().and_then(|url| url.to_file_path().ok());
        path.map_or_else(|| directory.to_string(), |path| path.to_string_lossy().into_owned())
    });
    Some(ToolAction::Command { line, directory })
}

/// The edits of an event, which has a change for each path.
fn edits_of_changes(changes: &Fields<'_>) -> Vec<FileEdit> {
    let edit = |(path, change): &(std::borrow::Cow<'_, str>, Node<'_>)| {
        let outer = change.fields();
        let change = outer.any(&["add", "update"]).or(*change).fields();
        let path = path.to_string();
        if outer.has("delete") || outer.text("type") == "delete" {
            FileEdit::Delete { path }
        } else if change.has("unified_diff") {
            FileEdit::Patch { path, lines: change.text("unified_diff").into() }
        } else {
            FileEdit::Write { path, content: change.text("content").into() }
        }
    };
    changes.iter().map(edit).collect()
}
