//! Puts taps and hooks into other clients' configs, and takes them out again.
//!
//! The file has all that unwrapping needs, so that keeps every other edit. A backup only restores an unusual spelling.

mod backups;
mod coverage;
mod hook_plugin;
mod hook_settings;
mod hook_status;
mod hooks;
mod listeners;
mod members;
mod originals;
mod other_files;
mod plan;
mod remote_server;
mod remote_unwrap;
mod remote_wrap;
mod rewrite;
pub(super) mod save;
mod skip_reason;
mod splice;
mod taps;
mod urls;

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::clients::{self, Client, HOOK_SUPPORT, HookSupport, places};
use super::{Error, Home, read_text};
use crate::util::text::nearest;
pub use coverage::{Coverage, Protection};
pub use hooks::HookChange;
use hooks::HookRequest;
use plan::Wrapper;
pub use plan::{Change, FileAction, Listener, Outcome, Plan};
pub use taps::{TapOptions, xdg_warning};

/// Whether a command may change an agent's hook.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hooks {
    Change,
    LeaveAlone,
}

/// Plans for every file that `config` means, so that none is written unless all can be read.
/// Without `taps` they unwrap. With any names in `only`, they leave other entries and the hook alone.
pub fn plan(
    config: &Path,
    taps: Option<&TapOptions>,
    only: &[String],
    hooks: Hooks,
    home: &Home,
) -> Result<Vec<Plan>, Error> {
    let mut plans = plan_taps(config, taps, only, home)?;
    let client = named_client(config);
    let support = match client {
        Some(client) => HookSupport::of(client),
        // Given a file, only `unwrap` touches a hook, and only one in that file.
        None => HOOK_SUPPORT
            .iter()
            .find(|support| taps.is_none() && support.file().is_some_and(|file| places::is_same(&file, config))),
    };
    if let Some(support) = support.filter(|_| hooks == Hooks::Change && only.is_empty()) {
        let request = match taps {
            Some(taps) if taps.is_guard() => HookRequest::Install(taps),
            Some(taps) => HookRequest::Refresh(taps),
            None => HookRequest::Remove,
        };
        hooks::plan(&mut plans, support, request)?;
    }
    match client {
        Some(client) if plans.is_empty() => Err(no_config(client)),
        _ => Ok(plans),
    }
}

/// The client that `config` names, unless it is a file.
pub fn named_client(config: &Path) -> Option<Client> {
    config.to_str().filter(|_| !config.is_file()).and_then(Client::named)
}

fn plan_taps(config: &Path, taps: Option<&TapOptions>, only: &[String], home: &Home) -> Result<Vec<Plan>, Error> {
    let mut plans = Vec::new();
    let mut wrapper = taps.map(|taps| Wrapper::new(taps, only));
    for path in files(config)? {
        let text = read_text(&path)?;
        if path == config && !clients::is_client_config(&path, &text) {
            // If it is not even TOML, the line at fault is of more use.
            clients::Document::parse(&path, &text)?;
            return Err(Error::in_file(&path, "it has no MCP servers in any client's format"));
        }
        plans.push(match &mut wrapper {
            Some(wrapper) => wrapper.plan(&path, text)?,
            None => Plan::unwrap(&path, text, only, backups::read(&path, home))?,
        });
    }
    let is_found =
        |name: &&String| plans.iter().flat_map(|plan| &plan.changes).any(|change| change.entry.name == **name);
    if let Some(name) = only.iter().find(|name| !is_found(name)).filter(|_| !plans.is_empty()) {
        let all = plan_taps(config, None, &[], home)?;
        let names = all.iter().flat_map(|plan| &plan.changes).map(|change| change.entry.name.as_str());
        let advice = nearest(name, names).map(|near| format!(". Did you mean `{near}`?")).unwrap_or_default();
        return Err(Error::new(format!("{} has no server named `{name}`{advice}", config.display())));
    }
    Ok(plans)
}

impl Plan {
    /// Writes the file, and returns its backup's path unless the file is new.
    pub fn save(&self, home: &Home) -> Result<Option<PathBuf>, Error> {
        match self.action {
            FileAction::Replace => save::replace(&self.path, &self.old, &self.new, home).map(Some),
            FileAction::Create => save::create(&self.path, &self.new).map(|()| None),
            FileAction::Remove => save::remove(&self.path, &self.old, home).map(Some),
        }
    }
}

/// The file at that path, or else the user's and this project's files for the client of that name.
fn files(config: &Path) -> Result<Vec<PathBuf>, Error> {
    if config.is_file() {
        return Ok(vec![config.to_owned()]);
    }
    let Some(client) = named_client(config) else {
        let names = Client::ALL.map(Client::name).join(", ");
        return Err(Error::new(format!(
            "`{}` is neither a file nor a client. The clients are {names}",
            config.display()
        )));
    };
    let places = places::of(client);
    let mut seen = HashSet::new();
    let files = places.iter().filter(|path| path.is_file() && seen.insert(path.canonicalize().ok()));
    Ok(files.cloned().collect())
}

fn no_config(client: Client) -> Error {
    let tried: String = places::of(client).iter().map(|path| format!("\n  {}", path.display())).collect();
    Error::new(format!("found no config of {}; give its path. It is not at:{tried}", client.name()))
}
