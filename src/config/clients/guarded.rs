//! Whether the server that an agent calls is behind a guard.

use std::path::Path;

use super::plugins::{PLUGIN_PREFIX, plugin_entries};
use super::{Client, Document, Entry, Scope, TapKind, places};
use crate::config::read_text;

/// Whether the entry that `client` uses for `server` in `directory` is an `indoubt tap --guard`.
///
/// Agents replace punctuation in a server's name, so several entries can match. Then all must be guards. The answer is
/// false whenever it is not certain, as when one of the client's configs cannot be read.
pub fn is_guarded_server(client: &str, server: &str, directory: &Path) -> bool {
    let Some(client) = Client::named(client) else { return false };
    let projects = places::project_directories_of(directory);
    let mut entries = Vec::new();
    for path in places::read_by(client, directory) {
        match read_text(&path).and_then(|text| Document::parse(&path, &text)) {
            Ok(document) => entries.extend(document.entries),
            Err(_) => return false,
        }
    }
    if client == Client::ClaudeCode && server.starts_with(PLUGIN_PREFIX) {
        let mut is_complete = true;
        entries.extend(plugin_entries(directory, |_| is_complete = false));
        if !is_complete {
            return false;
        }
    }
    let applies = |entry: &Entry| {
        let is_here = |project: &Path| projects.iter().any(|here| places::is_same(project, here));
        entry.scope != Scope::Local || entry.project.as_deref().is_some_and(is_here)
    };
    entries.retain(|entry| normalize(&entry.name).eq(normalize(server)) && !entry.is_disabled && applies(entry));
    let mut used = entries.iter().filter(|entry| !super::is_overridden(entry, &entries)).peekable();
    used.peek().is_some() && used.all(|entry| entry.tap_kind() == Some(TapKind::Guard))
}

fn normalize(name: &str) -> impl Iterator<Item = char> {
    name.chars().map(|character| if character.is_ascii_alphanumeric() { character } else { '_' })
}
