//! Where Codex keeps a session: in `sessions/YEAR/MONTH/DAY/rollout-TIME-ID.jsonl`. A subagent has a rollout of its own.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use super::NAME;
use crate::import::agents::{FoundSession, Places, files};

const DATE_DEPTH: usize = 3;
const ID_BYTES: usize = 36;
/// How many subagents may be between a session and a subagent of it.
const MAX_GENERATIONS: usize = 8;

pub fn find(places: &Places) -> Vec<io::Result<FoundSession>> {
    let home = places.directory("CODEX_HOME", ".codex");
    if let Err(error) = files::entries(&home.join("sessions")) {
        return vec![Err(error)];
    }
    let all = ["sessions", "archived_sessions"].map(|name| files::lines_files(&home.join(name), DATE_DEPTH)).concat();
    let sessions = by_session(&all).into_iter();
    sessions.filter_map(|(path, companions)| files::session(NAME, id_of(path), path, &companions)).map(Ok).collect()
}

pub fn is_companion(path: &Path) -> bool {
    parent_id(path).is_some_and(|parent| rollouts_near(path).iter().any(|other| id_of(other) == parent))
}

pub fn companions(path: &Path) -> Vec<PathBuf> {
    let near = rollouts_near(path);
    by_session(&near)
        .into_iter()
        .find(|(session, _)| id_of(session) == id_of(path))
        .map(|(_, all)| all)
        .unwrap_or_default()
}

/// The rollouts of the same home, or else those in the same directory.
fn rollouts_near(path: &Path) -> Vec<PathBuf> {
    match path.ancestors().nth(DATE_DEPTH + 1).filter(|directory| directory.ends_with("sessions")) {
        Some(sessions) => files::lines_files(sessions, DATE_DEPTH),
        None => files::lines_files(&path.with_file_name("."), 0),
    }
}

/// Each session's own rollout, with those of its subagents at any depth.
fn by_session(rollouts: &[PathBuf]) -> HashMap<&PathBuf, Vec<PathBuf>> {
    let by_id: HashMap<&str, &PathBuf> = rollouts.iter().map(|path| (id_of(path), path)).collect();
    let mut sessions: HashMap<&PathBuf, Vec<PathBuf>> = HashMap::new();
    for path in rollouts {
        let ancestors = std::iter::successors(Some(path), |path| by_id.get(&*parent_id(path)?).copied());
        let session = ancestors.take(MAX_GENERATIONS).last().unwrap_or(path);
        sessions.entry(session).or_default().extend((session != path).then(|| path.clone()));
    }
    sessions
}

pub fn id_of(path: &Path) -> &str {
    let stem = files::stem(path);
    stem.get(stem.len().saturating_sub(ID_BYTES)..).unwrap_or(stem)
}

/// The first line holds the model's instructions too, and so may be too long to parse whole.
fn parent_id(path: &Path) -> Option<String> {
    files::stem(path).starts_with("rollout-").then_some(())?;
    files::parent_id(path, |_, text| Some(text.split_once(r#""parent_thread_id":""#)?.1.split('"').next()?.to_owned()))
}
