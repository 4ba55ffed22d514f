//! The adapter for Codex.

mod conversation;
mod hooks;
mod outcome;
mod rollout;
mod scripts;
mod sessions;
mod tools;

pub use rollout::FORMAT;

use std::io;
use std::path::Path;

use super::hook::{HookEvent, HookInputError, HookOutput, HookReply};
use super::{Agent, FoundSession, Places, ToolAction};

const NAME: &str = "codex";

pub struct Codex;

impl Agent for Codex {
    fn name(&self) -> &'static str {
        NAME
    }

    fn find_sessions(&self, places: &Places) -> Vec<io::Result<FoundSession>> {
        sessions::find(places)
    }

    fn is_companion(&self, path: &Path) -> bool {
        sessions::is_companion(path)
    }

    fn action(&self, tool: &str, arguments: &str) -> ToolAction {
        tools::action(tool, arguments)
    }

    fn read_hook(&self, input: &str) -> Result<HookEvent, HookInputError> {
        hooks::read(input)
    }

    fn write_hook_reply(&self, input: &str, reply: &HookReply) -> HookOutput {
        hooks::write_reply(input, reply)
    }
}
