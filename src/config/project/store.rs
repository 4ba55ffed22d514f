//! Which project files the user trusts: for each path, a hash of the one content that is trusted there.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::ProjectFile;
use crate::config::{Error, Home};
use crate::platform::{self, AtomicFile, FileVersion};

pub struct TrustStore {
    directory: PathBuf,
}

impl TrustStore {
    pub fn new(home: &Home) -> TrustStore {
        TrustStore { directory: home.data().join("trusted") }
    }

    /// Changes whenever a file is trusted or revoked.
    pub fn file_version(&self) -> Option<FileVersion> {
        FileVersion::of(&self.directory)
    }

    pub fn contains(&self, file: &ProjectFile) -> bool {
        fs::read_to_string(self.entry_path(&file.path)).is_ok_and(|entry| entry == entry_for(file))
    }

    /// Trusts this content at this path, in place of any other.
    pub fn add(&self, file: &ProjectFile) -> Result<(), Error> {
        let write = || -> io::Result<()> {
            platform::create_private_directory(&self.directory)?;
            let path = self.entry_path(&file.path);
            let entry = AtomicFile::create(&path)?;
            entry.file().write_all(entry_for(file).as_bytes())?;
            entry.commit()
        };
        write().map_err(|error| self.error(error))
    }

    /// Returns whether any content was trusted at this path.
    pub fn remove(&self, path: &Path) -> Result<bool, Error> {
        match fs::remove_file(self.entry_path(path)) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) => Err(self.error(error)),
        }
    }

    fn entry_path(&self, path: &Path) -> PathBuf {
        self.directory.join(sha256(path.as_os_str().as_encoded_bytes()))
    }

    fn error(&self, error: io::Error) -> Error {
        Error::new(format!("cannot write to {}: {error}. Nothing was changed", self.directory.display()))
    }
}

/// The path is there for a person who looks into the directory.
fn entry_for(file: &ProjectFile) -> String {
    format!("{}  {}\n", sha256(file.text.as_bytes()), file.path.display())
}

fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}
