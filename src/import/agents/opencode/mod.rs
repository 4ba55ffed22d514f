//! The adapter for opencode.

mod database;
mod feed;
mod hooks;
mod outcome;
mod tools;

pub use database::{is_database, sessions_in};
pub use feed::DatabaseFeed;

use std::io;

use super::hook::{HookEvent, HookInputError, HookOutput, HookReply};
use super::{Agent, FoundSession, Places, ToolAction, files};

pub const NAME: &str = "opencode";

pub struct OpenCode;

impl Agent for OpenCode {
    fn name(&self) -> &'static str {
        NAME
    }

    fn find_sessions(&self, places: &Places) -> Vec<io::Result<FoundSession>> {
        let directory = places.directory("XDG_DATA_HOME", ".local/share").join("opencode");
        let mut found = Vec::new();
        // Each release channel has a database of its own.
        for database in files::entries(&directory).unwrap_or_default().iter().filter(|path| is_database(path)) {
            match sessions_in(database) {
                Ok(sessions) => found.extend(sessions.into_iter().map(Ok)),
                Err(error) => found.push(Err(io::Error::other(format!("cannot read {}: {error}", database.display())))),
            }
        }
        found
    }

    fn action(&self, tool: &str, arguments: &str) -> ToolAction {
        tools::action(tool, arguments)
    }

    fn read_hook(&self, input: &str) -> Result<HookEvent, HookInputError> {
        hooks::read(input)
    }

    fn write_hook_reply(&self, _: &str, reply: &HookReply) -> HookOutput {
        hooks::write_reply(reply)
    }
}
