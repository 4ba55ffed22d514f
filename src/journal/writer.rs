//! Appends to a recording. The process that holds a session's `Writer` is the session's owner.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{Error, Header, Reader};
use crate::platform::{self, FileId};

/// How often, a millisecond apart, the owner of a new recording tries to lock it.
const LOCK_TRIES: usize = 2_000;

pub struct Writer {
    file: Arc<File>,
    path: PathBuf,
    len: u64,
    /// How many bytes of the file this writer has made durable.
    synced: u64,
    /// After a failed write there may be a gap in the recording, so nothing may follow it.
    failure: Option<Failure>,
}

enum Failure {
    Io(io::ErrorKind, String),
    Deleted,
}

impl Writer {
    fn new(file: File, path: &Path) -> io::Result<Writer> {
        Ok(Writer { len: file.metadata()?.len(), file: file.into(), path: path.to_owned(), synced: 0, failure: None })
    }

    pub fn create(path: &Path, header: &Header) -> Result<Writer, Error> {
        let create = || -> io::Result<Writer> {
            let mut file = platform::private_file().append(true).create_new(true).open(path)?;
            let mut line = serde_json::to_vec(header)?;
            line.push(b'\n');
            if let Err(error) = lock_new(&file).and_then(|()| file.write_all(&line)) {
                _ = std::fs::remove_file(path);
                return Err(error);
            }
            Writer::new(file, path)
        };
        create().map_err(Error::writing(path))
    }

    /// Takes over a recording, unless it has an owner.
    pub fn adopt(path: &Path) -> Result<Option<Writer>, Error> {
        // Another tool's file can be opened as a session, and must never be written to.
        if let Err(foreign @ Error::Foreign(_)) = Reader::open(path) {
            return Err(foreign);
        }
        let adopt = || -> io::Result<Option<Writer>> {
            let mut file = OpenOptions::new().read(true).append(true).open(path)?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(error),
            }
            // The file was pruned during the wait for its lock, so anything appended now would be lost.
            if !platform::is_linked(&file.metadata()?) {
                return Err(io::ErrorKind::NotFound.into());
            }
            // A torn last line is closed off and never cut away: it is evidence too.
            let mut last = [0];
            platform::read_exact_at(&file, &mut last, file.metadata()?.len().saturating_sub(1))?;
            if last != *b"\n" {
                file.write_all(b"\n")?;
            }
            Writer::new(file, path).map(Some)
        };
        adopt().map_err(Error::writing(path))
    }

    /// Hands whole lines to the operating system, where they survive a crash of this process.
    /// Returns the offset at which they begin.
    pub fn append(&mut self, lines: &[u8]) -> Result<u64, Error> {
        self.try_io(|writer| writer.file.write_all(lines))?;
        self.len += lines.len() as u64;
        Ok(self.len - lines.len() as u64)
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Returns a job that makes at least the first `len` bytes survive a crash of the machine.
    ///
    /// The job does nothing if an earlier sync covered them. Others can append while it runs.
    /// Pass its result to [`Writer::end_sync`].
    pub fn begin_sync(&self, len: u64) -> impl FnOnce() -> io::Result<u64> + use<> {
        let file = self.file.clone();
        let synced = self.synced;
        let end = self.len;
        // The file's name is not durable until its directory has been synced too.
        let directory = if synced == 0 { self.path.parent().map(Path::to_owned) } else { None };
        move || {
            if len <= synced {
                return Ok(synced);
            }
            file.sync_data()?;
            if let Some(directory) = directory {
                platform::with_spare_descriptors(|| platform::sync_directory(&directory))?;
            }
            Ok(end)
        }
    }

    pub fn end_sync(&mut self, synced: io::Result<u64>) -> Result<(), Error> {
        // No other process can learn of a write that is recorded in a file without its name.
        if self.file.metadata().is_ok_and(|file| Some(FileId::from(&file)) != FileId::of(&self.path)) {
            self.failure.get_or_insert(Failure::Deleted);
        }
        self.try_io(|writer| synced.map(|len| writer.synced = len))
    }

    /// The failure that ended the recording, if there has been one.
    pub fn check(&self) -> Result<(), Error> {
        match &self.failure {
            Some(Failure::Deleted) => Err(Error::Deleted(self.path.clone())),
            Some(Failure::Io(kind, cause)) => Err(Error::writing(&self.path)(io::Error::new(*kind, cause.clone()))),
            None => Ok(()),
        }
    }

    pub fn fail(&mut self, cause: &str) {
        self.failure.get_or_insert_with(|| Failure::Io(io::ErrorKind::Other, cause.into()));
    }

    /// Gives up the session. Nothing can be appended afterwards.
    pub fn release(&mut self) {
        self.fail("the session has ended");
        _ = self.file.unlock();
    }

    fn try_io(&mut self, action: impl FnOnce(&mut Writer) -> io::Result<()>) -> Result<(), Error> {
        if self.failure.is_none() {
            self.failure = action(self).err().map(|error| Failure::Io(error.kind(), error.to_string()));
        }
        self.check()
    }
}

/// A reader may be testing the lock this instant. It releases the lock at once, unless it has been suspended.
fn lock_new(file: &File) -> io::Result<()> {
    for _ in 0..LOCK_TRIES {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
            locked => return Ok(locked?),
        }
    }
    Err(io::Error::other("another indoubt process has locked it, and may be suspended; try again"))
}
