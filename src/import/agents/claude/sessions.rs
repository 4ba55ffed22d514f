//! Where Claude Code keeps a session: in `PROJECT/ID.jsonl`, with its subagents under `PROJECT/ID/subagents`.
//!
//! Early releases put a subagent beside its session, in `agent-ID.jsonl`.

use std::io;
use std::path::{Path, PathBuf};

use super::NAME;
use crate::import::agents::files::ListingCache;
use crate::import::agents::{FoundSession, Places, files};

/// The agents of a workflow are this many directories below `subagents`.
const MAX_DEPTH: usize = 2;

/// The subagents' files that lie beside their sessions.
static BESIDE: ListingCache<Vec<PathBuf>> = ListingCache::new();

pub fn find(places: &Places) -> Vec<io::Result<FoundSession>> {
    let projects = match files::entries(&places.directory("CLAUDE_CONFIG_DIR", ".claude").join("projects")) {
        Ok(projects) => projects,
        Err(error) => return vec![Err(error)],
    };
    let mut found = Vec::new();
    for project in projects {
        let entries = files::entries(&project).unwrap_or_else(|error| {
            found.push(Err(error));
            Vec::new()
        });
        for path in entries.iter().filter(|path| files::has_extension(path, "jsonl") && !is_companion(path)) {
            let has_directory = entries.binary_search(&path.with_extension("")).is_ok();
            let companions = if has_directory { nested_companions(path) } else { Vec::new() };
            found.extend(files::session(NAME, files::stem(path), path, &companions).map(Ok));
        }
    }
    found
}

/// A subagent's file counts as a session of its own if its parent's is gone or empty.
pub fn is_companion(path: &Path) -> bool {
    if !is_subagent_file(path) {
        return false;
    }
    let is_nested = |directory: &&Path| directory.ends_with("subagents");
    let session = match path.ancestors().take(MAX_DEPTH + 2).find(is_nested) {
        Some(directory) => directory.parent().map(|session| session.with_added_extension("jsonl")),
        None => parent_id(path).map(|id| path.with_file_name(format!("{id}.jsonl"))),
    };
    session.is_some_and(|session| files::is_filled(&session))
}

pub fn companions(path: &Path) -> Vec<PathBuf> {
    if is_subagent_file(path) || !files::has_extension(path, "jsonl") {
        return Vec::new();
    }
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let list = || files::lines_files(directory, 0).into_iter().filter(|other| is_subagent_file(other)).collect();
    let beside = BESIDE.get(&[directory.to_owned()], list);
    let own = beside.iter().filter(|other| parent_id(other).is_some_and(|id| id == files::stem(path)));
    nested_companions(path).into_iter().chain(own.cloned()).collect()
}

fn nested_companions(path: &Path) -> Vec<PathBuf> {
    let mut nested = files::lines_files(&path.with_extension("").join("subagents"), MAX_DEPTH);
    nested.retain(|path| is_subagent_file(path));
    nested
}

fn is_subagent_file(path: &Path) -> bool {
    files::stem(path).starts_with("agent-")
}

fn parent_id(path: &Path) -> Option<String> {
    files::parent_id(path, |line, _| line.get("sessionId").string().map(String::from))
}
