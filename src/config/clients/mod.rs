//! Other MCP clients' configs, and the servers in them.
//!
//! These files belong to other programs, so unknown keys are ignored, and what is wrong with one
//! entry matters only when that entry is used.

mod client;
mod discover;
mod entry;
mod guarded;
mod hook_command;
mod hook_support;
pub mod places;
mod plugins;
mod profile;
mod remote_syntax;
mod remote_tap;
mod tap;
pub(super) mod tree;
mod variables;

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use super::Error;
pub use client::Client;
pub use discover::{
    DiscoveredEntry, VariableSelection, discover, is_overridden, read_only_entries, variables_of_this_tap,
};
pub use entry::{Entry, EntryProblem, Scope};
pub use guarded::is_guarded_server;
pub use hook_command::HookCommand;
pub use hook_support::{HOOK_SUPPORT, HOOK_TIMEOUT_SECS, HookEvent, HookFormat, HookSupport, OffValue};
pub use profile::{ClientProfile, ClientTransport, PROFILES};
pub use remote_syntax::{Inheritance, RemoteSyntax, TYPE_KEYS, URL_KEYS};
pub use remote_tap::{HeaderOption, RemoteTap, UrlOption, option_values};
pub use tap::{Tap, TapKind, runs_subcommand};
use tree::{Format, Member, Node};
pub use variables::VariableError;

pub struct Document {
    pub format: Format,
    /// Every entry in the file, including those of other projects.
    pub entries: Vec<Entry>,
    /// Claude Code's settings for the current project.
    project: Option<Member>,
}

/// Whether a file is another client's config, and not one of ours.
pub fn is_client_config(path: &Path, text: &str) -> bool {
    let is_codex = || {
        let root = Node::parse(text, Format::Toml);
        root.is_ok_and(|root| root.get("mcp_servers").is_some() && root.get("peers").is_none())
    };
    format(path, text) == Format::Json
        || Client::from_path(path) == Some(Client::Codex)
        || (text.contains("mcp_servers") && is_codex())
}

fn format(path: &Path, text: &str) -> Format {
    let is_named_json = path.extension().is_some_and(|extension| extension == "json" || extension == "jsonc");
    let is_json = text.trim_start().starts_with(['{', '/'])
        || (is_named_json && (text.trim().is_empty() || Node::parse(text, Format::Toml).is_err()));
    if is_json { Format::Json } else { Format::Toml }
}

impl Document {
    pub fn parse(path: &Path, text: &str) -> Result<Document, Error> {
        let format = format(path, text);
        let root = Node::parse_file(path, text, format)?;
        let file = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let client = Client::detect(&root, format, &file);
        let read = |servers: Vec<&Member>, (scope, project): (Scope, Option<PathBuf>)| {
            let is_last = |at: usize| servers[at + 1..].iter().all(|later| later.name != servers[at].name);
            let entries = (0..servers.len()).filter(|at| is_last(*at)).map(|at| {
                let Member { name, value, .. } = servers[at];
                let mut entry = Entry::new(name, value, client, &file);
                entry.scope = scope;
                entry.project = project.clone();
                entry.timeout = client.timeout(&root, value);
                if client == Client::Gemini
                    && let Some(mcp) = root.get("mcp")
                {
                    entry.is_disabled |= mcp.list_contains("excluded", name) == Some(true)
                        || mcp.list_contains("allowed", name) == Some(false);
                }
                entry
            });
            entries.collect::<Vec<Entry>>()
        };
        let servers = servers(&root, client).map_err(|error| Error::in_file(path, error))?;
        let mut entries = read(servers, places::scope(&file));

        let projects = match root.get("projects") {
            Some(projects) if client == Client::ClaudeCode => projects.members(),
            _ => &[],
        };
        for project in projects {
            let servers = self::servers(&project.value, client).unwrap_or_default();
            entries.extend(read(servers, (Scope::Local, Some(project.name.clone().into()))));
        }
        let at =
            |directory: &PathBuf| projects.iter().find(|project| places::is_same(Path::new(&project.name), directory));
        let project = places::project_directories().iter().find_map(at).cloned();
        Ok(Document { format, entries, project })
    }

    /// The entries that apply in the current directory.
    pub(super) fn entries_here(&self) -> Vec<Entry> {
        let here = self.project.as_ref().map(|project| Path::new(&project.name));
        let entries =
            self.entries.iter().filter(|entry| entry.scope != Scope::Local || entry.project.as_deref() == here);
        entries
            .map(|entry| Entry { is_disabled: entry.is_disabled || self.disables_here(entry), ..entry.clone() })
            .collect()
    }

    /// Whether Claude Code's settings for the current project switch an entry off.
    pub(super) fn disables_here(&self, entry: &Entry) -> bool {
        let lists =
            |key| self.project.as_ref().and_then(|project| project.value.list_contains(key, &entry.name)) == Some(true);
        lists("disabledMcpServers") || (entry.scope == Scope::Project && lists("disabledMcpjsonServers"))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{key}` must be a table with one entry for each server, by name")]
struct NotATable {
    key: &'static str,
}

/// The entries under the key where a client keeps its servers.
fn servers(root: &Node, client: Client) -> Result<Vec<&Member>, NotATable> {
    let key = match client {
        Client::Codex => "mcp_servers",
        Client::Zed => "context_servers",
        Client::VsCode if root.get("servers").is_some() => "servers",
        Client::VsCode | Client::OpenCode => "mcp",
        _ => "mcpServers",
    };
    let Some(table) = root.get(key) else { return Ok(Vec::new()) };
    if !table.is_table() {
        return Err(NotATable { key });
    }
    // In OpenCode 1, `servers` could be a server's name. Such an entry holds more than tables.
    let is_nested = |inner: &&Node| key == "mcp" && inner.members().iter().all(|member| member.value.is_table());
    let members = match table.get("servers").filter(is_nested) {
        Some(inner) => table
            .members()
            .iter()
            .filter(|member| member.value.get("type").and_then(Node::text).is_some())
            .chain(inner.members())
            .collect(),
        None => Vec::from_iter(table.members()),
    };
    // People keep notes among the servers as strings, under keys such as "//".
    Ok(members.into_iter().filter(|member| member.value.is_table()).collect())
}
