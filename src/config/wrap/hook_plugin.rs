//! The text of opencode's plugin.

use crate::config::clients::HookCommand;

const TEMPLATE: &str = include_str!("plugin.js");
/// How our file begins. Any other file is the user's.
const HEADING: &str = "// Written by `indoubt wrap";
const COMMAND_START: &str = "const COMMAND = ";

pub fn text(command: &HookCommand) -> String {
    let words = serde_json::Value::from(command.words.clone());
    TEMPLATE.replacen(&format!("{COMMAND_START}[]"), &format!("{COMMAND_START}{words}"), 1)
}

pub fn is_ours(text: &str) -> bool {
    text.starts_with(HEADING)
}

/// The command in a plugin of ours.
pub fn command(text: &str) -> Option<HookCommand> {
    let (_, rest) = text.split_once(COMMAND_START).filter(|_| is_ours(text))?;
    HookCommand::from_words(serde_json::Deserializer::from_str(rest).into_iter().next()?.ok()?)
}
