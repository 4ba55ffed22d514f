//! Claude Code's own tools.

use crate::import::agents::{FileEdit, ToolAction};
use crate::import::lenient_json::{Fields, Node};

/// The tools that change nothing beyond the conversation.
#[rustfmt::skip]
const READS: [&str; 25] = [
    "AgentOutputTool", "AskUserQuestion", "BashOutput", "CronList", "EnterPlanMode", "ExitPlanMode", "Glob", "Grep", "LS",
    "LSP", "ListMcpResourcesTool", "NotebookRead", "Read", "ReadMcpResourceTool", "TaskGet", "TaskList", "TaskOutput",
    "TodoRead", "ToolSearch", "View", "WebFetch", "WebSearch", "exit_plan_mode", "web_fetch", "web_search",
];
#[rustfmt::skip]
const LOCAL: [&str; 18] = [
    "CronCreate", "CronDelete", "EnterWorktree", "ExitWorktree", "KillBash", "KillShell", "ScheduleWakeup", "SendMessage",
    "Skill", "SlashCommand", "StructuredOutput", "TaskCreate", "TaskStop", "TaskUpdate", "TeamCreate", "TeamDelete",
    "TodoWrite", "Workflow",
];
const SUBJECTS: [&str; 9] =
    ["file_path", "pattern", "url", "query", "path", "skill", "command", "subject", "notebook_path"];

pub fn action(tool: &str, arguments: &str) -> ToolAction {
    let fields = Node::parse(arguments).fields();
    let text = |name: &str| fields.text(name).into_owned();
    let path = || fields.any(&["file_path", "notebook_path"]).text().into_owned();
    let replace = |edit: &Fields<'_>| FileEdit::Replace {
        path: path(),
        old: edit.text("old_string").into(),
        new: edit.any(&["new_string", "new_source"]).text().into(),
    };
    let subject = || fields.any(&SUBJECTS).text().into_owned();
    match tool {
        "Bash" | "PowerShell" | "Monitor" if fields.has("command") => {
            ToolAction::Command { line: text("command"), directory: None }
        }
        "Edit" | "NotebookEdit" => ToolAction::Edit(vec![replace(&fields)]),
        "MultiEdit" => {
            ToolAction::Edit(fields.get("edits").items().iter().map(|edit| replace(&edit.fields())).collect())
        }
        "Write" => ToolAction::Edit(vec![FileEdit::Write { path: path(), content: text("content") }]),
        "Task" | "Agent" => ToolAction::Subagent { description: fields.any(&["description", "prompt"]).text().into() },
        _ if READS.contains(&tool) => ToolAction::Read { subject: subject() },
        _ if LOCAL.contains(&tool) => ToolAction::Local { subject: subject() },
        _ => ToolAction::Unknown,
    }
}
