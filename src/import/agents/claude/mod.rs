//! The adapter for Claude Code.

mod transcript;

pub use transcript::FORMAT;

use std::io;

use super::hook::{HookEvent, HookInputError, HookOutput, HookReply};
use super::{Agent, FoundSession, Places, SessionHeading, ToolAction};

pub struct ClaudeCode;

impl Agent for ClaudeCode {
    fn name(&self) -> &'static str {
        "claude-code"
    }

    fn find_sessions(&self, _: &Places) -> Vec<io::Result<FoundSession>> {
        Vec::new()
    }

    fn read_heading(&self, _: &FoundSession) -> io::Result<SessionHeading> {
        Ok(SessionHeading::default())
    }

    fn action(&self, _: &str, _: &str) -> ToolAction {
        ToolAction::Unknown
    }

    fn read_hook(&self, _: &str) -> Result<HookEvent, HookInputError> {
        Err(HookInputError::NotJson)
    }

    fn write_hook_reply(&self, _: &str, _: &HookReply) -> HookOutput {
        HookOutput::default()
    }
}
