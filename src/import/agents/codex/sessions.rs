//! Where Codex keeps a session: in `sessions/YEAR/MONTH/DAY/rollout-TIME-ID.jsonl`. A subagent has a rollout of its own.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use jiff::civil::Date;

use super::NAME;
use crate::import::agents::files::ListingCache;
use crate::import::agents::{FoundSession, Places, files};

const DATE_DEPTH: usize = 3;
const ID_BYTES: usize = 36;
/// How many subagents may be between a session and a subagent of it.
const MAX_GENERATIONS: usize = 8;
const TREES: [&str; 2] = ["sessions", "archived_sessions"];
/// Up to this many later rollouts are searched for a session's subagents without reading the earlier ones.
const MAX_SEARCHED: usize = 64;

static ROLLOUTS: ListingCache<Rollouts> = ListingCache::new();

struct Rollouts {
    /// In the order of their names, which begin with the time.
    paths: Vec<PathBuf>,
    ids: HashSet<String>,
    companions: OnceLock<HashMap<String, Vec<PathBuf>>>,
}

impl Rollouts {
    fn list(directories: &[PathBuf], depth: usize) -> Rollouts {
        let mut paths = Vec::from_iter(directories.iter().flat_map(|directory| files::lines_files(directory, depth)));
        paths.sort_by_cached_key(|path| files::stem(path).to_owned());
        let ids = paths.iter().map(|path| id_of(path).to_owned()).collect();
        Rollouts { paths, ids, companions: OnceLock::new() }
    }

    /// Those that may have begun after this one. A name has the local time, so the day before counts too.
    fn since(&self, path: &Path) -> &[PathBuf] {
        let date = files::stem(path).strip_prefix("rollout-").and_then(|rest| rest.get(..10)?.parse::<Date>().ok());
        let first = date.and_then(|date| date.yesterday().ok()).map(|day| format!("rollout-{day}")).unwrap_or_default();
        &self.paths[self.paths.partition_point(|other| files::stem(other) < first.as_str())..]
    }
}

pub fn find(places: &Places) -> Vec<io::Result<FoundSession>> {
    let home = places.directory("CODEX_HOME", ".codex");
    if let Err(error) = files::entries(&home.join("sessions")) {
        return vec![Err(error)];
    }
    let all = TREES.map(|name| files::lines_files(&home.join(name), DATE_DEPTH)).concat();
    let sessions = by_session(&all).into_iter();
    sessions.filter_map(|(path, companions)| files::session(NAME, id_of(path), path, &companions)).map(Ok).collect()
}

/// A parent in the other tree does not count, because a reader of this tree may never reach it.
pub fn is_companion(path: &Path) -> bool {
    parent_id(path).is_some_and(|parent| rollouts_near(path, |tree| vec![tree.to_owned()]).ids.contains(&parent))
}

pub fn companions(path: &Path) -> Vec<PathBuf> {
    let by_id = |rollouts: &[PathBuf]| -> HashMap<String, Vec<PathBuf>> {
        by_session(rollouts).into_iter().map(|(session, all)| (id_of(session).to_owned(), all)).collect()
    };
    let near = rollouts_near(path, |tree| TREES.map(|name| tree.with_file_name(name)).into());
    let companions = match near.since(path) {
        later if later.len() <= MAX_SEARCHED => by_id(later).remove(id_of(path)),
        _ => near.companions.get_or_init(|| by_id(&near.paths)).get(id_of(path)).cloned(),
    };
    companions.unwrap_or_default()
}

/// The rollouts in the trees that `trees` gives for the file's own, or else those in the same directory.
fn rollouts_near(path: &Path, trees: fn(&Path) -> Vec<PathBuf>) -> Arc<Rollouts> {
    let dated = path.ancestors().nth(DATE_DEPTH + 1).filter(|tree| TREES.iter().any(|name| tree.ends_with(name)));
    let (directories, depth) = match dated.or(path.parent().filter(|tree| tree.ends_with("archived_sessions"))) {
        Some(tree) => (trees(tree), DATE_DEPTH),
        None => (vec![path.with_file_name(".")], 0),
    };
    ROLLOUTS.get(&directories, || Rollouts::list(&directories, depth))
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
