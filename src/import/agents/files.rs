//! Looks through the directories in which agents keep their sessions.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::FoundSession;
use crate::import::lenient_json::Fields;

/// The fields that tie a file to its session come early in its first line.
const MAX_FIRST_LINE_BYTES: u64 = 64 << 10;

/// The session that each file's first line names as its parent. That line never changes.
static PARENTS: LazyLock<Mutex<HashMap<PathBuf, Option<String>>>> = LazyLock::new(Mutex::default);

/// A listing is used again for this many times as long as it took to make, up to the limit.
const LISTING_AGE_FACTOR: u32 = 20;
const MAX_LISTING_AGE: Duration = Duration::from_secs(2);

/// What was found in the directories that were listed last, so that reading each of their files does not list them again.
pub struct ListingCache<T>(Mutex<Vec<Listing<T>>>);

struct Listing<T> {
    directories: Vec<PathBuf>,
    expires: Instant,
    found: Arc<T>,
}

impl<T> ListingCache<T> {
    pub const fn new() -> ListingCache<T> {
        ListingCache(Mutex::new(Vec::new()))
    }

    pub fn get(&self, directories: &[PathBuf], list: impl FnOnce() -> T) -> Arc<T> {
        let mut listings = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let started = Instant::now();
        listings.retain(|listing| started < listing.expires);
        if let Some(listing) = listings.iter().find(|listing| listing.directories == directories) {
            return listing.found.clone();
        }
        let found = Arc::new(list());
        let expires = Instant::now() + MAX_LISTING_AGE.min(started.elapsed() * LISTING_AGE_FACTOR);
        listings.push(Listing { directories: directories.to_vec(), expires, found: found.clone() });
        found
    }
}

/// What a directory holds, in order. One that does not exist holds nothing.
pub fn entries(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let named =
        |error: io::Error| io::Error::new(error.kind(), format!("cannot read {}: {error}", directory.display()));
    let mut paths: Vec<PathBuf> = match std::fs::read_dir(directory) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Vec::new(),
        listed => listed.map_err(named)?.flatten().map(|entry| entry.path()).collect(),
    };
    paths.sort();
    Ok(paths)
}

/// The JSON Lines files in a directory, and in those up to `depth` levels below it.
pub fn lines_files(directory: &Path, depth: usize) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in entries(directory).unwrap_or_default() {
        if has_extension(&path, "jsonl") {
            files.push(path);
        } else if depth > 0 && path.extension().is_none() {
            files.extend(lines_files(&path, depth - 1));
        }
    }
    files
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own == extension)
}

pub fn stem(path: &Path) -> &str {
    path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}

pub fn is_filled(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
}

/// A session with the size and the latest change of all its files. An empty file is no session.
pub fn session(agent: &'static str, id: &str, path: &Path, companions: &[PathBuf]) -> Option<FoundSession> {
    let own = path.metadata().ok().filter(|file| file.is_file() && file.len() > 0)?;
    let mut session =
        FoundSession { agent, id: id.to_owned(), path: path.to_owned(), modified: Timestamp::UNIX_EPOCH, bytes: 0 };
    for file in companions.iter().filter_map(|companion| companion.metadata().ok()).chain([own]) {
        let modified = file.modified().ok().and_then(|time| Timestamp::try_from(time).ok());
        session.modified = session.modified.max(modified.unwrap_or_default());
        session.bytes += file.len();
    }
    Some(session)
}

/// What `read` finds in the first line of a file. Each file is read once.
pub fn parent_id(path: &Path, read: fn(&Fields<'_>, &str) -> Option<String>) -> Option<String> {
    let mut parents = PARENTS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = parents.get(path) {
        return known.clone();
    }
    let mut line = Vec::new();
    let file = is_filled(path).then(|| File::open(path))?.ok()?;
    let len = BufReader::new(file.take(MAX_FIRST_LINE_BYTES)).read_until(b'\n', &mut line).ok()?;
    let text = String::from_utf8_lossy(&line);
    let parent = read(&Fields::parse_partial(&text).0, &text);
    if line.ends_with(b"\n") || len as u64 == MAX_FIRST_LINE_BYTES {
        parents.insert(path.to_owned(), parent.clone());
    }
    parent
}

/// A small file that lies beside a session's, or an empty string.
pub fn read_small(path: &Path) -> String {
    let file = is_filled(path).then(|| File::open(path).ok()).flatten();
    file.and_then(|file| crate::util::text::read_bounded(file, MAX_FIRST_LINE_BYTES).ok()).unwrap_or_default()
}
