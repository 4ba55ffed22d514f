//! Decides what happens to an agent's hook, and works out the new text of its file. It writes nothing.

use std::path::Path;

use super::plan::{FileAction, Outcome, Plan};
use super::taps::TapOptions;
use super::{hook_plugin, hook_settings};
use crate::config::clients::tree::{Format, Node};
use crate::config::clients::{Client, HookCommand, HookFormat, HookSupport};
use crate::config::{Error, read_text};

/// What is to be done with an agent's hook.
#[derive(Clone, Copy)]
pub enum HookRequest<'a> {
    Install(&'a TapOptions),
    /// Brings a hook up to date if there is one, as after the binary has moved.
    Refresh(&'a TapOptions),
    Remove,
}

pub struct HookChange {
    pub client: Client,
    pub outcome: Outcome,
    pub before: Option<HookCommand>,
    pub after: Option<HookCommand>,
}

/// Adds the change of a hook to the plan of its file, which may also hold the agent's servers.
pub fn plan(plans: &mut Vec<Plan>, support: &HookSupport, request: HookRequest<'_>) -> Result<(), Error> {
    let client = support.client;
    let is_install = matches!(request, HookRequest::Install(_));
    let Some(path) = support.file() else {
        let error = Error::new(format!("cannot find the settings of {}; set HOME", client.name()));
        return if is_install { Err(error) } else { Ok(()) };
    };
    let shared = plans.iter().position(|plan| plan.is_for(&path));
    let old = match shared {
        Some(index) => Some(plans[index].new.clone()),
        None if path.exists() => Some(read_text(&path)?),
        None => None,
    };
    // A damaged file that has no hook of ours must not stop `unwrap`, or a `wrap` that only adds taps.
    if !is_install && !old.as_ref().is_some_and(|text| text.contains("hook ") || hook_plugin::is_ours(text)) {
        return Ok(());
    }
    let before = installed_command(support, &path, old.as_deref().unwrap_or_default())?;
    let after = match request {
        HookRequest::Refresh(_) if before.is_none() => return Ok(()),
        HookRequest::Install(options) | HookRequest::Refresh(options) => Some(options.hook(client, before.as_ref())),
        HookRequest::Remove => None,
    };
    let (outcome, new) = match edit(support, old.as_deref(), after.as_ref()) {
        Err(reason) => (Outcome::Skipped(reason), old.clone()),
        Ok(new) if new == old && after.is_none() => return Ok(()),
        Ok(new) if new == old => (Outcome::Unchanged, new),
        Ok(new) if after.is_none() => (Outcome::Unwrapped, new),
        Ok(new) => (if before.is_some() { Outcome::Rewrapped } else { Outcome::Wrapped }, new),
    };
    let index = shared.unwrap_or_else(|| {
        plans.push(Plan::unchanged(&path, old.clone().unwrap_or_default()));
        plans.len() - 1
    });
    let plan = &mut plans[index];
    (plan.action, plan.new) = match (old, new) {
        (None, Some(new)) => (FileAction::Create, new),
        // `wrap` creates no link, so the file behind one is the user's.
        (Some(_), None) if path.is_symlink() && !matches!(support.format, HookFormat::Plugin) => {
            (FileAction::Replace, "{}\n".into())
        }
        (Some(_), None) => (FileAction::Remove, String::new()),
        (_, new) => (FileAction::Replace, new.unwrap_or_default()),
    };
    plan.hook = Some(HookChange { client, outcome, before, after });
    Ok(())
}

fn installed_command(support: &HookSupport, path: &Path, text: &str) -> Result<Option<HookCommand>, Error> {
    Ok(match support.format {
        HookFormat::Plugin => hook_plugin::command(text),
        HookFormat::Settings { .. } => {
            let handlers = hook_settings::handlers(&Node::parse_file(path, text, Format::Json)?);
            handlers.into_iter().next().map(|handler| handler.command)
        }
    })
}

/// The file's text with this hook or with none, or else why it cannot be changed. A text of `None` means no file.
fn edit(support: &HookSupport, old: Option<&str>, command: Option<&HookCommand>) -> Result<Option<String>, String> {
    let edited = match (support.format, command) {
        (HookFormat::Plugin, _) if old.is_some_and(|text| !hook_plugin::is_ours(text)) => {
            return match command {
                Some(_) => Err("indoubt did not write this file; rename it, and wrap again".into()),
                None => Ok(old.map(Into::into)),
            };
        }
        (HookFormat::Plugin, command) => Ok(command.map(hook_plugin::text)),
        (HookFormat::Settings { events, units_per_second }, Some(command)) => {
            hook_settings::install(old, events, units_per_second, command).map(Some)
        }
        (HookFormat::Settings { .. }, None) => hook_settings::remove(old.unwrap_or_default()),
    };
    edited.map_err(|error| error.to_string())
}
