//! The servers that Claude Code's installed plugins bring.

use std::path::{Path, PathBuf};

use super::tree::{Format, Node};
use super::{Client, Entry, HookSupport, Scope, places};
use crate::config::{Error, read_text};

/// How the name of a plugin's server begins. The plugin's name and the server's follow.
pub const PLUGIN_PREFIX: &str = "plugin";

/// The servers of the plugins that are enabled in `directory`. A file that cannot be read goes to `warn`.
pub fn plugin_entries(directory: &Path, mut warn: impl FnMut(Error)) -> Vec<Entry> {
    let Some(registry) = places::plugin_registry().and_then(|path| read(&path, &mut warn)) else { return Vec::new() };
    let settings = HookSupport::of(Client::ClaudeCode).map(|support| support.settings_files_in(directory));
    let settings: Vec<Node> = settings.iter().flatten().filter_map(|path| read(path, &mut drop)).collect();
    let mut entries = Vec::new();
    for plugin in registry.get("plugins").map(Node::members).unwrap_or_default() {
        let switch = settings.iter().rev().find_map(|root| root.get("enabledPlugins")?.get(&plugin.name));
        if switch.is_none_or(|switch| switch.word().as_deref() == Some("false")) {
            continue;
        }
        if let Some(root) = install_path(&plugin.value, directory) {
            let name = plugin.name.split('@').next().unwrap_or_default();
            entries.extend(servers(name, &root, &mut warn));
        }
    }
    entries
}

/// Where a plugin is installed for `directory`. The registry's first version has one installation, and not a list.
fn install_path(plugin: &Node, directory: &Path) -> Option<PathBuf> {
    let installations = plugin.items().unwrap_or(std::slice::from_ref(plugin));
    let project = |installation: &Node| installation.get("projectPath").and_then(Node::text).map(PathBuf::from);
    let is_here = |project: PathBuf| directory.ancestors().any(|here| places::is_same(here, &project));
    let for_project = installations.iter().find(|installation| project(installation).is_some_and(is_here));
    let for_user = installations.iter().find(|installation| project(installation).is_none());
    Some(for_project.or(for_user)?.get("installPath")?.text()?.into())
}

/// A plugin has servers in its `.mcp.json`, and under `mcpServers` in its manifest: a table, a path or a list of both.
fn servers(plugin: &str, root: &Path, warn: &mut impl FnMut(Error)) -> Vec<Entry> {
    let manifest_path = root.join(".claude-plugin/plugin.json");
    let manifest = read(&manifest_path, warn);
    let mut tables = Vec::new();
    let default_path = root.join(".mcp.json");
    tables.extend(read(&default_path, warn).map(|table| (default_path, table)));
    if let Some(declared) = manifest.as_ref().and_then(|manifest| manifest.get("mcpServers")) {
        for source in declared.items().unwrap_or(std::slice::from_ref(declared)) {
            match source.text().map(|path| root.join(path)) {
                // Any other path is an archive.
                Some(path) if path.extension().is_some_and(|extension| extension == "json") => {
                    tables.extend(read(&path, warn).map(|table| (path, table)));
                }
                Some(_) => {}
                None => tables.push((manifest_path.clone(), source.clone())),
            }
        }
    }
    let mut entries: Vec<Entry> = Vec::new();
    for (path, table) in &tables {
        let members = table.get("mcpServers").unwrap_or(table).members();
        for server in members.iter().filter(|server| server.value.is_table()) {
            let name = format!("{PLUGIN_PREFIX}:{plugin}:{}", server.name);
            entries.retain(|earlier| earlier.name != name);
            entries.push(Entry { scope: Scope::Plugin, ..Entry::new(&name, &server.value, Client::ClaudeCode, path) });
        }
    }
    entries
}

fn read(path: &Path, warn: &mut impl FnMut(Error)) -> Option<Node> {
    if !path.is_file() {
        return None;
    }
    read_text(path).and_then(|text| Node::parse_file(path, &text, Format::Json)).map_err(warn).ok()
}
