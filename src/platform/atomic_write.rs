//! Replaces a file so that a crash leaves either the old content or the new.

use std::fs::File;
use std::io;
use std::path::Path;

use tempfile::NamedTempFile;

/// A private file beside its destination, which is deleted unless it is committed.
pub struct AtomicFile<'a> {
    destination: &'a Path,
    temporary: NamedTempFile,
}

impl<'a> AtomicFile<'a> {
    pub fn create(destination: &'a Path) -> io::Result<AtomicFile<'a>> {
        Ok(AtomicFile { destination, temporary: NamedTempFile::new_in(directory_of(destination))? })
    }

    pub fn file(&self) -> &File {
        self.temporary.as_file()
    }

    /// Makes the content durable under its name, in place of any earlier file.
    pub fn commit(self) -> io::Result<()> {
        self.file().sync_all()?;
        self.temporary.persist(self.destination)?;
        sync_directory(directory_of(self.destination))
    }

    /// Like [`AtomicFile::commit`], but leaves an existing file of that name as it is.
    pub fn commit_if_absent(self) -> io::Result<()> {
        self.file().sync_all()?;
        match self.temporary.persist_noclobber(self.destination) {
            Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
            _ => sync_directory(directory_of(self.destination)),
        }
    }
}

/// Makes the names in a directory durable.
pub fn sync_directory(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}

fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
