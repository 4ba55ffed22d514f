//! The coding agents, each as one adapter that knows its files, its tools and its hooks.
//!
//! To add an agent, write a folder that implements [`Agent`], and list it in [`AGENTS`].

mod action;
pub(super) mod claude;
pub(super) mod codex;
mod found;
pub(super) mod gemini;
pub mod hook;
pub(super) mod opencode;

pub use action::{FileEdit, ToolAction};
pub use found::{FoundSession, Places, SessionHeading};

use hook::{HookEvent, HookInputError, HookOutput, HookReply};

pub const AGENTS: [&dyn Agent; 4] = [&claude::ClaudeCode, &codex::Codex, &gemini::Gemini, &opencode::OpenCode];

pub trait Agent: Sync {
    /// The name by which commands know the agent. It is also the peer of the agent's own tools.
    fn name(&self) -> &'static str;

    /// Lists the user's sessions without reading them. A subagent's file is part of its parent's session.
    fn find_sessions(&self, places: &Places) -> Vec<std::io::Result<FoundSession>>;

    /// Reads as little of a session as will name it in a list.
    fn read_heading(&self, session: &FoundSession) -> std::io::Result<SessionHeading>;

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
