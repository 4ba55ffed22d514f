//! What an observed call does, as far as its tool and its arguments show.

use serde_json::Value;

use super::agents::{self, ToolAction};
use super::observed::ObservedCall;
use crate::engine::{CommandClass, Digest};
use crate::shell::{self, CommandLine, RemoteWrite};
use crate::util::json;

#[derive(Default)]
pub struct ToolUse {
    /// Present for a coding agent's own tool.
    pub class: Option<CommandClass>,
    pub is_read: bool,
    pub command: Option<Command>,
}

pub struct Command {
    pub line: String,
    /// Where the line began.
    pub directory: String,
    pub parsed: CommandLine,
}

impl ToolUse {
    pub fn of(call: &ObservedCall) -> ToolUse {
        let own = ToolUse { is_read: call.is_read, ..ToolUse::default() };
        let Some(agent) = agents::named(&call.peer).filter(|_| call.is_built_in) else { return own };
        let local = ToolUse { class: Some(CommandClass::Local), ..own };
        match agent.action(&call.name, call.arguments.json().unwrap_or("{}")) {
            ToolAction::Read { .. } => ToolUse { is_read: true, ..local },
            ToolAction::Edit(_)
            | ToolAction::Subagent { .. }
            | ToolAction::Script { .. }
            | ToolAction::Local { .. } => local,
            ToolAction::Unknown => ToolUse { class: Some(CommandClass::Unclassified), ..local },
            ToolAction::Command { line, directory } => {
                let directory = shell::resolve(&call.directory, directory.as_deref().unwrap_or_default());
                let parsed = CommandLine::parse(&line, &directory);
                ToolUse { class: Some(parsed.class), command: Some(Command { line, directory, parsed }), ..local }
            }
        }
    }
}

impl Command {
    /// What makes two lines the same request, for a line that may be a remote write. Each item is one command's.
    pub fn identity(&self) -> Option<Vec<Value>> {
        match self.parsed.class {
            CommandClass::Local | CommandClass::RemoteIdempotent => None,
            CommandClass::RemoteWrite => Some(self.parsed.writes.iter().map(RemoteWrite::identity).collect()),
            CommandClass::Unclassified if self.parsed.unclassified.is_empty() => {
                Some(vec![serde_json::json!([self.line, self.directory])])
            }
            CommandClass::Unclassified => Some(self.parsed.unclassified.clone()),
        }
    }
}

/// The fingerprint of some commands of a line, for the peer whose shell ran them.
pub fn fingerprint(peer: Digest, identity: &[Value]) -> Digest {
    json::digest(&serde_json::json!([peer, identity]))
}
