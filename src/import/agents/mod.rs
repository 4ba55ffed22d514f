//! The coding agents, each as one adapter that knows its files, its tools and its hooks.
//!
//! To add an agent, write a folder that implements [`Agent`], and list it in [`AGENTS`].

mod action;
pub(super) mod claude;
pub(super) mod codex;
mod files;
mod found;
pub(super) mod gemini;
pub mod hook;
pub(super) mod opencode;
mod subagents;

use std::io;
use std::path::{Path, PathBuf};

pub use action::{FileEdit, ToolAction};
pub use found::{FoundSession, Places, SessionHeading};

use super::importer::Feed;
use hook::{HookEvent, HookInputError, HookOutput, HookReply};

pub const AGENTS: [&dyn Agent; 4] = [&claude::ClaudeCode, &codex::Codex, &gemini::Gemini, &opencode::OpenCode];

pub trait Agent: Sync {
    /// The name by which commands know the agent. It is also the peer of the agent's own tools.
    fn name(&self) -> &'static str;

    /// Lists the user's sessions without reading them. A subagent's file is part of its parent's session.
    fn find_sessions(&self, places: &Places) -> Vec<io::Result<FoundSession>>;

    /// Whether a file is a subagent's, and is read with its parent's.
    fn is_companion(&self, _path: &Path) -> bool {
        false
    }

    /// What a call of one of the agent's own tools does. `arguments` is a JSON object.
    fn action(&self, tool: &str, arguments: &str) -> ToolAction;

    /// Reads what the agent gives a hook on its standard input.
    fn read_hook(&self, input: &str) -> Result<HookEvent, HookInputError>;

    /// Puts a hook's reply in the agent's terms. `input` is what the hook was given.
    fn write_hook_reply(&self, input: &str, reply: &HookReply) -> HookOutput;
}

pub fn named(name: &str) -> Option<&'static dyn Agent> {
    AGENTS.into_iter().find(|agent| agent.name() == name)
}

/// The agent and the feed of a session in a database, whose path is `DATABASE/ID`.
pub(super) fn stored_session(path: &Path) -> Option<(&'static str, Box<dyn Feed>)> {
    opencode::DatabaseFeed::at(path).map(|feed| (opencode::NAME, Box::new(feed) as Box<dyn Feed>))
}

/// The sessions in a file, if that is an agent's database.
pub fn sessions_in_database(path: &Path) -> Option<io::Result<Vec<PathBuf>>> {
    let paths = |sessions: Vec<FoundSession>| sessions.into_iter().map(|session| session.path).collect();
    opencode::is_database(path).then(|| opencode::sessions_in(path).map(paths))
}

/// A name of a server or a tool as every agent would spell it.
pub fn normalize_name(name: &str) -> String {
    name.replace(|character: char| !character.is_ascii_alphanumeric(), "_")
}
