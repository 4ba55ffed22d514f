//! Puts taps into other clients' configs, and takes them out again.
//!
//! The file is the only state, so unwrapping undoes the taps and keeps every other edit.

mod plan;
mod save;
mod splice;
mod taps;

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::clients::{self, Client, places};
use super::{Error, Home, read_text};
use crate::util::text::nearest;
pub use plan::{Change, Outcome, Plan};
pub use taps::{TapOptions, xdg_warning};

/// Plans for every file that `config` means, so that none is written unless all can be read.
/// Without `taps` they unwrap. With any names in `only`, they leave other entries alone.
pub fn plan(config: &Path, taps: Option<&TapOptions>, only: &[String]) -> Result<Vec<Plan>, Error> {
    let mut plans = Vec::new();
    let mut remotes = 0;
    for path in files(config)? {
        let text = read_text(&path)?;
        if path == config && !clients::is_client_config(&path, &text) {
            // If it is not even TOML, the line at fault is of more use.
            clients::Document::parse(&path, &text)?;
            return Err(Error::in_file(&path, "it has no MCP servers in any client's format"));
        }
        plans.push(Plan::new(&path, text, taps, only, &mut remotes)?);
    }
    let is_found =
        |name: &&String| plans.iter().flat_map(|plan| &plan.changes).any(|change| change.entry.name == **name);
    if let Some(name) = only.iter().find(|name| !is_found(name)) {
        let all = plan(config, None, &[])?;
        let names = all.iter().flat_map(|plan| &plan.changes).map(|change| change.entry.name.as_str());
        let advice = nearest(name, names).map(|near| format!(". Did you mean `{near}`?")).unwrap_or_default();
        return Err(Error::new(format!("{} has no server named `{name}`{advice}", config.display())));
    }
    Ok(plans)
}

impl Plan {
    /// Writes the file, and returns its backup's path.
    pub fn save(&self, home: &Home) -> Result<PathBuf, Error> {
        save::replace(&self.path, &self.old, &self.new, home)
    }
}

/// The file at that path, or else the user's and this project's files for the client of that name.
fn files(config: &Path) -> Result<Vec<PathBuf>, Error> {
    if config.is_file() {
        return Ok(vec![config.to_owned()]);
    }
    let Some(client) = config.to_str().and_then(Client::named) else {
        let names = Client::ALL.map(Client::name).join(", ");
        return Err(Error::new(format!(
            "`{}` is neither a file nor a client. The clients are {names}",
            config.display()
        )));
    };
    let places = places::of(client);
    let mut seen = HashSet::new();
    let files = places.iter().filter(|path| path.is_file() && seen.insert(path.canonicalize().ok()));
    let files: Vec<PathBuf> = files.cloned().collect();
    if files.is_empty() {
        let tried: String = places.iter().map(|path| format!("\n  {}", path.display())).collect();
        return Err(Error::new(format!("found no config of {}; give its path. It is not at:{tried}", client.name())));
    }
    Ok(files)
}
