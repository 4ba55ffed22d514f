//! The command that an agent runs as indoubt's hook.

use super::tap::{approve_option, runs_subcommand};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HookCommand {
    /// The program, and then its arguments.
    pub words: Vec<String>,
}

impl HookCommand {
    /// Recognises a hook that `wrap` wrote, or that a person did.
    pub fn from_words(words: Vec<String>) -> Option<HookCommand> {
        runs_subcommand(&words, "hook").then_some(HookCommand { words })
    }

    /// A line with several commands is the user's own script, even if it runs our hook.
    pub fn from_line(line: &str) -> Option<HookCommand> {
        let is_operator = |word: &String| ["|", "||", "&&", "&"].contains(&word.as_str()) || word.ends_with(';');
        HookCommand::from_words(shlex::split(line).filter(|words| !words.iter().any(is_operator))?)
    }

    pub fn approve(&self) -> Option<&str> {
        approve_option(&self.words)
    }

    /// The command for a shell. No path has a NUL, which is the one character that cannot be quoted.
    pub fn line(&self) -> String {
        let line = shlex::try_join(self.words.iter().map(String::as_str)).unwrap_or_default();
        // Gemini CLI expands `$NAME` even within quotes. A `$` is always in single quotes here, so this only separates
        // it from the name.
        line.replace('$', "$''")
    }
}
