//! Where Gemini CLI keeps a session: in `tmp/PROJECT/chats/session-*.jsonl`, with its subagents in `chats/ID`.
//!
//! Early releases write one JSON document, `session-*.json`.

use std::io;
use std::path::{Path, PathBuf};

use super::NAME;
use crate::import::agents::{FoundSession, Places, files};

pub fn find(places: &Places) -> Vec<io::Result<FoundSession>> {
    let projects = match files::entries(&places.directory("GEMINI_CLI_HOME", "").join(".gemini/tmp")) {
        Ok(projects) => projects,
        Err(error) => return vec![Err(error)],
    };
    let mut found = Vec::new();
    for project in projects {
        let chats = files::entries(&project.join("chats")).unwrap_or_else(|error| {
            found.push(Err(error));
            Vec::new()
        });
        // Resuming an early session converts it, and leaves the old file behind.
        let is_current = |path: &&PathBuf| {
            files::has_extension(path, "jsonl")
                || (files::has_extension(path, "json") && chats.binary_search(&path.with_extension("jsonl")).is_err())
        };
        for path in chats.iter().filter(is_current) {
            let id = id_of(path).unwrap_or_else(|| files::stem(path).to_owned());
            found.extend(files::session(NAME, &id, path, &companions(path, &id)).map(Ok));
        }
    }
    found
}

pub fn companions(path: &Path, id: &str) -> Vec<PathBuf> {
    let is_plain_name = !id.is_empty() && id.chars().all(|character| character.is_alphanumeric() || character == '-');
    if is_plain_name { files::lines_files(&path.with_file_name(id), 0) } else { Vec::new() }
}

pub fn is_companion(path: &Path) -> bool {
    let Some(directory) = path.parent().filter(|directory| directory.with_file_name("").ends_with("chats")) else {
        return false;
    };
    let is_parent = |session: &PathBuf| id_of(session).is_some_and(|id| directory.ends_with(id));
    files::lines_files(&directory.with_file_name(""), 0).iter().any(is_parent)
}

/// The directory of a session's project, or an empty string.
pub fn project_directory(path: &Path) -> String {
    let project = path.ancestors().nth(2);
    project.map(|project| files::read_small(&project.join(".project_root")).trim().to_owned()).unwrap_or_default()
}

fn id_of(path: &Path) -> Option<String> {
    files::parent_id(path, |line, _| line.get("sessionId").string().map(String::from))
}
