//! Lock files that processes share. No wait for one is unbounded, because its holder may have been suspended.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::journal;
use crate::platform;
use crate::session::Error;

const RETRY_INTERVAL: Duration = Duration::from_millis(1);

/// An exclusive lock, which is released when it is dropped or its process ends.
pub(super) struct FileLock(File);

impl FileLock {
    /// Returns `None` if another process holds the lock.
    pub fn try_acquire(path: &Path) -> Result<Option<FileLock>, Error> {
        let acquire = || {
            let file = open(path)?;
            match file.try_lock() {
                Ok(()) => Ok(Some(FileLock(file))),
                Err(TryLockError::WouldBlock) => Ok(None),
                Err(TryLockError::Error(error)) => Err(error),
            }
        };
        Ok(acquire().map_err(journal::Error::writing(path))?)
    }

    pub fn acquire(path: &Path, max_wait: Duration) -> Result<FileLock, Error> {
        let began = Instant::now();
        loop {
            if let Some(lock) = FileLock::try_acquire(path)? {
                return Ok(lock);
            }
            if began.elapsed() >= max_wait {
                return Err(Error::Locked { path: path.to_owned(), waited: max_wait });
            }
            std::thread::sleep(RETRY_INTERVAL);
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing is not enough while a child that has yet to call `exec` shares the descriptor.
        _ = self.0.unlock();
    }
}

fn open(path: &Path) -> io::Result<File> {
    let open = || platform::private_file().append(true).create(true).open(path);
    match (open(), path.parent()) {
        (Err(error), Some(directory)) if error.kind() == io::ErrorKind::NotFound => {
            platform::create_private_directory(directory).and_then(|()| open())
        }
        (opened, _) => opened,
    }
}
