//! What a call of an agent's own tool does, in terms that fit every agent.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToolAction {
    /// Changes nothing beyond the conversation. The subject is the path, pattern or URL, if there is one.
    Read {
        subject: String,
    },
    /// Runs a shell command line, in this directory if the arguments name one.
    Command {
        line: String,
        directory: Option<String>,
    },
    Edit(Vec<FileEdit>),
    Subagent {
        description: String,
    },
    /// Runs a script whose own tool calls are reported as calls under it.
    Script {
        code: String,
    },
    /// Changes only the agent's own state, such as its plan.
    Local {
        subject: String,
    },
    /// The adapter does not know the tool.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileEdit {
    Replace {
        path: String,
        old: String,
        new: String,
    },
    Write {
        path: String,
        content: String,
    },
    /// The lines begin with `+`, `-`, a space or `@@`, as the hunks of a unified diff do.
    Patch {
        path: String,
        lines: String,
    },
    Delete {
        path: String,
    },
}

impl FileEdit {
    /// The edits of a patch in the format of OpenAI's `apply_patch` tool.
    pub(super) fn of_patch(patch: &str) -> Vec<FileEdit> {
        let mut edits = Vec::new();
        for line in patch.lines().take_while(|line| !line.starts_with("*** End Patch")) {
            match line.strip_prefix("*** ").map(|heading| heading.split_once(": ")) {
                Some(Some(("Add File" | "Update File", path))) => {
                    edits.push(FileEdit::Patch { path: path.into(), lines: String::new() });
                }
                Some(Some(("Delete File", path))) => edits.push(FileEdit::Delete { path: path.into() }),
                Some(_) => {}
                None => {
                    if let Some(FileEdit::Patch { lines, .. }) = edits.last_mut() {
                        lines.extend([line, "\n"]);
                    }
                }
            }
        }
        edits
    }
}
