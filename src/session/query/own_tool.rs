//! Reads a call of a coding agent's own tool as what it does: a command, an edit, a path.

use crate::engine::Call;
use crate::import::agents::{self, FileEdit, ToolAction};
use crate::session::{CallProtocol, Session};
use crate::util::text::excerpt;

/// A call of an agent's own tool, which the agent's adapter knows.
pub struct OwnTool<'a> {
    pub action: ToolAction,
    /// The directory of the session's project.
    project: &'a str,
}

impl<'a> OwnTool<'a> {
    /// `arguments` is the call's JSON, which the caller may have masked.
    pub fn of(session: &'a Session, call: &Call, arguments: &str) -> Option<OwnTool<'a>> {
        if CallProtocol::of(session, call) != CallProtocol::BuiltIn {
            return None;
        }
        let action = agents::named(&call.target.peer)?.action(&call.target.name, arguments);
        let project = session.state.agent.as_ref().map_or("", |agent| &agent.directory);
        (action != ToolAction::Unknown).then_some(OwnTool { action, project })
    }

    /// A path without the project's directory, if the path is inside that.
    pub fn relative<'p>(&self, path: &'p str) -> &'p str {
        let inside = path.strip_prefix(self.project.trim_end_matches('/')).and_then(|rest| rest.strip_prefix('/'));
        inside.filter(|rest| self.project.len() > 1 && !rest.is_empty()).unwrap_or(path)
    }

    /// What the call is about, with a label for it: the whole command or script, the paths, or the task.
    pub fn subject(&self) -> Option<(&'static str, String)> {
        let (label, text) = match &self.action {
            ToolAction::Command { line, .. } => ("command", line.clone()),
            ToolAction::Script { code } => ("script", code.clone()),
            ToolAction::Read { subject } => ("reads", self.relative(subject).to_owned()),
            ToolAction::Edit(edits) => ("edits", self.paths(edits).join(", ")),
            ToolAction::Subagent { description } => ("task", description.clone()),
            ToolAction::Local { subject } => ("about", subject.clone()),
            ToolAction::Unknown => return None,
        };
        (!text.trim().is_empty()).then_some((label, text))
    }

    /// The subject on one short line.
    pub fn summary(&self) -> Option<String> {
        self.subject().map(|(_, text)| excerpt(&text))
    }

    fn paths<'e>(&self, edits: &'e [FileEdit]) -> Vec<&'e str> {
        let mut paths: Vec<&str> = edits.iter().map(|edit| self.relative(path_of(edit))).collect();
        paths.dedup();
        paths
    }
}

pub fn path_of(edit: &FileEdit) -> &str {
    let (FileEdit::Replace { path, .. }
    | FileEdit::Write { path, .. }
    | FileEdit::Patch { path, .. }
    | FileEdit::Delete { path }) = edit;
    path
}
