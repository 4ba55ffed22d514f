//! Whether an agent will run indoubt's hook, going by the agent's files.

use std::path::{Path, PathBuf};

use serde_json::json;
use sha2::{Digest, Sha256};

use super::hook_plugin;
use super::hook_settings::{self, Handler};
use super::plan::Plan;
use crate::config::clients::tree::{Format, Node};
use crate::config::clients::{Client, HookCommand, HookFormat, HookSupport, OffValue, places};
use crate::config::{Error, read_text};

/// Why no hook guards a client. Each text says what the user can do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HookProblem {
    #[error("indoubt has no hook for this client")]
    Unsupported,
    #[error("it has no hook; `indoubt wrap {} --guard` installs one", .0.name())]
    NotInstalled(Client),
    #[error("its hook does not run on every {event}; run `indoubt wrap {} --guard` again", .client.name())]
    Incomplete { client: Client, event: &'static str },
    #[error("its hook runs {program}, which is gone; run `indoubt wrap {} --guard` again", .client.name())]
    ProgramGone { client: Client, program: String },
    #[error("`{setting}` in {} switches its hook off; change that setting", .file.display())]
    SwitchedOff { setting: &'static str, file: PathBuf },
    #[error("it skips a new or changed hook until you trust it; start it, and trust indoubt's hooks under `/hooks`")]
    Untrusted,
    #[error("its hook cannot be checked: {0}")]
    Unreadable(Error),
}

/// Checks a client's hook as it will be once `plans` are saved.
pub fn check_hook(client: Client, plans: &[Plan]) -> Result<(), HookProblem> {
    let support = HookSupport::of(client).ok_or(HookProblem::Unsupported)?;
    let path = support.file().ok_or(HookProblem::NotInstalled(client))?;
    let text = match plans.iter().find(|plan| plan.is_for(&path)) {
        Some(plan) => plan.new.clone(),
        None if path.exists() => read_text(&path).map_err(HookProblem::Unreadable)?,
        None => String::new(),
    };
    let HookFormat::Settings { events, .. } = support.format else {
        return check_program(client, &hook_plugin::command(&text).ok_or(HookProblem::NotInstalled(client))?);
    };
    let handlers =
        hook_settings::handlers(&Node::parse_file(&path, &text, Format::Json).map_err(HookProblem::Unreadable)?);
    let first = handlers.first().ok_or(HookProblem::NotInstalled(client))?;
    let mut used = Vec::new();
    for event in events {
        let handler = handlers.iter().find(|handler| handler.event == event.name && handler.matches_every_tool());
        let handler = handler.ok_or(HookProblem::Incomplete { client, event: event.name })?;
        check_program(client, &handler.command)?;
        used.push(handler);
    }
    check_switches(support, &first.line)?;
    if support.needs_trust {
        check_trust(support, &path, &used)?;
    }
    Ok(())
}

/// Whether a command names a program by a path at which there is none.
pub fn is_program_gone(program: &str) -> bool {
    Path::new(program).is_absolute() && !Path::new(program).is_file()
}

fn check_program(client: Client, command: &HookCommand) -> Result<(), HookProblem> {
    match command.words.first().filter(|program| is_program_gone(program)) {
        Some(program) => Err(HookProblem::ProgramGone { client, program: program.clone() }),
        None => Ok(()),
    }
}

fn read_settings(path: &Path) -> Option<Node> {
    let format =
        if path.extension().is_some_and(|extension| extension == "toml") { Format::Toml } else { Format::Json };
    Node::parse(&read_text(path).ok()?, format).ok()
}

fn check_switches(support: &HookSupport, line: &str) -> Result<(), HookProblem> {
    let files = support.settings_files();
    let settings: Vec<(&PathBuf, Node)> = files.iter().filter_map(|file| Some((file, read_settings(file)?))).collect();
    for switch in support.switches {
        let mut values =
            settings.iter().filter_map(|(file, root)| Some((*file, switch.path.split('.').try_fold(root, Node::get)?)));
        let off = match switch.off {
            OffValue::Flag(off) => values.next_back().filter(|(_, value)| value.word() == Some(off.to_string())),
            OffValue::Listed => {
                values.find(|(_, list)| list.items().unwrap_or_default().iter().any(|item| item.text() == Some(line)))
            }
        };
        if let Some((file, _)) = off {
            return Err(HookProblem::SwitchedOff { setting: switch.path, file: file.clone() });
        }
    }
    Ok(())
}

/// Reads the trust that Codex keeps for each handler, under `hooks.state."FILE:EVENT:GROUP:HANDLER"`.
fn check_trust(support: &HookSupport, path: &Path, handlers: &[&Handler]) -> Result<(), HookProblem> {
    let file = support.user_settings().ok_or(HookProblem::Untrusted)?;
    let settings = read_settings(&file).ok_or(HookProblem::Untrusted)?;
    let states = settings.get("hooks").and_then(|hooks| hooks.get("state")).map(Node::members).unwrap_or_default();
    for handler in handlers {
        let event = snake_case(&handler.event);
        let suffix = format!(":{event}:{}:{}", handler.position.0, handler.position.1);
        let is_this_file = |named: &str| Path::new(named) == path || places::is_same(Path::new(named), path);
        let state = states.iter().find(|state| state.name.strip_suffix(&suffix).is_some_and(is_this_file));
        let state = &state.ok_or(HookProblem::Untrusted)?.value;
        if state.flag("enabled") == Some(false) {
            return Err(HookProblem::SwitchedOff { setting: "hooks.state", file });
        }
        if state.get("trusted_hash").and_then(Node::text) != Some(&trust_hash(&event, handler)) {
            return Err(HookProblem::Untrusted);
        }
    }
    Ok(())
}

/// The hash by which Codex notices that a trusted handler has changed.
fn trust_hash(event: &str, handler: &Handler) -> String {
    let timeout = handler.timeout.unwrap_or_default() as u64;
    // The keys are in sorted order, as Codex hashes them.
    let hooks = json!([{"async": false, "command": handler.line, "timeout": timeout, "type": "command"}]);
    let mut identity = json!({"event_name": event, "hooks": hooks});
    if let Some(matcher) = &handler.matcher {
        identity["matcher"] = json!(matcher);
    }
    let hex: String = Sha256::digest(identity.to_string()).iter().map(|byte| format!("{byte:02x}")).collect();
    format!("sha256:{hex}")
}

fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    for letter in name.chars() {
        if letter.is_ascii_uppercase() && !snake.is_empty() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}
