//! Finds the servers that the user's clients know of. It reads files and starts nothing.

use super::plugins::plugin_entries;
use super::tree::Node;
use super::{Client, Document, Entry, Scope, places};
use crate::config::{Error, Target, read_text};

pub struct DiscoveredEntry {
    pub entry: Entry,
    /// Whether the client uses another entry of the same name in this directory.
    pub is_overridden: bool,
}

/// What is known of which variables configure a tapped server.
#[derive(Clone, Debug, Default)]
pub enum VariableSelection {
    /// The client may have set any variable for the server.
    #[default]
    Unknown,
    /// The server's entry in the client's config sets these variables. The server inherits the rest.
    Declared(Vec<String>),
    /// The server's tap recorded that only these variables configure it.
    Recorded(Vec<String>),
}

/// A file that cannot be read goes to `warn`, and hides no other.
pub fn discover(mut warn: impl FnMut(Error)) -> Vec<DiscoveredEntry> {
    let mut documents = Vec::new();
    for (_, path) in places::existing() {
        match read_text(&path).and_then(|text| Document::parse(&path, &text)) {
            Ok(document) => documents.push(document),
            Err(error) => warn(error),
        }
    }
    let mut entries: Vec<Entry> = documents.iter().flat_map(Document::entries_here).collect();
    entries.extend(plugin_entries(&std::env::current_dir().unwrap_or_default(), &mut warn));
    // Claude Code keeps the switches for a project's file in the user's file.
    for entry in entries.iter_mut().filter(|entry| entry.client == Client::ClaudeCode) {
        entry.is_disabled |= documents.iter().any(|document| document.disables_here(entry));
    }
    let found = entries
        .iter()
        .map(|entry| DiscoveredEntry { entry: entry.clone(), is_overridden: is_overridden(entry, &entries) });
    found.collect()
}

/// A client's servers that are not the user's to edit: the administrator's, and those of plugins.
pub fn read_only_entries(client: Client, mut warn: impl FnMut(Error)) -> Vec<Entry> {
    let mut entries = Vec::new();
    for (_, path) in places::system_files().iter().filter(|(owner, path)| *owner == client && path.is_file()) {
        match read_text(path).and_then(|text| Document::parse(path, &text)) {
            Ok(document) => entries.extend(document.entries),
            Err(error) => warn(error),
        }
    }
    if client == Client::ClaudeCode {
        entries.extend(plugin_entries(&std::env::current_dir().unwrap_or_default(), warn));
    }
    entries
}

/// Finds this process's own entry in the clients' configs, to learn which variables its client set for the server.
pub fn variables_of_this_tap() -> VariableSelection {
    // A client that does not even pass on `HOME` passes on only what it was told to.
    if std::env::var_os("HOME").is_none() {
        return VariableSelection::Unknown;
    }
    let arguments: Vec<String> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into()).collect();
    let mut declared: Option<Vec<String>> = None;
    for DiscoveredEntry { entry, .. } in discover(drop) {
        let (Some(tap), Target::Command { env, .. }) = (&entry.tap, &entry.target) else { continue };
        let names = env.iter().map(|(name, _)| name.clone());
        if !arguments.starts_with(&tap.words[1..]) || names.clone().any(|name| std::env::var_os(name).is_none()) {
            continue;
        }
        if entry.node.get("envFile").is_some() {
            return VariableSelection::Unknown;
        }
        // Codex passes on the variables that `env_vars` names.
        let listed = entry.node.get("env_vars").and_then(Node::items).unwrap_or_default();
        let passed = listed.iter().filter_map(|item| item.get("name").unwrap_or(item).word());
        declared.get_or_insert_default().extend(names.chain(passed));
    }
    declared.map_or(VariableSelection::Unknown, VariableSelection::Declared)
}

pub fn is_overridden(entry: &Entry, all: &[Entry]) -> bool {
    let rank =
        |scope| [Scope::User, Scope::Project, Scope::Local, Scope::System].iter().position(|other| *other == scope);
    all.iter()
        .any(|other| other.client == entry.client && other.name == entry.name && rank(other.scope) > rank(entry.scope))
}
