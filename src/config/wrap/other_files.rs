//! What a client's other files say about a remote entry, which a tap in its place would break or get around.

use std::path::{Path, PathBuf};

use super::remote_wrap::is_transport_key;
use super::skip_reason::SkipReason;
use crate::config::clients::tree::{Format, Node};
use crate::config::clients::{Client, Document, Entry, HookSupport, RemoteSyntax, Scope, places};
use crate::config::read_text;

/// Claude Code's lists of servers, whose items can match a URL.
const POLICY_KEYS: [&str; 2] = ["allowedMcpServers", "deniedMcpServers"];

pub fn check(entry: &Entry) -> Result<(), SkipReason> {
    let directory = entry.project.clone().or_else(|| std::env::current_dir().ok()).unwrap_or_default();
    // No other file applies to a copy that the client does not read.
    if !places::read_by(entry.client, &directory).iter().any(|file| places::is_same(file, &entry.file)) {
        return Ok(());
    }
    if let Some(file) = url_policy(entry.client, &directory) {
        return Err(SkipReason::UrlPolicy(file));
    }
    merged_definition(entry, directory).map_or(Ok(()), |file| Err(SkipReason::MergedWith(file)))
}

/// The settings that allow or deny servers by their URLs.
fn url_policy(client: Client, directory: &Path) -> Option<PathBuf> {
    let has_url_rule = |root: Node| {
        let mut rules = POLICY_KEYS.iter().filter_map(|key| root.get(key)?.items()).flatten();
        rules.any(|rule| rule.get("serverUrl").is_some())
    };
    let files = HookSupport::of(client)?.settings_files_in(directory);
    files.into_iter().find(|file| read(file, Format::Json).is_some_and(has_url_rule))
}

/// Another file that gives the same server a part of its address or its credentials.
fn merged_definition(entry: &Entry, directory: PathBuf) -> Option<PathBuf> {
    let syntax = RemoteSyntax::of(entry.client);
    if !syntax.merges_files {
        return None;
    }
    let mut directories = vec![directory];
    // Codex lists the projects whose files it may lay over the user's.
    if let Some(root) = read(&entry.file, Format::Toml).filter(|_| entry.scope == Scope::User) {
        let projects = root.get("projects").map(Node::members).unwrap_or_default();
        directories.extend(projects.iter().map(|project| PathBuf::from(&project.name)));
    }
    let is_part = |other: &Entry| {
        other.name == entry.name && other.node.members().iter().any(|member| is_transport_key(&member.name, &syntax))
    };
    let files = directories.iter().flat_map(|directory| places::read_by(entry.client, directory));
    files.filter(|file| !places::is_same(file, &entry.file)).find(|file| {
        let document = read_text(file).and_then(|text| Document::parse(file, &text));
        document.is_ok_and(|document| document.entries.iter().any(is_part))
    })
}

fn read(file: &Path, format: Format) -> Option<Node> {
    Node::parse(&read_text(file).ok()?, format).ok()
}
