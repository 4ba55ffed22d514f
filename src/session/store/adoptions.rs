//! A log of the recordings that were taken over, since appending to a file does not change its directory.
//!
//! An entry is `/NONCE/NAME/`. No name has a slash, so a torn entry cannot spoil the next. The first nonce tells a log
//! from the one that it replaced.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::Store;
use crate::journal;
use crate::platform::{self, AtomicFile};

/// A longer log is begun again, which makes each reader look at every recording once.
const MAX_BYTES: u64 = 1 << 20;
/// A slash and a nonce.
const HEAD_BYTES: u64 = 17;

/// How far a reader has come. The default is the position in a home that has no log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Position {
    pub head: Vec<u8>,
    pub offset: u64,
}

/// What has been taken over since some position.
pub(super) enum Adopted {
    Named(Vec<OsString>),
    /// The log has been replaced, so any recording may have been.
    Unknown,
}

impl Store {
    /// Tells other processes that a recording has a new owner. Call this once that owner has appended a record.
    pub fn announce_adoption(&self, recording: &Path) -> Result<(), journal::Error> {
        let path = log_path(self);
        let name = recording.file_name().unwrap_or_default().as_encoded_bytes();
        let entry = [format!("/{:016x}/", fastrand::u64(..)).as_bytes(), name, b"/"].concat();
        match append(&path, &entry) {
            // The recording is outside the home, which has no data yet.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            appended => appended.map_err(journal::Error::writing(&path)),
        }
    }
}

pub(super) fn log_path(store: &Store) -> PathBuf {
    store.home.data().join("adoptions")
}

fn append(path: &Path, entry: &[u8]) -> io::Result<()> {
    let mut log = platform::private_file().append(true).create(true).open(path)?;
    if log.metadata()?.len() < MAX_BYTES {
        return log.write_all(entry);
    }
    let replacement = AtomicFile::create(path)?;
    replacement.file().write_all(entry)?;
    replacement.commit()
}

/// Reads the log from a position on, and returns the new position.
pub(super) fn since(store: &Store, position: &Position) -> Result<(Adopted, Position), journal::Error> {
    let path = log_path(store);
    match File::open(&path).and_then(|log| read(log, position)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let adopted = if position.head.is_empty() { Adopted::Named(Vec::new()) } else { Adopted::Unknown };
            Ok((adopted, Position::default()))
        }
        read => read.map_err(journal::Error::reading(&path)),
    }
}

fn read(mut log: File, position: &Position) -> io::Result<(Adopted, Position)> {
    let length = log.metadata()?.len();
    let mut head = Vec::new();
    (&log).take(HEAD_BYTES).read_to_end(&mut head)?;
    let is_same_log = head == position.head && position.offset <= length;
    let from = if is_same_log { position.offset } else { 0 };
    let mut entries = Vec::new();
    if from < length {
        log.seek(SeekFrom::Start(from))?;
        log.take(2 * MAX_BYTES).read_to_end(&mut entries)?;
    }
    // What follows the last slash may still be being written.
    entries.truncate(memchr::memrchr(b'/', &entries).map_or(0, |last| last + 1));
    let names = entries.split(|byte| *byte == b'/').filter(|piece| piece.ends_with(b".jsonl"));
    let adopted = if is_same_log { Adopted::Named(names.map(platform::file_name).collect()) } else { Adopted::Unknown };
    Ok((adopted, Position { head, offset: from + entries.len() as u64 }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names_since(path: &Path, position: &mut Position) -> Option<Vec<OsString>> {
        let (adopted, next) = read(File::open(path).unwrap(), position).unwrap();
        *position = next;
        match adopted {
            Adopted::Named(names) => Some(names),
            Adopted::Unknown => None,
        }
    }

    #[test]
    fn a_reader_misses_no_entry_after_a_torn_one_or_a_new_log() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("adoptions");
        let mut position = Position::default();
        append(&path, b"/0000000000000001/a.jsonl/").unwrap();
        assert_eq!(names_since(&path, &mut position), None);

        append(&path, b"/0000000000000002/b.js").unwrap();
        assert_eq!(names_since(&path, &mut position), Some(vec![]));
        append(&path, b"onl//0000000000000003/torn").unwrap();
        append(&path, b"/0000000000000004/c.jsonl/").unwrap();
        assert_eq!(names_since(&path, &mut position), Some(vec!["b.jsonl".into(), "c.jsonl".into()]));

        append(&path, &vec![b'/'; MAX_BYTES as usize]).unwrap();
        append(&path, b"/0000000000000005/d.jsonl/").unwrap();
        assert_eq!(names_since(&path, &mut position), None);
        assert_eq!(position.offset, 26);
    }
}
