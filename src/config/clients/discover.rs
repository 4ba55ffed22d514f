//! Finds the servers that the user's clients know of. It reads files and starts nothing.

use super::{Client, Document, Entry, Scope, places};
use crate::config::{Error, read_text};

pub struct DiscoveredEntry {
    pub entry: Entry,
    /// Whether the client uses another entry of the same name in this directory.
    pub is_overridden: bool,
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
    // Claude Code keeps the switches for a project's file in the user's file.
    for entry in entries.iter_mut().filter(|entry| entry.client == Client::ClaudeCode) {
        entry.is_disabled |= documents.iter().any(|document| document.disables_here(entry));
    }
    let found = entries
        .iter()
        .map(|entry| DiscoveredEntry { entry: entry.clone(), is_overridden: is_overridden(entry, &entries) });
    found.collect()
}

pub(super) fn is_overridden(entry: &Entry, all: &[Entry]) -> bool {
    let rank =
        |scope| [Scope::User, Scope::Project, Scope::Local, Scope::System].iter().position(|other| *other == scope);
    all.iter()
        .any(|other| other.client == entry.client && other.name == entry.name && rank(other.scope) > rank(entry.scope))
}
