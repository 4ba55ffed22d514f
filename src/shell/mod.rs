//! Says what a shell command line does beyond the machine, without running it.
//!
//! `syntax` finds the simple commands in a line, and `wrappers` looks through those that only run another. `table` gives
//! each its class from the data in `known`, apart from the HTTP clients in `http`. `identity` reduces a remote write to
//! what it asks for.

mod http;
mod identity;
mod known;
mod syntax;
mod table;
#[cfg(test)]
mod tests;
mod wrappers;

use crate::engine::CommandClass;
pub use identity::RemoteWrite;
use identity::WrittenFiles;
pub use syntax::resolve;
use syntax::{Script, SimpleCommand};
pub use table::{UserCommands, set_user_commands, user_commands};

/// What a line's exit status says of its remote writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ExitStatus {
    /// A failure is that of a write, or of a command before it.
    #[default]
    Own,
    /// A success covers the writes, and a failure may be that of a later command.
    Shared,
    /// A pipe, `;`, `||` or `&` keeps a write's status from the line's.
    Hidden,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CommandLine {
    /// The most serious class of its commands.
    pub class: CommandClass,
    /// Whether it has a command that is known to change something remote, idempotent or not.
    pub is_remote: bool,
    pub writes: Vec<RemoteWrite>,
    /// The words, the input and the directory of each unclassified command.
    pub unclassified: Vec<serde_json::Value>,
    /// Nothing that takes time comes before its first remote write, so that has started once the line has.
    pub starts_at_once: bool,
    pub exit_status: ExitStatus,
    /// The line can end while one of its writes still runs.
    pub has_background_write: bool,
    /// It prints text of its own, so its output does not show that a write was answered.
    pub prints_own_text: bool,
    /// The first of indoubt's subcommands in it that only the operator should use.
    pub operator_command: Option<&'static str>,
}

impl CommandLine {
    /// Reads a line that would run in this directory. A line that cannot be read whole is at least unclassified.
    pub fn parse(line: &str, directory: &str) -> CommandLine {
        let Script { commands, is_whole } = syntax::parse(line, directory);
        let class = if is_whole { CommandClass::Local } else { CommandClass::Unclassified };
        let mut parsed = CommandLine { class, ..CommandLine::default() };
        let mut has_waited = false;
        let mut written = WrittenFiles::default();
        for command in &commands {
            parsed.add(command, has_waited, &written);
            written.add(command);
            has_waited |= !table::is_instant(command);
        }
        parsed
    }

    fn add(&mut self, command: &SimpleCommand, has_waited: bool, written: &WrittenFiles) {
        let request = http::Request::parse(command);
        let class = table::class_of(command, request.as_ref().map(http::Request::class));
        self.class = self.class.max(class);
        self.is_remote |= matches!(class, CommandClass::RemoteIdempotent | CommandClass::RemoteWrite);
        self.operator_command = self.operator_command.or_else(|| table::operator_command(command));
        match command.words.first().map(String::as_str) {
            Some("echo" | "printf") => self.prints_own_text = true,
            Some("wait") => self.has_background_write = false,
            _ => self.has_background_write |= class == CommandClass::RemoteWrite && command.is_in_background,
        }
        if class == CommandClass::Unclassified {
            self.unclassified.push(identity::of_unclassified(command));
        }
        if class != CommandClass::RemoteWrite {
            if !self.writes.is_empty() && self.exit_status == ExitStatus::Own {
                self.exit_status = ExitStatus::Shared;
            }
            return;
        }
        if self.writes.is_empty() {
            self.starts_at_once = !has_waited && !command.is_conditional;
        } else if self.exit_status == ExitStatus::Own {
            self.exit_status = ExitStatus::Shared;
        }
        if command.is_status_hidden {
            self.exit_status = ExitStatus::Hidden;
        }
        self.writes.push(RemoteWrite::of(command, request, written));
    }
}
