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
